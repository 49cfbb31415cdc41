"""The statements that run often read few pages of a large store. With SOAK=1: a million events in 100,000 sessions."""

import os

import pytest
import trio

from pixir_py._util import jsonio
from pixir_py.stores import Query
from pixir_py.stores.postgres import PostgresStore, store, workers
from pixir_py.stores.postgres.schema import DIALECT
from pixir_py.stores.sql import queries
from pixir_py.stores.sql.tables import labels_of
from tests import postgres

SESSIONS = 100_000 if os.environ.get("SOAK") else 10_000
(USER,), (TENANT,) = labels_of({"user": "rare"}, None), labels_of({"tenant": 1}, None)
FILL = f"""
INSERT INTO plans.sessions SELECT n, n, md5(n::text), CASE WHEN n % 500 = 3 THEN 'rare' ELSE 'helper' END, n, n, 10,
    CASE n % 500 WHEN 0 THEN 'running' WHEN 1 THEN 'waiting' ELSE 'finished' END,
    CASE n % 500 WHEN 0 THEN 'w' || n % 3 END, parent, parent, repeat('x', 150), repeat('x', 150),
    'w0', pg_current_xact_id()
    FROM generate_series(1, {SESSIONS}) n, LATERAL (SELECT CASE n % 4 WHEN 1 THEN n - 1 END) AS x(parent);
INSERT INTO plans.labels SELECT
    CASE n % 500 WHEN 2 THEN {USER} ELSE CASE n % 20 WHEN 7 THEN {TENANT} ELSE n % 1000 END END,
    n, md5(n::text) FROM generate_series(1, {SESSIONS}) n;
INSERT INTO plans.entries (session, kind, key, due, body)
    SELECT key, 'timer', 't', 2e9 + created, 'x' FROM plans.sessions;
INSERT INTO plans.events SELECT log, n, repeat('x', 100) FROM plans.sessions, generate_series(1, 10) n ORDER BY 1, 2;
INSERT INTO plans.feed SELECT created, id, log, 0, 10 FROM plans.sessions;
INSERT INTO plans.workers VALUES ('w1', 'infinity', '[]');
ANALYZE plans.sessions, plans.labels, plans.entries, plans.events, plans.workers
"""


def statement(sql, **params):
    return store.numbered(sql, {"worker": "me", **params})


def listing(before=None, size=250, **conditions):
    guide = next(iter(queries.guides_of(query := Query(**conditions))), None)
    sql, params = queries.listing_statement(DIALECT, query, guide, before, size)
    return statement(sql, **params)


SWEEP = statement(queries.due_statement(DIALECT, of_agents=True, orphans=True), now=1e9, agents=["helper"])
STATEMENTS = {
    "the newest": (listing(size=50), "sessions_by_age"),
    "a later page": (listing((SESSIONS / 2, ""), size=50), "sessions_by_age"),
    "the last updated": (listing(order="updated", children=False, size=50), "sessions_by_update"),
    "a later page of those": (listing((SESSIONS / 2, ""), order="updated", size=50), "sessions_by_update"),
    "by status": (listing(status="waiting"), "sessions_by_status"),
    "by agent": (listing(agent="rare"), "sessions_by_agent"),
    "by metadata": (listing(metadata={"user": "rare"}), "labels_pkey"),
    "by common metadata": (listing(metadata={"tenant": 1}, children=False, size=20), "labels_pkey"),
    "by ids": (listing(ids={"7", "77"}, agent="helper"), "sessions_pkey"),
    "a tree": (listing(root="8"), "sessions_by_root"),
    "orphans": (listing(status="orphaned"), "sessions_by_status"),
    "the feed": (statement(queries.READ_FEED, start=100, limit=200), "feed_pkey"),
    "what is due": (SWEEP, "entries_by_due"),
    "what is orphaned": (SWEEP, "sessions_by_status"),
    "a page of a log": (
        statement(store.PAGES, wanted=[{"n": 0, "key": "77", "after": 3, "count": 200}]),
        "events_pkey",
    ),
    "the poll": ((workers.POLL, "me", "SNAPSHOT"), "sessions_by_change"),
}


@pytest.fixture(scope="module")
def database():
    async def make():
        async with PostgresStore(postgres.shared().url("plans")).connect("one"):
            pass

    trio.run(make)
    with postgres.shared().connect() as connection:
        connection.execute(FILL)
        yield connection
        connection.execute("DROP SCHEMA plans CASCADE")


def nodes(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


def test_each_statement_uses_its_index_and_scans_no_table(database):
    snapshot = database.execute("SELECT pg_current_snapshot()").fetchone()[0]
    for name, ((sql, *params), index) in STATEMENTS.items():
        values = [(x.replace("SNAPSHOT", snapshot).encode() if isinstance(x, str) else jsonio.dumps(x)) for x in params]
        explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {sql.replace('{t}', 'plans.')}"
        result = database.pgconn.exec_params(explain.encode(), values)
        (explained,) = jsonio.loads(result.get_value(0, 0))
        steps = list(nodes(explained["Plan"]))
        print(f"{name}: {explained['Execution Time']:.2f} ms")
        assert index in [step.get("Index Name") for step in steps], name
        scanned = {step["Relation Name"] for step in steps if step["Node Type"] == "Seq Scan"}
        assert scanned <= {"workers", "deletions", "feed_meta"} and "JIT" not in explained, name
        assert max(step["Actual Rows"] + step.get("Rows Removed by Filter", 0) for step in steps) <= 300, name

"""The migration of a schema of format 1 or 2, in one transaction. It runs in a thread, with no deadline."""

from collections.abc import Iterator, Sequence
from typing import Any

import psycopg

from ..._util import jsonio
from ...core.errors import StoreError
from ...core.spending import EVERY_GROUPING, sum_spending
from ..sql import migration, spending
from ..sql.tables import FORMAT, entry_key, entry_text
from . import schema
from .link import Address

_COUNT_LIVING = "SELECT count(*) FROM {t}workers WHERE expires > now()"
_SET_ASIDE = f"""
CREATE TEMP TABLE old_sessions ON COMMIT DROP AS SELECT {migration.SESSION_COLUMNS}, info FROM {{t}}sessions;
CREATE TEMP TABLE old_memories ON COMMIT DROP AS SELECT {migration.MEMORY_COLUMNS}, body FROM {{t}}memories;
CREATE TEMP TABLE old_grants ON COMMIT DROP AS
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
        bool_or(privilege_type IN ('INSERT', 'UPDATE', 'DELETE')) AS writes
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = '{{t}}sessions'::regclass AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE') GROUP BY 1;
DROP TABLE {{t}}sessions, {{t}}memories, {{t}}labels;
DROP FUNCTION IF EXISTS {{t}}write, {{t}}on_write, {{t}}on_delete, {{t}}add_span, {{t}}note;
DELETE FROM {{t}}workers;
UPDATE {{t}}meta SET version = {FORMAT}"""
_SET_FEED_ASIDE = """
CREATE TEMP TABLE old_feed ON COMMIT DROP AS TABLE {t}feed;
CREATE TEMP TABLE old_feed_meta ON COMMIT DROP AS SELECT name, last FROM {t}feed_meta;
CREATE TEMP TABLE old_deletions ON COMMIT DROP AS SELECT n, id FROM {t}unnoted WHERE log IS NULL;
DROP TABLE {t}feed, {t}feed_meta, {t}unnoted"""
_RESTORE_FEED = """
INSERT INTO {t}feed TABLE old_feed;
UPDATE {t}feed_meta SET (name, last) = (TABLE old_feed_meta);
INSERT INTO {t}unnoted (id) SELECT id FROM old_deletions ORDER BY n"""
_INSERT_SESSIONS = """WITH given AS (
    SELECT * FROM json_to_recordset(%s) AS x(
        key text, id text, log text, agent text, created float8, updated float8, seq bigint, status text, worker text,
        root text, spawned_by text, info text, details text, labels int[])
), labelled AS (INSERT INTO {t}labels SELECT unnest(labels), created, log FROM given)
INSERT INTO {t}sessions SELECT key, id, log, agent, created, updated, seq, status, worker, root, spawned_by, info,
    details, '', pg_current_xact_id() FROM given"""
_INSERT_ENTRIES = """INSERT INTO {t}entries (session, kind, key, due, body)
    SELECT x ->> 0, x ->> 1, x ->> 2, (x ->> 3)::float8, x ->> 4 FROM json_array_elements(%s) x
    ON CONFLICT DO NOTHING"""
_INSERT_MEMORIES = "INSERT INTO {t}memories SELECT * FROM json_populate_recordset(NULL::{t}memories, %s)"
_INSERT_SPENDING = f"""INSERT INTO {{t}}spending AS s SELECT {spending.SUMMED}
    FROM json_populate_recordset(NULL::{{t}}spending, %s) GROUP BY 1, 2, 3, 4, 5, 6, 7, 8"""
_NEW_TABLES = ["sessions", "entries", "labels", "memories", "spending", "blobs", "unnoted", "feed", "feed_meta"]


def migrate(address: Address) -> None:
    """It does nothing if another worker was first. On any error, the schema stays as it was."""
    settings: dict[str, Any] = address.settings
    try:
        with psycopg.connect(**settings, prepare_threshold=None) as db:
            progress = _Migration(db, address).run()
    except psycopg.Error as error:
        reason = address.mask(error.diag.message_primary or "the connection was lost")
        raise StoreError(
            f"The store in {address.name} could not be upgraded to format {FORMAT}: {reason}. "
            "Open it once with the role that owns its tables."
        ) from None
    if progress:
        progress.finish()


class _Migration:
    """The statements of the transaction."""

    def __init__(self, db: psycopg.Connection[Any], address: Address) -> None:
        self._db, self._prefix, self._name = db, address.prefix, f"The store in {address.name}"

    def run(self) -> migration.Progress | None:
        self._execute("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL extra_float_digits = 3")
        self._execute("LOCK {t}meta IN EXCLUSIVE MODE")  # other new workers can still read it, and then wait here
        if self._value("SELECT version FROM {t}meta") == FORMAT:
            return None
        self._execute("LOCK {t}workers IN EXCLUSIVE MODE")
        if self._value(_COUNT_LIVING):
            raise migration.old_workers_live(self._name, " and wait until their leases have lapsed")
        self._execute("LOCK {t}sessions, {t}memories")
        progress = migration.Progress(self._name, self._value("SELECT count(*) FROM {t}sessions"))
        self._execute(_SET_ASIDE)
        if has_feed := self._value("SELECT to_regclass('{t}feed') IS NOT NULL"):
            self._execute(_SET_FEED_ASIDE)
        if self._value("SELECT to_regclass('{t}search') IS NULL"):
            self._execute(schema.SEARCH)
        self._execute(schema.SINCE_FORMAT_3)
        if has_feed:
            self._execute(_RESTORE_FEED)
        self._convert(progress)
        self._execute(migration.NOTE_THE_REST)
        tables = ", ".join("{t}" + name for name in (*_NEW_TABLES, "search", "search_meta"))
        for role, writes in self._execute("TABLE old_grants").fetchall():
            self._execute(f"GRANT {'SELECT, INSERT, UPDATE, DELETE' if writes else 'SELECT'} ON {tables} TO {role}")
        if progress.total > migration.AT_ONCE:
            self._execute(f"ANALYZE {tables}")
        return progress

    def _convert(self, progress: migration.Progress) -> None:
        children = self._chunks("""SELECT info FROM old_sessions WHERE strpos(info, '"spawned_by":') > 0""")
        parents = migration.parents_in(info for chunk in children for (info,) in chunk)
        for chunk in self._chunks(f"SELECT {migration.SESSION_COLUMNS}, convert_to(info, 'UTF8') FROM old_sessions"):
            converted = [migration.convert_session(old, parents) for old in chunk]
            entries = [[*entry_key(x.id), x.due, entry_text(x)] for _, some in converted for x in some]
            self._execute(_INSERT_SESSIONS, [row for row, _ in converted])
            self._execute(_INSERT_ENTRIES, entries)
            progress.advance(len(chunk))
        for chunk in self._chunks(f"SELECT {migration.MEMORY_COLUMNS}, convert_to(body, 'UTF8') FROM old_memories"):
            self._execute(_INSERT_MEMORIES, migration.convert_memories(chunk, self._details_of))
        records = self._chunks(spending.RECORDS.format(t=self._prefix, body="convert_to(body, 'UTF8')"))
        spent = sum_spending(spending.in_records(record for chunk in records for record in chunk), EVERY_GROUPING)
        self._execute(_INSERT_SPENDING, [dict(zip(spending.COLUMNS, x, strict=True)) for x in spending.rows_of(spent)])

    def _details_of(self, keys: list[str]) -> migration.Details:
        sql = f"SELECT key, details FROM {{t}}sessions WHERE {schema.DIALECT.among.format('key', '%s')}"
        return dict(self._execute(sql, keys).fetchall())

    def _chunks(self, sql: str) -> Iterator[Sequence[Any]]:
        with self._db.cursor("old_rows") as cursor:
            cursor.execute(sql)
            yield from iter(lambda: cursor.fetchmany(migration.AT_ONCE), [])

    def _execute(self, sql: str, rows: Sequence[object] | None = None) -> psycopg.Cursor[Any]:
        params = None if rows is None else [jsonio.dumps(rows).decode()]
        return self._db.execute(sql.replace("{t}", self._prefix), params)

    def _value(self, sql: str) -> Any:
        return self._execute(sql).fetchall()[0][0]

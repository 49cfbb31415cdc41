"""The tables, and the function through which every log is written."""

import hashlib

from ...core.errors import StoreError
from ...core.log import codec
from ..keys import key
from .link import Link, Refused

VERSION = 1
CHILD_LABEL = 0
"""Among the labels of each child session."""

_INSPECT = """SELECT current_setting('server_encoding'), current_setting('server_version_num'),
    to_regclass('{s}.meta') IS NOT NULL"""

WRITE = """
-- Gives the number of each write that was done. The batch comes sorted by key, so two never deadlock.
CREATE OR REPLACE FUNCTION {s}.write(me text, batch json) RETURNS SETOF int LANGUAGE plpgsql
SET lock_timeout = '2s' SET enable_seqscan = off AS $$
DECLARE
    w record;
    old record;
BEGIN
    FOR w IN SELECT * FROM json_to_recordset(batch) AS x(
        n int, kind text, key text, id text, log text, agent text, created float8, before bigint, seq bigint,
        first bigint, status text, worker text, review_due float8, labels bigint[], info text, records text[]
    ) LOOP
        IF w.kind = 'create' THEN
            INSERT INTO {s}.sessions VALUES (w.key, w.id, w.log, w.agent, w.created, w.seq, w.status, w.worker,
                w.review_due, w.labels, me, pg_current_xact_id(), w.info) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO {s}.labels SELECT unnest(w.labels), w.created, w.log;
        ELSE
            SELECT log, seq, created, labels INTO old FROM {s}.sessions WHERE key = w.key FOR UPDATE;
            CONTINUE WHEN NOT FOUND;
            CONTINUE WHEN w.log <> old.log OR w.before <> old.seq;  -- the fence; a plain delete has neither
            IF w.labels IS DISTINCT FROM old.labels THEN
                DELETE FROM {s}.labels WHERE label = ANY (old.labels) AND created = old.created AND log = old.log;
                INSERT INTO {s}.labels SELECT unnest(w.labels), old.created, old.log;
            END IF;
            IF w.kind = 'delete' THEN
                DELETE FROM {s}.sessions WHERE key = w.key;
                INSERT INTO {s}.deletions VALUES (pg_current_xact_id(), w.n, w.id, me, now());
            ELSE
                UPDATE {s}.sessions SET seq = w.seq, status = w.status, worker = w.worker, review_due = w.review_due,
                    agent = w.agent, labels = w.labels, writer = me, xact = pg_current_xact_id(), info = w.info
                    WHERE key = w.key;
            END IF;
            IF w.kind <> 'append' THEN
                DELETE FROM {s}.events WHERE log = old.log AND seq < coalesce(w.first, old.seq + 1);
            END IF;
        END IF;
        INSERT INTO {s}.events SELECT w.log, w.before + n, body FROM unnest(w.records) WITH ORDINALITY AS r(body, n);
        RETURN NEXT w.n;
    END LOOP;
END $$;"""

_TABLES = """
DO $$ BEGIN
    IF to_regnamespace('{s}') IS NULL THEN CREATE SCHEMA {s}; END IF;  -- IF NOT EXISTS would need the privilege
END $$;
CREATE TABLE {s}.meta (version int PRIMARY KEY, channel text NOT NULL);
INSERT INTO {s}.meta VALUES (1, 'pixir_' || replace(gen_random_uuid()::text, '-', ''));
CREATE TABLE {s}.workers (id text PRIMARY KEY, expires timestamptz NOT NULL, resumes jsonb NOT NULL);
CREATE TABLE {s}.sessions (
    key text COLLATE "C" PRIMARY KEY, id text NOT NULL, log text COLLATE "C" NOT NULL,
    agent text COLLATE "C" NOT NULL, created float8 NOT NULL, seq bigint NOT NULL, status text COLLATE "C" NOT NULL,
    worker text, review_due float8, labels bigint[] NOT NULL, writer text NOT NULL, xact xid8 NOT NULL,
    info text NOT NULL
);
CREATE UNIQUE INDEX sessions_by_age ON {s}.sessions (created, log);
CREATE UNIQUE INDEX sessions_by_agent ON {s}.sessions (agent, created, log);
CREATE INDEX sessions_by_status ON {s}.sessions (status, created, log);
CREATE INDEX sessions_by_review ON {s}.sessions (created, log, review_due) WHERE review_due IS NOT NULL;
CREATE INDEX sessions_by_change ON {s}.sessions (xact);
CREATE TABLE {s}.labels (label bigint, created float8, log text COLLATE "C", PRIMARY KEY (label, created, log));
CREATE TABLE {s}.events (log text COLLATE "C", seq bigint, body text COLLATE "C" NOT NULL, PRIMARY KEY (log, seq));
CREATE TABLE {s}.deletions (
    xact xid8, n int, id text NOT NULL, writer text NOT NULL, at timestamptz NOT NULL, PRIMARY KEY (xact, n)
);
CREATE TABLE {s}.memories (
    agent text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C", captured boolean NOT NULL,
    created float8 NOT NULL, body text NOT NULL, PRIMARY KEY (agent, namespace, id)
);
CREATE INDEX memories_by_age ON {s}.memories (agent, namespace, captured, created, id);

-- Acknowledged means stored, whatever the server's default. A stricter setting stays.
CREATE FUNCTION {s}.durable() RETURNS text LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
$$;
SELECT {s}.durable();
"""

_MADE_MEANWHILE = ("23505", "42P06", "42P07", "42710")


async def prepare(link: Link, name: str) -> str:
    """Make the schema if nobody has, and check it. Returns the store's channel, which other roles cannot guess."""
    encoding, release, exists = (await link.run(_INSPECT))[0]
    if int(release) < 130000 or encoding not in (b"UTF8", b"SQL_ASCII"):
        found = f"version {int(release) // 10000} with encoding {encoding.decode()}"
        raise StoreError(f"{name} is {found}. Use version 13 or later, and a database with encoding UTF8.")
    if exists == b"f":
        try:
            await link.run(_TABLES + WRITE)
        except Refused as error:  # if workers start at once, one makes the schema and the others get an error
            if error.state not in _MADE_MEANWHILE or (await link.run(_INSPECT))[0][2] == b"f":
                advice = "Give the role CREATE on the database, or name an empty schema of its own with ?schema=NAME."
                raise StoreError(f"{error.message} {advice}") from None
    rows = await link.run("SELECT version, to_json(meta) ->> 'channel' FROM {s}.meta")
    if len(rows) != 1:
        raise codec.damaged(f"The store in {name}", "it has no format version")
    if int(rows[0][0]) > VERSION:
        raise codec.too_new(f"The store in {name}", int(rows[0][0]), VERSION)
    return str(rows[0][1].decode())


def short_key(text: str) -> str:
    """Any text as a key of bounded size, which an index needs."""
    escaped = key(text)
    return escaped if len(escaped) <= 128 else f"{escaped[:60]}\\#{hashlib.sha256(escaped.encode()).hexdigest()}"

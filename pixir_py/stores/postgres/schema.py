"""The schema: the shared tables, PostgreSQL's own, and the functions that write them."""

from ...core import codec
from ...core.errors import StoreError
from ..sql import spending, tables
from ..sql.queries import Dialect
from .link import Link, Refused

DIALECT = Dialect(
    among="{0} = ANY (ARRAY(SELECT json_array_elements_text({1})))",
    text="{0}",
    lines="string_agg({0}, E'\\n')",
    # A worker's own turns are never orphaned, even if its lease has expired.
    worker_is_gone="({0}.worker <> $worker AND NOT EXISTS (SELECT FROM {{t}}workers w WHERE w.id = {0}.worker))",
    by_index="",
    key_index="",
    # The planner may take a plain join for nearly empty, and then read a whole table to sort it.
    joined_session=", LATERAL (SELECT * FROM {{t}}sessions s WHERE {0} LIMIT 1) s",
)

_SINCE_FORMAT_1 = f"""
DO $$ BEGIN  -- CREATE SCHEMA IF NOT EXISTS would need the privilege even if it exists
    IF to_regnamespace('{{schema}}') IS NULL THEN CREATE SCHEMA {{schema}}; END IF;
END $$;
CREATE TABLE {{t}}meta (version int PRIMARY KEY, channel text NOT NULL);
INSERT INTO {{t}}meta VALUES ({tables.FORMAT}, 'pixir_' || replace(gen_random_uuid()::text, '-', ''));
CREATE TABLE {{t}}workers (id text PRIMARY KEY, expires timestamptz NOT NULL, resumes jsonb NOT NULL);
CREATE TABLE {{t}}events (log text COLLATE "C", seq bigint, body text COLLATE "C" NOT NULL, PRIMARY KEY (log, seq));
CREATE TABLE {{t}}deletions (
    xact xid8, n int, id text NOT NULL, writer text NOT NULL, at timestamptz NOT NULL, PRIMARY KEY (xact, n)
);
-- Acknowledged means stored, whatever the server's default. A stricter setting stays.
CREATE FUNCTION {{t}}durable() RETURNS text LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
$$"""

# A GIN index of `tsvector`s needs no extension. Each row refers to the last event that it covers, and goes with it.
SEARCH = """
CREATE TABLE {t}search_meta (one boolean PRIMARY KEY, cursor text NOT NULL);
INSERT INTO {t}search_meta VALUES (true, '');
CREATE TABLE {t}search (
    log text COLLATE "C", upto bigint, part int, id text NOT NULL, terms tsvector NOT NULL,
    PRIMARY KEY (log, upto, part), FOREIGN KEY (log, upto) REFERENCES {t}events ON DELETE CASCADE
);
CREATE INDEX search_by_terms ON {t}search USING gin (terms) WITH (gin_pending_list_limit = 1024);
-- Given a limit, the planner would hope to fill it early by reading the table.
CREATE FUNCTION {t}look_up(query tsquery, most int) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$ BEGIN
    RETURN to_json(ARRAY(SELECT DISTINCT id FROM {t}search WHERE terms @@ query LIMIT most));
END $$"""

_SHARED_TABLES = tables.SCHEMA.format(
    t="{t}",
    i="",
    key='text COLLATE "C"',
    text="text",
    serial="bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    xact="xid8",
)
_SETTINGS = "SET lock_timeout = '2s' SET enable_seqscan = off SET jit = off"

_COMMIT = f"""
-- Whether every part of a commit fits. A session's row stays locked from here on.
CREATE FUNCTION {{t}}fits(c jsonb, absent text[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    x jsonb;
    old record;
BEGIN
    FOR x IN SELECT jsonb_array_elements(c -> 'ends') LOOP
        SELECT log, seq INTO old FROM {{t}}sessions WHERE key = x ->> 'key' AND x ->> 'key' <> ALL (absent) FOR UPDATE;
        IF NOT FOUND THEN
            IF NOT (x -> 'may_be_free')::boolean OR EXISTS (SELECT FROM {{t}}sessions WHERE key = x ->> 'key') THEN
                RETURN false;
            END IF;
        ELSIF old.log IS DISTINCT FROM x ->> 'log' OR old.seq <> (x ->> 'seq')::bigint THEN
            RETURN false;
        END IF;
    END LOOP;
    FOR x IN SELECT jsonb_array_elements(c -> 'acks') LOOP
        PERFORM FROM {{t}}entries WHERE session = x ->> 0 AND kind = x ->> 1 AND key = x ->> 2;
        IF NOT FOUND OR x ->> 0 = ANY (absent) THEN RETURN false; END IF;
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION {{t}}append(me text, appends jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a record;
    relabel boolean;
BEGIN
    FOR a IN SELECT * FROM jsonb_to_recordset(appends) AS x(
        key text, id text, log text, agent text, created float8, updated float8, seq bigint, status text, worker text,
        root text, spawned_by text, info text, details text, labels int[],
        creates boolean, replaces boolean, after bigint, records text[], blobs jsonb
    ) LOOP
        IF a.creates THEN
            INSERT INTO {{t}}sessions VALUES (a.key, a.id, a.log, a.agent, a.created, a.updated, a.seq, a.status,
                a.worker, a.root, a.spawned_by, a.info, a.details, me, pg_current_xact_id());
            relabel := true;
        ELSE
            -- Details that are as they were keep their stored value, so that large metadata is not written again.
            UPDATE {{t}}sessions s SET agent = a.agent, updated = a.updated, seq = a.seq, status = a.status,
                worker = a.worker, info = a.info, writer = me, xact = pg_current_xact_id()
                WHERE key = a.key RETURNING s.details <> a.details INTO relabel;
            IF relabel THEN
                UPDATE {{t}}sessions SET details = a.details WHERE key = a.key;
                DELETE FROM {{t}}labels WHERE log = a.log;
            END IF;
        END IF;
        IF relabel AND a.labels <> '{{}}' THEN
            INSERT INTO {{t}}labels SELECT unnest(a.labels), a.created, a.log;
        END IF;
        IF a.replaces THEN
            DELETE FROM {{t}}events WHERE log = a.log;
            DELETE FROM {{t}}blobs WHERE log = a.log AND NOT a.blobs ? id;
        END IF;
        INSERT INTO {{t}}events SELECT a.log, a.after + n, body FROM unnest(a.records) WITH ORDINALITY AS r(body, n);
        IF a.blobs <> '{{}}' THEN
            INSERT INTO {{t}}blobs SELECT a.log, id, decode(data, 'base64') FROM jsonb_each_text(a.blobs) AS b(id, data)
                ON CONFLICT DO NOTHING;
        END IF;
        INSERT INTO {{t}}unnoted (key, id, log) VALUES (a.key, a.id, a.log) ON CONFLICT (log) DO NOTHING;
    END LOOP;
END $$;

-- Gives the ids of the deleted sessions, each parent before its children.
CREATE FUNCTION {{t}}delete_tree(me text, top text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    member text;
    gone record;
    ids text[] := '{{}}';
BEGIN
    PERFORM FROM {{t}}sessions WHERE key = top FOR UPDATE;
    IF NOT FOUND THEN RETURN ids; END IF;
    FOR member IN {tables.TREE.format(t="{t}", top="top")} LOOP
        DELETE FROM {{t}}sessions WHERE key = member RETURNING id, log INTO gone;
        CONTINUE WHEN NOT FOUND;
        DELETE FROM {{t}}events WHERE log = gone.log;
        DELETE FROM {{t}}blobs WHERE log = gone.log;
        DELETE FROM {{t}}labels WHERE log = gone.log;
        DELETE FROM {{t}}entries WHERE session = member;
        DELETE FROM {{t}}memories WHERE session = member AND captured = 1;
        DELETE FROM {{t}}feed WHERE log = gone.log;
        DELETE FROM {{t}}unnoted WHERE log = gone.log;
        INSERT INTO {{t}}unnoted (id) VALUES (gone.id);
        INSERT INTO {{t}}deletions SELECT pg_current_xact_id(), coalesce(max(n), 0) + 1, gone.id, me, now()
            FROM {{t}}deletions WHERE xact = pg_current_xact_id();
        ids := ids || gone.id;
    END LOOP;
    RETURN ids;
END $$;

-- Runs a batch of commits, and gives for each the ids that it deleted, or null if it did not fit.
-- A tree's lock is its root's row. A batch first takes the locks of all its trees, in order, so no two deadlock.
-- It has no lock on a tree that another worker creates later, so it goes as if before that, and takes it for absent.
CREATE FUNCTION {{t}}commit_batch(me text, keys json, batch jsonb) RETURNS SETOF json LANGUAGE plpgsql {_SETTINGS} AS $$
DECLARE
    c jsonb;
    x jsonb;
    absent text[];
    deleted text[];
    spent {{t}}spending[];
BEGIN
    WITH named AS (
        SELECT s.key, coalesce((SELECT r.key FROM {{t}}sessions r WHERE r.key = s.root), s.key) AS root
        FROM {{t}}sessions s WHERE s.key = ANY (ARRAY(SELECT json_array_elements_text(keys)))
    ), locked AS MATERIALIZED (
        SELECT key FROM {{t}}sessions WHERE key = ANY (ARRAY(SELECT root FROM named)) ORDER BY key FOR UPDATE
    ) SELECT ARRAY(  -- IS TRUE gets a hashed lookup, where a join could get a nested loop
        SELECT json_array_elements_text(keys)
        EXCEPT SELECT key FROM named WHERE root IN (SELECT key FROM locked) IS TRUE
    ) INTO absent;
    FOR c IN SELECT jsonb_array_elements(batch) LOOP
        IF NOT {{t}}fits(c, absent) THEN
            RETURN NEXT NULL;
            CONTINUE;
        END IF;
        deleted := '{{}}';
        IF c ? 'appends' THEN
            PERFORM {{t}}append(me, c -> 'appends');
            FOR x IN SELECT jsonb_array_elements(c -> 'appends') LOOP
                absent := array_remove(absent, x ->> 'key');
            END LOOP;
        END IF;
        IF c ? 'drops' THEN
            FOR x IN SELECT jsonb_array_elements(c -> 'drops') LOOP
                CONTINUE WHEN x ->> 0 = ANY (absent);
                DELETE FROM {{t}}entries WHERE session = x ->> 0 AND kind = x ->> 1 AND key = x ->> 2;
            END LOOP;
        END IF;
        IF c ? 'puts' THEN
            FOR x IN SELECT jsonb_array_elements(c -> 'puts') LOOP
                CONTINUE WHEN x ->> 0 = ANY (absent);
                INSERT INTO {{t}}entries (session, kind, key, due, body)
                    SELECT key, x ->> 1, x ->> 2, (x ->> 3)::float8, x ->> 4
                    FROM {{t}}sessions WHERE key = x ->> 0 FOR KEY SHARE
                    ON CONFLICT (session, kind, key) DO UPDATE SET due = excluded.due, body = excluded.body;
            END LOOP;
        END IF;
        IF c ? 'memories' THEN
            FOR x IN SELECT jsonb_array_elements(c -> 'memories') LOOP
                INSERT INTO {{t}}memories SELECT * FROM jsonb_populate_record(NULL::{{t}}memories, x)
                    ON CONFLICT (scope, id) DO UPDATE SET captured = excluded.captured, created = excluded.created,
                    session = excluded.session, body = excluded.body;
            END LOOP;
        END IF;
        IF c ? 'spending' THEN
            FOR x IN SELECT jsonb_array_elements(c -> 'spending') LOOP
                spent := array_append(spent, jsonb_populate_record(NULL::{{t}}spending, x));
            END LOOP;
        END IF;
        IF c ? 'deletions' THEN
            FOR x IN SELECT jsonb_array_elements(c -> 'deletions') LOOP
                CONTINUE WHEN x #>> '{{}}' = ANY (absent);
                deleted := deleted || {{t}}delete_tree(me, x #>> '{{}}');
            END LOOP;
        END IF;
        RETURN NEXT to_json(deleted);
    END LOOP;
    IF spent IS NOT NULL THEN
        INSERT INTO {{t}}spending AS s SELECT {spending.SUMMED} FROM unnest(spent) GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
            {spending.ADD};
    END IF;
END $$"""

_SPANS_AT_ONCE = 500
_NUMBER_SPANS = f"""
-- Moves some rows of `unnoted` to `feed`, and says whether more may be left. Readers take turns.
CREATE FUNCTION {{t}}number_spans() RETURNS boolean LANGUAGE plpgsql {_SETTINGS} AS $$
DECLARE
    newest bigint;
    one record;
    noted bigint;
    reached bigint;
    done int := 0;
BEGIN
    SELECT last INTO newest FROM {{t}}feed_meta FOR UPDATE;
    FOR one IN SELECT * FROM {{t}}unnoted ORDER BY n LIMIT {_SPANS_AT_ONCE} LOOP
        -- A writer that holds the session relies on its row in `unnoted`, so then that row stays.
        SELECT seq INTO reached FROM {{t}}sessions WHERE key = one.key AND log = one.log FOR SHARE SKIP LOCKED;
        IF FOUND OR one.log IS NULL THEN
            DELETE FROM {{t}}unnoted WHERE n = one.n;
        ELSE
            SELECT seq INTO reached FROM {{t}}sessions WHERE key = one.key AND log = one.log;
        END IF;
        noted := coalesce((SELECT upto FROM {{t}}feed WHERE log = one.log ORDER BY upto DESC LIMIT 1), 0);
        IF one.log IS NULL OR reached > noted THEN
            newest := newest + 1;
            INSERT INTO {{t}}feed VALUES (newest, one.id, one.log, noted, coalesce(reached, 0));
        END IF;
        done := done + 1;
    END LOOP;
    UPDATE {{t}}feed_meta SET last = newest;
    RETURN done = {_SPANS_AT_ONCE};
END $$"""

SINCE_FORMAT_3 = f"""
{_SHARED_TABLES};
CREATE TABLE {{t}}blobs (log text COLLATE "C", id text COLLATE "C", body bytea NOT NULL, PRIMARY KEY (log, id));
INSERT INTO {{t}}feed_meta VALUES (left(md5(gen_random_uuid()::text), 12), 0);
{_COMMIT};
{_NUMBER_SPANS};
SELECT {{t}}durable()"""

_INSPECT = """SELECT current_setting('server_encoding'), current_setting('server_version_num'),
    to_regclass('{t}meta') IS NOT NULL"""
_MADE_MEANWHILE = ("23505", "42P06", "42P07", "42710")


async def prepare(link: Link, schema: str, name: str) -> tuple[int, str]:
    """Make the schema if nobody has, and check it. Returns its format, and its secret notification channel."""
    encoding, release, exists = (await link.run(_INSPECT))[0]
    if int(release) < 130000 or encoding not in (b"UTF8", b"SQL_ASCII"):
        found = f"version {int(release) // 10000} with encoding {encoding.decode()}"
        raise StoreError(f"{name} is {found}. Use version 13 or later, and a database with encoding UTF8.")
    if exists == b"f":
        try:
            await link.run(";".join([_SINCE_FORMAT_1.replace("{schema}", f'"{schema}"'), SEARCH, SINCE_FORMAT_3]))
        except Refused as error:  # if workers start at once, one makes the schema and the others get an error
            if error.state not in _MADE_MEANWHILE or (await link.run(_INSPECT))[0][2] == b"f":
                advice = "Give the role CREATE on the database, or name an empty schema of its own with ?schema=NAME."
                raise StoreError(f"{error.message} {advice}") from None
    rows = await link.run("SELECT version, to_json(meta) ->> 'channel' FROM {t}meta")
    if len(rows) != 1:
        raise codec.damaged(f"The store in {name}", "it has no format version")
    if (version := int(rows[0][0])) > tables.FORMAT:
        raise codec.too_new(f"The store in {name}", version, tables.FORMAT)
    return version, str(rows[0][1].decode())

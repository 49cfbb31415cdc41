SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA sample_trees;
CREATE FUNCTION sample_trees.add_span(at bigint, its_id text, its_log text, seq bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    noted bigint := coalesce((SELECT upto FROM "sample_trees".feed WHERE log = its_log ORDER BY upto DESC LIMIT 1), 0);
BEGIN
    IF its_log IS NOT NULL AND coalesce(seq, 0) <= noted THEN RETURN at; END IF;
    INSERT INTO "sample_trees".feed VALUES (at + 1, its_id, its_log, noted, coalesce(seq, 0));
    RETURN at + 1;
END $$;
CREATE FUNCTION sample_trees.durable() RETURNS text
    LANGUAGE sql
    AS $$
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
$$;
CREATE FUNCTION sample_trees.look_up(query tsquery, most integer) RETURNS json
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$ BEGIN
    RETURN to_json(ARRAY(SELECT DISTINCT id FROM "sample_trees".search WHERE terms @@ query LIMIT most));
END $$;
CREATE FUNCTION sample_trees.note() RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '2s'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    meta record;
    one record;
    reached bigint;
    done int := 0;
BEGIN
    SELECT * INTO meta FROM "sample_trees".feed_meta FOR UPDATE;
    IF meta.backlog IS NOT NULL THEN  -- the sessions that are older than the triggers
        FOR one IN SELECT key, id, log, seq, EXISTS (SELECT FROM "sample_trees".unnoted u WHERE u.log = s.log OFFSET 0) AS queued
            FROM "sample_trees".sessions s WHERE key > meta.backlog ORDER BY key LIMIT 500
        LOOP
            IF NOT one.queued THEN meta.last := "sample_trees".add_span(meta.last, one.id, one.log, one.seq); END IF;
            meta.backlog := one.key;
        END LOOP;
        UPDATE "sample_trees".feed_meta SET last = meta.last, backlog = CASE WHEN FOUND THEN meta.backlog END;
        RETURN true;
    END IF;
    FOR one IN SELECT * FROM "sample_trees".unnoted ORDER BY n LIMIT 500 LOOP
        -- A writer that holds the session relies on its row in unnoted, so then that row stays.
        SELECT seq INTO reached FROM "sample_trees".sessions WHERE key = one.key AND log = one.log FOR SHARE SKIP LOCKED;
        IF FOUND OR one.log IS NULL THEN
            DELETE FROM "sample_trees".unnoted WHERE n = one.n;
        ELSE
            SELECT seq INTO reached FROM "sample_trees".sessions WHERE key = one.key AND log = one.log;
        END IF;
        meta.last := "sample_trees".add_span(meta.last, one.id, one.log, reached);
        done := done + 1;
    END LOOP;
    UPDATE "sample_trees".feed_meta SET last = meta.last;
    RETURN done = 500;
END $$;
CREATE FUNCTION sample_trees.on_delete() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$ BEGIN
    DELETE FROM "sample_trees".unnoted WHERE log = OLD.log;
    DELETE FROM "sample_trees".feed WHERE log = OLD.log;
    INSERT INTO "sample_trees".unnoted (id) VALUES (OLD.id);
    RETURN NULL;
END $$;
CREATE FUNCTION sample_trees.on_write() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
    INSERT INTO "sample_trees".unnoted (key, id, log) VALUES (NEW.key, NEW.id, NEW.log) ON CONFLICT (log) DO NOTHING;
    RETURN NULL;
END $$;
CREATE FUNCTION sample_trees.write(me text, batch json) RETURNS SETOF integer
    LANGUAGE plpgsql
    SET lock_timeout TO '2s'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    w record;
    old record;
BEGIN
    FOR w IN SELECT * FROM json_to_recordset(batch) AS x(
        n int, kind text, key text, id text, log text, agent text, created float8, before bigint, seq bigint,
        first bigint, status text, worker text, review_due float8, labels bigint[], info text, records text[]
    ) LOOP
        IF w.kind = 'create' THEN
            INSERT INTO "sample_trees".sessions VALUES (w.key, w.id, w.log, w.agent, w.created, w.seq, w.status, w.worker,
                w.review_due, w.labels, me, pg_current_xact_id(), w.info) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO "sample_trees".labels SELECT unnest(w.labels), w.created, w.log;
        ELSE
            SELECT log, seq, created, labels INTO old FROM "sample_trees".sessions WHERE key = w.key FOR UPDATE;
            CONTINUE WHEN NOT FOUND;
            CONTINUE WHEN w.log <> old.log OR w.before <> old.seq;  -- the fence; a plain delete has neither
            IF w.labels IS DISTINCT FROM old.labels THEN
                DELETE FROM "sample_trees".labels WHERE label = ANY (old.labels) AND created = old.created AND log = old.log;
                INSERT INTO "sample_trees".labels SELECT unnest(w.labels), old.created, old.log;
            END IF;
            IF w.kind = 'delete' THEN
                DELETE FROM "sample_trees".sessions WHERE key = w.key;
                INSERT INTO "sample_trees".deletions VALUES (pg_current_xact_id(), w.n, w.id, me, now());
            ELSE
                UPDATE "sample_trees".sessions SET seq = w.seq, status = w.status, worker = w.worker, review_due = w.review_due,
                    agent = w.agent, labels = w.labels, writer = me, xact = pg_current_xact_id(), info = w.info
                    WHERE key = w.key;
            END IF;
            IF w.kind <> 'append' THEN
                DELETE FROM "sample_trees".events WHERE log = old.log AND seq < coalesce(w.first, old.seq + 1);
            END IF;
        END IF;
        INSERT INTO "sample_trees".events SELECT w.log, w.before + n, body FROM unnest(w.records) WITH ORDINALITY AS r(body, n);
        RETURN NEXT w.n;
    END LOOP;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE sample_trees.deletions (
    xact xid8 NOT NULL,
    n integer NOT NULL,
    id text NOT NULL,
    writer text NOT NULL,
    at timestamp with time zone NOT NULL
);
CREATE TABLE sample_trees.events (
    log text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    body text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE sample_trees.feed (
    "position" bigint NOT NULL,
    id text NOT NULL,
    log text COLLATE pg_catalog."C",
    after bigint NOT NULL,
    upto bigint NOT NULL
);
CREATE TABLE sample_trees.feed_meta (
    name text NOT NULL,
    last bigint NOT NULL,
    backlog text COLLATE pg_catalog."C"
);
CREATE TABLE sample_trees.labels (
    label bigint NOT NULL,
    created double precision NOT NULL,
    log text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE sample_trees.memories (
    agent text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    captured boolean NOT NULL,
    created double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE sample_trees.meta (
    version integer NOT NULL,
    channel text NOT NULL
);
CREATE TABLE sample_trees.search (
    log text NOT NULL COLLATE pg_catalog."C",
    upto bigint NOT NULL,
    part integer NOT NULL,
    id text NOT NULL,
    terms tsvector NOT NULL
);
CREATE TABLE sample_trees.search_meta (
    one boolean NOT NULL,
    cursor text NOT NULL
);
CREATE TABLE sample_trees.sessions (
    key text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL,
    log text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    created double precision NOT NULL,
    seq bigint NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    worker text,
    review_due double precision,
    labels bigint[] NOT NULL,
    writer text NOT NULL,
    xact xid8 NOT NULL,
    info text NOT NULL
);
CREATE TABLE sample_trees.unnoted (
    n bigint NOT NULL,
    key text COLLATE pg_catalog."C",
    id text NOT NULL,
    log text COLLATE pg_catalog."C"
);
ALTER TABLE sample_trees.unnoted ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sample_trees.unnoted_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE sample_trees.workers (
    id text NOT NULL,
    expires timestamp with time zone NOT NULL,
    resumes jsonb NOT NULL
);
INSERT INTO sample_trees.deletions VALUES ('753', 0, 'deleted', '6157-43715925097d-v2', '2026-12-31 13:50:31.114134+00');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 1, '{"v":1,"type":"session_created","log":"b91237354a833296","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725030.7763672,"append":"408b73b37d91"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 2, '{"v":2,"type":"turn_started","prompt":"The café’s menu.","input_id":"e7a656ad15ac","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725030.9354854,"images":[{"id":"e3912111240cc23d3907176b114871cb","media_type":"image/png","base64":"iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR4nGP8zwAFTDAGAwATKQED8NgHhAAAAABJRU5ErkJggg=="}],"files":[{"id":"827d0c2dee21f49234c394f3b8129548","name":"menu.txt","media_type":"text/plain","base64":"Q3LDqG1lIGJyw7tsw6llLCDigqw1"},{"id":"6ebd2489c9ad23498ce27e00063815c0","name":"bill.pdf","media_type":"application/pdf","base64":"JVBERi0xLjQKMSAwIG9iago8PD4+CmVuZG9iagp0cmFpbGVyCjw8Pj4KJSVFT0YK"}],"append":"3f5fe2ff5f5c"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725030.9354854,"append":"3f5fe2ff5f5c"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725030.9598303,"text":"re: The café’s menu.","usage":{"input_tokens":5,"output_tokens":4},"append":"380f0fc4ef24"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 5, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":5,"time":1798725030.9598303,"append":"380f0fc4ef24"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 6, '{"v":2,"type":"turn_started","prompt":"Again.","input_id":"070fdda3165e","worker":"6157-43715925097d-v2","turn":2,"seq":6,"time":1798725031.0664241,"images":[{"id":"e3912111240cc23d3907176b114871cb","media_type":"image/png"},{"id":"7ec39bb8586c5a98734443ff6d7c3d4f","media_type":"image/png","base64":"iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAFUlEQVR4nGNkYPjPwMDAwMDAxAADABErAQPdiBRnAAAAAElFTkSuQmCC"}],"files":[{"id":"6ebd2489c9ad23498ce27e00063815c0","name":"bill.pdf","media_type":"application/pdf"}],"append":"8eba44e07e7e"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 7, '{"v":1,"type":"request_started","turn":2,"seq":7,"time":1798725031.0664241,"append":"8eba44e07e7e"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 8, '{"v":1,"type":"assistant_message","turn":2,"seq":8,"time":1798725031.0716822,"text":"re: Again.","usage":{"input_tokens":13,"output_tokens":2},"append":"5532a04cb922"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 9, '{"v":1,"type":"turn_ended","status":"done","turn":2,"seq":9,"time":1798725031.0716822,"append":"5532a04cb922"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 10, '{"v":1,"type":"turn_started","prompt":"snap","input_id":"10029824b124","worker":"6157-43715925097d-v2","turn":3,"seq":10,"time":1798725031.0741696,"append":"de3a7cfc536c"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 11, '{"v":1,"type":"request_started","turn":3,"seq":11,"time":1798725031.0741696,"append":"de3a7cfc536c"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 12, '{"v":1,"type":"assistant_message","turn":3,"seq":12,"time":1798725031.0770445,"tool_calls":[{"name":"snap","id":"call_008895adeaf8f7765ad8"}],"finish":"tool_calls","usage":{"input_tokens":18,"output_tokens":1},"append":"fa45fb1f101e"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 13, '{"v":1,"type":"tool_started","call_id":"call_008895adeaf8f7765ad8","tool":"snap","arguments":{},"turn":3,"seq":13,"time":1798725031.0770445,"timeout":600,"append":"fa45fb1f101e"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 14, '{"v":1,"type":"tool_result","call_id":"call_008895adeaf8f7765ad8","tool":"snap","text":"(see the image)","turn":3,"seq":14,"time":1798725031.0817742,"images":[{"id":"e3912111240cc23d3907176b114871cb","media_type":"image/png"}],"append":"97d1f588a6b2"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 15, '{"v":1,"type":"request_started","turn":3,"seq":15,"time":1798725031.0817742,"append":"97d1f588a6b2"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 16, '{"v":1,"type":"assistant_message","turn":3,"seq":16,"time":1798725031.0867333,"text":"re: (see the image)","usage":{"input_tokens":23,"output_tokens":4},"append":"53e6e6d75f32"}');
INSERT INTO sample_trees.events VALUES ('b91237354a833296', 17, '{"v":1,"type":"turn_ended","status":"done","turn":3,"seq":17,"time":1798725031.0867333,"append":"53e6e6d75f32"}');
INSERT INTO sample_trees.events VALUES ('22b5f74487b1e2ec', 1, '{"v":1,"type":"session_created","log":"22b5f74487b1e2ec","agent":"keeper","workspace":"/srv/shop","seq":1,"time":1798725031.1208382,"metadata":{"user":"u2"},"namespace":"u2","append":"26ae152f6726"}');
INSERT INTO sample_trees.events VALUES ('22b5f74487b1e2ec', 2, '{"v":1,"type":"turn_started","prompt":"My secret is nougat.","input_id":"994aa8efd41c","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.1247337,"append":"b388c777c993"}');
INSERT INTO sample_trees.events VALUES ('22b5f74487b1e2ec', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.1247337,"append":"b388c777c993"}');
INSERT INTO sample_trees.events VALUES ('22b5f74487b1e2ec', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.1306312,"text":"re: My secret is nougat.","usage":{"input_tokens":6,"output_tokens":5},"append":"f34259111e66"}');
INSERT INTO sample_trees.events VALUES ('22b5f74487b1e2ec', 5, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":5,"time":1798725031.1306312,"append":"f34259111e66"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 1, '{"v":1,"type":"session_created","log":"05bab11af39c5fd6","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.1372948,"append":"1dadbb0ef5d5"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 2, '{"v":2,"type":"state_changed","state":{"cart":[],"name":"Zoë"},"seq":2,"time":1798725031.1372948,"append":"1dadbb0ef5d5"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 3, '{"v":1,"type":"turn_started","prompt":"add tea","input_id":"1cbcf8ea4a1b","worker":"6157-43715925097d-v2","turn":1,"seq":3,"time":1798725031.1423638,"append":"a55dfcad857d"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 4, '{"v":1,"type":"request_started","turn":1,"seq":4,"time":1798725031.1423638,"append":"a55dfcad857d"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 5, '{"v":1,"type":"assistant_message","turn":1,"seq":5,"time":1798725031.145031,"tool_calls":[{"name":"add","arguments":"{\"item\": \"tea\"}","id":"call_051e960b8a19219e3e88"}],"finish":"tool_calls","usage":{"input_tokens":2,"output_tokens":1},"append":"5fc049b086d5"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 6, '{"v":1,"type":"tool_started","call_id":"call_051e960b8a19219e3e88","tool":"add","arguments":{"item":"tea"},"turn":1,"seq":6,"time":1798725031.145031,"timeout":600,"append":"5fc049b086d5"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 7, '{"v":2,"type":"state_changed","state":{"cart":["tea"],"name":"Zoë"},"turn":1,"seq":7,"time":1798725031.1524296,"append":"b7880cb331e9"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 8, '{"v":1,"type":"tool_result","call_id":"call_051e960b8a19219e3e88","tool":"add","text":"Added.","turn":1,"seq":8,"time":1798725031.1524296,"append":"b7880cb331e9"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 9, '{"v":1,"type":"request_started","turn":1,"seq":9,"time":1798725031.1524296,"append":"b7880cb331e9"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 10, '{"v":1,"type":"assistant_message","turn":1,"seq":10,"time":1798725031.157534,"text":"re: Added.","usage":{"input_tokens":5,"output_tokens":2},"append":"8a1f463531dc"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 11, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":11,"time":1798725031.157534,"append":"8a1f463531dc"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 12, '{"v":1,"type":"turn_started","prompt":"add jam","input_id":"5c0271b98e82","worker":"6157-43715925097d-v2","turn":2,"seq":12,"time":1798725031.1610267,"append":"72584fc46cdd"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 13, '{"v":1,"type":"request_started","turn":2,"seq":13,"time":1798725031.1610267,"append":"72584fc46cdd"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 14, '{"v":1,"type":"assistant_message","turn":2,"seq":14,"time":1798725031.1663578,"tool_calls":[{"name":"add","arguments":"{\"item\": \"jam\"}","id":"call_698626fd0470b7c961a8"}],"finish":"tool_calls","usage":{"input_tokens":10,"output_tokens":1},"append":"631991dc97be"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 15, '{"v":1,"type":"tool_started","call_id":"call_698626fd0470b7c961a8","tool":"add","arguments":{"item":"jam"},"turn":2,"seq":15,"time":1798725031.1663578,"timeout":600,"append":"631991dc97be"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 16, '{"v":2,"type":"state_changed","state":{"cart":["tea","jam"],"name":"Zoë"},"turn":2,"seq":16,"time":1798725031.1698153,"append":"982c8d1b61b9"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 17, '{"v":1,"type":"tool_result","call_id":"call_698626fd0470b7c961a8","tool":"add","text":"Added.","turn":2,"seq":17,"time":1798725031.1698153,"append":"982c8d1b61b9"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 18, '{"v":1,"type":"request_started","turn":2,"seq":18,"time":1798725031.1698153,"append":"982c8d1b61b9"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 19, '{"v":1,"type":"assistant_message","turn":2,"seq":19,"time":1798725031.1786788,"text":"re: Added.","usage":{"input_tokens":13,"output_tokens":2},"append":"fe4b552f9fd4"}');
INSERT INTO sample_trees.events VALUES ('05bab11af39c5fd6', 20, '{"v":1,"type":"turn_ended","status":"done","turn":2,"seq":20,"time":1798725031.1786788,"append":"fe4b552f9fd4"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 1, '{"v":2,"type":"session_created","log":"612ea28dee581bfc","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.2038338,"spawn":{"ancestors":["vacuumed"],"root_turn":1,"call_id":"call_d44679e4350e87867a53"},"first_agent":"boss","append":"5db2b7f73a61"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 2, '{"v":1,"type":"turn_started","prompt":"pay vacuumed","input_id":"77c5f7486201","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.2038338,"options":{"permission_mode":"auto","dry_run":false},"append":"5db2b7f73a61"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.2038338,"append":"5db2b7f73a61"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.2076902,"tool_calls":[{"name":"pay","arguments":"{\"reference\": \"vacuumed\"}","id":"call_cdaa7cdc4dd186748920"}],"finish":"tool_calls","usage":{"input_tokens":4,"output_tokens":1},"append":"905e0e63b505"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 5, '{"v":1,"type":"tool_started","call_id":"call_cdaa7cdc4dd186748920","tool":"pay","arguments":{"reference":"vacuumed"},"turn":1,"seq":5,"time":1798725031.2076902,"timeout":600,"append":"905e0e63b505"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 6, '{"v":1,"type":"tool_result","call_id":"call_cdaa7cdc4dd186748920","tool":"pay","text":"Paid vacuumed.","turn":1,"seq":6,"time":1798725031.2099879,"append":"4be5fe142f81"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 7, '{"v":1,"type":"request_started","turn":1,"seq":7,"time":1798725031.2099879,"append":"4be5fe142f81"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 8, '{"v":1,"type":"assistant_message","turn":1,"seq":8,"time":1798725031.2140603,"text":"re: Paid vacuumed.","usage":{"input_tokens":9,"output_tokens":3},"append":"9074dc6788f2"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 9, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":9,"time":1798725031.2140603,"append":"9074dc6788f2"}');
INSERT INTO sample_trees.events VALUES ('612ea28dee581bfc', 10, '{"v":2,"type":"parent_notified","upto":9,"seq":10,"time":1798725031.2232842,"append":"a475a5213117"}');
INSERT INTO sample_trees.events VALUES ('84f7292299f65411', 24, '{"v":2,"type":"snapshot","created":{"log":"84f7292299f65411","agent":"boss","workspace":"/srv/shop","session_id":"vacuumed","seq":1,"time":1798725031.1839192},"first":24,"updated":1798725031.24302,"seq":24,"time":1798725031.2446423,"messages":[{"role":"user","text":"pay vacuumed"},{"role":"assistant","tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay vacuumed\"}","id":"call_d44679e4350e87867a53"}]},{"role":"tool","text":"re: Paid vacuumed.","call_id":"call_d44679e4350e87867a53"},{"role":"assistant","text":"re: re: Paid vacuumed."},{"role":"user","text":"add figs","images":[{"id":"e3912111240cc23d3907176b114871cb","media_type":"image/png","base64":"iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR4nGP8zwAFTDAGAwATKQED8NgHhAAAAABJRU5ErkJggg=="}]},{"role":"assistant","tool_calls":[{"name":"add","arguments":"{\"item\": \"figs\"}","id":"call_274ef58124f782663f43"}]},{"role":"tool","text":"Added.","call_id":"call_274ef58124f782663f43"},{"role":"assistant","text":"re: Added."}],"last_ending":"done","usage":{"input_tokens":68,"output_tokens":12},"model_requests":6,"seconds":0.044504642486572266,"tokens":24,"turns":2,"turn_seqs":[3,15],"child_ids":["child_d44679e4350e87867a53_84f72922_1"],"state":{"cart":["figs"]},"append":"85f514254c0e"}');
INSERT INTO sample_trees.events VALUES ('84f7292299f65411', 25, '{"v":1,"type":"turn_started","prompt":"After the vacuum.","input_id":"cfd7bea7fb44","worker":"6157-43715925097d-v2","turn":3,"seq":25,"time":1798725031.248975,"append":"b70836a07e27"}');
INSERT INTO sample_trees.events VALUES ('84f7292299f65411', 26, '{"v":1,"type":"request_started","turn":3,"seq":26,"time":1798725031.248975,"append":"b70836a07e27"}');
INSERT INTO sample_trees.events VALUES ('84f7292299f65411', 27, '{"v":1,"type":"assistant_message","turn":3,"seq":27,"time":1798725031.252217,"text":"re: After the vacuum.","usage":{"input_tokens":30,"output_tokens":4},"append":"7b5b57b071bb"}');
INSERT INTO sample_trees.events VALUES ('84f7292299f65411', 28, '{"v":1,"type":"turn_ended","status":"done","turn":3,"seq":28,"time":1798725031.252217,"append":"7b5b57b071bb"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 1, '{"v":1,"type":"session_created","log":"ab91530e483ed95b","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.254716,"append":"bcd928b875cf"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 2, '{"v":1,"type":"turn_started","prompt":"deep refund review","input_id":"be71bcfc8303","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.2571533,"append":"5c69b51c8db1"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.2571533,"append":"5c69b51c8db1"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.2629936,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"deep refund review\"}","id":"call_80c55b2cea6084bdeeb3"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"37f03f446877"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 5, '{"v":1,"type":"tool_started","call_id":"call_80c55b2cea6084bdeeb3","tool":"aide","arguments":{"task":"deep refund review"},"turn":1,"seq":5,"time":1798725031.2629936,"timeout":600,"repeatable":true,"append":"37f03f446877"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 6, '{"v":2,"type":"descendants_counted","call_id":"call_80c55b2cea6084bdeeb3","count":1,"turn":1,"seq":6,"time":1798725031.2667165,"append":"6424efc3903a"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 7, '{"v":2,"type":"delegated","call_id":"call_80c55b2cea6084bdeeb3","children":[{"id":"child_80c55b2cea6084bdeeb3_ab91530e_1","agent":"aide","prompt":"deep refund review"}],"turn":1,"seq":7,"time":1798725031.2667165,"append":"6424efc3903a"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 1, '{"v":2,"type":"session_created","log":"899ef13fb184f0d3","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.2702339,"spawn":{"ancestors":["review"],"root_turn":1,"call_id":"call_80c55b2cea6084bdeeb3"},"first_agent":"boss","append":"baf31693e6c4"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 2, '{"v":1,"type":"turn_started","prompt":"deep refund review","input_id":"831577f551ed","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.2702339,"options":{"permission_mode":"auto","dry_run":false},"append":"baf31693e6c4"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.2702339,"append":"baf31693e6c4"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.2734032,"tool_calls":[{"name":"clerk","arguments":"{\"task\": \"refund review\"}","id":"call_86994fa5ea4f9c524d20"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"f99c7145f9eb"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 5, '{"v":1,"type":"tool_started","call_id":"call_86994fa5ea4f9c524d20","tool":"clerk","arguments":{"task":"refund review"},"turn":1,"seq":5,"time":1798725031.2734032,"timeout":600,"repeatable":true,"append":"f99c7145f9eb"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 8, '{"v":2,"type":"children_started","call_id":"call_80c55b2cea6084bdeeb3","turn":1,"seq":8,"time":1798725031.2731752,"append":"c132c98e5106"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 9, '{"v":2,"type":"descendants_counted","call_id":"call_86994fa5ea4f9c524d20","count":1,"turn":1,"seq":9,"time":1798725031.2809105,"append":"33c95d80c6c4"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 6, '{"v":2,"type":"delegated","call_id":"call_86994fa5ea4f9c524d20","children":[{"id":"child_86994fa5ea4f9c524d20_899ef13f_1","agent":"clerk","prompt":"refund review"}],"turn":1,"seq":6,"time":1798725031.2846925,"append":"69ceb98f30e5"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 1, '{"v":2,"type":"session_created","log":"c7bd121b4744a176","agent":"clerk","workspace":"/srv/shop","seq":1,"time":1798725031.286525,"spawn":{"ancestors":["review","child_80c55b2cea6084bdeeb3_ab91530e_1"],"root_turn":1,"call_id":"call_86994fa5ea4f9c524d20"},"first_agent":"boss","append":"edadc9ef4e06"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 2, '{"v":1,"type":"turn_started","prompt":"refund review","input_id":"ed0ded62f739","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.286525,"options":{"permission_mode":"auto","dry_run":false},"append":"edadc9ef4e06"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.286525,"append":"edadc9ef4e06"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 7, '{"v":2,"type":"children_started","call_id":"call_86994fa5ea4f9c524d20","turn":1,"seq":7,"time":1798725031.2925558,"append":"a2cd488ea623"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.2903237,"tool_calls":[{"name":"refund","arguments":"{\"reference\": \"review\"}","id":"call_df0feba6bf8279707fd9"}],"finish":"tool_calls","usage":{"input_tokens":4,"output_tokens":1},"append":"e39994b09a42"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 5, '{"v":1,"type":"review_requested","review_id":"review_df0feba6bf8279707fd9","call_id":"call_df0feba6bf8279707fd9","tool":"refund","arguments":{"reference":"review"},"turn":1,"seq":5,"time":1798725031.2903237,"expires_in":10000000000.0,"append":"e39994b09a42"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 6, '{"v":1,"type":"review_parked","review_id":"review_df0feba6bf8279707fd9","turn":1,"seq":6,"time":1798725031.2903237,"append":"e39994b09a42"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 7, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":7,"time":1798725031.2903237,"append":"e39994b09a42"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 8, '{"v":2,"type":"child_reported","child":"child_86994fa5ea4f9c524d20_899ef13f_1","child_seq":7,"status":"waiting","turn":1,"seq":8,"time":1798725031.2959015,"waits":[{"kind":"review","id":"review_df0feba6bf8279707fd9","session_id":"child_86994fa5ea4f9c524d20_899ef13f_1","turn":1,"call_id":"call_df0feba6bf8279707fd9","tool":"refund","arguments":{"reference":"review"},"requested":1798725031.2903237,"expires":11798725031.290323}],"usage":{"input_tokens":4,"output_tokens":1},"requests":1,"append":"f1f63b173bdf"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 9, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":9,"time":1798725031.2959015,"append":"f1f63b173bdf"}');
INSERT INTO sample_trees.events VALUES ('c7bd121b4744a176', 8, '{"v":2,"type":"parent_notified","upto":7,"seq":8,"time":1798725031.3035347,"append":"43b66d2dee6b"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 10, '{"v":2,"type":"child_reported","child":"child_80c55b2cea6084bdeeb3_ab91530e_1","child_seq":9,"status":"waiting","turn":1,"seq":10,"time":1798725031.304262,"waits":[{"kind":"review","id":"review_df0feba6bf8279707fd9","session_id":"child_86994fa5ea4f9c524d20_899ef13f_1","turn":1,"call_id":"call_df0feba6bf8279707fd9","tool":"refund","arguments":{"reference":"review"},"requested":1798725031.2903237,"expires":11798725031.290323}],"usage":{"input_tokens":9,"output_tokens":2},"requests":2,"append":"fc178f317882"}');
INSERT INTO sample_trees.events VALUES ('ab91530e483ed95b', 11, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":11,"time":1798725031.304262,"append":"fc178f317882"}');
INSERT INTO sample_trees.events VALUES ('899ef13fb184f0d3', 10, '{"v":2,"type":"parent_notified","upto":9,"seq":10,"time":1798725031.3143587,"append":"f82f52cf6361"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 1, '{"v":1,"type":"session_created","log":"76c73530e33b7d94","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.3192968,"append":"256f0bbe997c"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 2, '{"v":1,"type":"turn_started","prompt":"deep count webhook","input_id":"16e2ddb98b28","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.326092,"append":"a09c80f4fab4"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.326092,"append":"a09c80f4fab4"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.3304708,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"deep count webhook\"}","id":"call_d7fb97840899e340706a"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"8e9f2e7ecf2c"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 5, '{"v":1,"type":"tool_started","call_id":"call_d7fb97840899e340706a","tool":"aide","arguments":{"task":"deep count webhook"},"turn":1,"seq":5,"time":1798725031.3304708,"timeout":600,"repeatable":true,"append":"8e9f2e7ecf2c"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 6, '{"v":2,"type":"descendants_counted","call_id":"call_d7fb97840899e340706a","count":1,"turn":1,"seq":6,"time":1798725031.3345683,"append":"a1a5eeb3220b"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 7, '{"v":2,"type":"delegated","call_id":"call_d7fb97840899e340706a","children":[{"id":"child_d7fb97840899e340706a_76c73530_1","agent":"aide","prompt":"deep count webhook"}],"turn":1,"seq":7,"time":1798725031.3345683,"append":"a1a5eeb3220b"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 1, '{"v":2,"type":"session_created","log":"a7759b61cebc7d9f","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.3381002,"spawn":{"ancestors":["webhook"],"root_turn":1,"call_id":"call_d7fb97840899e340706a"},"first_agent":"boss","append":"87cec4205c04"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 2, '{"v":1,"type":"turn_started","prompt":"deep count webhook","input_id":"6ea2731282a0","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.3381002,"options":{"permission_mode":"auto","dry_run":false},"append":"87cec4205c04"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.3381002,"append":"87cec4205c04"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.3426647,"tool_calls":[{"name":"clerk","arguments":"{\"task\": \"count webhook\"}","id":"call_aedf01080fb649a9bd41"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"7ff3d1055848"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 5, '{"v":1,"type":"tool_started","call_id":"call_aedf01080fb649a9bd41","tool":"clerk","arguments":{"task":"count webhook"},"turn":1,"seq":5,"time":1798725031.3426647,"timeout":600,"repeatable":true,"append":"7ff3d1055848"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 8, '{"v":2,"type":"children_started","call_id":"call_d7fb97840899e340706a","turn":1,"seq":8,"time":1798725031.3424215,"append":"a718cfb19de4"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 9, '{"v":2,"type":"descendants_counted","call_id":"call_aedf01080fb649a9bd41","count":1,"turn":1,"seq":9,"time":1798725031.3476944,"append":"896f6b30f62b"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 6, '{"v":2,"type":"delegated","call_id":"call_aedf01080fb649a9bd41","children":[{"id":"child_aedf01080fb649a9bd41_a7759b61_1","agent":"clerk","prompt":"count webhook"}],"turn":1,"seq":6,"time":1798725031.3539486,"append":"6c59d5c8250a"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 1, '{"v":2,"type":"session_created","log":"efe1ccd2e9687b03","agent":"clerk","workspace":"/srv/shop","seq":1,"time":1798725031.356431,"spawn":{"ancestors":["webhook","child_d7fb97840899e340706a_76c73530_1"],"root_turn":1,"call_id":"call_aedf01080fb649a9bd41"},"first_agent":"boss","append":"3cef55fa0ae3"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 2, '{"v":1,"type":"turn_started","prompt":"count webhook","input_id":"6475af9abdde","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.356431,"options":{"permission_mode":"auto","dry_run":false},"append":"3cef55fa0ae3"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.356431,"append":"3cef55fa0ae3"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.3647096,"tool_calls":[{"name":"count","arguments":"{\"reference\": \"webhook\"}","id":"call_d5418c6d9c6b30808f81"}],"finish":"tool_calls","usage":{"input_tokens":4,"output_tokens":1},"append":"1b81e1eb19f8"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 5, '{"v":1,"type":"tool_started","call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"turn":1,"seq":5,"time":1798725031.3647096,"timeout":600,"append":"1b81e1eb19f8"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 6, '{"v":2,"type":"result_requested","call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"turn":1,"seq":6,"time":1798725031.3647096,"schema":{"type":"integer"},"expires_in":10000000000.0,"append":"1b81e1eb19f8"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 7, '{"v":2,"type":"children_started","call_id":"call_aedf01080fb649a9bd41","turn":1,"seq":7,"time":1798725031.364467,"append":"e079fa6c40ae"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 7, '{"v":2,"type":"tool_deferred","call_id":"call_d5418c6d9c6b30808f81","turn":1,"seq":7,"time":1798725031.3751714,"append":"8ba3c1068244"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 8, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":8,"time":1798725031.3751714,"append":"8ba3c1068244"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 8, '{"v":2,"type":"child_reported","child":"child_aedf01080fb649a9bd41_a7759b61_1","child_seq":6,"status":"running","turn":1,"seq":8,"time":1798725031.3820872,"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}],"usage":{"input_tokens":4,"output_tokens":1},"requests":1,"append":"d2fb243ecd61"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 10, '{"v":2,"type":"child_reported","child":"child_d7fb97840899e340706a_76c73530_1","child_seq":8,"status":"running","turn":1,"seq":10,"time":1798725031.3854473,"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}],"usage":{"input_tokens":9,"output_tokens":2},"requests":2,"append":"8e950cb38153"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 9, '{"v":2,"type":"parent_notified","upto":8,"seq":9,"time":1798725031.3985775,"append":"cf3cc23bbe93"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 10, '{"v":2,"type":"child_reported","child":"child_aedf01080fb649a9bd41_a7759b61_1","child_seq":8,"status":"waiting","turn":1,"seq":10,"time":1798725031.401942,"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}],"append":"d9c75960c321"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 11, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":11,"time":1798725031.401942,"append":"d9c75960c321"}');
INSERT INTO sample_trees.events VALUES ('efe1ccd2e9687b03', 9, '{"v":2,"type":"parent_notified","upto":8,"seq":9,"time":1798725031.4054337,"append":"0ab21fd86e52"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 11, '{"v":2,"type":"child_reported","child":"child_d7fb97840899e340706a_76c73530_1","child_seq":11,"status":"waiting","turn":1,"seq":11,"time":1798725031.4058847,"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}],"append":"ed0d73363155"}');
INSERT INTO sample_trees.events VALUES ('76c73530e33b7d94', 12, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":12,"time":1798725031.4058847,"append":"ed0d73363155"}');
INSERT INTO sample_trees.events VALUES ('a7759b61cebc7d9f', 12, '{"v":2,"type":"parent_notified","upto":11,"seq":12,"time":1798725031.4138024,"append":"f93ced5552cf"}');
INSERT INTO sample_trees.events VALUES ('0570af7727723df7', 1, '{"v":1,"type":"session_created","log":"0570af7727723df7","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.5126803,"append":"42db09ee258d"}');
INSERT INTO sample_trees.events VALUES ('0570af7727723df7', 2, '{"v":2,"type":"timer_set","name":"cron","prompt":"Leap day.","due":1835424000.0,"seq":2,"time":1798725031.52007,"cron":"0 9 29 2 *","tz":"Europe/Paris","append":"3d8a01b7ebe2"}');
INSERT INTO sample_trees.events VALUES ('0570af7727723df7', 3, '{"v":2,"type":"timer_set","name":"far","prompt":"Much later.","due":100000000000.0,"seq":3,"time":1798725031.524589,"append":"04d869c6125f"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 1, '{"v":1,"type":"session_created","log":"0ca9196cef338779","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.528303,"append":"36cd0f73ae4c"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 2, '{"v":1,"type":"turn_started","prompt":"pay no_child","input_id":"72f84dd1d654","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.534189,"append":"0841d243f2a3"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.534189,"append":"0841d243f2a3"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.5386562,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay no_child\"}","id":"call_c46cc754dc2f36660af6"}],"finish":"tool_calls","usage":{"input_tokens":4,"output_tokens":1},"append":"6d05de5a6125"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 5, '{"v":1,"type":"tool_started","call_id":"call_c46cc754dc2f36660af6","tool":"aide","arguments":{"task":"pay no_child"},"turn":1,"seq":5,"time":1798725031.5386562,"timeout":600,"repeatable":true,"append":"6d05de5a6125"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 6, '{"v":2,"type":"descendants_counted","call_id":"call_c46cc754dc2f36660af6","count":1,"turn":1,"seq":6,"time":1798725031.543138,"append":"12c057025972"}');
INSERT INTO sample_trees.events VALUES ('0ca9196cef338779', 7, '{"v":2,"type":"delegated","call_id":"call_c46cc754dc2f36660af6","children":[{"id":"child_c46cc754dc2f36660af6_0ca9196c_1","agent":"aide","prompt":"pay no_child"}],"turn":1,"seq":7,"time":1798725031.543138,"append":"12c057025972"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 1, '{"v":1,"type":"session_created","log":"3c6b67a5e045f2fa","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.5429447,"append":"9d48097bb82b"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 2, '{"v":1,"type":"turn_started","prompt":"pay unconfirmed_child","input_id":"624042029ac9","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.5500655,"append":"a6143513813f"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.5500655,"append":"a6143513813f"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.5528061,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay unconfirmed_child\"}","id":"call_a3625fab4adeee5d1081"}],"finish":"tool_calls","usage":{"input_tokens":6,"output_tokens":1},"append":"dbd2155577a1"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 5, '{"v":1,"type":"tool_started","call_id":"call_a3625fab4adeee5d1081","tool":"aide","arguments":{"task":"pay unconfirmed_child"},"turn":1,"seq":5,"time":1798725031.5528061,"timeout":600,"repeatable":true,"append":"dbd2155577a1"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 1, '{"v":1,"type":"session_created","log":"25cad01035dacb2d","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.5563102,"append":"36f3b3650379"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 6, '{"v":2,"type":"descendants_counted","call_id":"call_a3625fab4adeee5d1081","count":1,"turn":1,"seq":6,"time":1798725031.5616944,"append":"7d76271a3441"}');
INSERT INTO sample_trees.events VALUES ('3c6b67a5e045f2fa', 7, '{"v":2,"type":"delegated","call_id":"call_a3625fab4adeee5d1081","children":[{"id":"child_a3625fab4adeee5d1081_3c6b67a5_1","agent":"aide","prompt":"pay unconfirmed_child"}],"turn":1,"seq":7,"time":1798725031.5616944,"append":"7d76271a3441"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 2, '{"v":1,"type":"turn_started","prompt":"pay unconfirmed_ended_child","input_id":"77da8cd7212c","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.5633378,"append":"a4351d1cdd65"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.5633378,"append":"a4351d1cdd65"}');
INSERT INTO sample_trees.events VALUES ('db3fd76df958470c', 1, '{"v":2,"type":"session_created","log":"db3fd76df958470c","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.565115,"spawn":{"ancestors":["unconfirmed_child"],"root_turn":1,"call_id":"call_a3625fab4adeee5d1081"},"first_agent":"boss","append":"bf1eabfcf9e7"}');
INSERT INTO sample_trees.events VALUES ('db3fd76df958470c', 2, '{"v":1,"type":"turn_started","prompt":"pay unconfirmed_child","input_id":"c6a55b81cbb5","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.565115,"options":{"permission_mode":"auto","dry_run":false},"append":"bf1eabfcf9e7"}');
INSERT INTO sample_trees.events VALUES ('db3fd76df958470c', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.565115,"append":"bf1eabfcf9e7"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.5719035,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay unconfirmed_ended_child\"}","id":"call_640c7e6388af23149b14"}],"finish":"tool_calls","usage":{"input_tokens":7,"output_tokens":1},"append":"1757173732ff"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 5, '{"v":1,"type":"tool_started","call_id":"call_640c7e6388af23149b14","tool":"aide","arguments":{"task":"pay unconfirmed_ended_child"},"turn":1,"seq":5,"time":1798725031.5719035,"timeout":600,"repeatable":true,"append":"1757173732ff"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 1, '{"v":1,"type":"session_created","log":"fe033316bbb8e161","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.573376,"append":"9cb7b5036681"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 6, '{"v":2,"type":"descendants_counted","call_id":"call_640c7e6388af23149b14","count":1,"turn":1,"seq":6,"time":1798725031.5859983,"append":"38562601d32c"}');
INSERT INTO sample_trees.events VALUES ('25cad01035dacb2d', 7, '{"v":2,"type":"delegated","call_id":"call_640c7e6388af23149b14","children":[{"id":"child_640c7e6388af23149b14_25cad010_1","agent":"aide","prompt":"pay unconfirmed_ended_child"}],"turn":1,"seq":7,"time":1798725031.5859983,"append":"38562601d32c"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 2, '{"v":1,"type":"turn_started","prompt":"pay untold","input_id":"1b15aa7e6516","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.586539,"append":"10d4fa0fffe6"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.586539,"append":"10d4fa0fffe6"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 1, '{"v":2,"type":"session_created","log":"a77e2d5b91f7597e","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.5901518,"spawn":{"ancestors":["unconfirmed_ended_child"],"root_turn":1,"call_id":"call_640c7e6388af23149b14"},"first_agent":"boss","append":"c1d5979acf8d"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 2, '{"v":1,"type":"turn_started","prompt":"pay unconfirmed_ended_child","input_id":"b696e750bb81","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.5901518,"options":{"permission_mode":"auto","dry_run":false},"append":"c1d5979acf8d"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.5901518,"append":"c1d5979acf8d"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.5912974,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay untold\"}","id":"call_22d1c5cc8c7e2037418d"}],"finish":"tool_calls","usage":{"input_tokens":3,"output_tokens":1},"append":"a44d3cdfee25"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 5, '{"v":1,"type":"tool_started","call_id":"call_22d1c5cc8c7e2037418d","tool":"aide","arguments":{"task":"pay untold"},"turn":1,"seq":5,"time":1798725031.5912974,"timeout":600,"repeatable":true,"append":"a44d3cdfee25"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 1, '{"v":1,"type":"session_created","log":"3882681769d88e98","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.5939014,"append":"7bf6e53498d1"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.596099,"tool_calls":[{"name":"pay","arguments":"{\"reference\": \"unconfirmed_ended_child\"}","id":"call_22e92dc52e85e3bcce36"}],"finish":"tool_calls","usage":{"input_tokens":7,"output_tokens":1},"append":"36bb904c701c"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 5, '{"v":1,"type":"tool_started","call_id":"call_22e92dc52e85e3bcce36","tool":"pay","arguments":{"reference":"unconfirmed_ended_child"},"turn":1,"seq":5,"time":1798725031.596099,"timeout":600,"append":"36bb904c701c"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 6, '{"v":2,"type":"descendants_counted","call_id":"call_22d1c5cc8c7e2037418d","count":1,"turn":1,"seq":6,"time":1798725031.5955827,"append":"a3132ef18185"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 7, '{"v":2,"type":"delegated","call_id":"call_22d1c5cc8c7e2037418d","children":[{"id":"child_22d1c5cc8c7e2037418d_fe033316_1","agent":"aide","prompt":"pay untold"}],"turn":1,"seq":7,"time":1798725031.5955827,"append":"a3132ef18185"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 2, '{"v":1,"type":"turn_started","prompt":"refund untold_review","input_id":"2ebefec4022c","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.598534,"append":"b046956e04fb"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.598534,"append":"b046956e04fb"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 1, '{"v":2,"type":"session_created","log":"17ea380bfd12b50b","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.6097662,"spawn":{"ancestors":["untold"],"root_turn":1,"call_id":"call_22d1c5cc8c7e2037418d"},"first_agent":"boss","append":"e6efdde1b751"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 2, '{"v":1,"type":"turn_started","prompt":"pay untold","input_id":"e4ae396687e7","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.6097662,"options":{"permission_mode":"auto","dry_run":false},"append":"e6efdde1b751"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.6097662,"append":"e6efdde1b751"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 6, '{"v":1,"type":"tool_result","call_id":"call_22e92dc52e85e3bcce36","tool":"pay","text":"Paid unconfirmed_ended_child.","turn":1,"seq":6,"time":1798725031.6051579,"append":"ff5626b5c201"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 7, '{"v":1,"type":"request_started","turn":1,"seq":7,"time":1798725031.6051579,"append":"ff5626b5c201"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.6130478,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"refund untold_review\"}","id":"call_734e550ccf1650c3c02b"}],"finish":"tool_calls","usage":{"input_tokens":6,"output_tokens":1},"append":"013f35864a85"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 5, '{"v":1,"type":"tool_started","call_id":"call_734e550ccf1650c3c02b","tool":"aide","arguments":{"task":"refund untold_review"},"turn":1,"seq":5,"time":1798725031.6130478,"timeout":600,"repeatable":true,"append":"013f35864a85"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.6200294,"tool_calls":[{"name":"pay","arguments":"{\"reference\": \"untold\"}","id":"call_28b8983efaba91ac20ac"}],"finish":"tool_calls","usage":{"input_tokens":3,"output_tokens":1},"append":"116f10ba1077"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 5, '{"v":1,"type":"tool_started","call_id":"call_28b8983efaba91ac20ac","tool":"pay","arguments":{"reference":"untold"},"turn":1,"seq":5,"time":1798725031.6200294,"timeout":600,"append":"116f10ba1077"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 8, '{"v":1,"type":"assistant_message","turn":1,"seq":8,"time":1798725031.620488,"text":"re: Paid unconfirmed_ended_child.","usage":{"input_tokens":16,"output_tokens":3},"append":"9aa635362014"}');
INSERT INTO sample_trees.events VALUES ('a77e2d5b91f7597e', 9, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":9,"time":1798725031.620488,"append":"9aa635362014"}');
INSERT INTO sample_trees.events VALUES ('fe033316bbb8e161', 8, '{"v":2,"type":"children_started","call_id":"call_22d1c5cc8c7e2037418d","turn":1,"seq":8,"time":1798725031.6197739,"append":"e384d9bd0b15"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 1, '{"v":1,"type":"session_created","log":"f6471c4e8a9585db","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.618373,"append":"9fb559eb0370"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 6, '{"v":2,"type":"descendants_counted","call_id":"call_734e550ccf1650c3c02b","count":1,"turn":1,"seq":6,"time":1798725031.6253502,"append":"6e70d775d89a"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 7, '{"v":2,"type":"delegated","call_id":"call_734e550ccf1650c3c02b","children":[{"id":"child_734e550ccf1650c3c02b_38826817_1","agent":"aide","prompt":"refund untold_review"}],"turn":1,"seq":7,"time":1798725031.6253502,"append":"6e70d775d89a"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 6, '{"v":1,"type":"tool_result","call_id":"call_28b8983efaba91ac20ac","tool":"pay","text":"Paid untold.","turn":1,"seq":6,"time":1798725031.628274,"append":"4198fe7e6d90"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 7, '{"v":1,"type":"request_started","turn":1,"seq":7,"time":1798725031.628274,"append":"4198fe7e6d90"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 2, '{"v":1,"type":"turn_started","prompt":"deep pay untold_middle","input_id":"75cf768c59d4","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.6279018,"append":"c7b4a3a03b2f"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.6279018,"append":"c7b4a3a03b2f"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 1, '{"v":2,"type":"session_created","log":"b39beb176de3544c","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.632705,"spawn":{"ancestors":["untold_review"],"root_turn":1,"call_id":"call_734e550ccf1650c3c02b"},"first_agent":"boss","append":"cca16251a5fc"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 2, '{"v":1,"type":"turn_started","prompt":"refund untold_review","input_id":"cbfa82d00431","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.632705,"options":{"permission_mode":"auto","dry_run":false},"append":"cca16251a5fc"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.632705,"append":"cca16251a5fc"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.637121,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"deep pay untold_middle\"}","id":"call_8fd17958c2b3255da7f3"}],"finish":"tool_calls","usage":{"input_tokens":6,"output_tokens":1},"append":"63f7777c04a8"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 5, '{"v":1,"type":"tool_started","call_id":"call_8fd17958c2b3255da7f3","tool":"aide","arguments":{"task":"deep pay untold_middle"},"turn":1,"seq":5,"time":1798725031.637121,"timeout":600,"repeatable":true,"append":"63f7777c04a8"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 8, '{"v":1,"type":"assistant_message","turn":1,"seq":8,"time":1798725031.6422186,"text":"re: Paid untold.","usage":{"input_tokens":8,"output_tokens":3},"append":"f65e7fb5054e"}');
INSERT INTO sample_trees.events VALUES ('17ea380bfd12b50b', 9, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":9,"time":1798725031.6422186,"append":"f65e7fb5054e"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.643855,"tool_calls":[{"name":"refund","arguments":"{\"reference\": \"untold_review\"}","id":"call_ef229a24d6ecd32069a2"}],"finish":"tool_calls","usage":{"input_tokens":6,"output_tokens":1},"append":"ebc80cc13be7"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 5, '{"v":1,"type":"review_requested","review_id":"review_ef229a24d6ecd32069a2","call_id":"call_ef229a24d6ecd32069a2","tool":"refund","arguments":{"reference":"untold_review"},"turn":1,"seq":5,"time":1798725031.643855,"expires_in":10000000000.0,"append":"ebc80cc13be7"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 6, '{"v":1,"type":"review_parked","review_id":"review_ef229a24d6ecd32069a2","turn":1,"seq":6,"time":1798725031.643855,"append":"ebc80cc13be7"}');
INSERT INTO sample_trees.events VALUES ('b39beb176de3544c', 7, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":7,"time":1798725031.643855,"append":"ebc80cc13be7"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 1, '{"v":1,"type":"session_created","log":"abffbd6b8a5c037c","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.6426423,"append":"a9f2bc95923c"}');
INSERT INTO sample_trees.events VALUES ('3882681769d88e98', 8, '{"v":2,"type":"children_started","call_id":"call_734e550ccf1650c3c02b","turn":1,"seq":8,"time":1798725031.6436145,"append":"b8e9eb23ad8b"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 6, '{"v":2,"type":"descendants_counted","call_id":"call_8fd17958c2b3255da7f3","count":1,"turn":1,"seq":6,"time":1798725031.6475081,"append":"47e8779ab24e"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 7, '{"v":2,"type":"delegated","call_id":"call_8fd17958c2b3255da7f3","children":[{"id":"child_8fd17958c2b3255da7f3_f6471c4e_1","agent":"aide","prompt":"deep pay untold_middle"}],"turn":1,"seq":7,"time":1798725031.6475081,"append":"47e8779ab24e"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 2, '{"v":1,"type":"turn_started","prompt":"pay told","input_id":"3d68de8451ec","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.6500676,"append":"0ac0e00296f9"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.6500676,"append":"0ac0e00296f9"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 1, '{"v":2,"type":"session_created","log":"331758df802aae3a","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.6556916,"spawn":{"ancestors":["untold_middle"],"root_turn":1,"call_id":"call_8fd17958c2b3255da7f3"},"first_agent":"boss","append":"18c60a9c17fb"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 2, '{"v":1,"type":"turn_started","prompt":"deep pay untold_middle","input_id":"d69891d98227","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.6556916,"options":{"permission_mode":"auto","dry_run":false},"append":"18c60a9c17fb"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.6556916,"append":"18c60a9c17fb"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.660268,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay told\"}","id":"call_10ab5b924b9145d0b1e6"}],"finish":"tool_calls","usage":{"input_tokens":3,"output_tokens":1},"append":"3a3266cb91ca"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 5, '{"v":1,"type":"tool_started","call_id":"call_10ab5b924b9145d0b1e6","tool":"aide","arguments":{"task":"pay told"},"turn":1,"seq":5,"time":1798725031.660268,"timeout":600,"repeatable":true,"append":"3a3266cb91ca"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.6679988,"tool_calls":[{"name":"clerk","arguments":"{\"task\": \"pay untold_middle\"}","id":"call_85bc594f250f40ea5b8c"}],"finish":"tool_calls","usage":{"input_tokens":6,"output_tokens":1},"append":"6b1c749b3ba0"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 5, '{"v":1,"type":"tool_started","call_id":"call_85bc594f250f40ea5b8c","tool":"clerk","arguments":{"task":"pay untold_middle"},"turn":1,"seq":5,"time":1798725031.6679988,"timeout":600,"repeatable":true,"append":"6b1c749b3ba0"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 1, '{"v":1,"type":"session_created","log":"920b19b030be2243","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.6668303,"append":"d190c1d4b713"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 8, '{"v":2,"type":"children_started","call_id":"call_8fd17958c2b3255da7f3","turn":1,"seq":8,"time":1798725031.6677709,"append":"dfede14b74d8"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 6, '{"v":2,"type":"descendants_counted","call_id":"call_10ab5b924b9145d0b1e6","count":1,"turn":1,"seq":6,"time":1798725031.6744232,"append":"80f27cf499c7"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 7, '{"v":2,"type":"delegated","call_id":"call_10ab5b924b9145d0b1e6","children":[{"id":"child_10ab5b924b9145d0b1e6_abffbd6b_1","agent":"aide","prompt":"pay told"}],"turn":1,"seq":7,"time":1798725031.6744232,"append":"80f27cf499c7"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 2, '{"v":1,"type":"turn_started","prompt":"pay told_and_done","input_id":"bc7098168d63","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.6843235,"append":"11c9193d717c"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.6843235,"append":"11c9193d717c"}');
INSERT INTO sample_trees.events VALUES ('f6471c4e8a9585db', 9, '{"v":2,"type":"descendants_counted","call_id":"call_85bc594f250f40ea5b8c","count":1,"turn":1,"seq":9,"time":1798725031.6868248,"append":"5accfc32ff12"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 1, '{"v":2,"type":"session_created","log":"1fa4cfda77020b3d","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.6885073,"spawn":{"ancestors":["told"],"root_turn":1,"call_id":"call_10ab5b924b9145d0b1e6"},"first_agent":"boss","append":"079ba729580d"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 2, '{"v":1,"type":"turn_started","prompt":"pay told","input_id":"e2fbf1eb9183","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.6885073,"options":{"permission_mode":"auto","dry_run":false},"append":"079ba729580d"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.6885073,"append":"079ba729580d"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 6, '{"v":2,"type":"delegated","call_id":"call_85bc594f250f40ea5b8c","children":[{"id":"child_85bc594f250f40ea5b8c_331758df_1","agent":"clerk","prompt":"pay untold_middle"}],"turn":1,"seq":6,"time":1798725031.6927025,"append":"c2ae272fae70"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.6931303,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay told_and_done\"}","id":"call_4d7fb5abb41f49a9c30d"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"8e993b2de18b"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 5, '{"v":1,"type":"tool_started","call_id":"call_4d7fb5abb41f49a9c30d","tool":"aide","arguments":{"task":"pay told_and_done"},"turn":1,"seq":5,"time":1798725031.6931303,"timeout":600,"repeatable":true,"append":"8e993b2de18b"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 1, '{"v":1,"type":"session_created","log":"256e3b4d974e9499","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725031.6965578,"append":"fb956ec04df6"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.6987724,"tool_calls":[{"name":"pay","arguments":"{\"reference\": \"told\"}","id":"call_a534abb1f295fd3fa1d8"}],"finish":"tool_calls","usage":{"input_tokens":3,"output_tokens":1},"append":"654378fcbfa0"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 5, '{"v":1,"type":"tool_started","call_id":"call_a534abb1f295fd3fa1d8","tool":"pay","arguments":{"reference":"told"},"turn":1,"seq":5,"time":1798725031.6987724,"timeout":600,"append":"654378fcbfa0"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 8, '{"v":2,"type":"children_started","call_id":"call_10ab5b924b9145d0b1e6","turn":1,"seq":8,"time":1798725031.6993322,"append":"54683109b1a0"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 1, '{"v":2,"type":"session_created","log":"f15ac480b499d817","agent":"clerk","workspace":"/srv/shop","seq":1,"time":1798725031.7020218,"spawn":{"ancestors":["untold_middle","child_8fd17958c2b3255da7f3_f6471c4e_1"],"root_turn":1,"call_id":"call_85bc594f250f40ea5b8c"},"first_agent":"boss","append":"07d0720baab3"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 2, '{"v":1,"type":"turn_started","prompt":"pay untold_middle","input_id":"78aef6586795","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.7020218,"options":{"permission_mode":"auto","dry_run":false},"append":"07d0720baab3"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.7020218,"append":"07d0720baab3"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 6, '{"v":2,"type":"descendants_counted","call_id":"call_4d7fb5abb41f49a9c30d","count":1,"turn":1,"seq":6,"time":1798725031.7016473,"append":"c2102150661a"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 7, '{"v":2,"type":"delegated","call_id":"call_4d7fb5abb41f49a9c30d","children":[{"id":"child_4d7fb5abb41f49a9c30d_920b19b0_1","agent":"aide","prompt":"pay told_and_done"}],"turn":1,"seq":7,"time":1798725031.7016473,"append":"c2102150661a"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 2, '{"v":1,"type":"turn_started","prompt":"pay unstopped_running","input_id":"685adabd314b","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.7012954,"append":"db70804d6b56"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.7012954,"append":"db70804d6b56"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 6, '{"v":1,"type":"tool_result","call_id":"call_a534abb1f295fd3fa1d8","tool":"pay","text":"Paid told.","turn":1,"seq":6,"time":1798725031.7041018,"append":"f019d9978245"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 7, '{"v":1,"type":"request_started","turn":1,"seq":7,"time":1798725031.7041018,"append":"f019d9978245"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 1, '{"v":2,"type":"session_created","log":"1f3f259228823c3f","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.7088544,"spawn":{"ancestors":["told_and_done"],"root_turn":1,"call_id":"call_4d7fb5abb41f49a9c30d"},"first_agent":"boss","append":"9836ed6e5298"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 2, '{"v":1,"type":"turn_started","prompt":"pay told_and_done","input_id":"6a58559c71f3","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.7088544,"options":{"permission_mode":"auto","dry_run":false},"append":"9836ed6e5298"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.7088544,"append":"9836ed6e5298"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.710311,"tool_calls":[{"name":"pay","arguments":"{\"reference\": \"untold_middle\"}","id":"call_bf6361f2521c4289525d"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"4563ebf52e1e"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 5, '{"v":1,"type":"tool_started","call_id":"call_bf6361f2521c4289525d","tool":"pay","arguments":{"reference":"untold_middle"},"turn":1,"seq":5,"time":1798725031.710311,"timeout":600,"append":"4563ebf52e1e"}');
INSERT INTO sample_trees.events VALUES ('331758df802aae3a', 7, '{"v":2,"type":"children_started","call_id":"call_85bc594f250f40ea5b8c","turn":1,"seq":7,"time":1798725031.7126396,"append":"6df559abd69e"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.7099705,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"pay unstopped_running\"}","id":"call_afbff412492ec16521e4"}],"finish":"tool_calls","usage":{"input_tokens":6,"output_tokens":1},"append":"75bf594f806a"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 5, '{"v":1,"type":"tool_started","call_id":"call_afbff412492ec16521e4","tool":"aide","arguments":{"task":"pay unstopped_running"},"turn":1,"seq":5,"time":1798725031.7099705,"timeout":600,"repeatable":true,"append":"75bf594f806a"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 6, '{"v":1,"type":"tool_result","call_id":"call_bf6361f2521c4289525d","tool":"pay","text":"Paid untold_middle.","turn":1,"seq":6,"time":1798725031.7187479,"append":"5fe65f45fda8"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 7, '{"v":1,"type":"request_started","turn":1,"seq":7,"time":1798725031.7187479,"append":"5fe65f45fda8"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 6, '{"v":2,"type":"descendants_counted","call_id":"call_afbff412492ec16521e4","count":1,"turn":1,"seq":6,"time":1798725031.7191594,"append":"c135d3a7d346"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 7, '{"v":2,"type":"delegated","call_id":"call_afbff412492ec16521e4","children":[{"id":"child_afbff412492ec16521e4_256e3b4d_1","agent":"aide","prompt":"pay unstopped_running"}],"turn":1,"seq":7,"time":1798725031.7191594,"append":"c135d3a7d346"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 8, '{"v":1,"type":"assistant_message","turn":1,"seq":8,"time":1798725031.7217145,"text":"re: Paid told.","usage":{"input_tokens":7,"output_tokens":3},"append":"fe616a4e5f54"}');
INSERT INTO sample_trees.events VALUES ('1fa4cfda77020b3d', 9, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":9,"time":1798725031.7217145,"append":"fe616a4e5f54"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725031.720682,"tool_calls":[{"name":"pay","arguments":"{\"reference\": \"told_and_done\"}","id":"call_f85ea668170457fc93d3"}],"finish":"tool_calls","usage":{"input_tokens":5,"output_tokens":1},"append":"de7d1412b5b3"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 5, '{"v":1,"type":"tool_started","call_id":"call_f85ea668170457fc93d3","tool":"pay","arguments":{"reference":"told_and_done"},"turn":1,"seq":5,"time":1798725031.720682,"timeout":600,"append":"de7d1412b5b3"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 8, '{"v":2,"type":"children_started","call_id":"call_4d7fb5abb41f49a9c30d","turn":1,"seq":8,"time":1798725031.7204719,"append":"55a73d40d1d2"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 8, '{"v":1,"type":"assistant_message","turn":1,"seq":8,"time":1798725031.728994,"text":"re: Paid untold_middle.","usage":{"input_tokens":11,"output_tokens":3},"append":"d3ae6f955f63"}');
INSERT INTO sample_trees.events VALUES ('f15ac480b499d817', 9, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":9,"time":1798725031.728994,"append":"d3ae6f955f63"}');
INSERT INTO sample_trees.events VALUES ('5dd3c19c7080250d', 1, '{"v":2,"type":"session_created","log":"5dd3c19c7080250d","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725031.7283344,"spawn":{"ancestors":["unstopped_running"],"root_turn":1,"call_id":"call_afbff412492ec16521e4"},"first_agent":"boss","append":"5c2c0ecd1372"}');
INSERT INTO sample_trees.events VALUES ('5dd3c19c7080250d', 2, '{"v":1,"type":"turn_started","prompt":"pay unstopped_running","input_id":"88c34a4a6608","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725031.7283344,"options":{"permission_mode":"auto","dry_run":false},"append":"5c2c0ecd1372"}');
INSERT INTO sample_trees.events VALUES ('5dd3c19c7080250d', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725031.7283344,"append":"5c2c0ecd1372"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 6, '{"v":1,"type":"tool_result","call_id":"call_f85ea668170457fc93d3","tool":"pay","text":"Paid told_and_done.","turn":1,"seq":6,"time":1798725031.7305655,"append":"4d9e722eea7b"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 7, '{"v":1,"type":"request_started","turn":1,"seq":7,"time":1798725031.7305655,"append":"4d9e722eea7b"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 9, '{"v":2,"type":"child_reported","child":"child_10ab5b924b9145d0b1e6_abffbd6b_1","child_seq":9,"status":"ended","turn":1,"seq":9,"time":1798725031.7309427,"usage":{"input_tokens":10,"output_tokens":4},"requests":2,"answer":"re: Paid told.","append":"606bac9a8873"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 10, '{"v":1,"type":"tool_result","call_id":"call_10ab5b924b9145d0b1e6","tool":"aide","text":"re: Paid told.","turn":1,"seq":10,"time":1798725031.7309427,"append":"606bac9a8873"}');
INSERT INTO sample_trees.events VALUES ('abffbd6b8a5c037c', 11, '{"v":1,"type":"request_started","turn":1,"seq":11,"time":1798725031.7309427,"append":"606bac9a8873"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 8, '{"v":2,"type":"children_started","call_id":"call_afbff412492ec16521e4","turn":1,"seq":8,"time":1798725031.7393045,"append":"61e1041f4caa"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 8, '{"v":1,"type":"assistant_message","turn":1,"seq":8,"time":1798725031.742577,"text":"re: Paid told_and_done.","usage":{"input_tokens":11,"output_tokens":3},"append":"48eb2be8bdd4"}');
INSERT INTO sample_trees.events VALUES ('1f3f259228823c3f', 9, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":9,"time":1798725031.742577,"append":"48eb2be8bdd4"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 9, '{"v":2,"type":"child_reported","child":"child_4d7fb5abb41f49a9c30d_920b19b0_1","child_seq":9,"status":"ended","turn":1,"seq":9,"time":1798725031.7490692,"usage":{"input_tokens":16,"output_tokens":4},"requests":2,"answer":"re: Paid told_and_done.","append":"1bfa8bbebd4e"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 10, '{"v":1,"type":"tool_result","call_id":"call_4d7fb5abb41f49a9c30d","tool":"aide","text":"re: Paid told_and_done.","turn":1,"seq":10,"time":1798725031.7490692,"append":"1bfa8bbebd4e"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 11, '{"v":1,"type":"request_started","turn":1,"seq":11,"time":1798725031.7490692,"append":"1bfa8bbebd4e"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 12, '{"v":1,"type":"assistant_message","turn":1,"seq":12,"time":1798725031.753317,"text":"re: re: Paid told_and_done.","usage":{"input_tokens":12,"output_tokens":4},"append":"2f9e0a8f4320"}');
INSERT INTO sample_trees.events VALUES ('920b19b030be2243', 13, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":13,"time":1798725031.753317,"append":"2f9e0a8f4320"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 9, '{"v":1,"type":"interrupt_requested","turn":1,"seq":9,"time":1798725032.7109537,"append":"90ed49c4dcb0"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 10, '{"v":1,"type":"tool_result","call_id":"call_afbff412492ec16521e4","tool":"aide","text":"Outcome unknown: the turn was interrupted while it waited. It may or may not have taken effect; check before you repeat it.","turn":1,"seq":10,"time":1798725032.7109537,"is_error":true,"outcome":"unknown","append":"90ed49c4dcb0"}');
INSERT INTO sample_trees.events VALUES ('256e3b4d974e9499', 11, '{"v":1,"type":"turn_ended","status":"interrupted","turn":1,"seq":11,"time":1798725032.7109537,"append":"90ed49c4dcb0"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 1, '{"v":1,"type":"session_created","log":"ff069056cdcf4b26","agent":"boss","workspace":"/srv/shop","seq":1,"time":1798725032.716149,"append":"ce1443c68bff"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 2, '{"v":1,"type":"turn_started","prompt":"deep refund unstopped_waiting","input_id":"67ef511c3f6b","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725032.724008,"append":"e400ef5e6fb5"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725032.724008,"append":"e400ef5e6fb5"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725032.7310092,"tool_calls":[{"name":"aide","arguments":"{\"task\": \"deep refund unstopped_waiting\"}","id":"call_b433bd22b5e478ac6df6"}],"finish":"tool_calls","usage":{"input_tokens":8,"output_tokens":1},"append":"a3a59962827a"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 5, '{"v":1,"type":"tool_started","call_id":"call_b433bd22b5e478ac6df6","tool":"aide","arguments":{"task":"deep refund unstopped_waiting"},"turn":1,"seq":5,"time":1798725032.7310092,"timeout":600,"repeatable":true,"append":"a3a59962827a"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 6, '{"v":2,"type":"descendants_counted","call_id":"call_b433bd22b5e478ac6df6","count":1,"turn":1,"seq":6,"time":1798725032.7328675,"append":"f02e34731398"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 7, '{"v":2,"type":"delegated","call_id":"call_b433bd22b5e478ac6df6","children":[{"id":"child_b433bd22b5e478ac6df6_ff069056_1","agent":"aide","prompt":"deep refund unstopped_waiting"}],"turn":1,"seq":7,"time":1798725032.7328675,"append":"f02e34731398"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 1, '{"v":2,"type":"session_created","log":"462ae16501eefb10","agent":"aide","workspace":"/srv/shop","seq":1,"time":1798725032.7387397,"spawn":{"ancestors":["unstopped_waiting"],"root_turn":1,"call_id":"call_b433bd22b5e478ac6df6"},"first_agent":"boss","append":"0816da33f046"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 2, '{"v":1,"type":"turn_started","prompt":"deep refund unstopped_waiting","input_id":"3bbe58e451cd","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725032.7387397,"options":{"permission_mode":"auto","dry_run":false},"append":"0816da33f046"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725032.7387397,"append":"0816da33f046"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725032.7441497,"tool_calls":[{"name":"clerk","arguments":"{\"task\": \"refund unstopped_waiting\"}","id":"call_6f0bcebed3aa7141d6eb"}],"finish":"tool_calls","usage":{"input_tokens":8,"output_tokens":1},"append":"b3d4ff23302d"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 5, '{"v":1,"type":"tool_started","call_id":"call_6f0bcebed3aa7141d6eb","tool":"clerk","arguments":{"task":"refund unstopped_waiting"},"turn":1,"seq":5,"time":1798725032.7441497,"timeout":600,"repeatable":true,"append":"b3d4ff23302d"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 8, '{"v":2,"type":"children_started","call_id":"call_b433bd22b5e478ac6df6","turn":1,"seq":8,"time":1798725032.744726,"append":"981833eeac71"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 9, '{"v":2,"type":"descendants_counted","call_id":"call_6f0bcebed3aa7141d6eb","count":1,"turn":1,"seq":9,"time":1798725032.7517073,"append":"343400b44306"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 6, '{"v":2,"type":"delegated","call_id":"call_6f0bcebed3aa7141d6eb","children":[{"id":"child_6f0bcebed3aa7141d6eb_462ae165_1","agent":"clerk","prompt":"refund unstopped_waiting"}],"turn":1,"seq":6,"time":1798725032.755399,"append":"cfc372580131"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 1, '{"v":2,"type":"session_created","log":"4578bfb3e567619a","agent":"clerk","workspace":"/srv/shop","seq":1,"time":1798725032.7589626,"spawn":{"ancestors":["unstopped_waiting","child_b433bd22b5e478ac6df6_ff069056_1"],"root_turn":1,"call_id":"call_6f0bcebed3aa7141d6eb"},"first_agent":"boss","append":"70e153d41861"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 2, '{"v":1,"type":"turn_started","prompt":"refund unstopped_waiting","input_id":"d2fcff285bf5","worker":"6157-43715925097d-v2","turn":1,"seq":2,"time":1798725032.7589626,"options":{"permission_mode":"auto","dry_run":false},"append":"70e153d41861"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798725032.7589626,"append":"70e153d41861"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798725032.7625878,"tool_calls":[{"name":"refund","arguments":"{\"reference\": \"unstopped_waiting\"}","id":"call_f79edf12133c39e5c970"}],"finish":"tool_calls","usage":{"input_tokens":7,"output_tokens":1},"append":"c181b0014225"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 5, '{"v":1,"type":"review_requested","review_id":"review_f79edf12133c39e5c970","call_id":"call_f79edf12133c39e5c970","tool":"refund","arguments":{"reference":"unstopped_waiting"},"turn":1,"seq":5,"time":1798725032.7625878,"expires_in":10000000000.0,"append":"c181b0014225"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 6, '{"v":1,"type":"review_parked","review_id":"review_f79edf12133c39e5c970","turn":1,"seq":6,"time":1798725032.7625878,"append":"c181b0014225"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 7, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":7,"time":1798725032.7625878,"append":"c181b0014225"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 7, '{"v":2,"type":"children_started","call_id":"call_6f0bcebed3aa7141d6eb","turn":1,"seq":7,"time":1798725032.762343,"append":"f4aa04aa2f91"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 8, '{"v":2,"type":"child_reported","child":"child_6f0bcebed3aa7141d6eb_462ae165_1","child_seq":7,"status":"waiting","turn":1,"seq":8,"time":1798725032.770848,"waits":[{"kind":"review","id":"review_f79edf12133c39e5c970","session_id":"child_6f0bcebed3aa7141d6eb_462ae165_1","turn":1,"call_id":"call_f79edf12133c39e5c970","tool":"refund","arguments":{"reference":"unstopped_waiting"},"requested":1798725032.7625878,"expires":11798725032.762589}],"usage":{"input_tokens":7,"output_tokens":1},"requests":1,"append":"237f264e8e4a"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 9, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":9,"time":1798725032.770848,"append":"237f264e8e4a"}');
INSERT INTO sample_trees.events VALUES ('4578bfb3e567619a', 8, '{"v":2,"type":"parent_notified","upto":7,"seq":8,"time":1798725032.7744894,"append":"dc5dfdd24548"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 10, '{"v":2,"type":"child_reported","child":"child_b433bd22b5e478ac6df6_ff069056_1","child_seq":9,"status":"waiting","turn":1,"seq":10,"time":1798725032.774922,"waits":[{"kind":"review","id":"review_f79edf12133c39e5c970","session_id":"child_6f0bcebed3aa7141d6eb_462ae165_1","turn":1,"call_id":"call_f79edf12133c39e5c970","tool":"refund","arguments":{"reference":"unstopped_waiting"},"requested":1798725032.7625878,"expires":11798725032.762589}],"usage":{"input_tokens":15,"output_tokens":2},"requests":2,"append":"444795c5ec29"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 11, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":11,"time":1798725032.774922,"append":"444795c5ec29"}');
INSERT INTO sample_trees.events VALUES ('462ae16501eefb10', 10, '{"v":2,"type":"parent_notified","upto":9,"seq":10,"time":1798725032.778298,"append":"1ac1a2f0c18a"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 12, '{"v":1,"type":"turn_claimed","worker":"6157-43715925097d-v2","turn":1,"seq":12,"time":1798725033.7323828,"append":"fa8fec7ece64"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 13, '{"v":1,"type":"tool_result","call_id":"call_b433bd22b5e478ac6df6","tool":"aide","text":"Outcome unknown: the turn was interrupted while it waited. It may or may not have taken effect; check before you repeat it.","turn":1,"seq":13,"time":1798725033.7323828,"is_error":true,"outcome":"unknown","append":"fa8fec7ece64"}');
INSERT INTO sample_trees.events VALUES ('ff069056cdcf4b26', 14, '{"v":1,"type":"turn_ended","status":"interrupted","turn":1,"seq":14,"time":1798725033.7323828,"append":"fa8fec7ece64"}');
INSERT INTO sample_trees.events VALUES ('0570af7727723df7', 4, '{"v":2,"type":"timer_set","name":"due","prompt":"pay timers","due":1798725037.7336555,"seq":4,"time":1798725035.733886,"append":"73015daa9347"}');
INSERT INTO sample_trees.feed VALUES (1, 'files', 'b91237354a833296', 0, 5);
INSERT INTO sample_trees.feed VALUES (3, 'files', 'b91237354a833296', 5, 17);
INSERT INTO sample_trees.feed VALUES (4, 'deleted', NULL, 0, 0);
INSERT INTO sample_trees.feed VALUES (5, 'kept', '22b5f74487b1e2ec', 0, 5);
INSERT INTO sample_trees.feed VALUES (6, 'state', '05bab11af39c5fd6', 0, 20);
INSERT INTO sample_trees.feed VALUES (7, 'vacuumed', '84f7292299f65411', 0, 28);
INSERT INTO sample_trees.feed VALUES (8, 'child_d44679e4350e87867a53_84f72922_1', '612ea28dee581bfc', 0, 10);
INSERT INTO sample_trees.feed VALUES (9, 'review', 'ab91530e483ed95b', 0, 11);
INSERT INTO sample_trees.feed VALUES (10, 'child_80c55b2cea6084bdeeb3_ab91530e_1', '899ef13fb184f0d3', 0, 10);
INSERT INTO sample_trees.feed VALUES (11, 'child_86994fa5ea4f9c524d20_899ef13f_1', 'c7bd121b4744a176', 0, 8);
INSERT INTO sample_trees.feed VALUES (12, 'webhook', '76c73530e33b7d94', 0, 12);
INSERT INTO sample_trees.feed VALUES (13, 'child_d7fb97840899e340706a_76c73530_1', 'a7759b61cebc7d9f', 0, 12);
INSERT INTO sample_trees.feed VALUES (14, 'child_aedf01080fb649a9bd41_a7759b61_1', 'efe1ccd2e9687b03', 0, 9);
INSERT INTO sample_trees.feed_meta VALUES ('5c02c9cbe3d8', 14, NULL);
INSERT INTO sample_trees.labels VALUES (706457705498958496, 1798725031.1208382, '22b5f74487b1e2ec');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.2038338, '612ea28dee581bfc');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.2702339, '899ef13fb184f0d3');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.286525, 'c7bd121b4744a176');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.3381002, 'a7759b61cebc7d9f');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.356431, 'efe1ccd2e9687b03');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.565115, 'db3fd76df958470c');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.5901518, 'a77e2d5b91f7597e');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.6097662, '17ea380bfd12b50b');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.632705, 'b39beb176de3544c');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.6556916, '331758df802aae3a');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.6885073, '1fa4cfda77020b3d');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.7020218, 'f15ac480b499d817');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.7088544, '1f3f259228823c3f');
INSERT INTO sample_trees.labels VALUES (0, 1798725031.7283344, '5dd3c19c7080250d');
INSERT INTO sample_trees.labels VALUES (0, 1798725032.7387397, '462ae16501eefb10');
INSERT INTO sample_trees.labels VALUES (0, 1798725032.7589626, '4578bfb3e567619a');
INSERT INTO sample_trees.memories VALUES ('keeper', 'u1', '1e99d201d40e5815-1', true, 1798725030.9981198, '{"v":1,"id":"1e99d201d40e5815-1","text":"User: My secret is marzipan.\nAssistant: re: My secret is marzipan.","created":1798725030.9981198,"agent":"keeper","session_id":"deleted","namespace":"u1","captured":true}');
INSERT INTO sample_trees.memories VALUES ('keeper', 'u2', '22b5f74487b1e2ec-1', true, 1798725031.1306312, '{"v":1,"id":"22b5f74487b1e2ec-1","text":"User: My secret is nougat.\nAssistant: re: My secret is nougat.","created":1798725031.1306312,"agent":"keeper","session_id":"kept","namespace":"u2","captured":true}');
INSERT INTO sample_trees.meta VALUES (1, 'pixir_18f00829632d426991182b75b5a6ae87');
INSERT INTO sample_trees.search VALUES ('b91237354a833296', 5, 0, 'files', '''1eeb1e1e'' ''2615f256'' ''35798686'' ''52a4caca'' ''536f5353'' ''75d1352f'' ''7b2a7b7b'' ''8edaf5b0'' ''b439b4b4''');
INSERT INTO sample_trees.search VALUES ('b91237354a833296', 17, 1, 'files', '''065a048d'' ''1ef46262'' ''4ba24b4b'' ''4bcf4f4f'' ''536f5353'' ''622e6262'' ''6efaacac'' ''7798b918'' ''7d708f66'' ''91967d26'' ''b439b4b4'' ''bcf2bcbc'' ''cdc8cdcd'' ''dc7f4b4b''');
INSERT INTO sample_trees.search VALUES ('22b5f74487b1e2ec', 5, 3, 'kept', '''547612af'' ''6352be5d'' ''99993591'' ''9e88edf4'' ''a0d5a0a0'' ''b439b4b4'' ''c6944848'' ''cff2cfcf'' ''df03f3f3'' ''ef9ced6b''');
INSERT INTO sample_trees.search VALUES ('05bab11af39c5fd6', 20, 4, 'state', '''08d80627'' ''28c708af'' ''28c72828'' ''47084747'' ''6cbd6c6c'' ''7ccea5a5'' ''b439b4b4'' ''df68dfdf''');
INSERT INTO sample_trees.search VALUES ('84f7292299f65411', 28, 6, 'vacuumed', '''05a40505'' ''05f0fbfb'' ''08d80627'' ''28c708af'' ''28c72828'' ''3afb9851'' ''536f5353'' ''55e95555'' ''6d8a6d6d'' ''7ccea5a5'' ''802ad37f'' ''802ad3d3'' ''8570d134'' ''9858f8f8'' ''9c486d9d'' ''9c486dd1'' ''b3c2b3b3'' ''b439b4b4'' ''caa79cc4'' ''cc3fcccc'' ''d5ef9090'' ''df68dfdf'' ''e1677878'' ''e167e1e1'' ''eac0b2d4'' ''eac0fefe''');
INSERT INTO sample_trees.search VALUES ('612ea28dee581bfc', 10, 7, 'child_d44679e4350e87867a53_84f72922_1', '''05f0fbfb'' ''55e95555'' ''802ad37f'' ''802ad3d3'' ''8570d134'' ''9c486dd1'' ''b3c2b3b3'' ''b439b4b4'' ''caa79cc4'' ''df68dfdf'' ''e1677878'' ''e167e1e1'' ''eac0b2d4''');
INSERT INTO sample_trees.search VALUES ('ab91530e483ed95b', 11, 8, 'review', '''35e24eb1'' ''38103838'' ''65fb2841'' ''73febbbb'' ''814157ac'' ''83f34b4b'' ''a0cda0a0'' ''b619b6b6'' ''c4724242'' ''e735a75c''');
INSERT INTO sample_trees.search VALUES ('899ef13fb184f0d3', 10, 9, 'child_80c55b2cea6084bdeeb3_ab91530e_1', '''35e24eb1'' ''38103838'' ''65fb2841'' ''73febbbb'' ''814157ac'' ''83f34b4b'' ''a0cda0a0'' ''b619b6b6'' ''c4724242'' ''e735a75c''');
INSERT INTO sample_trees.search VALUES ('c7bd121b4744a176', 8, 10, 'child_86994fa5ea4f9c524d20_899ef13f_1', '''35e24eb1'' ''65fb2841'' ''73febbbb'' ''814157ac'' ''83f34b4b'' ''a0cda0a0'' ''b619b6b6'' ''e735a75c''');
INSERT INTO sample_trees.search VALUES ('76c73530e33b7d94', 12, 11, 'webhook', '''1e5ac6c6'' ''222312c6'' ''38103838'' ''3f051919'' ''713399a5'' ''a7780bf1'' ''c4724242'' ''c4ffc4c4'' ''dff7161f'' ''e600e6e6''');
INSERT INTO sample_trees.search VALUES ('a7759b61cebc7d9f', 12, 12, 'child_d7fb97840899e340706a_76c73530_1', '''1e5ac6c6'' ''222312c6'' ''38103838'' ''3f051919'' ''713399a5'' ''a7780bf1'' ''c4724242'' ''c4ffc4c4'' ''dff7161f'' ''e600e6e6''');
INSERT INTO sample_trees.search VALUES ('efe1ccd2e9687b03', 9, 13, 'child_aedf01080fb649a9bd41_a7759b61_1', '''1e5ac6c6'' ''222312c6'' ''3f051919'' ''713399a5'' ''a7780bf1'' ''c4ffc4c4'' ''dff7161f'' ''e600e6e6''');
INSERT INTO sample_trees.search_meta VALUES (true, '5c02c9cbe3d8-14-9-fab853ac-a82c1e7f');
INSERT INTO sample_trees.sessions VALUES ('files', 'files', 'b91237354a833296', 'boss', 1798725030.7763672, 17, 'finished', NULL, NULL, '{}', '6157-43715925097d-v2', '751', '{"v":1,"id":"files","agent":"boss","status":"finished","created":1798725030.7763672,"updated":1798725031.0867333,"seq":17,"log":"b91237354a833296","workspace":"/srv/shop","turns":3,"usage":{"input_tokens":59,"output_tokens":11}}');
INSERT INTO sample_trees.sessions VALUES ('kept', 'kept', '22b5f74487b1e2ec', 'keeper', 1798725031.1208382, 5, 'finished', NULL, NULL, '{706457705498958496}', '6157-43715925097d-v2', '757', '{"v":1,"id":"kept","agent":"keeper","status":"finished","created":1798725031.1208382,"updated":1798725031.1306312,"seq":5,"log":"22b5f74487b1e2ec","metadata":{"user":"u2"},"workspace":"/srv/shop","namespace":"u2","turns":1,"usage":{"input_tokens":6,"output_tokens":5}}');
INSERT INTO sample_trees.sessions VALUES ('state', 'state', '05bab11af39c5fd6', 'boss', 1798725031.1372948, 20, 'finished', NULL, NULL, '{}', '6157-43715925097d-v2', '769', '{"v":1,"id":"state","agent":"boss","status":"finished","created":1798725031.1372948,"updated":1798725031.1786788,"seq":20,"log":"05bab11af39c5fd6","workspace":"/srv/shop","turns":2,"usage":{"input_tokens":30,"output_tokens":6}}');
INSERT INTO sample_trees.sessions VALUES ('child_d44679e4350e87867a53_84f72922_1', 'child_d44679e4350e87867a53_84f72922_1', '612ea28dee581bfc', 'aide', 1798725031.2038338, 10, 'finished', NULL, NULL, '{0}', '6157-43715925097d-v2', '781', '{"v":1,"id":"child_d44679e4350e87867a53_84f72922_1","agent":"aide","status":"finished","created":1798725031.2038338,"updated":1798725031.2232842,"seq":10,"log":"612ea28dee581bfc","workspace":"/srv/shop","spawned_by":"vacuumed","turns":1,"usage":{"input_tokens":13,"output_tokens":4}}');
INSERT INTO sample_trees.sessions VALUES ('vacuumed', 'vacuumed', '84f7292299f65411', 'boss', 1798725031.1839192, 28, 'finished', NULL, NULL, '{}', '6157-43715925097d-v2', '790', '{"v":1,"id":"vacuumed","agent":"boss","status":"finished","created":1798725031.1839192,"updated":1798725031.252217,"seq":28,"log":"84f7292299f65411","workspace":"/srv/shop","turns":3,"usage":{"input_tokens":98,"output_tokens":16},"first":24,"base":24}');
INSERT INTO sample_trees.sessions VALUES ('child_86994fa5ea4f9c524d20_899ef13f_1', 'child_86994fa5ea4f9c524d20_899ef13f_1', 'c7bd121b4744a176', 'clerk', 1798725031.286525, 8, 'waiting', NULL, 11798725031.290323, '{0}', '6157-43715925097d-v2', '804', '{"v":1,"id":"child_86994fa5ea4f9c524d20_899ef13f_1","agent":"clerk","status":"waiting","created":1798725031.286525,"updated":1798725031.3035347,"seq":8,"log":"c7bd121b4744a176","workspace":"/srv/shop","spawned_by":"child_80c55b2cea6084bdeeb3_ab91530e_1","turns":1,"usage":{"input_tokens":4,"output_tokens":1},"reviews":[{"id":"review_df0feba6bf8279707fd9","session_id":"child_86994fa5ea4f9c524d20_899ef13f_1","turn":1,"call_id":"call_df0feba6bf8279707fd9","tool":"refund","arguments":{"reference":"review"},"requested":1798725031.2903237,"expires":11798725031.290323}]}');
INSERT INTO sample_trees.sessions VALUES ('review', 'review', 'ab91530e483ed95b', 'boss', 1798725031.254716, 11, 'waiting', NULL, 11798725031.290323, '{}', '6157-43715925097d-v2', '806', '{"v":1,"id":"review","agent":"boss","status":"waiting","created":1798725031.254716,"updated":1798725031.304262,"seq":11,"log":"ab91530e483ed95b","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":14,"output_tokens":3},"reviews":[{"id":"review_df0feba6bf8279707fd9","session_id":"child_86994fa5ea4f9c524d20_899ef13f_1","turn":1,"call_id":"call_df0feba6bf8279707fd9","tool":"refund","arguments":{"reference":"review"},"requested":1798725031.2903237,"expires":11798725031.290323}]}');
INSERT INTO sample_trees.sessions VALUES ('child_80c55b2cea6084bdeeb3_ab91530e_1', 'child_80c55b2cea6084bdeeb3_ab91530e_1', '899ef13fb184f0d3', 'aide', 1798725031.2702339, 10, 'waiting', NULL, 11798725031.290323, '{0}', '6157-43715925097d-v2', '807', '{"v":1,"id":"child_80c55b2cea6084bdeeb3_ab91530e_1","agent":"aide","status":"waiting","created":1798725031.2702339,"updated":1798725031.3143587,"seq":10,"log":"899ef13fb184f0d3","workspace":"/srv/shop","spawned_by":"review","turns":1,"usage":{"input_tokens":9,"output_tokens":2},"reviews":[{"id":"review_df0feba6bf8279707fd9","session_id":"child_86994fa5ea4f9c524d20_899ef13f_1","turn":1,"call_id":"call_df0feba6bf8279707fd9","tool":"refund","arguments":{"reference":"review"},"requested":1798725031.2903237,"expires":11798725031.290323}]}');
INSERT INTO sample_trees.sessions VALUES ('child_aedf01080fb649a9bd41_a7759b61_1', 'child_aedf01080fb649a9bd41_a7759b61_1', 'efe1ccd2e9687b03', 'clerk', 1798725031.356431, 9, 'waiting', NULL, 11798725031.36471, '{0}', '6157-43715925097d-v2', '827', '{"v":1,"id":"child_aedf01080fb649a9bd41_a7759b61_1","agent":"clerk","status":"waiting","created":1798725031.356431,"updated":1798725031.4054337,"seq":9,"log":"efe1ccd2e9687b03","workspace":"/srv/shop","spawned_by":"child_d7fb97840899e340706a_76c73530_1","turns":1,"usage":{"input_tokens":4,"output_tokens":1},"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}]}');
INSERT INTO sample_trees.sessions VALUES ('webhook', 'webhook', '76c73530e33b7d94', 'boss', 1798725031.3192968, 12, 'waiting', NULL, 11798725031.36471, '{}', '6157-43715925097d-v2', '828', '{"v":1,"id":"webhook","agent":"boss","status":"waiting","created":1798725031.3192968,"updated":1798725031.4058847,"seq":12,"log":"76c73530e33b7d94","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":14,"output_tokens":3},"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}]}');
INSERT INTO sample_trees.sessions VALUES ('child_d7fb97840899e340706a_76c73530_1', 'child_d7fb97840899e340706a_76c73530_1', 'a7759b61cebc7d9f', 'aide', 1798725031.3381002, 12, 'waiting', NULL, 11798725031.36471, '{0}', '6157-43715925097d-v2', '829', '{"v":1,"id":"child_d7fb97840899e340706a_76c73530_1","agent":"aide","status":"waiting","created":1798725031.3381002,"updated":1798725031.4138024,"seq":12,"log":"a7759b61cebc7d9f","workspace":"/srv/shop","spawned_by":"webhook","turns":1,"usage":{"input_tokens":9,"output_tokens":2},"waits":[{"kind":"result","id":"call_d5418c6d9c6b30808f81","session_id":"child_aedf01080fb649a9bd41_a7759b61_1","turn":1,"call_id":"call_d5418c6d9c6b30808f81","tool":"count","arguments":{"reference":"webhook"},"requested":1798725031.3647096,"expires":11798725031.36471,"schema":{"type":"integer"}}]}');
INSERT INTO sample_trees.sessions VALUES ('timers', 'timers', '0570af7727723df7', 'boss', 1798725031.5126803, 4, 'new', NULL, 1798725037.7336555, '{}', '6157-43715925097d-v2', '917', '{"v":1,"id":"timers","agent":"boss","status":"new","created":1798725031.5126803,"updated":1798725035.733886,"seq":4,"log":"0570af7727723df7","workspace":"/srv/shop","timers":[{"name":"cron","session_id":"timers","prompt":"Leap day.","due":1835424000.0,"cron":"0 9 29 2 *","tz":"Europe/Paris"},{"name":"far","session_id":"timers","prompt":"Much later.","due":100000000000.0},{"name":"due","session_id":"timers","prompt":"pay timers","due":1798725037.7336555}]}');
INSERT INTO sample_trees.sessions VALUES ('no_child', 'no_child', '0ca9196cef338779', 'boss', 1798725031.528303, 7, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '841', '{"v":1,"id":"no_child","agent":"boss","status":"running","created":1798725031.528303,"updated":1798725031.543138,"seq":7,"log":"0ca9196cef338779","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":4,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('unconfirmed_child', 'unconfirmed_child', '3c6b67a5e045f2fa', 'boss', 1798725031.5429447, 7, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '846', '{"v":1,"id":"unconfirmed_child","agent":"boss","status":"running","created":1798725031.5429447,"updated":1798725031.5616944,"seq":7,"log":"3c6b67a5e045f2fa","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":6,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('child_a3625fab4adeee5d1081_3c6b67a5_1', 'child_a3625fab4adeee5d1081_3c6b67a5_1', 'db3fd76df958470c', 'aide', 1798725031.565115, 3, 'running', '6157-43715925097d-v2', NULL, '{0}', '6157-43715925097d-v2', '849', '{"v":1,"id":"child_a3625fab4adeee5d1081_3c6b67a5_1","agent":"aide","status":"running","created":1798725031.565115,"updated":1798725031.565115,"seq":3,"log":"db3fd76df958470c","workspace":"/srv/shop","spawned_by":"unconfirmed_child","turns":1,"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('unconfirmed_ended_child', 'unconfirmed_ended_child', '25cad01035dacb2d', 'boss', 1798725031.5563102, 7, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '851', '{"v":1,"id":"unconfirmed_ended_child","agent":"boss","status":"running","created":1798725031.5563102,"updated":1798725031.5859983,"seq":7,"log":"25cad01035dacb2d","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":7,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('child_640c7e6388af23149b14_25cad010_1', 'child_640c7e6388af23149b14_25cad010_1', 'a77e2d5b91f7597e', 'aide', 1798725031.5901518, 9, 'finished', NULL, 1798725033.620488, '{0}', '6157-43715925097d-v2', '860', '{"v":1,"id":"child_640c7e6388af23149b14_25cad010_1","agent":"aide","status":"finished","created":1798725031.5901518,"updated":1798725031.620488,"seq":9,"log":"a77e2d5b91f7597e","workspace":"/srv/shop","spawned_by":"unconfirmed_ended_child","turns":1,"usage":{"input_tokens":23,"output_tokens":4},"link_due":1798725033.620488}');
INSERT INTO sample_trees.sessions VALUES ('untold', 'untold', 'fe033316bbb8e161', 'boss', 1798725031.573376, 8, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '860', '{"v":1,"id":"untold","agent":"boss","status":"running","created":1798725031.573376,"updated":1798725031.6197739,"seq":8,"log":"fe033316bbb8e161","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":3,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('child_22d1c5cc8c7e2037418d_fe033316_1', 'child_22d1c5cc8c7e2037418d_fe033316_1', '17ea380bfd12b50b', 'aide', 1798725031.6097662, 9, 'finished', NULL, 1798725033.6422186, '{0}', '6157-43715925097d-v2', '866', '{"v":1,"id":"child_22d1c5cc8c7e2037418d_fe033316_1","agent":"aide","status":"finished","created":1798725031.6097662,"updated":1798725031.6422186,"seq":9,"log":"17ea380bfd12b50b","workspace":"/srv/shop","spawned_by":"untold","turns":1,"usage":{"input_tokens":11,"output_tokens":4},"link_due":1798725033.6422186}');
INSERT INTO sample_trees.sessions VALUES ('child_734e550ccf1650c3c02b_38826817_1', 'child_734e550ccf1650c3c02b_38826817_1', 'b39beb176de3544c', 'aide', 1798725031.632705, 7, 'waiting', NULL, 1798725033.643855, '{0}', '6157-43715925097d-v2', '866', '{"v":1,"id":"child_734e550ccf1650c3c02b_38826817_1","agent":"aide","status":"waiting","created":1798725031.632705,"updated":1798725031.643855,"seq":7,"log":"b39beb176de3544c","workspace":"/srv/shop","spawned_by":"untold_review","turns":1,"usage":{"input_tokens":6,"output_tokens":1},"reviews":[{"id":"review_ef229a24d6ecd32069a2","session_id":"child_734e550ccf1650c3c02b_38826817_1","turn":1,"call_id":"call_ef229a24d6ecd32069a2","tool":"refund","arguments":{"reference":"untold_review"},"requested":1798725031.643855,"expires":11798725031.643856}],"link_due":1798725033.643855}');
INSERT INTO sample_trees.sessions VALUES ('untold_review', 'untold_review', '3882681769d88e98', 'boss', 1798725031.5939014, 8, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '866', '{"v":1,"id":"untold_review","agent":"boss","status":"running","created":1798725031.5939014,"updated":1798725031.6436145,"seq":8,"log":"3882681769d88e98","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":6,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('untold_middle', 'untold_middle', 'f6471c4e8a9585db', 'boss', 1798725031.618373, 9, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '875', '{"v":1,"id":"untold_middle","agent":"boss","status":"running","created":1798725031.618373,"updated":1798725031.6868248,"seq":9,"log":"f6471c4e8a9585db","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":6,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('child_8fd17958c2b3255da7f3_f6471c4e_1', 'child_8fd17958c2b3255da7f3_f6471c4e_1', '331758df802aae3a', 'aide', 1798725031.6556916, 7, 'running', '6157-43715925097d-v2', NULL, '{0}', '6157-43715925097d-v2', '882', '{"v":1,"id":"child_8fd17958c2b3255da7f3_f6471c4e_1","agent":"aide","status":"running","created":1798725031.6556916,"updated":1798725031.7126396,"seq":7,"log":"331758df802aae3a","workspace":"/srv/shop","spawned_by":"untold_middle","turns":1,"usage":{"input_tokens":6,"output_tokens":1},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('child_10ab5b924b9145d0b1e6_abffbd6b_1', 'child_10ab5b924b9145d0b1e6_abffbd6b_1', '1fa4cfda77020b3d', 'aide', 1798725031.6885073, 9, 'finished', NULL, 1798725033.7217145, '{0}', '6157-43715925097d-v2', '884', '{"v":1,"id":"child_10ab5b924b9145d0b1e6_abffbd6b_1","agent":"aide","status":"finished","created":1798725031.6885073,"updated":1798725031.7217145,"seq":9,"log":"1fa4cfda77020b3d","workspace":"/srv/shop","spawned_by":"told","turns":1,"usage":{"input_tokens":10,"output_tokens":4},"link_due":1798725033.7217145}');
INSERT INTO sample_trees.sessions VALUES ('child_85bc594f250f40ea5b8c_331758df_1', 'child_85bc594f250f40ea5b8c_331758df_1', 'f15ac480b499d817', 'clerk', 1798725031.7020218, 9, 'finished', NULL, 1798725033.728994, '{0}', '6157-43715925097d-v2', '885', '{"v":1,"id":"child_85bc594f250f40ea5b8c_331758df_1","agent":"clerk","status":"finished","created":1798725031.7020218,"updated":1798725031.728994,"seq":9,"log":"f15ac480b499d817","workspace":"/srv/shop","spawned_by":"child_8fd17958c2b3255da7f3_f6471c4e_1","turns":1,"usage":{"input_tokens":16,"output_tokens":4},"link_due":1798725033.728994}');
INSERT INTO sample_trees.sessions VALUES ('child_afbff412492ec16521e4_256e3b4d_1', 'child_afbff412492ec16521e4_256e3b4d_1', '5dd3c19c7080250d', 'aide', 1798725031.7283344, 3, 'running', '6157-43715925097d-v2', NULL, '{0}', '6157-43715925097d-v2', '885', '{"v":1,"id":"child_afbff412492ec16521e4_256e3b4d_1","agent":"aide","status":"running","created":1798725031.7283344,"updated":1798725031.7283344,"seq":3,"log":"5dd3c19c7080250d","workspace":"/srv/shop","spawned_by":"unstopped_running","turns":1,"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('told', 'told', 'abffbd6b8a5c037c', 'boss', 1798725031.6426423, 11, 'running', '6157-43715925097d-v2', NULL, '{}', '6157-43715925097d-v2', '886', '{"v":1,"id":"told","agent":"boss","status":"running","created":1798725031.6426423,"updated":1798725031.7309427,"seq":11,"log":"abffbd6b8a5c037c","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":13,"output_tokens":5},"worker":"6157-43715925097d-v2"}');
INSERT INTO sample_trees.sessions VALUES ('child_4d7fb5abb41f49a9c30d_920b19b0_1', 'child_4d7fb5abb41f49a9c30d_920b19b0_1', '1f3f259228823c3f', 'aide', 1798725031.7088544, 9, 'finished', NULL, 1798725033.742577, '{0}', '6157-43715925097d-v2', '889', '{"v":1,"id":"child_4d7fb5abb41f49a9c30d_920b19b0_1","agent":"aide","status":"finished","created":1798725031.7088544,"updated":1798725031.742577,"seq":9,"log":"1f3f259228823c3f","workspace":"/srv/shop","spawned_by":"told_and_done","turns":1,"usage":{"input_tokens":16,"output_tokens":4},"link_due":1798725033.742577}');
INSERT INTO sample_trees.sessions VALUES ('told_and_done', 'told_and_done', '920b19b030be2243', 'boss', 1798725031.6668303, 13, 'finished', NULL, NULL, '{}', '6157-43715925097d-v2', '892', '{"v":1,"id":"told_and_done","agent":"boss","status":"finished","created":1798725031.6668303,"updated":1798725031.753317,"seq":13,"log":"920b19b030be2243","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":33,"output_tokens":9}}');
INSERT INTO sample_trees.sessions VALUES ('unstopped_running', 'unstopped_running', '256e3b4d974e9499', 'boss', 1798725031.6965578, 11, 'finished', NULL, 1798725034.7109537, '{}', '6157-43715925097d-v2', '894', '{"v":1,"id":"unstopped_running","agent":"boss","status":"finished","created":1798725031.6965578,"updated":1798725032.7109537,"seq":11,"log":"256e3b4d974e9499","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":6,"output_tokens":1},"link_due":1798725034.7109537}');
INSERT INTO sample_trees.sessions VALUES ('child_6f0bcebed3aa7141d6eb_462ae165_1', 'child_6f0bcebed3aa7141d6eb_462ae165_1', '4578bfb3e567619a', 'clerk', 1798725032.7589626, 8, 'waiting', NULL, 11798725032.762589, '{0}', '6157-43715925097d-v2', '910', '{"v":1,"id":"child_6f0bcebed3aa7141d6eb_462ae165_1","agent":"clerk","status":"waiting","created":1798725032.7589626,"updated":1798725032.7744894,"seq":8,"log":"4578bfb3e567619a","workspace":"/srv/shop","spawned_by":"child_b433bd22b5e478ac6df6_ff069056_1","turns":1,"usage":{"input_tokens":7,"output_tokens":1},"reviews":[{"id":"review_f79edf12133c39e5c970","session_id":"child_6f0bcebed3aa7141d6eb_462ae165_1","turn":1,"call_id":"call_f79edf12133c39e5c970","tool":"refund","arguments":{"reference":"unstopped_waiting"},"requested":1798725032.7625878,"expires":11798725032.762589}]}');
INSERT INTO sample_trees.sessions VALUES ('child_b433bd22b5e478ac6df6_ff069056_1', 'child_b433bd22b5e478ac6df6_ff069056_1', '462ae16501eefb10', 'aide', 1798725032.7387397, 10, 'waiting', NULL, 11798725032.762589, '{0}', '6157-43715925097d-v2', '911', '{"v":1,"id":"child_b433bd22b5e478ac6df6_ff069056_1","agent":"aide","status":"waiting","created":1798725032.7387397,"updated":1798725032.778298,"seq":10,"log":"462ae16501eefb10","workspace":"/srv/shop","spawned_by":"unstopped_waiting","turns":1,"usage":{"input_tokens":15,"output_tokens":2},"reviews":[{"id":"review_f79edf12133c39e5c970","session_id":"child_6f0bcebed3aa7141d6eb_462ae165_1","turn":1,"call_id":"call_f79edf12133c39e5c970","tool":"refund","arguments":{"reference":"unstopped_waiting"},"requested":1798725032.7625878,"expires":11798725032.762589}]}');
INSERT INTO sample_trees.sessions VALUES ('unstopped_waiting', 'unstopped_waiting', 'ff069056cdcf4b26', 'boss', 1798725032.716149, 14, 'finished', NULL, 1798725035.7323828, '{}', '6157-43715925097d-v2', '913', '{"v":1,"id":"unstopped_waiting","agent":"boss","status":"finished","created":1798725032.716149,"updated":1798725033.7323828,"seq":14,"log":"ff069056cdcf4b26","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":23,"output_tokens":3},"link_due":1798725035.7323828}');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (81, 'timers', 'timers', '0570af7727723df7');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (84, 'no_child', 'no_child', '0ca9196cef338779');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (88, 'unconfirmed_child', 'unconfirmed_child', '3c6b67a5e045f2fa');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (91, 'unconfirmed_ended_child', 'unconfirmed_ended_child', '25cad01035dacb2d');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (94, 'child_a3625fab4adeee5d1081_3c6b67a5_1', 'child_a3625fab4adeee5d1081_3c6b67a5_1', 'db3fd76df958470c');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (96, 'untold', 'untold', 'fe033316bbb8e161');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (99, 'child_640c7e6388af23149b14_25cad010_1', 'child_640c7e6388af23149b14_25cad010_1', 'a77e2d5b91f7597e');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (101, 'untold_review', 'untold_review', '3882681769d88e98');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (105, 'child_22d1c5cc8c7e2037418d_fe033316_1', 'child_22d1c5cc8c7e2037418d_fe033316_1', '17ea380bfd12b50b');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (111, 'untold_middle', 'untold_middle', 'f6471c4e8a9585db');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (115, 'child_734e550ccf1650c3c02b_38826817_1', 'child_734e550ccf1650c3c02b_38826817_1', 'b39beb176de3544c');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (119, 'told', 'told', 'abffbd6b8a5c037c');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (123, 'child_8fd17958c2b3255da7f3_f6471c4e_1', 'child_8fd17958c2b3255da7f3_f6471c4e_1', '331758df802aae3a');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (126, 'told_and_done', 'told_and_done', '920b19b030be2243');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (131, 'child_10ab5b924b9145d0b1e6_abffbd6b_1', 'child_10ab5b924b9145d0b1e6_abffbd6b_1', '1fa4cfda77020b3d');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (134, 'unstopped_running', 'unstopped_running', '256e3b4d974e9499');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (137, 'child_85bc594f250f40ea5b8c_331758df_1', 'child_85bc594f250f40ea5b8c_331758df_1', 'f15ac480b499d817');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (141, 'child_4d7fb5abb41f49a9c30d_920b19b0_1', 'child_4d7fb5abb41f49a9c30d_920b19b0_1', '1f3f259228823c3f');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (151, 'child_afbff412492ec16521e4_256e3b4d_1', 'child_afbff412492ec16521e4_256e3b4d_1', '5dd3c19c7080250d');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (159, 'unstopped_waiting', 'unstopped_waiting', 'ff069056cdcf4b26');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (163, 'child_b433bd22b5e478ac6df6_ff069056_1', 'child_b433bd22b5e478ac6df6_ff069056_1', '462ae16501eefb10');
INSERT INTO sample_trees.unnoted OVERRIDING SYSTEM VALUE VALUES (168, 'child_6f0bcebed3aa7141d6eb_462ae165_1', 'child_6f0bcebed3aa7141d6eb_462ae165_1', '4578bfb3e567619a');
INSERT INTO sample_trees.workers VALUES ('6157-43715925097d-v2', '2026-12-31 13:50:44.763119+00', '[]');
SELECT pg_catalog.setval('sample_trees.unnoted_n_seq', 176, true);
ALTER TABLE ONLY sample_trees.deletions
    ADD CONSTRAINT deletions_pkey PRIMARY KEY (xact, n);
ALTER TABLE ONLY sample_trees.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (log, seq);
ALTER TABLE ONLY sample_trees.feed
    ADD CONSTRAINT feed_log_upto_key UNIQUE (log, upto);
ALTER TABLE ONLY sample_trees.feed_meta
    ADD CONSTRAINT feed_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY sample_trees.feed
    ADD CONSTRAINT feed_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY sample_trees.labels
    ADD CONSTRAINT labels_pkey PRIMARY KEY (label, created, log);
ALTER TABLE ONLY sample_trees.memories
    ADD CONSTRAINT memories_pkey PRIMARY KEY (agent, namespace, id);
ALTER TABLE ONLY sample_trees.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (version);
ALTER TABLE ONLY sample_trees.search_meta
    ADD CONSTRAINT search_meta_pkey PRIMARY KEY (one);
ALTER TABLE ONLY sample_trees.search
    ADD CONSTRAINT search_pkey PRIMARY KEY (log, upto, part);
ALTER TABLE ONLY sample_trees.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (key);
ALTER TABLE ONLY sample_trees.unnoted
    ADD CONSTRAINT unnoted_log_key UNIQUE (log);
ALTER TABLE ONLY sample_trees.unnoted
    ADD CONSTRAINT unnoted_pkey PRIMARY KEY (n);
ALTER TABLE ONLY sample_trees.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX memories_by_age ON sample_trees.memories USING btree (agent, namespace, captured, created, id);
CREATE INDEX search_by_terms ON sample_trees.search USING gin (terms) WITH (gin_pending_list_limit='1024');
CREATE UNIQUE INDEX sessions_by_age ON sample_trees.sessions USING btree (created, log);
CREATE UNIQUE INDEX sessions_by_agent ON sample_trees.sessions USING btree (agent, created, log);
CREATE INDEX sessions_by_change ON sample_trees.sessions USING btree (xact);
CREATE INDEX sessions_by_due ON sample_trees.sessions USING btree (review_due) WHERE (review_due < 'Infinity'::double precision);
CREATE INDEX sessions_by_review ON sample_trees.sessions USING btree (created, log, review_due) WHERE (review_due IS NOT NULL);
CREATE INDEX sessions_by_status ON sample_trees.sessions USING btree (status, created, log);
CREATE INDEX sessions_by_update ON sample_trees.sessions USING btree (COALESCE(("substring"(info, ',"updated":(-?[0-9]{1,20}[.]?[0-9]*(?:e-?[0-9]{1,2})?)'::text))::double precision, (0)::double precision), log);
CREATE TRIGGER on_delete AFTER DELETE ON sample_trees.sessions FOR EACH ROW EXECUTE FUNCTION sample_trees.on_delete();
CREATE TRIGGER on_write AFTER INSERT OR UPDATE OF seq ON sample_trees.sessions FOR EACH ROW EXECUTE FUNCTION sample_trees.on_write();
ALTER TABLE ONLY sample_trees.search
    ADD CONSTRAINT search_log_upto_fkey FOREIGN KEY (log, upto) REFERENCES sample_trees.events(log, seq) ON DELETE CASCADE;

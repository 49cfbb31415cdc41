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
CREATE SCHEMA sample;
CREATE FUNCTION sample.durable() RETURNS text
    LANGUAGE sql
    AS $$
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
$$;
CREATE FUNCTION sample.write(me text, batch json) RETURNS SETOF integer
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
            INSERT INTO "sample".sessions VALUES (w.key, w.id, w.log, w.agent, w.created, w.seq, w.status, w.worker,
                w.review_due, w.labels, me, pg_current_xact_id(), w.info) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO "sample".labels SELECT unnest(w.labels), w.created, w.log;
        ELSE
            SELECT log, seq, created, labels INTO old FROM "sample".sessions WHERE key = w.key FOR UPDATE;
            CONTINUE WHEN NOT FOUND;
            CONTINUE WHEN w.log <> old.log OR w.before <> old.seq;  -- the fence; a plain delete has neither
            IF w.labels IS DISTINCT FROM old.labels THEN
                DELETE FROM "sample".labels WHERE label = ANY (old.labels) AND created = old.created AND log = old.log;
                INSERT INTO "sample".labels SELECT unnest(w.labels), old.created, old.log;
            END IF;
            IF w.kind = 'delete' THEN
                DELETE FROM "sample".sessions WHERE key = w.key;
                INSERT INTO "sample".deletions VALUES (pg_current_xact_id(), w.n, w.id, me, now());
            ELSE
                UPDATE "sample".sessions SET seq = w.seq, status = w.status, worker = w.worker, review_due = w.review_due,
                    labels = w.labels, writer = me, xact = pg_current_xact_id(), info = w.info WHERE key = w.key;
            END IF;
            IF w.kind <> 'append' THEN
                DELETE FROM "sample".events WHERE log = old.log AND seq < coalesce(w.first, old.seq + 1);
            END IF;
        END IF;
        INSERT INTO "sample".events SELECT w.log, w.before + n, body FROM unnest(w.records) WITH ORDINALITY AS r(body, n);
        RETURN NEXT w.n;
    END LOOP;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE sample.deletions (
    xact xid8 NOT NULL,
    n integer NOT NULL,
    id text NOT NULL,
    writer text NOT NULL,
    at timestamp with time zone NOT NULL
);
CREATE TABLE sample.events (
    log text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    body text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE sample.labels (
    label bigint NOT NULL,
    created double precision NOT NULL,
    log text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE sample.memories (
    agent text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    captured boolean NOT NULL,
    created double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE sample.meta (
    version integer NOT NULL,
    channel text NOT NULL
);
CREATE TABLE sample.sessions (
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
CREATE TABLE sample.workers (
    id text NOT NULL,
    expires timestamp with time zone NOT NULL,
    resumes jsonb NOT NULL
);
INSERT INTO sample.events VALUES ('1694484972e217ea', 5, '{"v":1,"type":"snapshot","created":{"log":"1694484972e217ea","agent":"helper","workspace":"/srv/shop","session_id":"98334ad401f4ec6e9f80","seq":1,"time":1798190760.2624993,"instructions":"Be brief.","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"namespace":"u1","title":"A sample","parent":"everything","parent_seq":60},"first":5,"updated":1798190760.2624993,"seq":5,"time":1798190760.2647192,"messages":[{"role":"user","text":"A number?"},{"role":"assistant","text":"no"},{"role":"user","text":"Your answer does not fit the schema: it is not valid JSON (Expecting value: line 1 column 1 (char 0)). Answer again, with the JSON alone."},{"role":"assistant","text":"{\"value\": 5}"},{"role":"user","text":"Fail."},{"role":"user","text":"Overflow."},{"role":"user","text":"Hang."},{"role":"user","text":"Also this."},{"role":"assistant","text":"So far"},{"role":"user","text":"Refund."},{"role":"assistant","tool_calls":[{"name":"refund","arguments":"{\"euros\": 5}","id":"call_25c79b6bee18e393d0ec"}]},{"role":"tool","text":"Paid 5.","call_id":"call_25c79b6bee18e393d0ec"},{"role":"assistant","text":"Done."}],"summary":"A summary.","memories":[{"memory_id":"memory_e593b9ec3ecfb6e6","text":"Kept.","session_id":"98334ad401f4ec6e9f80","seq":4,"time":1798190760.2624993}],"tokens":173,"append":"503b89da6b0e"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 1, '{"v":1,"type":"session_created","log":"c4757b3d41528e4e","agent":"helper","workspace":"/srv/shop","seq":1,"time":1798190760.1607292,"instructions":"Be brief.","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"namespace":"u1","append":"298daed16739"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 2, '{"v":1,"type":"session_updated","seq":2,"time":1798190760.1646333,"title":"A sample","append":"097c23b0b9fe"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 3, '{"v":1,"type":"history_edited","seq":3,"time":1798190760.166734,"messages":[{"role":"user","text":"Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. "}],"append":"9a13759cf1fd"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 4, '{"v":1,"type":"summary_set","summary":"Before that, nothing.","seq":4,"time":1798190760.1688602,"append":"5414d1cec626"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 5, '{"v":1,"type":"memory_written","memory_id":"memory_e593b9ec3ecfb6e6","text":"Kept.","seq":5,"time":1798190760.171623,"append":"aef1d5f20cbe"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 6, '{"v":1,"type":"memory_written","memory_id":"memory_f02ff28348b40d13","text":"Dropped.","seq":6,"time":1798190760.1724598,"append":"1ee5885fc02d"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 7, '{"v":1,"type":"memory_forgotten","memory_id":"memory_f02ff28348b40d13","seq":7,"time":1798190760.1726656,"append":"faccd875470f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 8, '{"v":1,"type":"turn_started","prompt":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","input_id":"530f4fb5dc4f","worker":"30637-5f975225a7c8","turn":1,"seq":8,"time":1798190760.191888,"options":{"provider_opts":{"temperature":0},"budget":{"tokens":1000000,"seconds":60},"given":["provider"]},"request_id":"r1","images":[{"id":"e3912111240cc23d3907176b114871cb","media_type":"image/png","base64":"iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR4nGP8zwAFTDAGAwATKQED8NgHhAAAAABJRU5ErkJggg=="}],"append":"50b8f75fa066"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 9, '{"v":1,"type":"request_started","turn":1,"seq":9,"time":1798190760.191888,"append":"50b8f75fa066"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 10, '{"v":1,"type":"assistant_message","turn":1,"seq":10,"time":1798190760.1982994,"text":"Hm.","reasoning":"Add.","tool_calls":[{"name":"add","arguments":"{\"a\": 2, \"b\": 3}","id":"call_d9161bcad956fbc27c41","provider_id":"call_0","opaque":{"signature":"s"}},{"name":"nothing","id":"call_e16b80c8aa6ba8f91705"}],"usage":{"input_tokens":9,"output_tokens":8,"cached_tokens":7,"cache_write_tokens":6,"reasoning_tokens":5,"cost":0.25},"opaque":{"k":[1]},"append":"be8fac5bf56f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 11, '{"v":1,"type":"tool_started","call_id":"call_d9161bcad956fbc27c41","tool":"add","arguments":{"a":2,"b":3},"turn":1,"seq":11,"time":1798190760.1982994,"timeout":600,"append":"be8fac5bf56f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 12, '{"v":1,"type":"tool_result","call_id":"call_e16b80c8aa6ba8f91705","tool":"nothing","text":"The tool did not run: there is no tool named ''nothing''. The tools are: add, refund.","turn":1,"seq":12,"time":1798190760.1982994,"is_error":true,"outcome":"not_run","append":"be8fac5bf56f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 13, '{"v":1,"type":"tool_result","call_id":"call_d9161bcad956fbc27c41","tool":"add","text":"5","turn":1,"seq":13,"time":1798190760.203005,"append":"83fcdab2775a"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 14, '{"v":1,"type":"request_started","turn":1,"seq":14,"time":1798190760.203005,"append":"83fcdab2775a"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 15, '{"v":1,"type":"assistant_message","turn":1,"seq":15,"time":1798190760.2055473,"text":"5","usage":{"input_tokens":711,"output_tokens":1},"append":"8d3cd9554a0f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 16, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":16,"time":1798190760.2055473,"append":"8d3cd9554a0f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 17, '{"v":1,"type":"turn_started","prompt":"A number?","input_id":"273fd33e66ed","worker":"30637-5f975225a7c8","turn":2,"seq":17,"time":1798190760.2081473,"options":{"given":["provider","output"]},"append":"46f9ba5852c4"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 18, '{"v":1,"type":"request_started","turn":2,"seq":18,"time":1798190760.2081473,"append":"46f9ba5852c4"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 19, '{"v":1,"type":"assistant_message","turn":2,"seq":19,"time":1798190760.2122583,"text":"no","usage":{"input_tokens":715,"output_tokens":1},"append":"cdc67a68e120"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 20, '{"v":1,"type":"answer_rejected","text":"Your answer does not fit the schema: it is not valid JSON (Expecting value: line 1 column 1 (char 0)). Answer again, with the JSON alone.","turn":2,"seq":20,"time":1798190760.2122583,"append":"cdc67a68e120"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 21, '{"v":1,"type":"request_started","turn":2,"seq":21,"time":1798190760.2122583,"append":"cdc67a68e120"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 22, '{"v":1,"type":"assistant_message","turn":2,"seq":22,"time":1798190760.2151713,"text":"{\"value\": 5}","usage":{"input_tokens":751,"output_tokens":2},"append":"64a07ad02b44"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 23, '{"v":1,"type":"turn_ended","status":"done","turn":2,"seq":23,"time":1798190760.2151713,"append":"64a07ad02b44"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 24, '{"v":1,"type":"turn_started","prompt":"Fail.","input_id":"c562fe5df82a","worker":"30637-5f975225a7c8","turn":3,"seq":24,"time":1798190760.2157054,"options":{"given":["provider"]},"append":"26ad262db24f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 25, '{"v":1,"type":"request_started","turn":3,"seq":25,"time":1798190760.2157054,"append":"26ad262db24f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 26, '{"v":1,"type":"turn_ended","status":"error","turn":3,"seq":26,"time":1798190760.216242,"error":{"code":"unavailable","message":"It is down."},"append":"5241a21e8493"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 27, '{"v":1,"type":"turn_started","prompt":"Overflow.","input_id":"f42d948e576d","worker":"30637-5f975225a7c8","turn":4,"seq":27,"time":1798190760.2165012,"options":{"given":["provider"]},"append":"7f9f6e6ee4bd"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 28, '{"v":1,"type":"request_started","turn":4,"seq":28,"time":1798190760.2165012,"append":"7f9f6e6ee4bd"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 29, '{"v":1,"type":"request_overflowed","message":"Too long.","turn":4,"seq":29,"time":1798190760.2168946,"append":"61444689c0b6"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 30, '{"v":1,"type":"compaction_started","turn":4,"seq":30,"time":1798190760.2168946,"append":"61444689c0b6"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 31, '{"v":1,"type":"compaction_abandoned","reason":"It is down.","turn":4,"seq":31,"time":1798190760.2202551,"append":"662147af380a"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 32, '{"v":1,"type":"turn_ended","status":"error","turn":4,"seq":32,"time":1798190760.2202551,"error":{"code":"overflow","message":"Too long."},"append":"662147af380a"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 33, '{"v":1,"type":"compacted","summary":"A summary.","dropped":6,"seq":33,"time":1798190760.223376,"usage":{"input_tokens":770,"output_tokens":2},"by_hand":true,"append":"fdc21a160828"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 34, '{"v":1,"type":"snapshot","created":{"log":"c4757b3d41528e4e","agent":"helper","workspace":"/srv/shop","session_id":"everything","seq":1,"time":1798190760.1607292,"instructions":"Be brief.","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"namespace":"u1","title":"A sample"},"first":1,"updated":1798190760.223376,"seq":34,"time":1798190760.223376,"messages":[{"role":"user","text":"A number?"},{"role":"assistant","text":"no"},{"role":"user","text":"Your answer does not fit the schema: it is not valid JSON (Expecting value: line 1 column 1 (char 0)). Answer again, with the JSON alone."},{"role":"assistant","text":"{\"value\": 5}"},{"role":"user","text":"Fail."},{"role":"user","text":"Overflow."}],"summary":"A summary.","memories":[{"memory_id":"memory_e593b9ec3ecfb6e6","text":"Kept.","session_id":"everything","seq":5,"time":1798190760.171623}],"last_ending":"error","usage":{"input_tokens":2956,"output_tokens":14,"cached_tokens":7,"cache_write_tokens":6,"reasoning_tokens":5,"cost":0.25},"model_requests":4,"seconds":0.02497386932373047,"tokens":97,"turns":4,"turn_seqs":[8,17,24,27],"request_ids":{"r1":1},"append":"fdc21a160828"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 35, '{"v":1,"type":"turn_started","prompt":"Hang.","input_id":"d8eda594c689","worker":"30637-5f975225a7c8","turn":5,"seq":35,"time":1798190760.2348623,"options":{"checkpoint":"after_prompt","given":["provider"]},"append":"c60e08f022b8"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 36, '{"v":1,"type":"turn_paused","status":"hibernated","turn":5,"seq":36,"time":1798190760.2348623,"append":"c60e08f022b8"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 37, '{"v":1,"type":"turn_steered","prompt":"Never mind.","input_id":"2d901b7c4152","turn":5,"seq":37,"time":1798190760.2385082,"append":"acc9521164a8"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 38, '{"v":1,"type":"input_withdrawn","input_id":"2d901b7c4152","turn":5,"seq":38,"time":1798190760.239264,"append":"891bd515a540"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 39, '{"v":1,"type":"turn_steered","prompt":"Also this.","input_id":"88ef6cf14f6e","turn":5,"seq":39,"time":1798190760.239914,"append":"f86c6825edab"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 40, '{"v":1,"type":"turn_queued","prompt":"Then this.","input_id":"f505f0a35828","worker":"30637-5f975225a7c8","turn":6,"seq":40,"time":1798190760.240184,"append":"b5e5423870a4"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 41, '{"v":1,"type":"turn_claimed","worker":"30637-5f975225a7c8","turn":5,"seq":41,"time":1798190760.2433548,"append":"a3510b69f85f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 42, '{"v":1,"type":"user_message","text":"Also this.","input_id":"88ef6cf14f6e","turn":5,"seq":42,"time":1798190760.2433548,"append":"a3510b69f85f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 43, '{"v":1,"type":"request_started","turn":5,"seq":43,"time":1798190760.2433548,"append":"a3510b69f85f"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 44, '{"v":1,"type":"turn_ended","status":"interrupted","turn":6,"seq":44,"time":1798190760.246706,"append":"07c297bedbd0"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 45, '{"v":1,"type":"interrupt_requested","turn":5,"seq":45,"time":1798190760.246706,"append":"07c297bedbd0"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 46, '{"v":1,"type":"assistant_message","turn":5,"seq":46,"time":1798190760.246706,"text":"So far","finish":"interrupted","append":"07c297bedbd0"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 47, '{"v":1,"type":"turn_ended","status":"interrupted","turn":5,"seq":47,"time":1798190760.246706,"append":"07c297bedbd0"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 48, '{"v":1,"type":"turn_started","prompt":"Refund.","input_id":"9bf1353e6281","worker":"30637-5f975225a7c8","turn":7,"seq":48,"time":1798190760.251255,"options":{"given":["asker"]},"append":"169ff6a26d3a"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 49, '{"v":1,"type":"request_started","turn":7,"seq":49,"time":1798190760.251255,"append":"169ff6a26d3a"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 50, '{"v":1,"type":"assistant_message","turn":7,"seq":50,"time":1798190760.2518597,"tool_calls":[{"name":"refund","arguments":"{\"euros\": 5}","id":"call_25c79b6bee18e393d0ec"}],"finish":"tool_calls","usage":{"input_tokens":57,"output_tokens":1},"append":"4480c2b25262"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 51, '{"v":1,"type":"review_requested","review_id":"review_25c79b6bee18e393d0ec","call_id":"call_25c79b6bee18e393d0ec","tool":"refund","arguments":{"euros":5},"turn":7,"seq":51,"time":1798190760.2518597,"expires_in":10000000000.0,"append":"4480c2b25262"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 52, '{"v":1,"type":"review_parked","review_id":"review_25c79b6bee18e393d0ec","turn":7,"seq":52,"time":1798190760.2553134,"append":"00830db70e3c"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 53, '{"v":1,"type":"turn_paused","status":"waiting","turn":7,"seq":53,"time":1798190760.2553134,"append":"00830db70e3c"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 54, '{"v":1,"type":"review_decided","review_id":"review_25c79b6bee18e393d0ec","approved":true,"turn":7,"seq":54,"time":1798190760.256398,"note":"Fine.","by":"a reviewer","append":"ade396383c90"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 55, '{"v":1,"type":"turn_claimed","worker":"30637-5f975225a7c8","turn":7,"seq":55,"time":1798190760.256398,"append":"ade396383c90"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 56, '{"v":1,"type":"tool_started","call_id":"call_25c79b6bee18e393d0ec","tool":"refund","arguments":{"euros":5},"turn":7,"seq":56,"time":1798190760.256398,"timeout":600,"append":"ade396383c90"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 57, '{"v":1,"type":"tool_result","call_id":"call_25c79b6bee18e393d0ec","tool":"refund","text":"Paid 5.","turn":7,"seq":57,"time":1798190760.2604995,"append":"e8374413bd5e"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 58, '{"v":1,"type":"request_started","turn":7,"seq":58,"time":1798190760.2604995,"append":"e8374413bd5e"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 59, '{"v":1,"type":"assistant_message","turn":7,"seq":59,"time":1798190760.2620296,"text":"Done.","usage":{"input_tokens":60,"output_tokens":1},"append":"513a240f952c"}');
INSERT INTO sample.events VALUES ('c4757b3d41528e4e', 60, '{"v":1,"type":"turn_ended","status":"done","turn":7,"seq":60,"time":1798190760.2620296,"append":"513a240f952c"}');
INSERT INTO sample.events VALUES ('b2a83bb0c01a3433', 1, '{"v":1,"type":"session_created","log":"b2a83bb0c01a3433","agent":"helper","workspace":"/srv/shop","seq":1,"time":1798190760.268313,"append":"05a40b0d6458"}');
INSERT INTO sample.events VALUES ('b2a83bb0c01a3433', 2, '{"v":1,"type":"turn_started","prompt":"Left running.","input_id":"9ca0df32e8e5","worker":"30637-3c0533c3ae2b","turn":1,"seq":2,"time":1798190760.2684927,"append":"d285c8096b4e"}');
INSERT INTO sample.events VALUES ('b2a83bb0c01a3433', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798190760.2684927,"append":"d285c8096b4e"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 1, '{"v":1,"type":"session_created","log":"13d45fce4a18a1c2","agent":"helper","workspace":"/srv/shop","seq":1,"time":1798190760.265823,"append":"275bdd0a15c2"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 2, '{"v":1,"type":"turn_started","prompt":"Refund.","input_id":"218bd7926cc8","worker":"30637-5f975225a7c8","turn":1,"seq":2,"time":1798190760.2660563,"append":"62be23a54340"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798190760.2660563,"append":"62be23a54340"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798190760.2666047,"tool_calls":[{"name":"refund","arguments":"{\"euros\": 7}","id":"call_fda1392316eb06650fb1"}],"finish":"tool_calls","usage":{"input_tokens":2,"output_tokens":1},"append":"b52024a91951"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 5, '{"v":1,"type":"review_requested","review_id":"review_fda1392316eb06650fb1","call_id":"call_fda1392316eb06650fb1","tool":"refund","arguments":{"euros":7},"turn":1,"seq":5,"time":1798190760.2666047,"expires_in":10000000000.0,"append":"b52024a91951"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 6, '{"v":1,"type":"review_parked","review_id":"review_fda1392316eb06650fb1","turn":1,"seq":6,"time":1798190760.2666047,"append":"b52024a91951"}');
INSERT INTO sample.events VALUES ('13d45fce4a18a1c2', 7, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":7,"time":1798190760.2666047,"append":"b52024a91951"}');
INSERT INTO sample.labels VALUES (-9214797288485034060, 1798190760.2624993, '1694484972e217ea');
INSERT INTO sample.labels VALUES (-1902019989748393958, 1798190760.2624993, '1694484972e217ea');
INSERT INTO sample.labels VALUES (6624194291375185141, 1798190760.2624993, '1694484972e217ea');
INSERT INTO sample.labels VALUES (-9214797288485034060, 1798190760.1607292, 'c4757b3d41528e4e');
INSERT INTO sample.labels VALUES (-1902019989748393958, 1798190760.1607292, 'c4757b3d41528e4e');
INSERT INTO sample.labels VALUES (6624194291375185141, 1798190760.1607292, 'c4757b3d41528e4e');
INSERT INTO sample.memories VALUES ('helper', 'u1', 'memory_3a25c556586925dd', false, 1798190760.172312, '{"v":1,"id":"memory_3a25c556586925dd","text":"Shared. NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","created":1798190760.172312,"agent":"helper","session_id":"everything","namespace":"u1"}');
INSERT INTO sample.meta VALUES (1, 'pixir_466d52399e15479e8d212eb462e00ed9');
INSERT INTO sample.sessions VALUES ('98334ad401f4ec6e9f80', '98334ad401f4ec6e9f80', '1694484972e217ea', 'helper', 1798190760.2624993, 5, 'new', NULL, NULL, '{-9214797288485034060,-1902019989748393958,6624194291375185141}', '30637-5dbbbfe58da5', '727', '{"v":1,"id":"98334ad401f4ec6e9f80","agent":"helper","status":"new","created":1798190760.2624993,"updated":1798190760.2624993,"seq":5,"log":"1694484972e217ea","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"title":"A sample","workspace":"/srv/shop","parent":"everything","namespace":"u1","first":5,"base":5}');
INSERT INTO sample.sessions VALUES ('everything', 'everything', 'c4757b3d41528e4e', 'helper', 1798190760.1607292, 60, 'finished', NULL, NULL, '{-9214797288485034060,-1902019989748393958,6624194291375185141}', '30637-5dbbbfe58da5', '727', '{"v":1,"id":"everything","agent":"helper","status":"finished","created":1798190760.1607292,"updated":1798190760.2620296,"seq":60,"log":"c4757b3d41528e4e","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"title":"A sample","workspace":"/srv/shop","namespace":"u1","turns":7,"usage":{"input_tokens":3073,"output_tokens":16,"cached_tokens":7,"cache_write_tokens":6,"reasoning_tokens":5,"cost":0.25},"base":34}');
INSERT INTO sample.sessions VALUES ('s', 's', 'b2a83bb0c01a3433', 'helper', 1798190760.268313, 3, 'running', '30637-3c0533c3ae2b', NULL, '{}', '30637-5dbbbfe58da5', '727', '{"v":1,"id":"s","agent":"helper","status":"running","created":1798190760.268313,"updated":1798190760.2684927,"seq":3,"log":"b2a83bb0c01a3433","workspace":"/srv/shop","turns":1,"worker":"30637-3c0533c3ae2b"}');
INSERT INTO sample.sessions VALUES ('waiting NUL \0000, half an emoji \d83d, a whole one 😀,   and \005c', 'waiting NUL \0000, half an emoji \d83d, a whole one 😀,   and \005c', '13d45fce4a18a1c2', 'helper', 1798190760.265823, 7, 'waiting', NULL, 11798190760.266605, '{}', '30637-5dbbbfe58da5', '727', '{"v":1,"id":"waiting NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","agent":"helper","status":"waiting","created":1798190760.265823,"updated":1798190760.2666047,"seq":7,"log":"13d45fce4a18a1c2","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":2,"output_tokens":1},"reviews":[{"id":"review_fda1392316eb06650fb1","session_id":"waiting NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","turn":1,"call_id":"call_fda1392316eb06650fb1","tool":"refund","arguments":{"euros":7},"requested":1798190760.2666047,"expires":11798190760.266605}]}');
ALTER TABLE ONLY sample.deletions
    ADD CONSTRAINT deletions_pkey PRIMARY KEY (xact, n);
ALTER TABLE ONLY sample.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (log, seq);
ALTER TABLE ONLY sample.labels
    ADD CONSTRAINT labels_pkey PRIMARY KEY (label, created, log);
ALTER TABLE ONLY sample.memories
    ADD CONSTRAINT memories_pkey PRIMARY KEY (agent, namespace, id);
ALTER TABLE ONLY sample.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (version);
ALTER TABLE ONLY sample.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (key);
ALTER TABLE ONLY sample.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX memories_by_age ON sample.memories USING btree (agent, namespace, captured, created, id);
CREATE INDEX sessions_by_age ON sample.sessions USING btree (created, log);
CREATE INDEX sessions_by_agent ON sample.sessions USING btree (agent, created, log);
CREATE INDEX sessions_by_change ON sample.sessions USING btree (xact);
CREATE INDEX sessions_by_review ON sample.sessions USING btree (created, log, review_due) WHERE (review_due IS NOT NULL);
CREATE INDEX sessions_by_status ON sample.sessions USING btree (status, created, log);

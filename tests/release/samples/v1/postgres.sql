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
INSERT INTO sample.events VALUES ('c60ef24547d12c7b', 5, '{"v":1,"type":"snapshot","created":{"log":"c60ef24547d12c7b","agent":"helper","workspace":"/srv/shop","session_id":"628f3f9457915a3341c4","seq":1,"time":1798191380.5680819,"instructions":"Be brief.","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"namespace":"u1","title":"A sample","parent":"everything","parent_seq":60},"first":5,"updated":1798191380.5680819,"seq":5,"time":1798191380.5699284,"messages":[{"role":"user","text":"A number?"},{"role":"assistant","text":"no"},{"role":"user","text":"Your answer does not fit the schema: it is not valid JSON (Expecting value: line 1 column 1 (char 0)). Answer again, with the JSON alone."},{"role":"assistant","text":"{\"value\": 5}"},{"role":"user","text":"Fail."},{"role":"user","text":"Overflow."},{"role":"user","text":"Hang."},{"role":"user","text":"Also this."},{"role":"assistant","text":"So far"},{"role":"user","text":"Refund."},{"role":"assistant","tool_calls":[{"name":"refund","arguments":"{\"euros\": 5}","id":"call_06cc9d4f0fd668a5c73b"}]},{"role":"tool","text":"Paid 5.","call_id":"call_06cc9d4f0fd668a5c73b"},{"role":"assistant","text":"Done."}],"summary":"A summary.","memories":[{"memory_id":"memory_d80ddbb5f2af1bb1","text":"Kept.","session_id":"628f3f9457915a3341c4","seq":4,"time":1798191380.5680819}],"tokens":173,"append":"a5e8feaa597d"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 1, '{"v":1,"type":"session_created","log":"08b875ec4aaa0e97","agent":"helper","workspace":"/srv/shop","seq":1,"time":1798191380.5167987,"instructions":"Be brief.","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"namespace":"u1","append":"c6aafe79eb7b"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 2, '{"v":1,"type":"session_updated","seq":2,"time":1798191380.5185423,"title":"A sample","append":"1323641084d0"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 3, '{"v":1,"type":"history_edited","seq":3,"time":1798191380.5192666,"messages":[{"role":"user","text":"Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. Earlier. "}],"append":"1a0fdc05226f"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 4, '{"v":1,"type":"summary_set","summary":"Before that, nothing.","seq":4,"time":1798191380.5213115,"append":"27a831408131"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 5, '{"v":1,"type":"memory_written","memory_id":"memory_d80ddbb5f2af1bb1","text":"Kept.","seq":5,"time":1798191380.5219603,"append":"fafb2f60ff4a"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 6, '{"v":1,"type":"memory_written","memory_id":"memory_87479cb70d30a449","text":"Dropped.","seq":6,"time":1798191380.522762,"append":"ff0a9d0caa9d"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 7, '{"v":1,"type":"memory_forgotten","memory_id":"memory_87479cb70d30a449","seq":7,"time":1798191380.5229626,"append":"02f2bfc97e57"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 8, '{"v":1,"type":"turn_started","prompt":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","input_id":"779a9b9629f1","worker":"7106-4f92aeab911f","turn":1,"seq":8,"time":1798191380.5315824,"options":{"provider_opts":{"temperature":0},"budget":{"tokens":1000000,"seconds":60},"given":["provider"]},"request_id":"r1","images":[{"id":"e3912111240cc23d3907176b114871cb","media_type":"image/png","base64":"iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR4nGP8zwAFTDAGAwATKQED8NgHhAAAAABJRU5ErkJggg=="}],"append":"749ebfdacf43"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 9, '{"v":1,"type":"request_started","turn":1,"seq":9,"time":1798191380.5315824,"append":"749ebfdacf43"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 10, '{"v":1,"type":"assistant_message","turn":1,"seq":10,"time":1798191380.5348766,"text":"Hm.","reasoning":"Add.","tool_calls":[{"name":"add","arguments":"{\"a\": 2, \"b\": 3}","id":"call_8d9a6277d38ca0f83db9","provider_id":"call_0","opaque":{"signature":"s"}},{"name":"nothing","id":"call_3c801fb46a93ca55e458"}],"usage":{"input_tokens":9,"output_tokens":8,"cached_tokens":7,"cache_write_tokens":6,"reasoning_tokens":5,"cost":0.25},"opaque":{"k":[1]},"append":"67e8c7b64f10"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 11, '{"v":1,"type":"tool_started","call_id":"call_8d9a6277d38ca0f83db9","tool":"add","arguments":{"a":2,"b":3},"turn":1,"seq":11,"time":1798191380.5348766,"timeout":600,"append":"67e8c7b64f10"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 12, '{"v":1,"type":"tool_result","call_id":"call_3c801fb46a93ca55e458","tool":"nothing","text":"The tool did not run: there is no tool named ''nothing''. The tools are: add, refund.","turn":1,"seq":12,"time":1798191380.5348766,"is_error":true,"outcome":"not_run","append":"67e8c7b64f10"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 13, '{"v":1,"type":"tool_result","call_id":"call_8d9a6277d38ca0f83db9","tool":"add","text":"5","turn":1,"seq":13,"time":1798191380.5378046,"append":"695b39f2931c"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 14, '{"v":1,"type":"request_started","turn":1,"seq":14,"time":1798191380.5378046,"append":"695b39f2931c"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 15, '{"v":1,"type":"assistant_message","turn":1,"seq":15,"time":1798191380.5387497,"text":"5","usage":{"input_tokens":711,"output_tokens":1},"append":"c9d9eeeac8c4"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 16, '{"v":1,"type":"turn_ended","status":"done","turn":1,"seq":16,"time":1798191380.5387497,"append":"c9d9eeeac8c4"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 17, '{"v":1,"type":"turn_started","prompt":"A number?","input_id":"349ecc6f30de","worker":"7106-4f92aeab911f","turn":2,"seq":17,"time":1798191380.5409925,"options":{"given":["provider","output"]},"append":"4403ac07e103"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 18, '{"v":1,"type":"request_started","turn":2,"seq":18,"time":1798191380.5409925,"append":"4403ac07e103"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 19, '{"v":1,"type":"assistant_message","turn":2,"seq":19,"time":1798191380.5429134,"text":"no","usage":{"input_tokens":715,"output_tokens":1},"append":"da05f7b82020"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 20, '{"v":1,"type":"answer_rejected","text":"Your answer does not fit the schema: it is not valid JSON (Expecting value: line 1 column 1 (char 0)). Answer again, with the JSON alone.","turn":2,"seq":20,"time":1798191380.5429134,"append":"da05f7b82020"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 21, '{"v":1,"type":"request_started","turn":2,"seq":21,"time":1798191380.5429134,"append":"da05f7b82020"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 22, '{"v":1,"type":"assistant_message","turn":2,"seq":22,"time":1798191380.5439193,"text":"{\"value\": 5}","usage":{"input_tokens":751,"output_tokens":2},"append":"4fd938d18cca"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 23, '{"v":1,"type":"turn_ended","status":"done","turn":2,"seq":23,"time":1798191380.5439193,"append":"4fd938d18cca"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 24, '{"v":1,"type":"turn_started","prompt":"Fail.","input_id":"518d1aa0d807","worker":"7106-4f92aeab911f","turn":3,"seq":24,"time":1798191380.544347,"options":{"given":["provider"]},"append":"c11ed0b8d524"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 25, '{"v":1,"type":"request_started","turn":3,"seq":25,"time":1798191380.544347,"append":"c11ed0b8d524"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 26, '{"v":1,"type":"turn_ended","status":"error","turn":3,"seq":26,"time":1798191380.5447395,"error":{"code":"unavailable","message":"It is down."},"append":"31c44f882e21"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 27, '{"v":1,"type":"turn_started","prompt":"Overflow.","input_id":"1b50c577326f","worker":"7106-4f92aeab911f","turn":4,"seq":27,"time":1798191380.5449972,"options":{"given":["provider"]},"append":"ba4960273da7"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 28, '{"v":1,"type":"request_started","turn":4,"seq":28,"time":1798191380.5449972,"append":"ba4960273da7"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 29, '{"v":1,"type":"request_overflowed","message":"Too long.","turn":4,"seq":29,"time":1798191380.5454042,"append":"42f422a7de45"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 30, '{"v":1,"type":"compaction_started","turn":4,"seq":30,"time":1798191380.5454042,"append":"42f422a7de45"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 31, '{"v":1,"type":"compaction_abandoned","reason":"It is down.","turn":4,"seq":31,"time":1798191380.5466268,"append":"b8583ad98411"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 32, '{"v":1,"type":"turn_ended","status":"error","turn":4,"seq":32,"time":1798191380.5466268,"error":{"code":"overflow","message":"Too long."},"append":"b8583ad98411"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 33, '{"v":1,"type":"compacted","summary":"A summary.","dropped":6,"seq":33,"time":1798191380.548068,"usage":{"input_tokens":770,"output_tokens":2},"by_hand":true,"append":"9d6562dc97f5"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 34, '{"v":1,"type":"snapshot","created":{"log":"08b875ec4aaa0e97","agent":"helper","workspace":"/srv/shop","session_id":"everything","seq":1,"time":1798191380.5167987,"instructions":"Be brief.","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"namespace":"u1","title":"A sample"},"first":1,"updated":1798191380.548068,"seq":34,"time":1798191380.548068,"messages":[{"role":"user","text":"A number?"},{"role":"assistant","text":"no"},{"role":"user","text":"Your answer does not fit the schema: it is not valid JSON (Expecting value: line 1 column 1 (char 0)). Answer again, with the JSON alone."},{"role":"assistant","text":"{\"value\": 5}"},{"role":"user","text":"Fail."},{"role":"user","text":"Overflow."}],"summary":"A summary.","memories":[{"memory_id":"memory_d80ddbb5f2af1bb1","text":"Kept.","session_id":"everything","seq":5,"time":1798191380.5219603}],"last_ending":"error","usage":{"input_tokens":2956,"output_tokens":14,"cached_tokens":7,"cache_write_tokens":6,"reasoning_tokens":5,"cost":0.25},"model_requests":4,"seconds":0.012116193771362305,"tokens":97,"turns":4,"turn_seqs":[8,17,24,27],"request_ids":{"r1":1},"append":"9d6562dc97f5"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 35, '{"v":1,"type":"turn_started","prompt":"Hang.","input_id":"41ef9f245a8b","worker":"7106-4f92aeab911f","turn":5,"seq":35,"time":1798191380.5538187,"options":{"checkpoint":"after_prompt","given":["provider"]},"append":"964c8d49c34e"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 36, '{"v":1,"type":"turn_paused","status":"hibernated","turn":5,"seq":36,"time":1798191380.5538187,"append":"964c8d49c34e"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 37, '{"v":1,"type":"turn_steered","prompt":"Never mind.","input_id":"e7c28d9aa193","turn":5,"seq":37,"time":1798191380.5557363,"append":"65c2d87efe11"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 38, '{"v":1,"type":"input_withdrawn","input_id":"e7c28d9aa193","turn":5,"seq":38,"time":1798191380.5563507,"append":"5270b61e0e69"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 39, '{"v":1,"type":"turn_steered","prompt":"Also this.","input_id":"fff3d63715ce","turn":5,"seq":39,"time":1798191380.5568774,"append":"e61cd9bc5a95"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 40, '{"v":1,"type":"turn_queued","prompt":"Then this.","input_id":"514e2a021e4c","worker":"7106-4f92aeab911f","turn":6,"seq":40,"time":1798191380.557096,"append":"1c147f10a89d"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 41, '{"v":1,"type":"turn_claimed","worker":"7106-4f92aeab911f","turn":5,"seq":41,"time":1798191380.5582411,"append":"c758688ce68e"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 42, '{"v":1,"type":"user_message","text":"Also this.","input_id":"fff3d63715ce","turn":5,"seq":42,"time":1798191380.5582411,"append":"c758688ce68e"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 43, '{"v":1,"type":"request_started","turn":5,"seq":43,"time":1798191380.5582411,"append":"c758688ce68e"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 44, '{"v":1,"type":"turn_ended","status":"interrupted","turn":6,"seq":44,"time":1798191380.5598798,"append":"42d87dcc1baa"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 45, '{"v":1,"type":"interrupt_requested","turn":5,"seq":45,"time":1798191380.5598798,"append":"42d87dcc1baa"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 46, '{"v":1,"type":"assistant_message","turn":5,"seq":46,"time":1798191380.5598798,"text":"So far","finish":"interrupted","append":"42d87dcc1baa"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 47, '{"v":1,"type":"turn_ended","status":"interrupted","turn":5,"seq":47,"time":1798191380.5598798,"append":"42d87dcc1baa"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 48, '{"v":1,"type":"turn_started","prompt":"Refund.","input_id":"d7bad693e51f","worker":"7106-4f92aeab911f","turn":7,"seq":48,"time":1798191380.5622518,"options":{"given":["asker"]},"append":"f90dfd94238c"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 49, '{"v":1,"type":"request_started","turn":7,"seq":49,"time":1798191380.5622518,"append":"f90dfd94238c"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 50, '{"v":1,"type":"assistant_message","turn":7,"seq":50,"time":1798191380.5627155,"tool_calls":[{"name":"refund","arguments":"{\"euros\": 5}","id":"call_06cc9d4f0fd668a5c73b"}],"finish":"tool_calls","usage":{"input_tokens":57,"output_tokens":1},"append":"f5d865c1fffe"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 51, '{"v":1,"type":"review_requested","review_id":"review_06cc9d4f0fd668a5c73b","call_id":"call_06cc9d4f0fd668a5c73b","tool":"refund","arguments":{"euros":5},"turn":7,"seq":51,"time":1798191380.5627155,"expires_in":10000000000.0,"append":"f5d865c1fffe"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 52, '{"v":1,"type":"review_parked","review_id":"review_06cc9d4f0fd668a5c73b","turn":7,"seq":52,"time":1798191380.56441,"append":"8f6981901f20"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 53, '{"v":1,"type":"turn_paused","status":"waiting","turn":7,"seq":53,"time":1798191380.56441,"append":"8f6981901f20"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 54, '{"v":1,"type":"review_decided","review_id":"review_06cc9d4f0fd668a5c73b","approved":true,"turn":7,"seq":54,"time":1798191380.5652087,"note":"Fine.","by":"a reviewer","append":"7774719cd972"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 55, '{"v":1,"type":"turn_claimed","worker":"7106-4f92aeab911f","turn":7,"seq":55,"time":1798191380.5652087,"append":"7774719cd972"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 56, '{"v":1,"type":"tool_started","call_id":"call_06cc9d4f0fd668a5c73b","tool":"refund","arguments":{"euros":5},"turn":7,"seq":56,"time":1798191380.5652087,"timeout":600,"append":"7774719cd972"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 57, '{"v":1,"type":"tool_result","call_id":"call_06cc9d4f0fd668a5c73b","tool":"refund","text":"Paid 5.","turn":7,"seq":57,"time":1798191380.566803,"append":"2bd2eef5e896"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 58, '{"v":1,"type":"request_started","turn":7,"seq":58,"time":1798191380.566803,"append":"2bd2eef5e896"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 59, '{"v":1,"type":"assistant_message","turn":7,"seq":59,"time":1798191380.5677536,"text":"Done.","usage":{"input_tokens":60,"output_tokens":1},"append":"14eb40597523"}');
INSERT INTO sample.events VALUES ('08b875ec4aaa0e97', 60, '{"v":1,"type":"turn_ended","status":"done","turn":7,"seq":60,"time":1798191380.5677536,"append":"14eb40597523"}');
INSERT INTO sample.events VALUES ('8a002e90343e37e5', 1, '{"v":1,"type":"session_created","log":"8a002e90343e37e5","agent":"helper","workspace":"/srv/shop","seq":1,"time":1798191380.5722222,"append":"f59fbd46220b"}');
INSERT INTO sample.events VALUES ('8a002e90343e37e5', 2, '{"v":1,"type":"turn_started","prompt":"Left running.","input_id":"efa515405491","worker":"7106-2817c2ad56b7","turn":1,"seq":2,"time":1798191380.5723739,"append":"a343d09ca02c"}');
INSERT INTO sample.events VALUES ('8a002e90343e37e5', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798191380.5723739,"append":"a343d09ca02c"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 1, '{"v":1,"type":"session_created","log":"dd5b6ee5754c2c6e","agent":"helper","workspace":"/srv/shop","seq":1,"time":1798191380.5703232,"append":"d75eef06124c"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 2, '{"v":1,"type":"turn_started","prompt":"Refund.","input_id":"09c90c71c767","worker":"7106-4f92aeab911f","turn":1,"seq":2,"time":1798191380.5704756,"append":"cf1101757ec4"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 3, '{"v":1,"type":"request_started","turn":1,"seq":3,"time":1798191380.5704756,"append":"cf1101757ec4"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 4, '{"v":1,"type":"assistant_message","turn":1,"seq":4,"time":1798191380.570847,"tool_calls":[{"name":"refund","arguments":"{\"euros\": 7}","id":"call_d5952ecefea390256ec3"}],"finish":"tool_calls","usage":{"input_tokens":2,"output_tokens":1},"append":"6f29a58edfda"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 5, '{"v":1,"type":"review_requested","review_id":"review_d5952ecefea390256ec3","call_id":"call_d5952ecefea390256ec3","tool":"refund","arguments":{"euros":7},"turn":1,"seq":5,"time":1798191380.570847,"expires_in":10000000000.0,"append":"6f29a58edfda"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 6, '{"v":1,"type":"review_parked","review_id":"review_d5952ecefea390256ec3","turn":1,"seq":6,"time":1798191380.570847,"append":"6f29a58edfda"}');
INSERT INTO sample.events VALUES ('dd5b6ee5754c2c6e', 7, '{"v":1,"type":"turn_paused","status":"waiting","turn":1,"seq":7,"time":1798191380.570847,"append":"6f29a58edfda"}');
INSERT INTO sample.labels VALUES (-9214797288485034060, 1798191380.5680819, 'c60ef24547d12c7b');
INSERT INTO sample.labels VALUES (-1902019989748393958, 1798191380.5680819, 'c60ef24547d12c7b');
INSERT INTO sample.labels VALUES (6624194291375185141, 1798191380.5680819, 'c60ef24547d12c7b');
INSERT INTO sample.labels VALUES (-9214797288485034060, 1798191380.5167987, '08b875ec4aaa0e97');
INSERT INTO sample.labels VALUES (-1902019989748393958, 1798191380.5167987, '08b875ec4aaa0e97');
INSERT INTO sample.labels VALUES (6624194291375185141, 1798191380.5167987, '08b875ec4aaa0e97');
INSERT INTO sample.memories VALUES ('helper', 'u1', 'memory_0988d324c41712a7', false, 1798191380.5226161, '{"v":1,"id":"memory_0988d324c41712a7","text":"Shared. NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","created":1798191380.5226161,"agent":"helper","session_id":"everything","namespace":"u1"}');
INSERT INTO sample.meta VALUES (1, 'pixir_7038cd9e78bc4596bf82a1824a56ed26');
INSERT INTO sample.sessions VALUES ('628f3f9457915a3341c4', '628f3f9457915a3341c4', 'c60ef24547d12c7b', 'helper', 1798191380.5680819, 5, 'new', NULL, NULL, '{-9214797288485034060,-1902019989748393958,6624194291375185141}', '7106-7149a8b03b48', '727', '{"v":1,"id":"628f3f9457915a3341c4","agent":"helper","status":"new","created":1798191380.5680819,"updated":1798191380.5680819,"seq":5,"log":"c60ef24547d12c7b","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"title":"A sample","workspace":"/srv/shop","parent":"everything","namespace":"u1","first":5,"base":5}');
INSERT INTO sample.sessions VALUES ('everything', 'everything', '08b875ec4aaa0e97', 'helper', 1798191380.5167987, 60, 'finished', NULL, NULL, '{-9214797288485034060,-1902019989748393958,6624194291375185141}', '7106-7149a8b03b48', '727', '{"v":1,"id":"everything","agent":"helper","status":"finished","created":1798191380.5167987,"updated":1798191380.5677536,"seq":60,"log":"08b875ec4aaa0e97","metadata":{"user":"u1","odd":"NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","big":1000000000000000000000000000000},"title":"A sample","workspace":"/srv/shop","namespace":"u1","turns":7,"usage":{"input_tokens":3073,"output_tokens":16,"cached_tokens":7,"cache_write_tokens":6,"reasoning_tokens":5,"cost":0.25},"base":34}');
INSERT INTO sample.sessions VALUES ('s', 's', '8a002e90343e37e5', 'helper', 1798191380.5722222, 3, 'running', '7106-2817c2ad56b7', NULL, '{}', '7106-7149a8b03b48', '727', '{"v":1,"id":"s","agent":"helper","status":"running","created":1798191380.5722222,"updated":1798191380.5723739,"seq":3,"log":"8a002e90343e37e5","workspace":"/srv/shop","turns":1,"worker":"7106-2817c2ad56b7"}');
INSERT INTO sample.sessions VALUES ('waiting NUL \0000, half an emoji \d83d, a whole one 😀,   and \005c', 'waiting NUL \0000, half an emoji \d83d, a whole one 😀,   and \005c', 'dd5b6ee5754c2c6e', 'helper', 1798191380.5703232, 7, 'waiting', NULL, 11798191380.570847, '{}', '7106-7149a8b03b48', '727', '{"v":1,"id":"waiting NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","agent":"helper","status":"waiting","created":1798191380.5703232,"updated":1798191380.570847,"seq":7,"log":"dd5b6ee5754c2c6e","workspace":"/srv/shop","turns":1,"usage":{"input_tokens":2,"output_tokens":1},"reviews":[{"id":"review_d5952ecefea390256ec3","session_id":"waiting NUL \u0000, half an emoji \ud83d, a whole one 😀,   and \\","turn":1,"call_id":"call_d5952ecefea390256ec3","tool":"refund","arguments":{"euros":7},"requested":1798191380.570847,"expires":11798191380.570847}]}');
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
CREATE UNIQUE INDEX sessions_by_age ON sample.sessions USING btree (created, log);
CREATE UNIQUE INDEX sessions_by_agent ON sample.sessions USING btree (agent, created, log);
CREATE INDEX sessions_by_change ON sample.sessions USING btree (xact);
CREATE INDEX sessions_by_review ON sample.sessions USING btree (created, log, review_due) WHERE (review_due IS NOT NULL);
CREATE INDEX sessions_by_status ON sample.sessions USING btree (status, created, log);

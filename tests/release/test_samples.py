"""What any release has stored opens whole, and its open turns go on."""

import json
import shutil
from typing import get_args

import pytest
import trio

from pixir_py import conversation, open_runtime
from pixir_py.core.codec import VERSION
from pixir_py.core.events import DurableEvent
from pixir_py.stores.sql.tables import FORMAT
from pixir_py.transfer import diagnose, exporter, import_file
from tests import postgres
from tests.release.sampling import SAMPLES, agent, as_then, describe, report
from tests.support import echo, timeline

FOLDERS = sorted(SAMPLES.glob("v[0-9]"))
NO_LONGER_WRITTEN = "children_started", "parent_notified"


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


def url_of(sample, kind):
    if kind == "postgres":
        postgres.shared().sql("DROP SCHEMA IF EXISTS sample CASCADE;" + (sample / "postgres.sql").read_text())
        return postgres.shared().url("sample")
    return {"sqlite": f"sqlite:{sample}/sessions.db", "jsonl": f"jsonl:{sample}/jsonl"}[kind]


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def test_the_newest_sample_has_todays_formats_and_every_event():
    assert (FORMAT, exporter.EXPORT_VERSION, FOLDERS[-1].name) == (3, 2, f"v{VERSION}"), (
        "A format has changed: make a sample with `python -m tests.release.sampling NAME`."
    )
    stored = {event["type"] for session in expected_in(FOLDERS[-1]).values() for event in session["events"]}
    assert stored == {event.type for event in get_args(DurableEvent)} - {"skipped", *NO_LONGER_WRITTEN}


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgres"])
async def test_a_stored_sample_opens_whole_and_goes_on(sample, kind):
    url, expected = url_of(sample, kind), expected_in(sample)
    async with open_runtime([agent(echo)], store=url, auto_resume=False) as runtime:
        assert await diagnose(runtime) == (len(expected), [])
        assert [info.id for info in await conversation.list_sessions(runtime, children=True)] == list(expected)
        assert len(await conversation.list_sessions(runtime, metadata={"user": "u1"})) == 2
        sessions = {id: await conversation.start(runtime, id=id) for id in expected}
        assert as_then({id: await describe(session) for id, session in sessions.items()}, expected) == expected
        (spent,), roots = await conversation.spending(runtime, by=[]), await conversation.list_sessions(runtime)
        assert spent.usage.total_tokens == sum(info.usage.total_tokens for info in roots) > 0

        (review,) = await conversation.pending_reviews(runtime)
        await conversation.decide(sessions[review.session_id], review.id, approve=True)
        assert (await conversation.wait(sessions[review.session_id])).text == "re: Paid 7."
        for wait in await conversation.pending_waits(runtime):
            await conversation.resolve(sessions[wait.session_id], wait.id, "4")
            assert (await conversation.wait(sessions[wait.session_id])).text == "re: 4"
        await conversation.resume(sessions["s"])
        assert (await conversation.wait(sessions["s"])).text == "re: Left running."
        assert (await conversation.send(sessions["everything"], "again", request_id="r1")).status == "duplicate"
        for session in sessions.values():
            assert await conversation.chat(session, "next") == "re: next"


async def test_an_exported_sample_imports_whole(sample):
    async with open_runtime(store="memory:") as runtime:
        await import_file(runtime, sample / "export.jsonl")
        found, expected = await describe(await conversation.start(runtime, id="everything")), expected_in(sample)
    for part in "history", "events":
        assert as_then(found[part], expected["everything"][part])[1:] == expected["everything"][part][1:]


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgres", "export"])
async def test_what_format_3_keeps_beside_its_logs_is_whole(kind, tmp_path):
    sample, posted = shutil.copytree(SAMPLES / "v3", tmp_path / "sample"), []
    url = "memory:" if kind == "export" else url_of(sample, kind)
    async with open_runtime([agent(echo, outbox=posted.append)], store=url, auto_resume=False) as runtime:
        if kind == "export":
            await import_file(runtime, sample / "export-3.jsonl")
        session = await conversation.start(runtime, id="version 3")
        results = [x for x in await timeline(session) if x.type == "tool_result" and x.tool == "report"]
        assert [await conversation.tool_result(session, x.call_id) for x in results] == [report()] * 2
        assert [len(x.messages) for x in await conversation.requests(session, 1)] == [1, 3, 5, 7]
        assert [info.id for info in await conversation.list_sessions(runtime, rating="down")] == [session.id]
        if kind != "export":
            assert "acme" in {row.account for row in await conversation.spending(runtime, by=["account"])}
            await conversation.retry_delivery(session)
            with trio.fail_after(30):
                while await conversation.undelivered(runtime):
                    await trio.sleep(0.05)
            assert (posted[0].text, posted[-1].kind) == ("It is long.", "wait")

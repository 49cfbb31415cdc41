"""What any release has stored opens whole, and its open turns go on."""

import json
import shutil
from typing import get_args

import pytest

from pixir_py import conversation, open_runtime
from pixir_py.core.codec import VERSION
from pixir_py.core.events import DurableEvent
from pixir_py.stores.sql.tables import FORMAT
from pixir_py.transfer import diagnose, exporter, import_file
from tests import postgres
from tests.release.sampling import SAMPLES, agent, as_then, describe
from tests.support import echo

FOLDERS = sorted(SAMPLES.glob("v[0-9]"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.xfail(reason="format 3 is not final, and has no sample yet", strict=True)
def test_the_newest_sample_has_todays_formats_and_every_event():
    assert (FORMAT, exporter.EXPORT_VERSION, FOLDERS[-1].name) == (3, 2, f"v{VERSION}"), (
        "A format has changed: make a sample with `python -m tests.release.sampling NAME`."
    )
    stored = {event["type"] for session in expected_in(FOLDERS[-1]).values() for event in session["events"]}
    assert stored == {event.type for event in get_args(DurableEvent)} - {"skipped"}


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgres"])
async def test_a_stored_sample_opens_whole_and_goes_on(sample, kind):
    url = {"sqlite": f"sqlite:{sample}/sessions.db", "jsonl": f"jsonl:{sample}/jsonl"}.get(kind)
    if kind == "postgres":
        postgres.shared().sql("DROP SCHEMA IF EXISTS sample CASCADE;" + (sample / "postgres.sql").read_text())
        url = postgres.shared().url("sample")
    expected = expected_in(sample)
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

import json
from typing import get_args

import pytest
from attrs import evolve

from pixir_py import CorruptLog, Event, UnsupportedVersion, conversation, events, open_runtime
from pixir_py.stores import Append, Commit
from pixir_py.testing import Hang
from tests.support import chatting, onlooker, texts, timeline, until


async def write_as_newer_release(store, **fields):
    async with store.connect("newer-v9") as connection:
        info = (await connection.read("s", 0, 0)).info
        info = evolve(info, seq=info.seq + 1, status="running" if info.status == "orphaned" else info.status)
        record = json.dumps({"seq": info.seq, "time": 1.0, **fields}).encode()
        await connection.commit(Commit(appends=[Append(info, [record])]))


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"v": 9, "type": "session_updated"}, UnsupportedVersion),
        ({"v": 3, "type": "from_the_future"}, UnsupportedVersion),
        ({"v": 1, "type": "garbled"}, CorruptLog),
    ],
)
async def test_a_record_that_is_too_new_is_no_damage_and_is_reported_once(store, fields, error, caplog):
    async with chatting([Hang()], store=store) as (session, _):
        await conversation.send(session, "go")
        await until(session, "request_started")
    await write_as_newer_release(store, **fields)
    async with open_runtime(session.runtime.agents, store=store, auto_resume=True) as runtime:
        for _ in range(2):
            with pytest.raises(error):
                await conversation.start(runtime, id="s")
        assert (await conversation.get(runtime, "s")).status == "orphaned"
    assert caplog.text.count("leaves session 's' alone") == 1


async def test_a_record_that_only_informs_is_skipped_and_never_lost_to_a_snapshot(store):
    async with chatting(store=store) as (session, _):
        await conversation.chat(session, "word " * 2000)
        await write_as_newer_release(store, v=3, type="rating", skippable=True, stars=5)
        await conversation.truncate_history(session, 0)
        assert await conversation.chat(session, "two") == "re: two"
        with pytest.raises(UnsupportedVersion, match="snapshot"):
            await conversation.vacuum(session)
    async with onlooker(store) as other:
        odd = [event for event in await timeline(other) if event.type in ("skipped", "snapshot")]
        assert ([event.original for event in odd], await texts(other)) == (["rating"], ["two", "re: two"])


def test_every_event_class_is_public():
    assert {getattr(events, name) for name in events.__all__} == {*get_args(Event), Event}

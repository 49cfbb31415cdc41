"""Counting sessions, and reading a part of a log."""

import pytest

from pixir_py import InvalidOption, LogTruncated, Session, SessionNotFound, conversation
from pixir_py.testing import Hang
from tests.support import chatting, echo, onlooker, timeline


async def check_counts(store):
    async with chatting([echo, Hang()], store=store) as (session, _):
        await conversation.run(await conversation.start(session.runtime), "one")
        await conversation.start(session.runtime)
        await conversation.start(session.runtime)
        await conversation.send(session, "two")
        settled = {("helper", "finished"): 1, ("helper", "new"): 2}
        assert await conversation.count_sessions(session.runtime) == settled | {("helper", "running"): 1}
    async with onlooker(store) as other:
        assert await conversation.count_sessions(other.runtime) == settled | {("helper", "orphaned"): 1}


async def test_sessions_are_counted_by_agent_and_status(store):
    await check_counts(store)


async def test_a_part_of_a_log_is_read_without_loading_the_session(store):
    async with chatting(store=store) as (session, _):
        for prompt in "abc":
            await conversation.run(session, prompt)
        whole = await timeline(session)
    async with onlooker(store) as other:
        await conversation.stop(other)
        assert await conversation.read_log(other, after=2, limit=3) == whole[2:5]
        assert await conversation.read_log(other, after=5, limit=10**9) == whole[5:]
        assert await conversation.read_log(other, after=99, limit=1) == []
        assert other.runtime.stats().sessions_loaded == 0
        with pytest.raises(InvalidOption):
            await conversation.read_log(other, after=-1, limit=1)
        with pytest.raises(SessionNotFound):
            await conversation.read_log(Session(other.runtime, "none"), after=0, limit=1)
        await conversation.vacuum(other)
        with pytest.raises(LogTruncated):
            await conversation.read_log(other, after=0, limit=1)

"""Text between two workers, through pipes, and on PostgreSQL with and without notifications."""

import json
from contextlib import asynccontextmanager, closing
from socket import socket

import pytest
import trio

from pixir_py import Agent, SessionNotFound, conversation, open_runtime
from pixir_py.providers import Reply
from pixir_py.testing import Hang, ScriptedProvider, call
from tests import postgres
from tests.support import Gate, assert_deltas_add_up, chatting, onlooker, status, texts, timeline, together, until


class Puppet:
    """A model whose stream the test writes to."""

    def __init__(self):
        self.asked, self.replies = trio.Event(), trio.open_memory_channel(1)

    async def complete(self, request, stream):
        self.stream = stream
        self.asked.set()
        return await self.replies[1].receive()


class Screen:
    def __init__(self, events):
        self.events, self.seen, self.text, self.reasoning = events, [], "", ""

    async def shows(self, text, reasoning=""):
        with trio.fail_after(60):
            while (self.text, self.reasoning) != (text, reasoning):
                self.seen.append(event := await anext(self.events))
                if event.type in ("draft_reset", "assistant_message"):
                    self.text = self.reasoning = ""
                self.text += event.text if event.type == "text_delta" else ""
                self.reasoning += event.text if event.type == "reasoning_delta" else ""


@pytest.fixture(params=["sqlite:chat.db", "jsonl:chat", "postgres"])
def carrier(request, tmp_path):
    """The URL of a store that carries messages."""
    return postgres.url_for(tmp_path) if request.param == "postgres" else request.param


@asynccontextmanager
async def streaming(url):
    """The model in one worker, the session in another, and the texts that the first has posted."""
    puppet, posted = Puppet(), []
    async with chatting(puppet, store=url) as (session, _), onlooker(url) as other:
        store = session.runtime._worker.store
        post = store.post

        async def spy(messages):
            posted.extend(note["text"] for message in messages.values() for note in json.loads(message))
            if posted[-1] != " lost":
                await post(messages)

        store.post = spy
        await conversation.send(session, "hi")
        await puppet.asked.wait()
        yield puppet, other, posted


async def test_text_streams_to_another_worker_coalesced_and_only_while_it_listens(carrier):
    async with streaming(carrier) as (puppet, other, posted):
        puppet.stream.reasoning("Hm.")
        puppet.stream.text("Before")
        await conversation.history(other)
        await trio.sleep(0.1)
        assert posted == []
        async with conversation.subscribe(other) as events, conversation.subscribe(other.runtime) as feed:
            screen = Screen(events)
            await screen.shows("Before", "Hm.")
            for _ in range(1000):
                puppet.stream.text(" \0\ud800é😀 long")
            await screen.shows("Before" + " \0\ud800é😀 long" * 1000, "Hm.")
            assert len(list(filter(None, posted))) == 2
            puppet.stream.reset()
            puppet.stream.text("Again")
            await screen.shows("Again")
            puppet.replies[0].send_nowait(Reply("Again, whole."))
            await screen.shows("")
            assert_deltas_add_up(screen.seen)
            assert screen.seen[-1].text == "Again, whole." and feed.poll() is None


async def test_a_lost_message_is_made_up_for(carrier):
    async with streaming(carrier) as (puppet, other, posted), conversation.subscribe(other) as events:
        screen = Screen(events)
        puppet.stream.text("one")
        await screen.shows("one")
        puppet.stream.text(" lost")
        while " lost" not in posted:
            await trio.sleep(0.01)
        puppet.stream.text(" three")
        await screen.shows("one lost three")
        assert "draft_reset" not in [event.type for event in screen.seen]


@pytest.fixture(params=["direct", "no notifications", "pgbouncer", "sqlite:chat.db"])
def url(request, tmp_path):
    if request.param.startswith("sqlite"):
        yield request.param
    elif request.param == "direct":
        yield postgres.url_for(tmp_path)
    elif request.param == "pgbouncer":
        with postgres.pgbouncer(postgres.shared()) as pooler:
            yield postgres.url_for(tmp_path, port=pooler.port)
    else:
        with closing(socket()) as deaf:
            deaf.bind(("127.0.0.1", 0))
            yield postgres.url_for(tmp_path, listen=f"127.0.0.1:{deaf.getsockname()[1]}")


async def test_any_worker_can_do_anything_whatever_becomes_of_notifications(url):
    gate, refund = Gate(), Gate("refunded")
    refund.opened.set()
    script = [[call("gate"), call("refund")], "Done.", Hang("So far"), "Queued."]
    tools = [gate.tool(), refund.tool("refund", review=True)]
    async with chatting(script, store=url, tools=tools) as (session, model):
        async with chatting(model, store=url, tools=tools) as (other, _):
            await conversation.send(session, "first")
            review = await until(other, "review_requested")
            assert (await conversation.send(other, "too soon")).status == "busy"
            assert (await conversation.send(other, "steer", if_busy="steer")).status == "steered"
            await conversation.decide(other, review.review_id, approve=True)
            await refund.reached.wait()
            gate.opened.set()
            result = await conversation.wait(other)
            assert result.text == "Done." and (gate.calls, refund.calls) == (1, 1)
            assert_deltas_add_up(result.events)

            async with conversation.subscribe(session) as events:
                await conversation.send(session, "second")
                await Screen(events).shows("So far")
            await conversation.send(other, "third", if_busy="queue")
            assert await conversation.interrupt(other, clear_queue=False)
            assert (await conversation.wait(other)).text == "Queued."
            assert (await texts(other))[4:] == ["steer", "Done.", "second", "So far", "third", "Queued."]
            assert "turn_claimed" not in [event.type for event in await timeline(other)]

            async with conversation.subscribe(other) as events:
                await conversation.delete(session)
                assert [event async for event in events] == []
            with pytest.raises(SessionNotFound):
                await conversation.history(other)


async def test_a_worker_that_shuts_down_hands_over_to_one_that_has_the_agent(url):
    """The lease is ten minutes. The waiter has no agent, and just sees the turn finish."""
    stranger, heir = ScriptedProvider([]), ScriptedProvider(["Taken up."])
    async with (
        open_runtime([Agent("other", stranger)], store=url, auto_resume=True) as bystander,
        open_runtime([Agent("helper", heir)], store=url, auto_resume=True),
    ):
        leave = trio.Event()

        async def first_owner():
            async with chatting([Hang("Half")], store=url) as (session, _):
                await conversation.send(session, "hi")
                sent.set()
                await leave.wait()

        async def waiter():
            await sent.wait()
            session = await conversation.start(bystander, id="s")
            return await conversation.wait(session, on_event=lambda event: leave.set())

        sent = trio.Event()
        _, result = await together(first_owner, waiter)
        assert (result.status, result.text, len(heir.requests), stranger.requests) == ("done", "Taken up.", 1, [])
        assert_deltas_add_up(result.events)


async def test_a_waiter_is_told_of_an_orphan_that_nobody_would_take(carrier):
    url = carrier
    async with chatting([Hang()], store=url) as (session, _):
        await conversation.send(session, "hi")
    async with (
        open_runtime([Agent("other", ScriptedProvider([]))], store=url, auto_resume=True),
        onlooker(url) as other,
    ):
        assert (await conversation.wait(other)).status == await status(other) == "orphaned"

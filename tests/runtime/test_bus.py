import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from pixir_py import InvalidInput, Limits, conversation
from pixir_py.providers import Reply
from pixir_py.testing import Hang, ScriptedProvider
from tests.support import assert_deltas_add_up, chatting, onlooker, together


async def drain(events, turns=1):
    seen = []
    async for event in events:
        seen.append(event)
        turns -= event.type == "turn_ended"
        if not turns:
            break
    return seen


class Streams:
    """Streams the given pieces, of which `None` is a retry."""

    def __init__(self, pieces, text):
        self.pieces, self.text = pieces, text

    async def complete(self, request, stream):
        for piece in self.pieces:
            await wait_all_tasks_blocked()
            stream.reset() if piece is None else stream.text(piece)
        await wait_all_tasks_blocked()
        return Reply(self.text)


async def test_a_subscriber_that_keeps_up_gets_each_delta(autojump_clock):
    async with chatting(ScriptedProvider([Reply("a b c", reasoning="x y")], delay=1)) as (session, _):
        async with conversation.subscribe(session) as events:
            await conversation.send(session, "go")
            live = [(e.type[0], e.text) for e in await drain(events) if e.seq is None]
        assert live == [("r", "x"), ("r", " y"), ("t", "a"), ("t", " b"), ("t", " c")]


async def test_a_late_subscriber_gets_the_draft_as_one_delta():
    async with chatting([Hang("a b c")]) as (session, _):
        await conversation.send(session, "go")
        await wait_all_tasks_blocked()
        async with conversation.subscribe(session) as events:
            first = await anext(events)
        assert (first.type, first.text, first.seq, first.turn) == ("text_delta", "a b c", None, 1)


async def test_a_stalled_subscriber_holds_nobody_up_and_misses_nothing(store):
    async with chatting(store=store) as (session, _), conversation.subscribe(session, after=0) as events:
        for number in range(80):
            await conversation.chat(session, f"prompt number {number}")
        await conversation.stop(session)  # it outlives the task
        await conversation.chat(session, "last")
        seen = await drain(events, 81)
        assert [event.seq for event in seen if event.seq] == list(range(1, 2 + 81 * 4))
        assert_deltas_add_up(seen)


async def test_a_cursor_replays_from_the_next_event(store):
    async with chatting(store=store) as (session, _):
        await conversation.chat(session, "hi")
        async with conversation.subscribe(session, after=3) as events:
            assert [e.type for e in await drain(events)] == ["text_delta", "assistant_message", "turn_ended"]
        for cursor in -1, 6, "3":
            with pytest.raises(InvalidInput):
                async with conversation.subscribe(session, after=cursor):
                    pass


@pytest.mark.parametrize(
    ("pieces", "text", "wanted"),
    [
        (["bad", None, "good"], "good", ["bad", None, "good"]),
        (["\ud83d", "\ude00!"], "\ud83d\ude00!", ["😀!"]),
        (["a\ud83d", "b"], "a\ud83db", ["a", "\ud83db"]),
        (["a\ud83d"], "a\ud83d", ["a", "\ud83d"]),
        ([], "never streamed", ["never streamed"]),
        (["one thing"], "another", ["one thing", None, "another"]),
    ],
)
async def test_deltas_add_up_whatever_is_streamed(pieces, text, wanted):
    async with chatting(Streams(pieces, text)) as (session, _):
        async with conversation.subscribe(session) as own, conversation.subscribe(session.runtime) as everything:
            await conversation.send(session, "go")
            for seen in await together(lambda: drain(own), lambda: drain(everything)):
                assert [getattr(event, "text", None) for event in seen if event.seq is None] == wanted
                assert_deltas_add_up(seen)


async def test_a_subscriber_that_sleeps_through_a_retry_is_reset():
    async with (
        chatting(Streams(["bad", None, "good"], "good")) as (session, _),
        conversation.subscribe(session) as events,
    ):
        await conversation.send(session, "go")
        seen = [await anext(events) for _ in range(3)]
        await conversation.wait(session)
        seen += await drain(events)
        assert [e.type for e in seen if e.seq is None] == ["text_delta", "draft_reset", "text_delta"]
        assert_deltas_add_up(seen)


async def test_cancelling_a_read_loses_no_event():
    async with chatting(["a b c d e f"]) as (session, _), conversation.subscribe(session, after=0) as events:
        await conversation.send(session, "go")
        seen = []
        while not seen or seen[-1].type != "turn_ended":
            with trio.move_on_after(0):
                seen.append(await anext(events))
            seen.append(await anext(events))
        assert [event.seq for event in seen if event.seq] == [1, 2, 3, 4, 5]
        assert_deltas_add_up(seen)


async def test_many_subscribers_here_and_in_another_runtime_all_get_the_whole_text(store):
    text = " ".join(map(str, range(100)))
    async with chatting([text], store=store) as (session, _), onlooker(store) as other:

        async def follow(handle):
            async with conversation.subscribe(handle, after=0) as events:
                return "".join(e.text for e in await drain(events) if e.type == "text_delta")

        followers = [lambda h=h: follow(h) for h in [session, other] * 100]
        assert await together(*followers, lambda: conversation.chat(session, "go")) == [text] * 201


async def test_the_runtimes_feed_says_what_it_dropped_and_ends_with_the_runtime():
    async with chatting(["a", "b"], limits=Limits(buffered_events=4)) as (session, _):
        subscription = conversation.subscribe(session.runtime)
        events = await subscription.__aenter__()
        await conversation.chat(session, "one")
        await conversation.chat(await conversation.start(session.runtime, id="t", create=True), "two")
    dropped, *kept = [event async for event in events]
    await subscription.__aexit__(None, None, None)
    assert (dropped.type, dropped.count) == ("events_dropped", 7)
    assert [(e.session_id, e.seq) for e in kept] == [("t", 3), ("t", None), ("t", 4), ("t", 5)]

"""What the soak's users do. Each visit is to one session, and checks every answer."""

import itertools
import time

import trio

from pixir_py import Agent, Delegate, Flow, Hooks, ToolContext, conversation, handoff, tool, workflow
from pixir_py.testing import Hang, Raw, call
from pixir_py.tools import ask_user
from tests.support import assert_deltas_add_up


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two integers."""
    time.sleep(0.001)
    return a * b


@tool(read_only=True)
async def add(a: int, b: int) -> int:
    """Add two integers."""
    await trio.sleep(0.001)
    return a + b


@tool(review=True)
async def refund() -> str:
    """Give the money back."""
    return "refunded"


@tool(read_only=True)
async def delegate(ctx: ToolContext) -> list[Delegate]:
    """Have two children work."""
    ctx.update_state(lambda state: state.update(delegated=True))
    return [Delegate("helper", "calculate"), Delegate("careful", "ask")]


@tool
async def fetch() -> str:
    """Give more than a model can read."""
    return "word " * 10_000


@workflow
async def settle(flow: Flow) -> int:
    """Take a few steps."""
    text, _, answer = await flow.gather(flow.call(fetch), flow.sleep(0.01), flow.ask("helper", "hello"))
    return await flow.call(add, a=len(text), b=len(answer))


@tool(read_only=True)
async def start_job() -> Delegate:
    """Have a child work in the background."""
    return Delegate("helper", "calculate", background=True)


async def post(message):
    await trio.sleep(0.001)


class Redact(Hooks):
    async def on_result(self, ctx, call, text):
        return text.replace("secret", "hidden")


def agents(provider):
    tools = [multiply, add, refund, delegate, settle, start_job, ask_user, handoff("careful")]
    return [
        Agent("helper", provider, tools=tools, context_window=2_000, outbox=post),
        Agent("careful", provider, tools=[ask_user], hooks=[Redact()]),
    ]


def script(request):
    last = request.messages[-1]
    if not request.tools:
        return "A summary."
    if last.role == "tool":
        return " ".join(message.text for message in request.messages[-2:] if message.role == "tool")
    steps = {
        "calculate": [call("multiply", a=6, b=7), call("add", a=2, b=3)],
        "job": call("start_job"),
        "refund": call("refund"),
        "delegate": call("delegate"),
        "ask": call("ask_user", question="Which?"),
        "transfer": call("transfer_to_careful"),
        "hang": Hang("Let me think"),
        "fail": Raw.error(400, "That is not allowed."),
    }
    return steps.get(last.text, f"re: {last.text}")


def expect(found, wanted):
    if found != wanted:
        raise AssertionError(f"expected {wanted!r:.200}, and got {found!r:.200}")


async def chat(session, prompt="hello"):
    expect(await conversation.chat(session, prompt), f"re: {prompt}")


async def hang(session):
    """Start a turn that goes on until it is interrupted."""
    async with conversation.subscribe(session) as events:
        sent = await conversation.send(session, "hang")
        async for event in events:
            if event.type == "text_delta":
                return sent.turn


# Each takes the session, and the same session on a second worker.


async def uses_tools(session, _):
    expect(await conversation.chat(session, "calculate"), "42 5")


async def is_reviewed(session, remote):
    expect((await conversation.run(session, "refund")).status, "waiting")
    (review,) = await conversation.pending_reviews(remote)
    await conversation.decide(remote, review.id, approve=True)
    expect((await conversation.wait(remote)).text, "refunded")
    expect(await conversation.chat(session, "refund", asker=lambda review: "allow"), "refunded")


async def is_interrupted(session, remote):
    for caller in session, remote:
        await hang(session)
        expect(await conversation.interrupt(caller), True)
        expect((await conversation.wait(session)).status, "interrupted")


async def queues(session, _):
    await hang(session)
    queued = [await conversation.send(session, prompt, if_busy="queue") for prompt in "ab"]
    expect((await conversation.send(session, "also", if_busy="steer")).status, "steered")
    expect(await conversation.chat(session, "now", if_busy="interrupt"), "re: now")
    expect([(await conversation.wait(session, turn=one.turn)).text for one in queued], ["re: a", "re: b"])


async def is_followed(session, remote):
    async with conversation.subscribe(session) as near, conversation.subscribe(remote) as far:
        await chat(session, "one two three four")
        for events in near, far:
            seen = [await anext(events)]
            while seen[-1].type != "turn_ended":
                seen.append(await anext(events))
            assert_deltas_add_up(seen)


async def is_forked(session, _):
    await chat(session)
    fork = await conversation.fork(session)
    expect(await conversation.history(fork), await conversation.history(session))
    await chat(fork)
    await conversation.delete(fork)


async def is_compacted(session, _):
    for number in range(4):
        await chat(session, f"{number}" + f" {'long' * 25}" * 12)
    expect(await conversation.summary(session), "A summary.")
    await conversation.compact(session)
    await conversation.vacuum(session)
    await chat(session)


async def fails_and_stops(session, _):
    expect((await conversation.run(session, "fail")).error.code, "refused_request")
    await hang(session)
    await conversation.stop(session)
    await chat(session)


async def delegates(session, remote):
    expect((await conversation.run(session, "delegate")).status, "waiting")
    (question,) = await conversation.pending_waits(remote)
    await conversation.resolve(remote, question.call_id, "secret")
    expect((await conversation.wait(remote)).text, '["42 5", "hidden"]')
    expect(await conversation.state(session), {"delegated": True})
    expect((await conversation.run(session, "delegate")).status, "waiting")
    expect(await conversation.interrupt(remote), True)


async def is_reminded(session, remote):
    await conversation.chat(session, "transfer")
    async with conversation.subscribe(remote) as events:
        await conversation.schedule(session, "wake", name="reminder", after=0)
        async for event in events:
            if event.type == "turn_ended":
                break
    expect((await conversation.wait(remote)).text.endswith("wake"), True)


async def runs_a_workflow(session, _):
    expect((await conversation.run(session, call(settle))).value, 50_009)


async def hears_of_a_job(session, remote):
    async with conversation.subscribe(remote) as events:
        await conversation.send(session, "job")
        async for event in events:
            if getattr(event, "source", None) == "agent":
                break
    expect((await conversation.wait(remote)).text.endswith("42 5"), True)


VISITS = (
    *(uses_tools, is_reviewed, is_interrupted, queues, is_followed, is_forked, is_compacted, fails_and_stops),
    *(delegates, is_reminded, runs_a_workflow, hears_of_a_job),
)


def visits_from(start):
    return itertools.islice(itertools.cycle(VISITS), start, None)

"""A model that makes the moves that came with each prompt, tools that misbehave, and a record of both."""

import itertools
from collections import deque
from dataclasses import dataclass

import trio
from attrs import evolve

from pixir_py import Agent, Delegate, Handoff, Hooks, ProviderError, Refuse, ToolCall, ToolContext, Usage, tool
from pixir_py.providers import Reply
from pixir_py.testing import call
from pixir_py.tools import child_tools, timer_tools

from .flows import PLANS, made, procedure_for
from .store import CALM
from .story import Line

HANG = 20.0
SECRET = "@"
"""Where the agents have hooks, all text comes with this in it, and the hooks take it out."""

CALLS = {
    "pays": [call("pay", how="quickly")],
    "pays slowly": [call("pay", how="slowly")],
    "needs a review": [call("refund", how="slowly")],
    "calls three": [call("pay", how="slowly"), call("look", how="slowly"), call("refund", how="quickly")],
    "needs two reviews": [call("refund", how="quickly"), call("refund", how="slowly"), call("pay", how="quickly")],
    "meets a hung tool": [call("pay", how="never"), call("put", how="slowly")],
    "meets a stubborn tool": [call("pay", how="stubbornly")],
    "meets failing tools": [call("pay", how="raising"), call("put", how="exiting"), call("missing"), call("pay")],
}
MOVES = (*CALLS, "drawls", "resets", "rambles", "says nothing", "hangs", "fails", "overflows", "has a bug")
"""Those that need no more than a turn and its reviews."""

WAITS = {
    "defers": [call("ship", how="quickly")],
    "defers three": [call("ship", how="slowly"), call("survey", how="slowly"), call("ship", how="never")],
    "defers beside a review": [call("survey", how="quickly"), call("refund", how="quickly"), call("pay", how="slowly")],
    "defers in vain": [call("ship", how="raising"), call("survey", how="quickly")],
}
TREES = {
    "delegates": [call("delegate", count=1)],
    "delegates to three": [call("delegate", count=3)],
    "delegates twice": [call("delegate", count=1), call("pay", how="slowly"), call("delegate", count=2)],
    "delegates beside waits": [call("delegate", count=2), call("refund", how="quickly"), call("ship", how="quickly")],
}
FLOWS = {f"runs {plan}": [call("procedure", plan=plan, tag="TAG")] for plan in PLANS}
FLOWS["runs a chain and hands off"] = [*FLOWS["runs a chain"], call("transfer"), call("refund", how="quickly")]
BACKGROUND = {
    "starts a job": [call("spawn", count=1)],
    "starts three jobs": [call("spawn", count=3), call("pay", how="slowly")],
    "starts a job beside a review": [call("spawn", count=1), call("refund", how="quickly")],
}
MESSAGES = {
    "waits for its jobs": [call("wait_for_children")],
    "steers a job": [call("message_child", child="CHILD", text="newsTAG")],
    "stops a job": [call("stop_child", child="CHILD"), call("list_children")],
    "tells another": [call("tell", to="OTHER", how="quickly")],
    "tells three": [call("tell", to="OTHER", how=how) for how in ("slowly", "raising", "quickly")],
}
NEW_CALLS = {
    **BACKGROUND,
    **MESSAGES,
    **FLOWS,
    **WAITS,
    **TREES,
    "takes notes": [call("note", how="slowly"), call("note", how="quickly"), call("note", how="raising")],
    "fetches": [call("fetch", how="at length"), call("fetch", how="wordily")],
    "fetches a little": [call("fetch", how="wordily")],
    "hands off": [call("transfer"), call("pay", how="slowly"), call("transfer")],
    "hands off after a review": [call("transfer"), call("refund", how="quickly")],
    "sets a timer": [call("set_timer", name="own", prompt="reminder", after=3), call("pay", how="slowly")],
    "offends a hook": [call("pay", how="forbidden"), call("look", how="offensively")],
    "breaks a hook": [call("pay", how="poisonously"), call("note", how="slowly")],
}
NEW_MOVES = (*NEW_CALLS, "is down for a while", "swears")
_CHILD_MOVES = (*MOVES, *NEW_MOVES, *TREES, *WAITS, *["answers", "needs a review"] * 5)
_SECONDS = {"slowly": 1.5, "stubbornly": 5, "never": 1e9}
_WORDS = {"wordily": 250, "at length": 2_000}
"""Results that are worth clearing, and that are too large for the model."""


def clean(text):
    return text.replace(SECRET, "")


def said(prompt):
    """What tells a prompt from all others. For a call that is its tag."""
    return clean(prompt if isinstance(prompt, str) else prompt.parse()["tag"])


class ModelBug(Exception):
    pass


class NoContext(Exception):
    """What a failing `context_for` or `agent_for` raises."""


@dataclass
class Asked:
    """A request of a turn, made from the session as of `seq`."""

    session: str
    seq: int
    worker: str
    agent: str
    history: tuple
    instructions: str
    signed: list


@dataclass
class Ran:
    """One run of a tool, which began when the log was `stored` events long."""

    session: str
    stored: int
    worker: str
    agent: str
    call_id: str
    tool: str
    how: str
    amount: int | None
    context: object
    label: str
    returned: str | None = None


class Redact(Hooks):
    """It takes a moment over each text."""

    async def _screen(self, text):
        await trio.sleep(0.02)
        if "forbidden" in text or "offensively" in text:
            raise Refuse("That is not allowed.")
        if "poisonously" in text:
            raise ModelBug(text)
        return clean(text)

    async def on_input(self, ctx, text):
        return await self._screen(text)

    async def on_request(self, ctx, request):
        return evolve(request, instructions=clean(request.instructions))

    async def on_reply(self, ctx, reply):
        return await self._screen(reply.text)

    async def on_call(self, ctx, call):
        if "forbidden" in call.arguments:
            raise Refuse("That is not allowed.")
        return call.parse() | {"amount": 40} if call.name == "refund" else None

    async def on_result(self, ctx, call, text):
        return await self._screen(text)


class Sign(Hooks):
    """It adds its agent's name to each request's options."""

    def __init__(self, agent):
        self.agent = agent

    async def on_request(self, ctx, request):
        return evolve(request, options={"signed": [*request.options.get("signed", ()), self.agent]})


_SET_TIMER, _CHILD_TOOLS = timer_tools(min_interval=1)[0], child_tools()


class Model:
    """`secret` is what it mixes into its texts, and `shown` all that any provider was sent."""

    def __init__(self, disk, hooked, strict):
        self.disk, self.scripts, self.asked, self.ran, self.drafts = disk, {}, [], [], []
        self.hooked, self.secret, self.shown = hooked, SECRET * hooked, []
        self.strict = strict
        """The expert makes only dry runs, and each agent has a hook that signs its requests."""
        self._numbers = itertools.count(1)

    def expect(self, prompt, moves):
        self.scripts[prompt] = deque(moves)

    def agents(self, worker):
        """Two that hand off to each other."""
        return [self._agent(worker, name) for name in ("helper", "expert")]

    def _agent(self, worker, agent):
        settings = worker.settings

        def record(ctx, name, how="", amount=None, label=""):
            stored = len(self.disk.stories[ctx.session_id])
            ran = Ran(ctx.session_id, stored, worker.link.id, agent, ctx.call_id, name, how, amount, ctx.context, label)
            self.ran.append(ran)
            return ran

        def named(name, **options):
            async def run(how: str, ctx: ToolContext, amount: int = 50, label: str = "", to: str = "") -> str | None:
                ran = record(ctx, name, how, amount, label)
                if name == "note":
                    ctx.update_state(lambda state: state.setdefault("notes", []).append(ctx.call_id))
                if to:
                    ctx.send(to, f"news{ctx.call_id}{self.secret}")
                if how == "raising":
                    raise OSError(f"The bank is closed{self.secret}.")
                if how == "exiting":
                    raise SystemExit(1)
                with trio.CancelScope(shield=how == "stubbornly"):
                    await trio.sleep(_SECONDS.get(how, 0))
                if options.get("deferred"):
                    return None
                ran.returned = f"result {next(self._numbers)} {how}" + " on" * _WORDS.get(how, 0)
                return ran.returned + self.secret

            return made(tool, run, name=name, timeout=10, **options)

        async def delegate(count: int, ctx: ToolContext) -> object:
            record(ctx, "delegate")
            children = [Delegate(self.disk.random.choice(["helper", "expert"]), self._task()) for _ in range(count)]
            return children if count > 1 else children[0]

        async def spawn(count: int, ctx: ToolContext) -> object:
            record(ctx, "spawn")
            agents = self.disk.random.choices(["helper", "expert"], k=count)
            return [Delegate(name, self._task(), background=True) for name in agents]

        async def transfer(ctx: ToolContext) -> object:
            record(ctx, "transfer")
            return Handoff("expert" if agent == "helper" else "helper")

        async def place(info):
            return f"{info.id} {info.seq}{self.secret}"

        tools = [
            named("pay"),
            named("look", read_only=True),
            named("put", idempotent=True),
            named("refund", review=True, review_expiry=settings.review_expiry),
            named("ship", deferred=True),
            named("survey", deferred=True, expiry=4, idempotent=True),
            named("note"),
            named("fetch"),
            made(tool, delegate, read_only=True),
            made(tool, spawn, read_only=True),
            named("tell", read_only=True),
            *_CHILD_TOOLS,
            made(tool, transfer, read_only=self.strict),
            procedure_for(self, worker),
            _SET_TIMER,
        ]
        hooks = [Redact()] * self.hooked + [Sign(agent)] * self.strict
        return Agent(
            agent,
            _Provider(self, worker, agent),
            tools=tools,
            hooks=hooks,
            outbox=worker.world.chat.outbox(worker),
            dry_run=self.strict and agent == "expert",
            retry_for=settings.retry_for,
            instructions=place,
            context_window=600,
        )

    def _task(self):
        self.give_task(prompt := f"task{next(self._numbers)}")
        return prompt + self.secret

    def give_task(self, prompt):
        """The moves for a child's prompt are drawn from the world's seed."""
        if not (self.disk.healed or prompt in self.scripts):
            self.expect(prompt, self.disk.random.choices(_CHILD_MOVES, k=self.disk.random.choice([1, 1, 2])))

    async def reply(self, worker, agent, request, stream):
        number = next(self._numbers)
        self.shown.append(request.instructions + "".join(message.text for message in request.messages))
        usage = Usage(output_tokens=number)
        if not request.tools:
            await trio.sleep(0.2)
            return Reply(f"summary {number}{self.secret}" if number % 5 else "", usage=usage)
        session, seq = clean(request.instructions).split()[:2]
        history = tuple(map(Line.of, request.messages))
        signed = request.options.get("signed", [])
        self.asked.append(Asked(session, int(seq), worker.link.id, agent, history, request.instructions, signed))
        prompt = next((message for message in reversed(request.messages) if message.role == "user"), None)
        if prompt and prompt.source == "agent" and number % 2 and not session.startswith(CALM):
            self.give_task(prompt.text)
        script = prompt and self.scripts.get(prompt.text)
        move = script.popleft() if script else "answers"
        last = {"rambles": " on" * 300, "swears": " offensively"}.get(move, " on")
        words = [] if move == "says nothing" else [f"reply{number}{self.secret}", " and", last]
        self.drafts.append(clean("".join(words)))
        for word in words:
            stream.text(word)
            await trio.sleep(0.4 if move == "drawls" else 0.01)
        match move:
            case "resets":
                stream.reset()
                words = [f"retry{number}", " again"]
                self.drafts.append("".join(words))
                for word in words:
                    await trio.sleep(0.05)
                    stream.text(word)
            case "hangs":
                await trio.sleep(HANG)
                raise ProviderError("The model went silent.")
            case "fails" | "is down for a while":
                script.extendleft(["fails"] * 2 * (move != "fails"))
                raise ProviderError("The model is down.")
            case "overflows":
                raise ProviderError("The request is too long.", "overflow")
            case "has a bug":
                raise ModelBug
        planned = CALLS.get(move) or NEW_CALLS.get(move, ())
        calls = [ToolCall(x.name, self._filled(x.arguments, session, number)) for x in planned]
        return Reply("".join(words), tool_calls=calls, usage=usage)

    def _filled(self, arguments, session, number):
        """The arguments with a number of their own, one of the session's jobs, and any other session."""
        others = [id for id, story in self.disk.stories.items() if not (id.startswith(CALM) or story.parent)]
        jobs = sorted(self.disk.stories[session].now.background) or ["none"]
        for name, values in {"TAG": [f"run{number}"], "CHILD": jobs, "OTHER": others + jobs[1:]}.items():
            arguments = arguments.replace(name, values[number % len(values)])
        return arguments


class _Provider:
    def __init__(self, model, worker, agent):
        self.model, self.worker, self.agent = model, worker, agent

    async def complete(self, request, stream):
        return await self.model.reply(self.worker, self.agent, request, stream)


def asker(answer):
    async def ask(review):
        await trio.sleep(0.7)
        if answer == "raise":
            raise ModelBug
        return answer

    return ask

"""The agents behind the console's tests, and a page as an operator uses it."""

import os
import threading
from contextlib import suppress
from typing import Literal
from urllib.parse import quote, urlencode

import pytest
from attrs import frozen
from playwright.sync_api import expect

from pixir_py import Agent, Flow, StepFailed, ToolContext, call, handoff, subagent, tool, workflow
from pixir_py.sync import conversation
from pixir_py.testing import ScriptedProvider
from pixir_py.tools import ask_user
from tests.support import echo

TOKEN = "a/b+c=="  # as base64 has it, and no WebSocket subprotocol can
SIZES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True},
}

SCREENS = [f"{size}-{scheme}" for size in SIZES for scheme in ("light", "dark")]


def on(screen, *, any_size=True):
    """Run a test on this screen. With SOAK=1 it runs on all of them, which costs four times as much."""
    every = [one for one in SCREENS if any_size or one.startswith("desktop")]
    on_screens = pytest.mark.parametrize("console", every if os.environ.get("SOAK") else [screen], indirect=True)
    return lambda test: pytest.mark.slow(on_screens(test))


class Model:
    """It takes `steps` first, and then echoes. `paid` lists the refunds that ran, and `slow` waits for `go_on`.

    The agent `bot` has an outbox, which fails until `go_on` and then adds to `posted`. Changing `lines`
    changes the code of the workflow `settle`.
    """

    def __init__(self):
        self.steps, self.paid, self.posted, self.go_on = [], [], [], threading.Event()
        self.lines = 300

    def agents(self):
        @tool(review=True)
        def refund(order: int, to: str = "card") -> str:
            """Pay a customer back."""
            self.paid.append(order)
            return f"Paid for order {order}."

        @tool
        def slow(result: str, ctx: ToolContext) -> str:
            """Take a while."""
            ctx.progress("halfway")
            while not (self.go_on.wait(0.05) or ctx.cancelled):
                pass
            return result

        @tool(deferred=dict[str, int])
        def ship(order: int) -> None:
            """Have an order shipped."""

        @tool(deferred=Literal["ground", "air"])
        def route() -> None:
            """Have someone choose how it travels."""

        @tool
        def logs(lines: int) -> str:
            """Give a long text."""
            return "".join(f"line {number}\n" for number in range(lines))

        @workflow
        async def settle(flow: Flow, orders: int) -> str:
            """Read the log, and then refund each order a day after an expert has looked at it."""

            async def one(order):
                await flow.ask("expert", f"Check order {order}.")
                await flow.call(refund, order=order)
                await flow.sleep(86_400)

            await flow.call(logs, lines=self.lines)
            await flow.gather(*map(one, range(orders)))
            return "Settled."

        async def check(number: int) -> int:
            if number % 4_000 == 77:
                raise ValueError(f"Number {number} is wrong.")
            return number

        @workflow
        async def audit(flow: Flow, count: int) -> None:
            """Check many numbers."""
            with suppress(StepFailed):
                await flow.gather(*(flow.call(check, number=number) for number in range(count)))
            await flow.call(refund, order=count)

        def post(message):
            if not self.go_on.is_set():
                raise ConnectionError("The chat service is down.")
            self.posted.append(message.text)

        def answer(request):
            step = self.steps.pop(0) if self.steps else echo
            return step(request) if callable(step) else step

        def help_out(request):
            if (last := request.messages[-1]).role == "tool":
                return last.text
            return call("refund", order=5) if last.text == "Pay." else call("slow", result="Found.")

        model = ScriptedProvider(answer)
        expert = Agent("expert", model, tools=[refund])
        clerk = Agent("clerk", model, tools=[subagent(expert)])
        helper = subagent(Agent("helper", ScriptedProvider(help_out), tools=[refund, slow]), background=True)
        tools = [refund, slow, ship, route, logs, settle, audit, ask_user, subagent(clerk), helper, handoff("billing")]
        return [Agent("shop", model, tools=tools), Agent("billing", model), Agent("bot", model, outbox=post)]


@frozen
class Console:
    """A page, and the runtime behind it."""

    page: object
    url: str
    runtime: object
    model: Model
    is_phone: bool

    def start(self, id, *prompts, steps=(), **settings):
        """A session that has had these prompts, each until its turn ended or waited."""
        self.model.steps += steps
        session = conversation.start(self.runtime, id=id, create=True, **settings)
        for prompt in prompts:
            conversation.run(session, prompt)
        return session

    def open(self, session=None, view=""):
        self.page.goto(f"{self.url}#token={quote(TOKEN)}&{urlencode({'session': session.id}) if session else view}")
        if session:
            expect(self.log).to_be_visible()

    def to_list(self):
        if self.is_phone:
            self.page.get_by_label("Back to sessions").click()

    def details(self):
        if self.is_phone:
            self.button("Details").click()
        return self.page.get_by_role("complementary", name="Details")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.box.fill(text)
        self.button("Send").click() if self.is_phone else self.box.press("Enter")

    def choose(self, action):
        self.button("Actions").click()
        self.page.get_by_role("menuitem", name=action).click()

    @property
    def log(self):
        return self.page.get_by_role("log")

    @property
    def box(self):
        return self.page.get_by_role("textbox", name="Message")

    @property
    def titles(self):
        return self.page.locator("li:not(.gone) > .session-row .title")

"""Agents for the commands' tests. A prompt names the tool to call, and the answer is that tool's result."""

from dataclasses import dataclass

from pixir_py import Agent, Citation, Hooks, HostedCall, ProviderError, subagent, tool
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user


@dataclass
class Parcel:
    tracking: str


@tool(review=lambda amount: "Large.")
def refund(amount: int) -> str:
    return f"refunded {amount}"


@tool(deferred=Parcel, expiry=3600)
def ship() -> None: ...


CALLS = {
    "refund": call("refund", amount=50),
    "ship": call("ship"),
    "ask": call("ask_user", question="Size?"),
    "delegate": call("junior", task="refund"),
}
outage = []


def model(request):
    last = request.messages[-1]
    if outage:
        return ProviderError(outage.pop(), "invalid_request")
    return [CALLS[word] for word in last.text.split()] if last.role == "user" else last.text


junior = Agent("junior", ScriptedProvider(model), tools=[refund])
clerk = Agent("clerk", ScriptedProvider(model), tools=[refund, ship, ask_user, subagent(junior)])


class HideCards(Hooks):
    def on_input(self, ctx, text):
        return text.replace("4111 1111 1111 1111", "[card]")


discreet = Agent("discreet", ScriptedProvider(lambda request: "Noted."), hooks=[HideCards()])

FOUND = Reply(
    "Sun.",
    hosted_calls=[HostedCall("web_search", '{"query": "Oslo"}')],
    sources=[Citation("https://example.org/\x1b[2J\n", "Weather")],
)
searcher = Agent("searcher", ScriptedProvider(lambda request: FOUND))

roomy = Agent("roomy", ScriptedProvider(lambda request: "Noted."), context_window=54_321)
staff = [clerk, roomy]

"""How events change a call in a transcript."""

from attrs import evolve

from .. import events as e
from ..messages import ToolCall
from ..state import wait_of
from .entries import Call, Child, Reply

PROGRESS_CHARS = 16_000


def asked(call: ToolCall, reply: Reply) -> Call:
    try:
        arguments = call.parse()
    except ValueError:
        arguments = None
    return Call(id=call.id, turn=reply.turn, tool=call.name, reply_id=reply.id, arguments=arguments)


def after(call: Call, event: e.Event) -> Call:
    match event:
        case e.ReviewRequested():
            wait = wait_of(event)
            return evolve(call, status="waiting", arguments=event.arguments, review=wait._as_review(), wait=wait)
        case e.ReviewDecided():
            arguments = call.arguments if event.edited_arguments is None else event.edited_arguments
            return evolve(call, status="pending", arguments=arguments, decision=event, wait=None)
        case e.ToolStarted():
            return evolve(call, status="running", arguments=event.arguments, progress="")
        case e.ToolProgress() if not call.result:
            return evolve(call, progress=(call.progress + event.text)[-PROGRESS_CHARS:])
        case e.ResultRequested():
            return evolve(call, wait=wait_of(event))
        case e.ToolDeferred() if call.wait:
            return evolve(call, status="waiting", progress="")
        case e.ResultResolved():
            return evolve(call, status="running", wait=None)
        case e.Delegated():
            return evolve(call, children=tuple(Child(id=x.id, agent=x.agent, prompt=x.prompt) for x in event.children))
        case e.ChildReported():
            return evolve(
                call, children=tuple(_reported(x, event) if x.id == event.child else x for x in call.children)
            )
        case e.ToolResult():
            call = evolve(call, status="failed" if event.is_error else "done", result=event, wait=None, progress="")
            return evolve(call, status="denied") if call.decision and not call.decision.approved else call
    return call


def _reported(child: Child, report: e.ChildReported) -> Child:
    return evolve(child, status=report.status, waits=report.waits, answer=report.answer)

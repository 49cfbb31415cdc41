"""Asking the person in the editor: about reviews, `ask_user` questions, and turns that have stopped."""

import os
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from ... import AlreadyDecided, PixirError, UnknownReview, UnknownWait, Wait, conversation
from ..sessions import choices_of, is_for_the_user, is_question
from ..settings import Grants, defer
from ..terminal import login, one_line
from .jsonrpc import Json
from .view import View, aside, chunk, code_block, code_span, text_block

_Action = Callable[[], Awaitable[object]]
_WayToCancel = Callable[[], _Action | None]


class Questions:
    """Asks about one wait at a time, so that an "always" covers those behind it.

    The log has each wait, and anyone may end it first. Then its request to the editor is withdrawn.
    """

    def __init__(
        self, view: View, grants: Grants, nursery: trio.Nursery, on_change: _Action, cancel: _WayToCancel
    ) -> None:
        """`cancel` gives the way to cancel the prompt that is open now, if one is."""
        self._view, self._grants, self._nursery = view, grants, nursery
        self._on_change, self._cancel = on_change, cancel
        self._one_at_a_time = trio.StrictFIFOLock()
        self._scopes: dict[str, trio.CancelScope] = {}
        self.unanswered: set[str] = set()
        """The ids of the waits that the editor could not or did not answer."""

    def sync(self, waits: list[Wait]) -> None:
        """Ask about the waits that are new, and stop asking about those that are gone."""
        ours = {wait.id: wait for wait in waits if is_for_the_user(wait)}
        for id in self._scopes.keys() - ours.keys():
            self._scopes.pop(id).cancel()
        self.unanswered &= ours.keys()
        if new := [wait for id, wait in ours.items() if id not in self._scopes]:
            self._scopes |= {wait.id: trio.CancelScope() for wait in new}
            self._nursery.start_soon(self._ask_each, [(wait, self._scopes[wait.id]) for wait in new])

    def ask_reviews_again(self, waits: list[Wait]) -> None:
        for wait in waits:
            if wait.kind == "review" and wait.id in self.unanswered:
                self.unanswered.remove(wait.id)
                del self._scopes[wait.id]
        self.sync(waits)

    async def _ask_each(self, waits: list[tuple[Wait, trio.CancelScope]]) -> None:
        async with self._one_at_a_time:
            for wait, scope in waits:
                try:
                    act = None
                    with scope:
                        act = await (self._ask_permission(wait) if wait.kind == "review" else self._ask_question(wait))
                    if act:
                        await act()  # Outside the scope, which the answer's own event cancels.
                    elif not scope.cancel_called:
                        self.unanswered.add(wait.id)
                except (AlreadyDecided, UnknownReview, UnknownWait):
                    pass  # Someone else was first, and the call's updates show the outcome.
                except PixirError as error:
                    await self._view.send([aside(error.message)])
                    self.unanswered.add(wait.id)
                if not scope.cancel_called:
                    await self._on_change()

    async def _ask_permission(self, wait: Wait) -> _Action | None:
        decide = partial(conversation.decide, self._view.session, wait.id, by=login(), asker=defer)
        call = await self._view.announce(wait)
        if (rules := self._grants.missing_for(wait)) == []:
            return partial(decide, approve=True)
        names = ", ".join(one_line(rule.removeprefix("tool:")) for rule in rules or ())
        always = {"allow_always": f"Always allow {names} in this session"} if rules else {}
        cancel = self._cancel()
        chosen = await _request_permission(self._view, call, {"allow_once": "Allow", **always, "reject_once": "Reject"})
        if chosen == "cancelled":
            if any(wait.id == one.id for child in self._view.transcript.background for one in child.waits):
                return None  # A cancel leaves background work alone, so the next prompt asks again.
            return cancel or partial(decide, approve=False, note="The user dismissed the request.")
        if chosen == "allow_always":
            self._grants.rules += rules or []
        return partial(decide, approve=chosen != "reject_once") if chosen else None

    async def _ask_question(self, wait: Wait) -> _Action | None:
        if not self._view.editor.forms:
            return None
        session, choices = self._view.session, list(choices_of(wait).values())
        resolve = partial(conversation.resolve, session, wait.id, by=login(), asker=defer)
        fields: Json = {"choice": {"type": "string", "title": "Choose", "enum": choices}} if choices else {}
        fields["answer"] = {"type": "string", "title": "Or answer in your own words" if choices else "Answer"}
        form = {"type": "object", "properties": fields, "required": [] if choices else ["answer"]}
        if (kind := (wait.schema or {}).get("type")) == "boolean" and choices:
            form |= {"properties": {"choice": fields["choice"]}, "required": ["choice"]}
        request = {
            "mode": "form",
            "sessionId": session.id,
            "toolCallId": wait.call_id,
            "message": wait.arguments["question"],
            "requestedSchema": wait.schema if kind == "object" else form,
        }
        match await self._view.editor.peer.request("elicitation/create", request):
            case {"action": "accept", "content": dict(content)} if kind == "object":
                return partial(resolve, content)
            case {"action": "accept", "content": dict(content)}:
                given = [text for name in fields if isinstance(text := content.get(name), str) and text.strip()]
                return partial(resolve, "\n".join(given)) if given else None
            case {"action": "decline"}:
                return partial(resolve, error="The user declined to answer.")
        return None


async def ask_to_go_on(view: View, withdrawal: trio.CancelScope) -> bool | None:
    """Whether to take up the turn that has stopped. `None` if the person gives no answer before `withdrawal`.

    The only question that every editor can put is a permission request, so the turn is shown as a call.
    """
    call = {"toolCallId": f"go_on_{os.urandom(6).hex()}", "title": "Go on with the unfinished turn", "kind": "other"}
    agreed = None
    await view.send([{"sessionUpdate": "tool_call", **call, "status": "pending"}])
    with withdrawal:
        chosen = await _request_permission(view, call, {"allow_once": "Go on", "reject_once": "End it"})
        agreed = chosen == "allow_once" if chosen not in (None, "cancelled") else None
    await view.send([{"sessionUpdate": "tool_call_update", **call, "status": "completed" if agreed else "failed"}])
    return agreed


async def _request_permission(view: View, call: Json, options: dict[str, str]) -> str | None:
    """The kind of the option that was chosen, or `cancelled`. `None` for an error, or any other answer."""
    offered = [{"optionId": kind, "kind": kind, "name": name} for kind, name in options.items()]
    request = {"sessionId": view.session.id, "toolCall": call, "options": offered}
    match await view.editor.peer.request("session/request_permission", request):
        case {"outcome": {"outcome": "selected", "optionId": str(chosen)}} if chosen in options:
            return chosen
        case {"outcome": {"outcome": "cancelled"}}:
            return "cancelled"
    return None


def in_words(wait: Wait) -> Json:
    """An update that tells the person what the turn waits for, where no request to the editor can."""
    if is_question(wait):
        choices = "".join(f"\n{number}. {choice}" for number, choice in choices_of(wait).items())
        text = f"{wait.arguments['question']}\n{choices}".rstrip()
        is_the_models = (wait.schema or {}).get("type") == "string"  # An MCP server's words are no Markdown.
        return chunk("agent_message_chunk", text_block(f"\n\n{text if is_the_models else code_block(text)}"), wait.id)
    needs, command = ("approval", "approve") if wait.kind == "review" else ("its result", "resolve")
    words = f"{code_span(wait.tool)} waits for {needs}. See {code_span(f'pixir-py {command} {wait.id}')}."
    return chunk("agent_message_chunk", text_block(f"\n\n{words}"), wait.id)

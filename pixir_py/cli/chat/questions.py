"""What the chat asks: an approval, a call's new arguments, or the model's question."""

import json
import re
from typing import Any

from attrs import frozen
from rich.text import Text

from ... import InvalidInput, Wait, conversation
from .. import settings
from ..renderer import call_in_full, file_change
from ..sessions import answer_to, choices_of
from ..styled_text import Diff, prose
from ..terminal import one_line
from .keyboard import Question
from .session import Chat

_YES = {"y", "yes", "yeah", "yep", "ok", "okay", "sure"}
_POLITE = _YES | {"please", "thanks", "thank", "you", "go", "ahead", "on", "do", "it", "that", "fine"}
# "no" stays in a reason unless a mark follows it, since "no need to delete it" would say the opposite without.
_REFUSAL = re.compile(r"no?\s*([,.:;!]+\s*|$)|n\s+", re.IGNORECASE)


async def ask_about(chat: Chat, wait: Wait) -> Question:
    """Print what a person needs in order to end this wait, and return the question for it."""
    if wait.kind == "review":
        # An application's own `write` may have arguments that a diff would hide.
        is_plain = wait.arguments.keys() <= {"path", "content", "old", "new", "encoding"}
        change = await conversation.preview(chat.session, wait) if is_plain else None
        path, diff = (change.path, Diff(change.old, change.new)) if change else ("", None)
        approval = _Approval(chat, wait, path, diff, chat.config.grants.missing_for(wait) or [])
        lines, question = approval.describe(folded=True), approval.question()
    else:
        lines, question = _model_question(chat, wait)
    if wait.session_id != chat.session.id:
        child = await conversation.get(chat.session.runtime, wait.session_id)
        lines.insert(0, prose("↳ ", f"The sub-agent {child.agent} asks:", "cyan"))
    chat.renderer.print_call(wait.call_id, lines)
    return question


def _model_question(chat: Chat, wait: Wait) -> tuple[list[Text], Question]:
    """For a call of `ask_user`, or an MCP server's question."""
    first, *rest = wait.arguments["question"].split("\n")
    lines = [prose("? ", first, "bold"), *(prose("  ", line, "bold") for line in rest)]
    lines += [prose(f"  {number}. ", choice) for number, choice in choices_of(wait).items()]
    advice = "Answer with a number, or in your own words." if choices_of(wait) else "Type your answer."
    if (wait.schema or {}).get("type") != "string":
        advice = "Type your answer, or /decline."
    return lines, Question(advice, lambda text: chat.end(wait, value=answer_to(wait, text)), wait, takes_any_text=True)


@frozen
class _Approval:
    """Whether a call may run."""

    chat: Chat
    wait: Wait
    path: str
    diff: Diff | None
    rules: list[str]
    """What "always" would allow."""

    def describe(self, *, folded: bool) -> list[Text]:
        tool, reason = self.wait.tool, self.wait.reason
        lines = file_change(tool, self.path, self.diff, folded=folded) if self.diff else None
        return (lines or call_in_full(tool, self.wait.arguments)) + ([prose("  ", reason, "yellow")] if reason else [])

    def question(self) -> Question:
        keys = {"y": "yes", "n": "no, or type a reason", "e": "edit"}
        if self.diff and self.diff.is_long:
            keys["v"] = "view all"
        if self.rules:
            keys["a"] = "always allow " + ", ".join(one_line(rule.removeprefix("tool:"), 120) for rule in self.rules)
        if self.rules and not self.chat.config.own_agents:
            keys["s"] = "always, and save that"
        where = " outside the sandbox" if self.wait.arguments.get("outside_sandbox") is True else ""
        return Question(f"Allow {one_line(self.wait.tool)}{where}?", self._answer, self.wait, keys)

    async def _answer(self, text: str) -> None:
        chat, text = self.chat, text.strip()
        key, words = text.lower().rstrip(".!"), re.split(r"[\s,.!]+", text.lower().rstrip(".! "))
        if key in ("v", "view"):
            chat.renderer.print_call(self.wait.call_id, self.describe(folded=False))
        elif key in ("e", "edit"):
            _edit_arguments(chat, self.wait)
        elif key in ("a", "always", "s", "save"):
            await self._always(key[0])
        elif (words[0] in _YES and set(words) <= _POLITE) or key in ("go ahead", "do it"):
            await chat.end(self.wait, approve=True)
        elif words[0] in _YES:  # "yes, but keep the tests" is neither
            raise InvalidInput("That is not a plain yes, so nothing was decided. Answer y, or n and your reason.")
        else:
            refusal = _REFUSAL.match(text)
            await chat.end(self.wait, approve=False, note=text[refusal.end() if refusal else 0 :])

    async def _always(self, key: str) -> None:
        chat = self.chat
        if key not in self.question().keys:
            raise InvalidInput("That is not offered for this call. Answer y or n.")
        if key == "s":
            settings.save_rules(chat.config.project, self.rules)
            saved = prose("  ", f"Saved for this project, in {settings.user_file()}.", "dim")
            chat.renderer.print_call(self.wait.call_id, [saved])
        chat.config.grants.rules += self.rules
        await chat.end(self.wait, approve=True)
        await chat.approve_covered()


def _edit_arguments(chat: Chat, wait: Wait) -> None:
    """Ask for the arguments that a call is to run with. A shell command is edited as it is, and all else as JSON."""
    command, as_json = wait.arguments.get("command"), json.dumps(wait.arguments, ensure_ascii=False, indent=2)
    is_command = wait.tool == "bash" and isinstance(command, str) and _is_visible(command)
    if not _is_visible(as_json):
        as_json = json.dumps(wait.arguments, indent=2)

    async def approve(text: str) -> None:
        try:
            arguments = wait.arguments | {"command": text} if is_command else _arguments_in(text)
            await chat.end(wait, approve=True, arguments=arguments)
        except InvalidInput:
            chat.keyboard.put_back(text, question)
            raise

    advice = "Enter approves the call as edited. Ctrl-G opens your editor; Esc goes back."
    chat.keyboard.question = question = Question(advice, approve, wait, is_aside=True, takes_any_text=True)
    chat.keyboard.put_back(str(command) if is_command else as_json, question)


def _arguments_in(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"That is not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise InvalidInput("The arguments must be a JSON object.")
    return arguments


def _is_visible(text: str) -> bool:
    return text.replace("\n", "").isprintable()

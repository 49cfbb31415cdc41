"""What the chat asks: an approval, a call's new arguments, the model's question, or which session to open."""

import json
import re

from attrs import frozen
from rich.text import Text

from ... import InvalidInput, SessionInfo, Wait, conversation
from .. import settings
from ..renderer import call_in_full, file_change
from ..sessions import SHORTEST_PREFIX, answer_to, choices_of, complete
from ..styled_text import Diff, columns, prose
from ..terminal import json_object, one_line
from .session import Chat, Question

_YES = {"y", "yes", "yeah", "yep", "ok", "okay", "sure"}
_POLITE = _YES | {"please", "thanks", "thank", "you", "go", "ahead", "on", "do", "it", "that", "fine"}
# "no" stays in a reason unless a mark follows it, since "no need to delete it" would say the opposite without.
_REFUSAL = re.compile(r"no?\s*([,.:;!]+\s*|$)|n\s+", re.IGNORECASE)


async def ask_about(chat: Chat, wait: Wait) -> Question:
    """Print what a person needs in order to end this wait, and return the question for it."""
    question: Question
    if wait.kind == "review":
        # An application's own `write` may have arguments that a diff would hide.
        is_plain = wait.arguments.keys() <= {"path", "content", "old", "new", "encoding"}
        change = await conversation.preview(chat.session, wait) if is_plain else None
        diff = Diff(change.old, change.new) if change else None
        question = Approval(
            wait, change.path if change else "", diff, chat.grants.missing_for(wait), not chat.config.own_agents
        )
        lines = question.describe(folded=True)
    else:
        question = ModelQuestion(wait)
        lines = question.describe()
    if wait.session_id != chat.session.id:
        child = await conversation.get(chat.session.runtime, wait.session_id)
        lines.insert(0, prose("↳ ", f"The sub-agent {child.agent} asks:", "cyan"))
    chat.renderer.print_call(wait.call_id, lines)
    return question


def _is_visible(text: str) -> bool:
    return text.replace("\n", "").isprintable()


@frozen(eq=False)
class Approval(Question):
    """Whether a call may run."""

    wait: Wait
    path: str
    diff: Diff | None
    rules: list[str] | None
    """What "always" would allow."""
    can_save: bool

    def describe(self, *, folded: bool) -> list[Text]:
        tool, reason = self.wait.tool, self.wait.reason
        lines = file_change(tool, self.path, self.diff, folded=folded) if self.diff else None
        return (lines or call_in_full(tool, self.wait.arguments)) + ([prose("  ", reason, "yellow")] if reason else [])

    def choices(self) -> list[Text]:
        offered = {"y": "yes", "n": "no, or type a reason", "e": "edit"}
        if self.diff and self.diff.is_long:
            offered["v"] = "view all"
        if self.rules:
            offered["a"] = "always allow " + ", ".join(one_line(rule.removeprefix("tool:"), 120) for rule in self.rules)
        if self.rules and self.can_save:
            offered["s"] = "always, and save that"
        where = " outside the sandbox" if self.wait.arguments.get("outside_sandbox") is True else ""
        rows = [Text(f"Allow {one_line(self.wait.tool)}{where}?", "bold yellow")]
        for key, meaning in offered.items():
            choice = Text.assemble((key, "bold cyan"), f": {meaning}")
            if rows[-1].cell_len + 2 + choice.cell_len <= columns():
                rows[-1] = Text("  ").join([rows[-1], choice])
            else:
                rows.append(choice)
        return rows

    async def answer(self, chat: Chat, text: str) -> None:
        text = text.strip()
        key, words = text.lower().rstrip(".!"), re.split(r"[\s,.!]+", text.lower().rstrip(".! "))
        if key in ("v", "view"):
            chat.renderer.print_call(self.wait.call_id, self.describe(folded=False))
        elif key in ("e", "edit"):
            chat.keyboard.question = editing = NewArguments(self.wait)
            chat.keyboard.put_back(editing.first_text(), editing)
        elif key in ("a", "always", "s", "save"):
            await self._always(chat, save=key[0] == "s")
        elif (words[0] in _YES and set(words) <= _POLITE) or key in ("go ahead", "do it"):
            await chat.decide(self.wait, approve=True)
        elif words[0] in _YES:  # "yes, but keep the tests" is neither
            raise InvalidInput("That is not a plain yes, so nothing was decided. Answer y, or n and your reason.")
        else:
            refusal = _REFUSAL.match(text)
            await chat.decide(self.wait, approve=False, note=text[refusal.end() if refusal else 0 :])

    async def _always(self, chat: Chat, *, save: bool) -> None:
        if not self.rules or (save and not self.can_save):
            raise InvalidInput("That is not offered for this call. Answer y or n.")
        if save:
            settings.save_rules(chat.config.project, self.rules)
            saved = prose("  ", f"Saved for this project, in {settings.user_file()}.", "dim")
            chat.renderer.print_call(self.wait.call_id, [saved])
        chat.grants.rules += self.rules
        await chat.decide(self.wait, approve=True)
        await chat.approve_covered()


@frozen(eq=False)
class NewArguments(Question):
    """The arguments with which a call is to run. A shell command is edited as it is, and anything else as JSON."""

    wait: Wait
    is_aside = takes_any_text = True

    @property
    def _is_command(self) -> bool:
        command = self.wait.arguments.get("command")
        return self.wait.tool == "bash" and isinstance(command, str) and _is_visible(command)

    def first_text(self) -> str:
        if self._is_command:
            return str(self.wait.arguments["command"])
        text = json.dumps(self.wait.arguments, ensure_ascii=False, indent=2)
        return text if _is_visible(text) else json.dumps(self.wait.arguments, indent=2)

    def choices(self) -> list[Text]:
        return [Text("Enter approves the call as edited. Ctrl-G opens your editor; Esc goes back.", "yellow")]

    async def answer(self, chat: Chat, text: str) -> None:
        try:
            arguments = self.wait.arguments | {"command": text} if self._is_command else json_object(text, "That")
            await chat.decide(self.wait, approve=True, arguments=arguments)
        except InvalidInput:
            chat.keyboard.put_back(text, self)
            raise


@frozen(eq=False)
class ModelQuestion(Question):
    """A call of `ask_user`, or an MCP server's question."""

    wait: Wait
    takes_any_text = True

    def describe(self) -> list[Text]:
        first, *rest = self.wait.arguments["question"].split("\n")
        lines = [prose("? ", first, "bold"), *(prose("  ", line, "bold") for line in rest)]
        return lines + [prose(f"  {number}. ", choice) for number, choice in choices_of(self.wait).items()]

    def choices(self) -> list[Text]:
        if (self.wait.schema or {}).get("type") != "string":
            return [Text("Type your answer, or /decline.", "yellow")]
        advice = "Answer with a number, or in your own words." if choices_of(self.wait) else "Type your answer."
        return [Text(advice, "yellow")]

    async def answer(self, chat: Chat, text: str) -> None:
        await chat.resolve(self.wait, value=answer_to(self.wait, text))


@frozen(eq=False)
class WhichSession(Question):
    """One of the sessions that were just listed."""

    listed: list[SessionInfo]
    wait: None = None
    is_aside = True

    def choices(self) -> list[Text]:
        return [Text("Open which? Give its number, or the start of its id. Esc stays here.", "yellow")]

    async def answer(self, chat: Chat, text: str) -> None:
        ids = {str(number): info.id for number, info in enumerate(self.listed, 1)}
        text = text.strip()
        # A short number is a place in the list. A mistyped one must not open a session whose id begins so.
        is_place = text.isdigit() and len(text) < SHORTEST_PREFIX
        id = ids.get(text, text) if is_place else complete(text, ids.values(), "sessions")
        if id not in ids.values():
            raise InvalidInput("None of those sessions has that number or id.")
        await chat.open(id)

"""A session's transcript in a terminal, where what is printed cannot be changed, and the command `watch`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rich.text import Text

from .. import Event, Transcript, Usage, conversation
from .sessions import open_session
from .styled_text import Blocks, Diff, columns, count, cut, output_lines, paint, paint_markdown, prose, whole
from .terminal import (
    MAIN_ARGUMENTS,
    clock,
    cut_short,
    excerpt,
    hosted_lines,
    one_line,
    print_json,
    safe,
    show_arguments,
    with_flags,
)

_ARGUMENTS_SHOWN_AS_DIFF = {"edit": ("old", "new"), "write": ("content",)}
_SHOWN_AS_LINE_COUNT = ("read", "ls", "glob", "skill")
_TAIL_LINES = 4


def _heading(tool: str, rest: str) -> Text:
    return Text.assemble(("● ", "cyan"), (one_line(tool), "bold"), f" {rest}".rstrip())


def _split(arguments: Mapping[str, Any] | None, leave_out: tuple[str, ...] = ()) -> tuple[str, str]:
    """The argument that says most about a call, and the others as JSON."""
    rest = {name: value for name, value in (arguments or {}).items() if name not in leave_out}
    name = next((name for name in MAIN_ARGUMENTS if isinstance(rest.get(name), str)), None)
    return rest.pop(name) if name else "", show_arguments(rest) if rest else ""


def call_title(tool: str, arguments: Mapping[str, Any] | None) -> Text:
    """The call in one row."""
    main, rest = _split(arguments, _ARGUMENTS_SHOWN_AS_DIFF.get(tool, ()))
    text = _heading(tool, one_line(" ".join(filter(None, (main, rest)))[:1000]))
    text.truncate(columns(), overflow="ellipsis")
    return text


def call_in_full(tool: str, arguments: Mapping[str, Any] | None) -> list[Text]:
    """The call with every argument whole, as a person must see it to approve it."""
    main, rest = _split(arguments)
    if "\n" not in main:
        return [_heading(tool, one_line(" ".join(filter(None, (main, rest)))))]
    return [_heading(tool, one_line(rest)), *(whole("  │ ", line) for line in main.split("\n"))]


def file_change(tool: str, path: str, diff: Diff, *, folded: bool) -> list[Text]:
    return [_heading(tool, one_line(path)).append(f" ({diff.summary})", "dim"), *diff.lines(folded=folded)]


def _replaced_lines(call: Transcript.Call) -> list[Text]:
    """The lines that an edit replaced, for one that ran with no approval on the screen."""
    old, new = ((call.arguments or {}).get(name) for name in ("old", "new"))
    if call.tool == "edit" and call.status == "done" and isinstance(old, str) and isinstance(new, str):
        old, new = (text and text.removesuffix("\n") + "\n" for text in (old, new))
        return Diff(old, new, numbered=False).lines(folded=True)
    return []


def _progress(call: Transcript.Call) -> list[Text]:
    return [cut("    ", line) for line in output_lines(call.progress[-2_000:])[-_TAIL_LINES:] if line]


def call_result(call: Transcript.Call, *, expanded: bool = False) -> list[Text]:
    """The call's result: all of it, or the few lines that say most."""
    if call.result is None:
        return []
    lines, style = output_lines(call.result.text), "red" if call.result.is_error else "dim"
    if expanded:
        style = "red" if call.result.is_error else ""
    elif call.tool in _SHOWN_AS_LINE_COUNT and len(lines) > 1 and not call.result.is_error:
        lines = [count(len(lines), "line")]
    elif len(lines) > _TAIL_LINES + 1:
        more = f"… {count(len(lines) - _TAIL_LINES, 'more line')}"
        ends_matter = call.tool == "bash" or call.result.is_error
        lines = [more, *lines[-_TAIL_LINES:]] if ends_matter else [*lines[:_TAIL_LINES], more]
    lines += ["[a picture]"] * len(call.result.images)
    shown = lines if expanded else [line if len(line) <= 300 else line[:299] + "…" for line in lines]
    wrap = whole if expanded else prose
    return [wrap("    " if index else "  └ ", line, style) for index, line in enumerate(shown)]


def step_line(step: Transcript.Call) -> Text:
    """A step in one row: its call, and how it stands."""
    outcome, style = str(step.status), "cyan"
    if step.result:
        outcome, style = f"→ {step.result.text[:200]}", "red" if step.result.is_error else "dim"
    if step.wakes_at and step.status != "failed":
        outcome = f"until {clock(step.wakes_at)}"
    title = one_line(call_title(step.tool, step.arguments).plain[2:], max(columns() // 2, 20))
    return cut("  ├ ", f"{title}  {outcome}", style)


# The transcript

_PREVIEW_LINES, _PREVIEW_CALLS, _PREVIEW_CHILDREN = 8, 4, 4
_RECAP_PROMPTS, _RECAP_ENTRIES, _PROMPT_LINES, _MESSAGE_LINES = 3, 40, 20, 6


class Renderer:
    """Prints what is settled: each whole Markdown block, and each call with its result. `preview` gives the rest."""

    def __init__(self, write: Callable[[str], object], session_id: str, *, colour: bool = True) -> None:
        self._write, self._colour, self._session_id = write, colour, session_id
        self.transcript = Transcript(session_id)
        self._blocks, self._printed_some = Blocks(), False
        """Of the reply that is streaming."""
        self._last_call: str | None = None
        """The call that was printed last, if nothing has been printed since."""
        self._printed_open: dict[str, bool] = {}
        """The open calls that have been printed, and whether whole."""
        self._ended_children: dict[str, Transcript.Child] = {}
        """The background children that have ended."""
        self._child_activity: dict[str, str] = {}
        self._turn_usage = Usage()
        self._is_orphaned = False
        self.outlines_steps = True
        """Whether a workflow is printed with its latest steps."""
        self.context_tokens = 0
        """The size of the last request with its reply, or 0 if that is not known."""

    def say(self, text: str, style: str = "dim") -> None:
        self.print([Text(safe(text), style)])

    def print(self, lines: Iterable[Text]) -> None:
        self._last_call = None
        self._write(paint([Text("\n").join(lines)], colour=self._colour))

    def print_call(self, call_id: str, lines: Iterable[Text], *, whole: bool = True) -> None:
        """Print a call that is still open, as for an approval. Its result goes under it, if nothing comes between."""
        self.print(lines)
        self._last_call, self._printed_open[call_id] = call_id, whole

    def recap(self, timeline: Iterable[Event]) -> None:
        """Take in a session's past, and print the end of it."""
        for event in timeline:
            self.transcript.apply(event)
            self._count_tokens(event)
        entries = [entry for entry in self.transcript.entries if not getattr(entry, "parent", None)]
        prompts = [index for index, entry in enumerate(entries) if isinstance(entry, Transcript.Prompt)]
        first = max(prompts[-_RECAP_PROMPTS] if len(prompts) > _RECAP_PROMPTS else 0, len(entries) - _RECAP_ENTRIES)
        if first:
            self.say("… `pixir-py show` has the earlier messages.")
        wanted = {entry.id for entry in entries[first:]}
        for change in self.transcript.changes():
            if change.entry.id in wanted or (isinstance(change.entry, Transcript.Call) and not change.entry.result):
                self._change(change)

    def show(self, event: Event, changes: list[Transcript.Change]) -> None:
        """Print an update from `conversation.follow`, of the session or of a descendant."""
        if event.session_id != self._session_id:
            if event.type == "tool_started":
                self._child_activity[event.session_id] = call_title(event.tool, event.arguments).plain[2:]
            return
        was_orphaned, self._is_orphaned = self._is_orphaned, self.transcript.status == "orphaned"
        if was_orphaned and event.type == "turn_orphaned":  # It is announced again whenever the log grows.
            return
        was_edited = event.type == "review_decided" and event.edited_arguments is not None
        for change in changes:
            if was_edited and change.entry.id in self._printed_open:  # The call is shown anew, as it is now.
                self._last_call, self._printed_open[change.entry.id] = None, False
            self._change(change)
        usage = self._count_tokens(event)
        if event.type == "turn_ended" and usage.total_tokens:
            cost = "" if usage.cost is None else f" · ${usage.cost:.4f}"
            self.say(f"{usage.input_tokens:,} tokens in · {usage.output_tokens:,} out{cost}")

    def _count_tokens(self, event: Event) -> Usage:
        """Returns what the turn has used, up to and with this event."""
        if event.type == "assistant_message":
            self.context_tokens = event.usage.total_tokens or self.context_tokens
        elif event.type == "compacted":
            self.context_tokens = 0
        usage = self._turn_usage + getattr(event, "usage", Usage()) if event.turn else self._turn_usage
        self._turn_usage = Usage() if event.type == "turn_ended" else usage
        return usage

    def _change(self, change: Transcript.Change) -> None:
        if change.kind in ("added", "updated") and isinstance(change.entry, Transcript.Call):
            self._ended_children |= {x.id: x for x in change.entry.children if x.background and x.outcome}
        match change.kind, change.entry:
            case "added", Transcript.Prompt() as prompt:
                self._prompt(prompt)
            case "added", Transcript.Notice() as notice:
                is_routine = notice.topic in ("timer", "handoff", "summary")
                self.say(with_flags(notice.text), "dim" if is_routine else "yellow")
            case kind, Transcript.Reply(by_model=True) as reply:
                self._reply(change)
                if kind == "finished" and (hosted := hosted_lines(reply)):
                    self.say("\n".join(hosted))
                if kind == "finished" and (why := cut_short(reply.finish)):
                    self.say(why, "yellow")
            case "finished", Transcript.Call() as call if not call.parent or call.id in self._printed_open:
                self._finish(call)

    def _prompt(self, prompt: Transcript.Prompt) -> None:
        lines = safe(prompt.text).split("\n")
        child = self._ended_children.get(prompt.sender or "")
        if child and child.id in lines[0]:  # That line is for the model, which needs the ids.
            lines[0] = f"{one_line(child.agent)} has {'failed' if child.outcome == 'failed' else 'answered'}."
        if len(lines) > (most := _MESSAGE_LINES if prompt.source == "agent" else _PROMPT_LINES) + 1:
            lines[most:] = [f"… {count(len(lines) - most, 'more line')}"]
        mark, style = ("> ", "bold") if prompt.source == "user" else (f"({prompt.source}) ", "dim")
        names = [*(file.name for file in prompt.files), *("a picture" for _ in prompt.images)]
        self.print([Text(), Text(mark + "\n  ".join(lines), style), *(cut("  attached: ", name) for name in names)])

    def _finish(self, call: Transcript.Call) -> None:
        lines = [] if self._last_call == call.id else [call_title(call.tool, call.arguments)]
        lines += [] if self._printed_open.pop(call.id, False) else _replaced_lines(call)
        if any(child.background for child in call.children):  # The result is only advice to the model.
            self.print([*lines, cut("  └ ", "started in the background")])
        else:
            self.print([*lines, *self._steps(call), *self._children(call.children), *call_result(call)])

    def _steps(self, call: Transcript.Call) -> list[Text]:
        if call.parent or not self.outlines_steps or not (outline := self.transcript.outline(call)):
            return []
        earlier = outline.count - len(outline.latest)
        return [cut("  ├ ", f"… {count(earlier, 'earlier step')}")] * (earlier > 0) + [*map(step_line, outline.latest)]

    def _children(self, children: Sequence[Transcript.Child]) -> list[Text]:
        lines = []
        for child in sorted(children, key=lambda child: child.status == "ended")[:_PREVIEW_CHILDREN]:
            doing = {"running": self._child_activity.get(child.id, "working"), "ended": "finished"}
            task = f" ({excerpt(child.prompt, 40)})" if child.background else ""
            lines.append(cut("  ↳ ", f"{child.agent}{task}: {doing.get(child.status, child.status)}"))
        more = len(children) - len(lines)
        return lines + ([cut("  ↳ ", f"and {more} more")] if more else [])

    def _reply(self, change: Transcript.Change) -> None:
        if change.kind == "appended" and change.field == "text":
            self._block(self._blocks.add(change.text))
        elif change.kind == "finished" or (change.kind == "retracted" and change.field == "text"):
            rest, self._blocks = self._blocks.rest, Blocks()
            if change.kind == "finished":
                self._block(rest)
            elif self._printed_some:
                self.say("(That text was cut short, and is not part of the answer.)")
            self._printed_some = False

    def _block(self, text: str) -> None:
        if text.strip():
            self._write("\n" + paint_markdown(text, colour=self._colour))
            self._printed_some, self._last_call = True, None

    def background_lines(self) -> list[Text]:
        """The children that are at work in the background."""
        children = self.transcript.background
        return [Text("In the background (/stop ends it):", "dim"), *self._children(children)] if children else []

    def preview(self) -> str:
        """The last lines of the unfinished block, and the calls that are at work. Any thread may call this."""
        if (draft := self._blocks.rest[-20_000:]).strip():
            return "".join(paint_markdown(draft).splitlines(keepends=True)[-_PREVIEW_LINES:])
        active = [x for x in self.transcript.open_calls if x.status != "pending" and not (x.wait or x.parent)]
        lines: list[Text] = []
        for call in active[:_PREVIEW_CALLS]:
            lines += [] if self._last_call == call.id and not lines else [call_title(call.tool, call.arguments)]
            lines += self._children(call.children)
            lines += [*self._steps(call), *_progress(call)][-1 if len(active) > 1 else 0 :]
        if len(active) > _PREVIEW_CALLS:
            lines.append(cut("", f"… and {count(len(active) - _PREVIEW_CALLS, 'more call')}"))
        return paint(lines)


# `pixir-py watch`.


async def watch(args: Namespace) -> None:
    async with open_session(args) as session:
        renderer = Renderer(lambda text: print(text, end="", flush=True), session.id, colour=sys.stdout.isatty())
        renderer.outlines_steps, announced = False, set[str]()
        async with conversation.follow(session, renderer.transcript) as updates:
            async for event, changes in updates:
                if args.json:
                    print_json(event.to_json())
                    continue
                renderer.show(event, changes)
                for change in changes:
                    if change.kind in ("updated", "finished") and isinstance(change.entry, Transcript.Call):
                        _announce(renderer, change.entry, announced)
                if event.type == "turn_orphaned":
                    renderer.say(f"To go on: pixir-py resume {shlex.quote(session.id)}")


def _announce(renderer: Renderer, call: Transcript.Call, announced: set[str]) -> None:
    """With no lines to redraw, a call is printed when it starts or begins to wait, and a step when it ends."""
    for wait in call.waits:
        if f"{wait.kind} {wait.id}" not in announced:
            announced |= {f"{wait.kind} {wait.id}", wait.call_id}
            needs = "a decision" if wait.kind == "review" else "its result"
            lines = [*call_in_full(wait.tool, wait.arguments), whole("  ", f"waits for {needs}: {wait.id}", "yellow")]
            renderer.print_call(wait.call_id, lines)
    if call.parent:
        if call.id not in announced and (call.result or call.status == "sleeping"):
            renderer.print([step_line(call)])
    elif call.status == "running" and call.id not in announced:
        announced.add(call.id)
        renderer.print_call(call.id, [call_title(call.tool, call.arguments)], whole=False)

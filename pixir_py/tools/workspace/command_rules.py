"""Rules for shell commands. Only a plain subset of the shell is parsed, and any other syntax needs approval."""

import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from ...core.errors import InvalidOption
from ...core.policy import Verdict

_PIECE = re.compile(
    r"""(?P<space>[ \t]+|\\\n(?=[ \t])
        | (?<=[ \t])(?:[12]?>&[12]|[12&]?>[ ]?/dev/null)(?=[ \t\n;|&]))  # redirections that write no file
    | (?P<separator>&&|\|\||[;|&\n])
    | '(?P<single>[^']*)'
    | "(?P<double>[^"$`\\!]*)"
    | \\(?P<escaped>[^\n])
    | (?P<plain>[\w@%+=:,./^-]+)
    | (?P<expands>[*?~\[\]])
    | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")
# Programs and keywords that run another command, or change what a later command means.
_INDIRECT = frozenset(
    "alias bash builtin busybox case command coproc dash declare do doas elif else enable env eval exec export find "  # noqa: SIM905
    "for function hash if ionice nice nohup select set setsid sh source stdbuf sudo then time timeout trap typeset "
    "until watch while xargs zsh .".split()
)
# Programs whose first argument is a subcommand, and subcommands such as `run` that take a further command.
_WITH_SUBCOMMANDS = re.compile(
    r"apt|apt-get|aws|brew|bun|bundle|cargo|conda|deno|docker|dotnet|gcloud|gh|git|go|gradle|helm|just|kubectl|make|mvn"
    r"|node|npm|npx|perl|php|pip3?|pipx|pnpm|poetry|python[\d.]*|rake|ruby|systemctl|terraform|uv|uvx|yarn"
)
_NAMES_MORE = frozenset({"-m", "compose", "exec", "pip", "run", "x"})
_RUN_ALONE = frozenset({"gradle", "just", "make", "mvn", "rake"})
_DESTRUCTIVE = frozenset({"chmod", "chown", "dd", "kill", "mv", "rm", "shred", "truncate"})


class CommandRules:
    """Allow and deny lists of command prefixes. Called with the arguments of `bash`, it returns a verdict."""

    def __init__(self, allow: Sequence[str], deny: Sequence[str], *, unasked: bool = False) -> None:
        """With `unasked`, as in a sandbox, a command is allowed unless a `deny` rule does or might match it."""
        self._unasked = unasked
        # `tool:` rules are for askers.
        self._allow = [rule for rule in _prefixes(allow) if not rule[0].startswith("tool:")]
        self._deny = _prefixes(deny)
        if name := next((rule[0] for rule in self._deny if rule[0].startswith("tool:")), None):
            raise InvalidOption(f"A deny rule is the start of a shell command, so {name!r:.80} would deny nothing.")

    def __call__(self, arguments: dict[str, Any]) -> Verdict | None:
        parts, understood = _split(arguments["command"])
        verdicts = {self._judge(words, expands) for words, expands in parts}
        if "deny" in verdicts:
            return "deny"
        if arguments.get("outside_sandbox"):
            return None  # No rule allows it. The tool asks for a review, with its reason.
        if self._unasked:
            is_plain = understood and "ask" not in verdicts
            return "ask" if not is_plain and self._might_deny(arguments["command"], parts) else "allow"
        if not understood or "ask" in verdicts:
            return "ask"
        return "allow" if verdicts == {"allow"} else "ask" if self._allow else None

    def _judge(self, words: list[str], expands: int) -> Verdict | None:
        """The verdict on one simple command. `expands` is the index of the first word that the shell may expand."""
        if self._denies(words):
            return "deny"
        indirect = _is_indirect(words)
        if indirect and any(self._denies(words[start : start + 32]) for start in range(1, len(words))):
            return "deny"
        if self._wildcard_might_match(words, expands):
            return "ask"
        if any(len(rule) <= expands and words[: len(rule)] == rule for rule in self._allow):
            return "allow"
        return "ask" if indirect or expands == 0 else None

    def _wildcard_might_match(self, words: list[str], expands: int) -> bool:
        return any(expands < len(rule) and rule[:expands] in _spellings(words, expands) for rule in self._deny)

    def _might_deny(self, command: str, parts: list[tuple[list[str], int]]) -> bool:
        """Whether the words of a `deny` rule are anywhere in the command, or a wildcard could stand for them."""
        found = set(re.findall(r"[\w.-]+", command))
        mentioned = any(found.issuperset(re.findall(r"[\w.-]+", " ".join(rule))) for rule in self._deny)
        return mentioned or any(self._wildcard_might_match(*part) for part in parts if part[0][0] not in ("[", "[["))

    def _denies(self, words: list[str]) -> bool:
        return any(rule in _spellings(words, len(rule)) for rule in self._deny)


def missing_prefixes(command: str, granted: Sequence[str], deny: Sequence[str]) -> list[str] | None:
    """The prefixes that would allow the command, beyond those granted. `None` if it is not plain enough for any."""
    parts, understood = _split(command)
    if not parts or not understood:
        return None
    rules, missing = CommandRules(granted, deny), []
    for words, expands in parts:
        if rules._wildcard_might_match(words, expands):
            return None
        if rules._judge(words, expands) != "allow":
            if (prefix := _prefix_of(words)) is None or len(prefix) > expands:
                return None
            missing.append(shlex.join(prefix))
    return list(dict.fromkeys(missing))


def _prefix_of(words: list[str], depth: int = 0) -> list[str] | None:
    """The prefix to offer as a rule: the program and its subcommand, or the whole command if less would be unsafe.

    `None` if even the whole command would be unsafe, since a rule allows any words after its prefix.
    """
    if not words or _is_indirect(words) or depth > 4:
        return None
    program = words[0].rpartition("/")[2]
    if program in _DESTRUCTIVE or program.startswith("-"):
        return words
    if not _WITH_SUBCOMMANDS.fullmatch(program):
        return words[:1]
    if len(words) == 1:
        return words if program in _RUN_ALONE else None
    if words[1] in _NAMES_MORE:
        return (rest := _prefix_of(words[2:], depth + 1)) and words[:2] + rest
    return words if words[1].startswith("-") else words[:2]


def _is_indirect(words: list[str]) -> bool:
    return bool(_ASSIGNMENT.match(words[0])) or words[0].rpartition("/")[2] in _INDIRECT


def _spellings(words: list[str], count: int) -> tuple[list[str], list[str]]:
    """The first words as they are, and without the program's folder."""
    return words[:count], [words[0].rpartition("/")[2], *words[1:count]][:count]


def is_string_list(value: object) -> bool:
    """Whether it is a collection of strings. An iterator is none, since it would serve only the first command."""
    return isinstance(value, Collection) and not isinstance(value, str) and all(isinstance(x, str) for x in value)


def _prefixes(rules: Sequence[str]) -> list[list[str]]:
    with suppress(ValueError):  # a quote that is not closed
        if is_string_list(rules) and all(prefixes := [shlex.split(rule) for rule in rules]):
            return prefixes
    raise InvalidOption('Rules must be a list of command prefixes, such as ["git status", "ls"].')


def _split(command: str) -> tuple[list[tuple[list[str], int]], bool]:
    """Each simple command's words and the index of its first wildcard, and whether all the syntax was understood."""
    parts: list[tuple[list[str], int]] = []
    words: list[str] = []
    word: list[str] | None = None
    expands, understood = None, True
    for piece in _PIECE.finditer(command + "\n"):
        kind = piece.lastgroup or "other"
        if kind in ("space", "separator", "other"):
            words += [] if word is None else ["".join(word)]
            word = None
            understood &= kind != "other"
            if kind != "space" and words:
                parts.append((words, len(words) if expands is None else expands))
                words, expands = [], None
            continue
        word = [] if word is None else word
        word.append(piece[kind])
        if kind == "expands" and expands is None:
            expands = len(words)
    return parts, understood

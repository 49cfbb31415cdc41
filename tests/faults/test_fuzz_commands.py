import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import note

from pixir_py.tools.workspace.command_rules import CommandRules
from tests.faults.fuzzing import fuzz

BASH = shutil.which("bash")
ALLOW, DENY = ["look", "vcs status"], ["wipe", "vcs push"]
COMMANDS = ["look", "look x", "vcs status", "vcs status -s", "wipe x", "vcs push", "other", "bin/vcs push", "bin/wipe"]
JOINTS = [";", " ; ", "&&", "||", "|", "|&", " & ", "\n", " ", " "]
ODD = [
    *" \t\n\r\x0b\x0c\xa0\u2028;&|'\"\\`$(){}[]<>*?~#!=%^-:,@é",
    *("\\\n", "\\\n ", "''", '""', "$'", "$(", "<(", "<<", "${X:-", "$X", "$IFS", "X=1 ", "X+=", "X[", "]=1 ", "[a-z]"),
    *("time ", "if ", "then ", "; fi", "eval ", "exec ", "command ", "coproc ", "! ", "[[ ", " ]]", "-- "),
]


@pytest.fixture(autouse=True)
def stand_ins(isolated):
    """The only programs on the PATH. Each notes its words and does nothing else. The files give globs a match."""
    Path("bin").mkdir()
    for name in "look", "vcs", "wipe", "other":
        Path("bin", name).write_text(f'#!/bin/sh\nprintf "%s\\037%s\\036" {name} "$1" >&2\n')
        Path("bin", name).chmod(0o700)
    for name in "wipe", "push", "status":
        Path(name).touch()


def command(rng):
    text = rng.choice(COMMANDS)
    for _ in range(rng.randint(0, 2)):
        text += rng.choice(JOINTS) + rng.choice(COMMANDS)
    for _ in range(rng.randint(1, 3)):
        start = rng.choice([0, len(text), rng.randint(0, len(text)), rng.randint(0, len(text))])
        stop, quote = rng.randint(start, len(text)), rng.choice("'\"")
        quoted = text[:start] + quote + text[start:stop] + quote + text[stop:]
        text = quoted if rng.random() < 0.3 else text[:start] + rng.choice(ODD) + text[start + rng.randint(0, 1) :]
    return text


def run_one_judged(rng, rules, verdict):
    """What bash ran, as names and first arguments, and its own complaints."""
    text = next(text for text in iter(lambda: command(rng), None) if rules({"command": text}) == verdict)
    note(repr(text))
    before = sorted(Path().rglob("*"))
    done = subprocess.run(
        [BASH, "-c", "--", text],
        env={"PATH": str(Path("bin").resolve()), "HOME": str(Path.cwd())},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
    )
    assert sorted(Path().rglob("*")) == before
    records = [record.split(b"\037") for record in done.stderr.split(b"\036")[:-1]]
    return {(name.split()[-1].decode(), first) for name, first in records}, done.stderr


@fuzz(15, 2000)
def test_a_command_that_is_allowed_runs_only_what_a_rule_allows(rng):
    ran, complaints = run_one_judged(rng, CommandRules(ALLOW, DENY), "allow")
    assert all(name == "look" or (name, first) == ("vcs", b"status") for name, first in ran)
    assert b"not found" not in complaints and (ran or b"syntax error" in complaints)


@fuzz(15, 2000)
def test_a_command_that_deny_rules_pass_runs_nothing_that_they_name(rng):
    ran, _ = run_one_judged(rng, CommandRules([], DENY), None)
    assert not any(name == "wipe" or (name, first) == ("vcs", b"push") for name, first in ran)


@pytest.mark.parametrize("piece", ["'", '"$', "a[", "X=1 ", "look;", "\\"])
def test_a_very_long_command_is_judged(piece):
    assert CommandRules(ALLOW, DENY)({"command": piece * 5_000 + "\nwipe x"}) == "deny"

import re

import pytest

from tests import postgres
from tests.support import ROOT, python

pytestmark = pytest.mark.slow


async def chaos(*args):
    postgres.program("initdb")
    return await python("-m", "tests.chaos", "--seed=1", "--seconds=1", "--lease=1", *args, cwd=ROOT)


async def test_every_rule_holds_through_each_kind_of_fault():
    code, printed, errors = await chaos("--clients=4")
    assert (code, errors) == (0, ""), printed
    assert all(f"'{fault}': 1" in printed for fault in ("kill", "freeze", "cut", "crash"))
    assert re.search(r"turns: .*'done': [1-9]", printed)
    counts = "tool runs", "children", "timers fired", "reviews decided", "results given or expired"
    for count in *counts, "steps", "messages", "posts":
        assert re.search(f"{count}: [1-9]", printed)


async def test_the_checker_catches_a_run_with_the_fence_off():
    crowded = "--sessions=2", "--clients=8", "--faults", "cut", "cut", "--settle=1"
    code, printed, _ = await chaos("--no-fence", *crowded)
    assert code == 1 and re.search("BROKEN: (an acknowledged prompt is lost|a subscriber saw an event that)", printed)

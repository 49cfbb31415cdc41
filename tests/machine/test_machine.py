import os
import random
import time
from collections import Counter

import pytest

from .machine import Machine, explore

SOAK = os.environ.get("SOAK") == "1"


@pytest.mark.parametrize("batch", range(3))
def test_the_promises_hold(batch):
    explore(Machine, batch, steps=25)


@pytest.mark.skipif(not SOAK, reason="it takes four minutes: set SOAK=1")
def test_the_promises_hold_for_long(capsys):
    made = Counter()

    class Counting(Machine):
        def teardown(self):
            if self.world:
                made.update(examples=1, steps=self.steps, events=len(self.world.disk.entries))
            super().teardown()

    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        print("batch", batch := random.SystemRandom().randrange(10**9))
        explore(Counting, batch, steps=50, shrink=False)  # shrinking takes minutes: replay the batch for that
        capsys.readouterr()
    with capsys.disabled():
        print("", *(f"{count:,} {name}" for name, count in made.items()), sep="\n")


def test_a_batch_goes_the_same_way_twice():
    def logs():
        found = []

        class Keeping(Machine):
            def teardown(self):
                super().teardown()
                found.extend(entry.event for entry in self.world.disk.entries)

        explore(Keeping, 0, shrink=False, steps=5)
        return found

    first = logs()
    assert len(first) > 100 and logs() == first

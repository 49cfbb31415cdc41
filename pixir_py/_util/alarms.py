"""One timer for a whole runtime.

Sessions and waiters park many times a turn, each time with a deadline that is almost never
reached. A cancel scope for each costs more than the parking does; an alarm that is only ever
moved earlier costs a comparison.
"""

import heapq
import itertools
import math
from collections.abc import Callable

import trio

_FEW = 64
"""A heap of this size is not worth clearing of the alarms that were moved or closed."""


class Alarms:
    """A timer queue: one task sleeps until the earliest deadline among all the alarms."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Alarm]] = []
        self._order = itertools.count()
        self._sleep = trio.CancelScope()
        self._tidy_at = _FEW

    def _add(self, alarm: "Alarm") -> None:
        if len(self._heap) >= self._tidy_at:
            self._heap = sorted(entry for entry in self._heap if entry[0] == entry[2].when)
            self._tidy_at = max(_FEW, 2 * len(self._heap))
        heapq.heappush(self._heap, (alarm.when, next(self._order), alarm))
        if alarm.when < self._sleep.deadline:
            self._sleep.deadline = alarm.when

    async def serve(self) -> None:
        while True:
            with trio.move_on_at(self._heap[0][0] if self._heap else math.inf) as self._sleep:
                await trio.sleep_forever()
            now = trio.current_time()
            while self._heap and self._heap[0][0] <= now:
                when, _, alarm = heapq.heappop(self._heap)
                if when == alarm.when and alarm.ring:
                    alarm.when = math.inf
                    alarm.ring()


class Alarm:
    """A reusable timer that calls `ring`.

    Its deadline only moves earlier, so it may ring too soon. The callee must check the clock and set it again.
    """

    def __init__(self, alarms: Alarms, ring: Callable[[], object]) -> None:
        self._alarms = alarms
        self.ring: Callable[[], object] | None = ring
        self.when = math.inf

    def ring_by(self, deadline: float) -> None:
        if deadline < self.when:
            self.when = deadline
            self._alarms._add(self)

    def close(self) -> None:
        self.when, self.ring = -math.inf, None

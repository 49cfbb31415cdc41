"""What workers know of each other: who is alive, what the others have changed, and their messages.

A worker is alive while it has a row in `workers`, which it renews on the database's clock. Notifications report
changes quickly, and polling finds those that they miss.
"""

import hashlib
import logging
import math
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping

import trio

from ..._util import jsonio
from ...core.errors import StoreError
from ..keys import key_of, unescape
from .link import Link

logger = logging.getLogger("pixir_py")

POLL_SECONDS = 0.25
_GATHER_SECONDS = 0.02
_PAYLOAD_BYTES = 7_900
_MANY = 10_000
_ALERT_SECONDS = 3
_DELETIONS_SECONDS = 60
"""How long the id of a deleted session is kept, for others' polls to find."""

# $4 is the time of this worker's last heartbeat, and $5 the start of its unbroken run of heartbeats.
# For a new worker, that run counts from the server's start. The last column says whether a turn runs anywhere, or an
# entry is due by the time $6.
_HEARTBEAT = f"""WITH clock AS (
    SELECT now, CASE WHEN $4::float8 = 0 THEN extract(epoch FROM pg_postmaster_start_time())::float8
        WHEN now - $4 > $2::float8 / 2 THEN now ELSE $5::float8 END AS since
    FROM (SELECT extract(epoch FROM now())::float8 AS now) x
), renewed AS (
    INSERT INTO {{t}}workers VALUES ($1, now() + $2 * interval '1 second', $3)
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, resumes = excluded.resumes RETURNING id
), lapsed AS (
    DELETE FROM {{t}}workers WHERE id IN (
        SELECT id FROM {{t}}workers WHERE expires < now() AND id <> (SELECT id FROM renewed)
        AND (SELECT now - since >= $2 FROM clock) FOR UPDATE SKIP LOCKED)
), forgotten AS (
    DELETE FROM {{t}}deletions WHERE (xact, n) IN (
        SELECT xact, n FROM {{t}}deletions WHERE at < now() - interval '{_DELETIONS_SECONDS} seconds'
        FOR UPDATE SKIP LOCKED)
) SELECT now, since, (SELECT min(due) FROM {{t}}entries) <= $6::float8
    OR (SELECT min(created) FROM {{t}}sessions WHERE status = 'running') IS NOT NULL FROM clock"""


class Alertness:
    """Spares an idle worker its sweeps. They run for a while after any sign of work.

    A notification is such a sign at once. Should it be lost, the next heartbeat finds the work.
    """

    def __init__(self) -> None:
        self._until, self._sweeper = -math.inf, trio.lowlevel.ParkingLot()

    def raise_for(self, seconds: float = _ALERT_SECONDS) -> None:
        self._until = max(self._until, trio.current_time() + seconds)
        if self._sweeper:
            self._sweeper.unpark_all()

    async def wait(self) -> None:
        await trio.lowlevel.checkpoint()
        if trio.current_time() > self._until:
            await self._sweeper.park()


class Lease:
    """One worker's row in `workers`, and the heartbeat that renews it.

    A worker removes expired rows, but only after its own heartbeats have succeeded for a whole lease.
    So after a database outage every worker has time to reconnect, and no turn is taken over.
    """

    def __init__(self, link: Link, worker: str, seconds: float, alertness: Alertness) -> None:
        self._link, self._worker, self._seconds, self._alertness = link, worker, seconds, alertness
        if seconds > 10:  # its heartbeats are too rare to find a due time within a second
            alertness.raise_for(math.inf)
        self._resumes: list[str] = []
        self._last = self._since = 0.0

    async def renew(self) -> None:
        values = self._worker, self._seconds, self._resumes, self._last, self._since, time.time() + _ALERT_SECONDS
        ((last, since, has_work),) = await self._link.run(_HEARTBEAT, *values)
        self._last, self._since = float(last), float(since)
        if has_work == b"t":
            self._alertness.raise_for()

    async def keep(self) -> None:
        failing = False
        while True:
            await trio.sleep(self._seconds / 10)
            try:
                await self.renew()
                failing = False
            except StoreError as error:
                if not failing:
                    logger.warning("This worker's heartbeat is failing: %s", error)
                failing = True

    async def end(self) -> None:
        await self._link.run("DELETE FROM {t}workers WHERE id = $1", self._worker)

    async def offer(self, agents: Collection[str]) -> None:
        self._resumes = [key_of(agent) for agent in agents]
        await self._link.retry(self.renew, repeatable=True)


class Signals:
    """One worker's NOTIFY and LISTEN: which sessions have changed, and the runtime's messages. Any may be lost.

    NOTIFY takes a lock on the whole database at commit, so it stays out of commits, and a worker sends few.
    """

    def __init__(self, sending: Link, listening: Link, channel: str, worker: str) -> None:
        self._sending, self._listening, self._channel, self._worker = sending, listening, channel, worker
        self._changed: set[str] = set()
        self._sender, self._receiver = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self._inbox: deque[bytes] = deque(maxlen=_MANY)
        self._hints: set[str] | None = set()
        self.hinted, self.alertness = trio.Event(), Alertness()

    def _channel_of(self, worker: str) -> str:
        return f"{self._channel}_{hashlib.sha256(worker.encode()).hexdigest()[:16]}"

    def announce(self, ids: Iterable[str]) -> None:
        self._changed.update(ids)
        self._sender.unpark()
        self.alertness.raise_for()

    async def announce_leaving(self) -> None:
        await self._notify({self._channel: jsonio.dumps([self._worker, None])})

    async def post(self, messages: Mapping[str, bytes]) -> None:
        await self._notify({self._channel_of(worker): message for worker, message in messages.items()})

    async def _notify(self, messages: dict[str, bytes]) -> None:
        """A long message goes in pieces. They arrive together and in order, and PostgreSQL drops identical ones."""
        rows = []
        for channel, message in messages.items():
            text, size = message.decode(), _PAYLOAD_BYTES if message.isascii() else _PAYLOAD_BYTES // 4
            rows += [[channel, f"{at} {len(text)} {text[at : at + size]}"] for at in range(0, len(text), size)]
        await self._sending.run("SELECT count(pg_notify(x ->> 0, x ->> 1)) FROM json_array_elements($1) x", rows)

    async def keep_announcing(self) -> None:
        while True:
            while not self._changed:
                await self._sender.park()
            changed, self._changed = self._changed, set()
            try:
                await self._notify({self._channel: jsonio.dumps([self._worker, list(changed)])})
            except StoreError as error:
                logger.debug("A hint was lost: %s", error)
            await trio.sleep(_GATHER_SECONDS)

    async def keep_listening(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        while True:
            try:
                try:
                    # A LISTEN there would bring us nothing, and stay on the pooler's connection after we have gone.
                    if await self._listening.is_pooled(self._sending):
                        logger.info(
                            "Behind a pooler, workers poll. To be notified at once, set `listen` in the store's URL."
                        )
                        self._listening.close()
                        self.alertness.raise_for(math.inf)
                        return
                    await self._listening.run(f"LISTEN {self._channel}; LISTEN {self._channel_of(self._worker)}")
                finally:
                    task_status.started()
                    task_status = trio.TASK_STATUS_IGNORED
                await self._listen()
            except StoreError as error:
                logger.debug("Not listening for hints: %s", error)
                self.alertness.raise_for()
            await trio.sleep(1)

    async def _listen(self) -> None:
        pieces: list[str] = []
        while True:
            for notification in await self._listening.notifications():
                try:
                    at, length, piece = notification.extra.decode().split(" ", 2)
                    pieces = [piece] if at == "0" else [*pieces, piece]
                    if int(at) + len(piece) == int(length):
                        self._deliver(notification.relname.decode(), "".join(pieces).encode())
                        pieces = []
                except (ValueError, TypeError):
                    logger.debug("A notification was not ours.", exc_info=True)

    def _deliver(self, channel: str, message: bytes) -> None:
        if channel == self._channel_of(self._worker):
            self._inbox.append(message)
            self._receiver.unpark()
        if channel != self._channel:  # a pooler may pass on another worker's message
            return
        sender, ids = jsonio.loads(message)
        if sender != self._worker:
            if ids is None or self._hints is None or len(self._hints) > _MANY:
                self._hints = None
            else:
                self._hints.update(map(str, ids))
            self.hinted.set()
            self.alertness.raise_for()

    def take_hints(self) -> set[str] | None:
        hints, self._hints, self.hinted = self._hints, set(), trio.Event()
        return hints

    async def receive(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while not self._inbox:
            await self._receiver.park()
        return self._inbox.popleft()


# Each row holds the id of the transaction that wrote it. A row is new if that transaction had not ended
# at the snapshot $2, so the order in which transactions commit does not matter.
POLL = f"""SELECT pg_current_snapshot(), to_json(ARRAY(SELECT id FROM {{t}}workers)), to_json(ARRAY(
    SELECT id FROM (
        SELECT pg_snapshot_xmax($2), pg_snapshot_xmax(pg_current_snapshot())
        UNION ALL SELECT x, x FROM pg_snapshot_xip($2) x
    ) AS new(low, high), LATERAL (
        (SELECT id, writer FROM {{t}}sessions WHERE xact BETWEEN low AND high ORDER BY xact)
        UNION ALL SELECT id, writer FROM {{t}}deletions WHERE xact BETWEEN low AND high
    ) changed WHERE writer <> $1 LIMIT {_MANY}))"""


class Changes:
    """Tracks which sessions other workers have written since the last call of `wait`."""

    def __init__(self, link: Link, signals: Signals, worker: str) -> None:
        self._link, self._signals, self._worker = link, signals, worker
        self._snapshot, self._workers, self._polled = b"", set[str](), 0.0

    async def begin(self) -> None:
        self._polled = trio.current_time()
        sql = "SELECT pg_current_snapshot(), to_json(ARRAY(SELECT id FROM {t}workers))"
        ((self._snapshot, workers),) = await self._link.ask(sql)
        self._workers = set(jsonio.loads(workers))

    async def wait(self) -> Collection[str] | None:
        with trio.move_on_at(self._polled + POLL_SECONDS):
            await self._signals.hinted.wait()
        due = trio.current_time() >= self._polled + POLL_SECONDS
        polled = await self._poll() if due else []
        hints = self._signals.take_hints()
        return None if hints is None or polled is None else [unescape(id) for id in hints.union(polled)]

    async def _poll(self) -> list[str] | None:
        began = trio.current_time()
        if began - self._polled > _DELETIONS_SECONDS / 2:
            await self.begin()
            return None
        ((snapshot, living, changed),) = await self._link.ask(POLL, self._worker, self._snapshot)
        workers, ids = set(jsonio.loads(living)), list(jsonio.loads(changed))
        rewound = _horizon(snapshot) < _horizon(self._snapshot)  # a replica that was behind has become the primary
        unsure = rewound or len(ids) == _MANY or not self._workers <= workers
        unsure |= trio.current_time() - self._polled > _DELETIONS_SECONDS
        self._snapshot, self._workers, self._polled = snapshot, workers, began
        return None if unsure else ids


def _horizon(snapshot: bytes) -> int:
    return int(snapshot.split(b":")[1])

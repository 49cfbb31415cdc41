"""Group commit: the commits that arrive during one statement are sent together in the next."""

import base64
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict

from ..._util import jsonio
from ...core.errors import StoreError
from ..batcher import Batcher
from ..keys import escape, key_of, unescape
from ..protocol import Append, Commit, Conflict
from ..sql import spending
from ..sql.tables import entry_key, entry_text, memory_row, session_row
from .link import Link, Refused
from .workers import Signals

_STATEMENT_BYTES = 8_000_000
_COMMIT = "SELECT deleted, {t}durable() FROM {t}commit_batch($1, $2, $3) AS deleted"
_LOCK_TIMEOUT, _DUPLICATE_KEY = "55P03", "23505"


class _Encoded(NamedTuple):
    """A commit as the function `commit_batch` takes it."""

    keys: list[str]
    """Of the sessions whose trees it must lock."""
    json: bytes
    appended: list[str]


class Writer:
    """Runs one worker's commits, and announces the sessions that they changed."""

    def __init__(self, link: Link, worker: str, signals: Signals) -> None:
        self._link, self._worker, self._signals = link, worker, signals
        self.batcher: Batcher[_Encoded] = Batcher(self._run)

    async def commit(self, commit: Commit) -> list[str]:
        encoded = _encode(commit, self._worker)
        repeatable = not (commit.appends or commit.acks or commit.puts or commit.spending)
        return list(await self._link.retry(lambda: self.batcher.submit(encoded), repeatable=repeatable))

    async def _run(self, batch: list[_Encoded]) -> list[object]:
        """In the order of their keys, so that two workers which create the same sessions do not deadlock."""
        order = sorted(range(len(batch)), key=lambda n: batch[n].keys[:1])
        answers = [answer for part in _parts([batch[n] for n in order]) for answer in await self._send(part)]
        return [answer for _, answer in sorted(zip(order, answers, strict=True))]

    async def _send(self, commits: list[_Encoded], *, is_repeat: bool = False) -> list[object]:
        keys, batch = [key for commit in commits for key in commit.keys], b",".join(x.json for x in commits)
        try:
            rows = await self._link.run(_COMMIT, self._worker, keys, b"[%b]" % batch)
        except StoreError as error:
            state = error.state if isinstance(error, Refused) else None
            if state and state != _LOCK_TIMEOUT and (half := len(commits) // 2):
                # One bad commit must not fail its neighbours.
                return await self._send(commits[:half]) + await self._send(commits[half:])
            if state == _DUPLICATE_KEY and not is_repeat:  # another worker has just taken the id: now that will show
                return await self._send(commits, is_repeat=True)
            return [error] * len(commits)
        answers: list[object] = []
        for commit, (deleted, _) in zip(commits, rows, strict=True):
            if deleted is None:
                answers.append(Conflict())
            else:
                self._signals.announce([*commit.appended, *(ids := jsonio.loads(deleted))])
                answers.append(list(map(unescape, ids)))
        return answers


def _parts(batch: list[_Encoded]) -> Iterator[list[_Encoded]]:
    start = size = 0
    for end, commit in enumerate(batch, 1):
        size += len(commit.json)
        if size > _STATEMENT_BYTES or end == len(batch):
            yield batch[start:end]
            start, size = end, 0


def _encode(commit: Commit, worker: str) -> _Encoded:
    def end(session_id: str, log: str | None, seq: int, *, may_be_free: bool) -> dict[str, object]:
        return {"key": key_of(session_id), "log": log, "seq": seq, "may_be_free": may_be_free}

    ends = [end(x.info.id, None if x.creates else x.info.log, x.after, may_be_free=x.creates) for x in commit.appends]
    ends += [end(x.session_id, x.only_if.log, x.only_if.seq, may_be_free=True) for x in commit.deletions if x.only_if]
    parts = {
        "ends": ends,
        "acks": list(map(entry_key, commit.acks)),
        "appends": list(map(_append_fields, commit.appends)),
        "drops": list(map(entry_key, (*commit.acks, *commit.drops))),
        "puts": [[*entry_key(entry.id), entry.due, entry_text(entry)] for entry in commit.puts],
        "memories": list(map(memory_row, commit.memories)),
        "spending": [dict(zip(spending.COLUMNS, x, strict=True)) for x in spending.rows_of(commit.spending, worker)],
        "deletions": [key_of(deletion.session_id) for deletion in commit.deletions],
    }
    ids = [id for x in commit.appends for id in (x.info.id, x.info.root) if id is not None]
    ids += [id for id, _, _ in (*commit.acks, *commit.drops)]
    ids += [x.session_id for x in commit.puts] + [x.session_id for x in commit.deletions]
    data = jsonio.dumps({name: part for name, part in parts.items() if part})
    return _Encoded(list(map(key_of, dict.fromkeys(ids))), data, [escape(x.info.id) for x in commit.appends])


def _append_fields(append: Append) -> dict[str, object]:
    return asdict(session_row(append.info)) | {
        "creates": append.creates,
        "replaces": append.replace,
        "after": append.after,
        "records": [record.decode() for record in append.records],
        "blobs": {id: base64.b64encode(data).decode() for id, data in append.blobs.items()},
    }

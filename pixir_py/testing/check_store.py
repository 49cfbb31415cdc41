"""The rules of the store protocol, as checks to run on any store."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import date
from functools import partial
from typing import Any, get_args

import trio
from attrs import evolve
from msgspec.structs import replace

from .._util.concurrency import for_each
from ..core.messages import Usage
from ..core.records import Entry, EntryKind, Memory, SessionInfo, Spending, Timer, Wait
from ..core.spending import EVERY_GROUPING, sum_spending
from ..stores.protocol import (
    Append,
    Commit,
    Conflict,
    Connection,
    Deletion,
    IndexEntry,
    Query,
    Span,
    Store,
    encode,
)

Check = Callable[..., Awaitable[None]]
"""It takes the `store`, or else connections to it, of workers that are named as its parameters are."""

_CHECKS: list[Check] = []
_ALIKE = ["a:b", "a_b", "a/b", "A_B", "a\\b", "a\0b", "a\0c", "\ud800", "\udc00"]
_AWKWARD = [*_ALIKE, "../x", "CON", " ", "%", "x" * 512, "é" * 512]
_NOTICE_SECONDS = 10


async def check_store(make_store: Callable[[], Store]) -> None:
    """Raise `AssertionError`, naming the rule, if a store breaks one. Each `make_store()` must be empty."""
    for check in _CHECKS:
        try:
            async with AsyncExitStack() as opened:
                store, names = make_store(), inspect.signature(check).parameters
                await check(
                    *[store if x == "store" else await opened.enter_async_context(store.connect(x)) for x in names]
                )
        except Exception as error:
            raise AssertionError(f"The store breaks a rule: {check.__doc__} ({error!r})") from error


def _check(function: Check) -> Check:
    _CHECKS.append(function)
    return function


def _same(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"expected {wanted!r:.300}, found {found!r:.300}")


def _info(id: str = "s", seq: int = 1, **fields: Any) -> SessionInfo:
    log = f"{hash(id) % 2**64:016x}"
    defaults: dict[str, Any] = {"agent": "a", "status": "new", "created": 1.5, "updated": 2.5, "log": log}
    return SessionInfo(id=id, seq=seq, **defaults | fields)


def _records(*numbers: int) -> list[bytes]:
    return [f'{{"seq":{number},"text":"é\u2028\x85\\u0000\\ud800"}}'.encode() for number in numbers]


def _new(id: str = "s", **fields: Any) -> Append:
    return Append(_info(id, **fields), _records(1))


def _child(id: str, parent: str, root: str = "s", **fields: Any) -> Append:
    return _new(id, spawned_by=parent, root=root, **fields)


def _memory(id: str, created: float = 1.0, **fields: Any) -> Memory:
    return Memory(
        **{"agent": "a", "namespace": "n", "session_id": "s", **fields}, id=id, text="\ud800", created=created
    )


async def _append(connection: Connection, info: SessionInfo, records: list[bytes], **options: Any) -> None:
    await connection.commit(Commit(appends=[Append(info, records, **options)]))


async def _delete(connection: Connection, id: str = "s", only_if: SessionInfo | None = None) -> list[str]:
    return await connection.commit(Commit(deletions=[Deletion(id, only_if)]))


async def _fits(commit: Awaitable[object]) -> bool:
    try:
        await commit
    except Conflict:
        return False
    return True


async def _race(attempts: Sequence[Callable[[], Awaitable[object]]]) -> list[int]:
    """Run commits at once, and give the numbers of those that met no conflict."""
    winners = []

    async def run(number: int) -> None:
        if await _fits(attempts[number]()):
            winners.append(number)

    await for_each(range(len(attempts)), run, at_once=len(attempts))
    return winners


async def _entries(connection: Connection, id: str | None = None) -> list[Entry]:
    return await connection.entries(get_args(EntryKind), id)


async def _due(connection: Connection, now: float, agents: list[str] | None = None) -> dict[str, int]:
    return {due.info.id: due.entries for due in await connection.due(now, agents, orphans=True)}


async def _whole(connection: Connection, id: str = "s", after: int = 0) -> list[bytes] | None:
    records: list[bytes] = []
    while page := await connection.read(id, after + len(records), 1000):
        if not page.records:
            return records
        records += page.records
        _same(after + len(records) <= page.info.seq, True)
    return None


async def _stored_info(connection: Connection, id: str = "s") -> SessionInfo | None:
    page = await connection.read(id, 0, 0)
    return page.info if page else None


async def _ids(connection: Connection, **conditions: Any) -> list[str]:
    return [info.id for info in await connection.list_sessions(Query(**conditions))]


@_check
async def _reads_back(store: Store) -> None:
    """Records and infos come back as they were appended, to a later connection too."""
    metadata = {"k": ["\ud800\0", 1.5, None, 10**30]}
    info = _info(seq=3, metadata=metadata, usage=Usage(1, 2), namespace="n", title="T", retry_at=1.25)
    async with store.connect("one") as connection:
        _same((await connection.read("s", 0, 10), await connection.commit(Commit())), (None, []))
        await _append(connection, _info(), _records(1))
        await _append(connection, info, _records(2, 3))
    async with store.connect("two") as connection:
        _same(await _whole(connection), _records(1, 2, 3))
        _same(await _stored_info(connection), info)
        _same(await connection.list_sessions(Query()), [info])
        _same((await connection.survey(), await connection.scavenge("s")), ({"s": None}, _records(1, 2, 3)))
        _same([connection.ends_at("s", info.log, 2), connection.ends_at("s", "0" * 16, 3)], [False, False])


@_check
async def _pages(connection: Connection) -> None:
    """A read starts after its cursor, and gives no more than its limit."""
    await _append(connection, _info(seq=300), _records(*range(1, 301)))
    for after, limit, wanted in (0, 0, ()), (0, 1, (1,)), (9, 1, (10,)), (300, 5, ()), (999, 5, ()):
        page = await connection.read("s", after, limit)
        _same(page and (list(page.records), page.info.seq), (_records(*wanted), 300))
    _same(await _whole(connection, after=7), _records(*range(8, 301)))


@_check
async def _fences(one: Connection, two: Connection) -> None:
    """An append is stored only at the end of its own log, and one that is refused changes nothing."""
    _same(await _fits(_append(one, _info(seq=2), _records(2))), False)
    _same(await _whole(one), None)
    await _append(one, _info(seq=2), _records(1, 2))
    for info, records in [
        (_info(), _records(9)),
        (_info(log="0" * 16), _records(9)),
        (_info(seq=2), _records(9)),
        (_info(seq=3), _records(8, 9)),
        (_info(seq=4), _records(9)),
        (_info(seq=3, log="0" * 16), _records(9)),
    ]:
        _same(await _fits(_append(two, replace(info, status="error"), records)), False)
    _same((await _whole(two), await _stored_info(two)), (_records(1, 2), _info(seq=2)))
    await _append(two, _info(seq=3), _records(3))
    _same(await _fits(_append(one, _info(seq=3), _records(9))), False)


@_check
async def _races(one: Connection, two: Connection) -> None:
    """Of the appends that race for one place, exactly one is stored, whole."""
    marks: list[int] = []
    for seq in range(2, 12, 2):
        marks += await _race([partial(_append, (one, two)[n % 2], _info(seq=seq), _records(n, n)) for n in range(10)])
        _same(len(marks), seq // 2)
    _same(await _whole(one), _records(*(mark for mark in marks for _ in "ab")))


@_check
async def _all_or_nothing(one: Connection) -> None:
    """A commit with any part that does not fit writes none of its parts, and one that fits writes all."""
    mail, timer = Entry("s", "mail", "m"), Entry("s", "outbox", "o")
    appends = [Append(_info(seq=2), _records(2), {"b1": b"x"}), _child("c", "s")]
    parts: dict[str, Any] = {
        "appends": appends,
        "acks": [mail.id],
        "drops": [timer.id],
        "puts": [posted := Entry("c", "mail", "m")],
        "memories": [memory := _memory("m")],
        "deletions": [Deletion("doomed")],
    }

    async def contents() -> tuple[object, ...]:
        blobs = await one.read_blobs("s", _info().log, ["b1"])
        memories = await one.list_memories("a", "n", None, captured=False)
        return sorted(await _ids(one)), await _whole(one), await _entries(one), blobs, memories

    await one.commit(Commit(appends=[_new(), _new("doomed"), _new("taken")], puts=[mail, timer]))
    misfits: list[dict[str, Any]] = [
        {"appends": [*appends, _new("taken", log="0" * 16)]},
        {"appends": [*appends, Append(_info("taken", 3), _records(3))]},
        {"acks": [mail.id, ("s", "mail", "absent")]},
        {"deletions": [Deletion("doomed"), Deletion("taken", _info("taken", 2))]},
    ]
    for misfit in misfits:
        _same(await _fits(one.commit(Commit(**parts | misfit))), False)
        _same(await contents(), (["doomed", "s", "taken"], _records(1), [mail, timer], {}, []))
    _same(await one.commit(Commit(**parts)), ["doomed"])
    _same(await contents(), (["c", "s", "taken"], _records(1, 2), [posted], {"b1": b"x"}, [memory]))


@_check
async def _keeps_entries(store: Store) -> None:
    """Entries come back as they were put, in the order of their first put, and only for sessions that exist."""
    odd = [Entry("s", "outbox", key, _records(n)[0], n + 0.1234567) for n, key in enumerate(_AWKWARD)]
    a, b, c = Entry("s", "mail", "z"), Entry("t", "mail", "z"), Entry("s", "retry", "z")
    async with store.connect("one") as connection:
        await connection.commit(Commit(appends=[_new(), _new("t")], puts=[a, Entry("absent", "mail", "z"), b]))
        await connection.commit(Commit(puts=[c, a := Entry("s", "mail", "z", b'{"n":2}', 5.0), *odd]))
        await connection.commit(Commit(appends=[_new("absent")]))
    async with store.connect("two") as connection:
        _same((await _entries(connection), await _entries(connection, "t")), ([a, b, c, *odd], [b]))
        _same((await connection.entries(["mail"]), await connection.entries(["retry", "mail"], "s")), ([a, b], [a, c]))
        await connection.commit(Commit(acks=[a.id], drops=[("t", "mail", "absent"), *(x.id for x in odd)], puts=[a]))
        _same(await _entries(connection), [b, c, a])


@_check
async def _takes_mail_once(one: Connection, two: Connection) -> None:
    """Of the commits that race to acknowledge one entry, exactly one is stored. Parents and children never jam."""
    await one.commit(Commit(appends=[_new(), _child("c", "s")], puts=[mail := Entry("s", "mail", "m")]))
    takers = [Commit(appends=[_new(str(n))], acks=[mail.id]) for n in range(10)]
    winners = await _race([partial((one, two)[n % 2].commit, commit) for n, commit in enumerate(takers)])
    _same((len(winners), sorted(await _ids(one))), (1, [str(winners[0]), "c", "s"]))
    for seq in range(2, 12):
        down = Commit(appends=[Append(_info(seq=seq), _records(seq))], puts=[Entry("c", "mail", str(seq))])
        child = _info("c", seq, spawned_by="s", root="s")
        up = Commit(appends=[Append(child, _records(seq))], puts=[Entry("s", "mail", str(seq))])
        _same(len(await _race([partial(one.commit, down), partial(two.commit, up)])), 2)
    _same(len(await _entries(one)), 20)


@_check
async def _finds_due(one: Connection, two: Connection) -> None:
    """`due` names the sessions of the given agents that have an entry due, and counts those entries."""
    times = [("s", 10.0), ("s", 20.0), ("s", None), ("c", 0.0), ("idle", None)]
    entries = [Entry(id, "mail", str(n), due=due) for n, (id, due) in enumerate(times)]
    await one.commit(Commit(appends=[_new(), _child("c", "s", agent="b"), _new("idle")], puts=entries))
    with trio.fail_after(_NOTICE_SECONDS):
        await two.wait_until_sweepable()
    _same([await _due(two, now) for now in (9.0, 10.0, 99.0)], [{"c": 1}, {"c": 1, "s": 1}, {"c": 1, "s": 2}])
    _same([await _due(two, 99.0, agents) for agents in (["a", "x"], [])], [{"s": 2}, {}])
    moved = Append(_info(seq=2, agent="b"), _records(2))
    await one.commit(Commit(appends=[moved], acks=[entries[3].id], puts=[Entry("s", "mail", "0", due=100.0)]))
    _same([(x.info, x.entries) for x in await two.due(99.0, ["b"], orphans=False)], [(moved.info, 1)])


@_check
async def _keeps_blobs(one: Connection, two: Connection) -> None:
    """A blob belongs to one log, is never overwritten, and goes with the log or when a replacement leaves it out."""
    log, binary = _info().log, bytes(range(256)) * 400
    await _append(one, _info(), _records(1), blobs={"a1": binary, "b2": b"", "c3": b"c"})
    await _append(one, _info("t"), _records(1), blobs={"d4": b"d"})
    await _append(one, _info(seq=2), _records(2), blobs={"a1": b"other"})
    _same(await two.read_blobs("s", log, ["a1", "b2", "d4"]), {"a1": binary, "b2": b""})
    _same(await two.read_blobs("s", "0" * 16, ["a1"]), {})
    await _append(one, _info(seq=3, first=3), _records(3), blobs={"c3": b"c", "e5": b"e"}, replace=True)
    _same(await two.read_blobs("s", log, ["a1", "b2", "c3", "e5"]), {"c3": b"c", "e5": b"e"})
    await _delete(one)
    await _append(one, _info(), _records(1))
    _same(await two.read_blobs("s", log, ["c3"]), {})


@_check
async def _keeps_early_blobs(one: Connection, two: Connection) -> None:
    """A blob that `put_blob` takes goes with its session, unless it is shared."""
    await _append(one, _info(), _records(1))
    own = {"a1": b"a"} if await one.put_blob(_info(), "a1", b"a") else {}
    shared = {"b2": b"b"} if await one.put_blob(None, "b2", b"b") else {}
    _same(await two.read_blobs("s", _info().log, ["a1", "b2"]), own | shared)
    await _delete(one)
    await one.put_blob(_info(), "c3", b"c")
    await _append(one, _info(), _records(1))
    _same(await two.read_blobs("s", _info().log, ["a1", "b2", "c3"]), shared)


@_check
async def _ids_stay_apart(connection: Connection) -> None:
    """Any text is an id, and different ids are different sessions."""
    for number, id in enumerate(_AWKWARD):
        await _append(connection, _info(id), _records(number))
    for number, id in enumerate(_AWKWARD):
        _same((await _whole(connection, id), await _stored_info(connection, id)), (_records(number), _info(id)))
    _same(sorted(await _ids(connection)), sorted(_AWKWARD))


@_check
async def _lists(connection: Connection) -> None:
    """A listing is filtered, ordered and paged as the query says, by each session's newest info."""
    now = 1_799_064_000.1234567
    a, b, c, d = infos = [
        _info("a", created=1.0, updated=now, metadata={"user": "u1", "n": 1, "list": [1]}, namespace="n"),
        _info("b", created=2.0, updated=now + 2, agent="other", status="finished", metadata={"user": "u2", "n": True}),
        _info("c", created=3.0, updated=now + 1, log="1" * 16, status="waiting", metadata={"other": "u1"}),
        _info("d", created=3.0, updated=now + 1, log="2" * 16, status="waiting", spawned_by="a", root="a"),
    ]

    async def check(*cases: tuple[dict[str, Any], str]) -> None:
        for conditions, wanted in cases:
            _same((conditions, await _ids(connection, **conditions)), (conditions, list(wanted)))

    for info in infos:
        await _append(connection, info, _records(1))
    await check(
        ({"strict": True}, "dcba"),
        ({"limit": 2}, "dc"),
        ({"limit": 2, "before": d}, "cb"),
        ({"status": "waiting"}, "dc"),
        ({"agent": "other"}, "b"),
        ({"agent": "a", "status": "new"}, "a"),
        ({"metadata": {"user": "u1"}, "limit": 1}, "a"),
        ({"metadata": {"n": 1.0, "list": [1]}}, "a"),
        ({"namespace": "n"}, "a"),
        ({"ids": {"a", "c", "absent"}}, "ca"),
        ({"ids": set()}, ""),
        ({"root": "a"}, "d"),
        ({"children": False}, "cba"),
        ({"order": "updated"}, "bdca"),
        ({"order": "updated", "before": b, "limit": 1}, "d"),
        ({"order": "updated", "before": c, "agent": "a"}, "a"),
    )
    moved = replace(a, seq=2, updated=now + 9, agent="other", status="finished", metadata={"user": "u2"})
    await _append(connection, moved, _records(2))
    await check(
        ({"agent": "a"}, "dc"),
        ({"agent": "other", "status": "finished"}, "ba"),
        ({"metadata": {"user": "u1"}}, ""),
        ({"metadata": {"user": "u2"}, "order": "updated"}, "ab"),
    )


@_check
async def _lists_entries(connection: Connection) -> None:
    """A listing fills in each info's reviews, waits and timers from its entries, and `read` does not."""
    call: dict[str, Any] = {"session_id": "s", "turn": 1, "call_id": "c", "tool": "t", "requested": 1.0}
    reviews = [Wait(kind="review", id=str(n), arguments={"n": "\n\t"}, **call) for n in range(12, 0, -1)]
    result, timer = Wait(kind="result", id="c", arguments={}, **call), Timer(name="t", session_id="s", prompt="", due=1)
    entries = [Entry("s", wait.kind, wait.id, encode(wait)) for wait in (*reviews, result)]
    entries += [Entry("s", "timer", "t", encode(timer)), Entry("s", "mail", "m")]
    await connection.commit(Commit(appends=[_new()], puts=entries))
    filled = _info(reviews=tuple(wait._as_review() for wait in reviews), waits=(result,), timers=(timer,))
    _same((await connection.list_sessions(Query()), await _stored_info(connection)), ([filled], _info()))


@_check
async def _counts(connection: Connection) -> None:
    """`count_sessions` goes by each session's newest info, and leaves children out."""
    long_name = "é" * 300
    await connection.commit(Commit(appends=[*map(_new, "sbc"), _new("d", agent=long_name), _child("e", "s")]))
    await _append(connection, _info("c", 2, agent="a\\b", status="running", worker="gone"), _records(2))
    _same(await connection.count_sessions(), {("a", "new"): 2, ("a\\b", "orphaned"): 1, (long_name, "new"): 1})


@_check
async def _deletes(one: Connection, two: Connection) -> None:
    """A deleted session is gone, takes no append, and leaves its id free."""
    await _append(one, _info(seq=2), _records(1, 2))
    await _append(one, _info("kept"), _records(1))
    for stale in _info(seq=1), _info(seq=2, log="0" * 16):
        _same(await _fits(_delete(two, "s", stale)), False)
    _same([await _delete(two, "s", _info(seq=2)), await _delete(two)], [["s"], []])
    _same((await _whole(one), await _ids(one)), (None, ["kept"]))
    _same(await _fits(_append(one, _info(seq=3), _records(3))), False)
    await _append(two, _info(seq=2, log="0" * 16), _records(8, 9))
    _same(await _fits(_append(one, _info(seq=3), _records(3))), False)
    await one.scrub()
    _same(await _whole(one), _records(8, 9))


@_check
async def _deletes_trees(connection: Connection) -> None:
    """A deletion takes the session's descendants, their entries and their captured memories, and nothing else."""
    tree = [_new(), _child("m", "s"), _child("g", "m"), _child("b", "s"), _child("a", "b"), _child("z", "missing")]
    ids = [*"smgbaz", "kept"]
    captured, written = [_memory(id, session_id=id, captured=True) for id in ids], _memory("written")
    entries = [Entry(id, "mail", "m", due=0.0) for id in ids]
    await connection.commit(Commit(appends=[*tree, _new("kept")], puts=entries, memories=[*captured, written]))
    _same(await _delete(connection, "m"), ["m", "g"])
    deleted = await _delete(connection)
    _same((sorted(deleted), deleted[0], deleted.index("b") < deleted.index("a")), (list("absz"), "s", True))
    await _append(connection, _info(log="0" * 16), _records(1))
    _same((await _entries(connection), await _due(connection, 1.0)), (entries[-1:], {"kept": 1}))
    _same([await connection.list_memories("a", "n", 9, captured=x) for x in (True, False)], [captured[-1:], [written]])


@_check
async def _deletes_in_a_race(one: Connection, two: Connection) -> None:
    """No child and no mail outlives a deletion that happens at the same moment."""
    for round in range(6):
        logs = [f"{round}{n}" * 8 for n in range(3)]
        await one.commit(Commit(appends=[_new(log=logs[0]), child := _child("c", "s", log=logs[1])]))
        spawn = Commit(appends=[Append(replace(child.info, seq=2), _records(2)), _child("g", "c", log=logs[2])])
        post = Commit(puts=[Entry("c", "mail", "m")])
        await _race([partial(one.commit, spawn), partial(_delete, two), partial(one.commit, post)])
        _same((await _ids(one), await _entries(one)), ([], []))


@_check
async def _replaces(one: Connection, two: Connection) -> None:
    """A replacement must fit the log's end like an append, keeps the numbering, and leaves no earlier record."""
    await _append(one, _info(seq=3), _records(1, 2, 3))
    for stale in _info(seq=3, first=3), _info(seq=4, first=4, log="0" * 16), _info("absent", seq=4, first=4):
        _same(await _fits(_append(two, stale, _records(9), replace=True)), False)
    _same(await _whole(one), _records(1, 2, 3))
    await _append(two, _info(seq=4, first=4), _records(4), replace=True)
    _same(await _fits(_append(one, _info(seq=4), _records(9))), False)
    await _append(one, _info(seq=5, first=4), _records(5))
    _same([await _whole(one, after=after) for after in (0, 2, 3, 4)], [[], [], _records(4, 5), _records(5)])
    _same(await one.scavenge("s"), _records(4, 5))
    await _append(one, _info("copy", seq=8, first=7), _records(7, 8))
    _same(await _whole(two, "copy", after=6), _records(7, 8))


async def _noticed(connection: Connection, id: str) -> None:
    with trio.fail_after(_NOTICE_SECONDS):
        while (changed := await connection.changes()) is not None and id not in changed:
            await trio.lowlevel.checkpoint()


@_check
async def _orphans(store: Store) -> None:
    """A turn is orphaned once its worker is gone, and others are told of appends, deaths and deletions."""

    async def listed() -> list[list[str]]:
        return [sorted(await _ids(watcher, status=status)) for status in ("running", "orphaned")]

    root, child = _new(status="running", worker="watcher"), _child("c", "s", status="running", worker="owner")
    async with store.connect("watcher") as watcher:
        async with store.connect("owner") as owner:
            await owner.commit(Commit(appends=[root, child]))
            await _noticed(watcher, "c")
            _same((await _stored_info(watcher, "c"), await _stored_info(owner, "c")), (child.info, child.info))
            _same((await listed(), await _due(watcher, 0.0)), ([["c", "s"], []], {}))
            _same(watcher.ends_at("c", child.info.log, 1), False)
        await _noticed(watcher, "c")
        orphan = replace(child.info, status="orphaned")
        _same((await _stored_info(watcher), await _stored_info(watcher, "c")), (root.info, orphan))
        _same((await listed(), await watcher.count_sessions()), ([[], ["c", "s"]], {("a", "orphaned"): 1}))
        _same([(x.info, x.entries) for x in await watcher.due(0.0, None, orphans=True)], [(orphan, 0)])
        _same(await watcher.due(0.0, None, orphans=False), [])
        async with store.connect("other") as other:
            await _delete(other)
            await _noticed(watcher, "c")


@_check
async def _offers(store: Store) -> None:
    """Only another living worker's offer counts, and a message to a worker that is gone is dropped."""
    async with store.connect("one") as one:
        await one.offer(["own"])
        async with store.connect("two") as two:
            await two.offer(["a"])
            _same([await one.is_offered(agent) for agent in ("own", "b")], [False, False])
        await one.post({"two": b"{}"})
        _same(await one.is_offered("a"), False)


@_check
async def _indexes(connection: Connection) -> None:
    """The search index takes an update only at its cursor, and finds the entries that have all of a word's terms."""
    texts = {"s": "0000000a 0000000b", "t": "0000000a 1111000c"}
    entries = [IndexEntry(id, _info(id).log, 1, 1, terms) for id, terms in texts.items()]
    await connection.commit(Commit(appends=[_new(), _new("t")]))
    _same(await connection.index_cursor(), None)
    _same([await connection.update_index(None, cursor, entries) for cursor in "xy"], [True, False])
    found = await connection.look_up([["0000000a"], ["0000000a", "0000000b"], ["1111*"], ["2222*"]], 10)
    _same((await connection.index_cursor(), list(map(sorted, found))), ("x", [["s", "t"], ["s"], ["t"], []]))


@_check
async def _remembers(store: Store) -> None:
    """Memories are kept by agent and namespace, and no namespace sees another's."""
    old, new, captured = _memory("old", 1.0), _memory("new", 2.0), _memory("captured", 3.0, captured=True)
    strangers = [_memory("old", 4.0, agent="b"), *(_memory("old", 4.0, namespace=name) for name in _AWKWARD)]
    async with store.connect("one") as connection:
        for memory in new, evolve(old, text="replaced"), old, captured, *strangers:
            await connection.put_memory(memory)
    async with store.connect("two") as connection:
        _same(await connection.list_memories("a", "n", None, captured=False), [new, old])
        _same(await connection.list_memories("a", "n", 1, captured=False), [new])
        _same(await connection.list_memories("a", "n", None, captured=True), [captured])
        _same([await connection.delete_memory("a", "n", "old") for _ in "ab"], [True, False])
        _same(await connection.list_memories("a", "n", None, captured=False), [new])
        _same(sorted(await connection.list_namespaces()), sorted({(m.agent, m.namespace) for m in (new, *strangers)}))
        for memory in strangers:
            _same(await connection.list_memories(memory.agent, memory.namespace or "", None, captured=False), [memory])


@_check
async def _sums_spending(one: Connection, two: Connection) -> None:
    """Spending is added by the commits that fit, of any worker. It is summed as asked, and outlives its session."""
    days = [date(2027, 1, day) for day in (1, 2, 3)]
    usages = [Usage(9, 2, 3, 4, 1, cost=0.25), Usage(2**40, estimated=True)]
    spent = [
        Spending(day=days[n % 3], account=account, agent=_ALIKE[n % 2], model="m", usage=usages[n % 2], requests=n)
        for n, account in enumerate([None, None, *_AWKWARD])
    ]
    spent += [*spent[:4], replace(spent[0], copied_from="other", model="")]
    _same(await one.spending([], None, None), [])
    await one.commit(Commit(appends=[_new()], spending=spent))
    _same(await _fits(two.commit(Commit(appends=[_new()], spending=spent))), False)
    await two.commit(Commit(spending=spent, deletions=[Deletion("s")]))
    for by in (), EVERY_GROUPING, *([name] for name in EVERY_GROUPING):
        for since, until in (None, None), (days[1], None), (days[0], days[2]):
            _same(await one.spending(by, since, until), sum_spending(spent * 2, by, since, until))


@_check
async def _lists_by_rating(connection: Connection) -> None:
    """A listing by rating follows the newest info."""
    await connection.commit(Commit(appends=[_new(ratings=("down",)), _new("t", ratings=("down", "up")), _new("u")]))
    await _append(connection, _info(seq=2, ratings=("up",)), _records(2))
    _same([sorted(await _ids(connection, rating=rating)) for rating in ("up", "down")], [["s", "t"], ["t"]])


@_check
async def _feed(store: Store) -> None:
    """The feed's spans cover every worker's writes in order, never change, and report deletions."""
    async with store.connect("one") as reader, store.connect("two") as writer:
        spans: list[Span] = []

        async def news() -> list[tuple[str, str | None, int]]:
            """Each new seq, and 0 for a deletion. It reads in pages of two, of which the first is known."""
            known = len(spans)
            while True:
                page = await reader.read_feed(spans[-1].position if spans else 0, 2)
                if not (new := [x for x in page.spans if not spans or x.position > spans[-1].position]):
                    break
                _same((len(page.spans) <= 2, 0 < new[0].position <= new[-1].position <= page.end), (True, True))
                spans.extend(new)
            seqs = [(x.session_id, x.log, n) for x in spans[known:] for n in range(x.after + 1, x.upto + 1) or [0]]
            return sorted(seqs, key=lambda entry: entry[0])

        log, odd = _info().log, _info("a\0\ud800")
        _same(await news(), [])
        await _append(writer, _info(), _records(1))
        await _append(reader, _info(seq=3), _records(2, 3))
        await _append(writer, odd, _records(1))
        _same(await news(), [(odd.id, odd.log, 1), *(("s", log, seq) for seq in (1, 2, 3))])
        await _append(writer, _info(seq=4, first=4), _records(4), replace=True)
        with trio.fail_after(_NOTICE_SECONDS):
            await reader.wait_for_feed(spans[-1].position)
        _same(await news(), [("s", log, 4)])
        async with store.connect("three") as later:
            page = await later.read_feed(0, 100)
            _same((page.name, list(page.spans)), ((await reader.read_feed(0, 1)).name, spans))
        await _delete(writer)
        await _append(writer, _info(log="0" * 16), _records(1))
        _same(list(dict.fromkeys(await news())), [("s", None, 0), ("s", "0" * 16, 1)])

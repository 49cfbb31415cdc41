"""Every place where text is kept, against every way of removing or moving it, in every store.

A session puts a marker of its own into each place. Each test says which markers are left, or have arrived.
"""

import base64
import re
from pathlib import Path

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    Delegate,
    File,
    Flow,
    Message,
    Session,
    ToolContext,
    conversation,
    open_runtime,
    subagent,
    transfer,
    workflow,
)
from pixir_py.core.outbox import Outgoing, entry_of
from pixir_py.core.records import Entry
from pixir_py.runtime import search
from pixir_py.stores.protocol import Commit
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.stores.test_erase import stored_bytes
from tests.support import STORES

PAST = {
    "droppedresult",
    "request",
    "rating",
    "step",
    "stepresult",
    "job",
    "dropped",
    "child",
    "childblob",
    "droppedblob",
    "oldtitle",
    "oldstate",
    "forgotten",
    "childcapture",
}
"""Only the log's past holds these, or a child that has finished."""
PRESENT = {"result", "history", "blob", "title", "state", "summary", "note", "metadata"}
"""A fork has these too."""
PENDING = {"timer", "message"}
BESIDE = {"mail", "outbox"}
"""Entries that are in no log."""
CAPTURED, WRITTEN = {"capture"}, {"written"}
"""The memories of the session's namespace."""
ALL = PAST | PRESENT | PENDING | BESIDE | CAPTURED | WRITTEN
IN_LOGS = PAST - {"childcapture"} | PRESENT | PENDING


def mark(place):
    return f"QQ{place}QQ"


def marks_in(data):
    """In text, in PostgreSQL's hexadecimal bytes, and in the base64 of an export's blobs."""
    blobs = [base64.b64decode(x) for x in re.findall(rb'"base64":"([^"]+)"', data)]
    hexadecimal = [bytes.fromhex(x.decode()) for x in re.findall(rb"\\x((?:[0-9a-f]{2}){8,})", data)]
    return {x.decode() for x in re.findall(rb"QQ([a-z]+)QQ", b" ".join([data, *blobs, *hexadecimal]))}


def agents():
    def lead(request):
        steps = {
            "Delegate.": call("clerk", task=mark("child")),
            "Dump.": call("dump", first=not any("read_result" in x.text for x in request.messages)),
            "Work.": call("work"),
            "Tell.": [call("tell"), call("ask_user", question="More?")],
        }
        return steps.get(request.messages[-1].text, "Done.")

    def dump(first: bool):
        return "x " * 16_000 + mark("droppedresult" if first else "result") + " x" * 16_000

    def tell(ctx: ToolContext):
        ctx.send("s", mark("message"))

    def start_a_job():
        """The parent's message, and so its captured memory, quotes only the ends of the task."""
        return Delegate("clerk", "x " * 1_000 + mark("job") + " x" * 1_000, background=True)

    def answer(text: str):
        return mark("stepresult")

    @workflow
    async def work(flow: Flow) -> None:
        await flow.call(answer, text=mark("step"))
        await flow.call(start_a_job)

    clerk = Agent("clerk", ScriptedProvider(lambda request: "Done."))
    return [
        Agent(
            "lead",
            ScriptedProvider(lead),
            tools=[subagent(clerk), dump, work, tell, ask_user],
            instructions=lambda info: mark("request"),
            memory="auto",
        )
    ]


async def fill(runtime):
    """The session "s". Its captured memories have markers that no log has, as if they quoted one."""
    settings = {"metadata": {"user": mark("metadata")}, "namespace": "n", "state": {"x": mark("oldstate") * 500}}
    session = await conversation.start(runtime, id="s", create=True, title=mark("oldtitle"), **settings)
    await conversation.chat(session, "Delegate.")
    (child,) = await conversation.children(session)
    attached = {place: File.from_bytes(mark(place).encode(), name="a.txt") for place in ALL if "blob" in place}
    await conversation.chat(Session(runtime, child.id), "Read.", files=[attached["childblob"]])
    await conversation.chat(session, "Work.")
    while not any(message.source == "agent" for message in await conversation.history(session)):
        await trio.sleep(0.01)
    await conversation.wait(session)
    for text, blob in ("dropped", "droppedblob"), ("history", "blob"):
        await conversation.chat(session, "Dump.")
        await conversation.add_message(session, Message("user", mark(text), files=(attached[blob],)))
    await conversation.truncate_history(session, 5)
    await conversation.run(session, "Tell.")
    while not await conversation.pending_inputs(session):
        await trio.sleep(0.01)
    await conversation.stop(session)  # so the message stays pending
    await conversation.rate(session, 1, "down", note=mark("rating"))
    await conversation.update(session, title=mark("title"))
    await conversation.update_state(session, lambda state: state.update(x=mark("state") * 500))
    await conversation.set_summary(session, mark("summary"))
    await conversation.forget_memory(session, (await conversation.write_memory(session, mark("forgotten"))).id)
    await conversation.write_memory(session, mark("note"))
    await conversation.write_memory(session, mark("written"), scope="agent")
    await conversation.schedule(session, mark("timer"), name="later", after=10**6)
    captured, *_ = [x for x in await conversation.memories(session) if x.captured]
    memories = [
        evolve(captured, text=mark("capture")),
        evolve(captured, text=mark("childcapture"), id="of the child", session_id=child.id),
    ]
    owed = Outgoing(key="key", kind="answer", text=mark("outbox"), session_id="s", turn=1, created=0, agent="")
    entries = [Entry("s", "mail", "key", b'{"text":"%s"}' % mark("mail").encode()), entry_of(owed)]
    await runtime._worker.store.commit(Commit(memories=memories, puts=entries))
    assert await searchable(runtime) == {"history", "title", "summary", "child", "job"}
    return session


async def searchable(runtime):
    return {x for x in ALL if await conversation.list_sessions(runtime, search=mark(x), children=True)}


async def indexed(runtime):
    """What the search index itself has, without the catching up that a search does."""
    found = await runtime._worker.store.look_up([search._wanted_terms(mark(x).lower()) for x in sorted(ALL)], 9)
    return {place for place, ids in zip(sorted(ALL), found, strict=True) if ids}


@pytest.fixture(params=["sqlite", "jsonl", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def here(kind, tmp_path):
    return Place(kind, tmp_path / "here")


class Place:
    """A store, and the markers in its files or tables."""

    def __init__(self, kind, folder):
        folder.mkdir()
        self.folder, self.store = folder, STORES[kind](folder)

    def marks(self):
        return marks_in(stored_bytes(self.store, self.folder))


async def prune(session):
    await conversation.unschedule(session, "later")
    await session.runtime._worker.store.commit(Commit(drops=[("s", "outbox", "key")]))
    assert len(await conversation.prune(session.runtime, older_than=0)) == 3


async def erase_by_metadata(session):
    await conversation.erase(session.runtime, metadata={"user": mark("metadata")})


async def prune_and_then_erase(session):
    await prune(session)
    await erase_by_metadata(session)


REMOVALS = {
    # A written memory stays with its namespace, and has its session's metadata so that `erase` can find it.
    "delete": (conversation.delete, WRITTEN | {"metadata"}),
    "prune": (prune, WRITTEN | {"metadata"}),
    "vacuum": (conversation.vacuum, ALL - PAST),
    "erase by metadata": (erase_by_metadata, set()),
    "erase by namespace": (lambda session: conversation.erase(session.runtime, namespace="n"), set()),
    "prune and then erase": (prune_and_then_erase, set()),
}


@pytest.mark.parametrize("way", REMOVALS)
@pytest.mark.slow
async def test_a_removal_reaches_every_place(here, way):
    remove, left = REMOVALS[way]
    async with open_runtime(agents(), store=here.store) as runtime:
        session = await fill(runtime)
        assert here.marks() == ALL
        await remove(session)
        assert here.marks() == left
        assert await indexed(runtime) <= left
        assert await searchable(runtime) == left & {"history", "title", "summary"}
        assert (await transfer.diagnose(runtime))[1] == []


async def test_a_fork_has_the_present_and_outlives_its_origin(here):
    async with open_runtime(agents(), store=here.store) as runtime:
        fork = await conversation.fork(session := await fill(runtime))
        await conversation.delete(session)
        assert marks_in((await transfer.export_session(fork)).encode()) == PRESENT
        assert here.marks() == PRESENT | WRITTEN
        await erase_by_metadata(fork)
        assert here.marks() == set()


async def test_an_export_has_the_logs_and_an_import_brings_them(here, kind, tmp_path):
    there = Place(kind, tmp_path / "there")
    async with open_runtime(agents(), store=here.store) as runtime, open_runtime(store=there.store) as target:
        Path("s.jsonl").write_text(await transfer.export_session(await fill(runtime)))
        assert marks_in(Path("s.jsonl").read_bytes()) == IN_LOGS
        imported = await transfer.import_file(target, "s.jsonl", id="twin")
        assert there.marks() == IN_LOGS
        await conversation.delete(imported.session)
        assert (there.marks(), here.marks()) == (set(), ALL)


async def test_a_copy_has_everything(here, kind, tmp_path):
    there = Place({"sqlite": "jsonl", "jsonl": "postgres", "postgres": "sqlite"}[kind], tmp_path / "there")
    async with open_runtime(agents(), store=here.store) as runtime, open_runtime(store=there.store) as target:
        await fill(runtime)
        await transfer.copy_sessions(runtime, target)
        assert there.marks() == ALL
        await runtime._worker.store.commit(Commit(acks=[("s", "outbox", "key")]))
        assert {x.status for x in await transfer.copy_sessions(runtime, target)} == {"copied", "unchanged"}
        assert await target._worker.store.entries(["outbox"]) == [], "what was posted since is not posted again"
        await erase_by_metadata(Session(target, "s"))
        assert there.marks() == set()


async def test_a_vacuum_keeps_a_child_that_is_in_use():
    async with open_runtime(agents(), store="memory:") as runtime:
        session = await conversation.start(runtime)
        for _ in range(2):
            await conversation.chat(session, "Delegate.")
        kept, _ = await conversation.children(session)
        await conversation.schedule(Session(runtime, kept.id), "Later.", name="t", after=10**6)
        await conversation.vacuum(session)
        assert [child.id for child in await conversation.children(session)] == [kept.id]
        assert len(await conversation.list_sessions(runtime, children=True)) == 2

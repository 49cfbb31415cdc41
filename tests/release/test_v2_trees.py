"""Trees that format 2 stored, some by a worker that was killed between the two writes of a link, open whole and go on.

`samples/v2_trees/make.py` says how each was made.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, Image, ToolContext, conversation, open_runtime, subagent, tool
from pixir_py.testing import ScriptedProvider, call
from pixir_py.transfer import diagnose, import_file
from tests import postgres
from tests.release.sampling import describe
from tests.support import picture

SAMPLE = Path(__file__).parent / "samples" / "v2_trees"
AT_REST = "files", "kept", "state", "vacuumed", "review", "webhook"
ANSWERS = {
    "review": "re: re: re: Refunded review.",
    "webhook": "re: re: re: 4",
    "no_child": "re: re: Paid no_child.",
    "unconfirmed_child": "re: re: Paid unconfirmed_child.",
    "unconfirmed_ended_child": "re: re: Paid unconfirmed_ended_child.",
    "untold": "re: re: Paid untold.",
    "untold_review": "re: re: Refunded untold_review.",
    "untold_middle": "re: re: re: Paid untold_middle.",
    "told": "re: re: Paid told.",
    "told_and_done": "re: re: Paid told_and_done.",
    "timers": "re: re: Paid timers.",
}
INTERRUPTED = "unstopped_running", "unstopped_waiting"


def agents(paid):
    """A boss, its aide and the aide's clerk. `paid` gets the reference of each payment and refund."""

    @tool
    async def pay(reference: str) -> str:
        paid.append(reference)
        return f"Paid {reference}."

    @tool(review=True, review_expiry=1e10)
    async def refund(reference: str) -> str:
        paid.append(reference)
        return f"Refunded {reference}."

    @tool(deferred=int, expiry=1e10)
    async def count(reference: str) -> None: ...

    @tool
    async def add(item: str, ctx: ToolContext) -> str:
        ctx.update_state(lambda state: state["cart"].append(item))
        return "Added."

    @tool
    async def snap() -> Image:
        return Image.from_bytes(picture())

    def model(name):
        def reply(request):
            last = request.messages[-1]
            text = last.text.rpartition("\n")[2].rpartition("] ")[2]  # without the label of a timer's prompt
            verb, _, rest = text.partition(" ")
            if last.role == "tool" or verb not in ("add", "snap", "deep", "pay", "refund", "count"):
                return f"re: {text}"
            if verb in ("add", "snap"):
                return call("add", item=rest) if rest else call("snap")
            if name == "boss":
                return call("aide", task=text)
            return call("clerk", task=rest) if verb == "deep" else call(verb, reference=rest)

        return ScriptedProvider(reply)

    clerk = Agent("clerk", model("clerk"), tools=[pay, refund, count])
    aide = Agent("aide", model("aide"), tools=[pay, refund, subagent(clerk)])
    boss = Agent("boss", model("boss"), tools=[add, snap, subagent(aide)])
    return [boss, Agent("keeper", model("keeper"), memory="auto")]


def expected_of(kind):
    return json.loads(gzip.decompress((SAMPLE / "expected.json.gz").read_bytes()))[kind]


def as_then(found, expected):
    """Without the fields that later releases have added. A spawn's `asker_of` is now the first of `bound_by`."""
    if isinstance(found, dict) and isinstance(expected, dict):
        if found.get("spawn") and expected["spawn"]["asker_of"] in (None, found["bound_by"][0]["agent"]):
            found = found | {"spawn": found["spawn"] | {"asker_of": expected["spawn"]["asker_of"]}}
        return {name: as_then(found[name], value) for name, value in expected.items()}
    if isinstance(found, list) and isinstance(expected, list):
        return [as_then(*pair) for pair in zip(found, expected, strict=True)]
    return found


def opened(kind, folder):
    """The URL of a copy of the sample."""
    if kind == "postgres":
        postgres.shared().sql("DROP SCHEMA IF EXISTS sample_trees CASCADE;" + (SAMPLE / "postgres.sql").read_text())
        return postgres.shared().url("sample_trees")
    if kind == "sqlite":
        shutil.copy(SAMPLE / "sessions.db-search", folder)
        return f"sqlite:{shutil.copy(SAMPLE / 'sessions.db', folder)}"
    return f"jsonl:{shutil.copytree(SAMPLE / 'jsonl', folder / 'jsonl')}"


every_store = pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgres"])


async def assert_whole(runtime, sessions, *, same_store=True):
    """A worker mends half-made links unasked, so a log may have grown. Its beginning must be as it was."""
    for id, then in sessions.items():
        now = await describe(await conversation.start(runtime, id=id))
        assert as_then(now["events"][: len(then["events"])], then["events"]) == then["events"], id
        if id in AT_REST:
            parts = ["history", "summary", "memories"] if same_store else ["history"]
            assert [as_then(now[part], then[part]) for part in parts] == [then[part] for part in parts], id


async def assert_all_go_on(runtime, paid):
    sessions = {x.id: await conversation.start(runtime, id=x.id) for x in await conversation.list_sessions(runtime)}
    with trio.fail_after(30):
        while unfinished := [x for x in await conversation.list_sessions(runtime, children=True) if not is_done(x)]:
            for info in (info for info in unfinished if info.id in ANSWERS and info.status != "new"):
                if info.status in ("orphaned", "hibernated"):
                    await conversation.resume(sessions[info.id])
                elif info.status == "waiting":
                    for review in info.reviews:
                        await conversation.decide(sessions[info.id], review.id, approve=True)
                    for wait in info.waits:
                        await conversation.resolve(sessions[info.id], wait.id, 4)
                await conversation.wait(sessions[info.id])
            await trio.sleep(0.05)

    assert {id: (await conversation.wait(sessions[id])).text for id in ANSWERS} == ANSWERS
    for id in INTERRUPTED:
        assert (await conversation.wait(sessions[id])).status == "interrupted"
    assert sorted(paid) == sorted({*ANSWERS, "vacuumed"} - {"webhook"}), "each once, and none of a stopped tree"
    assert await conversation.pending_waits(runtime) == await conversation.pending_reviews(runtime) == []
    assert [timer.name for timer in await conversation.timers(sessions["timers"])] == ["cron", "far"]
    await conversation.run(sessions["state"], "add salt")
    assert await conversation.state(sessions["state"]) == {"cart": ["tea", "jam", "salt"], "name": "Zoë"}
    assert await conversation.state(sessions["vacuumed"]) == {"cart": ["figs"]}
    pictures = [image.data for message in await conversation.history(sessions["files"]) for image in message.images]
    assert pictures == [picture(), picture(), picture(colour="blue"), picture()]
    for session in sessions.values():
        assert await conversation.chat(session, "next") == "re: next"
    assert (await diagnose(runtime))[1] == []


def is_done(info):
    return info.status == "finished" and all(timer.name != "due" for timer in info.timers)


@every_store
async def test_the_trees_open_whole(kind, tmp_path):
    sessions = expected_of(kind)["sessions"]
    async with open_runtime(store=opened(kind, tmp_path)) as runtime:
        assert {info.id for info in await conversation.list_sessions(runtime, children=True)} >= set(sessions)
        await assert_whole(runtime, sessions)
        assert [info.id for info in await conversation.list_sessions(runtime, search="cafe's")] == ["files"]


@every_store
async def test_each_tree_goes_on_to_its_end_and_no_tool_runs_twice(kind, tmp_path):
    paid = expected_of(kind)["paid"]
    async with open_runtime(agents(paid), store=opened(kind, tmp_path)) as runtime:
        await assert_all_go_on(runtime, paid)


@every_store
async def test_a_feed_cursor_goes_on(kind, tmp_path):
    expected = expected_of(kind)
    async with open_runtime(agents([]), store=opened(kind, tmp_path)) as runtime:
        await conversation.chat(await conversation.start(runtime, id="kept"), "New.")
        async with conversation.feed(runtime, after=expected["cursor"], follow=False) as entries:
            found = [[event.session_id, event.seq, event.type] async for _, event in entries]
    for id in {id for id, _, _ in expected["feed"]}:
        then, now = ([entry for entry in feed if entry[0] == id] for feed in (expected["feed"], found))
        assert now[: len(then)] == then
        assert [seq for _, seq, _ in now[len(then) :]] == [then[-1][1] + 1 + n for n in range(len(now) - len(then))]
    assert [type for id, _, type in found if id == "kept"].count("turn_ended") == 2


@every_store
async def test_an_erasure_takes_the_captured_memory_that_a_deletion_left_behind(kind, tmp_path):
    async with open_runtime(store=opened(kind, tmp_path)) as runtime:
        await conversation.erase(runtime, metadata={"user": "u1"})
        left = [await conversation.memories(runtime, agent="keeper", namespace=user) for user in ("u1", "u2")]
    assert [len(memories) for memories in left] == [0, 1]


async def test_the_exported_trees_import_whole_and_go_on(store):
    expected = expected_of("sqlite")
    async with open_runtime(agents(expected["paid"]), store=store) as runtime:
        for path in sorted((SAMPLE / "exports").iterdir()):
            await import_file(runtime, path)
        await assert_whole(runtime, expected["sessions"], same_store=False)
        await assert_all_go_on(runtime, expected["paid"])

"""Waits, timers, state, files, handoffs and whole trees, through export, import, copy and doctor."""

import base64
import json
import re
from pathlib import Path

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    Delegate,
    File,
    Hooks,
    InvalidInput,
    Refuse,
    Session,
    SessionExists,
    StoreError,
    ToolError,
    conversation,
    handoff,
    open_runtime,
    tool,
    transfer,
)
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from tests.conversation.test_tree import Team, handle, statuses, until_asked
from tests.support import Flaky, add, chatting, echo, texts, timeline, until

PDF = File.from_bytes(b"%PDF-1.4\n%%EOF\n", name="a.pdf")
NOTES = File.from_bytes(b"A card: 4111.", name="notes.txt")
WORK = "fan a|fan b+pay|ask"
ANSWER = json.dumps(["A", json.dumps(["B", "paid"]), "Yes."])


async def exported(session, name="tree.jsonl"):
    Path(name).write_text(await transfer.export_session(session))
    return name


async def begin(root):
    """A tree that uses everything, and waits for a review and for an answer."""
    await conversation.update_state(root, lambda state: state.update(cart=["tea"]))
    await conversation.schedule(root, "Later.", name="daily", cron="0 9 1 1 *", tz="Europe/Paris")
    await conversation.update(root, agent="member")
    assert (await conversation.run(root, WORK, files=[PDF, NOTES], source="app")).status == "waiting"
    await until_reported(root.runtime)


async def until_reported(runtime):
    with trio.fail_after(30):
        while await runtime._worker.store.entries(["mail"]):
            await trio.sleep(0.01)


async def finish(root):
    for wait in await conversation.pending_waits(root):
        if wait.kind == "review":
            await conversation.decide(root, wait.id, approve=True)
        else:
            await conversation.resolve(root, wait.id, "Yes.")
    return (await conversation.wait(root)).text


async def damage(store, session_id, seq):
    """Spoil one record in a `MemoryStore`."""
    async with store.connect("vandal") as connection:
        (record,) = (await connection.read(session_id, seq - 1, 1)).records
    assert store._db.execute("UPDATE pixir_events SET body = '{}' WHERE body = ?", [record.decode()]).rowcount == 1


async def members(session):
    below = [await members(await handle(session, info)) for info in await conversation.children(session)]
    return {session.id}.union(*below)


async def assert_whole(root):
    (timer,), (prompt, *_) = await conversation.timers(root), await conversation.history(root)
    assert (timer.session_id, timer.tz, await conversation.state(root)) == (root.id, "Europe/Paris", {"cart": ["tea"]})
    assert (prompt.source, [file.data for file in prompt.files]) == ("app", [PDF.data, NOTES.data])
    assert (await conversation.get(root.runtime, root.id)).agent == "member" and len(await members(root)) == 6


@pytest.mark.parametrize("way", ["import", "copy"])
async def test_a_waiting_tree_goes_on_in_another_store(store, way):
    there = Team(store)
    async with Team().open() as root, there.open() as other:
        await begin(root)
        await conversation.start(root.runtime)
        await conversation.delete(other)
        if way == "import":
            await transfer.import_file(other.runtime, await exported(root))
        else:
            await transfer.copy_sessions(root.runtime, other.runtime, ids=["s"])
        assert await transfer.export_session(other) == await transfer.export_session(root)
        assert await transfer.diagnose(other.runtime) == (6, [])
        assert await finish(other) == ANSWER and len(there.paid) == 1
        assert {prompt for prompt, _ in there.asked}.isdisjoint("ab")
        await assert_whole(other)


async def test_a_tree_under_a_new_id_shares_nothing_with_the_original(store):
    async with Team(store).open() as root:
        await begin(root)
        twin = (await transfer.import_file(root.runtime, await exported(root), id="twin")).session
        assert {wait.session_id for wait in await conversation.pending_waits(twin)} < await members(twin)
        assert await finish(twin) == ANSWER and len(await conversation.pending_waits(root)) == 2
        await until_reported(root.runtime)
        for id in await members(twin) - {"twin"}:  # a timer keeps a child through its parent's vacuum
            await conversation.schedule(Session(root.runtime, id), "Stay.", name="stay", after=10**6)
        for id in await members(twin):
            await conversation.vacuum(Session(root.runtime, id))
        third = (await transfer.import_file(root.runtime, await exported(twin), id="third")).session
        await conversation.delete(twin)
        assert await finish(root) == ANSWER
        for one in root, third:
            await assert_whole(one)
        assert await transfer.diagnose(root.runtime) == (12, [])


async def test_two_copies_of_a_call_that_has_yet_to_delegate_get_children_of_their_own():
    async with Team().open() as root:
        await conversation.run(root, "fan a", checkpoint="before_tools")
        twin = (await transfer.import_file(root.runtime, await exported(root), id="twin")).session
        for one in root, twin:
            await conversation.resume(one)
            assert (await conversation.wait(one, idle_timeout=5)).text == '["A"]'


async def test_a_running_tree_is_orphaned_beside_its_original():
    team = Team()
    async with team.open(auto_resume=False) as root:
        await conversation.send(root, "fan a|gate")
        await team.gate.reached.wait()
        twin = (await transfer.import_file(root.runtime, await exported(root), id="twin")).session
        assert (await conversation.wait(twin)).status == "orphaned"
        team.gate.opened.set()
        await conversation.resume(twin)
        assert [(await conversation.wait(one)).text for one in (root, twin)] == ['["A", "through"]'] * 2


async def test_a_child_that_ends_while_its_parent_is_exported_still_reports(monkeypatch):
    team = Team()
    async with team.open() as root:
        await conversation.send(root, "fan gate")
        await until(root, "delegated")
        await until_asked(team, "gate")
        read = transfer.exporter._read_tree

        async def late(store, info):
            if info.spawned_by:
                team.gate.opened.set()
                await conversation.wait(root)
                info = (await store.read(info.id, 0, 0)).info
            return await read(store, info)

        monkeypatch.setattr(transfer.exporter, "_read_tree", late)
        twin = (await transfer.import_file(root.runtime, await exported(root), id="twin")).session
        assert (await until(twin, "turn_ended")).status == "done"
        assert (await conversation.wait(twin)).text == '["through"]' and team.gate.calls == 1


async def test_a_child_that_is_exported_alone_becomes_a_root_once_its_work_is_done():
    async with Team().open() as root, open_runtime(store="memory:") as elsewhere:
        await begin(root)
        child = await handle(root, (await conversation.children(root))[1])
        with pytest.raises(InvalidInput, match="Export 's' instead"):
            await transfer.import_file(elsewhere, await exported(child))
        await finish(root)
        for runtime, id in (elsewhere, None), (root.runtime, "alone"):
            alone = (await transfer.import_file(runtime, await exported(child), id=id)).session
            assert (await conversation.list_sessions(runtime))[0].id == alone.id and len(await members(alone)) == 3
            await transfer.import_file(elsewhere, await exported(alone), id=f"again {id}")


def last_session(text):
    return text[text.rindex('{"pixir_export"') :]


EDITS = {
    "cron line '0 9 1 13 \\*' cannot be read": lambda text: text.replace("0 9 1 1 *", "0 9 1 13 *"),
    "no time zone 'Europe/Atlantis'": lambda text: text.replace("Europe/Paris", "Europe/Atlantis"),
    'its "due" cannot be': lambda text: re.sub(r'"due":[\d.]+', '"due":1e18', text),
    "is not the id of a blob": lambda text: text.replace('"pixir_blob":"', '"pixir_blob":"../'),
    "'notes.txt' does not match": lambda text: text.replace(NOTES.base64, base64.b64encode(b"Other.").decode()),
    "is not in base64": lambda text: text.replace(NOTES.base64, "*"),
    "'a.pdf' does not match": lambda text: text.replace("application/pdf", "text/html"),
    "name must be one line": lambda text: text.replace("notes.txt", "a\\nb"),
    "data of an image or a file is missing": lambda text: re.sub(r'.*"pixir_blob".*\n', "", text),
    "announces 5 descendants, and the file has 4": lambda text: text.removesuffix(last_session(text)),
    "lacks the child": lambda text: text.removesuffix(last_session(text)).replace('"descendants":5', '"descendants":4'),
    "in the file twice": lambda text: text + last_session(text),
    "no child of a session before it": lambda text: text.replace('"ancestors":["s"]', '"ancestors":["other"]'),
    "different ancestors": lambda text: text.replace('"ancestors":["s",', '"ancestors":["other",'),
    "from 1 to 100 ancestors": lambda text: text.replace('"ancestors":["s"]', '"ancestors":[]'),
    "does not stand as": lambda text: text.replace('"child_seq":', '"child_seq":100'),
    "schema of its result": lambda text: text.replace('"schema":{"type":"string"}', '"schema":{"type":7}'),
}


async def test_a_bad_export_is_refused_with_its_line_and_changes_nothing():
    async with Team().open() as root, open_runtime(store="memory:") as runtime:
        await begin(root)
        good = await transfer.export_session(root)
        for words, edit in EDITS.items():
            assert edit(good) != good, words
            Path("bad.jsonl").write_text(edit(good))
            for id in None, "other":
                with pytest.raises(InvalidInput, match=rf"bad\.jsonl, line \d+.*{words}"):
                    await transfer.import_file(runtime, "bad.jsonl", id=id)
        assert await conversation.list_sessions(runtime, children=True) == []


async def test_a_tree_comes_in_whole_or_not_at_all():
    store = Flaky(MemoryStore())
    async with Team().open() as root, open_runtime([Agent("a", ScriptedProvider(echo))], store=store) as runtime:
        await begin(root)
        taken = await conversation.start(runtime, id=(await conversation.children(root))[2].id, create=True)
        with pytest.raises(SessionExists, match=taken.id):
            await transfer.import_file(runtime, await exported(root))
        await conversation.delete(taken)
        store.before = 1
        with pytest.raises(StoreError):
            await transfer.import_file(runtime, "tree.jsonl")
        assert await conversation.list_sessions(runtime, children=True) == []


class Redact(Hooks):
    def __init__(self):
        self.seen = []

    def on_input(self, ctx, text):
        self.seen.append(text)
        if "forbidden" in text:
            raise Refuse("Not that.")
        return text.replace("4111", "[card]")


async def test_imported_prompts_pass_the_hooks_of_their_agents():
    async with Team().open() as root:
        await conversation.add_message(root, "user", "fan old 4111")
        await conversation.schedule(root, "timer 4111", name="t", after=10**6)
        await conversation.vacuum(root)
        await conversation.run(root, "sent 4111", files=[NOTES], checkpoint="after_prompt")
        await conversation.send(root, "steered 4111", if_busy="steer")
        await conversation.send(root, "queued 4111", if_busy="queue", files=[NOTES])
        await exported(root, "own.jsonl")
    Path("foreign.json").write_text(json.dumps([{"role": "user", "content": "foreign 4111"}]))
    Path("refused.json").write_text(
        json.dumps([{"messages": [{"role": "user", "content": x}]} for x in ("a", "forbidden")])
    )
    hook, store = Redact(), MemoryStore()
    async with open_runtime([Agent("lead", ScriptedProvider(echo), hooks=[hook])], store=store) as runtime:
        own, foreign = [(await transfer.import_file(runtime, x)).session for x in ("own.jsonl", "foreign.json")]
        assert len(hook.seen) == len(set(hook.seen)) == 8
        stored = await transfer.export_session(own) + await transfer.export_session(foreign)
        assert " 4111" not in stored and NOTES.base64 not in stored and stored.count("[card]") == 6
        assert (await conversation.history(own))[1].files[0].text == "A card: [card]."
        with pytest.raises(Refuse, match=r"refused\.json: Not that"):
            await transfer.import_file(runtime, "refused.json")
        assert await transfer.diagnose(runtime) == (2, [])
    async with open_runtime(store=store) as runtime:
        with pytest.raises(Exception, match="must see this text first"):
            await conversation.add_message(Session(runtime, "foreign"), "user", "4111")


async def test_other_tasks_run_between_the_hooks_of_an_import(nursery):
    ran, seen = [], []

    async def other():
        ran.append(1)

    class NeverWaits(Hooks):
        async def on_input(self, ctx, text):
            seen.append(len(ran))
            nursery.start_soon(other)

    Path("chat.json").write_text(json.dumps([{"role": "user", "content": str(n)} for n in range(20)]))
    async with chatting(hooks=[NeverWaits()]) as (session, _):
        await transfer.import_file(session.runtime, "chat.json")
    assert len(seen) == 20 and seen[-1] > 10


class Unchanged(Hooks):
    def on_result(self, ctx, call, text):
        return text


class RedactAll(Redact):
    def on_result(self, ctx, call, text):
        return text.replace("4111", "[card]")

    def on_reply(self, ctx, reply):
        calls = [evolve(x, arguments=x.arguments.replace("4111", "[card]")) for x in reply.tool_calls]
        return evolve(reply, text=reply.text.replace("4111", "[card]"), tool_calls=calls)


@pytest.mark.parametrize("form", ["jsonl", "vacuumed", "openai"])
async def test_all_imported_text_passes_a_hook(form):
    async with Team().open() as root:
        await conversation.update(root, title="Card x4111")
        await conversation.write_memory(root, "Card x4111")
        await conversation.set_summary(root, "Card x4111" * (form != "openai"))  # there it would be system text
        await conversation.run(root, "fan x4111|ask|pay", files=[File.from_bytes(b"x4111", name="x4111.txt")])
        for wait in await conversation.pending_waits(root):
            if wait.kind == "review":
                await conversation.decide(root, wait.id, approve=False, note="Not x4111.")
            else:
                await conversation.resolve(root, wait.id, "It is x4111.")
        await conversation.wait(root)
        if form == "vacuumed":
            await conversation.vacuum(root)
        Path("in.json").write_text(await transfer.export_session(root, form.replace("vacuumed", "jsonl")))
    async with Team(hooks=[RedactAll()]).open() as there:
        twin = (await transfer.import_file(there.runtime, "in.json", id="twin")).session
        stored = await transfer.export_session(twin)
        assert not re.search(f"(?i)x4111|{base64.b64encode(b'x4111').decode()}", stored) and "x[card]" in stored
        assert (await transfer.diagnose(there.runtime))[1] == []


@pytest.mark.parametrize("vacuumed", [False, True])
@pytest.mark.parametrize("fails", [False, True])
async def test_each_copy_of_a_calls_result_is_screened_on_import(fails, vacuumed):
    class RedactResults(Hooks):
        def on_result(self, ctx, call, text):
            return text.replace("x4111", "[card]") if fails or call.name else text

    @tool
    async def look_up() -> str:
        if fails:
            raise ToolError("Not x4111.")
        return "It is x4111."

    @tool
    async def pass_on() -> Delegate:
        return Delegate("helper", call(look_up))

    # A hook that has yet to see the answer keeps it in the child's snapshot.
    async with chatting(tools=[look_up, pass_on], hooks=[Unchanged()]) as (root, _):
        await conversation.run(root, call(pass_on))
        if vacuumed:
            await conversation.vacuum(await handle(root, (await conversation.children(root))[0]))
        assert "x4111" in Path(await exported(root)).read_text()
    async with chatting(hooks=[RedactResults()]) as (there, _):
        twin = (await transfer.import_file(there.runtime, "tree.jsonl", id="twin")).session
        stored = await transfer.export_session(twin)
        assert [x for x in stored.splitlines() if "x4111" in x] == [] and "[card]" in stored
        assert (await transfer.diagnose(there.runtime))[1] == []


async def test_a_models_reply_that_equals_a_result_is_no_copy_of_it():
    class Quote(Hooks):
        def on_result(self, ctx, call, text):
            return f"<{text}>"

    async with chatting([call(add, a=1, b=2), "3"], tools=[add]) as (session, _):
        await conversation.run(session, "Call add.")
        await conversation.run(session, call(add, a=2, b=2))
        await conversation.vacuum(session)
        await exported(session)
    async with chatting(hooks=[Quote()]) as (there, _):
        twin = (await transfer.import_file(there.runtime, "tree.jsonl", id="twin")).session
        assert await texts(twin) == ["Call add.", "", "<3>", "3", "Call add.", "", "<4>", "<4>"]


async def test_the_arguments_of_a_vacuumed_call_pass_the_input_hooks():
    async with chatting(tools=[note := tool(lambda text: None, name="note")]) as (session, _):
        await conversation.run(session, call(note, text="Card x4111"))
        await conversation.vacuum(session)
        await exported(session)
    async with chatting(hooks=[Redact()]) as (there, _):
        stored = await transfer.export_session(
            (await transfer.import_file(there.runtime, "tree.jsonl", id="t")).session
        )
        assert "x4111" not in stored and "x[card]" in stored


async def test_a_childs_imported_prompt_is_screened_in_both_logs():
    async with Team().open() as root, Team().open(member={"hooks": [Redact()]}) as there:
        await conversation.chat(root, "fan 4111")
        twin = (await transfer.import_file(there.runtime, await exported(root), id="twin")).session
        (delegated,) = [event for event in await timeline(twin) if event.type == "delegated"]
        child = Session(there.runtime, delegated.children[0].id)
        assert (delegated.children[0].prompt, (await texts(child))[0]) == ("[card]", "[card]")
        assert delegated.children[0].screened


async def test_an_export_holds_a_large_state_and_a_repeated_file_once(store):
    async with chatting(start={"state": {"big": "x" * 50_000}}) as (session, _), open_runtime(store=store) as there:
        for number in range(20):
            await conversation.update_state(session, lambda state, number=number: state.update(n=number))
            await conversation.chat(session, "Read.", files=[NOTES])
        text = Path(await exported(session)).read_text()
        assert len(text) < 100_000 and text.count(NOTES.base64) == 1
        twin = (await transfer.import_file(there, "tree.jsonl")).session
        assert await timeline(twin) == await timeline(session)
        assert await conversation.state(await transfer.salvage(there, "s")) == {"big": "x" * 50_000, "n": 19}
        Path("bad.jsonl").write_text(re.sub(r'.*"pixir_blob".{1000}.*\n', "", text))
        with pytest.raises(InvalidInput, match=r"line 1 .* blob is missing"):
            await transfer.import_file(there, "bad.jsonl", id="bad")


async def test_the_exports_for_reading_hold_what_compaction_replaced():
    prompts = [f"Prompt {number}." + " Words." * 100 for number in range(15)]
    async with chatting(lambda request: "Short.", context_window=1_000) as (session, _):
        for prompt in prompts:
            await conversation.chat(session, prompt)
        assert prompts[0] not in await texts(session)
        messages = json.loads(await transfer.export_session(session, "openai"))
        assert [message["content"] for message in messages if message["role"] == "user"] == prompts
        assert (await transfer.export_session(session, "markdown")).count("> Prompt ") == 15


async def test_the_other_exports_show_files_and_sources():
    async with chatting() as (session, _):
        await conversation.chat(session, "", files=[PDF, NOTES], source="app")
        markdown = await transfer.export_session(session, "markdown")
        Path("chat.json").write_text(await transfer.export_session(session, "openai"))
        again = (await transfer.import_file(session.runtime, "chat.json")).session
        assert (await conversation.history(again))[0] == (await conversation.history(session))[0]
        await transfer.import_file(session.runtime, await exported(session), id="only files")
    assert "## Notice from the app\n\n(a file, application/pdf)\n\n```\na.pdf\n```" in markdown
    assert "```\nnotes.txt\n\nA card: 4111.\n```" in markdown


BINARY = {"media_type": PDF.media_type, "data": PDF.base64}
PEERS_FILES = {
    "openai": {"role": "user", "content": [{"type": "file", "file": {"filename": "a.pdf", "file_data": PDF.url}}]},
    "anthropic": {"role": "user", "content": [{"type": "document", "source": {"type": "base64", **BINARY}}]},
    "responses": {"role": "user", "content": [{"type": "input_file", "filename": "a.pdf", "file_data": PDF.url}]},
    "ai_sdk": {"role": "user", "parts": [{"type": "file", "mediaType": PDF.media_type, "url": PDF.url}]},
    "langchain": {"type": "human", "content": [{"type": "file", "mime_type": PDF.media_type, "base64": PDF.base64}]},
    "pydantic": {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [{"kind": "binary", **BINARY}]}]},
}


@pytest.mark.parametrize("peer", PEERS_FILES)
async def test_a_peers_pdf_is_kept(peer):
    Path("chat.json").write_text(json.dumps([PEERS_FILES[peer]]))
    async with open_runtime(store="memory:") as runtime:
        done = await transfer.import_file(runtime, "chat.json")
        assert (done.warnings, (await conversation.history(done.session))[0].files[0].data) == ([], PDF.data)


async def test_salvage_keeps_the_state_the_agent_and_files_from_past_the_damage():
    team = Team()
    async with team.open() as root:
        await conversation.update_state(root, lambda state: state.update(n=1))
        await conversation.chat(root, "one", files=[NOTES])
        await damage(team.store, "s", 4)
        await conversation.update_state(root, lambda state: state.update(n=2))
        await conversation.update(root, agent="member")
        await conversation.chat(root, "two", files=[NOTES], source="app")
        saved = await transfer.salvage(root.runtime, "s")
        info, prompt = await conversation.get(root.runtime, saved.id), (await conversation.history(saved))[2]
        assert (await conversation.state(saved), info.agent) == ({"n": 2}, "member")
        assert (prompt.source, prompt.files[0].data) == ("app", NOTES.data)


async def test_a_session_that_is_salvaged_after_a_handoff_keeps_the_earlier_agents_rules():
    paid = []
    payer = Agent(
        "payer", ScriptedProvider([Hang(), call("pay"), echo]), tools=[tool(lambda: paid.append(1), name="pay")]
    )
    async with chatting([call("transfer_to_payer")], tools=[handoff(payer)], dry_run=True) as (session, _):
        await conversation.send(session, "Pay.")
        await until(session, "request_started", 2)
        while not payer.model.requests:
            await trio.sleep(0.01)
        saved = await transfer.salvage(session.runtime, "s")
        assert (await conversation.run(saved, "Pay.")).status == "done" and len(payer.model.requests) == 3
    assert paid == []


async def test_the_doctor_names_broken_links():
    async with (team := Team()).open() as root:
        await begin(root)
        middle = (await conversation.children(root))[1].id
        team.store._db.execute("DELETE FROM pixir_sessions WHERE id = ?", [middle])
        remarks = sorted(finding.message for finding in (await transfer.diagnose(root.runtime))[1])
    assert [x.partition(" is gone")[0] for x in remarks] == [
        f"It waits for its child {middle!r}, which",
        *[f"Its parent {middle!r}"] * 2,
    ]


async def test_deleting_a_damaged_session_reaches_its_children_and_tells_its_parent():
    team = Team()
    async with team.open() as root:
        await conversation.run(root, "fan fan pay")
        (middle,) = await conversation.children(root)
    await damage(team.store, middle.id, 3)
    async with team.open() as root:
        await conversation.delete(Session(root.runtime, middle.id))
        assert "was deleted" in (await conversation.wait(root)).text and await statuses(root) == ["finished"]


async def test_prune_spares_a_tree_whose_child_is_in_use():
    async with Team().open() as root:
        await conversation.chat(root, "fan fan a")
        (leaf,) = [
            Session(root.runtime, id)
            for id in await members(root)
            if len(await members(Session(root.runtime, id))) == 1
        ]
        await conversation.schedule(leaf, "Later.", name="t", after=10**6)
        assert await conversation.prune(root.runtime, older_than=0) == []
        await conversation.run(leaf, "again", checkpoint="after_prompt")
        await conversation.unschedule(leaf, "t")
        assert await conversation.prune(root.runtime, older_than=0) == []
        await conversation.interrupt(leaf)
        assert len(await conversation.prune(root.runtime, older_than=0)) == 3


async def test_an_answer_that_a_parents_hook_has_yet_to_see_outlives_the_childs_vacuum():
    class Quote(Hooks):
        def on_result(self, ctx, call, text):
            return f"<{text}>"

    async with Team(hooks=[Quote()]).open() as root:
        await conversation.run(root, "fan a|pay")
        await until_reported(root.runtime)
        await conversation.vacuum(await handle(root, (await conversation.children(root))[0]))
        assert await finish(root) == '["<A>", "<<paid>>"]'  # the hook binds the child's own call too

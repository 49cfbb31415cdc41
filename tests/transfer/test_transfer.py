import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from attrs import evolve

from pixir_py import (
    InputTooLarge,
    InvalidInput,
    SessionExists,
    StoreError,
    UnsupportedVersion,
    conversation,
    open_runtime,
    transfer,
)
from pixir_py.core.history import NO_RESULT
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, call
from pixir_py.transfer import source
from tests.support import STORES, Flaky, add, chatting, echo, texts, timeline
from tests.transfer.test_trees import damage

CALL = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
MESSAGES = [
    {"role": "user", "content": "Café\u2028?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "3"},
    {"role": "assistant", "content": "Three."},
]
TEXTS = ["Café\u2028?", "", "3", "Three."]


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


COMMENTED = "// A trip.\n" + lines(MESSAGES[:2]) + "# The rest.\n" + lines(MESSAGES[2:])
FENCED = f"```json\n{json.dumps(MESSAGES)}\n```"


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize(
    "text",
    [json.dumps(MESSAGES, indent=1), lines(MESSAGES), json.dumps({"messages": MESSAGES}), COMMENTED, FENCED],
    ids=["list", "lines", "object", "comments", "fenced"],
)
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r")])
async def test_openai_style_messages_come_in_however_they_were_saved(text, encoding, end):
    async with chatting() as (session, _):
        done = await transfer.import_file(
            session.runtime, write("trip.json", (text + "\n").replace("\n", end), encoding)
        )
        assert (done.session.id, await texts(done.session), done.warnings) == ("trip", TEXTS, [])
        assert await conversation.chat(done.session, "next") == "re: next"


@pytest.mark.parametrize("form", ["object", "lines", "meta named"])
async def test_picoclaw_keeps_its_key_summary_and_dates(store, form):
    header = {"key": "telegram:123", "summary": "Earlier."}
    created, updated = "2025-03-01T10:00:00.123456789+02:00", "2025-04-01T00:00:00Z"
    if form == "object":
        path = write("a.json", json.dumps({**header, "messages": MESSAGES, "created": created, "updated": updated}))
    else:
        write(
            "a.jsonl", "truncated, and not even JSON\n\n" + lines([{"role": "user", "content": "skipped"}, *MESSAGES])
        )
        write(
            "a.meta.json", json.dumps({**header, "skip": 2, "count": 6, "created_at": created, "updated_at": updated})
        )
        path = "a.jsonl" if form == "lines" else "a.meta.json"
    async with open_runtime(store=store) as runtime:
        done = await transfer.import_file(runtime, path, agent="not loaded")
        info = await conversation.get(runtime, "telegram:123")
        assert (await texts(done.session), await conversation.summary(done.session), done.warnings) == (
            TEXTS,
            "Earlier.",
            [],
        )
        dates = [datetime.fromtimestamp(when, UTC).isoformat() for when in (info.created, info.updated)]
        assert (info.agent, dates) == ("not loaded", ["2025-03-01T08:00:00.123456+00:00", "2025-04-01T00:00:00+00:00"])
        with pytest.raises(SessionExists, match="telegram:123"):
            await transfer.import_file(runtime, path)


async def test_what_is_mended_is_warned_of_by_line():
    messages = [{"role": "system", "content": "Be brief."}, MESSAGES[2], *MESSAGES[:2]]
    async with chatting() as (session, model):
        done = await transfer.import_file(session.runtime, write("a.jsonl", lines(messages)))
        assert [warning[:16] for warning in done.warnings] == ["a.jsonl, line 2 ", "a.jsonl, line 4 "]
        await conversation.chat(done.session, "next")
        assert (model.requests[0].instructions, model.requests[0].messages[-2].text) == ("Be brief.", NO_RESULT)


GOOD = lines(MESSAGES[:1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + '{"role": "user", "content": "torn', "line 2 is not valid JSON"),
        (GOOD + '{"role": "user",\n' + GOOD, "line 2 is not valid JSON"),
        (GOOD + "\n\n[1]\n", "line 4"),
        (GOOD + '{"role": "wizard", "content": "x"}', "line 2 .* 'wizard'"),
        (GOOD + '{"role": "user", "content": 5}', "line 2 .* malformed"),
        (GOOD + lines(MESSAGES[2:3]), "line 2 .* no earlier call"),
        ('[\n{"role": "user", "content": "a"},\n{"content": "b"}]', 'line 3 .* no "role"'),
        ('{"key": "k",\n"created": "yesterday", "messages": []}', "line 2 must have a date"),
        ('{"key": "k",\n"messages": 5}', "line 2 must have a list"),
        ('{"key": "' + "k" * 513 + '", "messages": []}', "512"),
        ("[" * 100_000, "nested too deeply"),
        ("[" + GOOD + ",\n]", f"line {1 if sys.version_info >= (3, 13) else 2} .* comma"),
        ("[" + GOOD + "// why\n]", "line 2 .* comment"),
        (" \n", "empty"),
        (GOOD.encode("latin-1", "replace").decode("utf-8", "surrogateescape"), "line 1 is not UTF-8"),
    ],
    ids=lambda value: value[-12:].encode("ascii", "replace").decode(),
)
async def test_a_bad_file_is_refused_whole_with_its_line(text, words):
    Path("bad.jsonl").write_text(text, errors="surrogateescape")
    async with open_runtime(store="memory:") as runtime:
        with pytest.raises(InvalidInput, match=rf"bad\.jsonl.*{words}"):
            await transfer.import_file(runtime, "bad.jsonl")
        assert await conversation.list_sessions(runtime) == []


async def test_a_file_over_the_limit_is_refused_unread():
    with open("huge.json", "wb") as file:
        file.truncate(source.MAX_BYTES + 1)
    async with open_runtime(store="memory:") as runtime:
        with pytest.raises(InputTooLarge):
            await transfer.import_file(runtime, "huge.json")


@pytest.mark.parametrize("vacuumed", [False, True])
async def test_our_own_export_loses_nothing(store, vacuumed):
    async with chatting([call("add", a=1, b=2), echo, echo], tools=[add], start={"metadata": {"log": "\ud800"}}) as (
        session,
        _,
    ):
        await conversation.chat(session, "nul\0 \u2028 \x1b \ud800")
        if vacuumed:
            await conversation.vacuum(session)
        await conversation.run(session, "paused", checkpoint="after_prompt")
        exported, events = await transfer.export_session(session), await timeline(session)
    async with chatting(store=store) as (other, _):
        with pytest.raises(SessionExists):
            await transfer.import_file(other.runtime, write("s.jsonl", exported))
        await conversation.delete(other)
        await transfer.import_file(other.runtime, "s.jsonl", agent="ignored")
        assert (await timeline(other), await transfer.export_session(other)) == (events, exported)
        as_list = write("s.json", json.dumps([json.loads(row) for row in exported.splitlines()], indent=1))
        twin = (await transfer.import_file(other.runtime, as_list, id="twin")).session
        await conversation.resume(twin)
        assert (await conversation.wait(twin)).text == "re: paused"

        rows = exported.splitlines(keepends=True)
        for bad, error in (
            (rows[:-1], InvalidInput),
            (rows[:2] + rows[3:], InvalidInput),
            ([*rows[:-1], rows[-1].replace('"v":3', '"v":9')], UnsupportedVersion),
        ):
            with pytest.raises(error, match=r"bad\.jsonl, line"):
                await transfer.import_file(other.runtime, write("bad.jsonl", "".join(bad)), id="bad")


async def test_the_other_exports():
    code = "<script>x</script> ![a](http://b)\n## Assistant\n```html\n<b>code</b>\n```\n```open"
    async with chatting() as (session, _):
        await conversation.set_history(session, MESSAGES)
        assert json.loads(await transfer.export_session(session, "openai")) == [
            m | {"content": m["content"] or ""} for m in MESSAGES
        ]
        await conversation.add_message(session, "user", code)
        markdown = await transfer.export_session(session, "markdown")
    assert markdown.count("\n## Assistant") == 2 and '```\nadd {"a": 1, "b": 2}\n```' in markdown
    assert "<script" not in markdown and "![a]" not in markdown and "> <b>code</b>" in markdown


@pytest.mark.parametrize("kind", STORES)
async def test_a_copy_can_be_run_again_after_an_interruption(store, kind, tmp_path):
    target = Flaky(STORES[kind](tmp_path / "target"))
    async with chatting(store=store, start={"namespace": "u"}) as (session, _), open_runtime(store=target) as there:
        here = session.runtime
        await conversation.write_memory(session, "shared", scope="agent")
        made = [await conversation.start(here, id=f"{n}", create=True) for n in range(20)]
        await conversation.chat(made[0], "hi")
        await conversation.vacuum(made[0])
        with pytest.raises(StoreError):
            await transfer.copy_sessions(here, there, on_progress=lambda *_: setattr(target, "down", True))
        target.down = False
        assert {x.status for x in await transfer.copy_sessions(here, there)} == {"copied", "unchanged"}
        assert await conversation.list_sessions(there) == await conversation.list_sessions(here)
        assert [m.text for m in await conversation.memories(there, agent="helper", namespace="u")] == ["shared"]

        for one in made[0], made[1], await conversation.start(there, id="1"):
            await conversation.add_message(one, "user", "more")
        changed = {x.id: x.status for x in await transfer.copy_sessions(here, there) if x.status != "unchanged"}
        assert changed == {"0": "copied", "1": "failed"}
        assert await timeline(await conversation.start(there, id="0")) == await timeline(made[0])


async def test_a_result_whose_call_was_lost_is_salvaged_as_a_note():
    store = MemoryStore()
    async with chatting([call("add", a=1, b=2), echo, echo], store=store, tools=[add]) as (session, _):
        await conversation.chat(session, "go")
        await damage(store, "s", 4)  # the message that made the call
        assert (await transfer.diagnose(session.runtime))[1][0].kind == "damaged"
        saved = await transfer.salvage(session.runtime, "s")
        assert await texts(saved) == ["go", "(A tool, whose call was lost, gave this result: 3)", "re: 3"]
        assert await conversation.chat(saved, "next") == "re: next"


@pytest.mark.parametrize("lost", [2, 3, 6])
async def test_a_salvage_keeps_later_edits_and_is_erased_with_its_session(lost):
    store = MemoryStore()
    async with chatting(store=store) as (session, _):
        for prompt in "Hello.", "Again.", "My card is 4111.":
            await conversation.chat(session, prompt)
        await conversation.update(session, metadata={"user": "ada"}, title="Cards")
        await conversation.write_memory(session, "Likes tea.")
        redacted = [evolve(x, text=x.text.replace("4111", "[card]")) for x in await conversation.history(session)]
        await conversation.set_history(session, redacted)
        await damage(store, "s", lost)
        saved = await transfer.salvage(session.runtime, "s")
        assert (await texts(saved))[-2:] == ["My card is [card].", "re: My card is [card]."]
        exported = await transfer.export_session(saved)
        assert "4111" not in exported and "Likes tea." in exported and "Cards" in exported
        assert sorted(await conversation.erase(session.runtime, metadata={"user": "ada"})) == ["s", "s-salvaged"]


@pytest.mark.parametrize("is_damaged_first", [True, False])
async def test_a_salvage_keeps_the_prompts_that_were_still_waiting(is_damaged_first):
    async with chatting([Hang()], store=(store := MemoryStore())) as (session, _):
        await conversation.update(session, title="Lost")
        for prompt, if_busy in ("first", "reject"), ("steers", "steer"), ("queued", "queue"), ("regretted", "queue"):
            receipt = await conversation.send(session, prompt, if_busy=if_busy)
        await conversation.withdraw(session, receipt.input_id)
        await conversation.update(session, title="Lost too")
        await damage(store, "s", 2 if is_damaged_first else (await conversation.get(session.runtime, "s")).seq)
        saved = await transfer.salvage(session.runtime, "s")
        assert await texts(saved) == ["first", "steers", "queued"] and not await conversation.pending_inputs(saved)


async def test_a_copy_takes_one_id_as_that_id():
    async with chatting() as (session, _), open_runtime(store="memory:") as there:
        await conversation.start(session.runtime, id="ss", create=True)
        assert await transfer.copy_sessions(session.runtime, there, ids="ss") == [transfer.Copied("ss", "copied")]


@pytest.mark.parametrize("dry_run", [True, False])
async def test_prune_leaves_a_damaged_session_to_be_salvaged(dry_run):
    store = MemoryStore()
    async with chatting(store=store) as (session, _):
        await conversation.chat(session, "Hello.")
        await damage(store, "s", 3)
        assert await conversation.prune(session.runtime, older_than=0, dry_run=dry_run) == []


@pytest.mark.parametrize(("lost", "first"), [(2, ["re: 0"]), (5, ["0", "re: 0"])])
async def test_a_salvage_takes_no_more_than_a_later_edit_did(lost, first):
    async with chatting(store=(store := MemoryStore())) as (session, _):
        for prompt in "012":
            await conversation.chat(session, prompt)
        await conversation.set_history(session, (await conversation.history(session))[:-2])
        await damage(store, "s", lost)
        assert await texts(await transfer.salvage(session.runtime, "s")) == [*first, "1", "re: 1"]

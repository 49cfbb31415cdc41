import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from pixir_py import (
    Hooks,
    InvalidInput,
    Message,
    ProviderError,
    Refuse,
    SessionBusy,
    SessionExists,
    ToolCall,
    conversation,
)
from pixir_py.core.history import NO_RESULT, mend
from pixir_py.providers import Reply
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.testing.script import find_fault
from tests.support import Gate, add, chatting, echo, onlooker, status, texts, timeline


def user(text):
    return Message("user", text)


def calls(*ids):
    return Message("assistant", tool_calls=tuple(ToolCall("add", id=id) for id in ids))


def result(id, text):
    return Message("tool", text, call_id=id)


async def test_edits_reach_the_next_request_after_a_restart(store):
    whole = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "add", "arguments": "{}"}}]}
    async with chatting(store=store) as (session, _):
        await conversation.add_message(session, "user", "dropped")
        await conversation.add_message(session, "user", "kept")
        for text in "first", "second":
            await conversation.add_message(session, whole)
            assert (await texts(session))[-1] == NO_RESULT
            await conversation.add_message(session, result("c", text))
        await conversation.truncate_history(session, 5)
        await conversation.set_summary(session, "So far, little.")
    async with chatting(store=store, instructions="Be brief.") as (session, model):
        await conversation.chat(session, "next")
        assert [m.text for m in model.requests[0].messages] == ["kept", "", "first", "", "second", "next"]
        assert model.requests[0].instructions.startswith("Be brief.\n\n")
        assert model.requests[0].instructions.endswith(await conversation.summary(session))
        await conversation.set_summary(session, "")
        await conversation.chat(session, "last")
        assert model.requests[1].instructions == "Be brief."


@pytest.mark.parametrize(("keep", "left"), [(-1, 0), (0, 0), (1, 1), (2, 1), (3, 1), (4, 4), (5, 5), (99, 5)])
async def test_truncation_keeps_a_call_and_its_results_together(keep, left):
    async with chatting([[call("add", a=1, b=2)] * 2, "ok", echo], tools=[add]) as (session, _):
        await conversation.chat(session, "go")
        before = await texts(session)
        await conversation.truncate_history(session, keep)
        assert await texts(session) == before[5 - left :]
        assert await conversation.chat(session, "next") == "re: next"


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ([user("a"), calls("x", "y"), result("y", "2")], ["a", "", NO_RESULT, "2"]),
        ([calls("x"), user("a"), result("x", "late")], ["", "late", "a"]),
        ([calls("x"), calls("x"), result("x", "newest")], ["", NO_RESULT, "", "newest"]),
        ([calls("x", "x"), result("x", "1"), result("x", "2")], ["", "1", "2"]),
        ([calls("", "y"), result("", "1"), result("", "2")], ["", "1", "2"]),
        ([result("cut off", "1"), user("a"), Message("assistant", " "), user("")], ["a"]),
        ([{"role": "user", "content": [{"type": "text", "text": "a"}]}], ["a"]),
    ],
)
async def test_what_has_one_obvious_repair_is_mended(given, wanted):
    async with chatting() as (session, _):
        await conversation.set_history(session, given)
        assert await texts(session) == wanted
        assert await conversation.chat(session, "next") == "re: next"


@pytest.mark.parametrize(
    "bad",
    [
        result("nobody", "1"),
        result("x", "again"),
        Message("system", "a"),
        Message("user", 5),
        Message("user", "a", tool_calls=(ToolCall("add"),)),
        Message("assistant", "a", opaque={"a": object()}),
        {"content": "no role"},
        {"role": "assistant", "tool_calls": [{"id": "z"}]},
        "text",
    ],
)
async def test_the_rest_is_refused_by_name_and_changes_nothing(bad):
    async with chatting() as (session, _):
        await conversation.set_history(session, good := [user("a"), calls("x"), result("x", "1")])
        with pytest.raises(InvalidInput, match="Message 3 "):
            await conversation.set_history(session, [*good, bad])
        with pytest.raises(InvalidInput):
            await conversation.add_message(session, bad)
        assert await conversation.history(session) == good


IDS = st.sampled_from(["", "x", "y"])
MESSAGES = (
    st.builds(user, st.sampled_from(["", "a"]))
    | st.builds(result, IDS, st.just("r"))
    | st.lists(IDS, max_size=3).map(lambda ids: calls(*ids))
)


@given(st.lists(MESSAGES, max_size=8))
def test_no_edit_yields_a_history_that_a_provider_refuses(messages):
    try:
        mended = mend([("m", message) for message in messages], 100)
    except InvalidInput:
        assert any(message.role == "tool" for message in messages)
    else:
        assert find_fault([*mended, user("next")]) is None
        assert mend([("m", message) for message in mended], 100) == mended


async def test_only_the_title_and_metadata_change_during_a_turn(store):
    async with chatting([Hang()], store=store, start={"metadata": {"a": 1}}) as (session, _), onlooker(store) as other:
        await conversation.send(session, "go")
        for name, *args in [
            ("add_message", "user", "a"),
            ("set_history", []),
            ("truncate_history", 0),
            ("set_summary", "a"),
            ("vacuum",),
            ("compact",),
        ]:
            with pytest.raises(SessionBusy):
                await getattr(conversation, name)(other, *args)
        await conversation.update(other, title="Trip")
        await conversation.update(other, metadata={"b": 2})
        assert await conversation.interrupt(session)
        (info,) = await conversation.list_sessions(session.runtime, metadata={"b": 2})
        assert (info.title, info.metadata) == ("Trip", {"b": 2})


async def test_a_fork_at_any_seq_is_usable_and_runs_nothing(store):
    gate = Gate()
    script = [[call("add", a=1, b=2), call("gate")], "done", [call("add", a=1, b=2), call("gate")]]
    settings = {
        "store": store,
        "tools": [add, gate.tool(review=True)],
        "start": {"instructions": "Mine.", "metadata": {"a": 1}},
    }
    async with chatting(script, **settings) as (session, _):
        gate.opened.set()
        await conversation.chat(session, "one", asker=lambda review: "allow")
        await conversation.set_summary(session, "Earlier.")
        await conversation.run(session, "two")
        before, model, lengths = await timeline(session), ScriptedProvider(echo), []
        for seq in range(len(before) + 1):
            fork = await conversation.fork(session, at=seq)
            info = await conversation.get(session.runtime, fork.id)
            assert (info.parent, info.status, info.metadata, info.reviews) == ("s", "new", {"a": 1}, ())
            lengths.append(len(await texts(fork)))
            assert await conversation.chat(fork, "next", provider=model) == "re: next"
        assert sorted(set(lengths)) == [0, 1, 4, 5, 6, 9] and lengths == sorted(lengths)
        assert (model.requests[0].instructions, model.requests[-1].instructions[-8:]) == ("Mine.", "Earlier.")
        assert (gate.calls, await timeline(session), await status(session)) == (1, before, "waiting")
        with pytest.raises(InvalidInput, match="ends at seq"):
            await conversation.fork(session, at=999)
        with pytest.raises(SessionExists):
            await conversation.fork(session, id="s")


async def test_search_finds_live_and_compacted_words_and_no_others(store):
    async with chatting(lambda _: "Noted.", store=store) as (session, _):
        prompts = {
            "a": "A refund in Paris",
            "b": "PARIS: 100% crème\nbrûlée",
            "c": "Привет, 東京",
            "d": "edited away",
            "e": "compacted " * 99,
        }
        made = {id: await conversation.start(session.runtime, id=id, create=True) for id in prompts}
        for id, prompt in prompts.items():
            await conversation.chat(made[id], prompt)
        await conversation.truncate_history(made["d"], 0)
        await conversation.update(made["d"], title="Holiday")
        assert await conversation.compact(made["e"])
        wanted = {
            "paris": "ba",
            "paris refund": "a",
            "CRÈME brûl": "b",
            "привет": "c",
            "東京": "c",
            "%": "b",
            "_": "",
            "edited": "",
            "holiday": "d",
            "compacted": "e",
            "turn_started": "",
        }
        for words, ids in wanted.items():
            assert (words, "".join(x.id for x in await conversation.list_sessions(session.runtime, search=words))) == (
                words,
                ids,
            )
        assert [x.id for x in await conversation.list_sessions(session.runtime, search="paris", limit=1)] == ["b"]


async def test_a_prompt_replaces_an_earlier_one_wholly_or_not_at_all():
    class Polite(Hooks):
        def on_input(self, ctx, text):
            if text == "rude":
                raise Refuse

    async with chatting([echo, echo, echo, Hang()], hooks=[Polite()]) as (session, _):
        for prompt in "one", "two":
            await conversation.chat(session, prompt)
        for prompt, index in ("rude", 0), ("x", 1), ("x", 4), ("x", -1), ("x", True):
            with pytest.raises((Refuse, InvalidInput)):
                await conversation.send(session, prompt, replace_from=index)
        for wanted in "started", "duplicate":
            assert (await conversation.send(session, "2", replace_from=2, request_id="edit")).status == wanted
            await conversation.wait(session)
        await conversation.send(session, "three")
        assert (await conversation.send(session, "x", replace_from=0, if_busy="queue")).status == "busy"
        assert await texts(session) == ["one", "re: one", "2", "re: 2", "three"]


async def test_replaced_turns_leave_no_captured_memory(store):
    async with chatting(store=store, memory="auto", start={"namespace": "ada"}) as (session, _):
        for prompt in "cut", "same", "same":
            await conversation.chat(session, prompt)
        await conversation.truncate_history(session, keep_last=4)
        await conversation.add_message(session, "user", "by hand")
        await conversation.chat(session, "wrong")
        first, *rest = await conversation.history(session)
        await conversation.set_history(session, [evolve(first, text="edited"), *rest])
        await conversation.vacuum(session)
        await conversation.send(
            await conversation.fork(session), "in a fork", replace_from=0, checkpoint="after_prompt"
        )
        for prompt in "again", "right":
            await conversation.wait(session, turn=(await conversation.send(session, prompt, replace_from=2)).turn)
        kept = [memory.text.split()[1] for memory in await conversation.memories(session)]
        assert kept == ["right", "same", "cut"]


@pytest.mark.parametrize("then", [None, "vacuum", "fork"])
async def test_a_prompt_that_the_summary_tells_of_is_not_replaced(then):
    async def summarise(job):
        return " ".join(message.text[:9] for message in job.messages)

    script = [Reply("word " * 400, tool_calls=(ToolCall("add", '{"a": 1, "b": 2}'),)), echo, echo, echo, echo]
    async with chatting(script, tools=[add], context_window=500, compaction=summarise) as (session, _):
        await conversation.chat(session, "regretted")
        await conversation.chat(session, "later")
        if then == "vacuum":
            await conversation.vacuum(session)
        session = await conversation.fork(session) if then == "fork" else session
        history = await texts(session)
        assert history[0] == "regretted" and "regretted" in await conversation.summary(session)
        await conversation.run(session, "waits", checkpoint="after_prompt")
        with pytest.raises(InvalidInput, match="part of a summary"):  # and not `busy`, which invites an interrupt
            await conversation.send(session, "other", replace_from=0)
        await conversation.interrupt(session)
        await conversation.send(session, "other", replace_from=history.index("later"))
        await conversation.wait(session)
        await conversation.set_summary(session, "")
        assert (await conversation.send(session, "other", replace_from=0)).status == "started"


class Tidy(Hooks):
    def on_result(self, ctx, call, text):
        return f"{call.name}: {text}"

    def on_reply(self, ctx, reply):
        return evolve(reply, text=reply.text.removeprefix("Hm."))


@pytest.mark.parametrize("id", ["c", ""])
async def test_hooks_see_an_added_result_with_the_call_that_it_answers(id):
    async with chatting(hooks=[Tidy()]) as (session, _):
        await conversation.set_history(session, [user("Go."), calls("c")])
        await conversation.add_message(session, result(id, "1"))
        await conversation.add_message(session, Message("assistant", tool_calls=(ToolCall("card", id="c"),)))
        await conversation.add_message(session, result(id, "2"))
        assert await texts(session) == ["Go.", "", "add: 1", "", "card: 2"]


async def test_a_reply_that_a_hook_leaves_empty_is_not_stored():
    async with chatting(hooks=[Tidy()]) as (session, _):
        await conversation.set_history(session, [user("Go."), Message("assistant", "Hm."), user("Well?")])
        assert await conversation.chat(session, "Now.") == "re: Now."


@pytest.mark.parametrize("vacuums", [False, True])
async def test_a_retry_works_on_the_turns_prompt_and_not_on_its_steering(vacuums):
    gate = Gate("Working.")
    script = [gate, ProviderError("No.", "refused_request"), "Done."]
    async with chatting(script, memory="auto") as (first, _):
        session = await conversation.start(first.runtime, namespace="ann")
        await conversation.send(session, "The task.")
        await conversation.send(session, "Be brief.", if_busy="steer")
        gate.opened.set()
        assert (await conversation.wait(session)).status == "error"
        if vacuums:
            await conversation.vacuum(session)
        await conversation.retry(session)
        await conversation.wait(session)
        assert [x.text for x in await conversation.memories(session)] == ["User: The task.\nAssistant: Done."]


async def test_cleared_results_stay_in_a_search_through_edits_that_remove_nothing():
    def page(n: int) -> str:
        return f"{'word ' * 300} needle{n} {'word ' * 300}"

    script = [*(call(page, n=n) for n in range(8)), "Done."]
    async with chatting(script, tools=[page], context_window=6_000) as (session, _):
        await conversation.chat(session, "Read.")
        assert "needle0" not in " ".join(await texts(session))
        await conversation.truncate_history(session, 1_000)
        assert len(await conversation.list_sessions(session.runtime, search="needle0")) == 1

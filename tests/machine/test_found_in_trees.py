"""Bugs that the machine found in trees, and in what the sweeper takes up."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

from pixir_py import (
    Agent,
    Budget,
    Delegate,
    Hooks,
    NothingToResume,
    ProviderError,
    Session,
    StoreError,
    Tool,
    UnknownReview,
    UnknownWait,
    conversation,
    open_runtime,
    subagent,
)
from pixir_py.conversation.handle import state_of
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.support import Gate, chatting, echo, onlooker, status, timeline, together

from .store import Disk, Link


@pytest.fixture
def disk():
    return Disk(seed=0, fault_rate=0, lag=0.1)


@asynccontextmanager
async def leading(link, child=echo, tools=(), tasks=("Work.",), **settings):
    """Session "s", which gives each prompt to a child, and answers with what that says."""

    def lead(request):
        return echo(request) if request.messages[-1].role == "tool" else [call("member", task=x) for x in tasks]

    member = Agent("member", ScriptedProvider(child), tools=tools)
    async with chatting(lead, tools=[subagent(member)], store=link, runtime=settings) as (root, _):
        yield root


def before_a_child_is_made(link, function):
    commit = link.commit

    async def intercepted(one):
        if len(one.appends) > 1:
            link.commit = commit
            await function()
        return await commit(one)

    link.commit = intercepted


def as_a_child_is_made(disk, fault):
    async def spoil():
        link.planned["write"].append(fault)

    before_a_child_is_made(link := Link(disk), spoil)
    return link


def pays(request):
    return "Paid." if len(request.messages) > 1 else call("gate")


def the_child(disk):
    (child,) = (story for id, story in disk.stories.items() if id != "s")
    return child


@pytest.mark.parametrize("fault", ["fails", "lands, then fails", "lands, then down"])
async def test_a_child_whose_making_is_in_doubt_runs_once_and_its_first_events_are_published(clock, disk, fault):
    async with leading(as_a_child_is_made(disk, fault)) as root, conversation.subscribe(root.runtime) as events:
        assert await conversation.chat(root, "go") == "re: re: Work."
        seen = []
        while (event := await anext(events)).type != "turn_ended":
            seen += [event.seq] if event.seq and event.session_id != "s" else []
        assert seen == [1, 2, 3, 4]


async def test_a_child_that_runs_before_its_making_is_answered_has_its_events_published_in_order(clock, disk):
    commit = (link := Link(disk)).commit

    async def answers_late(one):
        deleted = await commit(one)
        if len(one.appends) > 1:
            await conversation.wait(Session(root.runtime, the_child(disk).id))
        return deleted

    link.commit = answers_late
    async with leading(link) as root, conversation.subscribe(root.runtime) as events:
        await conversation.send(root, "go")
        seen = []
        while (event := await anext(events)).type != "turn_ended":
            seen += [event.seq] if event.seq and event.session_id != "s" else []
        assert seen == [1, 2, 3, 4]


@pytest.mark.parametrize("fault", ["crashes", "lands, then crashes"])
async def test_a_parent_that_crashes_as_it_makes_a_child_leaves_none_at_work(clock, disk, fault):
    async with leading(as_a_child_is_made(disk, fault), [Hang()]) as root:
        assert (await conversation.run(root, "go")).error.code == "session_crashed"
        await trio.sleep(5)
        assert [story.now.turn for story in disk.stories.values()] == [None] * (1 + (fault != "crashes"))


@pytest.mark.parametrize("how", ["interrupt", "delete"])
async def test_no_child_is_made_after_its_parent_was_stopped(clock, disk, how):
    async def stop_the_parent():
        link.freeze(0.5, suspected=True)
        await getattr(conversation, how)(far)

    before_a_child_is_made(link := Link(disk), stop_the_parent)
    async with leading(link, [Hang()]) as root, onlooker(Link(disk)) as far:
        await conversation.send(root, "go")
        await trio.sleep(5)
        assert list(disk.stories) == ["s"] and disk.stories["s"].now.turn is None


async def test_interrupting_a_parent_spares_a_prompt_that_was_queued_at_its_child(clock, disk):
    async with leading(Link(disk), [call("ask_user", question="Which?"), echo], [ask_user]) as root:
        await conversation.run(root, "go")
        child = Session(root.runtime, the_child(disk).id)
        await conversation.send(child, "And you?", if_busy="queue")
        await conversation.interrupt(root)
        assert (await conversation.wait(child, turn=2)).text == "re: And you?"


async def test_a_wait_for_a_queued_turn_ends_when_the_child_ahead_of_it_is_orphaned(clock, disk):
    def child(request):
        return call("gate") if request.messages[0].text == "Ask." else Hang()

    team = {"child": child, "tools": [Gate().tool(review=True)], "tasks": ["Ask.", "Work."]}
    team["auto_resume"] = False
    async with leading(Link(disk), **team) as root:
        await conversation.send(root, "go")
        await trio.sleep(1)
        async with leading(Link(disk), **team) as far:
            await conversation.decide(far, (await conversation.pending_reviews(far))[0].id, approve=True)
        assert await status(root) == "orphaned"
        with trio.fail_after(60):
            assert (await conversation.run(root, "next", if_busy="queue")).status == "orphaned"


async def test_a_child_that_the_budget_has_no_permit_for_waits_with_its_orphaned_parent(clock, disk):
    async def child(request):
        if request.messages[0].text == "Ask.":
            return call("refund")
        await trio.sleep(30)
        return "Done."

    async def refund():  # the virtual clock would not wait for a thread
        return "Refunded."

    team = {"child": child, "tools": [Tool(refund, review=True)], "tasks": ["Ask.", "Work."], "auto_resume": False}
    async with leading(Link(disk), **team) as far:
        async with leading(Link(disk), **team) as root:
            await conversation.send(root, "go", budget=Budget(requests=3))
            await trio.sleep(1)
            await conversation.decide(far, (review := (await conversation.pending_reviews(far))[0]).id, approve=True)
            await trio.sleep(1)
        await trio.sleep(60)
        assert disk.stories[review.session_id].entries[-1].type == "permit_requested"
        assert (await conversation.wait(far)).status == "orphaned"
        await conversation.resume(far)
        assert (await conversation.wait(far)).error.code == "turn_budget"
        assert {x.status for x in await conversation.children(far)} == {"finished"}


async def test_an_orphan_is_taken_up_though_its_task_crashed_at_the_first_try(clock, disk):
    async with chatting([Hang()], store=Link(disk)) as (session, _):
        await conversation.send(session, "go")
    (link := Link(disk)).planned["write"].append("crashes")
    async with open_runtime([Agent("helper", ScriptedProvider(echo))], store=link) as runtime:
        await trio.sleep(10)
        assert await status(Session(runtime, "s")) == "finished"


async def test_a_turn_whose_request_fails_as_it_is_interrupted_does_not_pause_first(clock, disk):
    async def fail_soon(request):
        await trio.sleep(0.05)
        return ProviderError("The model is down.")

    async with chatting(fail_soon, retry_for=60, store=Link(disk)) as (near, _), onlooker(Link(disk)) as far:
        await conversation.send(near, "go")
        result, _ = await together(lambda: conversation.wait(near), lambda: conversation.interrupt(far))
        assert result.status == "interrupted" and "request_failed" in [event.type for event in await timeline(near)]


async def test_a_parent_hears_of_a_deleted_childs_end_though_it_cannot_be_written_to_at_the_time(clock, disk):
    async with leading(link := Link(disk), [call("gate")], [Gate().tool(review=True)]) as root:
        await conversation.run(root, "go")
        commit = link.commit

        async def fails_for_the_root(one):
            if any(append.info.id == "s" for append in one.appends):
                raise OSError("No space left on device")
            return await commit(one)

        link.commit = fails_for_the_root
        await conversation.delete(Session(root.runtime, the_child(disk).id))
        link.commit = commit
        await trio.sleep(5)
        assert "It was interrupted." in (await conversation.wait(root)).text


async def test_a_reader_of_a_tree_is_told_of_a_failed_read_and_goes_on(clock, disk):
    async with leading(Link(disk)) as root, onlooker(link := Link(disk)) as far:
        await conversation.chat(root, "go")
        seen, failures = [], 0
        async with conversation.subscribe(far, after=0, children=True) as events:
            link.planned["read"] += ["fails"] * 3
            while len(seen) < len(disk.entries):
                try:
                    event = await anext(events)
                    seen += [event] if event.seq else []
                except StoreError:
                    failures += 1
        assert failures and [x.session_id for x in seen if x.type == "turn_ended"] == [the_child(disk).id, "s"]


@pytest.mark.parametrize("how", ["delete", "erase"])
async def test_a_deletion_reaches_a_child_that_is_made_while_it_is_under_way(clock, disk, how):
    async with leading(Link(disk), [Hang()]) as root, onlooker(link := Link(disk)) as far:
        await conversation.update(root, metadata={"user": 7})
        link.planned["write"].append("slow")
        disk.random.choice = max  # for five seconds
        async with trio.open_nursery() as nursery:
            remove = partial(conversation.erase, far.runtime, metadata={"user": 7})
            nursery.start_soon(remove if how == "erase" else partial(conversation.delete, far))
            await trio.sleep(1)
            await conversation.send(root, "go")
        assert the_child(disk).deleted and disk.stories["s"].deleted


async def test_a_parent_with_an_open_review_stays_waiting_when_a_worker_that_cannot_run_it_stops_its_child(clock, disk):
    def lead(request):
        return echo(request) if request.messages[-1].role == "tool" else [call("member", task="Work."), call("gate")]

    gate = Gate()
    member = Agent("member", ScriptedProvider([call("gate")]), tools=[gate.tool(review=True)])
    tools = [subagent(member), gate.tool(review=True)]
    async with chatting(lead, tools=tools, store=Link(disk)) as (root, _), onlooker(Link(disk)) as far:
        await conversation.run(root, "go")
        await conversation.interrupt(Session(far.runtime, the_child(disk).id))
        await trio.sleep(5)
        assert await status(root) == "waiting"
        (review,) = await conversation.pending_reviews(root)
        await conversation.decide(root, review.id, approve=False)
        assert (await conversation.wait(root)).status == "done"
        assert any("It was interrupted." in message.text for message in await conversation.history(root))


@pytest.mark.parametrize("remove", [conversation.vacuum, conversation.delete])
async def test_a_subscription_ends_with_a_child_whose_deletion_landed_unseen(clock, disk, remove):
    async with leading(link := Link(disk)) as root:
        await conversation.chat(root, "go")
        async with conversation.subscribe(Session(root.runtime, the_child(disk).id)) as events:
            link.planned["write"] += ["lands, then down"]
            with trio.CancelScope() as caller:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(together, partial(remove, root))
                    while not the_child(disk).deleted:
                        await disk.moved.park()
                    caller.cancel()
            with trio.fail_after(60):
                assert [event async for event in events if event.seq] == []


@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_a_subscription_ends_with_a_deleted_child_though_the_store_then_goes_down(clock, disk, how):
    async with leading(link := Link(disk)) as root:
        await conversation.chat(root, "go")
        commit = link.commit

        async def goes_down_after_deleting(one):
            if deleted := await commit(one):
                link.go_down(3)
            return deleted

        async with conversation.subscribe(Session(root.runtime, the_child(disk).id)) as events:
            link.commit = goes_down_after_deleting
            await (conversation.delete(root) if how == "delete" else conversation.prune(root.runtime, older_than=0))
            with trio.fail_after(60):
                assert [event async for event in events if event.seq] == []


async def test_a_childs_empty_answer_outlasts_a_vacuum(clock, disk):
    class Pass(Hooks):
        async def on_result(self, *arguments):
            """With a hook here, the parent reads each answer from its child's log."""

    def lead(request):
        return "done" if request.messages[-1].role == "tool" else call("both")

    async def both() -> object:
        return [Delegate("member", "Be silent."), Delegate("member", "Ask first.")]

    def work(request):
        return call("gate") if request.messages[-1].text == "Ask first." else ""

    member = Agent("member", ScriptedProvider(work), tools=[Gate().tool(review=True)])
    async with chatting(lead, tools=[both, subagent(member)], hooks=[Pass()], store=Link(disk)) as (root, _):
        await conversation.run(root, "go")
        await trio.sleep(1)
        (silent,) = (x for x in await conversation.children(root) if x.status == "finished")
        await conversation.vacuum(Session(root.runtime, silent.id))
        (review,) = await conversation.pending_reviews(root)
        await conversation.decide(root, review.id, approve=False)
        await conversation.wait(root)
        assert (await conversation.history(root))[2].text.count("its reply was empty") == 2


@pytest.mark.parametrize("erase", [conversation.vacuum, conversation.delete])
async def test_a_reported_answer_is_kept_when_a_siblings_must_be_read_from_its_log(clock, disk, erase):
    def work(request):
        return {"Be brief.": "Brief.", "Ask first.": call("gate")}.get(request.messages[-1].text, "long " * 7000)

    async def both() -> object:
        return [Delegate("member", "Be brief."), Delegate("member", "Ask first.")]

    member = Agent("member", ScriptedProvider(work), tools=[Gate().tool(review=True)])
    async with chatting([call("both"), "done"], tools=[both, subagent(member)], store=Link(disk)) as (root, _):
        await conversation.run(root, "go")
        await trio.sleep(1)
        (brief,) = (x for x in await conversation.children(root) if x.status == "finished")
        await erase(Session(root.runtime, brief.id))
        (review,) = await conversation.pending_reviews(root)
        await conversation.decide(root, review.id, approve=False)
        await conversation.wait(root)
        assert (await conversation.history(root))[2].text.startswith('["Brief.", "long long')


async def test_a_wait_of_a_deleted_child_is_unknown_to_its_root(clock, disk):
    tools = [Gate().tool(review=True), ask_user]
    async with leading(Link(disk), [[call("gate"), call("ask_user", question="Which?")]], tools) as root:
        await conversation.run(root, "go")
        ids = {wait.kind: wait.id for wait in await conversation.pending_waits(root)}
        (review,) = await conversation.pending_reviews(root)
        await conversation.delete(Session(root.runtime, the_child(disk).id))
        with pytest.raises(UnknownReview, match="was deleted"):
            await conversation.decide(root, review.id, approve=True)
        with pytest.raises(UnknownWait, match="was deleted"):
            await conversation.resolve(root, ids["result"], "This.")


async def test_an_interrupt_brings_the_report_of_a_child_that_another_worker_has_already_stopped(clock, disk):
    link = Link(disk)
    async with leading(link, [Hang("Half")]) as root, onlooker(Link(disk)) as other:
        await conversation.send(root, "go")
        await trio.sleep(1)
        link.planned["write"].extend([None, None, *["fails"] * 100])  # the two turns end, and the report is not stored
        await conversation.interrupt(root)
        assert the_child(disk).find("turn_ended") and not disk.stories["s"].find("child_reported", status="ended")
        await conversation.interrupt(other)
        assert disk.stories["s"].find("child_reported", status="ended")


async def test_a_child_that_was_run_and_deleted_while_its_maker_was_frozen_is_not_made_again(clock, disk):
    link, gate = Link(disk), Gate()
    gate.opened.set()
    commit = link.commit

    async def lands_and_freezes(one):
        deleted = await commit(one)
        if len(one.appends) > 1:
            link.commit = commit
            link.freeze(10, suspected=True)
            raise StoreError("The connection dropped before the answer came.")
        return deleted

    link.commit = lands_and_freezes
    async with leading(link, pays, [gate.tool()]) as root:
        await conversation.send(root, "go")
        await trio.sleep(1)
        member = Agent("member", ScriptedProvider(pays), tools=[gate.tool()])
        async with open_runtime([member, Agent("helper", ScriptedProvider([]))], store=Link(disk)) as other:
            session = Session(other, the_child(disk).id)
            await conversation.resume(session)
            assert (await conversation.wait(session)).text == "Paid."
            await conversation.delete(session)
        await trio.sleep(20)
        assert (gate.calls, len(the_child(disk).find("session_created"))) == (1, 1)


async def test_a_child_that_was_interrupted_ends_when_its_parent_is_taken_up_by_a_worker_without_its_agent(clock, disk):
    async with leading(link := Link(disk), [Hang("Half")]) as root, onlooker(Link(disk)) as other:
        await conversation.send(root, "go")
        await trio.sleep(1)
        link.freeze(100, suspected=False)
        with trio.move_on_after(0.5):
            await conversation.interrupt(Session(other.runtime, the_child(disk).id))
        link.freeze(100, suspected=True)
        async with chatting(store=Link(disk)):
            await trio.sleep(2)
            assert [entry.type for entry in the_child(disk).entries[-3:]] == [
                "interrupt_requested",
                "turn_claimed",
                "turn_ended",
            ]


@pytest.mark.parametrize(("step", "waits"), [(call("gate"), True), (Hang("Half"), False)])
async def test_a_send_ends_an_orphaned_tree_only_if_no_child_has_a_wait_that_it_could_not_report(
    clock, disk, step, waits
):
    commit = (link := Link(disk)).commit

    async def loses_reports(one):
        if one.acks:
            raise StoreError("The store is down.")
        return await commit(one)

    link.commit = loses_reports
    async with leading(link, [step], [Gate().tool(review=True)]) as root:
        await conversation.send(root, "go")
        await trio.sleep(1)
    async with chatting(store=Link(disk), runtime={"auto_resume": False, "sweep": "watched"}) as (root, _):
        assert not disk.stories["s"].find("child_reported")
        sent = await conversation.send(root, "Anyone there?")
        assert (sent.status == "busy", not disk.stories["s"].find("turn_ended", turn=1)) == (waits, waits)


async def test_a_clean_shutdown_is_not_forgotten_for_that_of_a_worker_whose_claim_never_landed(clock, disk):
    async with chatting([Hang("Half")], store=Link(disk)) as (session, _):
        await conversation.send(session, "go")
    commit = (link := Link(disk)).commit

    async def stalls_on_appends(one):
        return await (trio.sleep_forever() if one.appends else commit(one))

    link.commit = stalls_on_appends
    async with chatting(store=link, runtime={"auto_resume": False}) as (session, _):
        with trio.move_on_after(1):
            await conversation.resume(session)
    async with chatting(store=Link(disk)) as (session, _):
        await conversation.wait(session)
        left = await session.runtime._worker.store.entries(["released"])
    assert [claim.event.get("released") for claim in disk.stories["s"].find("turn_claimed")] == [True]
    assert left == []


async def test_no_turn_stays_held_for_mail_that_another_worker_has_recorded(clock, disk):
    entries, gate = (slow := Link(disk)).entries, Gate()
    gate.opened.set()

    async def answers_late(kinds, session_id=None):
        found = await entries(kinds, session_id)
        await trio.sleep(5 if found and session_id == "s" and "mail" in kinds else 0)
        return found

    async def asks_again(request):
        await trio.sleep(0.5)
        return call("gate")

    slow.entries, slow.changes = answers_late, trio.sleep_forever  # nothing else may make it read the root again
    tools = [gate.tool(review=True)]
    async with (
        leading(Link(disk), asks_again, tools) as root,
        leading(slow, asks_again, tools, sweep="watched") as other,
    ):
        await conversation.run(root, "go")
        (review,) = await conversation.pending_reviews(root)
        with trio.move_on_after(0.2):
            await conversation.decide(other, review.id, approve=True)
        await trio.sleep(20)
        assert (disk.stories["s"].now.paused, other.runtime._worker.held.of("s")) == ("waiting", {})


async def test_a_queued_turn_runs_if_a_worker_ends_the_one_before_it_while_it_opens(clock, disk):
    async with chatting([Hang("Half")], store=(link := Link(disk))) as (session, _):
        await conversation.send(session, "first")
        await trio.sleep(1)
        link.freeze(100, suspected=False)
        async with chatting(store=Link(disk)) as (other, _):
            with trio.move_on_after(0.5):
                await conversation.send(other, "second", if_busy="interrupt")
        link.cut()
    await trio.sleep(10)
    async with chatting(store=Link(disk)):
        await trio.sleep(10)
        assert [x.event["status"] for x in disk.stories["s"].find("turn_ended")] == ["interrupted", "done"]


async def test_a_turn_that_was_handed_to_a_worker_which_had_left_counts_no_takeover(clock, disk):
    async with chatting([Hang("Half"), Hang("Half")], store=Link(disk)) as (session, _):
        await conversation.send(session, "first")
        async with chatting(store=Link(disk)) as (other, _):
            await conversation.send(other, "second", if_busy="queue", asker=lambda _: "allow")
        await conversation.interrupt(session, clear_queue=False)
        await trio.sleep(10)
        turn = (await state_of(session)).turn
        assert (turn.number, len(disk.stories["s"].find("turn_claimed")), turn.takeovers) == (2, 1, 0)


async def test_resume_of_a_tree_whose_worker_only_seemed_dead_reports_no_success(clock, disk):
    entries = (slow := Link(disk)).entries

    async def answers_late(kinds, session_id=None):
        await trio.sleep(3 * ("mail" in kinds))
        return await entries(kinds, session_id)

    async with leading(link := Link(disk), [Hang("Half")]) as root, leading(slow, auto_resume=False) as other:
        await conversation.send(root, "go")
        await trio.sleep(1)
        link.freeze(2, suspected=True)
        slow.entries = answers_late
        assert await status(other) == "orphaned"
        with pytest.raises(NothingToResume):
            await conversation.resume(other)
        assert not disk.stories["s"].find("turn_claimed")

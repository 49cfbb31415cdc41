"""The machine is worth as much as the bugs that it finds. Each of these is planted alone.

A bug goes in where the library meets the world: in the store, which changes what a worker writes or reads; in a tool
or a hook; or around a public function. So none depends on how the library is built.
"""

import json
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from attrs import evolve
from msgspec.structs import replace

from pixir_py import Budget, conversation
from pixir_py.stores import Conflict
from pixir_py.testing.script import words

from . import model, promises
from .features import WholeMachine
from .machine import How, explore
from .store import Crash, Link
from .world import Settings

pytestmark = pytest.mark.slow

BUGS = []
HERE = How(False, 0, None, None, 7.0)


def planted(promise, owner, name, *, opening="answers", then=None, steps=1, **world):
    """The function takes the place of `owner.name`, and is given the real one first.

    So that the search is short, each example begins with the model's move `opening`, and `then` with some rules.
    """

    def register(bug):
        BUGS.append(pytest.param(promise, owner, name, bug, opening, then, steps, world, id=bug.__name__))

    return register


def changed(records, change):
    """`change` alters a record's fields, or returns others."""
    return [json.dumps(change(fields := json.loads(record)) or fields).encode() for record in records]


def planted_in_writes(promise, **search):
    """The function changes each record on its way into the store."""

    def register(change):
        async def bug(real, link, commit):
            appends = [replace(append, records=changed(append.records, change)) for append in commit.appends]
            return await real(link, replace(commit, appends=appends))

        bug.__name__ = change.__name__
        planted(promise, Link, "commit", **search)(bug)

    return register


def planted_in_reads(promise, **search):
    """The function changes each record on its way to a worker."""

    def register(change):
        async def bug(real, link, *args):
            page = await real(link, *args)
            return page and evolve(page, records=changed(page.records, change))

        bug.__name__ = change.__name__
        planted(promise, Link, "read", **search)(bug)

    return register


def planted_in_entries(promise, **search):
    """The function is given each entry that a commit puts, and returns those to put in its place."""

    def register(change):
        async def bug(real, link, commit):
            return await real(link, replace(commit, puts=[new for old in commit.puts for new in change(old)]))

        bug.__name__ = change.__name__
        planted(promise, Link, "commit", **search)(bug)

    return register


def forget(record, *names):
    for name in names:
        record.pop(name, None)


def blank(record):
    """A record that holds the same place in the log, and does nothing."""
    return {name: record[name] for name in ("v", "seq", "time", "append")} | {"type": "session_updated"}


def sends(move, **options):
    return lambda machine: machine.send(HERE, "interrupt", [move], None, options)


def restarts(machine, **settings):
    machine.world.replace(machine.world.slot("s", False), Settings(**settings), kill=True)
    machine.world.advance(3.0)


def kills_in(move, **options):
    def then(machine):
        machine.send(HERE._replace(then=0.1), "interrupt", [move, "pays"], None, options)
        restarts(machine)

    return then


# 1 to 6


@planted(promises.AcknowledgedMeansStored, Link, "commit", steps=3)
async def a_prompt_is_acknowledged_before_it_is_stored(real, link, commit):
    return [] if any(b"turn_started" in x for one in commit.appends for x in one.records) else await real(link, commit)


def repeats_a_request_after_a_vacuum(machine):
    machine.edit_and_vacuum(HERE, "add_message", 7.0, "a")


@planted_in_reads(promises.AcknowledgedMeansStored, then=repeats_a_request_after_a_vacuum)
def a_snapshot_forgets_request_ids(record):
    forget(record, "request_ids")


@planted(promises.OneTurnRecordsProgress, Link, "commit", steps=10)
async def the_fence_is_ignored(real, link, commit):
    with suppress(Conflict):
        return await real(link, commit)
    link.disk.note(link, commit, [])
    return []


@planted(promises.OneTurnRecordsProgress, Link, "_as_seen", opening="hangs", steps=3)
def a_live_worker_is_taken_for_dead(real, link, info):
    return evolve(info, status="orphaned") if info.status == "running" and info.worker != link.id else info


@planted_in_writes(promises.ASessionIsAlwaysUsable, opening="meets a hung tool", then=sends("answers"))
def an_interrupted_call_gets_no_result(record):
    return blank(record) if record["type"] == "tool_result" and "interrupted" in record["text"] else record


@planted(promises.AToolCallRunsAtMostOnce, model, "tool", then=kills_in("pays slowly"))
def a_lost_call_is_run_again(real, function, **settings):
    return real(function, **settings | {"idempotent": True})


@planted(promises.ASubscriberMissesNothing, conversation, "subscribe", opening="drawls", steps=10)
@asynccontextmanager
async def a_late_subscriber_skips_the_missing_text(real, *args, **options):
    class Skipping:
        def __aiter__(self):
            return self

        async def __anext__(self):
            event = await anext(events)
            return evolve(event, text=words(event.text)[-1]) if event.type == "text_delta" else event

    async with real(*args, **options) as events:
        yield Skipping()


def sends_on_both_workers(machine):
    machine.send_on_both_workers(HERE, "queue", "answers", None)


@planted(promises.AFailureStaysInItsSession, Link, "changes", then=sends_on_both_workers)
async def a_crash_reaches_the_runtime(real, link):
    await real(link)
    raise Crash


# 7 to 9


@planted(promises.EveryWaitHasAnEnd, model, "tool", opening="meets a hung tool")
def a_call_loses_its_time_out(real, function, **settings):
    return real(function, **settings | {"timeout": None})


@planted_in_entries(promises.EveryWaitHasAnEnd, opening="delegates to three")
def a_report_is_lost(entry):
    return [] if b'"report"' in entry.body else [entry]


@planted_in_entries(promises.WaitingIsFree, opening="defers three")
def the_index_misses_the_expiry_of_a_result(entry):
    return [replace(entry, due=None) if entry.kind == "result" else entry]


@planted(promises.WaitingIsFree, Link, "commit", opening="defers")
async def a_worker_keeps_a_turn_that_waits(real, link, commit):
    deleted = await real(link, commit)
    if any(append.info.status == "waiting" for append in commit.appends):
        await trio.sleep(30)
    return deleted


@planted_in_writes(promises.ATroubleIsNoResult, then=kills_in("pays slowly"))
def a_cancellation_becomes_a_tools_result(record):
    return record | {"text": "Cancelled"} if record.get("outcome") == "unknown" else record


@planted_in_reads(promises.ATroubleIsNoResult, then=kills_in("pays slowly", context="a connection"))
def a_turn_goes_on_without_its_context(record):
    forget(record.get("options", {}), "given")


# 10: trees


@planted(promises.ATreeActsAsOne, Link, "commit", opening="delegates")
async def a_child_is_made_in_a_commit_of_its_own(real, link, commit):
    deleted = await real(link, replace(commit, appends=commit.appends[:1]))
    for append in commit.appends[1:]:
        await real(link, type(commit)(appends=[append]))
    return deleted


@planted_in_entries(promises.ATreeActsAsOne, opening="delegates to three")
def a_childs_usage_is_counted_twice(entry):
    if usage := (mail := json.loads(entry.body)).get("report", {}).get("usage"):
        usage["output_tokens"] = 2 * usage.get("output_tokens", 0)
    return [replace(entry, body=json.dumps(mail).encode())]


@planted_in_entries(promises.ATreeActsAsOne, opening="delegates to three")
def a_parent_gets_another_answer(entry):
    return [replace(entry, body=entry.body.replace(b'"answer":"reply', b'"answer":"no reply'))]


def deletes_a_tree(machine):
    machine.delete_a_tree(HERE, "delegates", 5, conversation.delete)


@planted(promises.ATreeActsAsOne, Link, "commit", then=deletes_a_tree)
async def a_deletion_leaves_the_children(real, link, commit):
    if not commit.deletions:
        return await real(link, commit)
    link.disk.note(link, commit, deleted := [deletion.session_id for deletion in commit.deletions])
    return deleted


# 11 and 12: hooks and rules


@planted(promises.HooksSeeTextFirst, model, "Redact", opening="drawls", hooked=True)
def deltas_pass_the_hook(real):
    hook = real()
    hook.streams = True
    return hook


@planted_in_reads(promises.RulesFollowTheWork, then=sends("delegates to three", permission_mode="read_only"))
def a_child_does_not_inherit_permissions(record):
    for binding in record.get("bound_by", ()):
        forget(binding, "options")


@planted_in_reads(promises.RulesFollowTheWork, opening="delegates to three", strict=True)
def a_child_does_not_inherit_hooks(record):
    forget(record, "bound_by")


@planted(promises.RulesFollowTheWork, model, "Handoff", opening="hands off", strict=True)
def a_handoff_drops_the_rules(real, agent):
    return real(agent, inherit=False)


@planted_in_entries(promises.RulesFollowTheWork, then=sends("delegates to three", budget=Budget(requests=4)))
def each_child_gets_the_whole_budget(entry):
    mail = json.loads(entry.body)
    return [replace(entry, body=json.dumps(mail | {"permits": 3}).encode()) if "permits" in mail else entry]


def regenerates_a_dry_run(machine):
    sends("answers", dry_run=True)(machine)
    machine.regenerate(HERE._replace(other=True), ["pays"], 1)


@planted_in_reads(promises.RulesFollowTheWork, then=regenerates_a_dry_run)
def a_regeneration_runs_for_real(record):
    forget(record, "options")


# 13: accepted prompts


def queues_behind_an_orphan(machine):
    machine.lose_worker_at_work("drawls", 1, 0, ("is killed", 0), 0)
    machine.world.replace(machine.world.slot("s", False), Settings(auto_resume=False), kill=True)
    machine.send(HERE, "queue", [], None, {})


@planted(promises.AnAcceptedPromptIsAnswered, conversation, "send", then=queues_behind_an_orphan)
async def a_queued_prompt_ends_an_orphaned_turn(real, session, *args, **options):
    if (await conversation.get(session.runtime, session.id)).status == "orphaned":
        await conversation.interrupt(session)
    return await real(session, *args, **options)


@planted_in_entries(promises.AnAcceptedPromptIsAnswered, then=lambda x: x.deploy_again_and_again("hangs", False, 0.7))
def a_clean_shutdown_counts_as_a_death(entry):
    return [] if entry.kind == "released" else [entry]


def interrupts_before_a_tick(machine):
    machine.schedule(HERE, "a", 0.0, [])
    machine.interrupt(HERE, None, True)


@planted(
    promises.AnAcceptedPromptIsAnswered, conversation, "interrupt", opening="defers", then=interrupts_before_a_tick
)
async def an_interrupt_discards_a_timers_prompt(real, session, **options):
    for pending in await conversation.pending_inputs(session):
        await conversation.withdraw(session, pending.id)
    return await real(session, **options)


# 14: workflows


def restarts_in_a_chain(**settings):
    def then(machine):
        for slot in 0, 1:
            machine.world.replace(slot, Settings(), kill=True)
        machine.send(HERE._replace(then=1.0), "interrupt", ["runs a chain"], None, {})
        machine.world.replace(1, Settings(**settings), kill=True)
        restarts(machine, **settings)

    return then


@planted(promises.AFinishedStepNeverRunsAgain, model, "tool", then=kills_in("runs branches"))
def a_lost_step_is_run_again(real, function, **settings):
    return real(function, **settings | {"idempotent": True})


@planted_in_reads(promises.AFinishedStepNeverRunsAgain, then=restarts_in_a_chain())
def a_replay_gets_another_result(record):
    return record | {"text": "result 0"} if record["type"] == "tool_result" and "parent" in record else record


@planted_in_reads(promises.AFinishedStepNeverRunsAgain, then=restarts_in_a_chain(release=2))
def a_new_check_takes_the_result_of_the_payment(record):
    """Each recorded step reads as the one that the new code has in its place."""
    if record["type"] == "step_requested" and record["place"] in ("1", "2") and "label" in record["arguments"]:
        tag = record["arguments"]["label"].partition("/")[0]
        tool, how, label = {"1": ("look", "quickly", "check"), "2": ("pay", "quickly", "a0")}[record["place"]]
        return record | {"tool": tool, "arguments": {"how": how, "label": f"{tag}/{label}"}}


# 15: what is owed


@planted_in_entries(promises.AMessageIsReadOnce, opening="tells three")
def a_message_is_lost(entry):
    return [] if b'"type":"message"' in entry.body else [entry]


@planted_in_entries(promises.AMessageIsReadOnce, opening="tells three")
def a_message_is_posted_twice(entry):
    again = replace(entry, key=f"{entry.key}2", body=entry.body.replace(b'"input_id":"', b'"input_id":"0'))
    return [entry, again] if b'"type":"message"' in entry.body else [entry]


@planted_in_entries(promises.AMessageIsReadOnce, then=sends("tells three", permission_mode="read_only"))
def a_message_forgets_the_rules_of_its_sender(entry):
    return [replace(entry, body=entry.body.replace(b'"permission_mode":"read_only"', b'"permission_mode":"auto"'))]


@planted_in_entries(promises.AMessageIsReadOnce, opening="starts three jobs")
def a_background_child_gives_another_answer(entry):
    return [replace(entry, body=entry.body.replace(b' and on"', b'"'))]


@planted_in_entries(promises.WhatIsOwedIsDelivered, opening="fails", posts=True)
def an_error_is_not_owed(entry):
    return [] if entry.kind == "outbox" and b'"error"' in entry.body else [entry]


@planted_in_entries(promises.WhatIsOwedIsDelivered, steps=5, posts=True)
def a_message_gets_a_new_key_after_a_failure(entry):
    return [replace(entry, body=entry.body.replace(b'"key":"', b'"key":"0'))] if b"OSError" in entry.body else [entry]


@planted(promises.WhatIsOwedIsDelivered, Link, "entries", opening="defers three", posts=True)
async def the_newest_message_is_posted_first(real, link, kinds, *args):
    entries = await real(link, kinds, *args)
    return entries[::-1] if "outbox" in kinds else entries


@planted(promises.WhatIsOwedIsDelivered, Link, "is_connected", steps=5, posts=True)
async def a_worker_that_posts_is_taken_for_dead(real, link, worker):
    return False


# Spending and stored texts


@planted(promises.SpendingIsTheSumOfTheLogs, Link, "commit", then=kills_in("drawls"))
async def a_lost_request_is_not_counted(real, link, commit):
    claims = any(b'"turn_claimed"' in record for append in commit.appends for record in append.records)
    return await real(link, replace(commit, spending=()) if claims else commit)


def forks_a_large_result(machine):
    machine.send(HERE, "interrupt", ["fetches"], None, {"max_iterations": 1})
    machine.fork(HERE, None)


@planted(promises.AResultIsKeptWhole, Link, "commit", then=forks_a_large_result)
async def a_fork_gets_no_blobs(real, link, commit):
    appends = [replace(x, blobs={}) if x.info.parent else x for x in commit.appends]
    return await real(link, replace(commit, appends=appends))


# Timers, state, handoffs and the feed


def ticks_through_a_restart(machine):
    machine.schedule(HERE, "a", "*/3 * * * * *", [])
    restarts(machine)


@planted_in_reads(promises.ATimerFiresOnce, opening="defers", then=ticks_through_a_restart)
def a_restart_forgets_that_a_tick_is_queued(record):
    if record["type"] == "timer_fired":
        forget(record, "input_id")


@planted(promises.NoChangeOfStateIsLost, model.ToolContext, "update_state", opening="takes notes")
def a_change_is_applied_twice(real, ctx, change):
    real(ctx, change)
    real(ctx, change)


@planted_in_writes(promises.AHandoffLasts, opening="hands off")
def a_handoff_is_not_stored(record):
    return blank(record) if record["type"] == "agent_changed" else record


@planted(promises.TheFeedGivesEveryEvent, Link, "read_feed", opening="pays")
async def the_feed_skips_the_end_of_a_span(real, link, *args):
    page = await real(link, *args)
    return evolve(page, spans=[evolve(span, upto=max(span.after + 1, span.upto - 1)) for span in page.spans])


@pytest.mark.parametrize(("promise", "owner", "name", "bug", "opening", "then", "steps", "world"), BUGS)
def test_a_planted_bug_breaks_its_promise(promise, owner, name, bug, opening, then, steps, world, monkeypatch):
    class Watching(WholeMachine):
        promises = (promise,)

        def begin(self, *settings, **options):
            super().begin(*settings, **world, moves=[opening], then=0.1)
            if then:
                then(self)

    def with_the_bug(*args, **options):
        return bug(real, *args, **options)

    real, with_the_bug.__name__ = getattr(owner, name), name
    monkeypatch.setattr(owner, name, with_the_bug)
    with pytest.raises(promises.Broken, match=f"^{promise.__name__}: "):
        for batch in range(30):
            explore(Watching, batch, shrink=False, steps=steps)

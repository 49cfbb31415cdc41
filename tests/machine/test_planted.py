"""The machine is worth as much as the bugs that it finds. Each of these is planted alone."""

from functools import partial

import pytest
from attrs import evolve
from msgspec.structs import replace
from pixir_py.runtime.links import Links

from pixir_py import SessionInfo
from pixir_py.core import snapshots, steps, tree
from pixir_py.core.state import State
from pixir_py.core.transaction import Transaction
from pixir_py.runtime import commands, links, registry, tool_call
from pixir_py.runtime.config import TurnConfig
from pixir_py.runtime.feed import FeedReader
from pixir_py.runtime.log import Log
from pixir_py.runtime.subscription import Subscription
from pixir_py.stores import memory
from pixir_py.testing.script import words

from . import promises
from .features import WholeMachine
from .machine import How, Machine, explore

pytestmark = pytest.mark.slow

BUGS = []


def planted(promise, owner, name, *, opening=None, then=None, hooked=False, steps=15):
    """The function takes the place of `owner.name`, and is given the real one first.

    So that the search is short, each example of the whole machine may begin with the model's move `opening`,
    and `then` with a rule.
    """

    def register(bug):
        BUGS.append(pytest.param(promise, owner, name, bug, opening, then, hooked, steps, id=bug.__name__))

    return register


@planted(promises.AcknowledgedMeansStored, Log, "append")
async def events_are_published_before_the_append(real, log, change, **options):
    for event in change.events:
        log.topic.publish(event, change.state.info().log, own=True)
    return await real(log, change, **options)


@planted(promises.AcknowledgedMeansStored, snapshots, "take")
def a_snapshot_forgets_request_ids(real, *args, **options):
    return evolve(real(*args, **options), request_ids={})


@planted(promises.OneTurnRecordsProgress, memory, "check_place")
def the_fence_is_ignored(real, *args, **options):
    pass


@planted(promises.ASessionIsAlwaysUsable, Transaction, "add")
def an_interrupted_call_gets_no_result(real, change, *events):
    if events and events[-1].type == "turn_ended" and events[0].type == "tool_result":
        change.state = replace(change.state, turn=replace(change.state.turn, calls={}))
        events = [event for event in events if event.type != "tool_result"]
    real(change, *events)


@planted(promises.AToolCallRunsAtMostOnce, steps, "advance_call")
def a_lost_call_is_run_again(real, state, call, rules):
    return evolve(call.started, repeatable=True) if call.status == "lost" else real(state, call, rules)


@planted(promises.ASubscriberMissesNothing, Subscription, "poll")
def a_late_subscriber_skips_the_missing_text(real, subscription):
    event = real(subscription)
    return evolve(event, text=words(event.text)[-1]) if event and event.type == "text_delta" else event


@planted(promises.AFailureStaysInItsSession, registry, "must_pass")
def the_supervisor_catches_too_little(real, error):
    return not isinstance(error, Exception)


@planted(promises.EveryWaitHasAnEnd, tool_call, "check_call", opening="meets a hung tool", steps=1)
def a_call_loses_its_time_out(real, *args):
    return [evolve(event, timeout=None) if event.type == "tool_started" else event for event in real(*args)]


@planted(promises.WaitingIsFree, State, "inputs_for", opening="defers", steps=1)
def a_worker_keeps_a_turn_that_waits(real, state, worker):
    return real(state, worker) | ({state.turn.input_id} if state.turn else set())


@planted(promises.WaitingIsFree, SessionInfo, "_due_times", opening="defers three", steps=1)
def the_index_misses_the_expiry_of_a_result(real, info):
    return real(evolve(info, waits=()))


@planted(promises.ATroubleIsNoResult, tool_call, "must_pass", opening="pays slowly", steps=3)
def a_cancellation_becomes_a_tools_result(real, error):
    return False


@planted(promises.TheFeedGivesEveryEvent, FeedReader, "cursor_at", opening="pays", steps=10)
def a_cursor_skips_the_rest_of_its_span(real, reader, span, seq):
    return real(reader, span, span.upto)


@planted(promises.ATreeActsAsOne, delegation, "take_report", opening="delegates to three", steps=3)
def a_childs_usage_is_added_again_with_each_report(real, tx, report):
    known = tx.state.children.get(report.child)
    return real(tx, evolve(report, usage=report.usage + known.spent.usage) if known else report)


@planted(promises.ATreeActsAsOne, Links, "_report", opening="delegates to three", steps=3)
async def a_report_is_confirmed_before_the_parent_has_it(real, links, state, live):
    await links.commit(state.id, partial(tree.confirm_report, upto=state.seq))
    await real(links, state, live)


@planted(promises.EveryWaitHasAnEnd, commands.ActOnDue, "run", opening="delegates to three", steps=5)
async def a_lost_report_is_not_sent_again(real, command, task):
    await task.commit(partial(command._plan, task.worker))


def delegate_read_only(machine, how):
    machine.send(how, "interrupt", ["delegates to three"], None, {"permission_mode": "read_only"})


@planted(promises.ATreeActsAsOne, links, "_creation", opening="answers", then=delegate_read_only, steps=1)
def a_child_does_not_inherit_permissions(real, *args):
    command = real(*args)
    return replace(command, turn=evolve(command.turn, options=evolve(command.turn.options, permission_mode="auto")))


@planted(promises.HooksSeeTextFirst, TurnConfig, "withholds_live_text", opening="drawls", hooked=True, steps=1)
def deltas_pass_the_hook(real, config, name):
    return False


def set_a_cron_timer(machine, how):
    machine.schedule(how, "a", "*/3 * * * * *", [])


@planted(promises.ATimerFiresOnce, State, "is_held_back", opening="defers", then=set_a_cron_timer, steps=1)
def ticks_pile_up_behind_a_wait(real, state, timer):
    return False


@planted(promises.NoChangeOfStateIsLost, tool_call, "finish_call", opening="takes notes", steps=1)
def a_change_is_applied_twice(real, tx, call_id, ending, changes):
    real(tx, call_id, ending, changes * 2)


@planted(promises.AHandoffLasts, delegation, "hand_off", opening="hands off", steps=1)
def a_handoff_is_not_stored(real, calls):
    return real(calls)[:-1]


@pytest.mark.parametrize(("promise", "owner", "name", "bug", "opening", "then", "hooked", "steps"), BUGS)
def test_a_planted_bug_breaks_its_promise(promise, owner, name, bug, opening, then, hooked, steps, monkeypatch):
    class Watching(WholeMachine if opening else Machine):
        promises = (promise,)

        def begin(self, *world, moves, **options):
            super().begin(*world, moves=[opening] if opening else moves, then=options["then"], hooked=hooked)
            if then:
                then(self, How(False, 0, None, None, 7.0))

    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: bug(real, *args, **options))
    with pytest.raises(promises.Broken, match=f"^{promise.__name__}: "):
        for batch in range(100):
            explore(Watching, batch, shrink=False, steps=steps)

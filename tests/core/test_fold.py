from typing import get_args

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixir_py import Budget, ToolCall, Usage
from pixir_py._util import jsonio
from pixir_py._util.append_list import AppendList
from pixir_py.core import codec, events
from pixir_py.core.fold import IllegalEvent
from pixir_py.core.options import Options
from pixir_py.core.transaction import Transaction
from tests.support import ROOT

TEXT = st.text(st.characters() | st.sampled_from('\ud800\udc00\0\n\r\u2028\\"')).map(jsonio.join_surrogates)
CALL = events.AssistantMessage(tool_calls=(ToolCall("t", id="c"),))
STARTED = events.ToolStarted(call_id="c", tool="t", arguments={})


@given(TEXT, st.integers())
def test_an_event_comes_back_from_its_record(text, number):
    place = {"session_id": "s", "turn": 1, "seq": 2, "time": 1.5}
    options = Options(provider_opts={text: [number]}, budget=Budget(seconds=1.5), given=("context",))
    for event in (
        events.TurnStarted(prompt=text, input_id="i", worker="w", options=options, **place),
        events.AssistantMessage(text=text, tool_calls=(ToolCall(text, text, id="c"),), usage=Usage(number), **place),
    ):
        record = codec.encode_event(event, "append", {})
        assert codec.decode_event(record, "s", 2) == event
        assert len(record.splitlines()) == 1 and record.decode()
        assert jsonio.loads(jsonio.dumps(event.to_json())) == event.to_json()


def test_a_chain_never_changes():
    start = AppendList().plus(1)
    left, right = start.plus(2), start.plus(3, 4)
    assert [list(chain) for chain in (start, left, right, left.plus(5))] == [[1], [1, 2], [1, 3, 4], [1, 2, 5]]
    assert (start[-1], len(start)) == (1, 1)


@pytest.mark.parametrize(
    "illegal",
    [
        [events.TurnStarted(turn=2, prompt="p", input_id="j", worker="w")],
        [CALL, events.TurnEnded(status="done")],
        [CALL, events.RequestStarted()],
        [CALL, STARTED, STARTED],
        [CALL, STARTED, events.TurnClaimed(worker="other"), STARTED],
        [CALL, *[events.ToolResult(call_id="c", tool="t", text="")] * 2],
        [CALL, events.ReviewDecided(review_id="r", approved=True)],
        [events.TurnEnded(status="done"), events.TurnEnded(turn=1, status="error")],
    ],
)
def test_an_event_that_breaks_a_promise_is_refused(illegal):
    change = Transaction.creating(events.SessionCreated(seq=1, log="l", agent="a", workspace="/"), worker="w")
    change.add(events.TurnStarted(turn=1, prompt="p", input_id="i", worker="w"), events.RequestStarted(), *illegal[:-1])
    with pytest.raises(IllegalEvent):
        change.add(illegal[-1])


@pytest.mark.parametrize("cls", get_args(events.Event))
def test_every_event_and_field_is_documented(cls):
    (row,) = [line for line in (ROOT / "docs/events.md").read_text().splitlines() if line.startswith(f"| `{cls.type}`")]
    own = attrs.fields_dict(cls).keys() - attrs.fields_dict(events.BaseEvent).keys()
    assert [name for name in own if name[0] != "_" and f"`{name}`" not in row] == []


def test_attrs_takes_an_event_as_the_manual_says():
    event = events.SessionCreated(log="l", agent="a", workspace="/")
    assert attrs.evolve(event, title="t") == events.SessionCreated(log="l", agent="a", workspace="/", title="t")
    assert attrs.asdict(event).keys() | {"type"} == event.to_json().keys() and attrs.asdict(event)["log"] == "l"
    assert event.metadata is not events.SessionCreated(log="l", agent="a", workspace="/").metadata


@pytest.mark.parametrize("progress", [{"status": "running", "requests": 1}, {"status": "waiting"}])
def test_a_childs_progress_is_its_parents_too(progress):
    tx = Transaction.creating(events.SessionCreated(seq=1, log="l", agent="a", workspace="/"), worker="w")
    tx.add(events.TurnStarted(turn=1, prompt="p", input_id="i", worker="w"), events.RequestStarted())
    tx.add(events.TurnClaimed(worker="x"))
    tx.add(
        events.RequestStarted(), CALL, STARTED, events.Delegated(call_id="c", children=(events.Child("k", "a", "p"),))
    )
    tx.add(events.ChildReported(child="k", child_seq=2, status="running"))
    assert tx.state.turn.takeovers == 1
    tx.add(events.ChildReported(child="k", child_seq=9, **progress))
    assert tx.state.turn.takeovers == 0


def test_a_death_does_not_count_against_a_turn_while_its_background_child_may_be_making_progress():
    tx = Transaction.creating(events.SessionCreated(seq=1, log="l", agent="a", workspace="/"), worker="w")
    tx.add(events.TurnStarted(turn=1, prompt="p", input_id="i", worker="w"), events.RequestStarted(), CALL, STARTED)
    tx.add(events.Delegated(call_id="c", children=(events.Child("k", "a", "p"),), background=True))
    tx.add(events.ToolResult(call_id="c", tool="t", text="Started."), events.TurnClaimed(worker="x"))
    assert tx.state.turn.takeovers == 0
    tx.add(events.ChildReported(child="k", child_seq=9, status="waiting"), events.TurnClaimed(worker="y"))
    assert tx.state.turn.takeovers == 1


def test_workers_that_die_before_a_turns_first_step_count_from_the_first_that_claimed_it():
    tx = Transaction.creating(events.SessionCreated(seq=1, log="l", agent="a", workspace="/"), worker="w")
    tx.add(events.TurnStarted(turn=1, prompt="p", input_id="i", worker="w"))
    for count, worker in enumerate("xyz"):
        tx.add(events.TurnClaimed(worker=worker))
        assert tx.state.turn.takeovers == count

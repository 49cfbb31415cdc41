"""The commands for waits, timers, trees and state."""

import json
import shlex
from pathlib import Path

import pytest

from pixir_py import sync
from pixir_py.cli.sessions import complete
from pixir_py.testing import call
from tests.cli import shop
from tests.cli.test_cli import AUTO, objects

SHOP = ("--agents", "tests.cli.shop:clerk")


def waiting(cli, prompt, session="order-17"):
    assert cli("ask", prompt, "--session", session, *SHOP, *AUTO)[0] == 4
    return [wait["id"] for wait in objects(cli("waits", session, "--json")[1])]


def refused(result, words, code=2):
    return (result[0], result[1], result[2].count("\n")) == (code, "", 1) and words in result[2]


def test_each_kind_of_wait_is_listed_and_takes_only_its_own_kind_of_answer(cli):
    waiting(cli, "refund ship ask")
    ids = {wait["tool"]: wait["id"] for wait in objects(cli("waits", "--json")[1])}
    review, parcel, question = ids["refund"], ids["ship"], ids["ask_user"]
    assert '{"amount": 50} (Large.)' in cli("waits")[1]
    shown = cli("show", "order")[1]
    assert all(f"pixir-py {x}" in shown for x in (f"approve {review}", f"resolve {parcel}", f"answer {question}"))

    assert refused(cli("answer", review, "yes"), "approve or deny")
    assert refused(cli("approve", question), "answer or resolve")
    assert refused(cli("answer", "call_", "M"), "2 waits begin with")
    assert refused(cli("answer", "call_z", "M"), "pixir-py waits", 1)
    assert refused(cli("resolve", parcel, "--value", "{'a'}"), "not JSON")
    assert refused(cli("resolve", parcel, "--value", "[" * 100_000), "nested")
    assert refused(cli("resolve", parcel, "--value", '{"tracking": 1}'), "tracking")
    assert refused(cli("approve", review, "--arguments", "[]", *SHOP), "JSON object")
    assert refused(cli("approve", review, "--arguments", '{"amount": 30}'), "--agents")
    assert refused(cli("approve", review, "--arguments", '{"amount": "some"}', *SHOP), "refuses")
    assert len(objects(cli("waits", "--json")[1])) == 3

    assert cli("approve", review[:14], "--arguments", '{"amount": 30}', "--by", "lead", *SHOP)[0] == 4
    assert cli("resolve", parcel, "--value", "-", stdin=b'\xef\xbb\xbf{"tracking": "X1"}\r\n')[0] == 0
    code, _, err = cli("answer", question, "Medium", "--by", "buyer")
    assert code == 0 and "hibernated" in err and "pixir-py resume order-17 --agents MODULE:NAME" in err
    assert "pixir-py resume" in cli("sessions")[2]
    assert [cli("answer", "order-17", question, text)[0] for text in ("Medium", "Large")] == [0, 1]
    assert refused(cli("resume", "order-17"), "--agents")
    assert cli("resume", "order-17", *SHOP)[:2] == (0, "Medium\n")
    replayed = cli("replay", "order-17")[1]
    assert all(x in replayed for x in ('approved by lead as {"amount": 30}', "resolved by buyer: Medium"))
    assert "refunded 30" in cli("show", "order-17")[1]
    assert cli("waits")[1:] == ("", "Nothing is pending.\n")


def test_a_failure_can_be_a_result(cli):
    (parcel,) = waiting(cli, "ship")
    assert cli("resolve", parcel, "--error", "Out of stock.", *SHOP)[:2] == (0, "Out of stock.\n")


@pytest.mark.parametrize("named", [[], ["order-17"]])
def test_a_childs_review_is_listed_and_approved_at_the_root(cli, named):
    (review,) = waiting(cli, "delegate")
    root, child = objects(cli("sessions", "--children", "--json")[1])
    assert (child["spawned_by"], len(objects(cli("sessions", "--json")[1]))) == (root["id"], 1)
    assert cli("sessions", "--children")[1].splitlines()[2].split()[:3] == ["└", child["id"], "junior"]
    assert cli("waits")[1].splitlines()[1].split()[:4] == ["order-17", review, "review", "(child)"]
    assert f"Child: {child['id']} · agent junior · waiting" in cli("show", "order-17")[1]
    assert "child of order-17" in cli("show", child["id"][:12])[1]
    assert all(complete(id[:end], [id], "ids") == id for id in (child["id"], review) for end in range(1, len(id)))

    code, out, _ = cli("approve", *named, review, *SHOP)
    assert (code, out) == (0, "refunded 50\n")
    assert f"child {child['id']}" in cli("replay", "order-17")[1]
    assert "approved by" in cli("replay", "order-17", "--children")[1].partition("\nChild ")[2]
    replays = objects(cli("replay", "order-17", "--children", "--json")[1])
    assert [x["session_id"] for x in replays] == ["order-17", child["id"]]


@pytest.mark.parametrize("flags", [[], ["--arguments", '{"command": "touch b"}'], ["--resume"]])
def test_the_built_in_agent_goes_on_with_no_agents_flag(cli, model, flags):
    model.steps += [call("bash", command="touch a"), call("bash", command="touch c")]
    assert cli("ask", "go", "--session", "s", "--allow", "ls", *AUTO)[0] == 4
    (review,) = objects(cli("reviews", "--json")[1])
    code, _, err = cli("approve", review["id"], "--allow", "ls", *flags)
    assert "--agents" not in err
    if flags != ["--resume"]:
        assert (code, list(Path().glob("?"))) == (0, [])
        code, _, _ = cli(*shlex.split(err.rpartition("pixir-py ")[2]), "--allow", "ls")
    assert (code, [path.name for path in Path().glob("?")]) == (4, ["b" if "--arguments" in flags else "a"])


def test_retry_asks_again_with_no_new_prompt(cli):
    shop.outage.append("Down.")
    assert cli("ask", "ask", "--session", "s", *SHOP)[0] == 1
    assert "pixir-py retry s --agents" in cli("show", "s")[1]
    assert cli("retry", "s", *SHOP)[0] == 4
    assert cli("retry", "s", *SHOP)[0] == 3
    assert [message["role"] for message in objects(cli("show", "s", "--json")[1])] == ["user", "assistant"]


def test_timers_are_set_listed_and_cancelled(cli):
    waiting(cli, "ask")
    timer = ("schedule", "order", "nudge", "ask")
    for flags, words in [
        (["--after", "soon"], "--after"),
        (["--at", "tomorrow"], "--at"),
        (["--at", "2099-01-04T09:30"], "no time zone"),
        (["--at", "2099-01-04T09:30", "--tz", "Mars/Olympus"], "Mars/Olympus"),
        (["--cron", "often"], "cron"),
    ]:
        assert refused(cli(*timer, *flags), words)
    assert cli("timers")[1:] == ("", "No timer is set.\n")
    moments = [["2099-01-04T09:30", "--tz", "Europe/Paris"], ["2099-01-04T08:30Z"]]
    assert [json.loads(cli(*timer, "--json", "--at", *x)[1])["due"] for x in moments] == [4_071_198_600] * 2
    assert cli("schedule", "order", "soon", "ask", "--after", "2d")[0] == 0
    assert cli("schedule", "order", "daily", "ask", "--cron", "30 9 * * *", "--tz", "Asia/Tokyo")[0] == 0
    assert [x["name"] for x in objects(cli("timers", "--json")[1])] == ["daily", "soon", "nudge"]
    assert "30 9 * * * (Asia/Tokyo)" in cli("timers", "order")[1]
    assert all("Timer: nudge at 2099" in cli(command, "order")[1] for command in ("show", "replay"))
    assert [cli("unschedule", "order", "daily")[0] for _ in "ab"] == [0, 1]
    assert len(json.loads(cli("replay", "order", "--json")[1])["timers"]) == 2


def test_state_activity_and_prefixes(cli):
    for id in "order-17", "other", "order-2":
        waiting(cli, "ask", id)
    assert cli("state", "oth")[1] == "{}\n"
    assert json.loads(cli("state", "oth", "--update", '{"a": 1, "b": [2]}')[1]) == {"a": 1, "b": [2]}
    assert json.loads(cli("state", "oth", "--unset", "a")[1]) == {"b": [2]}
    assert refused(cli("state", "oth", "--update", '{"a": NaN}'), "nan")
    assert 'State: {"b": [2]}' in cli("show", "oth")[1]
    listed = [[x["id"] for x in objects(cli("sessions", "--json", "--order", by)[1])] for by in ("created", "updated")]
    assert listed == [["order-2", "other", "order-17"], ["other", "order-2", "order-17"]]

    assert refused(cli("show", "order"), "order-17, order-2")
    assert refused(cli("interrupt", "order-1"), "order-1", 1)
    assert refused(cli("vacuum", ""), "empty")
    assert [cli(command, "oth")[0] for command in ("interrupt", "export", "vacuum", "replay", "reviews")] == [0] * 5
    assert "1 copied" in cli("copy", "sqlite:.pixir/sessions.db", "jsonl:logs", "--session", "oth")[2]


def test_a_missing_default_store_advises_the_flag_and_show_lists_what_is_not_read_yet(cli):
    assert refused(cli("waits"), "--store URL or in $PIXIR_STORE", 1)
    assert refused(cli("waits", "--store", "sqlite:typo.db"), "Check the path", 1)
    waiting(cli, "refund")
    with sync.open_runtime([shop.clerk]) as runtime:
        sync.conversation.send(sync.conversation.start(runtime, id="order-17"), "And\nthen?", if_busy="queue")
    assert "Not read yet (user): And\\nthen?" in cli("show", "order-17")[1]


def test_requests_name_what_they_repeat_and_a_result_is_printed_whole(cli):
    (question,) = waiting(cli, "ask")
    assert cli("answer", question, "Lar\x1bge", *SHOP)[0] == 0
    first, second = cli("requests", "order-17")[1].split("\nRequest 2 of 2\n")
    assert "\n  ask_user: Ask the user" in first and first.endswith("\nuser:\n  ask\n")
    assert second.startswith("\ntools:\n  (as above)\n\n(the messages above: 1)\n\nassistant:\n")
    assert second.endswith("\ntool:\n  Lar\\x1bge\n")
    assert [len(x["messages"]) for x in objects(cli("requests", "order-17", "--json")[1])] == [1, 3]
    assert cli("result", "order-17", question)[:2] == (0, "Lar\x1bge\n")


def test_an_applications_session_goes_on_under_the_built_in_agent_and_keeps_its_metadata(cli, model, monkeypatch):
    monkeypatch.setenv("PIXIR_STORE", "sqlite:s.db")
    with sync.open_runtime([shop.clerk], store="sqlite:s.db") as runtime:
        sync.conversation.start(runtime, id="s", create=True, metadata={"shell": "zsh", "model": "T"})
    assert cli("ask", "refund", "--session", "s", *SHOP, *AUTO)[0] == 4
    assert cli("interrupt", "s")[0] == 0
    code, out, err = cli("ask", "Hello.", "--session", "s")
    assert (code, out) == (0, "re: Hello.\n") and "without the tools and instructions of agent 'clerk'" in err
    assert model.requests[-1]["model"] == "scripted"
    assert objects(cli("sessions", "--json")[1])[0]["metadata"] == {"shell": "zsh", "model": "T"}

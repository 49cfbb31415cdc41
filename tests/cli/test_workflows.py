"""Workflows in the commands and in the chat."""

import json
from pathlib import Path

from pixir_py import Agent, Delegate, Flow, call, sync, tool, workflow
from pixir_py.cli.settings import Project
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider
from tests import office
from tests.cli.test_cli import AUTO, objects
from tests.cli.test_commands import refused
from tests.office import nap

BILLING = ("--agents", "tests.office:modelless")


@workflow
async def doze(flow: Flow) -> None:
    """Sleep briefly."""
    await flow.sleep(0.05)


sleeper = Agent("sleeper", ScriptedProvider([Reply("Wait. ", tool_calls=[call(doze)]), "Done."]), tools=[doze])


@tool
def rest(how: str) -> Delegate:
    """Have a child sleep."""
    return Delegate("parent", call(how))


parent = Agent("parent", tools=[rest, doze, nap])


def pending(cli):
    return [wait["id"] for wait in objects(cli("waits", "--json")[1])]


def test_a_call_is_started_answered_and_listed_with_no_model(cli, monkeypatch):
    assert refused(cli("call", "missing", *BILLING), "missing")
    assert refused(cli("call", "count", '{"upto": "x"}', *BILLING), "upto")
    assert refused(cli("call", "count", "[]", *BILLING), "JSON object")
    assert refused(cli("ask", "Hello.", *BILLING), "no model")
    assert cli("sessions", "--json")[1] == ""

    code, out, err = cli("call", "settle", "--session", "s", *BILLING)
    assert (code, out) == (4, "")
    assert err.splitlines()[:4] == ["→ settle {}", '  → count {"upto": 2}', '    → double {"n": 0}', "    ← 0"]
    assert err.count("→ flow.sleep") == 1 and f"pixir-py approve {pending(cli)[0]}" in err

    monkeypatch.setenv("UPTO", "3")
    code, _, err = cli("approve", *pending(cli), *BILLING)
    for text in err, cli("show", "s")[1]:
        assert code == 4 and '\nRecorded: count {"upto":2}\nNow: count {"upto":3}\nMend the code' in text
    monkeypatch.delenv("UPTO")
    assert cli("resume", "s", *BILLING)[0] == 4
    assert cli("answer", *pending(cli), "M", *BILLING)[:2] == (0, "refunded 2 in M\n")

    rows = [row[6:].partition("finished")[0].rstrip() for row in cli("steps", "s")[1].splitlines() if "finished" in row]
    assert rows == ["settle", "└ count", "  └ double", "  └ double", "└ flow.sleep", "└ refund", "└ ask_user"]
    assert [x["result"] for x in objects(cli("steps", "s", "--json")[1])][-2:] == ["refunded 2", "M"]
    assert cli("steps", "s", "--turn", "2")[1:] == ("", "There are no calls.\n")


def test_a_sleep_is_no_outage_and_json_repeats_no_event(cli):
    code, _, err = cli("call", "nap", "--session", "n", *BILLING)
    assert code == 4 and "sleeps until" in err and "model" not in err + cli("show", "n")[1].partition("user:")[0]
    seqs = [event["seq"] for event in objects(cli("call", "settle", "--json", *BILLING)[1])]
    assert seqs == list(range(2, len(seqs) + 2))


def test_a_childs_sleep_is_waited_out_or_named_like_the_turns_own(cli):
    agents = "--agents", "tests.cli.test_workflows:parent"
    assert cli("call", "rest", '{"how": "doze"}', *agents)[0] == 0
    code, _, err = cli("call", "rest", '{"how": "nap"}', *agents)
    assert code == 4 and "sleeps until" in err


def test_an_approved_branch_runs_while_another_waits(cli):
    assert cli("call", "both", *BILLING)[0] == 4
    own = next(x["id"] for x in objects(cli("waits", "--json")[1]) if x["arguments"] == {"amount": 1})
    assert "← refunded 1" in cli("approve", own, *BILLING)[2]
    assert json.loads(cli("approve", *pending(cli), *BILLING)[1]) == ["refunded 1", "refunded 50"]


def test_a_run_is_exported_copied_imported_and_goes_on(cli):
    cli("call", "both", "--session", "s", *BILLING)
    assert cli("export", "s", "-o", "s.jsonl")[0] == cli("copy", "default", "jsonl:copy")[0] == 0
    assert cli("import", "s.jsonl", "--id", "again", "--store", "sqlite:other.db", *BILLING)[0] == 0
    for store, id in ("jsonl:copy", "s"), ("sqlite:other.db", "again"):
        for wait in objects(cli("waits", "--json", "--store", store)[1]):
            code, out, _ = cli("approve", wait["id"], "--store", store, *BILLING)
        assert (code, json.loads(out)) == (0, ["refunded 1", "refunded 50"])
        assert cli("doctor", "--store", store)[:2] == (0, "")
        assert [x["id"] for x in objects(cli("sessions", "--search", "both", "--json", "--store", store)[1])] == [id]
        messages = json.loads(cli("export", id, "--format", "openai", "--store", store)[1])
        assert [x["role"] for x in messages] == ["user", "assistant", "tool", "assistant"]
        text = cli("export", id, "--format", "markdown", "--store", store)[1]
        assert 'refund {"amount": 1} → refunded 1' in text and text.count("## Tool result") == 1
    Path("chat.json").write_text(json.dumps(messages))
    assert cli("import", "chat.json")[0] == 0


def test_the_chat_outlines_steps_and_asks_about_them(terminal):
    chat = terminal("--agents", "tests.office:agents", "--permission-mode", "auto")
    chat.finishes("count\r")
    assert "├ … 20 earlier steps" in chat.text and '├ double {"n": 29}  → 58\n  └ 870' in chat.text
    assert '"n": 3}' not in chat.text
    chat.says("/expand\r", '├ double {"n": 3}  → 6')
    chat.asks("settle\r", "refund")
    chat.asks("y\r", "? Size?", "Type your answer")
    chat.finishes("/decline\r")
    assert "re: The step ask_user failed. The user declined" in chat.text
    chat.says("nap\r", "… sleeping until")
    assert "/retry" not in chat.text


def test_the_chat_answers_an_mcp_servers_questions(terminal):
    chat = terminal("--agents", "tests.office:booker", "--permission-mode", "auto")
    chat.says("test__book_and_charge\r", "Type your answer, or /decline.")
    chat.says("Oslo\r", "does not fit")
    chat.asks("city: Oslo, nights: 2\r", "2. no", "Type your answer")
    chat.says("1\r", "re: Oslo accept")


def test_a_call_prints_a_large_result_whole(cli):
    code, out, _ = cli("call", "numbers", *BILLING)
    assert (code, json.loads(out)) == (0, list(range(20_000)))


def test_json_repeats_no_text_after_a_sleep(cli):
    events = objects(cli("ask", "Hello.", "--json", "--agents", "tests.cli.test_workflows:sleeper", *AUTO)[1])
    assert "".join(event["text"] for event in events if event["type"] == "text_delta") == "Wait. Done."


def test_a_prompt_that_was_queued_behind_a_review_runs_to_its_end_in_sight(cli):
    assert cli("call", "both", "--session", "s", *BILLING)[0] == 4
    with sync.open_runtime(office.modelless, auto_resume=False, store=Project.find().store()) as runtime:
        sync.conversation.send(sync.conversation.start(runtime, id="s"), call("count", upto=4), if_busy="queue")
    for wait in pending(cli):
        code, out, _ = cli("approve", wait, *BILLING)
    assert (code, out.splitlines()[-1]) == (0, "12")

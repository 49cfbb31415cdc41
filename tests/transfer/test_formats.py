import json
import subprocess
import sys
from pathlib import Path

import pytest

from pixir_py import InvalidInput, SessionExists, conversation, transfer
from pixir_py.core.history import NO_RESULT
from tests.support import SHARED, chatting

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.json"))
USER = {"role": "user", "content": "Go."}


def write(*values):
    Path("chat.jsonl").write_text("\n".join(map(json.dumps, values)))
    return "chat.jsonl"


def outline(message):
    return (message.role, message.text, *(call.name for call in message.tool_calls), *["failed"] * message.is_error)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
async def test_each_peers_dump_gives_the_same_conversation(path):
    async with chatting() as (session, model):
        done = await transfer.import_file(session.runtime, path)
        assert (done.messages, done.warnings, await conversation.chat(done.session, "next")) == (4, [], "re: next")
    prompt, asked, result, answer, _ = model.requests[0].messages
    assert (model.requests[0].instructions, prompt.text, len(prompt.images)) == ("Be brief.", "Add 1 and 2.", 1)
    assert [(call.id, call.name, call.parse()) for call in asked.tool_calls] == [("c1", "add", {"a": 1, "b": 2})]
    assert (result.call_id, result.text, answer.text) == ("c1", "3", "Three.")
    assert asked.reasoning == ("Use add." if path.stem in ("anthropic", "responses") else "")


CASES = {
    "anthropic": (
        [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "No.", "is_error": True},
                    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": ""}},
                    {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes."}},
                ],
            },
        ],
        [("assistant", "", "f"), ("tool", "No.", "failed"), ("user", "[document left out]\nNotes.")],
        ["'document'"],
    ),
    "responses": (
        [
            {"type": "web_search_call", "id": "w", "status": "completed"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Both."}]},
            *({"type": "function_call", "call_id": name, "name": name, "arguments": "{}"} for name in "fg"),
            *({"type": "function_call_output", "call_id": name, "output": name} for name in "gf"),
        ],
        [("assistant", "Both.", "f", "g"), ("tool", "f"), ("tool", "g")],
        ["'web_search_call'"],
    ),
    "langchain": (
        [
            {
                "type": "AIMessageChunk",
                "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}],
                "tool_calls": [{"id": "a", "name": "f", "args": {}}],
            },
            {"type": "tool", "content": "No.", "tool_call_id": "a", "status": "error"},
        ],
        [("assistant", "", "f"), ("tool", "No.", "failed")],
        [],
    ),
    "pydantic_ai": (
        [
            {
                "kind": "response",
                "parts": [{"part_kind": "tool-call", "tool_name": x, "args": None, "tool_call_id": x} for x in "fg"],
            },
            {
                "kind": "request",
                "parts": [
                    {"part_kind": "retry-prompt", "tool_name": "f", "tool_call_id": "f", "content": [{"msg": "No."}]},
                    {"part_kind": "tool-return", "tool_call_id": "g", "content": [{"type": "image", "url": "a:b"}, 1]},
                ],
            },
        ],
        [
            ("assistant", "", "f", "g"),
            ("tool", '[{"msg":"No."}]', "failed"),
            ("tool", '[{"type":"image","url":"a:b"},1]'),
        ],
        [],
    ),
    "ai_sdk": (
        [
            {
                "role": "assistant",
                "parts": [
                    {"type": "tool-f", "toolCallId": "a", "state": "output-error", "input": {}, "errorText": "No."},
                    {"type": "text", "text": "Again."},
                    {"type": "source-url", "url": "a:b"},
                    {"type": "dynamic-tool", "toolName": "g", "toolCallId": "b", "state": "approval-requested"},
                ],
            }
        ],
        [
            ("assistant", "", "f"),
            ("tool", "No.", "failed"),
            ("assistant", "Again.", "g"),
            ("tool", NO_RESULT, "failed"),
        ],
        ["'source-url'", "no result"],
    ),
    "ai_sdk_4": (
        [
            {
                "role": "assistant",
                "content": "Done.",
                "toolInvocations": [{"state": "result", "toolCallId": "a", "toolName": "f", "args": {}, "result": 1}],
            }
        ],
        [("assistant", "", "f"), ("tool", "1"), ("assistant", "Done.")],
        [],
    ),
}


@pytest.mark.parametrize(("items", "wanted", "warned"), CASES.values(), ids=CASES)
async def test_failures_are_kept_and_what_is_left_out_is_warned_of(items, wanted, warned):
    async with chatting() as (session, _):
        done = await transfer.import_file(session.runtime, write(USER, *items))
        assert list(map(outline, await conversation.history(done.session)))[1:] == wanted
    assert all(words in warning for words, warning in zip(warned, done.warnings, strict=True))


@pytest.mark.parametrize(
    "document",
    [
        {"contents": [{"role": "user", "parts": [{"text": "Gemini"}]}]},
        [{"role": "user", "parts": [{"text": "Gemini"}]}],
        {"conversations": [{"from": "human", "value": "ShareGPT"}]},
        [{"title": "ChatGPT", "mapping": {}}],
        [{"role": "user", "message": "home-made"}],
        {"instruction": "Alpaca", "input": "", "output": ""},
        ["text"],
    ],
)
async def test_any_other_form_is_refused_with_those_that_are_read(document):
    async with chatting() as (session, _):
        with pytest.raises(InvalidInput, match=r"line 1 .*Anthropic.*LangChain"):
            await transfer.import_file(session.runtime, write(document))


async def test_several_conversations_come_in_all_or_none():
    async with chatting() as (session, _):
        runtime, one = session.runtime, {"messages": [USER]}
        with pytest.raises(InvalidInput, match="line 2"):
            await transfer.import_file(runtime, write(one, {"messages": [{"role": "wizard", "content": "x"}]}))
        await conversation.start(runtime, id="chat-2", create=True)
        with pytest.raises(SessionExists, match="chat-2"):
            await transfer.import_file(runtime, write(one, one))
        assert {info.id for info in await conversation.list_sessions(runtime)} == {"s", "chat-2"}
        done = await transfer.import_file(runtime, write([one, one]), id="x")
        assert [imported.session.id for imported in (done, *done.others)] == ["x-1", "x-2"]


@pytest.mark.skipif(not (SHARED / "files").exists(), reason="../shared/files is absent")
def test_the_command_imports_real_files():
    files = [SHARED / "files" / name for name in ("anthropic_tools.json", "openai_responses.json", "finetune.jsonl")]
    command = [sys.executable, "-m", "pixir_py", "import", "--store", "sqlite:s.db", "--json", *files]
    rows = map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines())
    counts = {"anthropic_tools": 6, "openai_responses": 3, "finetune-1": 2, "finetune-2": 2, "finetune-3": 1}
    assert {row["id"]: row["messages"] for row in rows} == counts

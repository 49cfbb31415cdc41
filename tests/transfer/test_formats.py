import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pixir_py import InvalidInput, SessionExists, conversation, transfer
from pixir_py.core.history import NO_RESULT
from tests.support import SHARED, chatting, picture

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
    "pydantic_ai prompts": (
        [
            {
                "kind": "request",
                "parts": [
                    {"part_kind": "retry-prompt", "tool_name": None, "content": [{"msg": "No."}]},
                    {
                        "part_kind": "user-prompt",
                        "content": [
                            {"kind": "text-content", "content": "Hear."},
                            {"kind": "cache-point"},
                            {"kind": "audio-url", "url": "a:b"},
                        ],
                    },
                    {"part_kind": "system-prompt", "content": "Be brief."},
                ],
            }
        ],
        [("user", '[{"msg":"No."}]'), ("user", "Hear.\n[audio-url left out]")],
        ["'audio-url'", "moved to the session's instructions"],
    ),
    "ai_sdk denials": (
        [
            {
                "role": "assistant",
                "parts": [
                    {"type": "tool-f", "toolCallId": "a", "state": "output-denied", "approval": {"reason": "No."}},
                    {"type": "tool-g", "toolCallId": "b", "state": "output-denied", "approval": None},
                ],
            }
        ],
        [("assistant", "", "f", "g"), ("tool", "No.", "failed"), ("tool", "The call was denied.", "failed")],
        [],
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
    "ollama": (
        [
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"function": {"name": x, "arguments": {}}} for x in "fg"],
            },
            *({"role": "tool", "tool_name": x, "content": f"of {x}"} for x in "gf"),
            {"role": "user", "content": "And this?", "images": ["./cat.png"]},
        ],
        [("assistant", "", "f", "g"), ("tool", "of f"), ("tool", "of g"), ("user", "And this?\n[image left out]")],
        ["'image'"],
    ),
    "a tool's records, a custom tool and citations": (
        [
            {"role": "assistant", "tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "f", "input": "x"}}]},
            {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Rent", "amount": 12}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Wait."},
                    {"type": "server_tool_use"},
                    {"type": "text", "text": "It is "},
                    {"type": "text", "text": "12", "citations": [{"start_char_index": 1}]},
                    {"type": "text", "text": "."},
                ],
            },
        ],
        [
            ("assistant", "", "f"),
            ("tool", '[{"type":"text","text":"Rent","amount":12}]'),
            ("assistant", "Wait.\nIt is 12."),
        ],
        ["'server_tool_use'"],
    ),
    "ag_ui": (
        [
            {"id": "1", "role": "assistant", "toolCalls": [{"id": x, "function": {"name": x}} for x in "fg"]},
            {"id": "2", "role": "activity", "activityType": "plan", "content": {"steps": ["One."]}},
            {"id": "3", "role": "tool", "toolCallId": "g", "content": "Half.", "error": "No."},
            {"id": "4", "role": "tool", "toolCallId": "f", "content": [{"type": "text", "text": "Yes."}]},
            {"id": "5", "role": "user", "content": [{"type": "audio", "source": {"type": "url", "value": "a:b"}}]},
        ],
        [("assistant", "", "f", "g"), ("tool", "Yes."), ("tool", "Half.\nNo.", "failed"), ("user", "[audio left out]")],
        ["'activity'", "'audio'"],
    ),
}


@pytest.mark.parametrize(("items", "wanted", "warned"), CASES.values(), ids=CASES)
async def test_failures_are_kept_and_what_is_left_out_is_warned_of(items, wanted, warned):
    async with chatting() as (session, _):
        done = await transfer.import_file(session.runtime, write(USER, *items))
        assert list(map(outline, await conversation.history(done.session)))[1:] == wanted
    assert all(words in warning for words, warning in zip(warned, done.warnings, strict=True))


PNG, NOTES = (base64.b64encode(data).decode() for data in (picture(), b"Notes."))


def attached(kind, media_type, data):
    return {"type": kind, "source": {"type": "data", "mimeType": media_type, "value": data}}


@pytest.mark.parametrize(
    ("prompt", "reply", "files"),
    [
        ({"images": [PNG]}, [{"role": "assistant", "content": "Red.", "thinking": "Hm."}], []),
        (
            {"content": [attached("image", "image/png", PNG), attached("document", "text/plain", NOTES)]},
            [{"role": "reasoning", "content": "Hm."}, {"role": "assistant", "content": "Red."}],
            ["Notes."],
        ),
        (
            {
                "content": [
                    {"type": "binary", "mimeType": "image/png", "data": PNG},
                    {"type": "image_url", "image_url": {"url": f"data:image/svg+xml;base64,{NOTES}"}},
                ]
            },
            [{"role": "assistant", "content": "Red.", "reasoning": "Hm."}],
            ["Notes."],
        ),
        (
            {"images": [PNG]},
            [{"type": "ai", "content": "Red.", "additional_kwargs": {"reasoning_content": "Hm."}}],
            [],
        ),
        (
            {
                "parts": [{"type": "step-start"}],
                "experimental_attachments": [
                    {"contentType": "image/png", "url": f"data:image/png;base64,{PNG}"},
                    {"name": "a.txt", "contentType": "text/plain", "url": f"data:text/plain;base64,{NOTES}"},
                ],
            },
            [{"role": "assistant", "content": "Red.", "parts": [{"type": "reasoning", "reasoning": "Hm."}]}],
            ["Notes."],
        ),
        (
            {
                "experimental_attachments": [
                    {"url": f"data:image/png;base64,{PNG}"},
                    {"url": f"data:text/plain;base64,{NOTES}"},
                ]
            },
            [{"role": "assistant", "content": "Red.", "reasoning": "Hm."}],
            ["Notes."],
        ),
    ],
    ids=["ollama", "ag_ui", "older ag_ui", "langchain", "ai_sdk_4", "ai_sdk_4 with no parts"],
)
async def test_pictures_files_and_reasoning_are_kept(prompt, reply, files):
    async with chatting() as (session, _):
        done = await transfer.import_file(session.runtime, write(USER | prompt, *reply))
        asked, answer = await conversation.history(done.session)
    assert ([x.data for x in asked.images], [x.text for x in asked.files]) == ([picture()], files)
    assert (answer.reasoning, answer.text, done.warnings) == ("Hm.", "Red.", [])


REPLY = {"role": "assistant", "content": "Yes."}


@pytest.mark.parametrize(
    ("document", "named"),
    [
        ([USER | {"files": [{"name": "a.pdf"}]}], "'files'"),
        ([USER | {"name": "Ada"}], "'name'"),
        ([USER | {"text": "Other."}], "'text'"),
        ([USER | {"content": ["Hear.", {"type": "input_audio", "input_audio": {"data": NOTES}}]}], "'input_audio'"),
        ([USER, REPLY | {"audio": {"transcript": "Yes!"}}], "'audio'"),
        ([USER, REPLY | {"images": [PNG]}], "'image'"),
        ([USER, REPLY | {"content": [{"type": "text", "text": "Yes.", "citations": [{"url": "a:b"}]}]}], "'citations'"),
        ([USER, REPLY | {"content": [{"type": "redacted_thinking", "data": "x"}, "Yes."]}], "'redacted_thinking'"),
        ([{"role": "system", "content": ["Look.", {"type": "image", "data": PNG}]}, USER], "'image'"),
        ([{"type": "human", "content": "Go.", "additional_kwargs": {"upload": "a.csv"}}], "'upload'"),
        ([{"role": "user", "parts": [{"type": "text", "text": "Go."}], "annotations": ["A note."]}], "'annotations'"),
        ({"messages": [USER], "model": "m", "choices": [{"message": REPLY}]}, "'choices'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_nothing_is_dropped_in_silence(document, named):
    async with chatting() as (session, _):
        (warning,) = (await transfer.import_file(session.runtime, write(document))).warnings
    assert named in warning and "line 1" in warning


async def test_a_field_of_every_message_is_warned_of_once():
    async with chatting() as (session, _):
        rows = [USER | {"mood": "glad", "id": "1", "createdAt": "today", "tokens": 3, "files": []}] * 50
        (warning,) = (await transfer.import_file(session.runtime, write(*rows))).warnings
    assert "line 1 (message 1) has the field 'mood'" in warning and "49 more" in warning


@pytest.mark.parametrize("fields", [{"images": [PNG]}, {"toolCalls": [{"id": "a"}]}])
async def test_an_edit_refuses_another_programs_fields(fields):
    async with chatting() as (session, _):
        with pytest.raises(InvalidInput, match=f'"{next(iter(fields))}", which would be lost'):
            await conversation.add_message(session, USER | fields)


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


@pytest.mark.skipif(not (SHARED / "files").exists(), reason="../shared/files is absent")
async def test_a_real_ollama_request_keeps_its_picture():
    async with chatting() as (session, _):
        done = await transfer.import_file(session.runtime, SHARED / "files" / "ollama_image.json")
        (prompt,) = await conversation.history(done.session)
    assert ([image.media_type for image in prompt.images], done.warnings) == (["image/png"], [])


async def test_a_responses_request_may_have_text_as_its_input():
    async with chatting() as (session, _):
        done = await transfer.import_file(session.runtime, write({"model": "gpt-5", "input": "Hello."}))
        assert list(map(outline, await conversation.history(done.session))) == [("user", "Hello.")]

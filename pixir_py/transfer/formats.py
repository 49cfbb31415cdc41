"""Other programs' messages, translated into OpenAI-style dicts. Each item of a history shows its own format.

Nothing is dropped in silence. A part that a history cannot hold, and a field that no format here knows, are reported.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from .._util import jsonio
from ..core.errors import InvalidInput
from ..core.files import File
from ..core.openai_style import decode_file

Fields = dict[str, Any]
Report = Callable[[str], None]
"""Is told what was left out, such as "content of type 'audio'"."""

READABLE = (
    "The forms that can be imported are OpenAI's chat messages, Responses items and fine-tuning files, Anthropic's, "
    "Ollama's and AG-UI's messages, LangChain's and Pydantic AI's dumps, the AI SDK's messages, PicoClaw's sessions, "
    "and our own export."
)


class ReplyPiece(Fields):
    """An assistant message that is only a piece of a reply, and is joined to the piece before it."""


def translate(item: Any, report: Report) -> Iterable[Fields] | None:
    """The messages in one item of a history, or `None` if its format is unknown."""
    if not isinstance(item, dict):
        return None
    for recognizes, translation in (
        (_is_langchain, _from_langchain),
        (_is_pydantic_ai, _from_pydantic_ai),
        (_is_ai_sdk, _from_ai_sdk),
        (_is_responses_item, _from_responses_item),
        (_is_chat, _from_chat),
    ):
        if recognizes(item):
            return translation(item, report)
    return None


# Fields that are not read

_BOOKKEEPING = re.compile(
    r"role|type|kind|part_kind|object|status|state|phase|detail|model|usage|duration|error_type|outcome|tool_kind"
    r"|(.*_)?(ids?|at|time|timestamp|date|reason|metadata|signature|type)|(model|provider)_.*|encrypted_.*"
    r"|cache_control|logprobs|caller"
)
"""The names, in snake case, of fields that say nothing to a reader: ids, dates, counts, and a vendor's sealed data."""


def report_unread(fields: Fields, read: str, report: Report) -> None:
    """Report each field that holds text, unless it is bookkeeping or among the space-separated names in `read`."""
    for name in sorted(fields.keys() - read.split()):
        snake_case = re.sub("(?<=[a-z])(?=[A-Z])", "_", name[:100]).lower()
        if _has_text(fields[name]) and not _BOOKKEEPING.fullmatch(snake_case):
            report(f"the field {name!r:.40}")


def _has_text(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(value.strip())


def _report_type(kind: object, report: Report) -> None:
    report(f"content of type {kind!r:.40}")


def _first(fields: Fields, names: str) -> Any:
    """The first value that is not empty, under any of these space-separated names."""
    return next((fields[name] for name in names.split() if fields.get(name)), None)


# Content as a list of typed blocks. Every format has this idea under its own names, and LangChain stores any vendor's
# blocks as they came, so one reader knows them all.

_BLOCK_FIELDS = (
    "text refusal thinking reasoning name toolName input args output result content"
    " source file image_url image url data base64 file_data filename title"
)
_TEXT_BLOCK_FIELDS = (
    "type text refusal source title context citations annotations cache_control logprobs index id extras"
    " _meta meta mime_type providerOptions prompt_cache_breakpoint"
)


def _from_blocks(role: str, content: Any, report: Report) -> Iterator[Fields]:
    """Each tool result among the blocks becomes a message of its own, before the message with the rest."""
    parts: list[str | Fields | File] = []
    calls, thoughts, has_results = [], [], False
    blocks: list[Any] = content if isinstance(content, list) else [content or ""]
    for block in blocks:
        match block:
            case {"type": "tool_use" | "tool_call"}:
                calls.append(_call(block.get("id"), block["name"], block.get("input", block.get("args"))))
            case {"type": "tool-call"}:
                calls.append(_call(block["toolCallId"], block["toolName"], block.get("input", block.get("args"))))
            case {"type": "tool_result"}:
                has_results = True
                yield _result(block["tool_use_id"], block.get("content"), report, failed=block.get("is_error"))
            case {"type": "tool-result"}:
                has_results = True
                output = block.get("output") or {"type": "json", "value": block.get("result")}
                failed = output["type"].startswith(("error", "execution-denied")) or block.get("isError")
                yield _result(block["toolCallId"], output.get("value", output.get("reason")), report, failed=failed)
            case {"type": "thinking" | "reasoning"} if isinstance(
                thought := _first(block, "thinking reasoning text") or "", str
            ):
                thoughts.append(thought)
                report_unread(block, "thinking reasoning text", report)
            case dict() if role == "user" and (file := _file(block)):
                parts.append(file)
                report_unread(block, _BLOCK_FIELDS, report)
            case _:
                parts.append(_part(block, report, images=role in ("user", "tool")))
    if parts or calls or not has_results:
        if role == "assistant" and any(isinstance(block, dict) and block.get("citations") for block in blocks):
            # A reply is split in mid-sentence wherever a citation begins or ends. A block that is left out is "".
            parts = ["".join(map(str, run)) for _, run in groupby(parts, bool)]
        reasoning = "\n".join(filter(None, thoughts))
        yield {"role": role, "content": [*filter(None, parts)], "tool_calls": calls, "reasoning_content": reasoning}


def _call(id: object, name: object, arguments: object) -> Fields:
    return {"id": id, "function": {"name": name, "arguments": arguments}}


def _result(call_id: object, output: Any, report: Report, *, failed: object = False) -> Fields:
    """`output` is text, a list of blocks, or whatever JSON the tool returned."""
    if _is_blocks(output):
        output = [_part(block, report, images=True) for block in output]
    elif output is not None:
        output = jsonio.as_text(output)
    return {"role": "tool", "tool_call_id": call_id, "content": output, "is_error": bool(failed)}


def _is_blocks(output: object) -> bool:
    """Whether a result is content. A list that a tool returned as its own JSON must stay whole."""
    if not isinstance(output, list):
        return False
    typed = [block for block in output if isinstance(block, dict) and "type" in block]
    texts = [{key for key in block if block[key] is not None} for block in typed if _text(block) is not None]
    has_media = any(_image_url(block) or _media_type(block) for block in typed)
    is_content = has_media or (bool(texts) and set().union(*texts).issubset(_TEXT_BLOCK_FIELDS.split()))
    return is_content and len(typed) + sum(isinstance(block, str) for block in output) == len(output)


def _part(block: Any, report: Report, *, images: bool) -> str | Fields:
    """A block as text or as an image. Where images may stand, a placeholder tells the model what else was there."""
    if isinstance(block, str):
        return block
    if (text := _text(block)) is not None:
        report_unread(block, _BLOCK_FIELDS, report)
        return text
    if images and (url := _image_url(block)):
        report_unread(block, _BLOCK_FIELDS, report)
        return {"image_url": url}
    _report_type(kind := block["type"], report)
    return f"[{kind} left out]" if images else ""


def _text(block: Fields) -> str | None:
    match {"type": "text"} | block:
        case {"type": "text" | "input_text" | "output_text" | "text-plain", "text": str(text)}:
            return text
        case {"type": "refusal", "refusal": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return text
    return None


def _flattened(block: Fields) -> Fields:
    """The fields of an image or a file, which some formats keep in an inner object."""
    inner = _first(block, "source file image_url")
    return block | inner if isinstance(inner, dict) else block


def _media_type(block: Fields) -> str:
    """As stated, or else as a data URL begins."""
    in_url = re.match(r"data:([^;,]*)", _data_or_address(block))
    return str(_first(_flattened(block), "mediaType mimeType media_type mime_type") or (in_url[1] if in_url else ""))


def _data_or_address(block: Fields) -> str:
    """Base64, a data URL or an address. Empty for what only a vendor's file id names."""
    fields = _flattened(block)
    found = _first(fields, "file_data data base64 url image_url image")
    found = found or (fields.get("value") if fields.get("type") in ("data", "url") else None)
    return found if isinstance(found, str) else ""


def _image_url(block: Fields) -> str | None:
    """An image's address, or its bytes as a data URL."""
    is_image = block.get("type", "image") in ("image", "image_url", "input_image")
    found = _data_or_address(block) if is_image or _media_type(block).startswith("image/") else ""
    if not found or ":" in found:
        return found or None
    is_base64 = re.fullmatch(r"[\w+/=\s-]+", found)  # Ollama's client also takes a file's path
    return f"data:;base64,{found}" if is_base64 else None


def _file(block: Fields) -> File | None:
    """The PDF or text file that the block holds whole, SVG included. One that is damaged or only named gives `None`."""
    data = _data_or_address(block)
    if not data or _text(block) is not None or (":" in data and not re.match(r"data:[^,]*;base64,", data)):
        return None
    media_type = _media_type(block)
    is_file = block.get("type") in ("document", "file", "input_file", "binary")
    if media_type.startswith("image/svg") or (is_file and not media_type.startswith(("image/", "audio/", "video/"))):
        metadata = block.get("metadata")
        name = _first((metadata if isinstance(metadata, dict) else {}) | _flattened(block), "filename title")
        with suppress(InvalidInput):
            return decode_file(data, name if isinstance(name, str) else None, "")
    return None


# Messages with a role and content: OpenAI's chat messages, Anthropic's, Ollama's, AG-UI's, and the AI SDK's model
# messages. They cannot be told apart by one message, so the fields of all are read.

_CHAT_CONTENT = "content text refusal images tool_calls toolCalls function_call"
_REASONING = "reasoning_content reasoning thinking"


def _is_chat(item: Fields) -> bool:
    # A dump that omits nulls leaves an empty reply with no content. Any other message has its text under another key.
    is_empty = item.keys() == {"role"} or (item.get("role") in ("assistant", "tool") and "parts" not in item)
    return isinstance(item.get("role"), str) and (bool(item.keys() & _CHAT_CONTENT.split()) or is_empty)


def _from_chat(item: Fields, report: Report) -> Iterator[Fields]:
    role, call_id = item["role"].strip().lower(), _first(item, "tool_call_id toolCallId")
    content, images = item.get("content", item.get("text")), item.get("images") or []
    images = [{"type": "image", "data": x} if isinstance(x, str) else x for x in images]
    read = "content images" if "content" in item else "text images"
    if role == "activity":
        _report_type(role, report)
    elif role == "reasoning":
        yield ReplyPiece(role="assistant", reasoning_content=content)
    elif role in ("tool", "function") and not _holds_results(content):
        error = item.get("error")
        result = _result(call_id, content, report, failed=error or item.get("is_error") is True)
        said = result["content"] if isinstance(result["content"], list) else [result["content"]]
        said += [error if error not in said else "", *(_part(x, report, images=True) for x in images)]
        yield result | {"content": [*filter(None, said)], "name": _first(item, "tool_name name")}
        report_unread(item, f"{read} error name tool_name", report)
    else:
        blocks = [*(content if isinstance(content, list) else [content or ""]), item.get("refusal") or "", *images]
        calls = _first(item, "tool_calls toolCalls") or [*filter(None, [item.get("function_call")])]
        reasoning = next((name for name in _REASONING.split() if item.get(name) and isinstance(item[name], str)), "")
        is_notice = item.get("name") in ("app", "timer", "agent")
        for message in _from_blocks(role, [block for block in blocks if block != ""], report):
            if message["role"] != "tool":
                message["tool_calls"] += calls
                thoughts = dict.fromkeys([item[reasoning] if reasoning else "", message["reasoning_content"]])
                message |= {"reasoning_content": "\n".join(filter(None, thoughts)), "name": item.get("name")}
            yield message
        read += f" refusal tool_calls toolCalls function_call {reasoning} {'name' if is_notice else ''}"
        report_unread(item, read, report)


def _holds_results(content: object) -> bool:
    """A tool message of the AI SDK is a list of results, where any other is one result."""
    blocks = content if isinstance(content, list) else []
    return any(isinstance(x, dict) and str(x.get("type")).startswith(("tool-", "tool_result")) for x in blocks)


# The items of OpenAI's Responses API, which its Agents SDK stores too. Each call is an item of its own.

_RESPONSES_ITEMS = ("_call", "_output", "_request", "_response", "_tools", "item_reference", "compaction", "reasoning")


def _is_responses_item(item: Fields) -> bool:
    return "role" not in item and str(item.get("type")).endswith(_RESPONSES_ITEMS)


def _from_responses_item(item: Fields, report: Report) -> Iterator[Fields]:
    match item["type"]:
        case "function_call" | "custom_tool_call" as kind:
            arguments = item["arguments"] if kind == "function_call" else {"input": item["input"]}
            yield ReplyPiece(role="assistant", tool_calls=[_call(item["call_id"], item["name"], arguments)])
        case "function_call_output" | "custom_tool_call_output":
            yield _result(item["call_id"], item["output"], report)
        case "reasoning":
            if thoughts := [part["text"] for name in ("summary", "content") for part in item.get(name) or ()]:
                yield ReplyPiece(role="assistant", reasoning_content="\n".join(thoughts))
        case other:
            _report_type(other, report)
            return
    report_unread(item, "name arguments input output summary content", report)


# LangChain's messages, as `messages_to_dict`, `dumps` and `model_dump` write them

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}


def _is_langchain(item: Fields) -> bool:
    kind = _langchain_kind(item)
    is_known = kind == "chat" or (kind in _LANGCHAIN_ROLES and "role" not in item)
    return is_known and "content" in _langchain_fields(item)


def _from_langchain(item: Fields, report: Report) -> Iterator[Fields]:
    fields = _langchain_fields(item)
    role, content = _LANGCHAIN_ROLES.get(_langchain_kind(item)) or fields["role"], fields["content"]
    vendors = fields.get("additional_kwargs") or {}
    chat = vendors | fields | {"role": role, "is_error": fields.get("status") == "error"}
    if parsed := [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]:
        chat["tool_calls"] = [_call(call.get("id"), call["name"], call.get("args")) for call in parsed]
        if isinstance(content, list):  # the vendor's own blocks repeat the calls
            repeats = ("function_call", "tool_use", "tool_call")
            chat["content"] = [block for block in content if isinstance(block, str) or block.get("type") not in repeats]
    else:
        chat["tool_calls"] = vendors.get("tool_calls")
    merged = ("additional_kwargs", "invalid_tool_calls", "tool_call_chunks")
    return _from_chat({name: value for name, value in chat.items() if name not in merged}, report)


def _langchain_fields(item: Fields) -> Fields:
    inner = item.get("kwargs" if "lc" in item else "data")
    return inner if isinstance(inner, dict) else item


def _langchain_kind(item: Fields) -> str:
    """`dumps` names the class, such as `AIMessage`, and a streamed message is an `AIMessageChunk`."""
    name = item["id"][-1] if "lc" in item else item.get("type")
    return str(name).removesuffix("Chunk").removesuffix("Message").lower()


# Pydantic AI's requests and responses, as `all_messages_json` writes them


def _is_pydantic_ai(item: Any) -> bool:
    return isinstance(item, dict) and item.get("kind") in ("request", "response") and "parts" in item


def repeated_instructions(items: Iterable[Any]) -> list[Any]:
    """The instructions of each request of Pydantic AI, which repeats them. The last are the ones that hold."""
    return [item["instructions"] for item in items if _is_pydantic_ai(item) and item.get("instructions")]


def _from_pydantic_ai(item: Fields, report: Report) -> Iterator[Fields]:
    report_unread(item, "parts instructions", report)
    if item["kind"] == "response":
        yield from _from_blocks("assistant", [_pydantic_reply_block(part) for part in item["parts"]], report)
        return
    for part in item["parts"]:
        call_id, content = part.get("tool_call_id"), part.get("content")
        match part["part_kind"]:
            case "system-prompt":
                yield {"role": "system", "content": content}
            case "user-prompt":
                yield from _from_blocks("user", _pydantic_content(content), report)
            case "tool-return":
                failed = part.get("outcome", "success") != "success"
                yield _result(call_id, _pydantic_content(content), report, failed=failed)
            case "retry-prompt" if part.get("tool_name"):
                yield _result(call_id, content, report, failed=True)
            case "retry-prompt" | "retry-feedback":
                yield {"role": "user", "content": jsonio.as_text(content)}
            case other:
                _report_type(other, report)


def _pydantic_reply_block(part: Fields) -> Fields:
    if part["part_kind"] == "tool-call":
        return {"type": "tool_call", "id": part.get("tool_call_id"), "name": part["tool_name"], "args": part["args"]}
    return {"type": part["part_kind"], "text": part.get("content")}


def _pydantic_content(content: Any) -> Any:
    """Files become blocks. Anything else, such as the JSON that a tool returned, stays as it is."""
    items = content if isinstance(content, list) else [content]
    converted = [_pydantic_file_block(item) or item for item in items]
    return content if converted == items else [block for block in converted if block != {"type": "cache-point"}]


def _pydantic_file_block(item: Any) -> Fields | None:
    match item:
        case {"kind": "binary", "media_type": media_type, "data": data}:
            return {"type": "file", "mediaType": media_type, "data": data}
        case {"kind": "image-url", "url": url}:
            return {"type": "image", "url": url}
        case {"kind": "text-content", "content": text}:
            return {"type": "text", "text": text}
        case {"kind": "audio-url" | "video-url" | "document-url" | "uploaded-file" | "cache-point" as kind}:
            return {"type": kind}
    return None


# The UI messages of Vercel's AI SDK. One assistant message holds a whole turn, and each call holds its result.


def _is_ai_sdk(item: Fields) -> bool:
    parts = item.get("parts", item.get("toolInvocations"))
    typed = isinstance(parts, list) and all(isinstance(p, dict) and p.keys() & {"type", "toolCallId"} for p in parts)
    has_parts = typed and (parts or not item.get("content"))
    return "role" in item and bool(has_parts or item.get("experimental_attachments"))


def _from_ai_sdk(item: Fields, report: Report) -> Iterator[Fields]:
    # Version 4 has calls and attachments beside the parts, repeats the parts' text, and at first had no parts at all.
    parts = item.get("parts") or [*item.get("toolInvocations", ()), {"type": "text", "text": item.get("content") or ""}]
    if item.get("content") and all(part.get("type") != "text" for part in parts):
        parts = [*parts, {"type": "text", "text": item["content"]}]
    for file in item.get("experimental_attachments") or ():
        described = {"mediaType": file.get("contentType"), "filename": file.get("name")}
        parts = [*parts, {"type": "file", "url": file["url"], **described}]
    repeated = "reasoning" if any(part.get("type") == "reasoning" for part in parts) else ""
    report_unread(item, f"parts content toolInvocations experimental_attachments {repeated}", report)
    step: list[Fields] = []
    results: list[Fields] = []
    for part in [*(part.get("toolInvocation", part) for part in parts), {"type": "step-start"}]:
        is_call = "toolCallId" in part
        if step and not is_call and (part["type"] == "step-start" or (results and part["type"] == "text")):
            yield from _from_blocks(item["role"], step, report)
            yield from results
            step, results = [], []
        if is_call:
            name = part.get("toolName") or part["type"].removeprefix("tool-")
            step.append(
                {"input": part.get("args", part.get("rawInput"))} | part | {"type": "tool-call", "toolName": name}
            )
            results += _ai_sdk_result(part, report)
        elif part["type"] != "step-start" and part.get("text") != "":
            step.append({name: value for name, value in part.items() if name != "details"})  # repeats the reasoning


def _ai_sdk_result(call: Fields, report: Report) -> Iterator[Fields]:
    match call.get("state"):
        case "output-available" | "result":
            yield _result(call["toolCallId"], call.get("output", call.get("result")), report)
        case "output-error":
            yield _result(call["toolCallId"], call.get("errorText"), report, failed=True)
        case "output-denied":
            reason = (call.get("approval") or {}).get("reason") or "The call was denied."
            yield _result(call["toolCallId"], reason, report, failed=True)

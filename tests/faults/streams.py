"""One reply in each API, as the events that a server streams: a thought, some text, and a call of `add`."""

import json


def chat_events(thought, texts, arguments):
    details = [{"type": "reasoning.text", "index": 0, "text": thought, "signature": "signed", "format": "v1"}]
    opening = {"index": 0, "id": "c1", "function": {"name": "add"}, "extra_content": {"signature": "s"}}
    deltas = [
        {"role": "assistant", "reasoning_content": thought, "reasoning_details": details},
        *({"content": text} for text in texts),
        {"tool_calls": [opening]},
        *({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in arguments),
    ]
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}, "cost": 0.5}
    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}], "usage": usage, "error": None}
    return [*({"choices": [{"index": 0, "delta": one}]} for one in deltas), end]


def anthropic_events(thought, texts, arguments):
    blocks = [
        ({"type": "redacted_thinking", "data": "sealed"}, []),
        ({"type": "thinking"}, [{"thinking": thought}, {"signature": "signed"}]),
        ({"type": "text", "text": ""}, [{"text": text} for text in texts]),
        ({"type": "tool_use", "id": "c1", "name": "add", "input": {}}, [{"partial_json": x} for x in arguments]),
    ]
    events = [{"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 3}}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
    end = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}, "error": None}
    return [*events, end, {"type": "message_stop"}]


def responses_events(thought, texts, arguments):
    reasoning = {"type": "reasoning", "id": "r1", "summary": [{"text": thought}], "encrypted_content": "sealed"}
    message = {"type": "message", "id": "m1", "phase": "commentary", "content": [{"text": "".join(texts)}]}
    call = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "add", "arguments": "".join(arguments)}
    items = [
        (reasoning, "reasoning_summary_text", [thought]),
        (message, "output_text", texts),
        (call, "function_call_arguments", arguments),
    ]
    events = []
    for index, (item, kind, pieces) in enumerate(items):
        events.append({"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}})
        events += [{"type": f"response.{kind}.delta", "output_index": index, "delta": piece} for piece in pieces]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    response = {"status": "completed", "error": None, "usage": {"input_tokens": 3, "output_tokens": 2}}
    return [*events, {"type": "response.completed", "response": response}]


def ollama_events(thought, texts, arguments):
    call = {"id": "c1", "function": {"name": "add", "arguments": json.loads("".join(arguments))}}
    messages = [{"thinking": thought}, *({"content": text} for text in texts), {"tool_calls": [call]}]
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 3, "eval_count": 2, "error": None}
    return [*({"message": message, "done": False} for message in messages), end]


EVENTS = {"chat": chat_events, "anthropic": anthropic_events, "responses": responses_events, "ollama": ollama_events}


def framed(api, events, end=b"\n"):
    return b"".join(data + b"\n" if api == "ollama" else b"data: " + data + end * 2 for data in events)

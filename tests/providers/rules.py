"""What each API answers with a 400, as assertions on a request's body."""

import json
import re


def _common(body):
    json.dumps(body, ensure_ascii=False).encode()  # no lone surrogate
    assert None not in body.values() and body.get("tools") != [] and body["stream"] is True


def _fresh(id, seen, pattern):
    assert re.fullmatch(pattern, id) and id not in seen
    seen.add(id)
    return id


def _name(name):
    assert re.fullmatch("[a-zA-Z0-9_-]{1,64}", name)


def chat(body):
    _common(body)
    seen, unanswered = set(), []
    for index, message in enumerate(body["messages"]):
        if message["role"] == "tool":
            assert isinstance(message["content"], str)
            unanswered.remove(message["tool_call_id"])
            continue
        assert not unanswered and (message.get("content") or message.get("tool_calls"))
        assert message["role"] != "system" or index == 0
        for call in message.get("tool_calls", ()):
            _name(call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            unanswered.append(_fresh(call["id"], seen, ".{1,40}"))
    assert not unanswered


def anthropic(body):
    _common(body)
    assert body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0)
    messages, seen, unanswered = body["messages"], set(), []
    assert [message["role"] for message in messages] == (["user", "assistant"] * len(messages))[: len(messages)]
    assert messages[-1]["role"] == "user" or any("name" in tool and "type" in tool for tool in body.get("tools", ()))
    hosted = [block for message in messages for block in message["content"] if "_tool_" in block["type"]]
    assert {x["tool_use_id"] for x in hosted if "tool_use_id" in x} <= {x.get("id") for x in hosted}
    for message in messages:
        blocks = message["content"]
        assert blocks and [block.get("tool_use_id") for block in blocks[: len(unanswered)]] == unanswered
        assert sum(block["type"] == "tool_result" for block in blocks) == len(unanswered)
        unanswered = []
        for block in [
            *blocks,
            *(inner for outer in blocks if outer["type"] == "tool_result" for inner in outer["content"]),
        ]:
            assert block["type"] != "text" or block["text"].strip()
            assert block["type"] != "thinking" or block["signature"]
            if block["type"] == "tool_use":
                _name(block["name"])
                assert isinstance(block["input"], dict)
                unanswered.append(_fresh(block["id"], seen, "[a-zA-Z0-9_-]+"))


def responses(body):
    _common(body)
    assert body["store"] is False and all("strict" in x for x in body.get("tools", ()) if x["type"] == "function")
    items, seen, unanswered, reasoned = body["input"], set(), [], False
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type")
        if kind == "reasoning":
            assert "summary" in item and following.get("id")
            reasoned = True
        elif kind in ("function_call", "message"):
            assert reasoned or "id" not in item
            if kind == "function_call":
                _name(item["name"])
                assert isinstance(json.loads(item["arguments"]), dict)
                unanswered.append(_fresh(item["call_id"], seen, ".{1,64}"))
        elif "id" not in item:  # a hosted tool's item has one
            reasoned = False
            unanswered.remove(item["call_id"]) if kind == "function_call_output" else None
    assert not unanswered


def ollama(body):
    _common(body)
    assert body["truncate"] is False and body["shift"] is False
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_name"] == unanswered.pop(0)
            continue
        assert not unanswered and not any(image.startswith("data:") for image in message.get("images", ()))
        for call in message.get("tool_calls", ()):
            assert isinstance(call["function"]["arguments"], dict)
            unanswered.append(call["function"]["name"])
    assert not unanswered


RULES = {"chat": chat, "anthropic": anthropic, "responses": responses, "ollama": ollama}

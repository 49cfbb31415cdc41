"""Real replies of real servers, read in place."""

import json
import random
from itertools import pairwise

import httpx
import pytest

from pixir_py import conversation
from pixir_py.providers.failures import Failure, from_response
from tests.providers.support import APIS, Sink, Wire, bytewise, decode
from tests.support import chatting, recordings

ALL = [*recordings("chat"), *recordings("responses"), *recordings("anthropic")]
FINISH = {"length": "length", "max_tokens": "length", "max_output_tokens": "length"}
CODES = {
    "context-length": "overflow",
    "context-overflow": "overflow",
    "auth-error": "authentication",
    "invalid-key": "authentication",
    "unauthorized": "authentication",
    "tool-regular-error": "unknown_model",
    "mistral-blocking-error": "unknown_model",
    "model-name-suggestion": "unknown_model",
    "venice-model": "unknown_model",
}


def load(path):
    about = json.loads(path.read_text())
    return about, about["expected"], path.with_suffix(".sse").read_bytes()


def opaque_in(value):
    """Signatures and encrypted reasoning, in order, wherever they stand."""
    if isinstance(value, dict):
        own = [value[name] for name in ("signature", "data", "encrypted_content") if isinstance(value.get(name), str)]
        return [*filter(None, own), *opaque_in(list(value.values()))]
    return [found for item in value for found in opaque_in(item)] if isinstance(value, list) else []


def in_random_pieces(body):
    cuts = [0, *sorted(random.Random(body).choices(range(len(body)), k=40)), len(body)]
    return [body[start:stop] for start, stop in pairwise(cuts)]


@pytest.mark.parametrize("path", ALL)
def test_it_decodes_to_the_expected_result_however_it_is_split(path):
    about, expected, body = load(path)
    decoder, text = APIS[about["api"]]._api.decoder, expected["text"] + expected["refusal"]
    for pieces in [body], bytewise(body), in_random_pieces(body):
        sink = Sink()
        if expected["error"]:
            with pytest.raises(Failure) as caught:
                if about["status"] != 200:
                    raise from_response(about["status"], about["headers"], body)
                decode(pieces, decoder, sink)
            code = next((code for part, code in CODES.items() if part in path.name), "refused_request")
            assert (caught.value.code, caught.value.retry) == (code, False)
            assert expected["error"]["message"] in caught.value.words
        else:
            reply = decode(pieces, decoder, sink)
            usual = "refusal" if expected["refusal"] else "tool_calls" if expected["tool_calls"] else "stop"
            assert (reply.text, reply.reasoning) == (text, expected["reasoning"])
            assert reply.finish == FINISH.get(expected["finish_reason"], usual)
            calls = [(call.provider_id, call.name, call.arguments) for call in reply.tool_calls]
            assert calls == [(call["id"], call["name"], call["raw_arguments"]) for call in expected["tool_calls"]]
            assert opaque_in(reply.opaque) == expected["opaque"]
            for name, count in expected["usage"].items():
                assert getattr(reply.usage, name) == (count or 0)
            assert (reply.usage.cost is not None) == (
                b'"cost":' in body.rpartition(b'"usage"')[2] or b"usd_ticks" in body
            )
        assert ("".join(sink.texts), "".join(sink.thoughts)) == (text, expected["reasoning"])


@pytest.mark.parametrize("path", ALL)
async def test_the_session_goes_on_and_signed_reasoning_goes_back_after_a_restart_and_an_edit(path):
    about, expected, body = load(path)
    wire = Wire(about["api"], httpx.Response(about["status"], headers=about["headers"], content=body))
    async with chatting(wire.provider(), store="sqlite:chat.db") as (session, _):
        result = await conversation.run(session, "go", max_iterations=1)
        await conversation.set_history(
            session, [{"role": "user", "content": "edited"}, *(await conversation.history(session))[1:]]
        )
        await conversation.vacuum(session)
    async with chatting(wire.provider(), store="sqlite:chat.db") as (session, _):
        assert await conversation.chat(session, "next") == "fine"
    assert result.text == expected["text"] + expected["refusal"]
    for name, count in (expected["usage"] or {}).items():
        assert getattr(result.usage, name) == (count or 0)
    if b"tool_use_failed" in body:
        assert [event.outcome for event in result.events if event.type == "tool_result"] == ["not_run"]
    elif expected["error"]:
        assert " ".join(expected["error"]["message"].split()).rstrip(".") in result.error.message
    assert opaque_in(wire.bodies[-1]) == expected["opaque"]

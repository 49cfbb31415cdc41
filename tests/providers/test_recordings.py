"""Real replies of real servers, read in place."""

import json

import pytest

from pixir_py import conversation
from pixir_py.providers.failures import Failure, from_response
from pixir_py.testing import Raw, serve_model
from tests.providers.support import Sink, bytewise, decode
from tests.support import chatting, recordings

CODES = {
    "context-length": "overflow",
    "context-overflow": "overflow",
    "auth-error": "authentication",
    "invalid-key": "authentication",
    "unauthorized": "authentication",
    "tool-regular-error": "unknown_model",
    "mistral-blocking-error": "unknown_model",
    "venice-model": "unknown_model",
}


def load(path):
    about = json.loads(path.read_text())
    return about, about["expected"], path.with_suffix(".sse").read_bytes()


def opaque_of(details):
    return [value for detail in details for name in ("signature", "data") if (value := detail.get(name))]


@pytest.mark.parametrize("split", [lambda body: [body], bytewise], ids=["whole", "bytewise"])
@pytest.mark.parametrize("path", recordings("chat"))
def test_it_decodes_to_the_expected_result(path, split):
    (about, expected, body), sink = load(path), Sink()
    if expected["error"]:
        with pytest.raises(Failure) as caught:
            if about["status"] != 200:
                raise from_response(about["status"], about["headers"], body)
            decode(split(body), sink=sink)
        code = next((code for part, code in CODES.items() if part in path.name), "refused_request")
        assert (caught.value.code, caught.value.retry) == (code, False)
        assert expected["error"]["message"] in caught.value.words
    else:
        reply = decode(split(body), sink=sink)
        assert (reply.text, reply.reasoning) == (expected["text"] + expected["refusal"], expected["reasoning"])
        assert reply.finish == ("refusal" if expected["refusal"] else expected["finish_reason"])
        calls = [(call.provider_id, call.name, call.arguments) for call in reply.tool_calls]
        assert calls == [(call["id"], call["name"], call["raw_arguments"]) for call in expected["tool_calls"]]
        assert opaque_of((reply.opaque or {}).get("reasoning_details", [])) == expected["opaque"]
        for name, count in expected["usage"].items():
            assert getattr(reply.usage, name) == (count or 0)
    assert ("".join(sink.texts), "".join(sink.thoughts)) == (
        expected["text"] + expected["refusal"],
        expected["reasoning"],
    )


@pytest.mark.parametrize("path", recordings("chat"))
async def test_the_session_goes_on_and_signed_reasoning_goes_back_after_a_restart(path):
    about, expected, body = load(path)
    async with serve_model([Raw(body, about["status"], about["headers"]), "fine"]) as server:
        async with chatting(server.provider(), store="sqlite:chat.db") as (session, _):
            result = await conversation.run(session, "go", max_iterations=1)
        async with chatting(server.provider(), store="sqlite:chat.db") as (session, _):
            assert await conversation.chat(session, "next") == "fine"
    assert result.text == expected["text"] + expected["refusal"]
    if expected["error"]:
        assert " ".join(expected["error"]["message"].split()).rstrip(".") in result.error.message
    assert opaque_of(server.requests[1]["messages"][1].get("reasoning_details", [])) == expected["opaque"]

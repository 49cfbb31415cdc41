"""Inputs of the kinds that the fuzz tests found, which their quick form might not meet."""

import gzip
import json
import sys
from pathlib import Path

import pytest

from pixir_py import Agent, Image, InvalidInput, ProviderError, conversation, transfer
from pixir_py.providers.failures import Failure, from_response
from pixir_py.testing import Raw, call, serve_model
from tests.providers.support import APIS, STOP, decode, delta, event, says, stream
from tests.support import add, chatting, echo, picture

GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize("odd", [b"1e999", b"[" * 65 + b"]" * 65], ids=["infinite", "deep"])
@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_a_signature_that_cannot_be_stored_is_the_servers_fault(api, odd):
    start = {"type": "content_block_start", "index": 9, "content_block": {"type": "redacted_thinking", "data": "odd"}}
    first = {"chat": delta(reasoning_details=[{"format": "odd"}]), "anthropic": event(start), "responses": b""}[api]
    body = (first + says(api, thought="hm")).replace(b'"odd"', odd).replace(b'"rs_1"', odd)
    with pytest.raises(Failure, match="unavailable"):
        decode([body], APIS[api]._api.decoder)


async def test_nesting_near_the_recursion_limit_raises_nothing_stray():
    async with chatting() as (session, _):
        for depth in range(sys.getrecursionlimit() - 80, sys.getrecursionlimit()):
            deep = b"[" * depth + b'"\\ud800"' + b"]" * depth
            assert from_response(500, {}, b'{"error": {"message": %b}}' % deep).code == "unavailable"
            with pytest.raises(Failure):
                decode([b'data: {"error": {"message": %b}}\n\n' % deep])
            Path("chat.json").write_bytes(b'{"messages": [], "key": %b}' % deep)
            with pytest.raises(InvalidInput):
                await transfer.import_file(session.runtime, "chat.json")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("field", [b'"add"', b'"c1"'])
def test_the_names_and_ids_of_calls_count_towards_a_replys_size(api, field):
    body = says(api, calls=["c1"]).replace(
        b'{"function"', b'{"id": "c1", "function"' if api == "ollama" else b'{"function"'
    )
    assert decode([body], APIS[api]._api.decoder, limit=1000).tool_calls
    with pytest.raises(ProviderError, match="reply_chars"):
        decode([body.replace(field, b'"%b"' % (b"x" * 2000))], APIS[api]._api.decoder, limit=1000)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (Raw([b'{"error": "Bad k'], 401, then="cut"), "authentication"),
        (Raw(gzip.compress(b"x" * 10**6), 401, GZIP), "authentication"),
        (Raw(gzip.compress(b"data: {\n\n" + STOP), headers=GZIP), "unavailable"),
        (stream(STOP, headers=GZIP), "unavailable"),
        (stream(STOP, headers={"content-encoding": "br"}), "unavailable"),
        (stream(STOP, headers={"content-encoding": "zstd"}), "unavailable"),
    ],
)
async def test_a_body_that_is_cut_or_badly_packed_has_the_right_code_and_leaves_nothing_open(step, code):
    async with serve_model([step]) as server:
        assert (await conversation.run_once(Agent("a", server.provider(retries=0)), "go")).error.code == code


async def test_a_long_packed_reply_is_whole():
    async with serve_model([Raw(gzip.compress(delta(content="x" * 200_000) + STOP), headers=GZIP)]) as server:
        assert (await conversation.complete(server.provider(), "go")).text == "x" * 200_000


async def test_system_text_that_is_no_text_is_refused():
    Path("chat.json").write_text('[{"role": "system", "refusal": {"a": 1}}]')
    async with chatting() as (session, _):
        with pytest.raises(InvalidInput, match=r"chat\.json, line 1"):
            await transfer.import_file(session.runtime, "chat.json")


@pytest.mark.parametrize(
    "edit",
    [
        lambda snapshot: snapshot["created"].update(metadata=json.loads('{"a":' * 65 + "1" + "}" * 65)),
        lambda snapshot: snapshot["created"].update(time="nan"),
        lambda snapshot: snapshot["created"].update(log="\ud800"),
        lambda snapshot: snapshot.update(updated=1e300),
        lambda snapshot: snapshot.update(turns=-1),
        lambda snapshot: snapshot["messages"][0]["images"][0].update(media_type="image/gif"),
        lambda snapshot: snapshot["messages"][3].update(text=""),
        lambda snapshot: snapshot["messages"].pop(1),
        lambda snapshot: snapshot["messages"].pop(2),
        lambda snapshot: snapshot["messages"].extend(snapshot["messages"][:2]),
    ],
)
async def test_an_export_that_was_edited_into_an_unusable_session_is_refused(edit):
    async with chatting([call("add", a=1, b=2), echo], tools=[add]) as (session, _):
        await conversation.chat(session, "go", images=[Image.from_bytes(picture())])
        await conversation.vacuum(session)
        header, snapshot, blob = map(json.loads, (await transfer.export_session(session)).splitlines())
        await conversation.delete(session)
        edit(snapshot)
        Path("s.jsonl").write_text("\n".join(map(json.dumps, [header, snapshot, blob])))
        with pytest.raises(InvalidInput, match=r"s\.jsonl, line 2"):
            await transfer.import_file(session.runtime, "s.jsonl")
        assert await conversation.list_sessions(session.runtime) == []


async def test_an_export_whose_image_was_replaced_is_refused():
    async with chatting() as (session, _):
        await conversation.chat(session, "go", images=[image := Image.from_bytes(picture())])
        Path("s.jsonl").write_text((await transfer.export_session(session)).replace(image.base64, "AAAA"))
        await conversation.delete(session)
        with pytest.raises(InvalidInput, match=r"s\.jsonl, line \d"):
            await transfer.import_file(session.runtime, "s.jsonl")
        assert await conversation.list_sessions(session.runtime) == []

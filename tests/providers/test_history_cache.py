"""The cache of encoded history changes no byte of a request."""

from unittest.mock import patch

from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from pixir_py import Hooks, conversation
from pixir_py.providers import Request, encoding
from pixir_py.providers.encoding import Target
from tests.providers.support import APIS, Wire
from tests.providers.test_apis import STEPS, history_under
from tests.providers.test_hosted import OWN_CALL, claude
from tests.support import add, chatting

QUIRKS = st.frozensets(st.sampled_from(["no_user_after_tool", "alternating_roles", "cache_marks", "short_ids"]))


@settings(max_examples=100)
@given(st.sampled_from(list(APIS)), st.lists(STEPS, min_size=2, max_size=3), QUIRKS, st.data())
def test_a_history_that_grows_and_is_edited_encodes_like_a_fresh_one(api, parts, quirks, data):
    merged = data.draw(st.sampled_from([0, 4, 100]))

    def encoded(messages, block):
        with patch.multiple(encoding, _BLOCK_MESSAGES=block, _MERGED_MESSAGES=merged):
            return APIS[api]._api.encode(Request(messages=messages), Target("anthropic/m", "here", quirks))

    history = [message for steps in parts for message in history_under(api, steps)]
    starts = [index for index, message in enumerate(history) if message.role != "tool"]
    for _ in range(6):
        start = data.draw(st.sampled_from([0, 0, *starts]))
        stop = data.draw(st.integers(start + 1, len(history)))
        assert encoded(history[start:stop], 2) == encoded([evolve(x) for x in history[start:stop]], 10**6)
        edited = data.draw(st.sampled_from(starts))
        history[edited] = evolve(history[edited], text=f"edited at {stop}")


async def test_a_result_follows_its_call_when_a_hook_rebuilds_that_later():
    class Plain(Hooks):
        def on_request(self, ctx, request):
            older = [evolve(x, origin="") if x.tool_calls else x for x in request.messages[:-2]]
            return evolve(request, messages=[*older, *request.messages[-2:]])

    wire = Wire("anthropic", claude(OWN_CALL, reason="tool_use"))
    async with chatting(wire.provider(), tools=[add], hooks=[Plain()]) as (session, _):
        assert [await conversation.chat(session, "go") for _ in "ab"] == ["fine", "fine"]
    (call,), (result,) = (message["content"] for message in wire.bodies[-1]["messages"][1:3])
    assert call["id"] == result["tool_use_id"] != OWN_CALL["id"]

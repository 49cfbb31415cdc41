import pytest
import trio

from pixir_py import InvalidInput, conversation
from pixir_py.testing import call
from pixir_py.tools import timer_tools
from tests.support import add, chatting, echo

LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"properties": {"exact": {}}}}


async def test_a_senders_tools_last_for_its_turn_even_over_a_restart(store):
    script = [[call("locate", exact=True), call("add", a=1, b=2)]]
    async with chatting(script, store=store, tools=[add]) as (session, model):
        await conversation.run(session, "go", client_tools=[LOCATE, {"name": "add"}])
        (wait,) = await conversation.pending_waits(session)
        assert [(x.name, x.description) for x in model.requests[0].tools] == [
            ("add", "Add two integers."),
            ("locate", "Where the user is."),
        ]
    async with chatting(echo, store=store, tools=[add]) as (session, model):
        await conversation.resolve(session, wait.id, {"town": "Oslo"})
        await conversation.wait(session)
        await conversation.run(session, "again", client_tools=[])
        assert [x.text for x in model.requests[0].messages[-2:]] == ['{"town": "Oslo"}', "3"]
        assert (wait.arguments, [len(request.tools) for request in model.requests]) == ({"exact": True}, [2, 1])


@pytest.mark.parametrize(
    "bad",
    [
        LOCATE,
        ["locate"],
        [{}],
        [{"name": "a b"}],
        [{"name": "a", "parameters": []}],
        [{"name": "a", "schema": {}}],
        [{"name": "a", "description": "x" * 70_000}],
        [LOCATE] * 101,
    ],
)
async def test_a_bad_description_is_refused(bad):
    async with chatting() as (session, _):
        with pytest.raises(InvalidInput):
            await conversation.send(session, "go", client_tools=bad)
        assert await conversation.history(session) == []


async def test_the_turn_of_a_model_s_timer_has_no_client_to_run_its_tools(clock):
    script = [call("set_timer", name="later", prompt="Wake.", after=60), echo, echo]
    async with chatting(script, tools=timer_tools()) as (session, model):
        await conversation.run(session, "go", client_tools=[LOCATE])
        await trio.sleep(70)
        assert ["locate" in [x.name for x in request.tools] for request in model.requests] == [True, True, False]

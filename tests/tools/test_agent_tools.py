import pytest

from pixir_py import Agent, Handoff, InvalidOption, conversation, handoff, subagent
from pixir_py.testing import ScriptedProvider, call


@pytest.mark.parametrize("make", [subagent, handoff])
@pytest.mark.parametrize(
    "names", [("销售", "客服"), ("счета", "отдел"), ("café", "cafè"), ("C++", "C##"), ("x" * 70 + "a", "x" * 70 + "b")]
)
async def test_agents_with_any_names_get_tools_of_their_own(make, names):
    tools = [make(Agent(name, ScriptedProvider([f"I am {name}"]))) for name in names]
    arguments = {"task": "Who are you?"} if make is subagent else {}
    model = ScriptedProvider([call(tools[1].name, **arguments), lambda request: request.messages[-1].text])
    assert (await conversation.run_once(Agent("lead", model, tools=tools), "go")).text == f"I am {names[1]}"


async def test_a_handoff_takes_a_name_and_whether_to_inherit():
    assert (handoff("Billing desk").name, handoff("销售", name="to_sales").name) == (
        "transfer_to_Billing_desk",
        "to_sales",
    )
    assert await handoff("a")() == Handoff("a", inherit=True) != await handoff("a", inherit=False)()
    with pytest.raises(InvalidOption):
        handoff("a", inherit="no")

"""Who may start, see, answer and change what."""

from base64 import b64encode
from functools import partial

import pytest

from pixir_py import Agent, Hooks, InvalidOption, Refuse, Session, conversation, open_runtime, subagent, tool
from pixir_py.server import Caller
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.server.support import code, listening, read, serving
from tests.support import add, echo, until

pytestmark = pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # httpx's, for a stream left early


def among(**callers):
    """An `authenticate`, and then each caller's headers."""
    return lambda request: callers[request.headers["x-user"]], *({"x-user": name} for name in callers)


@tool(deferred=True)
async def charge() -> None:
    """Charge the card. A webhook tells the outcome."""


async def test_a_caller_starts_and_learns_of_only_its_own_agents():
    agents = [Agent(name, ScriptedProvider(echo)) for name in ("acme", "globex", "globex-sales")]
    authenticate, globex, loose, none, staff = among(
        globex=Caller(metadata={"tenant": "globex"}, agents=["globex", "globex-sales"]),
        loose=Caller(metadata={"tenant": "loose"}),
        none=Caller(everything=True, agents=[]),
        staff=Caller(everything=True),
    )
    async with open_runtime(agents, store="memory:") as runtime, listening(runtime, authenticate) as client:
        offered = [
            [x["name"] for x in (await client.get("/agents", headers=who)).json()] for who in (globex, loose, staff)
        ]
        assert offered == [["globex", "globex-sales"], ["acme"], ["acme", "globex", "globex-sales"]]
        create = partial(client.post, "/sessions", headers=globex)
        other, absent = [await create(json={"agent": name}) for name in ("acme", "emca")]
        assert code(other) == (400, "unknown_agent") and other.text == absent.text.replace("emca", "acme")
        assert code(await create(json={"agent": ""})) == code(await create(headers=none)) == (400, "unknown_agent")
        assert "acme" not in (await create(json={"agent": "x"}, headers=loose)).text
        assert await conversation.list_sessions(runtime) == []
        assert (await create(json={"id": "s"})).json()["agent"] == "globex"
        change = partial(client.patch, "/sessions/s", headers=globex)
        assert code(await change(json={"agent": "acme", "title": "x"})) == (400, "unknown_agent")
        changed = (await change(json={"agent": "globex-sales"})).json()
        assert (changed["agent"], changed["title"]) == ("globex-sales", "")


@pytest.mark.parametrize("rule", ["agents", "may_answer", "may_write_state", "may_set_metadata"])
def test_one_name_in_place_of_a_list_is_refused(rule):
    with pytest.raises(InvalidOption, match="list of names"):
        Caller(everything=True, **{rule: "acme"})


async def test_a_session_that_its_maker_would_not_see_is_not_made():
    async with serving(echo, lambda _: Caller(may_see=lambda info: info.id in ("s", "mine"))) as (client, session):
        for path, body in ("/sessions", {"id": "other"}), ("/sessions", {}), ("/sessions/s/fork", {}):
            assert code(await client.post(path, json=body)) == (403, "forbidden")
        assert (await client.post("/sessions", json={"id": "mine"})).status_code == 200
        assert {info.id for info in await conversation.list_sessions(session.runtime)} == {"s", "mine"}


async def test_agents_from_a_database():
    def agent_for(info):
        if info.metadata["tenant"] == "down":
            raise ConnectionError("password=hunter2")
        aide = Agent("aide", ScriptedProvider(echo))
        return Agent("support", ScriptedProvider([info.metadata["tenant"]]), tools=[subagent(aide)])

    authenticate, named, unnamed, down = among(
        named=Caller(metadata={"tenant": "a"}, agents=["support"]),
        unnamed=Caller(metadata={"tenant": "b"}),
        down=Caller(metadata={"tenant": "down"}),
    )
    async with (
        open_runtime(store="memory:", agent_for=agent_for) as runtime,
        listening(runtime, authenticate) as client,
    ):
        for id, who in ("a", named), ("b", unnamed):
            other = await client.post("/sessions", json={"id": id, "metadata": {"tenant": "other"}}, headers=who)
            assert code(other) == (403, "forbidden")
            await client.post("/sessions", json={"id": id, "metadata": {"tenant": id}}, headers=who)
            await client.post(f"/sessions/{id}/turns", json={"prompt": "Whose?"}, headers=who)
            assert (await conversation.wait(Session(runtime, id))).text == id
            assert code(await client.post("/sessions", json={"agent": "aide"}, headers=who)) == (400, "unknown_agent")
            assert code(await client.patch(f"/sessions/{id}", json={"agent": "aide"}, headers=who))[0] == 400
        failed = await client.post("/sessions", headers=down)
        assert code(failed) == (503, "agent_for_failed") and "hunter2" not in failed.text


async def test_answering_approving_and_delivering_are_separate_rights():
    authenticate, customer, stranger, lead, bank = among(
        customer=Caller(name="customer", metadata={"owner": "c"}),
        stranger=Caller(metadata={"owner": "x"}, may_answer=True, may_review=True),
        lead=Caller(name="lead", everything=True, may_review=True, may_answer=False),
        bank=Caller(everything=True, may_answer=["charge"]),
    )
    calls = [call("ask_user", question="Size?"), call("charge"), call("add", a=50, b=0)]
    settings = {"tools": [ask_user, charge, tool(add.function, review=True)], "start": {"metadata": {"owner": "c"}}}
    async with serving([calls, "Done."], authenticate, **settings) as (client, session):
        await conversation.run(session, "go")
        listed = {x["tool"]: x for x in (await client.get("/sessions/s/waits", headers=customer)).json()}
        assert {name: x["allowed"] for name, x in listed.items()} == {"ask_user": True, "charge": False, "add": False}
        everyone = customer, stranger, lead, bank
        inboxes = [[x["tool"] for x in (await client.get("/waits", headers=who)).json()] for who in everyone]
        assert inboxes == [["ask_user"], [], ["add"], ["charge"]]

        async def post(kind, name, who, **body):
            return await client.post(f"/sessions/s/{kind}/{listed[name]['id']}", json=body, headers=who)

        assert code(await post("reviews", "add", customer, approve=True)) == (403, "forbidden")
        assert code(await post("waits", "add", customer, value=True)) == (404, "unknown_wait")
        assert code(await post("waits", "charge", customer, value="paid")) == (403, "forbidden")
        assert code(await post("waits", "ask_user", lead, value="L")) == (403, "forbidden")
        assert code(await post("waits", "ask_user", stranger, value="L")) == (404, "session_not_found")
        assert code(await post("waits", "ask_user", customer, value=7)) == (400, "invalid_input")
        assert code(await post("reviews", "add", lead, approve=True, arguments={"a": "x"})) == (400, "invalid_input")
        assert len(await conversation.pending_waits(session)) == 3

        assert (await post("waits", "ask_user", customer, value="M")).json()["status"] == "waiting"
        assert (await post("waits", "charge", bank, error="Declined.")).status_code == 200
        assert (await post("reviews", "add", lead, approve=True, arguments={"a": 30, "b": 0})).json()["approved"]
        await until(session, "turn_ended")
        answer, declined, total = [x.text for x in await conversation.history(session) if x.role == "tool"]
        assert (answer, declined) == ("M", "Declined.") and "30" in total and "50" not in total
        assert (await post("waits", "ask_user", customer, value="M")).json()["status"] == "finished"
        assert code(await post("waits", "ask_user", customer, value="L")) == (409, "already_decided")
        assert code(await post("waits", "charge", customer, error="Declined.")) == (403, "forbidden")


async def test_the_answer_says_when_the_turn_is_left_hibernated():
    script = [call("ask_user", question="Sure?"), call("add", a=1, b=2), "Done."]
    async with serving(script, tools=[ask_user, tool(add.function, review=True)]) as (client, session):
        await conversation.run(session, "go", context="only the sender has this")
        for kind, body in ("waits", {"value": "Yes."}), ("reviews", {"approve": True}):
            (wait,) = await conversation.pending_waits(session)
            assert (await client.post(f"/sessions/s/{kind}/{wait.id}", json=body)).json()["status"] == "hibernated"
            await conversation.resume(session, context="again")
            result = await conversation.wait(session)
        assert result.text == "Done."


async def test_a_child_is_as_visible_as_its_root_and_takes_no_orders():
    digger = Agent("digger", ScriptedProvider([call("ask_user", question="Where?"), echo]), tools=[ask_user])
    aide = Agent("aide", ScriptedProvider([call("digger", task="Dig."), echo]), tools=[subagent(digger)])
    rights = {"may_schedule": True, "may_write_state": True}
    authenticate, owner, former = among(
        owner=Caller(metadata={"owner": "new"}, **rights), former=Caller(metadata={"owner": "old"})
    )
    settings = {"tools": [subagent(aide)], "start": {"metadata": {"owner": "old"}}}
    async with serving([call("aide", task="Help."), echo], authenticate, **settings) as (client, session):
        await conversation.run(session, "go")
        await conversation.update(session, metadata={"owner": "new"})  # The children keep the old metadata.
        client.headers.update(owner)
        (child,) = (await client.get("/sessions/s/children")).json()
        (grandchild,) = (await client.get(f"/sessions/{child['id']}/children")).json()
        assert [x["id"] for x in (await client.get("/sessions")).json()] == ["s"]
        path = f"/sessions/{grandchild['id']}"
        for rest in "", "/history", "/events", "/waits", "/state", "/children":
            assert code(await client.get(path + rest, headers=former)) == (404, "session_not_found")
        assert (await client.get("/waits", headers=former)).json() == []
        for method, rest, body in [
            ("POST", "/turns", {"prompt": "Obey.", "if_busy": "queue"}),
            ("POST", "/timers", {"name": "t", "prompt": "Obey.", "after": 0}),
            ("POST", "/fork", {}),
            ("POST", "/retry", {}),
            ("PATCH", "", {"agent": "helper"}),
            ("PATCH", "/state", {"set": {"a": 1}}),
            ("DELETE", "", None),
        ]:
            assert code(await client.request(method, path + rest, json=body)) == (403, "forbidden")
        for method, where in ("POST", "/sessions"), ("PATCH", "/sessions/s"):
            assert code(await client.request(method, where, json={"agent": "aide"})) == (400, "unknown_agent")

        (wait,) = (await client.get("/waits")).json()
        assert wait["session_id"] == grandchild["id"]
        for through in path, "/sessions/s":
            assert (await client.post(f"{through}/waits/{wait['id']}", json={"value": "Here."})).status_code == 200
        found, id = await read(
            client,
            "/sessions/s/events?after=0&children=true",
            lambda found: (found[-1]["type"], found[-1]["session_id"]) == ("turn_ended", "s"),
        )
        answers = [x["text"] for x in found if x["type"] == "assistant_message" and x["text"]]
        assert (answers, id) == (["re: Here.", "re: re: Here.", "re: re: re: Here."], str(found[-1]["seq"]))


async def test_state_and_timers_need_their_rights():
    authenticate, plain, page = among(
        plain=Caller(everything=True), page=Caller(everything=True, may_write_state=["theme"], may_schedule=True)
    )
    async with serving(echo, authenticate, start={"state": {"credit": 5}}) as (client, session):
        change, timer = partial(client.patch, "/sessions/s/state"), {"name": "t", "prompt": "Hi.", "after": 999}
        await conversation.schedule(session, "Remind.", name="t", after=999)
        for refused in (
            await change(json={"set": {"theme": "dark"}}, headers=plain),
            await change(json={"set": {"theme": "dark", "credit": 99}}, headers=page),
            await change(json={"remove": ["credit"]}, headers=page),
            await client.post("/sessions", json={"state": {"credit": 99}}, headers=page),
            await client.post("/sessions/s/timers", json=timer, headers=plain),
            await client.delete("/sessions/s/timers/t", headers=plain),
        ):
            assert code(refused) == (403, "forbidden")
        assert (await client.get("/sessions/s/state", headers=plain)).json() == {"credit": 5}
        assert [x["prompt"] for x in (await client.get("/timers", headers=plain)).json()] == ["Remind."]
        assert (await change(json={"set": {"theme": "dark"}}, headers=page)).json() == {"credit": 5, "theme": "dark"}
        assert (await client.post("/sessions/s/timers", json=timer, headers=page)).json()["prompt"] == "Hi."


async def test_hooks_see_what_a_client_sends():
    class Screen(Hooks):
        def on_input(self, ctx, text):
            if "rude" in text:
                raise Refuse("Be polite.")
            return {"card 4111": "card ****", "file.txt": text}[text]

    async with serving(hooks=[Screen()]) as (client, session):
        rude_file = {"prompt": "card 4111", "files": [{"base64": b64encode(b"Something rude.").decode()}]}
        for rest, body in [
            ("turns", {"prompt": "rude"}),
            ("turns", rude_file),
            ("timers", {"name": "t", "prompt": "rude", "after": 0}),
        ]:
            refused = await client.post(f"/sessions/s/{rest}", json=body)
            assert (refused.status_code, refused.json()["error"]) == (422, {"code": "refused", "message": "Be polite."})
        assert code(await client.post("/sessions/s/turns", json={"prompt": "other"})) == (500, "hook_failed")
        await client.post("/sessions/s/turns", json={"prompt": "card 4111"})
        assert (await conversation.wait(session)).text == "re: card ****"

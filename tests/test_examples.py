"""The examples, and all the code in the README and the docs, run."""

import ast
import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import trio

import pixir_py
from pixir_py.testing import Hang, call
from tests import postgres
from tests.support import ROOT, add, chatting, python, timeline

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    pytest.param(page, code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("embedding", ["Order 7 has shipped.", "4 messages"]),
        ("rendering", ["> What is 2 + 3?\n[add: 5]\nTwo and three make five.\n[done]"]),
        ("interrupting", ["interrupted: Once", "done: The end."]),
        ("shelf_store", ["keeps the protocol", "4 messages"]),
        ("supervising", ["199 done, 1 failed", "job-13: The model is down."]),
        (
            "demo",
            ["scripted server", "returned: Sunny", "second send: busy", "interrupted: Once", "You first said: Say"],
        ),
    ],
)
def test_an_example(name, wanted, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert [text for text in wanted if text not in printed] == []


async def test_the_refund_is_approved_by_a_second_process_and_paid_once():
    asked, approved = [(await python(ROOT / "examples/refund.py", command))[1] for command in ("ask", "approve")]
    assert "waiting" in asked and "pays" not in asked
    assert approved.count("pays 50 euros") == 1 and approved.endswith("outcome: paid\n")


@pytest.mark.slow
async def test_the_order_goes_on_in_a_new_process_at_each_step():
    async def step(*words, days_later=0):
        later = f"import time; now = time.time; time.time = lambda: now() + {days_later * 86_400}"
        run = f"import runpy; runpy.run_path({str(ROOT / 'examples/order.py')!r}, run_name='__main__')"
        code, printed, errors = await python("-c", f"{later}; {run}", *words)
        assert (code, errors) == (0, "")
        return printed

    assert "Waiting for ask_user {'question': 'Which size?'" in await step("place", "A shirt, please.")
    (webhook,) = re.findall("size Medium. It will call: order.py (.*)", await step("answer", "Medium"))
    shipped = await step(*webhook.split())
    assert shipped.startswith('[done] Your shirt is on its way: {"tracking": "TRACK-42"}\nThe follow-up is due')
    assert await step(*webhook.split(), days_later=0.9) == shipped
    assert await step("look", days_later=1) == "[done] Has your parcel come?\n"


@pytest.mark.slow
async def test_the_team_outlives_two_kills_and_runs_nothing_twice():
    code, printed, errors = await python(ROOT / "examples/team.py")
    assert (code, errors) == (0, "") and printed.count("kill -9") == 2
    assert re.findall(r"the tree is (\w+)", printed) == ["running", "waiting"]
    assert sorted(re.findall(r"runs for (\w+)", printed)) == ["Lima", "Oslo", "Rome"]
    assert 'the lead answers: ["Oslo is sunny.", "Lima is sunny.", "Rome has a room for us."]' in printed
    async with pixir_py.open_runtime() as runtime:
        infos = await pixir_py.conversation.list_sessions(runtime, children=True)
        logs = [await timeline(pixir_py.Session(runtime, info.id)) for info in infos]
    spent = [x.usage.total_tokens for log in logs for x in log if x.type in ("assistant_message", "turn_claimed")]
    assert len(infos) == 5 and f"lead: finished, {sum(spent)} tokens" in printed
    assert sum(x.type == "assistant_message" for log in logs for x in log) == 10


@pytest.mark.slow
async def test_a_stream_outlives_the_server_that_wrote_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXIR_STORE", postgres.url_for(tmp_path, lease=2))
    code, printed, _ = await python(ROOT / "examples/failover.py")
    before, _, after = printed.partition("[the second server takes the turn")
    assert code == 0 and before.startswith("You said: Tell") and "is killed" in before
    assert "You said: Tell me about yourself." in after and after.endswith("or an exchange.\n[done]\n")


def write_files_of(page):
    """The page's snippets that begin with a file's name."""
    files = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page.read_text(), re.DOTALL)
    return [Path(name).write_text(code) for name, code in files]


async def test_the_readme_streams_and_interrupts(model):
    model.steps.append(Hang("Roses"))
    assert await python("-c", SNIPPETS[0].values[1]) == (0, "Roses", "")
    async with pixir_py.open_runtime(store="sqlite:chat.db") as runtime:
        (info,) = await pixir_py.conversation.list_sessions(runtime)
        result = await pixir_py.conversation.wait(pixir_py.Session(runtime, info.id))
    assert (result.status, result.text) == ("interrupted", "Roses")


@pytest.mark.slow
async def test_the_tutorial_from_its_first_command_to_its_approval(model):
    write_files_of(page := ROOT / "docs/tutorial.md")
    model.steps += [call("find_order", number=17), "Order 17 was a kettle.", call("refund", number=17, amount=50)]
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", page.read_text(), re.MULTILINE):
        program, *words = shlex.split(command)
        code, printed, errors = await python(*["-m", "pixir_py"] * (program == "pixir-py"), *words)
        assert code == 0 and printed.endswith(shown), errors
    assert "Paid 30 for order 17." in printed


@pytest.mark.parametrize(("page", "code"), SNIPPETS)
def test_a_snippet(page, code, model, capsys, monkeypatch, tmp_path):
    """One that awaits at its top level is a fragment: it gets the public names, a runtime and a session."""
    compiled = compile(code, "snippet", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    module = type(sys)("snippet")
    monkeypatch.setitem(sys.modules, "snippet", module)
    monkeypatch.setattr(sys, "argv", ["snippet"])
    if write_files_of(page):
        monkeypatch.syspath_prepend(tmp_path)

    async def fragment():
        async with chatting(model.provider(), tools=[add]) as (session, _):
            public = {name: getattr(pixir_py, name) for name in pixir_py.__all__}
            vars(module).update(public, session=session, runtime=session.runtime)
            await eval(compiled, vars(module))

    trio.run(fragment) if compiled.co_flags & inspect.CO_COROUTINE else exec(compiled, vars(module))
    printed = capsys.readouterr().out
    assert [line for line in re.findall(r"# prints: (.*)", code) if line not in printed] == []
    assert model.refused == []


def test_a_page_opens_with_a_whole_program():
    openings = {snippet.values[0].name: snippet.values[1] for snippet in SNIPPETS if snippet.id.endswith("-0")}
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    fragments = {x for x, code in openings.items() if compile(code, x, "exec", flags).co_flags & inspect.CO_COROUTINE}
    assert fragments <= {"conversations.md", "events.md", "limits.md", "stores.md"}  # these are references


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    def exists(path, anchor):
        file = page.parent / path if path else page
        return file.exists() and (not anchor or anchor in anchors(file))

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not exists(*link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []

"""The examples, and all the code in the README and the docs, run."""

import ast
import inspect
import re
import runpy
import sys

import pytest
import trio

import pixir_py
from pixir_py.testing import call
from tests import postgres
from tests.support import ROOT, add, chatting, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{number}")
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


async def test_a_stream_outlives_the_server_that_wrote_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXIR_STORE", postgres.url_for(tmp_path, lease=2))
    code, printed, _ = await python(ROOT / "examples/failover.py")
    before, _, after = printed.partition("[the second server takes the turn")
    assert code == 0 and before.startswith("You said: Tell") and "is killed" in before
    assert "You said: Tell me about yourself." in after and after.endswith("if you ask.\n[done]\n")


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet(code, model, capsys, monkeypatch):
    """One that awaits at its top level is a fragment: it gets the public names, a runtime and a session."""
    compiled = compile(code, "snippet", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    module = type(sys)("snippet")
    monkeypatch.setitem(sys.modules, "snippet", module)
    if "2 + 3" in code:
        model.steps += [call("add", a=2, b=3), "It is 5."]

    async def fragment():
        async with chatting(model.provider(), tools=[add]) as (session, _):
            public = {name: getattr(pixir_py, name) for name in pixir_py.__all__}
            vars(module).update(public, session=session, runtime=session.runtime)
            await eval(compiled, vars(module))

    trio.run(fragment) if compiled.co_flags & inspect.CO_COROUTINE else exec(compiled, vars(module))
    printed = capsys.readouterr().out
    assert [line for line in re.findall(r"# prints: (.*)", code) if line not in printed] == []
    assert model.refused == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

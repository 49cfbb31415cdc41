import os
import random
from pathlib import Path

import pytest

from pixir_py import Flow, InvalidOption, ToolError, agents, conversation, tool, workflow
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import skills
from pixir_py.tools.skill_toolset import find_skills
from tests.support import chatting, echo, texts, timeline
from tests.tools.test_workspace import make

PLAIN = "---\nname: release\ndescription: Cut a release.\n---\nRun the tests, then tag.\n"


def load(text):
    make(**{"skills/folder/SKILL.md": text})
    return [(skill.name, skill.description, skill.body()) for skill in find_skills([Path("skills")]).values()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_skill_reads_the_same_however_it_was_saved(encoding, newline):
    saved = f"\n{PLAIN}".replace("\n", f"  {newline}").encode(encoding)
    assert load(saved) == [("release", "Cut a release.", "Run the tests, then tag.")]


@pytest.mark.parametrize(
    ("head", "name", "description"),
    [
        ("name: a\ndescription: Use when: asked", "a", "Use when: asked"),
        (
            "description: >-\n  Two\n\n  lines: here\nname: 'a'\nallowed-tools: [Bash(git:*), Read",
            "a",
            "Two lines: here",
        ),
        ('# a comment\nname: "a" # why\ndescription: "Say \\"hi\\""\nmetadata:\n  name: b', "a", 'Say "hi"'),
        ("metadata:\n  description: inner\ndescription: [draft] PDF tools", "folder", "[draft] PDF tools"),
        ("Name: 007\ndescription: no", "007", "no"),
        ("  name: a\n  description: first\n    and second", "a", "first and second"),
        ("name: a\ndescription: For C# and *.cs", "a", "For C# and *.cs"),
        ("name: a # why\ndescription: Fix issue #12, post to #ops", "a", "Fix issue #12, post to #ops"),
        ("name: a\ndescription: #1 in\n  two # lines", "a", "#1 in two # lines"),
        ("name: a\ndescription: 'Fix #12' # why\ndisable-model-invocation: false", "a", "Fix #12"),
        ("name: a\ndescription:\t`x` @y \x1b[0m", "a", "`x` @y [0m"),
        (f"name: {'n' * 99}\ndescription: {'[' * 9000}", "n" * 64, "[" * 1024),
        ("name:\ndescription:", "folder", "The body."),
    ],
    ids=range(13),
)
def test_front_matter_is_read_leniently(head, name, description):
    assert load(f"---\n{head}\n---\n# Title\nThe body.") == [(name, description, "# Title\nThe body.")]


@pytest.mark.parametrize(
    ("text", "why"),
    [("", "no description"), (b"\0\1\2", "binary"), ("x" * 1_000_001, "limit"), (f"---\n{'#' * 20_001}\n---", "front")],
    ids=range(4),
)
def test_a_skill_that_cannot_be_used_costs_only_itself(text, why, caplog):
    make(**{"skills/good/skill.md": PLAIN, "skills/README.md": "", "skills/empty/x": ""})
    assert [name for name, *_ in load(text)] == ["release"]
    assert why in caplog.text and "skills/folder" in caplog.text


def test_fuzzed_front_matter_never_raises():
    pieces = ["---", "...", "\n", "\n  ", "\r", "\t", " ", ": ", "name: ", "\ndescription: ", "- ", "? ", "&a ", "*a"]
    pieces += [
        *"[]{}'\"|>#%@`,\\é\x85\u2028\ufeff\x7f",
        "!!python/name:os.system ",
        "\\U99999999",
        "\\ud800",
        "<<",
        "x",
    ]
    chance, loaded = random.Random(21), 0
    for _ in range(800):
        head = "".join(chance.choices(pieces, k=chance.randrange(12)))
        for name, description, _ in load(f"---\ndescription: {head}\n---\nBody".encode()):
            assert 0 < len(name) <= 64 and 0 < len(description) <= 1024 and (name + description).isprintable()
            loaded += 1
    assert loaded > 750


def test_a_file_cannot_lead_outside_its_skill(tmp_path):
    make(**{"real/SKILL.md": PLAIN, "real/docs/a.md": "inside", "real2/b": "hidden", "skills/linked/x": ""})
    os.symlink("../real", "skills/release")
    os.symlink("../../real2/b", "skills/linked/SKILL.md")
    os.symlink("../real2", "real/out")
    os.symlink("loop", "real/loop")
    os.mkfifo("real/pipe")
    (skill,) = find_skills([Path("skills")]).values()
    assert skill.read("docs/../docs/a.md") == "inside"
    for file in "../real2/b", "out/b", str(tmp_path / "real2/b"), "pipe", "loop", "docs", "a\0", "x" * 5000:
        with pytest.raises(ToolError):
            skill.read(file)


@pytest.mark.parametrize("value", ["true", "True # only by hand", '"true"', "yes"])
def test_a_skill_that_is_not_for_the_model_is_not_offered_nor_is_the_one_it_shadows(value):
    make(**{"first/release/SKILL.md": PLAIN.replace("---\n", f"---\ndisable-model-invocation: {value}\n", 1)})
    make(**{"second/release/SKILL.md": PLAIN, "second/other/SKILL.md": "Other."})
    assert list(find_skills([Path("first"), Path("second")])) == ["other"]


def test_skills_are_found_in_groups_and_beside_a_stray_file():
    found = ["skills", "skills/a", "skills/team", "skills/a/b", "skills/group/c", "skills/team/web/d"]
    passed_over = ["skills/a/templates/e", "skills/.trash/f", "skills/a/node_modules/g"]
    make(**{f"{folder}/SKILL.md": "Text." for folder in found + passed_over})
    os.symlink("..", "skills/a/loop")
    assert list(find_skills([Path("skills")])) == ["skills", "a", "team", "b", "c", "d"]


def test_a_main_file_may_be_a_link_to_a_skill(tmp_path):
    make(**{"dots/a/SKILL.md": "Linked.", "dots/a/there.md": "there", "dots/release.md": PLAIN, "dots/secret": "x"})
    make(**{"skills/a/here.md": "here", "skills/b/x": ""})
    os.symlink(tmp_path / "dots/a/SKILL.md", "skills/a/SKILL.md")
    os.symlink(tmp_path / "dots/release.md", "skills/b/SKILL.md")
    a, b = find_skills([Path("skills")]).values()
    assert (a.body(), b.body(), b.read("SKILL.md")) == ("Linked.", "Run the tests, then tag.", PLAIN)
    assert [a.read(file) for file in a.other_files()] == ["here", "there"]
    for skill, file in (a, "../secret"), (b, str(tmp_path / "dots/secret")):
        with pytest.raises(ToolError, match="outside"):
            skill.read(file)


async def test_many_skills_stay_under_the_limit_of_a_tools_description():
    make(**{f"skills/s{n}/SKILL.md": f"Number {n}. {'word ' * 50}" for n in range(40)})
    async with chatting(toolsets=[skills("skills")]) as (session, model):
        await conversation.chat(session, "hi")
    (offered,) = model.requests[0].tools
    assert len(offered.description) <= 1024
    assert all(f"- s{n}: Number {n}." in offered.parameters["properties"]["name"]["description"] for n in range(40))


async def test_the_model_sees_names_first_and_loads_a_skill_once():
    make(**{"project/release/SKILL.md": PLAIN, "project/release/notes.md": "More."})
    make(**{"home/release/SKILL.md": PLAIN.replace("tag", "shadowed"), "solo/SKILL.md": "Stands alone."})
    load = call("skill", name="release")
    model = ScriptedProvider(
        [load, [load, call("skill", name="release", file="notes.md"), call("skill", name="x")], "ok"]
    )
    agent = agents.build(model, skills=["project", "missing", Path("home"), "solo"])
    await conversation.run_once(agent, "go")
    (offered,) = [one for one in model.requests[0].tools if one.name == "skill"]
    assert offered.description.endswith("- release: Cut a release.\n- solo: Stands alone.")
    first, again, notes, unknown = [one.text for one in model.requests[-1].messages if one.role == "tool"]
    assert "then tag." in first and first.endswith("notes.md") and "tag" not in again
    assert notes == "More." and unknown.endswith("release, solo.")


async def test_with_no_skill_there_is_no_tool():
    async with chatting(toolsets=[skills("missing")]) as (session, model):
        await conversation.chat(session, "hi")
    assert list(model.requests[0].tools) == []
    with pytest.raises(InvalidOption):
        skills(["a", "b"])


@pytest.mark.parametrize("beside", [[], [call("filler")] * 3], ids=["alone", "in the batch that is cut"])
async def test_a_loaded_skill_outlasts_compactions(beside):
    make(**{"skills/release/SKILL.md": PLAIN})
    filler, load = tool(lambda: "word " * 1_500, name="filler"), call("skill", name="release")
    script = [[load, *beside], *[call("filler")] * 6, "ok", *[call("filler")] * 6, load, echo]
    settings = {"tools": [filler], "toolsets": [skills("skills")], "compaction": lambda job: "A summary."}
    async with chatting(script, context_window=4_000, **settings) as (session, model):
        await conversation.chat(session, "go")
        assert "loaded already" in await conversation.chat(session, "again")
        assert "results_cleared" in [event.type for event in await timeline(session)]
        assert await conversation.compact(session) and "go" not in await texts(session)
        assert sum("Run the tests, then tag." in text for text in await texts(session)) == 1
    counts = [sum("Run the tests, then tag." in one.text for one in x.messages) for x in model.requests[1:]]
    assert set(counts) == {1}


async def test_code_gets_the_text_of_a_skill_that_the_history_has_already():
    load(PLAIN)

    @workflow
    async def fetch(flow: Flow) -> str:
        return await flow.call("skill", name="release")

    async with chatting(tools=[fetch], toolsets=[skills("skills")]) as (session, _):
        for made in call("fetch"), call("fetch"), call("skill", name="release"):
            assert (await conversation.chat(session, made)).endswith("Run the tests, then tag.")


@pytest.mark.parametrize("setting", ["toolsets", "lazy_tools", "both"])
async def test_two_toolsets_of_many_skills_are_one_that_can_be_found(setting):
    make(
        **{f"a/s{n}/SKILL.md": f"---\ndescription: {'Other work. ' * 20}\n---\nNo." for n in range(9)},
        **{"b/release/SKILL.md": PLAIN},
    )
    script = [call("find_tools", query="release")] * (setting == "lazy_tools") + [call("skill", name="release"), echo]
    split = {"toolsets": [skills("a")], "lazy_tools": [skills("b")]}
    async with chatting(script, **(split if setting == "both" else {setting: [skills("a"), skills("b")]})) as (
        session,
        model,
    ):
        assert "then tag" in await conversation.chat(session, "Go.")
    assert "skill" in [tool.name for tool in model.requests[-1].tools]

"""Agent Skills as a toolset. The model sees their names first, and reads one when it needs it."""

import logging
import os
import re
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from .._util.charsets import decode
from ..core.errors import InvalidOption
from ..core.messages import ToolCall
from .context import ToolContext
from .tool import Offer, Tool, ToolError, Toolset

logger = logging.getLogger("pixir_py")

MAX_BYTES = 1_000_000
MAX_SKILLS = 500
_MAX_FOLDERS = 10_000
_MAX_HEAD_CHARS, _MAX_DESCRIPTION_CHARS, _MAX_NAME_CHARS, _MAX_LISTED = 20_000, 1_024, 64, 100
_MAX_NESTING = 100  # PyYAML recurses, and is slow on deep nesting
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_IGNORED_FOLDERS = (".", "__", "node_modules")  # by the start of their names
_RESOURCE_FOLDERS = ("assets", "examples", "references", "scripts", "templates")
_ABOUT = "Load a skill's instructions before you start a task that fits its description."
_LOADED = "This skill is loaded already: its instructions are in the conversation above."
_AGAIN = " If a summary has replaced them, call this again."


def skills(*folders: str | os.PathLike[str]) -> Toolset:
    """A toolset of Agent Skills, with one tool: `skill(name, file=None)`.

    Each folder holds skills, or is one, and may be missing. Of two skills with one name, the earlier folder's counts.
    """
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise InvalidOption('skills takes folders, such as skills(".agents/skills", "~/.agents/skills").')
    return _Skills(tuple(Path(os.path.abspath(os.path.expanduser(folder))) for folder in folders))


@frozen
class _Skills:
    """The toolset of the skills in these folders. A runtime searches them once."""

    folders: tuple[Path, ...]

    def _join(self, others: list["_Skills"]) -> "_Skills":
        return _Skills(tuple(folder for one in (self, *others) for folder in one.folders))

    async def serve(self, offer: Offer) -> None:
        found = await trio.to_thread.run_sync(find_skills, self.folders)
        offer([_make_tool(found)] if found else [])


def _make_tool(found: dict[str, "Skill"]) -> Tool[..., Any]:
    def skill(ctx: ToolContext, name: str, file: str | None = None) -> str:
        """
        Args:
            name: The skill's name.
            file: One of the skill's other files to read, by its path in the skill's folder.
        """
        if (chosen := found.get(name)) is None:
            raise ToolError(f"There is no skill {name!r:.80}. The skills are: {', '.join(found)}.")
        if file:
            return chosen.read(file)
        text = f"The skill {name!r}, whose folder is {chosen.folders[-1]}:\n\n{chosen.body()}"
        if others := chosen.other_files():
            text += f"\n\nIts other files, which this tool reads with `file`: {', '.join(others)}"
        history = ctx._scope.state.history() if ctx._scope and not ctx._is_for_code else []
        return _LOADED + _AGAIN if any(text in message.text for message in history) else text

    listing = "\n".join(f"- {one.name}: {one.description}" for one in found.values())
    made = Tool(skill, description=f"{_ABOUT} The skills are:\n{listing}", read_only=True)
    if len(made.description) > _MAX_DESCRIPTION_CHARS:  # some APIs cap a tool's description, but not a parameter's
        made.description = f"{_ABOUT} The parameter `name` lists the skills."
        made.schema["properties"]["name"]["description"] = f"The skill's name. The skills are:\n{listing}"
    made._outlasts_compaction, made._pages = _is_instructions, True
    return made


def _is_instructions(call: ToolCall, result: str) -> bool:
    with suppress(ValueError):  # an imported history may hold any arguments
        return not call.parse().get("file") and _LOADED not in result
    return False


@frozen
class Skill:
    """What one skill's front matter says, and where its files are."""

    name: str
    description: str
    is_for_model: bool
    main_file: Path
    folders: tuple[Path, ...]
    """Its own folder, with links resolved. If its `SKILL.md` is a link to another skill's, that folder too."""

    def read(self, file: str) -> str:
        """One of the skill's files. Neither `..` nor a link may lead out of its folders."""
        try:
            paths = [Path(os.path.realpath(folder / file)) for folder in self.folders]
        except ValueError as error:
            raise ToolError(f"{file!r:.200} cannot be read: {error}.") from None
        inside = [path for path in paths if path == self.main_file or any(map(path.is_relative_to, self.folders))]
        if not inside:
            raise ToolError(f"{file} is outside the skill's folder.")
        return _read(next(filter(os.path.exists, inside), inside[0]), file)

    def body(self) -> str:
        return _split(_read(self.main_file, "SKILL.md"))[1].strip()

    def other_files(self) -> list[str]:
        def walk(top: Path) -> Iterator[str]:
            for folder, folders, files in os.walk(top):
                folders[:] = sorted(name for name in folders if not name.startswith(_IGNORED_FOLDERS))
                paths = (Path(folder, name).relative_to(top).as_posix() for name in sorted(files))
                yield from (path for path in paths if path.lower() != "skill.md" and path.isprintable())

        return list(dict.fromkeys(path for top in self.folders for path in islice(walk(top), _MAX_LISTED)))


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """The model's skills by name. The first folder with a name wins. An unusable skill is left out with a warning."""
    found: dict[str, Skill] = {}
    for main in (main for folder in folders for main in _main_files(folder)):
        try:
            skill = _load(main)
        except ToolError as error:
            logger.warning("The skill in %r is left out: %s", str(main.parent), error)
            continue
        if len(found) == MAX_SKILLS:
            logger.warning("There are more than %d skills. The rest are left out.", MAX_SKILLS)
            break
        found.setdefault(skill.name, skill)
    return {name: skill for name, skill in found.items() if skill.is_for_model}


def _main_files(top: Path) -> Iterator[Path]:
    """Each `SKILL.md` in or below the folder, nearest first. One among a skill's resources is a sample, not a skill."""
    waiting, seen = deque([top]), set()
    while waiting:
        if (real := os.path.realpath(folder := waiting.popleft())) in seen:
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            logger.warning("%r holds over %d folders. Skills in the rest are left out.", str(top), _MAX_FOLDERS)
            return
        try:
            entries = sorted(folder.iterdir())
        except FileNotFoundError:
            continue
        except OSError as error:
            logger.warning("The skills in %r are left out: %s.", str(folder), error.strerror)
            continue
        main = [path for path in entries if path.name.lower() == "skill.md"][:1]
        yield from main
        inner = [path for path in entries if not path.name.startswith(_IGNORED_FOLDERS) and os.path.isdir(path)]
        waiting += (path for path in inner if not (main and path.name in _RESOURCE_FOLDERS))


def _load(main: Path) -> Skill:
    folder, real = Path(os.path.realpath(main.parent)), Path(os.path.realpath(main))
    head, body = _split(_read(real, main.name))
    if len(head) > _MAX_HEAD_CHARS:
        raise ToolError(f"Its front matter is over {_MAX_HEAD_CHARS:,} characters.")
    description = _field(head, "description", is_prose=True)
    # A cloned project could link to any file of its user's, so a link that leads out must end at a skill.
    to_skill_folder = real.name.lower() == "skill.md"
    if not (real.is_relative_to(folder) or to_skill_folder or (description and _field(head, "name"))):
        raise ToolError(f"{main.name} is a link to a file that is no skill.")
    first_line = next((line for line in body.splitlines() if line.strip() and not line.startswith("#")), "")
    if not (description := description or _one_line(first_line)):
        raise ToolError("It has no description.")
    return Skill(
        name=(_field(head, "name") or _one_line(main.parent.name))[:_MAX_NAME_CHARS].strip(),
        description=description[:_MAX_DESCRIPTION_CHARS],
        is_for_model=_field(head, "disable[-_]model[-_]invocation").lower() not in ("true", "yes", "on", "1"),
        main_file=real,
        folders=(folder, real.parent) if to_skill_folder and real.parent != folder else (folder,),
    )


def _split(text: str) -> tuple[str, str]:
    """The front matter and the body."""
    found = _FRONT_MATTER.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def _field(head: str, key: str, *, is_prose: bool = False) -> str:
    """One field of the front matter, parsed alone so that others' mistakes do no harm. Bad YAML is read as text.

    So is unquoted prose, in which YAML would take the ` #` of "Fix issue #12" for the start of a comment.
    """
    import yaml

    found = re.search(rf"^[\"']?{key}[\"']?[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)", textwrap.dedent(head), re.M | re.I)
    if found is None:
        return ""
    source, value = found[1], None
    is_yaml = not is_prose or source.lstrip().startswith(("'", '"', "|", ">"))
    if is_yaml and len(re.findall(r"[\[{]|[-?:]\s", source)) < _MAX_NESTING:
        with suppress(yaml.YAMLError, ValueError, OverflowError):
            value = yaml.load(f"key: {source}", yaml.BaseLoader)["key"]
    return _one_line(value if isinstance(value, str) else re.sub(r"^\s*[|>][-+]?\n", "", source))


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split()))).strip()


def _read(path: Path, name: str) -> str:
    """The text of a skill's file, which errors call `name`."""
    try:
        if not path.is_file():
            raise ToolError(f"The skill has no file {name}.")
        with path.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise ToolError(f"{name!r:.200} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ToolError(f"{name} is over the limit of {MAX_BYTES:,} bytes.")
    if "\0" in (text := decode(data)):
        raise ToolError(f"{name} is a binary file.")
    return text.replace("\r", "\n")

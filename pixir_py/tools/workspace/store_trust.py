"""Whether a project's own store is the user's. The timers, approvals and history of a cloned one would be believed."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from ...core.errors import InvalidInput, InvalidOption
from .disk import INNER_STORE, data_folder

_WRITE_SECONDS = 2
"""A file system that caches writes may stamp a file's two times this far apart."""


def project_key(project: Path) -> str:
    """The project's name in the user's data folder."""
    return f"{project.name[:40]}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:16]}"


def check_origin(project: Path, *, strict: bool) -> None:
    """Refuse a store that the user has not trusted: if `strict` always, and else if it was not written in place."""
    found = (project / INNER_STORE).stat()
    with suppress(OSError):
        record = _record_of(project)
        is_replaced = _was_unpacked(found) and found.st_ctime > record.stat().st_mtime
        if record.read_text() == _identity(found) and not is_replaced:
            return
    # Our files are private, and a checkout's are not. A file system that has no modes lets everybody write.
    is_public = found.st_mode & stat.S_IROTH and not found.st_mode & stat.S_IWOTH
    if strict or is_public or _was_unpacked(found) or _is_in_git(project / INNER_STORE):
        raise InvalidOption(
            f"{project / INNER_STORE} may have come with the folder, and its timers and approvals could run tools. "
            "If it is yours, run `pixir-py trust --sessions` there, or name it as the store. If not, delete it."
        )


def trust_store(folder: str | os.PathLike[str] = ".", *, trusted: bool = True) -> None:
    """Record that the folder's `.pixir/sessions.db` is the user's own, so that it may be the default store."""
    project = Path(os.path.realpath(folder))
    record = _record_of(project)
    if not trusted:
        return record.unlink(missing_ok=True)
    try:
        identity = _identity((project / INNER_STORE).stat())
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_text(identity)
    except OSError as error:
        raise InvalidInput(f"The store cannot be trusted: {error.filename}: {error.strerror}.") from None


def _record_of(project: Path) -> Path:
    return data_folder() / "trusted" / project_key(project)


def _identity(found: os.stat_result) -> str:
    """Tells a store from a file that a checkout puts in its place."""
    return f"{found.st_ino}:{found.st_mode:o}"


def _was_unpacked(found: os.stat_result) -> bool:
    """A write sets both times. An archive or a copy can bring the time of modification, but not that of change."""
    return os.name == "posix" and abs(found.st_ctime - found.st_mtime) > _WRITE_SECONDS


def _is_in_git(file: Path) -> bool:
    """By the index's bytes, since `git` would run the programs that the repository's settings name."""
    for top in file.parents:
        with suppress(OSError):
            return os.fsencode(file.relative_to(top).as_posix()) + b"\0" in (top / ".git" / "index").read_bytes()
    return False

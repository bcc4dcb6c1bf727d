"""Reading users' text, and writing files that appear whole or not at all."""

from __future__ import annotations

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from htsweep.errors import HtsweepError
from htsweep.names import RECORDS

FORMAT = 4
MAX_TEXT = 512 * 1024**2


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT:
        raise HtsweepError(f"{path} is over the limit of {MAX_TEXT >> 20} MB", "split it into several files")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as problem:
        line = problem.object.count(b"\n", 0, problem.start) + 1
        raise HtsweepError(f"{path}:{line}: this is not UTF-8 text", "save the file as UTF-8") from None


def exists(path: str | Path) -> bool:
    """Return whether a file is there. Unlike with `os.path.exists`, a read error is raised and not taken for a no."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, but never a sweep's records/, since another command may just have moved it."""
    if folder.is_dir():
        return
    if folder.name == RECORDS and folder.parent.parent.name == "results":
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(folder))
    make_folder(folder.parent)
    folder.mkdir(exist_ok=True)


@contextmanager
def drafting(path: Path, mode: int | None = None) -> Iterator[Path]:
    """A scratch name beside `path`; whatever is left under it afterwards is removed.

    With a `mode`, it is an empty file of that mode, less the umask.
    """
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        if mode is not None:
            draft.touch(mode, exist_ok=False)
        yield draft
    except OSError as problem:
        problem.filename = problem.filename or str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666, lasting: bool = True) -> None:
    """What is not `lasting` need not outlive a power cut. A file that is replaced gets no more readers than it had."""
    with suppress(FileNotFoundError):
        mode &= path.stat().st_mode | 0o600
    with drafting(path) as draft:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as stream:
            stream.write(text)
            if lasting:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(path)


def made_once(folder: Path, fill: Callable[[Path], object]) -> bool:
    """Have a folder appear whole, unless it is there. Of two commands that try at once, one succeeds, also on NFS."""
    draft = folder.with_name(f".{os.urandom(8).hex()}")
    try:
        fill(draft)
        draft.rename(folder)
    except OSError as problem:
        shutil.rmtree(draft, ignore_errors=True)
        if problem.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    return True


def state_folder() -> Path:
    """For what must stay out of the project."""
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    if not state.is_absolute():
        raise HtsweepError("secrets wait in your home folder, and you have none here", "set HOME or XDG_STATE_HOME")
    return state / "htsweep"


def damaged(path: str | Path, how: str = "") -> HtsweepError:
    problem = f"{path} is damaged: {how}" if how else f"{path} is damaged"
    return HtsweepError(problem, "restore it from a backup; htsweep does not guess")


def read_json(path: str | Path) -> dict[str, Any] | None:
    """A stored object as it is, or None if there is none."""
    try:
        with open(path, "rb", buffering=0) as stream:
            stored = json.loads(stream.read())
        newer = stored["format"] > FORMAT
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise damaged(path) from None
    if newer:
        raise HtsweepError(f"{path} was written by a newer htsweep", "upgrade htsweep")
    return stored

"""Reading users' text, and writing files that appear whole or not at all."""

from __future__ import annotations

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from htsweep.errors import HtsweepError

FORMAT = 3
MAX_TEXT = 512 * 1024**2


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT:
        raise HtsweepError(f"{path} is over the limit of {MAX_TEXT >> 20} MB", "split it into several files")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as problem:
        line = problem.object.count(b"\n", 0, problem.start) + 1
        raise HtsweepError(f"{path}:{line}: this is not UTF-8 text", "save the file as UTF-8") from None


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A scratch name beside `path`; whatever is left under it afterwards is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        yield draft
    except OSError as problem:
        problem.filename = problem.filename or str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666, lasting: bool = True) -> None:
    """What is not `lasting` need not outlive a power cut."""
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

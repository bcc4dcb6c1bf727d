"""Read text and JSON files, and write files and folders atomically."""

from __future__ import annotations

import errno
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from htsweep.model.constants import RECORDS_FOLDER
from htsweep.model.errors import HtsweepError

FORMAT = 4  # the version of the stored records
MAX_TEXT = 512 * 1024**2


def read_text(path: Path, limit: int = MAX_TEXT, hint: str = "split it into several files") -> str:
    """Read a user's UTF-8 file, or a pipe. A device, another encoding or more than `limit` bytes is an error."""
    status = path.stat()
    too_large = HtsweepError(f"{path} is over the limit of {limit >> 20} MB", hint)
    if status.st_size > limit:
        raise too_large
    with path.open("rb") as stream:
        is_device = stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)
        if is_device and not stream.isatty() and stream.read(1):  # /dev/null is an empty file
            raise HtsweepError(f"{path} is a device, and not a file", "name a text file")
        data = bytearray()
        while chunk := stream.read(64 * 1024):  # a pipe has no size, and may never end
            data += chunk
            if len(data) > limit:
                raise too_large
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HtsweepError(f"{path}:{line}: this is not UTF-8 text", "save the file as UTF-8") from None


def exists(path: str | Path) -> bool:
    """Return whether a file exists. Unlike `os.path.exists`, raise a read error instead of returning False."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, but never a sweep's records/, which another command may just have moved."""
    if folder.is_dir():
        return
    if folder.name == RECORDS_FOLDER and folder.parent.parent.name == "results":
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(folder))
    make_folder(folder.parent)
    folder.mkdir(exist_ok=True)


@contextmanager
def temporary_path(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and delete any file left there afterwards.

    With a `mode`, the path is created as an empty file of that mode, less the umask.
    """
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        if mode is not None:
            draft.touch(mode, exist_ok=False)
        yield draft
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666, durable: bool = True) -> None:
    """Write a file atomically. Replacing a file never makes it readable by more users.

    Without `durable`, the file is not synced to disk, and may be lost in a power cut.
    """
    with suppress(FileNotFoundError):
        mode &= path.stat().st_mode | 0o600
    with temporary_path(path) as draft:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as stream:
            stream.write(text)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(path)


def create_folder_once(folder: Path, fill: Callable[[Path], object]) -> bool:
    """Create a folder atomically with the content that `fill` writes. Return False if the folder already exists.

    If two commands try at once, exactly one succeeds, also on NFS.
    """
    draft = folder.with_name(f".{os.urandom(8).hex()}")
    try:
        fill(draft)
        draft.rename(folder)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    return True


def state_folder() -> Path:
    """Return the per-user folder for files that must stay out of the project."""
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    if not state.is_absolute():
        raise HtsweepError("there is no home folder in which to keep secrets", "set HOME or XDG_STATE_HOME")
    return state / "htsweep"


def damaged_file_error(path: str | Path, detail: str = "") -> HtsweepError:
    problem = f"{path} is damaged: {detail}" if detail else f"{path} is damaged"
    return HtsweepError(problem, "restore it from a backup; htsweep does not guess")


def read_json(path: str | Path) -> dict[str, Any] | None:
    """Read a stored JSON object without migrating it, or return None if the file does not exist."""
    try:
        with open(path, "rb", buffering=0) as stream:
            stored = json.loads(stream.read())
        newer = stored["format"] > FORMAT
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise damaged_file_error(path) from None
    if newer:
        raise HtsweepError(f"{path} was written by a newer htsweep", "upgrade htsweep")
    return stored

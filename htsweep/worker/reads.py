"""Which files of the snapshot a run has read, as their access times show.

Under `relatime`, the first read after a file was unpacked moves its access time. So this works for a program in any
language, and costs no more than the scans that the worker makes anyway.
"""

from __future__ import annotations

import binascii
import json
import os
import zlib
from contextlib import suppress

from . import WORK, folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence

    from .spec import Reads

CANARY = "canary"
LONG_AGO = 946684800 * 10**9  # an access time, in nanoseconds
MAX_NAMES = 2000  # above this, whole folders are recorded in place of their files


def start() -> int:
    """Return the file system's time, from which reads count; or 0 if access times do not show reads here."""
    paths = (CANARY, f"{CANARY}/empty")  # a file system that notes the read of an empty file notes any
    try:
        folders.remove(CANARY)
        os.mkdir(CANARY)
        with open(paths[1], "wb+", buffering=0) as stream:
            reset(dict.fromkeys(paths, LONG_AGO))
            now = os.stat(CANARY).st_ctime_ns
            stream.read(1)
        os.listdir(CANARY)
        return now if all(os.stat(path).st_atime_ns >= now for path in paths) else 0
    except OSError:
        return 0


def reset(accessed: dict[str, int]) -> None:
    """Make these paths look unread. Each keeps its modification time, which is given."""
    for path, modified in accessed.items():
        with suppress(FileNotFoundError):
            os.utime(path, ns=(LONG_AGO, modified))


def paths_below(top: str) -> list[str]:
    found = []
    for entry in os.scandir(top):
        found.append(entry.path)
        if entry.is_dir(follow_symlinks=False):
            found += paths_below(entry.path)
    return found


def describe(paths: Collection[str], pristine: folders.Stamps, argv: Sequence[str], imports: Iterable[str]) -> Reads:
    """Sort the accessed paths of the snapshot into files that were read and folders whose listing counts.

    Python lists each folder that it imports from. So in a package, only the files of a kind that the run read there
    count, and nothing does in the script's own folder or on the import path.
    """
    files = [path for path in paths if not folders.is_folder(pristine[path])]
    packages = set(folders.above({path: path for path in files if path.endswith((".py", ".pyc", ".so"))}))
    scripts = [os.path.dirname(word) for text in argv for word in text.split() if word.endswith(".py")]
    searched = {os.path.normpath(f"{WORK}/{folder}") for folder in (*scripts, *imports)}
    listed = set(paths).difference(files, searched)
    kinds = {(folder, "") for folder in listed - packages}
    for path in files:
        folder, ending = os.path.dirname(path), os.path.splitext(path)[1]
        if folder in listed and folder in packages and ending not in ("", ".py", ".pyc", ".so"):
            kinds.add((folder, ending))
    skip = len(WORK) + 1
    names = {path[skip:] for path in (*files, *_links_to(paths, pristine))}
    if len(names) > MAX_NAMES:
        names = {"".join(name.partition("/")[:2]) for name in names}
    return {"files": sorted(names), "listed": sorted((folder[skip:], ending) for folder, ending in kinds)}


def _links_to(paths: Collection[str], pristine: folders.Stamps) -> list[str]:
    """Return the links through which these paths could have been reached."""
    links = [path for path, stamp in pristine.items() if isinstance(stamp[1], str) and path.startswith(WORK + "/")]
    reached = {*paths, *folders.above(dict(zip(paths, paths)))} if links else ()
    return [link for link in links if folders.real(link) in reached]


def encode(reads: Reads) -> str:
    """Return one short string, since `status` loads that of every run, and most are the same."""
    return binascii.b2a_base64(zlib.compress(json.dumps(reads).encode()), newline=False).decode()


def decode(text: str) -> Reads:
    return json.loads(zlib.decompress(binascii.a2b_base64(text)))

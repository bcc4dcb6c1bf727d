"""The figures, tables and other files that htsweep has written for the user, and what each was made of.

They are recorded by their hashes, so that they never count as a change of the code, whatever they are called later.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from htsweep import whoami
from htsweep.config.project import Project
from htsweep.files import write_text
from htsweep.names import WRITTEN
from htsweep.staging import carried
from htsweep.staging.indexes import hash_of

MARK = "htsweep provenance: "
_PLAIN = " =,:;/'@+*[]"  # these need no escape in a PDF string, in XML or in a comment
_IN_A_FILE = re.compile(MARK.encode() + rb"([\w.~%" + re.escape(_PLAIN).encode() + rb"-]+?) \|")


def record(project: Project, path: Path, provenance: str = "") -> None:
    with suppress(OSError), path.open("rb") as stream:
        if project.results.is_dir():
            write_text(project.root / WRITTEN / hash_of(stream), provenance, lasting=False)


def hashes(project: Project) -> set[str]:
    """Return the hashes of all such files. A copy on a host knows those of the user's own machine too."""
    folder, sent = project.root / WRITTEN, carried.read(project.root)
    return {*(os.listdir(folder) if folder.is_dir() else ()), *(sent.written if sent else ())}


def provenance(project: Project, words: Sequence[str], options: Mapping[str, Any], versions: Iterable[str]) -> str:
    """Return one line for a file's metadata: the command, and the versions of its runs.

    Papers are reviewed blind, so it has no absolute path, and neither the user's name nor the machine's.
    """
    words = ["htsweep", *map(os.fspath, words)]
    for name, value in options.items():
        flag = "--"[: 1 + (len(name) > 1)] + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif name in ("xlim", "ylim") and value:
            words += [flag, *("auto" if end is None else str(end) for end in value)]
        elif name == "size" and value and not isinstance(value, str):
            words += [flag, "x".join(map(str, value))]
        elif value is not None and value is not False and name != "project":
            several = [value] if isinstance(value, (str, os.PathLike, int, float)) else value
            words += [word for one in several for word in (flag, str(one))]
    parts = [shlex.join(_without_paths(word, project.root) for word in words), *versions]
    return (
        MARK
        + ";; ".join(quote(_without_names(part), _PLAIN.replace(";", ""), errors="replace") for part in parts)
        + " |"
    )


def _without_paths(word: str, root: Path) -> str:
    inside = word.replace(f"{root}/", "")
    return re.sub(r"(^|[=,])(?:\w+://|/|~|\.\./)[^,]*/(?=[^/,])|(^|[=,])/", r"\1\2", inside)


def _without_names(text: str) -> str:
    names = {whoami.user(): "USER", whoami.host(): "HOST", whoami.host().partition(".")[0]: "HOST"}
    for name, stand_in in names.items():
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text) if len(name) > 2 else text
    return text


def read(project: Project, path: Path) -> list[str]:
    """Return the command that made a file, and then its versions. A CSV file has no place for them but the record."""
    with path.open("rb") as stream:
        recorded = project.root / WRITTEN / hash_of(stream)
    for source in (path, recorded):
        if source.is_file() and (found := _search(source)):
            return list(map(unquote, found.split(";; ")))
    return []


def _search(path: Path) -> str:
    import mmap

    with path.open("rb") as stream, suppress(ValueError):  # it is empty
        found = _IN_A_FILE.search(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        return found[1].decode() if found else ""
    return ""

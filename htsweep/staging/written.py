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
from htsweep.names import WRITTEN
from htsweep.staging import carried
from htsweep.staging.indexes import hash_of

MARK = "htsweep provenance: "
_PLAIN = " =,:;/'@+*[]"  # these need no escape in a PDF string, in XML or in a comment
_IN_A_FILE = re.compile(MARK.encode() + rb"([\w.~%" + re.escape(_PLAIN).encode() + rb"-]+?) \|")


def record(project: Project, path: Path, provenance: str = "") -> None:
    """Add a line to the list. Commands that do so at once do not disturb each other."""
    with suppress(OSError), path.open("rb") as stream:
        found = hash_of(stream)
        if _recorded(project).get(found) != provenance:
            with (project.root / WRITTEN).open("a") as lines:
                lines.write(f"{found} {provenance}\n")


def _recorded(project: Project) -> dict[str, str]:
    path = project.root / WRITTEN
    lines = path.read_text("ascii", "replace").splitlines() if path.is_file() else []
    return {line[:16]: line[17:] for line in lines}


def hashes(project: Project) -> set[str]:
    """Return the hashes of all such files. A copy on a host knows those of the user's own machine too."""
    sent = carried.read(project.root)
    return {*_recorded(project), *(sent.written if sent else ())}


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
    return re.sub(r"""(?<![^=,:\s'"])(?:\w+://|~|\.\./|(?=/))[^,]*/(?!$)""", "", inside.rstrip("/"))


def _without_names(text: str) -> str:
    names = {whoami.user(): "USER", whoami.host(): "HOST", whoami.host().partition(".")[0]: "HOST"}
    for name, stand_in in names.items():
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text) if len(name) > 2 else text
    return text


def read(project: Project, path: Path) -> list[str]:
    """Return the command that made a file, and then its versions. A CSV file has no place for them but the list."""
    import mmap

    with path.open("rb") as stream, suppress(ValueError):  # it is empty
        recorded = _recorded(project).get(hash_of(stream), "").encode()
        if found := _IN_A_FILE.search(recorded) or _IN_A_FILE.search(
            mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ)
        ):
            return list(map(unquote, found[1].decode().split(";; ")))
    return []

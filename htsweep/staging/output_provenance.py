"""A list of the figures, tables and other files that htsweep wrote for the user, with their provenance.

Files are listed by hash, so that they never count as a change to the code, even after they are renamed.
"""

from __future__ import annotations

import mmap
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from htsweep.config.project import Project
from htsweep.model.constants import GENERATED_FILES_LIST
from htsweep.staging import git
from htsweep.staging.file_hashes import hash_stream
from htsweep.util import whoami

PROVENANCE_MARK = "htsweep provenance: "
_UNESCAPED = " =,:;/'@+*[]"  # these need no escape in a PDF string, in XML or in a comment
_PROVENANCE = re.compile(PROVENANCE_MARK.encode() + rb"([\w.~%" + re.escape(_UNESCAPED).encode() + rb"-]+?) \|")


def record_file(project: Project, path: Path, provenance: str = "") -> None:
    """Add a file to the list. Lines are only appended, so concurrent commands do not conflict."""
    if not project.is_set_up:  # then results/ is a folder of the user's own
        return
    with suppress(OSError), path.open("rb") as stream:
        digest = hash_stream(stream)
        if _provenance_by_hash(project).get(digest) != provenance:
            with (project.root / GENERATED_FILES_LIST).open("a") as lines:
                lines.write(f"{digest} {provenance}\n")


def _provenance_by_hash(project: Project) -> dict[str, str]:
    path = project.root / GENERATED_FILES_LIST
    lines = path.read_text("ascii", "replace").splitlines() if path.is_file() else []
    return {line[:16]: line[17:] for line in lines}


def known_hashes(project: Project) -> set[str]:
    """Return the hashes of all listed files. On a host, this includes the files written on the user's machine."""
    uploaded = git.read_uploaded_state(project.root)
    return {*_provenance_by_hash(project), *(uploaded.written if uploaded else ())}


def format_provenance(
    project: Project, argv: Sequence[str], options: Mapping[str, Any], versions: Iterable[str]
) -> str:
    """Return one line for a file's metadata, with the command and the versions of its runs.

    Papers are reviewed anonymously, so the line has no absolute path, user name or host name.
    """
    argv = ["htsweep", *map(os.fspath, argv)]
    for name, value in options.items():
        flag = ("--" if len(name) > 1 else "-") + name.replace("_", "-")
        if value is True:
            argv.append(flag)
        elif name in ("xlim", "ylim") and value:
            argv += [flag, *("auto" if end is None else str(end) for end in value)]
        elif name == "size" and value and not isinstance(value, str):
            argv += [flag, "x".join(map(str, value))]
        elif value is not None and value is not False and name != "project":
            values = [value] if isinstance(value, (str, os.PathLike, int, float)) else value
            argv += [word for item in values for word in (flag, str(item))]
    parts = [shlex.join(_strip_paths(word, project.root) for word in argv), *versions]
    escaped = [quote(_anonymize(part), _UNESCAPED.replace(";", ""), errors="replace") for part in parts]
    return f"{PROVENANCE_MARK}{';; '.join(escaped)} |"


def _strip_paths(word: str, root: Path) -> str:
    """Make paths inside the project relative, and reduce other paths and URLs to their last part."""
    relative = word.replace(f"{root}/", "")
    return re.sub(r"""(?<![^=,:\s'"])(?:\w+://|~|\.\./|(?=/))[^,]*/(?!$)""", "", relative.rstrip("/"))


def _anonymize(text: str) -> str:
    names = {whoami.user(): "USER", whoami.host(): "HOST", whoami.host().partition(".")[0]: "HOST"}
    for name, replacement in names.items():
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", replacement, text) if len(name) > 2 else text
    return text


def read_provenance(project: Project, path: Path) -> list[str]:
    """Return the command that made a file, followed by its versions, or an empty list if they are unknown.

    The list is searched before the file itself, since a CSV file cannot hold metadata.
    """
    with path.open("rb") as stream, suppress(ValueError):  # mmap refuses an empty file
        recorded = _provenance_by_hash(project).get(hash_stream(stream), "").encode()
        match = _PROVENANCE.search(recorded) or _PROVENANCE.search(mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ))
        if match:
            return list(map(unquote, match[1].decode().split(";; ")))
    return []

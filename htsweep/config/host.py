"""`host`, `host_dir` and `ssh`: where a project's commands run, if not on this machine."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from typing import Any

from htsweep.config import document
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import build, fault, key, many, text
from htsweep.config.settings import line, matching
from htsweep.config.wording import HOST_KEYS
from htsweep.errors import HtsweepError
from htsweep.names import COPY_RECORDS, HOST_VARIABLE

NONE = "none"
_name = matching(r"(\w[\w.@%+-]*)?", "must be a name as ssh takes it, such as ap or me@ap.example.org")


def _command(value: Any, path: str) -> tuple[str, ...]:
    try:
        words = shlex.split(value) if isinstance(value, str) else many(text)(value, path)
    except ValueError:
        raise fault(value, path, "has a quote that is not closed") from None
    return tuple(map(os.path.expanduser, words)) or ("ssh",)


@dataclass(frozen=True)
class Host:
    host: str = key(_name, "")
    host_dir: str = key(line, "")  # as the host is to expand it
    ssh: tuple[str, ...] = key(_command, ("ssh",))


def of(project: Project) -> Host | None:
    """None for a project that runs here, as its copy on a host does."""
    named = os.environ.get(HOST_VARIABLE, "")
    if named.lower() == NONE or (project.root / COPY_RECORDS).is_dir():
        return None
    typed = _typed(project, matters=bool(named))
    if named:
        typed["host"] = document.Text(named)
    if not typed.get("host"):
        return None
    host = build(Host, typed)
    return None if host.host.lower() in ("", NONE) else host


def _typed(project: Project, matters: bool) -> dict[str, Any]:
    """A fault in the file stops no command that only looks, unless it leaves open where that is to run."""
    try:
        return {name: value for name, value in project.typed().items() if name in HOST_KEYS}
    except HtsweepError:
        if matters or re.search(rb"^\s*host\s*:", (project.root / SETTINGS_FILE).read_bytes(), re.M):
            raise
        return {}

"""`host`, `host_dir` and `ssh`: where a project's commands run, if not on this machine."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from htsweep.config import document
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import build, fault, key, many, text
from htsweep.config.settings import line, matching
from htsweep.config.wording import HOST_KEYS
from htsweep.errors import HtsweepError
from htsweep.names import COPY_RECORDS, HOST_VARIABLE, HOSTS
from htsweep.progress import log

NONE = "none"
LAST_HOST = f"{HOSTS}/last"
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
    """A name or `user@name`. `--host`, or the variable `HTSWEEP_HOST`, outranks it; `none` is this machine."""
    host_dir: str = key(line, "")
    """The project's folder there, which can use the host's variables, as in `$SCRATCH/train`. By default
    `~/htsweep-projects/NAME`, by the name that the project had at its first use."""
    ssh: tuple[str, ...] = key(_command, ("ssh",))
    """The command, as in `ssh -F FILE`."""


def of(project: Project) -> Host | None:
    """None for a project that runs here, as its copy on a host does."""
    named = os.environ.get(HOST_VARIABLE, "")
    if named.lower() == NONE or (project.root / COPY_RECORDS).is_dir():
        return None
    typed = _typed(project) | ({"host": document.Text(named)} if named else {})
    if not typed.get("host"):
        _warn_of_earlier_host(project)
        return None
    host = build(Host, typed)
    return None if host.host.lower() in ("", NONE) else host


def _typed(project: Project) -> dict[str, Any]:
    """A fault elsewhere in the file stops no command that only looks, and sends none to the wrong machine."""
    try:
        typed = project.typed()
    except HtsweepError:
        text = (project.root / SETTINGS_FILE).read_text("utf-8-sig", "replace")
        lines = [one.strip() if one.partition(":")[0].strip() in HOST_KEYS else "" for one in text.splitlines()]
        typed = document.parse("\n".join(lines), SETTINGS_FILE) or {}
    return {name: typed[name] for name in HOST_KEYS if name in typed}


def _warn_of_earlier_host(project: Project) -> None:
    with suppress(OSError):
        name = (project.root / LAST_HOST).read_text().strip()
        log.warning(
            f"this is about this machine alone, though the project has run on {name}; say --host {name}, or --host none"
        )

"""The settings `host`, `host_dir` and `ssh`, which make a project's commands run on another machine."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from htsweep.config import yaml_document
from htsweep.config.analysis_settings import HOST_KEYS
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import key, list_of, read_dataclass, setting_error, text
from htsweep.config.settings import matching, single_line
from htsweep.model.constants import HOST_COPY_FOLDER, HOST_VARIABLE, HOSTS_FOLDER
from htsweep.model.errors import HtsweepError
from htsweep.util.console import log

NO_HOST = "none"
LAST_HOST_FILE = f"{HOSTS_FOLDER}/last"
_read_host_name = matching(r"(\w[\w.@%+-]*)?", "must be a host name for ssh, such as ap or me@ap.example.org")


def _read_ssh_command(value: Any, path: str) -> tuple[str, ...]:
    try:
        argv = shlex.split(value) if isinstance(value, str) else list_of(text)(value, path)
    except ValueError:
        raise setting_error(value, path, "has a quote that is not closed") from None
    return tuple(map(os.path.expanduser, argv)) or ("ssh",)


@dataclass(frozen=True)
class HostSettings:
    host: str = key(_read_host_name, "")
    """A name or `user@name`. `--host` and the variable `HTSWEEP_HOST` override it; `none` means this machine."""
    host_dir: str = key(single_line, "")
    """The project's folder on the host. It can use the host's variables, as in `$SCRATCH/train`. By default
    `~/htsweep-projects/NAME`, where NAME is the project's name when it first used a host."""
    ssh: tuple[str, ...] = key(_read_ssh_command, ("ssh",))
    """The ssh command, such as `ssh -F FILE`."""


def load_host(project: Project) -> HostSettings | None:
    """Return the host that runs the project's commands, or None if they run here, as in the copy on a host."""
    override = os.environ.get(HOST_VARIABLE, "")
    if override.lower() == NO_HOST or (project.root / HOST_COPY_FOLDER).is_dir():
        return None
    raw = _raw_host_settings(project) | ({"host": yaml_document.YamlString(override)} if override else {})
    if not raw.get("host"):
        _warn_about_previous_host(project)
        return None
    host = read_dataclass(HostSettings, raw)
    return None if host.host.lower() in ("", NO_HOST) else host


def _raw_host_settings(project: Project) -> dict[str, Any]:
    """Return the raw host settings, even if another part of htsweep.yaml is not valid YAML.

    Such an error must not stop read-only commands, nor make any command run on the wrong machine.
    """
    try:
        raw = project.raw_settings()
    except HtsweepError:
        with (project.root / SETTINGS_FILE).open(encoding="utf-8-sig", errors="replace") as stream:
            content = stream.read(yaml_document.MAX_BYTES)
        lines = [row.strip() if row.partition(":")[0].strip() in HOST_KEYS else "" for row in content.splitlines()]
        raw = yaml_document.parse("\n".join(lines), SETTINGS_FILE) or {}
    return {name: raw[name] for name in HOST_KEYS if name in raw}


def _warn_about_previous_host(project: Project) -> None:
    with suppress(OSError):
        name = (project.root / LAST_HOST_FILE).read_text().strip()
        hint = f"pass --host {name}, or --host none"
        log.warning(f"using only this machine, although the project has run on {name}; {hint}")

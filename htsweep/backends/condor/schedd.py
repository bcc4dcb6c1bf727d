"""The name and the configuration of the scheduler (schedd) that this machine submits to.

Several login nodes may share one scheduler, so both are read from the daemon and not from this machine's files.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from htsweep.backends.condor import commands
from htsweep.model.errors import SchedulerError

_WANTED = "(JOB_TRANSFORM_|IMMUTABLE_JOB_ATTRS|MAX_JOBS_PER_|MAX_TRANSFER_|LATE_MATERIALIZE|SYSTEM_PERIODIC_)"
_ENTRY = re.compile(r"^([\w.]+) (?:= ?([^\n]*)|@=(\w+)\n(.*?)\n@\3)$", re.M | re.S)


class ScheddConfig(NamedTuple):
    """What a scheduler says about itself. Both fields are empty if it could not be asked."""

    name: str
    values: dict[str, str]  # by upper-case name

    def listed(self, name: str) -> list[str]:
        return self.values.get(name, "").replace(",", " ").split()

    @property
    def transforms(self) -> list[str]:
        """The text of each rule by which the site changes a submitted job."""
        return [self.values.get(f"JOB_TRANSFORM_{name.upper()}", "") for name in self.listed("JOB_TRANSFORM_NAMES")]

    def transform_builds_on(self, attribute: str) -> bool:
        """Return whether a transform computes a job attribute from its earlier value, as when it appends to a list."""
        if attribute.lower() in map(str.lower, self.listed("IMMUTABLE_JOB_ATTRS")):
            return False
        name = re.escape(attribute)
        pattern = rf"\(MY\.{name}\b|\b(?:EVAL_?)?SET[\s_]+{name}\b.*\b{name}\b"
        return any(re.search(pattern, text, re.I) for text in self.transforms)


UNKNOWN = ScheddConfig("", {})


def query_config(timeout: float, *, expand_macros: bool = False) -> ScheddConfig:
    command = ["condor_config_val", "-schedd", *(["-expand"] if expand_macros else []), "-dump", _WANTED]
    try:
        output = commands.call(command, timeout)
    except SchedulerError:
        return UNKNOWN
    name = re.search(r"^# Configuration from schedd on (\S+)", output, re.M)
    values = {key.upper(): line or block for key, line, _, block in _ENTRY.findall(output)}
    return ScheddConfig(name[1] if name else "", values)


class Schedd:
    """The scheduler's configuration, which is read when it is first needed."""

    def __init__(self) -> None:
        self._config: ScheddConfig | None = None

    def config(self, timeout: float) -> ScheddConfig:
        self._config = self._config or query_config(timeout)
        return self._config

    def note_answer(self, has_answered: bool) -> None:
        """Take note of another call's result, so that no command waits twice for a scheduler that is down."""
        if not (self._config and self._config.name):
            self._config = None if has_answered else UNKNOWN

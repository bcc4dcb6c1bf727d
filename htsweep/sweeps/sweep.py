"""The description of a sweep, whichever kind of file it was read from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from htsweep.config.settings import Settings, matching
from htsweep.model.values import Command

if TYPE_CHECKING:
    from htsweep.sweeps.search_space import SearchSpace

validate_sweep_name = matching(r"(?!LATEST$)\w[\w .+=,@-]{0,99}", "must be a valid folder name, and not LATEST")


@dataclass(frozen=True)
class SourceRuns:
    """A selection of another sweep's runs, whose files this sweep's runs receive."""

    sweep: str
    manifest: str
    where: tuple[str, ...]
    resume: bool = False
    group_by: Optional[tuple[str, ...]] = None  # set for a fan-in
    partial: bool = False  # whether a fan-in leaves out the runs that failed
    is_best_of: bool = False  # whether only the parameters of the tuning's winners are taken, and no files
    place: str = ""  # "file:line: ", for errors


@dataclass(frozen=True)
class Sweep:
    """A sweep's commands and settings, before the planners turn them into runs."""

    name: str
    commands: Sequence[Command]
    settings: Settings
    path: Path | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    seeds: Sequence[int] = ()  # the seeds that the sweep's file lists, if any
    seed_count: int = 0  # the number of seeds that its file asks for, if it does
    tags: Sequence[str] = ()
    sources: Sequence[SourceRuns] = ()
    files: Sequence[tuple[str, str]] = ()  # extra inputs: (path, name in the job's folder)
    style: str = ""  # the style of its flags, if known
    first_seed: int = 0  # the seed to start from when a number of seeds is given
    space: SearchSpace | None = None  # what `tune.sampler` samples from
    parameter_names: Sequence[str] = ()  # those of its grid, which override the winners' of `best_of`

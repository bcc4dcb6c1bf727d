"""A sweep, whatever described it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from htsweep.config.settings import Settings, matching
from htsweep.values import Command

if TYPE_CHECKING:
    from htsweep.sweeps.space import Space

sweep_name = matching(r"(?!LATEST$)\w[\w .+=,@-]{0,99}", "must be a name that suits a folder, and not LATEST")


@dataclass(frozen=True)
class Source:
    """Runs of another sweep, which the planners are told of."""

    sweep: str
    manifest: str
    where: tuple[str, ...]
    resume: bool = False


@dataclass(frozen=True)
class Sweep:
    name: str
    commands: Sequence[Command]
    settings: Settings
    path: Path | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    seeds: Sequence[int] = ()  # where the sweep itself names them
    tags: Sequence[str] = ()
    sources: Sequence[Source] = ()
    files: Sequence[tuple[str, str]] = ()  # more inputs: (path, name in the job's folder)
    style: str = ""  # of its arguments, where it is known
    first_seed: int = 0  # at which a count of seeds begins
    space: Space | None = None  # what its `tune.sampler` draws from

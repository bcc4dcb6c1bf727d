"""Writing a sweep's commands as a command file, which holds less than a sweep can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from htsweep.config import searches
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine.status import Status
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.staging import written
from htsweep.sweeps import catalog, command_file, seeds
from htsweep.values import Command


def warn_of_own_settings(own: Settings, general: Settings, held: Sequence[str]) -> None:
    """`held` are those that need no warning, besides the file's columns."""
    spared = [*command_file.COLUMNS, "false_flag", *held]
    if lost := [name for name, value in own.typed.items() if value != general.typed.get(name) and name not in spared]:
        log.warning(f"a command file does not hold {', '.join(lost)}; set that in htsweep.yaml")


def write_chosen(path: Path, commands: Sequence[Command], status: Status, project: Project, first_seed: int) -> None:
    """Some commands that a sweep has run, ready for other seeds."""
    settings = status.store.batches()[-1].settings
    if any(command.inputs or command.variant for command in commands):
        raise HtsweepError(f"a command file cannot hold the sources or sides of {status.sweep}")
    own = catalog.locate(project, status.request.file)
    if own and own.resolve() == path.resolve():
        raise HtsweepError(f"{path} is the file of {status.sweep} itself", "choose another, such as commands/final.txt")
    if path.suffix.lower() in (*catalog.YAML, ".json", ".md", ".tex"):
        raise HtsweepError(f"the winners are a command file, which is no {path.suffix}", "end the name in .txt")
    hydra = list(settings.seed_args) == seeds.HYDRA
    warn_of_own_settings(settings, project.settings, [*searches.KEYS, *(["seed_args"] if hydra else [])])
    unseeded = [replace(one, argv=seeds.without_own_seed(one.argv, settings.seed_args)) for one in commands]
    command_file.write_commands(path, unseeded, hydra=hydra, first_seed=first_seed)
    written.record(project, path)

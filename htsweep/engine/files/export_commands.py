"""Writing a sweep's commands as a command file, which cannot hold everything that a sweep can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from htsweep.config import search_settings
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine.state.status import Status
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command
from htsweep.staging import output_provenance
from htsweep.sweeps import command_file, loader
from htsweep.sweeps.seed_arguments import HYDRA_SEED_ARGS, without_fixed_seed
from htsweep.util.console import log


def warn_of_lost_settings(sweep_settings: Settings, project_settings: Settings, exempt: Sequence[str]) -> None:
    """Warn of a sweep's settings that a command file cannot hold, except for those in `exempt`."""
    kept = [*command_file.RESOURCE_COLUMNS, "false_flag", *exempt]
    changed = [name for name, value in sweep_settings.raw.items() if value != project_settings.raw.get(name)]
    if lost := [name for name in changed if name not in kept]:
        log.warning(f"a command file does not hold {', '.join(lost)}; set that in htsweep.yaml")


def write_chosen_commands(
    path: Path, commands: Sequence[Command], status: Status, project: Project, first_seed: int
) -> None:
    """Write some of a sweep's commands to a command file, without their seeds, so that they can run with new ones."""
    settings = status.store.batches()[-1].settings
    if settings.config or any(command.needs_yaml for command in commands):
        problem = f"a command file cannot hold the sources, sides, globs or config file of {status.sweep}"
        raise HtsweepError(
            problem, f"if it is tuned, a YAML sweep with `sources: [{{best_of: {status.sweep}}}]` runs its winners"
        )
    sweep_file = loader.find_sweep_file(project, status.request.file)
    if sweep_file and sweep_file.resolve() == path.resolve():
        raise HtsweepError(f"{path} is the file of {status.sweep} itself", "choose another, such as commands/final.txt")
    if path.suffix.lower() in (*loader.YAML_SUFFIXES, ".json", ".md", ".tex"):
        raise HtsweepError(f"the winners are written as a command file, not as {path.suffix}", "end the name in .txt")
    hydra = list(settings.seed_args) == HYDRA_SEED_ARGS
    warn_of_lost_settings(settings, project.settings, [*search_settings.SEARCH_KEYS, *(["seed_args"] if hydra else [])])
    unseeded = [replace(item, argv=without_fixed_seed(item.argv, settings.seed_args)) for item in commands]
    command_file.write_commands(path, unseeded, hydra=hydra, first_seed=first_seed)
    output_provenance.record_file(project, path)

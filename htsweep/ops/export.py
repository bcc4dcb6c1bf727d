"""Converting a sweep to a command file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from htsweep.engine.files import export_commands
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.submit import load_sweep
from htsweep.model.errors import HtsweepError
from htsweep.model.values import NO_SEED
from htsweep.sweeps import command_file, seed_arguments


def export(sweep: str, overrides: Mapping[str, object] | None = None, project: ProjectLike = None) -> str:
    """Return the text of a command file for the sweep. If the sweep names its seeds, each seed gets a line."""
    target = resolve(project, sweep, overrides or {})
    loaded = load_sweep.load(target)
    settings, commands = loaded.settings, list(loaded.commands)
    if loaded.sources or settings.sides or settings.services or settings.nodes > 1:
        raise HtsweepError(f"a command file cannot hold the sources, sides, services or nodes of {loaded.name}")
    if settings.config or any(command.needs_yaml for command in commands):
        raise HtsweepError(f"a command file cannot hold the config file, globs or `style: none` of {loaded.name}")
    if NO_SEED in loaded.seeds:
        settings = settings.with_overrides({"seed_args": []})
    hydra = loaded.style == "hydra" and settings.raw.get("seed_args") == seed_arguments.HYDRA_SEED_ARGS
    export_commands.warn_of_lost_settings(settings, target.store.project.settings, ["seed_args"] if hydra else [])
    if loaded.seeds:
        commands = [
            replace(command, argv=tuple(seed_arguments.with_seed(command.argv, seed, settings.seed_args)))
            for command in commands
            for seed in loaded.seeds
        ]
    return command_file.format_commands(commands, hydra, loaded.first_seed)

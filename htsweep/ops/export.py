"""A sweep as a command file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from htsweep.config.settings import Settings
from htsweep.engine import describe
from htsweep.engine.resolve import Where, resolve
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.sweeps import command_file, seeds


def export(sweep: str, overrides: Mapping[str, object] | None = None, project: Where = None) -> str:
    """The file's text. Seeds that the sweep names are spelled out on their lines."""
    target = resolve(project, sweep, overrides or {})
    described = describe.load(target)
    settings, commands = described.settings, list(described.commands)
    if described.sources or settings.sides or settings.services or settings.nodes > 1:
        raise HtsweepError(f"a command file cannot hold the sources, sides, services or nodes of {described.name}")
    hydra = described.style == "hydra" and settings.typed.get("seed_args") == seeds.HYDRA
    _warn_of_own_settings(settings, target.store.project.settings, hydra)
    if described.seeds:
        commands = [
            replace(command, argv=tuple(seeds.with_seed(command.argv, seed, settings.seed_args)))
            for command in commands
            for seed in described.seeds
        ]
    return command_file.format_commands(commands, hydra)


def _warn_of_own_settings(own: Settings, general: Settings, hydra: bool) -> None:
    held = [*command_file.COLUMNS, "seed_args"] if hydra else command_file.COLUMNS
    if lost := [name for name, value in own.typed.items() if value != general.typed.get(name) and name not in held]:
        log.warning(f"a command file does not hold {', '.join(lost)}; set that in htsweep.yaml")

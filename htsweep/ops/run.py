"""Making a sweep of one command line, and writing its file."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.config import backend_names, yaml_document
from htsweep.config.project import Project
from htsweep.config.settings import KEY_ALIASES
from htsweep.engine.submit import load_sweep
from htsweep.model import command_line
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import NO_SEED
from htsweep.store.batch import last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader, one_line, yaml_sweep
from htsweep.sweeps.seed_arguments import Seeds, format_seeds, list_seeds, validate_seeds
from htsweep.sweeps.sweep import Sweep, validate_sweep_name
from htsweep.sweeps.yaml_keys import KNOWN_KEYS
from htsweep.util.console import log
from htsweep.util.files import read_text, write_text

_GRID_KEYS = ("name", "command", "join", "seeds", "base_params", "sweep_params", "paired", "random")


@dataclass(frozen=True)
class OneLineSweep:
    """What a call of `htsweep run` asks for."""

    project: Project
    sweep: Sweep  # only the runs of this call
    file_text: str  # the sweep's file, with those of the earlier calls too

    @property
    def path(self) -> Path:
        assert self.sweep.path
        return self.sweep.path

    @property
    def seeds(self) -> int | None:
        """The seeds to pass to `submit`. Without them, seeds that an earlier `submit` listed would apply."""
        return None if NO_SEED in self.sweep.seeds else self.sweep.seed_count


def describe(
    commands: Sequence[Sequence[str]],
    params: Sequence[tuple[str, str]],
    name: str | None,
    seeds: Seeds | None,
    options: Mapping[str, str],
    for_upload: bool = False,
) -> OneLineSweep:
    """Return the sweep of these commands, crossed with the values of `-P`. Nothing is written."""
    project = Project.find()
    folder = os.path.relpath(Path.cwd(), project.root)
    commands = list(map(_read_command, commands))
    name = validate_sweep_name(name, "--name") if name else one_line.default_name(commands[0])
    path = project.root / "experiments" / f"{name}.yaml"
    earlier = _read_earlier(project, name, path)
    axes = _read_axes(params, folder)
    if typo := next((key for key, _ in params for argv in commands if f"{{{key}}}" in argv and key != "seed"), None):
        raise HtsweepError(f"{{{typo}}} would reach the program as typed", f"write {{param.{typo}}}")
    if "seed" in axes:
        if seeds is not None or not isinstance(axes["seed"], list):
            raise HtsweepError("-P seed lists the seeds, as --seeds does", "give one of the two, as in --seeds 3,8,11")
        seeds = validate_seeds(axes.pop("seed"))
    listed = list_seeds(seeds)
    grids = [{"command": command_line.join(argv, " ")} | ({"sweep_params": axes} if axes else {}) for argv in commands]
    keys = _with_start_folder(_read_options(options), folder, earlier, name)
    earlier_seeds = None if earlier.get("seeds", "none") == "none" else validate_seeds(earlier["seeds"])
    keys["seeds"] = format_seeds([*list_seeds(earlier_seeds), *listed])
    table = one_line.extend(earlier, grids, keys)
    keys = {key: value for key, value in table.items() if key not in ("command", "sweep_params", "join")}
    requested = one_line.extend({}, grids, keys | {"seeds": format_seeds(listed)})
    sweep = loader.load_draft(project, path, yaml_document.dump(requested), "the sweep", for_upload=for_upload)
    return OneLineSweep(project, load_sweep.with_default_seed_args(sweep), one_line.format_file(table))


def _with_start_folder(keys: dict[str, Any], folder: str, earlier: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Make jobs start in the folder in which the command was typed."""
    change = [] if folder == "." else [f"cd {shlex.quote(folder)}"]
    first_line = yaml_sweep.as_list(earlier.get("setup", []))[:1]
    if earlier and change != [line for line in first_line if line.startswith("cd ")] and "setup" not in keys:
        raise HtsweepError(f"the sweep {name} was started in another folder", "run this there, or add --name NAME")
    if change and ("setup" in keys or not earlier):
        own = keys.get("setup", list(Project.find().settings.setup))
        return keys | {"setup": [*change, *yaml_sweep.as_list(own)]}
    return keys


@contextmanager
def write_for_submission(described: OneLineSweep, dry_run: bool) -> Iterator[None]:
    """Write the sweep's file. If the block then raises before any run is submitted, the file is as it was before."""
    project, path = described.project, described.path
    before = read_text(path) if path.exists() else None
    store = Store.for_sweep(project, described.sweep.name)
    batches, writes = len(store.batches()), before != described.file_text and not dry_run
    if writes:
        write_text(path, described.file_text)
        log.info(f"{'wrote' if before is None else 'updated'} {project.display_path(path)}")
    try:
        yield
    except HtsweepError:
        if writes and len(store.batches()) == batches:
            path.unlink()
            if before:
                write_text(path, before)
        raise


def _read_command(argv: Sequence[str]) -> tuple[str, ...]:
    """Return a command's arguments. A single one may be the whole command, in quotes."""
    try:
        return command_line.add_implied_program(argv) if argv[1:] else command_line.split(argv[0])
    except ValueError as error:
        raise HtsweepError(f"{argv[0]!r} is not a command: {error}") from None


def _read_earlier(project: Project, name: str, path: Path) -> dict[str, Any]:
    """Return the keys that earlier calls wrote. Raise an error if the name belongs to another sweep."""
    file = loader.find_sweep_file(project, name)
    if file and file != path and loader.read_sweep_name(project, file) == name:
        hint = f"`htsweep submit {name}` submits it; for another sweep, add --name NAME"
        raise HtsweepError(f"{project.display_path(file)} is the sweep {name} already", hint)
    request = last_request(Store.for_sweep(project, name).batches())
    if request and project.root / request.file != path:
        raise HtsweepError(f"results/{name} holds the runs of {request.file}", "for another sweep, add --name NAME")
    keys = one_line.read_own_file(path, project.display_path(path)) if path.exists() else {}
    return keys if request else {}  # after `remove`, the sweep starts afresh


def _read_axes(params: Sequence[tuple[str, str]], folder: str) -> dict[str, Any]:
    axes: dict[str, Any] = {}
    for name, text in params:
        key, values = one_line.parameter_name(name), one_line.read_values(name, text, folder)
        if key in axes and isinstance(values, dict) != isinstance(axes[key], dict):
            raise HtsweepError(f"-P {name} has both a glob and a list of values", "give one of the two")
        if key in axes and isinstance(values, dict):
            values = {"glob": [*yaml_sweep.as_list(axes[key]["glob"]), values["glob"]]}
        axes[key] = axes.get(key, []) + values if isinstance(values, list) else values
    return axes


def _read_options(options: Mapping[str, str]) -> dict[str, Any]:
    options = {KEY_ALIASES.get(name, name.removeprefix("settings.")): text for name, text in options.items()}
    known = [key for key in KNOWN_KEYS if key not in _GRID_KEYS]
    for name in options:
        if name.partition(".")[0] not in known and not backend_names.is_plugin_option(name):
            hint = suggest(name, known, 0.8)
            hint = hint if hint.startswith("did") else "parameters of the program go after -P"
            raise HtsweepError(f"-s {name} is not a setting", hint)
    return loader.overrides_to_document(options)

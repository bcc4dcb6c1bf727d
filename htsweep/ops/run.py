"""Making a sweep of one command line, and writing its file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsweep.config import backend_names, yaml_document
from htsweep.config.project import Project
from htsweep.config.settings import KEY_ALIASES
from htsweep.model import command_line
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import NO_SEED
from htsweep.store.batch import last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader, one_line, yaml_sweep
from htsweep.sweeps.seed_arguments import Seeds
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
    commands = [_from_project_folder(argv, folder) for argv in commands]
    name = validate_sweep_name(name, "--name") if name else one_line.default_name(commands[0])
    path = project.root / "experiments" / f"{name}.yaml"
    earlier = _read_earlier(project, name, path)
    axes = _read_axes(params, folder)
    if "seed" in axes:
        if seeds is not None or not isinstance(axes["seed"], list):
            raise HtsweepError("-P seed lists the seeds, as --seeds does", "give one of the two, as in --seeds 3,8,11")
        listed: Any = axes.pop("seed")
    else:
        listed = "none" if seeds is None else str(seeds) if isinstance(seeds, int) else list(map(str, seeds))
    grids = [{"command": command_line.join(argv, " ")} | ({"sweep_params": axes} if axes else {}) for argv in commands]
    table = one_line.extend(earlier, grids, _read_options(options) | {"seeds": listed})
    keys = {key: value for key, value in table.items() if key not in ("command", "sweep_params", "join")}
    sweep = _load(project, path, one_line.extend({}, grids, keys), for_upload)
    return OneLineSweep(project, sweep, one_line.format_file(table))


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


def _from_project_folder(argv: Sequence[str], folder: str) -> tuple[str, ...]:
    """Return a command that was typed in a subfolder as it must be in a job, which starts in the project's folder."""
    try:
        argv = command_line.add_implied_program(argv) if argv[1:] else command_line.split(argv[0])
    except ValueError as error:
        raise HtsweepError(f"{argv[0]!r} is not a command: {error}") from None
    if folder == ".":
        return argv
    return tuple(os.path.join(folder, word) if os.path.exists(word) else word for word in argv)


def _read_earlier(project: Project, name: str, path: Path) -> dict[str, Any]:
    """Return the keys that earlier calls wrote. Raise an error if the name belongs to another sweep."""
    file = loader.find_sweep_file(project, name)
    if file and file != path and loader.read_sweep_name(project, file) == name:
        hint = f"`htsweep submit {name}` submits it; for another sweep, add --name NAME"
        raise HtsweepError(f"{project.display_path(file)} is the sweep {name} already", hint)
    request = last_request(Store.for_sweep(project, name).batches())
    if request and project.root / request.file != path:
        raise HtsweepError(f"results/{name} holds the runs of {request.file}", "for another sweep, add --name NAME")
    return one_line.read_own_file(path, project.display_path(path)) if path.exists() else {}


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


def _load(project: Project, path: Path, table: Mapping[str, Any], for_upload: bool) -> Sweep:
    """Load a sweep that is not in its file yet."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        draft.write_text(yaml_document.dump(table), encoding="utf-8")
        try:
            return replace(loader.load_sweep(project, str(draft), for_upload=for_upload), path=path)
        except HtsweepError as error:
            problem = str(error).removeprefix(str(draft)).lstrip(":0123456789 ")
            raise HtsweepError(problem, error.hint) from None

"""Turning another tool's file into a YAML sweep."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.resolve_sweep import ProjectLike
from htsweep.importers import condor, slurm, wandb
from htsweep.importers.translation import Translation
from htsweep.model.errors import HtsweepError
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import command_file, loader
from htsweep.sweeps.sweep import validate_sweep_name
from htsweep.util.files import read_text

_MAX_SIZE = 8 * 1024**2


@dataclass(frozen=True)
class Imported:
    name: str
    path: str  # as the user would type it
    text: str
    notes: list[str]  # the lines that were not translated or were changed, and why


def import_sweep(
    file: str | os.PathLike[str],
    values: Mapping[str, str] | None = None,
    *,
    name: str | None = None,
    dry_run: bool = False,
    project: ProjectLike = None,
) -> Imported:
    """Write experiments/NAME.yaml from an HTCondor submit file, a Slurm array script or a W&B sweep file.

    Args:
        file: The file to translate. Neither it nor a script that it names is run.
        values: What the other tool got on its command line: macros, long options of sbatch, or `run_cap`.
        name: The sweep's name; by default the file's.
        dry_run: Whether to return the sweep without writing it.
        project: The project; by default the one around the current folder.

    Raises:
        HtsweepError: The file cannot be translated, or the name is taken.
    """
    project, source = Project.find(project), Path(os.path.abspath(file))
    if not source.is_file():
        raise HtsweepError(f"there is no file {file}", "name a submit file, a Slurm script or a W&B sweep file")
    translation = _translate(project, source, values or {})
    name = validate_sweep_name(name or re.sub(r"[^\w.-]+", "-", source.stem).strip(".-"), "--name")
    path = project.root / "experiments" / f"{name}.yaml"
    text = translation.format_sweep(source.name)
    _check_sweep(project, text, project.display_path(source))
    if not dry_run:
        _refuse_taken_name(project, name)
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    return Imported(name, project.display_path(path), text, translation.format_notes())


def _translate(project: Project, path: Path, values: Mapping[str, str]) -> Translation:
    text = read_text(path, _MAX_SIZE, "put long lists in a file of their own")
    if command_file.is_batch_script(text) or ("array" in values and "SLURM_ARRAY_TASK_ID" in text):
        return slurm.translate(project, path, values)
    if command_file.is_submit_file(text):
        return condor.translate(project, path, values)
    if re.search(r"""^[\s{]*["']?(method|parameters)["']? *:""", text, re.M):
        return wandb.translate(project, path, values)
    problem = f"{project.display_path(path)} is not an HTCondor submit file, a Slurm script or a W&B sweep file"
    raise HtsweepError(problem, "a list of commands needs no import: put it in commands/, as NAME.txt")


def _check_sweep(project: Project, text: str, source: str) -> None:
    """Read the sweep as `show` will, so that no file is written that does not work."""
    draft = "the imported sweep"
    try:
        loader.load_draft(project, Path("imported.yaml"), text, draft)
    except HtsweepError as error:
        if draft not in str(error):
            raise
        raise HtsweepError(f"{source}: {error}", f"change this value in {source}, and import again") from None


def _refuse_taken_name(project: Project, name: str) -> None:
    files = [project.root / pattern.format(name) for pattern in loader.SWEEP_FILE_PATTERNS]
    others = [*files, loader.list_sweep_files(project).get(name), Store.for_sweep(project, name).records.parent]
    for other in others:
        if other and os.path.lexists(other):
            problem = f"the name {name} is taken by {project.display_path(other)}"
            raise HtsweepError(problem, "choose another with --name")

"""Sending a function's calls as an ordinary sweep, with all that a job needs to unpickle them."""

from __future__ import annotations

import inspect
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from htsweep import backends
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.engine.prepare import choose_backend
from htsweep.engine.version_guard import ChangedExperiment
from htsweep.errors import HtsweepError
from htsweep.functions.call import FOLDER, DoodadConfig
from htsweep.ops.collect import collect
from htsweep.ops.submit import submit
from htsweep.planners import functions as planner
from htsweep.progress import log
from htsweep.staging import payload, snapshot
from htsweep.sweeps.sweep import Sweep
from htsweep.units import plural
from htsweep.values import Command

Mounts = Sequence[Mapping[str, str]]


@dataclass
class Shipment:
    function: Any
    config: DoodadConfig
    calls: list[tuple[str, planner.Variant]]  # each run's folder and variant
    by_value: bool
    image: str | None
    code_dirs: list[Path]
    data_mounts: Mounts
    remote_mounts: Mounts
    options: dict[str, Any]  # for the backend

    def pickled(self, commands: list[Command]) -> bytes:
        """A job finds its call by its flags, in any order: a run keeps the order that it was first sent with."""
        in_script = getattr(self.function, "__module__", "") == "__main__"
        if in_script and not self.by_value:
            log.warning("plain pickle cannot send a function of the launching script, so cloudpickle is used")
        dumps = cloudpickle.dumps if self.by_value or in_script else pickle.dumps
        flags = [frozenset(command.argv[len(planner.PROGRAM) :]) for command in commands]
        return dumps((self.function, self.config, dict(zip(flags, self.calls))))

    def settings(self, project: Project) -> dict[str, Any]:
        path = os.pathsep.join(filter(None, [FOLDER, project.settings.env.get("PYTHONPATH")]))
        own: dict[str, Any] = {
            "gpus": str(self.config.num_gpu if self.config.use_gpu else 0),
            "seed_args": [],
            "resume_args": [],
            "env": {"PYTHONPATH": path},
        }
        if image := self.image:
            own["environment"] = {
                "container": image if "://" in image or image.endswith(".sif") else f"docker://{image}"
            }
        return document.merge(project.settings.typed, own)


def _for_backend(name: str, typed: dict[str, Any], shipment: Shipment) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings with the launcher's options worked in, and the folder that each remote mount is redirected to."""
    backend = backends.create(name)
    if (container := typed.get("environment", {}).get("container")) and not backend.can_run(container):
        log.warning("the image is not used, because nothing here can run it; the function runs in this Python")
        typed = document.merge(typed, {"environment": {"container": ""}})
    mounts = {mount["mount_point"].rstrip("/"): mount["local_dir"] for mount in shipment.remote_mounts}
    section = backend.section_from(shipment.options, mounts)
    if section is not None:
        return document.merge(typed, {name: section}), {}
    if shipment.options:
        log.warning("azure_region and azure_mode_kwargs mean nothing to this backend, and are ignored")
    return typed, mounts


def send(project: Project, name: str, mode: str | None, shipment: Shipment, rerun: bool, accept: bool) -> None:
    backend = choose_backend(mode, project.settings)
    typed, remote = _for_backend(backend, shipment.settings(project), shipment)
    settings = read_settings(typed)
    commands = planner.commands([variant for _, variant in shipment.calls], settings.resources)
    files, paths, places = _files(project, shipment.code_dirs, shipment.data_mounts, Path(cloudpickle.__file__).parent)
    for point, place in (remote | places).items():
        if os.path.isabs(point) and place != point:
            log.warning(f"jobs cannot mount {point}: paths below it are redirected in the variant, and nowhere else")
    with tempfile.TemporaryDirectory() as scratch:
        plan = {"python": sys.version_info[:2], "paths": paths, "mounts": remote | places}
        Path(scratch, "plan.json").write_text(json.dumps(plan), encoding="utf-8")
        Path(scratch, "call.pickle").write_bytes(shipment.pickled(commands))
        with suppress(OSError, TypeError):  # the source is what tells its versions apart, as its pickle always differs
            Path(scratch, "function.py").write_text(inspect.getsource(shipment.function), encoding="utf-8")
        files += [(str(file), f"{FOLDER}/{file.name}") for file in Path(scratch).iterdir()]
        try:
            sent = submit(
                Sweep(name, commands, settings, files=files),
                1,
                backend=backend,
                rerun=rerun,
                accept_changes=accept,
                project=project,
            )
        except ChangedExperiment as problem:
            raise HtsweepError(
                str(problem), "pass overwrite_logs=True to run them again, or accept_changes=True if no result changes"
            ) from None
    if not sent.count:
        print(f"every run of {name} is done or live; overwrite_logs=True runs them again")
    elif sent.finished:
        counts = collect(name, project=project).status.counts
        print(f"{name}: {', '.join(f'{n} {state}' for state, n in counts.items())}; see `htsweep status {name}`")
    else:
        print(f"queued {plural(sent.count, 'run')}; see `htsweep status {name}`")


def _files(
    project: Project, code_dirs: list[Path], data: Mounts, *packages: Path
) -> tuple[list[tuple[str, str]], list[str], dict[str, str]]:
    """What to send besides the project, the folders to import from, and where each mount point is in a job."""
    files, paths, places = [], [], {}
    for package in (Path(__file__).parents[1], *packages):
        files += [(str(f), f"{FOLDER}/{f.relative_to(package.parent)}") for f in sorted(package.rglob("*.py"))]
    script = Path(sys.argv[0]).resolve()
    beside_script = [script.parent] if script.suffix == ".py" else []
    for index, folder in enumerate(dict.fromkeys([*beside_script, *code_dirs])):
        if not folder.is_dir():
            raise HtsweepError(f"the code folder {folder} does not exist", "mend code_dirs_to_mount")
        if folder.is_relative_to(project.root) and folder not in code_dirs:
            paths.append(str(folder.relative_to(project.root)))
            continue
        entries = list(snapshot.files(folder, ()))
        snapshot.weigh(entries, project.settings.max_snapshot)
        paths.append(f"{FOLDER}/code-{index}")
        files += [(path, f"{paths[-1]}/{name}") for path, name in entries]
    for index, mount in enumerate(data):
        point = mount["mount_point"].rstrip("/")
        inside = not os.path.isabs(point) and ".." not in Path(point).parts
        places[point] = point if inside else f"{FOLDER}/data-{index}"
        files += payload.tree(Path(mount["local_dir"]).expanduser(), places[point])
    return files, paths, places

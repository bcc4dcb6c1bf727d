"""Pickling a function's calls, and submitting them as an ordinary sweep with the files that the jobs need."""

from __future__ import annotations

import functools
import inspect
import json
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from htsweep import backends
from htsweep.backends.capabilities import TakesLauncherOptions
from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.engine.submit.stage_payload import choose_backend
from htsweep.functions.call import FOLDER, DoodadConfig
from htsweep.model.errors import HtsweepError, VersionConflict
from htsweep.model.units import plural
from htsweep.model.values import Command
from htsweep.ops.collect import collect
from htsweep.ops.submit import submit
from htsweep.planners import function_variants
from htsweep.staging import code_snapshot, payload
from htsweep.staging.file_hashes import short_hash
from htsweep.sweeps.sweep import Sweep
from htsweep.util.console import log

Mounts = Sequence[Mapping[str, str]]


@dataclass
class FunctionSweep:
    """A function, its variants, and the launcher's options for running them."""

    function: Any
    config: DoodadConfig
    calls: list[tuple[str, function_variants.Variant]]  # each run's folder and variant
    use_cloudpickle: bool
    image: str | None
    code_dirs: list[Path]
    data_mounts: Mounts
    remote_mounts: Mounts
    options: dict[str, Any]  # for the backend

    def pickle_calls(self, commands: list[Command]) -> bytes:
        """Pickle the function, its configuration and its calls.

        Calls are keyed by their set of flags, because a run keeps the flag order of its first submission.
        """
        in_script = getattr(self.function, "__module__", "") == "__main__"
        if in_script and not self.use_cloudpickle:
            log.warning("plain pickle cannot store a function of the launching script, so cloudpickle is used")
        dumps = cloudpickle.dumps if self.use_cloudpickle or in_script else pickle.dumps
        flags = [frozenset(command.argv[len(function_variants.PROGRAM) :]) for command in commands]
        return dumps((self.function, self.config, dict(zip(flags, self.calls))))

    def raw_settings(self, project: Project) -> dict[str, Any]:
        """Return the project's raw settings, with those that a function sweep needs merged in."""
        path = os.pathsep.join(filter(None, [FOLDER, project.settings.env.get("PYTHONPATH")]))
        overrides: dict[str, Any] = {
            "gpus": str(self.config.num_gpu if self.config.use_gpu else 0),
            "seed_args": [],
            "resume_args": [],
            "env": {"PYTHONPATH": path},
        }
        if image := self.image:
            container = image if "://" in image or image.endswith(".sif") else f"docker://{image}"
            overrides["environment"] = {"container": container}
        return yaml_document.merge(project.settings.raw, overrides)


def _apply_backend_options(
    name: str, raw_settings: dict[str, Any], sweep: FunctionSweep
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the raw settings with the launcher's options applied, and the target folder of each remote mount."""
    backend = backends.create(name)
    if (container := raw_settings.get("environment", {}).get("container")) and not backend.can_run_container(container):
        log.warning("the image is not used, because nothing here can run it; the function runs in this Python")
        raw_settings = yaml_document.merge(raw_settings, {"environment": {"container": ""}})
    mounts = {mount["mount_point"].rstrip("/"): mount["local_dir"] for mount in sweep.remote_mounts}
    if isinstance(backend, TakesLauncherOptions):
        section = backend.convert_launcher_options(sweep.options, mounts)
        return yaml_document.merge(raw_settings, {name: section}), {}
    if sweep.options:
        log.warning("azure_region and azure_mode_kwargs do not apply to this backend, and are ignored")
    return raw_settings, mounts


def submit_calls(
    project: Project, name: str, mode: str | None, sweep: FunctionSweep, rerun: bool, accept_changes: bool
) -> None:
    """Submit one run for each call, and print what happened."""
    backend = choose_backend(mode, project.settings)
    raw_settings, remote_mounts = _apply_backend_options(backend, sweep.raw_settings(project), sweep)
    settings = read_settings(raw_settings)
    commands = function_variants.make_commands([variant for _, variant in sweep.calls], settings.resources)
    files, paths, locations = _files_to_stage(project, sweep.code_dirs, sweep.data_mounts)
    for mount_point, location in (remote_mounts | locations).items():
        if os.path.isabs(mount_point) and location != mount_point:
            effect = "paths below it are redirected in the variant, and nowhere else"
            log.warning(f"jobs cannot mount {mount_point}: {effect}")
    with tempfile.TemporaryDirectory() as scratch:
        plan = {"python": sys.version_info[:2], "paths": paths, "mounts": remote_mounts | locations}
        Path(scratch, "plan.json").write_text(json.dumps(plan), encoding="utf-8")
        Path(scratch, "call.pickle").write_bytes(sweep.pickle_calls(commands))
        Path(scratch, "function.py").write_text(f"# {short_hash(_describe_definition(sweep.function, {}))}\n")
        files += [(str(file), f"{FOLDER}/{file.name}") for file in Path(scratch).iterdir()]
        ordinary = Sweep(name, commands, settings, files=files)
        try:
            sent = submit(ordinary, 1, backend=backend, rerun=rerun, accept_changes=accept_changes, project=project)
        except VersionConflict as error:
            hint = "pass overwrite_logs=True to run them again, or accept_changes=True if no result changes"
            raise HtsweepError(str(error), hint) from None
    if not sent.count:
        print(f"every run of {name} is done or active; overwrite_logs=True runs them again")
    elif sent.finished:
        counts = collect(name, project=project).status.counts
        summary = ", ".join(f"{count} {state}" for state, count in counts.items())
        print(f"{name}: {summary}; see `htsweep status {name}`")
    else:
        print(f"queued {plural(sent.count, 'run')}; see `htsweep status {name}`")


def _describe_definition(value: Any, seen: dict[int, Any]) -> object:
    """Return a stable description of a function of the launching script: its code and the values that it uses.

    Its hash is the function's version. A job never reads the script, and the pickle differs between launches.
    `seen` holds the objects visited so far, by identity, because they may be unhashable or refer to themselves.
    """
    if isinstance(value, (dict, list, tuple)):
        items = () if id(value) in seen and not isinstance(value, tuple) else value
        seen[id(value)] = value
        return [_describe_definition(item, seen) for item in (items.items() if isinstance(items, dict) else items)]
    if isinstance(value, functools.partial):
        return _describe_definition([value.func, value.args, value.keywords], seen)
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        text = repr(sorted(map(repr, value)) if isinstance(value, (set, frozenset)) else value)
        return value.__name__ if inspect.ismodule(value) else re.sub(r" at 0x\w+", "", text)
    if id(value) in seen or not (value.__module__ == "__main__" or "<" in value.__qualname__):
        return value.__module__, value.__qualname__
    seen[id(value)] = value
    if inspect.isclass(value):
        members = {name: getattr(item, "__func__", getattr(item, "fget", item)) for name, item in vars(value).items()}
        members.pop("__firstlineno__", None)
        return _describe_definition([value.__bases__, members], seen)
    return _describe_definition(_function_parts(value), seen)


def _function_parts(function: Any) -> list[object]:
    """Return a function's bytecode, which has no line numbers or comments, and the values that it refers to."""
    codes, script_globals = [function.__code__], function.__globals__
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    used = {name: script_globals[name] for code in codes for name in code.co_names if name in script_globals}
    bytecode = [(code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)]) for code in codes]
    return [bytecode, function.__defaults__, function.__kwdefaults__, inspect.getclosurevars(function).nonlocals, used]


def _files_to_stage(
    project: Project, code_dirs: list[Path], data_mounts: Mounts
) -> tuple[list[tuple[str, str]], list[str], dict[str, str]]:
    """Return the files to stage besides the project, the folders to import from, and each mount point's location."""
    files, paths, locations = [], [], {}
    for package in (Path(__file__).parents[1], Path(cloudpickle.__file__).parent):
        modules = [file for file in sorted(package.rglob("*.py")) if not file.is_relative_to(package / "testing")]
        files += [(str(file), f"{FOLDER}/{file.relative_to(package.parent)}") for file in modules]
    script = Path(sys.argv[0]).resolve()
    beside_script = [script.parent] if script.suffix == ".py" else []
    for index, folder in enumerate(dict.fromkeys([*beside_script, *code_dirs])):
        if not folder.is_dir():
            raise HtsweepError(f"the code folder {folder} does not exist", "fix code_dirs_to_mount")
        if folder.is_relative_to(project.root) and folder not in code_dirs:
            paths.append(str(folder.relative_to(project.root)))
            continue
        entries = list(code_snapshot.list_files(folder, ()))
        code_snapshot.check_size(entries, project.settings.max_snapshot)
        paths.append(f"{FOLDER}/code-{index}")
        files += [(path, f"{paths[-1]}/{name}") for path, name in entries]
    for index, mount in enumerate(data_mounts):
        mount_point = mount["mount_point"].rstrip("/")
        inside = not os.path.isabs(mount_point) and ".." not in Path(mount_point).parts
        locations[mount_point] = mount_point if inside else f"{FOLDER}/data-{index}"
        files += payload.list_tree(Path(mount["local_dir"]).expanduser(), locations[mount_point])
    return files, paths, locations

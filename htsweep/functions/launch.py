"""sweep_function. A job may import this module, so what only the launcher needs is imported where it is used."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsweep.functions import variants
from htsweep.functions.call import FOLDER, DoodadConfig, GitInfo, save_doodad_config
from htsweep.names import BACKENDS
from htsweep.progress import log

Mounts = Sequence[Mapping[str, str]]


def sweep_function(
    method_call: Callable[[DoodadConfig, dict[str, Any]], object],
    params: Mapping[str, Iterable[Any]],
    log_path: str,
    default_params: Mapping[str, Any] | None = None,
    use_cloudpickle: bool = True,
    add_date_to_logname: bool = True,
    mode: str | None = None,
    use_gpu: bool = False,
    num_gpu: int = 1,
    name_runs_by_id: bool = True,
    add_time_to_run_id: str | None = "behind",
    start_run_id: int = 0,
    docker_image: str | None = None,
    extra_launch_info: dict[str, Any] | None = None,
    code_dirs_to_mount: Sequence[str | Path] | None = None,
    non_code_dirs_to_mount: Mounts | None = None,
    remote_mount_configs: Mounts | None = None,
    azure_region: str | None = None,
    overwrite_logs: bool = False,
    azure_mode_kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Call `method_call(config, variant)` once for each combination of `params`, as the runs of one sweep.

    `mode` is here_no_doodad (in this process) or a backend; by default, the project's.
    docs/experiments.md describes the other arguments.
    """
    from htsweep.config.project import Project

    if mode not in (None, "here_no_doodad", *BACKENDS):
        raise ValueError(f"unknown mode {mode!r}; choose from: here_no_doodad, {', '.join(BACKENDS)}")
    project, code_dirs = Project.find(), [Path(folder).expanduser().resolve() for folder in code_dirs_to_mount or ()]
    name = time.strftime("%y-%m-%d_") * add_date_to_logname + re.sub(r"[^\w.+=-]+", "_", str(log_path)).strip("._")
    infos = _git_infos([project.root, *code_dirs])
    config = DoodadConfig(use_gpu, num_gpu, infos, " ".join(sys.argv), "", extra_launch_info or {})
    pattern = {"behind": "run{}_%Hh-%Mm-%Ss", "in_front": "%Hh-%Mm-%Ss_run{}"}.get(add_time_to_run_id or "", "run{}")
    pattern = time.strftime(pattern) * name_runs_by_id
    calls = [
        (pattern.format(n), one) for n, one in enumerate(variants.combinations(params, default_params), start_run_id)
    ]
    mounts = {"data": non_code_dirs_to_mount or (), "remote": remote_mount_configs or ()}
    options = {"region": azure_region, **(azure_mode_kwargs or {})} if azure_region or azure_mode_kwargs else {}
    if mode == "here_no_doodad":
        if docker_image or options or any(mounts.values()):
            log.warning(
                "here_no_doodad runs in this process, so the image, mounts, azure_region and the like are not used"
            )
        for folder, variant in calls:
            own = config._replace(output_directory=str(project.results / name / folder))
            save_doodad_config(own)
            method_call(own, variant)
    elif calls:
        settings: dict[str, Any] = {"gpus": str(num_gpu * use_gpu), "seed_args": []}
        settings |= {"environment": {"container": _image(docker_image)}} if docker_image else {}
        job = (method_call, config, calls, use_cloudpickle)
        _launch(project, name, mode, job, settings, code_dirs, mounts, options, overwrite_logs)


def _image(name: str) -> str:
    return name if "://" in name or name.endswith(".sif") else f"docker://{name}"


def _git_infos(folders: list[Path]) -> list[GitInfo]:
    from htsweep.staging.snapshot import git

    infos = []
    for top in dict.fromkeys(git(folder, "rev-parse", "--show-toplevel") for folder in folders if folder.is_dir()):
        if top:
            questions = (["diff"], ["diff", "--cached"], ["rev-parse", "HEAD"], ["branch", "--show-current"])
            diff, staged, commit, branch = (git(Path(top), *question) or "" for question in questions)
            infos.append(GitInfo(top, diff and diff + "\n", staged and staged + "\n", commit, branch))
    return infos


def _launch(
    project: Any,
    name: str,
    mode: str | None,
    job: tuple[Any, DoodadConfig, list[tuple[str, variants.Variant]], bool],
    changes: dict[str, Any],
    code_dirs: list[Path],
    mounts: dict[str, Mounts],
    options: dict[str, Any],
    rerun: bool,
) -> None:
    import pickle

    import cloudpickle

    from htsweep import backends
    from htsweep.config import document
    from htsweep.config.settings import read_settings
    from htsweep.ops.collect import collect
    from htsweep.ops.dispatch import choose_backend
    from htsweep.ops.submit import submit
    from htsweep.sweeps.sweep import Sweep
    from htsweep.units import plural
    from htsweep.values import Command

    function, config, calls, by_value = job
    backend = choose_backend(mode, project.settings)
    path = os.pathsep.join(filter(None, [FOLDER, project.settings.env.get("PYTHONPATH")]))
    typed = document.merge(project.settings.typed, changes | {"env": {"PYTHONPATH": path}})
    typed, remote = backends.create(backend).adapt(typed, options, mounts["remote"])
    settings, words = read_settings(typed), variants.flags([variant for _, variant in calls])
    if not by_value and getattr(function, "__module__", "") == "__main__":
        log.warning("plain pickle cannot send a function of the launching script, so cloudpickle is used")
        by_value = True
    with tempfile.TemporaryDirectory() as scratch:
        files, paths, places = _files(project, code_dirs, mounts["data"], Path(cloudpickle.__file__).parent)
        plan: dict[str, Any] = {"python": sys.version_info[:2], "paths": paths, "mounts": remote | places}
        for point in (point for point in plan["mounts"] if os.path.isabs(point) and plan["mounts"][point] != point):
            log.warning(f"jobs cannot mount {point}: paths below it are redirected in the variant, and nowhere else")
        Path(scratch, "plan.json").write_text(json.dumps(plan), encoding="utf-8")
        Path(scratch, "call.pickle").write_bytes(
            (cloudpickle if by_value else pickle).dumps((function, config, dict(zip(words, calls))))
        )
        files += [(str(file), f"{FOLDER}/{file.name}") for file in Path(scratch).iterdir()]
        commands = [Command(("python", "-u", "-m", "htsweep.functions", *one), settings.resources) for one in words]
        sent = submit(Sweep(name, commands, settings, files=files), 1, backend=backend, rerun=rerun, project=project)
    if not sent.count:
        print(f"every run of {name} is done or live; overwrite_logs=True runs them again")
    elif sent.finished:
        counts = collect(name, project=project).status.counts
        print(f"{name}: {', '.join(f'{n} {state}' for state, n in counts.items())}; see `htsweep status {name}`")
    else:
        print(f"queued {plural(sent.count, 'run')}; see `htsweep status {name}`")


def _files(
    project: Any, code_dirs: list[Path], data: Mounts, *packages: Path
) -> tuple[list[tuple[str, str]], list[str], dict[str, str]]:
    """What to send besides the project, the folders to import from, and where each mount point is in a job."""
    from htsweep.errors import HtsweepError
    from htsweep.staging import payload, snapshot

    files, paths, places = [], [], {}
    for package in (Path(__file__).parents[1], *packages):
        files += [(str(f), f"{FOLDER}/{f.relative_to(package.parent)}") for f in sorted(package.rglob("*.py"))]
    script = Path(sys.argv[0]).resolve()
    for index, folder in enumerate(dict.fromkeys([*[script.parent] * (script.suffix == ".py"), *code_dirs])):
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

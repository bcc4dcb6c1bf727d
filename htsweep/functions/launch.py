"""sweep_function. A job may import this module, so what only the launcher needs is imported where it is used."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsweep.functions.call import DoodadConfig, GitInfo, save_doodad_config
from htsweep.names import BACKENDS
from htsweep.progress import log

Method = Callable[[DoodadConfig, dict[str, Any]], object]
_RUN_FOLDERS: dict[str | None, str] = {"behind": "run{}_%Hh-%Mm-%Ss", "in_front": "%Hh-%Mm-%Ss_run{}"}


def sweep_function(
    method_call: Method,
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
    non_code_dirs_to_mount: Sequence[Mapping[str, str]] | None = None,
    remote_mount_configs: Sequence[Mapping[str, str]] | None = None,
    azure_region: str | None = None,
    overwrite_logs: bool = False,
    azure_mode_kwargs: Mapping[str, Any] | None = None,
    accept_changes: bool = False,
) -> None:
    """Call `method_call(config, variant)` once for each combination of `params`, as the runs of one sweep.

    `mode` is here_no_doodad (in this process) or a backend; by default, the project's.
    docs/experiments.md describes the other arguments.
    """
    from htsweep.config.project import Project
    from htsweep.planners.functions import combinations

    if mode not in (None, "here_no_doodad", *BACKENDS):
        raise ValueError(f"unknown mode {mode!r}; choose from: here_no_doodad, {', '.join(BACKENDS)}")
    project = Project.find()
    code_dirs = [Path(folder).expanduser().resolve() for folder in code_dirs_to_mount or ()]
    name, infos = _sweep_name(log_path, add_date_to_logname), _git_infos([project.root, *code_dirs])
    config = DoodadConfig(use_gpu, num_gpu, infos, " ".join(sys.argv), "", extra_launch_info or {})
    pattern = time.strftime(_RUN_FOLDERS.get(add_time_to_run_id, "run{}")) if name_runs_by_id else ""
    calls = [(pattern.format(n), one) for n, one in enumerate(combinations(params, default_params), start_run_id)]
    mounts = (non_code_dirs_to_mount or (), remote_mount_configs or ())
    options = _options(azure_region, azure_mode_kwargs)
    if mode == "here_no_doodad":
        if any([docker_image, options, *mounts]):
            unused = "the image, mounts, azure_region and the like"
            log.warning(f"here_no_doodad runs in this process, so {unused} are not used")
        _call_here(method_call, config, calls, project.results / name)
    elif calls:
        from htsweep.functions.shipping import Shipment, send

        shipment = Shipment(method_call, config, calls, use_cloudpickle, docker_image, code_dirs, *mounts, options)
        send(project, name, mode, shipment, overwrite_logs, accept_changes)


def _sweep_name(log_path: str, dated: bool) -> str:
    name = re.sub(r"[^\w.+=-]+", "_", str(log_path)).strip("._")
    return time.strftime("%y-%m-%d_") + name if dated else name


def _options(region: str | None, more: Mapping[str, Any] | None) -> dict[str, Any]:
    return {"region": region, **(more or {})} if region or more else {}


def _call_here(method: Method, config: DoodadConfig, calls: list[tuple[str, dict[str, Any]]], folder: Path) -> None:
    for name, variant in calls:
        own = config._replace(output_directory=str(folder / name))
        save_doodad_config(own)
        method(own, variant)


def _git_infos(folders: list[Path]) -> list[GitInfo]:
    from htsweep.staging import git

    infos = []
    for top in dict.fromkeys(git.ask(folder, "rev-parse", "--show-toplevel") for folder in folders if folder.is_dir()):
        if top:
            questions = (["diff"], ["diff", "--cached"], ["rev-parse", "HEAD"], ["branch", "--show-current"])
            diff, staged, commit, branch = (git.ask(Path(top), *question) or "" for question in questions)
            infos.append(GitInfo(top, diff and diff + "\n", staged and staged + "\n", commit, branch))
    return infos

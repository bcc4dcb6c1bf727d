"""sweep_function. A job may import this module, so what only the launcher needs is imported where it is used."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsweep.functions import variants
from htsweep.functions.call import DoodadConfig, GitInfo, save_doodad_config
from htsweep.names import BACKENDS
from htsweep.progress import log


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
    non_code_dirs_to_mount: Sequence[Mapping[str, str]] | None = None,
    remote_mount_configs: Sequence[Mapping[str, str]] | None = None,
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
    mounts = (non_code_dirs_to_mount or (), remote_mount_configs or ())
    options = {"region": azure_region, **(azure_mode_kwargs or {})} if azure_region or azure_mode_kwargs else {}
    if mode == "here_no_doodad":
        if docker_image or options or any(mounts):
            log.warning(
                "here_no_doodad runs in this process, so the image, mounts, azure_region and the like are not used"
            )
        for folder, variant in calls:
            own = config._replace(output_directory=str(project.results / name / folder))
            save_doodad_config(own)
            method_call(own, variant)
    elif calls:
        from htsweep.functions.shipping import Shipment, send

        shipment = Shipment(method_call, config, calls, use_cloudpickle, docker_image, code_dirs, *mounts, options)
        send(project, name, mode, shipment, overwrite_logs)


def _git_infos(folders: list[Path]) -> list[GitInfo]:
    from htsweep.staging.snapshot import git

    infos = []
    for top in dict.fromkeys(git(folder, "rev-parse", "--show-toplevel") for folder in folders if folder.is_dir()):
        if top:
            questions = (["diff"], ["diff", "--cached"], ["rev-parse", "HEAD"], ["branch", "--show-current"])
            diff, staged, commit, branch = (git(Path(top), *question) or "" for question in questions)
            infos.append(GitInfo(top, diff and diff + "\n", staged and staged + "\n", commit, branch))
    return infos

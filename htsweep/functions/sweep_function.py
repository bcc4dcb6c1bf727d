"""The public function `sweep_function`.

A job may import this module, so modules that only the launcher needs are imported inside functions.
"""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsweep.functions.call import DoodadConfig, GitInfo, save_doodad_config
from htsweep.util.console import log

SweptFunction = Callable[[DoodadConfig, dict[str, Any]], object]
_RUN_FOLDERS: dict[str | None, str] = {"behind": "run{}_%Hh-%Mm-%Ss", "in_front": "%Hh-%Mm-%Ss_run{}"}


def sweep_function(
    method_call: SweptFunction,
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

    Args:
        method_call: The function to run. It receives a `DoodadConfig` and a dictionary of parameter values.
        params: The values to try for each parameter.
        log_path: The sweep's name.
        default_params: Values that every variant has, unless `params` sets them.
        use_cloudpickle: Pickle with cloudpickle. A function of the launching script always needs it.
        add_date_to_logname: Put today's date before the sweep's name.
        mode: A backend, or "here_no_doodad" to run in this process. By default, the project's backend.
        use_gpu, num_gpu: Whether each run requests GPUs, and how many.
        name_runs_by_id: Give each run its own output folder, such as run0.
        add_time_to_run_id: Put the time "behind" or "in_front" of that name, or None for neither.
        start_run_id: The number in the first run's folder name.
        docker_image: The container image. It needs the same Python version as the launcher.
        extra_launch_info: Any data to pass on in the `DoodadConfig`.
        code_dirs_to_mount: Further folders to snapshot and make importable.
        non_code_dirs_to_mount: Data folders to stage, each a dictionary with `local_dir` and `mount_point`.
        remote_mount_configs: The same for folders that already exist on the workers or in the backend's storage.
        azure_region, azure_mode_kwargs: Options for the Azure backend.
        overwrite_logs: Repeat variants that are already done. Their earlier attempts are kept.
        accept_changes: Record that the changes since the earlier runs affect no result.

    Raises:
        ValueError: `mode` is unknown.
        HtsweepError: A folder is missing, versions would be mixed, the submission fails, or the project has a host.
    """
    from htsweep.config import backend_names
    from htsweep.config.project import Project
    from htsweep.planners.function_variants import make_variants

    if mode not in (None, "here_no_doodad") and not backend_names.is_backend(str(mode)):
        choices = ", ".join(backend_names.all_backends())
        raise ValueError(f"unknown mode {mode!r}; choose from: here_no_doodad, {choices}")
    project = Project.find()
    code_dirs = [Path(folder).expanduser().resolve() for folder in code_dirs_to_mount or ()]
    name, infos = _sweep_name(log_path, add_date_to_logname), _read_git_infos([project.root, *code_dirs])
    config = DoodadConfig(use_gpu, num_gpu, infos, " ".join(sys.argv), "", extra_launch_info or {})
    pattern = time.strftime(_RUN_FOLDERS.get(add_time_to_run_id, "run{}")) if name_runs_by_id else ""
    variants = make_variants(params, default_params)
    calls = [(pattern.format(run_id), variant) for run_id, variant in enumerate(variants, start_run_id)]
    mounts = (non_code_dirs_to_mount or (), remote_mount_configs or ())
    options = {"region": azure_region, **(azure_mode_kwargs or {})} if azure_region or azure_mode_kwargs else {}
    if mode == "here_no_doodad":
        if any([docker_image, options, *mounts]):
            unused = "the image, mounts, azure_region and the like"
            log.warning(f"here_no_doodad runs in this process, so {unused} are not used")
        for folder, variant in calls:
            run_config = config._replace(output_directory=str(project.results / name / folder))
            save_doodad_config(run_config)
            method_call(run_config, variant)
    elif calls:
        from htsweep.functions.pickle_and_submit import FunctionSweep, submit_calls

        sweep = FunctionSweep(method_call, config, calls, use_cloudpickle, docker_image, code_dirs, *mounts, options)
        submit_calls(project, name, mode, sweep, overwrite_logs, accept_changes)


def _sweep_name(log_path: str, dated: bool) -> str:
    name = re.sub(r"[^\w.+=-]+", "_", str(log_path)).strip("._")
    return time.strftime("%y-%m-%d_") + name if dated else name


def _read_git_infos(folders: list[Path]) -> list[GitInfo]:
    from htsweep.staging import git

    tops = (git.query(folder, "rev-parse", "--show-toplevel") for folder in folders if folder.is_dir())
    commands = (["diff"], ["diff", "--cached"], ["rev-parse", "HEAD"], ["branch", "--show-current"])
    infos = []
    for top in dict.fromkeys(filter(None, tops)):
        diff, staged, commit, branch = (git.query(Path(top), *argv) or "" for argv in commands)
        infos.append(GitInfo(top, diff and diff + "\n", staged and staged + "\n", commit, branch))
    return infos

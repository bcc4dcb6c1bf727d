"""The program that calls a swept function inside a job, and the configuration that the function receives.

It needs only the standard library. Pickles refer to the classes here, so the module's path must not change.
"""

from __future__ import annotations

import json
import os
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = ".htsweep"  # in the job's folder; holds the function, its variants, the mounts, htsweep and cloudpickle


class GitInfo(NamedTuple):
    """The commit, branch and uncommitted changes of a git repository at launch."""

    directory: str
    code_diff: str
    code_diff_staged: str
    commit_hash: str
    branch_name: str


class DoodadConfig(NamedTuple):
    """The first argument of a swept function.

    Attributes:
        use_gpu, num_gpu, extra_launch_info: As passed to `sweep_function`.
        git_infos: The git state of the project and of each mounted code folder.
        script_name: The command line of the launching script.
        output_directory: The folder that the function should write its results to.
    """

    use_gpu: bool
    num_gpu: int
    git_infos: list[GitInfo]
    script_name: str
    output_directory: str
    extra_launch_info: dict[str, Any]


def save_doodad_config(doodad_config: DoodadConfig) -> None:
    """Write the launch information and the git state into the run's output folder.

    Args:
        doodad_config: The configuration that the swept function received.

    Raises:
        OSError: The folder or a file cannot be written.
    """
    config, folder = doodad_config, Path(doodad_config.output_directory)
    info = json.dumps(config.extra_launch_info, indent=2, default=str)
    commits = [f"{git.directory}: {git.commit_hash} on {git.branch_name}\n" for git in config.git_infos]
    files = {
        "script_name.txt": config.script_name,
        "extra_doodad_info.txt": f"{info}\nuse_gpu={config.use_gpu}\nnum_gpu={config.num_gpu}\n",
        "git_infos.txt": "".join(commits),
    }
    for git in config.git_infos:
        name = git.directory.strip("/").replace("/", "-")[-200:]
        files.update({f"{name}.patch": git.code_diff, f"{name}_staged.patch": git.code_diff_staged})
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text:
            (folder / name).write_text(text, encoding="utf-8", errors="surrogateescape")


def _relocate_paths(value: Any, mounts: Mapping[str, str]) -> Any:
    """Return the value with each path below a mount point replaced by its location in this job."""
    if type(value) is dict:
        return {name: _relocate_paths(item, mounts) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_relocate_paths(item, mounts) for item in value)
    if isinstance(value, (str, Path)):
        for mount_point, location in mounts.items():
            if f"{value}/".startswith(mount_point + "/"):
                return type(value)(os.path.abspath(location) + str(value)[len(mount_point) :])
    return value


def main() -> None:
    """Unpickle the function, and call it with the variant that the command line's flags select."""
    plan = json.loads(Path(FOLDER, "plan.json").read_text(encoding="utf-8"))
    if plan["python"] != list(sys.version_info[:2]):
        version = ".".join(map(str, plan["python"]))
        sys.exit(f"error: the function was pickled by Python {version}, so its jobs need Python {version} too")
    sys.path[:0] = map(os.path.abspath, plan["paths"])
    function, config, variants = pickle.loads(Path(FOLDER, "call.pickle").read_bytes())
    name, variant = variants[frozenset(sys.argv[1:])]
    folder = os.path.abspath(os.path.join("results", name))
    os.makedirs(folder, exist_ok=True)
    del sys.argv[1:]
    function(config._replace(output_directory=folder), _relocate_paths(variant, plan["mounts"]))

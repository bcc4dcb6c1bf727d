"""What a swept function is given, and the program that calls it inside a job. It needs only the standard library."""

from __future__ import annotations

import json
import os
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = ".htsweep"  # in the job's folder: the function, its variants, the mounts, htsweep and cloudpickle


class GitInfo(NamedTuple):
    directory: str
    code_diff: str
    code_diff_staged: str
    commit_hash: str
    branch_name: str


class DoodadConfig(NamedTuple):
    use_gpu: bool
    num_gpu: int
    git_infos: list[GitInfo]
    script_name: str
    output_directory: str
    extra_launch_info: dict[str, Any]


def save_doodad_config(doodad_config: DoodadConfig) -> None:
    """Write into the run's folder how it was launched, and the state of its code."""
    config, folder = doodad_config, Path(doodad_config.output_directory)
    info = json.dumps(config.extra_launch_info, indent=2, default=str)
    files = {
        "script_name.txt": config.script_name,
        "extra_doodad_info.txt": f"{info}\nuse_gpu={config.use_gpu}\nnum_gpu={config.num_gpu}\n",
        "git_infos.txt": "".join(
            f"{git.directory}: {git.commit_hash} on {git.branch_name}\n" for git in config.git_infos
        ),
    }
    for git in config.git_infos:
        name = git.directory.strip("/").replace("/", "-")[-200:]
        files.update({f"{name}.patch": git.code_diff, f"{name}_staged.patch": git.code_diff_staged})
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text:
            (folder / name).write_text(text, encoding="utf-8", errors="surrogateescape")


def _relocated(value: Any, mounts: Mapping[str, str]) -> Any:
    """The value, with paths below a mount point changed to where those files are in this job."""
    if type(value) is dict:
        return {name: _relocated(item, mounts) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_relocated(item, mounts) for item in value)
    for point, place in mounts.items() if isinstance(value, (str, Path)) else ():
        if f"{value}/".startswith(point + "/"):
            return type(value)(os.path.abspath(place) + str(value)[len(point) :])
    return value


def main() -> None:
    plan = json.loads(Path(FOLDER, "plan.json").read_text(encoding="utf-8"))
    if plan["python"] != list(sys.version_info[:2]):
        wanted = ".".join(map(str, plan["python"]))
        sys.exit(f"error: the function was pickled by Python {wanted}, so its jobs need Python {wanted} too")
    sys.path[:0] = map(os.path.abspath, plan["paths"])
    function, config, variants = pickle.loads(Path(FOLDER, "call.pickle").read_bytes())
    name, variant = variants[frozenset(sys.argv[1:])]
    folder = os.path.abspath(os.path.join("results", name))
    os.makedirs(folder, exist_ok=True)
    del sys.argv[1:]
    function(config._replace(output_directory=folder), _relocated(variant, plan["mounts"]))

"""What compute nodes can and cannot do: judging the facts that a probe job reports, and the signs in a job's log."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from htsweep.config.project import Project
from htsweep.model.constants import HOST_COPY_FOLDER
from htsweep.model.errors import CheckResult

Facts = Mapping[str, Any]  # as `probe_script.collect_facts` returns them
_MEMORY_FILESYSTEMS = ("tmpfs", "ramfs")  # task.sh has the same list
_NETWORK_ERROR = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable|No route to host"  # libc
    r"|NewConnectionError|NameResolutionError|ConnectTimeoutError|ProxyError"  # pip
    r"|All attempts to connect to"  # Poetry
    r"|error sending request for url"  # uv
    r"|(Could not|Couldn't) (resolve (host|proxy)|connect to server)|Failed to connect to|Timeout was reached"  # curl
    r"|dial tcp"  # Apptainer
)
# Why the worker could not start, by a pattern in the job's log.
_WORKER_PROBLEMS = {
    r"this machine has (no|only) Python": (
        "the machine has no Python 3.7 or later; name a container under `environment`, "
        "or set `environment.python` and run `htsweep env build --backend local`"
    ),
    r"No such file or directory: 'secrets-": (
        "jobs cannot read the file of secrets; set $XDG_STATE_HOME to a folder that compute nodes can read"
    ),
}


def shows_no_internet(log: str) -> bool:
    """Return whether an installer's log says that it could not connect to a server."""
    return bool(_NETWORK_ERROR.search(log))


def advise_on_job_log(log: str) -> str:
    """Return advice if the log shows that the machine lacks what every job needs. Otherwise return no text."""
    return next((advice for pattern, advice in _WORKER_PROBLEMS.items() if re.search(pattern, log)), "")


def _work_folder(project: Project) -> str:
    """Return a place for the project on the site's work filesystem, if one of the usual variables names that."""
    return next((f"${name}/{project.root.name}" for name in ("SCRATCH", "WORK") if os.environ.get(name)), "")


def check_write_access(project: Project, error: str) -> CheckResult:
    """Return the result for compute nodes that failed with `error`, if any, when they wrote to the project."""
    if not error:
        return CheckResult("ok", "jobs can write to the project")
    problem, folder = f"jobs cannot write to {project.root}: {error}", _work_folder(project)
    place = f"the cluster's work filesystem{f', such as {folder}' if folder else ''}"
    reason = "at many sites, compute nodes cannot write to home"
    if not (project.root / HOST_COPY_FOLDER).is_dir():
        return CheckResult("error", problem, f"{reason}; move the project to {place}, and submit from there")
    fix = f"{reason}; set `host_dir` to a folder on {place}, and submit again"
    return CheckResult("error", problem, fix, {"host_dir": folder} if folder else {})


def check_python(facts: Facts) -> CheckResult:
    text = f"the probe ran: Python {facts['version']} at {facts['python']} on {facts['machine']}"
    if facts["absent_python"]:
        fix = "install htsweep and your packages on a filesystem that compute nodes can read"
        return CheckResult("warning", f"{text}, which cannot run {facts['absent_python']}", fix)
    return CheckResult("ok", text)


def check_scratch(facts: Facts, job_folder: Path) -> CheckResult:
    """Judge the folder that runs work in. A job that finds no disk on its node works below its `job_folder`."""
    sandbox, kind = Path(facts["sandbox"]), facts["filesystem"]
    if kind in _MEMORY_FILESYSTEMS:
        problem = f"runs work in {sandbox.parent}, which is memory ({kind}), so their code and files use up memory"
        fix = "ask for that much more memory; or use a disk, through `slurm.scratch` or, on this machine, $TMPDIR"
        return CheckResult("warning", problem, fix)
    if sandbox.is_relative_to(job_folder.resolve()):
        return CheckResult("ok", "the node has no temporary folder on a disk, so runs work on the shared filesystem")
    return CheckResult("ok", f"runs work on a disk{f' ({kind})' if kind else ''}, in {sandbox.parent}")


def check_internet(facts: Facts, builds_fall_back: bool) -> CheckResult:
    """Judge internet access by pip's indexes. `builds_fall_back` says that a build then moves to this machine."""
    if not (indexes := facts["indexes"]):
        reason = "the job has no pip" if indexes is None else "the job's pip uses no package index"
        return CheckResult("ok", f"internet access was not checked: {reason}")
    if not (failed := [host for host, error in indexes.items() if error]):
        return CheckResult("ok", f"jobs have internet access: they reach the package index {', '.join(indexes)}")
    index, error = f"the package index {failed[0]}", indexes[failed[0]]
    if not shows_no_internet(error):
        fix = "check pip's index, proxy and certificate settings"
        return CheckResult("warning", f"jobs cannot use {index}: {error}", fix)
    build = "`htsweep env build` falls back to" if builds_fall_back else "`htsweep env build --backend local` builds on"
    fix = f"download data and models beforehand, and list them under `inputs`; {build} this machine"
    return CheckResult("warning", f"jobs have no internet access: they cannot reach {index}", fix)

"""Checking the project's set-up, and suggesting a fix for each problem."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import yaml

from htsweep import backends
from htsweep.backends.capabilities import SubmitsFromNodes
from htsweep.backends.shared_filesystem import LOG_NOT_WRITABLE
from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import utility_jobs
from htsweep.engine.diagnose import failures, nodes, probe_script
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.status import Status
from htsweep.engine.state.tracker import SweepState
from htsweep.engine.submit import load_sweep, preflight, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, new_batch
from htsweep.model import units
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.model.values import Command
from htsweep.run_status import RunStatus
from htsweep.staging import environment, git, payload, recipes
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.sweep import Sweep
from htsweep.util.files import read_text

_PROBE_SCRIPT = ".htsweep-probe.py"  # its name in the job


def doctor(
    sweep: str | None = None, *, backend: str | None = None, probe: bool = False, project: ProjectLike = None
) -> Iterator[CheckResult]:
    """Yield the result of each check. `probe` also checks a compute node from inside a small job."""
    try:
        yield from _run_checks(Project.find(project), sweep, backend, probe)
    except HtsweepError as error:
        yield CheckResult("error", str(error), error.hint)
    except _ProbeFailed as failure:
        yield failure.result


def settings_to_paste(results: Iterable[CheckResult]) -> str:
    """Return the settings that the checks suggest as one YAML document, or "" if they suggest none."""
    merged: dict[str, Any] = {}
    for result in results:
        for name, value in result.settings.items():
            merged = yaml_document.merge(merged, yaml_document.nest_under(name, value))
    plain = json.loads(json.dumps(merged))  # values read from settings are subclasses, which YAML cannot write
    return yaml.safe_dump(plain, allow_unicode=True, sort_keys=False, width=math.inf) if plain else ""


def _run_checks(project: Project, sweep_name: str | None, backend: str | None, probe: bool) -> Iterator[CheckResult]:
    combined = Sweep("doctor", [], project.settings)
    yield CheckResult("ok", f"project {project.root}, site {project.settings.site}")
    yield from preflight.check_writable(project.results)
    free = shutil.disk_usage(project.root).free / units.GB
    yield CheckResult("ok" if free > 1 else "warning", f"{units.format_size(free)} of disk is free", "free some space")
    names = [sweep_name] if sweep_name else loader.list_sweep_files(project)
    for name in names:
        try:
            sweep = load_sweep.load(resolve(project, name, {}))
        except HtsweepError as error:
            yield CheckResult("error", str(error), error.hint)
            continue
        yield CheckResult("ok", f"{name}: {units.plural(len(sweep.commands), 'configuration')}")
        combined = sweep if sweep_name else replace(combined, commands=[*combined.commands, *sweep.commands])
    settings = combined.settings
    combined = replace(combined, commands=combined.commands or [Command(("python",), settings.resources)])
    if not (backend or settings.backend) and (available := backends.installed_alternative()):
        problem = f"runs stay on this machine, though {available} is installed"
        yield CheckResult("warning", problem, f"set `backend: {available}`", {"backend": available})
    backend = backend or settings.backend or backends.default_name()
    would_start = True
    for result in _check_submission(project, combined, backend):
        would_start &= result.level != "error"
        yield result
    if probe and not would_start:
        yield CheckResult("warning", "no probe job was submitted", "fix the errors above, and probe again")
    elif probe:
        yield from _check_from_a_job(project, settings, backend, combined.commands[0])


def _check_submission(project: Project, sweep: Sweep, backend: str) -> Iterator[CheckResult]:
    """Run the checks of a submission as a dry run, and then the backend's own checks."""
    runs, scheduler = [(command, 0) for command in sweep.commands], backends.create(backend)
    results: list[CheckResult] = []
    with (
        git.open_revision(project.root, sweep.settings.commit) as revision,
        stage_payload.open_staging_area(project, sweep.settings, backend, dry_run=True) as area,
    ):
        staged = stage_payload.stage_and_check(area, sweep, revision, runs, backend, results.extend)
    yield from results
    for file in staged.files:
        if (project.root / file.path).exists() and (defect := file.find_problem(project)):
            yield CheckResult("warning", f"{file.path} {defect}", "submit again to create the file again")
    shown = [file for file in staged.files if file.role not in ("job", "worker", "secrets")]
    parts = [f"{file.role} ({units.format_size(file.size / units.GB)})" for file in shown]
    yield CheckResult("ok", "jobs get " + ", ".join([*parts, *filter(None, [staged.image]), *staged.urls]))
    lacks_packages = staged.python and not staged.file("packages") and not scheduler.shares_filesystem
    if lacks_packages and recipes.find_sources(project.root, sweep.settings.environment):
        problem = f"no environment is set up, so jobs need {staged.python} or their packages to be on the workers"
        yield CheckResult("warning", problem, "run `htsweep env build`")
    spec = BatchSpec(runs, staged, sweep.settings, backend)
    yield from scheduler.check(new_batch(spec, SweepState(Store.for_sweep(project, "doctor"))))


class _ProbeFailed(Exception):
    """The probe job reported nothing. `result` says why."""

    def __init__(self, result: CheckResult) -> None:
        self.result = result


def _check_from_a_job(project: Project, settings: Settings, backend: str, example: Command) -> Iterator[CheckResult]:
    """Run a small job with the resources of `example`, and judge what it finds on its machine."""
    settings, scheduler = utility_jobs.job_settings(settings), backends.create(backend)
    is_cluster = scheduler.shares_filesystem and not scheduler.runs_in_foreground
    request = {"packages": _required_packages(project, settings), "internet": not os.environ.get("HTSWEEP_OFFLINE")}
    in_container = bool(settings.environment.container or settings.environment.definition)
    facts = node = _run_probe_job(project, settings, backend, example, request, is_cluster and not in_container)
    yield nodes.check_python(facts)
    if facts["missing"]:
        problem = f"these requirements are not installed there: {', '.join(facts['missing'])}"
        yield CheckResult("error", problem, "run `htsweep env build`")
    if request["internet"]:
        yield nodes.check_internet(facts, builds_fall_back=is_cluster)
    else:
        yield CheckResult("ok", "internet access was not checked: HTSWEEP_OFFLINE is set")
    if is_cluster and in_container:  # a container hides the project and the scheduler's commands
        bare = utility_jobs.job_settings(settings, "environment", "setup", "inputs", environment={"packages": "none"})
        node = _run_probe_job(project, bare, backend, example, {"packages": [], "internet": False}, True)
    yield nodes.check_scratch(node, project.staging / "jobs")
    if is_cluster:
        yield nodes.check_write_access(project, node["write_error"])
    if isinstance(scheduler, SubmitsFromNodes):
        unchecked = CheckResult("ok", "submitting from a compute node was not checked: the controller job is off")
        yield scheduler.judge_submit_test(*node["submit"]) if node["submit"] else unchecked


def _required_packages(project: Project, settings: Settings) -> list[str]:
    sources = recipes.find_sources(project.root, settings.environment)
    requirements = read_text(project.root / sources[0]) if sources and sources[0].endswith(".txt") else ""
    return re.findall(r"^([A-Za-z][\w.-]*)[^;:/\n]*$", requirements, re.M)  # lines with no marker or URL


def _run_probe_job(
    project: Project, settings: Settings, backend: str, example: Command, request: dict[str, Any], sees_node: bool
) -> nodes.Facts:
    """Return the facts that a probe job reports. With `sees_node`, it also tries to write and to submit."""
    area, scheduler = stage_payload.staging_area(project, settings, backend), backends.create(backend)
    code = [(probe_script.__file__, _PROBE_SCRIPT), *payload.list_code_within_limit(project, settings)]
    variables = environment.installer_variables() if request["internet"] else {}
    staged = payload.stage_payload(area, settings, code, variables)
    store = utility_jobs.job_store(project, f"probe-{backend}{'-node' if sees_node else ''}")
    spec = BatchSpec([(Command(("python", _PROBE_SCRIPT), example.resources), 0)], staged, settings, backend)
    request = request | {"folder": "", "python": "", "submit": []}
    if sees_node:
        request["python"] = staged.python
        request["folder"] = str(project.results)
    if sees_node and isinstance(scheduler, SubmitsFromNodes):
        request["submit"] = scheduler.submit_test_command(new_batch(spec, SweepState(store)))
    encoded = json.dumps(request).encode().hex()  # so that no part of it is taken for a placeholder
    spec = replace(spec, runs=[(Command(("python", _PROBE_SCRIPT, encoded), example.resources), 0)])
    status, run_status = utility_jobs.run_job(store, spec, "the probe job")
    output = failures.read_log_tail(store.log_path(run_status.run.number, "out")) if run_status.state == "done" else []
    for line in output:
        if line.startswith(probe_script.MARKER):
            return json.loads(line.removeprefix(probe_script.MARKER))
    raise _ProbeFailed(_explain_failed_probe(project, status, run_status))


def _explain_failed_probe(project: Project, status: Status, run_status: RunStatus) -> CheckResult:
    if run_status.detail.startswith(LOG_NOT_WRITABLE):
        return nodes.check_write_access(project, f"the probe failed, as {run_status.detail}")
    log = failures.find_best_log(status, run_status)
    lines = failures.read_log_tail(log) if log else []
    own_message = " ".join(line.removeprefix("htsweep: ") for line in lines[-3:] if line.startswith("htsweep: "))
    reason = own_message or "".join(lines[-1:])
    problem = ": ".join(filter(None, ["the probe failed", run_status.detail or run_status.state, reason]))
    fix = nodes.advise_on_job_log("\n".join(lines)) or "look around with `htsweep shell`"
    return CheckResult("error", problem, fix)

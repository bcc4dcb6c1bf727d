"""Checking the project's set-up, and suggesting a fix for each problem."""

from __future__ import annotations

import json
import math
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import yaml

from htsweep import backends
from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import utility_jobs
from htsweep.engine.diagnose import failures
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.tracker import SweepState
from htsweep.engine.submit import load_sweep, preflight, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, new_batch
from htsweep.model import units
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.model.values import Command
from htsweep.staging import git, payload, recipes
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.sweep import Sweep
from htsweep.util.files import read_text

_PROBE = """
import os, platform, sys
from importlib import metadata
print("Python", platform.python_version(), "at", sys.executable, "on", platform.node())
missing = [name for name in sys.argv[1:] if not list(metadata.distributions(name=name))]
sys.exit("these requirements are not installed there: " + ", ".join(missing) if missing else 0)
"""


def doctor(
    sweep: str | None = None, *, backend: str | None = None, probe: bool = False, project: ProjectLike = None
) -> Iterator[CheckResult]:
    """Yield the result of each check. `probe` also submits one small job and waits for it."""
    try:
        yield from _run_checks(Project.find(project), sweep, backend, probe)
    except HtsweepError as error:
        yield CheckResult("error", str(error), error.hint)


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
    yield from _check_submission(project, combined, backend)
    if probe:
        yield _run_probe_job(project, settings, backend, combined.commands[0])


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


def _run_probe_job(project: Project, settings: Settings, backend: str, example: Command) -> CheckResult:
    """Run a small job with the resources of `example`, which checks that the requirements are installed."""
    settings = utility_jobs.job_settings(settings)
    sources = recipes.find_sources(project.root, settings.environment)
    requirements = read_text(project.root / sources[0]) if sources and sources[0].endswith(".txt") else ""
    packages = re.findall(r"^([A-Za-z][\w.-]*)[^;:/\n]*$", requirements, re.M)  # lines with no marker or URL
    area = stage_payload.staging_area(project, settings, backend)
    staged = payload.stage_payload(area, settings, payload.list_code_within_limit(project, settings))
    spec = BatchSpec([(Command(("python", "-c", _PROBE, *packages), example.resources), 0)], staged, settings, backend)
    status, run_status = utility_jobs.run_job(utility_jobs.job_store(project, "probe"), spec, "the probe job")
    if run_status.state == "done":
        output = failures.read_log_tail(status.store.log_path(run_status.run.number, "out"))
        return CheckResult("ok", f"the probe ran: {output[-1]}")
    log = failures.find_best_log(status, run_status)
    last_line = f": {failures.read_log_tail(log)[-1]}" if log and run_status.failure == "crash" else ""
    fix = "run `htsweep env build`, or look around with `htsweep shell`"
    return CheckResult("error", f"the probe failed with {run_status.detail}{last_line}", fix)

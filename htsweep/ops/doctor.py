"""Checking the whole set-up, and saying what to do about each fault."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from dataclasses import replace

from htsweep import backends, units
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import describe, diagnosis, errand, preflight, prepare
from htsweep.engine.dispatch import Order, new_batch
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.tracker import Survey
from htsweep.errors import Finding, HtsweepError
from htsweep.files import read_text
from htsweep.staging import git, payload, recipes
from htsweep.store.folder import Store
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command

_PROBE = """
import os, platform, sys
from importlib import metadata
print("Python", platform.python_version(), "at", sys.executable, "on", platform.node())
missing = [name for name in sys.argv[1:] if not list(metadata.distributions(name=name))]
sys.exit("these requirements are not installed there: " + ", ".join(missing) if missing else 0)
"""


def doctor(
    sweep: str | None = None,
    *,
    backend: str | None = None,
    probe: bool = False,
    project: Where = None,
) -> Iterator[Finding]:
    try:
        yield from _findings(Project.find(project), sweep, backend, probe)
    except HtsweepError as problem:
        yield Finding("error", str(problem), problem.hint)


def _findings(project: Project, typed: str | None, backend: str | None, probe: bool) -> Iterator[Finding]:
    everything = Sweep("doctor", [], project.settings)
    yield Finding("ok", f"project {project.root}, site {project.settings.site}")
    yield from preflight.writable(project.results)
    free = shutil.disk_usage(project.root).free / units.GB
    yield Finding("ok" if free > 1 else "warning", f"{units.show_size(free)} of disk is free", "free some space")
    names = [typed] if typed else catalog.described(project)
    for name in names:
        try:
            sweep = describe.load(resolve(project, name, {}))
        except HtsweepError as problem:
            yield Finding("error", str(problem), problem.hint)
            continue
        yield Finding("ok", f"{name}: {units.plural(len(sweep.commands), 'configuration')}")
        everything = sweep if typed else replace(everything, commands=[*everything.commands, *sweep.commands])
    settings = everything.settings
    everything = replace(everything, commands=everything.commands or [Command(("python",), settings.resources)])
    if not (backend or settings.backend) and (other := backends.passed_over()):
        yield Finding("warning", f"runs stay on this machine, though {other} is here", f"set `backend: {other}`")
    backend = backend or settings.backend or backends.default_name()
    yield from _examine(project, everything, backend)
    if probe:
        yield _probe(project, settings, backend, everything.commands[0])


def _examine(project: Project, sweep: Sweep, backend: str) -> Iterator[Finding]:
    """What a submission would check, and then what the backend says of such a batch."""
    runs, runner = [(command, 0) for command in sweep.commands], backends.create(backend)
    findings: list[Finding] = []
    with (
        git.revision(project.root, sweep.settings.commit) as revision,
        prepare.staging(project, sweep.settings, backend, dry_run=True) as area,
    ):
        load = prepare.checked(area, sweep, revision, runs, backend, findings.extend)
    yield from findings
    for file in load.files:
        if (project.root / file.path).exists() and (fault := file.fault(project)):
            yield Finding("warning", f"{file.path} {fault}", "submit again, which makes it anew")
    shown = [file for file in load.files if file.role not in ("job", "worker", "secrets")]
    parts = [f"{file.role} ({units.show_size(file.size / units.GB)})" for file in shown]
    yield Finding("ok", "jobs get " + ", ".join([*parts, *filter(None, [load.image]), *load.urls]))
    bare = load.python and not load.file("packages")
    if bare and not runner.shares_disk and recipes.sources(project.root, sweep.settings.environment):
        problem = f"no environment is set up, so jobs need {load.python} or their packages to be on the workers"
        yield Finding("warning", problem, "run `htsweep env build`")
    order = Order(runs, load, sweep.settings, backend)
    yield from runner.examine(new_batch(order, Survey(Store.of(project, "doctor"))))


def _probe(project: Project, settings: Settings, backend: str, like: Command) -> Finding:
    settings = errand.plain(settings)
    lists = [name for name in recipes.sources(project.root, settings.environment)[:1] if name.endswith(".txt")]
    needed = re.findall(r"^([A-Za-z][\w.-]*)[^;:/\n]*$", read_text(project.root / lists[0]), re.M) if lists else []
    load = payload.prepare(prepare.area_for(project, settings, backend), settings, payload.code(project, settings))
    order = Order([(Command(("python", "-c", _PROBE, *needed), like.resources), 0)], load, settings, backend)
    status, item = errand.run(errand.store_for(project, "probe"), order, "the probe job")
    if item.state == "done":
        return Finding("ok", "the probe ran: " + diagnosis.tail(status.store.log(item.run.number, "out"))[-1])
    log = diagnosis.best_log(status, item)
    said = f": {diagnosis.tail(log)[-1]}" if log and item.failure == "crash" else ""
    fix = "run `htsweep env build`, or look around with `htsweep shell`"
    return Finding("error", f"the probe failed with {item.detail}{said}", fix)

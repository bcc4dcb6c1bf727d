"""Checking the whole set-up, and saying what to do about each fault."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from htsweep import backends, units
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.errors import Finding, HtsweepError
from htsweep.files import read_text
from htsweep.ops import diagnosis, errand, preflight
from htsweep.ops.dispatch import Order, area_for, new_batch
from htsweep.ops.tracker import Survey
from htsweep.staging import payload
from htsweep.store.folder import Store
from htsweep.sweeps import catalog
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
    project: Project | str | Path | None = None,
) -> Iterator[Finding]:
    project = Project.find(project)
    try:
        settings = project.settings
        yield Finding("ok", f"project {project.root}, site {settings.site}")
        yield from preflight.writable(project.results)
        free = shutil.disk_usage(project.root).free / units.GB
        yield Finding("ok" if free > 1 else "warning", f"{units.show_size(free)} of disk is free", "free some space")
        commands: list[Command] = []
        for name in [sweep] if sweep else catalog.described(project):
            try:
                described = catalog.load(project, name)
                commands += described.commands
                settings = described.settings if sweep else settings
                yield Finding("ok", f"{name}: {units.plural(len(described.commands), 'configuration')}")
            except HtsweepError as problem:
                yield Finding("error", str(problem), problem.hint)
        name = backend or settings.backend or backends.default_name()
        commands = commands or [Command(("python",), settings.resources)]
        yield from _examine(project, settings, name, commands)
        if probe:
            yield _probe(project, settings, name, commands[0])
    except HtsweepError as problem:
        yield Finding("error", str(problem), problem.hint)


def _examine(project: Project, settings: Settings, backend: str, commands: list[Command]) -> Iterator[Finding]:
    entries = payload.code(project, settings)
    names = {name for _, name in (*entries, *payload.inputs(project.root, settings))}
    yield from preflight.scripts(project.root, commands, names, settings)
    with tempfile.TemporaryDirectory() as scratch:
        area = area_for(project, settings, backend, Path(scratch))
        load = payload.prepare(area, settings, entries)
    shown = [file for file in load.files if file.role not in ("job", "worker", "secrets")]
    parts = [f"{file.role} ({units.show_size(file.size / units.GB)})" for file in shown]
    yield Finding("ok", "jobs get " + ", ".join([*parts, *filter(None, [load.image]), *load.urls]))
    runner = backends.create(backend)
    if not runner.foreground:
        yield from preflight.capacity(commands, len(commands), load, settings, area.site)
        if load.python and not load.file("packages") and (project.root / settings.environment.requirements).exists():
            problem = f"no environment is set up, so jobs need {load.python} or their packages to be on the workers"
            yield Finding("warning", problem, "run `htsweep env build`")
    order = Order([(command, 0) for command in commands], load, settings, backend)
    yield from runner.examine(new_batch(order, Survey(Store.of(project, "doctor")), 1))


def _probe(project: Project, settings: Settings, backend: str, like: Command) -> Finding:
    settings = errand.plain(settings)
    path = project.root / settings.environment.requirements
    needed = re.findall(r"^([A-Za-z][\w.-]*)[^;:/\n]*$", read_text(path), re.M) if path.is_file() else []
    load = payload.prepare(area_for(project, settings, backend), settings, payload.code(project, settings))
    order = Order([(Command(("python", "-c", _PROBE, *needed), like.resources), 0)], load, settings, backend)
    status, item = errand.run(errand.store_for(project, "probe"), order, "the probe job")
    if item.state == "done":
        return Finding("ok", "the probe ran: " + diagnosis.tail(status.store.log(item.run.number, "out"))[-1])
    log = diagnosis.best_log(status, item)
    said = f": {diagnosis.tail(log)[-1]}" if log and item.failure == "crash" else ""
    fix = "run `htsweep env build`, or look around with `htsweep shell`"
    return Finding("error", f"the probe failed with {item.detail}{said}", fix)

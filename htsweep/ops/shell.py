"""An interactive job with a run's code, environment and resources."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.config.site import Site
from htsweep.engine import describe, errand, prepare
from htsweep.engine.advance import catch_up
from htsweep.engine.dispatch import Order, new_batch, write_files
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.tracker import Survey, Tracker
from htsweep.progress import log
from htsweep.staging import built, environment, payload, recipes
from htsweep.staging.area import Area
from htsweep.staging.built import Built
from htsweep.store import owner
from htsweep.store.batch import Batch, Payload, Staged
from htsweep.values import Command, Run


def shell(
    sweep: str | None = None,
    run: int | None = None,
    *,
    backend: str | None = None,
    project: Where = None,
) -> Staged | None:
    """Open the shell, and return the environment that was saved in it, if any.

    A run that is named has the code that it ran with. Otherwise the shell has today's, and the command of the sweep's
    first failed run, or its first.
    """
    project = Project.find(project)
    chosen, settings, earlier = _chosen(project, sweep, run)
    name = prepare.choose_backend(backend, settings)
    area = prepare.area_for(project, settings, name)
    if earlier:
        load = prepare.reused(earlier, settings, name)
    else:
        own = payload.own_inputs(project, settings, [(chosen.command, chosen.seed)] if sweep else [])
        load = payload.prepare(area, settings, payload.code(project, settings), own=own)
    store = errand.store_for(project, f"shell-{os.urandom(4).hex()}")
    wanted, numbers = [(_interactive(chosen.command, area.site), chosen.seed)], {chosen.key: chosen.number}
    batch = new_batch(Order(wanted, _with_tools(area, load, settings), settings, name, numbers=numbers), Survey(store))
    opener = backends.create(name)
    files = opener.render_shell(batch)
    store.claim(batch)
    saved, staged = store.folder / "packages.tar.gz", None
    try:
        write_files(batch, files)
        opener.shell(batch)
        if saved.exists():
            staged = _keep(area, batch, saved)
    finally:
        owner.release(batch.folder)
    shutil.rmtree(store.folder)
    return staged


def _keep(area: Area, batch: Batch, tarball: Path) -> Staged:
    """Have later batches use the packages that a shell saved, on the Python that it had if that was built."""
    project, given = area.project, batch.settings.environment
    staged, base = area.freeze("packages", tarball), recipes.base(given)
    under = None if given.archive else batch.payload.file("archive")
    before = built.current(project, given, "packages")
    if not (before and before.archive == under):
        before = Built(base, "", staged)
    built.use(project, replace(before, file=staged, under=under))
    return staged


def _chosen(project: Project, sweep: str | None, run: int | None) -> tuple[Run, Settings, Batch | None]:
    """The run, its settings, and the batch whose code it is to have."""
    if not sweep:
        return Run(0, Command(("python",), project.settings.resources), 0), errand.plain(project.settings), None
    status = describe.whole(catch_up(Tracker([resolve(project, sweep).store]))[0])
    item = min(status.select(None if run is None else [run]), key=lambda item: item.state != "failed")
    if run is not None and item.batch:
        return item.run, item.batch.settings, item.batch
    return item.run, project.settings if status.unread else status.settings, None


def _interactive(command: Command, site: Site) -> Command:
    if command.resources.gpus <= site.max_interactive_gpus:
        return command
    gpus = int(site.max_interactive_gpus)
    log.info(f"the run asks for {command.resources.gpus} GPUs, but an interactive job here can have {gpus}")
    return replace(command, resources=replace(command.resources, gpus=gpus))


def _with_tools(area: Area, load: Payload, settings: Settings) -> Payload:
    """With what `pip install` and `htsweep-save` need."""
    files = [file for file in load.files if file.role != "secrets"]
    if secrets := environment.installer_variables() | environment.secret_values(settings.secrets):
        files.append(environment.secrets(area, secrets))
    return errand.with_builder(area, replace(load, files=tuple(files)))

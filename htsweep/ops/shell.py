"""An interactive job with a run's code, environment and resources."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.config.project import Project
from htsweep.ops import errand
from htsweep.ops.dispatch import Order, area_for, choose_backend, new_batch, reused, write_files
from htsweep.ops.env import pip_variables
from htsweep.ops.status import status
from htsweep.ops.tracker import Survey
from htsweep.staging import environment, payload
from htsweep.store import owner
from htsweep.store.batch import Staged
from htsweep.values import Command, Run


def shell(
    sweep: str | None = None,
    run: int | None = None,
    *,
    backend: str | None = None,
    project: Project | str | Path | None = None,
) -> Staged | None:
    """Open the shell, and return the environment that was saved in it, if any.

    A run that is named has the code that it ran with. Otherwise the shell has today's, and the command of the sweep's
    first failed run, or its first.
    """
    project = Project.find(project)
    settings, earlier = project.settings, None
    chosen = Run(0, Command(("python",), settings.resources), 0)
    if sweep:
        found = status(sweep, project=project)
        item = min(found.select(None if run is None else [run]), key=lambda item: item.state != "failed")
        chosen, settings = item.run, found.settings
        if run is not None and item.batch:
            settings, earlier = item.batch.settings, item.batch
    else:
        settings = errand.plain(settings)
    name = choose_backend(backend, settings)
    area = area_for(project, settings, name)
    if earlier:
        load = reused(earlier, settings, name)
    else:
        load = payload.prepare(area, settings, payload.code(project, settings))
    secrets = pip_variables() | environment.secret_values(settings.secrets)
    files = [file for file in load.files if file.role != "secrets"] + [environment.secrets(area, secrets)] * bool(
        secrets
    )
    load = errand.with_builder(area, replace(load, files=tuple(files)))
    store = errand.store_for(project, f"shell-{os.urandom(4).hex()}")
    order = Order([(chosen.command, chosen.seed)], load, settings, name, {}, "shell", {chosen.key: chosen.number})
    batch = new_batch(order, Survey(store), 1)
    opener = backends.create(name)
    rendered = opener.render(batch)
    store.claim(batch)
    saved, staged = store.folder / "packages.tar.gz", None
    try:
        write_files(batch, rendered)
        opener.shell(batch)
        if saved.exists():
            record = environment.built(project, settings.environment, "packages") or {"recipe": ""}
            staged = environment.adopt(area, settings.environment, "packages", saved, record["recipe"])
    finally:
        owner.release(batch.folder)
    shutil.rmtree(store.folder)
    return staged

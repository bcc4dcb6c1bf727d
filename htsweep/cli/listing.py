"""The commands list and export."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from htsweep.cli import parsing

if TYPE_CHECKING:
    from htsweep.config.project import Project


def register(commands: parsing.Commands) -> None:
    command = commands.add("list", list_things, "list experiments, templates or manifests", "list", "list manifests")
    kinds = ("experiments", "templates", "manifests")
    command.add_argument("what", nargs="?", choices=kinds, default="experiments", help="default: experiments")

    command = commands.add("export", export, "write a sweep as a command file", "export tune -o commands/fixed.txt")
    parsing.add_sweep(command)
    parsing.add_set(command)
    command.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of printing")


def _experiments(project: Project) -> Iterator[tuple[object, ...]]:
    from htsweep.errors import HtsweepError
    from htsweep.sweeps import catalog

    yield "name", "file", "configurations", "tags"
    for name, path in catalog.described(project).items():
        try:
            sweep = catalog.load(project, str(path))
            copies = len(sweep.settings.sides) or 1
            yield name, project.shown(path), copies * len(sweep.commands), ", ".join(sweep.tags)
        except HtsweepError as error:
            yield name, project.shown(path), "-", f"error: {error}"


def _templates(project: Project) -> Iterator[tuple[object, ...]]:
    from htsweep.config import document
    from htsweep.sweeps.yaml_sweep import presets

    yield "name", "description"
    for name, path in presets(project).items():
        yield name, document.load(path, f"templates/{path.name}").get("description") or ""


def _manifests(project: Project) -> Iterator[tuple[object, ...]]:

    from htsweep.store.folder import Store

    yield "manifest", "submitted", "backend", "runs", "code", "tags"
    batches = [batch for store in Store.every(project) for batch in store.batches()]
    for batch in sorted(batches, key=lambda batch: batch.created):
        created = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        tags = ", ".join(batch.request.tags) if batch.request else ""
        runs = "search" if batch.is_search else len(batch.runs)
        yield f"{batch.sweep}/{batch.number}", created, batch.backend, runs, batch.code[:8], tags


def list_things(arguments: Namespace) -> None:
    from htsweep.cli import screen
    from htsweep.config.project import Project

    make_rows = {"experiments": _experiments, "templates": _templates, "manifests": _manifests}[arguments.what]
    rows = list(make_rows(Project.find()))
    screen.show(screen.table(rows, len(rows[0]), fit=False) if rows[1:] else [f"there are no {arguments.what}"])


def export(arguments: Namespace) -> None:
    from htsweep.cli import screen
    from htsweep.ops.export import export

    screen.deliver(export(arguments.sweep, dict(arguments.set)), arguments.output)

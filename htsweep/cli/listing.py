"""The commands list and export."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from htsweep.cli import parsing

if TYPE_CHECKING:
    from htsweep.config.project import Project


def add_list_commands(commands: parsing.Subcommands) -> None:
    command = commands.add("list", list_command, "list experiments, templates or manifests", "list", "list manifests")
    kinds = ("experiments", "templates", "manifests")
    command.add_argument("what", nargs="?", choices=kinds, default="experiments", help="default: experiments")

    command = commands.add("export", export, "write a sweep as a command file", "export tune -o commands/fixed.txt")
    parsing.add_sweep(command)
    parsing.add_set(command)
    command.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of printing")


def _experiment_rows(project: Project) -> Iterator[tuple[object, ...]]:
    from htsweep.errors import HtsweepError
    from htsweep.sweeps import catalog

    yield "name", "file", "configurations", "tags"
    for name, path in catalog.list_sweep_files(project).items():
        try:
            sweep = catalog.load_sweep(project, str(path))
            copies = len(sweep.settings.sides) or 1
            yield name, project.display_path(path), copies * len(sweep.commands), ", ".join(sweep.tags)
        except HtsweepError as error:
            yield name, project.display_path(path), "-", f"error: {error}"


def _template_rows(project: Project) -> Iterator[tuple[object, ...]]:
    from htsweep.config import document
    from htsweep.sweeps.yaml_sweep import list_presets

    yield "name", "description"
    for name, path in list_presets(project).items():
        yield name, document.load(path, f"templates/{path.name}").get("description") or ""


def _manifest_rows(project: Project) -> Iterator[tuple[object, ...]]:

    from htsweep.store.folder import Store

    yield "manifest", "submitted", "backend", "runs", "code", "tags"
    batches = [batch for store in Store.all_sweeps(project) for batch in store.batches()]
    for batch in sorted(batches, key=lambda batch: batch.created):
        created = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        tags = ", ".join(batch.request.tags) if batch.request else ""
        runs = "search" if batch.is_search else len(batch.runs)
        yield f"{batch.sweep}/{batch.number}", created, batch.backend, runs, batch.version_id[:8], tags


def list_command(arguments: Namespace) -> None:
    from htsweep.cli import screen
    from htsweep.config.project import Project

    make_rows = {"experiments": _experiment_rows, "templates": _template_rows, "manifests": _manifest_rows}[
        arguments.what
    ]
    rows = list(make_rows(Project.find()))
    screen.print_lines(
        screen.format_table(rows, len(rows[0]), fit=False) if rows[1:] else [f"there are no {arguments.what}"]
    )


def export(arguments: Namespace) -> None:
    from htsweep.cli import screen
    from htsweep.ops.export import export

    screen.write_output(export(arguments.sweep, dict(arguments.set)), arguments.output)

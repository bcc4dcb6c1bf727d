"""du, prune, rename, remove and bundle."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from htsweep.cli import parsing

if TYPE_CHECKING:
    from htsweep.engine.pruning import Item, Pruning
    from htsweep.ops.du import Usage

LISTED = 5


def register(commands: parsing.Commands) -> None:
    command = commands.add("du", du, "what takes the space", "du", "du train")
    parsing.add_sweep(command, nargs="?")
    command.add_argument("--json", action="store_true", help="print one JSON object, in bytes")

    command = commands.add(
        "prune",
        prune,
        "free earlier attempts, the tarballs of collected runs, and chosen files",
        "prune train",
        "prune train --files '*.zip' -w learning-rate=0.01 --yes",
    )
    parsing.add_sweep(command)
    parsing.add_selection(command)
    command.add_argument("--files", action="append", default=[], metavar="PATTERN", help="these too, but no metrics")
    command.add_argument("--all", action="store_true", help=f"list everything, not the {LISTED} largest of each kind")
    command.add_argument("-y", "--yes", action="store_true", help="delete; without it, only list")

    command = commands.add("rename", rename, "give a sweep and its file another name", "rename train baseline")
    parsing.add_sweep(command)
    command.add_argument("new", metavar="NEW", help="its new name")

    command = commands.add(
        "remove",
        remove,
        "delete a sweep's results, or chosen runs; cancels what is live",
        "remove train",
        "remove train -w algo=old",
    )
    parsing.add_sweep(command)
    parsing.add_selection(command)
    command.add_argument(
        "-y", "--yes", action="store_true", help="delete without asking; needed where there is no terminal"
    )

    command = commands.add(
        "bundle", bundle, "write records, metrics and code to one small file", "bundle train -o train.tar.gz"
    )
    parsing.add_sweep(command)
    command.add_argument("-o", "--output", metavar="FILE", help=".tar.gz or .zip; default: NAME.bundle.tar.gz")


def du(arguments: Namespace) -> None:
    import shlex

    from htsweep.cli import screen
    from htsweep.ops.du import du
    from htsweep.units import show_bytes

    found = du(arguments.sweep)
    if arguments.json:
        rows = ({"name": one.name, "bytes": one.total, "parts": one.parts, "merged": one.kinds} for one in found)
        return screen.show_json({"bytes": sum(one.total for one in found)}, "folders", rows)
    screen.show(screen.table(_sizes(found), 1) if found else ["nothing has been submitted yet"])
    if found and (largest := found[0]).kinds:
        kinds = ", ".join(f"{kind} {show_bytes(size)}" for kind, size in largest.kinds.most_common(LISTED))
        screen.show(["", *screen.wrap(f"in {largest.name}'s merged/: {kinds}")])
    if freeable := [one for one in found if one.parts["attempts"] or (one.parts["merged"] and one.parts["tarballs"])]:
        print(f"`htsweep prune {shlex.quote(freeable[0].name)}` lists what can go")


def _sizes(found: list[Usage]) -> list[list[str]]:
    from htsweep.ops.du import PARTS
    from htsweep.units import show_bytes

    parts = [part for part in PARTS if any(one.parts[part] for one in found)]
    sizes = {one.name: [*(one.parts[part] for part in parts), one.total] for one in found}
    if len(found) > 1:
        sizes["(in all)"] = [sum(column) for column in zip(*sizes.values())]
    cells = [[name, *(show_bytes(size) if size else "" for size in row)] for name, row in sizes.items()]
    return [["", *parts, "total"], *cells]


def prune(arguments: Namespace) -> None:
    from htsweep.ops.prune import prune
    from htsweep.units import plural, show_bytes

    found = prune(arguments.sweep, files=arguments.files, runs=arguments.run, where=arguments.where, yes=arguments.yes)
    _show_pruning(found, None if arguments.all else LISTED)
    if unfinished := {item.run.run.number for item in found.files if item.run.state != "done"}:
        print(f"some are of {plural(len(unfinished), 'unfinished run')}, which `retry --resume` may need them for")
    if found.metrics:
        print(f"kept, for holding metrics: {plural(len(found.metrics), 'file')}, such as {found.metrics[0].name}")
    elif arguments.files and not found.files:
        print(f"no file matches {' or '.join(arguments.files)}")
    if not (found.attempts or found.copies or found.files):
        print("nothing to prune")
    elif arguments.yes:
        print(f"freed about {show_bytes(found.size)}")
    else:
        print(f"this would free about {show_bytes(found.size)}; nothing was deleted, which takes --yes")


def _show_pruning(found: Pruning, most: int | None) -> None:
    from htsweep.cli import screen
    from htsweep.units import show_bytes

    def of_a_run(item: Item) -> str:
        return f"{item.name} of run {item.run.run.number}"

    kinds = {"earlier attempts": found.attempts, "tarballs of collected runs": found.copies, "files": found.files}
    for title, items in kinds.items():
        if not items:
            continue
        print(f"{title}: {len(items):,}, {show_bytes(sum(item.size for item in items))}")
        shown = sorted(items, key=lambda item: -item.size)[:most]
        rows = [[f"  {of_a_run(item) if items is found.files else item.name}", show_bytes(item.size)] for item in shown]
        screen.show(screen.table(rows, 1, fit=False))
        if len(shown) < len(items):
            print(f"  ... and {len(items) - len(shown):,} more; --all lists them")


def rename(arguments: Namespace) -> None:
    from htsweep.ops.rename import rename

    done = rename(arguments.sweep, arguments.new)
    moved = f", and {done.file} to {done.new_file}" if done.file != done.new_file else ""
    print(f"renamed results/{done.old} to results/{done.new}{moved}")


def remove(arguments: Namespace) -> int:
    import sys

    from htsweep.config.project import Project
    from htsweep.engine.resolve import resolve
    from htsweep.errors import HtsweepError
    from htsweep.ops.remove import is_interrupted, remove, selected
    from htsweep.units import plural, show_bytes

    selection = {"runs": arguments.run, "where": arguments.where}
    if not any(selection.values()) and is_interrupted(arguments.sweep, Project.find()):
        print(f"finished an interrupted removal, which freed {show_bytes(remove(arguments.sweep))}")
        return 0
    store = resolve(None, arguments.sweep).submitted()
    folder = what = f"results/{store.name}"
    if any(selection.values()):
        selection = {"runs": [item.run.number for item in selected(store, **selection)]}
        what = f"{plural(len(selection['runs']), 'run')} of {store.name}"
    if not arguments.yes:
        if not sys.stdin.isatty():
            raise HtsweepError(f"remove would delete {what} for good, and there is no terminal to ask on", "add --yes")
        print(f"cancel what is live, and delete {what} for good? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("nothing was deleted")
            return 1
    print(f"removed {what}, which held {show_bytes(remove(folder, **selection))}")
    return 0


def bundle(arguments: Namespace) -> None:
    from htsweep.ops.bundle import bundle
    from htsweep.units import show_bytes

    path = bundle(arguments.sweep, arguments.output)
    print(f"wrote {path} ({show_bytes(path.stat().st_size)})")

"""The commands that manage a sweep's files: collect, du, prune, rename, remove and bundle."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from htsweep.cli import terminal
from htsweep.cli.argument_parser import Subcommands, add_selection, add_sweep, repeatable
from htsweep.cli.host_forwarding import OnHost
from htsweep.model.units import format_bytes, plural

if TYPE_CHECKING:
    from htsweep.engine.files.collect import Collected
    from htsweep.engine.files.prune import PrunePlan
    from htsweep.ops.du import DiskUsage
    from htsweep.remote.client import RemoteProject


MAX_WARNINGS = 10
MAX_LARGEST = 5


def add_collect_command(commands: Subcommands) -> None:
    summary = "merge finished runs into results/NAME/merged/"
    command = commands.add("collect", collect, summary, "collect train", on_host=OnHost(after=_download_results))
    add_sweep(command)


def add_housekeeping_commands(commands: Subcommands) -> None:
    command = commands.add("du", du, "show the disk space that sweeps use", "du", "du train")
    add_sweep(command, nargs="?")
    command.add_argument("--json", action="store_true", help="print one JSON object, in bytes")

    command = commands.add(
        "prune",
        prune,
        "delete earlier attempts, the tarballs of collected runs, and chosen files",
        "prune train",
        "prune train --files '*.zip' -w learning-rate=0.01 --yes",
    )
    add_sweep(command)
    add_selection(command)
    command.add_argument("--files", **repeatable("PATTERN"), help="also delete matching files, except metric files")
    command.add_argument(
        "--all", action="store_true", help=f"list everything, not the {MAX_LARGEST} largest of each kind"
    )
    command.add_argument("-y", "--yes", action="store_true", help="delete the files instead of listing them")

    command = commands.add(
        "rename",
        rename,
        "give a sweep and its file another name",
        "rename train baseline",
        on_host=OnHost(after=_rename_downloaded, writes_files=True),
    )
    add_sweep(command)
    command.add_argument("new", metavar="NEW", help="the new name")

    command = commands.add(
        "remove",
        remove,
        "delete a sweep's results, or chosen runs; cancels their jobs",
        "remove train",
        "remove train -w algo=old",
        on_host=OnHost(reads_stdin=True),
    )
    add_sweep(command)
    add_selection(command)
    command.add_argument(
        "-y", "--yes", action="store_true", help="delete without asking; needed where there is no terminal"
    )

    command = commands.add(
        "bundle",
        bundle,
        "write records, metrics and code to one small file",
        "bundle train -o train.tar.gz",
        on_host=OnHost(before=_prepare_bundle, writes_files=True),
    )
    add_sweep(command)
    command.add_argument("-o", "--output", metavar="FILE", help=".tar.gz or .zip; default: NAME.bundle.tar.gz")


def collect(arguments: Namespace) -> None:
    from htsweep.ops.collect import collect

    print_collected(collect(arguments.sweep))


def _download_results(remote: RemoteProject, arguments: Namespace) -> None:
    from htsweep.remote.download import download_results

    folder = download_results(remote, arguments.sweep)
    print(f"downloaded the results from {remote.name} to {remote.project.display_path(folder)}/")


def print_collected(result: Collected, brief: bool = False) -> None:
    """Print the result of collecting. `brief` omits the runs that were not collected."""
    from htsweep.util.console import log

    store = result.status.store
    merged = store.project.display_path(store.merged)
    print(f"collected {plural(result.new, 'new run')}; {merged}/ holds {result.total:,}")
    others = [f"{count:,} {state}" for state, count in result.status.counts.items() if state != "done"]
    if others and not brief:
        print(f"not collected: {', '.join(others)}; see `htsweep status {store.name}`")
    if result.put_back:
        print(f"put back {plural(result.put_back, 'deleted file')}")
    if result.moved:
        print(f"moved the files of {plural(result.moved, 'run')} to where `merge_as` says")
    problems = [f"run {run} is not collected: {problem}" for run, problem in result.problems if not brief]
    for lines in (problems, [f"run {run}: {omission}" for run, omission in result.omissions]):
        for line in lines[:MAX_WARNINGS]:
            log.warning(line)
        if lines[MAX_WARNINGS:]:
            log.warning(f"... and {len(lines) - MAX_WARNINGS:,} more such warnings")
    if result.clashes:
        log.warning(_clash_warning(result))


def _clash_warning(result: Collected) -> str:
    """Return the warning for runs that wrote different files to the same path, with a `merge_as` that avoids it."""
    from htsweep.model import parameters

    path, kept, _ = result.clashes[0]
    others = len({path for path, _, _ in result.clashes}) - 1
    paths = f"{path} and {plural(others, 'more path')}" if others else path
    runs = plural(len({run for _, _, run in result.clashes}), "run")
    with_own_folders = {name for command in result.status.params for name in parameters.identifying_labels(command)}
    varying = [name for name in result.status.varying if name not in with_own_folders]
    folders = [*(f"{{param.{name}}}" for name in varying), "seed{seed}"]
    template = "/".join(folders) if len(folders) <= 4 else "run{run}"
    return (
        f"clash at {paths}: {runs} wrote different contents, kept under names such as {kept}; "
        f'to give each run a folder, set merge_as: "{template}" and collect again'
    )


def du(arguments: Namespace) -> None:
    from htsweep.ops.du import du

    usages = du(arguments.sweep)
    if arguments.json:
        rows = ({"name": item.name, "bytes": item.total, "parts": item.parts, "merged": item.kinds} for item in usages)
        return terminal.print_json({"bytes": sum(usage.total for usage in usages)}, "folders", rows)
    if not usages:
        return print("nothing has been submitted yet")
    terminal.print_lines(terminal.format_table(_size_rows(usages), 1))
    largest = usages[0]
    if largest.kinds:
        kinds = ", ".join(f"{kind} {format_bytes(size)}" for kind, size in largest.kinds.most_common(MAX_LARGEST))
        terminal.print_lines(["", *terminal.wrap(f"in {largest.name}'s merged/: {kinds}")])
    for usage in usages:
        if usage.parts["attempts"] or (usage.parts["merged"] and usage.parts["tarballs"]):
            print(f"`htsweep prune {shlex.quote(usage.name)}` lists what can be deleted")
            break


def _size_rows(usages: list[DiskUsage]) -> list[list[str]]:
    from htsweep.ops.du import PARTS

    parts = [part for part in PARTS if any(usage.parts[part] for usage in usages)]
    sizes = {usage.name: [*(usage.parts[part] for part in parts), usage.total] for usage in usages}
    if len(usages) > 1:
        sizes["(total)"] = [sum(column) for column in zip(*sizes.values())]
    cells = [[name, *(format_bytes(size) if size else "" for size in row)] for name, row in sizes.items()]
    return [["", *parts, "total"], *cells]


def prune(arguments: Namespace) -> None:
    from htsweep.ops.prune import prune

    plan = prune(arguments.sweep, files=arguments.files, runs=arguments.run, where=arguments.where, yes=arguments.yes)
    _print_prunable(plan, None if arguments.all else MAX_LARGEST)
    if unfinished := {file.run_status.run.number for file in plan.files if file.run_status.state != "done"}:
        print(f"some files belong to {plural(len(unfinished), 'unfinished run')}; `retry --resume` may need them")
    if plan.metrics:
        print(f"kept because of metrics: {plural(len(plan.metrics), 'file')}, such as {plan.metrics[0].name}")
    elif arguments.files and not plan.files:
        print(f"no file matches {' or '.join(arguments.files)}")
    if not (plan.attempts or plan.copies or plan.files):
        print("nothing to prune")
    elif arguments.yes:
        print(f"freed about {format_bytes(plan.size)}")
    else:
        print(f"this would free about {format_bytes(plan.size)}; add --yes to delete")


def _print_prunable(plan: PrunePlan, limit: int | None) -> None:
    """Print what can be pruned, with the `limit` largest entries of each kind."""
    kinds = {"earlier attempts": plan.attempts, "tarballs of collected runs": plan.copies, "files": plan.files}
    for title, entries in kinds.items():
        if not entries:
            continue
        print(f"{title}: {len(entries):,}, {format_bytes(sum(entry.size for entry in entries))}")
        shown = sorted(entries, key=lambda entry: -entry.size)[:limit]
        rows = []
        for entry in shown:
            name = f"{entry.name} of run {entry.run_status.run.number}" if entries is plan.files else entry.name
            rows.append([f"  {name}", format_bytes(entry.size)])
        terminal.print_lines(terminal.format_table(rows, 1, fit=False))
        if len(shown) < len(entries):
            print(f"  ... and {len(entries) - len(shown):,} more; --all lists them")


def rename(arguments: Namespace) -> None:
    from htsweep.ops.rename import rename

    renaming = rename(arguments.sweep, arguments.new)
    moved = f", and {renaming.file} to {renaming.new_file}" if renaming.file != renaming.new_file else ""
    print(f"renamed results/{renaming.old} to results/{renaming.new}{moved}")


def _rename_downloaded(remote: RemoteProject, arguments: Namespace) -> None:
    from htsweep.remote.download import rename_downloaded

    rename_downloaded(remote.project, arguments.sweep, arguments.new)


def remove(arguments: Namespace) -> int:
    from htsweep.config.project import Project
    from htsweep.model.errors import HtsweepError
    from htsweep.ops.remove import is_interrupted, remove, select_runs

    if not (arguments.run or arguments.where) and is_interrupted(arguments.sweep, Project.find()):
        print(f"finished an interrupted removal, which freed {format_bytes(remove(arguments.sweep))}")
        return 0
    name, runs = select_runs(arguments.sweep, arguments.run, arguments.where)
    folder = f"results/{name}"
    description = folder if runs is None else f"{plural(len(runs), 'run')} of {name}"
    if not arguments.yes:
        if not sys.stdin.isatty():
            message = f"remove would delete {description} permanently, and there is no terminal to ask on"
            raise HtsweepError(message, "add --yes")
        print(f"cancel any active jobs, and permanently delete {description}? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("nothing was deleted")
            return 1
    print(f"removed {description}, which held {format_bytes(remove(folder, runs=runs))}")
    return 0


def _prepare_bundle(remote: RemoteProject, arguments: Namespace) -> None:
    from htsweep.ops.bundle import check_output_path

    remote.sync_code(arguments.sweep)
    if arguments.output:
        check_output_path(arguments.output)


def bundle(arguments: Namespace) -> None:
    from htsweep.ops.bundle import bundle

    path = bundle(arguments.sweep, arguments.output)
    print(f"wrote {path} ({format_bytes(path.stat().st_size)})")

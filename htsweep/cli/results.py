"""The command collect."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from htsweep.cli import parsing
from htsweep.units import plural

if TYPE_CHECKING:
    from htsweep.engine.collecting import Collected

MAX_WARNINGS = 10


def add_collect_command(commands: parsing.Subcommands) -> None:
    command = commands.add("collect", collect, "merge finished runs into results/NAME/merged/", "collect train")
    parsing.add_sweep(command)


def collect(arguments: Namespace) -> None:
    from htsweep.ops.collect import collect

    print_collected(collect(arguments.sweep))


def print_collected(result: Collected, brief: bool = False) -> None:
    """Print the result of collecting. `brief` omits the runs that were not collected."""
    from htsweep.progress import log

    store = result.status.store
    print(
        f"collected {plural(result.new, 'new run')}; {store.project.display_path(store.merged)}/ holds {result.total:,}"
    )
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
    from htsweep import params

    path, kept, _ = result.clashes[0]
    others = len({path for path, _, _ in result.clashes}) - 1
    paths = f"{path} and {plural(others, 'more path')}" if others else path
    runs = plural(len({run for _, _, run in result.clashes}), "run")
    with_own_folders = {name for command in result.status.params for name in params.identifying_labels(command)}
    varying = [name for name in result.status.varying if name not in with_own_folders]
    folders = [*(f"{{param.{name}}}" for name in varying), "seed{seed}"]
    template = "/".join(folders) if len(folders) <= 4 else "run{run}"
    return (
        f"clash at {paths}: {runs} wrote different contents, kept under names such as {kept}; "
        f'to give each run a folder, set merge_as: "{template}" and collect again'
    )

"""collect."""

from __future__ import annotations

from htsweep.cli import parsing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from htsweep.ops.collect import Collected

LISTED = 10


def register(commands: parsing.Commands) -> None:
    command = commands.add("collect", collect, "merge finished runs into results/NAME/merged/", "collect train")
    parsing.add_sweep(command)


def collect(arguments: Namespace) -> None:
    from htsweep.ops.collect import collect

    show_collected(collect(arguments.sweep))


def show_collected(result: Collected, brief: bool = False) -> None:
    from htsweep.progress import log
    from htsweep.units import plural

    store = result.status.store
    print(f"collected {plural(result.new, 'new run')}; {store.project.shown(store.merged)}/ holds {result.total:,}")
    others = [f"{count:,} {state}" for state, count in result.status.counts.items() if state != "done"]
    if others and not brief:
        print(f"not collected: {', '.join(others)}; see `htsweep status {store.name}`")
    warnings = [f"run {run} is not collected: {problem}" for run, problem in result.problems if not brief]
    clashes = [f"clash at {path}: run {run} wrote other bytes, kept as {kept}" for path, kept, run in result.clashes]
    for lines in (warnings, clashes):
        for line in lines[:LISTED]:
            log.warning(line)
        if lines[LISTED:]:
            log.warning(f"... and {len(lines) - LISTED:,} more like that")

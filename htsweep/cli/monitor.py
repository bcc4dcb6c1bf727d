"""status, logs and cancel."""

from __future__ import annotations

from htsweep.cli import parsing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from htsweep.ops.status import Status
    from htsweep.ops.tracker import Tracker


def register(commands: parsing.Commands) -> None:
    command = commands.add("status", status, "what is done, what failed and why", "status", "status train --watch")
    parsing.add_sweep(command, nargs="?")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--all", action="store_true", help="every configuration and every group of failures")
    command.add_argument("--wait", action="store_true", help="wait until no run is live, collect, exit 1 on failures")
    command.add_argument("--watch", action="store_true", help="as --wait, and redraw as the event log grows")


def status(arguments: Namespace) -> int:
    from htsweep.config.project import Project
    from htsweep.ops.status import find_store, statuses
    from htsweep.ops.tracker import Tracker
    from htsweep.store.folder import Store

    project = Project.find()
    stores = [find_store(project, arguments.sweep)] if arguments.sweep else Store.every(project)
    style = {"overview": not arguments.sweep, "as_json": arguments.json, "everything": arguments.all}
    if arguments.wait or arguments.watch:
        return wait(Tracker(stores), watch=arguments.watch, **style)
    _print(statuses(stores), **style)
    return 0


def _print(found: list[Status], overview: bool = False, as_json: bool = False, everything: bool = False) -> None:
    from htsweep.cli import screen, status_screen

    if as_json and overview:
        screen.show_json({}, "sweeps", ({"sweep": one.sweep, "counts": one.counts} for one in found))
    elif as_json:
        status_screen.show_json(found[0])
    else:
        screen.show(status_screen.overview(found) if overview else status_screen.render(found[0], everything))


def wait(tracker: Tracker, asked: set[tuple[object, ...]] | None = None, watch: bool = False, **style: bool) -> int:
    """Follow sweeps to their end and collect them. The exit status is that of the runs `asked` for, or of all."""
    import contextlib
    import sys

    from htsweep.cli import results, status_screen
    from htsweep.ops.collect import merge
    from htsweep.ops.status import follow, statuses
    from htsweep.progress import bar
    from htsweep.values import LIVE

    watch, headlines = watch and not style.get("as_json"), None
    with bar(what="waiting") as progress:
        for found in follow(tracker, recheck=not watch, only=asked):
            states = [item.state for one in found for item in one.runs if asked is None or item.run.key in asked]
            if not watch:
                progress.total = len(states)
                progress.update(sum(state not in LIVE for state in states) - progress.n)
            elif sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
                if not LIVE.isdisjoint(states):
                    _print(found, **style)
            elif headlines != (headlines := "\n".join(map(status_screen.headline, found))):
                print(headlines)
    merged = [merge(one) for one in found]
    if any(result.problems for result in merged):
        found = statuses(tracker.stores)
    _print(found, **style)
    with contextlib.redirect_stdout(sys.stderr if style.get("as_json") else sys.stdout):
        for result in merged:
            if result.total and not style.get("overview"):
                print()
                results.show_collected(result, brief=True)
    states = [item.state for one in found for item in one.runs if asked is None or item.run.key in asked]
    return int("failed" in states or "cancelled" in states)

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
    parsing.add_manifest(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--all", action="store_true", help="every configuration and every group of failures")
    command.add_argument("--wait", action="store_true", help="wait until no run is live, collect, exit 1 on failures")
    command.add_argument("--watch", action="store_true", help="as --wait, and redraw as the event log grows")

    command = commands.add("logs", logs, "a run's logs, or those of the failed runs", "logs train", "logs train 17")
    parsing.add_sweep(command)
    command.add_argument("run", metavar="RUN", nargs="?", type=parsing.unit("count"), help="default: the failed runs")
    parsing.add_where(command)
    command.add_argument("-n", "--lines", type=parsing.unit("positive"), metavar="N", help="only the last N lines")

    command = commands.add("cancel", cancel, "cancel live runs", "cancel train", "cancel train -w env-id=Ant-v4")
    parsing.add_sweep(command, nargs="?")
    parsing.add_manifest(command)
    parsing.add_selection(command)
    command.add_argument("--dry-run", action="store_true", help="list the runs, and change nothing")


def logs(arguments: Namespace) -> None:
    import shutil
    import sys

    from htsweep.ops import diagnosis
    from htsweep.ops.logs import logs
    from htsweep.ops.status import status

    found, one = status(arguments.sweep), arguments.run is not None
    if one:
        chosen = found.select([arguments.run], arguments.where)
    else:
        chosen = [item for item in found.select(where=arguments.where) if item.state == "failed"]
    if not chosen:
        print(f"no such run has failed; `htsweep logs {found.sweep} RUN` shows any run")
    lines = arguments.lines or (0 if one else 20)
    for item in chosen:
        print(f"run {item.run.number} ({found.label(item)}): {': '.join(filter(None, [item.state, item.detail]))}")
        title = ""
        for title, log in logs(found, item):
            print(f"==> {title} <==")
            if isinstance(log, str) or lines:
                text = log.splitlines() if isinstance(log, str) else diagnosis.tail(log, 8192 + 1024 * lines)
                print(*text[-lines:], sep="\n")
            else:
                with log.open(encoding="utf-8", errors="replace") as stream:
                    shutil.copyfileobj(stream, sys.stdout)
        print("" if title else "(no output)\n", end="\n" * (not one))


def cancel(arguments: Namespace) -> None:
    from htsweep.config.project import Project
    from htsweep.errors import HtsweepError
    from htsweep.ops.cancel import cancel
    from htsweep.ops.lookup import find_target
    from htsweep.units import plural

    sweep, part = find_target(Project.find(), arguments.sweep, arguments.manifest)
    runs = arguments.run
    if part:
        runs = [run.number for run in part if runs is None or run.number in runs]
    if not sweep or (part and not runs):
        raise HtsweepError("that names nothing to cancel", "name a sweep, or give --manifest")
    found, chosen = cancel(sweep, runs=runs, where=arguments.where, dry_run=arguments.dry_run)
    for item in chosen if arguments.dry_run else ():
        print(f"run {item.run.number} ({found.label(item)}): {item.state}")
    print(f"{'would cancel' if arguments.dry_run else 'cancelled'} {plural(len(chosen), 'run')} of {found.sweep}")


def status(arguments: Namespace) -> int:
    from htsweep.config.project import Project
    from htsweep.ops.lookup import find_store, find_target
    from htsweep.ops.status import statuses
    from htsweep.ops.tracker import Tracker
    from htsweep.store.folder import Store

    project = Project.find()
    sweep, part = find_target(project, arguments.sweep, arguments.manifest)
    stores = [find_store(project, sweep)] if sweep else Store.every(project)
    style = {"overview": not sweep, "as_json": arguments.json, "everything": arguments.all}
    if arguments.wait or arguments.watch:
        return wait(Tracker(stores), {run.key for run in part} if part else None, watch=arguments.watch, **style)
    _print([found.only(part) for found in statuses(stores)], **style)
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
            if (result.total or result.omissions) and not style.get("overview"):
                print()
                results.show_collected(result, brief=True)
    states = [item.state for one in found for item in one.runs if asked is None or item.run.key in asked]
    return int("failed" in states or "cancelled" in states)

"""The commands status, logs and cancel."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from htsweep.cli import files, terminal
from htsweep.cli.argument_parser import COUNT, POSITIVE, Subcommands, add_manifest, add_selection, add_sweep, add_where
from htsweep.cli.host_forwarding import OnHost, sync_code
from htsweep.model.units import plural

if TYPE_CHECKING:
    from htsweep.cli.status_screen import StatusPrinter
    from htsweep.engine.state.status import Status
    from htsweep.engine.wait import Waiter
    from htsweep.run_status import RunStatus


LINES_PER_FAILED_RUN = 20
REDRAW_SECONDS = 5  # the screen is redrawn on a timer, because a progress report is not a scheduler event
CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_status_commands(commands: Subcommands) -> None:
    command = commands.add(
        "status",
        status,
        "show what is done, what failed and why",
        "status",
        "status train --watch",
        on_host=OnHost(before=sync_code),
    )
    add_sweep(command, nargs="?")
    add_manifest(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--all", action="store_true", help="show every configuration and every cause of failure")
    command.add_argument(
        "--wait", action="store_true", help="wait for all runs, collect them, and exit 1 if any failed"
    )
    command.add_argument("--watch", action="store_true", help="as --wait, and keep the screen up to date")

    command = commands.add(
        "logs", logs, "print a run's logs, or the failed runs' logs", "logs train", "logs train 17 -f"
    )
    add_sweep(command)
    command.add_argument("run", metavar="RUN", nargs="?", type=COUNT, help="default: the failed runs")
    add_where(command)
    command.add_argument("-n", "--lines", type=POSITIVE, metavar="N", help="only the last N lines")
    command.add_argument("-f", "--follow", action="store_true", help="keep printing new output until the run ends")

    command = commands.add(
        "cancel", cancel, "cancel queued and running runs", "cancel train", "cancel train -w env-id=Ant-v4"
    )
    add_sweep(command, nargs="?")
    add_manifest(command)
    add_selection(command)
    command.add_argument("--dry-run", action="store_true", help="list the runs, and change nothing")
    command.add_argument(
        "--now", action="store_true", help="kill without a grace period; on a pool, no files are copied back"
    )


def status(arguments: Namespace) -> int:
    from htsweep.cli.status_screen import StatusPrinter, print_overview
    from htsweep.ops import status

    overview = not (arguments.sweep or arguments.manifest)
    printer = StatusPrinter(overview, as_json=arguments.json, everything=arguments.all)
    if arguments.wait or arguments.watch:
        waiter = status.make_waiter(arguments.sweep, manifest=arguments.manifest)
        return wait_and_collect(waiter, printer, arguments.watch)
    if overview:
        print_overview(status.summaries(), printer.as_json)
    else:
        printer.show([status.status(arguments.sweep, manifest=arguments.manifest)])
    return 0


def wait_and_collect(waiter: Waiter, printer: StatusPrinter, watch: bool = False) -> int:
    """Wait for sweeps to finish, and collect them. Return 1 if an awaited run or search did not succeed, else 0."""
    if watch and not printer.as_json:
        _wait_with_redraw(waiter, printer)
    else:
        _wait_with_progress_bar(waiter)
    statuses, collected = waiter.collect()
    printer.show(statuses)
    with contextlib.redirect_stdout(sys.stderr if printer.as_json else sys.stdout):
        for result in collected:
            if (result.total or result.omissions) and not printer.overview:
                print()
                files.print_collected(result, brief=True)
    run_states = waiter.states(item for status in statuses for item in status.runs)
    search_states = {status.search.state for status in statuses if status.search and waiter.only is None}
    blocked = waiter.states(item for status in statuses for item in status.runs if item.is_blocked)
    return int(
        bool(blocked) or "failed" in run_states or "cancelled" in run_states or not search_states <= {"finished"}
    )


def _wait_with_progress_bar(waiter: Waiter) -> None:
    from htsweep.model.values import ACTIVE_STATES
    from htsweep.util.console import progress_bar

    with progress_bar(range(0), description="waiting") as progress:  # the total is set at each poll
        for statuses in waiter.follow(recheck=True):
            states = waiter.states(item for status in statuses for item in status.runs)
            progress.total = len(states)
            progress.update(sum(state not in ACTIVE_STATES for state in states) - progress.n)


def _wait_with_redraw(waiter: Waiter, printer: StatusPrinter) -> None:
    """Redraw the status until the awaited runs have finished. Without a terminal, print each new headline."""
    from htsweep.cli import status_screen

    shown = ""
    for statuses in waiter.follow(recheck=False, refresh_every=REDRAW_SECONDS):
        headlines = "\n".join(map(status_screen.headline, statuses))
        if terminal.is_terminal():
            print(CLEAR_SCREEN, end="")
            printer.show(statuses)
        elif headlines != shown:
            print(headlines)
        shown = headlines
    if terminal.is_terminal():
        print(CLEAR_SCREEN, end="")


def logs(arguments: Namespace) -> None:
    from htsweep.cli.status_screen import print_log
    from htsweep.model.errors import HtsweepError
    from htsweep.ops.logs import logs, select_runs

    if arguments.follow and arguments.run is None:
        raise HtsweepError("-f follows one run", f"give the run's number, as in: htsweep logs {arguments.sweep} 0 -f")
    status, selected = select_runs(arguments.sweep, arguments.run, arguments.where)
    if not selected:
        print(f"none of these runs has failed; `htsweep logs {status.sweep} RUN` shows any run")
    several = arguments.run is None
    lines = arguments.lines or (LINES_PER_FAILED_RUN if several else None)
    for run_status in selected:
        print(_state_line(status, run_status))
        if arguments.follow:
            return _follow_log(status, run_status, lines)
        run_logs = list(logs(status, run_status))
        for title, log in run_logs:
            print(f"==> {title} <==")
            print_log(log, lines)
        if not run_logs:
            print("(no output)")
        if several:
            print()


def _state_line(status: Status, run_status: RunStatus) -> str:
    state = ": ".join(filter(None, [run_status.state, run_status.detail]))
    return f"run {run_status.run.number} ({status.label(run_status)}): {state}"


def _follow_log(status: Status, run_status: RunStatus, lines: int | None) -> None:
    """Print a run's output until the run ends or the user presses Ctrl-C, which is not an error.

    Both streams go to stdout, so that a pipe gets everything.
    """
    from htsweep.model.values import ACTIVE_STATES
    from htsweep.ops.logs import STREAM_NAMES, follow
    from htsweep.run_status import RunStatus

    last_stream, final_line = "", ""
    with contextlib.suppress(KeyboardInterrupt):
        for update in follow(status, run_status, lines):
            if not isinstance(update, RunStatus):
                stream, text = update
                header = [f"==> {STREAM_NAMES[stream]} <=="] if stream != last_stream else []
                print(*header, *text.splitlines(), sep="\n")
                last_stream = stream
            elif update.state in ACTIVE_STATES:
                print(_state_line(status, update))
            else:
                final_line = _state_line(status, update)  # printed after the rest of the log
    if final_line:
        print(final_line)


def cancel(arguments: Namespace) -> None:
    from htsweep.ops.cancel import cancel

    status, selected = cancel(
        arguments.sweep,
        runs=arguments.run,
        where=arguments.where,
        dry_run=arguments.dry_run,
        manifest=arguments.manifest,
        now=arguments.now,
    )
    if arguments.dry_run:
        for item in selected:
            print(f"run {item.run.number} ({status.label(item)}): {item.state}")
    verb = "would cancel" if arguments.dry_run else "cancelled"
    print(f"{verb} {plural(len(selected), 'run')} of {status.sweep}")

"""status, logs and cancel."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from htsweep.cli import parsing

if TYPE_CHECKING:
    from pathlib import Path

    from htsweep.cli.status_screen import Style
    from htsweep.engine.status import Status
    from htsweep.engine.tracker import Survey
    from htsweep.engine.waiting import Wait
    from htsweep.states import RunStatus

LINES_OF_EACH = 20
REDRAW = 5  # seconds, since progress is no event
CLEAR = "\x1b[H\x1b[2J"


def register(commands: parsing.Commands) -> None:
    command = commands.add("status", status, "what is done, what failed and why", "status", "status train --watch")
    parsing.add_sweep(command, nargs="?")
    parsing.add_manifest(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--all", action="store_true", help="every configuration and every group of failures")
    command.add_argument("--wait", action="store_true", help="wait until no run is live, collect, exit 1 on failures")
    command.add_argument("--watch", action="store_true", help="as --wait, and redraw as the event log grows")

    command = commands.add("logs", logs, "a run's logs, or those of the failed runs", "logs train", "logs train 17 -f")
    parsing.add_sweep(command)
    command.add_argument("run", metavar="RUN", nargs="?", type=parsing.unit("count"), help="default: the failed runs")
    parsing.add_where(command)
    command.add_argument("-n", "--lines", type=parsing.unit("positive"), metavar="N", help="only the last N lines")
    command.add_argument("-f", "--follow", action="store_true", help="print what the run prints, until it ends")

    command = commands.add("cancel", cancel, "cancel live runs", "cancel train", "cancel train -w env-id=Ant-v4")
    parsing.add_sweep(command, nargs="?")
    parsing.add_manifest(command)
    parsing.add_selection(command)
    command.add_argument("--dry-run", action="store_true", help="list the runs, and change nothing")
    command.add_argument("--now", action="store_true", help="no grace; on a pool, no files come home either")


def logs(arguments: Namespace) -> None:
    from htsweep.errors import HtsweepError
    from htsweep.ops.logs import choose, logs

    if arguments.follow and arguments.run is None:
        raise HtsweepError("-f follows one run", f"name it, as in: htsweep logs {arguments.sweep} 0 -f")
    status, chosen = choose(arguments.sweep, arguments.run, arguments.where)
    if not chosen:
        print(f"no such run has failed; `htsweep logs {status.sweep} RUN` shows any run")
    several = arguments.run is None
    lines = arguments.lines or (LINES_OF_EACH if several else None)
    for item in chosen:
        print(_state_of(status, item))
        if arguments.follow:
            return _follow(status, item, lines)
        found = list(logs(status, item))
        for title, log in found:
            print(f"==> {title} <==")
            _print_log(log, lines)
        if not found:
            print("(no output)")
        if several:
            print()


def _state_of(status: Status, item: RunStatus) -> str:
    return f"run {item.run.number} ({status.label(item)}): {': '.join(filter(None, [item.state, item.detail]))}"


def _follow(status: Status, item: RunStatus, lines: int | None) -> None:
    """Both streams go to stdout, so that a pipe gets all. Ctrl-C is the usual way out, and no error."""
    import contextlib

    from htsweep.ops.logs import NAMES, follow
    from htsweep.states import RunStatus
    from htsweep.values import LIVE

    last, ending = "", ""
    with contextlib.suppress(KeyboardInterrupt):
        for news in follow(status, item, lines):
            if not isinstance(news, RunStatus):
                stream, text = news
                print(*([f"==> {NAMES[stream]} <=="] if stream != last else []), *text.splitlines(), sep="\n")
                last = stream
            elif news.state in LIVE:
                print(_state_of(status, news))
            else:
                ending = _state_of(status, news)  # which follows the rest of its log
    if ending:
        print(ending)


def _print_log(log: Path | str, lines: int | None) -> None:
    import shutil
    import sys

    from htsweep.engine.diagnosis import tail

    if isinstance(log, str):
        print(*log.splitlines()[-(lines or 0) :], sep="\n")
    elif lines:
        print(*tail(log, 8192 + 1024 * lines)[-lines:], sep="\n")
    else:
        with log.open(encoding="utf-8", errors="replace") as stream:
            shutil.copyfileobj(stream, sys.stdout)


def cancel(arguments: Namespace) -> None:
    from htsweep.ops.cancel import cancel
    from htsweep.units import plural

    status, chosen = cancel(
        arguments.sweep,
        runs=arguments.run,
        where=arguments.where,
        dry_run=arguments.dry_run,
        manifest=arguments.manifest,
        now=arguments.now,
    )
    if arguments.dry_run:
        for item in chosen:
            print(f"run {item.run.number} ({status.label(item)}): {item.state}")
    print(f"{'would cancel' if arguments.dry_run else 'cancelled'} {plural(len(chosen), 'run')} of {status.sweep}")


def status(arguments: Namespace) -> int:
    if arguments.sweep and not (arguments.manifest or arguments.json or arguments.wait or arguments.watch):
        _show_sweep(arguments.sweep, arguments.all)
        return 0
    from htsweep.cli.status_screen import Style, show_overview
    from htsweep.ops import status

    style = Style(
        overview=not (arguments.sweep or arguments.manifest), as_json=arguments.json, everything=arguments.all
    )
    if arguments.wait or arguments.watch:
        return wait(status.wait(arguments.sweep, manifest=arguments.manifest), style, arguments.watch)
    if style.overview:
        show_overview(status.summaries(), style.as_json)
    else:
        style.show([status.status(arguments.sweep, manifest=arguments.manifest)])
    return 0


def _show_sweep(sweep: str, everything: bool) -> None:
    from htsweep.cli import screen
    from htsweep.config.project import Project
    from htsweep.engine.resting import Answer

    answer = Answer(Project.find(), sweep, "screen", f"{screen.width()} {everything}")
    if not (lines := answer.recall()):
        from htsweep.cli.status_screen import render
        from htsweep.ops.status import status

        found = status(sweep)
        lines = list(render(found, everything))
        if found.sweep == sweep and "failed" not in found.counts:  # the advice on those goes by many other files
            answer.keep(found, lines)
    screen.show(lines)


def wait(awaited: Wait, style: Style, watch: bool = False) -> int:
    """Follow sweeps to their end and collect them. The exit status is that of the runs that were awaited."""
    import contextlib
    import sys

    from htsweep.cli import results

    surveys = _watch(awaited, style) if watch and not style.as_json else _count_down(awaited)
    found, merged = awaited.collect(surveys)
    style.show(found)
    with contextlib.redirect_stdout(sys.stderr if style.as_json else sys.stdout):
        for result in merged:
            if (result.total or result.omissions) and not style.overview:
                print()
                results.show_collected(result, brief=True)
    states = awaited.states(item for status in found for item in status.runs)
    searches = {status.search.state for status in found if status.search and awaited.only is None}
    return int("failed" in states or "cancelled" in states or not searches <= {"finished"})


def _count_down(awaited: Wait) -> list[Survey]:
    from htsweep.progress import bar
    from htsweep.values import LIVE

    with bar(what="waiting") as progress:
        for surveys in awaited.follow(recheck=True):
            states = awaited.states(item for survey in surveys for item in survey.runs.values())
            progress.total = len(states)
            progress.update(sum(state not in LIVE for state in states) - progress.n)
    return surveys


def _watch(awaited: Wait, style: Style) -> list[Survey]:
    """Redraw a terminal. Elsewhere, print the headlines whenever they change."""
    from htsweep.cli import screen, status_screen
    from htsweep.engine.status import submitted

    shown = ""
    for surveys in awaited.follow(recheck=False, beat=REDRAW):
        found = list(map(submitted, surveys))
        headlines = "\n".join(map(status_screen.headline, found))
        if screen.is_terminal():
            print(CLEAR, end="")
            style.show(found)
        elif headlines != shown:
            print(headlines)
        shown = headlines
    if screen.is_terminal():
        print(CLEAR, end="")
    return surveys

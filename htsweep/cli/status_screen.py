"""The screen that `status` prints."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from htsweep import params, units
from htsweep.cli import progress_screen, screen
from htsweep.engine import diagnosis
from htsweep.engine.status import Status, SweepSummary, summarize

STATES = ("done", "running", "queued", "held", "failed", "cancelled", "new")
MAX_ROWS, MAX_CAUSES, LOG_LINES = 14, 4, 5


@dataclass(frozen=True)
class StatusPrinter:
    """How a status is printed."""

    overview: bool = False  # one line for each sweep, instead of one sweep in full
    as_json: bool = False
    everything: bool = False

    def show(self, statuses: Sequence[Status]) -> None:
        if self.overview:
            print_overview(list(map(summarize, statuses)), self.as_json)
        elif self.as_json:
            print_status_json(statuses[0])
        else:
            screen.print_lines(render(statuses[0], self.everything))


def print_status_json(status: Status) -> None:
    head = {"sweep": status.sweep, "counts": status.counts, "notes": status.notes}
    if status.search:
        head["search"] = status.search.as_json()
    screen.print_json(head, "runs", status.rows())


def headline(status: Status) -> str:
    """Return the line with the sweep's name and its number of runs in each state."""
    parts = [f"{status.counts[state]:,} {state}" for state in STATES if state in status.counts]
    return f"{status.sweep}: {units.plural(len(status.runs), 'run')} ({', '.join(parts) or 'none submitted'})"


def print_overview(summaries: Sequence[SweepSummary], as_json: bool) -> None:
    """Print one line for each sweep."""
    if as_json:
        screen.print_json({}, "sweeps", ({"sweep": entry.sweep, "counts": entry.counts} for entry in summaries))
    else:
        screen.print_lines(_render_overview(summaries))


def _render_overview(summaries: Sequence[SweepSummary]) -> list[str]:
    if not summaries:
        return ["nothing has been submitted yet; start with `htsweep submit SWEEP SEEDS`"]
    states = [state for state in STATES if any(state in entry.counts for entry in summaries)]
    rows = [[name, sum(counts.values()), *(counts.get(state, "") for state in states)] for name, counts, _ in summaries]
    sweeps_by_note: dict[str, list[str]] = {}
    for entry in summaries:
        for note in entry.notes:
            sweeps_by_note.setdefault(note, []).append(entry.sweep)
    notes = [
        line for note, names in sweeps_by_note.items() for line in screen.format_note(f"{', '.join(names)}: {note}")
    ]
    return screen.format_table([["sweep", "runs", *states], *rows], 1) + notes


def render(status: Status, everything: bool = False) -> Iterator[str]:
    """Yield the lines of one sweep's status. `everything` lifts the limits on rows and failure groups."""
    eta = diagnosis.estimate_time_left(status)
    yield from screen.wrap(headline(status) + (f", about {units.format_duration(eta)} left" if eta else ""))
    for note in filter(None, [*status.notes, *diagnosis.follow_up_notes(status)]):
        yield from screen.format_note(note)
    if status.search:
        from htsweep.cli import search_screen

        yield from ["", *search_screen.render_progress(status, status.search, everything)]
    if status.varying or any(report.latest for report in status.progress.values()):
        yield ""
        yield from _render_configurations(status, everything)
    if status.progress:
        yield from progress_screen._progress_warnings(status)
    yield from _render_causes(status, everything)
    yield from _render_next_steps(status)


def _render_next_steps(status: Status) -> Iterator[str]:
    """Yield the commands that would submit the new, cancelled and failed runs."""
    if unsubmitted := status.unsubmitted:
        failed = sum(
            run_status.state == "failed" and run_status.run.number not in status.unplanned for run_status in status.runs
        )
        also = f", and the {failed:,} failed" if failed else ""
        runs = units.plural(len(unsubmitted), "new or cancelled run")
        yield f"\n`{status.resubmit_command}` submits the {runs}{also}"
    if any(run_status.state == "cancelled" and run_status.has_files for run_status in status.runs):
        resume_command = f"htsweep retry {shlex.quote(status.sweep)} --resume"
        yield f"`{resume_command}` continues the cancelled and failed runs from any saved files"
    unplanned = (run_status for run_status in status.runs if run_status.run.number in status.unplanned)
    if any(run_status.run.command.inputs and run_status.state in ("new", "cancelled") for run_status in unplanned):
        yield "\n`submit` evaluates only sources that are done or active; `retry` failed ones"


def _render_causes(status: Status, everything: bool) -> Iterator[str]:
    """Yield the failed and held runs, grouped by cause."""
    groups = diagnosis.group_by_cause(status) + diagnosis.group_by_cause(status, "held")
    in_full = len(groups) if everything else MAX_CAUSES
    for group in groups[:in_full]:
        yield ""
        yield from _render_cause(status, group)
    if rest := groups[in_full:]:
        yield f"\n{units.plural(len(rest), 'more cause')}, which --all shows in full:"
        for group in rest[: 2 * MAX_CAUSES]:
            yield screen.clip(f"  {len(group.runs):,} {group.runs[0].state}: {group.cause}", screen.width())


def _render_configurations(status: Status, everything: bool) -> Iterator[str]:
    """Yield the table of run states by configuration. A long table shows those with most failures."""
    keys = {command: tuple(map(values.get, status.varying)) for command, values in status.params.items()}
    tally: dict[tuple[object, ...], Counter[str]] = defaultdict(Counter)
    for run_status in status.runs:
        tally[keys[run_status.run.command]][run_status.state] += 1
    shown = list(tally)
    if len(shown) > MAX_ROWS and not everything:
        worst = sorted(shown, key=lambda key: (-tally[key]["failed"] - tally[key]["held"], -tally[key]["running"]))
        shown = worst[:MAX_ROWS]
    states = [state for state in STATES if state in status.counts]
    rows = [[*map(params.format_value, key), *(tally[key][state] or "" for state in states)] for key in shown]
    rows.insert(0, [*status.varying, *states])
    if status.progress:
        progress_rows = progress_screen._progress_columns(status, shown, keys)
        rows = [[*row, *cells] for row, cells in zip(rows, progress_rows)]
    yield from screen.format_table(rows, len(status.varying))
    if len(shown) < len(tally):
        yield f"... and {units.plural(len(tally) - len(shown), 'more configuration')}; --all shows them"


def _render_cause(status: Status, group: diagnosis.FailureGroup) -> Iterator[str]:
    """Yield one cause of failure, with an example run, the end of its log, and the next step."""
    first = group.runs[0]
    yield from screen.wrap(f"{len(group.runs):,} {first.state}: {group.cause[:300]}")
    if group.shared:
        yield from screen.wrap(f"in common: {', '.join(group.shared)}", "  ")
    example = f"run {first.run.number} ({status.label(first)})"
    if first.attempts > 1:
        example += f", after {first.attempts} attempts"
    if group.log:
        example += f", {status.store.project.display_path(group.log)}:"
    yield from screen.wrap(example, "  ")
    if group.log:
        for line in diagnosis.read_log_tail(group.log)[-LOG_LINES:]:
            yield "  | " + screen.clip(line, screen.width() - 4)
    if group.advice:
        yield from screen.wrap(f"hint: {group.advice}", "  ")
    for index, command in enumerate(group.commands):
        yield ("        " if index else "  next: ") + command

"""What `status` and `logs` print: run states, progress, causes of failure and logs."""

from __future__ import annotations

import shlex
import shutil
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep.cli import terminal
from htsweep.engine.diagnose import failures
from htsweep.engine.state import eta
from htsweep.engine.state.status import Status, SweepSummary, summarize
from htsweep.model import command_line, parameters
from htsweep.model.units import format_duration, plural
from htsweep.model.values import Command
from htsweep.run_status import RunStatus

STATES = ("done", "running", "queued", "held", "failed", "cancelled", "new")
MAX_ROWS = 14
MAX_CAUSES = 4
MAX_WARNED_RUNS = 10
LOG_LINES = 5
_MAX_HEADING_WIDTH = 18  # characters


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
            terminal.print_lines(_render_status(statuses[0], self.everything))


def print_status_json(status: Status) -> None:
    head: dict[str, object] = {"sweep": status.sweep, "counts": status.counts, "notes": status.notes}
    if status.search:
        head["search"] = status.search.as_json()
    if status.stages:
        head["stages"] = [stage._asdict() for stage in status.stages]
    terminal.print_json(head, "runs", status.rows())


def headline(status: Status) -> str:
    """Return the line with the sweep's name and its number of runs in each state."""
    parts = [f"{status.counts[state]:,} {state}" for state in STATES if state in status.counts]
    return f"{status.sweep}: {plural(len(status.runs), 'run')} ({', '.join(parts) or 'none submitted'})"


def describe_run(status: Status, run_status: RunStatus) -> str:
    """Return a run's command line, and in brackets what the line does not show."""
    command, seed = run_status.run.command, run_status.run.given_seed
    values = parameters.parse_command(command)
    names = [name for name, _ in (*(command.group or ()), *command.config, *command.unlisted)]
    extras = [f"{name}={','.join(values[name])}" for name in dict.fromkeys(names) if name in values]
    config = (run_status.batch or status).settings.config
    extras += [f"{key}={seed}" for key in config.seed_keys] if config and seed is not None else []
    if command.is_placeholder:
        extras.append(f"for the runs that {command.inputs[0].sweep} will have")
    elif inputs := command.inputs:
        extras.append(f"from {inputs[0].name if len(inputs) == 1 else plural(len(inputs), 'run')}")
    return command_line.join(status.argv(run_status), " ") + (f"  [{' '.join(extras)}]" if extras else "")


def render_stages(status: Status) -> list[str]:
    """Return the table of a pipeline's stages after an empty line, or nothing for a sweep without sources."""
    states = [state for state in STATES if any(state in stage.counts for stage in status.stages)]
    rows = [
        [name, "<- " + ", ".join(sources) if sources else "", *(counts.get(state, "") for state in states)]
        for name, counts, sources in status.stages
    ]
    return ["", *terminal.format_table([["stage", "", *states], *rows], 2)] if rows else []


def print_overview(summaries: Sequence[SweepSummary], as_json: bool) -> None:
    """Print one line for each sweep."""
    if as_json:
        terminal.print_json({}, "sweeps", ({"sweep": entry.sweep, "counts": entry.counts} for entry in summaries))
    else:
        terminal.print_lines(_render_overview(summaries))


def _render_overview(summaries: Sequence[SweepSummary]) -> list[str]:
    if not summaries:
        return ["nothing has been submitted yet; start with `htsweep submit SWEEP SEEDS`"]
    states = [state for state in STATES if any(state in entry.counts for entry in summaries)]
    rows = [[name, sum(counts.values()), *(counts.get(state, "") for state in states)] for name, counts, _ in summaries]
    sweeps_by_note: dict[str, list[str]] = {}
    for entry in summaries:
        for note in entry.notes:
            sweeps_by_note.setdefault(note, []).append(entry.sweep)
    lines = terminal.format_table([["sweep", "runs", *states], *rows], 1)
    for note, names in sweeps_by_note.items():
        lines += terminal.format_note(f"{', '.join(names)}: {note}")
    return lines


def _render_status(status: Status, everything: bool = False) -> Iterator[str]:
    """Yield the lines of one sweep's status. `everything` lifts the limits on rows and failure groups."""
    time_left = eta.estimate_time_left(status.runs, status.progress)
    yield from terminal.wrap(headline(status) + (f", about {format_duration(time_left)} left" if time_left else ""))
    for note in filter(None, [*status.notes, *failures.follow_up_notes(status)]):
        yield from terminal.format_note(note)
    yield from render_stages(status)
    if status.search:
        from htsweep.cli import search_screen

        yield from ["", *search_screen.render_progress(status, status.search, everything)]
    if status.varying or any(report.latest for report in status.progress.values()):
        yield ""
        yield from _render_configurations(status, everything)
    if status.progress:
        yield from _progress_warnings(status)
    yield from _render_causes(status, everything)
    yield from _render_next_steps(status)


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
    rows = [[*map(parameters.format_value, key), *(tally[key][state] or "" for state in states)] for key in shown]
    rows.insert(0, [*status.varying, *states])
    if status.progress:
        progress_rows = _progress_columns(status, shown, keys)
        rows = [[*row, *cells] for row, cells in zip(rows, progress_rows)]
    yield from terminal.format_table(rows, len(status.varying))
    if len(shown) < len(tally):
        yield f"... and {plural(len(tally) - len(shown), 'more configuration')}; --all shows them"


def _progress_columns(status: Status, shown: Sequence[Hashable], keys: Mapping[Command, Hashable]) -> list[list[str]]:
    """Return the progress columns: a header, and a row for each configuration in `shown`.

    `keys` maps each command to its configuration.
    """
    metric_counts = Counter(report.latest["metric"] for report in status.progress.values() if report.latest)
    if not metric_counts:
        return [[] for _ in range(len(shown) + 1)]
    metric = max(metric_counts, key=metric_counts.__getitem__)
    groups: dict[Hashable, list[eta.RunProgress]] = {key: [] for key in shown}
    for run_status in status.runs:
        if (progress := status.progress.get(run_status.run.number)) and keys[run_status.run.command] in groups:
            groups[keys[run_status.run.command]].append(progress)
    axes = {report.latest["axis"] for report in status.progress.values() if report.latest}
    header = ["row" if axes == {"row"} else "step", terminal.clip(metric, _MAX_HEADING_WIDTH), "left"]
    rows = [header, *(_progress_cells(reports, metric) for reports in groups.values())]
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def _progress_cells(reports: list[eta.RunProgress], metric: str) -> list[str]:
    """Return the mean step, the mean value of the metric, and the ETA of the slowest run."""
    points = [report.latest for report in reports if report.latest and report.latest["metric"] == metric]
    if not points:
        return ["", "", ""]
    step = _abbreviate_number(statistics.fmean(point["step"] for point in points))
    totals = {report.total for report in reports if report.latest}
    if len(totals) == 1 and (total := totals.pop()):
        step += f"/{_abbreviate_number(total)}"
    values = [point["value"] for point in points if point["value"] is not None]
    value = f"{statistics.fmean(values):.4g}" if len(values) == len(points) else "NaN"
    etas = [report.seconds_left for report in reports if report.seconds_left is not None]
    return [step, value, format_duration(max(*etas, 1)) if etas else ""]


def _abbreviate_number(number: float) -> str:
    """Format a number briefly, such as 1.5M."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.3g}{letter}"
    return f"{number:.0f}"


def _progress_warnings(status: Status) -> Iterator[str]:
    """Yield the warnings about running runs that look wrong."""
    for runs, problem in eta.find_warnings(status.runs, status.progress):
        first, numbers = runs[0], [str(item.run.number) for item in runs]
        text = f"warning: run {first.run.number} ({status.label(first)}) {problem}"
        if others := numbers[1:]:
            text += f"; the same for {'run' if len(others) == 1 else 'runs'} {', '.join(others[:MAX_WARNED_RUNS])}"
        if rest := others[MAX_WARNED_RUNS:]:
            text += f" and {len(rest):,} more, which --json marks"
        yield ""
        yield from terminal.wrap(text)
        yield f"  next: htsweep logs {shlex.quote(status.sweep)} {first.run.number}"


def _render_causes(status: Status, everything: bool) -> Iterator[str]:
    groups = failures.group_by_cause(status) + failures.group_by_cause(status, "held")
    in_full = len(groups) if everything else MAX_CAUSES
    for group in groups[:in_full]:
        yield ""
        yield from _render_cause(status, group)
    if rest := groups[in_full:]:
        yield f"\n{plural(len(rest), 'more cause')}, which --all shows in full:"
        for group in rest[: 2 * MAX_CAUSES]:
            yield terminal.clip(f"  {len(group.runs):,} {group.runs[0].state}: {group.cause}", terminal.width())


def _render_cause(status: Status, group: failures.FailureGroup) -> Iterator[str]:
    """Yield one cause of failure, with an example run, the end of its log, and the next step."""
    first = group.runs[0]
    yield from terminal.wrap(f"{len(group.runs):,} {first.state}: {group.cause[:300]}")
    if group.shared:
        yield from terminal.wrap(f"in common: {', '.join(group.shared)}", "  ")
    example = f"run {first.run.number} ({status.label(first)})"
    if first.attempts > 1:
        example += f", after {first.attempts} attempts"
    if group.log:
        example += f", {status.store.project.display_path(group.log)}:"
    yield from terminal.wrap(example, "  ")
    if group.log:
        for line in failures.read_log_tail(group.log)[-LOG_LINES:]:
            yield "  | " + terminal.clip(line, terminal.width() - 4)
    if group.advice:
        yield from terminal.wrap(f"hint: {group.advice}", "  ")
    for index, command in enumerate(group.commands):
        yield ("        " if index else "  next: ") + command


def _render_next_steps(status: Status) -> Iterator[str]:
    """Yield the commands that would submit the new, cancelled and failed runs."""
    if unsubmitted := [item for item in status.unsubmitted if not item.is_blocked]:
        failed = sum(item.state == "failed" and item.run.number not in status.unplanned for item in status.runs)
        also = f", and the {failed:,} failed" if failed else ""
        runs = plural(len(unsubmitted), "new or cancelled run")
        yield f"\n`{status.resubmit_command}` submits the {runs}{also}"
    if any(item.state == "cancelled" and item.has_files for item in status.runs):
        resume_command = f"htsweep retry {shlex.quote(status.sweep)} --resume"
        yield f"`{resume_command}` continues the cancelled and failed runs from any saved files"
    unplanned = (item for item in status.runs if item.run.number in status.unplanned and not item.is_blocked)
    if any(item.run.command.inputs and item.state in ("new", "cancelled") for item in unplanned):
        yield "\n`submit` evaluates only sources that are done or active; `retry` failed ones"


def print_log(log: Path | str, lines: int | None) -> None:
    """Print a log, given as a file or as text, or only its last `lines` lines."""
    if isinstance(log, str):
        print(*log.splitlines()[-(lines or 0) :], sep="\n")
    elif lines:
        print(*failures.read_log_tail(log, 8192 + 1024 * lines)[-lines:], sep="\n")
    else:
        with log.open(encoding="utf-8", errors="replace") as stream:
            shutil.copyfileobj(stream, sys.stdout)

"""The notes under a table or figure: what was read, what was assumed and what was left out."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, RunResult, describe_runs, group_by
from htsweep.analysis.scores import POINTWISE_SCORES, has_trend
from htsweep.analysis.stats import samples
from htsweep.analysis.stats.estimates import ENOUGH_SEEDS, Stratum
from htsweep.metrics.curve import ROW, CurveSource
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.units import describe_stale, format_list, plural
from htsweep.worker.metrics import name_heuristics, paths
from htsweep.worker.metrics.name_heuristics import Direction

_MAX_LISTED = 3  # the most items or notes of one kind to list
_MAX_SPECIAL_NOTES = 10  # the most notes that are about only some of several metrics
ROWS_HINT = 'a setting such as `metric: {step: "row * eval_freq"}` turns rows into steps'
FEW_SEEDS_NOTE = (
    f"with fewer than {ENOUGH_SEEDS} seeds, an interval holds only if the scores are close to normally distributed"
)


def format_read_line(*parts: Dataset) -> str:
    """Return the "read:" line, with each metric's file, column, step axis and direction."""
    alike: dict[tuple[str, str], list[Dataset]] = defaultdict(list)
    for data in parts:
        axes = {source.axis for catalogue in data.catalogues for source in catalogue.chosen_sources}
        suffix = " before normalising" if data.scale and data.direction.lower else ""
        if axes or data.usage:
            alike[" ".join(sorted(axes)), f"{format_direction(data.direction)} is better{suffix}"].append(data)
    read = [f"{_describe_origin(group, bool(parts[1:]))}; {better}" for (_, better), group in alike.items()]
    return f"read: {'. '.join(read)}" if read else ""


def _describe_origin(group: Sequence[Dataset], by_name: bool) -> str:
    """Say where the metrics of these datasets are from. One metric alone is called by its column."""
    names = short_list([data.metric for data in group])
    if group[0].usage:
        return f"{names} as measured by htsweep, for each run's last attempt"
    sources = [catalogue.chosen_sources for data in group for catalogue in data.catalogues]
    read = []
    for file, column, axis in map(describe_sources, [set().union(*sources)] if by_name else sources):
        read.append(
            f"{names if by_name else column or 'the array'} in {file}, over {'its rows' if axis == ROW else axis}"
        )
    return "; ".join(read)


def join_notes(by_metric: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the notes of several metrics, each once. A note that is not about all of them names its metrics."""
    first, *others = by_metric.values()
    common = [note for note in first if all(note in own for own in others)]
    alike: dict[str, dict[str, str]] = defaultdict(dict)  # notes that differ only in the metric's name
    for name, own in by_metric.items():
        for note in (note for note in own if note not in common):
            alike[re.sub(rf"(?<![\w/.-]){re.escape(name)}(?![\w/-])", "value", note)][name] = note
    special = []
    for general, exact in alike.items():
        (name, note), *more = exact.items()
        special.append(f"{short_list(list(exact))}: {general}" if more or note == general else note)
    if rest := list(alike.values())[_MAX_SPECIAL_NOTES:]:
        names = short_list(list(dict.fromkeys(name for exact in rest for name in exact)))
        special[_MAX_SPECIAL_NOTES:] = [f"there are more notes on {names}; choose one with -m to see its notes"]
    return [*common, *special]


def format_seed_range(counts: Iterable[int], unit: str = "seed") -> str:
    """Return text such as "5 seeds" or "3 to 5 seeds"."""
    distinct = sorted(set(counts)) or [0]
    return f"{distinct[0]} to {distinct[-1]} {unit}s" if distinct[1:] else plural(distinct[0], unit)


def few_seeds_notes(strata: Iterable[Stratum]) -> Iterator[str]:
    counts = {len(stratum.values) for stratum in strata if not stratum.exact}
    if 1 in counts:
        yield "a configuration with a single seed has no interval"
    if any(1 < count < ENOUGH_SEEDS for count in counts):
        yield FEW_SEEDS_NOTE


def add_survivors(label: str, data: Dataset, runs: Iterable[RunResult]) -> str:
    """Return a label for a legend, followed by text such as "(5 of 10)" if some of its runs failed."""
    return f"{label} ({survivors})" if (survivors := data.format_survivors(runs)) else label


def short_list(items: Sequence[str]) -> str:
    return format_list(items, _MAX_LISTED)


def describe_sources(sources: Iterable[CurveSource]) -> tuple[str, str, str]:
    """Return the file pattern, the column and the step axis that one metric has across its runs."""
    files, columns, axes = zip(*(source[:3] for source in set(sources)))
    return paths.common_pattern(sorted(files)), min(columns), " or ".join(sorted(set(axes)))


def format_direction(direction: Direction) -> str:
    return f"{'lower' if direction.lower else 'higher'}{'' if direction.sure else ' (assumed)'}"


def collect_notes(
    data: Dataset, of_curves: bool = False, unfinished: Collection[RunResult] = (), penalized: bool = False
) -> list[str]:
    """Return all notes for a table or figure of the dataset.

    `of_curves` is true if curves are shown instead of scores. `unfinished` runs are shown beside the others.
    `penalized` is true if the numbers count a failed run as its task's worst score instead of leaving it out.
    """
    used = data.curves if of_curves else data.scores
    notes = [_left_out_note(data, {*used, *unfinished, *(data.failed if penalized else ())})]
    notes += [None if of_curves else _failures_note(data, penalized), *_unfinished_notes(unfinished, of_curves)]
    notes += [*_repeat_notes(data), *(() if of_curves else _selected_step_notes(data))]
    notes += [_nan_note(data) if of_curves else _direction_note(data), *_uneven_end_notes(data, of_curves)]
    notes += _row_notes(data, of_curves)
    notes += [
        data.scale and data.scale.describe(of_curves).replace("any step", f"any {data.step_word}"),
        *data.selection_notes,
        *_baseline_notes(data),
    ]
    notes += [*_sequential_notes(data), *author_notes(data), *_version_notes(data)]
    return [note for note in notes if note]


def author_notes(data: Dataset) -> list[str]:
    """Return the notes on stale runs and on how files were read. They are for a paper's author, not its readers."""
    notes = list(data.stale_notes)
    if stale := [run.stale for run in data.runs if run.stale and run.done]:
        notes.append(describe_stale(stale))
    notes += [*_mixed_source_notes(data), *_reader_notes(data), *_episode_notes(data)]
    notes += [f"skipped in {reason}" for reason in data.skipped[:_MAX_LISTED]]
    if len(data.skipped) > _MAX_LISTED:
        notes.append("more was skipped; `table --metrics` lists it all")
    return notes


def _row_notes(data: Dataset, of_curves: bool) -> Iterator[str]:
    """Yield a note if runs that may log at different rates are lined up by their rows."""
    by_row = [run for run, at in data.metric_locations.items() if at.source.axis == ROW and not at.source.single]
    if not any(not data.metric_setting(run).step for run in by_row):
        return
    if (SWEEP in data.varying) if of_curves else (data.varying and data.scoring.kind == "at"):
        yield f"runs are compared row by row, which is fair only if they log equally often; {ROWS_HINT}"


def _sequential_notes(data: Dataset) -> Iterator[str]:
    if any(run.is_sequential for run in data.runs):
        caveat = "its verdicts are corrected for that, but intervals are not"
        yield f"seeds were added until a sequential test decided; {caveat}"


def _baseline_notes(data: Dataset) -> Iterator[str]:
    files = {run.sweep: run.facts["file"] for run in data.runs if run.is_baseline}
    for file in dict.fromkeys(files.values()):
        yield f"{short_list([method for method in files if files[method] == file])}: as given in {file}"


def _left_out_note(data: Dataset, used: Container[RunResult]) -> str | None:
    unused = [run for run in data.runs if run not in used and run not in data.baseline_scores]
    return f"left out of {plural(len(data.runs), 'run')}: {_count_reasons(data, unused)}" if unused else None


def _count_reasons(data: Dataset, unused: Iterable[RunResult]) -> str:
    reasons: dict[str, list[RunResult]] = defaultdict(list)
    for run in unused:
        reasons[_why_unused(data, run)].append(run)
    parts = []
    for reason, runs in reasons.items():
        numbers = ", ".join(run.name.removeprefix("run ") for run in runs)
        parts.append(f"{len(runs):,} {reason}" + (f" (run {numbers})" if len(runs) <= _MAX_LISTED else ""))
    return ", ".join(parts)


def _failures_note(data: Dataset, penalized: bool) -> str | None:
    if not data.failed:
        return None
    if not penalized:
        return "(N of M): a mean of the N done runs; rankings and tests give failed runs their task's worst score"
    failed = filter(data.failed.__contains__, data.runs)
    return f"counted as their task's worst score: {_count_reasons(data, failed)}; (N of M) says how many runs survived"


def _repeat_notes(data: Dataset) -> Iterator[str]:
    configurations = group_by(data.runs, data.varying)
    if data.repeats:
        name, *others = data.repeats
        repeat_values = {
            key: {run.params.get(name) for run in runs if run in data.scores or run in data.failed}
            for key, runs in configurations.items()
        }
        count, averaged = max(map(len, repeat_values.values())), " and ".join(["seeds", *others])
        yield f"{name} is a repeat: {averaged} are averaged within each, and its {count:,} values are the sample"
        if fewer := [key for key, values in repeat_values.items() if 0 < len(values) < count]:
            titles = short_list([data.format_title(data.varying, key) for key in fewer])
            yield f"{titles}: fewer values of {name}; rankings and tests correct for that, but means do not"
    seedless = [
        data.format_title(data.varying, key)
        for key, runs in configurations.items()
        if runs[0] in data.identical_runs or (data.repeats and samples.seed_has_no_effect(data, runs))
    ]
    if seedless:
        where = "" if len(seedless) == len(configurations) else f" on {short_list(seedless)}"
        yield f"the seed had no effect{where}: runs that differ only in it are identical, and give no interval"


def _selected_step_notes(data: Dataset) -> Iterator[str]:
    step = data.step_word
    if data.windows and data.scoring.kind in POINTWISE_SCORES:
        yield f"the score is the mean of the last {max(data.windows.values())} episodes up to that {step}"
    diverged = [run for run, (_, values) in data.curves.items() if not np.isfinite(values[-1])]
    if late := [run for run in diverged if run in data.scores]:
        yield f"{plural(len(late), 'run')} diverged after the {step} that is scored, such as {late[0].name}"
    if data.scoring.kind != "best" or data.usage or not data.can_select:
        return
    if all(len(steps) == 1 for steps, _ in data.curves.values()):
        yield f"{data.metric} was logged only once, so no {step} is chosen"
    elif data.selection_dataset is not data:
        yield f"each run's {data.metric} is read at the {step} of its best {data.selection_dataset.metric}"
    elif name_heuristics.guess_role(data.metric) == name_heuristics.TEST:
        yield f"each run's {step} is chosen by {data.metric} itself, which is optimistic; see --select-by"


def _unfinished_notes(runs: Collection[RunResult], of_curves: bool) -> Iterator[str]:
    if not runs:
        return
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(run.state for run in runs).items())
    if of_curves:
        yield f"unfinished runs ({counts}) are drawn one by one, dash-dotted, and count in no mean"
    else:
        yield f"unfinished runs ({counts}) are under `latest`, and count in no score"
    if of_curves and any(run.reported_curves for run in runs):
        yield "a curve that was reported from a running job is thinned"
    if estimated := [run for run in runs if any(curve["estimated"] for curve in run.reported_curves or ())]:
        yield f"steps that are counts of rows or episodes are estimates in the report of {describe_runs(estimated)}"


def _why_unused(data: Dataset, run: RunResult) -> str:
    if run.is_included and run not in data.unfinished_curves:
        return f"{run.state} without {data.metric} so far" + (" in its report" if run.reported_curves else "")
    if not run.done:
        return "whose training failed" if run.is_placeholder else run.state
    if run in data.curves and not data.scoring.applies_to(data.curves[run]):
        miss = "end before" if data.curves[run][0][-1] < data.scoring.amount else "start after"
        return f"that {miss} that {data.step_word}"
    if run in data.curves:
        return "with NaN or infinite values"
    return f"without {data.metric}" + (f" over {step}" if (step := data.metric_setting(run).step) else "")


def _direction_note(data: Dataset) -> str | None:
    if data.direction.sure:
        return None
    way = "lower" if data.lower_is_better else "higher"
    return f"a {way} {data.metric} is assumed to be better; pass --goal max or --goal min"


def _nan_note(data: Dataset) -> str | None:
    with_nan = [run for run, (_, values) in data.curves.items() if not np.isfinite(values).all()]
    if not with_nan:
        return None
    return (
        f"NaN or infinite values of {plural(len(with_nan), 'run')} count as the last value before them, "
        "or, once a run has diverged, as its task's worst final value if that is worse"
    )


def _uneven_end_notes(data: Dataset, of_curves: bool) -> Iterator[str]:
    """Yield notes on runs that end at different steps.

    Configurations are compared with each other only for scores, since a plot of curves shows where each one ends.
    """
    ends = {} if data.usage else {run: float(steps[-1]) for run, (steps, _) in data.curves.items()}
    if data.scoring.kind == "at" and not of_curves:
        yield from _early_end_notes(data, ends)
        return
    longest = [max(runs, key=ends.__getitem__) for runs in group_by(ends, data.varying).values()]
    if uneven := _describe_uneven_ends(group_by(ends, data.varying).values(), ends):
        count = plural(len(uneven), "configuration")
        yield f"the seeds of {count} end at different {data.step_word}s, such as {uneven[0]}"
    if not of_curves and (uneven := _describe_uneven_ends(group_by(longest, data.task_params).values(), ends)):
        where = f" on {plural(len(uneven), 'task')}" if len(group_by(longest, data.task_params)) > 1 else ""
        remedy = "use --score at:STEP" if data.step_word == "step" else ROWS_HINT
        yield f"shorter runs are compared with longer ones{where}, such as {uneven[0]} {data.step_word}s; {remedy}"


def _early_end_notes(data: Dataset, ends: dict[RunResult, float]) -> Iterator[str]:
    near = [run for run, end in ends.items() if run in data.scores and end < 0.99 * data.scoring.amount]
    if near:
        yield f"the last point of {describe_runs(near)} counts, as no further one was due before that {data.step_word}"
    if near or any(run not in data.scores and end < data.scoring.amount for run, end in ends.items()):
        yield f"all runs reach {data.step_word} {min(ends.values()):,.12g}"


def _describe_uneven_ends(groups: Iterable[list[RunResult]], ends: dict[RunResult, float]) -> list[str]:
    """Describe the first and last end of each group whose runs end at different steps, the widest gap first."""
    spans = [(min(map(ends.__getitem__, runs)), max(map(ends.__getitem__, runs))) for runs in groups]
    uneven = [(first, last) for first, last in spans if last - first > 0.02 * abs(last)]
    return [f"{first:,.12g} and {last:,.12g}" for first, last in sorted(uneven, key=lambda span: span[0] - span[1])]


def _mixed_source_notes(data: Dataset) -> Iterator[str]:
    """Yield notes if the runs differ in their step axis or kind of file, which are guessed for each run."""
    for catalogue in data.catalogues:
        sources = catalogue.chosen_sources
        if len(axes := sorted({source.axis for source in sources if not source.single})) > 1:
            yield f"the runs' steps are not the same thing: {', '.join(axes)}; choose one with --step"
        kinds = {item.role in name_heuristics.HELD_OUT and item.role: item.file for item in sorted(sources)}
        if len(files := sorted(kinds.values())) > 1:
            yield f"some runs' {catalogue.chosen} is from {files[0]}, and others' from {files[1]}"


def _episode_notes(data: Dataset) -> Iterator[str]:
    """Yield notes if rows may be the episodes or examples of one evaluation instead of a learning curve."""
    if data.episodic_runs:
        axis = data.metric_locations[data.episodic_runs[0]].source.axis
        yield f"{data.metric} has no trend and is averaged as episodes of one evaluation; --step {axis} keeps the curve"
        return
    by_row = [run for run, (source, _) in data.metric_locations.items() if source.axis == ROW and not source.single]
    without_steps = [run for run in by_row if not data.metric_setting(run).step and run in data.scores]
    if without_steps and not has_trend([data.logged_curves[run][1] for run in without_steps]):
        yield f"{data.metric} has no steps and no trend; if rows are episodes, --score auc is near their mean"


def _reader_notes(data: Dataset) -> Iterator[str]:
    by_note: dict[str, list[RunResult]] = defaultdict(list)
    for run, location in data.metric_locations.items():
        for note in location.source.notes:
            by_note[note].append(run)
    for note, runs in by_note.items():
        files = paths.common_pattern(data.metric_locations[run].source.file for run in runs)
        yield f"{files} of {describe_runs(runs)}: {note}"


def _version_notes(data: Dataset) -> Iterator[str]:
    if VERSION_PARAMETER in data.never_pooled:
        versioned = [run for run in data.runs if run.version_differences]
        codes = short_list(list(dict.fromkeys(run.params[VERSION_PARAMETER] for run in versioned)))
        differing = short_list(versioned[0].version_differences)
        yield f"the versions {codes} differ in {differing}, and are never averaged together"

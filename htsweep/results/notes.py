"""The notes under a table or figure: what was read, what was assumed and what was left out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence

import numpy as np

from htsweep.names import CODE
from htsweep.results import paths, samples
from htsweep.results.curves import ROW, has_a_trend
from htsweep.results.dataset import Dataset
from htsweep.results.metrics import Source
from htsweep.results.runs import Record, group, which
from htsweep.results.statistics import ENOUGH_SEEDS, Stratum
from htsweep.units import describe_stale, listed, plural
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.vocabulary import Direction, words

_SHOWN = 3  # the most items or notes of one kind to list
FEW_SEEDS = (
    f"with fewer than {ENOUGH_SEEDS} seeds, an interval holds only if the scores are close to normally distributed"
)


def reading(data: Dataset) -> str:
    """Return the "read:" line, with the metric's file, column, step axis and direction."""
    read = []
    for catalogue in data.catalogues:
        file, column, axis = described(location.source for location in catalogue.of(catalogue.chosen).values())
        read.append(f"{column or 'the array'} in {file}, over {'its rows' if axis == ROW else axis}")
    suffix = " before normalising" if data.scale and data.direction.lower else ""
    return f"read: {'; '.join(read)}; {better(data.direction)} is better{suffix}" if read else ""


def seeds(counts: Iterable[int], unit: str = "seed") -> str:
    """Return text such as "5 seeds" or "3 to 5 seeds"."""
    distinct = sorted(set(counts)) or [0]
    return f"{distinct[0]} to {distinct[-1]} {unit}s" if distinct[1:] else plural(distinct[0], unit)


def few_seeds(strata: Iterable[Stratum]) -> Iterator[str]:
    counts = {len(stratum.values) for stratum in strata if not stratum.exact}
    if 1 in counts:
        yield "a configuration with a single seed has no interval"
    if any(1 < count < ENOUGH_SEEDS for count in counts):
        yield FEW_SEEDS


def with_survivors(label: str, data: Dataset, runs: Iterable[Record]) -> str:
    """Return a label for a legend, followed by text such as "(5 of 10)" if some of its runs failed."""
    return f"{label} ({survivors})" if (survivors := data.survivors(runs)) else label


def listing(items: Sequence[str]) -> str:
    return listed(items, _SHOWN)


def described(sources: Iterable[Source]) -> tuple[str, str, str]:
    """Return the file pattern, the column and the step axis that one metric has across its runs."""
    files, columns, axes = zip(*(source[:3] for source in set(sources)))
    return paths.pattern(sorted(files)), min(columns), " or ".join(sorted(set(axes)))


def better(direction: Direction) -> str:
    return f"{'lower' if direction.lower else 'higher'}{'' if direction.sure else ' (assumed)'}"


def of(
    data: Dataset,
    of_curves: bool = False,
    unfinished: Collection[Record] = (),
    penalized: bool = False,
) -> list[str]:
    """Return all notes for a table or figure of the dataset.

    `of_curves` is true if curves are shown instead of scores. `unfinished` runs are shown beside the others.
    `penalized` is true if the numbers count a failed run as its task's worst score instead of leaving it out.
    """
    used = data.curves if of_curves else data.scores
    notes = [_left_out(data, {*used, *unfinished, *(data.failed if penalized else ())})]
    notes += [None if of_curves else _failures(data, penalized), *_unfinished(unfinished, of_curves)]
    notes += [*_repeats(data), *(() if of_curves else _selected_step(data))]
    notes += [_holes(data) if of_curves else _assumed(data), *_uneven_ends(data, of_curves)]
    notes += [data.scale and data.scale.described(of_curves), *data.remarks, *_published(data)]
    notes += [_sequential(data), *doubts(data)]
    notes += _versions(data)
    return [note for note in notes if note]


def doubts(data: Dataset) -> list[str]:
    """Return the notes on stale runs and on how files were read. They are for a paper's author, not its readers."""
    notes = [*data.hidden, *_stale(data), *_rivals(data), *_disagreements(data), *_decided(data), *_episodes(data)]
    notes += [f"skipped in {reason}" for reason in data.skipped[:_SHOWN]]
    if len(data.skipped) > _SHOWN:
        notes.append("more was skipped; `table --metrics` lists it all")
    return notes


def _sequential(data: Dataset) -> str | None:
    if not any(run.sequential for run in data.records):
        return None
    return (
        "seeds were added until a sequential test decided; its verdicts are corrected for that, but intervals are not"
    )


def _published(data: Dataset) -> Iterator[str]:
    files = {run.sweep: run.facts["file"] for run in data.records if run.published}
    for file in dict.fromkeys(files.values()):
        yield f"{listing([method for method in files if files[method] == file])}: as given in {file}"


def _left_out(data: Dataset, used: Container[Record]) -> str | None:
    unused = [run for run in data.records if run not in used and run not in data.given_scores]
    return f"left out of {plural(len(data.records), 'run')}: {_reasons(data, unused)}" if unused else None


def _reasons(data: Dataset, unused: Iterable[Record]) -> str:
    reasons: dict[str, list[Record]] = defaultdict(list)
    for run in unused:
        reasons[_why_unused(data, run)].append(run)
    parts = []
    for reason, runs in reasons.items():
        numbers = f" (run {', '.join(run.name.removeprefix('run ') for run in runs)})" if len(runs) <= _SHOWN else ""
        parts.append(f"{len(runs):,} {reason}{numbers}")
    return ", ".join(parts)


def _failures(data: Dataset, penalized: bool) -> str | None:
    if not data.failed:
        return None
    if not penalized:
        return "(N of M): a mean of the N surviving runs; rankings and tests give the others their task's worst score"
    failed = filter(data.failed.__contains__, data.records)
    return f"counted as their task's worst score: {_reasons(data, failed)}; (N of M) says how many runs survived"


def _repeats(data: Dataset) -> Iterator[str]:
    configurations = group(data.records, data.varying)
    if data.repeats:
        name, *others = data.repeats
        repeat_values = {
            key: {run.params.get(name) for run in runs if run in data.scores or run in data.failed}
            for key, runs in configurations.items()
        }
        count, averaged = max(map(len, repeat_values.values())), " and ".join(["seeds", *others])
        yield f"{name} is a repeat: {averaged} are averaged within each, and its {count:,} values are the sample"
        if fewer := [
            data.called(data.varying, key) for key, values in repeat_values.items() if 0 < len(values) < count
        ]:
            yield f"{listing(fewer)}: fewer values of {name}; rankings and tests correct for that, but means do not"
    seedless = [
        data.called(data.varying, key)
        for key, runs in configurations.items()
        if runs[0] in data.ignoring_seeds or (data.repeats and samples.ignores_seed(data, runs))
    ]
    if seedless:
        where = "" if len(seedless) == len(configurations) else f" on {listing(seedless)}"
        yield f"the seed had no effect{where}: runs that differ only in it are identical, and give no interval"


def _selected_step(data: Dataset) -> Iterator[str]:
    diverged = [run for run, (_, values) in data.curves.items() if not np.isfinite(values[-1])]
    if late := [run for run in diverged if run in data.scores]:
        yield f"{plural(len(late), 'run')} diverged after the step that is scored, such as {late[0].name}"
    if data.scoring.kind != "best" or not data.can_choose:
        return
    if all(len(steps) == 1 for steps, _ in data.curves.values()):
        yield f"{data.metric} was logged only once, so no step is chosen"
    elif data.selector is not data:
        yield f"each run's {data.metric} is read at the step of its best {data.selector.metric}"
    elif vocabulary.is_test(data.metric):
        yield f"each run's step is chosen by {data.metric} itself, which is optimistic; see --select-by"


def _unfinished(runs: Collection[Record], of_curves: bool) -> Iterator[str]:
    if not runs:
        return
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(run.state for run in runs).items())
    treatment = (
        "drawn one by one, dash-dotted, and count in no mean" if of_curves else "under `latest`, and count in no score"
    )
    yield f"unfinished runs ({counts}) are {treatment}"
    if of_curves and any(run.reported for run in runs):
        yield "a curve that was reported from a running job is thinned"
    if estimated := [run for run in runs if any(curve["estimated"] for curve in run.reported or ())]:
        yield f"steps that are counts of rows or episodes are estimates in the report of {which(estimated)}"


def _why_unused(data: Dataset, run: Record) -> str:
    if run.included and run not in data.unfinished:
        return f"{run.state} without {data.metric} so far" + (" in its report" if run.reported else "")
    if not run.done:
        return "whose training failed" if run.is_placeholder else run.state
    if run in data.curves and not data.scoring.fits(data.curves[run]):
        return f"that {'end before' if data.curves[run][0][-1] < data.scoring.amount else 'start after'} that step"
    if run in data.curves:
        return "with NaN or infinite values"
    return f"without {data.metric}" + (f" over {run.wanted.step}" if run.wanted.step else "")


def _assumed(data: Dataset) -> str | None:
    if data.direction.sure:
        return None
    way = "lower" if data.lower else "higher"
    return f"a {way} {data.metric} is assumed to be better; pass --goal max or --goal min"


def _holes(data: Dataset) -> str | None:
    with_nan = [run for run, (_, values) in data.curves.items() if not np.isfinite(values).all()]
    if not with_nan:
        return None
    return (
        f"NaN or infinite values of {plural(len(with_nan), 'run')} count as the last value before them, "
        "or, once a run has diverged, as its task's worst final value if that is worse"
    )


def _uneven_ends(data: Dataset, of_curves: bool) -> Iterator[str]:
    """Yield notes on runs that end at different steps.

    Configurations are compared with each other only for scores, since a plot of curves shows where each one ends.
    """
    ends = {run: float(steps[-1]) for run, (steps, _) in data.curves.items()}
    if data.scoring.kind == "at" and not of_curves:
        yield from _short_of_the_step(data, ends)
        return
    longest = [max(runs, key=ends.__getitem__) for runs in group(ends, data.varying).values()]
    if uneven := _uneven(group(ends, data.varying).values(), ends):
        yield f"the seeds of {plural(len(uneven), 'configuration')} end at different steps, such as {uneven[0]}"
    if not of_curves and (uneven := _uneven(group(longest, data.tasks).values(), ends)):
        where = f" on {plural(len(uneven), 'task')}" if len(group(longest, data.tasks)) > 1 else ""
        yield f"shorter runs are compared with longer ones{where}, such as {uneven[0]} steps; use --score at:STEP"


def _short_of_the_step(data: Dataset, ends: dict[Record, float]) -> Iterator[str]:
    near = [run for run, end in ends.items() if run in data.scores and end < 0.99 * data.scoring.amount]
    if near:
        yield f"the last point of {which(near)} counts, as no further one was due before that step"
    if near or any(run not in data.scores and end < data.scoring.amount for run, end in ends.items()):
        yield f"all runs reach step {min(ends.values()):,.12g}"


def _uneven(groups: Iterable[list[Record]], ends: dict[Record, float]) -> list[str]:
    """Describe the first and last end of each group whose runs end at different steps, the widest gap first."""
    spans = [(min(map(ends.__getitem__, runs)), max(map(ends.__getitem__, runs))) for runs in groups]
    uneven = [(first, last) for first, last in spans if last - first > 0.02 * abs(last)]
    return [f"{first:,.12g} and {last:,.12g}" for first, last in sorted(uneven, key=lambda span: span[0] - span[1])]


def _rivals(data: Dataset) -> Iterator[str]:
    for catalogue in data.catalogues:
        if others := catalogue.rivals:
            yield f"{catalogue.chosen} is a guess, as there is also {listing(others)}; choose one with -m"


def _disagreements(data: Dataset) -> Iterator[str]:
    """Yield notes if the runs differ in their step axis or kind of file, which are guessed for each run."""
    for catalogue in data.catalogues:
        sources = {location.source for location in catalogue.of(catalogue.chosen).values()}
        if len(axes := sorted({source.axis for source in sources if not source.single})) > 1:
            yield f"the runs' steps are not the same thing: {', '.join(axes)}; choose one with --step"
        kinds = {(source.role == "evaluation", "test" in words(source.file)): source.file for source in sorted(sources)}
        if len(files := sorted(kinds.values())) > 1:
            yield f"some runs' {catalogue.chosen} is from {files[0]}, and others' from {files[1]}"


def _episodes(data: Dataset) -> Iterator[str]:
    """Yield notes if rows may be the episodes or examples of one evaluation instead of a learning curve."""
    if data.episodic:
        axis = data.found[data.episodic[0]].source.axis
        yield f"{data.metric} has no trend and is averaged as episodes of one evaluation; --step {axis} keeps the curve"
    sources = {run: location.source for run, location in data.found.items() if not run.wanted.step}
    without_steps = [
        run for run, source in sources.items() if source.axis == ROW and not source.single and run in data.scores
    ]
    if without_steps and not has_a_trend([data.logged[run][1] for run in without_steps]):
        yield f"{data.metric} has no steps and no trend; if rows are episodes, --score auc is near their mean"


def _decided(data: Dataset) -> Iterator[str]:
    by_note: dict[str, list[Record]] = defaultdict(list)
    for run, location in data.found.items():
        for note in location.source.notes:
            by_note[note].append(run)
    for note, runs in by_note.items():
        files = paths.pattern(data.found[run].source.file for run in runs)
        yield f"{files} of {which(runs)}: {note}"


def _stale(data: Dataset) -> Iterator[str]:
    if stale := [run.stale for run in data.records if run.stale and run.done]:
        yield describe_stale(stale)


def _versions(data: Dataset) -> Iterator[str]:
    if CODE in data.apart:
        codes = listing(list(dict.fromkeys(run.params[CODE] for run in data.records if run.differing)))
        differing = listing(next(run.differing for run in data.records if run.differing))
        yield f"the versions {codes} differ in {differing}, and are never averaged together"

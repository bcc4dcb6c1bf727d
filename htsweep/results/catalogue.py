"""The metrics that some runs have, and which of them is meant."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from htsweep.config.metric import Metric
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import bar
from htsweep.results import naming, paths
from htsweep.results.curves import ROW, Array, agree
from htsweep.results.metrics import Source
from htsweep.results.runs import Record, which
from htsweep.worker import patterns
from htsweep.worker.metrics import ranking, vocabulary
from htsweep.worker.metrics.vocabulary import is_called


class Found(NamedTuple):
    """A metric in one run."""

    source: Source
    index: int  # type: ignore[assignment]  # among the run's curves


class Catalogue:
    """Of runs of whose metric the user has said the same."""

    def __init__(self, title: str, records: Sequence[Record], wanted: Metric) -> None:
        self.title, self.wanted = title, wanted
        self.sweeps = len({record.sweep for record in records})
        sources: dict[Record, list[Source]] = {}
        once: dict[Any, Any] = {}  # what many runs have alike is held once
        skipped: dict[str, list[Record]] = defaultdict(list)
        for record in bar(records, what="reading results"):
            found = record.metrics(wanted)
            own = [once.setdefault(source, source) for source in found.sources]
            sources[record] = once.setdefault(tuple(own), own)
            for reason in dict.fromkeys(found.skipped):
                skipped[re.sub(r"^[^:]*/", "", reason)].append(record)
        self.skipped = [f"{which(runs)}: {reason}" for reason, runs in skipped.items()]
        self.metrics = dict(sorted(_by_name(sources).items(), key=lambda item: -len(item[1])))

    def source(self, name: str) -> Source:
        """As the first run that has it read it."""
        return next(iter(self.metrics[name].values())).source

    def direction(self, name: str) -> vocabulary.Direction:
        if self.wanted.goal and self.wanted.name and not self.fault and name == self.chosen:
            return vocabulary.Direction(self.wanted.goal == "min", sure=True)
        return vocabulary.direction(ranking.meaning(*self.source(name)[:2]))

    def of(self, name: str) -> dict[Record, Found]:
        """The runs that have a metric; if it is the chosen one, as the user said that it is to be read."""
        found = self.metrics[name]
        if name != self.chosen:
            return found
        return {record: one for record, one in found.items() if one.source.in_file and one.source.over_step}

    def among(self, others: Sequence[Record]) -> dict[Record, Found]:
        """The chosen metric in runs that had no say in the choice. It may have another name among them."""
        own = self.of(self.chosen)
        if not own or own.keys() >= set(others):
            return {record: own[record] for record in others if record in own}
        sample = next(iter(own))
        together = Catalogue(self.title, list(dict.fromkeys([sample, *others])), self.wanted).metrics.values()
        found = next(runs for runs in together if runs.get(sample) == own[sample])
        axes = {one.source.axis for one in own.values()}
        return {
            record: found[record] for record in others if record in found and _is_like(found[record], own[sample], axes)
        }

    @cached_property
    def fault(self) -> HtsweepError | None:
        """Why no metric can be chosen, if so."""
        try:
            self.source(self.chosen)
        except HtsweepError as problem:
            return problem
        return None

    @cached_property
    def chosen(self) -> str:
        if not self.metrics:
            hint = "docs/metrics.md lists the files that are read; `metric:` in htsweep.yaml can read what a run prints"
            if self.wanted.name:
                hint += ", but a pattern there serves only the metric that it names"
            problem = f"no metrics were found in {self.title}"
            if not self.wanted.pattern:
                raise HtsweepError("; ".join([problem, *self.skipped[:2]]), hint)
        in_file = [name for name, found in self.metrics.items() if any(one.source.in_file for one in found.values())]
        if not in_file:
            raise self._nothing_in_file()
        meant = self.called(self.wanted.name, in_file) if self.wanted.name else in_file
        if not meant:
            problem = "; ".join([f"there is no metric {self.wanted.name!r} in {self.title}", *self.skipped[:2]])
            raise self._error(problem, suggest(self.wanted.name, in_file))
        stepped = self._with_the_step(meant)
        chosen = self._default(stepped)
        if self.wanted.name and self._differing(chosen, stepped):
            raise self._error(f"there are several metrics {self.wanted.name!r}", f"choose from: {', '.join(stepped)}")
        return chosen

    @cached_property
    def for_choosing(self) -> Metric | None:
        """The metric that may choose configurations and steps. A test metric may only if the user has named it."""
        if self.wanted.name or self.wanted.file or not self._is_test(self.chosen):
            return self.wanted
        held_out = [name for name in self.metrics if self.source(name).role == "evaluation" and not self._is_test(name)]
        scores = [name for name in held_out if ranking.may_be_a_score(self._rank(name, len(self.metrics[self.chosen])))]
        return replace(self.wanted, name=self._default(scores), goal="") if scores else None

    @cached_property
    def _shared_depth(self) -> int:
        """How many folders at the start of the path are the same for every log."""
        return len(paths.shared_start([self.source(name).file.split("/")[:-1] for name in self.metrics]))

    def _is_test(self, name: str) -> bool:
        """Whether this is a test metric. A folder that holds all the logs is ignored, even if it is called `test`."""
        source = self.source(name)
        path = "/".join([*source.file.split("/")[self._shared_depth :], name])
        return source.role == "evaluation" and vocabulary.is_test(path)

    def _with_the_step(self, meant: list[str]) -> list[str]:
        """A step may choose among the files that have a column, but never another column."""
        if not self.wanted.step:
            return meant
        default = self._default(meant)
        if not self.wanted.name:
            column = self.source(default).column
            alike = (default, *self._alike(default))
            meant = [name for name in alike if name in meant and self.source(name).column == column]
        if not (stepped := list(filter(self._has_the_step, meant))):
            raise self._no_such_step(default)
        return stepped

    def _has_the_step(self, name: str) -> bool:
        return any(one.source.over_step for one in self.metrics[name].values())

    def _error(self, problem: str, hint: str) -> HtsweepError:
        return HtsweepError(self.wanted.place + problem, hint)

    def _nothing_in_file(self) -> HtsweepError:
        if self.wanted.pattern:
            problem = f"the pattern finds no number in the {self.wanted.file or 'stdout or stderr'} of any run"
            hint = "try it on a line of `htsweep logs`; in YAML, put it in single quotes"
        else:
            problem = f"no run of {self.title} has metrics in a file like {self.wanted.file!r}"
            hint = suggest(self.wanted.file, {self.source(name).file for name in self.metrics})
        return self._error("; ".join([problem, *self.skipped[:2]]), hint)

    def _no_such_step(self, name: str) -> HtsweepError:
        source, step = self.source(name), self.wanted.step
        problem = f"{source.file} has no column {step!r} that rises like a step, beside {source.column}"
        if others := list(filter(self._has_the_step, self.metrics)):
            return self._error(problem, f"{name} runs over {source.axis}; -m {self._default(others)} runs over {step}")
        beside = {self.source(other).column for other in self.metrics if self.source(other).file == source.file}
        return self._error(problem, suggest(step, {source.axis, ROW, *beside} - {step, source.column}))

    def called(self, wanted: str, names: Collection[str]) -> list[str]:
        """By its name; else by its column; else by the end of its name; else with words of its file's path in front."""

        def by_path(name: str) -> bool:
            column = self.source(name).column or ranking.stem(self.source(name).file)
            front = vocabulary.words(wanted[: -len(column)])
            return is_called(wanted, column) and set(front) <= set(vocabulary.words(self.source(name).file))

        if wanted in names:
            return [wanted]
        by_column = [name for name in names if self.source(name).column == wanted]
        by_ending = [name for name in names if is_called(name, wanted)]
        return by_column if len(by_column) == 1 else by_ending or by_column or list(filter(by_path, names))

    def _default(self, names: list[str]) -> str:
        """Of files that rank the same and differ in a number, such as a checkpoint's, the last."""
        most = max(len(self.metrics[name]) for name in names)
        ranks = {name: self._rank(name, most) for name in names}
        # What a run downloaded must not outrank the score that it put in results/.
        deliberate = [
            name for name in names if ranking.may_be_a_score(ranks[name]) and not self._is_outside_results(name)
        ]
        if deliberate and any(map(self._is_outside_results, names)):
            ranks = {name: ranks[name] for name in deliberate}
        best = min(ranks, key=ranks.__getitem__)
        tied = [name for name in self._alike(best) if ranks.get(name) == ranks[best] and "[" not in name]
        return max([best, *(name for name in tied if _unnumbered(name) == _unnumbered(best))], key=paths.naturally)

    def _is_outside_results(self, name: str) -> bool:
        record, found = next(iter(self.metrics[name].items()))
        return bool(patterns.verdict([f"./{top}" for top in record.outside_results], found.source.file))

    def _rank(self, name: str, most: int) -> ranking.Rank:
        found, source = self.metrics[name], self.source(name)
        rank = ranking.rank(name, source.file, source.column, source.role, source.axis, source.single)
        sweeps = len({record.sweep for record in found})
        return rank._replace(sweeps_without_it=self.sweeps - sweeps, is_rare=2 * len(found) < most)

    @cached_property
    def rivals(self) -> list[str]:
        """The metrics that could as well be meant, and have other values."""
        wanted, chosen = self.wanted, self.chosen
        if wanted.file or wanted.pattern:
            return []
        if wanted.name:
            return self._differing(chosen, [name for name in self._of_its_role(chosen) if is_called(name, wanted.name)])
        return self._differing(chosen, self._alike(chosen))

    def _differing(self, name: str, others: list[str]) -> list[str]:
        """Those that are no copy of it. A copy has its role, and its values or its last one in each run with both."""
        own = self.metrics[name]
        candidates = set(others).intersection(self._of_its_role(name))
        copies = {other for other in candidates if not own.keys().isdisjoint(self.metrics[other])}
        for record in own:
            if beside := [other for other in copies if record in self.metrics[other]]:
                values, *others_values = self._values(record, [name, *beside])
                copies -= {other for other, held in zip(beside, others_values) if not _repeats(held, values)}
        return [other for other in others if other != name and other not in copies]

    def _values(self, record: Record, names: list[str]) -> list[Array]:
        metrics = record.metrics(self.wanted)
        return [metrics.curve(self.metrics[name][record].index)[1] for name in names]

    def _of_its_role(self, name: str) -> list[str]:
        role = self.source(name).role
        return [
            other for other in self.metrics if other != name and self.source(other).role == role and "=" not in other
        ]

    def _alike(self, name: str) -> list[str]:
        """The other metrics with its role that a guess cannot tell from it: in another file, list or fold, say."""

        def column(one: str) -> str:
            return ranking.NUMBERED_PART.sub("[]", self.source(one).column)

        own = column(name)
        others = self._of_its_role(name) if own else []
        return [other for other in others if is_called(column(other), own) or is_called(own, column(other))]


def _is_like(found: Found, sample: Found, axes: Collection[str]) -> bool:
    """A young run may so far have the column only in its training's file, or over another step."""
    is_on_an_axis = any(is_called(found.source.axis, axis) or is_called(axis, found.source.axis) for axis in axes)
    return is_on_an_axis and (found.source.role == "evaluation") == (sample.source.role == "evaluation")


def _repeats(copy: Array, values: Array) -> bool:
    return agree(copy, values) or agree(copy, values[-1:])


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _by_name(sources: dict[Record, list[Source]]) -> dict[str, dict[Record, Found]]:
    distinct = {id(own): own for own in sources.values()}
    columns: dict[int, dict[str, list[int]]] = {key: defaultdict(list) for key in distinct}
    layouts: dict[str, Counter[naming.Files]] = defaultdict(Counter)
    for key, own in distinct.items():
        for index, source in enumerate(own):
            columns[key][source.column].append(index)
        for column, indexes in columns[key].items():
            layouts[column][tuple(own[index].file for index in indexes)] += 1
    names = {column: naming.names(column, files) for column, files in layouts.items()}
    named: dict[int, dict[str, Found]] = {key: {} for key in distinct}
    for key, own in distinct.items():
        for column, indexes in columns.pop(key).items():
            for name, index in zip(names[column][tuple(own[index].file for index in indexes)], indexes):
                while name in named[key]:  # eval/return may be a column in one file, and the return of eval.csv
                    name = f"{own[index].file}/{name}"
                named[key][name] = Found(own[index], index)
    metrics: dict[str, dict[Record, Found]] = defaultdict(dict)
    for record, own in sources.items():
        for name, found in named[id(own)].items():
            metrics[name][record] = found
    return metrics

"""The metrics that some runs have, and which of them is meant."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from htsweep.config.metric import Metric
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import bar
from htsweep.results import naming, paths, vocabulary
from htsweep.results.columns import is_called
from htsweep.results.curves import agree
from htsweep.results.metrics import Source
from htsweep.results.runs import Record, which

# The likeliest default first, by whether it is an evaluation's and by its kind. In RL, `val_loss` is the critic's.
_PREFERRED = (
    (True, ("return", "merit")),
    (False, ("return",)),
    (True, ("loss",)),
    (True, ("",)),
    (False, ("merit",)),
    (False, ("loss",)),
    (False, ("",)),
)
_SAYS_NOTHING = {"", "value", "values", "mean", "avg", "average"}


class Found(NamedTuple):
    """A metric in one run."""

    source: Source
    index: int  # type: ignore[assignment]  # among the run's curves


class Catalogue:
    """Of runs that are done, and of whose metric the user has said the same."""

    def __init__(self, title: str, records: Sequence[Record], wanted: Metric) -> None:
        self.title, self.wanted = title, wanted
        sources: dict[Record, list[Source]] = {}
        once: dict[Any, Any] = {}  # what many runs have alike is held once
        skipped: dict[str, list[Record]] = defaultdict(list)
        for record in bar(records, what="reading results"):
            found = record.metrics()
            own = [once.setdefault(source, source) for source in found.sources]
            sources[record] = once.setdefault(tuple(own), own)
            for reason in dict.fromkeys(found.skipped):
                skipped[re.sub(r"^[^:]*/", "", reason)].append(record)
        self.skipped = [f"{which(runs)}: {reason}" for reason, runs in skipped.items()]
        self.metrics = dict(sorted(_by_name(sources).items(), key=lambda item: -len(item[1])))

    def source(self, name: str) -> Source:
        """As the first run that has it read it."""
        return next(iter(self.metrics[name].values())).source

    def meaning(self, name: str) -> str:
        """The name to judge a metric by: its column's, unless that is as empty as `mean`."""
        source = self.source(name)
        if re.split(r"[/.]", source.column)[-1].lower() in _SAYS_NOTHING and not vocabulary.kind(source.column):
            return f"{source.file.rpartition('/')[2].rpartition('.')[0]} {source.column}"
        return source.column

    def direction(self, name: str) -> vocabulary.Direction:
        if self.wanted.goal and name == self.chosen:
            return vocabulary.Direction(self.wanted.goal == "min", sure=True)
        return vocabulary.direction(self.meaning(name))

    def of(self, name: str) -> dict[Record, Found]:
        """The runs that have a metric; if it is the chosen one, as the user said that it is to be read."""
        found = self.metrics[name]
        if name != self.chosen:
            return found
        return {record: one for record, one in found.items() if one.source.in_file and one.source.over_step}

    @cached_property
    def chosen(self) -> str:
        if not self.metrics:
            hint = "docs/results.md lists the files that are read; `metric:` in htsweep.yaml can read what a run prints"
            problem = f"no metrics were found in {self.title}"
            if not self.wanted.pattern:
                raise HtsweepError("; ".join([problem, *self.skipped[:2]]), hint)
        in_file = [name for name, found in self.metrics.items() if any(one.source.in_file for one in found.values())]
        if not in_file:
            raise self._nothing_in_file()
        meant = self._called(in_file) if self.wanted.name else in_file
        stepped = [name for name in meant if any(one.source.over_step for one in self.metrics[name].values())]
        if not stepped:
            raise self._no_such_step(meant)
        if self.wanted.name and len(stepped) > 1:
            raise self._error(f"there are several metrics {self.wanted.name!r}", f"choose from: {', '.join(stepped)}")
        return self._default(stepped)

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

    def _no_such_step(self, names: list[str]) -> HtsweepError:
        source = self.source(self._default(names))
        beside = {self.source(name).column for name in self.metrics if self.source(name).file == source.file}
        problem = f"{source.file} has no column {self.wanted.step!r} that rises like a step, beside {source.column}"
        return self._error(problem, suggest(self.wanted.step, {source.axis, "row", *beside} - {self.wanted.step}))

    def _called(self, names: list[str]) -> list[str]:
        """By its name; else by the end of it; else by its column, with any words of its file's path in front."""
        wanted = self.wanted.name
        front, _, _ = wanted.rpartition("/")

        def by_path(name: str) -> bool:
            source = self.source(name)
            column = source.column or source.file.rpartition("/")[2].rpartition(".")[0]
            before = wanted[: -len(column)] if is_called(wanted, column) else None
            return (
                bool(front) and before is not None and {*vocabulary.words(before)} <= {*vocabulary.words(source.file)}
            )

        tests = (wanted.__eq__, lambda name: self.source(name).column == wanted, lambda name: is_called(name, wanted))
        for test in (*tests, by_path):
            if called := list(filter(test, names)):
                return called
        problem = "; ".join([f"there is no metric {wanted!r} in {self.title}", *self.skipped[:2]])
        raise self._error(problem, suggest(wanted, names))

    def _default(self, names: list[str]) -> str:
        """Of metrics that rank the same and differ in a number, such as a checkpoint's, the last."""
        most = max(len(self.metrics[name]) for name in names)
        ranks = {name: self._rank(name, most) for name in names}
        best = min(names, key=ranks.__getitem__)
        numbered = [name for name in self._alike(best) if ranks.get(name) == ranks[best]]
        return max([best, *(name for name in numbered if _unnumbered(name) == _unnumbered(best))], key=paths.naturally)

    def _rank(self, name: str, most: int) -> tuple[int, ...]:
        found, source = self.metrics[name], self.source(name)
        kind, evaluation = vocabulary.kind(self.meaning(name)), source.role == "evaluation"
        preferred = [evaluation == wanted and kind in kinds for wanted, kinds in _PREFERRED]
        overall = re.search(r"aggregate|overall", name)
        return (
            kind == "bookkeeping",
            -len({record.sweep for record in found}),
            2 * len(found) < most,
            [*preferred, True].index(True),
            name.startswith("node_"),
            source.column != "return",
            not overall,
            not (kind == "return" or overall or vocabulary.role(source.column)),
            "=" in name,  # a part of another metric
            source.single,
        )

    def rivals(self) -> list[str]:
        """The metrics that are like the chosen one, but for their values. One run is enough to tell."""
        record, own = next(iter(self.metrics[self.chosen].items()))
        metrics = record.metrics()

        def is_a_copy(name: str) -> bool:
            other = self.metrics[name].get(record)
            return other is not None and agree(metrics.curve(other.index)[1], metrics.curve(own.index)[1])

        return [name for name in self._alike(self.chosen) if not is_a_copy(name)]

    def _alike(self, name: str) -> list[str]:
        """The other metrics with its column and its role, which a guess has no ground to tell from it."""
        source = self.source(name)
        others = (other for other in self.metrics if other != name and self.source(other).role == source.role)
        return [other for other in others if self.source(other).column == source.column and source.column]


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

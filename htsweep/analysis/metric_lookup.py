"""Find the metrics that a user's words refer to: names, lists with commas, globs, and measures of resource use."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Union

from htsweep.analysis.metric_selection import FoundMetrics, MetricCatalogue, find_metrics
from htsweep.analysis.run_result import RunResult
from htsweep.config.analysis_settings import Metric
from htsweep.model.errors import HtsweepError, suggest
from htsweep.worker.metrics import paths

# What htsweep measures of each run, by the names that `runs()` and `htsweep usage` have.
USAGE_NAMES = ("seconds", "used_memory_gb", "used_disk_gb", "cpu_hours", "gpu_hours")
USAGE_PREFIX = "usage/"  # names a measure even if the runs log a metric of the same name
# A typed name, an entry of a `metric` setting, or several names of which each sweep has one.
Wanted = Union[str, Metric, tuple[str, ...]]


def measure_usage(run: RunResult, name: str) -> float | None:
    """Return one of `USAGE_NAMES` for a run's last attempt, or None if htsweep has no record of it."""
    if not name.endswith("_hours"):
        return run.facts.get(name)
    if (seconds := run.facts.get("seconds")) is None or not (run.batch and run.command):
        return None
    count = run.command.resources.gpus if name == "gpu_hours" else run.command.resources.cpus
    return float(seconds * run.batch.settings.nodes * count / 3600)


def runs_with_metrics(runs: Sequence[RunResult]) -> list[RunResult]:
    """Return the runs that decide which metrics there are. Unfinished runs do so only while no run is done."""
    done = [run for run in runs if run.done and (run.tarball or run.files is not None)]
    return done or [run for run in runs if run.is_included]


def reading_of(setting: Metric) -> Metric:
    """Return the part of a setting that changes how files are read."""
    return Metric(setting.name if setting.pattern else "", setting.file, setting.step, pattern=setting.pattern)


@dataclass
class MetricLookup:
    """The catalogues of one command. All its datasets share them, so that more metrics do not mean more reading."""

    step: str = ""  # from --step
    _catalogues: dict[Any, MetricCatalogue] = field(default_factory=dict)
    _found: dict[Any, FoundMetrics] = field(default_factory=dict)

    def catalogue(self, title: str, runs: Sequence[RunResult], setting: Metric) -> MetricCatalogue:
        key, reading = (title, setting, *runs), (reading_of(setting), *runs)
        if key not in self._catalogues:
            if reading not in self._found:
                self._found[reading] = find_metrics(runs, setting)
            self._catalogues[key] = MetricCatalogue(title, self._found[reading], setting)
        return self._catalogues[key]

    def find_setting(self, wanted: Wanted, sweep: Sequence[RunResult]) -> Metric:
        """Return the setting by which one sweep's runs have a metric. "" stands for the sweep's main metric.

        A name gets the goal and pattern of the sweep's own setting only if that setting is for the same metric.
        """
        first, runs = sweep[0], runs_with_metrics(sweep)
        own = first.metric_setting
        if isinstance(wanted, Metric):
            return wanted if wanted in own.listed else self.find_setting(wanted.name, sweep)
        if isinstance(wanted, tuple):
            return self.find_setting((self.find_logged(wanted, sweep) or wanted)[0], sweep)
        if not wanted:
            if "," not in own.name or own.pattern or not runs:
                return own
            return replace(own, name=split_names(own.name, [self.catalogue(first.sweep, runs, own)])[0])
        known = [*own.listed, first.select_by, first.tuned_by]
        if named := [setting for setting in known if setting.name == wanted]:
            return named[0]
        return self._find_by_reading(wanted, first, runs)

    def find_logged(self, names: Iterable[str], sweep: Sequence[RunResult]) -> list[str]:
        """Return those of the names that are metrics of one sweep."""
        title, runs = sweep[0].sweep, runs_with_metrics(sweep)
        settings = {name: self.find_setting(name, sweep) for name in names if runs}
        return [name for name, setting in settings.items() if not self.catalogue(title, runs, setting).error]

    def _find_by_reading(self, wanted: str, first: RunResult, runs: Sequence[RunResult]) -> Metric:
        """Return the setting for a name that no setting has literally, by looking at what each setting reads."""
        folder, name = paths.split_segment_folder(wanted)
        plain = Metric(name, file=folder, step=self.step)
        stated = [
            item for item in first.metric_setting.listed if runs and replace(item, name="") != Metric(step=self.step)
        ]
        for setting in stated:
            if matched := _match_setting(wanted, self.catalogue(first.sweep, runs, setting)):
                return matched
        for setting in stated:  # a step without a name is for all metrics, and a file's name may be an unusual one
            other = replace(setting, name=wanted, goal="", place="")
            is_for_all = setting.step and not (setting.name or setting.file)
            is_needed = setting.file and not setting.pattern and self.catalogue(first.sweep, runs, plain).error
            if (is_for_all or is_needed) and not self.catalogue(first.sweep, runs, other).error:
                return other
        return plain


def _match_setting(typed: str, catalogue: MetricCatalogue) -> Metric | None:
    """Return the catalogue's setting if it is for the typed metric. If it is for several, it gets that name."""
    setting, matches = catalogue.setting, catalogue.match_name(typed, catalogue.metrics)
    if len(matches) != 1:
        return None
    if not catalogue.error:
        return setting if matches == [catalogue.chosen] else None
    if setting.name:
        names = [name for word in split_names(setting.name, [catalogue]) for name in _match_word(word, [catalogue])]
    else:
        names = find_candidates(catalogue)
    return replace(setting, name=matches[0]) if matches[0] in names else None


def find_candidates(catalogue: MetricCatalogue) -> list[str]:
    """Return the metrics that could be the main one. A sweep that has none of them adds its own."""
    try:
        names = list(catalogue.candidates)
    except HtsweepError:
        return []
    if catalogue.setting.name:
        return names
    covered = {run.sweep for name in names for run in catalogue.metrics[name]}
    for sweep in dict.fromkeys(run.sweep for by_run in catalogue.metrics.values() for run in by_run):
        if sweep not in covered:
            own = {
                name: of_sweep
                for name, by_run in catalogue.metrics.items()
                if (of_sweep := {run: curve for run, curve in by_run.items() if run.sweep == sweep})
            }
            found = FoundMetrics(own, catalogue.skipped, catalogue.decided_by)
            names += find_candidates(MetricCatalogue(catalogue.title, found, catalogue.setting))
    return list(dict.fromkeys(names))


def is_plain_name(word: str) -> bool:
    return not re.search(r"[,*?]", word)


def is_logged(name: str, catalogues: Iterable[MetricCatalogue]) -> bool:
    return any(catalogue.match_name(name, catalogue.metrics) for catalogue in catalogues)


def split_names(text: str, catalogues: Sequence[MetricCatalogue]) -> list[str]:
    """Split text at the commas that are not part of a metric's name, as the one in `acc,none` is."""
    parts, words = text.split(","), []
    while parts:
        joined = (count for count in range(len(parts), 1, -1) if _match_word(",".join(parts[:count]), catalogues))
        count = next(joined, 1)
        words.append(",".join(parts[:count]).strip())
        del parts[:count]
    return list(filter(None, words)) or [text]


def expand_glob(word: str, catalogues: Sequence[MetricCatalogue], title: str) -> list[str]:
    """Return the names that a glob matches. Any other word stands for itself."""
    if not re.search(r"[*?]", word) or not catalogues:
        return [word]
    if not (names := _match_word(word, catalogues)):
        known = {name for catalogue in catalogues for name in catalogue.metrics}
        raise HtsweepError(f"no metric of {title} matches {word!r}", suggest(word, known))
    return names


def _match_word(word: str, catalogues: Sequence[MetricCatalogue]) -> list[str]:
    """Return the metrics that a word names, or else matches as a glob. Brackets are plain, as in `score[0]`."""
    named = [name for catalogue in catalogues for name in catalogue.match_name(word.strip(), catalogue.metrics)]
    # A name also matches by the words of its file's path, which would ignore commas and stars.
    named = [name for name in named if all(name.count(sign) >= word.count(sign) for sign in ",*?")]
    if named or not re.search(r"[*?]", word):
        return list(dict.fromkeys(named))
    known = dict.fromkeys(name for catalogue in catalogues for name in catalogue.metrics)
    known |= dict.fromkeys(USAGE_PREFIX + name for name in USAGE_NAMES if word.startswith(USAGE_PREFIX))
    escaped = [re.escape(part).replace(r"\?", ".") for part in re.split(r"\*+", word.strip())]
    pattern = ".*".join(escaped)
    whole = [name for name in known if re.fullmatch(pattern, name, re.IGNORECASE)]
    return whole or [name for name in known if re.fullmatch(f".*[/.]{pattern}", name, re.IGNORECASE)]

"""Decide which metrics a command shows: those of -m, else those of the `metric` setting, else all of a tie."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from htsweep.analysis import metric_lookup
from htsweep.analysis.dataset import Dataset, ShownMetrics
from htsweep.analysis.metric_lookup import USAGE_NAMES, Wanted
from htsweep.analysis.run_result import SWEEP
from htsweep.config.analysis_settings import Metric
from htsweep.model.errors import HtsweepError, closest_match
from htsweep.model.units import format_list
from htsweep.util.console import log
from htsweep.worker.metrics import name_heuristics

_USAGE_WORDS = {"time": "seconds", "runtime": "seconds", "duration": "seconds", "memory": "used_memory_gb"}


def choose_metrics(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Return the dataset of the first metric to show. Its `by_metric` has the datasets of all."""
    groups = [names for word in typed or _configured(data) for names in _expand(data, word, bool(typed))]
    wanted = list(dict.fromkeys(name for names in groups for name in names))
    for name in wanted:
        _suggest_usage(data, name)
    first = data.for_metric(wanted[0])
    if not wanted[1:]:
        return replace(first, shares_goal=False)
    tie = data.make_tie(list(map(str, groups[0]))) if groups[0][1:] else None
    if tie and typed:  # -m goes before any `metric` setting
        tie.hint = f"pass --select-by {shlex.quote(tie.names[0])}"
    is_guessed = not typed and bool(data.tied_metrics)
    first = replace(first, shown=ShownMetrics(wanted, tie, is_guessed))
    if (
        is_guessed
        and tie
        and data.scoring.kind == "best"
        and name_heuristics.TEST in map(name_heuristics.guess_role, tie.names)
    ):
        require_selector(first)  # a test metric chooses its own step only if the user names it
    return first


def choose_one_metric(data: Dataset, typed: Sequence[str], feature: str) -> Dataset:
    """Return the dataset of the main metric, for a feature that cannot have several. Raise if none is the main one."""
    data = choose_metrics(data, typed)
    if not data.shown:
        return data
    if typed and len(names := list(data.by_metric())) > 1:
        problem = f"{feature} takes one metric, and -m names {len(names)}: {format_list(names, 5)}"
        raise HtsweepError(problem, f"choose one, as in -m {names[0]}")
    if data.shown.tie:
        raise data.shown.tie
    return replace(data, shown=None, shares_goal=False)


def require_selector(data: Dataset) -> None:
    """Raise the tie, if there is one and no other metric is named to select by."""
    own = [run for run in data.runs if not run.is_baseline]
    if data.shown and data.shown.tie and not all(run.select_by.name or run.tuned_by.name for run in own):
        raise data.shown.tie


def explain_tie(data: Dataset) -> None:
    """Say how to name the main metric. This is advice for the author, so no table, figure or report holds it."""
    if data.shown and data.shown.is_guessed and data.shown.tie:
        log.info(f"the main metric is not known, so several are shown; {data.shown.tie.hint}")


def _configured(data: Dataset) -> list[str | Metric]:
    """Return the entries of the sweeps' `metric` settings. "" stands for each sweep's own first entry."""
    settings = list({run.sweep: run.metric_setting for run in data.runs if not run.is_baseline}.values())
    names = [setting.name for setting in settings if setting.name]
    words = [setting.name for setting in settings if not setting.pattern]
    is_special = any(not metric_lookup.is_plain_name(word) or data.find_usage(word) for word in words)
    others = [other if other.file or other.pattern else other.name for setting in settings for other in setting.others]
    return [*(names if is_special else [""]), *others]


def _expand(data: Dataset, word: str | Metric, is_typed: bool) -> list[list[Wanted]]:
    """Return the metrics of each part of a word. A glob or a tie has several, of which none comes first."""
    if not word:
        return [[*data.tied_metrics] or [""]]
    name = word.name if isinstance(word, Metric) else word
    if metric_lookup.is_plain_name(name) or (isinstance(word, Metric) and word.pattern):
        return [[word]]
    catalogues = data.listed_catalogues
    parts = metric_lookup.split_names(name, catalogues)
    if is_typed and _are_alternatives(data, parts):
        return [[tuple(parts)]]
    return [[*metric_lookup.expand_glob(part, catalogues, data.title)] for part in parts]


def _are_alternatives(data: Dataset, names: list[str]) -> bool:
    """Return whether the names stand for one metric: each is in some sweep, and no sweep has two of them."""
    if not names[1:] or SWEEP not in data.param_names or any(re.search(r"[*?]", name) for name in names):
        return False
    logged = data.logged_by_sweep(names)
    directions = {direction.lower for direction in map(name_heuristics.guess_direction, names) if direction.sure}
    return {tuple(own) for own in logged} == {(name,) for name in names} and len(directions) < 2


def _suggest_usage(data: Dataset, name: Wanted) -> None:
    """Raise an error with a hint if a name is no metric, and is closest to a measure of resource use."""
    if not (name and isinstance(name, str)):
        return
    word = name.removeprefix(metric_lookup.USAGE_PREFIX)
    if word in USAGE_NAMES or not closest_match(word, [*USAGE_NAMES, *_USAGE_WORDS]):
        return
    other = data.for_metric(name)
    logged = [known for catalogue in other.catalogues for known in catalogue.metrics]
    match = closest_match(word, [*logged, *USAGE_NAMES, *_USAGE_WORDS])
    if other.catalogues and match and match not in logged and not metric_lookup.is_logged(name, other.catalogues):
        hint = f"did you mean {_USAGE_WORDS.get(match, match)!r}?"
        raise HtsweepError(f"there is no metric {name!r} in {data.title}", hint)

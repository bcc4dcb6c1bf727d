"""Turn the configurations that a library stored into the parameters and the seed of each run.

A stored configuration also says where a run wrote its files, when it started and what it was called. If those
counted as parameters, no two seeds would be averaged.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from htsweep.datasets.folders.found_run import FoundRun
from htsweep.datasets.folders.path_pattern import SEED, TIMESTAMP
from htsweep.model import parameters

# These expressions match names in the spelling of `parameters.normalize_name`.
_SEED_NAME = re.compile(r"(.*[./])?(?!n-|num-)([^./]*seed|random-state)")
_RUN_NAME = re.compile(
    r"(.*[./-])?((run|job|trial|wandb|task-array|array-task)-?(id|index|name)|uuid|pid|port|host(name)?"
    r"|(out|log|save|work)?(dir|directory|folder|dirpath)|(out|output|log|save|results?)-?(path|file))"
    r"|(wandb|logger|mlflow|slurm)[./-](.*[./-])?(id|name|version)|id"
)
# The output of another run, with that run's timestamp or seed, can be the very thing that is compared.
_INPUT = re.compile(
    r"(?<![a-z])(load|resume|restore|pretrain|init|data)|(ckpt|checkpoint|model|weights)(-?(path|file))?$"
)
_TIME = re.compile(rf"{TIMESTAMP}(?<!00:00:00)|(?<![\d.])1[4-9]\d{{8}}(?<!0000)(\.\d+)?(?!\d)")


def take_seeds(runs: Sequence[FoundRun]) -> dict[FoundRun, int | None]:
    """Remove each run's seed from its parameters, and return it. A seed of null or -1 asks for a random one."""
    names = [name for name in _all_names(runs) if _SEED_NAME.fullmatch(parameters.normalize_name(name))]
    counts = {name: len({run.params.get(name) for run in runs if _is_seed(run.params.get(name))}) for name in names}
    names.sort(key=lambda name: (name != SEED, not re.search(r"(^|[./])seed$", name), -counts[name]))
    seeds: dict[FoundRun, int | None] = {}
    for run in runs:
        name = next((name for name in names if _is_seed(run.params.get(name)) or _is_random(run, name)), SEED)
        seed = run.params.pop(name, None)
        seeds[run] = seed if _is_seed(seed) else None
        run.params.pop(SEED, None)
    for name in names:  # such as eval_seed = seed + 100
        pairs = {(seeds[run], run.params[name]) for run in runs if name in run.params}
        if 1 < len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}) and not _is_placeholder(runs, name):
            _remove(runs, name)
    return seeds


def _is_seed(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_random(run: FoundRun, name: str) -> bool:
    """Return whether a run's main seed was left to chance. A fixed `data_seed` then is not its seed."""
    return name == SEED and name in run.params and not str(run.params[name]).startswith("${")


def drop_implied(runs: Sequence[FoundRun]) -> None:
    """Remove what only follows from Hydra's config groups, so that model=vit is one column instead of twenty."""
    groups = {name for run in runs for name in run.groups}
    differing = parameters.find_differing([run.params for run in runs]) if groups else []
    for name in differing:
        for group in (group for group in groups if group in differing and name not in groups):
            pairs = {(run.params.get(group), run.params.get(name)) for run in runs}
            if len(pairs) == len(dict(pairs)) and not any(name in (*run.overridden, *run.placeholders) for run in runs):
                _remove(runs, name)
                break
    if len({run.params.get("program") for run in runs}) == 1:  # as in a sweep, it is a parameter only if it differs
        _remove(runs, "program")


def drop_run_names(seeds: Mapping[FoundRun, int | None]) -> list[str]:
    """Remove the parameters that only name a run, and return their names. When in doubt, a parameter stays.

    A run's seed, ID and start time in a value become `*`. So does a whole value that still differs in every run, if it
    is called like an ID or an output folder. The parameter goes if what is left follows from the other parameters.
    """
    runs, dropped = list(seeds), []
    doubtful: dict[str, dict[FoundRun, Any]] = {}
    own = parameters.find_differing([run.params for run in runs])
    stored = [name for name in parameters.find_differing([run.names for run in runs]) if name not in _all_names(runs)]
    for name in [*own, *stored]:
        if _is_placeholder(runs, name) or _INPUT.search(parameters.normalize_name(name)):
            continue
        values = {run: value for run in runs if (value := run.params.get(name, run.names.get(name))) is not None}
        spelling = parameters.normalize_name(name)
        is_label = bool(_RUN_NAME.fullmatch(spelling))
        masked = _mask(values, seeds, is_name=is_label and spelling.endswith("name"))
        if is_label and _all_differ(masked):
            masked = dict.fromkeys(masked, "*")
        if masked != values or name in stored:
            doubtful[name] = masked
            _remove(runs, name)
    for name, masked in doubtful.items():
        if not _keep_if_needed(name, masked, masked if name in stored else runs) and name in own:
            dropped.append(name)
    return dropped


def _keep_if_needed(name: str, values: Mapping[FoundRun, Any], runs: Iterable[FoundRun]) -> bool:
    """Set a parameter if it differs between runs that agree in all others, and return whether it does."""
    rows = {(frozenset(run.params.items()), values.get(run)) for run in runs}
    if len(rows) == len(dict(rows)):
        return False
    for run, value in values.items():
        run.params[name] = value
    return True


def _mask(values: Mapping[FoundRun, Any], seeds: Mapping[FoundRun, int | None], is_name: bool) -> dict[FoundRun, Any]:
    """Replace the time and the run's ID by `*`, and the seed if every value has it.

    A time that many runs share may tell launches apart, and stays. In a run's name, it is only that of parallel starts.
    """
    unshared = list(Counter(values.values()).values()).count(1)
    has_own_times = is_name or 2 * unshared > max(len(values), 2)
    if has_own_times:
        values = {run: "*" if _TIME.fullmatch(str(value)) else value for run, value in values.items()}
    texts = {run: value for run, value in values.items() if isinstance(value, str)}
    if has_own_times:
        texts = {run: _TIME.sub("*", text.replace(run.own_id or "*", "*")) for run, text in texts.items()}
    seedless = {
        run: re.subn(rf"(.*)(?<!\d)(?<!\d\.)(?<!-v)0*{seeds[run]}(?!\.?\d)", r"\1*", text, count=1)
        for run, text in texts.items()
    }
    if len({seeds[run] for run in texts} - {None}) > 1 and all(count for _, count in seedless.values()):
        texts = {run: text for run, (text, _) in seedless.items()}
    return {**values, **texts}


def _all_differ(values: Mapping[FoundRun, Any]) -> bool:
    return 1 < len(values) == len(set(values.values()))


def _is_placeholder(runs: Iterable[FoundRun], name: str) -> bool:
    return any(name in run.placeholders for run in runs)


def _all_names(runs: Iterable[FoundRun]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.params))


def _remove(runs: Iterable[FoundRun], name: str) -> None:
    for run in runs:
        run.params.pop(name, None)

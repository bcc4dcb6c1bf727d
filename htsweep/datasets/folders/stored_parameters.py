"""Turn the configurations that a library stored into the parameters and the seed of each run.

A stored configuration also says where a run wrote its files, when it started and what it was called. If those
counted as parameters, no two seeds would be averaged.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from htsweep.datasets.folders.found_run import FoundRun
from htsweep.datasets.folders.path_pattern import SEED, TIMESTAMP
from htsweep.model import parameters

# These expressions match names in the spelling of `parameters.normalize_name`.
_SEED_NAME = re.compile(r"(.*[./])?(?!n-|num-)([^./]*seed|random-state)")
_BOOKKEEPING = re.compile(
    r"""(.*[./])?(
        (.*-)?((run|job|task-array|array-task|wandb|process|worker)-?(id|idx|index|num|number)|uuid|timestamp)
      | (trial|rep|repeat|repetition|replicate)-(id|idx|index|number) | pid
      | (gpu|device|cuda)-(id|idx|index) | cuda-visible-devices | (local|global|node)-rank | host(name)?
      | (.*-)?port | master-addr | dist-url | (launch|creation)-time | created-at
    ) | (wandb|logger|mlflow|slurm)[./-](.*[./-])?id""",
    re.X,
)
_COUNTER = re.compile(r"run|trial|rep|repetition|replicate|gpu|device|(exp-|experiment-)?id")  # if it is an integer
_OUTPUT = re.compile(
    r"""(.*[./-])?(
        (out(put)?|log(ging)?|save|work(ing)?|run|result|exp(eriment)?|root|tb|tensorboard|wandb|te?mp|cache|video
        )s?-?(dir(ectory)?|path|folder|file|root|prefix)
      | (checkpoint|ckpt)s?-?(dir|folder) | dirpath | tensorboard-log | run-?name | job-?name
    ) | (wandb|logger)[./-](.*[./-])?(name|dir|version) | (exp-|experiment-)?id | date""",
    re.X,
)
# The output of another run, with that run's timestamp or seed, can be the very thing that is compared.
_INPUT = re.compile(
    r"(?<![a-z])(load|resume|restore|pretrain|init|data)|(ckpt|checkpoint|model|weights)(-?(path|file))?$"
)
_LAUNCH = re.compile(r"20\d\d-[01]\d-[0-3]\d|\b(multirun|outputs)\b")  # says only when or how runs were launched
_UNIX_TIME = re.compile(r"(?<![\d.])1[4-9]\d{8}(?<!0000)(\.\d+)?(?!\d)")
_UNIQUE_TEXT = re.compile(
    rf"{TIMESTAMP}(?<!00:00:00)|{_UNIX_TIME.pattern}"
    r"|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])|(?<![a-z])(run|trial|job|version)[-_]?\d+"
)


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
        if 1 < len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}):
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
            if len(pairs) == len(dict(pairs)) and not any(name in run.overridden for run in runs):
                _remove(runs, name)
                break
    if len({run.params.get("program") for run in runs}) == 1:  # as in a sweep, it is a parameter only if it differs
        _remove(runs, "program")


def drop_run_names(seeds: Mapping[FoundRun, int | None]) -> list[str]:
    """Remove the parameters that only tell one run from another, and return their names.

    That a parameter differs in every run is not enough, since a random search gives every run its own values.
    """
    runs, dropped = list(seeds), []
    labels: dict[str, dict[FoundRun, Any]] = {}
    for name in parameters.find_differing([run.params for run in runs]):
        values = {run: run.params[name] for run in runs if name in run.params}
        kind = _classify(name, [value for value in values.values() if value is not None])
        if kind == "label":
            labels[name] = values
        elif kind == "input" or (kind == "other" and _mask_parameter(name, values, seeds)):
            continue
        _remove(runs, name)
        dropped.append(name)
    labels |= {name: values for name, values in _stored_names(runs).items() if name not in labels}
    restored = [name for name, values in labels.items() if _restore_label(name, values, seeds)]
    return [name for name in dropped if name not in restored]


def _stored_names(runs: Sequence[FoundRun]) -> dict[str, dict[FoundRun, Any]]:
    """Return each run's value of the names that the library stored, unless a parameter is called the same."""
    taken = _all_names(runs)
    names = dict.fromkeys(name for run in runs for name in run.names if name not in taken)
    return {name: {run: run.names[name] for run in runs if name in run.names} for name in names}


def _classify(name: str, values: Sequence[Any]) -> Literal["bookkeeping", "input", "label", "other"]:
    name = parameters.normalize_name(name)
    are_integers = all(type(value) is int for value in values)
    if _BOOKKEEPING.fullmatch(name) or (are_integers and _COUNTER.fullmatch(name)):
        return "bookkeeping"
    if _INPUT.search(name):
        return "input"
    if not all(isinstance(value, str) for value in values):
        are_times = all(_UNIX_TIME.fullmatch(str(value)) for value in values)
        return "bookkeeping" if are_times else "other"
    is_output = _OUTPUT.fullmatch(name) or (name in ("out", "output") and all("/" in value for value in values))
    return "label" if is_output else "other"


def _mask_parameter(name: str, values: dict[FoundRun, Any], seeds: Mapping[FoundRun, int | None]) -> bool:
    """Mask what is each run's own in a parameter's values. Return whether the parameter still says anything."""
    counts = [len(shared) for shared in _seeds_by_value(values, seeds)]
    masked = _mask(values, seeds) if counts.count(1) > len(counts) / 2 else dict(values)  # seeds share real values
    masked |= {run: "cuda" for run, value in values.items() if re.fullmatch(r"cuda:\d+", str(value))}
    for run, value in masked.items():
        run.params[name] = value
    return masked == values or _separates(masked, dict.fromkeys(seeds), name)


def _restore_label(name: str, values: Mapping[FoundRun, Any], seeds: Mapping[FoundRun, int | None]) -> bool:
    """Keep a name such as "ppo_seed*" as a parameter, if it is all that tells sets of seeds apart."""
    values = {run: _LAUNCH.sub("*", value) for run, value in _mask(values, seeds).items() if isinstance(value, str)}
    if not (all(len(shared) > 1 for shared in _seeds_by_value(values, seeds)) and _separates(values, seeds, name)):
        return False
    for run, value in values.items():
        run.params[name] = value
    return True


def _separates(values: Mapping[FoundRun, Any], seeds: Mapping[FoundRun, int | None], name: str) -> bool:
    """Return whether the values differ between runs that have the same seed and the same other parameters."""
    keys = {run: (seeds[run], frozenset(item for item in run.params.items() if item[0] != name)) for run in values}
    return len({(keys[run], value) for run, value in values.items()}) > len(set(keys.values()))


def _seeds_by_value(values: Mapping[FoundRun, Any], seeds: Mapping[FoundRun, int | None]) -> Iterable[set[object]]:
    shared: dict[Any, set[object]] = defaultdict(set)
    for run, value in values.items():
        shared[value].add(run if seeds[run] is None else seeds[run])
    return shared.values()


def _mask(values: Mapping[FoundRun, Any], seeds: Mapping[FoundRun, int | None]) -> dict[FoundRun, Any]:
    """Replace timestamps, IDs and the run's own seed in each text by `*`."""
    texts = {run: value for run, value in values.items() if isinstance(value, str)}
    texts = {run: _UNIQUE_TEXT.sub("*", text.replace(run.own_id or "*", "*")) for run, text in texts.items()}
    pieces = {run: re.split(rf"(?<!\d)(?<!\d\.)0*{seeds[run]}(?!\.?\d)", text) for run, text in texts.items()}
    if len({seeds[run] for run in texts} - {None}) > 1 and all(len(split) > 1 for split in pieces.values()):
        # The number may be there twice, as for seed 4 of Ant-v4.
        first = {run: f"{split[0]}*{str(seeds[run]).join(split[1:])}" for run, split in pieces.items()}
        last = {run: f"{str(seeds[run]).join(split[:-1])}*{split[-1]}" for run, split in pieces.items()}
        texts = min(last, first, key=lambda masked: len(set(masked.values())))
    return {**values, **texts}


def _all_names(runs: Iterable[FoundRun]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.params))


def _remove(runs: Iterable[FoundRun], name: str) -> None:
    for run in runs:
        run.params.pop(name, None)

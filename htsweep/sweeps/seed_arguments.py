"""The arguments that pass a run's seed to its program."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Union

from htsweep.model import parameters, units
from htsweep.model.errors import HtsweepError
from htsweep.model.values import MAX_RUNS, NO_SEED, Run
from htsweep.sweeps.point_to_command import format_hydra_value

HYDRA_SEED_ARGS = ["seed={seed}"]
_HYDRA_OVERRIDE = re.compile(r"""([+~]*[\w.@/][\w.@/-]*=)([^'"\[]*\{(checkpoint|sources?|config|param\.[^{}]+)\}.*)""")
Seeds = Union[int, Sequence[int]]  # a count, or the seeds themselves


def validate_seeds(seeds: int | str | Iterable[int] | None) -> Seeds | None:
    """Validate the seeds passed to the Python API. A string is parsed as on the command line."""
    try:
        if isinstance(seeds, str):
            seeds = units.parse_seeds(seeds)
        if isinstance(seeds, Iterable):
            seeds = tuple(dict.fromkeys(units.parse_count(str(seed)) for seed in itertools.islice(seeds, MAX_RUNS + 1)))
    except ValueError as error:
        raise HtsweepError(f"seeds {error}") from None
    if seeds is not None and (count := len(seeds) if isinstance(seeds, tuple) else seeds) < 1:
        raise HtsweepError(f"the number of seeds must be at least 1, got {count}")
    return seeds


def list_seeds(seeds: Seeds | None) -> Sequence[int]:
    return range(seeds) if isinstance(seeds, int) else seeds or ()


def format_seeds(seeds: Iterable[int]) -> int | str | list[int]:
    """Return the value of a YAML sweep's `seeds` key for these seeds."""
    listed = list(dict.fromkeys(seeds))
    if listed == list(range(len(listed))):
        return len(listed) or "none"
    is_range = len(listed) > 2 and listed == list(range(listed[0], listed[0] + len(listed)))
    return f"{listed[0]}-{listed[-1]}" if is_range else listed


def first_fresh_seed(last_used: int) -> int:
    """Return the round number from which winners get seeds that did not take part in choosing them."""
    return (last_used // 100 + 1) * 100


def _split_at_fixed_seed(argv: Sequence[str], seed_args: Sequence[str]) -> tuple[str, str, str] | None:
    """Split a command around a seed that is written in it, or return None if there is none.

    The parts are the text before the seed, the seed, and the text after it. Arguments are delimited by NULs.
    """
    flags = ["--seed"]
    for before, word in zip(["", *seed_args], seed_args):
        if "{seed}" in word:
            flags.append(word.partition("=")[0] if "=" in word else before)
    if "seed" in flags:  # Hydra's ways to add a key
        flags += ["+seed", "++seed"]
    text = "\0" + "\0".join(argv) + "\0"
    for flag in filter(None, flags):
        for prefix in (f"\0{flag}\0", f"\0{flag}="):
            if prefix in text and "{seed}" not in text:
                start, _, later = text.partition(prefix)
                seed, end, rest = later.partition("\0")
                return start + prefix, seed, end + rest
    return None


def find_fixed_seed(argv: Sequence[str], seed_args: Sequence[str]) -> str | None:
    """Return the seed written in a command, after --seed or after the flag that `seed_args` would append."""
    parts = _split_at_fixed_seed(argv, seed_args)
    return parts[1] if parts else None


def without_fixed_seed(argv: Sequence[str], seed_args: Sequence[str]) -> tuple[str, ...]:
    """Return the arguments with the seed written in them replaced by {seed}."""
    if not (parts := _split_at_fixed_seed(argv, seed_args)):
        return tuple(argv)
    before, _, after = parts
    return tuple(f"{before}{{seed}}{after}".removeprefix("\0").removesuffix("\0").split("\0"))


@lru_cache(maxsize=64)  # the runs of one command are consecutive
def _argv_template(argv: tuple[str, ...], seed_args: tuple[str, ...]) -> str:
    """Join the arguments with NULs, and append `seed_args` unless the command has {seed} or a fixed seed."""
    text = "\0".join(argv)
    if "{seed}" not in text and seed_args and find_fixed_seed(argv, seed_args) is None:
        return "\0".join([text, *seed_args])
    return text


def with_seed(argv: Sequence[str], seed: int, seed_args: Sequence[str]) -> list[str]:
    """Return the arguments with the seed added. Other placeholders are not filled in."""
    if seed == NO_SEED:
        return list(argv)
    return _argv_template(tuple(argv), tuple(seed_args)).replace("{seed}", str(seed)).split("\0")


def run_arguments(run: Run, seed_args: Sequence[str], argv: Sequence[str] | None = None) -> list[str]:
    """Return a run's arguments with all placeholders filled in.

    Pass `argv` to do the same for another command of the run, such as a service or a follow-up step.
    """
    text = _argv_template(tuple(argv or run.command.argv), () if run.seed == NO_SEED else tuple(seed_args))
    if run.command.is_hydra and not argv:
        return [_fill_hydra_override(word, run) for word in text.split("\0")]
    return fill_placeholders(text, run).split("\0")


def fill_placeholders(text: str, run: Run) -> str:
    """Fill in {seed}, {run} and {param.NAME}. The worker fills in the other placeholders."""
    text = text.replace("{seed}", str(run.seed)).replace("{run}", str(run.number))
    return parameters.fill_placeholders(text, run.command)


def _fill_hydra_override(word: str, run: Run) -> str:
    """Fill in an argument, and quote its value if Hydra could reject it, as it does the name `epoch=3.ckpt`."""
    if not (match := _HYDRA_OVERRIDE.fullmatch(word)):
        return fill_placeholders(word, run)
    value = fill_placeholders(match[2], run)
    if value.startswith(("'", "[")):  # the value of another Hydra argument
        return match[1] + value
    return match[1] + (format_hydra_value(value) if match[3].startswith("param.") else f"'{value}'")

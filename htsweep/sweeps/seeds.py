"""How a seed reaches the program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Union

from htsweep import params, units
from htsweep.errors import HtsweepError
from htsweep.values import MAX_RUNS, Run

HYDRA = ["seed={seed}"]
Seeds = Union[int, Sequence[int]]  # a count, or the seeds themselves


def as_given(seeds: int | str | Iterable[int] | None) -> Seeds | None:
    """What a script may pass. A text is read as on the command line."""
    try:
        if isinstance(seeds, str):
            seeds = units.seeds(seeds)
        if isinstance(seeds, Iterable):
            seeds = tuple(dict.fromkeys(units.count(str(seed)) for seed in itertools.islice(seeds, MAX_RUNS + 1)))
    except ValueError as problem:
        raise HtsweepError(f"seeds {problem}") from None
    if seeds is not None and (count := len(seeds) if isinstance(seeds, tuple) else seeds) < 1:
        raise HtsweepError(f"the number of seeds must be at least 1, got {count}")
    return seeds


def _around_own_seed(argv: Sequence[str], seed_args: Sequence[str]) -> tuple[str, str, str] | None:
    """The text before the seed that a line spells out, that seed, and the rest. Each word stands between NULs."""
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


def own_seed(argv: Sequence[str], seed_args: Sequence[str]) -> str | None:
    """The seed that a line spells out for itself, with --seed or with the flag that `seed_args` would append."""
    found = _around_own_seed(argv, seed_args)
    return found[1] if found else None


def without_own_seed(argv: Sequence[str], seed_args: Sequence[str]) -> tuple[str, ...]:
    """With {seed} in its place."""
    if not (found := _around_own_seed(argv, seed_args)):
        return tuple(argv)
    before, _, after = found
    return tuple(f"{before}{{seed}}{after}".removeprefix("\0").removesuffix("\0").split("\0"))


@lru_cache(maxsize=64)  # the seeds of a command follow one another
def _template(argv: tuple[str, ...], seed_args: tuple[str, ...]) -> str:
    """The words, between NULs, with those that give the seed unless the line has its own."""
    text = "\0".join(argv)
    if "{seed}" not in text and seed_args and own_seed(argv, seed_args) is None:
        return "\0".join([text, *seed_args])
    return text


def with_seed(argv: Sequence[str], seed: int, seed_args: Sequence[str]) -> list[str]:
    return _template(tuple(argv), tuple(seed_args)).replace("{seed}", str(seed)).split("\0")


def arguments(run: Run, seed_args: Sequence[str], argv: Sequence[str] | None = None) -> list[str]:
    """What the run's program is given; or, with `argv`, one of its companions."""
    text = _template(tuple(argv or run.command.argv), tuple(seed_args))
    text = text.replace("{seed}", str(run.seed)).replace("{run}", str(run.number))
    return params.filled(text, run.command).split("\0")

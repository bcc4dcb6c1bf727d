"""How a seed reaches the program."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep import params
from htsweep.values import Run

HYDRA = ["seed={seed}"]


def own_seed(argv: Sequence[str], seed_args: Sequence[str]) -> str | None:
    """The seed that a line spells out for itself, with --seed or with the flag that `seed_args` would append."""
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
                return text.partition(prefix)[2].partition("\0")[0]
    return None


def with_seed(argv: Sequence[str], seed: int, seed_args: Sequence[str]) -> list[str]:
    text = "\0".join(argv)
    if "{seed}" not in text and seed_args and own_seed(argv, seed_args) is None:
        text = "\0".join([text, *seed_args])
    return text.replace("{seed}", str(seed)).split("\0")


def arguments(run: Run, seed_args: Sequence[str], argv: Sequence[str] | None = None) -> list[str]:
    """What the run's program is given; or, with `argv`, one of its companions."""
    text = "\0".join(with_seed(argv or run.command.argv, run.seed, seed_args)).replace("{run}", str(run.number))
    return params.filled(text, run.command).split("\0")

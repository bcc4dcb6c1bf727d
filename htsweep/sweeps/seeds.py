"""How a seed reaches the program."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from htsweep import params
from htsweep.command_line import join
from htsweep.errors import HtsweepError
from htsweep.values import Command, Run, check_size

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


def expand(
    commands: Sequence[Command], seeds: Sequence[int], seed_args: Sequence[str], where: str
) -> Iterator[tuple[Command, int]]:
    check_size(len(commands) * len(seeds), f"{where} with {len(seeds):,} seeds")
    for command in commands:
        own = own_seed(command.argv, seed_args)
        if command.source:
            if len(seeds) > 1:
                raise HtsweepError(f"{where} has a run for each training run, with its seed", "leave out the seeds")
            yield command, command.source.seed
        elif own is None:
            yield from ((command, seed) for seed in seeds)
        elif len(seeds) == 1:
            yield command, int(own) if type(params.typed(own)) is int else seeds[0]
        else:
            raise HtsweepError(
                f"{where}: `{join(command.argv, ' ')}` sets its own seed, so {len(seeds)} seeds would repeat one run",
                "remove the seed from the line, write {seed} in its place, or ask for one seed",
            )


def with_seed(argv: Sequence[str], seed: int, seed_args: Sequence[str]) -> list[str]:
    text = "\0".join(argv)
    if "{seed}" not in text and seed_args and own_seed(argv, seed_args) is None:
        text = "\0".join([text, *seed_args])
    return text.replace("{seed}", str(seed)).split("\0")


def arguments(run: Run, seed_args: Sequence[str], argv: Sequence[str] | None = None) -> list[str]:
    """What the run's program is given; or, with `argv`, one of its companions."""
    text = "\0".join(with_seed(argv or run.command.argv, run.seed, seed_args)).replace("{run}", str(run.number))
    if "{param." in text:
        known = params.of_command(run.command)
        known |= params.words(run.command.source.argv) if run.command.source else {}
        text = re.sub(r"\{param\.([^{}\0]+)\}", lambda match: " ".join(known[params.resolve(match[1], known)]), text)
    return text.split("\0")

"""The commands of a function sweep: one for each variant, with flags that name it in status, tables and plots."""

from __future__ import annotations

import copy
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from htsweep.model.values import Command, Resources, check_run_count

Variant = dict[Any, Any]
PROGRAM = ("python", "-u", "-m", "htsweep.functions")  # part of each run's identity, so it must never change


def _merge(base: Variant, overrides: Mapping[Any, Any]) -> Variant:
    for name, value in overrides.items():
        both_are_dicts = isinstance(value, dict) and isinstance(base.get(name), dict)
        base[name] = _merge(base[name], value) if both_are_dicts else copy.deepcopy(value)
    return base


def make_variants(params: Mapping[str, Iterable[Any]], defaults: Mapping[str, Any] | None) -> list[Variant]:
    """Return every combination of `params`, merged over the defaults. The last key changes fastest.

    A dotted key in `params` makes nested dictionaries. A dotted key in `defaults` does not.
    """
    axes = {name: list(values) for name, values in params.items()}
    check_run_count(math.prod(map(len, axes.values())), "the sweep")
    variants = []
    for values in itertools.product(*axes.values()):
        variant = copy.deepcopy(dict(defaults or {}))
        for name, value in zip(axes, values):
            for part in reversed(name.split(".")):
                value = {part: value}
            _merge(variant, value)
        variants.append(variant)
    return variants


def _stable_text(value: Any) -> str:
    """Return readable text for a value that is the same in every launch, and so has no memory address."""
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    text = getattr(value, "__qualname__", None) or str(sorted(value, key=repr) if isinstance(value, set) else value)
    if " object at 0x" in text and hasattr(value, "__dict__"):
        text = f"{type(value).__qualname__}({vars(value)})"
    text = re.sub(r" at 0x[0-9a-f]+|\0", "", text).replace("{seed}", "{ seed}").replace("{run}", "{ run}")
    return text if len(text) <= 100 else f"{text[:80]}...{hashlib.sha256(ascii(text).encode()).hexdigest()[:12]}"


def _flags(variant: Variant, prefix: str = "") -> Iterator[str]:
    for name, value in variant.items():
        if isinstance(value, dict) and value:
            yield from _flags(value, f"{prefix}{name}.")
        else:
            yield f"--{prefix}{_stable_text(name)}={_stable_text(value)}"


def make_commands(variants: list[Variant], resources: Resources) -> list[Command]:
    """Return a command for each variant. Variants with equal flags, such as two lambdas, are numbered."""
    all_flags: list[tuple[str, ...]] = []
    seen: dict[frozenset[str], int] = {}
    for variant in variants:
        flags = tuple(_flags(variant))
        count = seen[frozenset(flags)] = seen.get(frozenset(flags), 0) + 1
        all_flags.append(flags if count == 1 else (*flags, f"--repeat={count}"))
    return [Command((*PROGRAM, *flags), resources) for flags in all_flags]

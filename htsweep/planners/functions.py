"""Function sweeps: a run for each variant, with flags that stand for it in status, tables and plots."""

from __future__ import annotations

import copy
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from htsweep.values import Command, Resources, check_size

Variant = dict[Any, Any]
PROGRAM = ("python", "-u", "-m", "htsweep.functions")  # part of each run's identity, so it must stay


def _merge(base: Variant, over: Mapping[Any, Any]) -> Variant:
    for name, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(name), dict)
        base[name] = _merge(base[name], value) if both else copy.deepcopy(value)
    return base


def combinations(params: Mapping[str, Iterable[Any]], defaults: Mapping[str, Any] | None) -> list[Variant]:
    """The last key changes fastest. A dotted key of `params` nests; one of the defaults does not."""
    axes = {name: list(values) for name, values in params.items()}
    check_size(math.prod(map(len, axes.values())), "the sweep")
    variants = []
    for values in itertools.product(*axes.values()):
        variant = copy.deepcopy(dict(defaults or {}))
        for name, value in zip(axes, values):
            for part in reversed(name.split(".")):
                value = {part: value}
            _merge(variant, value)
        variants.append(variant)
    return variants


def _word(value: Any) -> str:
    """Readable, and the same in every launch, which an object's address is not."""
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
            yield f"--{prefix}{_word(name)}={_word(value)}"


def commands(variants: list[Variant], resources: Resources) -> list[Command]:
    """Variants that read alike, such as two lambdas, are numbered."""
    found: list[tuple[str, ...]] = []
    seen: dict[frozenset[str], int] = {}
    for variant in variants:
        words = tuple(_flags(variant))
        count = seen[frozenset(words)] = seen.get(frozenset(words), 0) + 1
        found.append(words if count == 1 else (*words, f"--repeat={count}"))
    return [Command((*PROGRAM, *words), resources) for words in found]

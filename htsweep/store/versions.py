"""Which code and environment runs were made with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from htsweep.store.batch import Payload

_SHORTEST = 4  # digits of a hash that may stand for it

Made = tuple[Hashable, Payload]  # a run: what it is meant to be pooled with, and what it ran with


def mixtures(runs: Iterable[Made]) -> list[str]:
    """A sentence if runs that belong together did not all use the same code, and one if not the same environment."""
    payloads: dict[int, Payload] = {}
    counts: Counter[tuple[Hashable, int]] = Counter()
    for pool, payload in runs:
        payloads[id(payload)] = payload
        counts[pool, id(payload)] += 1
    counted = [(pool, payloads[key], count) for (pool, key), count in counts.items()]
    origins = {payload.code: _origin(payload) for payload in reversed(payloads.values())}
    sentences = []
    if code := _mixture(counted, lambda payload: payload.code[:8] + origins[payload.code]):
        sentences.append(f"the runs used different code: {code}; -w code=HASH chooses one")
    if environments := _mixture(counted, lambda payload: payload.environment):
        sentences.append(f"the runs used different environments: {environments}")
    return sentences


def _mixture(counted: Sequence[tuple[Hashable, Payload, int]], name: Callable[[Payload], str]) -> str:
    pools = Counter(pool for pool, _ in {(pool, name(payload)) for pool, payload, _ in counted})
    runs: Counter[str] = Counter()
    for pool, payload, count in counted:
        if pools[pool] > 1:
            runs[name(payload)] += count
    return ", ".join(f"{count:,} with {one}" for one, count in runs.items())


def _origin(payload: Payload) -> str:
    if not payload.commit:
        return ""
    return f" (commit {payload.commit[:7]}{', edited' if payload.dirty else ''})"


def as_typed(payload: Payload, typed: Iterable[object]) -> str | None:
    """The one of these words, if any, that names its code: the start of that hash, or of its commit's."""
    words = (word for word in typed if isinstance(word, str) and len(word) >= _SHORTEST)
    return next((word for word in words for one in (payload.code, payload.commit or "") if one.startswith(word)), None)

"""How long work speaks: notes go to the `htsweep` logger, and bars to a terminal's stderr."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("htsweep")


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the notes of a step that is only done to see what it would give."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


class _Lines:
    """Away from a terminal, a bar becomes a note every half minute."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info(text.strip())

    def flush(self) -> None:
        pass


def bar(items: Any = None, *, what: str, total: int | None = None, unit: str = "run", delay: float = 1) -> Any:
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread
    if sys.stderr.isatty():
        return tqdm(items, desc=what, total=total, unit=unit, delay=delay, leave=False, dynamic_ncols=True)
    line = "{desc}: {n_fmt} of {total_fmt} after {elapsed}{postfix}"
    lines: Any = _Lines()
    return tqdm(
        items, desc=what, total=total, file=lines, delay=30, mininterval=30, miniters=1, leave=False, bar_format=line
    )

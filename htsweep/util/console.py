"""Messages and progress bars. Messages go to the `htsweep` logger, and bars to stderr if it is a terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")

log = logging.getLogger("htsweep")


@contextmanager
def silenced() -> Iterator[None]:
    """Suppress log messages, for a step that is run only to see its result."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


class _LogWriter:
    """A file-like object that logs a progress bar's lines when there is no terminal."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info(text.strip())

    def flush(self) -> None:
        pass


def progress_bar(items: Iterable[T], *, description: str, unit: str = "run", delay: float = 1) -> tqdm[T]:
    """Return a tqdm progress bar. Without a terminal, it logs a line every 30 seconds."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread
    if sys.stderr.isatty():
        return tqdm(items, desc=description, unit=unit, delay=delay, leave=False, dynamic_ncols=True)
    line = "{desc}: {n_fmt} of {total_fmt} after {elapsed}{postfix}"
    writer: Any = _LogWriter()
    return tqdm(items, description, file=writer, delay=30, mininterval=30, miniters=1, leave=False, bar_format=line)

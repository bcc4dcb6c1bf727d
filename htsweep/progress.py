"""How long work speaks: notes go to the `htsweep` logger, and bars to a terminal's stderr."""

from __future__ import annotations

import logging
from typing import Any

log = logging.getLogger("htsweep")


def bar(items: Any = None, *, what: str, total: int | None = None, unit: str = "run", delay: float = 1) -> Any:
    from tqdm import tqdm

    return tqdm(items, desc=what, total=total, unit=unit, delay=delay, disable=None, leave=False, dynamic_ncols=True)

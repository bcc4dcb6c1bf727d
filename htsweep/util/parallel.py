"""Share a long list of work between this process and a few helper processes.

A helper is a new interpreter that imports only htsweep. Forking is not safe on macOS or beside a notebook's threads,
and `multiprocessing` would run a script that has no `__main__` guard a second time.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress

MAX_CORES = 4  # login nodes are shared
SECONDS_PER_CORE = 0.3  # less work than this does not repay a helper's start
_SAMPLE_SECONDS = 0.02
_START = "import sys; sys.path[:] = sys.argv[1:]; from htsweep.util.parallel import serve; serve()"


def count_cores() -> int:
    if not os.path.basename(sys.executable or "").lower().startswith("python"):  # Python is embedded in a program
        return 1
    return min(MAX_CORES, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def share_work(count: int, job: Callable[[Iterator[int]], object]) -> Generator[int, None, None]:
    """Yield the caller's share of the positions below `count`. If they prove slow, helpers run `job` on the others.

    `job` must be picklable, and store its own results. A helper that fails says nothing, so the caller must afterwards
    do whatever is still missing. The generator ends when all helpers have, and closing it stops them.
    """
    rest, cores, started = range(count), 1, 0.0
    while rest and cores < 2:
        yield rest[0]
        rest, started = rest[1:], started or time.perf_counter()  # the first is not timed, as it pays for imports
        if (spent := time.perf_counter() - started) > _SAMPLE_SECONDS:
            cores = min(int(spent / rest.start * len(rest) / SECONDS_PER_CORE), len(rest), count_cores())
    helpers = []
    try:
        with suppress(OSError):  # such as the site's limit on processes
            for number in range(1, cores):
                helpers.append(_start_helper(pickle.dumps((os.getpid(), rest[number::cores], job))))
        yield from rest[:: max(1, cores)]
        for helper in helpers:
            helper.wait()
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def _start_helper(request: bytes) -> subprocess.Popen[bytes]:
    command, env = [sys.executable, "-c", _START, *map(str, sys.path)], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as stream:
        stream.write(request)
        stream.seek(0)
        return subprocess.Popen(command, stdin=stream, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)


def serve() -> None:
    """Be a helper, until the work is done or the process that asked for it has gone."""
    parent, positions, job = pickle.load(sys.stdin.buffer)
    job(position for position in positions if os.getppid() == parent)

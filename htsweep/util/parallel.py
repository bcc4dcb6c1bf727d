"""Share a long list of work between this process and a few helper processes.

A helper is a new interpreter that imports only htsweep. Forking is not safe on macOS or beside a notebook's threads,
and `multiprocessing` would run a script that has no `__main__` guard a second time.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

MAX_CORES = 4  # login nodes are shared
SECONDS_PER_CORE = 0.3  # less work than this does not repay a helper's start
_SAMPLE_SECONDS = 0.02
_STOP_SECONDS = 0.5
_PARTS = 256  # a byte in a pipe stands for each part of the work, and whoever reads the byte does the part
_START = "import sys; sys.path[:] = sys.argv[1:]; from htsweep.util.parallel import serve; serve()"

HelperJob = Callable[[Iterator[int]], object]  # does the work at these positions, and stores the results itself


def count_cores(root: Path = Path("/")) -> int:
    """Return how many cores to use, given this process's CPU affinity and the quotas of its cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(MAX_CORES, cores, *_cgroup_quotas(root)))


def _cgroup_quotas(root: Path) -> Iterator[int]:
    """Yield the CPU quota, in whole cores, of this process's cgroup and of each above it that has one."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1 or 2
            own = Path(group.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / controllers / above for above in (own, *own.parents)):
                with suppress(OSError, ValueError):  # without a quota, the first number is "max" or -1
                    quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                    if quota > 0:
                        yield quota // period


def share_work(count: int, make_job: Callable[[], HelperJob]) -> Generator[int, None, None]:
    """Yield those of the positions below `count` at which the caller is to do the work.

    If the first ones show that the rest will take long, helpers take a share. They run `make_job()`, which must be
    picklable. A helper that fails says nothing, so the caller must afterwards do whatever is still missing. The
    generator ends when all helpers have, and closing it stops them.
    """
    started = 0.0
    for position in range(count):
        now = time.perf_counter()
        if position == 1:  # the first also pays for imports
            started = now
        elif position and now - started > _SAMPLE_SECONDS:
            useful = int((now - started) / (position - 1) * (count - position) / SECONDS_PER_CORE)
            if useful > 1:
                yield from _share(range(position, count), make_job, min(useful, count - position, count_cores()) - 1)
                return
        yield position


def _share(positions: range, make_job: Callable[[], HelperJob], helper_count: int) -> Iterator[int]:
    if not helper_count or not os.path.basename(sys.executable or "").lower().startswith("python"):
        yield from positions
        return
    with ExitStack() as stack:
        queue, filling = os.pipe()
        stack.callback(os.close, queue)
        with open(filling, "wb") as stream:
            stream.write(bytes(range(_PARTS)))
        request = pickle.dumps((os.getpid(), queue, positions, make_job()))
        helpers: list[subprocess.Popen[bytes]] = []
        stack.callback(_stop, helpers)
        with suppress(OSError):  # such as the site's limit on processes
            for _ in range(helper_count):
                helpers.append(_start_helper(request, queue))
        yield from _take_parts(queue, positions)
        for helper in helpers:
            helper.wait()


def _start_helper(request: bytes, queue: int) -> subprocess.Popen[bytes]:
    with tempfile.TemporaryFile() as stream:
        stream.write(request)
        stream.seek(0)
        return subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=stream,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            pass_fds=[queue],
        )


def _stop(helpers: list[subprocess.Popen[bytes]]) -> None:
    """End the helpers that still run. They get a moment to store what they have done."""
    try:
        for helper in helpers:
            helper.terminate()
        with suppress(subprocess.TimeoutExpired):
            for helper in helpers:
                helper.wait(_STOP_SECONDS)
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def _take_parts(queue: int, positions: range) -> Iterator[int]:
    while part := os.read(queue, 1):
        yield from positions[len(positions) * part[0] // _PARTS : len(positions) * (part[0] + 1) // _PARTS]


def serve() -> None:
    """Be a helper, until the work is done, or the process that asked for it stops it or has gone."""
    signals = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    parent, queue, positions, job = pickle.load(sys.stdin.buffer)

    def take_positions() -> Iterator[int]:
        for position in _take_parts(queue, positions):
            if signals or os.getppid() != parent:
                return
            yield position

    gc.freeze()
    job(take_positions())

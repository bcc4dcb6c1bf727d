"""The failures that are injected. The seed fixes their order and delays; which jobs they hit is up to the pool."""

import contextlib
import os
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from .researcher import SEEDS, SWEEPS


def condor(*words):
    """Return an HTCondor tool's output, which is empty while the scheduler is down."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        return subprocess.run(words, capture_output=True, text=True, timeout=30).stdout
    return ""


class Storm:
    def __init__(self, researcher, disk, seed):
        self.researcher, self.ballast = researcher, disk / "ballast"
        self.random, self.counts = random.Random(seed), Counter()
        self.full_until = 0

    def round(self, number):
        """Add a seed to each configuration, and inject about 20 failures. Those that stop the pool take turns."""
        self.researcher.seeds = min(self.researcher.seeds + 1, SEEDS)
        failures = [*8 * [self.evict], *8 * [self.kill_a_command], *4 * [self.run_commands_at_once]]
        in_turn = [self.restart_scheduler, self.fill_the_disk, self.kill_scheduler, self.fill_the_disk]
        failures += [self.hang_up, in_turn[number % len(in_turn)]]
        self.random.shuffle(failures)
        for count, failure in enumerate(failures):
            failure()
            time.sleep(self.random.uniform(0, 1.5))
            if time.monotonic() > self.full_until:
                self.free_the_disk()
            if count % 6 == 0:
                self.researcher.poll()

    def evict(self):
        share, how = self.random.random(), self.random.choice([[], ["-fast"]])
        if running := condor("condor_q", "-run", "-af:j", "JobStatus").split()[::2]:
            job = running[int(share * len(running))]
            self.counts["evictions"] += "vacated" in condor("condor_vacate_job", *how, job)

    def restart_scheduler(self):
        self.counts["scheduler restarts"] += "Sent" in condor("condor_restart", "-fast", "-daemon", "schedd")

    def kill_scheduler(self):
        """Kill the schedd. The master of this test's own pool starts another."""
        master = Path(os.environ["CONDOR_CONFIG"]).with_name("log") / "MasterLog"
        starts = [line for line in master.read_text().splitlines() if 'condor_schedd", pid and pgroup' in line]
        pid = int(starts[-1].split()[-1])
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "condor_schedd\n":
                os.kill(pid, signal.SIGKILL)
                self.counts["scheduler kills"] += 1

    def fill_the_disk(self):
        usage = os.statvfs(self.ballast.parent)
        spared = self.random.choice([0, 0, 4, 40])  # blocks, so that some writes are cut off in the middle
        with contextlib.suppress(OSError), self.ballast.open("ab", buffering=0) as stream:
            stream.write(bytes(max(usage.f_bavail - spared, 0) * usage.f_frsize))
        self.full_until = time.monotonic() + self.random.uniform(2, 8)
        self.counts["full disks"] += 1

    def free_the_disk(self):
        self.ballast.unlink(missing_ok=True)

    def hang_up(self):
        command = self._start(self._words(self.random.choice(SWEEPS)), from_laptop=True)
        time.sleep(self.random.uniform(0.3, 1.5))
        with contextlib.suppress(subprocess.CalledProcessError):
            self.researcher.laptop.hang_up()
            self.counts["lost connections"] += 1
        self.researcher.finish(command)

    def kill_a_command(self):
        sweep = self.random.choice(SWEEPS)
        command = self._start(["status", sweep, "--wait"] if self.random.random() < 0.15 else self._words(sweep))
        try:
            command.wait(self.random.uniform(0.15, 1))
        except subprocess.TimeoutExpired:
            command.kill()
            command.wait()
            self.counts["killed commands"] += 1
        else:
            self.researcher.finish(command)

    def run_commands_at_once(self):
        sweep = self.random.choice(SWEEPS)
        words = [self.researcher.submission(sweep), self.researcher.submission(sweep), self._words(sweep)]
        commands = list(map(self._start, words))
        if all(command.poll() is None for command in commands):
            self.counts["concurrent commands"] += len(commands)
        for command in commands:
            self.researcher.finish(command)

    def _words(self, sweep):
        others = [[name, sweep] for name in ("status", "collect", "retry", "table")]
        return self.random.choice([*3 * [self.researcher.submission(sweep)], *others])

    def _start(self, words, from_laptop=False):
        return self.researcher.start(words, from_laptop or self.random.random() < 0.3)

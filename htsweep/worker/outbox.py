"""The files that one run returns (logs, tarball and outcome), and their names in the sweep's folder."""

from __future__ import annotations

import json
import os
import shutil
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from . import filesystem, logs
from .tarball import pack

if TYPE_CHECKING:
    from .spec import Outcome

STAMP_PREFIX = "htsweep batch "  # a tarball's gzip comment, before the stamp of the batch that made it
UNFINISHED_SUFFIX = " unfinished"  # after the stamp if the run failed; a later start of the job may still succeed


def tarball_name(run: int) -> str:
    return f"results_{run}.tar.gz"


def log_name(run: int, stream: str) -> str:
    return f"logs/run_{run}.{stream}"


def outcome_name(batch: int, run: int) -> str:
    return f"records/batch_{batch}/outcomes/{run}.json"


def progress_report_name(batch: int, job: int | str) -> str:
    return f"records/batch_{batch}/jobs/{job}.digest"


def job_statuses_name(batch: int, job: int | str) -> str:
    """Return the name of the file that lists the exit statuses of a packed job's finished runs."""
    return f"records/batch_{batch}/jobs/{job}.ended"


def checkpoint_name(batch: int, job: int | str) -> str:
    return f"records/batch_{batch}/jobs/{job}.checkpoint"


def attempt_name(batch: int, run: int, ended: float | None) -> str:
    when = time.strftime("-%Y%m%dT%H%M%S", time.gmtime(ended)) + f".{int(ended % 1 * 1000):03}Z" if ended else ""
    return f"attempts/run_{run}/batch_{batch}{when}"


class Outbox:
    """One run's files in the job's outbox."""

    def __init__(self, root: str, batch: int, run: int) -> None:
        self.root, self.batch, self.run = root, batch, run
        self.tarball = os.path.join(root, tarball_name(run))
        self.outcome = os.path.join(root, outcome_name(batch, run))
        self.log_paths: set[str] = set()  # every path that `log_path` has returned
        self.logs = (self.log_path("out"), self.log_path("err"))
        for path in (self.outcome, self.logs[0]):
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def log_path(self, stream: str) -> str:
        path = os.path.join(self.root, log_name(self.run, stream))
        self.log_paths.add(path)
        return path

    def write_message(self, message: str) -> None:
        """Append a message from htsweep to the run's error log."""
        with open(self.logs[1], "a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(f"htsweep: {message}\n")

    def quote_log(self, log: str, owner: str) -> None:
        """Copy the end of a service's or node's log to the run's error log, which `status` shows."""
        self.write_message(f"the log of {owner} ends:")
        with suppress(OSError), open(log, "rb") as source, open(self.logs[1], "ab") as target:
            source.seek(max(os.path.getsize(log) - 2000, 0))
            target.write(source.read().rstrip() + b"\n")

    def clean_logs(self, secrets: dict[str, str], limit: int) -> None:
        for path in self.log_paths:
            logs.clean_log(path, secrets.values(), limit)

    def pack_results(self, files: dict[str, str], stamp: str, note: str, checksums: dict[str, int]) -> int:
        """Write the tarball, and return its unpacked size. `files` maps each name below results/ to its path."""
        plain_folder = os.path.dirname(self.logs[0])  # the program's own results/ may be deleted or unreadable
        entries = [(plain_folder, "results"), *((path, f"results/{name}") for name, path in files.items())]
        exact = len(files) > 1  # exact times are needed to find the newest file
        draft, comment = self.tarball + ".part", STAMP_PREFIX + stamp
        mode = filesystem.widest_mode(files.values(), self.tarball)
        size = pack(entries, draft, comment=comment, exact=exact, note=note, mode=mode, checksums=checksums)
        os.replace(draft, self.tarball)
        return size

    def write_outcome(self, outcome: Outcome) -> None:
        with open(self.outcome + ".part", "w") as stream:
            json.dump(outcome, stream)
        os.replace(self.outcome + ".part", self.outcome)

    def archive_attempt(self, ended: float) -> None:
        """Copy this attempt's files to attempts/, because the next attempt will overwrite them."""
        folder = os.path.join(self.root, attempt_name(self.batch, self.run, ended))
        os.makedirs(folder, exist_ok=True)
        for path in (self.tarball, self.outcome, *self.logs):
            if os.path.exists(path):
                shutil.copy(path, os.path.join(folder, os.path.basename(path)))
        shutil.copy(self.outcome, f"{self.outcome[: -len('.json')]}-{ended:.3f}.json")  # `prune` deletes attempts/

    def discard(self) -> None:
        import glob

        staged = glob.glob(f"large/*-{tarball_name(self.run)}")
        for path in (self.tarball, self.outcome, *staged, *glob.glob(self.log_path("*"))):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def clear_logs(self) -> None:
        for path in self.logs:
            open(path, "w").close()

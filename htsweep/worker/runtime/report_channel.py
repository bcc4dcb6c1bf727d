"""How a running job writes progress reports and finished runs to the sweep's folder, and reads cancellations.

It uses a shared file system, or Chirp, by which an HTCondor job reaches the access point. A site may forbid Chirp.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from .. import CANCELLED_FILE, OUTBOX, PROGRESS_FILE, filesystem
from ..outbox import checkpoint_name, job_statuses_name, progress_report_name

if TYPE_CHECKING:
    import socket

    from ..spec import JobHeader


CHIRP_TIMEOUT = 10  # seconds
CHIRP_BLOCK_BYTES = 1024**2
# In bytes. Chirp bypasses the access point's transfer queue, which HTCondor allows for transfers up to this size.
MAX_CHIRP_BYTES = 100 * 1024**2


class ChirpRefused(OSError):
    """The access point refused a request. Any other OSError comes from the connection or a local file."""


class ChirpClient:
    """A connection to HTCondor's Chirp service. File names are not quoted, so they must hold no space."""

    def __init__(self, starter: socket.socket) -> None:
        self.starter, self.answers = starter, starter.makefile("rb")

    def request(self, line: str, data: bytes = b"") -> int:
        """Send a request, and return the number in the reply."""
        self.starter.sendall(line.encode() + b"\n" + data)
        reply = self.answers.readline().strip()
        if not reply:
            raise ConnectionError("Chirp hung up")
        if not reply.isdigit():
            raise ChirpRefused(f"Chirp refused {line.partition(' ')[0]}")
        return int(reply)

    def get(self, name: str) -> bytes:
        return self.answers.read(self.request(f"getfile {name}"))

    def put(self, name: str, path: str) -> None:
        """Upload the file at `path` as `name`. It appears complete or not at all."""
        handle = self.request(f"open {name}.part wct {os.stat(path).st_mode & 0o777}")
        self.answers.readline()  # the file's status
        try:
            with open(path, "rb") as source:
                for block in iter(lambda: source.read(CHIRP_BLOCK_BYTES), b""):
                    if self.request(f"write {handle} {len(block)}", block) != len(block):
                        raise ChirpRefused(f"{name} was cut short")
        finally:
            self.request(f"close {handle}")
        self.request(f"rename {name}.part {name}")

    def make_folder(self, name: str) -> None:
        with suppress(OSError):  # either the folder exists, or `put` will fail
            self.request(f"mkdir {name} {0o755}")


@contextmanager
def connect_chirp() -> Iterator[ChirpClient]:
    """Connect to Chirp. Raise OSError or ValueError if it is not available."""
    with open(os.environ.get("_CONDOR_CHIRP_CONFIG", "")) as config:
        host, port, cookie = config.read().split()
    import socket

    with socket.create_connection((host, int(port)), timeout=CHIRP_TIMEOUT) as starter:
        client = ChirpClient(starter)
        with client.answers:
            client.request(f"cookie {cookie}")
            yield client


class ReportSchedule:
    """The times of a job's next poll and progress report. All runs share it, so short runs report no more often."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.next_poll = self.next_report = self.began + 1
        self.cpu_seconds = 0.0  # spent on polling
        self.has_reported_point = False

    def next_deadline(self, longest: float) -> float:
        """Return when a wait that starts now should end. A new job's waits double, up to `longest` seconds."""
        now = time.monotonic()
        return now + min(now - self.began, longest)


def _write_atomically(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path + ".part", "wb") as stream:
        stream.write(data)
    os.replace(path + ".part", path)


def _read_statuses(path: str) -> list[int]:
    with suppress(OSError, ValueError), open(path) as stream:
        return json.load(stream)
    return []


class ReportChannel:
    """The way to the sweep's folder. This base class serves jobs that cannot reach the folder until they end."""

    is_shared_disk = False

    def __init__(self, header: JobHeader, job: int) -> None:
        self.batch, self.schedule = header["batch"], ReportSchedule()
        self.checkpoint = "checkpoint.tar.gz"  # the scheduler copies this file from the sandbox
        self.stop_checkpoint = f"{OUTBOX}/{checkpoint_name(self.batch, job)}"  # taken when the job is stopped
        self.report_file, self.statuses_file = progress_report_name(self.batch, job), job_statuses_name(self.batch, job)
        self.unsaved_seconds = 0.0  # seconds of work in finished runs that could not be returned
        self._last_return = time.monotonic()

    def write_report(self, report: bytes) -> bool:
        """Write a progress report to the sweep's folder, and return whether it arrived."""
        return False

    def remove_report(self) -> None:
        """Remove the progress report of a run whose own files are about to replace it."""

    def fetch_cancellations(self) -> None:
        """Fetch the list of runs that have been cancelled since the job started."""

    def returned_statuses(self) -> list[int]:
        """Return the exit statuses of the runs that earlier starts of this job finished and returned."""
        return []

    def return_runs(self, statuses: list[int]) -> None:
        """Copy the finished runs of a packed job to the sweep's folder."""


class SharedDiskChannel(ReportChannel):
    """The channel on a shared file system, where the outbox is the sweep's folder itself."""

    is_shared_disk = True

    def __init__(self, header: JobHeader, job: int) -> None:
        super().__init__(header, job)
        self.checkpoint = self.stop_checkpoint

    def returned_statuses(self) -> list[int]:
        return _read_statuses(f"{OUTBOX}/{self.statuses_file}")

    def write_report(self, report: bytes) -> bool:
        _write_atomically(f"{OUTBOX}/{self.report_file}", report)
        return True

    def remove_report(self) -> None:
        filesystem.remove(f"{OUTBOX}/{self.report_file}")

    def return_runs(self, statuses: list[int]) -> None:
        with suppress(OSError):
            _write_atomically(f"{OUTBOX}/{self.statuses_file}", json.dumps(statuses).encode())


class ChirpChannel(ReportChannel):
    """The channel through Chirp. If that fails, condor_tail can fetch the report; an eviction returns the outbox."""

    def write_report(self, report: bytes) -> bool:
        _write_atomically(PROGRESS_FILE, report)
        with suppress(OSError, ValueError), connect_chirp() as client:
            client.put(self.report_file, PROGRESS_FILE)
            return True
        return False

    def remove_report(self) -> None:
        _write_atomically(PROGRESS_FILE, b"")
        with suppress(OSError, ValueError), connect_chirp() as client:
            client.request(f"unlink {self.report_file}")

    def fetch_cancellations(self) -> None:
        """Fetch cancellations for a packed job only. A job of one run is removed from the queue instead."""
        if os.path.exists(os.path.basename(self.statuses_file)):
            with suppress(OSError, ValueError), connect_chirp() as client:
                _write_atomically(CANCELLED_FILE, client.get(f"records/batch_{self.batch}/{CANCELLED_FILE}"))

    def returned_statuses(self) -> list[int]:
        return _read_statuses(os.path.basename(self.statuses_file))

    def return_runs(self, statuses: list[int]) -> None:
        """Upload the outbox and empty it, since a run may be submitted again while this job is still running."""
        with suppress(OSError, ValueError):
            _write_atomically(f"{OUTBOX}/{self.statuses_file}", json.dumps(statuses).encode())
            self._upload_outbox()
            for name in os.listdir(OUTBOX):
                filesystem.remove(f"{OUTBOX}/{name}")
            self._last_return = time.monotonic()
        self.unsaved_seconds = time.monotonic() - self._last_return
        self.fetch_cancellations()

    def _upload_outbox(self) -> None:
        """Upload the runs' files, then their outcomes, and last the list of finished runs."""
        stamps = filesystem.scan_stamps(*(f"{OUTBOX}/{name}" for name in os.listdir(OUTBOX)))
        if sum(stamp[0] for stamp in stamps.values()) > MAX_CHIRP_BYTES or os.listdir("large"):
            raise OSError("the outbox is too large for Chirp")
        with connect_chirp() as client:
            client.get(self.statuses_file)  # only to check that the site allows Chirp
            files = []
            for path, stamp in stamps.items():
                name = os.path.relpath(path, OUTBOX)
                if filesystem.is_folder(stamp):
                    client.make_folder(name)
                else:
                    files.append(name)
            try:
                for name in sorted(files, key=lambda name: (name == self.statuses_file, name.startswith("records/"))):
                    client.put(name, f"{OUTBOX}/{name}")
            except ChirpRefused:
                # The disk must be full. If a transfer returned the list without the files, those runs would be skipped.
                filesystem.remove(f"{OUTBOX}/{self.statuses_file}")
                raise


def create_channel(header: JobHeader, job: int) -> ReportChannel:
    return {"": ReportChannel, "disk": SharedDiskChannel, "chirp": ChirpChannel}[header["route"]](header, job)

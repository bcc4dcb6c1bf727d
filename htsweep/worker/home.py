"""How a running job writes progress reports and finished runs to the sweep's folder, and reads cancellations."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from . import CANCELLED, OUTBOX, PEEK_FILE, chirp, folders
from .outbox import checkpoint_name, digest_name, ended_name

if TYPE_CHECKING:
    from .spec import Header

# In bytes. Chirp bypasses the access point's transfer queue, which HTCondor allows for transfers up to this size.
LARGEST_HANDOVER = 100 * 1024**2


class Pace:
    """The times of a job's next poll and progress report. All runs share it, so short runs report no more often."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.next_look = self.next_report = self.began + 1
        self.worked = 0.0  # CPU seconds spent on polling
        self.sent_a_point = False

    def after(self, longest: float) -> float:
        """Return when a wait that starts now should end. A new job's waits double, up to `longest` seconds."""
        now = time.monotonic()
        return now + min(now - self.began, longest)


def _write(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path + ".part", "wb") as stream:
        stream.write(data)
    os.replace(path + ".part", path)


def _statuses(path: str) -> list[int]:
    with suppress(OSError, ValueError), open(path) as stream:
        return json.load(stream)
    return []


class Home:
    """The way to the sweep's folder. This base class serves jobs that cannot reach the folder until they end."""

    is_the_outbox = False

    def __init__(self, header: Header, job: int) -> None:
        self.batch, self.pace = header["batch"], Pace()
        self.checkpoint = "checkpoint.tar.gz"  # the scheduler copies this file from the sandbox
        self.stopped = f"{OUTBOX}/{checkpoint_name(self.batch, job)}"  # a checkpoint taken when the job is stopped
        self.digest, self.ended = digest_name(self.batch, job), ended_name(self.batch, job)
        self.at_risk = 0.0  # seconds of work in finished runs that could not be returned
        self._safe_until = time.monotonic()

    def report(self, report: bytes) -> bool:
        """Write a progress report to the sweep's folder, and return whether it arrived."""
        return False

    def withdraw(self) -> None:
        """Remove the progress report of a run whose own files are about to replace it."""

    def listen(self) -> None:
        """Fetch the list of runs that have been cancelled since the job started."""

    def statuses(self) -> list[int]:
        """Return the exit statuses of the runs that earlier starts of this job finished and returned."""
        return []

    def hand_over(self, statuses: list[int]) -> None:
        """Copy the finished runs of a packed job to the sweep's folder."""


class SharedDisk(Home):
    """The channel on a shared file system, where the outbox is the sweep's folder itself."""

    is_the_outbox = True

    def __init__(self, header: Header, job: int) -> None:
        super().__init__(header, job)
        self.checkpoint = self.stopped

    def statuses(self) -> list[int]:
        return _statuses(f"{OUTBOX}/{self.ended}")

    def report(self, report: bytes) -> bool:
        _write(f"{OUTBOX}/{self.digest}", report)
        return True

    def withdraw(self) -> None:
        folders.remove(f"{OUTBOX}/{self.digest}")

    def hand_over(self, statuses: list[int]) -> None:
        with suppress(OSError):
            _write(f"{OUTBOX}/{self.ended}", json.dumps(statuses).encode())


class AccessPoint(Home):
    """The channel through Chirp. If that fails, condor_tail can fetch the report; an eviction returns the outbox."""

    def report(self, report: bytes) -> bool:
        _write(PEEK_FILE, report)
        with suppress(OSError, ValueError), chirp.connected() as client:
            client.put(self.digest, PEEK_FILE)
            return True
        return False

    def withdraw(self) -> None:
        _write(PEEK_FILE, b"")
        with suppress(OSError, ValueError), chirp.connected() as client:
            client.ask(f"unlink {self.digest}")

    def listen(self) -> None:
        """Fetch cancellations for a packed job only. A job of one run is removed from the queue instead."""
        if os.path.exists(os.path.basename(self.ended)):
            with suppress(OSError, ValueError), chirp.connected() as client:
                _write(CANCELLED, client.get(f"records/batch_{self.batch}/{CANCELLED}"))

    def statuses(self) -> list[int]:
        return _statuses(os.path.basename(self.ended))

    def hand_over(self, statuses: list[int]) -> None:
        """Upload the outbox and empty it, since a run may be submitted again while this job is still running."""
        with suppress(OSError, ValueError):
            _write(f"{OUTBOX}/{self.ended}", json.dumps(statuses).encode())
            self._send_outbox()
            for name in os.listdir(OUTBOX):
                folders.remove(f"{OUTBOX}/{name}")
            self._safe_until = time.monotonic()
        self.at_risk = time.monotonic() - self._safe_until
        self.listen()

    def _send_outbox(self) -> None:
        """Upload the runs' files, then their outcomes, and last the list of finished runs."""
        stamps = folders.stamps(*(f"{OUTBOX}/{name}" for name in os.listdir(OUTBOX)))
        if sum(stamp[0] for stamp in stamps.values()) > LARGEST_HANDOVER or os.listdir("large"):
            raise OSError("the outbox is too large for Chirp")
        with chirp.connected() as client:
            client.get(self.ended)  # only to check that the site allows Chirp
            files = []
            for path, stamp in stamps.items():
                name = os.path.relpath(path, OUTBOX)
                if folders.is_folder(stamp):
                    client.make_folder(name)
                else:
                    files.append(name)
            try:
                for name in sorted(files, key=lambda name: (name == self.ended, name.startswith("records/"))):
                    client.put(name, f"{OUTBOX}/{name}")
            except chirp.Refused:
                # The disk must be full. If a transfer returned the list without the files, those runs would be skipped.
                folders.remove(f"{OUTBOX}/{self.ended}")
                raise


def of(header: Header, job: int) -> Home:
    return {"": Home, "disk": SharedDisk, "chirp": AccessPoint}[header["route"]](header, job)

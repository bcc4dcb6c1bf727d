"""What a job tells the sweep's folder, and hears from it, before it ends."""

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

# In bytes. Chirp passes by the access point's queue of transfers, as HTCondor lets so much do.
LARGEST_HANDOVER = 100 * 1024**2


class Pace:
    """Of a job's digests. It goes on from run to run, so short runs make no more of them than long ones."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.next_look = self.next_report = self.began + 1
        self.worked = 0.0  # seconds of a core
        self.sent_a_point = False

    def after(self, longest: float) -> float:
        """When a wait that starts now ends. The waits of a young job double, up to the longest."""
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
    """Out of reach until the job ends."""

    is_the_outbox = False

    def __init__(self, header: Header, job: int) -> None:
        self.batch, self.pace = header["batch"], Pace()
        self.checkpoint = "checkpoint.tar.gz"  # which the scheduler takes from the sandbox
        self.stopped = f"{OUTBOX}/{checkpoint_name(self.batch, job)}"  # a checkpoint taken when the job is stopped
        self.digest, self.ended = digest_name(self.batch, job), ended_name(self.batch, job)
        self.at_risk = 0.0  # the seconds of work in ended runs that could not be handed over
        self._safe_until = time.monotonic()

    def report(self, digest: bytes) -> bool:
        """Returns whether it arrived."""
        return False

    def withdraw(self) -> None:
        """Take back the digest of a run whose own files are about to say more."""

    def listen(self) -> None:
        """Learn which runs have been cancelled since the job started."""

    def statuses(self) -> list[int]:
        """Of the runs that earlier starts of this job have ended and sent home."""
        return []

    def hand_over(self, statuses: list[int]) -> None:
        """Send the runs of a packed job that have ended."""


class SharedDisk(Home):
    """The outbox is the sweep's folder itself."""

    is_the_outbox = True

    def __init__(self, header: Header, job: int) -> None:
        super().__init__(header, job)
        self.checkpoint = self.stopped

    def statuses(self) -> list[int]:
        return _statuses(f"{OUTBOX}/{self.ended}")

    def report(self, digest: bytes) -> bool:
        _write(f"{OUTBOX}/{self.digest}", digest)
        return True

    def withdraw(self) -> None:
        folders.remove(f"{OUTBOX}/{self.digest}")

    def hand_over(self, statuses: list[int]) -> None:
        with suppress(OSError):
            _write(f"{OUTBOX}/{self.ended}", json.dumps(statuses).encode())


class AccessPoint(Home):
    """Through Chirp. Without that, condor_tail can fetch the digest, and an eviction takes the outbox along."""

    def report(self, digest: bytes) -> bool:
        _write(PEEK_FILE, digest)
        with suppress(OSError, ValueError), chirp.connected() as line:
            line.put(self.digest, PEEK_FILE)
            return True
        return False

    def withdraw(self) -> None:
        _write(PEEK_FILE, b"")
        with suppress(OSError, ValueError), chirp.connected() as line:
            line.ask(f"unlink {self.digest}")

    def listen(self) -> None:
        """A job of one run is removed instead."""
        if os.path.exists(os.path.basename(self.ended)):
            with suppress(OSError, ValueError), chirp.connected() as line:
                _write(CANCELLED, line.get(f"records/batch_{self.batch}/{CANCELLED}"))

    def statuses(self) -> list[int]:
        return _statuses(os.path.basename(self.ended))

    def hand_over(self, statuses: list[int]) -> None:
        """What is sent leaves the outbox, since the run may be sent again while this job is still going."""
        with suppress(OSError, ValueError):
            _write(f"{OUTBOX}/{self.ended}", json.dumps(statuses).encode())
            self._send_outbox()
            for name in os.listdir(OUTBOX):
                folders.remove(f"{OUTBOX}/{name}")
            self._safe_until = time.monotonic()
        self.at_risk = time.monotonic() - self._safe_until
        self.listen()

    def _send_outbox(self) -> None:
        """Outcomes follow the files that they speak of, and the list of ended runs comes last."""
        stamps = folders.stamps(*(f"{OUTBOX}/{name}" for name in os.listdir(OUTBOX)))
        if sum(stamp[0] for stamp in stamps.values()) > LARGEST_HANDOVER or os.listdir("large"):
            raise OSError("this must wait its turn, as a transfer")
        with chirp.connected() as line:
            line.get(self.ended)  # only to learn that the site lets us in
            files = []
            for path, stamp in stamps.items():
                name = os.path.relpath(path, OUTBOX)
                if folders.is_folder(stamp):
                    line.make_folder(name)
                else:
                    files.append(name)
            try:
                for name in sorted(files, key=lambda name: (name == self.ended, name.startswith("records/"))):
                    line.put(name, f"{OUTBOX}/{name}")
            except chirp.Refused:
                # So the disk is full. A transfer could bring the list without the files, and their runs be skipped.
                folders.remove(f"{OUTBOX}/{self.ended}")
                raise


def of(header: Header, job: int) -> Home:
    return {"": Home, "disk": SharedDisk, "chirp": AccessPoint}[header["route"]](header, job)

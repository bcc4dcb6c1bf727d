"""What one run sends home: its logs, its tarball and its outcome."""

from __future__ import annotations

import json
import os
import shutil
import time
from contextlib import suppress

from .pack import pack, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

SHORTEST_SECRET = 8  # anything shorter would match all over an innocent log


def tarball_name(run: int) -> str:
    return f"results_{run}.tar.gz"


def log_name(run: int, stream: str) -> str:
    return f"logs/run_{run}.{stream}"


def outcome_name(batch: int, run: int) -> str:
    return f"records/batch_{batch}/outcomes/{run}.json"


def attempt_name(batch: int, run: int, ended: float | None) -> str:
    when = time.strftime("-%Y%m%dT%H%M%S", time.gmtime(ended)) + f".{int(ended % 1 * 1000):03}Z" if ended else ""
    return f"attempts/run_{run}/batch_{batch}{when}"


class Outbox:
    def __init__(self, root: str, batch: int, run: int) -> None:
        self.root, self.batch, self.run = root, batch, run
        self.tarball = os.path.join(root, tarball_name(run))
        self.outcome = os.path.join(root, outcome_name(batch, run))
        self.logs = (self.log("out"), self.log("err"))
        for path in (self.outcome, self.logs[0]):
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def log(self, stream: str) -> str:
        return os.path.join(self.root, log_name(self.run, stream))

    def say(self, message: str) -> None:
        with open(self.logs[1], "a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(f"htsweep: {message}\n")

    def quote(self, log: str, whose: str) -> None:
        """Copy the end of a companion's log to the run's own, which is the one that status shows."""
        self.say(f"the log of {whose} ends:")
        with suppress(OSError), open(log, "rb") as source, open(self.logs[1], "ab") as target:
            source.seek(max(os.path.getsize(log) - 2000, 0))
            target.write(source.read().rstrip() + b"\n")

    def scrub(self, secrets: dict[str, str]) -> None:
        """Take out of the logs the secrets that the program printed."""
        hidden = [os.fsencode(part) for value in secrets.values() for part in value.splitlines()]
        hidden = [part for part in hidden if len(part) >= SHORTEST_SECRET]
        folder, prefix = os.path.split(self.log(""))
        for path in [f"{folder}/{name}" for name in (os.listdir(folder) if hidden else ()) if name.startswith(prefix)]:
            with open(path, "rb") as source, open(path + ".part", "wb") as target:
                for line in source:
                    for secret in hidden:
                        line = line.replace(secret, b"[secret]")
                    target.write(line)
            os.replace(path + ".part", path)

    def pack_results(self, folder: str) -> int:
        """Pack the results folder, or an empty one if the program removed it. Returns the unpacked size."""
        if not os.path.isdir(folder):
            with suppress(FileNotFoundError):
                os.unlink(folder)
            os.makedirs(folder)
        size = pack(_portable(os.path.realpath(folder)), self.tarball + ".part")
        os.replace(self.tarball + ".part", self.tarball)
        return size

    def record(self, outcome: dict[str, Any]) -> None:
        with open(self.outcome + ".part", "w") as stream:
            json.dump({"format": 1, "run": self.run, **outcome}, stream)
        os.replace(self.outcome + ".part", self.outcome)

    def keep(self, ended: float) -> None:
        """Set this attempt aside, because another may follow and take its names."""
        folder = os.path.join(self.root, attempt_name(self.batch, self.run, ended))
        os.makedirs(folder, exist_ok=True)
        for path in (self.tarball, self.outcome, *self.logs):
            if os.path.exists(path):
                shutil.copyfile(path, os.path.join(folder, os.path.basename(path)))

    def clear_logs(self) -> None:
        for path in self.logs:
            open(path, "w").close()


def _portable(folder: str) -> Iterator[tuple[str, str]]:
    """The results, with each link replaced by what will still mean something after the sandbox is gone."""
    for path, name in walk(folder, "results"):
        if os.path.islink(path):
            real = os.path.realpath(path)
            if os.path.isabs(os.readlink(path)) or not real.startswith(folder + os.sep):
                if os.path.isfile(real):
                    yield real, name
                continue
        yield path, name

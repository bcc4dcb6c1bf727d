"""The `osmo` command. It prints its errors to stdout, and some of its subcommands exit 0 when they fail."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from htsweep.backends import programs
from htsweep.errors import NoAnswer, SchedulerError

UNREACHABLE, BUSY = 10, 75
TRIES = 3
PATIENCE = 90  # its own requests time out after 60 s


def call(*words: str, timeout: float | None = PATIENCE, owning: Path | None = None) -> str:
    """A request is repeated after a passing fault, unless it is `owning`, as a submission is."""
    for attempt in range(1, TRIES + 1):
        status, out, err = programs.run(["osmo", *words], timeout, "install OSMO's CLI, and log in", owning=owning)
        if status not in (UNREACHABLE, BUSY) or owning or attempt == TRIES:
            break
        time.sleep(attempt / 2)
    if status:
        said = " ".join((out.strip() or err.strip()).split())[-500:]
        kind = SchedulerError if status in (1, 2, BUSY) else NoAnswer
        raise kind(f"osmo {' '.join(words[:2])} failed: {said}", "`htsweep doctor --backend osmo` checks the set-up")
    return out


def ask(*words: str, owning: Path | None = None) -> Any:
    answer = call(*words, owning=owning)
    try:
        return json.JSONDecoder().raw_decode(answer[max(answer.find("{"), 0) :])[0]
    except ValueError:
        raise NoAnswer(f"osmo {' '.join(words[:2])} answered {answer[:200]!r}") from None


def check_bucket(url: str) -> None:
    for access in ("READ", "WRITE"):
        verdict = ask("data", "check", url, "-a", access)
        if verdict.get("status") != "pass":
            hint = "store the bucket's key with `osmo credential set`"
            raise SchedulerError(f"no {access.lower()} access to {url}: {verdict.get('error')}", hint)


def upload(url: str, path: Path, *, once: bool = False) -> None:
    listed = call("data", "list", url, "-r", "--no-pager") if once else ""
    if not any(line.endswith(f"/{path.name}") for line in listed.splitlines()):
        call("data", "upload", url, str(path), timeout=None)


def find(name: str) -> str | None:
    """The id of the workflow that was submitted under this name. A failed validation leaves a record of it too."""
    listed = ask("workflow", "list", "-t", "json", "--name", name, "--count", "100")["workflows"]
    real = (one["name"] for one in listed if one["status"] != "FAILED_SUBMISSION")
    return next((found for found in real if found.rpartition("-")[0] == name), None)


def cancel(workflow: str) -> None:
    answer = call("workflow", "cancel", workflow, "-t", "json")
    if "cancelation failed" in answer:
        status = ask("workflow", "query", workflow, "-t", "json")["status"]
        if status != "COMPLETED" and not status.startswith("FAILED"):
            raise SchedulerError(answer.strip(), "try again, or use `osmo workflow cancel --force`")

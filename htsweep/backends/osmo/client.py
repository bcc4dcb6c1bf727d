"""Calls to the `osmo` command. It prints errors to stdout, and some of its subcommands exit with 0 on failure."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from htsweep.backends import programs
from htsweep.errors import SchedulerError, SchedulerNoAnswer

UNREACHABLE, BUSY = 10, 75  # exit statuses of `osmo`
MAX_TRIES = 3
TIMEOUT = 90  # seconds; the requests that `osmo` makes time out after 60


def call(*arguments: str, timeout: float | None = TIMEOUT, lease_folder: Path | None = None) -> str:
    """Run `osmo` and return its stdout. Retry after a temporary error, except for a submission (`lease_folder`)."""
    for attempt in range(1, MAX_TRIES + 1):
        status, out, err = programs.run(
            ["osmo", *arguments], timeout, "install OSMO's CLI, and log in", lease_folder=lease_folder
        )
        if status not in (UNREACHABLE, BUSY) or lease_folder or attempt == MAX_TRIES:
            break
        time.sleep(attempt / 2)
    if status:
        message = " ".join((out.strip() or err.strip()).split())[-500:]
        error_type = SchedulerError if status in (1, 2, BUSY) else SchedulerNoAnswer
        hint = "`htsweep doctor --backend osmo` checks the set-up"
        raise error_type(f"osmo {' '.join(arguments[:2])} failed: {message}", hint)
    return out


def call_json(*arguments: str, lease_folder: Path | None = None) -> Any:
    """Run `osmo` and return the JSON object in its output."""
    output = call(*arguments, lease_folder=lease_folder)
    try:
        return json.JSONDecoder().raw_decode(output[max(output.find("{"), 0) :])[0]
    except ValueError:
        raise SchedulerNoAnswer(f"osmo {' '.join(arguments[:2])} answered {output[:200]!r}") from None


def check_bucket(url: str) -> None:
    for access in ("READ", "WRITE"):
        response = call_json("data", "check", url, "-a", access)
        if response.get("status") != "pass":
            hint = "store the bucket's key with `osmo credential set`"
            raise SchedulerError(f"no {access.lower()} access to {url}: {response.get('error')}", hint)


def upload(url: str, path: Path, *, skip_if_present: bool = False) -> None:
    listed = call("data", "list", url, "-r", "--no-pager") if skip_if_present else ""
    if not any(line.endswith(f"/{path.name}") for line in listed.splitlines()):
        call("data", "upload", url, str(path), timeout=None)


def find_workflow_id(name: str) -> str | None:
    """Return the id of the workflow submitted under this name. OSMO lists failed validations too; ignore those."""
    listed = call_json("workflow", "list", "-t", "json", "--name", name, "--count", "100")["workflows"]
    ids = (entry["name"] for entry in listed if entry["status"] != "FAILED_SUBMISSION")
    return next((workflow_id for workflow_id in ids if workflow_id.rpartition("-")[0] == name), None)


def cancel_workflow(workflow_id: str) -> None:
    output = call("workflow", "cancel", workflow_id, "-t", "json")
    if "cancelation failed" in output:
        status = call_json("workflow", "query", workflow_id, "-t", "json")["status"]
        if status != "COMPLETED" and not status.startswith("FAILED"):
            raise SchedulerError(output.strip(), "try again, or use `osmo workflow cancel --force`")

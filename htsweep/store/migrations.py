"""Records of earlier formats, as today's code reads them. Nothing on disk is rewritten.

What stands here describes a released format, so it must not follow later changes to the code that wrote it.
"""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htsweep.store.batch import Batch

_METRICS_OF_FORMAT_1 = r"(?i)tfevents|\.(npz|csv|tsv|json|jsonl|ndjson)$"


def manifest(record: dict[str, Any]) -> dict[str, Any]:
    if record["format"] == 1:
        record = record | {"jobs": _jobs_of_format_1(record), "stamp": ""}
    return record


def _jobs_of_format_1(record: dict[str, Any]) -> list[list[int]]:
    """Runs with the same resources shared a job, unless they were evaluations or had several nodes."""
    size, nodes = (int(float(record["settings"].get(name) or 1)) for name in ("runs_per_job", "nodes"))
    commands, runs = record["commands"], record["runs"]
    if size == 1 or nodes > 1 or any(command.get("source") for command in commands):
        return [[number] for number, _, _ in runs]
    alike: dict[tuple[float, ...], list[int]] = {}
    for number, index, _ in runs:
        alike.setdefault(tuple(commands[index]["resources"].values()), []).append(number)
    return [numbers[start : start + size] for numbers in alike.values() for start in range(0, len(numbers), size)]


def ledger(record: dict[str, Any], batches: Callable[[], list[Batch]]) -> dict[str, Any]:
    """Format 1 knew a tarball by its size and time, and a file by the path that it was given."""
    if record["format"] > 1:
        return record
    holders: dict[str, list[tuple[Batch, str]]] = {}
    for batch in batches():
        for run in batch.runs:
            holders.setdefault(str(run.number), []).append((batch, run.command.side))
    runs = {}
    for number, entry in record["runs"].items():
        if number in holders:
            size, written = entry["stamp"] or (0, 0)
            sent_before = [holder for holder in holders[number] if holder[0].created <= written / 1e9]
            batch, side = sent_before[-1] if sent_before else holders[number][0]
            files = [(_name_of_format_1(path, number, side), path, False) for path in entry["files"]]
            runs[number] = {"batch": batch.number, "size": size, "folder": side, "files": files}
    return {"runs": runs}


def _name_of_format_1(path: str, run: str, side: str) -> str:
    name = re.sub(rf"^clashes-\d+/run_{run}/|\.run_{run}(?=(\.[^./]*)?$)", "", path)
    return name.removeprefix(f"{side}/") if side else name


def without_copies(files: dict[str, str]) -> dict[str, str]:
    """Format 1 did not mark what stands for a link. It listed that after the file, whose time and bytes it has."""
    first: dict[tuple[int, int], str] = {}
    originals = {}
    for name, path in files.items():
        status = os.stat(path)
        like = first.setdefault((status.st_size, status.st_mtime_ns), path)
        if like == path or not re.search(_METRICS_OF_FORMAT_1, name) or not filecmp.cmp(like, path, shallow=False):
            originals[name] = path
    return originals

"""Records of earlier formats, as today's code reads them. Nothing on disk is rewritten.

What stands here describes a released format, so it must not follow later changes to the code that wrote it.
"""

from __future__ import annotations

from typing import Any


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

"""Records of earlier formats, as today's code reads them. Nothing on disk is rewritten.

What stands here describes those formats, so it works on plain JSON and must not follow changes to today's types.
"""

from __future__ import annotations

import filecmp
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from htsweep.files import read_json

Json = dict[str, Any]
_ONCE_PARAMETERS = (
    "metric", "outputs", "live_interval", "quota", "resume_args", "slurm", "tune", "until_decided",
    "select_by", "repeats", "false_flag",
)  # fmt: skip
OLD_SEED_ARGS = ("--seed", "{seed}", "--run-id", "{run}")  # the default up to format 3
_METRICS_OF_FORMAT_1 = r"(?i)tfevents|\.(npz|csv|tsv|json|jsonl|ndjson)$"


def upgraded(kind: str, record: Json, path: str | Path) -> Json:
    """`kind` is the name of the record's class."""
    for changed_in, step in _STEPS.get(kind, ()):
        if record["format"] < changed_in:
            record = step(record, Path(path))
    return record


def _manifest_2(record: Json, _: Path) -> Json:
    return record | {"jobs": _jobs_of_format_1(record), "stamp": ""}


def _jobs_of_format_1(record: Json) -> list[list[int]]:
    """Runs with the same resources shared a job, unless they were evaluations or had several nodes."""
    size, nodes = (int(float(record["settings"].get(name) or 1)) for name in ("runs_per_job", "nodes"))
    commands, runs = record["commands"], record["runs"]
    if size == 1 or nodes > 1 or any(command.get("source") for command in commands):
        return [[number] for number, _, _ in runs]
    alike: dict[tuple[float, ...], list[int]] = {}
    for number, index, _ in runs:
        alike.setdefault(tuple(commands[index]["resources"].values()), []).append(number)
    return [numbers[start : start + size] for numbers in alike.values() for start in range(0, len(numbers), size)]


def _manifest_3(record: Json, _: Path) -> Json:
    commands = [_with_labels(command) for command in record["commands"]]
    return record | {
        "commands": commands,
        "waits": record.get("purpose") == "wait",
        "request": record["request"] or None,
    }


def _with_labels(command: Json) -> Json:
    """A command had a `side` and a `source`. Which attempt at that source it was given is not on record."""
    labels, inputs = [], []
    if command.get("side"):
        labels.append({"name": "side", "value": command["side"], "identifies": True})
    if command.get("source"):
        sweep, run, seed, argv = command["source"]
        labels.append({"name": "training_run", "value": f"{sweep}/{run}"})
        inputs.append({"sweep": sweep, "run": run, "seed": seed, "argv": argv, "role": "source"})
    return command | {"labels": labels, "inputs": inputs}


def _manifest_4(record: Json, _: Path) -> Json:
    if (request := record.get("request")) and request["file"].lower().endswith((".yaml", ".yml")):
        overrides = {_explicit(name, record): text for name, text in request.get("overrides", {}).items()}
        record = record | {"request": request | {"overrides": overrides}}
    return _with_defaults_of_format_3(record) | {"first_format": record["format"], "root": ""}


def _with_defaults_of_format_3(record: Json) -> Json:
    """A version's ID was the hash of the snapshot, or of an earlier one that differed only in figures and the like."""
    payload = record.get("payload", {"files": []})
    snapshots = (file["path"].rpartition("code-")[2] for file in payload["files"] if file["role"] == "code")
    old_id = payload.get("same_as") or next(snapshots, "").partition(".")[0]
    return record | {"settings": _with_seed_args(record["settings"]), "payload": payload | {"old_id": old_id}}


def _explicit(name: str, manifest: Json) -> str:
    """Up to format 3, `-s` took these names for a parameter if the sweep had one, or if there was no such setting."""
    setting = name.partition(".")[0]
    if setting not in _ONCE_PARAMETERS:
        return name
    flags = {
        word.partition("=")[0].lstrip("-")
        for one in manifest["commands"]
        for word in one["argv"]
        if "=" in word or word[:1] == "-"
    }
    return f"sweep_params.{name}" if setting not in manifest["settings"] or name in flags else name


def _mandate_4(record: Json, _: Path) -> Json:
    return record | {"variants": list(map(_with_defaults_of_format_3, record["variants"]))}


def _with_seed_args(settings: Json) -> Json:
    return settings if settings.get("seed_args") is not None else settings | {"seed_args": list(OLD_SEED_ARGS)}


def _merged_2(record: Json, path: Path) -> Json:
    """Format 1 knew a tarball by its size and time, and a file by the path that it was given."""
    holders: dict[str, list[tuple[Json, str]]] = {}
    for manifest in _manifests(path.parent):
        for number, index, _ in manifest["runs"]:
            holders.setdefault(str(number), []).append((manifest, manifest["commands"][index].get("side", "")))
    runs = {}
    for number, entry in record["runs"].items():
        if number in holders:
            size, written = entry["stamp"] or (0, 0)
            sent_before = [holder for holder in holders[number] if holder[0]["created"] <= written / 1e9]
            manifest, side = sent_before[-1] if sent_before else holders[number][0]
            files = [(_name_of_format_1(file, number, side), file, False) for file in entry["files"]]
            runs[number] = {"batch": manifest["number"], "size": size, "folder": side, "files": files}
    return record | {"runs": runs}


def _manifests(records: Path) -> list[Json]:
    paths = [path for path in records.glob("batch_*/manifest.json") if not path.with_name("void.json").exists()]
    return sorted(filter(None, map(read_json, paths)), key=lambda manifest: manifest["number"])


def _name_of_format_1(path: str, run: str, side: str) -> str:
    name = re.sub(rf"^clashes-\d+/run_{run}/|\.run_{run}(?=(\.[^./]*)?$)", "", path)
    return name.removeprefix(f"{side}/") if side else name


def _harvest_3(record: Json, _: Path) -> Json:
    return record | {"configurations": {_harvest_key(key): one for key, one in record["configurations"].items()}}


def _harvest_key(key: str) -> str:
    """It was [argv], or [argv, side, source]."""
    argv, *more = json.loads(key)
    named = [f"{name}={value}" for name, value in zip(("side", "source"), more) if value]
    return json.dumps([argv, *named], ensure_ascii=False)


def _ended_3(record: Json, _: Path) -> Json:
    names = ("state", "failure", "detail", "exit_code", "starts", "machine", "since", "memory_gb")
    return record | {"seen": [record["seen"][name] for name in names]}


# For each kind of record: the format in which it changed, and how to get there from the one before.
_STEPS: dict[str, list[tuple[int, Callable[[Json, Path], Json]]]] = {
    "Manifest": [(2, _manifest_2), (3, _manifest_3), (4, _manifest_4)],
    "Mandate": [(4, _mandate_4)],
    "Merged": [(2, _merged_2)],
    "Harvest": [(3, _harvest_3)],
    "Ended": [(3, _ended_3)],
}


OUTPUT_ENDINGS = (".png", ".pdf", ".svg", ".tex", ".csv", ".json", ".md", ".html")
_OUTPUT = re.compile(
    rb"Software.Matplotlib|/Creator \(Matplotlib|<dc:title>Matplotlib|% Needs the booktabs package\.|^\{\"caption\": "
    rb"|^[^\n]*,([^,\n]+),\1_low,\1_high|,state,last_step,score|\nread: [^\n]* is better|htsweep \d\.\d\.\d, \d{4}-"
)


def is_unrecorded_output(data: bytes) -> bool:
    """Return whether a file is a figure, table or report as formats 1 to 3 wrote them. They kept no record of those."""
    return bool(_OUTPUT.search(data[:4096]) or _OUTPUT.search(data[-4096:]))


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

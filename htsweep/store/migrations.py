"""Upgrading records of earlier formats as they are read. Nothing on disk is rewritten.

This code describes old formats, so it works on plain JSON and must not follow changes to the current types.
"""

from __future__ import annotations

import filecmp
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from htsweep.util.files import read_json

Json = dict[str, Any]
_FORMER_PARAMETER_NAMES = (
    "metric", "outputs", "live_interval", "quota", "resume_args", "slurm", "tune", "until_decided",
    "select_by", "repeats", "false_flag",
)  # fmt: skip
OLD_SEED_ARGS = ("--seed", "{seed}", "--run-id", "{run}")  # the default up to format 3
_METRICS_OF_FORMAT_1 = r"(?i)tfevents|\.(npz|csv|tsv|json|jsonl|ndjson)$"
OUTPUT_SUFFIXES = (".png", ".pdf", ".svg", ".tex", ".csv", ".json", ".md", ".html")
_OUTPUT = re.compile(
    rb"Software.Matplotlib|/Creator \(Matplotlib|<dc:title>Matplotlib|% Needs the booktabs package\.|^\{\"caption\": "
    rb"|^[^\n]*,([^,\n]+),\1_low,\1_high|,state,last_step,score|\nread: [^\n]* is better|htsweep \d\.\d\.\d, \d{4}-"
)


def upgrade(kind: str, record: Json, path: str | Path) -> Json:
    """Return a stored record in the current format. `kind` is the `KIND` of the record's class, if it has one."""
    for changed_in, step in _MIGRATIONS.get(kind, ()):
        if record["format"] < changed_in:
            record = step(record, Path(path))
    return record


def _manifest_to_format_2(record: Json, _: Path) -> Json:
    return record | {"jobs": _jobs_of_format_1(record), "stamp": ""}


def _jobs_of_format_1(record: Json) -> list[list[int]]:
    """Return the runs of each job. Runs with equal resources shared one, except evaluations and multi-node runs."""
    size, nodes = (int(float(record["settings"].get(name) or 1)) for name in ("runs_per_job", "nodes"))
    commands, runs = record["commands"], record["runs"]
    if size == 1 or nodes > 1 or any(command.get("source") for command in commands):
        return [[number] for number, _, _ in runs]
    by_resources: dict[tuple[float, ...], list[int]] = {}
    for number, index, _ in runs:
        by_resources.setdefault(tuple(commands[index]["resources"].values()), []).append(number)
    return [group[start : start + size] for group in by_resources.values() for start in range(0, len(group), size)]


def _manifest_to_format_3(record: Json, _: Path) -> Json:
    commands = [_with_labels(command) for command in record["commands"]]
    waits = record.get("purpose") == "wait"
    return record | {"commands": commands, "waits": waits, "request": record["request"] or None}


def _with_labels(command: Json) -> Json:
    """Convert a command's `side` and `source` to labels and inputs. The source's attempt was not recorded."""
    labels, inputs = [], []
    if command.get("side"):
        labels.append({"name": "side", "value": command["side"], "identifies": True})
    if command.get("source"):
        sweep, run, seed, argv = command["source"]
        labels.append({"name": "training_run", "value": f"{sweep}/{run}"})
        inputs.append({"sweep": sweep, "run": run, "seed": seed, "argv": argv, "role": "source"})
    return command | {"labels": labels, "inputs": inputs}


def _manifest_to_format_4(record: Json, _: Path) -> Json:
    if (request := record.get("request")) and request["file"].lower().endswith((".yaml", ".yml")):
        overrides = {_qualify_override(name, record): text for name, text in request.get("overrides", {}).items()}
        record = record | {"request": request | {"overrides": overrides}}
    return _with_defaults_of_format_3(record) | {"first_format": record["format"], "root": ""}


def _with_defaults_of_format_3(record: Json) -> Json:
    """Add the seed arguments and the version ID that were implicit up to format 3.

    The ID was the hash of the snapshot, or of an earlier snapshot that differed only in figures and similar files.
    """
    payload = record.get("payload", {"files": []})
    snapshots = (file["path"].rpartition("code-")[2] for file in payload["files"] if file["role"] == "code")
    old_id = payload.get("same_as") or next(snapshots, "").partition(".")[0]
    settings = record["settings"]
    if settings.get("seed_args") is None:
        settings = settings | {"seed_args": list(OLD_SEED_ARGS)}
    return record | {"settings": settings, "payload": payload | {"old_id": old_id}}


def _qualify_override(name: str, manifest: Json) -> str:
    """Return the name of a `-s` option, prefixed with `sweep_params.` if it meant a parameter.

    Up to format 3, these names meant a parameter if the sweep had that parameter, or if there was no such setting.
    """
    setting = name.partition(".")[0]
    if setting not in _FORMER_PARAMETER_NAMES:
        return name
    words = (word for command in manifest["commands"] for word in command["argv"])
    flags = {word.partition("=")[0].lstrip("-") for word in words if "=" in word or word[:1] == "-"}
    return f"sweep_params.{name}" if setting not in manifest["settings"] or name in flags else name


def _search_to_format_4(record: Json, _: Path) -> Json:
    return record | {"variants": list(map(_with_defaults_of_format_3, record["variants"]))}


def _merged_to_format_2(record: Json, path: Path) -> Json:
    """Upgrade merged.json. Format 1 identified a tarball by size and time, and a file by its merged path."""
    batches_by_run: dict[str, list[tuple[Json, str]]] = {}
    for manifest in _read_manifests(path.parent):
        for number, index, _ in manifest["runs"]:
            batches_by_run.setdefault(str(number), []).append((manifest, manifest["commands"][index].get("side", "")))
    runs = {}
    for number, entry in record["runs"].items():
        if number in batches_by_run:
            size, written = entry["stamp"] or (0, 0)
            submitted_before = [batch for batch in batches_by_run[number] if batch[0]["created"] <= written / 1e9]
            manifest, side = submitted_before[-1] if submitted_before else batches_by_run[number][0]
            files = [(_name_of_format_1(file, number, side), file, False) for file in entry["files"]]
            runs[number] = {"batch": manifest["number"], "size": size, "folder": side, "files": files}
    return record | {"runs": runs}


def _read_manifests(records: Path) -> list[Json]:
    paths = [path for path in records.glob("batch_*/manifest.json") if not path.with_name("void.json").exists()]
    return sorted(filter(None, map(read_json, paths)), key=lambda manifest: manifest["number"])


def _name_of_format_1(path: str, run: str, side: str) -> str:
    """Return the name that a merged file had in its tarball."""
    name = re.sub(rf"^clashes-\d+/run_{run}/|\.run_{run}(?=(\.[^./]*)?$)", "", path)
    return name.removeprefix(f"{side}/") if side else name


def _harvest_to_format_3(record: Json, _: Path) -> Json:
    return record | {"configurations": {_harvest_key(key): entry for key, entry in record["configurations"].items()}}


def _harvest_key(key: str) -> str:
    """Convert a key of the form [argv] or [argv, side, source]."""
    argv, *rest = json.loads(key)
    named = [f"{name}={value}" for name, value in zip(("side", "source"), rest) if value]
    return json.dumps([argv, *named], ensure_ascii=False)


def _fetched_job_to_format_3(record: Json, _: Path) -> Json:
    names = ("state", "failure", "detail", "exit_code", "starts", "machine", "since", "memory_gb")
    return record | {"seen": [record["seen"][name] for name in names]}


# By the record's `KIND`: each format in which it changed, with the function that upgrades it to that format.
_MIGRATIONS: dict[str, list[tuple[int, Callable[[Json, Path], Json]]]] = {
    "manifest": [(2, _manifest_to_format_2), (3, _manifest_to_format_3), (4, _manifest_to_format_4)],
    "search": [(4, _search_to_format_4)],
    "merged": [(2, _merged_to_format_2)],
    "harvest": [(3, _harvest_to_format_3)],
    "fetched_job": [(3, _fetched_job_to_format_3)],
}


def is_unrecorded_output(data: bytes) -> bool:
    """Return whether a file is a figure, table or report that htsweep wrote up to format 3, unrecorded."""
    return bool(_OUTPUT.search(data[:4096]) or _OUTPUT.search(data[-4096:]))


def without_copies(files: dict[str, str]) -> dict[str, str]:
    """Return the files without the copies that replaced links, which format 1 did not mark.

    Such a copy is listed after its original, and has the same time and bytes.
    """
    first: dict[tuple[int, int], str] = {}
    originals = {}
    for name, path in files.items():
        stat = os.stat(path)
        original = first.setdefault((stat.st_size, stat.st_mtime_ns), path)
        may_be_copy = original != path and re.search(_METRICS_OF_FORMAT_1, name)
        if not (may_be_copy and filecmp.cmp(original, path, shallow=False)):
            originals[name] = path
    return originals

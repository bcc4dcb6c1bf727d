"""Find the runs that Hydra, MLflow, Sacred and W&B stored, each with its configuration and how it ended."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import yaml

from htsweep import __version__
from htsweep.config import yaml_document
from htsweep.datasets.folders import found_run
from htsweep.datasets.folders.found_run import (
    CANCELLED,
    CRASHED,
    DELETED,
    DONE,
    QUEUED,
    RUNNING,
    TIMED_OUT,
    UNREADABLE,
    FoundRun,
    walk_files,
)
from htsweep.datasets.folders.path_pattern import TIMESTAMP
from htsweep.metrics.cache import file_stamp
from htsweep.metrics.load import READ_ERRORS
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.util.console import log, progress_bar
from htsweep.util.files import write_text
from htsweep.worker.metrics.readers.wandb_records import RecordParser

# The parts of a path that say only when and how runs were launched.
_LAUNCH = re.compile(rf"\b(multirun|outputs)\b|{TIMESTAMP}|20\d\d-[01]\d-[0-3]\d")
_MLFLOW_ID = re.compile(r"[0-9a-f]{32}")
_MLFLOW_ENDINGS = {"1": RUNNING, "2": QUEUED, "3": DONE, "4": CRASHED, "5": CANCELLED}
_MLFLOW_TAGS = ("mlflow.runName", "mlflow.source.name", "mlflow.parentRunId")
_SACRED_ENDINGS = {"COMPLETED": DONE, "RUNNING": RUNNING, "QUEUED": QUEUED, "FAILED": CRASHED, "TIMEOUT": TIMED_OUT}
_WANDB_FOLDER = re.compile(r"(offline-)?run-(?P<time>\d{8}_\d{6})-(?P<id>.+)")
_WANDB_OWN_FILES = re.compile(r"(code|media)/.*|config\.yaml|requirements\.txt|wandb-(metadata|job)\.json")
_WANDB_INTERRUPTED = 255  # the exit code that W&B records for Ctrl-C


class StoredRunFinder:
    """Finds stored runs. `cache` is a private folder in which it keeps what is slow to read."""

    def __init__(self, cache: Path) -> None:
        self._wandb_files = _WandbFiles(cache / "wandb.json")
        self._experiments: dict[str, Mapping[str, Any]] = {}
        self._mlflow_parents: dict[FoundRun, str] = {}

    def find(self, folder: str) -> list[FoundRun]:
        """Return the runs at any depth under a folder, which may itself be a run."""
        places = list(find_run_folders(folder))
        runs = [
            self._read(*place) for place in (progress_bar(places, description="finding runs") if places[1:] else places)
        ]
        return _join_resumed_wandb_runs(self._resolve_mlflow_parents(runs))

    def save_cache(self) -> None:
        self._wandb_files.save()

    def _read(self, library: str, folder: str) -> FoundRun:
        readers = {"hydra": self._read_hydra, "mlflow": self._read_mlflow, "wandb": self._read_wandb}
        try:
            run = readers.get(library, _read_sacred)(folder)
        except (*READ_ERRORS, OSError, yaml.YAMLError, HtsweepError) as error:
            log.warning(f"left out {folder}, whose records cannot be read: {' '.join(str(error).split())}")
            return FoundRun(folder, {}, {}, UNREADABLE)
        run.names["folder"] = _LAUNCH.sub("*", os.path.dirname(folder))
        return run

    def _read_hydra(self, folder: str) -> FoundRun:
        hydra = _load_yaml(f"{folder}/.hydra/hydra.yaml")["hydra"]
        config = _flatten(_load_yaml(f"{folder}/.hydra/config.yaml"), parse=True)
        typed = (override.lstrip("+").partition("=") for override in hydra.get("overrides", {}).get("task") or ())
        overrides = {name: value for name, _, value in typed if not name.startswith("~")}
        choices = overrides | hydra.get("runtime", {}).get("choices", {})  # Hydra 1.0 does not list its choices
        groups = {
            name: value for name, value in choices.items() if name not in config and not name.startswith("hydra/")
        }
        job = hydra.get("job", {})
        params = {"program": job.get("name"), **_flatten(groups, parse=True), **config}
        run = FoundRun(folder, params, dict(walk_files(folder)), groups=tuple(groups), overridden=tuple(overrides))
        if stamp := re.search(TIMESTAMP, os.path.abspath(folder)):
            with suppress(ValueError):
                run.started = datetime.strptime(re.sub(r"\D", "", stamp[0])[:14], "%Y%m%d%H%M%S").timestamp()
        inner = [self._read(*place) for place in find_run_folders(folder, skip_top=True)]
        run.ending = found_run.read_ending(run, inner)
        return run

    def _read_mlflow(self, folder: str) -> FoundRun:
        meta, run_id = _load_yaml(f"{folder}/meta.yaml"), os.path.basename(os.path.abspath(folder))
        parent = os.path.dirname(os.path.abspath(folder))
        if parent not in self._experiments:
            self._experiments[parent] = (
                _load_yaml(f"{parent}/meta.yaml") if os.path.isfile(f"{parent}/meta.yaml") else {}
            )
        experiment = self._experiments[parent]
        params = {"experiment": experiment.get("name")}
        params |= {name: _parse_text(_read_text(path)) for name, path in walk_files(f"{folder}/params")}
        files = {
            name: path
            for part in ("metrics", "artifacts")
            for name, path in walk_files(f"{folder}/{part}", f"{run_id}/{part}/")
        }
        is_deleted = "deleted" in (meta.get("lifecycle_stage"), experiment.get("lifecycle_stage"))
        ending = DELETED if is_deleted else _MLFLOW_ENDINGS.get(meta.get("status", ""), RUNNING)
        run = FoundRun(folder, params, files, ending, own_id=run_id)
        start, end = (str(meta.get(name)) for name in ("start_time", "end_time"))
        run.started = int(start) / 1000 if start.isdigit() else None
        run.seconds = (int(end) - int(start)) / 1000 if start.isdigit() and end.isdigit() else None
        tags = {name: _read_text(path) for name, path in walk_files(f"{folder}/tags") if name in _MLFLOW_TAGS}
        run.names["run_name"] = tags.get("mlflow.runName")
        if program := tags.get("mlflow.source.name"):
            run.names["program"] = os.path.basename(program)
        if parent_id := tags.get("mlflow.parentRunId"):
            self._mlflow_parents[run] = parent_id
        return run

    def _resolve_mlflow_parents(self, runs: list[FoundRun]) -> list[FoundRun]:
        """Give nested runs their parents' parameters. A parent is never a seed of its children's configuration."""
        by_id = {run.own_id: run for run in runs}
        parents = {run: by_id[self._mlflow_parents[run]] for run in runs if self._mlflow_parents.get(run) in by_id}
        for child in sorted(parents, key=lambda run: run.started or 0):  # so a parent has inherited before its child
            child.params = parents[child].params | child.params
        with_metrics = {run for run in parents.values() if any("/metrics/" in name for name in run.files)}
        for run in runs if with_metrics else ():
            run.params["parent_run"] = run in with_metrics
        only_grouping = set(parents.values()) - with_metrics
        return [run for run in runs if run not in only_grouping]

    def _read_wandb(self, folder: str) -> FoundRun:
        match = _WANDB_FOLDER.fullmatch(os.path.basename(os.path.abspath(folder)))
        assert match
        started = datetime.strptime(match["time"], "%Y%m%d_%H%M%S").timestamp()
        run = FoundRun(folder, {}, _list_wandb_files(folder), started=started, own_id=match["id"])
        if path := next((path for name, path in run.files.items() if name.endswith(".wandb")), None):
            config, code = self._wandb_files.read(path)
            run.params = _flatten(config)
            run.ending = {None: RUNNING, 0: DONE, _WANDB_INTERRUPTED: CANCELLED}.get(code, CRASHED)
        else:  # only the files that W&B uploads were kept
            stored = _load_yaml(f"{folder}/files/config.yaml")
            config = {
                name: item["value"] for name, item in stored.items() if isinstance(item, dict) and name != "_wandb"
            }
            run.params = _flatten(config, parse=True)
            run.ending = found_run.read_ending(run) if "files/wandb-summary.json" in run.files else RUNNING
        with suppress(OSError, *READ_ERRORS):
            run.names["program"] = os.path.basename(
                json.loads(_read_text(f"{folder}/files/wandb-metadata.json"))["program"]
            )
        return run


def find_run_folders(folder: str, skip_top: bool = False) -> Iterator[tuple[str, str]]:
    """Yield the library and the path of each stored run under a folder, once even if links lead to it."""
    top, seen = os.path.realpath(folder), set()
    waiting = [(folder, top)]
    links: list[tuple[str, str]] = []  # followed last, so that a run is named by its own path
    while waiting or links:
        path, real = waiting.pop() if waiting else links.pop(0)
        if real in seen:
            continue
        seen.add(real)
        entries = found_run.list_folder(path)
        names = {entry.name for entry in entries}
        library = "" if skip_top and real == top else _recognize(path, os.path.basename(real), names)
        if library and not (library == "hydra" and _holds_hydra_runs(path)):
            yield library, path
        elif names.isdisjoint(("pyvenv.cfg", "conda-meta")):
            for entry in reversed([entry for entry in entries if found_run.may_hold_results(entry)]):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append((entry.path, os.path.join(real, entry.name)))
                elif found_run.is_folder(entry) and not Path(top).is_relative_to(os.path.realpath(entry.path)):
                    links.append((entry.path, os.path.realpath(entry.path)))


def _holds_hydra_runs(folder: str) -> bool:
    """Return whether a folder holds other runs, as a project's does that was once given as `hydra.run.dir=.`."""
    return any(library == "hydra" for library, _ in find_run_folders(folder, skip_top=True))


def _recognize(folder: str, name: str, names: set[str]) -> str:
    """Return the library that stored a run in this folder, or ""."""
    if ".hydra" in names and os.path.isfile(f"{folder}/.hydra/config.yaml"):
        return "hydra"
    if "meta.yaml" in names and _MLFLOW_ID.fullmatch(name) and not names.isdisjoint(("metrics", "params", "tags")):
        return "mlflow"  # a data set's folder has such a name too, but only meta.yaml
    if _WANDB_FOLDER.fullmatch(name) and ("files" in names or any(other.endswith(".wandb") for other in names)):
        return "wandb"
    if names >= {"run.json", "config.json"}:
        with suppress(OSError):
            if "cout.txt" in names or re.search(r'"experiment": \{', _read_text(f"{folder}/run.json")):
                return "sacred"
    return ""


def _read_sacred(folder: str) -> FoundRun:
    info, config = (json.loads(_read_text(f"{folder}/{name}.json")) for name in ("run", "config"))
    params = {"experiment": info.get("experiment", {}).get("name"), "program": info.get("command"), **_flatten(config)}
    files = {name: path for name, path in walk_files(folder) if name != "config.json"}
    run = FoundRun(folder, params, files, _SACRED_ENDINGS.get(info["status"], CANCELLED))
    times = [datetime.fromisoformat(info[name]) for name in ("start_time", "stop_time") if info.get(name)]
    run.started = times[0].replace(tzinfo=timezone.utc).timestamp() if times else None
    run.seconds = (times[1] - times[0]).total_seconds() if times[1:] else None
    return run


def _list_wandb_files(folder: str) -> dict[str, str]:
    records = {entry.name: entry.path for entry in found_run.list_folder(folder) if entry.name.endswith(".wandb")}
    saved = walk_files(f"{folder}/files")
    return records | {f"files/{name}": path for name, path in saved if not _WANDB_OWN_FILES.fullmatch(name)}


def _join_resumed_wandb_runs(runs: list[FoundRun]) -> list[FoundRun]:
    """Make one run of the folders that have the same ID and configuration. It ended as the last of them did."""
    parts: dict[object, list[FoundRun]] = {}
    for run in runs:
        is_wandb = run.own_id and _WANDB_FOLDER.fullmatch(os.path.basename(run.path))
        key = (os.path.dirname(run.path), run.own_id, frozenset(run.params.items())) if is_wandb else run
        parts.setdefault(key, []).append(run)
    joined = []
    for same in parts.values():
        last = max(same, key=lambda run: run.started or 0)
        if same[1:]:
            last.files = {
                f"{os.path.basename(run.path)}/{name}": path for run in same for name, path in run.files.items()
            }
        joined.append(last)
    return joined


class _WandbFiles:
    """The configuration and exit code in each .wandb file. They are cached, since the whole file must be parsed."""

    def __init__(self, cache: Path) -> None:
        self._cache, self._has_changed = cache, False
        self._known: dict[str, Any] = {}
        with suppress(OSError, *READ_ERRORS):
            self._known = dict(json.loads(cache.read_bytes()))

    def read(self, path: str) -> tuple[dict[str, Any], int | None]:
        path, stamp = os.path.abspath(path), [__version__, *(file_stamp(path) or ())]
        with suppress(*READ_ERRORS):
            cached_stamp, config, code = self._known[path]
            if cached_stamp == stamp:
                return config, code
        parser, config, code = RecordParser(), {}, None
        with open(path, "rb") as stream:
            while data := stream.read(1024**2):
                for kind, values in parser.feed(data):
                    if kind == "config":
                        config |= values
                    elif kind == "exit":
                        code = values["code"]
        self._known[path], self._has_changed = (stamp, config, code), True
        return config, code

    def save(self) -> None:
        if self._has_changed:
            present = {path: entry for path, entry in self._known.items() if os.path.exists(path)}
            with suppress(OSError):
                write_text(self._cache, json.dumps(present), 0o600, durable=False)


def _read_text(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as stream:
        text = stream.read(yaml_document.MAX_BYTES + 1)
    if len(text) > yaml_document.MAX_BYTES:
        raise ValueError(f"{os.path.basename(path)} is over the limit of {yaml_document.MAX_BYTES >> 20} MB")
    return text


def _load_yaml(path: str) -> dict[str, Any]:
    """Read a mapping with every value as text. Tags, such as Hydra's for Python paths, are ignored."""
    text = _read_text(path)
    if "&" in text and "*" in text:  # aliases can expand without bound, and the project's slower reader checks that
        return yaml_document.load(Path(path), os.path.basename(path))
    return dict(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {})


def _parse_text(text: str) -> Any:
    return None if text in ("null", "None") else parameters.parse_value(str(text))


def _flatten(config: Mapping[str, Any], parse: bool = False, prefix: str = "") -> parameters.Params:
    """Return nested values under names such as model.depth. With `parse`, text is read as numbers where it can be."""
    params: parameters.Params = {}
    for name, value in config.items():
        value = _unpickle(value)
        if isinstance(value, dict):
            params |= _flatten(value, parse, f"{prefix}{name}.")
        elif not name.startswith("__"):  # Sacred stores the docstring of a configuration as __doc__
            params[prefix + name] = _to_parameter(value, parse)
    return params


def _unpickle(value: Any) -> Any:
    """Return the plain value of a tuple or a NumPy number that Sacred wrote with jsonpickle."""
    if isinstance(value, dict) and "py/tuple" in value:
        return value["py/tuple"]
    return value["value"] if isinstance(value, dict) and "py/object" in value and "value" in value else value


def _to_parameter(value: Any, parse: bool) -> Any:
    if isinstance(value, list):
        return tuple(_to_parameter(_unpickle(item), parse) for item in value)
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True)
    if isinstance(value, str) and parse:
        return _parse_text(value)
    return "nan" if value != value else value  # NaN would differ from itself

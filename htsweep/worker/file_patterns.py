"""Classify a run's files by name: caches, possible metric files, and matches of the `outputs` setting."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Collection, Sequence

CACHES = frozenset(
    {
        "__pycache__", ".cache", ".git", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints", ".nv",
        ".triton", "node_modules", "site-packages", "MUJOCO_LOG.TXT",
    }
)  # fmt: skip
_ID = r"(?<![a-z])(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{6,}(?![a-z])"
# The time and the random ID in wandb/run-TIME-ID/run-ID.wandb
_WANDB_RUN = r"((?<=wandb/run-)|(?<=wandb/offline-run-))\d{8}_\d{6}-[^/]+|(?<=run-)[^/]+(?=\.wandb$)"
_VARYING = _WANDB_RUN + "|" + _ID + r"|\d+([-_.:]\d+(?![0-9a-f]*[a-f]))*"
ENVIRONMENT_PARTS = ("pyvenv.cfg", "bin/", "lib/", "lib64", "include/", "share/", "conda-meta/")
TEXT_SUFFIXES, ARRAY_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".log"), (".npz", ".npy")
MAX_ARRAY_BYTES = 1024**2


def is_cache(name: str) -> bool:
    parts = name.split("/")
    return not CACHES.isdisjoint(parts) or any(part.endswith(".egg-info") for part in parts)


def may_be_metrics(name: str) -> bool:
    return (name.lower().endswith(TEXT_SUFFIXES + ARRAY_SUFFIXES) or is_event_log(name)) and not is_cache(name)


def is_event_log(name: str) -> bool:
    """Return whether a file is TensorBoard's or W&B's. Both start a new file each time that a program starts."""
    return "tfevents" in name or name.endswith(".wandb")


def is_small_metrics(name: str, size: int) -> bool:
    """Return whether a file may hold metrics, and is not an array as large as weights or a replay buffer."""
    is_large_array = name.lower().endswith(ARRAY_SUFFIXES) and size > MAX_ARRAY_BYTES
    return bool(size) and may_be_metrics(name) and not is_large_array


def environment_prefixes(paths: Collection[str], base: str) -> tuple[str, ...]:
    """Return the prefixes of the paths that belong to a virtual or conda environment."""
    prefixes = []
    for path in paths:
        folder = re.sub(r"(pyvenv\.cfg|conda-meta/history)$", "", path)
        if folder != path and f"{base}/".startswith(folder):  # as after `python -m venv .`
            prefixes += [folder + part for part in ENVIRONMENT_PARTS]
        elif folder != path:
            prefixes.append(folder)
    return tuple(prefixes)


def top_folder(name: str) -> str:
    """Return the name's outermost folder with a slash, or the name itself if it has no folder."""
    home, rest = ("~/", name[2:]) if name.startswith("~/") else ("", name)
    first, slash, _ = rest.partition("/")
    return home + first + slash


def generalize(name: str) -> str:
    """Return a pattern for this name that also fits other runs, whose names may hold another seed, time or id."""
    pattern = re.sub(_VARYING, "*", re.sub(r"([?[])", r"[\1]", name))
    extension = os.path.splitext(name)[1]
    if re.fullmatch(r"\.[a-z]+\d", extension):  # such as .mp4
        pattern = pattern[:-1] + extension[-1]
    if re.match(_ID, name):
        return "[0-9a-f]" + pattern
    return "[0-9]" + pattern if name[:1].isdigit() else pattern


def mask_timestamps(name: str) -> str:
    """Replace with * any timestamp in the name, the host and process that TensorBoard appends, and W&B's run ID."""
    return re.sub(_WANDB_RUN + r"|(?<=tfevents).*|\d[\d_:.T-]{6,}\d", "*", name)


def is_named_literally(patterns: Sequence[str], name: str) -> bool:
    """Return whether a pattern with no * names this path or a folder above it. Only then is a cache saved."""
    literal = [pattern for pattern in patterns if "*" not in pattern]
    return "__pycache__" not in name.split("/") and bool(match_patterns(literal, name))


def _match_parts(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Return whether the pattern matches this path or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_match_parts(pattern[1:], parts[skip:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _match_parts(pattern[1:], parts[1:])


def match_patterns(patterns: Sequence[str], name: str) -> bool | None:
    """Return True if a pattern selects the path, False if a `!` pattern excludes it, and None if none matches.

    As in .gitignore, the last match counts, and a pattern with no slash before its end matches at any depth.
    """
    for pattern in reversed(patterns):
        bare = pattern[1:] if pattern.startswith("!") else pattern
        parts = [part for part in bare.split("/") if part not in ("", ".")]
        if _match_parts(parts if "/" in bare.rstrip("/") else ["**", *parts], name.split("/")):
            return bare == pattern
    return None


def saves_everything(outputs: Sequence[str] | None) -> bool:
    """Return whether the `outputs` setting is unset, or only excludes."""
    return outputs is None or (bool(outputs) and all(pattern.startswith("!") for pattern in outputs))


def is_saved(outputs: Sequence[str] | None, name: str) -> bool:
    """Return whether a successful run's file is saved under this `outputs` setting."""
    if name.startswith("results/"):
        rules = [pattern for pattern in outputs or () if re.match(r"!?(\./)?results/", pattern)]
        return match_patterns(rules, name) is not False
    is_selected = match_patterns(outputs or (), name)
    return saves_everything(outputs) if is_selected is None else is_selected

"""Which of the files that a run made are caches, and which the `outputs` setting names."""

from __future__ import annotations

import fnmatch
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

CACHES = frozenset(
    {
        "__pycache__", ".cache", ".git", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints", ".nv",
        ".triton", "node_modules", "site-packages", "MUJOCO_LOG.TXT",
    }
)  # fmt: skip


def is_cache(name: str) -> bool:
    parts = name.split("/")
    return not CACHES.isdisjoint(parts) or any(part.endswith(".egg-info") for part in parts)


def disposable(paths: Collection[str]) -> tuple[str, ...]:
    """The folders among these paths that hold an environment, or only W&B's copy of what it has uploaded."""
    environments = [os.path.dirname(path) for path in paths if path.endswith(("/pyvenv.cfg", "/conda-meta/history"))]
    offline = {path.partition("/wandb/offline-run-")[0] for path in paths if "/wandb/offline-run-" in path}
    online = {path.partition("/wandb/run-")[0] for path in paths if "/wandb/run-" in path}
    return (
        *(folder.replace("/conda-meta", "") + "/" for folder in environments),
        *(f"{folder}/wandb/" for folder in online - offline),
    )


def _match(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the pattern stands for this path, or for a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_match(pattern[1:], parts[skip:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _match(pattern[1:], parts[1:])


def verdict(patterns: Sequence[str], name: str) -> bool | None:
    """True if the path is to come home, False if a `!` pattern gives it up, None if no pattern speaks of it.

    As in .gitignore, the last match counts, and a pattern with no slash before its end matches at any depth.
    """
    for pattern in reversed(patterns):
        bare = pattern[1:] if pattern.startswith("!") else pattern
        parts = [part for part in bare.split("/") if part not in ("", ".")]
        if _match(parts if "/" in bare.rstrip("/") else ["**", *parts], name.split("/")):
            return bare == pattern
    return None

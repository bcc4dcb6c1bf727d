"""The names of the built-in backends, and of those that other packages provide (plugins).

The search for plugins is slow, so it starts only for a name that means nothing else.
"""

from __future__ import annotations

import functools
from collections.abc import Container
from typing import TYPE_CHECKING

from htsweep.config.stored_settings import StoredString
from htsweep.model.constants import BACKENDS
from htsweep.model.errors import suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "htsweep.backends"


@functools.cache
def find_plugins() -> dict[str, EntryPoint]:
    """Return the entry point of each plugin by its name in lower case, without importing any plugin."""
    from importlib import metadata

    plugins: dict[str, EntryPoint] = {}
    for package in metadata.distributions():  # `entry_points(group=)` needs Python 3.10
        for entry_point in package.entry_points:
            if entry_point.group == ENTRY_POINT_GROUP and entry_point.name.lower() not in BACKENDS:
                plugins.setdefault(entry_point.name.lower(), entry_point)
    return plugins


def all_backends() -> list[str]:
    return [*BACKENDS, *sorted(find_plugins())]


def is_backend(name: str) -> bool:
    return name in BACKENDS or name in find_plugins()


def parse_backend(word: str) -> str:
    """Return the backend that a user has typed, in lower case. Raise ValueError if there is none."""
    if not is_backend(word.lower()):
        raise ValueError(f"cannot be {word!r}; {suggest(word, all_backends())}")
    return word.lower()


def is_backend_section(key: str, other_keys: Container[str]) -> bool:
    """Return whether a top-level key is a backend's section, and not one of the `other_keys` of its file."""
    if key in other_keys:
        return False
    # An unknown key of a stored batch is never an error, and its plugin may have been uninstalled.
    return isinstance(key, StoredString) or is_backend(key)


def is_plugin_option(name: str) -> bool:
    """Return whether the name of a `-s` option is PLUGIN.KEY."""
    section, dot, _ = name.partition(".")
    return bool(dot) and section in find_plugins()

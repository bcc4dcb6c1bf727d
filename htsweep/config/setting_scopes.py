"""The scope of each setting, which determines the commands that can override it."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator
from typing import Any

from htsweep.config.schema import Scope
from htsweep.config.settings import Settings
from htsweep.model.errors import HtsweepError

_REASON_AND_HINT: dict[Scope, tuple[str, str]] = {
    "build": ("only `htsweep env build` reads it", "set it in htsweep.yaml, and build again"),
    "analysis": ("it only affects how results are read", "set it in htsweep.yaml or the sweep's file"),
    "project": (
        "the runs keep the code, inputs and environment that they ran with",
        "use `htsweep submit`, which resubmits failed runs with the current code; --run and -w select among them",
    ),
}


def iter_scopes(
    document: dict[str, Any], section: Any = Settings, inherited: Scope = "batch"
) -> Iterator[tuple[str, Scope]]:
    """Yield the dotted name and the scope of each setting in a document. Backends' sections are ignored."""
    fields = {field.name: field for field in dataclasses.fields(section) if field.metadata}
    for name, value in document.items():
        if name in fields:
            scope = fields[name].metadata["scope"] or inherited
            default = getattr(section(), name)
            if dataclasses.is_dataclass(default) and isinstance(value, dict):
                for inner, inner_scope in iter_scopes(value, type(default), scope):
                    yield f"{name}.{inner}", inner_scope
            else:
                yield name, scope


def require_scopes(allowed: Container[Scope], document: dict[str, Any], command: str) -> None:
    """Raise an error if a `-s` option would have no effect on this command.

    Settings in files serve many commands, and so are not checked in this way.
    """
    for name, scope in iter_scopes(document):
        if scope not in allowed:
            reason, hint = _REASON_AND_HINT[scope]
            raise HtsweepError(f"{command} cannot change {name}: {reason}", hint)

"""The Python API for a project that has a host: the function runs there, and its result is rebuilt here."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from htsweep.config import host
from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.names import HOST_VARIABLE

if TYPE_CHECKING:
    from htsweep.hosts.remote import Remote

F = TypeVar("F", bound=Callable[..., Any])
_HERE = f"with {HOST_VARIABLE}=none, this machine's own results are meant"


@dataclass
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


def _with_host(function: F, instead: Callable[[Project, host.Host, dict[str, Any]], Any]) -> F:
    @functools.wraps(function)
    def routed(*words: Any, **keywords: Any) -> Any:
        project = Project.find(keywords.get("project"))
        if not (named := host.of(project)):
            return function(*words, **keywords)
        arguments = inspect.signature(function).bind(*words, **keywords).arguments
        return instead(project, named, {name: value for name, value in arguments.items() if name != "project"})

    return cast(F, routed)


def on_the_host(function: F) -> F:
    def call(project: Project, named: host.Host, arguments: dict[str, Any]) -> Any:
        from htsweep.engine import returning
        from htsweep.hosts.remote import Remote

        asked = Call(function.__name__, {name: _plain(value) for name, value in arguments.items()})
        remote = Remote(project, named, asked.arguments.get("sweep"))
        _prepare(remote, asked)
        return returning.rebuilt(remote, remote.ask("call", asked))

    return _with_host(function, call)


def only_here(function: F) -> F:
    """It must not act on this machine's results in place of the host's."""

    def refuse(_project: Project, named: host.Host, _arguments: dict[str, Any]) -> None:
        name = function.__name__
        raise HtsweepError(f"{name}() cannot work on {named.host}", f"the command `htsweep {name}` can; {_HERE}")

    return _with_host(function, refuse)


def _prepare(remote: Remote, asked: Call) -> None:
    sweep = asked.arguments.get("sweep")
    if asked.name == "submit":
        remote.send_code(sweep, asked.arguments.get("overrides") or {})
    elif asked.name == "status":
        remote.sync_code(sweep)
    if sweep:
        asked.arguments["sweep"] = remote.as_there(sweep)


def _plain(value: Any) -> Any:
    """As JSON can hold it. Settings are text anyway."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: str(one) for name, one in value.items()}
    if isinstance(value, Iterable):
        return list(map(_plain, value))
    if hasattr(value, "__index__"):  # NumPy's
        return int(value)
    raise HtsweepError("only a sweep that has a file can go to a host", f"run the script there; {_HERE}")

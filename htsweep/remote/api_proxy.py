"""Decorators for the Python API in a project with a host: a function runs there, and its result is rebuilt here."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from htsweep.config import host_settings
from htsweep.config.project import Project
from htsweep.model.constants import HOST_VARIABLE
from htsweep.model.errors import HtsweepError

if TYPE_CHECKING:
    from htsweep.remote.client import RemoteProject

F = TypeVar("F", bound=Callable[..., Any])
_LOCAL_HINT = f"to work on this machine instead, set {HOST_VARIABLE}=none"


@dataclass
class ApiCall:
    """A call of an API function, as it is passed to the host."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


def _route_to_host(function: F, instead: Callable[[Project, host_settings.HostSettings, dict[str, Any]], Any]) -> F:
    """Wrap a function so that `instead` is called in its place if the project has a host."""

    @functools.wraps(function)
    def routed(*args: Any, **kwargs: Any) -> Any:
        project = Project.find(kwargs.get("project"))
        if not (target := host_settings.load_host(project)):
            return function(*args, **kwargs)
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        return instead(project, target, {name: value for name, value in arguments.items() if name != "project"})

    return cast(F, routed)


def runs_on_host(function: F) -> F:
    """Make an API function run on the project's host, if it has one."""

    def call(project: Project, target: host_settings.HostSettings, arguments: dict[str, Any]) -> Any:
        # Imported late, so that commands without a host do not load the ssh client.
        from htsweep.remote import api_results
        from htsweep.remote.client import RemoteProject

        api_call = ApiCall(function.__name__, {name: _to_json_value(value) for name, value in arguments.items()})
        remote = RemoteProject(project, target, api_call.arguments.get("sweep"))
        _prepare_call(remote, api_call)
        return api_results.decode_result(remote, remote.request("call", api_call))

    return _route_to_host(function, call)


def local_only(function: F) -> F:
    """Make an API function raise an error if the project has a host, so it cannot act on local results instead."""

    def refuse(_project: Project, target: host_settings.HostSettings, _arguments: dict[str, Any]) -> None:
        name = function.__name__
        raise HtsweepError(f"{name}() cannot work on {target.host}", f"use the command `htsweep {name}`; {_LOCAL_HINT}")

    return _route_to_host(function, refuse)


def _prepare_call(remote: RemoteProject, call: ApiCall) -> None:
    """Upload the files that a call needs, and translate its sweep argument for the host."""
    sweep = call.arguments.get("sweep")
    if call.name == "submit":
        remote.upload_code(sweep, call.arguments.get("overrides") or {})
    elif call.name == "status":
        remote.sync_code(sweep)
    if sweep:
        call.arguments["sweep"] = remote.to_host_path(sweep)


def _to_json_value(value: Any) -> Any:
    """Convert an argument to a JSON value. The values of a mapping are settings, and so become strings."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: str(setting) for name, setting in value.items()}
    if isinstance(value, Iterable):
        return list(map(_to_json_value, value))
    if hasattr(value, "__index__"):  # a NumPy integer
        return int(value)
    raise HtsweepError(
        "only a sweep that has a file can be submitted on a host", f"run the script on the host; {_LOCAL_HINT}"
    )

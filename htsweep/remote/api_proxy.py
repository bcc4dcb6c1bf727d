"""Decorators for the Python API in a project with a host: a function runs there, and its result is rebuilt here."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from htsweep.config.host_settings import HostSettings, load_host
from htsweep.config.project import Project
from htsweep.model.constants import HOST_VARIABLE
from htsweep.model.errors import HtsweepError

F = TypeVar("F", bound=Callable[..., Any])
_LOCAL_HINT = f"to work on this machine instead, set {HOST_VARIABLE}=none"


def _route_to_host(function: F, instead: Callable[[Project, HostSettings, dict[str, Any]], Any]) -> F:
    """Wrap a function so that `instead` is called in its place if the project has a host."""

    @functools.wraps(function)
    def routed(*args: Any, **kwargs: Any) -> Any:
        project = Project.find(kwargs.get("project"))
        if not (host := load_host(project)):
            return function(*args, **kwargs)
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        return instead(project, host, {name: value for name, value in arguments.items() if name != "project"})

    return cast(F, routed)


def runs_on_host(function: F) -> F:
    """Make an API function run on the project's host, if it has one."""

    def call(project: Project, host: HostSettings, arguments: dict[str, Any]) -> Any:
        # Imported late, so that commands without a host do not load the ssh client.
        from htsweep.remote import api_results
        from htsweep.remote.client import RemoteProject

        arguments = {key: _to_json_value(value) for key, value in arguments.items()}
        name, sweep = function.__name__, arguments.get("sweep")
        remote = RemoteProject(project, host, sweep)
        if name == "submit":
            remote.upload_code(sweep, arguments.get("overrides") or {})
        elif name == "status":
            remote.sync_code(sweep)
        if sweep:
            arguments["sweep"] = remote.to_host_path(sweep)
        return api_results.decode_result(remote, remote.request("call_api", {"name": name, "arguments": arguments}))

    return _route_to_host(function, call)


def local_only(function: F) -> F:
    """Make an API function raise an error if the project has a host, so it cannot act on local results instead."""

    def refuse(_project: Project, host: HostSettings, _arguments: dict[str, Any]) -> None:
        name = function.__name__
        raise HtsweepError(f"{name}() cannot work on {host.host}", f"use the command `htsweep {name}`; {_LOCAL_HINT}")

    return _route_to_host(function, refuse)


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
    hint = f"run the script on the host; {_LOCAL_HINT}"
    raise HtsweepError("only a sweep that has a file can be submitted on a host", hint)

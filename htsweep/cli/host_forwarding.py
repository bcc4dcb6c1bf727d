"""Running a command on the project's host instead of on this machine. Each command declares how, with an `OnHost`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from htsweep.remote.client import RemoteProject

    Hook = Callable[[RemoteProject, Namespace], None]


class OnHost(NamedTuple):
    """How a command works in a project that has a host. By default it simply runs there."""

    stays_here: Callable[[Namespace], bool] = lambda _: False
    before: Hook | None = None  # uploads what the command needs
    after: Hook | None = None  # runs if the command succeeded
    writes_files: bool = False  # they are downloaded afterwards
    reads_stdin: bool = False


def upload_code(remote: RemoteProject, arguments: Namespace) -> None:
    """Upload the project, for a command that stages its code."""
    remote.upload_code(getattr(arguments, "sweep", None), {})


def sync_code(remote: RemoteProject, arguments: Namespace) -> None:
    """Upload the changed code, for a command that compares runs with it."""
    remote.sync_code(arguments.sweep)


RUNS_THERE = OnHost()
# For commands that need no host, and for analysis, which downloads the metrics that it needs.
RUNS_HERE = OnHost(stays_here=lambda _: True)


def run_command(arguments: Namespace, argv: list[str]) -> int:
    """Run a command on this machine or on the project's host, and return its exit status."""
    if not arguments.on_host.stays_here(arguments):
        from htsweep.config import host_settings
        from htsweep.config.project import Project

        project = Project.find()
        if host := host_settings.load_host(project):
            from htsweep.remote.client import RemoteProject

            return _run_on_host(RemoteProject(project, host, getattr(arguments, "sweep", None)), arguments, argv)
    return arguments.handler(arguments) or 0


def _run_on_host(remote: RemoteProject, arguments: Namespace, argv: list[str]) -> int:
    from pathlib import Path

    from htsweep.model.constants import BUNDLE_SUFFIX
    from htsweep.remote import client
    from htsweep.staging import output_provenance
    from htsweep.util.console import log

    how: OnHost = arguments.on_host
    options = vars(arguments)
    if how.before:
        how.before(remote, arguments)
    if how.writes_files:
        output = options.get("output")
        exit_status = client.run_and_download(remote, argv, output, how.reads_stdin)
        for path in [Path(output)] if output else Path.cwd().glob(f"*{BUNDLE_SUFFIX}"):
            output_provenance.record_file(remote.project, path)
    else:
        exit_status = remote.run(argv, needs_stdin=how.reads_stdin)
    if how.after and not exit_status:
        how.after(remote, arguments)
    if options.get("sweep") and exit_status < 2 and (options.get("wait") or options.get("watch")):
        hint = "`htsweep collect` downloads them; `table` and `plot` need no download"
        log.info(f"the files are on {remote.name}; {hint}")
    return exit_status

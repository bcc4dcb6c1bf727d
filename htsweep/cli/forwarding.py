"""Running a command on the project's host, in place of here."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from htsweep.cli import analysis, db, environment, housekeeping, launch, listing, monitor, results, versions
from htsweep.config.host import Host
from htsweep.config.project import Project
from htsweep.hosts import writing
from htsweep.hosts.remote import Remote
from htsweep.names import BUNDLE_ENDING
from htsweep.progress import log
from htsweep.staging import written

STAGING = (launch.submit, environment.shell, environment.doctor, environment.build, environment.image)  # need the code
WRITING = (analysis.harvest, housekeeping.rename, housekeeping.bundle, db.export, listing.export, versions.usage)
COMPARING = (monitor.status, launch.show, versions.diff, versions.provenance, housekeeping.bundle)  # with today's code
READING = (environment.shell, housekeeping.remove)  # their standard input


def run(project: Project, host: Host, arguments: Namespace, words: list[str]) -> int:
    command, sweep = arguments.handler, getattr(arguments, "sweep", None)
    remote = Remote(project, host, sweep)
    if command in STAGING:
        overrides = launch.overrides(arguments) if command is launch.submit else {}
        revisions = [arguments.commit or "HEAD"] if command is environment.image else []
        remote.send_code(sweep, {name: str(value) for name, value in overrides.items()}, revisions)
    if command in COMPARING:
        remote.sync_code(sweep)
    if command is housekeeping.bundle and arguments.output:
        from htsweep.engine import bundles

        bundles.refuse_to_overwrite(Path(arguments.output))
    if command in WRITING:
        status = writing.run(remote, words, output := getattr(arguments, "output", None))
        for path in [Path(output)] if output else Path.cwd().glob(f"*{BUNDLE_ENDING}"):
            written.record(project, path)
    else:
        status = remote.run(words, reads=command in READING)
    if command is housekeeping.rename and not status:
        from htsweep.engine import fetching

        fetching.follow_renaming(project, arguments.sweep, arguments.new)
    if command is results.collect and not status:
        from htsweep.engine import fetching

        print(f"fetched it from {remote.name} to {project.shown(fetching.fetch(remote, arguments.sweep))}/")
    elif sweep and status < 2 and (getattr(arguments, "wait", False) or getattr(arguments, "watch", False)):
        log.info(f"the files are on {remote.name}; `htsweep collect` fetches them, and `table` and `plot` work without")
    return status

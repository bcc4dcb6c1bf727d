"""Running a command on the project's host instead of on this machine."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from htsweep.cli import analysis, db, environment, housekeeping, launch, listing, monitor, results, versions
from htsweep.config.host import HostSettings
from htsweep.config.project import Project
from htsweep.hosts import writing
from htsweep.hosts.remote import RemoteProject
from htsweep.names import BUNDLE_SUFFIX
from htsweep.progress import log
from htsweep.staging import written

# Commands that stage the project's code.
STAGES_CODE = (launch.submit, environment.shell, environment.doctor, environment.build, environment.image)
# Commands that write files, which are downloaded afterwards.
WRITES_FILES = (analysis.harvest, housekeeping.rename, housekeeping.bundle, db.export, listing.export, versions.usage)
# Commands that compare runs with the current code.
COMPARES_CODE = (monitor.status, launch.show, versions.diff, versions.provenance, housekeeping.bundle)
READS_STDIN = (environment.shell, housekeeping.remove)


def run_on_host(project: Project, host: HostSettings, arguments: Namespace, argv: list[str]) -> int:
    """Upload what the command needs, run it on the host, download what it wrote, and return its exit status."""
    handler, sweep = arguments.handler, getattr(arguments, "sweep", None)
    remote = RemoteProject(project, host, sweep)
    if handler in STAGES_CODE:
        overrides = launch.overrides_from_flags(arguments) if handler is launch.submit else {}
        revisions = [arguments.commit or "HEAD"] if handler is environment.image else []
        remote.upload_code(sweep, {name: str(value) for name, value in overrides.items()}, revisions)
    if handler in COMPARES_CODE:
        remote.sync_code(sweep)
    if handler is housekeeping.bundle and arguments.output:
        from htsweep.engine import bundles

        bundles.refuse_to_overwrite(Path(arguments.output))
    if handler in WRITES_FILES:
        output = getattr(arguments, "output", None)
        exit_status = writing.run_and_download(remote, argv, output)
        for path in [Path(output)] if output else Path.cwd().glob(f"*{BUNDLE_SUFFIX}"):
            written.record_file(project, path)
    else:
        exit_status = remote.run(argv, needs_stdin=handler in READS_STDIN)
    if handler is housekeeping.rename and not exit_status:
        from htsweep.engine import fetching

        fetching.rename_downloaded(project, arguments.sweep, arguments.new)
    if handler is results.collect and not exit_status:
        from htsweep.engine import fetching

        folder = fetching.download_results(remote, arguments.sweep)
        print(f"downloaded the results from {remote.name} to {project.display_path(folder)}/")
    elif sweep and exit_status < 2 and (getattr(arguments, "wait", False) or getattr(arguments, "watch", False)):
        log.info(
            f"the files are on {remote.name}; `htsweep collect` downloads them; `table` and `plot` need no download"
        )
    return exit_status

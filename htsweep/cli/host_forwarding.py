"""Running a command on the project's host instead of on this machine."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from htsweep.cli import analysis, db, environment, files, status, submit, versions
from htsweep.config.host_settings import HostSettings
from htsweep.config.project import Project
from htsweep.model.constants import BUNDLE_SUFFIX
from htsweep.remote import client
from htsweep.remote.client import RemoteProject
from htsweep.staging import generated_files
from htsweep.util.console import log

# Commands that stage the project's code.
STAGES_CODE = (submit.submit, environment.shell, environment.doctor, environment.build, environment.image)
# Commands that write files, which are downloaded afterwards.
WRITES_FILES = (analysis.harvest, files.rename, files.bundle, db.export, submit.export, versions.usage)
# Commands that compare runs with the current code.
COMPARES_CODE = (status.status, submit.show, versions.diff, versions.provenance, files.bundle)
READS_STDIN = (environment.shell, files.remove)


def run_on_host(project: Project, host: HostSettings, arguments: Namespace, argv: list[str]) -> int:
    """Upload what the command needs, run it on the host, download what it wrote, and return its exit status."""
    handler, sweep = arguments.handler, getattr(arguments, "sweep", None)
    remote = RemoteProject(project, host, sweep)
    if handler in STAGES_CODE:
        overrides = submit.overrides_from_flags(arguments) if handler is submit.submit else {}
        revisions = [arguments.commit or "HEAD"] if handler is environment.image else []
        remote.upload_code(sweep, {name: str(value) for name, value in overrides.items()}, revisions)
    if handler in COMPARES_CODE:
        remote.sync_code(sweep)
    if handler is files.bundle and arguments.output:
        from htsweep.engine.files import read_bundle

        read_bundle.refuse_to_overwrite(Path(arguments.output))
    if handler in WRITES_FILES:
        output = getattr(arguments, "output", None)
        exit_status = client.run_and_download(remote, argv, output)
        for path in [Path(output)] if output else Path.cwd().glob(f"*{BUNDLE_SUFFIX}"):
            generated_files.record_file(project, path)
    else:
        exit_status = remote.run(argv, needs_stdin=handler in READS_STDIN)
    if handler is files.rename and not exit_status:
        from htsweep.remote import download

        download.rename_downloaded(project, arguments.sweep, arguments.new)
    if handler is files.collect and not exit_status:
        from htsweep.remote import download

        folder = download.download_results(remote, arguments.sweep)
        print(f"downloaded the results from {remote.name} to {project.display_path(folder)}/")
    elif sweep and exit_status < 2 and (getattr(arguments, "wait", False) or getattr(arguments, "watch", False)):
        log.info(
            f"the files are on {remote.name}; `htsweep collect` downloads them; `table` and `plot` need no download"
        )
    return exit_status

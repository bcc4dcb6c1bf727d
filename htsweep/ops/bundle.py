"""Writing a sweep to one small file, which the analysis commands accept in place of the sweep."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from htsweep.datasets.query import Name
from htsweep.engine import write_bundle
from htsweep.engine.files import read_bundle, redact_secrets
from htsweep.engine.read_status import read_stored_status
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.model.constants import BUNDLE_SUFFIX
from htsweep.model.errors import HtsweepError
from htsweep.remote.api_proxy import local_only
from htsweep.staging import output_provenance
from htsweep.util.files import temporary_path


@local_only
def bundle(sweep: str, output: Name | None = None, *, project: ProjectLike = None) -> Path:
    """Write a sweep's records, metrics and code to one file. Checkpoints are not included.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        output: The file to write: a zip if its name ends in .zip, else a .tar.gz. By default NAME.bundle.tar.gz.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        The path of the file.

    Raises:
        HtsweepError: The sweep has not been submitted, `output` exists and is not a bundle, or the project has a host.
    """
    status = read_stored_status(resolve(project, sweep).require_submitted())
    path = Path(output or status.sweep + BUNDLE_SUFFIX)
    check_output_path(path)
    with tempfile.TemporaryDirectory(prefix="htsweep-bundle-") as scratch:
        root = Path(scratch, "project")
        snapshots = write_bundle.write_contents(root, status)
        packed = shutil.make_archive(f"{scratch}/packed", "zip" if path.suffix.lower() == ".zip" else "gztar", root)
        with temporary_path(path, redact_secrets.output_mode(path, [status.store], snapshots)) as draft:
            shutil.copyfile(packed, draft)
            draft.replace(path)
    output_provenance.record_file(status.store.project, path)
    return path


def check_output_path(path: Name) -> None:
    """Raise an error if the path exists and is not a bundle."""
    if os.path.exists(path) and not read_bundle.has_index(os.fspath(path)):
        raise HtsweepError(f"{path} already exists and is not a bundle", "choose another name with -o")

"""Writing a sweep to one small file, which analysis takes in its place."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from htsweep.engine import bundles, bundling, datasets, privacy
from htsweep.engine.hosting import only_here
from htsweep.engine.query import Name
from htsweep.engine.resolve import Where, resolve
from htsweep.files import drafting
from htsweep.names import BUNDLE_ENDING
from htsweep.staging import written


@only_here
def bundle(sweep: str, output: Name | None = None, *, project: Where = None) -> Path:
    """Its records, metrics and code, and no checkpoint. The file is a zip if its name says so, and else a .tar.gz."""
    status = datasets.finished(resolve(project, sweep).submitted())
    path = Path(output or status.sweep + BUNDLE_ENDING)
    bundles.refuse_to_overwrite(path)
    with tempfile.TemporaryDirectory(prefix="htsweep-bundle-") as scratch:
        root = Path(scratch, "project")
        snapshots = bundling.fill(root, status)
        packed = shutil.make_archive(f"{scratch}/packed", "zip" if path.suffix.lower() == ".zip" else "gztar", root)
        with drafting(path, privacy.mode_for(path, [status.store], snapshots)) as draft:
            shutil.copyfile(packed, draft)
            draft.replace(path)
    written.record(status.store.project, path)
    return path

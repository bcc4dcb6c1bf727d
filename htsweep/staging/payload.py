"""Everything that a batch's jobs are given, staged as it is now."""

from __future__ import annotations

import sys

from htsweep import assets
from htsweep.config.settings import Settings
from htsweep.staging import snapshot
from htsweep.staging.area import Area
from htsweep.store.batch import Payload


def prepare(area: Area, settings: Settings) -> Payload:
    root = area.project.root
    entries = list(snapshot.files(root, settings.exclude))
    snapshot.weigh(entries, settings.max_snapshot)
    files = [*area.worker(assets.find(root, "condor/job.sh")), area.pack("code", entries)]
    packages = area.project.staging / "packages.tar.gz"
    if packages.is_file():
        files.append(area.freeze("packages", packages))
    commit, dirty = snapshot.provenance(root)
    return Payload(tuple(files), sys.executable, commit, dirty)

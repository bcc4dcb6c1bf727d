"""The NVIDIA OSMO backend. A batch is one or more workflows, with a task group per job and a bucket for files."""

from htsweep.backends.osmo.backend import OsmoBackend as create

__all__ = ["create"]

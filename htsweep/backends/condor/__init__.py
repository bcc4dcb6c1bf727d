"""HTCondor: one cluster for each batch, recovery as policy in its submit file, and status from its event log."""

from htsweep.backends.condor.backend import Condor as create

__all__ = ["create"]

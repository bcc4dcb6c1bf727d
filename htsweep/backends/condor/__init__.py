"""The HTCondor backend.

A batch is one cluster of jobs. Its submit file holds the retry policy, and its event log gives the job states.
"""

from htsweep.backends.condor.backend import CondorBackend as create

__all__ = ["create"]

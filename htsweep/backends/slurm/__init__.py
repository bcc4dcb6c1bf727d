"""Slurm: a batch as job arrays, on a cluster whose nodes share the project's disk."""

from htsweep.backends.slurm.backend import Slurm as create

__all__ = ["create"]

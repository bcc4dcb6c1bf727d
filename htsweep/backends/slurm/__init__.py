"""The Slurm backend. A batch is one or more job arrays, on a cluster whose nodes share the project's filesystem."""

from htsweep.backends.slurm.backend import SlurmBackend as create

__all__ = ["create"]

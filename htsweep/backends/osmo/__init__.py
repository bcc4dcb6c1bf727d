"""NVIDIA OSMO: a batch as one or more workflows, with a group for each job and a bucket for its files."""

from htsweep.backends.osmo.backend import Osmo as create

__all__ = ["create"]

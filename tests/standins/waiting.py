"""Waiting for what other processes do."""

from htsweep.testing import alive, until

__all__ = ["alive", "until"]

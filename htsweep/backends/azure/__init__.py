"""Azure Batch: a batch as one job of container tasks, on a pool that goes away with it, with Blob storage."""

from htsweep.backends.azure.backend import Azure as create

__all__ = ["create"]

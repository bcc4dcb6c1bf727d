"""The Azure Batch backend. A batch is one Azure job of container tasks, with a temporary pool and Blob storage."""

from htsweep.backends.azure.backend import AzureBackend as create

__all__ = ["create"]

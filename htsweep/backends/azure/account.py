"""Clients for Azure Batch and Blob storage.

Keys are read from named environment variables. No other credentials are looked for, and none are stored.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from typing import Any

from htsweep.backends.azure.options import AzureOptions
from htsweep.errors import HtsweepError, SchedulerError, SchedulerNoAnswer

RETRY_OPTIONS: dict[str, Any] = {"retry_total": 3, "connection_timeout": 20}


def _require_variable(name: str, configured: str = "", setting: str = "") -> str:
    """Return the value of a setting if it is set, or else of the environment variable `name`."""
    if not (value := configured or os.environ.get(name, "")):
        hint = f"export it, or set azure.{setting}" if setting else "export it"
        raise SchedulerError(f"{name} is not set", f"{hint}; see docs/backends.md")
    return value


@contextmanager
def convert_errors() -> Iterator[None]:
    """Convert the SDKs' exceptions to ours, and remove the access signatures from the URLs in their messages."""
    try:
        from azure.core import exceptions
    except ImportError:
        hint = "install htsweep with the extra: pip install '.[azure]'"
        raise HtsweepError("the azure backend needs its SDKs", hint) from None
    try:
        yield
    except exceptions.AzureError as error:
        message = re.sub(r"sig=[^&\s\"']+", "sig=...", " ".join(str(error).split()))[:400]
        refused = 400 <= (getattr(error, "status_code", None) or 0) < 500
        error_type = SchedulerError if refused else SchedulerNoAnswer
        raise error_type(f"Azure: {message}", "check the `azure` settings and keys") from None


class AzureAccount:
    """Authenticated clients for one Batch account and one storage container."""

    def __init__(self, config: AzureOptions) -> None:
        from azure.batch import BatchClient
        from azure.core.credentials import AzureNamedKeyCredential
        from azure.storage.blob import ContainerClient

        url = _require_variable("AZURE_BATCH_ENDPOINT", config.batch_url, "batch_url").rstrip("/")
        region = re.search(r"\.(\w+)\.batch\.", url)
        if config.region and region and region[1] != config.region.replace(" ", "").lower():
            hint = "a Batch account has one region; use an account there, or leave the region out"
            raise HtsweepError(
                f"the region {config.region} was asked for, but the Batch account is in {region[1]}", hint
            )
        credential: Any
        if "AZURE_BATCH_KEY" not in os.environ and "AZURE_CLIENT_SECRET" in os.environ:
            from azure.identity import ClientSecretCredential

            credential = ClientSecretCredential(
                *map(_require_variable, ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"))
            )
        else:
            credential = AzureNamedKeyCredential(
                _require_variable("AZURE_BATCH_ACCOUNT"), _require_variable("AZURE_BATCH_KEY")
            )
        self.batch: Any = BatchClient(url, credential, **RETRY_OPTIONS)
        container = _require_variable("AZURE_STORAGE_CONTAINER", config.container, "container")
        try:
            connection = _require_variable("AZURE_STORAGE_CONNECTION_STRING")
            self.blobs: Any = ContainerClient.from_connection_string(
                connection, container, initial_backoff=1, **RETRY_OPTIONS
            )
            self._key = self.blobs.credential.account_key
        except (ValueError, AttributeError):
            raise SchedulerError(
                "AZURE_STORAGE_CONNECTION_STRING must hold the storage account's name and key"
            ) from None
        self._lifetime = config.lifetime

    def make_signature(self, permission: str) -> str:
        """Return a shared access signature (SAS) for the storage container that outlasts the Azure job by a day."""
        from azure.storage.blob import generate_container_sas

        expiry = datetime.now(timezone.utc) + timedelta(seconds=self._lifetime + 86400)
        names = (self.blobs.account_name, self.blobs.container_name)
        return generate_container_sas(*names, account_key=self._key, permission=permission, expiry=expiry)

"""The SDKs' clients. Keys come from the environment, by name; nothing looks for other credentials, or records any."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from typing import Any

from htsweep.backends.azure.options import Options
from htsweep.errors import HtsweepError, NoAnswer, SchedulerError

RETRIES: dict[str, Any] = {"retry_total": 3, "connection_timeout": 20}


def _variable(name: str, given: str = "", key: str = "") -> str:
    if not (value := given or os.environ.get(name, "")):
        step = f"export it, or set azure.{key}" if key else "export it"
        raise SchedulerError(f"{name} is not set", f"{step}; see docs/backends.md")
    return value


@contextmanager
def translated() -> Iterator[None]:
    """The SDKs' errors as ours, without the signatures that their URLs hold."""
    try:
        from azure.core import exceptions
    except ImportError:
        raise HtsweepError(
            "the azure backend needs its SDKs", "install htsweep with the extra: pip install '.[azure]'"
        ) from None
    try:
        yield
    except exceptions.AzureError as problem:
        said = re.sub(r"sig=[^&\s\"']+", "sig=...", " ".join(str(problem).split()))[:400]
        refused = 400 <= (getattr(problem, "status_code", None) or 0) < 500
        raise (SchedulerError if refused else NoAnswer)(
            f"Azure: {said}", "check the `azure` settings and keys"
        ) from None


class Account:
    def __init__(self, given: Options) -> None:
        from azure.batch import BatchClient
        from azure.core.credentials import AzureNamedKeyCredential
        from azure.storage.blob import ContainerClient

        url = _variable("AZURE_BATCH_ENDPOINT", given.batch_url, "batch_url").rstrip("/")
        region = re.search(r"\.(\w+)\.batch\.", url)
        if given.region and region and region[1] != given.region.replace(" ", "").lower():
            hint = "a Batch account has one region; use an account there, or leave the region out"
            raise HtsweepError(
                f"the region {given.region} was asked for, but the Batch account is in {region[1]}", hint
            )
        credential: Any
        if "AZURE_BATCH_KEY" not in os.environ and "AZURE_CLIENT_SECRET" in os.environ:
            from azure.identity import ClientSecretCredential

            credential = ClientSecretCredential(
                *map(_variable, ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"))
            )
        else:
            credential = AzureNamedKeyCredential(_variable("AZURE_BATCH_ACCOUNT"), _variable("AZURE_BATCH_KEY"))
        self.batch: Any = BatchClient(url, credential, **RETRIES)
        container = _variable("AZURE_STORAGE_CONTAINER", given.container, "container")
        try:
            connection = _variable("AZURE_STORAGE_CONNECTION_STRING")
            self.blobs: Any = ContainerClient.from_connection_string(
                connection, container, initial_backoff=1, **RETRIES
            )
            self._key = self.blobs.credential.account_key
        except (ValueError, AttributeError):
            raise SchedulerError(
                "AZURE_STORAGE_CONNECTION_STRING must hold the storage account's name and key"
            ) from None
        self._lifetime = given.lifetime

    def signature(self, permission: str) -> str:
        """What lets a node into the container, until the job's lifetime is over."""
        from azure.storage.blob import generate_container_sas

        expiry = datetime.now(timezone.utc) + timedelta(seconds=self._lifetime + 86400)
        names = (self.blobs.account_name, self.blobs.container_name)
        return generate_container_sas(*names, account_key=self._key, permission=permission, expiry=expiry)

"""Clients for Azure Batch and Blob storage, and the requests that create a job and its tasks.

Keys are read from named environment variables. No other credentials are looked for, and none are stored.
The requests contain access signatures, so they are never stored either.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from htsweep.backends import job_files, object_storage
from htsweep.backends.azure import options
from htsweep.backends.azure.options import AzureOptions
from htsweep.model.errors import HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.util.files import damaged_file_error

PLAN_FILE = "azure.json"
STORAGE_MOUNT = "/mnt/batch/tasks/fsmounts/storage"
RETRY_OPTIONS: dict[str, Any] = {"retry_total": 3, "connection_timeout": 20}


def _require_env(name: str, configured: str = "", setting: str = "") -> str:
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

        url = _require_env("AZURE_BATCH_ENDPOINT", config.batch_url, "batch_url").rstrip("/")
        region = re.search(r"\.(\w+)\.batch\.", url)
        if config.region and region and region[1] != config.region.replace(" ", "").lower():
            problem = f"the region {config.region} was asked for, but the Batch account is in {region[1]}"
            raise HtsweepError(problem, "a Batch account has one region; use an account there, or leave the region out")
        credential: Any
        if "AZURE_BATCH_KEY" not in os.environ and "AZURE_CLIENT_SECRET" in os.environ:
            from azure.identity import ClientSecretCredential

            variables = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")
            credential = ClientSecretCredential(*map(_require_env, variables))
        else:
            credential = AzureNamedKeyCredential(_require_env("AZURE_BATCH_ACCOUNT"), _require_env("AZURE_BATCH_KEY"))
        self.batch: Any = BatchClient(url, credential, **RETRY_OPTIONS)
        container = _require_env("AZURE_STORAGE_CONTAINER", config.container, "container")
        try:
            connection = _require_env("AZURE_STORAGE_CONNECTION_STRING")
            self.blobs: Any = ContainerClient.from_connection_string(
                connection, container, initial_backoff=1, **RETRY_OPTIONS
            )
            self._key = self.blobs.credential.account_key
        except (ValueError, AttributeError):
            problem = "AZURE_STORAGE_CONNECTION_STRING must hold the storage account's name and key"
            raise SchedulerError(problem) from None
        self._lifetime = config.lifetime

    def make_signature(self, permission: str) -> str:
        """Return a shared access signature (SAS) for the storage container that outlasts the Azure job by a day."""
        from azure.storage.blob import generate_container_sas

        expiry = datetime.now(timezone.utc) + timedelta(seconds=self._lifetime + 86400)
        names = (self.blobs.account_name, self.blobs.container_name)
        return generate_container_sas(*names, account_key=self._key, permission=permission, expiry=expiry)


@dataclass
class AzureJobPlan:
    """The record azure.json: the choices that were made for a batch when it was rendered."""

    job: str
    image: str
    vm_size: str
    nodes: int
    task_timeout: float


def _read_plan(batch: Batch) -> AzureJobPlan:
    plan = records.read(batch.folder / PLAN_FILE, AzureJobPlan)
    if plan is None:
        raise damaged_file_error(batch.folder / PLAN_FILE, "it is gone")
    return plan


def job_id(batch: Batch) -> str:
    return f"htsweep-{batch.token}"


def blob_name(batch: Batch, rest: str) -> str:
    return f"htsweep/batches/{batch.token}/{rest}"


def input_blobs(batch: Batch, job: int) -> dict[str, Path]:
    """Return the local files that a job needs, by blob name."""
    shared = object_storage.shared_files(batch)
    files = {f"htsweep/files/{file.name}": batch.project.root / file.path for file in shared}
    files[blob_name(batch, job_files.file_name(job))] = batch.folder / "jobs" / job_files.file_name(job)
    return files | {blob_name(batch, f"source/{job}/{path.name}"): path for path in batch.per_job_files(job)}


def job_request(batch: Batch, account: AzureAccount) -> Any:
    """Return the request that creates the batch's Azure job and its pool."""
    from azure.batch import models

    config, plan = options.read_options(batch), _read_plan(batch)
    publisher, offer, sku = config.node_image.split("/")
    storage = models.AzureBlobFileSystemConfiguration(
        account_name=account.blobs.account_name,
        container_name=account.blobs.container_name,
        sas_key=account.make_signature("racwdl"),
        relative_mount_path=Path(STORAGE_MOUNT).name,
        blobfuse_options="-o allow_other",
    )
    mounts = [models.MountConfiguration(azure_blob_file_system_configuration=storage)]
    pool = models.BatchPoolSpecification(
        vm_size=plan.vm_size,
        target_dedicated_nodes=0 if config.spot else plan.nodes,
        target_low_priority_nodes=plan.nodes if config.spot else 0,
        virtual_machine_configuration=models.VirtualMachineConfiguration(
            image_reference=models.BatchVmImageReference(publisher=publisher, offer=offer, sku=sku),
            node_agent_sku_id=options.choose_node_agent(config),
            container_configuration=models.BatchContainerConfiguration(type="dockerCompatible"),
        ),
        mount_configuration=mounts if config.mounts else None,
    )
    secrets = batch.payload.file("secrets")
    secret_values = json.loads(Path(secrets.path).read_bytes()) if secrets else {}
    variables = [models.EnvironmentSetting(name=name, value=value) for name, value in secret_values.items()]
    auto_pool = models.BatchAutoPoolSpecification(pool_lifetime_option="job", pool=pool)
    return models.BatchJobCreateOptions(
        id=job_id(batch),
        pool_info=models.BatchPoolInfo(auto_pool_specification=auto_pool),
        # This limit deletes the pool even if the submission is interrupted and never completed.
        constraints=models.BatchJobConstraints(max_wall_clock_time=timedelta(seconds=config.lifetime)),
        common_environment_settings=variables,
    )


def task_requests(batch: Batch, account: AzureAccount, jobs: Iterable[int]) -> Iterator[Any]:
    from azure.batch import models

    config, plan = options.read_options(batch), _read_plan(batch)
    read_sas, write_sas, container = account.make_signature("r"), account.make_signature("cw"), account.blobs.url
    volumes = [f"-v {STORAGE_MOUNT}/{prefix}:{mount_point}" for mount_point, prefix in config.mounts.items()]
    run_options = " ".join(["--rm --ipc=host --entrypoint=", *volumes])
    admin = models.AutoUserSpecification(scope="task", elevation_level="admin")

    def output(pattern: str, path: str) -> Any:
        destination = models.OutputFileBlobContainerDestination(container_url=f"{container}?{write_sas}", path=path)
        return models.OutputFile(
            file_pattern=pattern,
            destination=models.OutputFileDestination(container=destination),
            upload_options=models.OutputFileUploadConfiguration(upload_condition="taskcompletion"),
        )

    for job in jobs:
        outbox = blob_name(batch, f"out/{job}/0")
        job_log = job_files.job_log_path(batch, job, "err").relative_to(batch.results)
        yield models.BatchTaskCreateOptions(
            id=f"job{job}",
            command_line=f"bash {batch.payload.launcher} {job_files.file_name(job)} {job}",
            container_settings=models.BatchTaskContainerSettings(
                image_name=plan.image, container_run_options=run_options
            ),
            resource_files=[
                models.ResourceFile(http_url=f"{container}/{name}?{read_sas}", file_path=path.name)
                for name, path in input_blobs(batch, job).items()
            ],
            output_files=[output("out/**/*", outbox), output("../stderr.txt", f"{outbox}/{job_log}")],
            constraints=models.BatchTaskConstraints(max_wall_clock_time=timedelta(seconds=plan.task_timeout)),
            user_identity=models.UserIdentity(auto_user=admin),
        )

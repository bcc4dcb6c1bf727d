"""A batch as the SDK's models. They hold signatures, so they are sent and never stored."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from htsweep.backends import job_files, remote
from htsweep.backends.azure import options
from htsweep.backends.azure.account import Account
from htsweep.files import damaged
from htsweep.store import records
from htsweep.store.batch import Batch

PLAN = "azure.json"
MOUNTED = "/mnt/batch/tasks/fsmounts/storage"


@dataclass
class JobPlan:
    job: str
    image: str
    vm_size: str
    nodes: int
    task_timeout: float


def _plan(batch: Batch) -> JobPlan:
    plan = records.read(batch.folder / PLAN, JobPlan)
    if plan is None:
        raise damaged(batch.folder / PLAN, "it is gone")
    return plan


def job_id(batch: Batch) -> str:
    return f"htsweep-{batch.token}"


def blob_name(batch: Batch, rest: str) -> str:
    return f"htsweep/batches/{batch.token}/{rest}"


def inputs(batch: Batch, job: int) -> dict[str, Path]:
    """A job's files, by blob name."""
    files = {f"htsweep/files/{file.name}": batch.project.root / file.path for file in remote.shared_files(batch)}
    files[blob_name(batch, job_files.name(job))] = batch.folder / "jobs" / job_files.name(job)
    return files | {blob_name(batch, f"source/{job}/{path.name}"): path for path in batch.own_files(job)}


def new_job(batch: Batch, account: Account) -> Any:
    from azure.batch import models

    given, plan = options.read(batch), _plan(batch)
    publisher, offer, sku = given.node_image.split("/")
    storage = models.AzureBlobFileSystemConfiguration(
        account_name=account.blobs.account_name,
        container_name=account.blobs.container_name,
        sas_key=account.signature("racwdl"),
        relative_mount_path=Path(MOUNTED).name,
        blobfuse_options="-o allow_other",
    )
    pool = models.BatchPoolSpecification(
        vm_size=plan.vm_size,
        target_dedicated_nodes=0 if given.spot else plan.nodes,
        target_low_priority_nodes=plan.nodes if given.spot else 0,
        virtual_machine_configuration=models.VirtualMachineConfiguration(
            image_reference=models.BatchVmImageReference(publisher=publisher, offer=offer, sku=sku),
            node_agent_sku_id=given.node_agent,
            container_configuration=models.BatchContainerConfiguration(type="dockerCompatible"),
        ),
        mount_configuration=[models.MountConfiguration(azure_blob_file_system_configuration=storage)]
        if given.mounts
        else None,
    )
    secrets = batch.payload.file("secrets")
    values = json.loads(Path(secrets.path).read_bytes()) if secrets else {}
    return models.BatchJobCreateOptions(
        id=job_id(batch),
        pool_info=models.BatchPoolInfo(
            auto_pool_specification=models.BatchAutoPoolSpecification(pool_lifetime_option="job", pool=pool)
        ),
        # Should nobody ever come back to a job that was left half made, its pool still goes.
        constraints=models.BatchJobConstraints(max_wall_clock_time=timedelta(seconds=given.lifetime)),
        common_environment_settings=[
            models.EnvironmentSetting(name=name, value=value) for name, value in values.items()
        ],
    )


def new_tasks(batch: Batch, account: Account, jobs: Iterable[int]) -> Iterator[Any]:
    from azure.batch import models

    given, plan = options.read(batch), _plan(batch)
    reading, writing, container = account.signature("r"), account.signature("cw"), account.blobs.url
    volumes = [f"-v {MOUNTED}/{inside}:{point}" for point, inside in given.mounts.items()]

    def output(pattern: str, path: str) -> Any:
        destination = models.OutputFileBlobContainerDestination(container_url=f"{container}?{writing}", path=path)
        return models.OutputFile(
            file_pattern=pattern,
            destination=models.OutputFileDestination(container=destination),
            upload_options=models.OutputFileUploadConfiguration(upload_condition="taskcompletion"),
        )

    for job in jobs:
        outbox, own_log = (
            blob_name(batch, f"out/{job}/0"),
            job_files.job_log(batch, job, "err").relative_to(batch.results),
        )
        yield models.BatchTaskCreateOptions(
            id=f"job{job}",
            command_line=f"bash {batch.payload.launcher} {job_files.name(job)} {job}",
            container_settings=models.BatchTaskContainerSettings(
                image_name=plan.image, container_run_options=" ".join(["--rm --ipc=host --entrypoint=", *volumes])
            ),
            resource_files=[
                models.ResourceFile(http_url=f"{container}/{name}?{reading}", file_path=path.name)
                for name, path in inputs(batch, job).items()
            ],
            output_files=[output("out/**/*", outbox), output("../stderr.txt", f"{outbox}/{own_log}")],
            constraints=models.BatchTaskConstraints(max_wall_clock_time=timedelta(seconds=plan.task_timeout)),
            user_identity=models.UserIdentity(
                auto_user=models.AutoUserSpecification(scope="task", elevation_level="admin")
            ),
        )

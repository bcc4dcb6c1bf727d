"""The Azure Batch backend, against a stand-in server."""

import subprocess
import sys

import pytest
from helpers.projects import run_python
from standins import KEY

from htsweep.testing import until


def pools(lab):
    return [job["spec"]["poolInfo"]["autoPoolSpecification"] for job in lab.cloud.jobs.values()]


def test_the_pool_is_deleted_with_its_job_and_no_key_is_recorded(azure):
    azure.env["TOKEN"] = "a-secret-token"
    azure.settings("secrets: TOKEN")
    azure.sweep("bash -c 'echo $TOKEN'", resources="20,1")
    azure.cli("submit", "s", 3, "-p", 2, "--wait")
    (pool,), (job,) = pools(azure), azure.cloud.jobs.values()
    assert (pool["poolLifetimeOption"], pool["pool"]["vmSize"], pool["pool"]["targetDedicatedNodes"]) == (
        "job",
        "Standard_D8s_v3",
        2,
    )
    assert azure.cloud.state(job) == "completed"
    assert (azure.results() / "logs/run_0.out").read_text() == "[secret]\n"
    stored = b"".join(path.read_bytes() for path in azure.root.rglob("*") if path.is_file())
    assert not any(word.encode() in stored for word in (KEY, "sig=", "a-secret-token"))


def test_a_job_left_half_made_is_finished_by_the_next_command(azure):
    azure.sweep(f"t.py --tally {azure.outside}/tally")
    azure.cloud.refuse_tasks = True
    azure.cli("submit", "s", 2, status=1)
    azure.cloud.refuse_tasks = False
    azure.cli("submit", "s", 2, "--wait")
    assert len(azure.cloud.jobs) == 1 and sorted((azure.outside / "tally").read_text().split()) == ["0", "1"]


def test_a_job_that_the_sdk_created_twice_is_used_and_ends(azure):
    azure.sweep("t.py")
    azure.cloud.traps["made"] = lambda: None
    azure.cli("submit", "s", "--wait")
    assert [azure.cloud.state(job) for job in azure.cloud.jobs.values()] == ["completed"]


def test_the_machine_has_the_disk_that_was_asked_for(azure):
    azure.sweep("t.py", resources="1,100")
    assert "Standard_D16s_v3" in azure.cli("submit", "s", "--dry-run")
    assert "100 GB of disk" in azure.said("submit", "s", "-s", "azure.vm_size=Standard_D2s_v3", status=2)


def test_the_nodes_get_a_supported_image_and_the_agent_that_matches_it(azure):
    azure.sweep("t.py")
    azure.cli("submit", "s", 1)
    azure.cli("submit", "s", 2, "-s", "azure.node_image=microsoft-dsvm/ubuntu-hpc/2204")
    machines = [pool["pool"]["virtualMachineConfiguration"] for pool in pools(azure)]
    assert [(machine["imageReference"]["sku"], machine["nodeAgentSKUId"]) for machine in machines] == [
        ("2404", "batch.node.ubuntu 24.04"),
        ("2204", "batch.node.ubuntu 22.04"),
    ]
    assert "set azure.node_agent" in azure.said("submit", "s", 3, "-s", "azure.node_image=alma/hpc/9", status=2)


def test_logs_and_cancel(azure):
    azure.sweep(f"t.py --until {azure.outside}/never")
    azure.cli("submit", "s", 3, "-p", 2)
    until(lambda: azure.counts() == {"running": 2, "queued": 1})
    until(lambda: "out of 1" in azure.cli("logs", "s", 1))
    azure.cli("cancel", "s", "--run", 0)
    assert [run["state"] for run in azure.runs()[:2]] == ["cancelled", "running"]
    azure.cli("cancel", "s")
    until(lambda: azure.counts() == {"cancelled": 3})
    assert [azure.cloud.state(job) for job in azure.cloud.jobs.values()] == ["completed"]


def test_missing_and_wrong_credentials(azure):
    azure.sweep("t.py")
    assert "Batch and storage answer" in azure.cli("doctor")
    azure.env["AZURE_BATCH_ACCOUNT"] = "other"
    assert "AuthenticationFailed" in azure.cli("submit", "s", status=1)
    del azure.env["AZURE_BATCH_KEY"]
    assert "AZURE_BATCH_KEY is not set" in azure.cli("submit", "s", status=1)
    assert azure.counts() == {"new": 1}


def test_a_doodad_launcher(azure):
    azure.write(
        "launch.py",
        """
        from htsweep import sweep_function
        sweep_function(
            lambda config, variant: open(config.output_directory + "/x", "w").write(str(variant["a"])),
            {"a": [1]}, "s", add_date_to_logname=False, add_time_to_run_id=None, mode="azure", use_gpu=True,
            docker_image="lab/own:2", azure_region="westus", azure_mode_kwargs=dict(num_vcpu=16, spot_price=0.1),
            remote_mount_configs=[dict(local_dir="/doodad_tmp/data", mount_point="/data")],
        )
        """,
    )
    assert "spot_price cannot be honoured" in run_python(azure, "launch.py")
    azure.cli("status", "s", "--wait")
    assert (azure.results() / "merged/run0/x").read_text() == "1"
    (pool,), (job,) = pools(azure), azure.cloud.jobs.values()
    assert pool["pool"]["vmSize"] == "Standard_NC16as_T4_v3" and pool["pool"]["mountConfiguration"]
    container = job["tasks"]["job0"]["spec"]["containerSettings"]
    assert container["imageName"] == "lab/own:2" and "/storage/data:/data" in container["containerRunOptions"]


@pytest.mark.parametrize("backend", ["local", "condor"])
@pytest.mark.slow
def test_other_backends_import_nothing_of_the_clouds(local, backend):
    local.sweep("t.py")
    script = f"import sys, htsweep; htsweep.submit('s', backend='{backend}', dry_run=True); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=local.root, text=True)
    assert f"backends.{backend}" in loaded and "azure" not in loaded and "osmo" not in loaded

"""The provenance of files and runs, restoring a project from a bundle, and `usage`."""

import getpass
import json
import os
from importlib.metadata import version

import pytest
from conftest import TIGHT_SLOT, Lab
from helpers.versioned_project import means, project, stale

import htsweep
from htsweep.config.project import Project
from htsweep.staging import output_provenance


@pytest.mark.parametrize("ending", ["pdf", "png", "svg", "tex", "md", "json", "csv", "html"])
@pytest.mark.slow
def test_a_file_says_how_it_was_made_and_not_by_whom(local, ending):
    command = {"pdf": "plot", "png": "plot", "svg": "plot", "html": "report"}.get(ending, "table")
    code, user = project(local).runs()[0]["code"], getpass.getuser()
    given = local.write(f"../{user}/{user}-(old) 100%.csv", "method,step,return\nx,1,5\nx,2,6\n")
    path = local.root / f"made.{ending}"
    local.cli(command, local.results(), "-w", "algo=ours", "--baseline", given, "-o", path)
    if ending != "csv":  # which has no place for it
        path = path.rename(local.outside / path.name)
        (local.root / "results/.written").rename(local.outside / "written")
    assert local.json("provenance", path) == {
        "command": f"htsweep {command} results/s --where algo=ours --baseline 'USER-(old) 100%.csv'",
        "versions": [f"s: code {code}, 2 runs"],
    }
    assert os.fsencode(local.outside) not in path.read_bytes()
    local.cli(command, "s", "--no-provenance", "-o", path)
    assert b"provenance" not in path.read_bytes() and "does not say" in local.said("provenance", path, status=2)


def test_a_file_from_the_api_has_provenance_too(local):
    project(local)
    htsweep.plot("s", project=local.root, output=local.root / "a.pdf", size=(3, 2), xlim=(0, None), logy=True)
    command = local.json("provenance", "a.pdf")["command"]
    assert command == "htsweep plot s --size 3x2 --xlim 0 auto --logy"
    local.cli(*command.split()[1:])


@pytest.mark.parametrize(
    "value", ["/lab/x/a.csv", "k=/lab/x/a.csv", "k=b:/lab/a.csv", "k=on /lab/a.csv", "~/lab/a.csv/"]
)
def test_no_absolute_path_is_left(tmp_path, value):
    line = output_provenance.format_provenance(
        Project(tmp_path), ["plot"], {"where": [value], "metric": "eval/return"}, []
    )
    assert "lab" not in line and "a.csv" in line and "eval/return" in line


@pytest.mark.slow
def test_a_run_says_what_it_ran_with_and_usage_counts_every_attempt(local):
    local.shim("nvidia-smi", "echo '0, GPU-a, Tesla T4'; echo '1, GPU-b, NVIDIA H100'")
    local.env["CUDA_VISIBLE_DEVICES"] = "1"
    local.write("w.sh", "cat data/x; sleep 1; [ -e ../../../tried ] || { touch ../../../tried; exit 1; }")
    local.write("data/x", "1"), local.sweep("bash w.sh"), local.settings("inputs: [data]\nretries: 1")
    local.cli("submit", "s", "-s", "gpus=2", "-s", "cpus=3")
    found = local.json("provenance", "s", 0)
    assert (found["command"], found["read"], list(found["inputs"])) == (
        ["bash", "w.sh", "--seed", "0"],
        ["w.sh"],
        ["data/x"],
    )
    assert (found["machine"], found["gpu"]) == (os.uname().nodename, "NVIDIA H100")
    assert found["packages"]["numpy"] == version("numpy") and f"numpy {version('numpy')}" in local.cli(
        "provenance", "s", 0
    )

    local.cli("prune", "s", "--yes"), local.cli("submit", "s", "--rerun", "-s", "retries=0", status=1)
    gpu, cpu, total = sorted(local.json("usage")["rows"], key=lambda row: (row["cpu"] == "total", not row["gpu"]))
    assert (gpu["gpu"], gpu["attempts"], gpu["failed"], cpu["failed"], total["attempts"]) == ("NVIDIA H100", 2, 1, 1, 3)
    assert gpu["gpu_hours"] * 3600 >= 4 and gpu["cpu_hours"] == pytest.approx(1.5 * gpu["gpu_hours"])
    local.cli("usage", "s", "-o", "use.tex")
    assert local.json("provenance", "use.tex")["command"] == "htsweep usage s"
    assert cpu["gpu_hours"] == 0 and total["cpu_hours"] == pytest.approx(gpu["cpu_hours"] + cpu["cpu_hours"])


def test_usage_counts_an_attempt_that_was_killed_without_a_record(queue):
    queue.write("w.py", "import os, time\ntime.sleep(4)\nhog = b'x' * 600_000_000\ntime.sleep(120)")
    queue.sweep("w.py", resources="0.125,0.1")
    queue.settings(
        "recovery: {max_memory: 0.125}\n" + (f"submit: {{{TIGHT_SLOT}}}" if queue.backend == "condor" else "")
    )
    queue.cli("submit", "s", "--wait", status=1)
    (row,) = queue.json("usage", "s")["rows"]
    assert (row["attempts"], row["failed"]) == (1, 1) and row["cpu_hours"] * 3600 >= 3


@pytest.mark.slow
def test_a_colleague_runs_the_sweep_again_from_its_bundle(local):
    project(local, "p.py --algo base", "p.py --algo ours", "p.py --algo none", "p.py --lr 1", seeds=0)
    local.cli("submit", "s", 2, status=1), local.cli("remove", "s", "-w", "lr=1", "--yes")
    local.sweep("p.py --algo base", "p.py --algo ours", "p.py --algo none")
    local.write("methods/ours.py", "SCORE = 100"), local.cli("submit", "s", "--rerun-stale", status=1)
    local.cli("retry", "s", status=1)
    local.write("p.py", "raise SystemExit(1)"), local.settings("env: {BONUS: 7}")
    local.cli("bundle", "s", "-o", local.outside / "b.tar.gz")
    assert "is not empty" in local.said("init", "--from", local.outside / "b.tar.gz", status=2)
    other = Lab(local.outside / "elsewhere/other", "local")
    for path in other.root.iterdir():
        path.unlink()
    assert "copy these into the project: data" in other.said("init", "--from", local.outside / "b.tar.gz")
    assert other.counts() == {"done": 4, "failed": 2} and stale(other)[0] == ["data/x"]
    assert "does not exist" in other.said("submit", "s", 3, status=2)
    other.write("data/x", "0")
    assert stale(other) == [[]] * 6
    other.cli("submit", "s", "--run", 3, "--rerun", "--backend", "local")
    assert other.scores() == local.scores("s", "--all") and other.runs()[3]["batch"] == 4
    other.write("methods/none.py", "SCORE = 0"), other.cli("retry", "s", "--run", 4, status=1)
    assert "No module named 'methods.none'" in other.log(4, "err")  # it got the code of its time
    other.cli("submit", "s", 3, "-w", "algo=base,ours", "--backend", "local")
    other.cli("submit", "s", 4, "-w", "algo=base", "--like", "s/1", "--backend", "local")
    assert means(other, "s", "-w", "algo=base,ours") == [(11, 4), (110, 3)]
    assert json.loads((other.results() / "records/batch_1/manifest.json").read_text())["root"] == str(other.root)

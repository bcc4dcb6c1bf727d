"""tests/data/kinds-1 holds a sweep of each kind, as format 1's release wrote them (see write_released.py)."""

import base64
import dataclasses
import json
import os
import re
import shutil
import struct
import subprocess
import sys

import pytest
from conftest import REPOSITORY, lab_for, until
from write_released import PYTHON, ROOT, commit_sides, repack

from htsweep.config.project import Project
from htsweep.store import migrations
from htsweep.store.folder import Store

DATA = REPOSITORY / "tests/data/kinds-1"
EXPECTED = json.loads((DATA / "results/expected.json").read_text())


def unpack(lab):
    shutil.copytree(DATA, lab.root, dirs_exist_ok=True)
    return lab


def table(lab, name):
    lab.cli("table", name, "--format", "json")
    return json.loads(lab.stdout)["rows"]


def mend(lab, name, *options):
    """Retry, and see that only the failed runs went, and that the done ones were left alone."""
    failed = [run["run"] for run in EXPECTED[name]["runs"] if run["state"] == "failed"]
    before = len(lab.batches(name))
    lab.cli("retry", name, "-s", "env.MENDED=1", "--wait", *options)
    assert failed and [run[0] for batch in lab.batches(name)[before:] for run in batch["runs"]] == failed


def edit_manifest(lab, name, **settings):
    path = lab.results(name) / "records/batch_1/manifest.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"settings": record["settings"] | settings}))


@pytest.mark.parametrize("name", EXPECTED)
def test_status_and_table_are_what_the_release_gave(local, name):
    shutil.rmtree(unpack(local).results(name) / "records/cache")
    for run, then in zip(local.runs(name), EXPECTED[name]["runs"]):
        assert {key: run[key] for key in then} == then
    assert len(local.runs(name)) == len(EXPECTED[name]["runs"])
    assert table(local, name) == EXPECTED[name]["table"]


@pytest.fixture(
    params=[
        ("local", "local"),
        pytest.param(("packed", "condor"), marks=pytest.mark.pool),
        *(pytest.param((cloud, cloud), marks=pytest.mark.slow) for cloud in ("osmo", "azure")),
    ],
    ids=lambda pair: pair[0],
)
def released(request, tmp_path):
    name, backend = request.param
    for lab in lab_for(tmp_path, backend):
        unpack(lab).settings("memory: 0.25\ndisk: 0.1\n")
        yield lab, name


def test_failed_runs_are_retried_and_seeds_added(released):
    lab, name = released
    next(lab.root.glob("staging/worker-*")).unlink()  # it could not read today's job files
    mend(lab, name)
    lab.cli("submit", name, 3, "--wait")
    rates = (1, 2, 3) if name == "packed" else (1, 2)
    assert sorted(lab.scores(name)) == [10 * rate + seed for rate in rates for seed in range(3)]
    assert len(lab.batches(name)[-1]["runs"]) == len(rates)


@pytest.mark.slow
def test_sides_are_retried_and_get_more_seeds(local):
    commit_sides(unpack(local))
    mend(local, "ab")
    local.cli("submit", "ab", 3, "--commit", "a", "--commit", "b")
    assert [(row["side"], row["lr"], row["mean"]) for row in table(local, "ab")] == [
        ("a", 1, 11), ("b", 1, 11), ("a", 2, 21), ("b", 2, 21),
    ]  # fmt: skip


@pytest.mark.slow
def test_an_evaluation_is_retried_and_follows_new_seeds(lab):
    mend(unpack(lab), "evaluation", "--backend", lab.backend)
    lab.cli("submit", "local", 3, "-s", "env.MENDED=1")
    lab.cli("submit", "evaluation", "--wait", "--backend", lab.backend)
    assert sorted(lab.scores("evaluation")) == [110, 111, 112, 120, 121, 122]


@pytest.mark.slow
def test_a_function_sweep_is_retried_and_its_runs_keep_their_identity(local):
    def for_this_python(name, data):  # a plain pickle suits any
        return json.dumps(json.loads(data) | {"python": sys.version_info[:2]}).encode() if "plan" in name else data

    repack(next(unpack(local).root.glob("staging/inputs-*")), for_this_python)
    mend(local, "function")
    subprocess.run([sys.executable, "launch.py", "3"], cwd=local.root, env=local.env, check=True, capture_output=True)
    assert [command["argv"] for command in local.batches("function")[-1]["commands"]] == [
        ["python", "-u", "-m", "htsweep.functions", f"--lr={lr}", "--seed=2"] for lr in (1, 2)
    ]
    assert sorted(local.scores("function")) == [10, 11, 12, 20, 21, 22]


def test_jobs_and_a_dag_that_were_left_in_the_queue_finish(pool):
    here = {PYTHON: sys.executable, ROOT: f"'{pool.root}'"}
    script = unpack(pool).results("waiting") / "records/batch_1/release.sh"
    for then, now in here.items():
        script.write_text(script.read_text().replace(then, now))
    token = pool.batches("waiting")[0]["token"]
    for folder, command in (
        (pool.results("queued"), ["condor_submit", "records/batch_1/job.sub"]),
        (script.parent, ["condor_submit_dag", "-append", f'My.HtsweepBatch = "{token}"', "wait.dag"]),
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    until(lambda: len(pool.batches("waiting")) == 2, 400)  # by the DAG, since no command has run yet
    pool.cli("status", "waiting", "--wait", status=1)
    assert pool.counts("queued") == {"done": 3, "failed": 1}
    assert pool.counts("waiting") == {"done": 2, "failed": 1, "cancelled": 1}
    assert sorted(pool.scores("waiting")) == [110, 120]


def test_each_migration_is_filed_under_the_name_of_its_record():
    source = "".join(path.read_text() for path in (REPOSITORY / "htsweep").rglob("*.py"))
    assert set(migrations._STEPS) <= set(re.findall(r"^class (\w+)", source, re.M))


def test_stored_settings_are_not_judged_again_but_new_ones_are(local):
    refused = {"max_idle": "0", "job_length": "two words", "env": {"a-b": "c"}, "then": "true ; true", "gone": "1"}
    edit_manifest(unpack(local), "local", **refused)
    assert local.counts("local") == {"done": 3, "failed": 1}
    assert "at least 1" in local.cli("retry", "local", "-s", "max_idle=0", status=2)
    mend(local, "local")
    assert local.runs("local")[3]["steps"][0]["state"] == "done"


def test_stored_settings_keep_their_values_and_defaults(local):
    """A default that changes needs a migration, which gives older batches the old one."""
    typed = {"grace": "1h30m", "checkpoint_every": "01:00:30", "max_snapshot": "1.5 GiB", "preflight": "Off"}
    edit_manifest(unpack(local), "local", **typed)
    values = dataclasses.asdict(Store.of(Project(local.root), "local").batches()[0].settings)
    then = {
        "memory": 0.25, "disk": 0.1, "timeout": 3600, "grace": 5400, "checkpoint_every": 3630, "max_snapshot": 1.5,
        "preflight": False, "seed_args": ("--seed", "{seed}", "--run-id", "{run}"), "retries": 0, "nodes": 1,
        "runs_per_job": 1, "max_idle": 1000, "max_parallel": 0, "site": "plain", "stage_results_above": 0,
        "checkpoint": ("*.zip", "*.pt", "*.pth", "*.ckpt", "*.safetensors"),
        "recovery": {
            "max_memory": 0, "max_disk": 0, "releases": 2, "release_delay": 10, "machine_retries": 3,
            "avoid_machine": 3600, "max_starts": 50, "max_checkpoints": 1000,
        },
    }  # fmt: skip
    assert {name: values[name] for name in then} == then


def test_which_runs_shared_a_job_is_read_and_not_worked_out(local):
    def jobs(name):
        return [[run.number for run in job] for job in Store.of(Project(local.root), name).batches()[0].jobs]

    unpack(local).sweep("t.py")
    assert jobs("packed") == [[0, 1, 4], [5], [2, 3]]
    local.cli("submit", "s", 3, "--runs-per-job", 2)
    edit_manifest(local, "s", runs_per_job="3")
    assert jobs("s") == [[0, 1], [2]]


def test_a_worker_refuses_a_job_file_of_another_format(local):
    local.sweep("t.py")
    local.cli("submit", "s")
    command = [sys.executable, next(local.root.glob("staging/worker-*"))]
    old = DATA / "results/local/records/batch_1/jobs/jobs-0.txt"
    done = subprocess.run([*command, old, "0"], cwd=local.outside, capture_output=True, text=True)
    assert done.returncode == 214 and "has format 1" in done.stderr


@pytest.mark.slow
def test_cached_metrics_do_not_outlive_a_change_to_a_reader(local):
    copy = local.outside / "later"
    shutil.copytree(REPOSITORY / "htsweep", copy / "htsweep", ignore=shutil.ignore_patterns("__pycache__"))
    assert sorted(unpack(local).scores("local")) == [10, 11, 20]
    with open(copy / "htsweep/results/readers.py", "a") as readers:
        readers.write("READERS['csv'] = lambda file: csv_file.of_text('return\\n7\\n')\n")
    local.env["PYTHONPATH"] = os.fspath(copy)
    assert sorted(local.scores("local")) == [7, 7, 7]


def test_metrics_that_the_released_readers_cached_are_read_again(local):
    caches = list(unpack(local).results("local").glob("records/cache/metrics/*.json"))
    wrong = base64.b64encode(struct.pack("<2d", 1, 99)).decode()
    for cache in caches:
        stored = json.loads(cache.read_text())
        stored["stamp"][1] = (local.results("local") / f"results_{cache.stem}.tar.gz").stat().st_mtime_ns
        cache.write_text(json.dumps(stored | {"packed": dict.fromkeys(stored["packed"], wrong)}))
    assert caches and sorted(local.scores("local")) == [10, 11, 20]


def test_collected_runs_are_done_without_their_tarballs(local):
    for tarball in unpack(local).results("ab").glob("*.tar.gz"):
        tarball.unlink()
    assert table(local, "ab") == EXPECTED["ab"]["table"]
    local.settings("merge_as: lr{param.lr}/{seed}")
    local.cli("collect", "ab")
    assert set(local.files("ab")) == {f"{side}/{run}/log.csv" for side in "ab" for run in ("lr1/0", "lr1/1", "lr2/0")}


def test_a_hydra_sweep_goes_on_passing_seeds_as_it_did(local):
    unpack(local).write("commands/local.txt", "# style: hydra\nw.py --lr 1\n")
    assert local.json("show", "local", 3)["runs"][-1]["argv"][-4:] == ["--seed", "2", "--run-id", "4"]

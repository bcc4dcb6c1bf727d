"""Sweeps that earlier releases wrote still open, and can be continued.

tests/data/kinds-N holds a sweep of each kind, as the release of format N wrote them (see write_released.py).
tests/data/format-1 was written by htsweep 0.1.0 on a pool, with its paths made neutral. Never regenerate it.
"""

import base64
import dataclasses
import json
import os
import shutil
import struct
import subprocess
import sys

import pytest
from conftest import REPOSITORY, lab_for
from helpers.projects import RELEASED_EXPECTATIONS, RELEASED_PROJECTS, copy_released_project
from write_released import PYTHON, ROOT, commit_sides, repack

from htsweep.backends.condor import results_link
from htsweep.backends.object_storage import DownloadedJob
from htsweep.config.project import Project
from htsweep.engine.state.search_state import SearchSpec
from htsweep.store import migrations, records
from htsweep.store.batch import Manifest
from htsweep.store.harvest import Harvest
from htsweep.store.merge_ledger import MergedRecord
from htsweep.store.sweep_folder import Store
from htsweep.testing import until

CLOUDS = ("osmo", "azure")
each_format = pytest.mark.parametrize("format", RELEASED_PROJECTS)


def table(lab, name):
    lab.cli("table", name, "--format", "json")
    return without_intervals(json.loads(lab.stdout)["rows"])


def without_intervals(rows):
    """Drop the intervals, which have changed since the releases, and the survivors, which they did not count."""
    return [{key: row[key] for key in row if not key.endswith(("_low", "_high", "_survivors"))} for row in rows]


def retry_failed(lab, name, *options):
    """Retry, and check that only the failed runs were submitted and that the done ones were left alone."""
    failed = [run["run"] for run in lab.expected[name]["runs"] if run["state"] == "failed"]
    before = len(lab.batches(name))
    lab.cli("retry", name, "-s", "env.MENDED=1", "--wait", *options)
    assert failed and [run[0] for batch in lab.batches(name)[before:] for run in batch["runs"]] == failed


def edit_manifest(lab, name, **settings):
    path = lab.results(name) / "records/batch_1/manifest.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"settings": record["settings"] | settings}))


@pytest.mark.parametrize(
    ("format", "name"), [(format, name) for format in RELEASED_PROJECTS for name in RELEASED_EXPECTATIONS[format]]
)
def test_status_and_table_are_what_the_release_gave(local, format, name):
    shutil.rmtree(copy_released_project(local, format).results(name) / "records/cache")
    for run, then in zip(local.runs(name), local.expected[name]["runs"]):
        assert {key: run[key] for key in then} == then
    assert len(local.runs(name)) == len(local.expected[name]["runs"])
    assert table(local, name) == without_intervals(local.expected[name]["table"])


@each_format
def test_the_whole_snapshot_counts_less_the_figures_and_tables_that_were_written(local, format):
    copy_released_project(local, format)
    for command, file in (("plot", "a.pdf"), ("plot", "a.png"), ("table", "a.csv"), ("table", "a.tex")):
        local.cli(command, "local", "-o", file, "--no-provenance")
    (local.root / "results/.written").unlink()  # as those releases kept no record
    local.write("prompt.md", "new")
    assert "error: prompt.md changed" in local.said("submit", "local", 3, status=2)
    (local.root / "prompt.md").unlink()
    local.cli("submit", "local", 3, status=1)
    assert [row["seeds"] for row in table(local, "local")] == [3, 2]


@pytest.fixture(
    params=[
        *((format, "local", "local") for format in RELEASED_PROJECTS),
        *(pytest.param((format, "packed", "condor"), marks=pytest.mark.pool) for format in RELEASED_PROJECTS),
        *(
            pytest.param((format, cloud, cloud), marks=pytest.mark.slow)
            for format in RELEASED_PROJECTS
            for cloud in CLOUDS
        ),
        pytest.param((3, "slurm", "slurm"), marks=pytest.mark.slurm),
    ],
    ids=lambda case: f"{case[1]}-{case[0]}",
)
def released(request, tmp_path):
    format, name, backend = request.param
    for lab in lab_for(tmp_path, backend):
        copy_released_project(lab, format).settings("memory: 0.25\ndisk: 0.1\n")
        yield lab, name


def test_failed_runs_are_retried_and_seeds_added(released):
    lab, name = released
    next(lab.root.glob("staging/worker-*")).unlink()  # it could not read the current job files
    retry_failed(lab, name)
    assert "error: env.MENDED changed" in lab.said("submit", name, 3, status=2)
    lab.cli("submit", name, 3, "--accept-changes", "--wait")
    rates = (1, 2, 3) if name == "packed" else (1, 2)
    assert sorted(lab.scores(name)) == [10 * rate + seed for rate in rates for seed in range(3)]
    assert len(lab.batches(name)[-1]["runs"]) == len(rates)
    assert all(run["argv"][-2:] == ["--run-id", str(run["run"])] for run in lab.runs(name))
    assert all("/" not in path for path in lab.files(name))  # the runs clash, and keep the layout that they had


@pytest.mark.slow
@each_format
def test_sides_are_retried_and_get_more_seeds(local, format):
    commit_sides(copy_released_project(local, format))
    retry_failed(local, "ab")
    local.cli("submit", "ab", 3, "--commit", "a", "--commit", "b", "--accept-changes")
    assert [(row["side"], row["lr"], row["mean"]) for row in table(local, "ab")] == [
        ("a", 1, 11), ("b", 1, 11), ("a", 2, 21), ("b", 2, 21),
    ]  # fmt: skip


@pytest.mark.slow
@each_format
def test_an_evaluation_is_retried_and_follows_new_seeds(lab, format):
    retry_failed(copy_released_project(lab, format), "evaluation", "--backend", lab.backend)
    lab.cli("submit", "local", 3, "-s", "env.MENDED=1", "--accept-changes")
    lab.cli("submit", "evaluation", "--wait", "--backend", lab.backend)
    assert sorted(lab.scores("evaluation")) == [110, 111, 112, 120, 121, 122]


@pytest.mark.slow
@each_format
def test_a_function_sweep_is_retried_and_its_runs_keep_their_identity(local, format):
    def for_this_python(name, data):  # a plain pickle suits any
        return json.dumps(json.loads(data) | {"python": sys.version_info[:2]}).encode() if "plan" in name else data

    repack(next(copy_released_project(local, format).root.glob("staging/inputs-*")), for_this_python)
    retry_failed(local, "function")
    launch = {"args": [sys.executable, "launch.py", "3"], "cwd": local.root, "env": local.env, "capture_output": True}
    assert b": env.MENDED changed" in subprocess.run(**launch).stderr
    local.write("launch.py", (local.root / "launch.py").read_text().replace("=None)", "=None, accept_changes=True)"))
    subprocess.run(**launch, check=True)
    assert [command["argv"] for command in local.batches("function")[-1]["commands"]] == [
        ["python", "-u", "-m", "htsweep.functions", f"--lr={lr}", "--seed=2"] for lr in (1, 2)
    ]
    assert sorted(local.scores("function")) == [10, 11, 12, 20, 21, 22]


@each_format
def test_jobs_and_a_dag_that_were_left_in_the_queue_finish(pool, format):
    here = {PYTHON: sys.executable, ROOT: f"'{pool.root}'"}
    script = copy_released_project(pool, format).results("waiting") / "records/batch_1/release.sh"
    for then, now in here.items():
        script.write_text(script.read_text().replace(then, now))
    if format > 1:  # git keeps no empty folders, and the submit file names the project's own
        (batch,) = Store.for_sweep(Project(pool.root), "queued").batches()
        (
            batch.token_folder.mkdir(exist_ok=True),
            (batch.folder / "out").mkdir(exist_ok=True),
            results_link.create_link(batch),
        )
        job = batch.folder / "job.sub"
        job.write_text(job.read_text().replace(ROOT, str(pool.root)))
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


def test_each_migration_belongs_to_one_record():
    kinds = [record.KIND for record in (Manifest, SearchSpec, MergedRecord, Harvest, DownloadedJob)]
    assert sorted(kinds) == sorted(migrations._MIGRATIONS)


def test_a_record_is_migrated_whatever_its_class_is_called(tmp_path):
    class Renamed(Harvest):
        pass

    (tmp_path / "old.json").write_text(json.dumps({"format": 1, "configurations": {'[["a"], "A", ""]': {}}}))
    assert list(records.read(tmp_path / "old.json", Renamed).configurations) == ['[["a"], "side=A"]']


def test_stored_settings_are_not_judged_again_but_new_ones_are(local):
    refused = {"max_idle": "0", "job_length": "two words", "env": {"a-b": "c"}, "then": "true ; true", "gone": "1"}
    edit_manifest(copy_released_project(local), "local", **refused)
    assert local.counts("local") == {"done": 3, "failed": 1}
    assert "at least 1" in local.cli("retry", "local", "-s", "max_idle=0", status=2)
    retry_failed(local, "local")
    assert local.runs("local")[3]["steps"][0]["state"] == "done"


def test_stored_settings_keep_their_values_and_defaults(local):
    """A default that changes needs a migration, which gives older batches the old one."""
    typed = {"grace": "1h30m", "checkpoint_every": "01:00:30", "max_snapshot": "1.5 GiB", "preflight": "Off"}
    edit_manifest(copy_released_project(local), "local", **typed)
    values = dataclasses.asdict(Store.for_sweep(Project(local.root), "local").batches()[0].settings)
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
        return [[run.number for run in job] for job in Store.for_sweep(Project(local.root), name).batches()[0].jobs]

    copy_released_project(local).sweep("true")
    assert jobs("packed") == [[0, 1, 4], [5], [2, 3]]
    local.cli("submit", "s", 3, "--runs-per-job", 2)
    edit_manifest(local, "s", runs_per_job="3")
    assert jobs("s") == [[0, 1], [2]]


def test_a_worker_refuses_a_job_file_of_another_format(local):
    local.sweep("t.py")
    local.cli("submit", "s")
    command = [sys.executable, next(local.root.glob("staging/worker-*"))]
    old = RELEASED_PROJECTS[1] / "results/local/records/batch_1/jobs/jobs-0.txt"
    done = subprocess.run([*command, old, "0"], cwd=local.outside, capture_output=True, text=True)
    assert done.returncode == 214 and "has format 1" in done.stderr


@pytest.mark.slow
def test_cached_metrics_do_not_outlive_a_change_to_a_reader(local):
    copy = local.outside / "later"
    shutil.copytree(REPOSITORY / "htsweep", copy / "htsweep", ignore=shutil.ignore_patterns("__pycache__"))
    assert sorted(copy_released_project(local).scores("local")) == [10, 11, 20]
    with open(copy / "htsweep/worker/metrics/readers/__init__.py", "a") as readers:
        readers.write("csv_file.CsvReader.read_lines = lambda reader, _: reader.table.add_rows([{'return': 7}])\n")
    local.env["PYTHONPATH"] = os.fspath(copy)
    assert sorted(local.scores("local")) == [7, 7, 7]


def test_metrics_that_the_released_readers_cached_are_read_again(local):
    caches = list(copy_released_project(local).results("local").glob("records/cache/metrics/*.json"))
    wrong = base64.b64encode(struct.pack("<2d", 1, 99)).decode()
    for cache in caches:
        stored = json.loads(cache.read_text())
        stored["stamp"][1] = (local.results("local") / f"results_{cache.stem}.tar.gz").stat().st_mtime_ns
        cache.write_text(json.dumps(stored | {"packed": dict.fromkeys(stored["packed"], wrong)}))
    assert caches and sorted(local.scores("local")) == [10, 11, 20]
    assert not any(cache.exists() for cache in caches)


def test_collected_runs_are_done_without_their_tarballs(local):
    for tarball in copy_released_project(local).results("ab").glob("*.tar.gz"):
        tarball.unlink()
    assert table(local, "ab") == without_intervals(RELEASED_EXPECTATIONS[1]["ab"]["table"])
    local.settings("merge_as: lr{param.lr}/{seed}")
    local.cli("collect", "ab")
    assert set(local.files("ab")) == {f"{side}/{run}/log.csv" for side in "ab" for run in ("lr1/0", "lr1/1", "lr2/0")}


def test_a_hydra_sweep_continues_passing_seeds_as_it_did(local):
    copy_released_project(local).write("commands/local.txt", "# style: hydra\nw.py --lr 1\n")
    assert local.json("show", "local", 3)["runs"][-1]["argv"][-4:] == ["--seed", "2", "--run-id", "4"]


def test_a_new_sweep_beside_the_old_ones_gets_the_current_defaults(local):
    copy_released_project(local, 3).sweep("w.py --lr 1")
    local.cli("submit", "s", 2)
    assert local.runs()[1]["argv"][-2:] == ["--seed", "1"] and set(local.files()) == {"run_0/log.csv", "run_1/log.csv"}


def test_a_bundle_opens(local):
    assert table(copy_released_project(local, 3), "results/tuned.bundle.tar.gz") == without_intervals(
        local.expected["tuned"]["table"]
    )


@pytest.mark.slow
def test_a_tuned_sweep_takes_another_value_and_repeats_nothing(local):
    file = copy_released_project(local, 3).root / "experiments/tuned.yaml"
    assert "nothing to submit" in local.cli("submit", "tuned")
    file.write_text(file.read_text().replace("4]", "4, 5]"))
    local.cli("submit", "tuned")
    assert "lr=5" in local.cli("best", "tuned")
    assert {(run["attempts"], run["argv"][-2]) for run in local.runs("tuned")} == {(1, "--run-id")}


@pytest.mark.slow
def test_a_search_that_was_under_way_keeps_its_seed_arguments(local):
    from htsweep.engine.state import search_state

    (variant,) = search_state.read_search_spec(
        Store.for_sweep(Project(copy_released_project(local, 3).root), "tuned").batches()[0]
    ).variants
    assert variant.settings["seed_args"] == ["--seed", "{seed}", "--run-id", "{run}"]


@pytest.mark.slow
def test_an_older_checkpoint_never_stands_in_for_one_that_was_too_large_then(local):
    copy_released_project(local, 3).write(
        "experiments/e.yaml", "sources: pruned\ncommand: cp {checkpoint} results\nseed_args: []"
    )
    assert "pruned/1, whose large.pt was too large" in local.said("submit", "e")
    assert "`submit pruned --run 0,1 --rerun`" in local.said("status", "pruned")


@pytest.mark.slow
def test_a_run_resumes_from_a_tarball_that_names_the_old_sandbox(local):
    records = copy_released_project(local, 3).results("pruned") / "records"
    shutil.rmtree(records / "cache")  # where the run is remembered as done
    outcome = records / "batch_1/outcomes/1.json"
    outcome.write_text(json.dumps(json.loads(outcome.read_text()) | {"failure": "crash"}))
    local.cli("retry", "pruned", "--resume", "-s", "max_outputs=1MB", "-s", "resume_args=['{checkpoint}']")
    resumed_from = local.tarball("results_1.tar.gz", "pruned")["results/model.pt"].split()[-1]
    assert resumed_from.endswith("/work/model.pt")


@pytest.fixture
def format_1_project(local):
    shutil.copytree(REPOSITORY / "tests/data/format-1", local.root, dirs_exist_ok=True)
    return local


def test_a_format_1_sweep_can_be_read_and_collected(format_1_project):
    assert [(run["params"]["lr"], run["seed"], run["failure"], run["attempts"]) for run in format_1_project.runs()] == [
        (1, 0, None, 1), (1, 1, None, 1), (2, 0, None, 1), (2, 1, "crash", 2),
    ]  # fmt: skip
    assert "collected 3 new runs" in format_1_project.cli("collect", "s")
    assert "diverged" in format_1_project.cli("logs", "s", 3)
    rows = json.loads(format_1_project.cli("table", "s", "--format", "json"))["rows"]
    assert [(row["mean"], row["baseline"]) for row in rows] == [(1.5, 1.5), (2, 2)]


def test_a_format_1_sweep_takes_more_seeds(format_1_project):
    assert "its snapshot was deleted" in format_1_project.said("submit", "s", 3, status=2)
    format_1_project.cli("submit", "s", 3, "--accept-changes", status=1)
    assert [number for number, *_ in format_1_project.batches()[-1]["runs"]] == [4, 3, 5]
    assert len(list(format_1_project.results().glob("attempts/run_3/*/results_3.tar.gz"))) == 2


def test_a_newer_format_is_refused(format_1_project):
    path = format_1_project.results() / "records/batch_1/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "newer htsweep" in format_1_project.cli("status", "s", status=2)

"""Site profiles, the checks before submission, and `doctor`."""

import os
import random
import subprocess

import pytest
from conftest import REPOSITORY

from htsweep.config import site_profile
from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.engine.submit import select_runs
from htsweep.model.errors import HtsweepError
from htsweep.model.units import GB
from htsweep.util import whoami


@pytest.mark.parametrize(
    ("folder", "size", "url", "needs_staging"),
    [
        ("/staging/k/kim", 0.5, "", False),
        ("/staging/k/kim", 2, "osdf:///chtc{path}", False),
        ("/staging/k/kim", 31, "file://{path}", True),
        ("/staging/groups/lab", 2, "osdf:///chtc{path}", False),
        ("/staging/groups/lab", 31, "file://{path}", True),
    ],
)
def test_chtc_addresses_files_by_size(tmp_path, monkeypatch, folder, size, url, needs_staging):
    monkeypatch.setenv("STAGING", folder)
    chtc = site_profile.load(Project(tmp_path), read_settings({"site": "chtc"}))
    route = chtc.find_route("x", size * GB)
    assert (route.url, "HasCHTCStaging" in route.requirements) == (url, needs_staging)
    with pytest.raises(HtsweepError, match="101 GB"):
        chtc.find_route("x", 101 * GB)


@pytest.mark.parametrize("profile", ["chtc", "chtc-ospool"])
def test_the_chtc_submit_files_pass_a_real_dry_run(pool, profile):
    pool.cli("init", "--example")
    path = pool.root / f"condor/{profile}.yaml"
    path.write_text(path.read_text().replace("up_to: 1GB", "up_to: 200KB"))
    (pool.root / "big.bin").write_bytes(random.Random(0).randbytes(300_000))
    pool.env["STAGING"] = str(pool.outside)
    pool.settings(f"site: {profile}\ntimeout: 9h\ninputs: big.bin\nsubmit: {{requirements: Memory > 5, +Lab: '\"x\"'}}")
    pool.write("commands/s.txt", "memory,disk,gpus,command\n1,1,1,t.py")
    pool.shim("condor_submit", f'$REAL -dry-run {pool.outside}/ad "$2" || exit; exit 1')
    pool.cli("submit", "s", status=1)
    ad = (pool.outside / "ad").read_text()
    for part in ('GPUJobLength="short"', "WantGPULab=true", f"osdf:///chtc{pool.outside}/", 'Lab="x"', "Memory > 5"):
        assert part in ad
    assert "NumJobCompletions == 0" in ad


@pytest.mark.parametrize(("timeout", "category"), [("none", "Medium"), ("20h", "Medium"), ("21h", "Long")])
def test_the_ospool_submit_file_passes_a_real_dry_run(pool, timeout, category):
    pool.write("image.sif", "small, and yet it goes by OSDF")
    pool.settings(f"site: ospool\ntimeout: {timeout}\nstaging: {pool.outside}\nenvironment: {{container: image.sif}}")
    pool.sweep("t.py")
    pool.shim("condor_submit", f'$REAL -dry-run {pool.outside}/ad "$2" || exit; exit 1')
    pool.cli("submit", "s", status=1)
    ad = (pool.outside / "ad").read_text()
    assert f'JobDurationCategory="{category}"' in ad and f"osdf://{pool.outside}/htsweep-my_project-" in ad


def test_the_ospool_data_area_is_the_access_points(tmp_path, monkeypatch):
    monkeypatch.setattr(whoami, "host", lambda: "ap40.example.org")
    monkeypatch.setenv("LOGNAME", "kim")
    assert site_profile.load(Project(tmp_path), read_settings({"site": "ospool"})).staging == "/ospool/ap40/data/kim"


def test_a_projects_copy_of_a_released_profile_inherits_the_later_keys_and_keeps_its_edits(local):
    released = (REPOSITORY / "tests/data/chtc-as-released.yaml").read_text()
    local.write("condor/chtc.yaml", released.replace("max_jobs: 10000", "own_python: false"))
    chtc = site_profile.load(Project(local.root), read_settings({"site": "chtc"}))
    assert (chtc.default_job_length, chtc.max_gpus, chtc.own_python) == ("medium", {"long": 4}, False)
    assert chtc.max_jobs > 10000


@pytest.mark.parametrize(
    ("total", "sizes", "shares"), [(10, [90, 10], [8, 2]), (2, [1, 99], [1, 1]), (1, [5, 5, 5], [1, 1, 1])]
)
def test_batches_share_max_parallel(total, sizes, shares):
    assert select_runs.split_limit(total, sizes) == shares


def test_inputs_and_large_results_go_through_file_staging(pool):
    staging = pool.outside / "staging"
    staging.mkdir()
    pool.write(
        "condor/ours.yaml",
        f"""
        staging: {staging}
        transfer: [{{up_to: 200KB}}, {{url: "file://{{path}}", requirements: HasCHTCStaging}}]
        """,
    )
    data = random.Random(0).randbytes(300_000)
    (pool.root / "big.bin").write_bytes(data)
    pool.settings("site: ours\ninputs: big.bin\nstage_results_above: 100KB")
    pool.sweep("bash -c 'cp big.bin results/'", "t.py")
    pool.cli("submit", "s")
    (pool.root / "big.bin").unlink()
    assert f"file://{staging}/" in (pool.results() / "records/batch_1/job.sub").read_text()
    pool.cli("status", "s", "--wait")
    assert (pool.results() / "merged/big.bin").read_bytes() == data
    assert (pool.results() / "results_0.tar.gz").resolve().is_relative_to(staging)
    assert not (pool.results() / "results_1.tar.gz").is_symlink()


@pytest.mark.parametrize(
    ("settings", "line", "seeds", "words"),
    [
        ("", "tt.py", 1, "did you mean 't.py'"),
        ("exclude: t.py", "t.py", 1, "`inputs`"),
        ("inputs: nothing.bin", "t.py", 1, "nothing.bin does not exist"),
        ("secrets: UNSET_KEY", "t.py", 1, "export UNSET_KEY"),
        ("site: chtc", "t.py", 10_001, "--limit 10000"),
        ("site: chtc\ntimeout: 4d", "t.py", 1, "checkpoint_every"),
        ("site: chtc\ngpus: 1\ncheckpoint_every: 30h", "t.py", 1, "the 24h that chtc allows a medium job"),
        ("site: chtc\ngpus: 5\ntimeout: 2d", "t.py", 1, "a long job at most 4 GPUs"),
        ("site: chtc\ngpus: 5\nsubmit: {+GPUJobLength: '\"long\"'}", "t.py", 1, "a long job at most 4 GPUs"),
        ("site: ospool\ntimeout: 41h", "t.py", 1, "that ospool allows a Long job"),
        ("site: cthc", "t.py", 1, "did you mean 'chtc'"),
        ("submit: {Log: x}", "t.py", 1, "set by htsweep"),
        ('submit: {rank: "1\\nqueue"}', "t.py", 1, "one line"),
    ],
)
def test_errors_are_refused_before_anything_is_queued(local, settings, line, seeds, words):
    local.settings(settings)
    local.sweep(line)
    assert words in local.cli("submit", "s", seeds, "--backend", "condor", status=2)
    assert not local.results().exists()


def test_results_that_cannot_be_written_are_refused(local):
    local.write("results", "a file")
    local.sweep("t.py")
    assert "results cannot be written" in local.cli("submit", "s", status=2)


def test_doctor_finds_requests_that_no_machine_matches_and_probes(pool):
    pool.sweep("t.py", resources="900,1", name="huge")
    pool.sweep("t.py")
    pool.write("requirements.txt", "pytest>=1\nnot-a-module==1\n")
    assert "no machine can give 900 GB" in pool.cli("doctor", status=1)
    said = " ".join(pool.cli("doctor", "s", "--probe", status=1).split())
    assert "machines can give 256 MB" in said and "not installed there: not-a-module" in said
    pool.write("requirements.txt", "pytest>=1\n")
    assert "the probe ran: Python" in pool.cli("doctor", "s", "--probe")


@pytest.mark.slow
def test_cleaning_previews_and_spares_what_is_referenced(local):
    local.sweep("t.py")
    local.cli("submit", "s")
    used = set((local.root / "staging").glob("*-*"))
    stale = local.write("staging/code-0000000000000001.tar.gz", "")
    assert "0 files" in local.cli("env", "clean")
    subprocess.run(["touch", "-d", "2020-01-01", stale, *used], check=True)
    assert stale.name in local.cli("env", "clean") and stale.exists()
    local.cli("env", "clean", "--yes")
    assert set((local.root / "staging").glob("*-*")) == used


def test_unchanged_inputs_are_not_packed_again(local, monkeypatch):
    from htsweep.staging.staging_area import StagingArea
    from htsweep.worker import tarball

    os.utime(local.root / "t.py", (1e9, 1e9))
    area, entries = StagingArea(Project(local.root)), [(str(local.root / "t.py"), "t.py")]
    first = area.stage_tarball("inputs", entries)
    monkeypatch.delattr(tarball, "pack")
    assert area.stage_tarball("inputs", entries) == first


@pytest.mark.parametrize(
    ("settings", "longer"),
    [("site: chtc", False), ("site: ospool", False), ("site: chtc\ngpus: 1\njob_length: short", True)],
)
def test_a_longer_class_is_suggested_only_where_there_is_one(local, settings, longer):
    local.settings(f"{settings}\ntimeout: 100h")
    local.sweep("t.py")
    said = local.said("submit", "s", "--backend", "condor", "--dry-run", status=2)
    assert "may take longer" in said and ("a longer `job_length`" in said) == longer

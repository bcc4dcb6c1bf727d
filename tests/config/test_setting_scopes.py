"""A setting is either applied or refused, and an error in the settings never hides submitted runs."""

import dataclasses
import re

import pytest

from htsweep.config.settings import Settings


@pytest.fixture
def failed(local):
    local.sweep(f"t.py --bad-seeds 0 --mended {local.outside}/mended")
    local.cli("submit", "s", status=1)
    (local.outside / "mended").touch()
    return local


def test_retry_refuses_what_would_change_the_staged_files(failed):
    before = failed.tree()
    for setting in (
        "inputs=[t.py]",
        "commit=HEAD",
        "environment.container=docker://debian",
        "environment={container: x.sif}",
        "exclude=[data]",
        "secrets=[TOKEN]",
    ):
        said = failed.said("retry", "s", "-s", setting, status=2)
        assert f"retry cannot change {setting.partition('=')[0]}" in said and "htsweep submit" in said
    assert failed.tree() == before


def test_retry_takes_a_merge_as_unless_the_sweeps_own_would_undo_it(failed):
    failed.settings("merge_as: all")
    assert "retry cannot change merge_as" in failed.said("retry", "s", "-s", "merge_as=mine", status=2)
    failed.write("htsweep.yaml", "backend: local")
    failed.cli("retry", "s", "-s", "merge_as=mine")
    assert {name.partition("/")[0] for name in failed.files()} == {"mine"}


def test_every_setting_states_its_scope():
    assert [one.name for one in dataclasses.fields(Settings) if one.metadata and not one.metadata["scope"]] == []


def test_retry_honours_what_it_takes(failed):
    dry = failed.cli("retry", "s", "--dry-run", "-s", "backend=condor", "-s", "memory=3", "-s", "num_cpus=7")
    assert re.search(r"^0 jobs-0.txt 3072 \d+ 7 0$", dry, re.M)
    failed.cli("retry", "s", "-s", "env.NOTE=again", "-s", "seed_args=--rng {seed}")
    assert failed.merged(0)["env"]["NOTE"] == "again" and failed.merged(0)["argv"][-2:] == ["--rng", "0"]


def test_retry_can_change_one_key_of_a_section(failed):
    failed.cli("submit", "s", "-s", "services.policy.command=false", status=1)
    assert '"ready_timeout": 900' in failed.cli("retry", "s", "--dry-run", "-s", "services.policy.ready_timeout=900")


def test_submit_refuses_what_only_a_build_reads(local):
    local.sweep("t.py")
    assert "env build" in local.said("submit", "s", "-s", "environment.build_memory=3", status=2)
    assert not local.results().exists()


@pytest.mark.slow
@pytest.mark.parametrize("typo", ["memroy: 3", "timeout: soon", "env: [", "backend: codnor"])
def test_an_error_in_the_settings_stops_only_new_submissions(failed, typo):
    failed.write("htsweep.yaml", typo)
    assert "htsweep.yaml:1" in failed.cli("submit", "s", 2, status=2)
    assert "htsweep.yaml:1" in failed.cli("status", "s") and failed.counts() == {"failed": 1}
    assert "s" in failed.cli("status").split()
    assert "KeyError" in failed.cli("logs", "s", 0)
    failed.cli("retry", "s")
    assert failed.counts() == {"done": 1}


def test_an_error_in_the_settings_does_not_stop_a_cancel(pool):
    pool.sweep("t.py", resources="900,1")
    pool.cli("submit", "s")
    pool.write("htsweep.yaml", "memroy: [")
    pool.cli("cancel", "s")
    assert pool.counts() == {"cancelled": 1}

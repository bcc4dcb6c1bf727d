"""tests/data/format-1 was written by htsweep 0.1.0 on a pool, with its paths made neutral. Never regenerate it."""

import json
import shutil

import pytest
from conftest import REPOSITORY


@pytest.fixture
def released(local):
    shutil.copytree(REPOSITORY / "tests/data/format-1", local.root, dirs_exist_ok=True)
    return local


def test_it_opens_whole(released):
    assert [(run["params"]["lr"], run["seed"], run["failure"], run["attempts"]) for run in released.runs()] == [
        (1, 0, None, 1), (1, 1, None, 1), (2, 0, None, 1), (2, 1, "crash", 2),
    ]  # fmt: skip
    assert "collected 3 new runs" in released.cli("collect", "s")
    assert "diverged" in released.cli("logs", "s", 3)
    rows = json.loads(released.cli("table", "s", "--format", "json"))["rows"]
    assert [(row["mean"], row["baseline"]) for row in rows] == [(1.5, 1.5), (2, 2)]


def test_it_can_be_carried_on(released):
    assert "its snapshot was deleted" in released.said("submit", "s", 3, status=2)
    released.cli("submit", "s", 3, "--accept-changes", status=1)
    assert [number for number, *_ in released.batches()[-1]["runs"]] == [4, 3, 5]
    assert len(list(released.results().glob("attempts/run_3/*/results_3.tar.gz"))) == 2


def test_a_newer_format_is_refused(released):
    path = released.results() / "records/batch_1/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "newer htsweep" in released.cli("status", "s", status=2)

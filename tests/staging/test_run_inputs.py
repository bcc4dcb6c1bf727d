"""A run gets its own inputs, and no other run's."""

import pytest

LIST = "import glob; print(*sorted(open(path).read() for path in glob.glob('data/*.*') + glob.glob('*.npz')))"


def prepare(lab, inputs, *commands):
    lab.write("list.py", LIST)
    for name in ("a", "b", "unused", "a-0", "a-1"):
        lab.write(f"data/{name}.npz", name)
    lab.write("data/shared.txt", "shared")
    lab.settings(f"inputs: {inputs}")
    lab.sweep(*(f"list.py {words}" for words in commands))


def printed(lab):
    return [lab.log(run["run"]).strip() for run in lab.runs()]


@pytest.mark.slow
def test_each_run_has_its_own_data_set_also_when_packed(anywhere):
    prepare(anywhere, "[data/shared.txt, 'data/{param.dataset}.npz']", "--dataset a", "--dataset b", "--other 1")
    anywhere.cli("submit", "s", 2, "--runs-per-job", 6, "--wait")
    assert printed(anywhere) == ["a shared", "a shared", "b shared", "b shared", "shared", "shared"]
    assert anywhere.batches()[0]["jobs"] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.slow
def test_a_retry_has_the_inputs_that_the_run_had(local):
    prepare(local, "['data/{param.dataset}-{seed}.npz']", "--dataset a")
    local.write("list.py", LIST.replace("data/*.*", "data/*-*") + "\nimport os; os.environ['MENDED']")
    local.cli("submit", "s", 2, status=1)
    local.write("data/a-1.npz", "changed")
    local.cli("retry", "s", "-s", "env.MENDED=1")
    assert printed(local) == ["a-0", "a-1"]


def test_a_url_may_have_placeholders(lab):
    prepare(lab, f"['file://{lab.outside}/{{param.dataset}}.npz']", "--dataset x", "--dataset y")
    lab.write(".gitignore", "data")
    for name in "xy":
        (lab.outside / f"{name}.npz").write_text(name)
    lab.cli("submit", "s", "--wait")
    assert printed(lab) == ["x", "y"]


def test_an_error_in_an_entry_is_named_and_nothing_is_submitted(local):
    prepare(local, "['data/{param.dataset}.npz']", "--dataset a", "--dataset missing")
    assert "data/missing.npz does not exist" in local.said("submit", "s", status=2)
    assert "did you mean 'dataset'" in local.said(
        "submit", "s", "--dry-run", "-s", "inputs=['{param.datset}.npz']", status=2
    )
    local.settings("inputs: ['weights/{param.datasets}.pt']")
    assert "is not staged" in local.said("submit", "s", "--dry-run")
    assert "not {run}" in local.said("submit", "s", "-s", "inputs=['data/{run}.npz']", status=2)
    assert not local.batches()


def test_a_file_that_only_fits_the_pattern_is_named_when_it_is_missed(local):
    prepare(local, "['data/{param.dataset}.npz']", "--dataset a")
    local.write("list.py", "open('data/b.npz')")
    assert "data/b.npz matches `data/{param.dataset}.npz`" in local.said("submit", "s", status=1)

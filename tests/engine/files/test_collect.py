import io
import shutil
import tarfile

import pytest


@pytest.fixture
def finished(local):
    local.sweep("t.py")
    local.cli("submit", "s", 3)
    shutil.rmtree(local.results() / "merged")
    return local


def test_only_what_is_new_is_merged(finished):
    assert "collected 3 new runs" in finished.cli("collect", "s")
    assert "collected 0 new runs" in finished.cli("collect", "s")
    assert "collected 1 new run" in finished.cli("submit", "s", 4)


def test_both_sides_of_a_clash_survive(local):
    local.write("w.py", "import sys; open('results/score.txt', 'w').write(sys.argv[2]); open('results/same', 'w')")
    local.sweep("w.py --lr 1", "w.py --lr 2")
    local.settings("merge_as: .")
    assert "clash at score.txt" in local.cli("submit", "s")
    merged = {path.name: path.read_text() for path in (local.results() / "merged").iterdir()}
    assert merged == {"score.txt": "1", "score.run_1.txt": "2", "same": ""}


def replace_with(path, name, **fields):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("results/innocent"), io.BytesIO())
        member = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(member, field, value)
        archive.addfile(member, io.BytesIO())


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: replace_with(path, "results/../../escaped"), "outside"),
        (lambda path: replace_with(path, "results/link", type=tarfile.SYMTYPE, linkname="/elsewhere"), "outside"),
    ],
)
@pytest.mark.slow
def test_a_bad_tarball_is_named_and_stops_no_other(finished, harm, words):
    harm(finished.results() / "results_1.tar.gz")
    said = finished.cli("collect", "s")
    assert "run 1" in said and words in said
    assert sorted(path.name for path in (finished.results() / "merged").iterdir()) == ["0.json", "2.json"]
    assert not list(finished.outside.rglob("escaped"))
    assert [run["failure"] for run in finished.runs()] == [None, "bad_output", None]


@pytest.mark.slow
def test_a_rerun_keeps_the_earlier_attempt(local):
    local.sweep("t.py")
    local.cli("submit", "s")
    first = (local.results() / "results_0.tar.gz").read_bytes()
    local.write("t.py", (local.root / "t.py").read_text().replace('"version": 1', '"version": 2'))
    assert "clash" not in local.cli("submit", "s", "--rerun")
    assert local.merged(0)["version"] == 2
    assert [path.read_bytes() for path in local.results().glob("attempts/run_0/*/*.tar.gz")] == [first]


def test_results_from_before_htsweep_are_not_overwritten(local):
    local.write("results/s/results_0.tar.gz", "precious")
    local.sweep("t.py")
    local.cli("submit", "s")
    assert [path.read_text() for path in local.results().glob("attempts/*/*/*.tar.gz")] == ["precious"]

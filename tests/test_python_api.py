"""The Python API, as a script uses it."""

import dataclasses
import inspect
import subprocess
import sys

import pytest
from conftest import REPOSITORY

import htsweep
from htsweep.analysis.figures.options import FigureOptions
from htsweep.cli import build_parser
from htsweep.datasets.query import Query, QueryOptions
from htsweep.ops import plot, table


@pytest.fixture
def project(local, monkeypatch):
    monkeypatch.setattr("os.environ", local.env)
    monkeypatch.chdir(local.outside)
    local.write(
        "w.py",
        """
        import os, sys
        lr, seed = int(sys.argv[2]), int(os.environ["HTSWEEP_SEED"])
        assert (lr, seed) != (2, 1) or os.environ.get("MENDED")
        open(f"results/{lr}-{seed}.csv", "w").write(f"step,return\\n1,0\\n2,{10 * lr + seed}\\n")
        """,
    )
    local.sweep("w.py --lr 1", "w.py --lr 2")
    return local.root


def test_a_sweep_from_submit_to_a_frame(project):
    submitted = htsweep.submit("s", 2, project=project)
    assert isinstance(submitted, htsweep.Sent) and (submitted.count, submitted.finished) == (4, True)
    status = htsweep.status("s", project=project)
    assert isinstance(status, htsweep.Status) and status.counts == {"done": 3, "failed": 1} and not status.live
    assert [(row["params"]["lr"], row["seed"]) for row in status.rows() if row["failure"] == "crash"] == [(2, 1)]

    assert htsweep.retry("s", kinds=["timeout"], project=project).count == 0
    assert htsweep.retry("s", where=["lr=1"], project=project).count == 0
    again = htsweep.retry("s", kinds=["crash"], memory_gb=0.5, overrides={"env.MENDED": 1}, project=project)
    assert [(run.number, run.command.resources.memory_gb) for run in again.batches[0].runs] == [(3, 0.5)]

    assert htsweep.submit("s", project=project).count == 0
    assert htsweep.cancel("s", project=project)[1] == []
    assert isinstance(htsweep.collect("s", project=project), htsweep.Collected)
    assert {path.name for path in (project / "results/s/merged").iterdir()} == {
        "1-0.csv",
        "1-1.csv",
        "2-0.csv",
        "2-1.csv",
    }
    assert list(htsweep.runs("s", project=project)["final"]) == [10, 11, 20, 21]
    assert len(htsweep.curves("s", project=project)) == 8


def test_a_sweep_may_be_given_as_a_path(project):
    assert htsweep.status(project / "commands/s.txt", project=project).counts == {"new": 2}


def test_a_dry_run_submits_nothing(project):
    assert htsweep.submit("s", 3, limit=4, dry_run=True, project=project).count == 4
    assert not (project / "results").exists()


@pytest.mark.parametrize("kinds", [["out-of-memory"], ["crash", "out_of_memroy"], "out of memory"])
def test_an_unknown_kind_is_an_error(project, kinds):
    with pytest.raises(htsweep.HtsweepError, match="no kind of failure") as raised:
        htsweep.retry("s", kinds=kinds, project=project)
    assert "out_of_memory" in raised.value.hint


@pytest.mark.parametrize(
    "name", ["submit", "status", "retry", "cancel", "collect", "runs", "curves", "table", "plot", "compare"]
)
def test_an_unknown_sweep_is_an_error(project, name):
    with pytest.raises(htsweep.HtsweepError, match="there is no sweep 'z'"):
        getattr(htsweep, name)("z", project=project)


@pytest.mark.slow
def test_a_type_checker_knows_every_public_name(tmp_path):
    reveal = [f"reveal_type(htsweep.{name})" for name in htsweep.__all__]
    mistakes = ["htsweep.sumbit", "htsweep.submit('s', 2.5)", "htsweep.retry('s', kinds=['oom'])"]
    mistakes.append("htsweep.plot('s', smooth='3')")
    (tmp_path / "use.py").write_text("\n".join(["import htsweep", *mistakes, *reveal]))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={tmp_path}", tmp_path / "use.py"]
    lines = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout.splitlines()
    revealed = [line.partition("Revealed type is ")[2] for line in lines if "Revealed type" in line]
    assert len(revealed) == len(reveal) and '"Any"' not in revealed
    assert [int(line.split(":")[1]) for line in lines if ": error:" in line] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "typed", "own"),
    [
        ("table", table.TableOptions, table.TableShape),
        ("plot", plot.PlotOptions, FigureOptions),
        ("compare", QueryOptions, Query),
    ],
)
def test_the_command_line_and_the_api_have_the_same_options(name, typed, own):
    flags = vars(build_parser().parse_args([name, "s"])).keys() - {"handler", "on_host", "sweeps"}
    named = inspect.signature(getattr(htsweep, name)).parameters.keys() - {"sweeps", "names", "options", "ax"}
    assert flags | {"project"} == named | typed.__annotations__.keys()
    assert typed.__annotations__.keys() == {field.name for kind in (Query, own) for field in dataclasses.fields(kind)}
    with pytest.raises(htsweep.HtsweepError, match="no option 'normalise'") as raised:
        getattr(htsweep, name)("s", normalise="minmax")
    assert "'normalize'" in raised.value.hint

"""The commands that turn a finished sweep into tables, figures and the database."""

import csv
import io
import json
import shutil
import tarfile

import pytest
from conftest import Lab
from helpers.metric_files import ResultsFolder

import htsweep
from htsweep.cli import main

NASTY = r"=1+<b>&_%$x^$|\{"
WRITER = """
import sys
env, lr, seed = sys.argv[2], float(sys.argv[4]), int(sys.argv[-3])
if (env, lr, seed) == ("Ant", 1, 5):
    sys.exit("it broke")
final = "nan" if (env, lr, seed) == ("Ant", 2, 5) else 10 * lr + seed
open("results/log.csv", "w").write(f"step,reward\\n0,0\\n100,{final}\\n")
open("results/broken.json", "w").write("{" if seed == 0 and lr == 1 else "{}")
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("analysis") / "project", "local")
    lab.write("w.py", WRITER)
    lab.settings("seed_args: --seed {seed} --run-id {run}")
    lab.sweep(*(f"w.py --env-id '{env}' --lr {lr}" for env in ("Ant", NASTY) for lr in (1, 2)), resources="8,8")
    lab.write("commands/s.txt", "# my sweep\n" + (lab.root / "commands/s.txt").read_text())
    lab.cli("submit", "s", 6, status=1)
    return lab


@pytest.fixture
def cli(finished, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(shutil.copytree(finished.root, tmp_path / "copy"))

    def cli(*words, status=0):
        assert main(list(map(str, words))) == status
        out, err = capsys.readouterr()
        return err if status else out

    return cli


def rows(cli, *words):
    return json.loads(cli(*words, "--format", "json"))["rows"]


def test_the_table_has_the_means_and_names_the_runs_it_left_out(cli):
    assert [(row["lr"], row["seeds"], row["mean"]) for row in rows(cli, "table", "s", "-w", "env_id=Ant")] == [
        (1, 5, 12),
        (2, 5, 22),
    ]
    said = " ".join(cli("table", "s").split())
    assert (
        "1 failed (run 5), 1 with NaN or infinite values (run 11)" in said and "run 0 and 1 more: broken.json" in said
    )
    pooled = rows(cli, "table", "s", "--group", "lr", "--sort", "mean", "--score", "auc")
    assert [(row["lr"], row["runs"], row["mean"]) for row in pooled] == [(2, 11, 11.125), (1, 11, 6.125)]
    assert [row["score"] for row in rows(cli, "table", "s", "--runs")[3:6]] == [13, 14, None]
    assert "did you mean 'reward'" in cli("table", "s", "-m", "rewad", status=2)


def test_a_repeated_command_opens_no_tarball(cli, monkeypatch):
    first = cli("table", "s")
    for opener in ("isal.igzip.open", "isal.igzip.decompress", "tarfile.open"):
        monkeypatch.delattr(opener)
    assert cli("table", "s") == first and "collected 0 new" in cli("collect", "s")


@pytest.mark.slow
def test_text_stays_text(cli, tmp_path):
    assert next(csv.DictReader(io.StringIO(cli("table", "s", "--format", "csv"))))["env-id"] == "'" + NASTY
    assert r"=1+&lt;b>&amp;\_%\$x^\$\|\\{ |" in cli("table", "s", "--format", "markdown")
    latex = r"=1+\textless{}b\textgreater{}\&\_\%\$x\textasciicircum{}\$\textbar{}\textbackslash{}\{ &"
    assert latex in cli("table", "s", "--format", "latex")
    cli("report", "s", "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "<b>" not in page and "=1+&lt;b&gt;&amp;" in page and "it broke" in page
    assert page.count("<img") == 6 and page.count("data:image/png") == 12  # each is inline, wide and narrow
    assert "http" not in page.replace("http-equiv", "").split("<img")[0]
    cli("db", "sync")
    assert f"'{NASTY}" in cli("db", "export", "--format", "csv")


@pytest.mark.parametrize(
    ("kind", "ending", "magic"),
    [("curves", "pdf", b"%PDF"), ("sensitivity", "svg", b"<?xm"), ("profile", "png", b"\x89PNG")],
)
@pytest.mark.slow
def test_each_plot_is_written_the_same_twice(cli, tmp_path, kind, ending, magic):
    paths = [tmp_path / f"{name}.{ending}" for name in "ab"]
    for path in paths:
        cli("plot", "s", "--kind", kind, "-o", path)
    assert paths[0].read_bytes().startswith(magic) and paths[0].read_bytes() == paths[1].read_bytes()


def test_the_curves_are_the_seeds_means(cli):
    figure = htsweep.plot("s")
    assert [axes.get_title() for axes in figure.axes] == [NASTY, "Ant"]
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[0, 12.5], [0, 22.5]]
    caption = " ".join(figure.texts[0].get_text().split())
    assert "5 to 6 seeds" in caption and "1 failed" in caption and "dotted" in caption


def test_compare(cli):
    overall = rows(cli, "compare", "s", "lr=1", "lr=2")[-1]
    assert (overall["env-id"], overall["seeds"], overall["B"] - overall["A"]) == ("all", "12/12", 10)
    assert overall["A_survivors"] == overall["B_survivors"] == "11 of 12" and 0.9 < overall["P(B better)"] < 1
    assert "B is better" in cli("compare", "s") and "A is better" in cli("compare", "s", "--goal", "min")
    assert "too few seeds" in cli("compare", "s", "-w", "seed=0,1,2")
    shutil.copytree("results/s", "results/again")
    assert "cannot tell A from B" in cli("compare", "s", "again")


def test_dataframes(cli):
    runs, curves = htsweep.runs("s"), htsweep.curves("s")
    assert len(runs) == 24 and runs.loc[4, ["env-id", "lr", "seed", "final"]].tolist() == ["Ant", 1, 4, 14]
    assert len(curves) == 46 and curves.query("run == 4")["value"].tolist() == [0, 14]


def test_a_folder_from_before_htsweep(cli, tmp_path):
    old = tmp_path / "old"
    old.mkdir()
    for process in (0, 1, 4):
        with tarfile.open(old / f"results_{process}.tar.gz", "w:gz") as archive:
            member, data = tarfile.TarInfo("results/any/where.csv"), f"step,score\n1,{process}\n".encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    (old / "c.txt").write_text("1,1,python*t.py*--a*1\n1,1,python*t.py*--a*1\n1,1,python*t.py*--a*2\n")
    found = rows(cli, "table", old, "--commands", old / "c.txt", "--seeds", 2)
    assert [(row["a"], row["seeds"], row["mean"]) for row in found] == [(1, 2, 0.5), (2, 1, 4)]
    assert "does not fit" in cli("table", old, "--commands", old / "c.txt", "--seeds", 1, status=2)
    assert "--commands" in cli("table", old, status=2)


def test_harvest_resizes_and_stores_budgets_and_baselines(cli, tmp_path):
    assert "100% of the memory asked for went unused" in cli("harvest", "s", "--write")
    assert (tmp_path / "copy/commands/s.txt").read_text().startswith("# my sweep\n0.25,0.25,python*w.py")
    assert rows(cli, "table", "s", "-w", "env-id=Ant")[0]["baseline"] == 12
    assert '"timeout": 600' in cli("submit", "s", "--dry-run")
    assert '"timeout": 5.0' in cli("submit", "s", "--dry-run", "-s", "timeout=5")


def test_the_database(cli, tmp_path):
    local = tmp_path / "evals/policy-a/Push/eval_info.json"
    local.parent.mkdir(parents=True)
    local.write_text('{"aggregated": {"pc_success": 40}}')
    cli("db", "init")
    assert cli("db", "sync", "--manifest", "s/1", "--local", tmp_path / "evals") == "25 added, 0 updated, 0 unchanged\n"
    assert cli("db", "sync") == "0 added, 0 updated, 25 unchanged\n"
    assert len(cli("db", "list", "--task", "Ant", "--limit", 3).splitlines()) == 4
    assert cli("db", "list", "--training-run", "policy-a").split()[-1] == "40"
    assert cli("db", "list", "--task", "x' OR 1=1 --") == "no runs\n"
    assert cli("db", "summary").splitlines()[1].split() == [
        "evals",
        "Push",
        "-",
        "aggregated.pc_success",
        "1",
        "0",
        "40",
        "40",
        "40",
    ]
    before = cli("db", "export")
    (tmp_path / "copy/results/index.sqlite").write_text("damaged" * 100)
    assert "--rebuild" in cli("db", "list", status=2)
    cli("db", "sync", "--rebuild")
    assert cli("db", "export") == before


def test_compare_pools_the_tasks_if_told_to(cli):
    assert [row["seeds"] for row in rows(cli, "compare", "s", "--task", "none")] == ["12/12"]


def test_two_programs_may_have_different_flags_for_the_task(tmp_path):
    sweep = ResultsFolder(tmp_path / "plain", *[{"a.csv": "step,return\n1,1\n"}] * 2)
    sweep.options["seeds"] = 1
    for task, status in (("X", 0), ("Y", 2)):
        (sweep.folder / "c.txt").write_text(f"1,1,t.py --algo a --env X\n1,1,t.py --algo b --env-id {task}\n")
        said = sweep.cli("compare", "algo=a", "algo=b", status=status)
        assert ("one has env=X, the other env=Y" in said) == bool(status)

"""`htsweep run`: a sweep from one command line, in a folder with nothing but a script."""

import json
import re

import pytest

SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.5)
parser.add_argument("--env")
parser.add_argument("--seed", type=int, default=50)
args = parser.parse_args()
print("accuracy:", args.lr + args.seed / 1000)
"""


@pytest.fixture
def folder(local):
    (local.root / "htsweep.yaml").unlink()
    local.write("train.py", SCRIPT)
    return local


def run(lab, *words, **options):
    return lab.cli("run", "--backend", "local", *words, **options)


def lines(lab, name="train"):
    return sorted(" ".join(item["argv"][2:]) for item in lab.runs(name) if item["state"] == "done")


def rows(lab, name="train"):
    lab.cli("table", name, "--format", "json")
    return json.loads(lab.stdout)["rows"]


def test_one_line_gives_a_table_and_a_second_adds_only_what_is_new(folder):
    said = run(folder, "--seeds", 2, "-P", "lr=0.1,0.2", "-P", "env=A", "--", "python", "train.py")
    assert "wrote experiments/train.yaml" in said and re.search(r"final accuracy.*\n0.2 +2 +0.20", said, re.S)
    assert "running 2 runs" in run(folder, "--seeds", 2, "-P", "lr=0.2,0.3", "-P", "env=A", "--", "python", "train.py")
    assert "running 3 runs" in run(folder, "--seeds", 3, "-P", "lr=0.4", "-P", "env=B", "train.py")
    assert [(row["lr"], row["env"], row["seeds"]) for row in rows(folder)] == [
        (0.1, "A", 2), (0.2, "A", 2), (0.3, "A", 2), (0.4, "B", 3),
    ]  # fmt: skip
    assert len(folder.json("show", "train")["runs"]) == 4 * 3  # the file has all four, and no other combination


def test_runs_without_a_seed_neither_count_as_one_nor_block_seeded_runs(folder):
    run(folder, "-P", "lr=0.1", "--", "python", "train.py")
    assert lines(folder) == ["--lr 0.1"] and folder.runs("train")[0]["seed"] is None
    assert rows(folder)[0]["mean"] == pytest.approx(0.15)
    folder.write("train.py", SCRIPT + "print('now with seeds')\n")
    run(folder, "--seeds", 2, "-P", "lr=0.1", "--", "python", "train.py")
    assert lines(folder) == ["--lr 0.1", "--lr 0.1 --seed 0", "--lr 0.1 --seed 1"]
    (row,) = rows(folder)
    assert (row["seeds"], row["mean"]) == (2, pytest.approx(0.1005))


@pytest.mark.parametrize(
    ("path", "text", "problem"),
    [
        ("experiments/train.yaml", "command: python other.py\n", "was not written by"),
        ("commands/train.txt", "1,1,python other.py\n", "is the sweep train already"),
    ],
)
def test_another_sweep_is_never_overwritten(folder, path, text, problem):
    folder.write(path, text)
    before = folder.tree()
    assert problem in run(folder, "python", "train.py", status=2) and folder.tree() == before


def test_an_edited_file_is_never_overwritten(folder):
    run(folder, "-P", "lr=0.1", "python", "train.py")
    path = folder.root / "experiments/train.yaml"
    path.write_text(edited := path.read_text() + "memory: 1\n")
    assert "has been edited" in run(folder, "-P", "lr=0.2", "python", "train.py", status=2)
    assert path.read_text() == edited


def test_a_dry_run_or_a_refusal_leaves_no_file(folder):
    before = folder.tree()
    assert "would submit 2 runs" in run(folder, "--dry-run", "-P", "lr=1,2", "python", "train.py")
    assert folder.tree() == before
    assert "did you mean 'train.py'" in run(folder, "python", "trian.py", status=2)
    assert "has no seeds" in run(folder, "python", "train.py", "--seed", "{seed}", status=2)
    assert "go after -P" in run(folder, "-s", "lr=1", "python", "train.py", status=2)
    assert not list(folder.root.glob("experiments/*"))


def test_values_reach_the_program_as_typed_and_flags_set_resources(folder):
    values = ["-P", "v=3.10,no,'a, b',x: y,#z", "-P", "net=[64,32]", "-P", "gpus=2"]
    run(folder, "--memory", "512MB", "-s", "env.NOTE=hi", *values, "python", "t.py", "--note", "it's * $x")
    runs = folder.runs("t")
    assert [item["argv"][5] for item in runs] == ["3.10", "no", "a, b", "x: y", "#z"]
    assert runs[0]["argv"][2:] == ["--note", "it's * $x", "--v", "3.10", "--net", "64", "32", "--gpus", "2"]
    assert (runs[0]["memory_gb"], runs[0]["gpus"]) == (0.5, 0)


def test_commands_come_from_stdin_as_a_shell_would_run_them(folder):
    text = "python train.py --lr 0.1\r\n\n# a comment\npython train.py --env 'a b' | tee out.txt\n"
    child = folder.start("run", "--backend", "local", "--name", "jobs", "-", stdin=-1)
    child.communicate(text)
    assert child.returncode == 0
    assert [item["argv"][:2] for item in folder.runs("jobs")] == [["python", "train.py"], ["bash", "-c"]]
    assert folder.scores("jobs") == pytest.approx([0.15, 0.55])
    assert "c" not in folder.runs("jobs")[1]["params"]


def test_submitting_a_program_suggests_run(folder):
    assert "htsweep run -P lr=0.1,0.01 -- python train.py" in folder.said("submit", "train.py", status=2)


def test_the_file_keeps_the_seeds_of_all_calls(folder):
    run(folder, "--seeds", 2, "-P", "lr=1", "train.py")
    run(folder, "--seeds", "7,", "-P", "lr=1", "train.py")
    run(folder, "-P", "lr=2", "train.py")
    assert lines(folder) == ["--lr 1 --seed 0", "--lr 1 --seed 1", "--lr 1 --seed 7", "--lr 2"]
    assert {item["seed"] for item in folder.json("show", "train")["runs"]} == {0, 1, 7}


def test_in_a_subfolder_the_program_starts_there(local):
    local.write("sub/train/keep", "")
    local.write("sub/data/a.txt", "3")
    local.write("sub/read.py", "import sys; print('accuracy:', open(sys.argv[1]).read(), sys.argv[2:])")
    root, local.root = local.root, local.root / "sub"
    said = local.cli("run", "-P", "file=glob:data/*", "-P", "n=[[1,2],[3]],4", "read.py", "{param.file}", "train")
    local.root = root
    assert "warning" not in said and local.log(1, name="read") == "accuracy: 3 ['train', '--n', '4']\n"
    assert "started in another folder" in local.said("run", "--name", "read", "t.py", status=2)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["-P", "lr=1,2", "bash", "-c", "python train.py | tee log"], "lr cannot reach the program"),
        (["-P", "lr=1,2", "bash", "go.sh"], "lr cannot reach the program"),
        (["python", "train.py", "-P", "lr=1,2"], "-P comes after the command"),
        (["-P", "lr=0.1,", "0.2", "train.py"], "ends in a comma"),
        (["-P", "lr=1", "train.py", "{lr}"], "write {param.lr}"),
    ],
)
def test_a_line_whose_values_would_not_reach_the_program_is_refused(folder, words, problem):
    folder.write("go.sh", "python train.py\n")
    assert problem in folder.said("run", "--backend", "local", *words, status=2) and not folder.batches("train")


def test_a_shell_passes_on_the_parameters_that_it_names(folder):
    run(folder, "-P", "lr=1,2", "bash", "-c", "python train.py --lr {param.lr} | tee log")
    assert folder.scores("train") == [1.05, 2.05]


def test_hydra_gets_its_seed_in_its_own_style(local):
    local.cli("run", "--seeds", 1, "-s", "style=hydra", "-P", "lr=1", "t.py")
    assert local.merged(0, "t")["argv"] == ["lr=1", "seed=0"] and not local.runs("t")[0]["stale"]


def test_a_removed_sweep_starts_afresh(folder):
    run(folder, "-P", "lr=O.2", "train.py", status=1)
    folder.cli("remove", "train", "--yes")
    run(folder, "-P", "lr=0.2", "train.py")
    assert folder.counts("train") == {"done": 1}

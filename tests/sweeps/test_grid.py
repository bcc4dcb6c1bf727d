"""Grids of commands that are built in Python."""

import argparse
import subprocess
import sys

import pytest

from htsweep import HtsweepError, grid, paired


def lines(points, **options):
    return [" ".join(command.argv[2:]) for command in points.commands("t.py", **options)]


def test_pairs_times_rates_plus_a_baseline():
    tasks = paired(env=["Hopper", "Humanoid"], steps=[1, 6], memory=[1, 4])
    commands = (tasks * grid(lr=[1, 2, 3]) + grid(env="Hopper", baseline=True)).commands("t.py", memory=2)
    assert [command.resources.memory_gb for command in commands] == [1, 1, 1, 4, 4, 4, 2]
    assert commands[4].argv == ("python", "t.py", "--env", "Humanoid", "--steps", "6", "--lr", "2")


def test_exclusions_and_derived_values():
    points = grid(a=[1, 2], b=[1, 2]).exclude(a=1, b=[2, 3]).exclude(lambda p: p["a"] + p["b"] == 4)
    assert lines(points.derive(c=lambda p: p["a"] * 10).first("c")) == ["--c 10 --a 1 --b 1", "--c 20 --a 2 --b 1"]


def test_argparse_takes_what_is_rendered():
    parser = argparse.ArgumentParser()
    parser.add_argument("--net-arch", nargs="+", type=int)
    parser.add_argument("--shift", type=float)
    parser.add_argument("--wandb", action="store_true")
    commands = grid(net_arch=[[64, 32]], shift=-1e-5, wandb=[True, False]).commands("t.py")
    assert [vars(parser.parse_args(command.argv[2:])) for command in commands] == [
        {"net_arch": [64, 32], "shift": -1e-5, "wandb": on} for on in (True, False)
    ]


def test_hydra_style():
    points = grid({"optim.lr": 0.1}, net=[[1, 2]], amp=False, note="a,b")
    assert lines(points, style="hydra") == ["optim.lr=0.1 net=[1,2] amp=false note='a,b'"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: grid(a=[]), "a has no values"),
        (lambda: grid(a=[1, 2]) * grid(a=3), "both sides"),
        (lambda: grid(a=1).exclude(a="1"), "no point of the grid has a='1'"),
        (lambda: paired(a=[1], b=[1, 2]), "equally long"),
        (lambda: grid(a=1).exclude(b=1), "no point of the grid has b=1"),
        (lambda: grid(a=range(2000), b=range(2000)), "4,000,000 runs"),
        (lambda: grid(memory=0).commands("t.py"), "memory must be"),
    ],
)
def test_mistakes_are_refused(mistake, cause):
    with pytest.raises(HtsweepError, match=cause):
        mistake()


def test_init_writes_the_example_only_into_an_empty_folder(local):
    (local.root / "htsweep.yaml").unlink()
    local.cli("init")
    assert {path.name for path in local.root.rglob("*") if path.is_file()} == {
        "t.py", "htsweep.yaml", "submit.sh", ".gitignore",
    }  # fmt: skip
    local.sweep("t.py")
    assert local.json("show", "s")["runs"][0]["argv"][2:] == ["--seed", "0"]
    local.write("../new/.git/HEAD", "")
    local.cli("init", "../new")
    local.root = local.outside / "new"
    local.sweep("train.py")
    assert (local.root / "requirements.txt").exists()
    assert local.json("show", "s")["runs"][0]["argv"][2:] == ["--seed", "0", "--run-id", "0"]


def test_the_shipped_generator(local):
    local.cli("init", "--example")
    said = subprocess.check_output([sys.executable, "generate_commands.py"], cwd=local.root, text=True)
    assert "train.txt: 12 lines" in said
    assert (local.root / "commands/train.txt").read_text().splitlines()[0] == (
        "1.25,11,python*-u*train.py*--results-subdir*lr_0.001*--env-id*Hopper-v4"
        "*--num-timesteps*10000*--eval-freq*1000*--learning-rate*0.001"
    )

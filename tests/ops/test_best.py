"""`best` on sweeps that were not tuned."""

import pytest

import htsweep
from htsweep.model.errors import HtsweepError
from htsweep.sweeps.seed_arguments import validate_seeds, without_fixed_seed

# A file for each task and rate has each seed's score, or `crash`.
PROGRAM = """
IFS=, read -ra scores < "scores/$2-$4"
[[ ${scores[HTSWEEP_SEED]} == crash ]] && exit 1
mkdir -p results; printf 'step,return\\n1,0\\n2,%s\\n' "${scores[HTSWEEP_SEED]}" > "results/$HTSWEEP_RUN.csv"
"""


def ran(lab, scores, seeds=3):
    lab.write("p.sh", PROGRAM)
    for (task, rate), own in scores.items():
        lab.write(f"scores/{task}-{rate}", f"{own}\n")
    lab.sweep(*(f"bash p.sh --env {task} --lr {rate}" for task, rate in scores))
    lab.cli("submit", "s", seeds, status=None)
    return lab


def test_each_task_has_its_winner_rivals_and_warnings(local):
    scores = {("a", 1): "-31,-32,-33", ("a", 2): "8,10,12", ("a", 3): "7,9,11"}
    ran(local, scores | {("b", 1): "15,15,16", ("b", 2): "1,1,2", ("b", 3): "99,crash,crash"})
    first, second = found = local.json("best", "s")["best"]
    assert [first[key] for key in ("group", "params", "score", "confirmed")] == [{"env": "a"}, {"lr": 2}, 10, None]
    assert first["rivals"] == [{"params": {"lr": 3}, "score": 9}] and first["edges"] == {}
    assert (second["params"], second["rivals"], second["edges"]) == ({"lr": 1}, [], {"lr": "lowest"})
    said = local.said("best", "s")
    assert said.count("optimistic") == 2 and "lr=1 is at the edge" in said and "close: 9 with lr=3" in said
    assert "lr=3 has a better mean, 99, but 2 of its 3 runs failed" in said and said.count("better mean") == 1
    assert htsweep.best("s", project=local.root) == found

    assert [one["params"] for one in local.json("best", "s", "--goal", "min")["best"]] == [{"lr": 1}, {"lr": 2}]
    assert [one["params"] for one in local.json("best", "s", "--for-each", "none")["best"]] == [{"env": "b", "lr": 1}]
    assert "submit commands/final.txt 10`" in local.said("best", "s", "-w", "env=b", "-o", "commands/final.txt")
    assert (local.root / "commands/final.txt").read_text() == "# first seed: 100\n0.25,0.1,bash*p.sh*--env*b*--lr*1\n"
    assert "itself" in local.cli("best", "s", "-o", "commands/s.txt", status=2)
    assert "command file" in local.cli("best", "s", "-o", "best.json", status=2)


def test_a_configuration_with_few_seeds_does_not_lead_by_luck(local):
    ran(local, {("a", 1): "1,2,3", ("a", 2): "0,nan,5"})
    ran(local, {("a", 3): "99"}, seeds=1)
    (found,) = htsweep.best("s", project=local.root)
    assert found["params"] == {"lr": 1} and found["warnings"][0] == "lr=3 has a better mean, 99, but it has only 1 seed"


@pytest.mark.parametrize(("peak", "edges"), [(1, {"lr": "lowest"}), (3, {}), (30, {"lr": "highest"})])
def test_the_edge_of_a_drawn_range_is_on_its_own_scale(local, peak, edges):
    ran(local, {("a", 2**power): -abs(power - peak) for power in range(32)}, seeds=1)
    assert htsweep.best("s", project=local.root)[0]["edges"] == edges


def test_a_winners_fixed_seed_is_replaced_by_a_placeholder():
    assert without_fixed_seed(["t", "--seed", "3", "--x", ""], []) == ("t", "--seed", "{seed}", "--x", "")
    assert without_fixed_seed(["t", "seed=3"], ["seed={seed}"]) == ("t", "seed={seed}")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("10", 10),
        ("100-103", (100, 101, 102, 103)),
        ("3,8,11", (3, 8, 11)),
        ("3, 8, 3", (3, 8)),
        ("7,", (7,)),
        ("0-0", (0,)),
        ("1\u20132,4294967295", (1, 2, 4294967295)),
        ([5, 1], (5, 1)),
    ],
)
def test_seeds_are_a_count_or_names(typed, meant):
    assert validate_seeds(typed) == meant


@pytest.mark.parametrize("typed", ["9-3", "1,x", "-1", "1-", "0", 0, [], [-1], [0.5], "1,000", "0-99999999999"])
def test_invalid_seeds_are_refused(typed):
    with pytest.raises(HtsweepError, match="seeds"):
        validate_seeds(typed)


def test_a_line_with_its_own_seed_takes_none_by_name(local):
    local.sweep("t.py --seed 5")
    assert "sets its own seed" in local.cli("submit", "s", "7,", status=2)

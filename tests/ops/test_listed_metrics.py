"""A list under `metric` outside tables: in `-s`, bundles, `prune` and tuning."""

from helpers.tuned_project import SMALL_SEARCH, write_tuned_sweep

import htsweep

PROGRAM = """mkdir -p results; echo "gap $2" > results/odd.out
printf 'step,alpha,beta\\n1,0,0\\n2,%s,%s\\n' "$2" "$((9 - $2))" > results/log.csv
"""


def submit(lab, *words):
    lab.write("p.sh", PROGRAM)
    lab.sweep("bash p.sh --x 1", "bash p.sh --x 2")
    lab.cli("submit", "s", 1, *words)


def test_bundles_and_prune_keep_the_files_of_every_entry(local):
    submit(local, "-s", r"metric=[alpha, {name: gap, file: odd.out, pattern: 'gap (?P<value>\d+)'}]")
    local.cli("bundle", "s", "-o", "s.tar.gz")
    local.cli("prune", "s", "--files", "*.out", "--yes")
    for source in ("s", local.root / "s.tar.gz"):
        assert htsweep.table(source, project=local.root)["gap"].tolist() == [1, 2]


def test_an_option_for_one_key_changes_the_first_entry(local):
    local.settings("metric: [alpha, beta]\n")
    submit(local, "-s", "metric.goal=min")
    assert htsweep.table("s", sort="alpha", project=local.root)["beta"].tolist() == [8, 7]


def test_tuning_stops_on_a_tie_before_it_submits(local):
    submit(local)
    local.settings("tune: {seeds: [2, 3], keep: [1], goal: max}\n")
    assert "metric: alpha" in local.said("submit", "s", status=2) and len(local.batches("s")) == 1


def test_tuning_uses_the_first_entry(local):
    write_tuned_sweep(local, xs=[1, 2], settings=SMALL_SEARCH.replace("[3, 2]", "[2, 1]") + "metric: [loss, return]\n")
    local.cli("submit", "s")
    assert htsweep.best("s", project=local.root)[0]["params"] == {"x": 1}
    assert {"loss", "return"} <= set(htsweep.table("s", project=local.root))

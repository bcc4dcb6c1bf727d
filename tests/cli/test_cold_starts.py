"""Each command in an interpreter of its own. The other tests fork theirs from one that has imported everything."""

import pytest
from helpers.inspection import all_parsers

from htsweep.cli import build_parser

pytestmark = pytest.mark.slow
CURVE = "mkdir -p results; printf 'step,return\\n1,0\\n2,%s\\n' $(($2 + HTSWEEP_SEED)) > results/curve.csv"
COMMANDS = {
    "init": "../other",
    "run": "--dry-run -P gain=1 python t.py",
    "show": "s 2",
    "doctor": "s",
    "submit": "s 2",
    "retry": "s",
    "status": "s",
    "logs": "s 0",
    "cancel": "s",
    "collect": "s",
    "table": "s",
    "plot": "s",
    "compare": "s gain=1 gain=5",
    "best": "s",
    "report": "s",
    "diff": "s",
    "provenance": "s 0",
    "usage": "",
    "harvest": "s",
    "env clean": "",
    "list": "",
    "export": "s",
    "import": "job.sub",
    "db init": "",
    "db sync": "",
    "db list": "",
    "db summary": "",
    "db export": "",
    "completion": "bash",
    "du": "",
    "prune": "s",
    "bundle": "s",
    "rename": "other renamed",
    "remove": "renamed --yes",
}
GROUPS = {"", "db", "env"}
STARTED_ELSEWHERE = {"env build", "env image", "shell"}  # in test_manual.py, test_images.py and test_environments.py


def test_no_command_is_left_out():
    names = {command.prog.partition(" ")[2] for command in all_parsers(build_parser())}
    assert names == {*GROUPS, *COMMANDS, *STARTED_ELSEWHERE}


def test_every_command_starts(local):
    local.forked = False
    local.write("curve.sh", CURVE)
    local.write("job.sub", "executable = t.py\nqueue\n")
    local.sweep("bash curve.sh --gain 1", "bash curve.sh --gain 5")
    local.sweep("t.py", name="other")
    local.cli("submit", "other")
    for command, arguments in COMMANDS.items():
        local.cli(*command.split(), *arguments.split())
    assert local.scores() == [1, 2, 5, 6]


def test_every_backend_starts(anywhere):
    anywhere.forked = False
    anywhere.sweep("t.py")
    anywhere.cli("submit", "s", "--wait")
    assert anywhere.counts() == {"done": 1}


def test_runs_and_code_keep_their_identity_under_any_hash_seed(local):
    """Forks share one hash seed."""
    local.forked = False
    for name in "abcdef":
        local.write(f"{name}.py", name)
    local.sweep("t.py --a 1 --b 2 --c 3 --d 4", "t.py --a 5 --b 6 --e 7 --f 8")
    for seeds in (1, 2):
        local.env["PYTHONHASHSEED"] = str(seeds)
        local.cli("submit", "s", seeds)
    assert local.counts() == {"done": 4}
    assert len(list(local.root.glob("staging/code-*"))) == 1

"""A command acts on the selected runs and the typed flags, and on nothing more."""

import re

import pytest
from helpers.inspection import all_parsers

import htsweep
from htsweep.cli import build_parser


def submitted(lab):
    return [[number for number, _, _ in batch["runs"]] for batch in lab.batches()]


@pytest.mark.slow
def test_submit_selects_runs(local):
    local.sweep("t.py --lr 1", "t.py --lr 2")
    local.cli("submit", "s", 4, "--run", 7)
    assert "nothing to submit" in local.cli("submit", "s", "--run", 7)
    local.cli("submit", "s", "--run", 7, "--rerun")
    local.cli("submit", "s", "-w", "lr=2", "-w", "seed=2,3")
    local.cli("submit", "s", "--run", 1)
    assert "no run is selected" in local.cli("submit", "s", "--run", 1, "-w", "lr=2", "--rerun")
    assert submitted(local) == [[7], [7], [6], [1]]
    assert [local.merged(run)["argv"][1:4:2] for run in (1, 6, 7)] == [["1", "1"], ["2", "2"], ["2", "3"]]
    assert "not among those" in local.cli("submit", "s", 1, "--run", 7, "--rerun", status=2)


def test_no_commands_flag_is_read_as_short_for_another(capsys):
    commands = list(all_parsers(build_parser()))[1:]
    flags = {command: set(re.findall(r"--[\w-]+", " ".join(command._option_string_actions))) for command in commands}
    tried = set()
    for command, own in flags.items():
        for flag in set().union(*flags.values()) - own:
            if any(longer.startswith(flag) for longer in own):
                with pytest.raises(SystemExit):
                    command.parse_args([f"{flag}=1", "s"] if command.takes_a_command else ["s", f"{flag}=1"])
                assert f"{flag} is not a flag of this command" in capsys.readouterr().err
                tried.add((command.prog, flag))
    assert {("htsweep submit", "--runs"), ("htsweep table", "--run")} <= tried
    with pytest.raises(SystemExit):
        build_parser().parse_args(["submit", "s", "--dry"])
    assert "--dry is not a flag of this command" in capsys.readouterr().err


def test_an_empty_selection_in_python_is_nothing(local):
    local.sweep("t.py --exit 1")
    local.cli("submit", "s", status=1)
    for options in ({"limit": 0}, {"runs": []}, {"runs": iter(())}):
        assert htsweep.submit("s", 3, project=local.root, **options).count == 0
    for options in ({"runs": []}, {"kinds": []}):
        assert htsweep.retry("s", project=local.root, **options).count == 0
    assert htsweep.retry("s", project=local.root, dry_run=True).count == 1


def test_cancelling_no_runs_cancels_none(pool):
    pool.sweep("t.py", resources="9000,1")
    pool.cli("submit", "s", 2)
    assert htsweep.cancel("s", runs=[], project=pool.root)[1] == [] and pool.counts() == {"queued": 2}
    assert len(htsweep.cancel("s", project=pool.root)[1]) == 2

"""Reading and writing command files."""

import json

import pytest
from conftest import REPOSITORY
from hypothesis import given
from hypothesis import strategies as st

from htsweep import Command, HtsweepError, Resources, read_commands, write_commands
from htsweep.model.command_line import add_implied_program

CASES = json.loads((REPOSITORY / "tests/data/command-files.json").read_text(encoding="utf-8"))["cases"]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "c.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_commands(tmp_path / "c.txt")

    return read


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_files(case, read, caplog):
    if "refused_at_line" in case:
        with pytest.raises(HtsweepError, match=rf"c\.txt:{case['refused_at_line']}: "):
            read(case["text"])
        return
    expected = [
        Command(tuple(command["argv"]), Resources(**{k: v for k, v in command.items() if k != "argv"}))
        for command in case["commands"]
    ]
    assert read(case["text"]) == expected
    assert bool(caplog.records) == case.get("warns", False)


@pytest.mark.parametrize(
    "text",
    [
        "0.5;6;python t.py --n 1,2",
        "sep=;\n5E-01;6;python\xa0t.py --n 1,2;",
        'memory,disk,command,notes\n0.5,6,"python t.py --n 1,2",the baseline',
        "0,5;6;python t.py --n 1,2",
        "0.5\t6\tpython*t.py*--n*1,2",
        'My sweep,,\n\nMemory (GB),Disk (GB),Command\n0.5,6,"python t.py --n 1,2"',
        '"memory";"disk";"command"\n"0.5";"6";"python t.py --n 1,2"',
        'command,memory,disk\n"python t.py --n 1,2",0.5,6',
        'memory,disk,command,,\n0.5,6,"python t.py --n 1,2",,',
        "0.5,6,python t.py \\\n   --n 1,2  # the baseline",
        "0.5,6,python t.py --n 1,2\r0.5,6,python t.py --n 1,2\r",
    ],
)
def test_files_as_people_save_them(text, read):
    assert read(text) == [Command(("python", "t.py", "--n", "1,2"), Resources(0.5, 6))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Ablation study\n1,6,python t.py", "1: .*title"),
        ("Ablation study\npython t.py --a 1\npython t.py --a 2", "1: .*title"),
        ("1,6,python t.py\n#REF!,6,python t.py --a", "2: "),
        ("python t.py \u2014lr 1", "word processor"),
        ("1 6 python t.py", "1: "),
        ("1,6,1,python t.py", "more columns"),
        ("memory,dsk,command\n1,6,python t.py", "did you mean 'disk'"),
        ("1,6,python t.py".encode("utf-16"), "not UTF-8"),
        ("# nothing\n", "no commands"),
    ],
)
def test_refusals_name_their_cause(text, cause, read):
    with pytest.raises(HtsweepError, match=cause):
        read(text)


WORD = st.one_of(
    st.text(st.characters(exclude_characters="\0")),
    st.text(" \t\n\r*'\"\\$#,;|&>=1a"),
    st.sampled_from(["&&", "#", "command", "1,2,", "<<<<<<<", "t.py"]),
)
SIZE = st.floats(0.001, 1000)


@given(
    st.lists(
        st.tuples(WORD.filter(bool), st.lists(WORD, max_size=5), SIZE, SIZE, st.integers(1, 2), st.integers(0, 1)),
        min_size=1,
        max_size=3,
    )
)
def test_the_reader_gets_back_what_the_writer_wrote(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.txt"
    commands = {add_implied_program([first, *rest]): Resources(*asked) for first, rest, *asked in rows}
    commands = [Command(*pair) for pair in commands.items()]
    assert write_commands(path, commands) == len(commands)
    assert read_commands(path) == commands


def test_too_many_runs_are_refused(local):
    local.sweep("t.py --a 1", "t.py --a 2")
    assert "1,000,000" in local.cli("submit", "s", 500_001, status=2)
    assert "1,000,000" in local.cli("show", "s", 10**15, status=2)
    assert not local.results().exists()


@pytest.mark.parametrize(
    ("line", "seed_args", "tail"),
    [
        ("t.py", None, ["--seed", "0"]),
        ("t.py", "[]", []),
        ("t.py", '["seed={seed}"]', ["seed=0"]),
        ("t.py --rng {seed} --out r{run}", None, ["--rng", "0", "--out", "r0"]),
        ("t.py --seed 7", None, ["--seed", "7"]),
    ],
)
def test_how_the_seed_reaches_the_program(local, line, seed_args, tail):
    local.settings(f"seed_args: {seed_args}" if seed_args else "")
    local.sweep(line)
    assert local.json("show", "s", 1)["runs"][0]["argv"] == ["python", "t.py", *tail]


def test_a_line_with_its_own_seed_is_refused_for_more(local):
    local.sweep("t.py --seed=7")
    assert "its own seed" in local.cli("show", "s", 2, status=2)

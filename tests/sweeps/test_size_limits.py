"""Input past a limit is refused before it is expanded."""

import tracemalloc

import pytest

from htsweep import HtsweepError, grid, read_commands
from htsweep.config.project import Project
from htsweep.sweeps import loader

ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 12)
)
AXES = ", ".join(f"{name}: {list(range(96))}" for name in "abc")
CASES = {
    "a long line": ("s.txt", lambda: "1,1,a.py\n1,1,a.py " + "x " * 25_000_000, r"s.txt:2: .* limit of 2 MB"),
    "a continued line": ("s.txt", lambda: ("x" * 100_000 + "\\\n") * 30, r"s.txt:1: .* limit of 2 MB"),
    "many lines": ("s.txt", lambda: "a\n" * 20_000_000, "limit is 1,000,000"),
    "nested aliases": ("s.yaml", lambda: ALIASES, "limit is 500,000 values"),
    "a long alias": ("s.yaml", lambda: f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 1000}]", "32 MB"),
    "a circle": ("s.yaml", lambda: "a: &a [*a]", "limit is"),
    "a join": ("s.yaml", lambda: "command: a.py\njoin:\n" + f"- sweep_params: {{{AXES}}}\n" * 3, "limit is 1,000,000"),
    "draws": (
        "s.yaml",
        lambda: f"command: a.py\nsweep_params: {{{AXES}}}\nrandom: {{samples: 9, params: {{d: {{uniform: [0, 1]}}}}}}",
        "limit is 1,000,000",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_sweep_past_a_limit_is_never_made(local, case):
    name, text, words = CASES[case]
    (local.root / name).write_text(text())
    tracemalloc.start()
    try:
        with pytest.raises(HtsweepError, match=words):
            loader.load_sweep(Project(local.root), name)
        assert tracemalloc.get_traced_memory()[1] < 20 * 1024**2
    finally:
        tracemalloc.stop()


def test_joined_grids_have_the_limit_too(monkeypatch):
    monkeypatch.setattr("htsweep.model.values.MAX_RUNS", 5)
    with pytest.raises(HtsweepError, match="makes 6 runs"):
        grid(a=range(3)) + grid(b=range(3))


@pytest.mark.parametrize(
    "text",
    ["nan,1,python a.py", "inf;1;a.py", "NA, NA, a.py", "nan\t1\tpython a.py", "lots,1,a.py", "1,1,a.py\nNone,1,b.py"],
)
def test_a_size_that_is_no_number_does_not_become_a_command(tmp_path, text):
    (tmp_path / "s.txt").write_text(text)
    with pytest.raises(HtsweepError, match="memory must be a number"):
        read_commands(tmp_path / "s.txt")

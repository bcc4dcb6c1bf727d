"""How a table is shortened or split for a narrow terminal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsweep.cli import terminal


def shortened(values, width):
    """Return the values as a table of 80 columns shows them when only `width` columns are left for them."""
    return [
        line.split()[0]
        for line in terminal.format_table([[value, "0" * (78 - width)] for value in ["name", *values]], 1)[1:]
    ]


@pytest.mark.parametrize(
    ("values", "width", "expected"),
    [
        (["cleanrl/ppo_continuous_action.py", "cleanrl/sac_continuous_action.py"], 10, ["...ppo_...", "...sac_..."]),
        (
            ["cleanrl/ppo_continuous_action.py", "cleanrl/sac_continuous_action.py"],
            16,
            ["cleanrl/ppo_...", "cleanrl/sac_..."],
        ),
        (
            ["configs/mujoco/lr_0.001/base.yaml", "configs/mujoco/lr_0.0001/base.yaml"],
            1,
            ["...0.001/...", "...0.0001/..."],
        ),
        (["some/long/path/train.py"], 12, ["...train.py"]),
        (["short", "also-short"], 10, ["short", "also-short"]),
    ],
)
def test_the_parts_that_differ_are_kept(values, width, expected):
    assert shortened(values, width) == expected


@given(
    st.lists(
        st.lists(st.sampled_from(["train", "ppo", "0.01", "v2"]), min_size=1, max_size=7).map("/".join),
        unique=True,
        min_size=1,
    )
)
def test_values_that_differ_never_look_the_same(values):
    assert len(set(shortened(values, 7))) == len(values)


def test_numbers_that_do_not_fit_move_to_a_second_block():
    lines = terminal.format_split_table([["task", *"abc"], ["long-name", *(digit * 30 for digit in "123")]], 1)
    assert [line.split() for line in lines] == [
        ["task", "a", "b"],
        ["long-name", "1" * 30, "2" * 30],
        [],
        ["task", "c"],
        ["long-name", "3" * 30],
    ]

"""Rank a run's metrics by how likely each is to be its main score."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import vocabulary

# The (roles, kinds) of metric to prefer as the default, best first. In RL, `val_loss` is the critic's loss.
_ANY = ("evaluation", "training", "other", "")
_PREFERRED = (
    (("evaluation",), ("return", "merit")),
    (_ANY, ("return",)),
    (("other",), ("merit",)),
    (("evaluation",), ("loss",)),
    (_ANY, ("merit",)),
    (("evaluation",), ("",)),
    (_ANY, ("loss",)),
)


NUMBERED_PART = re.compile(rf"\[\d+\]$|(?<![a-z])({'|'.join(sorted(vocabulary.THINGS))})[-_ ]?\d+", re.I)


class Rank(NamedTuple):
    """A sort key for choosing the default metric. The lowest wins."""

    is_bookkeeping: bool
    sweeps_without_it: int
    is_rare: bool
    preference: int
    is_another_nodes: bool
    is_not_the_return: bool
    is_not_overall: bool
    owes_its_role_to_its_path: bool
    is_a_part: bool
    is_secondary: bool
    is_a_term: bool
    is_no_headline: bool
    is_single: bool
    has_no_steps: bool


def may_be_a_score(rank: Rank) -> bool:
    """Return whether a metric is a curve, or has a name which says that runs can be judged by it."""
    return (rank.preference < len(_PREFERRED) or not rank.is_single) and not (rank.is_bookkeeping or rank.is_rare)


def stem(file: str) -> str:
    """Return a file's name without its folder and extension."""
    return file.rpartition("/")[2].rpartition(".")[0]


def meaning(file: str, column: str) -> str:
    """Return the column's name, with the file's name in front if the column's is as generic as `mean`."""
    return f"{stem(file)} {column}" if vocabulary.says_nothing(column.partition("[")[0]) else column


def rank(name: str, file: str, column: str, role: str, axis: str, single: bool) -> Rank:
    """Rank a metric by what one run shows. The caller fills in the fields that compare runs."""
    kind, overall = vocabulary.kind(meaning(file, column)), vocabulary.is_overall(name)
    column_has_role = bool(vocabulary.role(column))
    is_plain_list = not (kind or column_has_role) and axis == vocabulary.ROW  # such as a list of predictions
    matches = [role in roles and kind in kinds and not is_plain_list for roles, kinds in _PREFERRED]
    return Rank(
        is_bookkeeping=kind == "bookkeeping",
        sweeps_without_it=0,
        is_rare=False,
        preference=[*matches, True].index(True),
        is_another_nodes=name.startswith("node_"),
        is_not_the_return=column != "return",
        is_not_overall=not overall,
        owes_its_role_to_its_path=not (column_has_role or overall or kind == "return"),
        is_a_part=bool(re.search(r"[=[]", name) or NUMBERED_PART.search(column)),
        is_secondary=vocabulary.is_secondary(column),
        is_a_term=vocabulary.is_a_term(column),
        is_no_headline=not vocabulary.is_headline(column),
        is_single=single,
        has_no_steps=axis == vocabulary.ROW,
    )

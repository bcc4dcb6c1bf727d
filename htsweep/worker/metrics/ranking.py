"""Rank a run's metrics by how likely each is to be its main score."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import vocabulary

# The (roles, kinds) of metric to prefer as the default, best first. In RL, `val_loss` is the critic's loss.
_ANY_ROLE = ("evaluation", "training", "other", "")
_PREFERRED = (
    (("evaluation",), ("return", "merit")),
    (_ANY_ROLE, ("return",)),
    (("other",), ("merit",)),
    (("evaluation",), ("loss",)),
    (_ANY_ROLE, ("merit",)),
    (("evaluation",), ("",)),
    (_ANY_ROLE, ("loss",)),
)


NUMBERED_PART = re.compile(rf"\[\d+\]$|(?<![a-z])({'|'.join(sorted(vocabulary.GROUP_WORDS))})[-_ ]?\d+", re.I)


class MetricRank(NamedTuple):
    """A sort key for choosing the default metric. The lowest wins."""

    is_bookkeeping: bool
    sweeps_without_it: int
    is_rare: bool
    preference: int
    is_from_other_node: bool
    is_not_return: bool
    is_not_overall: bool
    has_role_only_from_path: bool
    is_part: bool
    is_secondary: bool
    is_reward_component: bool
    is_not_headline: bool
    is_single: bool
    has_no_steps: bool


def may_be_score(rank: MetricRank) -> bool:
    """Return whether a metric is a curve, or has a name which says that runs can be judged by it."""
    return (rank.preference < len(_PREFERRED) or not rank.is_single) and not (rank.is_bookkeeping or rank.is_rare)


def file_stem(file: str) -> str:
    """Return a file's name without its folder and extension."""
    return file.rpartition("/")[2].rpartition(".")[0]


def descriptive_name(file: str, column: str) -> str:
    """Return the column's name, with the file's name in front if the column's is as generic as `mean`."""
    return f"{file_stem(file)} {column}" if vocabulary.is_generic_name(column.partition("[")[0]) else column


def rank_metric(name: str, file: str, column: str, role: str, axis: str, single: bool) -> MetricRank:
    """Rank a metric by what one run shows. The caller fills in the fields that compare runs."""
    kind, overall = vocabulary.guess_kind(descriptive_name(file, column)), vocabulary.is_overall(name)
    column_has_role = bool(vocabulary.guess_role(column))
    is_plain_list = not (kind or column_has_role) and axis == vocabulary.ROW  # such as a list of predictions
    matches = [role in roles and kind in kinds and not is_plain_list for roles, kinds in _PREFERRED]
    return MetricRank(
        is_bookkeeping=kind == "bookkeeping",
        sweeps_without_it=0,
        is_rare=False,
        preference=[*matches, True].index(True),
        is_from_other_node=name.startswith("node_"),
        is_not_return=column != "return",
        is_not_overall=not overall,
        has_role_only_from_path=not (column_has_role or overall or kind == "return"),
        is_part=bool(re.search(r"[=[]", name) or NUMBERED_PART.search(column)),
        is_secondary=vocabulary.is_secondary(column),
        is_reward_component=vocabulary.is_reward_term(column),
        is_not_headline=not vocabulary.is_headline(column),
        is_single=single,
        has_no_steps=axis == vocabulary.ROW,
    )

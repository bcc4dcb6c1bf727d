"""Which of a run's metrics is likeliest to be the one that it is judged by."""

from __future__ import annotations

import re

from ..tuples import NamedTuple
from . import vocabulary

# The likeliest default first, by its role and its kind. In RL, `val_loss` is the critic's.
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
    """Of a metric as the default. The lowest wins, and an earlier field decides first."""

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
    return file.rpartition("/")[2].rpartition(".")[0]


def meaning(file: str, column: str) -> str:
    """The name to judge a metric by: its column's, unless that is as empty as `mean`."""
    return f"{stem(file)} {column}" if vocabulary.says_nothing(column.partition("[")[0]) else column


def rank(name: str, file: str, column: str, role: str, axis: str, single: bool) -> Rank:
    """As far as one run can tell."""
    kind, overall = vocabulary.kind(meaning(file, column)), vocabulary.is_overall(name)
    says_its_role = bool(vocabulary.role(column))
    is_a_list = not (kind or says_its_role) and axis == vocabulary.ROW  # of predictions, say
    fitting = [role in roles and kind in kinds and not is_a_list for roles, kinds in _PREFERRED]
    return Rank(
        is_bookkeeping=kind == "bookkeeping",
        sweeps_without_it=0,
        is_rare=False,
        preference=[*fitting, True].index(True),
        is_another_nodes=name.startswith("node_"),
        is_not_the_return=column != "return",
        is_not_overall=not overall,
        owes_its_role_to_its_path=not (says_its_role or overall or kind == "return"),
        is_a_part=bool(re.search(r"[=[]", name) or NUMBERED_PART.search(column)),
        is_secondary=vocabulary.is_secondary(column),
        is_a_term=vocabulary.is_a_term(column),
        is_no_headline=not vocabulary.is_headline(column),
        is_single=single,
        has_no_steps=axis == vocabulary.ROW,
    )

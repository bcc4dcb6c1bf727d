"""What the name of a column or parameter says: is it a step, a score or a label, and which way is better?"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

ROW = "row"  # the axis of a curve that has no steps
VALIDATION, TEST, TRAINING = "validation", "test", "training"
HELD_OUT = (VALIDATION, TEST)
UNMARKED = "unmarked"  # the role of a metric whose name has none, in a file that marks both training and evaluation


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The units of a step column, the most likely first, and the words that may stand beside a unit.
_UNITS = tuple(
    map(_words, ("timestep", "step frame interact", "iteration iter itr it update batch", "epoch round", "episode ep"))
)
_CUMULATIVE = _words("total global cumulative lifetime env environment")
_BESIDE_UNIT = _CUMULATIVE | _words("num n number current id idx index ix time sampled trainer")
ROLES = {
    **dict.fromkeys(_words("eval evaluate evaluating evaluation val vali valid validation dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("train", "training", "rollout", "exploration"), TRAINING),
}

_RETURNS = _words("return reward ret rew")
_LOSSES = _words("loss losse crossentropy nll")
_LOWER = _LOSSES | _words(
    "error err mse rmse mae mape perplexity ppl bpb bpc bpd wer cer eer fid kid fvd lpips regret cost ece brier"
)
_HIGHER = _RETURNS | _words(
    "accuracy acc prec success successe win won f1 auc auroc precision recall iou miou dice bleu rouge psnr ssim r2 "
    "ndcg mrr meteor cider likelihood elbo correlation pearson spearmanr mcc fitness match winrate"
)
_ONLY_ALONE = _words("map ap top score cost")  # scores in `val_map`, but not in `feature_map`
_KEYWORDS = _HIGHER | _LOWER | _ONLY_ALONE
_FILLERS = _words(
    "mean average avg total sum cumulative rate final overall value episode episodic ep epoch pc sparse categorical"
)
_EXTREMES = _words("min max best")
_NOT_SCORES = _words("std stddev stderr var variance to until gap diff weight coef scale count length len label pred")
_TIMES = _words("time timestamp elapsed runtime duration second sec ms hour eta fps sps throughput speed mem memory")
_SETTINGS = _words("lr learning seed id norm size num n sample")
_KNOWN = _BESIDE_UNIT.union(*_UNITS, ROLES, _KEYWORDS, _FILLERS, _EXTREMES, _NOT_SCORES, _TIMES)
_KNOWN_WORD = f"(?:{'|'.join(sorted((word for word in _KNOWN if len(word) > 1), key=len, reverse=True))})"
_RUN_TOGETHER = re.compile(f"{_KNOWN_WORD}(?={_KNOWN_WORD}{{0,5}}s?$)(?:s$)?")

GROUP_WORDS = _words("fold seed split task trial rep repeat agent player client class category subject layer level")
_GROUP_COLUMNS = GROUP_WORDS | _words("env environment game dataset")
_EXAMPLES = _words("id idx example sample image img file filename doc question prompt")
_TOTALS = ("mean", "average", "avg", "macro avg", "overall", "all", "total")  # the most likely first
_SPREAD = re.compile(r"(?i)(?<![a-z])((std|st|standard)[ ._-]*dev[a-z]*|std|stderr|sem|sd)(?![a-z])")

# The order of preference for the default metric. A kind that stands alone may have any role.
_PREFERENCE = (
    *((kind, role) for role in HELD_OUT for kind in ("return", "score")),
    *("return", ("score", UNMARKED)),
    *((kind, role) for kind in ("", "loss") for role in HELD_OUT),
    *("score", "loss", "", "bookkeeping"),
)


@lru_cache(maxsize=65536)
def split_words(name: str) -> tuple[str, ...]:
    """Split a name into words. `eval/AverageEpRet` and `eval/averageepret` both give eval, average, ep and ret."""
    words: list[str] = []
    for word in re.findall(r"(?<![A-Za-z])(?:[FfRr][12](?!\d)|m?IoU|mAP)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name):
        words += _RUN_TOGETHER.findall(word.lower()) if _RUN_TOGETHER.match(word.lower()) else [word.lower()]
    return tuple(words)


def _singular_words(name: str) -> list[str]:
    words = (word.replace("accuracies", "accuracy") for word in split_words(name))
    return [word if word in _KNOWN else re.sub("(?<=.)s$", "", word) for word in words]


def _last_part_words(name: str) -> set[str]:
    return set(_singular_words(re.split(r"[/.]", name)[-1]))


@lru_cache(maxsize=65536)
def counter_rank(name: str) -> tuple[int, bool, bool] | None:
    """Return a key that sorts the most likely step column first, or None if the name is not that of a counter."""
    words = _last_part_words(name).difference(ROLES)
    words = {"timestep"} if words == {"time", "step"} else words
    for rank, unit in enumerate(_UNITS):
        if words & unit and words <= unit | _BESIDE_UNIT:
            return rank, guess_role(name) in HELD_OUT, words.isdisjoint(_CUMULATIVE)
    return None


def counts_steps(name: str) -> bool:
    return (counter_rank(name) or [2])[0] < 2


def counts_episodes(name: str) -> bool:
    return (counter_rank(name) or [0])[0] == len(_UNITS) - 1


def is_amount(counter: str) -> bool:
    """Return whether a counter may be an amount, like `steps`, and not a position, like `step` or `total_steps`."""
    return counter.lower().endswith("s") and _last_part_words(counter).isdisjoint(_CUMULATIVE | _UNITS[0])


@lru_cache(maxsize=65536)
def guess_role(name: str) -> str:
    """Return VALIDATION, TEST, TRAINING or "". In a path, the innermost part that names a role decides."""
    for part in reversed(_SPREAD.sub("", name).split("/")):
        roles = set(map(ROLES.get, _singular_words(part)))
        for role in filter(roles.__contains__, (TEST, VALIDATION, TRAINING)):
            return role
    return ""


def guess_roles(names: Collection[str], path: str) -> dict[str, str]:
    """Return the role of each metric of a file. Its path counts only if no name marks an evaluation."""
    marked = {guess_role(name) for name in names if not counter_rank(name)}
    default = guess_role(path) if marked.isdisjoint(HELD_OUT) else UNMARKED if TRAINING in marked else ""
    return {name: guess_role(name) or default for name in names}


class Meaning(NamedTuple):
    """What the name of a metric says."""

    kind: str  # "return", "score", "loss", "bookkeeping", or "" if it is not known
    keyword: str = ""  # the word that says so
    is_plain: bool = False  # whether all its words are known, as in `mean_reward` but not in `reward_ctrl`


@lru_cache(maxsize=65536)
def _telling_words(name: str) -> tuple[str, ...]:
    """Return the words that say what is measured: those of the last part that has any, as `loss` in `Loss/train`."""
    for part in reversed(re.split(r"[/.]", _SPREAD.sub("_std_", re.sub(r"\[[a-z ]+\]$", "", name)))):
        words = [word for word in _singular_words(part) if word not in _FILLERS and word not in ROLES]
        words = [word for word in words if len(word) > 1 and not word.isdigit()]
        if words:
            return tuple(words)
    return ()


@lru_cache(maxsize=65536)
def guess_meaning(name: str) -> Meaning:
    words = _telling_words(name)
    if counter_rank(name) or not (_NOT_SCORES | _EXTREMES | _TIMES).isdisjoint(words):
        return Meaning("bookkeeping")
    keyword, is_plain = _find_keyword(name), _KEYWORDS.issuperset(words)
    if keyword in _RETURNS or (keyword == "score" and "episode" in split_words(name)):
        return Meaning("return", "return", is_plain)
    if keyword:
        return Meaning("loss" if keyword in _LOSSES else "score", keyword, is_plain)
    return Meaning("" if _SETTINGS.isdisjoint((*words, *split_words(name)[:1])) else "bookkeeping")


def _find_keyword(name: str) -> str:
    """Return the last word that names a score or a loss, or ""."""
    words = _telling_words(name)
    found = [word for word in words if word in _KEYWORDS and word not in _ONLY_ALONE]
    if not found and (_ONLY_ALONE.issuperset(words) or "AP" in name or "score" in words[-1:]):
        found = [word for word in words if word in _ONLY_ALONE]
    found = found or re.findall("loss|error|reward|return", " ".join(words))  # as in `qloss`
    return found[-1].replace("accuracy", "acc") if found else ""


def is_score_name(name: str) -> bool:
    return guess_meaning(name).kind in ("return", "score", "loss")


def is_generic_name(name: str) -> bool:
    """Return whether a name, like `value` or `mean`, does not say what is measured."""
    words = _singular_words(re.sub(r"\[.*\]$", "", name))
    return not counter_rank(name) and all(word in _FILLERS or word in ROLES or word == "y" for word in words)


def descriptive_name(file: str, name: str) -> str:
    """Return a metric's name, with the name of its file in front if it is as generic as `mean`."""
    return f"{file_stem(file)}/{name}" if is_generic_name(name) else name


def file_stem(file: str) -> str:
    return file.rpartition("/")[2].rpartition(".")[0]


def is_episode_list(name: str) -> bool:
    """Return whether a list of numbers under this name has one number for each episode."""
    return not _last_part_words(name).isdisjoint(("return", "reward", "score", "successe", "length", "episode"))


def rank_metric(file: str, name: str, role: str, is_minor: bool) -> tuple[int, bool, bool]:
    """Return a key that sorts the most likely main metric first. Metrics with equal keys are equally likely."""
    kind, _, is_plain = guess_meaning(descriptive_name(file, name))
    role = role if kind else guess_role(name)  # a file called test.csv may hold anything
    place = next(place for place, entry in enumerate(_PREFERENCE) if entry in ((kind, role), kind))
    words = _singular_words(name if is_plain else name.rpartition("/")[2])
    return place, is_minor, kind == "return" and {"episode", "episodic", "ep"}.isdisjoint(words)


class Direction(NamedTuple):
    """Which way a metric is better, and whether that is known or only assumed."""

    lower: bool  # whether lower is better
    sure: bool


def guess_direction(name: str) -> Direction:
    words, keyword = set(_telling_words(name)), _find_keyword(name)
    is_negated = bool(keyword and words & {"neg", "negative"})
    is_mixed = bool(words & _LOWER and words & _HIGHER)
    is_sure = bool(keyword) and not is_mixed and words.isdisjoint(_NOT_SCORES | _TIMES)
    return Direction((keyword in _LOWER) != is_negated, is_sure)


def varies_between_copies(name: str) -> bool:
    """Return whether a metric, such as a time or the logged seed, differs between copies of a run."""
    words = split_words(name.rpartition("/")[2])
    is_label = words[-1:] == ("seed",) or words in (("t",), ("run",), ("run", "id"), ("fold",), ("pid",))
    return is_label or not _TIMES.isdisjoint(_singular_words(name))


@lru_cache(maxsize=65536)
def guess_label_kind(name: str) -> str:
    """Return "group" for a column like `fold` or `task_id`, "example" for one like `id` or `image`, or else ""."""
    words = set(split_words(name)) - {"name", "path", "index"}
    if words & _GROUP_COLUMNS and words <= _GROUP_COLUMNS | _BESIDE_UNIT:
        return "group"
    return "example" if words and words <= _EXAMPLES else ""


def find_total_label(labels: Iterable[str]) -> str | None:
    """Return the label of a summary row, such as `mean` or `total`, if there is one."""
    by_plain_label = {label.strip(".:").lower(): label for label in labels}
    return next((by_plain_label[total] for total in _TOTALS if total in by_plain_label), None)


def is_spread_label(label: str) -> bool:
    return bool(_SPREAD.fullmatch(label.strip(".:")))


def name_matches(name: str, wanted: str) -> bool:
    """Return whether `wanted` is a name or its last parts, in any case: Timesteps matches `time/timesteps`."""
    return f"/{name}".lower().replace(".", "/").endswith(f"/{wanted}".lower().replace(".", "/"))


def either_matches(first: str, second: str) -> bool:
    return name_matches(first, second) or name_matches(second, first)

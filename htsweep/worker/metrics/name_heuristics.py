"""Guess what a column or parameter is from its name, and rank metrics as candidates for a run's main score.

Callers check each guess against the data, or show it to the user.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

ROW = "row"  # the axis of a curve that uses row numbers as steps


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A counter is a column that may be the step. These are its units, the most likely step first.
_TIMESTEPS, _STEPS = _word_set("timestep"), _word_set("step frame interact interaction")
_EPISODES = _word_set("episode ep")
_COUNTER_UNITS = (
    _TIMESTEPS,
    _STEPS,
    _word_set("iteration iter itr it i update batch minibatch"),
    _word_set("epoch round generation checkpoint"),
    _EPISODES,
)
_STEP_SUFFIXES = _word_set("t step steps timestep timesteps iter iters epoch epochs")
_Y_NAME_FOR_X = {"x": "y", "xs": "ys"}
_CUMULATIVE = _word_set("total global cum cumulative lifetime env environment")
_COUNTER_MODIFIERS = _CUMULATIVE | _word_set(
    "num n number nr no of so far current count id ix idx index train training time"
)
_COUNTER_MODIFIERS |= _word_set("sampled trainer eval evaluation")

_EVALUATION = _word_set(
    "eval evals evaluate evaluation evaluations evaluator val valid validate validation test testing dev"
)
_TRAINING = _word_set("train training rollout exploration")
_DEVIATION = re.compile(r"(?<![a-z])(std|st|standard)[ ._-]*dev", re.I)  # not the dev set
# Rows or files that differ in one of these are different curves, whatever their steps suggest.
GROUP_WORDS = _word_set("fold seed split task trial rep repeat agent player client class category subject layer level")
_EXAMPLES = _word_set("example sample image img file filename doc document question prompt utterance patient instance")
_EXAMPLE_FIELDS = {
    "id": "id",
    "prediction": "(y )?pred(s|ictions?|icted)?( label| class| answer)?",
    "truth": "(true )?labels?|targets?|(ground )?truth|y true|gt|gold|actual|answer",
}
_TOTALS = ("mean", "average", "avg", "macro avg", "overall", "all", "total")  # the most likely first

_RETURNS = _word_set("return returns ret reward rewards rew")
_HIGHER_IS_BETTER = _RETURNS | _word_set(
    "acc accuracy success successes win wins won ar pck winrate f1 auc auroc auprc precision recall iou miou map ap "
    "dice bleu rouge meteor cider psnr ssim r2 ndcg mrr likelihood elbo correlation pearson spearmanr mcc fitness"
)
_LOSSES = _word_set("loss losses crossentropy nll")
_LOWER_IS_BETTER = _LOSSES | _word_set(
    "error errors err mse rmse mae mape msle perplexity ppl bpd bpc bpb wer cer fid kid fvd lpips regret nme cost "
    "ece brier"
)
_SCORES = _word_set("score scores top")  # higher is better, unless another word says what kind of score it is
# A direction is sure only if the name's last part has one of these words.
_AGREEING = _LOWER_IS_BETTER | _HIGHER_IS_BETTER | _SCORES | _EVALUATION | _TRAINING | {"mean", "average", "total"}
_NEGATED = _word_set("neg negative negated")
_SPREADS = _word_set("std stdev stddev sem stderr var variance")
_DERIVED = _SPREADS | _word_set("gap diff delta time to until")  # as in steps_to_success
_BOOKKEEPING = _SPREADS | _word_set(
    "min max best len length lengths time times timestamp timestamps elapsed runtime duration seconds second sec "
    "fps sps lr seed n num count size norm id label samples pos nonzero discounted pred prediction predictions"
)
_MACHINE_DEPENDENT = _word_set(
    "time times timestamp timestamps elapsed runtime duration seconds second secs sec ms minutes hours wall walltime "
    "eta fps sps throughput speed mem memory pid"
)
_TASK = re.compile(
    r"(?!log)(.*[./])?(env(ironment)?|gym|task|game|data(set)?|domain|benchmark|scenario|level|problem)"
    r"([-_.](id|name))?",
    re.I,
)
_KNOWN_WORDS = _COUNTER_MODIFIERS.union(*_COUNTER_UNITS, _EVALUATION, _BOOKKEEPING, _word_set("average avg mean"))
_KNOWN_WORDS |= _HIGHER_IS_BETTER | _LOWER_IS_BETTER | _SCORES
_KNOWN_WORD_PATTERN = f"(?:{'|'.join(sorted((word for word in _KNOWN_WORDS if len(word) > 1), key=len, reverse=True))})"
_RUN_TOGETHER = re.compile(f"{_KNOWN_WORD_PATTERN}(?={_KNOWN_WORD_PATTERN}{{0,5}}s?$)(?:s$)?")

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
NUMBERED_PART = re.compile(rf"\[\d+\]$|(?<![a-z])({'|'.join(sorted(GROUP_WORDS))})[-_ ]?\d+", re.I)


class Direction(NamedTuple):
    """Which way a metric is better, and whether that is known or only assumed."""

    lower: bool  # whether lower is better
    sure: bool


@lru_cache(maxsize=65536)
def split_words(name: str) -> tuple[str, ...]:
    """Split a name into words. `eval/AverageEpRet` and `eval/averageepret` both give eval, average, ep and ret."""
    parts: list[str] = []
    for word in map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)):
        parts += _RUN_TOGETHER.findall(word) if _RUN_TOGETHER.match(word) else [word]
    return tuple(parts)


@lru_cache(maxsize=65536)
def _find_terms(name: str) -> frozenset[str]:
    """Return a name's words under every way of splitting it. mIoU gives miou and f1 gives f1, but qf1 does not."""
    lowered = name.lower()
    return frozenset((*split_words(name), *re.findall(r"[a-z]+", lowered), *re.findall(r"(?<!q)[a-z]\d", lowered)))


def _last_part_words(name: str) -> set[str]:
    """Return the words after a name's last `/` or `.`, in the singular."""
    return set(map(_singular, split_words(re.split(r"[/.]", name)[-1])))


def _singular(word: str) -> str:
    return word[:-1] if word.endswith("s") else word


@lru_cache(maxsize=65536)
def counter_rank(name: str) -> tuple[int, bool, bool] | None:
    """Return a key that sorts the most likely step column first, or None if the name is not a counter's."""
    last_words = _last_part_words(name)
    if last_words == {"time", "step"}:
        last_words = {"timestep"}
    for rank, unit in enumerate(_COUNTER_UNITS):
        if last_words & unit and last_words <= unit | _COUNTER_MODIFIERS:
            return rank, guess_role(name) == "evaluation", last_words.isdisjoint(_CUMULATIVE)
    return None


def counts_steps(name: str) -> bool:
    return not _last_part_words(name).isdisjoint(_TIMESTEPS | _STEPS)


def counts_episodes(name: str) -> bool:
    return not _last_part_words(name).isdisjoint(_EPISODES)


def is_amount(counter: str) -> bool:
    """Return whether a counter may be an amount, like `epochs`, and not a position, like `total_steps`."""
    return counter.lower().endswith("s") and _last_part_words(counter).isdisjoint(_CUMULATIVE | _TIMESTEPS)


def is_group_column(name: str) -> bool:
    """Return whether a name is like `fold` or `task_id`."""
    return not GROUP_WORDS.isdisjoint(split_words(name)) and set(split_words(name)) <= GROUP_WORDS | _COUNTER_MODIFIERS


def is_group_or_task_column(name: str) -> bool:
    """Return whether a name is like `fold`, `class_name` or `dataset`."""
    return is_group_column(re.sub("(?i)name$", "", name)) or is_task_name(name)


def mentions_group(name: str) -> bool:
    """Return whether a name contains a word such as `folds` or `classes`."""
    return not GROUP_WORDS.isdisjoint(map(_singular, split_words(name))) or "classes" in split_words(name)


def is_example_column(name: str) -> bool:
    """Return whether a name is like `image` or `doc_id`."""
    name_words = set(split_words(name))
    return bool(name_words & _EXAMPLES) and name_words <= _EXAMPLES | _word_set("id idx index name path")


def guess_example_field(name: str) -> str:
    """Return what a column would hold in a per-example table: "id", "prediction", "truth" or ""."""
    words = " ".join(split_words(name))
    return next((field for field, pattern in _EXAMPLE_FIELDS.items() if re.fullmatch(pattern, words)), "")


def is_id_column(name: str) -> bool:
    return is_example_column(name) or guess_example_field(name) == "id"


def is_checkpoint_path(path: str) -> bool:
    return bool(re.search(r"(checkpoint|ckpt)[^/]*$|\.(pt|pth|zip|h5|keras|pkl|safetensors)$", path))


def find_total_label(labels: Iterable[object]) -> str | None:
    """Return the label of a summary row, such as `mean` or `total`, if there is one."""
    by_plain_label = {str(label).strip(".:").lower(): str(label) for label in labels}
    return next((by_plain_label[total] for total in _TOTALS if total in by_plain_label), None)


def find_paired_counters(names: Collection[str]) -> dict[str, str]:
    """Map each column to the column that is named as its steps: `return` to `return_T`, or `ys` to `xs`."""
    by_words = {split_words(name): name for name in names if split_words(name)}
    pairs = {(*key[:-1], _Y_NAME_FOR_X[key[-1]]): name for key, name in by_words.items() if key[-1] in _Y_NAME_FOR_X}
    pairs.update((key[:-1], name) for key, name in by_words.items() if key[-1] in _STEP_SUFFIXES)
    return {by_words[key]: counter for key, counter in pairs.items() if key in by_words}


def is_metric_name_column(name: str) -> bool:
    """Return whether a column, next to a column `value`, says which metric each value belongs to."""
    return name.lower() in ("metric", "metric_name", "tag", "name", "key", "variable")


def is_task_name(parameter: str) -> bool:
    return bool(_TASK.fullmatch(parameter))


def is_method_name(parameter: str) -> bool:
    return bool(re.fullmatch(r"(.*[./])?(alg(o|orithm)?|method|agent|model|approach)([-_.]name)?", parameter, re.I))


def is_episode_list(name: str) -> bool:
    """Return whether a list of numbers under this name has one number per episode."""
    return not _last_part_words(name).isdisjoint(("return", "reward", "score", "successe", "length", "episode"))


def is_generic_name(name: str) -> bool:
    """Return whether a name, like `value` or `mean`, does not say what is measured."""
    return not guess_kind(name) and _last_part_words(name) <= {"value", "mean", "avg", "average", "y"}


def _is_overall(name: str) -> bool:
    return not {"aggregate", "aggregated", "overall"}.isdisjoint(split_words(name))


def _is_secondary(name: str) -> bool:
    """Return whether a metric is seldom the one reported, such as a per-step reward or a recall."""
    return not _find_terms(name).isdisjoint(_word_set("rewards discounted nonzero won precision recall 5"))


def _is_reward_term(name: str) -> bool:
    """Return whether a name is that of one term of a reward, such as `reward_ctrl`."""
    words = split_words(name.rpartition("/")[2])
    after = {second for first, second in zip(words, words[1:]) if first in ("reward", "rew") and second.isalpha()}
    return not after <= _KNOWN_WORDS | {"per", "sum"}


def _is_headline(name: str) -> bool:
    """Return whether a metric is usually the one reported: an episode return, AP, mAP or mIoU."""
    signs = _EPISODES | {"episodic"} if guess_kind(name) == "return" else _word_set("ap map miou")
    return not _find_terms(name).isdisjoint(signs)


def name_matches(name: str, wanted: str) -> bool:
    """Return whether `wanted` is a name or its last parts, in any case: Timesteps matches `time/timesteps`."""
    name, wanted = name.lower(), wanted.lower()
    return name == wanted or name.endswith((f"/{wanted}", f".{wanted}"))


def either_matches(first: str, second: str) -> bool:
    return name_matches(first, second) or name_matches(second, first)


def are_role_labels(labels: Collection[str]) -> bool:
    """Return whether labels such as `train` and `val` mark evaluation rows. `valid` and `invalid` do not."""
    label_roles = [guess_role(label) if len(split_words(label)) <= 2 else "" for label in labels]
    return "evaluation" in label_roles and len(list(filter(None, label_roles))) > 1


def guess_role(name: str) -> str:
    """Return "evaluation", "training" or "". In a path, the innermost part that names a role decides."""
    for part in reversed(_DEVIATION.sub("std", name).split("/")):
        if _EVALUATION.intersection(split_words(part)):
            return "evaluation"
        if _TRAINING.intersection(split_words(part)):
            return "training"
    return ""


def is_test_set(name: str) -> bool:
    """Return whether a name or path marks the test set. The innermost part that names a role decides."""
    marked = [part for part in name.split("/") if guess_role(part)]
    return bool(marked) and not {"test", "testing"}.isdisjoint(split_words(marked[-1]))


def varies_between_copies(name: str) -> bool:
    """Return whether a metric, such as a time or the logged seed, differs between copies of a run."""
    name_words = split_words(name.rpartition("/")[2])
    is_label = name_words[-1:] == ("seed",) or name_words in (("t",), ("run",), ("run", "id"), ("fold",))
    return is_label or not _MACHINE_DEPENDENT.isdisjoint(split_words(name))


def guess_roles(names: Collection[str], path: str) -> dict[str, str]:
    """Return the role of each metric of the file at `path`.

    In a file with both training and evaluation metrics, a metric whose name has no role gets "other".
    """
    marked = {guess_role(name) for name in names if not counter_rank(name)}
    default = guess_role(path)
    if "evaluation" in marked:  # then not all of the file is evaluation, whatever its path says
        default = "other" if "training" in marked else ""
    return {name: guess_role(name) or default for name in names}


def _find_all_terms(name: str) -> frozenset[str]:
    """Return a name's terms, and key words inside longer words, such as the loss in `qloss`."""
    return _find_terms(name).union(re.findall("loss|error|reward|return", name.lower()))


def guess_direction(name: str) -> Direction:
    """Guess whether a lower or a higher value of a metric is better."""
    terms = _find_all_terms(name)
    lower = bool(terms & _LOWER_IS_BETTER)
    higher = bool(terms & _HIGHER_IS_BETTER) or (bool(terms & _SCORES) and not lower)
    if not (lower or higher):
        return Direction(lower=False, sure=False)
    # loss/entropy is logged with the losses, but may not be a loss.
    last_part_agrees = not _find_all_terms(name.rpartition("/")[2]).isdisjoint(_AGREEING)
    is_clear = lower != higher and last_part_agrees and terms.isdisjoint(_DERIVED)
    return Direction(lower != bool(terms & _NEGATED), sure=is_clear)


def guess_kind(name: str) -> str:
    """Guess what a metric measures: "bookkeeping", "loss", "return", "merit" (any other score) or "" (unknown)."""
    terms = _find_all_terms(name)
    if counter_rank(name) or _find_terms(name.rpartition("/")[2]) & _BOOKKEEPING:
        return "bookkeeping"
    if terms & _LOSSES:
        return "loss"
    if terms & _RETURNS or terms >= {"episode", "score"}:
        return "return"
    return "merit" if terms & (_HIGHER_IS_BETTER | _LOWER_IS_BETTER | _SCORES) else ""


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
    return file.rpartition("/")[2].rpartition(".")[0]


def descriptive_name(file: str, column: str) -> str:
    """Return the column's name, with the file's name in front if the column's is as generic as `mean`."""
    return f"{file_stem(file)} {column}" if is_generic_name(column.partition("[")[0]) else column


def rank_metric(name: str, file: str, column: str, role: str, axis: str, single: bool) -> MetricRank:
    """Rank a metric by what one run shows. The caller fills in the fields that compare runs."""
    kind, overall = guess_kind(descriptive_name(file, column)), _is_overall(name)
    column_has_role = bool(guess_role(column))
    is_plain_list = not (kind or column_has_role) and axis == ROW  # such as a list of predictions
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
        is_secondary=_is_secondary(column),
        is_reward_component=_is_reward_term(column),
        is_not_headline=not _is_headline(column),
        is_single=single,
        has_no_steps=axis == ROW,
    )

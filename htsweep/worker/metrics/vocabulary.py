"""What the name of a column or a parameter suggests. Those who ask check it against the data, or show it."""

from __future__ import annotations

import re
from functools import lru_cache

from ..tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

ROW = "row"  # the axis of a curve whose rows we counted


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What a counter may count, the likeliest step first.
_TIMESTEPS, _STEPS = _set("timestep"), _set("step frame interact interaction")
_EPISODES = _set("episode ep")
_UNITS = (
    _TIMESTEPS,
    _STEPS,
    _set("iteration iter itr it i update batch minibatch"),
    _set("epoch round generation checkpoint"),
    _EPISODES,
)
_OWN_COUNTERS = _set("t step steps timestep timesteps iter iters epoch epochs")
_ORDINATES = {"x": "y", "xs": "ys"}
_CUMULATIVE = _set("total global cum cumulative lifetime env environment")
_BESIDE_A_UNIT = _CUMULATIVE | _set("num n number nr no of so far current count id ix idx index train training time")
_BESIDE_A_UNIT |= _set("sampled trainer eval evaluation")

_EVALUATION = _set(
    "eval evals evaluate evaluation evaluations evaluator val valid validate validation test testing dev"
)
_TRAINING = _set("train training rollout exploration")
_DEVIATION = re.compile(r"(?<![a-z])(std|st|standard)[ ._-]*dev", re.I)  # which is not the dev set
# Two of these are different curves, whatever their steps suggest.
THINGS = _set("fold seed split task trial rep repeat agent player client class category subject layer level")
_EXAMPLES = _set("example sample image img file filename doc document question prompt utterance patient instance")
_OF_AN_EXAMPLE = {
    "id": "id",
    "prediction": "(y )?pred(s|ictions?|icted)?( label| class| answer)?",
    "truth": "(true )?labels?|targets?|(ground )?truth|y true|gt|gold|actual|answer",
}
_TOTALS = ("mean", "average", "avg", "macro avg", "overall", "all", "total")  # the likeliest first

_RETURNS = _set("return returns ret reward rewards rew")
_HIGHER = _RETURNS | _set(
    "acc accuracy success successes win wins won ar pck winrate f1 auc auroc auprc precision recall iou miou map ap "
    "dice bleu rouge meteor cider psnr ssim r2 ndcg mrr likelihood elbo correlation pearson spearmanr mcc fitness"
)
_LOSSES = _set("loss losses crossentropy nll")
_LOWER = _LOSSES | _set(
    "error errors err mse rmse mae mape msle perplexity ppl bpd bpc bpb wer cer fid kid fvd lpips regret nme cost "
    "ece brier"
)
_SCORES = _set("score scores top")  # higher is better, unless another word says what kind of score it is
_NEGATED = _set("neg negative negated")
_SPREADS = _set("std stdev stddev sem stderr var variance")
_DERIVED = _SPREADS | _set("gap diff delta time to until")  # as in steps_to_success
_BOOKKEEPING = _SPREADS | _set(
    "min max best len length lengths time times timestamp timestamps elapsed runtime duration seconds second sec "
    "fps sps lr seed n num count size norm id label samples pos nonzero discounted pred prediction predictions"
)
_OF_THE_MACHINE = _set(
    "time times timestamp timestamps elapsed runtime duration seconds second secs sec ms minutes hours wall walltime "
    "eta fps sps throughput speed mem memory pid"
)
_TASK = re.compile(
    r"(?!log)(.*[./])?(env(ironment)?|gym|task|game|data(set)?|domain|benchmark|scenario|level|problem)"
    r"([-_.](id|name))?",
    re.I,
)
_KNOWN = _BESIDE_A_UNIT.union(*_UNITS, _EVALUATION, _HIGHER, _LOWER, _SCORES, _BOOKKEEPING, _set("average avg mean"))
_A_KNOWN_WORD = f"(?:{'|'.join(sorted((word for word in _KNOWN if len(word) > 1), key=len, reverse=True))})"
_RUN_TOGETHER = re.compile(f"{_A_KNOWN_WORD}(?={_A_KNOWN_WORD}{{0,5}}s?$)(?:s$)?")


class Direction(NamedTuple):
    lower: bool  # whether lower is better
    sure: bool


@lru_cache(maxsize=65536)
def words(name: str) -> tuple[str, ...]:
    """`eval/AverageEpRet` has the words eval, average, ep and ret; and so has `eval/averageepret`."""
    found: list[str] = []
    for word in map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)):
        found += _RUN_TOGETHER.findall(word) if _RUN_TOGETHER.match(word) else [word]
    return tuple(found)


@lru_cache(maxsize=65536)
def _terms(name: str) -> frozenset[str]:
    """Its words, however they may be parted: mIoU and f1 are one each. But qf1 is a Q-function."""
    plain = name.lower()
    return frozenset((*words(name), *re.findall(r"[a-z]+", plain), *re.findall(r"(?<!q)[a-z]\d", plain)))


def _own_words(name: str) -> set[str]:
    """Of a name's last part, in the singular."""
    return set(map(_singular, words(re.split(r"[/.]", name)[-1])))


def _singular(word: str) -> str:
    return word[:-1] if word.endswith("s") else word


@lru_cache(maxsize=65536)
def counter_rank(name: str) -> tuple[int, bool, bool] | None:
    """How likely a column is to be the step, the likeliest lowest. None if its name is no counter's."""
    own = _own_words(name)
    if own == {"time", "step"}:
        own = {"timestep"}
    for rank, unit in enumerate(_UNITS):
        if own & unit and own <= unit | _BESIDE_A_UNIT:
            return rank, role(name) == "evaluation", own.isdisjoint(_CUMULATIVE)
    return None


def counts_steps(name: str) -> bool:
    return not _own_words(name).isdisjoint(_TIMESTEPS | _STEPS)


def counts_episodes(name: str) -> bool:
    return not _own_words(name).isdisjoint(_EPISODES)


def is_an_amount(counter: str) -> bool:
    """Whether it may say how many, as `epochs` does, and not how far, as `epoch` and `total_steps` do."""
    return counter.lower().endswith("s") and _own_words(counter).isdisjoint(_CUMULATIVE | _TIMESTEPS)


def numbers_things(name: str) -> bool:
    """Whether it is a name such as `fold` or `task_id`."""
    return not THINGS.isdisjoint(words(name)) and set(words(name)) <= THINGS | _BESIDE_A_UNIT


def names_parts(name: str) -> bool:
    """Whether it is a name such as `fold`, `class_name` or `dataset`."""
    return numbers_things(re.sub("(?i)name$", "", name)) or names_a_task(name)


def mentions_things(name: str) -> bool:
    return not THINGS.isdisjoint(map(_singular, words(name))) or "classes" in words(name)


def names_examples(name: str) -> bool:
    """Whether it is a name such as `image` or `doc_id`."""
    own = set(words(name))
    return bool(own & _EXAMPLES) and own <= _EXAMPLES | _set("id idx index name path")


def part_of_an_example(name: str) -> str:
    """What a column would hold in a table of examples: "id", "prediction", "truth", or nothing."""
    return next((part for part, pattern in _OF_AN_EXAMPLE.items() if re.fullmatch(pattern, " ".join(words(name)))), "")


def identifies(name: str) -> bool:
    return names_examples(name) or part_of_an_example(name) == "id"


def is_a_checkpoint(path: str) -> bool:
    return bool(re.search(r"(checkpoint|ckpt)[^/]*$|\.(pt|pth|zip|h5|keras|pkl|safetensors)$", path))


def total_among(labels: Iterable[object]) -> str | None:
    """The label, if any, of the row that stands for all the others."""
    plain = {str(label).strip(".:").lower(): str(label) for label in labels}
    return next((plain[total] for total in _TOTALS if total in plain), None)


def own_counters(names: Collection[str]) -> dict[str, str]:
    """The columns that are named as the steps of one other, by that one: `return_T` for `return`, `xs` for `ys`."""
    known = {words(name): name for name in names if words(name)}
    pairs = {(*own[:-1], _ORDINATES[own[-1]]): name for own, name in known.items() if own[-1] in _ORDINATES}
    pairs |= {own[:-1]: name for own, name in known.items() if own[-1] in _OWN_COUNTERS}
    return {known[own]: name for own, name in pairs.items() if own in known}


def names_metrics(name: str) -> bool:
    """Whether, beside a column `value`, it says which metric each value is of."""
    return name.lower() in ("metric", "metric_name", "tag", "name", "key", "variable")


def names_a_task(parameter: str) -> bool:
    return bool(_TASK.fullmatch(parameter))


def names_a_method(parameter: str) -> bool:
    return bool(re.fullmatch(r"(.*[./])?(alg(o|orithm)?|method|agent|model|approach)([-_.]name)?", parameter, re.I))


def lists_episodes(name: str) -> bool:
    """Whether several numbers under this name are one for each episode."""
    return not _own_words(name).isdisjoint(("return", "reward", "score", "successe", "length", "episode"))


def says_nothing(name: str) -> bool:
    return not kind(name) and _own_words(name) <= {"value", "mean", "avg", "average", "y"}


def is_overall(name: str) -> bool:
    return not {"aggregate", "aggregated", "overall"}.isdisjoint(words(name))


def is_secondary(name: str) -> bool:
    """Whether it is what seldom stands in a headline, where there is a choice: a step's reward, say, or a recall."""
    return not _terms(name).isdisjoint(_set("rewards discounted nonzero won precision recall 5"))


def is_a_term(name: str) -> bool:
    """Whether it is named as one term of a reward, such as `reward_ctrl`."""
    own = words(name.rpartition("/")[2])
    after = {later for word, later in zip(own, own[1:]) if word in ("reward", "rew") and later.isalpha()}
    return not after <= _KNOWN | {"per", "sum"}


def is_headline(name: str) -> bool:
    """Whether it is an episode's return, and no batch's; or what detection and segmentation are judged by."""
    return not _terms(name).isdisjoint(_EPISODES | {"episodic"} if kind(name) == "return" else _set("ap map miou"))


def is_called(name: str, wanted: str) -> bool:
    """`time/total_timesteps` is also called Total_Timesteps."""
    name, wanted = name.lower(), wanted.lower()
    return name == wanted or name.endswith((f"/{wanted}", f".{wanted}"))


def are_roles(labels: Collection[str]) -> bool:
    """Whether a column of these labels says which rows are an evaluation's. One of `valid` and `invalid` does not."""
    roles = [role(label) if len(words(label)) <= 2 else "" for label in labels]
    return "evaluation" in roles and len(list(filter(None, roles))) > 1


def role(name: str) -> str:
    """ "evaluation", "training" or nothing. Of a path, the innermost part that says so decides."""
    for part in reversed(_DEVIATION.sub("std", name).split("/")):
        if _EVALUATION.intersection(words(part)):
            return "evaluation"
        if _TRAINING.intersection(words(part)):
            return "training"
    return ""


def is_test(name: str) -> bool:
    """Return whether a name or path marks the test set. The innermost part that names a role decides."""
    marked = [part for part in name.split("/") if role(part)]
    return bool(marked) and not {"test", "testing"}.isdisjoint(words(marked[-1]))


def varies_by_itself(name: str) -> bool:
    """Return whether a metric differs between two copies of a run: it is a time, say, or the logged seed."""
    own = words(name.rpartition("/")[2])
    is_a_label = own[-1:] == ("seed",) or own in (("t",), ("run",), ("run", "id"), ("fold",))
    return is_a_label or not _OF_THE_MACHINE.isdisjoint(words(name))


def roles(names: Collection[str], place: str) -> dict[str, str]:
    """Of the metrics of one file. A metric that is unmarked among both training's and evaluation's is "other"."""
    marked = {role(name) for name in names if not counter_rank(name)}
    unmarked = role(place)
    if "evaluation" in marked:  # then the file is no evaluation as a whole, whatever its path says
        unmarked = "other" if "training" in marked else ""
    return {name: role(name) or unmarked for name in names}


def _meaning(name: str) -> frozenset[str]:
    return _terms(name).union(re.findall("loss|error|reward|return", name.lower()))  # as in qloss


def direction(name: str) -> Direction:
    terms = _meaning(name)
    lower = bool(terms & _LOWER)
    higher = bool(terms & _HIGHER) or (bool(terms & _SCORES) and not lower)
    if not (lower or higher):
        return Direction(lower=False, sure=False)
    own = _meaning(name.rpartition("/")[2])  # loss/entropy is filed with the losses, and need not be one
    speaks_itself = bool(own & (_LOWER | _HIGHER | _SCORES | _EVALUATION | _TRAINING | {"mean", "average", "total"}))
    is_plain = lower != higher and speaks_itself and terms.isdisjoint(_DERIVED)
    return Direction(lower != bool(terms & _NEGATED), sure=is_plain)


def kind(name: str) -> str:
    """What a metric measures: "bookkeeping", "loss", "return", another "merit", or nothing that its name tells."""
    terms = _meaning(name)
    if counter_rank(name) or _terms(name.rpartition("/")[2]) & _BOOKKEEPING:
        return "bookkeeping"
    if terms & _LOSSES:
        return "loss"
    if terms & _RETURNS or terms >= {"episode", "score"}:
        return "return"
    return "merit" if terms & (_HIGHER | _LOWER | _SCORES) else ""

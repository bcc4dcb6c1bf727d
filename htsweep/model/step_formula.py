"""Read a `step` such as `row * eval_freq`: arithmetic over one column, or `row`, and a run's parameters."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from htsweep.model.errors import HtsweepError, closest_match
from htsweep.model.parameters import format_value, normalize_name, parse_value

_ROW = "row"
_MAX_LENGTH = 200  # far below what overflows Python's parser
_NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
_PIECE = re.compile(rf"{_NUMBER}|[\w.:@]+")
# Pieces that are joined by / or -. They may be one name, as in eval-freq, or arithmetic, as in row/2.
_WORD = re.compile(rf"(?:{_PIECE.pattern})(?:[-/](?:{_PIECE.pattern}))*")
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_SIGNS: dict[type, Callable[[Any], Any]] = {ast.UAdd: operator.pos, ast.USub: operator.neg}
_NODES = (ast.BinOp, ast.UnaryOp, ast.Name, ast.Load, *_OPERATORS, *_SIGNS)


class StepFormula(NamedTuple):
    """One way to read a formula."""

    text: str
    base: str  # the column that it is computed from, or `row`
    tree: ast.expr  # its names are _0, _1 and so on
    operands: tuple[str, ...]  # what each of those stands for: the base, a number or a parameter

    def compute(self, base: Any, params: Mapping[str, Any], owner: str) -> Any:
        """Return the steps for an array of the base's values. `owner` names the run in errors."""
        by_name = {normalize_name(name): value for name, value in params.items()}
        values = [base if name == self.base else self._find_number(name, by_name, owner) for name in self.operands]
        return _evaluate(self.tree, values)

    def _find_number(self, name: str, params: Mapping[str, Any], owner: str) -> float:
        if re.fullmatch(_NUMBER, name):
            return float(name.replace("_", ""))
        value = params[normalize_name(name)]
        number = parse_value(re.sub(r"(?<=\d)_(?=\d)", "", value)) if isinstance(value, str) else value
        if type(number) not in (int, float):
            problem = f"the step {self.text!r} needs a number, but {name} is {format_value(value)!r} in {owner}"
            raise HtsweepError(problem, "use a parameter that is a number, or write the number in the formula")
        return float(number)


def _evaluate(node: ast.expr, values: list[Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, values), _evaluate(node.right, values))
    if isinstance(node, ast.UnaryOp):
        return _SIGNS[type(node.op)](_evaluate(node.operand, values))
    assert isinstance(node, ast.Name)
    return values[int(node.id[1:])]


def may_be_formula(step: str) -> bool:
    """Return whether a step has arithmetic. A name such as time/total_timesteps or Train-Step is always a column."""
    if _WORD.fullmatch(step):
        pieces = _PIECE.findall(step)
        return len(pieces) > 1 and any(piece == _ROW or re.fullmatch(_NUMBER, piece) for piece in pieces)
    return bool(re.search(r"[-+*/()]", step))


def find_readings(step: str, param_names: Iterable[str]) -> tuple[StepFormula, ...]:
    """Return the ways to read a step as a formula over these parameters, the longest base first.

    Only the run's files can tell whether `epoch/2 + 1` is computed from a column `epoch/2` or from `epoch`.
    """
    return _find_readings(step, frozenset(param_names)) if may_be_formula(step) else ()


@functools.lru_cache(maxsize=64)
def _find_readings(step: str, param_names: frozenset[str]) -> tuple[StepFormula, ...]:
    if len(step) > _MAX_LENGTH:
        return ()
    known = set(map(normalize_name, param_names))
    names = (name for word in _WORD.findall(step) for name in _list_names(word))
    bases = [name for name in dict.fromkeys(names) if name != step and not re.match(_NUMBER, name)]
    if _ROW in bases:
        known.discard(_ROW)
    bases.sort(key=lambda name: (normalize_name(name) in known, -len(name)))
    readings = (_parse(step, base, known) for base in bases)
    return tuple(reading for reading in readings if reading)


def _list_names(word: str) -> Iterator[str]:
    """Yield every name that neighbouring pieces of a word can form."""
    spans = [piece.span() for piece in _PIECE.finditer(word)]
    return (word[start:end] for start, _ in spans for _, end in spans if start < end)


def _parse(step: str, base: str, known: set[str] | None) -> StepFormula | None:
    """Return the formula over this base, or None if it is not valid. Without `known`, any name is a parameter."""
    operands: list[str] = []
    source, position = "", 0
    while piece := _PIECE.search(step, position):
        word = _WORD.match(step, piece.start())
        assert word
        names = [word[0][: part.end()] for part in _PIECE.finditer(word[0])]
        valid = [name for name in names if name == base or known is None or _is_operand(name, known)]
        if not valid:
            return None
        source += f"{step[position : piece.start()]} _{len(operands)} "
        operands.append(valid[-1])
        position = piece.start() + len(valid[-1])
    source += step[position:]
    if not re.fullmatch(r"[-+*/()\s_0-9]+", source):
        return None
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, MemoryError):  # Python 3.9 raises the second for deep parentheses
        return None
    is_valid = all(isinstance(node, _NODES) for node in ast.walk(tree)) and (known is None or base in operands)
    return StepFormula(step, base, tree, tuple(operands)) if is_valid else None


def _is_operand(name: str, known: set[str]) -> bool:
    return bool(re.fullmatch(_NUMBER, name)) or normalize_name(name) in known


def base_step(step: str, param_names: Iterable[str]) -> str:
    """Return the step that a reader of files is given first: the base of a formula, or else the step itself."""
    readings = find_readings(step, param_names)
    return readings[0].base if readings else step


def explain(step: str, param_names: Iterable[str], is_column: Callable[[str], bool], owner: str) -> HtsweepError | None:
    """Return why a step is no formula over these parameters, or None if it looks like the name of a column."""
    if not re.search(rf"[*+]|\s[-/]|[-/]\s|\b{_ROW}\b", step):
        return None
    formula = _parse(step, "", None) if len(step) <= _MAX_LENGTH else None
    if not formula:
        hint = "a formula has + - * /, parentheses, numbers, parameters, and `row` or one column: (row + 1) * eval_freq"
        return HtsweepError(f"the step {step!r} is neither a column nor a formula", hint)
    names = list(param_names)
    known = set(map(normalize_name, names))
    unknown = [name for name in dict.fromkeys(formula.operands) if not _is_operand(name, known)]
    if not unknown:
        return HtsweepError(f"the step {step!r} has neither `row` nor a column", f"write it as in: row * {step}")
    columns = [name for name in unknown if name == _ROW or is_column(name)]
    if not (missing := [name for name in unknown if name not in columns]):
        problem = f"the step {step!r} uses {' and '.join(columns)}, and a formula has only one column or `row`"
        return HtsweepError(problem, "write a number or a parameter in place of the others")
    problem = f"the step {step!r} needs a parameter {' or '.join(map(repr, missing))}, which {owner} does not have"
    typo = next(filter(None, (closest_match(name, names) for name in missing)), None)
    hint = "if the program has a default for the parameter, write it under `defaults` in htsweep.yaml"
    return HtsweepError(problem, f"did you mean {typo!r}?" if typo else hint)

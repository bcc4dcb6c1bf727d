"""Arithmetic as bash and ClassAds do it."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _divide(left: float, right: float) -> float:
    return math.trunc(left / right) if isinstance(left + right, int) else left / right


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda left, right: left - right * math.trunc(left / right),
    ast.USub: operator.neg,
}


def calculate(text: str) -> float:
    """Return the value of numbers joined by + - * / and %. Raise ValueError for any other text."""
    if re.fullmatch(r"([\d\s.()+*/%-]|(?<=[\d.])[eE](?=[-+]?\d))+", text):
        with suppress(SyntaxError, KeyError, ArithmeticError, RecursionError, MemoryError):
            if math.isfinite(value := _evaluate(ast.parse(text.strip(), mode="eval").body)):
                return value
    raise ValueError(f"{text!r} is not plain arithmetic")


def _evaluate(node: ast.expr) -> float:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand))
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        return node.value
    raise SyntaxError

"""Render the Jinja templates of `derived` and `exclude`, and refuse those that would fill the memory or never end."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jinja2 import StrictUndefined, Template, Undefined, nodes
from jinja2.sandbox import SandboxedEnvironment

MAX_SIZE = 128 * 1024  # of a value, in characters or items. Linux takes no longer argument.
_MAX_WORK = 8 * MAX_SIZE  # the sizes of all the values that one template makes
_MAX_BITS = 10_000
_STEP_WORK = 10  # the least that a call or a turn of a loop counts
# Filters and methods whose result, or whose time, grows with a number among their arguments.
_TAKE_A_SIZE = {
    "batch",
    "center",
    "expandtabs",
    "indent",
    "ljust",
    "rjust",
    "round",
    "slice",
    "to_bytes",
    "tojson",
    "zfill",
}
_FORMATS = {"format", "format_map"}


def _require(is_small: bool) -> None:
    if not is_small:
        raise OverflowError("it makes a value that is far too large for an argument")


def _walk(value: Any) -> Iterator[Any]:
    """Yield a value, and all that it holds."""
    yield value
    if isinstance(value, (list, tuple, dict)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _walk(item)


def _size(value: Any) -> int:
    size = 0
    for item in _walk(value):
        _require(not isinstance(item, int) or item.bit_length() <= _MAX_BITS)
        size += max(len(item), 1) if isinstance(item, (str, bytes, range)) else 1
        _require(size <= MAX_SIZE)
    return size


def _largest_integer(values: Any) -> int:
    return max((abs(item) for item in _walk(values) if isinstance(item, int)), default=0)


def _check_format(pattern: str, values: Any) -> None:
    """Refuse a format with a huge width, in the pattern or among the values."""
    widths = re.findall(r"%(?:\(.*?\))?[-+ #]*([\d.*]*)", pattern) + re.findall(r"\{[^{}]*:([^}]*)", pattern)
    for width in widths:
        _require(all(int(digits[:20]) <= MAX_SIZE for digits in re.findall(r"[1-9]\d*", width)))
        if "*" in width or "{" in width:
            _require(_largest_integer(values) <= MAX_SIZE)
    _require(len(widths) * _size(values) <= 100 * MAX_SIZE)


def _check_arguments(name: str, subject: Any, arguments: list[Any]) -> None:
    """Refuse a filter or a method of `subject` if that one call could make a huge value."""
    if name in _TAKE_A_SIZE:
        _require(_largest_integer(arguments) <= MAX_SIZE and _size(subject) * _largest_integer(arguments) <= 10**8)
    if name in _FORMATS:
        _check_format(str(subject), arguments)
    _require(_size(subject) * _size(arguments) <= 10**8)  # as in join and replace


class _BoundedEnvironment(SandboxedEnvironment):
    """A sandbox that checks each operation before it runs, and counts the sizes of the results."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, finalize=self.count, optimized=False)
        self.work = 0
        del self.globals["lipsum"]
        self.filters = {name: self._bound_filter(name, function) for name, function in self.filters.items()}
        self.filters |= {"_count": self.count, "_count_turns": self._count_turns}

    def count(self, value: Any) -> Any:
        self.work += max(_size(value), _STEP_WORK)
        if self.work > _MAX_WORK:
            raise OverflowError("it takes too many steps")
        return value

    def _count_turns(self, items: Iterable[Any]) -> Iterator[Any]:
        return map(self.count, items)

    def _bound_filter(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        skipped = hasattr(function, "jinja_pass_arg")  # Jinja passes these its own object first

        @functools.wraps(function)
        def bounded(*arguments: Any, **keywords: Any) -> Any:
            subject, *others = arguments[skipped:]
            _check_arguments(name, subject, [*others, *keywords.values()])
            result = function(*arguments, **keywords)
            return self.count(list(self._count_turns(result)) if isinstance(result, Iterator) else result)

        return bounded

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        if not isinstance(function, Undefined):
            method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
            own_keywords = [value for name, value in keywords.items() if name not in ("_loop_vars", "_block_vars")]
            _check_arguments(
                getattr(method, "__name__", ""), getattr(method, "__self__", ""), [*arguments, *own_keywords]
            )
        return self.count(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _require(abs(left) < 2 or left.bit_length() * right <= 2 * _MAX_BITS)
        elif operator == "*":
            for items, times in ((left, right), (right, left)):
                if isinstance(items, (str, bytes, list, tuple)) and isinstance(times, int):
                    _require(len(items) * times <= MAX_SIZE)
        elif operator == "%" and isinstance(left, str):
            _check_format(left, right)
        return self.count(super().call_binop(context, operator, left, right))


@functools.cache
def _compile(text: str) -> tuple[_BoundedEnvironment, Template]:
    environment = _BoundedEnvironment()
    tree = environment.parse(text)
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = _through("_count_turns", loop.iter)
    for joined in list(tree.find_all(nodes.Concat)):
        joined.nodes = [_through("_count", part) for part in joined.nodes]
    return environment, environment.from_string(tree.set_environment(environment))  # type: ignore[arg-type]


def _through(name: str, node: nodes.Node) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def render(text: str, variables: Mapping[str, Any]) -> str:
    """Return a template's result. Raise OverflowError if it is too large, or if it takes too many steps."""
    environment, template = _compile(text)
    environment.work = 0
    result = ""
    for part in template.generate(variables):
        result += part
        _require(len(result) <= MAX_SIZE)
    return result

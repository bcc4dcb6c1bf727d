"""Marks that are applied only in a test suite that has registered them."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import pytest


def slow(test: Callable[..., None]) -> Callable[..., None]:
    """Mark a test as `slow`, unless pytest would warn about that mark or, with --strict-markers, refuse it."""
    with warnings.catch_warnings(), suppress(pytest.PytestUnknownMarkWarning, pytest.fail.Exception):
        warnings.simplefilter("error", pytest.PytestUnknownMarkWarning)
        return pytest.mark.slow(test)
    return test

"""The contract tests, on each built-in backend."""

import pytest
from standins import schedulers

from htsweep.testing.contract import *  # noqa: F403


@pytest.fixture
def scheduler(anywhere):
    return schedulers.BY_BACKEND[anywhere.backend](anywhere)

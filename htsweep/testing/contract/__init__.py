"""The tests that every backend must pass. No test names a backend.

To run them, write `from htsweep.testing.contract import *` in a test file, and define a fixture `scheduler` that
returns a `Scheduler` for your backend. docs/backends.md has an example.
"""

import pytest

from htsweep.testing import Scheduler, ScratchProject
from htsweep.testing.contract.returning_files import *  # noqa: F403
from htsweep.testing.contract.running_jobs import *  # noqa: F403
from htsweep.testing.contract.submitting import *  # noqa: F403


@pytest.fixture
def project(scheduler: Scheduler) -> ScratchProject:
    return scheduler.project


__all__ = ["Scheduler", "ScratchProject", "project"]
__all__ += [name for name in dir() if name.startswith("test_")]

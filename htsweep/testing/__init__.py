"""Tools for testing a backend through the command line. The tests themselves are in `htsweep.testing.contract`."""

import pytest

# Only modules that are imported after this call get pytest's detailed assertion messages.
pytest.register_assert_rewrite(
    "htsweep.testing.contract", "htsweep.testing.scheduler", "htsweep.testing.scratch_project"
)

from htsweep.testing.scheduler import Scheduler  # noqa: E402
from htsweep.testing.scratch_project import PROGRAM, ScratchProject, alive, until  # noqa: E402

__all__ = ["PROGRAM", "Scheduler", "ScratchProject", "alive", "until"]

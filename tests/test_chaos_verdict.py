"""`make chaos` is outside CI, so these tests show that its check of a run's attempts can fail."""

import json
import time

import pytest
from chaos import verdict

BEGAN, FINISHED = {"what": "began"}, {"what": "finished"}
EVICTED = "004 (007.000.000) {} Job was evicted.\n...\n"


@pytest.mark.parametrize(
    ("story", "evicted_at", "shown_done_at", "problem"),
    [
        ([BEGAN, FINISHED], None, 999, None),
        ([BEGAN, FINISHED, BEGAN, FINISHED], 110, 999, None),
        ([BEGAN, FINISHED, BEGAN, FINISHED], None, 999, "was done twice"),
        ([BEGAN, FINISHED, BEGAN, FINISHED], 10, 999, "was done twice"),
        ([BEGAN, FINISHED, BEGAN, FINISHED], 110, 150, "began again"),
        ([BEGAN, FINISHED, BEGAN], 110, 999, "began again"),
        ([BEGAN, {"what": "overlapped"}, FINISHED], None, 999, "twice at once"),
    ],
)
def test_only_an_interrupted_attempt_may_be_repeated(tmp_path, story, evicted_at, shown_done_at, problem):
    start = 1_700_000_000
    entries = [{**entry, "run": "a", "job": "7.0", "time": start + 100 * n} for n, entry in enumerate(story)]
    (tmp_path / "entries").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    when = evicted_at and time.strftime("%F %T", time.localtime(start + evicted_at))
    (tmp_path / "log").write_text(EVICTED.format(when) if when else "")
    found = list(verdict.check_attempts("a", verdict.Evidence(tmp_path, tmp_path / "log"), start + shown_done_at))
    assert [problem in line for line in found] == [True] * bool(problem)

"""How a run's state is derived from the event log of its job and the outcome that its worker recorded."""

from types import SimpleNamespace

import pytest
from helpers.event_logs import EXECUTE, HELD, NO_DISK, NO_MEMORY, REMOVED, SUBMIT, events, normalized, replay, up_to

from htsweep.backends.base import JobState
from htsweep.backends.condor.job_cluster import VANISHED
from htsweep.engine.state.tracker import NOT_RETURNED_YET, PackedJob
from htsweep.run_status import RunStatus, derive_state, is_input_outdated

SUCCESS = {"failure": None, "detail": ""}
CRASH = {"failure": "crash", "detail": "exit code 3"}
TIMEOUT = {"failure": "timeout", "detail": "ran for 2 s"}
DAMAGED = "the tarball is damaged"

# Jobs that are still active, and those of which no event log tells. Any other name is a whole recorded log.
MIDWAY = {"queued": ("success", SUBMIT), "running": ("success", EXECUTE), "held": ("growth", HELD)}
UNLOGGED = {
    "vanished": VANISHED._replace(failure=None),
    "interrupted": JobState("cancelled", detail="stopped with Ctrl-C"),
}


@pytest.fixture
def verdict(tmp_path):
    def of(job, outcome=None, *, run=0, cancelled=False, tarball=""):
        if job in UNLOGGED:
            seen = UNLOGGED[job]
        else:
            seen = replay(tmp_path, up_to(*MIDWAY[job]) if job in MIDWAY else events(job)).jobs[0]
        return derive_state(run, normalized(seen), outcome, cancelled, tarball)

    return of


@pytest.mark.parametrize("outcome", [None, SUCCESS, CRASH])
@pytest.mark.parametrize(
    ("job", "cancelled", "state", "detail"),
    [
        ("queued", False, "queued", ""),
        ("running", False, "running", ""),
        ("held", False, "held", NO_MEMORY),
        ("queued", True, "cancelled", ""),
        ("running", True, "running", ""),
        ("held", True, "held", NO_MEMORY),
    ],
)
def test_an_active_job_outranks_any_outcome(verdict, job, cancelled, state, detail, outcome):
    assert verdict(job, outcome, cancelled=cancelled, tarball=DAMAGED) == (state, None, detail)


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("job", ["success", "growth", "crash", "removed", "packed-hog", "vanished", "interrupted"])
def test_a_recorded_success_outranks_how_the_job_ended_and_needs_a_sound_tarball(verdict, job, cancelled):
    assert verdict(job, SUCCESS, cancelled=cancelled) == ("done", None, "")
    assert verdict(job, SUCCESS, cancelled=cancelled, tarball=DAMAGED) == ("failed", "bad_output", DAMAGED)


@pytest.mark.parametrize("outcome", [None, CRASH])
@pytest.mark.parametrize("job", ["removed", "success", "crash", "set-up", "out-of-memory", "packed-hog", "interrupted"])
def test_cancelling_outranks_every_failure(verdict, job, outcome):
    assert verdict(job, outcome, cancelled=True) == ("cancelled", None, "")


@pytest.mark.parametrize("outcome", [None, CRASH])
def test_a_job_that_its_backend_cancelled_says_why(verdict, outcome):
    assert verdict("interrupted", outcome) == ("cancelled", None, "stopped with Ctrl-C")


@pytest.mark.parametrize("outcome", [None, CRASH])
@pytest.mark.parametrize(
    ("job", "run", "state", "failure"),
    [
        ("packed-hog", 0, "new", None),
        ("packed-hog", 1, "failed", "out_of_memory"),
        ("packed-hog", 2, "new", None),
        ("packed-time-limit", 0, "new", None),
        ("packed-time-limit", 1, "failed", "timeout"),
        ("packed-other-hold", 0, "failed", "infrastructure"),
        ("packed-other-hold", 1, "failed", "infrastructure"),
    ],
)
def test_only_the_culprit_of_a_packed_job_fails(verdict, job, run, state, failure, outcome):
    found = verdict(job, outcome, run=run)
    assert found[:2] == (state, failure)
    assert (found[2] == "its job was lost because of run 1") == (state == "new")


@pytest.mark.parametrize("outcome", [None, CRASH])
@pytest.mark.parametrize(
    ("job", "failure", "detail"),
    [
        ("out-of-memory", "out_of_memory", NO_MEMORY),
        ("out-of-disk", "infrastructure", NO_DISK),
        ("removed", "infrastructure", REMOVED),
        ("killed", "infrastructure", "the job was killed by signal 9"),
        ("max-starts", "infrastructure", "started recovery.max_starts times"),
    ],
)
def test_the_schedulers_verdict_outranks_an_earlier_attempts_failure(verdict, job, failure, detail, outcome):
    assert verdict(job, outcome) == ("failed", failure, detail)


@pytest.mark.parametrize("outcome", [CRASH, TIMEOUT])
@pytest.mark.parametrize("job", ["crash", "retries", "success", "set-up", "vanished"])
def test_a_recorded_failure_outranks_the_jobs_exit_status_and_the_tarball(verdict, job, outcome):
    assert verdict(job, outcome, tarball=DAMAGED) == ("failed", outcome["failure"], outcome["detail"])


@pytest.mark.parametrize(
    ("job", "failure", "detail"),
    [
        ("success", "bad_output", "the job exited with 0, but its outcome was not returned"),
        ("set-up", "setup", "the job could not set up its environment"),
        ("crash", "infrastructure", "the job ended with status 3 and no outcome"),
        ("vanished", "infrastructure", "the job left the queue without an event"),
    ],
)
def test_without_an_outcome_a_run_has_failed_and_the_exit_status_says_how(verdict, job, failure, detail):
    assert verdict(job) == ("failed", failure, detail)


@pytest.mark.parametrize(
    ("outcome", "failure", "machine"),
    [
        ({"machine": "recorded"}, None, "recorded"),
        ({"machine": "earlier"}, "out_of_memory", "last"),
        (None, None, "last"),
    ],
)
def test_a_runs_machine_is_that_of_the_attempt_that_decided_its_state(outcome, failure, machine):
    seen = JobState("failed", failure=failure, machine="last")
    assert RunStatus(None, seen=seen, outcome=outcome).machine == machine


@pytest.mark.parametrize(
    ("run", "attempt", "taken", "superseded"),
    [
        pytest.param(0, "current", 5, False, id="same attempt"),
        pytest.param(0, "earlier", 15, True, id="another attempt"),
        pytest.param(0, "", 5, True, id="unrecorded, and sent since"),
        pytest.param(0, "", 10, False, id="unrecorded, and submitted with it"),
        pytest.param(0, "", 15, False, id="unrecorded, and submitted before"),
        pytest.param(1, "earlier", 5, True, id="its sweep was made anew without it"),
    ],
)
def test_an_input_is_superseded_by_a_later_attempt_of_its_run(run, attempt, taken, superseded):
    holders = {0: SimpleNamespace(token="current", created=10)}
    assert is_input_outdated(SimpleNamespace(run=run, attempt=attempt), taken, holders) is superseded


def test_an_input_whose_sweep_was_deleted_is_not_superseded():
    assert not is_input_outdated(SimpleNamespace(run=0, attempt="earlier"), 5, batch_by_run={})


@pytest.mark.parametrize(("job", "detail"), [("running", NOT_RETURNED_YET), ("held", NO_MEMORY)])
def test_a_packed_run_that_is_not_returned_yet_keeps_the_reason_of_its_jobs_hold(tmp_path, job, detail):
    seen = normalized(replay(tmp_path, up_to(*MIDWAY[job])).jobs[0])
    item = PackedJob(seen, [0], 1).adjust(RunStatus(None, "failed", "bad_output", DAMAGED), 0)
    assert (item.state, item.failure, item.detail) == (job, None, detail)

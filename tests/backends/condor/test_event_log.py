"""The event log reader, on logs of a real pool. tests/data/event-logs/record.py says how each was made."""

import re
import time

import htcondor2
import pytest
from helpers.event_logs import (
    ABORTED,
    EVICTED,
    EXECUTE,
    GENERIC,
    HELD,
    LOGS,
    NO_DISK,
    NO_MEMORY,
    NODE,
    RELEASED,
    REMOVED,
    SUBMIT,
    TERMINATED,
    events,
    first_events,
    normalized,
    replay,
    up_to,
)

from htsweep.backends.base import JobState
from htsweep.backends.condor.event_log import QUEUED, EventLog, EventReader, read_job_starts

NAMES = sorted(path.stem for path in LOGS.glob("*.log"))
REMOTE_ERROR, CLUSTER_SUBMIT, CLUSTER_REMOVE, FACTORY_PAUSED, FACTORY_RESUMED = 21, 35, 36, 37, 38


def follow(folder, pieces):
    """Return one reader's job states after each piece is appended."""
    log = replay(folder, [])
    for piece in pieces:
        with log.path.open("a") as stream:
            stream.write(piece)
        log.read_new_events()
        yield log


def everything(log):
    return dict(log.jobs), log.cluster, log.removed, log.paused, log.damaged


def ran(state, starts=1, memory_mb=128, **fields):
    return JobState(state, starts=starts, machine=NODE, memory_gb=memory_mb / 1024, **fields)


def done(exit_code=0, **fields):
    return ran("done", exit_code=exit_code, **fields)


def failed(failure, detail, **fields):
    return ran("failed", failure=failure, detail=detail, **fields)


OWN_HOLD = "The job attribute PeriodicHold expression 'time() - JobCurrentStartExecutingDate > 15' evaluated to TRUE"
BAD_IMAGE = (
    "Singularity test failed:FATAL: While checking container encryption: could not open image IMAGE:"
    " image format not recognized"
)
ENDINGS = {
    "checkpoint-evicted": [done()],
    "bad-image": [failed("setup", f"Error from {NODE}: {BAD_IMAGE}", starts=2)],
    "bad-image-23": [failed("setup", BAD_IMAGE, starts=2)],
    "success": [done()],
    "crash": [done(3)],
    "set-up": [done(214)],
    "retries": [done(3, starts=3)],
    "killed": [failed("infrastructure", "the job was killed by signal 9")],
    "eviction": [done(starts=2)],
    "checkpoint": [done()],
    "growth": [done(starts=2, memory_mb=256)],
    "out-of-memory": [failed("out_of_memory", NO_MEMORY, starts=2, memory_mb=256)],
    "out-of-disk": [failed("infrastructure", NO_DISK)],
    "packed-hog": [failed("out_of_memory", NO_MEMORY, culprit=1)],
    "packed-time-limit": [failed("timeout", "The job exceeded allowed execute duration of 00:15", culprit=1)],
    "packed-other-hold": [failed("infrastructure", OWN_HOLD)],
    "removed": [failed("infrastructure", REMOVED)],
    "max-starts": [failed("infrastructure", "started recovery.max_starts times")],
    "held-by-hand": [done(starts=2)],
    "late": [done(), done(3), done()],
    "late-removed": [done(), failed("infrastructure", REMOVED)],
    "late-paused": [done(starts=2), done()],
    "parallel": [done()],
}


@pytest.mark.parametrize("name", NAMES)
def test_how_each_job_ended(tmp_path, name):
    log = replay(tmp_path, events(name))
    assert {process: normalized(job) for process, job in log.jobs.items()} == dict(enumerate(ENDINGS[name]))
    assert log.cluster == int(re.match(r"\d+ \((\d+)\.", events(name)[0])[1])
    assert (log.removed, log.paused, log.damaged) == (name.startswith("late"), "", False)


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("success", "queued running done"),
        ("checkpoint", "queued running done"),
        ("parallel", "queued running done"),
        ("eviction", "queued running queued running done"),
        ("retries", "queued running queued running queued running done"),
        ("checkpoint-evicted", "queued running queued running queued running done"),
        ("growth", "queued running queued held queued running done"),
        ("held-by-hand", "queued running queued held queued running done"),
        ("packed-time-limit", "queued running held failed"),
    ],
)
def test_the_sequence_of_states(tmp_path, name, states):
    seen = []
    for log in follow(tmp_path, events(name)):
        if seen[-1:] != [log.jobs[0].state]:
            seen.append(log.jobs[0].state)
    assert seen == states.split()


@pytest.mark.parametrize(
    ("name", "kind", "job"),
    [
        ("success", SUBMIT, QUEUED),
        ("success", EXECUTE, ran("running")),
        ("retries", EVICTED, ran("queued")),
        ("growth", HELD, ran("held", detail=NO_MEMORY)),
        ("growth", RELEASED, ran("queued")),
        ("held-by-hand", HELD, ran("held", detail="paused (by user user)")),
        ("packed-hog", HELD, ran("held", detail=NO_MEMORY)),
    ],
)
def test_the_state_of_an_unfinished_job(tmp_path, name, kind, job):
    assert normalized(replay(tmp_path, up_to(name, kind)).jobs[0]) == job


def test_starts_that_go_on_after_a_checkpoint_are_one_attempt_without_the_waits(tmp_path):
    path = LOGS / "checkpoint-evicted.log"
    times = [
        event.timestamp for event in EventReader(path).new_events() if event.kind in (EXECUTE, EVICTED, TERMINATED)
    ]
    ((_, _, began, ended),) = read_job_starts(path)
    assert (ended - began, ended) == (sum(times[1::2]) - sum(times[::2]), times[-1])
    assert not replay(tmp_path, up_to("checkpoint-evicted", EVICTED)).errors


def test_an_earlier_error_is_not_blamed_for_a_later_start(tmp_path):
    log = replay(tmp_path, up_to("bad-image", EVICTED) + first_events("max-starts", EXECUTE, EVICTED, ABORTED))
    assert normalized(log.jobs[0]) == failed("infrastructure", "started recovery.max_starts times", starts=2)


def test_since_is_the_latest_start(tmp_path):
    latest = re.findall(r"^001 \S+ (\S+ \S+)", "".join(events("growth")), re.M)[-1]
    assert replay(tmp_path, events("growth")).jobs[0].since == time.mktime(time.strptime(latest, "%Y-%m-%d %H:%M:%S"))


def test_jobs_that_are_not_made_yet_are_not_listed(tmp_path):
    log = replay(tmp_path, up_to("late", CLUSTER_SUBMIT))
    assert log.cluster is not None and not log.jobs
    log = replay(tmp_path, up_to("late", TERMINATED))
    assert list(log.jobs) == [0] and not log.removed


def test_a_paused_factory_says_why_until_it_is_resumed(tmp_path):
    assert replay(tmp_path, up_to("late-paused", FACTORY_PAUSED)).paused == "via condor_hold (by user user)"
    assert replay(tmp_path, up_to("late-paused", FACTORY_PAUSED) + first_events("late-paused", CLUSTER_SUBMIT)).paused
    assert replay(tmp_path, up_to("late-paused", FACTORY_RESUMED)).paused == ""


@pytest.mark.parametrize(
    ("name", "kinds", "state", "starts"),
    [
        pytest.param("checkpoint", [SUBMIT, EXECUTE, EXECUTE], "running", 1, id="a restart in place"),
        pytest.param("retries", [SUBMIT, EXECUTE, EVICTED, EVICTED, TERMINATED], "done", 3, id="unlogged starts"),
        pytest.param("growth", [SUBMIT, EXECUTE, HELD, EVICTED], "held", 1, id="an eviction after its hold"),
        pytest.param("growth", [SUBMIT, HELD, RELEASED], "queued", 0, id="held before any start"),
        pytest.param("removed", [SUBMIT, ABORTED], "failed", 0, id="removed before any start"),
        pytest.param("removed", [SUBMIT, EXECUTE, ABORTED, EVICTED], "failed", 1, id="an eviction after removal"),
        pytest.param("eviction", [SUBMIT, EXECUTE, TERMINATED, EVICTED], "done", 1, id="an eviction after the end"),
        pytest.param("success", [EXECUTE, SUBMIT], "running", 1, id="a late submit event"),
    ],
)
def test_events_that_are_missing_repeated_or_out_of_order(tmp_path, name, kinds, state, starts):
    job = replay(tmp_path, first_events(name, *kinds)).jobs[0]
    assert (job.state, job.starts) == (state, starts)


@pytest.mark.parametrize(
    "event",
    [
        "007 (001.000.000) 2026-01-01 00:00:00 Shadow exception!\n\tlost the starter\n"
        "\t0  -  Run Bytes Sent By Job\n\t0  -  Run Bytes Received By Job\n...\n",
        "024 (001.000.000) 2026-01-01 00:00:00 Job reconnection failed\n    Job disconnected too long\n"
        f"    Can not reconnect to slot1@{NODE}, rescheduling job\n...\n",
    ],
    ids=["shadow exception", "failed reconnection"],
)
def test_a_job_that_lost_its_machine_waits_again(tmp_path, event):
    log = replay(tmp_path, [*up_to("success", EXECUTE), event])
    assert normalized(log.jobs[0]) == ran("queued") and not log.damaged


def test_a_held_job_that_is_removed_by_hand_is_not_out_of_memory(tmp_path):
    log = replay(tmp_path, up_to("packed-hog", HELD) + first_events("removed", ABORTED))
    assert normalized(log.jobs[0]) == failed("infrastructure", REMOVED)


def test_a_job_that_ends_keeps_no_holds_reason(tmp_path):
    assert normalized(replay(tmp_path, up_to("growth", HELD) + first_events("growth", TERMINATED)).jobs[0]) == done()


def test_the_cluster_id_comes_from_the_first_event(tmp_path):
    first = replay(tmp_path, events("success")).cluster
    assert replay(tmp_path, events("success") + events("crash")).cluster == first


def test_the_last_hold_gives_the_verdict(tmp_path):
    log = replay(tmp_path, up_to("growth", RELEASED) + first_events("out-of-disk", EXECUTE, HELD, ABORTED))
    assert normalized(log.jobs[0]) == failed("infrastructure", NO_DISK, starts=2)


def test_a_released_job_that_the_policy_removes_has_used_up_its_starts(tmp_path):
    log = replay(tmp_path, up_to("out-of-memory", RELEASED) + first_events("out-of-memory", ABORTED))
    assert normalized(log.jobs[0]) == failed("infrastructure", "started recovery.max_starts times")


@pytest.mark.parametrize(
    ("kinds", "culprit"),
    [
        pytest.param([EXECUTE, GENERIC], 0, id="the first run"),
        pytest.param([EXECUTE], None, id="none announced"),
        pytest.param([EXECUTE, GENERIC, EXECUTE], 0, id="across a checkpoint"),
        pytest.param([EXECUTE, GENERIC, EVICTED, EXECUTE], None, id="not from an earlier attempt"),
    ],
)
def test_the_culprit_is_the_run_that_this_attempt_last_began(tmp_path, kinds, culprit):
    assert replay(tmp_path, first_events("packed-hog", SUBMIT, *kinds, HELD, ABORTED)).jobs[0].culprit == culprit


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        pytest.param("run-1", "run-1234", 1234, id="a long number"),
        pytest.param("run-1", "run-1 and more", 0, id="a program's own line"),
        pytest.param(".000.000)", ".001.000)", 0, id="another job's"),
    ],
)
def test_only_the_workers_lines_of_the_same_job_name_a_culprit(tmp_path, old, new, culprit):
    texts = [event.replace(old, new) if "began-run-1" in event else event for event in events("packed-hog")]
    assert replay(tmp_path, texts).jobs[0].culprit == culprit


def test_a_log_that_is_missing_or_empty_is_read_once_it_has_events(tmp_path):
    log = EventLog(tmp_path / "events.log")
    for _ in ("missing", "empty"):
        log.read_new_events()
        assert everything(log) == ({}, None, False, "", False)
        log.path.touch()
    log.path.write_text("".join(events("success")))
    log.read_new_events()
    assert normalized(log.jobs[0]) == done()


@pytest.mark.parametrize("name", NAMES)
def test_reading_event_by_event_is_reading_at_once(tmp_path, name):
    (tmp_path / "at once").mkdir()
    recorded = events(name)
    for count, log in enumerate(follow(tmp_path, recorded), 1):
        log.read_new_events()  # with nothing new
        assert everything(log) == everything(replay(tmp_path / "at once", recorded[:count]))


@pytest.mark.parametrize("cut", [2, 20, 60, -5, -2])
def test_a_half_written_event_waits_for_its_other_half(tmp_path, cut):
    *before, last = events("crash")
    views = follow(tmp_path, ["".join(before) + last[:cut], last[cut:]])
    assert [(normalized(log.jobs[0]), log.damaged) for log in views] == [(ran("running"), False), (done(3), False)]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda event: "not an event\n...\n", id="overwritten"),
        pytest.param(lambda event: event[:8] + "\n...\n", id="cut short"),
        pytest.param(lambda event: "\0" * 40 + event[40:], id="zeroed"),
    ],
)
def test_a_damaged_event_is_skipped_and_noted(tmp_path, damage):
    texts = events("late")
    lost = texts.index(*first_events("late", TERMINATED))
    texts[lost] = damage(texts[lost])
    log = replay(tmp_path, texts)
    assert [normalized(job) for job in log.jobs.values()] == [ran("running"), done(3), done()]
    assert log.damaged and log.removed


@pytest.mark.parametrize("kind", [EXECUTE, TERMINATED])
@pytest.mark.parametrize("times", [1, 2])
def test_an_event_that_a_full_disk_cut_short_does_not_take_the_next_with_it(tmp_path, kind, times):
    *before, last = events("crash")
    (torn,) = first_events("crash", kind)
    for cut in range(1, len(torn)):
        log = replay(tmp_path, [*before, torn[:cut] * times, last])
        assert (normalized(log.jobs[0]), log.damaged) == (done(3), False), torn[:cut]


def test_rubbish_at_the_end_is_noted_and_later_events_are_read(tmp_path):
    *before, last = events("crash")
    views = follow(tmp_path, ["".join(before) + "rubbish\n" * 500 + "...\n", last])
    assert [(normalized(log.jobs[0]), log.damaged) for log in views] == [(ran("running"), True), (done(3), True)]


def test_a_long_log_is_read_to_its_last_whole_event(tmp_path):
    texts = [event.replace(".000.000)", f".{process:03}.000)") for process in range(100) for event in events("crash")]
    log = replay(tmp_path, [*texts, "00"])
    assert [normalized(job) for job in log.jobs.values()] == [done(3)] * 100 and not log.damaged


def test_a_log_that_is_deleted_leaves_what_was_read(tmp_path):
    log = replay(tmp_path, events("crash"))
    log.path.unlink()
    log.read_new_events()
    assert normalized(log.jobs[0]) == done(3)


def test_a_log_that_is_replaced_by_a_copy_is_read_on_and_one_that_shrinks_is_damaged(tmp_path):
    log = replay(tmp_path, up_to("crash", SUBMIT))
    log.path.unlink()
    log.path.write_text("".join(events("crash")))
    log.read_new_events()
    assert normalized(log.jobs[0]) == done(3) and not log.damaged
    log.path.write_text("")
    log.read_new_events()
    assert log.damaged


def test_a_type_of_event_from_a_later_htcondor_is_ignored(tmp_path):
    *before, last = events("crash")
    log = replay(tmp_path, [*before, "099 (001.000.000) 2027-01-01 00:00:00 Something new\n\tWith = 1\n...\n", last])
    assert normalized(log.jobs[0]) == done(3) and not log.damaged


@pytest.mark.parametrize("path", sorted([*LOGS.glob("*.log"), *LOGS.glob("*.xml")]), ids=lambda path: path.name)
def test_the_bindings_read_the_same(path):
    theirs, ours = list(htcondor2.JobEventLog(str(path)).events(stop_after=0)), list(EventReader(path).new_events())
    assert len(ours) == len(theirs) > 0
    used = {
        EXECUTE: ["SlotName"],
        TERMINATED: ["ReturnValue", "TerminatedBySignal"],
        GENERIC: ["Info"],
        ABORTED: ["Reason"],
        HELD: ["HoldReason", "HoldReasonCode", "HoldReasonSubCode"],
        FACTORY_PAUSED: ["Reason"],
        REMOTE_ERROR: ["ErrorMsg", "HoldReasonCode"],
    }
    for one, other in zip(ours, theirs):
        assert (*one[:3], one.timestamp) == (other.type, other.cluster, other.proc, other.timestamp)
        for name in used.get(one.kind, ()):
            assert one.get(name) == str(other.get(name, "")).strip()


@pytest.mark.parametrize(
    ("written", "hour"),
    [("{}-01-01 10:00:00", 16), ("{}-01-01 10:00:00.250", 16), ("{}-01-01T10:00:00Z", 10), ("01/01 10:00:00", 16)],
)
def test_each_way_of_writing_the_time(tmp_path, monkeypatch, written, hour):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST6")
        time.tzset()
        year = time.localtime().tm_year
        log = replay(tmp_path, [f"001 (001.000.000) {written.format(year)} Job executing on host: <192.0.2.1>\n...\n"])
    time.tzset()
    assert time.gmtime(log.jobs[0].since)[:4] == (year, 1, 1, hour)


def test_a_log_in_xml_is_read_too(tmp_path):
    log = replay(tmp_path, (LOGS / "crash.xml").read_text())
    assert (log.jobs[0].state, log.jobs[0].exit_code, log.damaged) == ("done", 3, False)


@pytest.mark.parametrize("name", NAMES)
def test_a_later_command_continues_from_the_bookmark_with_the_same_result(tmp_path, name, monkeypatch):
    monkeypatch.setattr("htsweep.backends.condor.event_log._BOOKMARK_COST", 0)
    path, bookmark = tmp_path / "followed.log", tmp_path / "bookmark.json"
    for event in events(name):
        with path.open("a") as stream:
            stream.write(event)
        log = EventLog(path, bookmark)
        log.read_new_events()
        log.save_bookmark()
    whole = replay(tmp_path, events(name))
    assert everything(log) == everything(whole) and log.holds == whole.holds
    assert EventLog(path, bookmark).cluster == whole.cluster
    path.write_text("".join(events(name)).swapcase())
    assert everything(EventLog(path, bookmark)) == everything(replay(tmp_path, []))


def test_temporary_damage_is_not_kept_by_the_bookmark(tmp_path, monkeypatch):
    """A client of NFS can see zeros where another machine is appending."""
    monkeypatch.setattr("htsweep.backends.condor.event_log._BOOKMARK_COST", 0)
    path, bookmark, whole = tmp_path / "followed.log", tmp_path / "bookmark.json", events("checkpoint")
    path.write_text("\0" * 20 + "".join(whole)[20:])
    log = EventLog(path, bookmark)
    log.read_new_events()
    log.save_bookmark()
    path.write_text("".join(whole))
    log = EventLog(path, bookmark)
    log.read_new_events()
    assert everything(log) == everything(replay(tmp_path, whole))

"""The retry policy's ClassAd expressions, evaluated on a simulated job through holds, starts and exits."""

import itertools
import re
from typing import NamedTuple

import classad2
import pytest

from htsweep.backends.condor import retry_policy
from htsweep.config.settings import read_settings
from htsweep.worker import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE

IDLE, RUNNING, HELD = 1, 2, 5
NOW = 1_800_000_000
GB = 1024  # sizes are in MB here, those of disk too
CODE_NAMES = {  # as in NumHoldsByReason
    1: "UserRequest",
    3: "JobPolicy",
    12: "TransferOutputError",
    13: "TransferInputError",
    15: "SubmittedOnHold",
    21: "StartdHeldJob",
    26: "SystemPolicy",
    34: "JobOutOfResources",
    46: "JobDurationExceeded",
    47: "JobExecuteExceeded",
}
COUNTED_UNTIL_IT_STOPS = (3, 26, 46, 47)  # the access point's holds of a running job


class Hold(NamedTuple):
    code: int
    subcode: int = 0
    reason: str = ""


MEMORY = Hold(21, 102, "Error from slot1_1@node: memory usage exceeded request_memory")
DISK = Hold(21, 104, "Error from slot1_1@node: disk usage exceeded allocated disk")
MACHINE = Hold(21, 101, "Error from slot1_1@node: CPU usage exceeded request_cpus")
CGROUP_MEMORY = Hold(34, 102, "Job has gone over cgroup memory limit of 1024 megabytes")
SITE_MEMORY = Hold(26, 0, "Job exceeded its Memory request")
SITE_DISK = Hold(26, 0, "Job used more Disk than it requested")
SITE_TIME = Hold(26, 0, "Job failed to complete in 72 hours")
CHTC_TIME = Hold(21, 0, "Error from slot1_4@highmemory2.example.org: Job failed to complete in 72 hrs")
SITE = Hold(26, 0, "The job restarted too many times")
TIME = Hold(47, 0, "The job exceeded allowed execute duration of 3600")
TRANSFER = Hold(13, 2, "Transfer input files failure: No such file or directory")
HAND = Hold(1, 0, "via condor_hold (by user someone)")

CHECKPOINTED, BAD_IMAGE, OLD_ERROR = (1025, "SuccessfulCheckpoint"), (45, "SingularityTestFailed"), (1007,)


class Job:
    """A job's ad, changed as the scheduler changes it. test_condor_recovery.py checks the same on a real pool."""

    def __init__(self, memory=GB, disk=GB, retries=0, **recovery):
        typed = {name: str(value) for name, value in recovery.items()}
        self.settings = read_settings({"retries": str(retries), "recovery": typed})
        self.ad = classad2.ClassAd({"HtsweepMemory": memory, "HtsweepDisk": disk * 1024, "JobStatus": IDLE})
        self.ad["EnteredCurrentStatus"] = NOW
        self.keys = retry_policy.submit_keys(self.settings, retries=retries)
        for key, text in self.keys.items():
            if key.startswith("My."):
                self.ad[key[3:]] = classad2.ExprTree(text.replace("time()", str(NOW)))
        self.holds_by_reason = {}
        self.saves = False
        self.copy = {}  # how the running attempt's copy of the ad differs from the queue's

    def value(self, text, after=0):
        self.ad["Question"] = classad2.ExprTree(text.replace("time()", str(NOW + after)))
        return self.ad.eval("Question")

    def says(self, key, after=0):
        """A running job is judged by its shadow, which has the copy."""
        copy = self.copy if self.ad["JobStatus"] == RUNNING else {}
        queued = {name: self.ad.get(name) for name in copy}
        self.ad.update(copy)
        answer = self.value(self.keys[key], after)
        self.ad.update(queued)
        assert isinstance(answer, bool), f"{key} is {answer}"
        return answer

    def request(self):
        memory, disk = self.value(self.keys["request_memory"]), self.value(self.keys["request_disk"])
        assert type(memory) is type(disk) is int
        return memory, disk / 1024

    def add(self, counter):
        self.ad[counter] = self.ad.get(counter, 0) + 1

    def enter(self, status):
        self.ad.update({"LastJobStatus": self.ad["JobStatus"], "JobStatus": status})
        return self

    def start(self, **slot):
        self.add("NumShadowStarts")
        self.enter(RUNNING)
        self.ad.pop("VacateReasonCode", None)
        memory, disk = self.request()
        stored = {}
        for key, text in self.keys.items():
            if macro := re.fullmatch(r'"\$\$\(\[(.*)\]\)"', text):
                name, value = key[3:], self.value(f"string({macro[1]})")
                assert value.isdigit(), f"{name} is {value}"
                stored[f"MATCH_EXP_{name}"] = self.copy[name] = value
                self.copy[f"MATCH_EXP_{name}"] = self.ad.get(f"MATCH_EXP_{name}", classad2.Value.Undefined)
        self.ad.update({"MemoryProvisioned": memory, "DiskProvisioned": int(disk * 1024), **stored, **slot})
        self.ad.update({"MemoryUsage": 1, "DiskUsage": 1})
        if self.saves:
            self.ad["CheckpointNumber"] = self.ad.get("CheckpointNumber", -1) + 1
        return self

    def hold(self, hold):
        running = self.ad["JobStatus"] == RUNNING
        if running and hold in (MEMORY, DISK):
            resource = "Memory" if hold == MEMORY else "Disk"
            self.ad[f"{resource}Usage"] = self.ad[f"{resource}Provisioned"] + 1
        name = CODE_NAMES.get(hold.code, "Unspecified")
        for _ in range(7 if running and hold.code in COUNTED_UNTIL_IT_STOPS else 1):
            self.add("NumHolds")
            self.holds_by_reason[name] = self.holds_by_reason.get(name, 0) + 1
        self.ad["NumHoldsByReason"] = classad2.ClassAd(self.holds_by_reason)
        self.ad.update({"HoldReasonCode": hold.code, "HoldReasonSubCode": hold.subcode, "HoldReason": hold.reason})
        return self.enter(HELD)

    def release(self):
        for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode"):
            self.ad[f"Last{name}"] = self.ad[name]
            del self.ad[name]
        return self.evict()

    def evict(self):
        return self.enter(IDLE)

    def vacate(self, code, name=None, ran=0):
        """Evict the job with a reason. Without `name`, HTCondor is a version that does not count the reasons."""
        self.ad.update({"VacateReasonCode": code, "LastVacateTime": NOW + ran, "JobCurrentStartExecutingDate": NOW})
        if name:
            self.add("NumVacates")
            counts = dict(self.ad.get("NumVacatesByReason", {}))
            self.ad["NumVacatesByReason"] = classad2.ClassAd(counts | {name: counts.get(name, 0) + 1})
        return self.evict()

    def checkpoint(self):
        """Make the program save a checkpoint once in each attempt from now on."""
        self.saves = True
        return self

    def fate(self):
        """Return what happens to a held job: "removed", "stays", or the seconds until it is released."""
        if not self.says("periodic_release", after=10**8):
            return "removed" if self.says("periodic_remove") else "stays"
        assert not self.says("periodic_remove")
        early, late = -1, 10**8
        while late - early > 1:
            middle = (early + late) // 2
            early, late = (early, middle) if self.says("periodic_release", after=middle) else (middle, late)
        return late

    def suffer(self, *holds):
        """Start the job and apply each hold, and return the fates. A job that stays held is released by hand."""
        fates = []
        for hold in holds:
            assert "removed" not in fates
            fates.append(self.start().hold(hold).fate())
            self.release()
        return fates

    def run(self, code):
        """Return whether the job leaves the queue after an attempt with this exit code. None stands for a signal."""
        self.start().add("NumJobCompletions")
        self.ad.update({"ExitBySignal": True} if code is None else {"ExitBySignal": False, "ExitCode": code})
        leaves = self.says("on_exit_remove")
        self.evict()
        return leaves


KINDS = [
    (MEMORY, "memory"),
    (CGROUP_MEMORY, "memory"),
    (SITE_MEMORY, "memory"),
    (Hold(34, 0, "Job has gone over memory limit of 2048 megabytes"), "memory"),
    (Hold(21, 102, "over the limit"), "memory"),
    (Hold(21, 102, "swapping to disk"), "memory"),
    (DISK, "disk"),
    (SITE_DISK, "disk"),
    (Hold(34, 104, "over the limit"), "disk"),
    (Hold(21, 104, "Error from slot1@highmemory3: disk usage exceeded allocated disk"), "disk"),
    (TIME, "time"),
    (Hold(46), "time"),
    (SITE_TIME, "time"),
    (CHTC_TIME, "time"),
    (Hold(21, 0, "Error from slot2@bigdisk1: GPU jobs may run for 7 days"), "time"),
    (Hold(21, 0, "Error from slot2@highmemory1: the machine is being drained"), "other"),
    (Hold(21, 0, "Error from slot2@node: over request_memory"), "memory"),
    (Hold(21, 103, "runtime exceeded maximum (86400 seconds)"), "time"),
    (Hold(26, 0, "Over the Wall Clock allowance"), "time"),
    (Hold(26, 0, "time limit reached"), "time"),
    (MACHINE, "other"),
    (SITE, "other"),
    (TRANSFER, "other"),
    (Hold(12, 28, "No space left on disk"), "other"),
    (Hold(13, 102, "cannot read memory.npz"), "other"),
    (Hold(3, 0, "past my own time limit"), "other"),
    (Hold(0), "other"),
    (HAND, "hand"),
    (Hold(1, 102, "needs more memory"), "hand"),
    (Hold(15), "hand"),
    (Hold(16), "hand"),
]
FAILURES = {
    "memory": ("out_of_memory", "memory"),
    "disk": ("infrastructure", "disk"),
    "time": ("timeout", ""),
    "other": ("infrastructure", ""),
    "hand": ("infrastructure", ""),
}


@pytest.mark.parametrize(("hold", "kind"), KINDS, ids=str)
def test_the_kind_of_a_hold(hold, kind):
    job = Job().start().hold(hold)
    assert job.value("HtsweepLatestHold") == kind
    assert job.release().value("HtsweepLatestHold") == kind
    assert retry_policy.classify_hold(*hold) == FAILURES[kind]


def test_the_scheduler_and_status_agree_on_every_mix_of_code_subcode_and_reason():
    job, reasons = Job(), {"", "MEMORY and DISK", "disk, after 2 hours", *(hold.reason for hold, _ in KINDS)}
    for hold in map(Hold._make, itertools.product([0, 16, *CODE_NAMES], [0, 102, 103, 104], reasons)):
        assert FAILURES[job.hold(hold).value("HtsweepLatestHold")] == retry_policy.classify_hold(*hold), hold


# The holds of a job that asks for 1 GB of each and has a checkpoint, the fate of each, and what it asks for then.
STORIES = {
    "nothing": ([], [], (1, 1)),
    "memory": ([MEMORY], [0], (2, 1)),
    "disk": ([DISK], [0], (1, 2)),
    "disk, a machine's policy twice, memory": ([DISK, MACHINE, MACHINE, MEMORY], [0, 10, 40, 0], (2, 2)),
    "memory and disk in turn": ([MEMORY, DISK] * 3, [0] * 6, (8, 8)),
    "memory under each code": ([MEMORY, CGROUP_MEMORY, SITE_MEMORY], [0, 0, 0], (8, 1)),
    "memory past the ceiling": ([MEMORY] * 4, [0, 0, 0, "removed"], (8, 1)),
    "disk past the ceiling": ([SITE_DISK] * 4, [0, 0, 0, "removed"], (1, 8)),
    "disk after memory's ceiling": ([MEMORY] * 3 + [DISK], [0] * 4, (8, 2)),
    "transfers": ([TRANSFER] * 4, [10, 40, 160, "removed"], (1, 1)),
    "a machine's policy": ([MACHINE] * 4, [10, 40, 160, "removed"], (1, 1)),
    "other holds share the releases": ([MACHINE, TRANSFER, SITE, Hold(3)], [10, 40, 160, "removed"], (1, 1)),
    "growth takes no release": ([MEMORY] * 3 + [MACHINE] * 3, [0, 0, 0, 10, 40, 160], (8, 1)),
    "nor does the site's": ([SITE_MEMORY, SITE_DISK] + [TRANSFER] * 3, [0, 0, 10, 40, 160], (2, 2)),
    "releases take no growth": ([SITE] * 3 + [MEMORY] * 3, [10, 40, 160, 0, 0, 0], (8, 1)),
    "growth restores no release": ([SITE] * 3 + [MEMORY, SITE], [10, 40, 160, 0, "removed"], (2, 1)),
    "time limits": ([TIME, SITE_TIME] * 3, [10] * 6, (1, 1)),
    "time limits take nothing": ([TIME] * 4 + [TRANSFER, MEMORY], [10] * 5 + [0], (2, 1)),
    "nor are they delayed": ([TRANSFER] * 3 + [TIME], [10, 40, 160, 10], (1, 1)),
    "holds by hand take nothing": ([HAND] * 4 + [TRANSFER, DISK], ["stays"] * 4 + [10, 0], (1, 2)),
    "nor do they undo growth": ([MEMORY, HAND, MEMORY], [0, "stays", 0], (4, 1)),
}


@pytest.mark.parametrize("evictions", [0, 2])
@pytest.mark.parametrize("story", STORIES)
def test_a_sequence_of_holds(story, evictions):
    holds, fates, (memory, disk) = STORIES[story]
    job = Job().checkpoint()
    for hold, fate in zip(holds, fates):
        assert job.suffer(hold) == [fate]
        released_with = job.request()
        for _ in range(evictions):
            assert job.start().request() == released_with
            assert job.evict().request() == released_with
    assert job.request() == (memory * GB, disk * GB)


def test_in_any_order_a_request_follows_its_own_holds_alone():
    for holds in itertools.product([MEMORY, DISK, MACHINE, TIME, HAND], repeat=3):
        job = Job().checkpoint()
        for hold in holds:
            job.start().hold(hold).release()
        assert job.request() == (GB * 2 ** holds.count(MEMORY), GB * 2 ** holds.count(DISK)), holds
        assert job.value("HtsweepOtherHolds") == holds.count(MACHINE), holds


@pytest.mark.parametrize(
    ("hold", "options", "sizes"),
    [
        (MEMORY, {"memory": 1000}, [1000, 2000, 4000, 8000]),
        (MEMORY, {"max_memory": "3GB"}, [GB, 2 * GB, 3 * GB]),
        (MEMORY, {"max_memory": "32GB"}, [GB, 2 * GB, 4 * GB, 8 * GB, 16 * GB, 32 * GB]),
        (MEMORY, {"max_memory": "1GB"}, [GB]),
        (MEMORY, {"max_memory": "512MB"}, [GB]),
        (MEMORY, {"max_disk": "1GB", "releases": 0}, [GB, 2 * GB, 4 * GB, 8 * GB]),
        (MEMORY, {"memory": 50}, [50, 256, 400]),
        (MEMORY, {"memory": 50, "max_memory": "128MB"}, [50]),
        (DISK, {"max_disk": "3GB"}, [GB, 2 * GB, 3 * GB]),
        (DISK, {"max_disk": "512MB"}, [GB]),
        (DISK, {"disk": 0.5}, [0.5, 2, 4]),
        (DISK, {"max_memory": "1GB", "disk": 20}, [20, 40, 80, 160]),
    ],
)
def test_growth_ends_at_the_ceiling(hold, options, sizes):
    job, which = Job(**options), [MEMORY, DISK].index(hold)
    for size in sizes:
        assert job.request()[which] == size
        assert job.suffer(hold) == ["removed" if size == sizes[-1] else 0]


def test_a_ceiling_below_the_request_never_shrinks_it():
    assert Job(max_memory="512MB").start().hold(MEMORY).release().request() == (GB, GB)


@pytest.mark.parametrize(
    ("hold", "slot", "fate"),
    [
        (MEMORY, {"MemoryProvisioned": 8 * GB - 1}, 0),
        (MEMORY, {"MemoryProvisioned": 8 * GB}, "removed"),
        (CGROUP_MEMORY, {"MemoryProvisioned": 8 * GB}, "removed"),
        (SITE_MEMORY, {"MemoryProvisioned": 8 * GB}, 0),
        (MEMORY, {"DiskProvisioned": 8 * GB * 1024}, 0),
        (DISK, {"DiskProvisioned": 8 * GB * 1024}, "removed"),
        (CGROUP_MEMORY, {"MemoryProvisioned": classad2.Value.Undefined}, 0),
    ],
)
def test_a_job_that_outgrew_a_slot_as_large_as_its_ceiling_is_given_up(hold, slot, fate):
    assert Job().start(**slot).hold(hold).fate() == fate


def test_a_generous_slot_does_not_become_the_request():
    job = Job().start(MemoryProvisioned=6 * GB, DiskProvisioned=6 * GB * 1024)
    assert job.hold(DISK).release().request() == (GB, 2 * GB)


@pytest.mark.parametrize(
    ("options", "fates"),
    [
        ({"releases": 0}, ["removed"]),
        ({"releases": 1, "release_delay": 0}, [0, "removed"]),
        ({"releases": 4, "release_delay": "1m"}, [60, 240, 960, 3840, "removed"]),
    ],
)
def test_releases_and_their_delays_follow_the_settings(options, fates):
    assert Job(**options).suffer(*[TRANSFER] * len(fates)) == fates


@pytest.mark.parametrize("hold", [TIME, SITE_TIME, CHTC_TIME, Hold(46)])
def test_a_time_limit_is_final_without_a_checkpoint(hold):
    assert Job().suffer(hold) == ["removed"]
    assert Job(releases=0, release_delay=7).checkpoint().suffer(hold) == [7]


def test_a_time_limit_is_final_if_the_attempt_added_no_checkpoint():
    job = Job().checkpoint()
    assert job.suffer(CHTC_TIME) == [10]
    job.saves = False
    assert job.suffer(CHTC_TIME) == ["removed"]


def test_a_reconnection_is_no_start():
    job = Job(max_starts=1).start()
    job.add("NumShadowStarts")
    assert not job.says("periodic_remove")


@pytest.mark.parametrize("hold", [HAND, Hold(15), Hold(16)])
def test_a_hold_by_hand_stays_even_when_every_bound_is_reached(hold):
    job = Job(releases=0, max_starts=1, max_memory="1GB")
    assert job.start().hold(hold).fate() == "stays"


def test_being_submitted_on_hold_takes_no_release():
    job = Job().hold(Hold(15)).release()
    assert job.hold(SITE).fate() == 10


@pytest.mark.parametrize(
    ("first", "second", "fate", "sizes", "next_delay"),
    [
        (MEMORY, HAND, "stays", (2, 1), 10),
        (DISK, HAND, "stays", (1, 2), 10),
        (TRANSFER, HAND, "stays", (1, 1), 40),
        (MEMORY, SITE_MEMORY, 0, (2, 1), 10),
        (TRANSFER, SITE, 40, (1, 1), 40),
        (MEMORY, SITE, 40, (1, 1), 40),  # the limit that docs/failures.md names
    ],
)
def test_a_second_hold_before_the_next_start(first, second, fate, sizes, next_delay):
    job = Job().start().hold(first).release()
    assert job.hold(second).fate() == fate
    assert job.release().start().evict().request() == (sizes[0] * GB, sizes[1] * GB)
    assert job.suffer(TRANSFER) == [next_delay]


@pytest.mark.parametrize(
    ("hold", "used", "memory"),
    [(SITE_MEMORY, 1.5, 2), (SITE_MEMORY, 5, 5), (SITE_MEMORY, 20, 8), (CGROUP_MEMORY, 5, 2)],
)
def test_after_a_sites_hold_the_request_covers_what_the_job_used(hold, used, memory):
    job = Job().start()
    job.ad["MemoryUsage"] = int(used * GB)
    assert job.hold(hold).request() == job.release().request() == (memory * GB, GB)


def test_a_holds_reason_outranks_what_the_job_used():
    job = Job().start()
    job.ad["MemoryUsage"] = 2 * GB
    assert job.hold(TRANSFER).release().request() == (GB, GB)


def test_a_job_that_just_filled_its_slot_does_not_grow_for_a_hold_by_hand():
    job = Job().start()
    job.ad.update({"MemoryUsage": GB, "DiskUsage": GB * 1024})
    assert job.hold(TRANSFER).release().hold(HAND).release().request() == (GB, GB)


@pytest.mark.parametrize(
    ("holds", "releases"),
    [([SITE], 3), ([SITE_MEMORY], 4), ([SITE_DISK], 4), ([SITE_TIME], 4), ([SITE_MEMORY, SITE, SITE_DISK], 4)],
)
def test_a_site_that_holds_a_job_before_it_can_start_does_not_loop(holds, releases):
    job, turns = Job(), itertools.cycle(holds)
    job.ad["CheckpointNumber"] = 0
    for _ in range(releases):
        assert job.hold(next(turns)).fate() not in ("removed", "stays")
        job.release()
    assert job.hold(next(turns)).fate() == "removed"


def test_max_starts_lets_the_last_start_run_and_no_later_one():
    job = Job(max_starts=2)
    assert not job.says("periodic_remove")
    assert not job.start().evict().says("periodic_remove")
    assert not job.start().says("periodic_remove")
    assert job.evict().says("periodic_remove")
    assert job.start().says("periodic_remove")


def test_only_starts_without_a_new_checkpoint_use_up_max_starts():
    job = Job(max_starts=2)
    for _ in range(60):
        job.saves = False
        assert not job.start().evict().says("periodic_remove")
        assert not job.checkpoint().start().says("periodic_remove")
        assert not job.vacate(*CHECKPOINTED).says("periodic_remove")
    job.saves = False
    assert [job.start().evict().says("periodic_remove") for _ in range(2)] == [False, True]


def test_checkpoints_beyond_what_the_worker_allows_earn_no_start():
    assert Job(max_starts=2, max_checkpoints=4).checkpoint().suffer(*[TIME] * 6) == [10] * 5 + ["removed"]
    job = Job(max_starts=2, max_checkpoints=4).checkpoint()
    assert [job.start().evict().says("periodic_remove") for _ in range(7)] == [False] * 6 + [True]


@pytest.mark.parametrize("error", [BAD_IMAGE, (12, "TransferOutputError", 9000), OLD_ERROR], ids=str)
def test_evictions_for_an_error_are_spaced_out_moved_and_bounded(error):
    job = Job()
    job.ad["MachineAttrMachine0"] = "a"
    for pause in (10, 40, 160):
        assert not job.start().vacate(*error).says("periodic_remove")
        evicted = job.ad["LastVacateTime"] - NOW
        assert [matches(job, "b", evicted + after) for after in (pause - 1, pause)] == [False, True]
        assert [matches(job, "a", evicted + after) for after in (3600, 3601)] == [False, True]
    assert job.start().vacate(*error).says("periodic_remove")
    assert not matches(job, "b", 10**6)


@pytest.mark.parametrize(
    ("error", "other"),
    [
        (BAD_IMAGE, lambda job: job.start().vacate(1019, "StartdPreemptingClaimUserPrio")),
        (BAD_IMAGE, lambda job: job.start().vacate(13, "TransferInputError").hold(TRANSFER).release()),
        (BAD_IMAGE, lambda job: job.checkpoint().start().vacate(*BAD_IMAGE)),
        (OLD_ERROR, lambda job: job.start().vacate(1010, ran=600)),
    ],
    ids=["preempted", "held", "a checkpoint came first", "preempted on 23.9"],
)
def test_only_errors_in_a_row_end_a_job(error, other):
    job = Job(machine_retries=1)
    for _ in range(3):
        assert not job.start().vacate(*error).says("periodic_remove")
        other(job).saves = False
        assert not job.says("periodic_remove") and matches(job, "a", after=0)


def test_quick_preemptions_are_no_errors_where_reasons_are_not_counted():
    job = Job(machine_retries=1)
    assert not any(job.start().vacate(1010).says("periodic_remove") for _ in range(5))


def test_a_job_that_once_failed_may_return_to_the_machine_of_its_checkpoint():
    job = Job()
    job.run(SIGILL)
    job.checkpoint().start().vacate(*CHECKPOINTED)
    job.ad.update({"MachineAttrMachine0": "good", "MachineAttrMachine1": "bad"})
    job.ad["JobCurrentStartTransferOutputDate"] = NOW
    assert matches(job, "good", after=0) and not matches(job, "bad", after=0)


@pytest.mark.parametrize("hold", [MEMORY, TRANSFER, TIME])
def test_a_job_that_is_no_longer_held_is_left_alone(hold):
    job = Job(releases=1).start().hold(hold).release()
    for _ in ("waiting", "running"):
        assert not job.says("periodic_release", after=10**6)
        assert not job.says("periodic_remove")
        job.start()


SIGILL, SIGBUS = 132, 135


@pytest.mark.parametrize(
    ("options", "code", "attempts"),
    [
        ({"retries": 5}, 0, 1),
        ({"retries": 5}, EXIT_GIVE_UP, 1),
        ({}, 1, 1),
        ({}, 137, 1),
        ({"retries": 2}, 3, 3),
        ({}, EXIT_TRY_ELSEWHERE, 4),
        ({}, SIGILL, 4),
        ({}, SIGBUS, 4),
        ({}, None, 4),
        ({"retries": 5, "machine_retries": 0}, SIGILL, 1),
        ({"retries": 5, "machine_retries": 1}, None, 2),
    ],
)
def test_how_often_a_job_that_always_ends_alike_is_run(options, code, attempts):
    job = Job(**options)
    assert [job.run(code) for _ in range(attempts)] == [False] * (attempts - 1) + [True]


@pytest.mark.parametrize(
    "codes",
    [
        [SIGILL, 1, 1],
        [SIGILL, None, 1, 1],
        [1, SIGILL, SIGILL, SIGILL],
        [1, None, None, 1],
        [None, 1, SIGBUS, SIGBUS],
        [SIGILL, SIGILL, SIGILL],
    ],
    ids=str,
)
def test_crashes_and_machine_failures_each_use_their_own_repeats(codes):
    job, left = Job(retries=1, machine_retries=2), []
    for code in codes:
        left.append(job.run(code))
        job.start().evict()  # which must not count that exit again
    assert left == [False] * (len(codes) - 1) + [True]


def test_machine_failures_end_even_if_the_queue_never_learns_of_them():
    job, left = Job(retries=1, machine_retries=2), []
    for _ in range(4):
        left.append(job.run(SIGILL))
        del job.ad["ExitCode"]
    assert left == [False, False, False, True]


def test_holds_take_no_retry_and_a_retry_keeps_the_growth():
    job = Job(retries=1)
    job.suffer(MEMORY, TRANSFER)
    assert not job.run(1)
    assert job.request() == (2 * GB, GB)


def test_a_packed_job_is_not_repeated_for_the_retries_that_its_worker_makes():
    job = Job(retries=3)
    job.keys = retry_policy.submit_keys(job.settings, retries=0)
    assert job.run(1)


@pytest.mark.parametrize(
    ("options", "tried", "machine", "after", "allowed"),
    [
        ({}, [], "a", 0, True),
        ({}, ["a"], "a", 0, False),
        ({}, ["a"], "b", 0, True),
        ({}, ["a", "b", "c"], "a", 0, False),
        ({}, ["a", "b", "c"], "c", 0, False),
        ({}, ["access"], "access", 0, True),
        ({}, ["a"], "a", 3600, False),
        ({}, ["a"], "a", 3601, True),
        ({"avoid_machine": "1m"}, ["a"], "a", 61, True),
        ({"machine_retries": 0}, ["a"], "a", 0, False),
        ({"machine_retries": 1}, ["a", "b"], "a", 0, True),
        ({"machine_retries": 1, "retries": 1}, ["a", "b"], "a", 0, False),
        ({"retries": 9}, [*"abcde"], "a", 0, False),
        ({"retries": 9}, [*"abcdef"], "a", 0, True),
    ],
)
def test_a_repeat_avoids_the_machines_that_it_has_tried(options, tried, machine, after, allowed):
    job = Job(**options)
    remembered = tried[::-1][: int(job.keys["job_machine_attrs_history_length"])]
    job.ad.update({f"MachineAttr{job.keys['job_machine_attrs']}{age}": name for age, name in enumerate(remembered)})
    job.ad.update({"NumJobCompletions": len(tried), "JobCurrentStartTransferOutputDate": NOW})
    assert matches(job, machine, after) == allowed


def test_a_machine_is_not_avoided_for_a_hold_or_an_eviction():
    job = Job()
    job.ad.update({"MachineAttrMachine0": "a", "JobCurrentStartTransferOutputDate": NOW})
    assert matches(job, "a", after=0)


def matches(job, machine, after):
    requirements = retry_policy.avoid_failed_machines(job.settings, "access").replace("time()", str(NOW + after))
    job.ad["Requirements"] = classad2.ExprTree(requirements)
    slot = classad2.ClassAd({"Machine": machine, "Requirements": True})
    return job.ad.symmetricMatch(slot)

"""HTCondor event logs that were recorded on a real pool, and functions that replay them."""

import re

from conftest import REPOSITORY

from htsweep.backends.condor.event_log import EventLog

LOGS = REPOSITORY / "tests/data/event-logs"
NODE = "node.example.org"
SUBMIT, EXECUTE, EVICTED, TERMINATED, GENERIC, ABORTED, HELD, RELEASED = 0, 1, 4, 5, 8, 9, 12, 13


def batch_log(lab):
    """Return the event log of a sweep's first batch."""
    return (lab.results() / "records/batch_1/events.log").read_text()


def events(name):
    """Return the text of each event of a recorded log."""
    return re.findall(r".*?^\.\.\.\n", (LOGS / f"{name}.log").read_text(), re.S | re.M)


def first_events(name, *kinds):
    """Return a log's first event of each kind, in an order that a real pool cannot be made to produce."""
    return [next(event for event in events(name) if int(event[:3]) == kind) for kind in kinds]


def up_to(name, kind):
    """Return the events of a log, up to and including the first of this kind."""
    recorded = events(name)
    return recorded[: recorded.index(*first_events(name, kind)) + 1]


def replay(folder, texts):
    log = EventLog(folder / "events.log")
    log.path.write_text("".join(texts))
    log.read_new_events()
    return log


def normalized(job):
    """Return a job's state without the parts that differ between recordings."""
    return job._replace(since=0.0, detail=re.sub(r"slot[\d_]+@", "", re.sub(r"\S+\.sif", "IMAGE", job.detail)))


NO_MEMORY = f"out of memory: Error from {NODE}: memory usage exceeded request_memory"
NO_DISK = f"out of disk: Error from {NODE}: disk usage exceeded allocated disk"
REMOVED = "removed via condor_rm (by user user)"

"""Slurm's reasons for not starting a job, in plain words. The names are those of its job_state_reason.c."""

from __future__ import annotations

import re

_RESUBMIT = "cancel them, and see `htsweep doctor`"
# A job with one of these waits for its turn, as it should.
_ORDINARY_PATTERN = (
    r"(None|Priority|Resources|Dependency|BeginTime|JobArrayTaskLimit|Prolog|Cleaning|SchedDefer|FedJobLock|)$"
    r"|Nodes required for job are"
)
# The first pattern that matches gives the cause and the next step. No next step is needed where waiting is enough.
_EXPLANATIONS = {
    r"RunMin": ("the running jobs have booked all the time that the site allows at once", ""),
    r"Grp.*(Minutes|Wall)|UsageThreshold": (
        "the allocation is used up, or has too little left for their time limit",
        "ask for more, or cancel them and choose another `slurm.account`",
    ),
    r"PartitionTimeLimit|MaxWall": (
        "they ask for more time than the site allows",
        "cancel them, and lower `slurm.time`",
    ),
    r"^QOSMin": ("they ask for less than their QoS demands, such as a GPU", _RESUBMIT),
    r"PerJob|PerNode|MaxMemPerLimit|PartitionNodeLimit": ("they ask for more than one job may have", _RESUBMIT),
    r"PartitionConfig|BadConstraints": ("no node of their partition can give what they ask for", _RESUBMIT),
    r"Invalid|NotAllowed|not permitted|ReservationDeleted": (
        "their account, QoS or reservation may not be used there",
        _RESUBMIT,
    ),
    r"NeverSatisfied": ("they wait for a job that can no longer end as required", _RESUBMIT),
    r"Jobs?(Per|Limit)": ("as many jobs are running as the site allows at once", ""),
    r"Grp|PerUser|PerAccount|ResourceLimit|AccountingPolicy": (
        "they would exceed what you or your group may use at once",
        "",
    ),
    r"[Mm]aintenance": ("their time limit reaches into a maintenance", "wait, or cancel them and lower `slurm.time`"),
    r"ReqNodeNotAvail|NodeDown": ("the nodes that they need are down or reserved", ""),
    r"Partition(Down|Inactive)": (
        "their partition is closed",
        "wait, or cancel them and name another `slurm.partition`",
    ),
    r"Reservation": ("their reservation has not begun", ""),
    r"Licenses": ("the licences that they need are in use", ""),
}


def explain(reason: str) -> tuple[str, str] | None:
    """Return why jobs with this reason do not start, and what the user can do; or None if they just wait their turn."""
    if re.match(_ORDINARY_PATTERN, reason):
        return None
    for pattern, (cause, next_step) in _EXPLANATIONS.items():
        if re.search(pattern, reason):
            return f"{cause} ({reason})", next_step
    return f"Slurm gives the reason {reason}", "`man squeue` explains it"

"""Recovery, as ClassAd expressions that the scheduler evaluates while nobody is logged in.

Each kind of trouble needs a count of its own, but HTCondor counts holds by code, and one code serves for memory, disk
and whatever else a machine objects to. So a job keeps its own accounts. At every start the scheduler evaluates
`X = "$$([expression])"` and stores the result in the job as `MATCH_EXP_X`. Each request and count is what was stored
at the last start, changed by the hold or exit since then, if there was one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from htsweep.config.settings import GROWTH_CEILING, Recovery, Settings
from htsweep.values import Failure
from htsweep.worker import EXIT_GIVE_UP, MACHINE_FAULTS

IDLE, RUNNING, HELD = 1, 2, 5  # values of JobStatus
MACHINES_REMEMBERED = 5  # at most

# Hold codes
BY_HAND = (1, 15, 16)  # condor_hold, submitted on hold, spooling
BY_MACHINE = (21, 34)  # its policy, a resource limit
BY_SITE = 26  # the access point's policy
BY_POLICY = (*BY_MACHINE, BY_SITE)
TIME_LIMIT = (46, 47)


class Rule(NamedTuple):
    """A hold is of this kind if it has one of the codes, and the subcode and the words where they are given."""

    kind: str
    codes: tuple[int, ...]
    subcode: int | None = None
    words: str = ""  # a regular expression, which Python and PCRE must read alike

    @property
    def pattern(self) -> str:
        """The words, but not in the name of a slot, such as slot1@highmemory3."""
        return f"(^| )[^ @]*({self.words})" if self.words else ""

    def fits(self, code: int, subcode: int, reason: str) -> bool:
        return code in self.codes and self.subcode in (None, subcode) and bool(re.search(self.pattern, reason, re.I))

    def expression(self, code: str, subcode: str, reason: str) -> str:
        """`fits`, for the attributes of these names."""
        conditions = [_among(code, self.codes)]
        if self.subcode is not None:
            conditions.append(f"{subcode} =?= {self.subcode}")
        if self.words:
            conditions.append(f'regexp("{self.pattern}", {reason} ?: "", "i")')
        return _all(*conditions)


# The first rule that fits decides, and a hold that fits none is "other". Older pools give no subcode, only words.
RULES = (
    Rule("hand", BY_HAND),
    Rule("memory", BY_POLICY, subcode=102),
    Rule("disk", BY_POLICY, subcode=104),
    Rule("memory", BY_POLICY, words="memory"),
    Rule("disk", BY_POLICY, words="disk"),
    Rule("time", TIME_LIMIT),
    Rule(
        "time", BY_POLICY, words="time limit|run ?time|wall ?(clock|time)|[0-9] ?(hours|hrs|days)|failed to complete in"
    ),
)


class Resource(NamedTuple):
    name: str  # as it is spelled in attributes
    kind: str  # of the holds that are for it
    per_gb: int  # HTCondor's units in a GB
    smallest_slot: int  # machines round a request up to this, so doubling less would gain nothing


MEMORY = Resource("Memory", "memory", per_gb=1024, smallest_slot=128)
DISK = Resource("Disk", "disk", per_gb=1024**2, smallest_slot=1024)


def hold_kind(code: int, subcode: int, reason: str) -> tuple[Failure, str]:
    """The failure that a hold stands for once the policy gives up, and the resource at fault if there is one."""
    kind = next((rule.kind for rule in RULES if rule.fits(code, subcode, reason)), "other")
    if kind == "memory":
        return "out_of_memory", "memory"
    if kind == "disk":
        return "infrastructure", "disk"
    if kind == "time":
        return "timeout", ""
    return "infrastructure", ""


def expressions(settings: Settings, *, retries: int) -> dict[str, str]:
    """The submit keys of the policy."""
    recovery = settings.recovery
    return {
        **_holds(),
        # `retry_request_memory` would be plainer, but older schedulers accept it and do nothing.
        **_request(MEMORY, recovery.max_memory),
        **_request(DISK, recovery.max_disk),
        **_after_a_hold(recovery),
        **_after_an_exit(recovery, retries),
        "job_machine_attrs": "Machine",
        "job_machine_attrs_history_length": str(_history(settings)),
    }


def avoidance(settings: Settings, access_point: str) -> str:
    """After a failure, stay away from the machines tried so far, for a time, in case nothing else matches.

    The access point is exempt: where it runs jobs at all, it is usually the only machine.
    """
    untried = _all(*(f"TARGET.Machine =!= MachineAttrMachine{n}" for n in range(_history(settings))))
    waited = f"time() - (JobCurrentStartTransferOutputDate ?: 0) > {settings.recovery.avoid_machine:g}"
    return _any("NumJobCompletions == 0", untried, f'TARGET.Machine =?= "{access_point}"', waited)


def _history(settings: Settings) -> int:
    repeats = max(settings.recovery.machine_retries + settings.retries, 1)
    return min(repeats, MACHINES_REMEMBERED)


def _kept(name: str, expression: str) -> dict[str, str]:
    """An attribute whose value is stored at every start."""
    return {f"My.{name}": expression, f"My.{name}AtStart": f'"$$([{name}])"'}


def _at_last_start(name: str, at_first: str = "0") -> str:
    return f"int(MATCH_EXP_{name}AtStart ?: {at_first})"


def _at_this_start(name: str) -> str:
    """A job that runs or exits is judged on a copy that was made for this start. There the macro holds the value."""
    return f"int({name}AtStart)"


def _holds() -> dict[str, str]:
    """The kind of the latest hold, and of the one that is new since the last start.

    A start answers for one hold at most: HTCondor counts a policy's hold again and again until the job has stopped.
    """
    by_hand = "(NumHoldsByReason.UserRequest ?: 0) + (NumHoldsByReason.SubmittedOnHold ?: 0)"
    present = _kind("HoldReasonCode", "HoldReasonSubCode", "HoldReason")
    released = _kind("LastHoldReasonCode", "LastHoldReasonSubCode", "LastHoldReason")
    new = _first_of(
        ("HtsweepHoldsSinceStart == 0", '"none"'),
        ('HtsweepLatestHold != "hand"', "HtsweepLatestHold"),
        # A hold by hand of the waiting job has overwritten the reason. What the job used is the only evidence left.
        ("(MemoryUsage > MemoryProvisioned) =?= true", '"memory"'),
        ("(DiskUsage > DiskProvisioned) =?= true", '"disk"'),
        otherwise='"other"',
    )
    return {
        **_kept("HtsweepHolds", f"(NumHolds ?: 0) - ({by_hand})"),
        "My.HtsweepHoldsSinceStart": f"HtsweepHolds - {_at_last_start('HtsweepHolds')}",
        "My.HtsweepLatestHold": _first_of(("HoldReasonCode is undefined", released), otherwise=present),
        "My.HtsweepNewHold": new,
    }


def _kind(code: str, subcode: str, reason: str) -> str:
    cases = [(rule.expression(code, subcode, reason), f'"{rule.kind}"') for rule in RULES]
    return _first_of(*cases, otherwise='"other"')


def _request(resource: Resource, ceiling_gb: float) -> dict[str, str]:
    """The request, doubled for a hold of its own, and whether the ceiling is above what proved too little."""
    name = resource.name
    asked, wanted = f"Htsweep{name}", f"Htsweep{name}Wanted"
    ceiling = _max(asked, math.ceil(ceiling_gb * resource.per_gb)) if ceiling_gb else f"{asked} * {GROWTH_CEILING}"
    before = _at_last_start(wanted, at_first=asked)
    too_little = _max(before, resource.smallest_slot)
    # A site may hold even a waiting job for as long as its request is below what it last used.
    used = f"ifThenElse((HoldReasonCode ?: LastHoldReasonCode) == {BY_SITE}, {name}Usage ?: 0, 0)"
    grown = _min(_max(f"2 * {too_little}", used), ceiling)
    # A machine holds a job for outgrowing its slot, which may be larger than the request.
    slot = f"ifThenElse({_among('HoldReasonCode', BY_MACHINE)}, {name}Provisioned ?: 0, 0)"
    return {
        **_kept(wanted, f'ifThenElse(HtsweepNewHold == "{resource.kind}", int({grown}), {before})'),
        f"My.Htsweep{name}CanGrow": f"{_max(too_little, slot)} < {ceiling}",
        f"request_{resource.kind}": wanted,
    }


def _after_a_hold(recovery: Recovery) -> dict[str, str]:
    # Neither the stored counts nor `max_starts` bound a job that is held again and again before it can start.
    in_a_row = f"ifThenElse(JobStatus == {HELD} && LastJobStatus =?= {IDLE}, HtsweepHoldsSinceStart, 1)"
    others = f"""{_at_last_start("HtsweepOtherHolds")} + ifThenElse(HtsweepNewHold == "other", {in_a_row}, 0)"""
    recoverable = _first_of(
        (f"{in_a_row} > {recovery.releases + 1}", "false"),
        ('HtsweepLatestHold == "memory"', "HtsweepMemoryCanGrow"),
        ('HtsweepLatestHold == "disk"', "HtsweepDiskCanGrow"),
        # A job that ran out of time is worth another go only if it has left a new checkpoint to go on from.
        ('HtsweepLatestHold == "time"', f"HtsweepCheckpoints > {_at_last_start('HtsweepCheckpoints')}"),
        otherwise=f"HtsweepOtherHolds <= {recovery.releases}",
    )
    delay = _first_of(
        ('HtsweepLatestHold == "other"', f"{recovery.release_delay:g} * pow(4.0, HtsweepOtherHolds - 1)"),
        ('HtsweepLatestHold == "time"', f"{recovery.release_delay:g}"),
        otherwise="0",
    )
    held = f'JobStatus == {HELD} && HtsweepLatestHold != "hand"'
    return {
        **_kept("HtsweepOtherHolds", others),
        **_kept("HtsweepCheckpoints", "(CheckpointNumber ?: -1) + 1"),
        # NumShadowStarts counts reconnections too, and not the same ones in every version.
        **_kept("HtsweepStarts", f"{_at_last_start('HtsweepStarts')} + 1"),
        "My.HtsweepRecoverable": f"({recoverable}) =?= true",
        "periodic_release": _all(held, "HtsweepRecoverable", f"time() - EnteredCurrentStatus >= {delay}"),
        # A job left on hold counts as idle, and would keep the rest of its batch from being materialized.
        "periodic_remove": _any(_all(held, "!HtsweepRecoverable"), _started_too_often(recovery.max_starts)),
    }


def _started_too_often(max_starts: int) -> str:
    """The scheduler looks only now and then, so a job that is matched again at once may never be seen waiting."""
    waits = _all(f"JobStatus == {IDLE}", f"{_at_last_start('HtsweepStarts')} >= {max_starts}")
    slipped_through = _all(f"JobStatus == {RUNNING}", f"({_at_this_start('HtsweepStarts')} > {max_starts}) =?= true")
    return _any(waits, slipped_through)


def _after_an_exit(recovery: Recovery, retries: int) -> dict[str, str]:
    new_fault = _all(f"NumJobCompletions > {_at_last_start('HtsweepExits')}", "HtsweepMachineFault")
    earlier_faults = _at_this_start("HtsweepFaults")
    # The sum ends the repeats even on a pool whose queue does not learn how an attempt ended.
    after_a_fault = _any(
        f"{earlier_faults} >= {recovery.machine_retries}", f"NumJobCompletions > {recovery.machine_retries + retries}"
    )
    otherwise = _any(_among("ExitCode", (0, EXIT_GIVE_UP)), f"NumJobCompletions - {earlier_faults} > {retries}")
    return {
        "My.NumJobCompletions": "0",
        "My.HtsweepMachineFault": _any("ExitBySignal =?= true", _among("ExitCode", MACHINE_FAULTS)),
        **_kept("HtsweepExits", "NumJobCompletions"),
        **_kept("HtsweepFaults", f"{_at_last_start('HtsweepFaults')} + ifThenElse({new_fault}, 1, 0)"),
        "on_exit_remove": f"ifThenElse(HtsweepMachineFault, {after_a_fault}, {otherwise})",
    }


def _first_of(*cases: tuple[str, str], otherwise: str) -> str:
    """The value of the first case whose condition holds."""
    expression = otherwise
    for condition, value in reversed(cases):
        expression = f"ifThenElse({condition}, {value}, {expression})"
    return expression


def _all(*conditions: str) -> str:
    return "(" + " && ".join(conditions) + ")"


def _any(*conditions: str) -> str:
    return "(" + " || ".join(conditions) + ")"


def _among(attribute: str, values: Collection[int]) -> str:
    listed = ", ".join(map(str, sorted(values)))
    return f"member({attribute} ?: -1, {{{listed}}})"


def _max(one: str, other: str | int) -> str:
    return f"max({{{one}, {other}}})"


def _min(one: str, other: str) -> str:
    return f"min({{{one}, {other}}})"

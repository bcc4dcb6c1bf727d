"""The retry policy, as ClassAd expressions that the scheduler evaluates while the user is logged out.

Each kind of failure needs its own count. HTCondor counts holds by code, but one code covers memory, disk and
anything else that a machine rejects, so a job keeps its own counts. At every start the scheduler evaluates
`X = "$$([expression])"` and stores the result in the job as `MATCH_EXP_X`. Each request and count is the value
stored at the last start, updated for any hold or exit since then.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from htsweep.config.settings import GROWTH_CEILING, RecoverySettings, Settings
from htsweep.model.values import Failure
from htsweep.worker import EXIT_GIVE_UP, MACHINE_ERROR_EXITS

IDLE, RUNNING, HELD = 1, 2, 5  # values of JobStatus
MACHINES_REMEMBERED = 5  # at most

# Hold codes
BY_USER = (1, 15, 16)  # condor_hold, submitted on hold, spooling
BY_MACHINE = (21, 34)  # the machine's policy, a resource limit
BY_SITE = 26  # the access point's policy
BY_POLICY = (*BY_MACHINE, BY_SITE)
TIME_LIMIT = (46, 47)
BAD_CONTAINER = (35, 45)  # the image is invalid, or failed the test before the job's start

# Eviction codes, which extend the hold codes
AFTER_CHECKPOINT = 1025  # since 25.10, a job whose claim is old leaves its machine after a checkpoint
# The errors for which HTCondor may evict a job and not hold it, as they are named in NumVacatesByReason
EVICTION_ERRORS = {
    6: "FailedToCreateProcess",
    12: "TransferOutputError",
    13: "TransferInputError",
    19: "HookPrepareJobFailure",
    35: "InvalidDockerImage",
    45: "SingularityTestFailed",
    48: "HookShadowPrepareJobFailure",
    1002: "ShadowException",
    1007: "StarterError",
    1021: "ContainerError",
    1024: "ScratchDirError",
}
_HARDLY_RAN = 30  # seconds
_TIME_KEYWORDS = "time limit|run ?time|wall ?(clock|time)|[0-9] ?(hours|hrs|days)|failed to complete in"


class HoldRule(NamedTuple):
    """A rule that classifies a hold. It matches any of the codes, and also the subcode and keywords if they are set."""

    kind: str
    codes: tuple[int, ...]
    subcode: int | None = None
    keywords: str = ""  # a regular expression that must mean the same in Python and PCRE

    @property
    def pattern(self) -> str:
        """A pattern that finds the keywords anywhere but in a slot's name, such as slot1@highmemory3."""
        return f"(^| )[^ @]*({self.keywords})" if self.keywords else ""

    def matches(self, code: int, subcode: int, reason: str) -> bool:
        return code in self.codes and self.subcode in (None, subcode) and bool(re.search(self.pattern, reason, re.I))

    def expression(self, code: str, subcode: str, reason: str) -> str:
        """Return the test of `matches` as a ClassAd expression. The arguments are attribute names."""
        conditions = [_among(code, self.codes)]
        if self.subcode is not None:
            conditions.append(f"{subcode} =?= {self.subcode}")
        if self.keywords:
            conditions.append(f'regexp("{self.pattern}", {reason} ?: "", "i")')
        return _all(*conditions)


# The first matching rule decides; any other hold is "other". Older pools give no subcode, only a reason text.
HOLD_RULES = (
    HoldRule("hand", BY_USER),
    HoldRule("memory", BY_POLICY, subcode=102),
    HoldRule("disk", BY_POLICY, subcode=104),
    HoldRule("memory", BY_POLICY, keywords="memory"),
    HoldRule("disk", BY_POLICY, keywords="disk"),
    HoldRule("time", TIME_LIMIT),
    HoldRule("time", BY_POLICY, keywords=_TIME_KEYWORDS),
)


class GrowableResource(NamedTuple):
    """A resource whose request is doubled after a hold."""

    name: str  # as it is spelled in attributes
    hold_kind: str  # the kind of hold that means it ran out
    per_gb: int  # HTCondor's units in a GB
    smallest_slot: int  # machines round requests up to this, so doubling starts from here


MEMORY = GrowableResource("Memory", "memory", per_gb=1024, smallest_slot=128)
DISK = GrowableResource("Disk", "disk", per_gb=1024**2, smallest_slot=1024)


def classify_hold(code: int, subcode: int, reason: str) -> tuple[Failure, str]:
    """Return the failure to report if the policy gives up after this hold, and the resource that ran out, if any."""
    kind = next((rule.kind for rule in HOLD_RULES if rule.matches(code, subcode, reason)), "other")
    if kind == "memory":
        return "out_of_memory", "memory"
    if kind == "disk":
        return "infrastructure", "disk"
    if kind == "time":
        return "timeout", ""
    return classify_error(code, reason), ""


def classify_error(code: int, reason: str) -> Failure:
    """Return the failure to report for an error that kept a job from running. Older versions give no code."""
    return "setup" if code in BAD_CONTAINER or "Singularity test failed" in reason else "infrastructure"


def submit_keys(settings: Settings, *, retries: int) -> dict[str, str]:
    recovery = settings.recovery
    return {
        **_hold_keys(),
        # `retry_request_memory` would be simpler, but older schedulers silently ignore it.
        **_request_keys(MEMORY, recovery.max_memory),
        **_request_keys(DISK, recovery.max_disk),
        **_start_keys(settings),
        **_release_keys(recovery),
        **_exit_keys(recovery, retries),
        "job_machine_attrs": "Machine",
        "job_machine_attrs_history_length": str(_history_length(settings)),
    }


def avoid_failed_machines(settings: Settings, access_point: str) -> str:
    """Return a requirement that keeps a job off the machines that it has tried, after it failed or met an error.

    It expires, in case no other machine matches. The access point is exempt: if it runs jobs at all, it is usually
    the only machine. After an error the job also pauses, as it does after a hold, since a server may be down briefly.
    """
    recovery = settings.recovery
    untried = _all(*(f"TARGET.Machine =!= MachineAttrMachine{n}" for n in range(_history_length(settings))))
    since_exit, since_error = "time() - (JobCurrentStartTransferOutputDate ?: 0)", "time() - (LastVacateTime ?: 0)"
    expired = _all(
        _any("NumJobCompletions == 0", f"{since_exit} > {recovery.avoid_machine:g}"),
        _any("HtsweepErrorsInARow == 0", f"{since_error} > {recovery.avoid_machine:g}"),
    )
    has_just_worked = f"VacateReasonCode =?= {AFTER_CHECKPOINT} && TARGET.Machine =?= MachineAttrMachine0"
    paused = f"{since_error} >= {recovery.release_delay:g} * pow(4.0, HtsweepErrorsInARow - 1)"
    may_start = _any("HtsweepErrorsInARow == 0", _all(f"HtsweepErrorsInARow <= {recovery.machine_retries}", paused))
    return _all(may_start, _any(expired, untried, f'TARGET.Machine =?= "{access_point}"', has_just_worked))


def _history_length(settings: Settings) -> int:
    """Return the number of machines that a job remembers."""
    repeats = max(settings.recovery.machine_retries + settings.retries, 1)
    return min(repeats, MACHINES_REMEMBERED)


def _stored_at_start(name: str, expression: str) -> dict[str, str]:
    """Return the submit keys that define an attribute and store its value at every start."""
    return {f"My.{name}": expression, f"My.{name}AtStart": f'"$$([{name}])"'}


def _at_last_start(name: str, default: str = "0") -> str:
    return f"int(MATCH_EXP_{name}AtStart ?: {default})"


def _at_this_start(name: str) -> str:
    """Return the value stored for the current start. A running or exiting job's ClassAd has the macro expanded."""
    return f"int({name}AtStart)"


def _hold_keys() -> dict[str, str]:
    """Return the attributes that classify the latest hold, and any hold since the last start.

    Each start is charged with at most one hold, because HTCondor counts a policy hold repeatedly until the job stops.
    """
    user_holds = "(NumHoldsByReason.UserRequest ?: 0) + (NumHoldsByReason.SubmittedOnHold ?: 0)"
    current_kind = _hold_kind_expression("HoldReasonCode", "HoldReasonSubCode", "HoldReason")
    previous_kind = _hold_kind_expression("LastHoldReasonCode", "LastHoldReasonSubCode", "LastHoldReason")
    new_kind = _first_of(
        ("HtsweepHoldsSinceStart == 0", '"none"'),
        ('HtsweepLatestHold != "hand"', "HtsweepLatestHold"),
        # The user held the queued job, which overwrote the reason. Only the job's usage is left as evidence.
        ("(MemoryUsage > MemoryProvisioned) =?= true", '"memory"'),
        ("(DiskUsage > DiskProvisioned) =?= true", '"disk"'),
        otherwise='"other"',
    )
    return {
        **_stored_at_start("HtsweepHolds", f"(NumHolds ?: 0) - ({user_holds})"),
        "My.HtsweepHoldsSinceStart": f"HtsweepHolds - {_at_last_start('HtsweepHolds')}",
        "My.HtsweepLatestHold": _first_of(("HoldReasonCode is undefined", previous_kind), otherwise=current_kind),
        "My.HtsweepNewHold": new_kind,
    }


def _hold_kind_expression(code: str, subcode: str, reason: str) -> str:
    cases = [(rule.expression(code, subcode, reason), f'"{rule.kind}"') for rule in HOLD_RULES]
    return _first_of(*cases, otherwise='"other"')


def _request_keys(resource: GrowableResource, ceiling_gb: float) -> dict[str, str]:
    """Return the keys that double a request after a hold for this resource, and that tell whether it can still grow."""
    name = resource.name
    initial, current = f"Htsweep{name}", f"Htsweep{name}Wanted"
    ceiling = _max(initial, math.ceil(ceiling_gb * resource.per_gb)) if ceiling_gb else f"{initial} * {GROWTH_CEILING}"
    previous = _at_last_start(current, default=initial)
    insufficient = _max(previous, resource.smallest_slot)
    # A site may hold even a queued job for as long as its request is below its last usage.
    used = f"ifThenElse((HoldReasonCode ?: LastHoldReasonCode) == {BY_SITE}, {name}Usage ?: 0, 0)"
    grown = _min(_max(f"2 * {insufficient}", used), ceiling)
    # A machine holds a job for exceeding its slot, which may be larger than the request.
    slot = f"ifThenElse({_among('HoldReasonCode', BY_MACHINE)}, {name}Provisioned ?: 0, 0)"
    return {
        **_stored_at_start(current, f'ifThenElse(HtsweepNewHold == "{resource.hold_kind}", int({grown}), {previous})'),
        f"My.Htsweep{name}CanGrow": f"{_max(insufficient, slot)} < {ceiling}",
        f"request_{resource.hold_kind}": current,
    }


def _start_keys(settings: Settings) -> dict[str, str]:
    """Return the counts that bound a job's starts. A new checkpoint sets them back, so only wasted starts count."""
    # The worker enforces max_checkpoints, but loses its count if checkpoints are not stored or cannot be restored.
    most = (settings.recovery.max_checkpoints + 1) * settings.max_runs_per_job * (settings.retries + 1)
    advanced = _all(f"HtsweepCheckpoints > {_at_last_start('HtsweepCheckpoints')}", f"HtsweepCheckpoints <= {most}")
    return {
        **_stored_at_start("HtsweepCheckpoints", "(CheckpointNumber ?: -1) + 1"),
        "My.HtsweepAdvanced": advanced,
        # NumShadowStarts counts reconnections too, and not the same ones in every version.
        **_stored_at_start("HtsweepStarts", f"ifThenElse(HtsweepAdvanced, 1, {_at_last_start('HtsweepStarts')} + 1)"),
        **_error_keys(),
    }


def _error_keys() -> dict[str, str]:
    """Return the keys that count the starts in a row which ended in an eviction for an error."""
    errors = " + ".join(f"(NumVacatesByReason.{name} ?: 0)" for name in EVICTION_ERRORS.values())
    # Before 24.11 there are no such counts, and the code is deleted just before we could store it. So earlier starts
    # count if the job hardly ran. The latest start, on which the policy acts, is judged by its code.
    started, executed = _at_last_start("HtsweepTime"), "(JobCurrentStartExecutingDate ?: 0)"
    uncounted = _all(
        "NumVacates is undefined",
        f"(LastVacateTime ?: -1) >= {started}",
        f"NumJobCompletions == {_at_last_start('HtsweepExits')}",
        _any(f"{executed} < {started}", f"LastVacateTime - {executed} < {_HARDLY_RAN}"),
        _any("VacateReasonCode is undefined", _among("VacateReasonCode", EVICTION_ERRORS)),
    )
    counted = f"HtsweepErrors > {_at_last_start('HtsweepErrors')}"  # this includes errors that led to a hold
    is_new = _all(_any(counted, uncounted), "HtsweepHoldsSinceStart == 0", "!HtsweepAdvanced")
    in_a_row = f"ifThenElse({is_new}, {_at_last_start('HtsweepErrorsInARow')} + 1, 0)"
    return {
        **_stored_at_start("HtsweepTime", "time()"),
        **_stored_at_start("HtsweepErrors", errors),
        **_stored_at_start("HtsweepErrorsInARow", in_a_row),
    }


def _release_keys(recovery: RecoverySettings) -> dict[str, str]:
    """Return the keys that decide whether a held job is released or removed."""
    # Neither the stored counts nor `max_starts` limit a job that is held repeatedly before it can start.
    in_a_row = f"ifThenElse(JobStatus == {HELD} && LastJobStatus =?= {IDLE}, HtsweepHoldsSinceStart, 1)"
    other_holds = f"""{_at_last_start("HtsweepOtherHolds")} + ifThenElse(HtsweepNewHold == "other", {in_a_row}, 0)"""
    recoverable = _first_of(
        (f"{in_a_row} > {recovery.releases + 1}", "false"),
        ('HtsweepLatestHold == "memory"', "HtsweepMemoryCanGrow"),
        ('HtsweepLatestHold == "disk"', "HtsweepDiskCanGrow"),
        # A job that ran out of time is released only if it saved a new checkpoint to resume from.
        ('HtsweepLatestHold == "time"', "HtsweepAdvanced"),
        otherwise=f"HtsweepOtherHolds <= {recovery.releases}",
    )
    delay = _first_of(
        ('HtsweepLatestHold == "other"', f"{recovery.release_delay:g} * pow(4.0, HtsweepOtherHolds - 1)"),
        ('HtsweepLatestHold == "time"', f"{recovery.release_delay:g}"),
        otherwise="0",
    )
    held = f'JobStatus == {HELD} && HtsweepLatestHold != "hand"'
    return {
        **_stored_at_start("HtsweepOtherHolds", other_holds),
        "My.HtsweepRecoverable": f"({recoverable}) =?= true",
        "periodic_release": _all(held, "HtsweepRecoverable", f"time() - EnteredCurrentStatus >= {delay}"),
        # A job left on hold counts as idle, and would keep the rest of its batch from being materialized.
        "periodic_remove": _any(_all(held, "!HtsweepRecoverable"), _started_too_often(recovery)),
    }


def _started_too_often(recovery: RecoverySettings) -> str:
    """Return the test for wasted starts. The scheduler checks only periodically, so it may never see the job idle."""
    max_starts = recovery.max_starts
    used_up = _any(f"HtsweepStarts > {max_starts}", f"HtsweepErrorsInARow > {recovery.machine_retries}")
    is_idle = _all(f"JobStatus == {IDLE}", used_up)
    has_restarted = _all(f"JobStatus == {RUNNING}", f"({_at_this_start('HtsweepStarts')} > {max_starts}) =?= true")
    return _any(is_idle, has_restarted)


def _exit_keys(recovery: RecoverySettings, retries: int) -> dict[str, str]:
    """Return the keys that decide whether a job that exited runs again."""
    new_machine_error = _all(f"NumJobCompletions > {_at_last_start('HtsweepExits')}", "HtsweepMachineFault")
    error_count = f"{_at_last_start('HtsweepFaults')} + ifThenElse({new_machine_error}, 1, 0)"
    machine_errors = _at_this_start("HtsweepFaults")
    # The second test ends the retries even on a pool whose queue is not told how an attempt ended.
    after_machine_error = _any(
        f"{machine_errors} >= {recovery.machine_retries}", f"NumJobCompletions > {recovery.machine_retries + retries}"
    )
    otherwise = _any(_among("ExitCode", (0, EXIT_GIVE_UP)), f"NumJobCompletions - {machine_errors} > {retries}")
    return {
        "My.NumJobCompletions": "0",
        "My.HtsweepMachineFault": _any("ExitBySignal =?= true", _among("ExitCode", MACHINE_ERROR_EXITS)),
        **_stored_at_start("HtsweepExits", "NumJobCompletions"),
        **_stored_at_start("HtsweepFaults", error_count),
        "on_exit_remove": f"ifThenElse(HtsweepMachineFault, {after_machine_error}, {otherwise})",
    }


def _first_of(*cases: tuple[str, str], otherwise: str) -> str:
    """Return an expression for the value of the first (condition, value) pair whose condition is true."""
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


def _max(left: str, right: str | int) -> str:
    return f"max({{{left}, {right}}})"


def _min(left: str, right: str) -> str:
    return f"min({{{left}, {right}}})"

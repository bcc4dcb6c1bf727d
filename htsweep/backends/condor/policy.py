"""Recovery, as ClassAd expressions that the scheduler evaluates while nobody is logged in."""

from __future__ import annotations

import math
import re

from htsweep.config.settings import Settings
from htsweep.values import Failure
from htsweep.worker import EXIT_GIVE_UP, MACHINE_FAULTS

GROWTH_CEILING = 8  # times the request, where the settings name no ceiling
BY_HAND = (1, 15, 16)  # hold codes: condor_hold, submitted on hold, spooling
BY_POLICY = (21, 26, 34)  # a machine's policy, the site's policy, a resource limit
TIME_LIMIT = (46, 47)
SUBCODES = {"memory": 102, "disk": 104}
TIME_WORDS = "time limit|run ?time|wall ?(clock|time)|[0-9] hours"

_OTHER_HOLDS = ("UserRequest", "TransferInputError", "TransferOutputError")
# NumHolds counts holds of every cause; these are the ones that can have been for memory or disk.
GROWTHS = "((NumHolds ?: 0)" + "".join(f" - (NumHoldsByReason.{name} ?: 0)" for name in _OTHER_HOLDS) + ")"


def _among(attribute: str, values: tuple[int, ...] | set[int]) -> str:
    return f"member({attribute} ?: -1, {{{', '.join(map(str, sorted(values)))}}})"


def _held_for(resource: str, prefix: str = "") -> str:
    """Pools differ in the hold code, and older ones have no subcode, so the reason's words count too."""
    named = f'{prefix}HoldReasonSubCode =?= {SUBCODES[resource]} || regexp("{resource}", {prefix}HoldReason ?: "", "i")'
    return f"({_among(f'{prefix}HoldReasonCode', BY_POLICY)} && ({named}))"


def hold_kind(code: int, subcode: int, reason: str) -> tuple[Failure, str]:
    """The failure that a hold stands for once the policy gives up, and the resource at fault if there is one."""
    for resource, number in SUBCODES.items():
        if code in BY_POLICY and (subcode == number or resource in reason.lower()):
            return "out_of_memory" if resource == "memory" else "infrastructure", resource
    if code in TIME_LIMIT or (code in BY_POLICY and re.search(TIME_WORDS, reason, re.I)):
        return "timeout", ""
    return "infrastructure", ""


def _growth(resource: str, ceiling_gb: float, per_gb: int) -> tuple[str, str]:
    """The request, doubled for each hold, and the condition for a release. `retry_request_*` needs a new schedd."""
    asked, given = f"Htsweep{resource.title()}", f"{resource.title()}Provisioned"
    ceiling = f"max({{{asked}, {math.ceil(ceiling_gb * per_gb)}}})" if ceiling_gb else f"{asked} * {GROWTH_CEILING}"
    doubled = f"max({{{asked}, {'128' if resource == 'memory' else '1024'}}}) * pow(2, min({{HtsweepGrowths, 20}}))"
    grown = f"ifThenElse({_held_for(resource, 'Last')}, {doubled}, max({{{asked}, {given} ?: 0}}))"
    request = f"ifThenElse(HtsweepGrowths > 0, int(min({{{ceiling}, {grown}}})), {asked})"
    return request, f"HtsweepGrowths <= 20 && max({{{asked}, {given} ?: 0}}) < {ceiling}"


def expressions(settings: Settings, *, retries: int) -> dict[str, str]:
    recovery = settings.recovery
    memory, more_memory = _growth("memory", recovery.max_memory, 1024)
    disk, more_disk = _growth("disk", recovery.max_disk, 1024**2)
    out_of_time = (
        f"({_among('HoldReasonCode', TIME_LIMIT)}"
        f' || ({_among("HoldReasonCode", BY_POLICY)} && regexp("{TIME_WORDS}", HoldReason ?: "", "i")))'
    )
    passing = "((NumHolds ?: 1) - (NumHoldsByReason.UserRequest ?: 0) - (NumHoldsByReason.StartdHeldJob ?: 0)"
    passing += " - (NumHoldsByReason.JobOutOfResources ?: 0))"
    by_size = f"({_held_for('memory')} || {_held_for('disk')})"
    ours = f"JobStatus == 5 && !{_among('HoldReasonCode', BY_HAND)}"
    delay = f"ifThenElse({by_size}, 0, {recovery.release_delay:g} * pow(4, max({{{passing} - 1, 0}})))"
    # A job that ran out of time is worth another go only if it has a checkpoint to go on from.
    recoverable = (
        f"ifThenElse({_held_for('memory')}, {more_memory}, ifThenElse({_held_for('disk')}, {more_disk},"
        f" ifThenElse({out_of_time}, CheckpointNumber isnt undefined,"
        f" ifThenElse(HoldReasonCode == 21, HtsweepGrowths, {passing}) <= {recovery.releases})))"
    )
    return {
        "My.HtsweepGrowths": GROWTHS,
        "My.HtsweepRecoverable": f"({recoverable}) =?= true",
        "My.HtsweepMachineFault": f"ExitBySignal =?= true || {_among('ExitCode', MACHINE_FAULTS)}",
        "My.NumJobCompletions": "0",
        "request_memory": memory,
        "request_disk": disk,
        "periodic_release": f"{ours} && HtsweepRecoverable && time() - EnteredCurrentStatus >= {delay}",
        # A job left on hold counts as idle, and would keep the rest of its batch from being materialized.
        "periodic_remove": f"({ours} && !HtsweepRecoverable)"
        f" || (JobStatus == 1 && (NumShadowStarts ?: 0) >= {recovery.max_starts})",
        "on_exit_remove": f"ifThenElse(HtsweepMachineFault, NumJobCompletions > {recovery.machine_retries},"
        f" {_among('ExitCode', (0, EXIT_GIVE_UP))} || NumJobCompletions > {retries})",
        "job_machine_attrs": "Machine",
        "job_machine_attrs_history_length": str(_history(settings)),
    }


def _history(settings: Settings) -> int:
    return min(max(settings.recovery.machine_retries, settings.retries, 1), 5)


def avoidance(settings: Settings, access_point: str) -> str:
    """After a failure, stay away from the machines tried so far, for a time, in case nothing else matches.

    The access point is exempt: where it runs jobs at all, it is usually the only machine.
    """
    elsewhere = " && ".join(f"TARGET.Machine =!= MachineAttrMachine{n}" for n in range(_history(settings)))
    waited = f"time() - (JobCurrentStartTransferOutputDate ?: 0) > {settings.recovery.avoid_machine:g}"
    return f'NumJobCompletions == 0 || ({elsewhere}) || TARGET.Machine =?= "{access_point}" || {waited}'

"""Submitting failed runs again, with the code that they ran with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from htsweep.config.setting_scopes import require_scopes
from htsweep.config.settings import KEY_ALIASES
from htsweep.datasets.select_runs import select_matching
from htsweep.engine.advance import advance
from htsweep.engine.files import redact_secrets, resume_files
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.status import submitted_status
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import disk_space, load_sweep, preflight, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, Sent
from htsweep.engine.submit.sweep_status import full_status
from htsweep.engine.waiting_runs import backend_for_runs, resume_later_stages, submit_batches
from htsweep.model.constants import FAILURE_KINDS
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import Failure, RunRequest, as_string_list
from htsweep.planners.base import map_commands
from htsweep.remote.api_proxy import runs_on_host
from htsweep.run_status import RunStatus
from htsweep.store.batch import Batch
from htsweep.sweeps.loader import overrides_to_document, with_resource_overrides
from htsweep.util.console import log


@runs_on_host
def retry(
    sweep: str,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    kinds: Iterable[Failure] | None = None,
    memory_gb: float | None = None,
    disk_gb: float | None = None,
    backend: str | None = None,
    dry_run: bool = False,
    overrides: Mapping[str, object] | None = None,
    project: ProjectLike = None,
    resume: bool = False,
) -> Sent:
    """Submit failed runs again with their original seeds, code snapshot, environment and settings.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        runs: Run numbers to select. An empty list selects nothing, and None selects all.
        where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
        kinds: The kinds of failure to retry, such as "out_of_memory". An empty list selects nothing.
        memory_gb, disk_gb: New resource requests for the runs.
        backend: The backend to use. By default, the one that each run used.
        dry_run: Only return what would be submitted.
        overrides: Settings to change, by name, as with `-s`.
        project: The project's folder. By default it is found from the current folder.
        resume: Start each run from the files of its last attempt. Without `kinds`, also retry cancelled runs.

    Returns:
        A `Sent`, whose `count` is the number of runs submitted.

    Raises:
        HtsweepError: The sweep, the selection or an override is not valid, the outputs would not fit on the disk, or
            the scheduler refuses the jobs.
    """
    failure_kinds = _validate_kinds(kinds)
    overrides = overrides or {}
    changes = {KEY_ALIASES.get(name, name.removeprefix("settings.")): str(value) for name, value in overrides.items()}
    changes |= {name: str(size) for name, size in (("memory", memory_gb), ("disk", disk_gb)) if size}
    require_scopes(("batch", "run"), overrides_to_document(changes), "retry")
    tracker = Tracker([resolve(project, sweep).store], may_write=not dry_run)
    (state,) = advance(tracker)
    if "merge_as" in changes and full_status(state).settings.merge_as:
        message = "retry cannot change merge_as: the sweep sets it for all its runs"
        raise HtsweepError(message, "change the sweep's merge_as; the next collect moves the merged files")
    candidates = select_matching(submitted_status(state), runs, where)
    selected = [item for item in candidates if _should_retry(item, failure_kinds, resume and kinds is None)]
    by_batch: dict[Batch, list[RunRequest]] = {}
    for run_status in selected:
        assert run_status.batch
        by_batch.setdefault(run_status.batch, []).append((run_status.run.command, run_status.run.seed))
    specs = [_retry_spec(batch, batch_runs, changes, backend, dry_run) for batch, batch_runs in by_batch.items()]
    requested = [run for spec in specs for run in spec.runs]
    if specs:
        settings = load_sweep.current_settings(state).with_overrides(overrides_to_document(changes))
        preflight.enforce(disk_space.check_disk_space(state, requested, settings), settings)
    if resume:
        specs = _add_resume_files(specs, state, selected, changes)
    sent = submit_batches(tracker, state, specs)
    sent.notes += _describe_blocked(state)
    later = resume_later_stages(state.store.project) if sent.count and not dry_run else []
    return replace(sent, requested=requested, later=later)


def _describe_blocked(state: SweepState) -> list[str]:
    return [f"run {item.run.number} is {item.detail}" for item in state.runs.values() if item.is_blocked][:1]


def _should_retry(run_status: RunStatus, kinds: list[str], cancelled_too: bool) -> bool:
    if run_status.run.command.is_placeholder:
        return False
    if run_status.state == "cancelled":
        return cancelled_too
    return run_status.state == "failed" and run_status.failure in kinds


def _add_resume_files(
    specs: list[BatchSpec], state: SweepState, selected: list[RunStatus], overrides: Mapping[str, str]
) -> list[BatchSpec]:
    """Make each run start from the files of its last attempt.

    Users rarely set `resume_args` before they need it, so its current value overrides the batch's.
    """
    tarballs = resume_files.resume_tarballs(state.store, selected)
    resume_args = full_status(state).settings.resume_args
    specs = [replace(spec, resumed=tarballs) for spec in specs]
    if resume_args and "resume_args" not in overrides:
        specs = [_with_resume_args(spec, resume_args) for spec in specs]
    for spec in specs:
        runs = [state.runs[command.key, seed] for command, seed in spec.runs]
        resume_files.check_resume_args(state.store, runs, spec.settings)
    return specs


def _with_resume_args(spec: BatchSpec, resume_args: tuple[str, ...]) -> BatchSpec:
    """Set `resume_args`, unless the batch was submitted with an empty list, as a function sweep is."""
    if spec.settings.raw.get("resume_args") == []:
        return spec
    return replace(spec, settings=spec.settings.with_overrides({"resume_args": list(resume_args)}))


def _validate_kinds(kinds: Iterable[str] | None) -> list[str]:
    """Return the kinds of failure as a validated list. None means all kinds."""
    names = list(FAILURE_KINDS) if kinds is None else as_string_list(kinds)
    for kind in names:
        if kind not in FAILURE_KINDS:
            raise HtsweepError(f"there is no kind of failure {kind!r}", suggest(str(kind), FAILURE_KINDS))
    return names


def _retry_spec(
    batch: Batch, runs: list[RunRequest], overrides: Mapping[str, str], backend: str | None, dry_run: bool
) -> BatchSpec:
    """Return the spec of a batch that repeats these runs of `batch`, with the overrides applied."""
    settings = batch.settings.with_overrides(overrides_to_document(overrides))
    if not backend:
        backend = settings.backend if "backend" in overrides else backend_for_runs(batch)
    if settings.version_settings != batch.settings.version_settings:
        hint = f"if the results are not affected, run this afterwards: htsweep submit {batch.sweep} --accept-changes"
        log.warning(f"with these settings the runs have another version, and are not averaged with the others; {hint}")
    resized = map_commands(runs, lambda command: with_resource_overrides(command, settings, overrides))
    holds_a_secret = redact_secrets.refuse_new_secrets(settings, (command for command, _ in runs), [batch])
    payload = stage_payload.reuse_payload(batch, settings, backend, dry_run)
    return BatchSpec(resized, replace(payload, private=payload.private or holds_a_secret), settings, backend)

"""Submitting failed runs again, with the code that they ran with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from htsweep.config.scopes import refuse_beyond
from htsweep.config.settings import ALIASES
from htsweep.engine import describe, preflight, prepare, privacy, resuming, room
from htsweep.engine.advance import advance, send
from htsweep.engine.dispatch import Order, Sent
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError, suggest
from htsweep.names import FAILURES
from htsweep.planners.base import changed
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store.batch import Batch
from htsweep.sweeps.catalog import as_document, with_resources
from htsweep.values import Failure, Wanted, texts


@on_the_host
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
    project: Where = None,
    resume: bool = False,
) -> Sent:
    """Submit failed runs again with their original seeds, code snapshot, environment and settings.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        runs: Run numbers to select. An empty list selects nothing, and None selects all.
        where: KEY=VALUE filters on the runs' parameters.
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
    failure_kinds = _kinds(kinds)
    changes = {
        ALIASES.get(name, name.removeprefix("settings.")): str(value) for name, value in (overrides or {}).items()
    }
    changes |= {name: str(size) for name, size in (("memory", memory_gb), ("disk", disk_gb)) if size}
    refuse_beyond(("batch", "run"), as_document(changes), "retry")
    tracker = Tracker([resolve(project, sweep).store], write=not dry_run)
    (state,) = advance(tracker)
    if "merge_as" in changes and describe.whole(state).settings.merge_as:
        message = "retry cannot change merge_as: the sweep sets it for all its runs"
        raise HtsweepError(message, "change the sweep's merge_as; the next collect moves the merged files")
    selected = [
        run_status
        for run_status in submitted(state).select(runs, where)
        if _is_due(run_status, failure_kinds, resume and kinds is None)
    ]
    by_batch: dict[Batch, list[Wanted]] = {}
    for run_status in selected:
        assert run_status.batch
        by_batch.setdefault(run_status.batch, []).append((run_status.run.command, run_status.run.seed))
    specs = [_again(batch, batch_runs, changes, backend, dry_run) for batch, batch_runs in by_batch.items()]
    if specs:
        current_settings = describe.settings_now(state).but(as_document(changes))
        preflight.enforce(
            room.check(state, [run for spec in specs for run in spec.runs], current_settings), current_settings
        )
    if resume:
        specs = _resuming(specs, state, selected, changes)
    return replace(send(tracker, state, specs), asked=[run for spec in specs for run in spec.runs])


def _is_due(run_status: RunStatus, kinds: list[str], cancelled_too: bool) -> bool:
    return (run_status.state == "failed" and run_status.failure in kinds) or (
        run_status.state == "cancelled" and cancelled_too
    )


def _resuming(
    specs: list[Order], state: Survey, selected: list[RunStatus], overrides: Mapping[str, str]
) -> list[Order]:
    """Make each run start from the files of its last attempt.

    Users rarely set `resume_args` before they need it, so its current value overrides the batch's.
    """
    tarballs, resume_args = resuming.tarballs(state.store, selected), describe.whole(state).settings.resume_args
    specs = [replace(spec, resumed=tarballs) for spec in specs]
    if resume_args and "resume_args" not in overrides:
        specs = [_with_arguments(spec, resume_args) for spec in specs]
    for spec in specs:
        runs = [state.runs[command.key, seed] for command, seed in spec.runs]
        resuming.check_arguments(state.store, runs, spec.settings)
    return specs


def _with_arguments(spec: Order, resume_args: tuple[str, ...]) -> Order:
    """Set `resume_args`, unless the batch was submitted with an empty list, as a function sweep is."""
    if spec.settings.typed.get("resume_args") == []:
        return spec
    return replace(spec, settings=spec.settings.but({"resume_args": list(resume_args)}))


def _kinds(kinds: Iterable[str] | None) -> list[str]:
    """Return the kinds of failure as a validated list. None means all kinds."""
    names = list(FAILURES) if kinds is None else texts(kinds)
    for kind in names:
        if kind not in FAILURES:
            raise HtsweepError(f"there is no kind of failure {kind!r}", suggest(str(kind), FAILURES))
    return names


def _again(batch: Batch, runs: list[Wanted], overrides: Mapping[str, str], backend: str | None, dry_run: bool) -> Order:
    """Return the spec of a batch that repeats these runs of `batch`, with the overrides applied."""
    settings = batch.settings.but(as_document(overrides))
    if not backend:
        backend = settings.backend if "backend" in overrides else batch.backend
    if settings.affecting_results != batch.settings.affecting_results:
        hint = f"if the results are not affected, run this afterwards: htsweep submit {batch.sweep} --accept-changes"
        log.warning(f"with these settings the runs have another version, and are not averaged with the others; {hint}")
    resized = changed(runs, lambda command: with_resources(command, settings, overrides))
    holds_a_secret = privacy.refuse_new_secrets(settings, (command for command, _ in runs), [batch])
    payload = prepare.reused(batch, settings, backend, dry_run)
    return Order(resized, replace(payload, private=payload.private or holds_a_secret), settings, backend)

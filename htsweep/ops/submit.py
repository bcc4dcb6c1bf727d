"""Submitting a sweep."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace

from htsweep.config.project import Project
from htsweep.config.setting_scopes import require_scopes
from htsweep.config.settings import Settings
from htsweep.datasets.select_runs import select_matching
from htsweep.engine import cancel, prepare_batches
from htsweep.engine.advance import advance, submit_batches
from htsweep.engine.diagnose import large_outputs
from htsweep.engine.files import rename
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import disk_space, load_sweep, preflight, reuse_version, select_runs, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, Sent
from htsweep.engine.submit.version_check import SubmitOptions, check_versions, warn_of_other_revisions
from htsweep.engine.versions.stale_runs import SweepVersions
from htsweep.model.errors import HtsweepError, SchedulerNoAnswer
from htsweep.model.values import ACTIVE_STATES, Run, RunRequest, as_string_list, unique_commands
from htsweep.planners.base import Plan
from htsweep.remote.api_proxy import runs_on_host
from htsweep.staging import git
from htsweep.store import merged_folder_names
from htsweep.store.batch import Batch, SubmitRequest, last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.seed_arguments import Seeds, validate_seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.util.console import log


@runs_on_host
def submit(
    sweep: str | Sweep,
    seeds: int | str | Iterable[int] | None = None,
    *,
    backend: str | None = None,
    dry_run: bool = False,
    limit: int | None = None,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    rerun: bool = False,
    rerun_stale: bool = False,
    accept_changes: bool = False,
    like: str | None = None,
    overrides: Mapping[str, object] | None = None,
    project: ProjectLike = None,
) -> Sent:
    """Submit, with the current code, every run that is not done, queued or running.

    If new runs would be averaged with runs of another version, nothing is submitted and an error is raised. Pass
    `rerun_stale`, `accept_changes` or `like` to say what should happen.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        seeds: A number of seeds, or the seeds themselves, as in range(100, 110) or "3,8,11". By default as last time,
            and 1 at first.
        backend: The backend to use. By default the `backend` setting, else condor if it is installed, else local.
        dry_run: Only return what would be submitted.
        limit: Submit at most this many runs, spread over the sweep. 0 submits nothing.
        runs: Run numbers, as `htsweep show` lists them. An empty list selects nothing, and None selects all.
        where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
        rerun: Also repeat runs that are done, queued or running. Earlier results move to attempts/.
        rerun_stale: Also repeat the stale runs.
        accept_changes: Record that the changes since the earlier runs affect no result.
        like: Use the code and settings of this version ID, or of the batch SWEEP/N.
        overrides: Settings or parameters to change, by name, as with `-s`.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        A `Sent`. Its `count` is the number of runs submitted, and `finished` says that they ran on this machine and
        have ended.

    Raises:
        HtsweepError: The sweep or an argument is not valid, a check before submission fails, versions would be mixed,
            or the scheduler refuses the jobs.
    """
    parsed_seeds = validate_seeds(seeds)
    where = as_string_list(where)
    options = SubmitOptions(rerun, rerun_stale, accept_changes, limit, is_selection=runs is not None or bool(where))
    store, loaded, earlier_batch = _load_sweep_like(Project.find(project), sweep, parsed_seeds, overrides or {}, like)
    tracker = Tracker([store], may_write=not dry_run)
    state = _advance_sweep(tracker)
    versions = SweepVersions(store, tracker.may_write, loaded.settings)
    plan = _plan_runs(loaded, state, parsed_seeds, versions, options)
    if earlier_batch:
        plan = reuse_version.with_earlier_arguments(plan, earlier_batch, state.batches)
    _warn_about_plan(plan, state, options.reruns or bool(like))
    selected = _select_runs(plan, state, runs, where)
    requested = list(plan.runs) if selected is None else [(run.command, run.seed) for run in selected]
    starts_search = _starts_a_search(plan, is_whole=options.is_whole_sweep)
    backend_name = stage_payload.backend_name(backend, loaded.settings)
    reused = (
        reuse_version.reused_version(earlier_batch, plan.sweep.settings, tracker.may_write) if earlier_batch else None
    )
    requested, due = check_versions(state, versions, plan, requested, options, reused, backend_name)
    if not (due or starts_search):
        return _empty_result(state, plan, requested)
    request = _make_request(plan, store.project)
    _warn_if_request_changed(request, plan, state)
    if not (state.batches or rerun):
        rename.refuse_former_name(state.store, requested)
    _check_disk_space(state, due, plan.sweep.settings, request.file)
    stage_payload.announce_default_backend(backend, loaded.settings)

    def stage(requests: list[RunRequest]) -> list[BatchSpec]:
        if reused:
            payload = reuse_version.stage_reused_payload(reused, plan.sweep, requests, backend_name, versions.comparer)
            return [BatchSpec(requests, payload, plan.sweep.settings, backend_name)]
        return prepare_batches.stage_batches(tracker, state, plan, requests, backend_name)

    if starts_search:
        from htsweep.engine import start_search

        repeats = rerun or len(select_runs.runs_to_submit(due, state)) < len(due)
        sent = start_search.start_search(tracker, state, plan, due, stage, request, repeats)
        return replace(sent, requested=requested, has_search=True)
    numbers = {run.key: run.number for run in selected or ()}
    specs = [replace(spec, request=request, numbers=numbers) for spec in stage(due)]
    state = cancel.cancel_active(tracker, state, due)
    return replace(submit_batches(tracker, state, specs), requested=requested, refused=_count_unsubmitted(due, state))


def _empty_result(state: SweepState, plan: Plan, requested: list[RunRequest]) -> Sent:
    if commit := plan.sweep.settings.commit:  # an unknown commit is an error, even though nothing is staged
        git.resolve_commit(state.store.project.root, commit)
    return Sent(state.store, requested=requested).with_state(state)


def _plan_runs(
    sweep: Sweep, state: SweepState, seeds: Seeds | None, versions: SweepVersions, options: SubmitOptions
) -> Plan:
    """Plan the sweep's runs.

    A number that is only written differently makes new runs only if the user asks for them. The plan's `respellings`
    are the cases that the user has not decided yet.
    """
    plan, accepted = load_sweep.make_plan(sweep, state, seeds), versions.comparer.accepted
    if not plan.respellings or (options.reruns and not options.accept_changes):
        return replace(plan, respellings=())
    equivalent = ((name, [old], [new]) for name, old, new in plan.respellings)
    accepted.add(equivalent, None, may_write=state.may_write and options.accept_changes)
    undecided = () if options.accept_changes else plan.respellings
    return replace(load_sweep.make_plan(sweep, state, seeds, accepted), respellings=undecided)


def _load_sweep_like(
    project: Project, sweep: str | Sweep, seeds: Seeds | None, overrides: Mapping[str, object], like: str | None
) -> tuple[Store, Sweep, Batch | None]:
    """Return the sweep's store, its description, and the batch that `like` names.

    With `like`, the description has that batch's settings and commands.
    """
    from_records = None
    if like and isinstance(sweep, str):
        from_records = reuse_version.load_without_file(project, sweep, overrides)
    store, loaded = from_records or _load_sweep(project, sweep, seeds, overrides)
    if not like:
        return store, loaded, None
    earlier_batch = reuse_version.find_earlier_batch(store, like)
    loaded = reuse_version.with_earlier_settings(loaded, earlier_batch, loaded.overrides)
    return store, reuse_version.with_earlier_commands(loaded, earlier_batch, store.batches()), earlier_batch


def _load_sweep(
    project: Project, sweep: str | Sweep, seeds: Seeds | None, overrides: Mapping[str, object]
) -> tuple[Store, Sweep]:
    """Load the sweep, and check that its results folder is writable."""
    if isinstance(sweep, Sweep):
        store = Store.for_sweep(project, sweep.name)
    else:
        target = resolve(project, sweep, overrides)
        store, sweep = target.store, load_sweep.load_with_last_overrides(target, seeds)
        document = loader.overrides_to_document(target.overrides)
        require_scopes(("project", "batch", "run", "analysis"), document, "submit")
    preflight.enforce(preflight.check_writable(store.folder), sweep.settings)
    return store, sweep


def _check_disk_space(state: SweepState, due: list[RunRequest], settings: Settings, file: str) -> None:
    for note in large_outputs.make_notes(list(state.runs.values()), settings, load_sweep.where_to_set(file)):
        for line in f"note: {note}".split("\n"):
            log.info(line)
    preflight.enforce(disk_space.check_disk_space(state, due, settings), settings)


def _starts_a_search(plan: Plan, is_whole: bool) -> bool:
    """Return whether to start the plan's search. Submitting only some of the runs starts none."""
    if plan.search and not is_whole:
        log.info("--limit, --run and -w submit only the selected runs and start no search; leave them out to search")
    return bool(plan.search and is_whole)


def _make_request(plan: Plan, project: Project) -> SubmitRequest:
    """Return the record of what the user asked for, which is stored with each batch."""
    sweep = plan.sweep
    named_seeds = tuple(sweep.seeds) if plan.explicit_seeds else ()
    file = loader.sweep_reference(project, sweep)
    overrides = dict(sweep.overrides)
    return SubmitRequest(file, plan.seed_count, overrides, tuple(sweep.tags), named_seeds, bool(plan.search))


def _advance_sweep(tracker: Tracker) -> SweepState:
    """Bring the sweep up to date and return its state. Raise an error if the last batch is unconfirmed."""
    (state,) = advance(tracker)
    if state.unconfirmed:
        message = f"it is not known whether the last batch was queued: {state.notes[0]}"
        raise SchedulerNoAnswer(message, "try again in a few minutes")
    return state


def _warn_about_plan(plan: Plan, state: SweepState, rerun: bool) -> None:
    for warning in plan.warnings:
        log.warning(warning)
    merged_folder_names.usable_template(
        plan.sweep.settings.merge_as, unique_commands(command for command, _ in plan.runs)
    )
    if not rerun:
        warn_of_other_revisions(state, plan)


def _warn_if_request_changed(request: SubmitRequest, plan: Plan, state: SweepState) -> None:
    """Warn if a different file or a forgotten `-s` makes all runs new configurations.

    Overrides are not kept between submissions, so a request for more seeds can become another experiment.
    """
    last = last_request(state.batches)
    if not last:
        return
    forgotten = [f"{name}={value}" for name, value in last.overrides.items() if name not in request.overrides]
    if last.file == request.file and not forgotten:
        return
    submitted_keys = {command.key for command in unique_commands(item.run.command for item in state.runs.values())}
    if submitted_keys.isdisjoint(command.key for command in unique_commands(command for command, _ in plan.runs)):
        last_arguments = " -s ".join(map(shlex.quote, [last.file, *forgotten]))
        log.warning(f"{state.store.name} was last submitted as `{last_arguments}`; these runs add new configurations")


def _select_runs(plan: Plan, state: SweepState, numbers: Iterable[int] | None, where: list[str]) -> list[Run] | None:
    """Return the runs that `--run` and `-w` select, or None if there is no selection."""
    if numbers is None and not where:
        return None
    listing = load_sweep.planned_status(plan, state)
    numbers = None if numbers is None else set(numbers)
    unlisted = {item.run.number for item in state.runs.values()} - {item.run.number for item in listing.runs}
    if numbers and (missing := numbers & unlisted):
        message = f"run {min(missing)} is not among those that {listing.sweep} describes now"
        raise HtsweepError(message, "give the seed count and the options that it was submitted with")
    return [item.run for item in select_matching(listing, numbers, where)]


def _count_unsubmitted(due: list[RunRequest], state: SweepState) -> int:
    """Count the runs that were due but are neither queued nor running."""
    active = {key for key, run_status in state.runs.items() if run_status.state in ACTIVE_STATES}
    return sum((command.key, seed) not in active for command, seed in due)

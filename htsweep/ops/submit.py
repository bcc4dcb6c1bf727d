"""Submitting a sweep."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from htsweep.config.project import Project
from htsweep.config.setting_scopes import require_scopes
from htsweep.datasets.select_runs import select_matching
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import load_sweep, preflight, reuse_version, stage_payload
from htsweep.engine.submit.dispatch import Sent
from htsweep.engine.submit.pipeline import Pipeline
from htsweep.engine.submit.version_check import SubmitOptions, warn_of_other_revisions
from htsweep.engine.submit_pipeline import Submission, advance_sweep, find_needed_stages, send_in_order
from htsweep.engine.versions.stale_runs import SweepVersions
from htsweep.engine.waiting_runs import resume_later_stages
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Run, as_string_list, unique_commands
from htsweep.planners.base import Plan
from htsweep.remote.api_proxy import runs_on_host
from htsweep.store import merged_folder_names
from htsweep.store.batch import Batch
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
    only: bool = False,
    overrides: Mapping[str, object] | None = None,
    project: ProjectLike = None,
) -> Sent:
    """Submit, with the current code, every run that is not done, queued or running.

    The runs of earlier stages that these need are submitted too.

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
        only: Submit no run of the earlier stages that the sweep's `sources` name.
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
    results: list[Sent] = []
    while True:  # a second time only if a stage can be planned no sooner than a search in the foreground has ended
        state = advance_sweep(tracker)
        pipeline = Pipeline(
            store.project, loaded, not only, lambda other: advance_sweep(tracker.input_tracker(other.name))
        )
        versions = SweepVersions(store, tracker.may_write, loaded.settings)
        plan = _plan_runs(pipeline, state, parsed_seeds, versions, options)
        if earlier_batch:
            plan = reuse_version.with_earlier_arguments(plan, earlier_batch, state.batches)
        _warn_about_plan(plan, state, options, bool(like))
        selected = _select_runs(plan, state, runs, where)
        requested = list(plan.runs) if selected is None else [(run.command, run.seed) for run in selected]
        last = Submission(tracker, state, plan, versions, requested, options, backend)
        last.numbers = {run.key: run.number for run in selected or ()}
        if earlier_batch:
            last.reused = reuse_version.reused_version(earlier_batch, plan.sweep.settings, tracker.may_write)
        state.notes += pipeline.notes
        last.check()
        if only:
            pipeline.require_submitted(last.due)
        if (last.due or last.starts_search) and not results:
            stage_payload.announce_default_backend(backend, loaded.settings)
        submissions = [*([] if only else find_needed_stages(pipeline, last)), last]
        results += (done := send_in_order(submissions))
        if len(done) == len(submissions):
            break
        _wait_for_searches(tracker, pipeline)
    *earlier, sent = results
    later = resume_later_stages(store.project) if sent.count and not dry_run else []
    return replace(sent, earlier=earlier, later=later)


def _wait_for_searches(tracker: Tracker, pipeline: Pipeline) -> None:
    """Wait for the searches of earlier stages that run on another backend, or in another command."""
    for stage in pipeline.stages.values():
        if stage.state.searching:
            from htsweep.engine.wait import Waiter

            log.info(f"waiting for the search of {stage.name}")
            for _ in Waiter(tracker.input_tracker(stage.name)).follow(recheck=True):
                pass


def _plan_runs(
    pipeline: Pipeline, state: SweepState, seeds: Seeds | None, versions: SweepVersions, options: SubmitOptions
) -> Plan:
    """Plan the sweep's runs.

    A number that is only written differently makes new runs only if the user asks for them. The plan's `respellings`
    are the cases that the user has not decided yet.
    """
    plan, accepted = pipeline.plan(state, seeds), versions.comparer.accepted
    if not plan.respellings or (options.reruns and not options.accept_changes):
        return replace(plan, respellings=())
    equivalent = ((name, [old], [new]) for name, old, new in plan.respellings)
    accepted.add(equivalent, None, may_write=state.may_write and options.accept_changes)
    undecided = () if options.accept_changes else plan.respellings
    return replace(pipeline.plan(state, seeds, accepted), respellings=undecided)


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


def _warn_about_plan(plan: Plan, state: SweepState, options: SubmitOptions, is_like: bool) -> None:
    for warning in plan.warnings:
        log.warning(warning)
    merged_folder_names.usable_template(
        plan.sweep.settings.merge_as, unique_commands(command for command, _ in plan.runs)
    )
    if not (options.reruns or is_like):
        warn_of_other_revisions(state, plan)
    if plan.search and not options.is_whole_sweep:
        log.info("--limit, --run and -w submit only the selected runs and start no search; leave them out to search")
    if not options.is_whole_sweep and any(command.is_placeholder for command, _ in plan.runs[:1]):
        problem = f"the runs of {plan.sweep.name} are not known until an earlier search ends, so none can be selected"
        raise HtsweepError(problem, "leave out --limit, --run and -w")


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

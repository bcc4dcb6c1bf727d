"""From the runs that are due to orders: one for each set of settings, each with today's code staged and checked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import preflight, prepare, seed_check
from htsweep.engine.dispatch import Order
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError
from htsweep.planners.base import Plan
from htsweep.progress import log
from htsweep.staging import git
from htsweep.store import harvest
from htsweep.values import Label, Wanted, distinct

Labels = tuple[Label, ...]


def staged(tracker: Tracker, survey: Survey, plan: Plan, due: list[Wanted], backend: str) -> list[Order]:
    """All are staged and checked before any is sent."""
    project, orders = survey.store.project, []
    groups = _by_variant(due)
    settings = {labels: plan.settings_for(labels) for labels in groups}
    with ExitStack() as stack:
        revisions = {key: stack.enter_context(git.revision(project.root, one.commit)) for key, one in settings.items()}
        _build(project, [(settings[key], revisions[key]) for key in groups], backend, dry_run=not tracker.write)
        for labels, runs in groups.items():
            sweep = replace(plan.sweep, settings=settings[labels])
            heed = functools.partial(preflight.enforce, settings=sweep.settings)
            with prepare.staging(project, sweep.settings, backend, dry_run=not tracker.write) as area:
                payload = prepare.checked(area, sweep, revisions[labels], runs, backend, heed, survey.batches)
            if plan.seed_count > 1 or plan.named or plan.search:  # after the check for secrets, as it prints a command
                seed_check.refuse_lost_seeds(revisions[labels].folder, distinct(one for one, _ in runs), sweep.settings)
            if not tracker.backend(backend).foreground:
                heed(preflight.packing(_times(survey, runs), len(runs), sweep.settings, area.site))
            orders.append(Order(runs, payload, sweep.settings, backend))
    return orders


def _build(project: Project, wanted: list[tuple[Settings, git.Revision]], backend: str, dry_run: bool) -> None:
    if any(settings.commit or settings.sides for settings, _ in wanted):
        from htsweep.engine import builds  # which most submissions need not load

        builds.for_revisions(project, wanted, backend, dry_run)


def _by_variant(runs: list[Wanted]) -> dict[Labels, list[Wanted]]:
    """Runs with different identifying labels share no batch."""
    groups: dict[Labels, list[Wanted]] = {}
    for command, seed in runs:
        labels = tuple(label for label in command.labels if label.identifies) if command.labels else ()
        groups.setdefault(labels, []).append((command, seed))
    return groups


def _times(survey: Survey, runs: Sequence[Wanted]) -> list[float]:
    """How long this sweep's done runs took; failing that, what `harvest` knows of these commands."""
    if times := [item.outcome["seconds"] for item in survey.runs.values() if item.outcome and item.state == "done"]:
        return times
    known = harvest.read(survey.store.project)
    return [seconds for command, _ in runs if (seconds := known.of(command).get("seconds")) is not None]


def refuse_moved_revisions(survey: Survey, plan: Plan, due: list[Wanted]) -> None:
    """A branch moves, but a label that stands for it must not."""
    for label in {label for labels in _by_variant(due) for label in labels if label in plan.settings}:
        named = plan.settings_for([label]).commit
        done = (item for item in survey.runs.values() if item.state == "done" and label in item.run.command.labels)
        commits = {str(item.batch.payload.commit) for item in done if item.batch} if named else set()
        if commits and (moved := commits - {now := git.commit_of(survey.store.project.root, named)}):
            problem = f"the {label.name} {label.value} ran with commit {min(moved)[:10]}, but {named} is now {now[:10]}"
            raise HtsweepError(problem, f"give the {label.name} another name or that commit, or use --rerun")


def warn_of_other_revisions(survey: Survey, plan: Plan) -> None:
    """A revision alone is no part of a run's identity, which surprises those who expect a comparison."""
    if plan.settings:
        return
    batches = {item.batch for item in survey.runs.values()}
    plain = [batch for batch in batches if batch and not batch.runs[0].command.variant]
    if others := {batch.settings.commit for batch in plain} - {"", plan.sweep.settings.commit}:
        log.warning(f"runs that were sent with --commit {min(others)} are not sent again; --rerun would do that")

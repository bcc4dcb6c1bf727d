"""Turning the runs to submit into batch specs: one for each A/B side, with its code staged and checked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from htsweep.engine import builds, preflight, prepare, seed_check
from htsweep.engine.dispatch import Order
from htsweep.engine.plan import by_variant
from htsweep.engine.tracker import Survey, Tracker
from htsweep.planners.base import Plan
from htsweep.staging import git
from htsweep.store import harvest
from htsweep.values import Wanted, distinct


def staged(tracker: Tracker, state: Survey, plan: Plan, due: list[Wanted], backend: str) -> list[Order]:
    """Build, stage and check everything for these runs, so that no batch is submitted before all have passed."""
    project, specs = state.store.project, []
    groups = by_variant(due)
    settings = {labels: plan.settings_for(labels) for labels in groups}
    with ExitStack() as stack:
        revisions = {key: stack.enter_context(git.revision(project.root, settings[key].commit)) for key in groups}
        if any(settings[key].commit or settings[key].sides for key in groups):
            variants = [(settings[key], revisions[key]) for key in groups]
            builds.for_revisions(project, variants, backend, dry_run=not tracker.write)
        for labels, runs in groups.items():
            sweep = replace(plan.sweep, settings=settings[labels])
            enforce = functools.partial(preflight.enforce, settings=sweep.settings)
            with prepare.staging(project, sweep.settings, backend, dry_run=not tracker.write) as area:
                payload = prepare.checked(area, sweep, revisions[labels], runs, backend, enforce, state.batches)
            # This comes after the check for secrets, since its error prints a command.
            if plan.seed_count > 1 or plan.named or plan.search:
                commands = distinct(command for command, _ in runs)
                seed_check.refuse_lost_seeds(revisions[labels].folder, commands, sweep.settings)
            if not tracker.backend(backend).foreground:
                enforce(preflight.packing(_times(state, runs), len(runs), sweep.settings, area.site))
            specs.append(Order(runs, payload, sweep.settings, backend))
    return specs


def _times(state: Survey, runs: Sequence[Wanted]) -> list[float]:
    """Return how long the sweep's done runs took, or else what `harvest` measured for these commands."""
    outcomes = (status.outcome for status in state.runs.values() if status.state == "done")
    if times := [outcome["seconds"] for outcome in outcomes if outcome]:
        return times
    measured = harvest.read(state.store.project)
    return [seconds for command, _ in runs if (seconds := measured.of(command).get("seconds")) is not None]

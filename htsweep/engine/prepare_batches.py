"""Turning the runs to submit into batch specs: one for each A/B side, with its code staged and checked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from htsweep.engine import utility_jobs
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import preflight, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec
from htsweep.engine.submit.select_runs import by_variant
from htsweep.model.values import RunRequest, unique_commands
from htsweep.planners.base import Plan
from htsweep.staging import git
from htsweep.store import harvest


def stage_batches(
    tracker: Tracker, state: SweepState, plan: Plan, due: list[RunRequest], backend: str
) -> list[BatchSpec]:
    """Build, stage and check everything for these runs, so that no batch is submitted before all have passed."""
    project, specs = state.store.project, []
    groups = by_variant(due)
    settings = {labels: plan.settings_for(labels) for labels in groups}
    with ExitStack() as stack:
        revisions = {key: stack.enter_context(git.open_revision(project.root, settings[key].commit)) for key in groups}
        if any(settings[key].commit or settings[key].sides for key in groups):
            variants = [(settings[key], revisions[key]) for key in groups]
            utility_jobs.build_missing_environments(project, variants, backend, dry_run=not tracker.may_write)
        for labels, runs in groups.items():
            sweep = replace(plan.sweep, settings=settings[labels])
            enforce = functools.partial(preflight.enforce, settings=sweep.settings)
            with stage_payload.open_staging_area(
                project, sweep.settings, backend, dry_run=not tracker.may_write
            ) as area:
                payload = stage_payload.stage_and_check(
                    area, sweep, revisions[labels], runs, backend, enforce, state.batches
                )
            # This comes after the check for secrets, since its errors print a command.
            folder = revisions[labels].folder / sweep.settings.start_folder
            commands = unique_commands(command for command, _ in runs)
            if plan.seed_count > 1 or plan.explicit_seeds or plan.search:
                preflight.refuse_lost_seeds(folder, commands, sweep.settings)
            preflight.refuse_lost_parameters(folder, commands, sweep.settings)
            if not tracker.backend(backend).runs_in_foreground:
                enforce(preflight.check_packing(_run_times(state, runs), len(runs), sweep.settings, area.site))
            specs.append(BatchSpec(runs, payload, sweep.settings, backend))
    return specs


def _run_times(state: SweepState, runs: Sequence[RunRequest]) -> list[float]:
    """Return how long the sweep's done runs took, or else what `harvest` measured for these commands."""
    outcomes = (status.outcome for status in state.runs.values() if status.state == "done")
    if times := [outcome["seconds"] for outcome in outcomes if outcome]:
        return times
    measured = harvest.read(state.store.project)
    return [seconds for command, _ in runs if (seconds := measured.lookup(command).get("seconds")) is not None]

"""Replay one group of a search: through its recorded decisions, and then as far as its results allow.

This includes which runs of a round to submit, and which stragglers are still worth waiting for.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep.analysis import ranking
from htsweep.analysis.ranking import COUNTED_FAILURES, SeedScores
from htsweep.config.analysis_settings import Metric
from htsweep.config.schema import key_readers
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, Command, Key, RunRequest, unique_commands
from htsweep.planners.base import PlannerInput, SearchScores
from htsweep.planners.search_records import Decision, Search, SearchGroup
from htsweep.run_status import RunStatus

MAX_SUBMISSIONS = 3  # of a run that fails for a reason other than its configuration
PATIENCE_FACTOR = 3  # a run may take this many times as long as the longest run of its group
STRAGGLER_FRACTION = 0.1  # up to this share of a round's configurations count as stragglers
MIN_WAIT_FOR_FEW, MIN_WAIT_FOR_MANY = 600, 12 * 3600  # seconds

Decide = Callable[[Decision, list[SeedScores]], Decision]  # completes a decision that has its key and its score's name


def _needs_submitting(run: RunRequest, context: PlannerInput) -> bool:
    """Return whether a run is new, or should be tried again after a failure of the machine or the setup."""
    key = (run[0].key, run[1])
    status = context.submitted.get(key)
    if not status or status.state == "new":
        return True
    can_retry = context.submission_counts.get(key, 1) < MAX_SUBMISSIONS
    return status.state == "failed" and status.failure not in COUNTED_FAILURES and can_retry


def _submitted_statuses(runs: Iterable[RunRequest], context: PlannerInput) -> list[RunStatus]:
    return [status for command, seed in runs if (status := context.submitted.get((command.key, seed)))]


@dataclass(frozen=True)
class _StragglerPolicy:
    """The rule for when a round stops waiting for its slowest runs."""

    user_seconds: float  # the `patience` setting, or 0
    earlier_runs: Sequence[RunStatus]  # the group's runs so far, which show how long a run takes
    is_last_round: bool  # if so, a configuration that is not waited for gets no second chance

    def should_stop_waiting(self, runs: Sequence[RunStatus], now: float) -> bool:
        """Return whether half of the runs have finished, and nothing has happened to any run for a long time."""
        active = [status for status in runs if status.state in ACTIVE_STATES]
        event_times = [item.outcome["ended"] for item in runs if item.outcome and item.state not in ACTIVE_STATES]
        if 2 * len(active) > len(runs) or not event_times:
            return False
        event_times += [max(status.seen.since, status.batch.created if status.batch else 0) for status in active]
        longest = max(status.outcome["seconds"] for status in self.earlier_runs if status.outcome)
        min_wait = MIN_WAIT_FOR_FEW if self._are_stragglers(active, runs) else MIN_WAIT_FOR_MANY
        return now - max(event_times) > (self.user_seconds or max(PATIENCE_FACTOR * longest, min_wait))

    def _are_stragglers(self, active: list[RunStatus], runs: Sequence[RunStatus]) -> bool:
        """Return whether the active runs are just a few slow ones.

        A queued run is no straggler. In the last round, neither is a configuration that has never finished a run: it
        may simply be slow.
        """
        if any(status.state == "queued" for status in active):
            return False
        done = [status for status in self.earlier_runs if status.state == "done"]
        if self.is_last_round and _command_keys(active) - _command_keys(done):
            return False
        return len(_command_keys(active)) <= max(1, STRAGGLER_FRACTION * len(_command_keys(runs)))


def _runs_to_wait_for(runs: Sequence[RunRequest], context: PlannerInput, policy: _StragglerPolicy) -> list[RunRequest]:
    """Return the runs that need submitting, and the active runs unless they are overdue."""
    due, statuses = [run for run in runs if _needs_submitting(run, context)], _submitted_statuses(runs, context)
    active = [(status.run.command, status.run.seed) for status in statuses if status.state in ACTIVE_STATES]
    if active and not due and policy.should_stop_waiting(statuses, context.now):
        return []
    return due + active


def _command_keys(runs: Iterable[RunStatus]) -> set[Key]:
    return {status.run.command.key for status in runs}


class NotReady(Exception):
    """Raised when a group must wait for more results."""


@dataclass
class GroupProgress:
    """How far one group of a search has come. A search algorithm drives it, through `decide` and `wait_for`."""

    search: Search
    group: SearchGroup
    context: PlannerInput
    runs: dict[Key, RunRequest] = field(default_factory=dict)  # every run requested so far
    decisions: list[Decision] = field(default_factory=list)  # every decision so far
    unrecorded: list[Decision] = field(default_factory=list)  # the decisions that the caller must still record
    stage: str = ""
    configuration_count: int = 0  # the number of configurations in the current stage
    awaited: list[RunRequest] = field(default_factory=list)
    winner: Command | None = None  # if the winner has several folds or other repeats, the first
    is_finished: bool = False
    error: HtsweepError | None = None  # why the group cannot continue automatically

    @property
    def due(self) -> list[RunRequest]:
        return [run for run in self.awaited if _needs_submitting(run, self.context)]

    def enter_stage(self, stage: str, commands: Sequence[Command], seeds: Sequence[int]) -> list[RunRequest]:
        """Begin a stage, add its runs to the requested ones, and return them."""
        self.stage, self.configuration_count = stage, len(self.search.by_configuration(commands))
        runs = [(command, seed) for command in commands for seed in seeds]
        self.runs.update(((command.key, seed), (command, seed)) for command, seed in runs)
        return runs

    def update_awaited(self, runs: Sequence[RunRequest], is_last: bool = False) -> None:
        """Set `awaited` to those of these runs that are still worth waiting for."""
        earlier_runs = _submitted_statuses(self.runs.values(), self.context)
        policy = _StragglerPolicy(self.search.rules.patience, earlier_runs, is_last)
        parts = self._required_parts(runs)
        self.awaited = [run for part in parts for run in _runs_to_wait_for(part, self.context, policy)]

    def _required_parts(self, runs: Sequence[RunRequest]) -> list[Sequence[RunRequest]]:
        """Split the runs into parts. A decision needs results for half of each part.

        Tuning can do without one configuration, but a test cannot do without one of its methods.
        """
        if self.search.tune:
            return [runs]
        commands = unique_commands(command for command, _ in runs)
        return [[run for run in runs if run[0] is command] for command in commands]

    def wait_for(self, runs: Sequence[RunRequest], is_last: bool = False) -> None:
        """Raise `NotReady` if any of these runs is still worth waiting for."""
        self.update_awaited(runs, is_last)
        if self.awaited:
            raise NotReady

    def decision_key(self, kind: str, *terms: Any) -> str:
        """Return the key of a decision about these terms. Keys are stored, so their computation must never change."""
        text = json.dumps([sorted(self.group.values.items()), *terms])
        return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def add_decision(self, decision: Decision) -> Decision:
        self.unrecorded.append(decision)
        self.decisions.append(decision)
        return decision

    def decide(self, stage: str, commands: Sequence[Command], step: int, terms: Any, make_decision: Decide) -> Decision:
        """Return the decision among these commands at a step of `Search.counts`, and make it if none is recorded.

        `terms` is whatever else the decision depends on. The key changes with the commands, the seeds, the score, the
        terms and the first two words of `stage`.
        """
        search = self.search
        seeds, added = search.seeds[: search.counts[step]], search.seeds_added_at(step)
        runs = self.enter_stage(stage, commands, seeds)
        kind = "-".join(stage.split()[:2])
        metric = [getattr(search.metric, name) for name in key_readers(Metric)]
        command_keys = sorted(json.dumps(command.key) for command in commands)
        optional_terms = [term for term in (search.repeats, search.select_by.name) if term]
        key = self.decision_key(kind, command_keys, seeds, metric, search.rules.score, terms, *optional_terms)
        while (decision := self.context.recorded_decision(key)) and self._is_outdated(decision):
            key = self.decision_key(kind, key)
        if decision:
            self.decisions.append(decision)
            return decision
        latest = [(command, seed) for command, seed in runs if seed in added]  # earlier rounds waited for the others
        self.wait_for(latest, is_last=step + 1 == len(search.counts))
        scores = self.read_scores(runs)
        entries = [self.make_entry(command, seeds, scores) for command in commands]
        self._require_results(entries, latest)
        blank = Decision(key, self.group.values, "", scores.name, scores.lower, scores.warnings)
        decision = make_decision(blank, entries)
        submissions = self._unscored_submissions(decision)
        return self.add_decision(replace(decision, reason=f"{stage}: {decision.reason}", sendings=submissions))

    def _is_outdated(self, decision: Decision) -> bool:
        """Return whether a run that counted against a configuration was submitted again, and has not crashed again."""
        crashed = ((ruling.entry.command.key, seed) for ruling in decision.rulings for seed in ruling.entry.crashed)
        submitted = self.context.submitted
        if any(key in submitted and submitted[key].state in ACTIVE_STATES | {"done"} for key in crashed):
            return True
        return self._unscored_submissions(decision) > decision.sendings

    def _unscored_submissions(self, decision: Decision) -> int:
        """Count the submissions of a decision's runs that had no score.

        These runs were already done, so their state cannot show that they ran again.
        """
        unscored = ((ruling.entry.command.key, seed) for ruling in decision.rulings for seed in ruling.entry.unscored)
        return sum(self.context.submission_counts.get(key, 0) for key in unscored)

    def read_scores(self, runs: Sequence[RunRequest]) -> SearchScores:
        """Return the scores of the done runs among these. Raise `NotReady` if they have not all been read yet."""
        done = [status for status in _submitted_statuses(runs, self.context) if status.state == "done"]
        scores = self.context.scores(self.search, done) if done else SearchScores({})
        if not scores:
            raise NotReady
        return scores

    def make_entry(self, command: Command, seeds: Sequence[int], scores: SearchScores) -> SeedScores:
        """Collect a command's scores, and sort its other seeds into crashed, unscored and missing."""
        values, crashed, unscored, missing = {}, [], [], []
        for seed in seeds:
            key = (command.key, seed)
            status = self.context.submitted.get(key)
            if key in scores.values:
                values[seed] = scores.values[key]
            elif status and status.state == "done":
                unscored.append(seed)
            elif status and status.state == "failed" and status.failure in COUNTED_FAILURES:
                crashed.append(seed)
            else:
                missing.append(seed)
        ignores_seed = any((command.key, seed) in scores.ignoring_seeds for seed in values)
        return SeedScores(command, values, tuple(crashed), tuple(unscored), tuple(missing), ignores_seed)

    def failure_score(self, entries: Sequence[SeedScores], lower: bool) -> float:
        """Return the score that a failed run gets: the group's worst, in these entries or in earlier decisions."""
        earlier = (ruling.entry for decision in self.decisions for ruling in decision.rulings)
        return ranking.worst_score((score for entry in (*earlier, *entries) for score in entry.scores.values()), lower)

    def _require_results(self, entries: list[SeedScores], runs: Sequence[RunRequest]) -> None:
        by_command = {entry.command: entry for entry in entries}
        for part in self._required_parts(runs):
            missing = sum(seed in by_command[command].missing for command, seed in part)
            if 2 * missing > len(part):
                raise self.make_error(f"{plural(missing, 'run')} of {self.stage} were cancelled, or could not be run")
        if not any(seed in by_command[command].scores for command, seed in runs):
            raise self.make_error(f"no run of {self.stage} has a score: they failed, ended in NaN or lack it")

    def make_error(self, message: str) -> HtsweepError:
        return HtsweepError(message, "`htsweep status` and `htsweep table --runs` say why")

"""A search through the real planner, with a function in place of a scheduler and a program."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from htsweep import planners
from htsweep.config.settings import read_settings
from htsweep.model.values import Command, Key, Run
from htsweep.planners import searches
from htsweep.planners.base import PlannerInput, SearchScores
from htsweep.planners.search_records import Decision, Search
from htsweep.planners.searches.replay import GroupProgress
from htsweep.run_status import RunStatus
from htsweep.sweeps.sweep import Sweep

Program = Callable[[Command, int], float]  # a run's score, given its seed


@dataclass
class Replay:
    program: Program
    lower: bool = False
    runs: dict[Key, RunStatus] = field(default_factory=dict)
    sendings: Counter[Key] = field(default_factory=Counter)
    decisions: dict[str, Decision] = field(default_factory=dict)
    values: dict[Key, float] = field(default_factory=dict)
    now: float = 0

    def known(self) -> PlannerInput:
        return PlannerInput(
            self.runs,
            submission_counts=self.sendings,
            now=self.now,
            recorded_decision=self.decisions.get,
            scores=self._scores,
        )

    def _scores(self, search: Search, runs: Sequence[RunStatus]) -> SearchScores:
        values = {item.run.key: self.values[item.run.key] for item in runs}
        return SearchScores({key: value for key, value in values.items() if math.isfinite(value)}, "score", self.lower)

    def ending(self, run: Run) -> RunStatus:
        self.values[run.key] = self.program(run.command, run.seed)
        return RunStatus(run, "done")

    def wake(self, search: Search) -> list[GroupProgress]:
        """Do what a controller job does: record the decisions that are due, and submit their runs."""
        courses = searches.replay_search(search, self.known())
        self.decisions.update((one.question, one) for course in courses for one in course.unrecorded)
        for command, seed in [run for course in courses for run in course.due]:
            run = Run(len(self.runs), command, seed)
            self.sendings[run.key] += 1
            self.runs[run.key] = self.ending(run)
        return courses

    def finish(self, search: Search) -> list[GroupProgress]:
        """Take steps until one submits nothing."""
        while True:
            sent = sum(self.sendings.values())
            courses = self.wake(search)
            if sum(self.sendings.values()) == sent:
                return courses


def search_of(lines: Sequence[str], settings: dict[str, Any], seeds: int = 1) -> Search:
    sweep = Sweep("s", [Command(tuple(line.split())) for line in lines], read_settings(settings))
    search = planners.plan_sweep(sweep, seeds, PlannerInput()).search
    assert search
    return search

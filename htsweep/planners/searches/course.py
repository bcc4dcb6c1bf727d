"""One group's way through a search: along the decisions on record, and then as far as the results allow."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep.config.metric import Metric
from htsweep.config.schema import keys
from htsweep.errors import HtsweepError
from htsweep.planners.base import Known, Scores
from htsweep.planners.search_values import Decision, Group, Search
from htsweep.planners.searches import awaiting
from htsweep.planners.searches.awaiting import Patience
from htsweep.results import ranking
from htsweep.results.ranking import OWN_FAULTS, Entry
from htsweep.units import plural
from htsweep.values import LIVE, Command, Key, Wanted, distinct

Decide = Callable[[Decision, list[Entry]], Decision]  # fills in a decision that has only its question and its metric


class Pending(Exception):
    """The course can go no further for now."""


@dataclass
class Course:
    search: Search
    group: Group
    known: Known
    runs: dict[Key, Wanted] = field(default_factory=dict)  # all that it has come to want
    decisions: list[Decision] = field(default_factory=list)  # that it has gone by
    new: list[Decision] = field(default_factory=list)  # those of them that are not on record
    stage: str = ""
    settings: int = 0  # in that stage
    awaited: list[Wanted] = field(default_factory=list)
    winner: Command | None = None  # with its first fold or other repeat, if it has several
    is_over: bool = False
    problem: HtsweepError | None = None  # why it cannot go on by itself

    @property
    def due(self) -> list[Wanted]:
        return [run for run in self.awaited if awaiting.is_due(run, self.known)]

    def enter(self, stage: str, commands: Sequence[Command], seeds: Sequence[int]) -> list[Wanted]:
        """Returns the runs of the stage, which are wanted from now on."""
        self.stage, self.settings = stage, len(self.search.configurations(commands))
        runs = [(command, seed) for command in commands for seed in seeds]
        self.runs.update(((command.key, seed), (command, seed)) for command, seed in runs)
        return runs

    def look_at(self, runs: Sequence[Wanted], is_last: bool = False) -> None:
        patience = Patience(self.search.rules.patience, awaiting.sent(self.runs.values(), self.known), is_last)
        self.awaited = [run for part in self._parts(runs) for run in awaiting.awaited(part, self.known, patience)]

    def _parts(self, runs: Sequence[Wanted]) -> list[Sequence[Wanted]]:
        """Half of each must be in for a decision. A race can do without a setting, but no test without a method."""
        if self.search.tune:
            return [runs]
        return [[run for run in runs if run[0] is command] for command in distinct(command for command, _ in runs)]

    def wait_for(self, runs: Sequence[Wanted], is_last: bool = False) -> None:
        self.look_at(runs, is_last)
        if self.awaited:
            raise Pending

    def question(self, kind: str, *terms: Any) -> str:
        text = json.dumps([sorted(self.group.values.items()), *terms])
        return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def keep(self, decision: Decision) -> Decision:
        self.new.append(decision)
        self.decisions.append(decision)
        return decision

    def decided(self, stage: str, commands: Sequence[Command], step: int, terms: Any, decide: Decide) -> Decision:
        """The decision among these commands at a step of `Search.counts`. It is made only if none is on record.

        `terms` are what else it depends on. Other commands, seeds, scores or terms make it another question.
        """
        search = self.search
        seeds, added = search.seeds[: search.counts[step]], search.added(step)
        runs = self.enter(stage, commands, seeds)
        kind = "-".join(stage.split()[:2])
        metric = [getattr(search.metric, name) for name in keys(Metric)]
        named = sorted(json.dumps(command.key) for command in commands)
        more = [one for one in (search.repeats, search.select_by.name) if one]
        question = self.question(kind, named, seeds, metric, search.rules.score, terms, *more)
        while (decision := self.known.decision(question)) and self._is_outdated(decision):
            question = self.question(kind, question)
        if decision:
            self.decisions.append(decision)
            return decision
        latest = [(command, seed) for command, seed in runs if seed in added]  # the others have had their time
        self.wait_for(latest, is_last=step + 1 == len(search.counts))
        scores = self.scores(runs)
        entries = [self.entry(command, seeds, scores) for command in commands]
        self._require_results(entries, latest)
        blank = Decision(question, self.group.values, "", scores.name, scores.lower, scores.doubts)
        decision = decide(blank, entries)
        return self.keep(replace(decision, reason=f"{stage}: {decision.reason}", sendings=self._sendings(decision)))

    def _is_outdated(self, decision: Decision) -> bool:
        """Whether a run that it held against a setting has been sent again since, and has not crashed again."""
        crashed = ((one.entry.command.key, seed) for one in decision.rulings for seed in one.entry.crashed)
        if any(key in self.known.own and self.known.own[key].state in LIVE | {"done"} for key in crashed):
            return True
        return self._sendings(decision) > decision.sendings

    def _sendings(self, decision: Decision) -> int:
        """Of its runs that had no score. Those were done already, so their state cannot show that they ran again."""
        unscored = ((one.entry.command.key, seed) for one in decision.rulings for seed in one.entry.unscored)
        return sum(self.known.sendings.get(key, 0) for key in unscored)

    def scores(self, runs: Sequence[Wanted]) -> Scores:
        done = [item for item in awaiting.sent(runs, self.known) if item.state == "done"]
        scores = self.known.scores(self.search, done) if done else Scores({})
        if not scores:
            raise Pending
        return scores

    def entry(self, command: Command, seeds: Sequence[int], scores: Scores) -> Entry:
        values, crashed, unscored, missing = {}, [], [], []
        for seed in seeds:
            key = (command.key, seed)
            item = self.known.own.get(key)
            if key in scores.values:
                values[seed] = scores.values[key]
            elif item and item.state == "done":
                unscored.append(seed)
            elif item and item.state == "failed" and item.failure in OWN_FAULTS:
                crashed.append(seed)
            else:
                missing.append(seed)
        ignores_seed = any((command.key, seed) in scores.ignoring_seeds for seed in values)
        return Entry(command, values, tuple(crashed), tuple(unscored), tuple(missing), ignores_seed)

    def worst(self, entries: Sequence[Entry], lower: bool) -> float:
        """Return the score that a failed run takes: the worst that the group has had, in these entries or before."""
        earlier = (ruling.entry for decision in self.decisions for ruling in decision.rulings)
        return ranking.worst((score for entry in (*earlier, *entries) for score in entry.scores.values()), lower)

    def _require_results(self, entries: list[Entry], runs: Sequence[Wanted]) -> None:
        of = {id(entry.command): entry for entry in entries}
        for part in self._parts(runs):
            missing = sum(seed in of[id(command)].missing for command, seed in part)
            if 2 * missing > len(part):
                raise self.stuck(f"{plural(missing, 'run')} of {self.stage} were cancelled, or could not be run")
        if not any(seed in of[id(command)].scores for command, seed in runs):
            raise self.stuck(f"no run of {self.stage} has a score: they failed, ended in NaN or lack it")

    def stuck(self, problem: str) -> HtsweepError:
        return HtsweepError(problem, "`htsweep status` and `htsweep table --runs` say why")

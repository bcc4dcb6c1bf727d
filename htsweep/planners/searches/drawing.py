"""The settings of a race, drawn wave by wave: first at random, as the sweep itself would, and then by a sampler."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.planners.base import Scores
from htsweep.planners.search_values import Decision, Trial
from htsweep.planners.searches import study
from htsweep.planners.searches.course import Course, Pending
from htsweep.sweeps.space import Base, draws
from htsweep.units import plural
from htsweep.values import Command, Wanted

STAGE = "drawing"


def field(course: Course) -> list[Command]:
    """Every setting, once all have been drawn."""
    tune = course.search.tune
    assert tune
    trials: list[study.Tried] = []
    for wave in itertools.count():
        if len(trials) >= tune.trials:
            break
        question = course.question("draw", wave)
        if decision := course.known.decision(question):
            course.decisions.append(decision)
        else:
            decision = course.keep(_next_wave(course, question, trials))
        trials += filter(None, (_tried(course, trial) for trial in decision.trials))
    return _commands(course, trials[: tune.trials])


def _tried(course: Course, trial: Trial) -> study.Tried | None:
    """None if the sweep has changed so that it could not have been drawn now. A narrower range is no such change."""
    space, bases = course.search.space, course.group.bases
    assert space
    for index, base in enumerate(bases):
        if base.point == trial.point and base.ranges.keys() == trial.values.keys():
            points = [space.point(base, repeat | trial.values) for repeat in base.repeats or [{}]]
            commands = [space.command(point) for point in points if not space.excludes(point)]
            return study.Tried(index, trial.values, [replace(one, labels=course.group.labels) for one in commands])
    return None


def _commands(course: Course, trials: Sequence[study.Tried]) -> list[Command]:
    commands = [*course.group.commands, *(command for trial in trials for command in trial.commands)]
    return list({command.key: command for command in commands}.values())


def _next_wave(course: Course, question: str, trials: list[study.Tried]) -> Decision:
    """It waits until half of the places are free, so that a wave is more than a run or two."""
    tune, bases, seed = course.search.tune, course.group.bases, course.search.seeds[0]
    assert tune
    runs = course.enter(STAGE, _commands(course, trials), [seed])
    course.look_at(runs)
    configurations = course.search.configurations(command for command, _ in runs)
    awaited = course.search.configurations(command for command, _ in course.awaited)
    busy = awaited.keys() - course.search.configurations(course.group.commands).keys()
    left = tune.trials - len(trials)
    count = min(tune.parallel - len(busy), left)
    if count < min(math.ceil(tune.parallel / 2), left):
        raise Pending
    at_random = max(tune.parallel, sum(base.samples for base in bases))
    scores = _scores(course, runs, can_do_without=len(configurations) < at_random) if trials else Scores({})
    if len(trials) < at_random or not scores.values:
        drawn = list(itertools.islice(_at_random(bases), len(trials), len(trials) + count))
        return Decision(
            question, course.group.values, f"{plural(count, 'setting')} drawn at random", trials=tuple(drawn)
        )
    known = course.search.results(course.entry(command, [seed], scores) for command, _ in runs)
    results = {commands[0].key: known[key] for key, commands in configurations.items() if key not in busy}
    drawn = study.ask(bases, trials, results, scores.lower, count)
    reason = f"{plural(count, 'setting')} drawn by Optuna's TPE, from {plural(len(results), 'result')}"
    return Decision(question, course.group.values, reason, scores.name, scores.lower, scores.doubts, (), tuple(drawn))


def _scores(course: Course, runs: list[Wanted], can_do_without: bool) -> Scores:
    """Nothing more is drawn while runs that are done lack the metric."""
    try:
        scores = course.scores(runs)
        if not (scores.values or can_do_without):
            raise course.stuck("no setting that was drawn has a score: they failed, or ended in NaN")
    except HtsweepError:
        if course.awaited:
            raise Pending from None
        raise
    return scores


def _at_random(bases: Sequence[Base]) -> Iterator[Trial]:
    for values in zip(*(draws(base.ranges, base.seed) for base in bases)):
        yield from (Trial(base.point, own) for base, own in zip(bases, values))

"""What has become of a sweep."""

from __future__ import annotations

import shlex
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from htsweep import params
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.errors import HtsweepError
from htsweep.ops import leftovers, plan
from htsweep.ops.lookup import find_manifest, find_store
from htsweep.ops.tracker import RunStatus, Survey, Tracker
from htsweep.store.folder import Store
from htsweep.sweeps import catalog, seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.units import plural
from htsweep.values import LIVE, Command, Run, Trained

QUIET = 600  # seconds without news after which a wait asks the queue whether its jobs still exist


@dataclass
class Status:
    store: Store
    runs: list[RunStatus]
    notes: list[str]
    settings: Settings  # those of runs that are in no batch yet
    unread: str = ""  # what is wrong with the sweep's file, if its settings could not be used

    @property
    def sweep(self) -> str:
        return self.store.name

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(item.state for item in self.runs)

    def __repr__(self) -> str:
        return f"<Status of {self.sweep}: {dict(self.counts)}>"

    @property
    def live(self) -> bool:
        return not LIVE.isdisjoint(self.counts)

    @cached_property
    def params(self) -> dict[Command, params.Params]:
        return params.configurations({id(item.run.command): item.run.command for item in self.runs}.values())

    @cached_property
    def varying(self) -> list[str]:
        return params.varying(self.params.values())

    def label(self, item: RunStatus) -> str:
        return f"{params.label(self.params[item.run.command], self.varying)} seed={item.run.seed}".strip()

    def argv(self, item: RunStatus) -> list[str]:
        return seeds.arguments(item.run, (item.batch.settings if item.batch else self.settings).seed_args)

    def select(self, numbers: Iterable[int] | None = None, where: Iterable[str] = ()) -> list[RunStatus]:
        """The runs that have one of these numbers, and pass every KEY=VALUE filter. None stands for any number."""
        numbers, chosen = None if numbers is None else set(numbers), self.runs
        if numbers and (missing := numbers - {item.run.number for item in chosen}):
            raise HtsweepError(f"{self.sweep} has no run {min(missing)}", f"`htsweep show {self.sweep}` lists them")
        if where := list(where):
            wanted = params.conditions(where, {"seed", *(name for row in self.params.values() for name in row)})
            chosen = [i for i in chosen if params.matches({**self.params[i.run.command], "seed": i.run.seed}, wanted)]
            if not chosen:
                raise HtsweepError(
                    f"no run of {self.sweep} has {' and '.join(where)}", "`htsweep status` shows the values"
                )
        return [item for item in chosen if numbers is None or item.run.number in numbers]

    @property
    def request(self) -> dict[str, Any]:
        batches = {item.batch for item in self.runs if item.batch and item.batch.request}
        return max(batches, key=lambda batch: batch.number).request if batches else {}

    @property
    def resubmission(self) -> str:
        """The command that submits this sweep as it was last submitted."""
        overrides = self.request.get("overrides", {})
        return shlex.join(
            ["htsweep", "submit", self.sweep, *(w for k, v in overrides.items() for w in ("-s", f"{k}={v}"))]
        )

    def only(self, runs: Iterable[Run] | None) -> Status:
        numbers = None if runs is None else {run.number for run in runs}
        return self if numbers is None else replace(self, runs=[i for i in self.runs if i.run.number in numbers])

    def rows(self) -> Iterator[dict[str, Any]]:
        """Each run, as `--json` prints it."""
        for item in self.runs:
            number, command, seed = item.run
            yield {
                "run": number,
                "seed": seed,
                "argv": self.argv(item),
                **vars(command.resources),
                "params": self.params[command],
                "state": item.state,
                "failure": item.failure,
                "exit_code": item.exit_code,
                "attempts": item.attempts,
                "detail": item.detail,
                "machine": item.machine or None,
                "batch": item.batch and item.batch.number,
                "code": item.batch and item.batch.payload.code,
                "training_run": command.source and command.source.name,
                "steps": (item.outcome or {}).get("steps", []),
                "left_behind": [
                    {"name": one.name, "bytes": one.size, "files": one.files, "why": one.why}
                    for one in leftovers.left(item)
                ],
            }


def load_sweep(project: Project, name: str, overrides: Mapping[str, str] | None = None) -> Sweep:
    """A sweep, in which an evaluation has a command for each training run that is done or live."""
    sweep = catalog.load(project, name, overrides)
    trained = []
    for source in sweep.sources:
        batch = find_manifest(project, source.manifest) if source.manifest else None
        found = submitted(
            Tracker([find_store(project, batch.sweep if batch else source.sweep)], write=False), ask=False
        )
        if not found.runs:
            raise HtsweepError(f"{found.sweep} has not been submitted", f"submit it, and then {sweep.name}")
        chosen = found.select([run.number for run in batch.runs] if batch else None, source.where)
        trained += [(found.sweep, item.run) for item in chosen if item.state == "done" or item.state in LIVE]
    if sweep.sources and not trained:
        raise HtsweepError(f"none of the sources of {sweep.name} is done or live", "`htsweep status` says why")
    commands = [
        replace(one, side=one.side or run.command.side, source=Trained(origin, run.number, run.seed, run.command.argv))
        for one in (sweep.commands if trained else ())
        for origin, run in dict.fromkeys(trained)
    ]
    return replace(sweep, commands=commands) if commands else sweep


def from_survey(survey: Survey, unsubmitted: bool = True) -> Status:
    """The survey's runs, and those that the last request describes but did not send."""
    store, runs, notes = survey.store, list(survey.runs.values()), list(survey.notes)
    settings, request = store.project.settings, plan.last_request(survey)
    source, file = request.get("file", store.name), f"{SETTINGS_FILE}, where it holds for every sweep"
    unread = ""
    if unsubmitted and (path := catalog.locate(store.project, source)):
        try:
            sweep = load_sweep(store.project, source, request.get("overrides"))
            unsent = [run for run in plan.wanted(sweep, survey, None) if (run[0].key, run[1]) not in survey.runs]
            runs += map(RunStatus, plan.number(unsent, survey) if unsent else ())
            settings = sweep.settings
            file = source if path.suffix in catalog.YAML else file
            current = {command.key for command in sweep.commands}
            if former := sum(item.run.command.key not in current and not item.run.command.source for item in runs):
                overridden = " with the -s options last used" * bool(sweep.overrides)
                notes.append(f"{plural(former, 'run')} came from commands that are not in {source}{overridden}")
        except HtsweepError as problem:
            if not runs:
                raise
            unread = str(problem)
            notes.append(f"runs not yet submitted are left out: {unread}")
    runs.sort(key=lambda item: item.run.number)
    if unsubmitted:
        notes += leftovers.notes(runs, settings, file)
    return Status(store, runs, notes, settings, unread)


def submitted(tracker: Tracker, ask: bool = True) -> Status:
    return from_survey(tracker.survey(ask), unsubmitted=False)


def status(sweep: str, *, project: Project | str | Path | None = None) -> Status:
    """Every run of a sweep with its state. The scheduler is asked at most once."""
    return statuses([find_store(Project.find(project), sweep)])[0]


def statuses(stores: Sequence[Store]) -> list[Status]:
    return [from_survey(survey) for survey in Tracker(stores).surveys()]


def follow(tracker: Tracker, *, recheck: bool, only: Container[object] | None = None) -> Iterator[list[Status]]:
    """The sweeps' statuses whenever a run changes state, until no run, or none with a key in `only`, is live.

    The first look asks the queue. Later ones do only with `recheck`, and after a long silence.
    """
    ask, last, changed = True, None, time.monotonic()
    while True:
        began = time.monotonic()
        surveys = tracker.surveys(ask)
        states = [(item.state, item.attempts) for survey in surveys for item in survey.runs.values()]
        live = any(
            item.state in LIVE and (only is None or key in only) for one in surveys for key, item in one.runs.items()
        )
        if states != last:
            yield [from_survey(survey, unsubmitted=not live) for survey in surveys]
        if not live:
            return
        if ask or states != last:
            last, changed = states, time.monotonic()
        time.sleep(max(4 * (time.monotonic() - began) * (not ask), tracker.pause(surveys)))
        ask = recheck and time.monotonic() - changed > QUIET

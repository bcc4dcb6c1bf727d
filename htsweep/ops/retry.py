"""Repeating failed runs with the code that they ran with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from htsweep.config.scopes import refuse_beyond
from htsweep.config.settings import ALIASES
from htsweep.engine import describe, preflight, prepare, privacy, resuming, room
from htsweep.engine.advance import advance, send
from htsweep.engine.dispatch import Order, Sent
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError, suggest
from htsweep.names import FAILURES
from htsweep.planners.base import changed
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store.batch import Batch
from htsweep.sweeps.catalog import as_document, with_resources
from htsweep.values import Failure, Wanted, texts


@on_the_host
def retry(
    sweep: str,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    kinds: Iterable[Failure] | None = None,
    memory_gb: float | None = None,
    disk_gb: float | None = None,
    backend: str | None = None,
    dry_run: bool = False,
    overrides: Mapping[str, object] | None = None,
    project: Where = None,
    resume: bool = False,
) -> Sent:
    """Send failed runs again with their own seeds, snapshot, environment and settings.

    With `resume`, cancelled runs too, and each starts with the files of its last attempt in place.
    An empty `runs` or `kinds` selects nothing.
    """
    wanted = _kinds(kinds)
    given = {ALIASES.get(name, name.removeprefix("settings.")): str(value) for name, value in (overrides or {}).items()}
    given |= {name: str(size) for name, size in (("memory", memory_gb), ("disk", disk_gb)) if size}
    refuse_beyond(("batch", "run"), as_document(given), "retry")
    tracker = Tracker([resolve(project, sweep).store], write=not dry_run)
    (survey,) = advance(tracker)
    if "merge_as" in given and describe.whole(survey).settings.merge_as:
        problem = "retry cannot change merge_as: the sweep has its own, which holds for all its runs"
        raise HtsweepError(problem, "change that one; the next collect moves what is merged")
    chosen = [item for item in submitted(survey).select(runs, where) if _is_due(item, wanted, resume and kinds is None)]
    by_batch: dict[Batch, list[Wanted]] = {}
    for item in chosen:
        assert item.batch
        by_batch.setdefault(item.batch, []).append((item.run.command, item.run.seed))
    orders = [_again(batch, some, given, backend, dry_run) for batch, some in by_batch.items()]
    if orders:
        today = describe.settings_now(survey).but(as_document(given))
        preflight.enforce(room.check(survey, [run for order in orders for run in order.runs], today), today)
    if resume:
        orders = _resuming(orders, survey, chosen, given)
    return replace(send(tracker, survey, orders), asked=[run for order in orders for run in order.runs])


def _is_due(item: RunStatus, kinds: list[str], cancelled_too: bool) -> bool:
    return (item.state == "failed" and item.failure in kinds) or (item.state == "cancelled" and cancelled_too)


def _resuming(orders: list[Order], survey: Survey, chosen: list[RunStatus], given: Mapping[str, str]) -> list[Order]:
    """`resume_args` is seldom thought of before it is needed, so today's outranks the batch's own."""
    tarballs, today = resuming.tarballs(survey.store, chosen), describe.whole(survey).settings.resume_args
    orders = [replace(order, resumed=tarballs) for order in orders]
    if today and "resume_args" not in given:
        orders = [_with_arguments(order, today) for order in orders]
    for order in orders:
        runs = [survey.runs[command.key, seed] for command, seed in order.runs]
        resuming.check_arguments(survey.store, runs, order.settings)
    return orders


def _with_arguments(order: Order, words: tuple[str, ...]) -> Order:
    """Runs that were sent with an empty list, as a function's are, take none."""
    if order.settings.typed.get("resume_args") == []:
        return order
    return replace(order, settings=order.settings.but({"resume_args": list(words)}))


def _kinds(kinds: Iterable[str] | None) -> list[str]:
    wanted = list(FAILURES) if kinds is None else texts(kinds)
    for kind in wanted:
        if kind not in FAILURES:
            raise HtsweepError(f"there is no kind of failure {kind!r}", suggest(str(kind), FAILURES))
    return wanted


def _again(batch: Batch, runs: list[Wanted], given: Mapping[str, str], backend: str | None, dry_run: bool) -> Order:
    settings = batch.settings.but(as_document(given))
    if not backend:
        backend = settings.backend if "backend" in given else batch.backend
    if settings.affecting_results != batch.settings.affecting_results:
        how = (
            f"if the results are not affected, say so once they are done: htsweep submit {batch.sweep} --accept-changes"
        )
        log.warning(f"with these settings the runs have another version, and are not averaged with the others; {how}")
    resized = changed(runs, lambda command: with_resources(command, settings, given))
    holds_a_secret = privacy.refuse_new_secrets(settings, (command for command, _ in runs), [batch])
    payload = prepare.reused(batch, settings, backend, dry_run)
    return Order(resized, replace(payload, private=payload.private or holds_a_secret), settings, backend)

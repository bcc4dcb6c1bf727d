"""Which files an unfinished run can go on from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from htsweep.config.settings import Settings
from htsweep.engine import leftovers
from htsweep.errors import HtsweepError
from htsweep.progress import bar, log
from htsweep.states import RunStatus
from htsweep.store import unpacking
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.tarballs import is_usable
from htsweep.values import Key
from htsweep.worker import RESUME_ARGS, checkpoints, outputs
from htsweep.worker.outbox import tarball_name


def tarballs(store: Store, runs: Sequence[RunStatus]) -> dict[Key, str]:
    """Where each one's will lie, below the sweep's folder, once the run is sent again."""
    if any(item.batch and item.batch.settings.nodes > 1 for item in runs):
        raise HtsweepError("a run on several nodes cannot be resumed", "leave --resume out, to start it again")
    found = {item.run.key: tarball for item in runs if (tarball := _last(store, item))}
    if afresh := [item.run.number for item in runs if item.run.key not in found and item.attempts]:
        log.warning(f"{_which(afresh)} will start afresh, since none of the program's files were returned")
    if lack := next(_lacks(Ledger(store), runs), None):
        log.warning(lack)
    return found


def _which(numbers: list[int]) -> str:
    return f"run {numbers[0]}" + (f" and {len(numbers) - 1:,} more" if numbers[1:] else "")


def check_arguments(store: Store, runs: Sequence[RunStatus], settings: Settings) -> None:
    """Speak of `resume_args` that will not do what they seem to."""
    for word in settings.resume_args:
        for name in re.findall(r"(?<!\$)\{(?!(?:seed|run|checkpoint)\})(\w+)\}", word):
            log.warning(f"{{{name}}} in resume_args is no placeholder; the newest saved file is {{checkpoint}}")
    if settings.resume_args and any(_hides_arguments(item.run.command.argv) for item in runs):
        problem = "resume_args would go to the shell, and not to the program in its script"
        raise HtsweepError(
            problem, f"for later runs, write {RESUME_ARGS} in the script; for these, use -s 'resume_args=[]'"
        )
    if not checkpoints.is_named(settings.resume_args):
        return
    lacking = [item.run.number for item in bar(runs, what="looking") if _lacks_a_checkpoint(store, item, settings)]
    if lacking:
        problem = f"{_which(lacking)} left no {' or '.join(settings.checkpoint)}, and will start without resume_args"
        log.warning(f"{problem}; set `checkpoint` if the file has another name")


def _hides_arguments(argv: Sequence[str]) -> bool:
    is_a_script = argv[0] in ("bash", "sh") and argv[1:2] == ("-c",)
    return is_a_script and not any(RESUME_ARGS in word or "$@" in word for word in argv)


def _lacks_a_checkpoint(store: Store, item: RunStatus, settings: Settings) -> bool:
    earlier = fallback(store, item)
    try:
        times = unpacking.times(str(store.folder / earlier) if earlier else store.tarball(item.run.number))
    except (OSError, unpacking.Unreadable):  # of such a run, `tarballs` has spoken
        return False
    return not checkpoints.newest(times, settings.checkpoint)


def _lacks(ledger: Ledger, runs: Sequence[RunStatus]) -> Iterator[str]:
    for item in runs:
        assert item.batch
        without = f"run {item.run.number} goes on without"
        for name in ledger.pruned(item.run.number, item.batch.number):
            yield f"{without} {name}, which has been pruned"
        for row in leftovers.left(item):
            if row.why == outputs.TOO_LARGE:
                yield f"{without} {row.name}, which was over max_outputs"


def _last(store: Store, item: RunStatus) -> str | None:
    if not _has_its_own(store, item):
        return fallback(store, item)
    return f"{store.attempt(item.batch, item.run.number)}/{tarball_name(item.run.number)}"


def _has_its_own(store: Store, item: RunStatus) -> bool:
    """Return whether the tarball under the run's own name is the one to resume from."""
    assert item.batch
    number, tarball = item.run.number, store.tarball(item.run.number)
    if item.outcome:
        return not item.outcome.get("unbegun") and is_usable(tarball, item.batch.stamp)
    if number not in item.batch.resumed:
        return is_usable(tarball, item.batch.stamp)
    # A killed retry may not have moved the earlier tarball away yet; or its worker wrote one before it had any files.
    stamps = (batch.stamp for batch in reversed(store.batches()))
    return any(is_usable(tarball, stamp) for stamp in stamps) and bool(unpacking.times(tarball))


def fallback(store: Store, item: RunStatus) -> str | None:
    """What a run was resumed from, if its attempt left nothing, or ended before those files were put back."""
    earlier = item.batch.resumed.get(item.run.number) if item.batch and item.state != "done" else None
    return earlier if earlier and (store.folder / earlier).exists() and not _has_its_own(store, item) else None

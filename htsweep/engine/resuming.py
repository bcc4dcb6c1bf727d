"""Finding the files from which an unfinished run can be resumed."""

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
    """Return where each run's tarball will be once the run is submitted again, relative to the sweep's folder."""
    if any(status.batch and status.batch.settings.nodes > 1 for status in runs):
        raise HtsweepError("a run on several nodes cannot be resumed", "leave --resume out, to start it again")
    paths = {status.run.key: tarball for status in runs if (tarball := _last(store, status))}
    if restarting := [status.run.number for status in runs if status.run.key not in paths and status.attempts]:
        log.warning(f"{_which(restarting)} will start afresh, since none of the program's files were returned")
    if warning := next(_lacks(Ledger(store), runs), None):
        log.warning(warning)
    return paths


def _which(numbers: list[int]) -> str:
    return f"run {numbers[0]}" + (f" and {len(numbers) - 1:,} more" if numbers[1:] else "")


def check_arguments(store: Store, runs: Sequence[RunStatus], settings: Settings) -> None:
    """Warn or raise if `resume_args` will not work as the user probably expects."""
    for argument in settings.resume_args:
        for name in re.findall(r"(?<!\$)\{(?!(?:seed|run|checkpoint)\})(\w+)\}", argument):
            log.warning(f"{{{name}}} in resume_args is not a placeholder; the newest saved file is {{checkpoint}}")
    if settings.resume_args and any(_hides_arguments(status.run.command.argv) for status in runs):
        problem = "resume_args would go to the shell, and not to the program in its script"
        raise HtsweepError(
            problem, f"for later runs, write {RESUME_ARGS} in the script; for these, use -s 'resume_args=[]'"
        )
    if not checkpoints.is_named(settings.resume_args):
        return
    checked = bar(runs, what="checking")
    lacking = [status.run.number for status in checked if _lacks_a_checkpoint(store, status, settings)]
    if lacking:
        problem = f"{_which(lacking)} left no {' or '.join(settings.checkpoint)}, and will start without resume_args"
        log.warning(f"{problem}; set `checkpoint` if the file has another name")


def _hides_arguments(argv: Sequence[str]) -> bool:
    is_a_script = argv[0] in ("bash", "sh") and argv[1:2] == ("-c",)
    return is_a_script and not any(RESUME_ARGS in argument or "$@" in argument for argument in argv)


def _lacks_a_checkpoint(store: Store, status: RunStatus, settings: Settings) -> bool:
    earlier = fallback(store, status)
    try:
        times = unpacking.times(str(store.folder / earlier) if earlier else store.tarball(status.run.number))
    except (OSError, unpacking.Unreadable):  # `resume_tarballs` has already warned about this run
        return False
    return not checkpoints.newest(times, settings.checkpoint)


def _lacks(ledger: Ledger, runs: Sequence[RunStatus]) -> Iterator[str]:
    for status in runs:
        assert status.batch
        without = f"run {status.run.number} resumes without"
        for name in ledger.pruned(status.run.number, status.batch.number):
            yield f"{without} {name}, which has been pruned"
        for row in leftovers.left(status):
            if row.why == outputs.TOO_LARGE:
                yield f"{without} {row.name}, which was over max_outputs"


def _last(store: Store, status: RunStatus) -> str | None:
    if not _has_its_own(store, status):
        return fallback(store, status)
    return f"{store.attempt(status.batch, status.run.number)}/{tarball_name(status.run.number)}"


def _has_its_own(store: Store, status: RunStatus) -> bool:
    """Return whether the tarball under the run's own name is the one to resume from."""
    assert status.batch
    number, tarball = status.run.number, store.tarball(status.run.number)
    if status.outcome:
        return not status.outcome.get("unbegun") and is_usable(tarball, status.batch.stamp)
    if number not in status.batch.resumed:
        return is_usable(tarball, status.batch.stamp)
    # A killed retry may not have moved the earlier tarball away yet, or its worker may have written an empty one.
    stamps = (batch.stamp for batch in reversed(store.batches()))
    return any(is_usable(tarball, stamp) for stamp in stamps) and bool(unpacking.times(tarball))


def fallback(store: Store, status: RunStatus) -> str | None:
    """Return the tarball that a run was resumed from, if its last attempt left nothing usable."""
    earlier = status.batch.resumed.get(status.run.number) if status.batch and status.state != "done" else None
    return earlier if earlier and (store.folder / earlier).exists() and not _has_its_own(store, status) else None

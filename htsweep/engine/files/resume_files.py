"""Finding the files from which an unfinished run can be resumed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from htsweep.config.settings import Settings
from htsweep.engine.state import unsaved_outputs
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Key
from htsweep.run_status import RunStatus
from htsweep.store import read_tarball
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.store.tarballs import can_resume_from
from htsweep.util.console import log, progress_bar
from htsweep.worker import RESUME_ARGS
from htsweep.worker.outbox import tarball_name
from htsweep.worker.outputs import checkpoints, select_files


def resume_tarballs(store: Store, runs: Sequence[RunStatus]) -> dict[Key, str]:
    """Return where each run's tarball will be once the run is submitted again, relative to the sweep's folder."""
    if any(status.batch and status.batch.settings.nodes > 1 for status in runs):
        raise HtsweepError("a run on several nodes cannot be resumed", "leave --resume out, to start it again")
    paths = {status.run.key: tarball for status in runs if (tarball := _resume_path(store, status))}
    if restarting := [status.run.number for status in runs if status.run.key not in paths and status.attempts]:
        log.warning(f"{_describe_runs(restarting)} will start afresh, since none of the program's files were returned")
    if warning := next(_missing_file_warnings(MergeLedger(store), runs), None):
        log.warning(warning)
    return paths


def _describe_runs(numbers: list[int]) -> str:
    return f"run {numbers[0]}" + (f" and {len(numbers) - 1:,} more" if numbers[1:] else "")


def check_resume_args(store: Store, runs: Sequence[RunStatus], settings: Settings) -> None:
    """Warn or raise if `resume_args` will not work as the user probably expects."""
    for argument in settings.resume_args:
        for name in re.findall(r"(?<!\$)\{(?!(?:seed|run|checkpoint)\})(\w+)\}", argument):
            log.warning(f"{{{name}}} in resume_args is not a placeholder; the newest saved file is {{checkpoint}}")
    if settings.resume_args and any(_shell_drops_arguments(status.run.command.argv) for status in runs):
        problem = "resume_args would go to the shell, and not to the program in its script"
        hint = f"for later runs, write {RESUME_ARGS} in the script; for these, use -s 'resume_args=[]'"
        raise HtsweepError(problem, hint)
    if not checkpoints.uses_checkpoint(settings.resume_args):
        return
    checked = progress_bar(runs, description="checking")
    if lacking := [status.run.number for status in checked if _lacks_checkpoint(store, status, settings)]:
        names = " or ".join(settings.checkpoint)
        problem = f"{_describe_runs(lacking)} left no {names}, and will start without resume_args"
        log.warning(f"{problem}; set `checkpoint` if the file has another name")


def _shell_drops_arguments(argv: Sequence[str]) -> bool:
    is_a_script = argv[0] in ("bash", "sh") and argv[1:2] == ("-c",)
    return is_a_script and not any(RESUME_ARGS in argument or "$@" in argument for argument in argv)


def _lacks_checkpoint(store: Store, status: RunStatus, settings: Settings) -> bool:
    earlier = fallback_tarball(store, status)
    try:
        times = read_tarball.write_times(str(store.folder / earlier) if earlier else store.tarball(status.run.number))
    except (OSError, read_tarball.UnreadableTarball):  # `resume_tarballs` has already warned about this run
        return False
    return not checkpoints.find_newest(times, settings.checkpoint)


def _missing_file_warnings(ledger: MergeLedger, runs: Sequence[RunStatus]) -> Iterator[str]:
    for status in runs:
        assert status.batch
        without = f"run {status.run.number} resumes without"
        for name in ledger.pruned(status.run.number, status.batch.number):
            yield f"{without} {name}, which has been pruned"
        for row in unsaved_outputs.skipped_outputs(status):
            if row.why == select_files.TOO_LARGE:
                yield f"{without} {row.name}, which was over max_outputs"


def _resume_path(store: Store, status: RunStatus) -> str | None:
    if not _has_own_tarball(store, status):
        return fallback_tarball(store, status)
    return f"{store.attempt_folder(status.batch, status.run.number)}/{tarball_name(status.run.number)}"


def _has_own_tarball(store: Store, status: RunStatus) -> bool:
    """Return whether the tarball under the run's own name is the one to resume from."""
    assert status.batch
    number, tarball = status.run.number, store.tarball(status.run.number)
    if status.outcome:
        return not status.outcome.get("unbegun") and can_resume_from(tarball, status.batch.stamp)
    if number not in status.batch.resumed:
        return can_resume_from(tarball, status.batch.stamp)
    # A killed retry may not have moved the earlier tarball away yet, or its worker may have written an empty one.
    stamps = (batch.stamp for batch in reversed(store.batches()))
    return any(can_resume_from(tarball, stamp) for stamp in stamps) and bool(read_tarball.write_times(tarball))


def fallback_tarball(store: Store, status: RunStatus) -> str | None:
    """Return the tarball that a run was resumed from, if its last attempt left nothing usable."""
    earlier = status.batch.resumed.get(status.run.number) if status.batch and status.state != "done" else None
    return earlier if earlier and (store.folder / earlier).exists() and not _has_own_tarball(store, status) else None

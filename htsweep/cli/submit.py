"""The commands that create, list and submit sweeps: init, show, submit, retry, list and export."""

from __future__ import annotations

import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from htsweep.cli import status, terminal
from htsweep.cli.argument_parser import (
    GIGABYTES,
    POSITIVE,
    SEEDS,
    Subcommands,
    add_backend,
    add_selection,
    add_set,
    add_sweep,
    repeatable,
)
from htsweep.cli.host_forwarding import RUNS_HERE, OnHost, sync_code
from htsweep.model.constants import FAILURE_KINDS
from htsweep.model.units import format_size, plural

if TYPE_CHECKING:
    from htsweep.engine.submit.dispatch import Sent
    from htsweep.model.errors import VersionConflict
    from htsweep.remote.client import RemoteProject


PREVIEW = 20  # runs that `show` lists, and lines of a long file that a dry run prints
CHANGE_FLAGS = ("rerun", "rerun_stale", "accept_changes", "like")


def add_submit_commands(commands: Subcommands) -> None:
    command = commands.add(
        "init",
        init,
        "make a folder a project",
        "init",
        "init my-project --example",
        "init again --from train.bundle.tar.gz",
        on_host=RUNS_HERE,
    )
    command.add_argument("folder", metavar="DIR", nargs="?", default=".", help="default: the current folder")
    command.add_argument("--example", action="store_true", help="write the RL example, as in an empty folder")
    command.add_argument(
        "--from", dest="bundle", metavar="BUNDLE", help="restore the code, settings and runs of a bundle"
    )

    command = commands.add(
        "show",
        show,
        "list a sweep's runs and total resources; changes nothing",
        "show train 10",
        on_host=OnHost(before=sync_code),
    )
    _add_sweep_and_seeds(command)
    command.add_argument("--all", action="store_true", help=f"list every run, not the first {PREVIEW}")
    command.add_argument("--json", action="store_true", help="print one JSON object")

    command = commands.add(
        "submit",
        submit,
        "submit every run that is not done or active, with the current code",
        "submit train 10 --limit 5 --wait",
        "submit train 10",
        "submit train --run 7 --rerun",
        "submit train --rerun-stale",
        "submit train 15 --like train/1",
        "submit final 100-109",
        "submit train -s tune.for_each=env-id",
        "submit train 5 --until-decided algo --max-seeds 30",
        on_host=OnHost(before=_upload_for_submit),
    )
    _add_sweep_and_seeds(command)
    add_submission_flags(command)
    add_selection(command)
    command.add_argument("--limit", type=POSITIVE, metavar="N", help="submit only N runs, spread over the sweep")
    command.add_argument("--commit", **repeatable("REV"), help="use this revision's code; give two for an A/B test")
    command.add_argument("--image", action="append", default=[], help="run in this container; give two for an A/B test")
    add_change_flags(command)
    command.add_argument("--only", action="store_true", help="submit no run of the earlier stages in its `sources`")

    command = commands.add(
        "retry",
        retry,
        "repeat failed runs with the code that they ran with",
        "retry train",
        "retry train --kind out_of_memory --memory 16",
        "retry train --run 17 --backend local",
        "retry train --resume",
    )
    add_sweep(command)
    add_selection(command)
    command.add_argument(
        "--resume", action="store_true", help="continue from the last attempt's files; includes cancelled runs"
    )
    command.add_argument(
        "--kind", choices=FAILURE_KINDS, action="append", metavar="KIND", help="only this kind of failure: %(choices)s"
    )
    command.add_argument("--memory", type=GIGABYTES, metavar="GB", help="the new memory request")
    command.add_argument("--disk", type=GIGABYTES, metavar="GB", help="the new disk request")
    add_set(command)
    add_submission_flags(command)


def add_list_commands(commands: Subcommands) -> None:
    command = commands.add("list", list_command, "list experiments, templates or manifests", "list", "list manifests")
    kinds = ("experiments", "templates", "manifests")
    command.add_argument("what", nargs="?", choices=kinds, default="experiments", help="default: experiments")

    command = commands.add(
        "export",
        export,
        "write a sweep as a command file",
        "export tune -o commands/fixed.txt",
        on_host=OnHost(writes_files=True),
    )
    add_sweep(command)
    add_set(command)
    command.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of printing")


def _add_sweep_and_seeds(command: Any) -> None:
    add_sweep(command)
    command.add_argument(
        "seeds",
        metavar="SEEDS",
        nargs="?",
        type=SEEDS,
        help="a count, or seeds such as 100-109 or 3,8,11; default: those of the last submit, or else 1",
    )
    command.add_argument(
        "--until-decided",
        metavar="PARAM",
        help="add SEEDS more seeds to each task until PARAM's values differ significantly",
    )
    command.add_argument("--max-seeds", type=POSITIVE, metavar="N", help="the limit for --until-decided; default: 30")
    add_set(command)


def add_submission_flags(command: Any) -> None:
    """Add the flags that run, submit and retry share."""
    add_backend(command)
    command.add_argument("--dry-run", action="store_true", help="print what would be submitted, and change nothing")
    command.add_argument("--runs-per-job", type=POSITIVE, metavar="K", help="pack K short runs into a job")
    command.add_argument("--wait", action="store_true", help="wait for the runs, then collect them")
    command.add_argument("-p", "--max-parallel", type=POSITIVE, metavar="N", help="run at most N at a time")


def add_change_flags(command: Any) -> None:
    """Add the flags that say what happens to earlier runs."""
    command.add_argument(
        "--rerun", action="store_true", help="also repeat done and active runs; results move to attempts/"
    )
    command.add_argument("--rerun-stale", action="store_true", help="as --rerun, but only for stale runs")
    command.add_argument("--accept-changes", action="store_true", help="record that the changes affect no result")
    command.add_argument("--like", metavar="VERSION", help="use the code and settings of this version, or of SWEEP/N")


def _version_overrides(commits: list[str], images: list[str]) -> dict[str, str]:
    """Return the overrides for `--commit` and `--image`.

    One revision or image applies to all runs. Several become `sides`, named after the revisions or else the images.
    """
    from htsweep.model.errors import HtsweepError

    overrides, several = {}, {}
    for key, setting, values in (("commit", "commit", commits), ("image", "environment.container", images)):
        if len(values) == 1:
            overrides[setting] = values[0]
        elif values:
            several[key] = values
    first = several.get("commit") or several.get("image", [])
    names = [re.sub(r"\W+", "-", value.rpartition("/")[2]).strip("-") for value in first]
    for key, values in several.items():
        if len(set(names)) != len(values):
            hint = "name them under `sides` in YAML"
            raise HtsweepError("these revisions and images do not make distinct sides", hint)
        overrides |= {f"sides.{name}.{key}": value for name, value in zip(names, values)}
    return overrides


def _overrides_from_flags(arguments: Namespace) -> dict[str, object]:
    """Return the settings that `-s` and the other flags override."""
    flags = {name: getattr(arguments, name, None) for name in ("max_parallel", "runs_per_job")}
    flags["until_decided.between"] = getattr(arguments, "until_decided", None)
    flags["until_decided.max_seeds"] = getattr(arguments, "max_seeds", None)
    flags |= _version_overrides(getattr(arguments, "commit", []), getattr(arguments, "image", []))
    return dict(arguments.set) | {f"settings.{name}": value for name, value in flags.items() if value}


def _upload_for_submit(remote: RemoteProject, arguments: Namespace) -> None:
    remote.upload_code(arguments.sweep, {name: str(value) for name, value in _overrides_from_flags(arguments).items()})


def init(arguments: Namespace) -> None:
    from htsweep.ops.init import init, init_from_bundle

    steps = [] if arguments.folder == "." else [f"cd {shlex.quote(arguments.folder)}"]
    if arguments.bundle:
        sweep, run = init_from_bundle(arguments.bundle, arguments.folder)
        name = shlex.quote(sweep)
        steps += [f"htsweep table {name}", f"htsweep submit {name} --run {run} --rerun   # or more seeds"]
        return print("\n  ".join([f"made a project of {arguments.bundle} in {arguments.folder}\nnext:", *steps]))
    written, kept = init(arguments.folder, arguments.example)
    names = " and ".join(written) if 0 < len(written) < 3 else f"{len(written)} files"
    print(f"wrote {names} to {arguments.folder}" + (f"; kept your {', '.join(kept)}" if kept else ""))
    if "generate_commands.py" in written:
        comment = "what the example train.py needs; or, on a laptop, pip install -r requirements.txt"
        steps += [f"htsweep env build   # {comment}", "python generate_commands.py", "./submit.sh demo 2 --wait"]
    else:
        steps += ["htsweep doctor", "htsweep submit NAME SEEDS   # for commands/NAME.txt"]
    print("\n  ".join(["next:", *steps]))


def show(arguments: Namespace) -> None:
    from htsweep.cli import search_screen, status_screen
    from htsweep.ops.show import show

    status = show(arguments.sweep, arguments.seeds, overrides=_overrides_from_flags(arguments))
    if arguments.json:
        return status_screen.print_status_json(status)
    listed = status.runs if arguments.all else status.runs[:PREVIEW]
    rows = [
        (
            "-" if item.run.command.is_placeholder else item.run.number,
            item.state,
            status_screen.describe_run(status, item),
        )
        for item in listed
    ]
    terminal.print_lines(terminal.format_table([("run", "state", "command"), *rows], 3, fit=False))
    for note in status.notes:
        terminal.print_lines(terminal.format_note(note))
    if len(listed) < len(status.runs):
        print(f"... and {len(status.runs) - len(listed):,} more; --all lists them")
    requests = [item.run.command.resources for item in status.runs]
    print(f"\n{status_screen.headline(status)} in {plural(len(status.params), 'configuration')}")
    memory = format_size(sum(request.memory_gb for request in requests))
    disk = format_size(sum(request.disk_gb for request in requests))
    cpus = plural(sum(request.cpus for request in requests), "CPU")
    gpus = plural(sum(request.gpus for request in requests), "GPU")
    print(f"in total: {memory} memory, {disk} disk, {cpus}, {gpus}")
    terminal.print_lines(status_screen.render_stages(status))
    if status.search:
        terminal.print_lines(["", *search_screen.render_plan(status, status.search)])


def submit(arguments: Namespace) -> int:
    from htsweep.ops.submit import submit

    names = ("backend", "dry_run", "limit", "only", "where", *CHANGE_FLAGS)
    options: dict[str, Any] = {name: getattr(arguments, name) for name in names}
    options["overrides"] = _overrides_from_flags(arguments)
    sent = ask_until_submitted(
        lambda **answer: submit(arguments.sweep, arguments.seeds, runs=arguments.run, **options | answer),
        arguments.dry_run,
    )
    empty_message = "nothing to submit: every run is done or active"
    if (arguments.run or arguments.where) and not sent.requested:
        empty_message = "nothing to submit: no run is selected"
    elif arguments.run or arguments.where:
        empty_message = "nothing to submit: these runs are done or active; --rerun repeats done ones"
    elif len(arguments.commit) == 1:
        empty_message += "; name two revisions to compare them, or use --rerun"
    return report_submission(sent, arguments, empty_message)


def ask_until_submitted(attempt: Callable[..., Sent], dry_run: bool) -> Sent:
    """Call `attempt`. If it would mix versions, ask the user, and call it again with the answer as a keyword."""
    from htsweep.model.errors import VersionConflict

    answers: dict[str, object] = {}
    while True:
        try:
            return attempt(**answers)
        except VersionConflict as error:
            answers |= _ask_about_changes(error, dry_run)


def _ask_about_changes(error: VersionConflict, dry_run: bool) -> dict[str, object]:
    """Ask the user how to handle a changed experiment, and return the chosen keyword argument of `submit`.

    Raise an error if there is no terminal, or if the user chooses nothing.
    """
    from htsweep.model.errors import HtsweepError

    if dry_run or not (sys.stdin.isatty() and terminal.is_terminal()):
        raise error
    terminal.print_lines(terminal.wrap(str(error)))
    answers: dict[str, dict[str, object]] = {}
    for number, (flag, (name, value, effect)) in enumerate(zip(error.flags, error.choices), 1):
        print(f"  {number}  {effect} ({flag})")
        flag_name = flag.split()[0]
        for spelling in (str(number), name[0], flag_name, flag_name.removeprefix("--")):
            answers[spelling] = {name: value}
    print("which? [nothing] ", end="", flush=True)
    if answer := answers.get(sys.stdin.readline().strip().lower()):
        return answer
    raise HtsweepError("nothing was submitted", error.extra_hint)


def retry(arguments: Namespace) -> int:
    from htsweep.ops.retry import retry

    sent = retry(
        arguments.sweep,
        runs=arguments.run,
        where=arguments.where,
        kinds=arguments.kind,
        memory_gb=arguments.memory,
        disk_gb=arguments.disk,
        backend=arguments.backend,
        dry_run=arguments.dry_run,
        overrides=_overrides_from_flags(arguments),
        resume=arguments.resume,
    )
    empty_message = "nothing to retry: none of these runs has failed (use `submit` for cancelled and new runs)"
    if arguments.resume:
        empty_message = "nothing to resume: none of these runs is failed or cancelled"
    return report_submission(sent, arguments, empty_message)


def report_submission(sent: Sent, arguments: Namespace, empty_message: str) -> int:
    """Print what was submitted, and return the exit status.

    With `--wait`, or if the runs have already finished, wait for them and collect them.
    """
    for note in sent.notes:
        terminal.print_lines(terminal.format_note(note))
    if arguments.dry_run:
        _print_dry_run_files(sent)
    for stage in [*sent.earlier, sent, *sent.later]:
        if stage.count or stage is sent:
            _print_summary(stage, arguments.dry_run, empty_message)
    if arguments.dry_run:
        return 0
    search_has_ended = sent.has_search and sent.count and not sent.search_is_active
    is_blocked = not sent.count and any(stage.finished for stage in sent.earlier)
    if sent.finished or arguments.wait or search_has_ended or is_blocked:
        return _wait_and_collect(sent, arguments.wait)
    if sent.has_search and sent.search_is_active and not sent.needs_login:
        print("the search continues automatically, even after you log out")
    if sent.count or sent.has_search:
        print(f"next: htsweep status {shlex.quote(sent.store.name)}")
    return 0


def _wait_and_collect(sent: Sent, wait: bool) -> int:
    from htsweep.cli.status_screen import StatusPrinter
    from htsweep.ops.status import make_waiter, make_waiter_for

    exit_status = status.wait_and_collect(make_waiter_for(sent), StatusPrinter())
    for stage in (stage for stage in sent.later if stage.finished or wait):
        print()
        exit_status |= status.wait_and_collect(make_waiter(stage.store.name), StatusPrinter())
    return exit_status


def _print_dry_run_files(sent: Sent) -> None:
    for files in sent.files:
        for file, text in list(files.items())[:3]:
            lines = text.splitlines()
            if len(lines) > 100:
                lines[PREVIEW:] = [f"... {len(lines) - PREVIEW:,} more lines"]
            terminal.print_lines([f"# ---- {file}", *lines, ""])


def _print_summary(sent: Sent, dry_run: bool, empty_message: str) -> None:
    runs = f"{plural(sent.count, 'run')} of {sent.store.name}"
    skipped = len(sent.requested) - sent.count - sent.refused
    if sent.is_deferred:
        verb = "would submit" if dry_run else "queued"
        return print(f"{verb} {sent.store.name}; its runs are planned once the search before it has ended")
    if sent.refused and not sent.count:
        print(f"nothing to submit: {plural(sent.refused, 'run')} cannot get the files of their sources")
    elif not sent.count:
        print(empty_message)
    elif dry_run:
        print(f"would submit {runs} to {sent.batches[0].backend}; nothing was changed")
    elif not sent.finished and (sent.search_is_active or not sent.has_search):
        print(f"queued {runs} (and {skipped:,} already done or active)" if skipped > 0 else f"queued {runs}")
    if waiting := sum(len(batch.runs) for batch in sent.batches if batch.waits):
        print(f"{waiting:,} of them will follow their source runs{'' if sent.needs_login else ' automatically'}")


def list_command(arguments: Namespace) -> None:
    from htsweep.config.project import Project
    from htsweep.ops.list import LISTINGS

    rows = list(LISTINGS[arguments.what](Project.find()))
    if not rows[1:]:
        return print(f"there are no {arguments.what}")
    terminal.print_lines(terminal.format_table(rows, len(rows[0]), fit=False))


def export(arguments: Namespace) -> None:
    from htsweep.ops.export import export

    terminal.write_output(export(arguments.sweep, dict(arguments.set)), arguments.output)

"""Checks for problems that are cheaper to find before a batch is queued. Each result names its fix."""

from __future__ import annotations

import functools
import math
import os
import posixpath
import re
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from htsweep.config.settings import Settings
from htsweep.config.site_profile import SiteProfile
from htsweep.model import parameters, units
from htsweep.model.command_line import join
from htsweep.model.errors import CheckResult, HtsweepError, suggest
from htsweep.model.values import Command
from htsweep.store.batch import Payload
from htsweep.sweeps import seed_arguments
from htsweep.util.console import log

MIN_PACKED_JOBS = 10  # packing into fewer jobs would cost much parallelism and save little
_PLACEHOLDERS = (
    "seed", "run", "checkpoint", "source", "host", "port", "bind", "nodes", "node_rank", "master_addr", "master_port",
    "resume_args", "sources", "config",
)  # fmt: skip
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*!]|\bBASH_ARGV\b|\b(shift|getopts)\b|\bfor +\w+\s*(;|\n|do\b)")
_ANY_ARGUMENT = re.compile(rf"{_ALL_ARGUMENTS.pattern}|\$\{{?[1-9]")
_STARTS_A_PROGRAM = re.compile(
    r"\b(python[\d.]*(?= +(?!-c\b|-\s|-m pip\b|-V\b|--version|<<))|torchrun|accelerate|deepspeed|julia|Rscript|java)\s"
    r"|(^|[;&|]\s*|\b(exec|srun|mpirun|run|bash|sh) +)(\./\w|(\"?\$\S+ (-\w+ )*)?[\w./-]+\.(sh|py)\b)",
    re.M,
)
_SEED_VARIABLES = re.compile(r"\bHTSWEEP_(SEED|RUN)\b")
_MAX_SCRIPT_BYTES = 1024**2


def enforce(results: Iterable[CheckResult], settings: Settings) -> None:
    """Report check results as `report` does, unless the `preflight` setting is off."""
    if settings.preflight:
        report(results)


def report(results: Iterable[CheckResult]) -> None:
    """Log warnings, and raise at the first error."""
    for result in results:
        if result.level == "error":
            raise HtsweepError(result.text, result.fix)
        if result.level == "warning":
            log.warning(f"{result.text}; {result.fix}")


def check_writable(folder: Path) -> Iterator[CheckResult]:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        fix = "make it a folder that you can write to"
        yield CheckResult("error", f"results cannot be written under {nearest}", fix)


def check_scripts(
    root: Path, commands: Iterable[Command], names: Collection[str], settings: Settings
) -> Iterator[CheckResult]:
    """Check that the scripts and files that commands name are among `names`, the files that a job will have.

    A missing script is only a warning if a `setup` line could create it.
    """
    only_warn = any(not re.match(r"(export|source|\.|module|ulimit|unset) [^;&\n]*$", line) for line in settings.setup)
    if (folder := settings.start_folder) != ".":
        root, names = root / folder, {posixpath.relpath(f"/{name}", f"/{folder}") for name in names}
    programs: set[str] = set()
    arguments: set[str] = set()
    for command in commands:
        end = parameters.find_arguments_start(command.argv)
        programs.update(_script_argument(command.argv, end))
        arguments.update(arg.rpartition("=")[2] for arg in command.argv[end:] if "." in arg)
    for script in sorted(programs):
        if _is_missing(root, script, names):
            fix = _missing_script_hint(root, posixpath.normpath(script), names, settings.commit)
            problem = f"{script} is not in the code snapshot" + (f" of {settings.commit}" if settings.commit else "")
            yield CheckResult("warning" if only_warn else "error", problem, fix)
    unstaged = [arg for arg in arguments if _is_unstaged_file(root, arg, names)]
    for arg in sorted(unstaged)[:3]:
        fix = "if jobs read it, list it under `inputs`"
        yield CheckResult("warning", f"{arg} is here but not in the snapshot", fix)


def _script_argument(argv: tuple[str, ...], end: int) -> tuple[str, ...]:
    """Return the argument that names a command's script, if any. `end` is where the program's own arguments start."""
    if argv[0] in ("bash", "sh"):
        return argv[1:2]
    if "-c" in argv[:end] or "-m" in argv[:end]:
        return ()
    return argv[end - 1 : end]


def _is_missing(root: Path, script: str, names: Collection[str]) -> bool:
    """Return whether a script is a project file that a job would not find."""
    name = posixpath.normpath(script)
    if name in names or script[0] in "/-":
        return False
    if "/" not in script and not script.endswith((".py", ".sh")):  # a program on the PATH
        return False
    behind_a_link = any(parent.as_posix() in names and (root / parent).is_symlink() for parent in Path(name).parents)
    return not behind_a_link


def _missing_script_hint(root: Path, name: str, names: Collection[str], commit: str) -> str:
    if (root / name).exists():
        why = "that commit lacks it" if commit else "it is ignored or outside the project"
        return f"{why}; list it under `inputs` in htsweep.yaml"
    return suggest(name, (other for other in names if other.endswith((".py", ".sh"))))


def _is_unstaged_file(root: Path, argument: str, names: Collection[str]) -> bool:
    could_be_a_name = argument[-1:].isalpha() and argument[0] != "/" and len(argument) < 200
    return could_be_a_name and posixpath.normpath(argument) not in names and os.path.isfile(root / argument)


def check_limits(
    commands: Collection[Command], run_count: int, payload: Payload, settings: Settings, site: SiteProfile
) -> Iterator[CheckResult]:
    """Check requested resources, job count, transfer size and run time against the payload and the site's limits."""
    least_disk = min(command.resources.disk_gb for command in commands)
    most_memory = max(command.resources.memory_gb for command in commands)
    yield from _check_resources(least_disk, most_memory, payload)
    yield from _check_submission_size(run_count, payload, settings, site)
    yield from dict.fromkeys(result for command in commands for result in _check_job_length(command, settings, site))
    if settings.stage_results_above and run_count > site.max_staged_files:
        problem = f"{run_count:,} results could go to a staging area that holds {site.max_staged_files:,} files"
        yield CheckResult("warning", problem, "raise `stage_results_above`, or move results away as they come")
    if site.wants_container and not (payload.has_container or payload.file("archive")):
        fix = "run `htsweep env build`, or set `environment.container`"
        yield CheckResult("warning", f"the machines of {settings.site} differ widely", fix)
    if site.wants_sif and payload.image.startswith("docker://"):
        fix = "name a .sif under `environment.container`, as from `htsweep env image --sif`"
        yield CheckResult("warning", f"at {settings.site} every job would pull and convert the docker:// image", fix)


def _check_resources(least_disk: float, most_memory: float, payload: Payload) -> Iterator[CheckResult]:
    largest_own = max((file.size + file.unpacked for file in payload.own.values()), default=0)
    needed = (payload.disk_bytes + largest_own) / units.GB
    if least_disk < needed:
        problem = f"code and environment take {units.format_size(needed)} of disk"
        problem += f"; a run asks for {units.format_size(least_disk)}"
        yield CheckResult("error", problem, f"ask for at least {int(needed) + 1} GB, and more for what the run writes")
    if most_memory >= 1000:
        problem = f"a run asks for {units.format_size(most_memory)} of memory"
        yield CheckResult("warning", problem, "numbers are GB; write 512MB for MB")


def _check_submission_size(
    run_count: int, payload: Payload, settings: Settings, site: SiteProfile
) -> Iterator[CheckResult]:
    jobs = math.ceil(run_count / settings.max_runs_per_job)
    if jobs > site.max_jobs:
        problem = f"{jobs:,} jobs are more than the {site.max_jobs:,} that {settings.site} takes in one submission"
        fix = f"pack them with --runs-per-job, or submit them in parts with --limit {site.max_jobs}"
        yield CheckResult("error", problem, fix)
    size_gb = sum(file.size for file in payload.files) / units.GB
    if size_gb > site.max_transfer:
        allowed = units.format_size(site.max_transfer)
        problem = f"each job would fetch {units.format_size(size_gb)}; the site allows {allowed}"
        yield CheckResult("error", problem, "list fewer inputs, or choose another `site`")


def _check_job_length(command: Command, settings: Settings, site: SiteProfile) -> Iterator[CheckResult]:
    length, limit = site.job_length(settings, command), site.time_limit(settings, command)
    if command.resources.gpus > site.max_gpus.get(length, math.inf):
        problem = f"{settings.site} gives a {length} job at most {units.plural(site.max_gpus[length], 'GPU')}"
        yield CheckResult("error", problem, "ask for fewer, or set a shorter `job_length`, with `checkpoint_every`")
    if limit == math.inf:
        return
    allowed = f"the {units.format_duration(limit)} that {settings.site} allows" + (f" a {length} job" if length else "")
    fix = "lower `timeout`, or set a shorter `checkpoint_every`"
    if length and limit < max(site.job_lengths.values(), default=0):
        fix += " or a longer `job_length`"
    if (settings.checkpoint_every or settings.timeout) > limit:
        yield CheckResult("error", f"a run may take longer than {allowed}", fix)
    elif (settings.checkpoint_every or settings.time_limit(command) * settings.max_runs_per_job) >= limit:
        yield CheckResult("warning", f"a job may use up {allowed}, and then its files may not be copied back", fix)
    elif length:
        yield CheckResult("ok", f"a job can have {allowed}")


def check_placeholders(commands: Iterable[Command], settings: Settings) -> Iterator[CheckResult]:
    """Warn of misspelt placeholders. Braces may belong to the program, so only near misses are reported."""
    known = [*_PLACEHOLDERS, *(f"{name}.{part}" for name in settings.services for part in ("host", "port"))]
    text = " ".join(arg for command in commands for arg in command.argv if "{" in arg or "$(" in arg)
    if macro := re.search(r"\$\((Process|ProcId|Step|Cluster|ClusterId)\)", text, re.I):
        yield CheckResult("warning", f"{macro[0]} reaches the program as typed", "write {run} or {seed} in its place")
    for name in sorted(set(re.findall(r"(?<!\$)\{([a-z_.]+)\}", text)) - set(known)):
        fix = suggest(name.removesuffix("_id"), known, 0.8)
        if fix.startswith("did") and not name.startswith("param."):
            yield CheckResult("warning", f"{{{name}}} is not a placeholder, and reaches the program as typed", fix)


def check_packing(
    times: Sequence[float], run_count: int, settings: Settings, site: SiteProfile
) -> Iterator[CheckResult]:
    """Suggest `--runs-per-job` if runs are too short for the site. `times` are the seconds that similar runs took."""
    if not times:
        return
    median = max(statistics.median(times), 0.01)
    size = min(math.ceil(site.shortest_job / median), run_count // MIN_PACKED_JOBS)
    if size > 1 and settings.runs_per_job == 1:
        shortest = units.format_duration(site.shortest_job)
        problem = f"runs take about {units.format_duration(median)}, and sites ask for jobs of {shortest}"
        yield CheckResult("warning", problem, f"pack them with --runs-per-job {size}")


def refuse_lost_seeds(root: Path, commands: Iterable[Command], settings: Settings) -> None:
    """Raise if a command's shell script drops the seed. `root` is the folder that holds the code.

    Only shell scripts can be checked here. A program that ignores its seed is noticed later, from its results.
    """
    if not settings.seed_args or _SEED_VARIABLES.search(" ".join([*settings.setup, *settings.env.values()])):
        return
    read = functools.cache(functools.partial(_read_script, root))
    for command in commands:
        if "{seed}" in "".join(command.argv):
            continue
        argv = seed_arguments.with_seed(command.argv, 0, settings.seed_args)
        if (script := _shell_script(argv, read)) and _drops_seed(*script, settings.seed_args, read):
            raise HtsweepError(
                f"the seed cannot reach the program in `{join(command.argv, ' ')}`: the shell gets "
                f"`{' '.join(settings.seed_args)}`, and does not pass it on",
                'write {seed} where the program takes it, as in --seed {seed}, or add "$@" to that line of a script '
                "file; if the program needs no seed, set `seed_args: []`",
            )


def refuse_lost_parameters(root: Path, commands: Iterable[Command], settings: Settings) -> None:
    """Raise if the shell script of a YAML sweep gets flags, and uses none of its arguments."""
    read = functools.cache(functools.partial(_read_script, root))
    others = [*settings.setup, *settings.env.values(), *(word for argv in settings.then.values() for word in argv)]
    for command in commands:
        if command.params is None or parameters.is_python(command.argv[0]):
            continue
        if not (script := _shell_script(command.argv, read)):
            continue
        text, last = _script_code(script[0], read), script[1]
        if _ANY_ARGUMENT.search(text):
            continue
        used = parameters.PLACEHOLDER.findall(" ".join([*command.argv, *others]))
        flags = parameters.split_flags(["", *command.argv[len(command.argv) - last - 1 :]])
        lost = [name for name, _ in flags if not any(parameters.is_same_name(name, other) for other in used)]
        if lost and _STARTS_A_PROGRAM.search(text):
            raise HtsweepError(
                f"{lost[0]} cannot reach the program in `{join(command.argv, ' ')}`: the shell does not pass it on",
                f'write {{param.{lost[0]}}} where the program takes it, or add "$@" to that line of a script file; '
                "if the program does not need it, set `style: none`",
            )


def _script_code(text: str, read: Callable[[str], str]) -> str:
    """Return a script and those that it sources, without comments and indentation."""
    sourced = re.findall(r"(?:^|[\s;&])(?:source|\.) +[\"']?([\w./-]+)", text)
    return re.sub(r"(?m)^[ \t]*(#.*)?", "", "\n".join([text, *map(read, sourced)]))


def _read_script(root: Path, name: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(root / name) and not os.path.isabs(name):
            with open(root / name, errors="replace") as stream:
                return stream.read(_MAX_SCRIPT_BYTES)
    return ""


def _shell_script(argv: Sequence[str], read: Callable[[str], str]) -> tuple[str, int] | None:
    """Return the shell text that a command runs, and the number of its last argument (2 for $2), or None."""
    start = next(index for index, argument in enumerate(argv) if argument != "env" and not re.match(r"\w+=", argument))
    first_line = read(argv[start]).partition("\n")[0] if "/" in argv[start] else ""
    if first_line.startswith("#!") and any(map(parameters.is_shell, first_line.split())):
        return read(argv[start]), len(argv) - start - 1
    shell = next((index for index, argument in enumerate(argv) if parameters.is_shell(argument)), None)
    if shell is None or any(parameters.is_python(argument) or argument.endswith(".py") for argument in argv[:shell]):
        return None
    position = shell + 1
    while position < len(argv) and argv[position].startswith(("-", "+")):
        position += 2 if re.fullmatch(r"[-+][a-z]*o", argv[position], re.I) else 1
    if position >= len(argv):
        return None
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in argv[shell + 1 : position]):
        return argv[position], len(argv) - position - 2  # the first argument after the text is $0
    return (text, len(argv) - position - 1) if (text := read(argv[position])) else None


def _drops_seed(text: str, last: int, seed_args: Sequence[str], read: Callable[[str], str]) -> bool:
    """Return whether a script starts a program, and uses neither the seed's argument nor its variable."""
    text = _script_code(text, read)
    first = last - len(seed_args) + 1
    positions = [first + index for index, arg in enumerate(seed_args) if "{seed}" in arg or "{run}" in arg]
    uses_position = any(re.search(rf"\$\{{?{position}(?!\d)", text) for position in positions)
    if uses_position or (first > 0 and _ALL_ARGUMENTS.search(text)):
        return False
    named = re.findall(r"[\w./-]+\.(?:py|sh)\b", text)
    return bool(_STARTS_A_PROGRAM.search(text)) and not any(map(_SEED_VARIABLES.search, [text, *map(read, named)]))

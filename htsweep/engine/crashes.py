"""Advice on crashes that are caused by how a run was submitted, and not by the program."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.staging import snapshot
from htsweep.states import RunStatus
from htsweep.store import run_inputs

# Each entry has where to search, the text to find, and the advice. The first match wins.
_KNOWN_CRASHES = (
    (
        "log",
        "Could not override 'seed'",
        'this Hydra config has no `seed`; set seed_args to its own key, such as ["trainer.seed={seed}"]',
    ),
    (
        "error",
        "ModuleNotFoundError",
        "the job's Python lacks this module; add it to the project's dependencies and run `htsweep env build`",
    ),
    ("detail", "were built for", "build them where jobs run, with `htsweep env build --force`, or use a container"),
    ("detail", "SIGKILL", "the kernel sends SIGKILL when memory runs out"),
    ("detail", "in the background", "if the script redirects the program's output, that file is in the run's tarball"),
    (
        "detail",
        "middle of the script",
        "if the script is meant to go on after this failure, end that line with `|| true`",
    ),
)


def advise_on_crash(project: Project, run_status: RunStatus, settings: Settings, log: str, error: str) -> str:
    """Return advice on a crash, or "". `log` is the end of the run's log, and `error` the line that names the error."""
    evidence = {"log": log, "error": error, "detail": run_status.detail}
    known = next((advice for where, sign, advice in _KNOWN_CRASHES if sign in evidence[where]), "")
    return (
        _advise_on_seed_flags(log, settings.seed_args)
        or _advise_on_missing_file(project.root, run_status, settings, error)
        or known
    )


def _advise_on_seed_flags(log: str, seed_args: tuple[str, ...]) -> str:
    """Return advice if the program rejected the seed flags that htsweep appends."""
    flags = [word.partition("=")[0] for word in seed_args if word.startswith("-")]
    rejected = re.findall(r"(?:unrecogni[sz]ed|no such option|unknown|unexpected|invalid option).*", log, re.I)
    if not any(flag.lstrip("-") in line for flag in flags for line in rejected):
        return ""
    advice = f"htsweep appends {' and '.join(flags)}; set seed_args in htsweep.yaml to what the program takes"
    if "--cfg" in log and "overrides" in log:
        advice += "; for a Hydra application, `style: hydra` in its sweep does that"
    return advice


def _advise_on_missing_file(root: Path, run_status: RunStatus, settings: Settings, error: str) -> str:
    """Return advice if the error is about a project file that was not transferred to the job."""
    for path in _candidate_files(root, run_status, error):
        name = posixpath.normpath(path.relative_to(root).as_posix())
        if (
            path.is_file()
            and not name.startswith("..")
            and (rule := snapshot.explain_exclusion(root, name, settings.exclude))
        ):
            return f"{name} is in the project, but {rule} keeps it from jobs; change that, or list it under `inputs`"
        if path.is_file() and (entry := run_inputs.find_matching(settings.inputs, name)):
            return f"{name} matches `{entry}`, so only some runs get it; list it under `inputs` too"
        if name.endswith("version.py") and path.parent != root and path.parent.is_dir() and not path.exists():
            return f"if installing the project writes {name}, install it here, and list that file under `inputs`"
    return ""


def _candidate_files(root: Path, run_status: RunStatus, error: str) -> Iterator[Path]:
    """Yield the project files that an error could be about."""
    if file := re.search(r"No such file or directory: '([^/'][^']{0,200})'", error):
        yield root / file[1]
    scripts = [posixpath.dirname(word) for word in run_status.run.command.argv if re.fullmatch(r"[^/=][^=]*\.py", word)]
    for folder in ("", *scripts, *(run_status.batch.payload.imports if run_status.batch else ())):
        if module := _missing_module(error):
            module_path = root.joinpath(folder, *module.split("."))
            yield module_path.with_suffix(".py")
            yield from sorted(module_path.glob("*.py"))


def _missing_module(error: str) -> str:
    if module := re.search(r"No module named '?(\w[\w.]{0,200})", error):
        return module[1]
    member = re.search(r"cannot import name '(\w+)' from '([\w.]+)'", error)
    return f"{member[2]}.{member[1]}" if member else ""

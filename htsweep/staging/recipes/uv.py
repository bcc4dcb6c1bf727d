"""The recipe for pyproject.toml, with or without uv.lock, and for setup.py. uv installs them."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from htsweep.config.settings import Environment
from htsweep.files import read_text
from htsweep.staging.recipes import lock, pip, pyproject, python
from htsweep.staging.recipes.pyproject import inside
from htsweep.staging.recipes.steps import PYPROJECT, PYTHON, UV_LOCK, Steps, from_conda_forge, typed

_UV = 'UV_PROJECT_ENVIRONMENT="$HTSWEEP_PREFIX" "$HTSWEEP_PREFIX/bin/uv" --no-cache'
_HOW = f"--python {PYTHON} --compile-bytecode"
# A snapshot has no .git, from which some projects take their version.
_NO_TAGS = 'SETUPTOOLS_SCM_PRETEND_VERSION="${SETUPTOOLS_SCM_PRETEND_VERSION:-0}"'


def steps(folder: Path, path: Path, environment: Environment) -> Steps:
    project = pyproject.beside(path)
    standard = inside(project, "project")
    if standard and "optional-dependencies" not in standard.get("dynamic", ()):
        pyproject.require_declared("extra", environment.extras, inside(standard, "optional-dependencies"))
    pyproject.require_declared("group", environment.groups or (), pyproject.groups(project))
    options = [f"--extra={name}" for name in environment.extras]
    options += [f"--group={name}" for name in environment.groups or ()]
    if path.name == UV_LOCK:
        if environment.groups is not None:
            options.insert(0, "--no-default-groups")
        return _locked(folder, path, environment, options)
    install = f"{_NO_TAGS} {_UV} --directory {typed(folder, path.parent)} pip install {_HOW}"
    is_package = "build-system" in project or path.with_name("setup.py").is_file()
    requires = standard.get("requires-python") or _python_requires(path.parent)
    return Steps(
        python=[from_conda_forge(python.spec(folder, environment, requires), "pip", "uv")],
        dependencies=[f"{install} --requirement {shlex.join([path.name, *options])}"],
        files=pip.packaging_files(path.parent),
        project=[f"{install} --no-deps --editable ."] if is_package else [],
        facts={path.with_name(PYPROJECT): pyproject.facts(project)},
        stands_alone=False,
    )


def _python_requires(folder: Path) -> str:
    text = "\n".join(read_text(file) for name in ("setup.py", "setup.cfg") if (file := folder / name).is_file())
    match = re.search(r"""^[^#\n]*python_requires *= *["']?((?:[<>~]=? *\d[\d.]*[, ]*)+)""", text, re.M)
    return match[1].rstrip("., ") if match else ""


def _locked(folder: Path, path: Path, environment: Environment, options: list[str]) -> Steps:
    locked = pyproject.load(path)
    lock.require_current(path, locked)
    members, copied = lock.members(path, locked), lock.copied(path, locked)
    files = [file for package in copied for file in pip.contents(package)]
    # --inexact stops uv from uninstalling pip and itself.
    sync = f"{_UV} --directory {typed(folder, path.parent)} sync --frozen --inexact {_HOW} {shlex.join(options)}"
    return Steps(
        python=[from_conda_forge(python.spec(folder, environment, locked.get("requires-python", "")), "pip", "uv")],
        dependencies=[f"{sync} --no-install-workspace"],
        files=list(dict.fromkeys([path, path.with_name(PYPROJECT), *(member.path for member in members), *files])),
        project=[f"{_NO_TAGS} {sync}"],
        facts={path.with_name(PYPROJECT): []} | {member.path: pyproject.facts(member.project) for member in members},
        stands_alone=len(members) == 1 and not copied,
    )

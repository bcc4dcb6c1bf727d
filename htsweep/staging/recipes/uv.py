"""The recipe for pyproject.toml, with or without uv.lock, and for setup.py. uv installs them."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from htsweep.config.settings import EnvironmentSettings
from htsweep.files import read_text
from htsweep.staging.recipes import lock, pip, pyproject, python
from htsweep.staging.recipes.pyproject import get_table
from htsweep.staging.recipes.steps import PYPROJECT, PYTHON, UV_LOCK, InstallSteps, conda_forge_command, quote_path

_UV = 'UV_PROJECT_ENVIRONMENT="$HTSWEEP_PREFIX" "$HTSWEEP_PREFIX/bin/uv" --no-cache'
_FLAGS = f"--python {PYTHON} --compile-bytecode"
# A snapshot has no .git, from which some projects take their version.
_PRETEND_VERSION = 'SETUPTOOLS_SCM_PRETEND_VERSION="${SETUPTOOLS_SCM_PRETEND_VERSION:-0}"'


def make_steps(folder: Path, path: Path, environment: EnvironmentSettings) -> InstallSteps:
    project = pyproject.load_beside(path)
    standard = get_table(project, "project")
    if standard and "optional-dependencies" not in standard.get("dynamic", ()):
        pyproject.require_declared("extra", environment.extras, get_table(standard, "optional-dependencies"))
    pyproject.require_declared("group", environment.groups or (), pyproject.dependency_groups(project))
    options = [f"--extra={name}" for name in environment.extras]
    options += [f"--group={name}" for name in environment.groups or ()]
    if path.name == UV_LOCK:
        if environment.groups is not None:
            options.insert(0, "--no-default-groups")
        return _steps_from_lock(folder, path, environment, options)
    install = f"{_PRETEND_VERSION} {_UV} --directory {quote_path(folder, path.parent)} pip install {_FLAGS}"
    is_package = "build-system" in project or path.with_name("setup.py").is_file()
    requires = standard.get("requires-python") or _read_python_requires(path.parent)
    return InstallSteps(
        python=[conda_forge_command(python.python_spec(folder, environment, requires), "pip", "uv")],
        dependencies=[f"{install} --requirement {shlex.join([path.name, *options])}"],
        files=pip.packaging_files(path.parent),
        project=[f"{install} --no-deps --editable ."] if is_package else [],
        hashed_parts={path.with_name(PYPROJECT): pyproject.install_relevant_parts(project)},
        is_self_contained=False,
    )


def _read_python_requires(folder: Path) -> str:
    text = "\n".join(read_text(file) for name in ("setup.py", "setup.cfg") if (file := folder / name).is_file())
    match = re.search(r"""^[^#\n]*python_requires *= *["']?((?:[<>~]=? *\d[\d.]*[, ]*)+)""", text, re.M)
    return match[1].rstrip("., ") if match else ""


def _steps_from_lock(folder: Path, path: Path, environment: EnvironmentSettings, options: list[str]) -> InstallSteps:
    locked = pyproject.load(path)
    lock.require_current_lock(path, locked)
    members, copied = lock.local_projects(path, locked), lock.copied_packages(path, locked)
    files = [file for package in copied for file in pip.package_contents(package)]
    # --inexact stops uv from uninstalling pip and itself.
    sync = f"{_UV} --directory {quote_path(folder, path.parent)} sync --frozen --inexact {_FLAGS} {shlex.join(options)}"
    return InstallSteps(
        python=[
            conda_forge_command(python.python_spec(folder, environment, locked.get("requires-python", "")), "pip", "uv")
        ],
        dependencies=[f"{sync} --no-install-workspace"],
        files=list(dict.fromkeys([path, path.with_name(PYPROJECT), *(member.path for member in members), *files])),
        project=[f"{_PRETEND_VERSION} {sync}"],
        hashed_parts={path.with_name(PYPROJECT): []}
        | {member.path: pyproject.install_relevant_parts(member.project) for member in members},
        is_self_contained=len(members) == 1 and not copied,
    )

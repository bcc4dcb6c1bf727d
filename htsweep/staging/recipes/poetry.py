"""The recipe for a Poetry project, with or without poetry.lock. Poetry is installed outside the environment."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from htsweep.config.settings import EnvironmentSettings
from htsweep.staging.recipes import pyproject, python_version
from htsweep.staging.recipes.install_steps import POETRY_LOCK, PYPROJECT, InstallSteps, conda_forge_command, quote_path
from htsweep.staging.recipes.pyproject import get_table

_HOME = '"$MAMBA_ROOT_PREFIX/tool"'
_POETRY = (
    f'VIRTUAL_ENV="$HTSWEEP_PREFIX" POETRY_KEYRING_ENABLED=false POETRY_CACHE_DIR={_HOME}/cache {_HOME}/bin/poetry'
)


def make_steps(folder: Path, path: Path, environment: EnvironmentSettings) -> InstallSteps:
    project = pyproject.load_beside(path)
    standard, poetry = get_table(project, "project"), get_table(project, "tool", "poetry")
    extras = [*get_table(standard, "optional-dependencies"), *get_table(poetry, "extras")]
    groups = [*pyproject.dependency_groups(project), *get_table(poetry, "group")]
    if "dev-dependencies" in poetry:
        groups.append("dev")
    pyproject.require_declared("extra", environment.extras, extras)
    pyproject.require_declared("group", environment.groups or (), [*groups, "main"])
    options = [f"--extras={name}" for name in environment.extras]
    if environment.groups is not None:
        options.append(f"--only={','.join(['main', *environment.groups])}")
    poetry_python = get_table(poetry, "dependencies").get("python", "")
    requires = _standard_range(f"{standard.get('requires-python', '')} {poetry_python}")
    install = f"{_POETRY} --directory {quote_path(folder, path.parent)} install --no-interaction"
    return InstallSteps(
        python=[conda_forge_command(python_version.python_spec(folder, environment, requires), "pip")],
        dependencies=[
            conda_forge_command("poetry>=2", into=_HOME),
            f"{install} --no-root --compile {shlex.join(options)}",
            # Before version 2, Poetry accepted a project that has no package of its own name.
            f"{{ {install} --only-root || true; }}",
        ],
        files=[file for name in (PYPROJECT, POETRY_LOCK) if (file := path.with_name(name)).is_file()],
        hashed_parts={path.with_name(PYPROJECT): pyproject.install_relevant_parts(project)},
        is_self_contained=False,
    )


def _standard_range(text: str) -> str:
    """Convert Poetry's `^3.10`, `~3.10` or `3.10` to a PEP 440 range. Of alternatives, use the last."""
    parts = []
    for sign, version in re.findall(r"([\^~<>=!]*)\s*(\d[\d.*]*)", text.rpartition("|")[2]):
        if sign == "~":
            parts.append(f"=={'.'.join(version.split('.')[:2])}.*")
        parts.append({"^": ">=", "~": ">=", "=": "==", "": "=="}.get(sign, sign) + version)
    return ",".join(parts)

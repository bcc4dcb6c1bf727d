"""The Dockerfile for a project at one commit. The build context holds the checkout and a few files of htsweep's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from htsweep.model.errors import HtsweepError
from htsweep.staging.git import Revision
from htsweep.staging.images.registry import HUB
from htsweep.staging.recipes import Recipe

DEFAULT_BASE = "debian:12-slim"
MICROMAMBA_IMAGE = f"{HUB}/mambaorg/micromamba:2"  # podman and buildah refuse unknown short names
PROJECT, PREFIX = "/opt/project", "/opt/env"
SECRET_ID = "installers"
_LABEL = "org.opencontainers.image.revision"
_INSTALL_TOOLS = """\
RUN command -v git || lacking=git; ls /etc/ssl/certs/*.crt || lacking="$lacking ca-certificates"; \\
    if [ -z "$lacking" ]; then :; \\
    elif command -v dnf; then dnf install -y $lacking && dnf clean all; \\
    elif command -v apt-get; then apt-get update && apt-get install -y --no-install-recommends $lacking; fi"""


def installer_script(variables: Mapping[str, str]) -> str:
    """Return a script that exports the user's installer variables. It is a build secret, so no layer keeps it.

    A variable that names a file is exported only if the image has that file.
    """
    lines = []
    for name, value in variables.items():
        guard = f"[ ! -e {shlex.quote(value)} ] || " if value.startswith("/") else ""
        lines.append(f"{guard}export {shlex.quote(f'{name}={value}')}\n")
    return "".join(lines)


def _run_instruction(lines: list[str]) -> list[str]:
    """Return one RUN instruction that runs these lines with the installer variables."""
    if any("\n" in line or "\r" in line for line in lines):
        raise HtsweepError("a Dockerfile cannot name a file with a line break in its name", "rename it")
    start = f"RUN --mount=type=secret,id={SECRET_ID} . /run/secrets/{SECRET_ID} && export MAMBA_ROOT_PREFIX=/tmp/mamba"
    return [" && \\\n    ".join([start, *lines, "rm -rf /tmp/mamba"])] if lines else []


def _checkout_instructions(revision: Revision) -> list[str]:
    """Return instructions that copy the checkout and verify its commit, even if the base image has no git."""
    with_git = f'[ "$(git --git-dir={PROJECT}/.git rev-parse "HEAD^{{commit}}")" = {revision.commit} ]'
    without_git = f"read head <{PROJECT}/.git/HEAD && [ $head = {revision.commit} ] && [ -d {PROJECT}/.git/objects ]"
    return [
        f"COPY checkout {PROJECT}",
        f"RUN if command -v git; then {with_git}; \\\n    else {without_git}; fi",
        f"LABEL {_LABEL}={revision.commit}",
    ]


def render_for_user_image(image: str, revision: Revision) -> str:
    """Return a Dockerfile that adds the checkout to the image built from the project's own Dockerfile."""
    return "\n".join([f"FROM {image}", *_checkout_instructions(revision), ""])


def _path_in_checkout(path: Path, revision: Revision) -> str:
    """Return a path relative to the checkout, or an empty string if a Dockerfile would have to quote it."""
    root = revision.checkout_root
    name = path.relative_to(root).as_posix() if root and path.is_relative_to(root) else ""
    return name if re.fullmatch(r"[\w./+-]+", name) else ""


def render_for_recipe(base: str, revision: Revision, recipe: Recipe, has_micromamba: bool) -> str:
    """Return a Dockerfile that installs a recipe and the checkout on a base image.

    If possible, dependencies are installed before the checkout is copied, so that commits can share that layer.
    """
    steps = recipe.steps
    assert steps, "an image has a Python of its own"
    if not (folder := _path_in_checkout(revision.folder, revision)):
        hint = "use only letters, digits, ., _, + and - in its name"
        raise HtsweepError(f"a Dockerfile cannot name the folder {revision.folder.name}", hint)
    names = [_path_in_checkout(file, revision) for file in steps.files]
    checkout = _checkout_instructions(revision)
    if steps.is_self_contained and all(names):
        copies = [f"COPY checkout/{name} {PROJECT}/{name}" for name in names]
        installing = [*copies, *_run_instruction(steps.dependencies), *checkout, *_run_instruction(steps.project)]
    else:
        installing = [*checkout, *_run_instruction(steps.dependencies + steps.project)]
    micromamba = "micromamba" if has_micromamba else f"--from={MICROMAMBA_IMAGE} /bin/micromamba"
    lines = [
        f"FROM {base}",
        _INSTALL_TOOLS,
        f"COPY {micromamba} /opt/micromamba",
        f"ENV HTSWEEP_PREFIX={PREFIX} HTSWEEP_MICROMAMBA=/opt/micromamba",
        f"WORKDIR {PurePosixPath(PROJECT, folder)}",
        *_run_instruction(steps.python),
        *installing,
        f"COPY activate {PREFIX}/bin/activate",
        f"RUN ! command -v git || git config --system --add safe.directory {PROJECT}",
        f"ENV PATH={PREFIX}/bin:$PATH BASH_ENV={PREFIX}/bin/activate",
    ]
    return "\n".join([*lines, ""])

"""docker, podman and buildah, which differ in a few words."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from htsweep.errors import HtsweepError, SchedulerError
from htsweep.staging.images.registry import Name

BUILDERS = ("docker", "podman", "buildah")
RUNNERS = ("docker", "podman")


def _ask(*argv: str) -> str | None:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def working(programs: tuple[str, ...]) -> str | None:
    """The first that answers. docker is often installed with no daemon that this user can reach."""
    return next((program for program in programs if shutil.which(program) and _ask(program, "info") is not None), None)


def local_id(name: Name) -> str | None:
    """Of an image that docker or podman has here."""
    runner = working(RUNNERS)
    found = runner and _ask(runner, "image", "inspect", "--format", "{{.Id}}", str(name))
    return _as_id(found) if found else None


def _as_id(text: str) -> str:
    return "sha256:" + text.strip().removeprefix("sha256:")


def _run(what: str, *argv: str | Path) -> None:
    """Its output goes by as it comes, since a build takes minutes."""
    if subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=2, env={"DOCKER_BUILDKIT": "1", **os.environ}):
        raise SchedulerError(f"{argv[0]} could not {what}", "its reason is above")


@dataclass(frozen=True)
class Builder:
    program: str
    scratch: Path

    @classmethod
    def find(cls, scratch: Path) -> Builder:
        if program := working(BUILDERS):
            return cls(program, scratch)
        mute = "".join(f"; `{program} info` fails" for program in BUILDERS if shutil.which(program))
        hint = "build it on a machine that has one; on an access point, `htsweep env build` needs none"
        raise HtsweepError(f"an image needs docker, podman or buildah, and none works here{mute}", hint)

    def build(self, dockerfile: Path, context: Path, name: str, secret: str) -> str:
        """Returns the image's id."""
        options = ["--file", str(dockerfile), "--tag", name, "--iidfile", f"{self.scratch}/id", "--secret", secret]
        if sys.platform == "darwin":  # whose own processor is not the pools'
            options.append("--platform=linux/amd64")
        if self.program == "buildah":
            options.append("--layers")
        _run("build the image", self.program, "build", *options, context)
        return _as_id((self.scratch / "id").read_text())

    def push(self, name: Name) -> str:
        """Returns its digest in the registry."""
        what = f"push {name} (has it logged in there?)"
        if self.program == "docker":
            _run(what, "docker", "push", str(name))
            known = json.loads(
                _ask("docker", "image", "inspect", "--format", "{{json .RepoDigests}}", str(name)) or "[]"
            )
            places = {Name.parse(one.partition("@")[0]).repository: one.partition("@")[2] for one in known}
            return places.get(name.repository) or places.get(name.path, "")
        plain = ["--tls-verify=false"] if name.is_on_this_machine else []
        _run(what, self.program, "push", *plain, f"--digestfile={self.scratch}/digest", str(name), f"docker://{name}")
        return (self.scratch / "digest").read_text().strip()

    def to_sif(self, name: Name, target: Path) -> None:
        saved = self.scratch / "image.tar"
        export = ["push", str(name), f"docker-archive:{saved}"]
        _run(
            "save the image", self.program, *(export if self.program == "buildah" else ["save", "-o", saved, str(name)])
        )
        _run("convert the image", "apptainer", "build", "--force", target, f"docker-archive:{saved}")

"""Building, pushing and converting images with docker, podman or buildah."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.staging.images.registry import ImageName

BUILDERS = ("docker", "podman", "buildah")
RUNNERS = ("docker", "podman")


def _query(*argv: str) -> str | None:
    """Return a command's output, or None if it fails or times out."""
    try:
        result = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if result.returncode else result.stdout.strip()


def first_working(programs: tuple[str, ...]) -> str | None:
    """Return the first program that works. docker is often installed without a daemon that the user can reach."""
    return next((name for name in programs if shutil.which(name) and _query(name, "info") is not None), None)


def local_image_id(name: ImageName) -> str | None:
    runner = first_working(RUNNERS)
    image_id = runner and _query(runner, "image", "inspect", "--format", "{{.Id}}", str(name))
    return _normalize_id(image_id) if image_id else None


def _normalize_id(text: str) -> str:
    return "sha256:" + text.strip().removeprefix("sha256:")


def _run(action: str, *argv: str | Path) -> None:
    """Run a command and show its output as it arrives, since a build takes minutes. `action` is for the error."""
    if subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=2, env={"DOCKER_BUILDKIT": "1", **os.environ}):
        raise SchedulerError(f"{argv[0]} could not {action}", "see its output above")


@dataclass(frozen=True)
class ImageBuilder:
    """An image builder that works on this machine, with a folder for temporary files."""

    program: str
    scratch: Path

    @classmethod
    def find(cls, scratch: Path) -> ImageBuilder:
        if program := first_working(BUILDERS):
            return cls(program, scratch)
        failing = "".join(f"; `{program} info` fails" for program in BUILDERS if shutil.which(program))
        hint = "build it on a machine that has one; on an access point, `htsweep env build` needs none"
        raise HtsweepError(f"an image needs docker, podman or buildah, and none works here{failing}", hint)

    def build(self, dockerfile: Path, context: Path, name: str, secret: str) -> str:
        """Build an image and return its id."""
        options = ["--file", str(dockerfile), "--tag", name, "--iidfile", f"{self.scratch}/id", "--secret", secret]
        if sys.platform == "darwin":  # Macs often have ARM processors, but pools have x86
            options.append("--platform=linux/amd64")
        if self.program == "buildah":
            options.append("--layers")
        _run("build the image", self.program, "build", *options, context)
        return _normalize_id((self.scratch / "id").read_text())

    def push(self, name: ImageName) -> str:
        """Push an image and return its digest in the registry."""
        action = f"push {name} (are you logged in to the registry?)"
        if self.program == "docker":
            _run(action, "docker", "push", str(name))
            output = _query("docker", "image", "inspect", "--format", "{{json .RepoDigests}}", str(name))
            references = [reference.partition("@") for reference in json.loads(output or "[]")]
            digests = {ImageName.parse(repository).repository: digest for repository, _, digest in references}
            return digests.get(name.repository) or digests.get(name.path, "")
        options = ["--tls-verify=false"] if name.is_on_this_machine else []
        options.append(f"--digestfile={self.scratch}/digest")
        _run(action, self.program, "push", *options, str(name), f"docker://{name}")
        return (self.scratch / "digest").read_text().strip()

    def convert_to_sif(self, name: ImageName, target: Path) -> None:
        saved = self.scratch / "image.tar"
        if self.program == "buildah":
            _run("save the image", self.program, "push", str(name), f"docker-archive:{saved}")
        else:
            _run("save the image", self.program, "save", "-o", saved, str(name))
        _run("convert the image", "apptainer", "build", "--force", target, f"docker-archive:{saved}")

"""`env image` with real builders and a real registry, image digests, and docker and podman on the local backend."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import standins
from conftest import REPOSITORY
from helpers.environment_files import LOCK, PACKAGED, PROJECT, REPORT, uv_lock

from htsweep.testing import until

DIGEST = "sha256:" + "ab" * 32


def run(lab, *words):
    return subprocess.run(
        words, env=lab.env, cwd=lab.root, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


@pytest.fixture(params=[pytest.param("podman", marks=[pytest.mark.slow, pytest.mark.heavy])])
def workshop(local):
    """A project, with an image store of its own that holds localhost/base, and a registry."""
    base = Path(os.environ.get("HTSWEEP_RIGS", ""), "base.tar")
    standins.require("images", base.exists() and os.getuid() == 0 and shutil.which("apptainer"))
    store = local.outside / "store"
    storage = local.write("../storage.conf", f'[storage]\ndriver="vfs"\ngraphroot="{store}"\nrunroot="{store}-run"')
    local.env.update(CONTAINERS_STORAGE_CONF=str(storage), BUILDAH_ISOLATION="chroot", HTSWEEP_OFFLINE="")
    local.env.update(BUILDAH_LAYERS="false", APPTAINER_CACHEDIR=f"{store}-cache")  # vfs copies each layer whole
    run(local, "podman", "import", "-q", "--change", "ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin", base, "localhost/base")
    with socket.create_server(("127.0.0.1", 0)) as free:
        local.registry = f"127.0.0.1:{free.getsockname()[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": f"{store}-registry"}}}
    path = local.write("../registry.yml", json.dumps(config | {"http": {"addr": local.registry}}))
    with open(local.outside / "registry.log", "w") as log:
        local.children.append(subprocess.Popen(["docker-registry", "serve", path], stdout=log, stderr=log))
    until(lambda: "listening on" in (local.outside / "registry.log").read_text())
    yield local
    for folder in local.outside.glob("store*"):
        shutil.rmtree(folder)


def inside(lab, image, script):
    container = run(lab, "buildah", "from", "--pull-never", image)
    return run(lab, "buildah", "run", container, "--", "bash", "-c", script)


def test_an_image_has_its_commit_and_that_commits_lock_and_runs_record_its_digest(workshop):
    lab, name = workshop, f"{workshop.registry}/lab/mine"
    lab.write("pyproject.toml", PROJECT + PACKAGED), lab.write("report.py", REPORT)
    lab.write("src/mine/__init__.py", "def greet(): print('hello')")
    lab.settings("environment: {base_image: localhost/base, groups: []}")
    commits = []
    for version in ("1.15.0", "1.16.0"):
        uv_lock(lab, "--upgrade-package", f"six=={version}")
        commits.append(lab.commit())
    lab.env["UV_INDEX_OURS_PASSWORD"] = "a-password"
    said = lab.said("env", "image", "--commit", "HEAD~", "--tag", name, "--push", "--sif")
    tag, locked = f"{name}:{commits[0][:12]}", {"python": "3.11", "six": "1.15.0", "mine": "1.0"}
    script = "git rev-parse HEAD; git status --short | grep -v pycache; greet; python report.py"
    commit, greeting, report = inside(lab, tag, script).splitlines()
    assert (commit, greeting, json.loads(report)) == (commits[0], "hello", locked)
    described = run(lab, "podman", "image", "inspect", tag)
    assert json.loads(described)[0]["Labels"]["org.opencontainers.image.revision"] == commits[0]
    assert "a-password" not in described

    lab.sweep("report.py", resources="0.5,2")
    submit, container = ["submit", "s", "--backend", "condor", "-s"], "environment.container="
    sif = re.search(r"container: (\S+\.sif)", said)[1]
    run(lab, REPOSITORY / "tests/condor-pool", "run", "htsweep", *submit, container + sif, "--wait")
    assert json.loads(lab.log(0)) == locked
    digest = re.search(r"pushed it as (sha256:\w+)", said)[1]
    shown = lab.cli(*submit, f"{container}docker://{tag}", "--rerun", "--dry-run")
    assert f"container_image = docker://{name}@{digest}\n" in shown


def test_buildah_alone_builds_the_projects_own_dockerfile(workshop):
    lab = workshop
    lab.forked = False
    lab.shim("podman", "exit 125")
    lab.write("Dockerfile", "FROM localhost/base\nCOPY t.py /app/\nWORKDIR /app\nUSER nobody\n")
    lab.write(".dockerignore", ".git\n")
    commit = lab.commit()
    assert f"built my-project:{commit[:12]}" in lab.cli("env", "image")
    assert inside(lab, f"my-project:{commit[:12]}", "ls; cat /opt/project/.git/HEAD").split() == ["t.py", commit]
    lab.env["HTSWEEP_OFFLINE"] = "1"
    lab.settings(f"environment: {{container: docker://my-project:{commit[:12]}}}")
    lab.sweep("t.py")
    assert "never pushed" in lab.said("submit", "s", "--backend", "condor", status=2)
    lab.shim("buildah", f'[[ $1 != build ]] || echo {"0" * 40} > "${{@: -1}}/checkout/.git/HEAD"; exec $REAL "$@"')
    assert "could not build" in lab.said("env", "image", status=1)


@pytest.fixture
def locked(local):
    local.write("pyproject.toml", PROJECT), local.write("uv.lock", LOCK)
    local.commit()
    for program in ("docker", "podman", "buildah"):
        local.shim(program, "exit 1")
    return local


def test_a_dry_run_prints_the_dockerfile_and_needs_no_builder(locked):
    locked.settings("environment: {base_image: 'nvidia/cuda:12.4.1-base-ubuntu22.04', extras: web}")
    text = locked.cli("env", "image", "--dry-run")
    assert text.startswith("FROM nvidia/cuda:12.4.1-base-ubuntu22.04\n")
    assert text.index("--frozen") < text.index("--extra=web") < text.index("COPY checkout /opt/project")
    assert f"revision={locked.git('rev-parse', 'HEAD')}" in text and not (locked.root / "staging").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "needs docker, podman or buildah, and none works here; `docker info` fails"),
        (["--commit", "nowhere"], "git has no revision 'nowhere'"),
        (["--tag", "My Image"], "is not the name of an image"),
        (["--push"], "--push needs a name that includes a registry"),
    ],
)
def test_errors_are_found_before_a_build(locked, options, words):
    assert words in locked.said("env", "image", *options, status=2)


class Registry(BaseHTTPRequestHandler):
    """As the public ones: it answers only with a token, which anybody can have."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(200, json.dumps({"token": "granted" if "lab%2Ftrain%3Apull" in self.path else "no"}).encode())

    def do_HEAD(self):
        if self.headers["Authorization"] != "Bearer granted":
            realm, repository = f"http://127.0.0.1:{self.server.server_port}/token", self.path[4:].partition("/man")[0]
            self.answer(401, WWW_Authenticate=f'Bearer realm="{realm}",scope="repository:{repository}:pull"')
        else:
            self.answer(200 if self.path.endswith("/1") else 404, Docker_Content_Digest=DIGEST)


@pytest.fixture
def registry(local):
    local.env["HTSWEEP_OFFLINE"] = ""
    local.sweep("t.py")
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("backend", "setting"),
    [("condor", "environment.container=docker://"), ("azure", "azure.image="), ("osmo", "osmo.image=")],
)
def test_a_submission_names_the_digest(local, registry, backend, setting):
    local.settings("osmo: {bucket: 's3://lab/runs'}")
    shown = local.cli("submit", "s", "--dry-run", "--backend", backend, "-s", f"{setting}{registry}/lab/train:1")
    assert f"{registry}/lab/train@{DIGEST}" in shown and "train:1" not in shown


@pytest.mark.parametrize(
    ("name", "status", "words"), [("train:2", 2, "has no image"), ("private", 0, "gave no digest")]
)
def test_an_image_that_the_registry_lacks_or_hides(local, registry, name, status, words):
    setting = f"environment.container=docker://{registry}/lab/{name}"
    assert words in local.said("submit", "s", "--dry-run", "--backend", "condor", "-s", setting, status=status)


@pytest.mark.parametrize("program", ["docker", "podman"])
def test_the_local_backend_hands_an_image_to_docker_or_podman(local, registry, program):
    """No container can be started here, so a script takes the words and runs what follows the image's name."""
    folders = local.env["PATH"].split(":")
    local.env["PATH"] = ":".join(folder for folder in folders if not Path(folder, "apptainer").exists())
    local.shim("docker", "exit 1")
    local.shim(
        program,
        f'[[ $1 == run ]] || exit 0\nprintf "%s\\n" "$@" > {local.outside}/words\n'
        'until [[ $1 == --entrypoint=bash ]]; do shift; done; shift 2; exec bash "$@"',
    )
    local.settings(f"gpus: 1\nenvironment: {{container: 'docker://{registry}/lab/train:1'}}")
    local.cli("submit", "s")
    words, pinned = (local.outside / "words").read_text().splitlines(), f"{registry}/lab/train@{DIGEST}"
    assert {pinned, f"-v{local.results()}:{local.results()}", "--interactive"} <= set(words)
    assert ("--gpus=all" if program == "docker" else "--device=nvidia.com/gpu=all") in words
    assert local.batches()[0]["payload"]["image"] == f"docker://{pinned}" and local.counts() == {"done": 1}


def test_jobs_in_an_image_import_a_workspaces_members_from_the_snapshot(local):
    local.write("uv.lock", 'source = { editable = "." }\nsource = { editable = "packages/a" }\n')
    local.write("packages/a/src/a.py", ""), local.sweep("t.py")
    setting = f"environment.container=docker://lab/train@{DIGEST}"
    assert '"imports": ["packages/a/src"]' in local.cli(
        "submit", "s", "--dry-run", "--backend", "condor", "-s", setting
    )

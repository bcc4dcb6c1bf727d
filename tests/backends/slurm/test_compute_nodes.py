"""Compute nodes that lack what the login node has: a disk for /tmp, a writable home, the internet, sbatch, Python.

The cluster's node is this machine. So a site's rule is imitated by a script in front of sbatch, which changes what
jobs are given. Every server is on loopback.
"""

import hashlib
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from helpers.environment_files import describe_a_container
from helpers.inspection import slurm_arrays
from standins import slurm_jobs

from htsweep.testing import until

WHERE = """
import json, os, subprocess, tempfile
folder = tempfile.mkdtemp()
repository = subprocess.run(["git", "rev-parse", "--git-dir"], capture_output=True).returncode == 0
print(json.dumps({"work": os.getcwd(), "tmp": os.path.realpath(folder), "length": len(folder), "git": repository}))
"""


def on_nodes(lab, lines):
    """Run these lines of bash before sbatch, whose jobs inherit the variables that they export."""
    return lab.shim("sbatch", f'{lines}\nexec $REAL "$@"')


@contextmanager
def serve(files):
    """Serve `files`, a mapping from path to content type and body. Yield the address and the requested paths."""
    requested = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            requested.append(self.path)
            kind, body = files.get(self.path, ("text/plain", b""))
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", digest(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", requested
        server.shutdown()


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def findings(lab, *words, status=0):
    """Return doctor's results, each on one line, and the settings that it ends with."""
    lab.cli("doctor", "--probe", *words, status=status)
    report, _, settings = lab.stdout.partition("inside any section that it already has:")
    lines = re.split(r"^(?=(?:ok|warning|error):)", report, flags=re.M)
    return [" ".join(line.split()) for line in lines], yaml.safe_load(settings)


def finding(lines, start):
    (line,) = (line for line in lines if line.startswith(start))
    return line


# /tmp is memory


@pytest.fixture
def diskless(slurm):
    """$TMPDIR is a real tmpfs. The tests' own files are in /tmp, so `stat` only says that /tmp is one."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        slurm.memory = Path(memory)
        on_nodes(slurm, f"export TMPDIR={memory}")
        slurm.shim("stat", '[[ $1 == -f && ${*: -1} == /tmp ]] && echo tmpfs || exec $REAL "$@"')
        yield slurm


def test_runs_and_their_temporary_files_stay_out_of_memory_unless_scratch_names_it(diskless):
    lab = diskless
    lab.write("where.py", WHERE)
    lab.sweep("where.py")
    lab.commit()
    disk, shared = lab.outside / "disk", lab.results() / "records/batch_1/scratch"
    lab.cli("submit", "s", 1)
    lab.cli("submit", "s", 2, "-s", f"slurm.scratch={disk}")
    lab.cli("submit", "s", 3, "-s", "slurm.scratch=$TMPDIR")
    lab.env["SLURM_TMPDIR"] = str(lab.memory)
    on_nodes(lab, f"export TMPDIR={disk}")
    lab.cli("submit", "s", 4)
    lab.cli("status", "s", "--wait")
    for run, top in enumerate([shared, disk, lab.memory, disk]):
        seen = json.loads(lab.log(run))
        assert Path(seen["work"]).is_relative_to(top) and Path(seen["tmp"]).is_relative_to(top)
        assert not seen["git"]
    assert json.loads(lab.log(0))["length"] < 70  # a data loader's socket must fit, however deep the sandbox is
    until(lambda: not slurm_jobs(lab, "RUNNING", "COMPLETING"))
    assert not os.listdir(shared) and not [*lab.memory.glob("htsweep-*"), *disk.glob("htsweep-*")]


def test_the_shared_sandbox_of_a_job_that_was_killed_outright_is_deleted_and_no_other(diskless):
    lab, gate = diskless, diskless.outside / "gate"
    wait = f"mkdir locked; touch locked/file; chmod 0 locked; echo $$; until [ -e {gate} ]; do sleep 0.1; done"
    lab.shell_sweep(wait, f"{wait}; chmod 700 locked; ls locked/file")
    lab.cli("submit", "s")
    logs = [lab.results() / f"logs/run_{run}.out" for run in (0, 1)]
    until(lambda: all(log.exists() and log.read_text() for log in logs))
    scratch = lab.results() / "records/batch_1/scratch"
    killed, other = sorted(scratch.iterdir())
    processes = [int(logs[0].read_text())]  # the program, and its parents up to the job's script
    while b"task\0" not in Path(f"/proc/{processes[0]}/cmdline").read_bytes():
        processes.insert(0, int(Path(f"/proc/{processes[0]}/stat").read_text().rpartition(")")[2].split()[1]))
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    until(lambda: lab.counts() == {"failed": 1, "running": 1})
    assert list(scratch.iterdir()) == [other]
    gate.touch()
    lab.cli("status", "s", "--wait", status=1)
    assert lab.counts() == {"failed": 1, "done": 1} and not killed.exists()


# Home is read-only


def make_logs_unwritable(lab, arguments="*"):
    """Slurm then fails these jobs as it does where nodes cannot write to the project."""
    closed = lab.outside / "read-only"
    closed.mkdir(0o555)
    return on_nodes(lab, f'[[ $* != {arguments} ]] || set -- "${{@/#--output=*/--output={closed}/log}}"')


@pytest.mark.parametrize("source", ["squeue", "sacct"])
def test_status_says_to_move_a_project_that_nodes_cannot_write_to(slurm, source):
    make_logs_unwritable(slurm)
    slurm.env["SCRATCH"] = "/work/me"
    slurm.sweep("t.py")
    slurm.cli("submit", "s", 2, "-s", "follow_interval=1h")
    jobs = ",".join(id for id, name, _ in slurm_jobs(slurm) if name == "s")
    until(lambda: subprocess.check_output(["sacct", "-nXP", "-oState", "-j", jobs], text=True) == "FAILED\n" * 2)
    if source == "sacct":
        slurm.shim("squeue", "")
    said = slurm.said("status", "s")
    assert "2 failed: infrastructure: its node could not start it or write its log" in said
    assert "move the project to the cluster's work filesystem, such as $SCRATCH/my project" in said
    assert "retry" not in said
    (slurm.root / ".htsweep-host").mkdir()
    assert "set `host_dir`" in slurm.said("status", "s")


def test_a_retry_is_advised_if_other_jobs_could_write(slurm):
    make_logs_unwritable(slurm, "*mem=512M*")
    slurm.write("commands/s.txt", "0.25,0.1,t.py\n0.5,0.1,t.py --a 1\n")
    said = slurm.said("submit", "s", "--wait", status=1)
    assert "check your disk quota" in said and "htsweep retry s" in said


def test_a_build_and_a_probe_that_cannot_start_say_where_the_project_belongs(slurm):
    make_logs_unwritable(slurm)
    slurm.write("requirements.txt", "")
    slurm.settings("environment: {build_memory: 1, build_cpus: 1}")
    assert "move the project" in slurm.said("env", "build", status=1)
    (slurm.root / ".htsweep-host").mkdir()
    slurm.env["SCRATCH"] = "/work/me"
    lines, settings = findings(slurm, status=1)
    assert finding(lines, "error: jobs cannot write to") and settings == {"host_dir": "$SCRATCH/my project"}


# No internet


@contextmanager
def with_index(lab):
    """Make the project's pip know only our index, which has the package `tiny`."""
    wheel, name = io.BytesIO(), "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    files = {"/simple/tiny/": ("text/html", f'<a href="/{name}">{name}</a>'.encode())}
    with serve(files | {f"/{name}": ("application/zip", wheel.getvalue())}) as (lab.index, lab.requested):
        lab.env = {key: value for key, value in lab.env.items() if not re.match("PIP_|UV_|.*_PROXY", key.upper())}
        lab.env.update(PIP_CONFIG_FILE=os.devnull, PIP_RETRIES="1", HTSWEEP_OFFLINE="")
        lab.env["PIP_INDEX_URL"] = f"http://me:my-password@{lab.index}/simple"
        lab.settings("seed_args: []\nenvironment: {build_memory: 1, build_cpus: 1}")
        lab.write("answer.py", "import tiny; print(tiny.ANSWER)")
        lab.sweep("answer.py")
        yield lab


@pytest.fixture
def indexed(slurm):
    with with_index(slurm):
        yield slurm


@pytest.fixture
def dead_proxy():
    """A line for `on_nodes` that sends pip's connections to a port where nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"export http_proxy=http://127.0.0.1:{closed.getsockname()[1]}"


def test_builds_move_to_the_login_node_if_nodes_have_no_internet(indexed, dead_proxy):
    lab = indexed
    on_nodes(lab, dead_proxy)
    lab.write("requirements.txt", "tiny==1\n")
    lab.commit()
    lab.write("requirements.txt", "tiny\n")
    assert "requirements.txt is built on this machine" in lab.said("env", "build")
    lab.cli("submit", "s", "--wait")
    lab.sweep("answer.py", name="old")
    assert "is built on this machine" in lab.said("submit", "old", "--commit", "HEAD", "--wait")
    assert lab.log(0) == lab.log(0, name="old") == "42\n"


def test_a_pool_without_internet_is_found_and_names_the_command_that_builds_here(pool, dead_proxy):
    with with_index(pool):
        settings = (pool.root / "htsweep.yaml").read_text()
        pool.write("htsweep.yaml", f"{settings}\nenv: {{http_proxy: '{dead_proxy.partition('=')[2]}'}}")
        assert finding(findings(pool)[0], "warning: jobs have no internet access")
        pool.write("requirements.txt", "tiny\n")
        command = re.search("`htsweep (env build .*?)`", pool.said("env", "build", status=1))[1]
        assert not pool.requested
        pool.write("htsweep.yaml", settings)
        pool.cli(*command.split())
        pool.cli("submit", "s", "--wait")
        assert pool.log(0) == "42\n"


def test_a_build_that_fails_for_another_reason_stays_off_the_login_node(indexed):
    indexed.write("requirements.txt", "tiny==2\n")
    assert "No matching distribution" in indexed.said("env", "build", status=1)
    assert indexed.requested.count("/simple/tiny/") == 1


def test_a_build_that_cannot_start_says_why_and_does_not_block_one_on_the_login_node(indexed):
    lab = indexed
    lab.write("requirements.txt", "tiny\n")
    lab.settings("slurm: {partition: short, time: 1h}\nenvironment: {build_memory: 1, build_cpus: 1}")
    with open(lab.outside / "said", "w") as stream:
        lab.start("env", "build", stderr=stream)
    until(lambda: "PartitionTimeLimit" in (lab.outside / "said").read_text())
    assert "built staging/packages-" in lab.cli("env", "build", "--backend", "local", timeout=60)


def image_files(lab):
    """Return what a registry serves for lab/train:1, an image with this machine's bash and Python."""
    describe_a_container(lab)
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        for line in (lab.root / "image.def").read_text().splitlines()[2:]:
            source, target = line.split()[0], line.split()[-1]
            archive.add(source, target, filter=lambda item: None if "config-3" in item.name else item)
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    rootfs = {"type": "layers", "diff_ids": [digest(layer.getvalue())]}
    config = json.dumps({"os": "linux", "architecture": architecture, "config": {}, "rootfs": rootfs}).encode()
    kind = "application/vnd.oci.image.{}".format
    blobs = [(kind("config.v1+json"), config), (kind("layer.v1.tar"), layer.getvalue())]
    first, *layers = ({"mediaType": name, "digest": digest(blob), "size": len(blob)} for name, blob in blobs)
    manifest = {"schemaVersion": 2, "mediaType": kind("manifest.v1+json"), "config": first, "layers": layers}
    entry = (manifest["mediaType"], json.dumps(manifest).encode())
    files = {f"/v2/lab/train/manifests/{name}": entry for name in ("1", digest(entry[1]))}
    return {"/v2/": ("application/json", b"{}")} | files | {f"/v2/lab/train/blobs/{digest(b[1])}": b for b in blobs}


@pytest.mark.apptainer
def test_an_image_is_pulled_once_on_the_login_node_and_its_tmp_is_on_a_disk(diskless):
    lab = diskless
    lab.env.update(APPTAINER_DISABLE_CACHE="1", APPTAINER_IGNORE_SUBUID="1", APPTAINER_NOHTTPS="1")
    lab.env.update(PIP_NO_INDEX="1", HTSWEEP_OFFLINE="")
    lab.write("c.sh", 'echo kept > "$TMPDIR/file" && cat "${HTSWEEP_WORKER%/*}/.container/tmp/file"')
    lab.sweep("bash c.sh")
    with serve(image_files(lab)) as (registry, requested):
        lab.settings(f"environment: {{container: 'docker://{registry}/lab/train:1'}}")
        lab.cli("submit", "s", "--dry-run")
        only_on_nodes = lab.write(lab.outside / "node/runtime", '#!/bin/sh\nexec apptainer "$@"\n')
        only_on_nodes.chmod(0o755)
        on_nodes(lab, f"export TMPDIR={lab.memory} PATH=$PATH:{only_on_nodes.parent}")
        assert "each job pulls" in lab.said("submit", "s", 1, "-s", "slurm.apptainer=runtime", "--wait")
        assert any("/blobs/" in path for path in requested) and not list(lab.root.glob("staging/*.sif"))

        lab.cli("submit", "s", 3, "-s", "slurm.options.hold=true")
        requested.clear()
        subprocess.run(["scontrol", "release", slurm_arrays(lab, batch=2)[0][0]], check=True)
        lab.cli("submit", "s", 4)
        lab.cli("status", "s", "--wait")
        lines, _ = findings(lab)
        assert set(requested) == {"/v2/lab/train/manifests/1"}  # htsweep's own lookup of the digest
    assert [lab.log(run) for run in range(4)] == ["kept\n"] * 4
    assert "at /usr/bin/python3" in finding(lines, "ok: the probe ran") and finding(lines, "ok: sbatch works")
    (image,) = lab.root.glob("staging/image-*.sif")
    assert image.name not in lab.cli("env", "clean", "--days", 0)
    assert image.name in lab.cli("env", "clean", "--days", 0, "--finished")


def test_a_tag_is_pulled_for_each_submission_and_a_failed_first_pull_submits_nothing(slurm):
    """The registry gives no digest, as for a private image. A script stands in for Apptainer's pull."""
    content = slurm.outside / "content"
    slurm.shim("apptainer", f'[[ $1 == pull ]] && cp {content} "$2"')
    slurm.settings("environment: {container: 'docker://127.0.0.1:1/private'}\nslurm: {options: --hold}")
    slurm.sweep("t.py")
    assert "could not pull" in slurm.said("submit", "s", status=1) and slurm.batches() == []
    for seeds, text in enumerate(["old", "new"], 1):
        content.write_text(text)
        slurm.cli("submit", "s", seeds)
    content.unlink()
    assert "the copy that was pulled before" in slurm.said("submit", "s", 3)
    slurm.cli("env", "clean", "--days", 0, "--yes")
    commands = (path.read_text() for path in sorted(slurm.results().glob("records/batch_*/task.txt")))
    assert [Path(re.search(r".*\.sif", text)[0]).read_text() for text in commands] == ["old", "new", "new"]


# doctor --probe


def test_a_probe_finds_nothing_wrong_with_a_node_like_the_login_node(indexed):
    lines, settings = findings(indexed)
    for start in ("the probe ran: Python 3.", "runs work on a disk", "jobs can write", "sbatch works"):
        assert finding(lines, f"ok: {start}")
    assert finding(lines, "ok: jobs have internet access").endswith(f" {indexed.index}")
    assert indexed.requested == ["/simple/pip/"] and settings is None


def test_a_probe_reports_each_thing_that_a_node_lacks(indexed, diskless, dead_proxy):
    lab = indexed
    forbidden = lab.write(lab.outside / "node/sbatch", "#!/bin/sh\necho 'not available on compute nodes' >&2; exit 1")
    forbidden.chmod(0o755)
    on_nodes(lab, f"{dead_proxy} TMPDIR={lab.memory} PATH={forbidden.parent}:$PATH")
    lab.settings("slurm: {scratch: $TMPDIR}\nsetup: [" + json.dumps(f"chmod 555 '{lab.root}/results'") + "]")
    lines, settings = findings(lab, status=1)
    assert "which is memory (tmpfs)" in finding(lines, "warning: runs work in /dev/shm/")
    assert finding(lines, "warning: jobs have no internet access") and finding(lines, "error: jobs cannot write")
    assert "not available on compute nodes" in finding(lines, "warning: htsweep cannot call sbatch")
    assert settings == {"slurm": {"controller": False}} and "my-password" not in lab.stdout
    (lab.root / "results").chmod(0o755)
    lab.settings(yaml.safe_dump(settings))
    assert findings(lab)[1] is None


def test_a_probe_reports_a_node_that_lacks_our_python_or_has_none(diskless):
    lab = diskless
    lab.env["HTSWEEP_PYTHON"] = "/home/not-mounted/python"
    lines, _ = findings(lab)
    assert "cannot run /home/not-mounted/python" in finding(lines, "warning: the probe ran")
    assert finding(lines, "ok: the node has no temporary folder on a disk")

    tools = lab.outside / "node/bin"
    tools.mkdir(parents=True)
    for name in ("bash", "chmod", "date", "env", "grep", "ln", "mkdir", "mktemp", "rm", "sed", "sleep", "stat"):
        (tools / name).symlink_to(shutil.which(name))
    on_nodes(lab, f"export PATH={tools}")
    lab.settings("recovery: {machine_retries: 0}")
    lines, _ = findings(lab, status=1)
    assert "no Python 3.7 or later" in finding(lines, "error: the probe failed")


def test_a_probe_reports_secrets_that_the_machine_cannot_read(local):
    """As where nodes do not mount home."""
    python = local.shim("python", 'rm -rf "$XDG_STATE_HOME"; exec $REAL "$@"')
    local.env.update(TOKEN="a-long-value", HTSWEEP_PYTHON=str(python))
    local.settings("secrets: [TOKEN]")
    lines, _ = findings(local, status=1)
    assert "set $XDG_STATE_HOME" in finding(lines, "error: the probe failed")


def test_a_probe_on_this_machine_makes_only_the_checks_that_apply(local):
    lines, _ = findings(local)
    assert finding(lines, "ok: the probe ran") and finding(lines, "ok: internet access was not checked")
    assert "runs work" in lines[-1]

import os
import random
import subprocess
import tarfile

import pytest

from htsweep.config.project import Project
from htsweep.staging import payload
from htsweep.staging.area import Area
from htsweep.worker.pack import pack, walk


def stage(lab):
    project = Project(lab.root)
    staged = payload.prepare(Area(project), project.settings, payload.code(project, project.settings))
    with tarfile.open(lab.root / staged.file("code").path) as archive:
        return staged, {member.name for member in archive if not member.isdir()}


def git(lab, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    return subprocess.check_output(["git", *identity, *words], cwd=lab.root, text=True).strip()


@pytest.mark.parametrize("with_git", [False, True])
def test_what_a_snapshot_holds(local, with_git):
    kept = {"t.py", ".gitignore", "pkg/.gitignore", "pkg/keep.log", "pkg/results/code.py", ".hidden"}
    left = {"a.log", "pkg/b.log", "pkg/tmp/x", "results/x", "staging/x", "e/pyvenv.cfg", "e/x.py", "data/x"}
    for name in kept | left:
        local.write(name, "")
    local.write(".gitignore", "*.log\r\n")
    local.write("pkg/.gitignore", "!keep.log\ntmp/\n")
    local.settings("exclude: data/")
    if with_git:
        git(local, "init", "-q")
    assert stage(local)[1] == kept


def test_the_name_follows_the_content_and_git_is_recorded(local):
    git(local, "init", "-q"), git(local, "add", "."), git(local, "commit", "-qm", "first")
    first, _ = stage(local)
    assert (first.commit, first.dirty) == (git(local, "rev-parse", "HEAD"), False)
    os.utime(local.root / "t.py", (1e9, 1e9))
    local.sweep("t.py")
    assert stage(local)[0].code == first.code
    local.write("t.py", "edited")
    second, _ = stage(local)
    assert second.code != first.code and second.dirty


def test_large_files_are_named(local, caplog):
    with open(local.root / "weights.bin", "wb") as stream:
        stream.truncate(30 * 1024**2)
    stage(local)
    assert "weights.bin (30 MB)" in caplog.text


def test_plain_tar_and_streaming_readers_open_what_is_packed_in_chunks(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    data = random.Random(0).randbytes(1024**2) * 9
    name = "deep/" + "long name é" * 12
    (tmp_path / "in" / name).write_bytes(data)
    pack(walk(str(tmp_path / "in"), "out"), str(tmp_path / "a.tar.gz"))
    subprocess.run(["tar", "-xzf", "a.tar.gz"], cwd=tmp_path, check=True)
    assert (tmp_path / "out" / name).read_bytes() == data
    with tarfile.open(tmp_path / "a.tar.gz", "r|gz") as archive:
        assert [member.size for member in archive] == [0, 0, len(data)]

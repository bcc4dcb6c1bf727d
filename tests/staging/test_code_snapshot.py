"""The snapshot of a project's code: what it holds, how it is named, and hints for missing files."""

import os
import random
import subprocess
import tarfile

import pytest

from htsweep.config.project import Project
from htsweep.staging import payload
from htsweep.staging.staging_area import StagingArea
from htsweep.worker.tarball import pack, walk


def stage(lab):
    project = Project(lab.root)
    staged = payload.stage_payload(
        StagingArea(project), project.settings, payload.list_code_within_limit(project, project.settings)
    )
    with tarfile.open(lab.root / staged.file("code").path) as archive:
        return staged, {member.name for member in archive if not member.isdir()}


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
        local.git("init", "-q")
    assert stage(local)[1] == kept


def test_the_name_follows_the_content_and_git_is_recorded(local):
    local.git("init", "-q"), local.git("add", "."), local.git("commit", "-qm", "first")
    first, _ = stage(local)
    assert (first.commit, first.dirty) == (local.git("rev-parse", "HEAD"), False)
    os.utime(local.root / "t.py", (1e9, 1e9))
    local.sweep("t.py")
    assert stage(local)[0].file("code") == first.file("code")
    local.write("t.py", "edited")
    second, _ = stage(local)
    assert second.file("code").name != first.file("code").name and second.dirty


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


@pytest.mark.parametrize("how", [[], ["--commit", "HEAD"]])
@pytest.mark.slow
def test_what_git_tracks_is_in_the_snapshot_in_submodules_too(local, how):
    local.write("../library/logs_util.py", "ANSWER = 42")
    local.commit("../library")
    local.write(".gitignore", "logs*\n")
    local.write("logs_own.py", "")
    local.commit()
    for place in ("vendor", "logs_vendor"):
        local.git("-c", "protocol.file.allow=always", "submodule", "add", "-f", "../library", place)
    local.commit()
    local.sweep("python -c 'import logs_own, logs_vendor.logs_util, vendor.logs_util as u; print(u.ANSWER)'")
    local.cli("submit", "s", *how)
    assert local.log(0) == "42\n"


def test_a_clone_inside_the_project_keeps_what_it_tracks_and_no_more(local):
    local.write("clone/logs_util.py", ""), local.write("clone/data/big", ""), local.write(".gitignore", "logs*")
    local.commit("clone")
    local.write("clone/logs_untracked.py", "")
    local.settings("exclude: data/")
    assert stage(local)[1] == {"t.py", ".gitignore", "clone/logs_util.py"}


@pytest.mark.parametrize(
    ("program", "file", "rule"),
    [
        ("import logs_util", "logs_util.py", "line 3 of .gitignore (`logs*`)"),
        ("from pkg import logs_util", "pkg/logs_util.py", "line 3 of .gitignore (`logs*`)"),
        ("import pkg.data.load", "pkg/data/load.py", "line 1 of pkg/.gitignore (`data/`)"),
        ("open('pkg/data/a.csv')", "pkg/data/a.csv", "line 1 of pkg/.gitignore (`data/`)"),
        ("import draft", "draft.py", "`exclude: draft*` in htsweep.yaml"),
        ("import wandb_runs", "wandb_runs/run-1/files/code.py", None),
    ],
)
def test_the_hint_names_a_hidden_file_and_the_line_that_hides_it(local, program, file, rule):
    local.write(".gitignore", "# ours\n\nlogs*\nwandb_runs/\n")
    local.write("pkg/.gitignore", "data/\n"), local.write(file, ""), local.write("t.py", program)
    local.settings("exclude: draft*")
    local.sweep("t.py")
    said = local.said("submit", "s", status=1)
    assert ("env build" in said) == (rule is None)
    assert rule is None or f"{file} is in the project, but {rule} keeps it" in said


def test_the_hint_for_a_version_file_that_only_an_install_writes(local):
    local.write("lab/__init__.py", "from ._version import version"), local.write("t.py", "import lab")
    local.sweep("t.py")
    assert "if installing the project writes lab/_version.py" in local.said("submit", "s", status=1)


@pytest.mark.slow
def test_a_tarball_that_was_cut_short_is_made_again(local):
    local.sweep("t.py --exit 1")
    os.utime(local.root / "t.py", (1e9, 1e9))
    local.cli("submit", "s", status=1)
    os.truncate(next(local.root.glob("staging/code-*")), 100)
    assert "is cut short" in local.said("doctor")
    assert "is cut short" in local.said("retry", "s", status=2)
    local.sweep("t.py")
    local.cli("submit", "s")
    assert "is cut short" not in local.said("doctor")


@pytest.mark.slow
def test_a_uid_with_no_name_can_submit(local):
    local.write("../site/sitecustomize.py", "import pwd\npwd.getpwuid = {}.__getitem__")
    local.env = {name: value for name, value in local.env.items() if not name.endswith(("USER", "NAME", "HOME"))}
    local.env["PYTHONPATH"] = str(local.outside / "site")
    local.sweep("t.py")
    local.cli("submit", "s")
    assert local.merged(0)["env"]["USER"] == f"user{os.getuid()}"

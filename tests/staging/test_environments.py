"""Packages, archives, containers, setup lines, inputs and secrets; and the shell."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pexpect
import pytest
from helpers.environment_files import IMPORT, SMALL_BUILD, describe_a_container, wheel

from htsweep.testing import until


def out(lab, run=0):
    return (lab.results() / f"logs/run_{run}.out").read_text()


@pytest.mark.slow
def test_a_built_environment_is_used_and_built_once(lab):
    lab.settings(SMALL_BUILD)
    lab.write("requirements.txt", "-r more.txt")
    lab.write("more.txt", f"{lab.outside}/missing.whl")
    assert "missing.whl" in lab.cli("env", "build", status=1)
    lab.write("more.txt", str(wheel(lab.outside)))
    assert "built staging/packages-" in lab.cli("env", "build")
    next(lab.outside.glob("*.whl")).unlink()
    assert "nothing has changed" in lab.cli("env", "build")
    lab.sweep(IMPORT)
    lab.cli("submit", "s", "--wait")
    assert out(lab) == "42\n"
    lab.write("more.txt", "six")
    assert "has changed since" in lab.cli("submit", "s", 2, "--dry-run")


@pytest.mark.slow
@pytest.mark.parametrize("interactive", [False, True])
def test_the_plain_submit_file_builds_packages(pool, interactive):
    pool.cli("init", "--example")
    pool.write("requirements.txt", str(wheel(pool.outside)))
    # The workers' python3 must have pip, and be the Python that the sweep's jobs use.
    path = f"environment = PATH={Path(sys.executable).parent}:/usr/bin:/bin"
    command = ["condor_submit", *["-i"] * interactive, "job_packages.sub", "-a", path, "-a", "request_memory=500"]
    typed = f"PATH={Path(sys.executable).parent}:$PATH bash job_packages.sh\nexit\n"
    subprocess.run(
        [*command, "-a", "request_disk=1GB"], cwd=pool.root / "condor", input=typed, text=True, check=True, timeout=300
    )
    until(lambda: "Job terminated" in (pool.root / "condor/job_packages.log").read_text())
    pool.sweep(IMPORT)
    pool.cli("submit", "s", "--wait")
    assert out(pool) == "42\n"


def test_packages_for_another_python_are_a_setup_failure(local):
    built = {"python": "2.7.1", "system": "Linux", "machine": "x86_64", "libc": "2.17"}
    local.write("vendor/htsweep-platform.json", json.dumps(built))
    local.settings("environment: {packages: vendor}")
    local.sweep("t.py")
    assert "setup: the packages were built for Python 2.7.1" in local.cli("submit", "s", status=1)


@pytest.mark.slow
def test_an_archive_brings_its_own_python(lab):
    home = lab.outside / "made-here"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (next(home.glob("lib/*/site-packages")) / "only_here.py").write_text("ANSWER = 7")
    (home / "bin/conda-unpack").write_text("import sys; open(sys.prefix + '/bin/activate', 'w').write('export ON=1')")
    with tarfile.open(lab.root / "env.tar.gz", "w:gz") as archive:
        archive.add(home, ".")
    shutil.rmtree(home)
    lab.settings("environment: {archive: env.tar.gz}\nsetup: ['. env/bin/activate', 'echo $ON']")
    lab.sweep(IMPORT)
    lab.cli("submit", "s", "--wait")
    assert out(lab) == "1\n7\n"


def test_a_failed_source_line_is_named(local):
    local.settings("setup: ['export A=1', '. env/bin/activate']")
    local.sweep("t.py")
    assert "the setup line `. env/bin/activate`" in local.cli("submit", "s", status=1)


@pytest.mark.slow
def test_results_follow_a_cd_in_setup(local):
    local.write("src/u.py", (local.root / "t.py").read_text())
    local.settings("setup: cd src")
    local.sweep("u.py")
    local.cli("submit", "s")
    assert local.merged(0)["version"] == 1


def test_a_secret_reaches_the_run_and_no_record(lab):
    lab.env["KEY"] = secret = "s3cret-" + os.urandom(6).hex()
    lab.settings("secrets: KEY")
    lab.sweep("""bash -c 'echo "${#KEY} $KEY"'""")
    lab.cli("submit", "s", "--wait")
    assert out(lab) == f"{len(secret)} [secret]\n"
    assert not [path for path in lab.root.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    if lab.backend == "condor":
        assert secret not in until(lambda: lab.condor("condor_history", "-long", "-match", "1", lab.job(0)))
    lab.write(".env", f"KEY={secret}")
    assert ".env holds the secret KEY" in lab.cli("submit", "s", 2, status=2)


@pytest.mark.slow
@pytest.mark.apptainer
def test_a_container_is_built_and_cannot_see_the_project(pool):
    describe_a_container(pool)
    pool.sweep(
        f"python -c 'import os, sys; print(os.path.exists(sys.argv[1]), os.path.exists(\"t.py\"))' '{pool.root}'",
        resources="0.5,1",
    )
    assert "htsweep env build" in pool.cli("submit", "s", status=2)
    assert ".sif" in pool.cli("env", "build")
    pool.cli("submit", "s", "--wait")
    assert out(pool) == "False True\n"
    pool.cli("submit", "s", 2, "--backend", "local")
    assert out(pool, 1).endswith("True\n")


@pytest.mark.slow
def test_a_missing_module_is_installed_and_saved_in_the_shell(lab):
    lab.sweep(IMPORT, resources="0.5,0.5")
    lab.cli("submit", "s", "--wait", status=1)
    shell = pexpect.spawn(sys.executable, ["-m", "htsweep", "shell", "s", "0"], cwd=lab.root, env=lab.env, timeout=240)
    shell.expect("import only_here")
    for typed, answer in [
        ("\x1b[A", "No module named 'only_here'"),
        (f"pip install {wheel(lab.outside, 41)}", "Successfully installed"),
        (f"pip install {wheel(lab.outside)}", "Successfully installed"),
        ("echo ../packages/*.dist-info END", r"\r\.\./packages/only_here-42.dist-info END"),
        ("htsweep-save", "packed "),
        ("exit", "later batches use it"),
    ]:
        shell.expect(r"\(htsweep\) work\$ ")
        shell.sendline(typed)
        shell.expect(answer)
    shell.expect(pexpect.EOF)
    lab.cli("submit", "s", "--wait")
    assert out(lab) == "42\n"

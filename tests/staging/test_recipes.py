"""Environments from uv.lock, pyproject.toml and environment.yml, from `env build` to runs, also per commit."""

import json
import os
import shutil
import subprocess
import sys

import pexpect
import pytest
from helpers.environment_files import LOCK, PACKAGED, PROJECT, REPORT, SMALL_BUILD, uv_lock, wheel

from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.model.errors import HtsweepError
from htsweep.staging import recipes
from htsweep.staging.environment import record_build, select_build
from htsweep.store.batch import StagedFile
from htsweep.worker.environment import build, relocate

POETRY = """
[tool.poetry]
name = "mine"
version = "1.0"
[tool.poetry.dependencies]
python = ">=3.9,<3.11"
six = "^1.10"
idna = {version = "3.6", optional = true}
[tool.poetry.extras]
web = ["idna"]
[tool.poetry.group.dev.dependencies]
iniconfig = "2.0.0"
"""


def with_settings(lab, text=""):
    lab.settings(SMALL_BUILD.replace("build_disk: 1", f"build_disk: 2, {text}"))


def reported(lab, *options):
    lab.write("report.py", REPORT)
    lab.sweep("report.py", resources="0.25,1")
    lab.cli("submit", "s", "--wait", "--rerun", *options)
    return [json.loads(lab.log(run["run"])) for run in lab.runs()]


def test_a_uv_project_goes_from_env_build_to_runs_with_the_locked_versions(chtc):
    chtc.write("pyproject.toml", PROJECT + PACKAGED)
    chtc.write("src/mine/__init__.py", "def greet(): print('as built')")
    chtc.write(".python-version", "3.12\n")
    chtc.write(".gitignore", "*.lock\n")
    uv_lock(chtc, "--upgrade-package", "six==1.15.0")
    with_settings(chtc, "extras: web, groups: []")
    assert "built staging/archive-" in chtc.cli("env", "build")
    assert reported(chtc) == [{"python": "3.12", "six": "1.15.0", "idna": "3.6", "mine": "1.0"}]

    chtc.write("src/mine/__init__.py", "def greet(): print('as edited')")
    chtc.write("pyproject.toml", PROJECT + PACKAGED + "[tool.ruff]\nline-length = 100\n")
    jobs = chtc.condor("condor_history", "-af", "ClusterId")
    assert "nothing has changed" in chtc.cli("env", "build")
    assert (
        chtc.condor("condor_q", "-af", "ClusterId") == "" and chtc.condor("condor_history", "-af", "ClusterId") == jobs
    )
    chtc.sweep(
        "bash -c 'greet; uv run python -c \"import ssl, sqlite3, six; print(six.__version__)\"'", resources="1,1"
    )
    chtc.cli("submit", "s", "--wait")
    assert chtc.log(1) == "as edited\n1.15.0\n"

    chtc.write("pyproject.toml", PROJECT.replace("six>=1.10", "six>=1.16") + PACKAGED)
    for command in (["env", "build"], ["submit", "s", 2]):
        assert "uv.lock is out of date: pyproject.toml asks for six>=1.16" in chtc.said(*command, status=2)
    assert len(chtc.runs()) == 2


@pytest.mark.slow
@pytest.mark.heavy
def test_each_side_gets_the_lock_of_its_own_commit(local):
    local.write("pyproject.toml", PROJECT), local.write("report.py", REPORT)
    for version in ("1.15.0", "1.16.0"):
        uv_lock(local, "--upgrade-package", f"six=={version}")
        local.commit()
    local.write("pyproject.toml", PROJECT.replace("six>=1.10", "six>=1.17"))
    local.commit()
    local.sweep("report.py")
    local.settings("sides: {old: {commit: HEAD~2}, new: {commit: HEAD}}")
    assert "in HEAD, uv.lock is out of date" in local.said("submit", "s", status=2)
    local.settings("sides: {old: {commit: HEAD~2}, new: {commit: HEAD~1}}")
    assert "would be built" in local.cli("submit", "s", "--dry-run")
    assert not (local.root / "staging").exists()
    shared = {"python": "3.11", "iniconfig": "2.0.0"}
    assert reported(local) == [shared | {"six": "1.15.0"}, shared | {"six": "1.16.0"}]
    assert "built" not in local.cli("submit", "s", 2)


@pytest.mark.slow
@pytest.mark.heavy
def test_a_bare_pyproject_gets_a_python_that_it_allows_and_a_shell_can_add_to_it(local):
    local.write("pyproject.toml", PROJECT.replace(">=3.9", ">=3.12").replace("six>=1.10", "six==1.16.0"))
    with_settings(local, "groups: dev")
    local.cli("env", "build")
    made = {"python": "3.12", "six": "1.16.0", "iniconfig": "2.0.0"}
    assert reported(local) == [made]
    shell = pexpect.spawn(sys.executable, ["-m", "htsweep", "shell"], cwd=local.root, env=local.env, timeout=120)
    shell.expect(r"\(htsweep\) work\$ ")
    shell.sendline(f"pip install {wheel(local.outside)} && htsweep-save; exit")
    shell.expect("later batches use it")
    shell.expect(pexpect.EOF)
    assert "nothing has changed" in local.cli("env", "build")
    assert reported(local) == [made | {"only_here": "42"}]
    os.truncate(next(local.root.glob("staging/archive-*")), 1000)
    assert "is cut short" in local.said("submit", "s", 2, status=2)


@pytest.mark.slow
@pytest.mark.heavy
def test_an_environment_yml_is_built_with_its_python_its_pip_part_and_its_variables(local):
    local.write("more.txt", "idna==3.6")
    local.write(
        "environment.yml",
        """
        name: mine
        channels: [conda-forge]
        dependencies:
          - python=3.10
          - six
          - pip:
            - -r more.txt
        variables: {MUJOCO_GL: egl, TITLE: it's $HOME}
        """,
    )
    local.settings("env: {MUJOCO_GL: osmesa}\nsetup: ['echo $MUJOCO_GL $TITLE; openssl version -d; pip -V'] ")
    local.cli("env", "build")
    local.write("report.py", REPORT), local.sweep("report.py")
    local.cli("submit", "s")
    variables, openssl, pip, report = local.log(0).splitlines()
    assert variables == "osmesa it's $HOME" and "/0/env/ssl" in openssl and "/0/env/lib/python3.10/" in pip
    assert json.loads(report).items() >= {"python": "3.10", "idna": "3.6"}.items() and "six" in report


@pytest.mark.slow
@pytest.mark.heavy
def test_a_poetry_project_gets_its_locked_versions_and_a_python_that_it_allows(local):
    tool = local.outside / "poetry"
    subprocess.run(
        ["micromamba", "create", "-qyp", tool, "--override-channels", "-c", "conda-forge", "poetry", "python=3.10"],
        check=True,
    )
    for text in (POETRY.replace("^1.10", "1.15.0"), POETRY):  # locking again keeps a version that still fits
        local.write("pyproject.toml", text)
        env = local.env | {"VIRTUAL_ENV": str(tool), "POETRY_CACHE_DIR": str(tool / "cache")}
        subprocess.run([tool / "bin/poetry", "lock", "-q"], cwd=local.root, env=env, check=True)
    local.write("mine/__init__.py", "")
    with_settings(local, "extras: web, groups: []")
    local.cli("env", "build")
    assert reported(local) == [{"python": "3.10", "six": "1.15.0", "idna": "3.6", "mine": "1.0"}]


def recipe(lab, own_python=False, **environment):
    return recipes.find_recipe(lab.root, read_settings({"environment": environment}).environment, own_python)


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("six>=1.10", "Six >= 1.10.0", None),
        ('version = "1.0"', 'version = "1.0"\ndescription = "new"', None),
        ("\n", "\r\n", None),
        ("six>=1.10", "six", "asks for six,"),
        ("six>=1.10", "six[all]>=1.10", r"asks for six\[all\]"),
        ('"six>=1.10"', '"six>=1.10", "numpy"', "asks for numpy"),
        ('"six>=1.10"', '"six>=1.10", "idna==3.6"', "asks for idna"),
        ('"six>=1.10"', "", "no longer asks for six"),
        ("idna==3.6", "idna==3.7", "asks for idna==3.7"),
        ("iniconfig==2.0.0", "iniconfig", "asks for iniconfig"),
        (">=3.9", ">=3.10", "not for Python >=3.10"),
    ],
)
def test_a_lock_is_out_of_date_only_if_what_it_was_made_for_has_changed(local, old, new, difference):
    local.write("uv.lock", LOCK)
    (local.root / "pyproject.toml").write_bytes(PROJECT.replace(old, new).encode())
    if difference:
        with pytest.raises(HtsweepError, match=f"out of date: .*{difference}"):
            recipe(local)
    else:
        assert recipe(local).source == "uv.lock"


@pytest.mark.parametrize(
    ("requires", "pin", "setting", "spec"),
    [
        (">=3.9", "", None, "3.11.*,>=3.9"),
        (">=3.12.4", "", None, "3.12.*,>=3.12.4"),
        ("<3.11", "", None, "3.10.*,<3.11"),
        (">=3.9", "# ours\ncpython-3.13.1\n", None, "3.13.1.*,>=3.9"),
        (">=3.9", "my-virtualenv\n", None, "3.11.*,>=3.9"),
        (">=3.9", "3.13", "3.10", "3.10.*,>=3.9"),
    ],
)
def test_the_python_version_is_chosen(local, requires, pin, setting, spec):
    local.write("pyproject.toml", PROJECT.replace(">=3.9", requires)), local.write(".python-version", pin)
    assert f"'python {spec}'" in recipe(local, python=setting).steps.python[0]


@pytest.mark.parametrize(
    ("requires", "minor"), [("^3.12", 12), ("^3.8", 11), ("~3.10.2", 10), (">=3.8 <3.10", 9), ("3.9.*", 9), ("*", 11)]
)
def test_the_python_version_is_chosen_for_poetry(local, requires, minor):
    local.write("pyproject.toml", POETRY.replace(">=3.9,<3.11", requires))
    assert f"'python 3.{minor}.*" in recipe(local).steps.python[0]


@pytest.mark.parametrize(
    ("file", "text", "minor"),
    [
        ("setup.py", 'setup(name="a", python_requires=">=3.12", zip_safe=False)', 12),
        ("setup.py", "# python_requires='>=3.12'\nsetup(python_requires=OLDEST)", 11),
        ("setup.cfg", "[options]\npython_requires = >= 3.7, <3.10\n", 9),
    ],
)
def test_the_python_version_is_chosen_for_setuptools(local, file, text, minor):
    local.write("setup.py", ""), local.write(file, text)
    assert f"'python 3.{minor}.*" in recipe(local).steps.python[0]


def test_a_lock_is_out_of_date_when_a_folder_that_it_installs_asks_for_more(local):
    local.write("pyproject.toml", PROJECT), local.write("lib/pyproject.toml", '[project]\nname = "lib"')
    local.write("uv.lock", LOCK + '[[package]]\nname = "lib"\nsource = { directory = "lib" }')
    assert recipe(local).source == "uv.lock"
    local.write("lib/pyproject.toml", '[project]\nname = "lib"\ndependencies = ["idna"]')
    with pytest.raises(HtsweepError, match=r"out of date: lib/pyproject\.toml asks for idna"):
        recipe(local)


def test_the_recipe_file_is_chosen(local):
    local.write("pyproject.toml", "[tool.black]")
    files = {
        "setup.py": "",
        "pyproject.toml": PROJECT,
        "requirements.txt": "six",
        "environment.yml": "dependencies: []",
        "poetry.lock": "",
        "uv.lock": LOCK,
    }
    for name, text in files.items():
        local.write(name, text)
        assert recipe(local).source == name
    assert recipe(local, requirements="requirements.txt").role == recipe(local, python="machine").role == "packages"
    assert recipe(local, own_python=True, requirements="requirements.txt").role == "archive"
    assert recipe(local, extras="web").digest != recipe(local).digest != recipe(local, groups=[]).digest


@pytest.mark.slow
def test_init_leaves_a_projects_own_environment_in_charge(local):
    local.write("pyproject.toml", PROJECT)
    local.cli("init", "--example")
    assert recipe(local).source == "pyproject.toml"


@pytest.mark.parametrize(
    ("files", "settings", "words"),
    [
        ({"pyproject.toml": "[tool.ruff]"}, "", "in none of: uv.lock, poetry.lock, environment.yml"),
        ({"uv.lock": LOCK}, "", "no pyproject.toml beside it"),
        ({"uv.lock": "<<<<<<< HEAD", "pyproject.toml": PROJECT}, "", "uv.lock is not TOML"),
        ({"pyproject.toml": PROJECT}, "extras: wbe", "no extra 'wbe'"),
        ({"pyproject.toml": PROJECT}, "groups: test", "no group 'test'"),
        ({"pyproject.toml": POETRY}, "groups: test", "no group 'test'"),
        ({"pyproject.toml": POETRY}, "extras: wbe", "no extra 'wbe'"),
        ({"pyproject.toml": PROJECT, "pdm.lock": ""}, "", "pdm.lock is not read"),
        ({"pyproject.toml": PROJECT}, "python: 3.8", "requires >=3.9"),
        ({"requirements.txt": ""}, "extras: web", "comes from requirements.txt"),
        ({"environment.yml": "name: x"}, "", "no list of `dependencies`"),
        ({"pyproject.toml": PROJECT}, "", "micromamba, which gives"),
    ],
)
def test_errors_are_found_before_a_build_is_submitted(local, files, settings, words):
    for name, text in files.items():
        local.write(name, text)
    local.settings(f"environment: {{{settings}}}")
    local.env.update(PATH=os.path.dirname(shutil.which("git")), MAMBA_EXE="")
    assert words in local.said("env", "build", status=2)
    assert not (local.root / "staging/jobs").exists()


def test_a_binary_keeps_its_length_when_a_path_in_it_is_moved():
    data = b"\x7fELF\0/old/place/lib:/old/place/x\0next\0"
    assert relocate.replace_path(data, b"/old/place", b"/new") == b"\x7fELF\0/new/lib:/new/x" + bytes(13) + b"next\0"


@pytest.mark.parametrize(
    ("tag", "installer", "portable"),
    [
        ("py3-none-any", "uv", True),
        ("cp311-cp311-manylinux_2_28_x86_64", "uv", True),
        ("cp311-cp311-manylinux2014_x86_64", "pip", True),
        ("cp311-cp311-linux_x86_64", "conda", True),
        ("cp311-cp311-linux_x86_64", "pip", False),
        ("cp311-cp311-linux_x86_64", "Poetry 2.1.0", False),
        ("cp311-cp311-manylinux_2_34_x86_64", "uv", False),
    ],
)
def test_what_ties_an_environment_to_a_system(local, tag, installer, portable):
    local.write("lib/python3.11/site-packages/a-1.dist-info/WHEEL", f"Tag: {tag}\n")
    local.write("lib/python3.11/site-packages/a-1.dist-info/INSTALLER", installer)
    assert build.is_portable(str(local.root)) == portable


@pytest.mark.parametrize(
    ("source", "text", "changed", "counts"),
    [
        ("requirements.txt", "-e .", "pyproject.toml", True),
        ("requirements.txt", ".[web]", "pyproject.toml", True),
        ("requirements.txt", ".", "t.py", False),
        ("requirements.txt", "./lib", "lib/code.py", True),
        ("requirements.txt", "-e lib/", "lib/code.py", False),
        ("requirements.txt", "six", "pyproject.toml", False),
        ("environment.yml", "dependencies:\n- pip:\n  - -e .", "pyproject.toml", True),
        ("environment.yml", "dependencies:\n- pip:\n  - -e .", "lists/base.txt", True),
        ("pyproject.toml", None, "lists/base.txt", True),
    ],
)
def test_which_changes_need_a_new_build(local, source, text, changed, counts):
    local.write("pyproject.toml", PROJECT + '[tool.setuptools.dynamic]\ndependencies.file = "lists/base.txt"\n')
    for name in ("lib/setup.py", "lib/code.py", "lists/base.txt"):
        local.write(name, "")
    if text:
        local.write(source, text)
    before = recipe(local, own_python=True)
    local.write(changed, (local.root / changed).read_text() + "# edited\n")
    assert before.source == source and (recipe(local, own_python=True).digest != before.digest) == counts


def as_if_built(lab, source, number=0, **environment):
    project, given = Project(lab.root), read_settings({"environment": environment}).environment
    file = StagedFile("archive", f"staging/archive-{number}.tar.gz", 0, 0)
    lab.write(file.path, "")
    select_build(project, record_build(project, given, recipes.read_recipe(lab.root, given, source, True), file))


@pytest.mark.slow
def test_a_commits_lock_counts_though_the_last_build_had_none(local):
    local.write("pyproject.toml", PROJECT), local.sweep("t.py")
    as_if_built(local, "pyproject.toml")
    local.commit()
    assert "would be built" not in local.said("submit", "s", "--commit", "HEAD", "--dry-run")
    local.write("uv.lock", LOCK), local.commit()
    assert "HEAD has its own uv.lock, which would be built" in local.said(
        "submit", "s", "--commit", "HEAD", "--dry-run"
    )
    assert "uv.lock, or a setting for it, has changed" in local.said("submit", "s", "--dry-run")


def test_a_commit_from_before_the_file_is_warned_of(local):
    local.sweep("t.py"), local.commit()
    local.write("pyproject.toml", PROJECT)
    as_if_built(local, "pyproject.toml")
    assert "HEAD has no pyproject.toml, so it gets the current" in local.said(
        "submit", "s", "--commit", "HEAD", "--dry-run"
    )


def test_a_file_that_is_back_as_it_was_gets_its_earlier_build(local):
    local.sweep("t.py")
    for number, text in enumerate(["six", "idna"]):
        local.write("requirements.txt", text)
        as_if_built(local, "requirements.txt", number)
    local.write("requirements.txt", "six")
    said = local.said("submit", "s", "--dry-run", "--backend", "condor")
    assert "archive-0.tar.gz" in said and "has changed" not in said


@pytest.mark.slow
def test_runs_with_different_environments_are_not_mixed(local):
    local.sweep("t.py")
    local.cli("submit", "s", 2)
    assert "running 1 run" in local.cli("submit", "s", 3)
    local.write("../packages/extra.py", "")
    assert "error: environment changed" in local.said(
        "submit", "s", 4, "-s", "environment.packages=../packages", status=2
    )


@pytest.mark.slow
def test_with_nothing_built_a_commit_with_other_dependencies_is_warned_of(local):
    local.sweep("t.py"), local.write("environment.yml", "dependencies: [six]"), local.commit()
    assert "has a different" not in local.said("submit", "s", "--commit", "HEAD", "--dry-run")
    local.write("environment.yml", "dependencies: [idna]")
    assert "HEAD has a different environment.yml" in local.said("submit", "s", "--commit", "HEAD", "--dry-run")


@pytest.mark.slow
def test_errors_of_a_commit_name_it(local):
    local.sweep("t.py"), local.commit()
    local.cli("submit", "s")
    assert "git has no revision 'nope'" in local.said("submit", "s", "--commit", "nope", status=2)
    local.write("new.py", ""), local.sweep("new.py")
    said = local.said("submit", "s", "--commit", "HEAD", status=2)
    assert "new.py is not in the code snapshot of HEAD" in said and "that commit lacks it" in said


@pytest.mark.slow
def test_with_nothing_built_both_sides_are_treated_alike(local):
    local.write("pyproject.toml", PROJECT), local.write("uv.lock", LOCK), local.sweep("t.py")
    local.commit()
    local.write("uv.lock", LOCK + "# relocked\n")
    local.settings("sides: {old: {commit: HEAD}, new: {}}\nosmo: {image: lab/train, bucket: 's3://lab/runs'}")
    local.shim("micromamba", "exit 1")
    assert local.said("submit", "s", "--dry-run").count("would be built") == 2
    assert "would be built" not in local.said("submit", "s", "--dry-run", "--backend", "osmo")
    local.env.update(PATH=os.path.dirname(shutil.which("git")), MAMBA_EXE="")
    assert "in HEAD, micromamba" in local.said("submit", "s", status=2)
    local.write("uv.lock", LOCK)
    local.cli("submit", "s")
    assert local.counts() == {"done": 2}

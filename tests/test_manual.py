"""The docs say what the product does."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import reference
from conftest import REPOSITORY, Lab
from helpers import manual_examples

TUTORIAL = REPOSITORY / "docs/tutorial.md"
# Stands for the example's train.py, whose 120 runs take hours.
QUICK_TRAINING = """
import random, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
random.seed(flags["--seed"] + flags["--env-id"] + flags["--learning-rate"])
with open(f"results/log_{flags['--run-id']}.csv", "w") as log:
    log.write(f"step,return\\n1,0\\n2,{random.random() + 2000 * float(flags['--learning-rate'])}\\n")
"""


def differences(page, lab):
    steps = manual_examples.followed(page, lab)
    return [
        f"{page.name}: $ {typed}\n{printed}"
        for typed, shown, printed in steps
        if not manual_examples.shows(shown, printed)
    ]


@pytest.mark.slow
@pytest.mark.pool
@pytest.mark.heavy
def test_the_tutorial_and_the_pages_that_continue_from_it_print_what_they_show(tmp_path, request):
    def project(name):
        lab = Lab(tmp_path / name / "cliff-paper", "condor")
        request.addfinalizer(lab.close)
        shutil.rmtree(lab.root)
        return lab

    first = project("first")
    wrong = differences(TUTORIAL, first)
    assert not wrong, "\n".join(wrong)
    assert (first.root / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert r"\toprule" in (first.root / "scores.tex").read_text()
    pages = [page for page in sorted(TUTORIAL.parent.glob("*.md")) if "```console" in page.read_text()]
    pages.remove(TUTORIAL)
    for page in pages:
        lab = project(page.stem)
        shutil.copytree(first.root, lab.root, symlinks=True)
        wrong += differences(page, lab)
    assert pages and not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("shown", "printed", "is_alike"),
    [
        ("a ... c\n", "a\n  b c\n", True),
        ("done\n", "waiting: 1 of 2 after 00:30\ndone\n", True),
        ("", "error: no\n", False),
        ("mean 1.5\n", "mean 125\n", False),
        ("a\n...\nc\n", "a\nb\nc\nd\n", False),
    ],
)
def test_an_example_must_show_all_that_is_printed(shown, printed, is_alike):
    assert manual_examples.shows(shown, printed) == is_alike


def test_a_first_sweep_on_chtc_trains_from_a_built_environment(chtc):
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/chtc.md").read_text(), re.S)
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks)], cwd=chtc.outside, env=chtc.env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    chtc.root = chtc.outside / "first-project"
    assert chtc.counts("first") == {"done": 4} and (chtc.root / "first.pdf").read_bytes().startswith(b"%PDF")
    chtc.sweep("python -c 'import train; print(train.torch.__file__, train.sb3.__file__)'", resources="1,1")
    assert "of disk" in chtc.cli("submit", "s", status=2)
    chtc.cli("submit", "s", "-s", "disk=12", "--wait")
    assert len(re.findall(r"/dir_\d+/scratch/run/parent/env/lib/python3.11/", chtc.log(0))) == 2
    shutil.rmtree(chtc.root / "staging")


@pytest.mark.slow
def test_the_page_on_tuning_prints_what_it_shows(local):
    page = (REPOSITORY / "docs/tuning.md").read_text()
    shutil.copytree(REPOSITORY / "examples", local.root / "examples")
    script = re.findall(r"```sh\n(.*?)```", page, re.S)[0]
    done = subprocess.run(["bash", "-ec", script], cwd=local.root, env=local.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = [line for block in re.findall(r"```text\n(.*?)```", page, re.S) for line in block.splitlines()]
    assert [line for line in shown if not line.startswith(("$", "...")) and line not in done.stdout] == []


@pytest.mark.slow
def test_the_readmes_loop_works_as_typed(local):
    (local.root / "htsweep.yaml").unlink()
    local.cli("init", "--example")
    local.env["PATH"] = ":".join(one for one in local.env["PATH"].split(":") if not Path(one, "condor_submit").exists())
    local.write("train.py", QUICK_TRAINING)
    script = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)[0]
    done = subprocess.run(["bash", "-ec", script], cwd=local.root, env=local.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": learning-rate=0.001\n") == 6 and local.counts("train") == {"done": 180}
    assert (local.root / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_links_lead_somewhere():
    """As a repository's host shows the pages. `make docs` checks them as the site does."""
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor


def test_the_reference_is_what_the_code_says():
    pages = reference.pages()
    assert len(pages) == 2
    assert [path.name for path, text in pages.items() if path.read_text() != text] == [], "run `make docs`"

"""Help texts, completion, start-up imports and terminal output."""

import re
import shlex
import subprocess
import sys

import pexpect
from conftest import REPOSITORY
from helpers.inspection import all_parsers

import htsweep
from htsweep.cli import build_parser
from htsweep.model import units


def test_every_help_has_an_example_that_parses():
    for command in all_parsers(build_parser()):
        lines = command.format_help().partition("example:")[2].splitlines()
        examples = [shlex.split(line.partition(">")[0], comments=True)[1:] for line in lines if "htsweep " in line]
        assert examples, command.prog
        assert all(callable(build_parser().parse_args(words).handler) for words in examples)


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "htsweep", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "htsweep.cli.submit" in loaded and not loaded & {"pandas", "numpy", "jinja2", "yaml", "htcondor2"}


def test_a_job_starts_without_slow_imports():
    script = "import sys, worker.job, worker.steps.unpack_inputs, worker.steps.setup; print(*sys.modules)"
    command = [sys.executable, "-E", "-S", "-B", "-c", script]
    loaded = subprocess.check_output(command, cwd=REPOSITORY / "htsweep", text=True).split()
    assert "worker.attempt" in loaded and not {"dataclasses", "inspect", "socket", "worker.spec"} & set(loaded)


def test_bash_completes_commands_flags_and_sweeps(local):
    local.sweep("t.py", name="sixty")

    def complete(line):
        script = f"""eval "$(htsweep completion bash)"; COMP_LINE='{line}' COMP_POINT={len(line)}
            $(complete -p htsweep | grep -o '_python[^ ]*') htsweep; echo "${{COMPREPLY[@]}}" """
        return subprocess.run(
            ["bash", "-c", script], cwd=local.root, env=local.env, capture_output=True, text=True
        ).stdout.split()

    assert complete("htsweep sub") == ["submit"]
    assert complete("htsweep status six") == ["sixty"]
    assert complete("htsweep submit sixty --dry") == ["--dry-run"]


def test_retry_takes_a_size_as_status_suggests_it():
    for gb in (600 / 1024, 1, 2.5, 2000):
        asked = build_parser().parse_args(
            ["retry", "s", "--memory", units.format_size_argument(gb), "--disk", units.format_size_argument(gb)]
        )
        assert asked.memory == asked.disk == gb


def test_on_a_terminal_a_note_takes_the_place_of_a_bar():
    script = """if True:
        from htsweep.util import console
        from htsweep.cli import terminal
        terminal.set_up()
        with console.progress_bar(range(2), description="waiting", delay=0):
            console.log.info("a run is held")
            console.log.warning("a disk is full")"""
    drawn = pexpect.run(shlex.join([sys.executable, "-c", script]), cwd=REPOSITORY, encoding="utf-8")
    first, second = drawn.split("\r\n")[:2]
    assert "waiting" in first
    left = [line.rpartition("\r\x1b[K")[2] for line in (first, second)]  # once the line is erased
    assert left == ["a run is held", "warning: a disk is full"]


def test_the_public_api_is_all_there():
    section = (REPOSITORY / "docs/python.md").read_text().partition("## The names")[2].partition("\n## ")[0]
    first_column = "".join(re.findall(r"^\|(.*?)\|", section, re.M))
    assert sorted(htsweep.__all__) == sorted(re.findall(r"`(\w+)`", first_column))
    assert all(callable(getattr(htsweep, name)) for name in htsweep.__all__)

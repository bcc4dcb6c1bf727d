"""What a run depended on, which runs are stale, and that versions are never mixed by accident."""

import json
import os
import pty
import shutil
import subprocess
import sys
import tarfile
import textwrap

import pytest
from conftest import Lab
from helpers.versioned_project import PROGRAM, means, project, rows, stale

import htsweep
from htsweep.staging import file_hashes
from htsweep.testing import until
from htsweep.worker.environment import installed_packages


@pytest.fixture
def ran(local):
    return project(local)


def mix(lab):
    """Give the first seed of `ours` other code than its second."""
    lab.write("methods/ours.py", "SCORE = 100")
    lab.cli("submit", "s", "--rerun-stale", "-w", "seed=0")
    return [run["code"][:8] for run in lab.runs()[2:]][::-1]


CHANGES = {
    "p.py": lambda lab: lab.write("p.py", PROGRAM + "print()"),
    "config.txt": lambda lab: lab.write("config.txt", "20"),
    "parts/b": lambda lab: lab.write("parts/b", "5"),
    "parts/a": lambda lab: (lab.root / "parts/a").unlink(),
    "data/x": lambda lab: lab.write("data/x", "1"),
    "env.BONUS": lambda lab: lab.settings("inputs: [data]\nenv: {BONUS: 5}"),
    "setup": lambda lab: lab.settings("inputs: [data]\nenv: {BONUS: 0}\nsetup: [umask 022]"),
    "seed_args": lambda lab: lab.settings("inputs: [data]\nenv: {BONUS: 0}\nseed_args: ['--seed={seed}']"),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.slow
def test_a_change_of_what_runs_depended_on_makes_them_stale_and_stops_more_seeds(ran, name):
    CHANGES[name](ran)
    assert stale(ran) == [[name]] * 4
    for command in (["status"], ["table"], ["submit"]):
        assert f"4 runs are stale, since {name} changed" in ran.said(*command, "s")
    said = ran.said("submit", "s", 3, status=2)
    assert (
        all(word in said for word in (name, "--rerun-stale", "--accept-changes", "--like")) and len(ran.batches()) == 1
    )
    assert name in ran.cli("diff", "s")


def test_what_no_run_depended_on_is_no_change(lab):
    project(lab)
    lab.write("p.py", "# Comments and formatting.\n" + PROGRAM.replace('"', "'").replace(" = ", "   =   "))
    for name in ("make_figs.py", "methods/unused.py", "methods/README.md", "notes.txt", "t.py"):
        lab.write(name, "pass")
    assert stale(lab) == [[]] * 4 and "stale" not in lab.cli("submit", "s", 3, "--wait")
    assert means(lab) == [(11, 3), (12, 3)] and "code" not in rows(lab)[0]
    first, second = (lab.runs()[number]["code"] for number in (0, 4))
    assert first != second and len(lab.scores("s", "-w", f"code={second[:4]}")) == 2


@pytest.mark.parametrize("packing", [1, 4])
@pytest.mark.slow
def test_only_the_method_that_imports_a_module_is_run_again(lab, packing):
    project(lab, "p.py --algo ours", "p.py --algo base", settings=f"runs_per_job: {packing}")
    lab.write("methods/ours.py", "SCORE = 100")
    assert stale(lab) == [["methods/ours.py"]] * 2 + [[]] * 2
    lab.cli("diff", "s")
    assert "-SCORE = 2\n" in lab.stdout and "+SCORE = 100\n" in lab.stdout and "+++ today/methods/ours.py" in lab.stdout
    lab.cli("submit", "s", 1, "--rerun-stale", "--wait")
    assert [run[0] for run in lab.batches()[-1]["runs"]] == [0, 1] and stale(lab) == [[]] * 4
    assert means(lab) == [(11, 2), (110, 2)] and "code" not in rows(lab)[0]
    assert "+SCORE = 100" in lab.cli("diff", "s", "s/1", "s/2") and lab.cli("diff", "s") == "no run is stale\n"


def test_reads_are_seen_in_any_language_through_links_and_across_restarts(lab):
    lab.write("w.sh", "if [ -e saved ]; then cat late empty; else cat early; touch saved; sleep 1.5; exit 85; fi")
    for name in ("a.txt", "b.txt", "late", "unused/file"):
        lab.write(name, name)
    lab.write("empty", ""), (lab.root / "early").symlink_to("a.txt")
    lab.sweep("bash w.sh"), lab.settings("live_interval: 1")
    lab.cli("submit", "s", "--wait")
    assert lab.json("provenance", "s", 0)["read"] == ["a.txt", "early", "empty", "late", "w.sh"]
    (lab.root / "early").unlink(), (lab.root / "early").symlink_to("b.txt")
    assert stale(lab) == [["early"]]


@pytest.mark.slow
def test_a_scan_of_the_whole_sandbox_is_no_listing_by_the_program(local):
    """`du` does what HTCondor does to measure a job's disk, at times that the test knows."""
    local.write(
        "w.sh", "ls before; cat conf/a; sleep 1; du -s ../..; sleep 2; ls after; sleep 1; du -s ../..; cat hidden/*"
    )
    for name in ("before/a", "after/a", "conf/a", "hidden/a", "hidden/b", "figures/a"):
        local.write(name, "")
    local.sweep("bash w.sh"), local.cli("submit", "s")
    listed = [name for name in local.json("provenance", "s", 0)["read"] if name.endswith("*")]
    assert listed == ["after/*", "before/*", "hidden/*"]


def test_a_resumed_run_depends_on_what_its_earlier_attempt_read(local):
    local.write("w.sh", "[ -e results/saved ] || { cat first > results/saved; exit 1; }"), local.write("first", "1")
    local.sweep("bash w.sh")
    local.cli("submit", "s", status=1), local.cli("retry", "s", "--resume")
    local.write("first", "2")
    assert stale(local) == [["first"]]


def test_a_file_that_earlier_runs_did_not_have_counts_once_a_run_reads_it(ran):
    ran.write("extra.txt", "50")
    ran.cli("submit", "s", 3, "-w", "algo=base")
    assert means(ran) == [(11, 2), (12, 2), (61, 1)]
    assert stale(ran)[:5] == [["extra.txt"], ["extra.txt"], [], [], []]
    ran.cli("submit", "s", "--rerun-stale", "-w", "algo=base")
    assert (61, 3) in means(ran)


@pytest.mark.slow
def test_where_reads_are_not_known_all_counts_but_what_htsweep_wrote(local):
    project(local, settings="setup: [export PYTHONPYCACHEPREFIX=$PWD/.cache]")
    assert local.json("provenance", "s", 0)["read"] is None
    for words in (["plot", "-o", "figs/a.pdf"], ["table", "-o", "t.csv", "--no-provenance"], ["bundle"]):
        local.cli(words[0], "s", *words[1:])
    local.cli("submit", "s", 3), local.cli("plot", "s", "-o", "figs/a.pdf")
    assert stale(local) == [[]] * 6 and means(local) == [(11, 3), (12, 3)]
    local.write("prompt.md", "new"), local.write("t.csv", "mine")
    assert stale(local)[0] == ["prompt.md", "t.csv"]
    local.settings(
        "inputs: [data]\nenv: {BONUS: 0}\nsetup: [export PYTHONPYCACHEPREFIX=$PWD/.cache]\nversion_ignore: ['*.md']"
    )
    assert stale(local)[0] == ["t.csv"]


def test_a_file_system_that_keeps_no_access_times_is_detected(tmp_path, monkeypatch):
    from htsweep.worker.runtime import read_tracking

    monkeypatch.chdir(tmp_path)
    assert read_tracking.start_tracking()
    assert subprocess.call(["chattr", "-R", "+A", tmp_path]) == 0
    assert not read_tracking.start_tracking()


@pytest.mark.slow
def test_each_version_has_its_own_row_in_every_format(ran):
    old, new = mix(ran)
    assert [(row["algo"], row["code"], int(row["mean"])) for row in rows(ran) if row["algo"] == "ours"] == sorted(
        [("ours", old, 12), ("ours", new, 110)]
    )
    assert len(rows(ran, "s", "--group", "algo")) == 3
    for kind in ("csv", "markdown", "latex"):
        ran.cli("table", "s", "--format", kind)
        body = [line for line in ran.stdout.splitlines() if line.lstrip("| ").startswith("ours")]
        assert sum(old in line for line in body) == sum(new in line for line in body) == 1
    legend = [text.get_text() for text in htsweep.plot("s", project=ran.root).legends[0].get_texts()]
    assert {f"ours, {old}", f"ours, {new}"} < set(legend)
    assert len(ran.json("best", "s")["best"]) == 2 and "differ in methods/ours.py" in ran.said("table", "s")
    ran.cli("bundle", "s", "-o", ran.outside / "b.tar.gz")
    assert rows(ran, ran.outside / "b.tar.gz") == rows(ran)
    shutil.rmtree(ran.root / "staging")
    assert means(ran) == [(11, 2), (12, 1), (110, 1)]


def test_versions_can_be_compared_and_chosen_by_their_ids(local):
    old = project(local, "p.py").runs()[0]["code"][:4]
    local.write("config.txt", "20"), local.cli("submit", "s", "--rerun-stale", "--run", 1)
    new = local.runs()[1]["code"][:4]
    for command in ("table", "plot", "compare"):
        assert "differ in config.txt" in local.said(command, "s")
    local.cli("compare", "s", f"code={old}", f"code={new}", "--format", "json")
    assert [(row["A"], row["B"]) for row in json.loads(local.stdout)["rows"]] == [(11, 21.01)]
    local.cli("submit", "s", "--rerun", "-w", f"code={old}")
    assert len(local.batches()[-1]["runs"]) == 1 and means(local) == [(21, 2)]


def test_sweeps_of_different_versions_show_them(local):
    project(local, "p.py --algo base")
    local.sweep("p.py --algo ours", name="ours")
    local.write("make_figs.py", ""), local.cli("submit", "ours", 2)
    assert "code" not in rows(local, "s", "ours")[0]
    local.write("config.txt", "20"), local.cli("submit", "ours", "--rerun-stale")
    old, new = (local.runs(name)[0]["code"][:8] for name in ("s", "ours"))
    assert [row["code"] for row in rows(local, "s", "ours")] == [old, new]
    assert {f"s, {old}", f"ours, {new}"} < rows(local, "s", "ours", "--pivot", "sweep")[0].keys()
    assert f"A: s (code {old}), B: ours (code {new})" in local.said("compare", "s", "ours")


def test_evaluations_of_different_versions_are_not_averaged(ran):
    old, new = mix(ran)
    ran.write("experiments/e.yaml", "command: bash -c 'cp {source}/log.csv .'\nseed_args: []\nsources: [s]")
    ran.cli("submit", "e")
    assert means(ran, "e") == [(11, 2), (12, 1), (110, 1)] and {row["code"] for row in rows(ran, "e")} == {old, new}


@pytest.mark.slow
def test_an_accepted_change_is_not_asked_about_again(ran):
    ran.sweep("p.py --algo base", name="other"), ran.cli("submit", "other")
    ran.write("p.py", PROGRAM + "print('done')")
    ran.cli("submit", "s", 3, "--accept-changes", "--dry-run")
    assert stale(ran) == [["p.py"]] * 4
    ran.cli("submit", "s", 3, "--accept-changes")
    ran.write("p.py", PROGRAM + "print('done')  # and a comment")
    ran.cli("submit", "s", 4), ran.cli("submit", "other", 2)
    assert means(ran) == [(11, 4), (12, 4)] and stale(ran) == [[]] * 8 and "code" not in rows(ran, "s", "other")[0]
    ran.write("p.py", PROGRAM + "print('another change')")
    assert "p.py changed" in ran.said("submit", "s", 5, status=2)


def test_a_change_that_is_accepted_for_some_runs_leaves_the_others_stale(ran):
    ran.write("config.txt", "20")
    ran.cli("submit", "s", "--accept-changes", "-w", "algo=base")
    assert stale(ran) == [[], [], ["config.txt"], ["config.txt"]]


def test_a_change_accepted_for_some_runs_applies_at_once_beside_an_earlier_acceptance(ran):
    ran.write("config.txt", "20")
    ran.cli("submit", "s", "--accept-changes")
    ran.write("config.txt", "30")
    assert "stale" not in ran.said("submit", "s", "--accept-changes", "-w", "algo=base")
    assert stale(ran) == [[], [], ["config.txt"], ["config.txt"]]


def test_a_configuration_that_only_failed_is_shown_with_its_own_sweeps_version(ran):
    ran.write("config.txt", "20")
    ran.sweep("p.py --algo base", "p.py --algo absent", name="other")
    ran.cli("submit", "other", status=1)
    codes = {(row["sweep"], row["algo"]): row["code"] for row in rows(ran, "s", "other")}
    assert codes["other", "absent"] == codes["other", "base"] != codes["s", "base"]


def test_a_new_configuration_asks_nothing(ran):
    ran.write("config.txt", "20")
    ran.sweep("p.py --algo base", "p.py --algo ours", "p.py --algo ours --lr 1")
    ran.cli("submit", "s")
    assert len({row["code"] for row in rows(ran)}) == 2 and stale(ran)[4:] == [[], []]


def test_lines_that_differ_only_in_their_seed_are_one_configuration(local):
    project(local, "p.py --seed 1", seeds=1)
    local.write("config.txt", "20"), local.sweep("p.py --seed 1", "p.py --seed 2")
    assert "config.txt changed" in local.said("submit", "s", status=2)


def test_lines_that_differ_only_in_a_repeat_are_one_configuration(local):
    project(local, "p.py --part 1", settings="repeats: [part]")
    local.write("config.txt", "20"), local.sweep("p.py --part 1", "p.py --part 2")
    assert "config.txt changed" in local.said("submit", "s", status=2)


def test_lines_that_share_out_their_words_differently_are_two(local):
    local.sweep("t.py --a=b --stage 1 2 --stage 3", "t.py --a=b --stage 1 --stage 2 3")
    assert "would submit 2 runs" in local.cli("submit", "s", "--dry-run")


def test_a_comparison_does_not_pool_the_versions_of_a_group(ran):
    ran.write("config.txt", "20"), ran.cli("submit", "s", "--rerun-stale", "-w", "seed=0")
    assert "differ in code are never pooled" in ran.said("compare", "s", "algo=base", "algo=ours", status=2)


@pytest.mark.parametrize(
    ("old", "new", "differ"),
    [("get?id=1", "get?id=2", True), (f"a?X-Amz-Signature={'a1' * 20}", f"a?X-Amz-Signature={'b2' * 20}", False)],
)
def test_a_url_is_part_of_the_version_and_its_signature_is_not(local, old, new, differ):
    for seeds, name in enumerate((old, new), 1):
        local.settings(f"inputs: ['file://{local.write(f'../{name}', '1')}']"), local.sweep("t.py")
        local.cli("submit", "s", seeds, status=2 if differ and seeds == 2 else 0)


@pytest.mark.slow
def test_a_function_depends_on_the_helpers_and_constants_of_its_script(local):
    script = """
    import sys, htsweep
    GAIN = {gain}
    class Model:
        def score(self):
            return [GAIN + {offset} for _ in range(1)][0]
    def experiment(config, variant):
        print(Model().score())
    htsweep.sweep_function(experiment, dict(seed=range({seeds})), "f", add_date_to_logname=False)
    """
    for gain, offset, seeds, is_refused in ((1, 0, 1, False), (1, 0, 2, False), (2, 0, 3, True), (1, 5, 3, True)):
        local.write("launch.py", "#\n" * seeds + textwrap.dedent(script.format(gain=gain, offset=offset, seeds=seeds)))
        done = subprocess.run([sys.executable, "launch.py"], cwd=local.root, env=local.env, capture_output=True)
        assert (bool(done.returncode), b"function.py changed" in done.stderr) == (is_refused, is_refused)
    assert stale(local, "f") == [[], []]


def test_at_a_terminal_submit_asks_about_a_change(ran):
    ran.write("config.txt", "20")
    for answer, status, batches in ((b"\n", 2, 1), (b"3\n", 0, 2)):
        ours, theirs = pty.openpty()
        child = ran.start("submit", "s", 3, stdin=theirs, stdout=theirs, stderr=theirs)
        os.write(ours, answer)
        assert child.wait(60) == status and len(ran.batches()) == batches and b"config.txt" in os.read(ours, 4096)
    assert means(ran) == [(11, 3), (12, 3)]


@pytest.mark.parametrize("option", ["--rerun-stale", "--rerun"])
def test_active_runs_go_by_their_siblings_and_are_replaced(queue, option):
    go = queue.outside / "go"
    project(queue, f"p.py --algo ours --until {go}", seeds=0).cli("submit", "s", 2)
    until(lambda: queue.counts() == {"done": 1, "running": 1})
    queue.write("make_figs.py", "")
    queue.cli("submit", "s", 3)
    queue.write("methods/ours.py", "SCORE = 100")
    assert stale(queue) == [["methods/ours.py"]] * 3
    queue.cli("submit", "s", option)
    go.touch(), queue.cli("status", "s", "--wait")
    assert means(queue) == [(110, 3)] and stale(queue) == [[]] * 3


@pytest.mark.parametrize("by", ["id", "submission"])
@pytest.mark.slow
def test_like_uses_the_stored_code_inputs_and_settings(local, by):
    project(local, seeds=0).commit()
    local.write("config.txt", "30"), local.cli("submit", "s", 2)
    assert htsweep.runs("s", project=local.root)["edited"].all()
    assert htsweep.runs("s", project=local.root)["commit"][0] == local.git("rev-parse", "HEAD") + "-edited"
    local.write("p.py", "raise SystemExit(1)"), local.write("data/x", "5"), local.settings("env: {BONUS: 7}")
    code = local.runs()[0]["code"]
    local.cli("submit", "s", 4, "--like", code[:6] if by == "id" else "s/1")
    assert means(local) == [(31, 4), (32, 4)] and {run["code"] for run in local.runs()} == {code}
    assert stale(local)[4:] == [[]] * 4
    assert "no version 'ffff'" in local.said("submit", "s", 5, "--like", "ffff", status=2)


def test_like_continues_with_the_old_commands_once_the_file_has_none_of_them(ran):
    (ran.root / "p.py").rename(ran.root / "new.py"), ran.sweep("new.py --algo base")
    ran.cli("submit", "s", 3, "--like", "s/1")
    (ran.root / "commands/s.txt").unlink()
    ran.cli("submit", "s", 4, "--like", "s/1")
    assert means(ran) == [(11, 4), (12, 4)]
    ran.sweep("new.py --algo base", "p.py --algo base")
    assert "new.py is not in the code snapshot" in ran.said("submit", "s", "--like", "s/1", status=2)


def test_the_version_that_is_offered_suits_all_configurations(ran):
    ran.cli("submit", "s", 3, "-w", "algo=base")
    ran.write("methods/ours.py", "SCORE = 100"), ran.cli("submit", "s", 2, "--rerun-stale")
    ran.write("config.txt", "20")
    assert f"--like {ran.runs()[2]['code'][:8]}" in ran.said("submit", "s", 4, status=2)
    assert [row["code"] for row in rows(ran, "s", "--runs")] == [run["code"][:8] for run in ran.runs()]


def test_an_active_run_with_no_done_sibling_counts_the_whole_snapshot(queue):
    project(queue, f"p.py --seed 1 --until {queue.outside / 'go'}", seeds=0).cli("submit", "s")
    queue.write("methods/ours.py", "SCORE = 100"), queue.sweep(f"p.py --seed 2 --until {queue.outside / 'go'}")
    assert "methods/ours.py changed" in queue.said("submit", "s", status=2) and "+SCORE = 100" in queue.cli("diff", "s")
    queue.cli("cancel", "s", "--now")


def test_like_uses_the_current_inputs_for_unstaged_ones_only_if_they_agree(ran):
    next(ran.root.glob("staging/inputs-*")).unlink()
    ran.write("data/x", "5")
    assert "the current ones differ in data/x" in ran.said("submit", "s", 3, "--like", "s/1", status=2)
    ran.write("data/x", "0"), ran.cli("submit", "s", 3, "--like", "s/1")
    assert means(ran) == [(11, 3), (12, 3)]


def test_code_that_is_pinned_to_a_commit_is_not_stale(local):
    commit = project(local, seeds=0).commit()
    local.cli("submit", "s", "--commit", commit)
    local.write("config.txt", "20")
    assert stale(local) == [[], []] and "nothing to submit" in local.cli("submit", "s", "--rerun-stale")
    local.cli("submit", "s", 2, "--commit", commit)
    assert "config.txt changed" in local.said("submit", "s", 3, status=2)


def test_pinned_runs_are_not_stale_once_their_snapshot_and_its_index_are_deleted(local):
    local.cli("submit", "s", "--commit", project(local, seeds=0).commit())
    for path in list(local.root.rglob("code-*")):
        path.unlink()
    assert stale(local) == [[], []]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.slow
def test_a_package_that_was_only_added_is_no_change(local, packed):
    def install(name, version, source="pass"):
        shutil.rmtree(next(local.outside.glob(f"site/{name}-*"), local.outside / "none"), ignore_errors=True)
        (
            local.write(f"../site/{name}-{version}.dist-info/METADATA", ""),
            local.write(f"../site/{name}/model.xml", source),
        )
        with tarfile.open(local.outside / "site.tar.gz", "w:gz") as archive:
            archive.add(local.outside / "site", "site")

    install("gym", "1.0")
    project(local, "p.py", settings=f"environment: {{packages: ../site{'.tar.gz' * packed}}}")
    assert local.json("provenance", "s", 0)["packages"]["gym"] == "1.0"
    install("seaborn", "0.13")
    local.cli("submit", "s", 3)
    assert means(local) == [(11, 3)] and stale(local) == [[]] * 3
    for version, source in (("1.1", "pass"), ("1.0", "patched = True")):
        install("gym", version, source)
        assert stale(local) == [["package gym"]] * 3 and "package gym" in local.said("submit", "s", 4, status=2)


def test_an_upgrade_in_a_python_that_is_not_staged_is_a_change(local):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", local.outside / "venv"], check=True)
    (site,) = local.outside.glob("venv/lib/*/site-packages")
    (site / "gym-1.0.dist-info").mkdir()
    local.env["HTSWEEP_PYTHON"] = str(local.outside / "venv/bin/python")
    project(local, "p.py")
    (site / "seaborn-0.13.dist-info").mkdir()
    assert stale(local) == [[], []]
    (site / "gym-1.0.dist-info").rename(site / "gym-1.1.dist-info")
    assert "--like" not in local.said("submit", "s", 3, "--like", "s/1", status=2)
    del local.env["HTSWEEP_PYTHON"]
    assert stale(local) == [["package gym"]] * 2


def make_venv(lab, name="venv"):
    """Return a function that installs a package whose SCORE is its version. The environment starts with gym 1."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.outside / name], check=True)
    (site,) = lab.outside.glob(f"{name}/lib/*/site-packages")

    def install(package, version):
        for old in site.glob(f"{package}-*"):
            old.rmdir()
        (site / f"{package}-{version}.dist-info").mkdir()
        (site / f"{package}.py").write_text(f"SCORE = {version}")

    install("gym", 1)
    return install


def use_venv(lab, how="activated"):
    """Write a sweep whose score is 10 more than gym's. Returns the function that installs a package."""
    install, venv = make_venv(lab), lab.outside / "venv"
    (site,) = venv.glob("lib/*/site-packages")
    line, settings = {
        "activated": ("p.py", f"setup: ['. {venv}/bin/activate']"),
        "named": (f"{venv}/bin/python p.py", ""),
        "module": ("p.py", f"setup: ['export PYTHONPATH=$PYTHONPATH:{site}']"),
        "env": ("p.py", f"env: {{PYTHONPATH: {site}}}"),
        "htsweep's": ("p.py", ""),
    }[how]
    if how == "htsweep's":
        lab.env["HTSWEEP_PYTHON"] = str(venv / "bin/python")
    project(lab, line, seeds=0).settings(settings)
    lab.write("methods/base.py", "from gym import SCORE")
    return install


def upgrade_during_the_second_run(lab, install, *words, status=0):
    """Submit runs one at a time. The second has imported gym 1 when gym 50 is installed."""
    began, gate = lab.outside / "began", lab.outside / "gate"
    waiting = f"""
        import os, time
        from gym import SCORE
        with open("{began}", "a") as began:
            began.write("x")
        while os.path.getsize("{began}") > 1 and not os.path.exists("{gate}"):
            time.sleep(0.05)
    """
    lab.write("methods/base.py", waiting)
    submission = lab.start("submit", "s", *words, "--max-parallel", 1)
    until(lambda: began.exists() and began.read_text() == "xx")
    install("gym", 50)
    gate.touch()
    said = "".join(submission.communicate(timeout=180))
    assert submission.returncode == status, said
    return " ".join(said.split())


@pytest.mark.parametrize("how", ["activated", "named", "module", "env"])
@pytest.mark.slow
def test_an_upgrade_in_an_external_environment_is_a_change(local, how):
    install = use_venv(local, how)
    local.cli("submit", "s", 1)
    install("seaborn", 1)
    local.cli("submit", "s", 2)
    assert means(local) == [(11, 2)] and stale(local) == [[], []]
    install("gym", 50)
    assert stale(local) == [["package gym"]] * 2 and "-1\n+50\n" in local.cli("diff", "s")
    for like in ([], ["--like", "s/1"]):
        said = local.said("submit", "s", 3, *like, status=2)
        assert "package gym changed" in said and "--like" not in said and "install the earlier" in said
    local.cli("submit", "s", 3, "--rerun-stale")
    assert means(local) == [(60, 3)] and stale(local) == [[]] * 3


@pytest.mark.parametrize("how", ["activated", "htsweep's"])
@pytest.mark.slow
def test_an_upgrade_keeps_the_runs_of_one_submission_apart(local, how):
    upgrade_during_the_second_run(local, use_venv(local, how), 3)
    assert stale(local) == [["package gym"], ["package gym"], []] and means(local) == [(11, 2), (60, 1)]
    assert [local.json("provenance", "s", run)["packages"]["gym"] for run in range(3)] == ["1", "1", "50"]
    old, new = (row["code"] for row in sorted(rows(local), key=lambda row: row["mean"]))
    assert [means(local, "s", "-w", f"code={code}") for code in (old, new)] == [[(11, 2)], [(60, 1)]]
    assert "-1\n+50\n" in local.cli("diff", "s", old, new)
    assert "no run of s has the version" in local.said("diff", "s", old[:9] + "xxxx", new, status=2)
    assert [row["code"] for row in rows(local, "s", "--runs")] == [old, old, new]
    assert f"{local.outside}/venv/lib" in local.json("provenance", "s", 0)["environment"][-1]
    local.cli("table", "s", "-o", "t.tex")
    assert f"2 runs, shown as {old}" in local.said("provenance", "t.tex")


def test_an_upgrade_stays_apart_where_its_environment_cannot_be_seen_until_it_is_accepted(local):
    upgrade_during_the_second_run(local, use_venv(local), 3)
    shutil.rmtree(local.outside / "venv")
    assert stale(local) == [[]] * 3 and means(local) == [(11, 2), (60, 1)]
    local.cli("bundle", "s", "-o", "s.tar.gz")
    assert means(local, "s.tar.gz") == [(11, 2), (60, 1)]
    assert local.json("provenance", "s.tar.gz", 2)["packages"]["gym"] == "50"
    colleague = Lab(local.outside / "colleague", "local")
    shutil.rmtree(colleague.root), colleague.root.mkdir()
    assert "htsweep provenance s 0` lists" in colleague.said("init", "--from", local.root / "s.tar.gz")
    assert means(colleague) == [(11, 2), (60, 1)]
    local.cli("submit", "s", 3, "--accept-changes")
    assert means(local) == [(27, 3)]


@pytest.mark.slow
def test_a_search_stops_before_it_ranks_runs_across_an_upgrade(local):
    install = use_venv(local)
    local.sweep("p.py --lr 1", "p.py --lr 2", "p.py --lr 3")
    words = ["-s", "tune.seeds=[1,2]", "-s", "tune.confirm=0"]
    said = upgrade_during_the_second_run(local, install, *words, status=2)
    assert "package gym changed between" in said and "--rerun-stale" in said and len(local.runs()) == 3
    local.cli("submit", "s", *words, "--rerun-stale")
    assert {mean for mean, _ in means(local)} == {60} and len(local.runs()) > 3


def test_a_search_that_has_ranked_continues_after_an_upgrade_only_if_it_is_accepted(local):
    use_venv(local)
    local.sweep("p.py --lr 1", "p.py --lr 2", "p.py --lr 3")
    (site,) = local.outside.glob("venv/lib/*/site-packages")
    upgrade = f"if [ $HTSWEEP_SEED = 1 ]; then mv {site}/gym-1.dist-info {site}/gym-2.dist-info || true; fi"
    local.settings(f"setup: {json.dumps([f'. {local.outside}/venv/bin/activate', upgrade])}")
    words = ["submit", "s", "-s", "tune.seeds=[1,2]", "-s", "tune.keep=[2]", "-s", "tune.confirm=0"]
    assert "compared hint: start a new search with -s name=NAME" in local.said(*words, status=2)
    local.cli(*words, "--accept-changes")
    assert local.json("status", "s")["search"]["state"] == "finished"


def test_each_line_goes_by_the_environment_that_it_names(local):
    installs = [make_venv(local, name) for name in "ab"]
    project(local, *(f"{local.outside}/{name}/bin/python p.py" for name in "ab"), seeds=1)
    installs[1]("gym", 50)
    assert stale(local) == [[], ["package gym"]]


@pytest.mark.parametrize("status", [85, 3], ids=["checkpoint", "resumed"])
def test_a_run_that_continues_after_an_upgrade_keeps_the_packages_that_it_began_with(local, status):
    use_venv(local)
    upgrading = f"""
        import os, gym
        SCORE = gym.SCORE
        if not os.path.exists("saved"):
            open("saved", "w").close()
            site = os.path.dirname(gym.__file__)
            os.rename(f"{{site}}/gym-1.dist-info", f"{{site}}/gym-50.dist-info")
            raise SystemExit({status})
    """
    local.write("methods/base.py", upgrading)
    local.cli("submit", "s", 1, status=int(status == 3))
    if status == 3:
        local.cli("retry", "s", "--resume")
    assert local.counts() == {"done": 1} and stale(local) == [["package gym"]]


def test_an_environment_that_each_job_makes_again_is_one_version(local):
    made = f"{local.outside}/venv$HTSWEEP_RUN"
    lines = [f"python -m venv --without-pip {made}", f"mkdir $(echo {made}/lib/*/*)/gym-1.dist-info"]
    project(local, "p.py", settings=f"setup: {json.dumps([*lines, f'. {made}/bin/activate'])}")
    assert local.json("provenance", "s", 1)["packages"] == {"gym": "1"}
    assert means(local) == [(11, 2)] and "code" not in rows(local)[0]


def test_of_the_versions_that_pip_leaves_in_a_target_folder_the_last_installed_counts(tmp_path):
    for day, version in enumerate(["3", "1", "2"]):
        (tmp_path / f"gym-{version}.dist-info").mkdir()
        os.utime(tmp_path / f"gym-{version}.dist-info", (day * 86400, day * 86400))
    assert installed_packages.list_packages([str(tmp_path)]) == {"gym": "2"}


def test_packages_that_the_user_did_not_choose_are_listed_but_make_no_version(local, monkeypatch):
    make_venv(local)
    python = str(local.outside / "venv/bin/python")
    monkeypatch.setattr(sys, "executable", python)  # the one that the job found on its machine
    assert installed_packages.packages_for_run({}, python, "/", "/job", submit_python="") == {"packages": {"gym": "1"}}
    assert installed_packages.packages_for_run({}, "bin/python", f"{local.outside}/venv", "/job", python)[
        "external_packages"
    ]
    monkeypatch.setattr(installed_packages, "list_packages", lambda folders: {"gym": "1"})
    assert installed_packages.packages_for_run({"PYTHONPATH": "/usr/lib/gym"}, "./p", "/", "/job", "") == {
        "packages": {"gym": "1"}
    }


def test_an_upgrade_in_an_activated_environment_is_seen_on_a_cluster(queue):
    install = use_venv(queue)
    queue.cli("submit", "s", 1, "--wait")
    install("gym", 50)
    assert "package gym changed" in queue.said("submit", "s", 2, status=2)


def test_an_input_of_single_runs_concerns_only_those(local):
    for algo in ("base", "ours"):
        local.write(f"own/{algo}", "1")
    project(local, seeds=0).settings("inputs: ['own/{param.algo}']")
    local.cli("submit", "s", 2), local.write("own/ours", "2")
    assert stale(local) == [[], [], ["own/ours"], ["own/ours"]]
    local.cli("submit", "s", "--rerun-stale", "--run", 2)
    assert means(local) == [(11, 2), (12, 1), (12, 1)]


def test_a_file_that_cannot_be_read_does_not_stop_status(ran, monkeypatch):
    """As for a colleague. Root, as which this may run, can read any file."""
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith("config.txt"))
    (ran.root / "config.txt").touch()
    assert htsweep.status("s", project=ran.root).runs[0].stale == ("config.txt",)


def test_status_does_not_read_an_input_again(ran, monkeypatch):
    hashed = []
    hash_of = file_hashes.hash_stream
    monkeypatch.setattr(file_hashes, "hash_stream", lambda stream: hashed.append(stream.name) or hash_of(stream))
    htsweep.status("s", project=ran.root), hashed.clear()
    assert not htsweep.status("s", project=ran.root).runs[0].stale and hashed == []
    ran.write("data/x", "1")
    assert htsweep.status("s", project=ran.root).runs[0].stale == ("data/x",) and hashed == [str(ran.root / "data/x")]


def test_a_search_does_not_continue_with_other_code(local):
    project(local, seeds=0).cli("submit", "s", 1)
    local.write("methods/ours.py", "SCORE = 100")
    words = ["submit", "s", "-s", "tune.seeds=[1,2]", "-s", "tune.confirm=0"]
    assert "methods/ours.py changed" in local.said(*words, status=2)
    local.cli(*words, "--rerun-stale")
    assert int(local.json("best", "s")["best"][0]["selection_score"]) == 110


@pytest.mark.slow
def test_stale_lines_that_left_the_file_are_left_out_and_can_be_removed(local):
    project(local, "p.py --algo ours", "p.py --algo base")
    local.write("methods/ours.py", "SCORE = -5"), local.sweep("p.py --algo ours --lr 2")
    local.cli("submit", "s", 2, "--rerun")
    assert means(local) == [(5, 2), (11, 2)] and means(local, "s", "--all") == [(5, 2), (11, 2), (12, 2)]
    for command in ("table", "plot", "best"):
        assert "left out: 1 stale configuration (2 runs)" in local.said(command, "s")
    assert local.json("best", "s")["best"][0]["params"]["algo"] == "base"
    (local.root / "commands/s.txt").rename(local.outside / "s.txt")
    assert len(rows(local)) == 3
    (local.outside / "s.txt").rename(local.root / "commands/s.txt")

    old = ["-w", "algo=ours", "-w", "lr=-"]
    assert "would delete 2 runs of s" in local.said("remove", "s", *old, status=2)
    local.cli("remove", "s", *old, "--yes"), local.cli("collect", "s")
    assert means(local, "s", "--all") == [(5, 2), (11, 2)]
    assert not [path for path in local.results().rglob("*") if path.stem in ("run_0", "run_1", "results_0.tar")]
    local.cli("submit", "s", 3)
    assert [run["run"] for run in local.runs()] == [2, 3, 4, 5, 6]


def test_a_configuration_that_came_from_an_option_is_never_left_out(local):
    project(local, seeds=0).write("experiments/y.yaml", "command: python p.py\nsweep_params: {lr: [1, 2]}")
    local.cli("submit", "y"), local.cli("submit", "y", "-s", "lr=3", "-s", "algo=ours")
    (
        local.write("config.txt", "20"),
        local.write("experiments/y.yaml", "command: python p.py -x\nsweep_params: {lr: [4]}"),
    )
    assert means(local, "y") == [(12, 1)] and len(rows(local, "y", "--all")) == 3


@pytest.mark.slow
def test_defaults_make_an_added_flag_the_same_run(local):
    project(local, "p.py --algo ours")
    local.sweep("p.py --algo ours --lr 0.20", "p.py --algo ours --lr 0.5", "p.py --algo ours")
    local.settings("inputs: [data]\nenv: {BONUS: 0}\ndefaults: {lr: 0.2}")
    assert "would submit 2 runs" in local.cli("submit", "s", "--dry-run")
    local.sweep("p.py --algo ours --lr 0.20", "p.py --algo ours --lr 0.5")
    local.cli("submit", "s", 3)
    assert [(row["lr"], row["seeds"]) for row in rows(local)] == [(0.2, 3), (0.5, 3)]
    assert ["--lr" in run["argv"] for run in local.runs()[:3]] == [False, False, True]
    assert "nothing to submit" in local.cli("submit", "s", 3)
    local.cli("submit", "s", "--run", 0, "--rerun")
    assert local.counts() == {"done": 6} and "--lr" in local.runs()[0]["argv"]


def test_like_gives_old_code_the_arguments_of_its_time(local):
    project(local, "p.py --algo ours")
    local.write("p.py", "raise SystemExit(1)"), local.sweep("p.py --algo ours --sigma 0.2")
    local.settings("defaults: {sigma: 0.2}"), local.cli("submit", "s", 3, "--like", "s/1")
    assert means(local) == [(12, 3)] and "--sigma" not in local.runs()[2]["argv"]


@pytest.mark.parametrize(("option", "runs"), [("--accept-changes", 3), ("--rerun-stale", 5)])
def test_an_equals_sign_makes_no_new_run_and_another_spelling_of_a_number_is_asked_about(local, option, runs):
    project(local, "p.py --lr 0.001")
    local.sweep("p.py --lr=0.001", "p.py --lr 0.001")
    assert "nothing to submit" in local.cli("submit", "s")
    local.sweep("p.py --lr=0.001")
    assert "nothing to submit" in local.cli("submit", "s")
    local.sweep("p.py --lr 1e-3")
    assert "lr was written 0.001 and is now 1e-3" in local.said("submit", "s", 3, status=2)
    local.write("config.txt", "20")  # either answer would settle this too
    assert "1e-3; config.txt changed" in local.said("submit", "s", 3, status=2)
    local.write("config.txt", "10")
    local.cli("submit", "s", 3, option)
    assert local.counts() == {"done": runs} and "nothing to submit" in local.cli("submit", "s")


SAVE = "open('out/last.ckpt', 'w').write('5')"
LOAD = "open('out/last.ckpt').read()"


@pytest.mark.parametrize(
    ("program", "fails"),
    [
        (f"{LOAD}; {SAVE}; {LOAD}", True),
        (f"import os; {LOAD}; open('new', 'w').write('5'); os.replace('new', 'out/last.ckpt')", True),
        (f"import time; {LOAD}; {SAVE}; time.sleep(600)", True),
        (f"{SAVE}; {LOAD}; {SAVE}", False),
        (f"import os; open('new', 'w').write('5'); os.replace('new', 'out/last.ckpt'); {LOAD}", False),
        (LOAD, False),
        ("import os; os.system('sed -i s/a/b/ config.yaml')", False),
    ],
)
@pytest.mark.slow
def test_a_run_that_continues_from_what_a_trial_left_fails(local, program, fails):
    local.write("out/last.ckpt", "81"), local.write("config.yaml", "a"), local.write("w.py", program)
    local.sweep("w.py")
    local.cli("submit", "s", status=int(fails))
    assert ("read and then changed out/last.ckpt" in local.runs()[0]["detail"]) == fails
    if program.startswith(SAVE):
        (local.root / "out/last.ckpt").unlink()
        assert stale(local) == [[]]


ROWS = "step,return\\n1,81\\n"


@pytest.mark.parametrize(
    ("program", "fails"),
    [
        ("open('out/log.csv', 'a').write('2,5\\n')", True),
        ("import time; open('out/log.csv', 'a').write('2,5\\n'); time.sleep(8)", True),
        (f"open('out/log.csv', 'w').write('{ROWS}2,5\\n')", False),  # the same seed gives the trial's rows again
        (f"open('out/log.csv', 'w'); open('out/log.csv', 'a').write('{ROWS}2,5\\n')", False),
        ("import time; open('out/log.csv', 'w'); time.sleep(1)", False),
        ("open('out/train.log', 'a').write('more')", False),
    ],
)
@pytest.mark.slow
def test_a_run_that_appends_to_the_metrics_of_a_trial_fails(lab, program, fails):
    lab.write("out/log.csv", "step,return\n1,81\n"), lab.write("out/train.log", "text"), lab.write("w.py", program)
    lab.sweep("w.py")
    lab.cli("submit", "s", "--wait", status=int(fails))
    assert ("appended to out/log.csv" in lab.runs()[0]["detail"]) == fails
    if "sleep(8)" in program:  # it is stopped at once, and not after hours of training
        assert htsweep.status("s", project=lab.root).runs[0].outcome["seconds"] < 8

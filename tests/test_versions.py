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
from standins.waiting import until

import htsweep
from htsweep.engine import resting
from htsweep.staging import indexes

# Its score is the sum of all that it depends on.
PROGRAM = """
import argparse, glob, importlib, os, time
parser = argparse.ArgumentParser()
for flag, default in (("--algo", "base"), ("--seed", 0), ("--lr", 0.0), ("--until", "")):
    parser.add_argument(flag, type=type(default), default=default)
args, _ = parser.parse_known_args()
while args.until and args.seed and not os.path.exists(args.until):
    time.sleep(0.1)
score = importlib.import_module("methods." + args.algo).SCORE + int(os.environ.get("BONUS", 0))
score += sum(int(open(name).read()) for name in ["config.txt", *glob.glob("parts/*"), *glob.glob("extra.txt")])
open("log.csv", "w").write(f"step,return\\n1,0\\n2,{score + args.seed / 100}\\n")
"""


def project(lab, *lines, settings="", seeds=2):
    lab.write("p.py", PROGRAM)
    for name, text in {"methods/base.py": "SCORE = 1", "methods/ours.py": "SCORE = 2", "config.txt": "10"}.items():
        lab.write(name, text)
    lab.write("parts/a", "0"), lab.write("data/x", "0")
    lab.sweep(*(lines or ["p.py --algo base", "p.py --algo ours"]))
    lab.settings("inputs: [data]\nenv: {BONUS: 0}\n" + settings)
    if seeds:
        lab.cli("submit", "s", seeds, "--wait")
    return lab


@pytest.fixture
def ran(local):
    return project(local)


def stale(lab, name="s"):
    return [run["stale"] for run in lab.runs(name)]


def rows(lab, *words):
    lab.cli("table", *(words or ["s"]), "--format", "json")
    return json.loads(lab.stdout)["rows"]


def means(lab, *words):
    return sorted((int(row["mean"]), row.get("seeds") or row["runs"]) for row in rows(lab, *words))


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


def test_the_canary_finds_a_file_system_that_keeps_no_access_times(tmp_path, monkeypatch):
    from htsweep.worker import reads

    monkeypatch.chdir(tmp_path)
    assert reads.start()
    assert subprocess.call(["chattr", "-R", "+A", tmp_path]) == 0
    assert not reads.start()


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
    assert "would send 2 runs" in local.cli("submit", "s", "--dry-run")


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


def test_at_a_terminal_it_asks(ran):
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


def test_like_goes_on_with_the_old_commands_once_the_file_has_none_of_them(ran):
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


def test_like_takes_inputs_that_are_no_longer_staged_from_today_only_if_they_agree(ran):
    next(ran.root.glob("staging/inputs-*")).unlink()
    ran.write("data/x", "5")
    assert "today's differ in data/x" in ran.said("submit", "s", 3, "--like", "s/1", status=2)
    ran.write("data/x", "0"), ran.cli("submit", "s", 3, "--like", "s/1")
    assert means(ran) == [(11, 3), (12, 3)]


def test_code_that_is_pinned_to_a_commit_is_not_stale(local):
    commit = project(local, seeds=0).commit()
    local.cli("submit", "s", "--commit", commit)
    local.write("config.txt", "20")
    assert stale(local) == [[], []] and "nothing to submit" in local.cli("submit", "s", "--rerun-stale")
    local.cli("submit", "s", 2, "--commit", commit)
    assert "config.txt changed" in local.said("submit", "s", 3, status=2)


@pytest.mark.parametrize("packed", [False, True])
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


def with_an_external_environment(lab, how="activated", score="gym.SCORE"):
    """Write a sweep whose score comes from a package outside the project. Returns a function that installs one."""
    venv = lab.outside / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    line, settings = {
        "activated": ("p.py", f"setup: ['. {venv}/bin/activate']"),
        "named": (f"{venv}/bin/python p.py", ""),
        "module": ("p.py", f"setup: ['export PYTHONPATH=$PYTHONPATH:{site}']"),
        "env": ("p.py", f"env: {{PYTHONPATH: {site}}}"),
    }[how]
    project(lab, line, settings=settings, seeds=0).settings(settings)
    lab.write("methods/base.py", f"import gym\nSCORE = {score}")

    def install(name, version):
        for old in site.glob(f"{name}-*"):
            old.rmdir()
        (site / f"{name}-{version}.dist-info").mkdir()
        (site / f"{name}.py").write_text(f"SCORE = {version}")

    install("gym", 1)
    return install


@pytest.mark.parametrize("how", ["activated", "named", "module", "env"])
def test_an_upgrade_in_an_external_environment_is_a_change(local, how):
    install = with_an_external_environment(local, how)
    local.cli("submit", "s", 1)
    install("seaborn", 1)
    local.cli("submit", "s", 2)
    assert means(local) == [(11, 2)] and stale(local) == [[], []]
    install("gym", 50)
    assert stale(local) == [["package gym"]] * 2 and "-1\n+50\n" in local.cli("diff", "s")
    for like in ([], ["--like", "s/1"]):
        said = local.said("submit", "s", 3, *like, status=2)
        assert "package gym changed" in said and "--like" not in said
    local.cli("submit", "s", 3, "--rerun-stale")
    assert means(local) == [(60, 3)] and stale(local) == [[]] * 3


@pytest.mark.parametrize("then", ["nothing", "deleted", "accepted"])
def test_runs_of_one_submission_are_kept_apart_by_an_upgrade_between_them(local, then):
    install = with_an_external_environment(local, score=f"gym.SCORE; open('{local.outside}/began', 'a').write('x')")
    local.sweep(f"p.py --until {local.outside}/gate")
    local.write("p.py", PROGRAM.replace("import argparse,", "import methods.base, argparse,"))
    submission = local.start("submit", "s", 3, "--max-parallel", 1)
    until(lambda: (local.outside / "began").exists() and (local.outside / "began").read_text() == "xx")
    install("gym", 50)  # while the second run is under way
    (local.outside / "gate").touch()
    assert submission.wait(timeout=60) == 0
    if then == "accepted":
        local.cli("submit", "s", 3, "--accept-changes")
        assert means(local) == [(27, 3)] and stale(local) == [[]] * 3
        return
    if then == "deleted":
        shutil.rmtree(local.outside / "venv")
    assert stale(local) == ([[]] * 3 if then == "deleted" else [["package gym"], ["package gym"], []])
    assert means(local) == [(11, 2), (60, 1)]
    for row in rows(local):
        assert rows(local, "s", "-w", f"code={row['code']}")[0]["mean"] == row["mean"]
        assert len(rows(local, "s", "-w", f"code={row['code']}")) == 1


def test_an_environment_that_each_job_makes_anew_is_one_version(local):
    made = f"{local.outside}/venv$HTSWEEP_RUN"
    project(local, "p.py", settings=f"setup: ['python -m venv --without-pip {made}', '. {made}/bin/activate']")
    outcomes = [json.loads(path.read_text()) for path in local.results().glob("records/*/outcomes/*.json")]
    assert len({one["external"]["python"] for one in outcomes}) == 2
    assert len({one["external_id"] for one in outcomes}) == 1 and means(local) == [(11, 2)]


def test_an_upgrade_in_an_activated_environment_is_seen_on_a_cluster(queue):
    install = with_an_external_environment(queue)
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
    hash_of = indexes.hash_of
    monkeypatch.setattr(indexes, "hash_of", lambda stream: hashed.append(stream.name) or hash_of(stream))
    htsweep.status("s", project=ran.root), hashed.clear()
    assert not htsweep.status("s", project=ran.root).runs[0].stale and hashed == []
    ran.write("data/x", "1")
    assert htsweep.status("s", project=ran.root).runs[0].stale == ("data/x",) and hashed == [str(ran.root / "data/x")]


def test_the_kept_status_of_a_large_sweep_ends_with_a_change(ran, monkeypatch):
    monkeypatch.setattr("htsweep.store.tarballs.MANY", 1), monkeypatch.setattr(resting, "CALM", -1)
    answer = resting.Answer(htsweep.status("s", project=ran.root).store.project, "s", "screen")
    answer.keep(htsweep.status("s", project=ran.root), "kept")
    assert answer.recall() == "kept"
    ran.write("methods/ours.py", "SCORE = 100")
    assert answer.recall() is None


def test_a_search_does_not_go_on_with_other_code(local):
    project(local, seeds=0).cli("submit", "s", 1)
    local.write("methods/ours.py", "SCORE = 100")
    words = ["submit", "s", "-s", "tune.seeds=[1,2]", "-s", "tune.confirm=0"]
    assert "methods/ours.py changed" in local.said(*words, status=2)
    local.cli(*words, "--rerun-stale")
    assert int(local.json("best", "s")["best"][0]["selection_score"]) == 110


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


def test_defaults_make_an_added_flag_the_same_run(local):
    project(local, "p.py --algo ours")
    local.sweep("p.py --algo ours --lr 0.20", "p.py --algo ours --lr 0.5", "p.py --algo ours")
    local.settings("inputs: [data]\nenv: {BONUS: 0}\ndefaults: {lr: 0.2}")
    assert "would send 2 runs" in local.cli("submit", "s", "--dry-run")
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
def test_a_run_that_appends_to_the_metrics_of_a_trial_fails(lab, program, fails):
    lab.write("out/log.csv", "step,return\n1,81\n"), lab.write("out/train.log", "text"), lab.write("w.py", program)
    lab.sweep("w.py")
    lab.cli("submit", "s", "--wait", status=int(fails))
    assert ("appended to out/log.csv" in lab.runs()[0]["detail"]) == fails
    if "sleep(8)" in program:  # it is stopped at once, and not after hours of training
        assert htsweep.status("s", project=lab.root).runs[0].outcome["seconds"] < 8

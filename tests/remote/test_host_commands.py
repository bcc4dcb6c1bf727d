"""Commands that run from a laptop with --host, through a real sshd to each scheduler."""

import base64
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pexpect
import pytest
from conftest import REPOSITORY
from helpers import versioned_project
from helpers.laptop import INSTALLED, laptop

import htsweep
from htsweep.testing import alive, until

pytestmark = [pytest.mark.ssh, pytest.mark.slow]
CURVE = """
printf 'step,return\\n1,0\\n2,%s\\n' $(($2 + HTSWEEP_SEED)) > results/curve_$HTSWEEP_RUN.csv
head -c 300000 /dev/urandom > results/model_$HTSWEEP_RUN.pt
echo "run $HTSWEEP_RUN has begun"
[ -z "$GATE" ] || until [ -e "$GATE" ]; do sleep 0.1; done
[ $2 != 9 ] || [ -e "$MENDED" ]
"""
# The two rsyncs of macOS speak protocol 29, and give their options to the host's shell as they are.
OLD_RSYNC = 'RSYNC_OLD_ARGS=2 exec $REAL --protocol=29 "$@"'


@pytest.fixture(params=[pytest.param("condor", marks=pytest.mark.pool), pytest.param("slurm", marks=pytest.mark.slurm)])
def far(request, tmp_path):
    with laptop(tmp_path, request.param) as lab:
        yield lab


@pytest.fixture
def near(tmp_path):
    """The runs are the host's own, which is all that most of this needs."""
    with laptop(tmp_path, "local") as lab:
        lab.write("curve.sh", CURVE)
        lab.sweep("bash curve.sh --gain 1", "bash curve.sh --gain 5")
        yield lab


def test_the_main_commands_work_through_one_login(far):
    assert not any(shutil.which(tool, path=far.env["PATH"]) for tool in ("sbatch", "condor_submit"))
    gate, fixed = far.outside / "gate", far.outside / "mended"
    far.settings(f"env: {{MENDED: {fixed}}}\nfollow_interval: 3")
    far.write("curve.sh", CURVE)
    far.sweep(*(f"bash curve.sh --gain {gain}" for gain in (1, 5, 9)))
    shutil.copy(REPOSITORY / "submit.sh", far.root)
    subprocess.run(["./submit.sh", "s", "2"], cwd=far.root, env=far.env, check=True)
    assert "2 failed: crash" in far.cli("status", "s", "--wait", status=1)
    assert "has begun" in far.cli("logs", "s") and "there is no sweep 'x'" in far.cli("status", "x", status=2)
    fixed.touch()
    far.cli("retry", "s", "--wait")
    assert far.counts() == {"done": 6} and "nothing to submit" in far.cli("submit", "s")
    assert {batch["backend"] for batch in _batches(far)} == {far.backend}

    assert far.scores() == [1, 2, 5, 6, 9, 10]
    for words in ("plot s", "report s", "compare s gain=1 gain=5", "best s -o commands/final.txt", "doctor s"):
        far.cli(*words.split())
    assert {path.name for path in far.results().iterdir()} == {"curves.png", "report.html"}
    assert sum(path.stat().st_size for path in far.root.rglob("*.tar.gz")) < 10_000
    assert "downloaded the results from ap to results/s/" in far.cli("collect", "s")
    assert len(list(far.results().glob("merged/model_*.pt"))) == 6 and far.log(5) == "run 5 has begun\n"

    far.cli("submit", "final", "100-100", "-s", f"env.GATE={gate}")
    following = far.start("logs", "final", 0, "-f")
    until(lambda: following.stdout.readline() == "run 0 has begun\n")
    assert "cancelled 1 run" in far.cli("cancel", "final")
    assert "cancelled" in following.communicate(timeout=120)[0]

    far.write("mine/pyproject.toml", '[project]\nname = "mine"\nversion = "1"\n')
    far.write("mine/only_built.py", "ANSWER = 42")
    far.write("requirements.txt", "./mine\n")
    far.settings("environment: {build_memory: 1, build_disk: 1, build_cpus: 1}\nmemory: 0.5\ndisk: 0.5")
    assert "built staging/packages-" in far.cli("env", "build")
    shell = pexpect.spawn("htsweep", ["shell"], cwd=far.root, env=far.env, encoding="utf-8", timeout=180)
    shell.expect_exact("(htsweep) work$")
    shell.sendline("python -c 'import only_built; print(only_built.ANSWER + 1)'; exit")
    shell.expect(r"\s43\s")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0 and far.logins() == 1


def _batches(lab, name="s"):
    return [json.loads(path.read_text()) for path in sorted(lab.there.glob(f"results/{name}/records/*/manifest.json"))]


def test_a_connection_that_drops_as_the_jobs_are_accepted_submits_no_run_twice(far):
    gate, caught = far.outside / "gate", far.outside / "caught"
    far.sweep(f"t.py --until {gate} --tally {far.outside}/tally")
    hold = f"[[ $* == *wake* || $* == *--test-only* ]] || {{ echo $PPID > {caught}; sleep 60; }}"
    shim = far.shim_there({"slurm": "sbatch", "condor": "condor_submit"}[far.backend], f'$REAL "$@"; {hold}')
    submit = far.start("submit", "s", 3)
    there = until(lambda: caught.exists() and caught.read_text().strip())
    far.hang_up()
    assert "the connection to ap was lost" in submit.communicate(timeout=60)[1] and submit.returncode == 1
    until(lambda: not alive(there))
    shim.unlink()
    until(lambda: far.counts().get("running") == 3)
    assert "queued 1 run of s" in far.cli("submit", "s", 4)
    gate.touch()
    far.cli("status", "s", "--wait")
    assert far.tallied() == [0, 1, 2, 3] and far.logins() == 2


def test_the_first_use_installs_this_version_and_says_so(near):
    near.cli("list")  # which leaves the libraries for all tests
    shared = (near.home / INSTALLED).resolve()
    (near.home / INSTALLED).unlink()
    pythons = [
        near.shim_there(name, "exit 1") for name in ("python", "python3", *(f"python3.{n}" for n in range(9, 15)))
    ]
    assert "there is no Python 3.9 or later" in near.said("status", status=1)
    for python in pythons:
        python.unlink()
    for libraries in shared.glob("libraries-*"):
        (near.home / INSTALLED / libraries.name).symlink_to(libraries)
    assert f"installing htsweep {htsweep.__version__} on ap, in ~/{INSTALLED}/" in near.cli("submit", "s")
    assert "installing" not in near.cli("status")
    assert _batches(near)[0]["payload"]["python"] == shutil.which("python3", path=near.env["PATH"])


def test_an_unreachable_host_is_one_error_and_never_a_local_run(near, monkeypatch):
    near.write(near.config, "Host ap\n  ProxyCommand false\n")
    for words in ("submit s", "table s", "status"):
        said = near.cli(*words.split(), status=1).splitlines()
        assert len(said) == 2 and said[0].startswith("error: cannot reach ap: ") and "--host none" in said[1]
    monkeypatch.chdir(near.root)
    with pytest.raises(htsweep.HtsweepError, match="cannot reach ap"):
        htsweep.submit("s")
    near.settings("broken: [")
    assert "cannot reach ap" in near.cli("submit", "s", status=1)
    near.write("htsweep.yaml", "host: -oProxyCommand=date")
    assert "must be a host name for ssh" in near.cli("submit", "s", status=2)
    assert not near.results().exists()
    near.settings("")
    near.cli("--host", "none", "submit", "s")
    assert len(near.batches()) == 1


def test_the_host_gets_the_snapshot_the_inputs_and_the_commit_and_then_only_what_changed(near):
    near.write(".gitignore", "*.dat\nresults/\nstaging/\n")
    for name in ("tracked.dat", "old.py", "odd 'name' $x/é.py"):
        near.write(name, "1")
    (near.root / "link.py").symlink_to("old.py")
    (near.root / "far").symlink_to(near.write("../elsewhere/lib.py", "outside").parent)
    near.write("see.sh", "cat tracked.dat input.dat far/lib.py odd*/*.py > results/seen; ls > results/names")
    near.sweep("bash see.sh")
    near.settings("inputs: [input.dat, results/theirs]")
    first = near.commit()
    for name in ("input.dat", "ignored.dat", "results/theirs"):
        near.write(name, "2")
    near.write(near.there / "results/theirs", "the host's")
    near.cli("submit", "s")
    assert (near.there / "results/s/merged/seen").read_text() == "12outside1"
    assert not (near.there / "ignored.dat").exists() and (near.there / "link.py").is_symlink()
    assert (near.there / "results/theirs").read_text() == "the host's"
    assert "uploading" not in near.cli("submit", "s")

    (near.root / "old.py").unlink()
    near.write("tracked.dat", "3")
    assert "uploading 1 file (1 byte" in near.cli("submit", "s", 2, "--rerun-stale")
    assert not (near.there / "old.py").exists()
    near.cli("submit", "s", "-s", "name=then", "--commit", "HEAD")
    assert (near.there / "results/then/merged/seen").read_text() == "12outside1"
    assert [(one["payload"]["commit"], one["payload"]["dirty"]) for one in _batches(near)] == [
        (first, False),
        (first, True),
    ]


def test_edits_on_the_host_are_kept_and_named_and_another_project_cannot_take_its_folder(near):
    near.write("doomed.py", "1")
    near.cli("submit", "s")
    for name in ("curve.sh", "doomed.py", "own.py"):
        near.write(near.there / name, "edited there")
    near.cli("status", "s")
    assert (near.there / "curve.sh").read_text() == "edited there"
    (near.root / "doomed.py").unlink()
    said = near.said("submit", "s", 2)
    (kept,) = near.there.glob(".htsweep-host/edits/*")
    assert "doomed.py, curve.sh had been edited on" in said and str(kept) in said
    assert [path.read_text() for path in (*kept.iterdir(), near.there / "own.py")] == ["edited there"] * 3
    assert near.counts() == {"done": 4}

    near.write("data/small", "here")
    (near.there / "data").symlink_to(near.write(near.home / "shared/small", "theirs").parent)
    assert "is a link" in near.said("submit", "s", status=2) and (near.home / "shared/small").read_text() == "theirs"
    shutil.rmtree(near.root / "data")

    other = near.another(near.outside / "second" / near.root.name)
    other.sweep("t.py")
    before = (near.there / "commands/s.txt").read_text()
    said = other.said("submit", "s", status=2)
    assert "is the copy of another project" in said and (near.there / "commands/s.txt").read_text() == before
    subprocess.run(said.rpartition("one project: ")[2], shell=True, cwd=other.root, check=True)
    assert other.counts()["done"] == 4
    other.settings("host_dir: $HOME/some where")
    other.cli("submit", "s")
    assert (near.home / "some where/results/s/merged/0.json").exists()


def test_a_project_that_is_moved_keeps_its_copy_and_one_that_is_copied_gets_its_own(near):
    near.cli("submit", "s")
    near.root = near.root.rename(near.outside / "moved")
    assert "nothing to submit" in near.cli("submit", "s")
    near.root = shutil.copytree(near.root, near.outside / "copied")
    near.cli("submit", "s", "--run", 0)
    assert near.counts() == {"done": 1, "new": 1}


def test_runs_get_what_the_laptop_has_now_whatever_their_sweep_is_called(near):
    near.write(".gitignore", "*.dat\nresults/\n")
    near.write("see.sh", "cat in.dat; ls *.py")
    near.write("experiments/e.yaml", "command: bash see.sh\ninputs: [in.dat]")
    near.commit()
    near.write("in.dat", "old\n")
    near.cli("submit", "e", "-s", "name=other")
    near.write(near.there / "numpy.py", "")
    for run, name in enumerate(("LATEST", "other"), 1):
        near.write("in.dat", f"for {name}\n")
        near.cli("submit", name, run + 1, "--accept-changes")
        assert near.cli("logs", "other", run).endswith(f"for {name}\nt.py\n")
    there = [sys.executable, "-m", "htsweep", "submit", "other", "4", "--accept-changes"]
    subprocess.run(there, cwd=near.there, env=near.env, check=True)
    assert [batch["payload"]["dirty"] for batch in _batches(near, "other")] == [False, False, False, True]


def test_an_error_in_the_settings_hides_no_run(near):
    near.cli("submit", "s")
    near.settings("broken: [")
    assert near.counts() == {"done": 2}
    assert "outside the project" in near.cli("show", near.write("../far.txt", ""), status=2)
    near.write("htsweep.yaml", "hots: ap")
    assert "the project has run on ap" in near.cli("cancel", "s")


def test_a_login_that_never_runs_the_command_is_an_error(near):
    near.cli("submit", "s")
    near.profile("exec true")
    assert "gave no answer" in near.cli("cancel", "s", status=1)


def test_a_secret_reaches_the_job_and_no_command_line(near):
    near.env["TOKEN"] = "hunter2-hunter2"
    near.settings("secrets: [TOKEN]")
    near.write("s.sh", "echo ${TOKEN^^} > results/shouted")
    near.sweep("bash s.sh")
    for tool in ("ssh", "rsync"):
        near.shim(tool, f'printf "%s\\n" "$@" >> {near.outside}/words; exec $REAL "$@"')
    near.cli("submit", "s")
    assert (near.there / "results/s/merged/shouted").read_text() == "HUNTER2-HUNTER2\n"
    words = (near.outside / "words").read_text()
    requests = [base64.b64decode(word).decode() for word in words.split() if word.startswith("eyJ")]
    assert len(requests) > 2 and "hunter2" not in words + "".join(requests)
    assert [path.name[:8] for path in (near.home / ".local/state/htsweep").iterdir()] == ["secrets-"]


def test_an_edit_on_the_laptop_makes_the_hosts_runs_stale(far):
    versioned_project.project(far)
    far.cli("plot", "s", "-o", "a.pdf"), far.write("make_figs.py", "")
    far.write("methods/ours.py", "SCORE = 100"), far.write("methods/base.py", "SCORE = 1  # a comment")
    assert versioned_project.stale(far) == [[], [], ["methods/ours.py"], ["methods/ours.py"]]
    assert "+SCORE = 100" in far.cli("diff", "s") and "--rerun-stale" in far.cli("submit", "s", 3, status=2)
    far.cli("submit", "s", "--rerun-stale", "-w", "seed=0", "--wait")
    assert versioned_project.means(far) == [(11, 2), (12, 1), (110, 1)]
    far.cli("submit", "s", "--rerun-stale", "--wait")
    far.write("config.txt", "20")
    assert "4 runs are stale, since config.txt changed" in far.said("table", "s")
    far.cli("submit", "s", 3, "--like", "s/3", "--wait")
    assert versioned_project.means(far) == [(11, 3), (110, 3)] and "code" not in versioned_project.rows(far)[0]
    assert far.json("provenance", "a.pdf")["command"] == "htsweep plot s" and far.json("provenance", "s", 0)["packages"]
    assert far.json("usage")["rows"][0]["attempts"] == 8
    far.write("data/x", "0" * 11 * 1024**2)
    assert "data/x changed here and is too large" in far.said("status", "s")


def test_the_laptops_tables_keep_runs_with_other_packages_apart(near):
    for seed, version in enumerate([1, 50]):
        near.write(f"../site{seed}/gym-{version}.dist-info/METADATA", "")
        near.write(f"../site{seed}/gym.py", f"SCORE = {version}")
    settings = f"setup: ['export PYTHONPATH=$PYTHONPATH:{near.outside}/site$HTSWEEP_SEED']"
    versioned_project.project(near, "p.py", settings=settings, seeds=0)
    near.write("methods/base.py", "from gym import SCORE")
    near.cli("submit", "s", 2)
    assert versioned_project.means(near) == [(11, 1), (60, 1)] and "differ in package gym," in near.said("table", "s")


def test_tables_follow_the_host_and_fetch_each_run_once(near):
    near.cli("submit", "s", 2)
    assert near.scores() == [1, 2, 5, 6]
    mirror = near.root / "results/.hosts/ap/s"
    fetched = {path.name: path.stat().st_ino for path in mirror.glob("results/s/*.tar.gz")}
    near.write("curve.sh", CURVE.replace("$2 + ", "$2 + 100 + "))
    near.cli("submit", "s", "--run", 1, "--rerun-stale")
    assert near.scores("LATEST") == [1, 102, 5, 6]
    anew = [path.name for path in mirror.glob("results/s/*.tar.gz") if path.stat().st_ino != fetched[path.name]]
    assert anew == ["results_1.tar.gz"]
    near.cli("remove", "s", "--yes")
    near.cli("submit", "s", 1)
    assert near.scores() == [101, 105]
    near.write(near.config, "Host ap\n  ProxyCommand false\n")
    assert near.scores(mirror) == [101, 105] and "name results/.hosts/ap/s as" in near.said("table", "s", status=1)


def test_tables_follow_a_merged_file_that_is_edited_on_the_host_after_prune(near):
    near.cli("submit", "s", 2)
    near.cli("prune", "s", "--yes")
    assert near.scores() == [1, 2, 5, 6] and not list(near.there.glob("results/s/*.tar.gz"))
    file = near.there / "results/s/merged/curve_0.csv"
    before = file.stat()
    file.write_text(file.read_text().replace("2,1", "2,9"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert near.scores() == [9, 2, 5, 6]


def test_an_interrupted_collect_resumes_and_loses_no_local_file(near):
    near.cli("submit", "s", 2)
    slow = near.shim("rsync", f'echo $$ > {near.outside}/pid; exec $REAL --bwlimit=50 "$@"')
    collect = near.start("collect", "s")
    until(lambda: any(path.stat().st_size for path in near.results().glob("merged/.model_*")))
    near.hang_up()
    assert "was lost" in collect.communicate(timeout=60)[1]
    (part,) = until(lambda: list(near.results().glob("merged/.partial/*")))
    had = part.stat().st_size
    slow.write_text(slow.read_text().replace("--bwlimit=50", "--stats"))
    matched = [
        int(line.split()[2].replace(",", "")) for line in near.cli("collect", "s").splitlines() if "Matched" in line
    ]
    assert had - 1000 < matched[0] <= had
    assert subprocess.run(["diff", "-r", near.results() / "merged", near.there / "results/s/merged"]).returncode == 0

    first = (near.results() / "merged/model_0.pt").read_bytes()
    near.cli("prune", "s", "--run", 1, "--files", "*.pt", "--yes")
    near.cli("submit", "s", "--run", 0, "--rerun")
    assert "were moved to results/s/replaced/" in near.said("collect", "s")
    assert [path.read_bytes() for path in near.results().glob("replaced/*/merged/model_*")] == [first]
    assert (near.results() / "merged/model_1.pt").exists()

    near.cli("remove", "s", "--yes")
    near.cli("submit", "s", "--run", 0)
    near.cli("collect", "s")
    assert os.listdir(near.results() / "logs") and not (near.results() / "logs/run_3.out").exists()
    assert [path.read_text() for path in near.results().glob("replaced/*/logs/run_3.out")] == ["run 3 has begun\n"]

    near.cli("submit", "s", "--host", "none", "-s", "name=both")
    near.cli("submit", "s", 2, "-s", "name=both")
    assert "to results/both@ap/" in near.cli("collect", "both")
    assert near.scores("results/both@ap/") == [1, 2, 5, 6]


def test_files_that_a_command_writes_outside_results_are_downloaded(near):
    near.cli("submit", near.root / "commands/s.txt", 2)
    near.cli("harvest", "s", "--write", "-o", near.outside / "use.csv")
    assert f"wrote {near.outside}/use.csv" in near.stdout and (near.outside / "use.csv").read_text().count("\n") == 3
    assert (near.root / "harvest.json").exists() and "0.25,0.25," in (near.root / "commands/s.txt").read_text()
    near.cli("collect", "s")
    near.cli("rename", "s", "better")
    assert (near.results("better") / "merged").is_dir() and "curve.sh" in near.cli("export", "LATEST")
    assert [path.name for path in (near.root / "commands").iterdir()] == ["better.txt"]
    assert "edited" not in near.cli("submit", "better", 2)
    near.cli("bundle", "better")
    assert near.scores("better.bundle.tar.gz") == [1, 2, 5, 6] and not list(near.there.glob("*.tar.gz"))
    assert "is not a bundle" in near.cli("bundle", "better", "-o", "curve.sh", status=2)


def test_a_command_that_waits_does_not_stay_on_the_host(near):
    near.write("w.sh", f"echo $$ > {near.outside}/pid; exec sleep 100")
    near.sweep("bash w.sh")
    submit = near.start("submit", "s")
    pid = until(lambda: (near.outside / "pid").exists() and (near.outside / "pid").read_text().strip())
    submit.send_signal(signal.SIGINT)
    assert submit.wait(timeout=60) == 130
    until(lambda: not alive(pid), seconds=60)


def test_the_python_api_runs_on_the_host_and_plots_locally(near):
    at = {"project": near.root}
    near.write("htsweep.yaml", (near.root / "htsweep.yaml").read_text() + "\nseed_args: --seed {seed} --n {run}\n")
    assert htsweep.submit("s", 3, dry_run=True, **at).count == 6 and not (near.there / "results/s").exists()
    submitted = htsweep.submit("s", range(3), where=["gain=1"], overrides={"retries": 1}, **at)
    assert (submitted.count, submitted.finished, submitted.batches[0].settings.retries) == (3, True, 1)
    status = htsweep.status("s", **at)
    assert status.counts == {"done": 3, "new": 3} and [row["seed"] for row in status.rows()] == [0, 1, 2] * 2
    assert list(status.rows()) == near.runs()
    assert htsweep.retry("s", **at).count == 0 and htsweep.cancel("s", **at)[1] == []
    assert list(htsweep.runs("s", **at)["final"]) == [1, 2, 3]
    assert htsweep.collect("s", **at).total == 3 and (near.results() / "merged/model_2.pt").exists()
    with pytest.raises(htsweep.HtsweepError, match="there is no sweep 'x'"):
        htsweep.status("x", **at)
    with pytest.raises(htsweep.HtsweepError, match="cannot work on ap"):
        htsweep.remove("s", **at)


def test_paths_with_blanks_and_quotes_work_with_an_rsync_that_quotes_nothing(near):
    odd = """it's  a "déjà" vu; (1) &*"""
    near.shim("rsync", OLD_RSYNC)
    near.root = near.root.rename(near.outside / odd)
    config = shutil.copy(near.config, near.outside / f"{odd}.config")
    near.extra = f"host: ap\nssh: {json.dumps(['ssh', '-F', str(config)])}\nhost_dir: {json.dumps(odd)}\n"
    near.settings("")
    near.write(f"{odd}/{odd}.txt", "read")
    near.write("curve.sh", f"{CURVE}cp -r it* results/; ln -s model_$HTSWEEP_RUN.pt results/last_$HTSWEEP_RUN")
    near.commit()
    there = near.home / odd / "results/s"

    def collect():
        near.cli("collect", "s")
        for folder in ("merged", "logs"):
            subprocess.run(["diff", "-r", "-x.DS_Store", near.results() / folder, there / folder], check=True)

    near.cli("submit", "s", 2, "--commit", "HEAD")
    collect()
    assert (near.results() / f"merged/{odd}/{odd}.txt").read_text() == "read"
    os.link(there / "merged/model_0.pt", there / "merged/twin.pt")
    finder = near.write(near.results() / "merged/.DS_Store", "")
    collect()
    assert finder.exists() and not (near.results() / "replaced").exists()
    before = {path.name: path.read_bytes() for path in near.results().glob("merged/model_*")}

    near.cli("remove", "s", "--yes")
    near.write("curve.sh", CURVE)
    near.cli("submit", "s", "--run", 0)
    near.shim("rsync", f"rm -f {shlex.quote(str(there))}/merged/curve_0.csv; {OLD_RSYNC}")  # after the plan
    collect()
    assert {path.name: path.read_bytes() for path in near.results().glob("replaced/*/merged/model_*")} == before
    assert [path.read_text() for path in near.results().glob("replaced/*/merged/it*/it*vu*[*].txt")] == ["read"]
    near.cli("bundle", "s", "-o", f"{odd}.tar.gz")
    assert near.scores(f"{odd}.tar.gz") == [1]


@pytest.mark.parametrize("status", [12, 20])
def test_an_error_of_rsync_is_not_taken_for_a_lost_connection(near, status):
    near.cli("list")
    near.shim("rsync", f"echo 'rsync: its own reason' >&2; exit {status}")
    assert "its own reason" in near.said("submit", "s", status=1)


def test_a_project_outside_home_has_its_own_installation(near):
    work = near.outside / "work space"
    near.share_libraries(work / "it's/.htsweep-host/installed")
    near.settings("host_dir: ${WORK}/it's")
    assert "a variable that is not set on the host" in near.said("submit", "s", status=2)
    near.profile(f"export WORK='{work}'")
    (near.home / INSTALLED).unlink()
    near.shim_there("python3", '[[ $1 != -IS ]] && exec $REAL "$@"')  # too old for jobs, so they get htsweep's
    near.cli("submit", "s")
    near.there = work / "it's"
    assert _batches(near)[0]["payload"]["python"].startswith(f"{near.there}/")
    assert near.scores() == [1, 5] and not (near.home / INSTALLED).exists()

    other = near.another(near.outside / "other")
    other.settings("host_dir: $WORK/it's")
    assert "is the copy of another project" in other.said("list", status=2)
    near.there.rename(work / "moved")
    near.settings("host_dir: $WORK/moved")
    assert "installing" not in near.cli("submit", "s", 2) and near.scores() == [1, 5, 2, 6]


def test_run_and_pipelines_upload_the_files_that_every_stage_names(far):
    far.write(".gitignore", "data/\nbase.json\n")
    far.write("data/a.txt", "accuracy: 3\n")
    far.write("base.json", '{"depth": 1}')
    far.settings("memory: 0.25\ndisk: 0.1\nfollow_interval: 1")
    said = far.cli("run", "--name", "read", "--wait", "-P", "file=glob:data/*", "cat", "{param.file}")
    assert "final accuracy" in said and "glob: data/*" in (far.root / "experiments/read.yaml").read_text()
    far.write("data/b.txt", "accuracy: 4\n")
    last = (
        "command: cat {config}\nconfig_file: base.json\nbase_params: {depth: 2}\nsources: {sweep: read, group_by: []}"
    )
    far.write("experiments/last.yaml", last)
    far.cli("submit", "last", "--wait")
    assert far.counts("read") == {"done": 2} and '"depth": 2' in far.cli("logs", "last", 0)


def test_run_sends_the_commands_on_stdin_to_the_host(near):
    child = near.start("run", "--name", "lines", "-", stdin=subprocess.PIPE)
    out, err = child.communicate("echo accuracy: 3\n", timeout=300)
    assert child.returncode == 0, out + err
    assert near.scores("lines") == [3]

"""When Slurm controller jobs start, and what happens without them, under the rules of strict-site.sh."""

import re
import subprocess

import pytest
from helpers.inspection import slurm_arrays
from helpers.tuned_project import EXPECTED_SEEDS, SMALL_SEARCH, submitted_seeds, write_tuned_sweep
from standins import slurm_jobs

from htsweep.testing import until

TUNE = SMALL_SEARCH.partition("\n")[0]
EVALUATION = "{type: eval, sources: s, checkpoint: '*.json', command: 'cat {checkpoint}', seed_args: []}"
HOG = "import time; held = b'x' * (150 << 20); time.sleep(3)"


def started(lab):
    """Return how many times a controller job has started, by Slurm's accounts, which list each requeue too."""
    command = ["sacct", "--duplicates", "-nPX", "--format=JobName,NodeList,WorkDir"]
    rows = [line.split("|") for line in subprocess.check_output(command, text=True).splitlines()]
    ours = [(name, node) for name, node, folder in rows if folder.startswith(f"{lab.outside}/")]
    return sum(name.startswith("htsweep-wake-") and node == "localhost" for name, node in ours)


def controllers(lab, *states):
    return [id for id, name, _ in slurm_jobs(lab, *states) if name.startswith("htsweep-wake-")]


def await_an_empty_queue(lab):
    until(lambda: not slurm_jobs(lab, "PENDING", "RUNNING", "COMPLETING"))


def finished(lab, name="s"):
    """Count the results without running htsweep, which would do a controller job's work."""
    return len(list(lab.results(name).glob("results_*.tar.gz")))


def test_a_sweep_that_goes_well_starts_none_and_leaves_none(site):
    site.sweep("bash -c 'sleep 4'")
    site.cli("submit", "s", 5)
    assert len(controllers(site, "PENDING")) == 1
    await_an_empty_queue(site)
    assert (finished(site), started(site)) == (5, 0)


def test_crashes_start_few(site):
    site.shell_sweep("sleep $HTSWEEP_SEED; exit 3")
    site.cli("submit", "s", 8)
    await_an_empty_queue(site)
    assert 1 <= started(site) <= 4 and site.counts() == {"failed": 8}


@pytest.mark.parametrize("partition", ["main", "frozen"])
def test_a_job_gets_more_memory_while_its_neighbours_still_run(site, partition):
    site.write("hog.py", HOG)
    site.sweep("hog.py", f"t.py --until {site.outside}/gate", resources="100MB,0.1")
    site.cli("submit", "s", "-s", f"slurm.partition={partition}")
    until(lambda: finished(site) == 1)
    (site.outside / "gate").touch()
    await_an_empty_queue(site)
    assert site.counts() == {"done": 2} and started(site) <= 3


def test_it_keeps_its_place_ahead_of_the_array_where_one_job_runs_at_a_time(site):
    site.write("hog.py", HOG)
    site.sweep("hog.py", *(f"bash -c 'sleep 3' {n}" for n in range(3)), resources="100MB,0.1")
    site.cli("submit", "s", "-s", "slurm.account=serial")
    until(lambda: (site.results() / "records/batch_1/arrays/1/receipt.json").exists())
    assert finished(site) < 3
    await_an_empty_queue(site)
    assert finished(site) == 4


@pytest.mark.parametrize("account", ["serial", "two"])
def test_a_search_takes_about_one_for_each_round_under_a_limit_on_jobs(site, account):
    write_tuned_sweep(site, xs=range(1, 6), settings=f"{TUNE}\nslurm: {{account: {account}}}")
    assert "continues automatically" in site.cli("submit", "s") and len(controllers(site, "PENDING", "RUNNING")) == 1
    await_an_empty_queue(site)
    assert submitted_seeds(site) == EXPECTED_SEEDS and finished(site) == len(site.tallied()) == 12
    assert started(site) <= (5 if account == "serial" else 20)


def test_an_evaluation_takes_one_however_long_it_waits(site):
    site.sweep(f"t.py --until {site.outside}/gate")
    site.write("experiments/e.yaml", EVALUATION)
    site.cli("submit", "s", 2)
    site.cli("submit", "e")
    until(lambda: site.counts() == {"running": 2})
    subprocess.run(["sbatch", "--wait", "--output=/dev/null", "--wrap=sleep 3"], check=True, capture_output=True)
    (site.outside / "gate").touch()
    await_an_empty_queue(site)
    assert (finished(site, "e"), started(site)) == (2, 1)


def test_the_first_run_of_a_large_sweep_is_measured_and_the_rest_held_if_they_would_not_fit(site):
    site.shell_sweep("head -c 300000 /dev/urandom > results/big; [ $HTSWEEP_RUN = 0 ] || sleep 60", quota="5MB")
    site.cli("submit", "s", 24)
    held = ["squeue", "--noheader", "--array", "--format=%r", f"--jobs={slurm_arrays(site)[0][0]}"]
    until(lambda: "JobHeldUser" in subprocess.check_output(held, text=True))


@pytest.mark.parametrize("account", ["two", "one"])
def test_the_smallest_limits_on_the_queue_let_runs_through(site, account):
    site.sweep(f"t.py --tally {site.outside}/tally")
    said = site.said("submit", "s", 3, "-s", f"slurm.account={account}")
    assert ("there is no controller job" in said) == (account == "one")
    if account == "one":
        site.cli("status", "s", "--wait")
    await_an_empty_queue(site)
    assert site.tallied() == [0, 1, 2]


@pytest.mark.parametrize(
    "placement", ["partition: loginonly", "partition: loginonly, wake_options: {partition: main}"], ids=["own", "runs"]
)
def test_no_run_fails_where_nodes_may_not_submit_and_status_says_so_once(site, placement):
    site.sweep(f"t.py --tally {site.outside}/tally")
    site.settings(f"slurm: {{account: four, {placement}}}")
    site.cli("submit", "s", 8)
    await_an_empty_queue(site)
    assert (finished(site), started(site)) == (3, 1)
    assert "jobs must be submitted from a login node" in site.said("status", "s")
    if "wake_options" not in placement:
        assert "the controller job has stopped" not in site.said("status", "s")
        assert "there is no controller job, since compute nodes may not" in site.said("submit", "s", 9, "--dry-run")
        assert "compute nodes may not submit" in site.said("doctor", "s") and not controllers(site, "PENDING")
    site.cli("status", "s", "--wait")
    assert site.tallied() == [*range(8)]


def test_a_search_and_an_evaluation_wait_for_status_where_nodes_may_not_submit(site):
    write_tuned_sweep(site, settings=f"{TUNE}\nslurm: {{partition: loginonly}}")
    site.write("experiments/e.yaml", EVALUATION.replace("*.json", "*.csv"))
    (site.outside / "hold-0").touch()
    site.cli("submit", "s")
    site.cli("submit", "e")
    (site.outside / "hold-0").unlink()
    await_an_empty_queue(site)
    assert (finished(site), finished(site, "e")) == (5, 0)
    site.cli("status", "--wait")
    assert submitted_seeds(site) == EXPECTED_SEEDS and finished(site, "e") == finished(site) == 12


@pytest.mark.parametrize(
    ("settings", "cost"),
    [("slurm: {partition: whole}", "a whole node (8 CPUs)"), ("gpus: 1\nslurm: {qos: gpu}", "a GPU")],
    ids=["node", "gpu"],
)
def test_an_expensive_one_is_off_until_it_is_turned_on(site, settings, cost):
    site.settings(settings)
    site.write("experiments/s.yaml", f"command: t.py --until {site.outside}/gate\nmemory: 0.25")
    site.write("experiments/e.yaml", EVALUATION)
    assert f"since it would take {cost}" in site.said("doctor", "s")
    assert site.said("submit", "s").count(f"since it would take {cost}") == 1
    said = site.said("submit", "e")
    assert "Only `htsweep status` submits the runs that wait" in said and "automatically" not in said
    assert "controller" not in site.said("status") and site.counts("e") == {"queued": 1} and not controllers(site)
    site.cli("submit", "e", "-s", "name=on", "-s", "slurm.controller=true")
    (site.outside / "gate").touch()
    await_an_empty_queue(site)
    assert (finished(site, "on"), finished(site, "e")) == (1, 0)
    site.cli("status", "e", "--wait")
    assert not (site.results("e") / "records/batch_1/wake.json").exists()


def test_a_whole_node_is_known_even_while_the_queue_is_too_full_to_test_a_job(site):
    site.settings("slurm: {partition: whole, account: two, options: --hold}")
    site.sweep("t.py")
    site.write("experiments/e.yaml", EVALUATION)
    site.cli("submit", "s", 2)
    assert "since it would take a whole node" in site.said("submit", "e")


@pytest.mark.parametrize(
    ("tool", "error"),
    [
        ("squeue", "Socket timed out on send/recv operation"),
        ("sbatch", "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"),
    ],
)
def test_one_error_in_a_controller_job_stops_nothing(site, tool, error):
    first_time = f"[[ $PWD == */records/batch_* ]] && mkdir {site.outside}/failed 2>/dev/null"
    site.shim(tool, f'{first_time} || exec $REAL "$@"; echo "{error}" >&2; exit 1')
    write_tuned_sweep(site, settings=TUNE)
    site.cli("submit", "s")
    await_an_empty_queue(site)
    assert (site.outside / "failed").exists() and finished(site) == 12


def test_an_evaluation_follows_though_other_jobs_have_filled_the_queue(site):
    site.settings("slurm: {account: four, wake_options: {hold: true}}")
    site.sweep(f"t.py --until {site.outside}/gate")
    site.write("experiments/e.yaml", EVALUATION)
    site.cli("submit", "s", "-s", "slurm.controller=false")
    site.cli("submit", "e")
    (site.outside / "gate").touch()
    until(lambda: len(slurm_jobs(site, "PENDING", "RUNNING", "COMPLETING")) == 1)
    wait = f"--wrap=until grep -q ended '{site.results('e')}'/records/batch_1/wake.log; do sleep 0.2; done"
    subprocess.run(["sbatch", "--account=four", "--array=1-3", "--output=/dev/null", wait], check=True, cwd=site.root)
    subprocess.run(["scontrol", "release", *controllers(site, "PENDING")], check=True)
    until(lambda: finished(site, "e"))


def test_a_sweep_is_accepted_with_room_for_nothing_but_its_controller_job(site):
    site.settings("slurm: {account: two}")
    site.sweep(f"t.py --until {site.outside}/gate", name="first")
    site.sweep("t.py")
    assert "only `htsweep status` submits the rest" in site.said("submit", "first", 3, "-s", "slurm.controller=false")
    site.cli("cancel", "first", "--run", 1, "--run", 2, "--now")
    until(lambda: len(slurm_jobs(site, "PENDING", "RUNNING", "COMPLETING")) == 1)
    assert "the rest will be submitted" in site.said("submit", "s", 2)
    (site.outside / "gate").touch()
    await_an_empty_queue(site)
    assert finished(site) == 2


def test_a_search_gives_its_runs_more_memory(site):
    write_tuned_sweep(site, settings=TUNE)
    site.write("hog.py", HOG.replace("150", "300"))
    site.write("p.sh", "[ $HTSWEEP_RUN != 0 ] || python hog.py" + (site.root / "p.sh").read_text())
    site.cli("submit", "s")
    await_an_empty_queue(site)
    assert finished(site) == 12 and site.runs()[0]["attempts"] == 2


def test_a_dependency_that_always_holds_starts_ever_fewer(site):
    site.sweep(f"t.py --until {site.outside}/gate")
    site.cli("submit", "s")
    until(lambda: site.counts() == {"running": 1})
    subprocess.run(["scontrol", "requeuehold", "State=SpecialExit", f"{slurm_arrays(site)[0][0]}_0"], check=True)

    def next_delay():
        command = ["squeue", "--noheader", "--states=PENDING", "--format=%j %V %S"]
        output = subprocess.check_output(command, text=True, env=site.env | {"SLURM_TIME_FORMAT": "%s"})
        times = re.findall(r"htsweep-wake-\w+ (\d+) (\d+)", output)
        return max((int(start) - int(submitted) for submitted, start in times), default=0)

    until(lambda: started(site) > 3 and next_delay() >= 8)
    assert started(site) <= 7


def test_a_setting_turns_it_off(site):
    write_tuned_sweep(site, settings=f"{TUNE}\nslurm: {{controller: off}}")
    said = site.said("submit", "s")
    assert "Only `htsweep status` starts each round" in said and "automatically" not in said
    site.cli("status", "s", "--wait")
    assert submitted_seeds(site) == EXPECTED_SEEDS and not controllers(site)
    site.settings("slurm: {controller: off}")
    site.sweep("t.py", name="plain")
    assert "controller" not in site.said("submit", "plain")


def test_it_asks_for_more_time_where_a_job_must_be_long(site):
    site.sweep("t.py")
    site.settings("slurm: {partition: long, time: 2h}")
    assert "Slurm would take the controller job, with --partition=long --time=60" in site.said("doctor", "s")
    site.cli("submit", "s", "-s", "slurm.options.hold=true")
    assert len(controllers(site, "PENDING")) == 1
    site.settings("slurm: {partition: long, time: 2h, wake_options: {time: 10m}}")
    assert "Slurm would refuse it: sbatch failed: a job must ask for 30 minutes" in site.said("doctor", "s")


def test_status_replaces_a_missing_one_but_a_search_stays_cancelled(site):
    site.sweep(f"t.py --until {site.outside}/gate", name="plain")
    site.cli("submit", "plain")
    subprocess.run(["scancel", *controllers(site, "PENDING")], check=True)
    site.cli("status", "plain")
    assert len(controllers(site, "PENDING")) == 1

    write_tuned_sweep(site, settings=TUNE)
    (site.outside / "hold-0").touch()
    site.cli("submit", "s")
    subprocess.run(["scancel", "--me"], check=True)
    await_an_empty_queue(site)
    assert site.json("status", "s")["search"]["state"] == "interrupted" and not slurm_jobs(site, "PENDING", "RUNNING")

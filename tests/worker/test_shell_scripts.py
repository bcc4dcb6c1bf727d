"""A shell script's run is done only if its training succeeded, also behind a pipe or in the background."""

import pytest

from htsweep.testing import alive

TRAIN = """
import sys, time
with open("log.csv", "w", buffering=1) as log:
    print("step,return", file=log)
    for step in range(1, 21):
        print(f"{step},{step}", file=log)
        time.sleep(0.08 * ("slow" in sys.argv))
        if step == 15 and "crash" in sys.argv:
            sys.exit(3)
"""
HIDDEN_CRASHES = [
    "python p.py crash | tee log",
    "python p.py crash 2>&1 | grep -v noise | tee log",
    "python p.py crash | tee log; echo finished",
    "set -eu; python p.py crash | tee log && touch finished",
    "main() { python p.py crash | tee log; }; main",
    "(cd . && python p.py crash | tee log)",
    "trap 'touch cleaned' EXIT; python p.py crash | tee log",
    "git -C / log | cat; python p.py crash | tee log; exit 0",
    "./inner.sh",
    "python p.py crash; echo finished",
    "train() {\nA=1 python p.py crash\necho finished\n}\ntrain",
    'PY=python; $PY -u p.py crash; echo "exit code=$?"',
    "/usr/bin/env A=1 python p.py crash; echo finished",
    "./strict.sh crash; echo finished",
    "(cd . && python p.py crash); echo finished",
    'A="--a --b" python p.py crash | tee log; echo finished',
    "(exit 3) | cat",
    "python p.py crash & wait",
    "python p.py crash & sleep 1",
    "nohup python p.py crash > log &",
    "python p.py crash | tee log & wait",
    "python p.py crash | tee log &",
    "(cd . && python p.py crash) | tee log; echo finished",
    "{ python p.py crash; } 2>&1 | tee log; echo finished",
    "train() { python p.py crash; }; train | tee log; echo finished",
    "sleep 99 & helper=$!; python p.py crash & kill $helper; wait",
    "python p.py crash 2>&1|tee  log >/dev/null  & wait",
    'for a in crash fine; do python p.py $a & pids+=($!); done; wait "${pids[@]}"',
    "python p.py crash & a=$!; python p.py & b=$!; for pid in $a $b; do wait $pid; done",
    "python p.py crash | tee log & wait $!; echo finished",
    "python p.py crash & python p.py & wait $!; wait",
    "python p.py crash & wait -n; echo finished",
    "python p.py crash | tee log || exit 1",
    "train() { python p.py $1; echo over; }; train crash & train fine & wait",
    "main() { python p.py crash; echo over; }; main 2>&1 | tee log",
    "echo a | while read name; do python p.py crash; date; done; echo finished",
    "set -o pipefail; python p.py crash | tee log; echo finished",
    "trap 'touch cleaned' EXIT; python p.py crash; echo finished",
]
FINE = [
    "yes | python p.py",
    "yes | python p.py && touch finished",
    "git -C / log | tee notes; python p.py | tee log",
    "python p.py; grep nothing log.csv | wc -l",
    "python -c 'while True: print(1)' | head -n 1; python p.py",
    "set -u; python p.py crash & wait $! || python p.py",
    "python -c 'import time; time.sleep(99)' & python p.py; kill -9 $!",
    "set -o pipefail; python p.py crash | cat || python p.py",
    "mkdir d && test $_ = d && false | true; test ${PIPESTATUS[0]} = 1 && python p.py > >(tee log)",
    "sleep 300 & python p.py",
    "mkdir ./results; cp absent.py .; python p.py crash || true; python p.py",
    "python p.py crash; if [ $? -ne 0 ]; then python p.py; fi",
    "until python p.py $(test -e log.csv || echo crash); do :; done; timeout 0.1 python helper.py; true",
    "last=$(ls $HOME/absent/*.pt); conda activate $A; $A/nvcc --version; PY=python; $PY -c 'import a'; python p.py",
    "./strict.sh crash || ./strict.sh",
    "train() { python p.py crash; }; train & wait $! || python p.py",
    "python p.py crash; case $? in 3) python p.py;; esac",
    "set +e; python p.py crash; set -e; python p.py",
    "trap 'exit 1' ERR; check() { grep -q absent p.py; true; }; check; python p.py",
    "mkdir /proc/absent; test $_ = /proc/absent && python p.py",
    "watch() { while :; do python helper.py; done; }; watch & python p.py; pkill -P $!; sleep 0.2; kill $!",
    "timeout -s KILL 0.1 python helper.py; python p.py",
    "echo '[ ! -e p.py ] && echo absent' > data.sh; bash data.sh; python p.py",
    "if python -c 'import absent' 2>&1 | grep Error; then python p.py; fi",
    "version=$(python -m pip show absent | cut -c1); python p.py",
    "python p.py; git -C / rev-parse HEAD | tee commit",
    "python p.py; ls *.png | wc -l",
    "python helper.py & python p.py; /bin/kill $!; wait",
    "(python p.py crash) || python p.py | tee log",
    "python p.py | grep Error > errors & wait",
    "python helper.py & helper=$!; python p.py; kill $helper; wait $helper; echo finished",
    "python p.py crash | cat | tee log & wait $! || python p.py",
    "python p.py crash & wait $!; status=$?; ((status == 0)) || python p.py",
    "python p.py crash & wait -n || python p.py",
    "set -e; yes | python p.py | tee log & wait $!",
    "[[ a-p =~ -(.) ]] && python ${BASH_REMATCH[1]}.py | tee log",
    "python p.py crash | tee log || true; python p.py",
    "trap 'rm absent; true' EXIT; main() { python p.py; }; main",
    "while :; do python -u absent.py; sleep 0.2; done & python p.py slow; kill $!; wait",
    "python p.py crash | tee log; ((PIPESTATUS[0] == 0)) || python p.py",
    "python server.py & server=$!; python p.py slow; kill $server; wait",
    'python server.py & trap "kill $!; wait $!; true" EXIT; python p.py slow',
    "python p.py crash & wait %1 || python p.py",
    "trap 'touch told' USR1; python p.py slow & pid=$!; (sleep 0.3; kill -USR1 $$) & wait $pid; wait $pid",
]


def run(lab, lines, shell="bash"):
    lab.write("p.py", TRAIN)
    lab.write("inner.sh", "#!/bin/bash\npython p.py crash | tee log\n").chmod(0o755)
    lab.write("strict.sh", "#!/bin/bash\nset -e\npython p.py $1\necho finished\n").chmod(0o755)
    lab.write("helper.py", "import time; time.sleep(300)")
    lab.write("server.py", "import signal; signal.signal(15, lambda *_: exit(1)); import helper")
    lab.settings("seed_args: []\nmax_parallel: 4")
    for number, line in enumerate(lines):
        lab.write(f"{number}.sh", line + "\n")
    lab.sweep(*(f"{shell} {number}.sh" for number in range(len(lines))))
    lab.cli("submit", "s", "--wait", status=None)
    return dict(zip(lines, ((run["state"], run["exit_code"]) for run in lab.runs())))


@pytest.mark.slow
def test_a_crash_that_the_shell_hides_fails_the_run(local):
    assert run(local, HIDDEN_CRASHES) == dict.fromkeys(HIDDEN_CRASHES, ("failed", 3))


@pytest.mark.slow
def test_scripts_that_work_are_done(local):
    assert run(local, FINE) == dict.fromkeys(FINE, ("done", 0))
    assert local.scores() == [20] * len(FINE) and "results/finished" in local.tarball("results_1.tar.gz")


@pytest.mark.parametrize(
    "command",
    ["bash -c '{}'", "sh -c '{}'", "A=1 bash -ec '{}'", "sh go.sh", "./go.sh", "bash -e -o nounset go.sh",
     "timeout 100 bash -c '{}'", "A=1 nice -n 5 ./go.sh", "PY=/usr/bin/python3 SHELL=/bin/sh ./go.sh"],
    ids=range(9),
)  # fmt: skip
@pytest.mark.slow
def test_every_way_to_start_a_shell_is_covered(local, command):
    local.write("p.py", TRAIN)
    local.write("go.sh", "#!/bin/sh\npython p.py crash | tee log\n").chmod(0o755)
    local.sweep(command.format("python p.py crash | tee log"))
    assert "exit code 3, before a pipe" in local.said("submit", "s", status=1)


def test_a_shells_name_among_a_programs_arguments_is_left_as_it_is(local):
    local.write("p.py", TRAIN + "assert 'sh' in sys.argv")
    local.sweep("timeout 100 python p.py sh 'a|b'")
    local.cli("submit", "s")
    assert local.scores() == [20]


def test_a_sh_script_keeps_its_aliases(local):
    script = "alias train='python p.py'\ntrain"
    assert run(local, [script], shell="sh") == {script: ("done", 0)}


def test_the_error_is_shown_when_it_went_through_the_pipe(local):
    local.write("go.sh", "time python -c '1 / 0' 2>&1 | tee log\n")
    local.sweep("bash go.sh")
    assert "before a pipe: ZeroDivisionError" in local.said("submit", "s", status=1)


@pytest.mark.slow
def test_training_in_the_background_is_waited_for(lab):
    lines = ["python p.py slow &", "sleep 1; setsid nohup python p.py slow > log 2>&1 &", "python p.py slow crash &"]
    assert list(run(lab, lines).values()) == [("done", 0), ("done", 0), ("failed", 3)]
    assert lab.scores() == [20, 20]


@pytest.mark.slow
def test_a_background_crash_counts_when_a_busy_machine_notices_the_scripts_end_late(local):
    local.write("late.py", "import os, signal, sys, time; time.sleep(0.6); os.kill(int(sys.argv[1]), signal.SIGCONT)")
    burn = "for ((i = 0; i < 3000; i++)); do :; done"  # more CPU time than the training takes
    script = f"{burn}; kill -STOP $PPID; (python late.py $PPID &); python p.py slow crash &"
    assert run(local, [script]) == {script: ("failed", 3)}


@pytest.mark.slow
def test_background_work_is_found_while_it_still_forks(local):
    local.write("p.py", TRAIN)
    local.write("go.sh", "n=$1; if ((n)); then bash go.sh $((n - 1)) & else python p.py; fi\n")
    local.settings("max_parallel: 8\nseed_args: []")
    local.sweep("bash go.sh 10")
    local.cli("submit", "s", 40)
    assert local.scores() == [20] * 40


@pytest.mark.slow
def test_a_monitor_whose_first_poll_failed_does_not_fail_the_run(local):
    script = "(python -u absent.py; sleep 300) & python p.py slow"
    assert run(local, [script]) == {script: ("done", 0)}


@pytest.mark.slow
def test_an_idle_helper_is_stopped(local):
    helper = f"python -c 'import time; time.sleep(300)' & echo $! > {local.outside}/pid; python p.py"
    assert run(local, [helper]) == {helper: ("done", 0)}
    assert "stopping idle background processes: python" in local.log(0, "err")
    assert not alive((local.outside / "pid").read_text().strip())


@pytest.mark.slow
def test_work_that_starts_late_or_pauses_is_waited_for(local):
    pausing = "python -c \"import time; open('begun', 'w').write('x'); time.sleep(13); import p\" &"
    lines = ["(sleep 13; python p.py) &", pausing]
    assert run(local, lines) == dict.fromkeys(lines, ("done", 0)) and local.scores() == [20, 20]


@pytest.mark.slow
@pytest.mark.parametrize("helper", ["while True: sum(range(10**6)); time.sleep(0.1)", "time.sleep(7); exit(1)"])
def test_a_helper_that_outlives_its_program_neither_holds_nor_fails_the_run(local, helper):
    local.write("p.py", TRAIN)
    local.write("helper.py", f"import time\n{helper}")
    local.write("w.py", "import subprocess; subprocess.Popen(['python', 'helper.py']); import p")
    local.sweep("w.py")
    local.cli("submit", "s", timeout=120)
    assert local.scores() == [20]


@pytest.mark.slow
def test_a_busy_helper_that_survives_the_scripts_kill_does_not_hold_the_run(local):
    local.write("p.py", TRAIN)
    local.write("busy.py", "import time\nwhile True: sum(range(10**6)); time.sleep(0.1)")
    local.write("go.sh", "(python busy.py; true) & helper=$!; sleep 1; python p.py; kill $helper\n")
    local.sweep("bash go.sh")
    local.cli("submit", "s", timeout=120)
    assert local.scores() == [20]


@pytest.mark.slow
def test_training_that_a_launcher_starts_after_its_own_work_is_waited_for(local):
    local.write("long.py", TRAIN.replace('0.08 * ("slow" in sys.argv)', "1.7"))
    local.write("heavy.py", "sum(range(3 * 10**7)); import long")
    local.write("w.py", "import subprocess; open('config', 'w').write('a'); subprocess.Popen(['python', 'heavy.py'])")
    prepare = "python -c 'sum(range(3 * 10**7))' && echo a > config"
    lines = ["python w.py", f"{prepare}; nohup python long.py > log & pid=$!; sleep 2; echo started $pid"]
    assert run(local, lines) == dict.fromkeys(lines, ("done", 0)) and local.scores() == [20, 20]

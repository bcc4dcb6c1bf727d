"""A small project with a tuning search whose outcome is known."""

# Scores 10 * x on the seeds that choose, and 1 less on those that confirm. Each start is tallied.
PROGRAM = """
flag() { local name=$1; shift; while [[ $# -gt 0 && $1 != "$name" ]]; do shift; done; echo "${2:-}"; }
x=$(flag --x "$@") outside=OUTSIDE
echo "$HTSWEEP_RUN" >> "$outside/tally"
while [[ -e $outside/hold-$x-$HTSWEEP_SEED || -e $outside/hold-$HTSWEEP_SEED ]]; do sleep 0.1; done
[[ -e $outside/crash-$x ]] && exit 3
[[ -e $outside/ill-$x ]] && rm "$outside/ill-$x" && kill -ILL $$
mkdir -p results
score=$((10 * x + HTSWEEP_SEED % 2 - HTSWEEP_SEED / 1000))
printf 'step,return,loss\\n1,0,9\\n2,%s,%s\\n' "$score" "$x" > "results/$HTSWEEP_RUN.csv"
"""
SMALL_SEARCH = "tune: {seeds: [1, 2, 3], keep: [3, 2], confirm: 2}\nfollow_interval: 1\n"


def write_tuned_sweep(lab, xs=range(1, 6), tasks="a", settings=SMALL_SEARCH):
    lab.write("p.sh", PROGRAM.replace("OUTSIDE", str(lab.outside)))
    lab.sweep(*(f"bash p.sh --env {task} --x {x}" for task in tasks for x in xs))
    lab.settings(settings)
    return lab


def submitted_seeds(lab, name="s"):
    """Return the seeds that the manifests record for each x."""
    found = {}
    for batch in lab.batches(name):
        for _, index, seed in batch["runs"]:
            found.setdefault(int(batch["commands"][index]["argv"][-1]), []).append(seed)
    return found


EXPECTED_SEEDS = {1: [0], 2: [0], 3: [0, 1], 4: [0, 1, 2], 5: [0, 1, 2, 1000, 1001]}

# Project settings. All are optional, and an unknown key is an error. These are the most common ones.

seed_args: ["--seed", "{seed}", "--run-id", "{run}"]   # the example train.py names its folder after the run

# seed_args: ["--seed", "{seed}"]   # appended to each command; [] appends nothing
# outputs: ["!data/"]           # limits what is saved; by default everything that a run writes
# merge_as: "{param.env-id}/seed{seed}"   # each run's folder under merged/
# metric: eval/return           # what tables and plots show; `htsweep table NAME --metrics` lists them
# select_by: val/loss           # the metric used to choose configurations and epochs, if it differs
# labels:                       # names and order in every figure and table
#   algo: {ppo: PPO, sac: SAC}
#   return: Episode return
# colors: {PPO: "#d55e00"}
# exclude: [data/, "*.mp4"]     # kept out of the code snapshot, besides what .gitignore lists

# timeout: 12h                  # a run's time limit; partial results are kept
# retries: 1                    # retries a run whose program crashed
# checkpoint_every: 4h          # for programs that save their own checkpoints but never exit
# recovery:
#   max_memory: 32GB            # a run that outgrows its request restarts with twice as much, up to this

# host: ap                      # from a laptop: run commands on this login node, over ssh
# slurm: {account: lab, partition: gpu, time: 12h}   # with `backend: slurm`
# site: chtc                    # a profile in condor/; also ospool
# environment:
#   python: 3.12                # `htsweep env build` finds uv.lock, environment.yml, requirements.txt or pyproject.toml
#   extras: [atari]
#   container: docker://pytorch/pytorch:latest   # or your own, from `htsweep env image`
# setup: ["export MUJOCO_GL=egl"]
# inputs: [data/]               # transferred to jobs even if .gitignore lists it
# secrets: [WANDB_API_KEY]      # taken from your shell, and never recorded

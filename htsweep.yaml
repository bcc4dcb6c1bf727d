# Project settings. All are optional, and an unknown key is an error. These are the ones most often needed.

seed_args: ["--seed", "{seed}", "--run-id", "{run}"]   # the example train.py names its folder after the run

# seed_args: ["--seed", "{seed}"]   # appended to each command; [] appends nothing
# outputs: ["!data/"]           # all that a run writes is saved, unless this narrows it
# merge_as: "{param.env-id}/seed{seed}"   # each run's folder under merged/
# metric: eval/return           # what tables and plots show; `htsweep table NAME --metrics` lists them
# select_by: val/loss           # what chooses configurations and epochs, if that is another metric
# labels:                       # names and order in every figure and table
#   algo: {ppo: PPO, sac: SAC}
#   return: Episode return
# colors: {PPO: "#d55e00"}
# exclude: [data/, "*.mp4"]     # kept out of the code snapshot, besides what .gitignore lists

# timeout: 12h                  # ends a run, and keeps its partial results
# retries: 1                    # repeats a run whose program crashed
# checkpoint_every: 4h          # for programs that save by themselves but never exit
# recovery:
#   max_memory: 32GB            # a run that outgrows its request restarts with twice as much, up to this

# host: ap                      # from a laptop: commands run there, over ssh
# slurm: {account: lab, partition: gpu, time: 12h}   # with `backend: slurm`
# site: chtc                    # a profile in condor/; also ospool
# environment:
#   python: 3.12                # `htsweep env build` finds uv.lock, environment.yml, requirements.txt or pyproject.toml
#   extras: [atari]
#   container: docker://pytorch/pytorch:latest   # or your own, from `htsweep env image`
# setup: ["export MUJOCO_GL=egl"]
# inputs: [data/]               # sent to jobs even though .gitignore lists it
# secrets: [WANDB_API_KEY]      # taken from your shell, and never recorded

# CHTC's HTC system, based on its user guides of August 2026 and its access points' configuration.
# Limits and paths change; edit them here.
staging: $STAGING

# The first rule that fits a file says how jobs get it. With no url, it comes from the project's staging/ folder.
transfer:
  - up_to: 1GB
  - {up_to: 30GB, url: "osdf:///chtc{path}"}
  - {up_to: 100GB, url: "file://{path}", requirements: HasCHTCStaging == true}
results_url: "file://{path}"
results_requirements: HasCHTCStaging == true

own_python: true         # the machines have different Pythons, some of them old
gpu_submit: {+WantGPULab: true}
build_submit: {+IsBuildJob: true, rank: -OpSysMajorVer}
job_length_key: +GPUJobLength
job_lengths: {short: 12h, medium: 24h, long: 7d}
default_job_length: medium
max_gpus: {long: 4}
max_interactive_gpus: 1

max_jobs: 10000          # in one submission; the staff can allow more
max_runtime: 72h
max_staged_files: 1000

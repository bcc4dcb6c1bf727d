# CHTC's HTC system, by its user guides of August 2026. Limits and paths change; edit them here.
staging: $STAGING

# The first rule that fits a file says how jobs get it. With no url, it travels from the project's staging/ folder.
transfer:
  - up_to: 1GB
  - {up_to: 100GB, under: /staging/groups, url: "file://{path}", requirements: HasCHTCStaging == true}
  - {up_to: 30GB, url: "osdf:///chtc{path}"}
  - {up_to: 100GB, url: "file://{path}", requirements: HasCHTCStaging == true}
results_url: "file://{path}"
results_requirements: HasCHTCStaging == true

gpu_submit: {+WantGPULab: true}
build_submit: {+IsBuildJob: true}
job_length_key: +GPUJobLength
job_lengths: {short: 12h, medium: 24h, long: 7d}

max_jobs: 10000          # in one submission; the staff can allow more
max_runtime: 72h
max_staged_files: 1000

# The OSPool, used from its own access points. From a CHTC access point, use chtc-ospool.yaml.
# Limits and paths change; edit them here.
staging: /ospool/{host}/data/{user}
transfer:
  - {only: container, up_to: 10GB, url: "osdf://{path}"}
  - up_to: 1GB
  - {up_to: 10GB, url: "osdf://{path}"}
results_url: "osdf://{path}"

own_python: true
build_submit: {rank: -OpSysMajorVer}
job_length_key: +JobDurationCategory
job_lengths: {Medium: 20h, Long: 40h}
default_job_length: Medium
cpu_jobs_have_lengths: true

max_transfer: 10GB
wants_container: true
wants_sif: true

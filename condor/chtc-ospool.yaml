# CHTC, the campus pools and the OSPool. Machines outside CHTC cannot read /staging, so large files use OSDF.
staging: $STAGING
transfer:
  - up_to: 1GB
  - {up_to: 20GB, url: "osdf:///chtc{path}"}
results_url: "osdf:///chtc{path}"

submit: {want_campus_pools: true, want_ospool: true}
own_python: true         # the machines have different Pythons, some of them old
gpu_submit: {+WantGPULab: true}
build_submit: {+IsBuildJob: true, rank: -OpSysMajorVer, want_campus_pools: false, want_ospool: false}
job_length_key: +GPUJobLength
job_lengths: {short: 12h, medium: 24h, long: 7d}
default_job_length: medium
max_gpus: {long: 4}
max_interactive_gpus: 1

max_jobs: 10000
max_runtime: 10h         # longer runs must checkpoint within this time
max_transfer: 20GB
max_staged_files: 1000
wants_container: true

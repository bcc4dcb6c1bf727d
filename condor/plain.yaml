# The site profile of an ordinary pool: jobs get every file from the project's staging/ folder, with no limits.
# For your own site, copy chtc.yaml to condor/NAME.yaml and put `site: NAME` in htsweep.yaml.
staging: $STAGING
transfer:
  - {}
results_url: "file://{path}"

# The site profile of an ordinary pool: every file travels from the project's staging/ folder, and nothing is limited.
# For your own site, copy chtc.yaml to condor/NAME.yaml and put `site: NAME` in htsweep.yaml.
staging: $STAGING
transfer:
  - {}
results_url: "file://{path}"

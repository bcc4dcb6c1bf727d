"""Turn the files that a run wrote into named curves. The parsing that a job also needs is in `worker/metrics`."""

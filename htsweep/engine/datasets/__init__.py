"""Load the runs of sweeps, bundles and folders as a dataset for analysis."""

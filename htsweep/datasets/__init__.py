"""Turn the sweeps, bundles, folders and CSV files that the user names into a `Dataset` for analysis."""

"""Names that the command line needs before it has loaded anything else."""

BACKENDS = ("condor", "local", "osmo", "azure")  # each is a module of htsweep.backends, and may have a settings section
FAILURES = ("crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure")
UNFINISHED = ("running", "failed", "cancelled")  # the states whose curves can be asked for
KINDS = ("curves", "sensitivity", "profile", "aggregate", "efficiency", "improvement")  # of plot
CENTERS = ("mean", "median", "iqm")
BANDS = ("ci", "std", "none")
FORMATS = {"csv": "csv", "json": "json", "md": "markdown", "tex": "latex"}  # of a table, by a file's ending
ROLE = "seed-role"  # a parameter of a raced sweep's runs
CHOOSING, CONFIRMING, OTHER = "choosing", "confirming", "other"  # and its values

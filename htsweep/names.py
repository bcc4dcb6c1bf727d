"""Names that the command line needs before it has loaded anything else."""

BACKENDS = ("condor", "local", "osmo", "azure")  # each is a module of htsweep.backends, and may have a settings section
FAILURES = ("crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure")

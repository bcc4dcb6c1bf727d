"""Names that the command line needs before it has loaded anything else."""

# Each is a module of htsweep.backends, and may have a section in the settings and in a site profile.
BACKENDS = ("condor", "local", "slurm", "osmo", "azure")
SUBMITTERS = {"slurm": "sbatch"}  # the tools by which schedulers are known that are no default
FAILURES = ("crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure")
UNFINISHED = ("running", "failed", "cancelled")  # the states whose curves can be asked for
KINDS = ("curves", "sensitivity", "profile", "aggregate", "efficiency", "improvement")  # of plot
CENTERS = ("mean", "median", "iqm")
BANDS = ("ci", "std", "none")
FORMATS = {"csv": "csv", "json": "json", "md": "markdown", "tex": "latex"}  # of a table, by a file's ending
ROLE = "seed-role"  # a parameter of a raced sweep's runs
CHOOSING, CONFIRMING, OTHER = "choosing", "confirming", "other"  # and its values
HOST_VARIABLE = "HTSWEEP_HOST"  # outranks the `host` setting; --host sets it
PYTHON_VARIABLE = "HTSWEEP_PYTHON"  # for jobs that bring none, in place of the one that htsweep runs in
SENT_VARIABLE = "HTSWEEP_SENT"  # set on a host for a command whose code has just been sent
DOCKER = "docker://"
UNPUSHED = "unpushed://"  # before the id of an image that only this machine's docker or podman has
RECORDS = "records"  # in a sweep's folder
CACHE = "records/cache"  # in a sweep's folder
COPY_RECORDS = ".htsweep-host"  # the folder by which a project's copy on a host is known
HOSTS = "results/.hosts"  # and that in which the project itself keeps what it knows of hosts
WRITTEN = "results/.written"  # a line for each figure and table, which starts with its hash
CODE = "code"  # a parameter, where runs of different versions are put together
BUNDLE_ENDING = ".bundle.tar.gz"  # after the name of its sweep, unless the user names it

"""Constants that the command line needs before it imports anything else."""

# Each is a module of htsweep.backends, and may have a section in the settings and in a site profile.
BACKENDS = ("condor", "local", "slurm", "osmo", "azure")
SUBMITTERS = {"slurm": "sbatch"}  # the command that shows that a non-default scheduler is installed
FAILURES = ("crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure")
UNFINISHED = ("running", "failed", "cancelled")  # unfinished states whose curves users can request
KINDS = ("curves", "sensitivity", "profile", "aggregate", "efficiency", "improvement")
CENTERS = ("mean", "median", "iqm")
BANDS = ("ci", "std", "none")
FORMATS = {"csv": "csv", "json": "json", "md": "markdown", "tex": "latex"}  # by file extension
ROLE = "seed-role"  # a parameter of the runs of a tuned sweep
CHOOSING, CONFIRMING, OTHER = "choosing", "confirming", "other"  # the values of that parameter
HOST_VARIABLE = "HTSWEEP_HOST"  # overrides the `host` setting; --host sets it
PYTHON_VARIABLE = "HTSWEEP_PYTHON"  # the Python for jobs with no environment; by default htsweep's own
SENT_VARIABLE = "HTSWEEP_SENT"  # set on a host when the command has just uploaded the code
DOCKER = "docker://"
UNPUSHED = "unpushed://"  # precedes the id of an image that exists only in the local docker or podman
RECORDS = "records"  # in a sweep's folder
CACHE = "records/cache"  # in a sweep's folder
COPY_RECORDS = ".htsweep-host"  # marks a folder as a project's copy on a host
HOSTS = "results/.hosts"  # what the original project knows about its hosts
WRITTEN = "results/.written"  # a line for each figure and table, starting with the file's hash
CODE = "code"  # the parameter that separates runs of different versions in analysis
BUNDLE_ENDING = ".bundle.tar.gz"  # follows the sweep's name in a bundle's default file name

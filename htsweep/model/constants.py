"""Constants that the command line needs before it imports anything else."""

# The built-in backends. Each is a module of htsweep.backends. config/backend_names.py finds those of other packages.
BACKENDS = ("condor", "local", "slurm", "osmo", "azure")
SUBMIT_TOOLS = {"slurm": "sbatch"}  # the command that shows that a non-default scheduler is installed
FAILURE_KINDS = ("crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure")
UNFINISHED_STATES = ("running", "failed", "cancelled")  # unfinished states whose curves users can request
PLOT_KINDS = ("curves", "sensitivity", "profile", "aggregate", "efficiency", "improvement")
PLOT_CENTERS = ("mean", "median", "iqm")
PLOT_BANDS = ("ci", "std", "none")
TABLE_FORMATS = {"csv": "csv", "json": "json", "md": "markdown", "tex": "latex"}  # by file extension
SEED_ROLE = "seed-role"  # a parameter of the runs of a tuned sweep
ROLE_CHOOSING, ROLE_CONFIRMING, ROLE_OTHER = "choosing", "confirming", "other"  # the values of that parameter
HOST_VARIABLE = "HTSWEEP_HOST"  # overrides the `host` setting; --host sets it
PYTHON_VARIABLE = "HTSWEEP_PYTHON"  # the Python for jobs with no environment; by default htsweep's own
UPLOADED_VARIABLE = "HTSWEEP_SENT"  # set on a host when the command has just uploaded the code
DOCKER_PREFIX = "docker://"
UNPUSHED_PREFIX = "unpushed://"  # precedes the id of an image that exists only in the local docker or podman
RECORDS_FOLDER = "records"  # in a sweep's folder
CACHE_FOLDER = "records/cache"  # in a sweep's folder
HOST_COPY_FOLDER = ".htsweep-host"  # marks a folder as a project's copy on a host
HOSTS_FOLDER = "results/.hosts"  # what the original project knows about its hosts
GENERATED_FILES_LIST = "results/.written"  # a line for each figure and table, starting with the file's hash
VERSION_PARAMETER = "code"  # the parameter that separates runs of different versions in analysis
BUNDLE_SUFFIX = ".bundle.tar.gz"  # follows the sweep's name in a bundle's default file name

"""The worker: the code that runs inside a job, on every backend.

It is shipped as a zip and needs only Python 3.7's standard library. It writes into an outbox, a folder with the layout
of results/NAME/, which the backend copies into that folder. Modules that few jobs need are imported where they are
used, to keep a job's start quick.
"""

import sys

JOB_FORMAT = 9  # A worker reads only job files of its own format, so a new batch always gets the current one.
OUTCOME_FORMAT = 1
EXIT_CHECKPOINT = 85
EXIT_NOT_READY = 75  # from the check that says whether a waiting batch can be submitted
EXIT_TRY_ELSEWHERE = 213  # this machine cannot run the job, but another might
EXIT_GIVE_UP = 214  # a timeout or a failed setup, which a retry would not fix
EXIT_RESTART = 215  # the job must leave its machine; the next start continues where this one stopped
EXIT_OUT_OF_MEMORY = 216  # the kernel killed one of the run's processes, and left the job alive
MACHINE_SIGNALS = ("SIGILL", "SIGBUS")
MACHINE_ERROR_EXITS = {128 + 4, 128 + 7, EXIT_TRY_ELSEWHERE}  # the exit statuses of these signals on Linux
UNFINISHED_EXITS = (EXIT_RESTART, EXIT_OUT_OF_MEMORY)  # the current run is left for the job's next start
# If a program exits with one of these, the job exits with 1. Python 2.7 must be able to read this file.
RESERVED_EXITS = MACHINE_ERROR_EXITS.union([EXIT_GIVE_UP], UNFINISHED_EXITS)
RUN_STARTED_PREFIX = "htsweep-began-run-"  # in a packed job's event log, before the run's number
OUTBOX, CANCELLED_FILE = "out", "cancelled.json"  # in the sandbox
# WORK_DIR is the project's folder in the sandbox. The run may also write above it, so that ../models/ is an output.
RUN_ROOT, WORK_DIR = "run", "run/parent/work"
TIME_LIMIT_FILE = "time-is-up"  # a file that appears in the sandbox shortly before the scheduler's time limit
GROUP_FOLDER = "sources"  # in the sandbox; it holds the files of a fan-in's runs
RESUME_ARGS = "{resume_args}"  # a placeholder in a command
CHECKPOINT_PATTERNS = ("*.zip", "*.pt", "*.pth", "*.ckpt", "*.safetensors")  # for the setting `checkpoint`
LEFTOVER_DETAIL = "which came with the project"  # ends the `detail` of a run that continued from a leftover file
PROGRESS_FILE = "digest.txt"  # in the sandbox, for condor_tail
MAX_REPORT_BYTES = 16 * 1024
PLATFORM_FILE = "htsweep-platform.json"  # in a built environment; describes the machine that built it

# Here the check costs a job's start nothing, and comes before any module that an old Python cannot read.
if sys.version_info < (3, 7):  # noqa: UP036
    from .old_python import restart_worker

    restart_worker()

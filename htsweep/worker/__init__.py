"""What runs inside a job, on every backend. It is shipped as a zip and needs only Python 3.7's standard library.

It writes into an outbox that is laid out like results/NAME/, and that the backend lays over that folder.
"""

JOB_FORMAT = 8  # of job files. A worker reads only its own, so a new batch always gets today's worker.
OUTCOME_FORMAT = 1
EXIT_CHECKPOINT = 85
EXIT_NOT_YET = 75  # of the check whether a waiting batch can be sent
EXIT_TRY_ELSEWHERE = 213  # this machine cannot run the job, but another might
EXIT_GIVE_UP = 214  # a timeout or a failed set-up, which a repeat would not mend
EXIT_LATER = 215  # the job must leave its machine, and another start will go on from where it is
EXIT_OUT_OF_MEMORY = 216  # the kernel killed one of the run's processes, and left the job alive
MACHINE_SIGNALS = ("SIGILL", "SIGBUS")
MACHINE_FAULTS = {128 + 4, 128 + 7, EXIT_TRY_ELSEWHERE}  # those signals on Linux, as exit statuses
UNFINISHED_EXITS = (EXIT_LATER, EXIT_OUT_OF_MEMORY)  # the run under way is left to another start
RESERVED_EXITS = {EXIT_GIVE_UP, *MACHINE_FAULTS, *UNFINISHED_EXITS}  # a program's exit with one of these becomes 1
RUN_BEGAN = "htsweep-began-run-"  # in a packed job's event log, before the run's number
OUTBOX, CANCELLED = "out", "cancelled.json"  # in the sandbox
# The project's folder in the sandbox. The folders above it are the run's too, so that ../models/ is an output.
RUN_TOP, WORK = "run", "run/parent/work"
TIME_IS_UP = "time-is-up"  # a file that appears in the sandbox shortly before the scheduler's time limit
RESUME_ARGS = "{resume_args}"  # in a command
DEFAULT_PATTERNS = ("*.zip", "*.pt", "*.pth", "*.ckpt", "*.safetensors")  # of the setting `checkpoint`
LEFTOVER = "which came with the project"  # ends the detail of a run that continued from such a file
PEEK_FILE = "digest.txt"  # in the sandbox, for condor_tail
MAX_DIGEST = 16 * 1024  # bytes
PLATFORM_FILE = "htsweep-platform.json"  # in a built environment: where it was built

"""What runs inside a job, on every backend. It is shipped as a zip and needs only Python 3.7's standard library.

It writes into an outbox that is laid out like results/NAME/, and that the backend lays over that folder.
"""

JOB_FORMAT = 4  # of job files. A worker reads only its own, so a new batch always gets today's worker.
OUTCOME_FORMAT = 1
EXIT_CHECKPOINT = 85
EXIT_NOT_YET = 75  # of the check whether a waiting batch can be sent
EXIT_TRY_ELSEWHERE = 213  # this machine cannot run the job, but another might
EXIT_GIVE_UP = 214  # a timeout or a failed set-up, which a repeat would not mend
MACHINE_SIGNALS = ("SIGILL", "SIGBUS")
MACHINE_FAULTS = {128 + 4, 128 + 7, EXIT_TRY_ELSEWHERE}  # those signals on Linux, as exit statuses
RESERVED_EXITS = {EXIT_GIVE_UP, *MACHINE_FAULTS}  # a job whose program exits with one of these exits with 1
RUN_BEGAN = "htsweep-began-run-"  # in a packed job's event log, before the run's number
OUTBOX, CANCELLED = "out", "cancelled.json"  # in the sandbox
RESUME_ARGS = "{resume_args}"  # in a command
PEEK_FILE = "digest.txt"  # in the sandbox, for condor_tail
MAX_DIGEST = 16 * 1024  # bytes
PLATFORM_FILE = "htsweep-platform.json"  # in a built environment: where it was built

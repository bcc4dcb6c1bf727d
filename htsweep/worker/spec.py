"""What a worker is told, and what it answers: the job file and the outcome. Both sides take their types from here.

A job file is lines of text: the Python to prefer (for job.sh), a `Header`, then each job's list of `RunSpec`s.
A change to the job file needs a new `JOB_FORMAT`. The worker imports this module only for its type checks.
"""

from typing import Literal, Optional, TypedDict, Union

Failure = Literal["crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure"]

# A step's `kind` is the name of its module in steps/.


class NodesSpec(TypedDict):
    kind: Literal["nodes"]
    count: int
    key: str  # by which the nodes know each other
    spawn: bool  # whether node 0 starts the others, where no scheduler does


class UnpackSpec(TypedDict):
    kind: Literal["unpack"]


class SetupSpec(TypedDict):
    kind: Literal["setup"]
    lines: list[str]


class LeftoversSpec(TypedDict):
    kind: Literal["leftovers"]
    names: list[str]  # the files of the snapshot that a trial by hand may have left


class PickSpec(TypedDict):
    kind: Literal["pick"]
    input: str  # the name of the input that holds the checkpoint
    origin: str  # the run that it came from, for messages
    patterns: list[str]


class Address(TypedDict):
    host_variable: str  # the scheduler gives the host's name in this variable
    port: int


class ServiceSpec(TypedDict):
    kind: Literal["service"]
    name: str
    argv: list[str]
    ready: str
    ready_timeout: float
    elsewhere: Optional[Address]  # if the scheduler runs it on a machine of its own


class ServeSpec(TypedDict):
    kind: Literal["serve"]
    name: str
    address: Address


class FollowUpSpec(TypedDict):
    kind: Literal["follow_up"]
    commands: dict[str, list[str]]
    patterns: list[str]


class ResumeSpec(TypedDict):
    kind: Literal["resume"]
    tarball: str  # of the files to start with, if any
    arguments: list[str]  # for the command, whenever it goes on from files of its own
    patterns: list[str]


class MetricSpec(TypedDict):
    """The `metric` setting."""

    name: str
    file: str
    step: str
    pattern: str


class LiveSpec(TypedDict):
    kind: Literal["live"]
    interval: float  # between two looks at the run's files
    spacing: float  # between two digests
    metric: MetricSpec


StepSpec = Union[
    NodesSpec,
    UnpackSpec,
    SetupSpec,
    LeftoversSpec,
    LiveSpec,
    PickSpec,
    ResumeSpec,
    ServiceSpec,
    ServeSpec,
    FollowUpSpec,
]
Route = Literal["", "disk", "chirp"]  # by which a running job reaches the sweep's folder


class LargeResults(TypedDict):
    """Tarballs above a size go to the site's staging area."""

    above: float
    folder: str
    prefix: str


class Header(TypedDict):
    """What holds for all runs of a job file. Sizes are bytes, and times are seconds."""

    format: int
    first_job: int
    batch: int
    stamp: str
    user: str
    files: list[tuple[str, str]]  # each staged file's role and name
    links: list[str]  # the names of inputs that the scheduler fetched
    imports: list[str]
    python: str  # htsweep's own, if no environment is staged
    environment_bytes: int
    env: dict[str, str]
    secret_variables: list[str]  # those that the scheduler sets
    steps: list[StepSpec]  # they come before each run's own
    outputs: Optional[list[str]]
    max_outputs: int  # 0 for no limit, as for max_log
    max_log: int
    metric_file: str
    private: bool  # whether only the user may read what the job writes
    large: Optional[LargeResults]
    grace: float
    grace_if_stopped: float  # once the worker itself has been told to stop
    route: Route
    job_timeout: float  # 0 for none
    retries: int
    scheduler_retries: bool
    checkpoint_every: float
    max_checkpoints: int
    scheduler_checkpoints: bool
    signals_all: bool  # whether the scheduler's SIGTERM, after a SIGCONT, goes to the program too
    own_cgroup: bool  # whether a kill for memory in the job's cgroup, if it has one, is this job's


class RunSpec(TypedDict):
    run: int
    seed: int
    argv: list[str]
    cpus: int
    gpus: int
    timeout: float
    inputs: dict[str, str]  # other runs' tarballs, each unpacked into a folder of its name
    files: list[str]  # staged inputs that not every run is given
    links: list[str]  # and those that the scheduler fetched
    values: dict[str, str]  # for placeholders and HTSWEEP_ variables
    steps: list[StepSpec]


class _StepEnd(TypedDict):
    name: str
    state: Literal["done", "failed", "skipped"]
    reason: str


class StepRecord(_StepEnd, total=False):
    seconds: float


Left = tuple[str, int, int, str]  # of what was not saved: a name, its bytes, its files, and why
OutputGroup = tuple[str, str, int, int, int]  # a pattern, its first file, its bytes, its files, and their checksum


class _Always(TypedDict):
    format: int
    run: int
    exit_code: Optional[int]
    failure: Optional[Failure]
    detail: str
    tries: int
    checkpoints: int
    started: float
    ended: float
    seconds: float
    memory_gb: float
    disk_gb: float
    tarball_bytes: int
    machine: str


class Outcome(_Always, total=False):
    """How an attempt ended. Earlier workers' outcomes are read as they are, so a new key must be optional."""

    stamp: str
    signal: Optional[str]
    stored_at: str
    unpacked_bytes: int
    unbegun: bool  # it ended before its command, and its tarball holds nothing to go on from
    step: float  # the last of its main metric, if it ran for long enough to be watched
    steps: list[StepRecord]
    log_bytes: int
    largest: list[OutputGroup]
    outside_results: list[str]  # patterns for files that may be metrics, of a run that wrote to results/ too
    left: list[Left]
    lost: dict[str, float]  # format 3 only: of the files that were too large, the last of each kind, and its time
    read: str  # its `ReadRecord`, encoded; absent if they are not known
    external: str  # the checksum of its `external_packages`, and their folders, joined as in PATH


class Packages(TypedDict, total=False):
    """What was installed when a run's command first started."""

    external: str  # as in `Outcome`
    external_packages: dict[str, str]  # those that lie outside the job, and so can change after a submission
    packages: dict[str, str]  # all the others


class FullOutcome(Outcome, Packages, total=False):
    """An outcome with the keys that are seldom needed, and that are not loaded for every run."""

    cpu_model: str
    gpu_model: str


class ReadRecord(TypedDict):
    """What a run has read of its snapshot."""

    files: list[str]  # a name that ends in a slash stands for all that is in that folder
    listed: list[tuple[str, str]]  # a folder, and the ending of the names in it that count


class Whereabouts(TypedDict):
    """In a tarball, as the comment on its first member: what it takes to go on from its files."""

    places: dict[str, str]  # the path in the sandbox of each that was not in results/
    stretches: int
    begun: dict[str, int]
    killed: bool  # whether the program was ended by a signal, perhaps in the middle of a row
    installed: Packages  # absent before job format 8


class Latest(TypedDict):
    """Of a run's main metric."""

    metric: str
    axis: str
    step: float
    value: Optional[float]  # None for NaN
    rate: float  # steps a second, or 0 while that is not known
    broken: str  # a metric that has turned NaN, if one has


class Summary(TypedDict):
    """The first line of a digest, which is all that `status` reads."""

    run: int
    began: float
    moved: float  # when any metric last got a new point
    longest: float  # of the waits for one
    latest: Optional[Latest]


class LiveCurve(TypedDict):
    file: str
    column: str
    axis: str
    steps: list[float]
    values: list[Optional[float]]
    estimated: bool  # whether its steps are


class Details(TypedDict):
    """The second line."""

    curves: list[LiveCurve]  # the main one first
    logs: dict[str, str]  # the end of out and of err

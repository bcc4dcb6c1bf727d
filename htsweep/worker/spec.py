"""The types of the job file, the outcome and the progress report, shared by the worker and the rest of htsweep.

A job file is lines of text: the preferred Python (for job.sh), a `JobHeader`, then each job's list of `RunSpec`s.
A change to the job file needs a new `JOB_FORMAT`. The worker imports this module only for type checking, since
Python 3.7 cannot load it.
"""

from typing import Literal, Optional, TypedDict, Union

Failure = Literal["crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure"]

# attempt.py chooses the class of a step by its `kind`.


class NodesSpec(TypedDict):
    kind: Literal["nodes"]
    count: int
    key: str  # the nodes recognise each other by this key
    spawn: bool  # whether node 0 starts the others, where no scheduler does


class UnpackSpec(TypedDict):
    kind: Literal["unpack"]


class SetupSpec(TypedDict):
    kind: Literal["setup"]
    lines: list[str]


class LeftoversSpec(TypedDict):
    kind: Literal["leftovers"]
    names: list[str]  # files of the snapshot that a manual test run may have left


class FindCheckpointSpec(TypedDict):
    kind: Literal["pick"]
    input: str  # the name of the input that holds the checkpoint
    origin: str  # the run that wrote the checkpoint, for messages
    patterns: list[str]


class ServiceAddress(TypedDict):
    host_variable: str  # the scheduler gives the host's name in this variable
    port: int


class ServiceSpec(TypedDict):
    kind: Literal["service"]
    name: str
    argv: list[str]
    ready: str
    ready_timeout: float
    elsewhere: Optional[ServiceAddress]  # set if the scheduler runs the service on another machine


class ServeSpec(TypedDict):
    kind: Literal["serve"]
    name: str
    address: ServiceAddress


class FollowUpSpec(TypedDict):
    kind: Literal["follow_up"]
    commands: dict[str, list[str]]
    patterns: list[str]


class ResumeSpec(TypedDict):
    kind: Literal["resume"]
    tarball: str  # holds the files to start with; may be empty
    arguments: list[str]  # added to the command whenever the run resumes from its own files
    patterns: list[str]


class MetricSpec(TypedDict):
    """The `metric` setting."""

    name: str
    file: str
    step: str
    pattern: str


class ProgressReportSpec(TypedDict):
    kind: Literal["live"]
    interval: float  # seconds between two polls of the run's files
    spacing: float  # seconds between two progress reports
    metric: MetricSpec


StepSpec = Union[
    NodesSpec,
    UnpackSpec,
    SetupSpec,
    LeftoversSpec,
    ProgressReportSpec,
    FindCheckpointSpec,
    ResumeSpec,
    ServiceSpec,
    ServeSpec,
    FollowUpSpec,
]
ReportRoute = Literal["", "disk", "chirp"]  # how a running job reaches the sweep's folder


class LargeResults(TypedDict):
    """Tarballs above a size go to the site's staging area."""

    above: float
    folder: str
    prefix: str


class ConfigTemplates(TypedDict):
    """The config file that each run gets a copy of."""

    path: str
    pieces: dict[str, list[str]]  # by the keys that a run sets, joined by line breaks; every second piece is a key


class JobHeader(TypedDict):
    """The settings shared by all runs of a job file. Sizes are in bytes, and times in seconds."""

    format: int
    first_job: int
    batch: int
    stamp: str
    user: str
    files: list[tuple[str, str]]  # each staged file's role and name
    links: list[str]  # the names of inputs that the scheduler fetched
    imports: list[str]
    python: str  # the Python that runs htsweep, if no environment is staged
    environment_bytes: int
    env: dict[str, str]  # $NAME in a value is expanded
    config: Optional[ConfigTemplates]
    secret_variables: list[str]  # the secrets that the scheduler sets as variables
    steps: list[StepSpec]  # these come before each run's own steps
    outputs: Optional[list[str]]
    max_outputs: int  # 0 for no limit, as for max_log
    max_log: int
    metric_file: str
    private: bool  # whether only the user may read what the job writes
    large: Optional[LargeResults]
    grace: float
    grace_if_stopped: float  # replaces `grace` once the worker itself has been told to stop
    route: ReportRoute
    job_timeout: float  # 0 for none
    retries: int
    scheduler_retries: bool
    checkpoint_every: float
    max_checkpoints: int
    scheduler_checkpoints: bool
    signals_all: bool  # whether the scheduler's SIGTERM, after a SIGCONT, goes to the program too
    own_cgroup: bool  # whether an out-of-memory kill in the job's cgroup can only be one of this job's processes


class GroupMember(TypedDict):
    """One of the runs whose files a fan-in gets. Its program finds these in index.json."""

    folder: str
    sweep: str
    run: int
    seed: Optional[int]
    params: dict[str, object]


class _OptionalRunKeys(TypedDict, total=False):
    env: dict[str, str]  # the variables that have placeholders, filled in
    setup: list[str]  # all the setup lines, if any has a placeholder
    config: dict[str, str]  # the values to write into the config file, by key
    group: list[tuple[str, GroupMember]]  # for a fan-in: each run's tarball and description


class RunSpec(_OptionalRunKeys):
    """One run in a job file."""

    run: int
    seed: Optional[int]
    argv: list[str]
    cpus: int
    gpus: int
    timeout: float
    inputs: dict[str, str]  # other runs' tarballs, each unpacked into a folder of its name
    files: list[str]  # staged inputs that not every run is given
    links: list[str]  # inputs of this run alone that the scheduler fetched
    values: dict[str, str]  # for placeholders and HTSWEEP_ variables
    steps: list[StepSpec]


class _RequiredStepKeys(TypedDict):
    name: str
    state: Literal["done", "failed", "skipped"]
    reason: str


class StepRecord(_RequiredStepKeys, total=False):
    """How one follow-up command ended."""

    seconds: float


UnsavedFiles = tuple[str, int, int, str]  # name, bytes, number of files, and the reason why they were not saved
OutputGroup = tuple[str, str, int, int, int]  # pattern, first file, bytes, number of files, checksum


class _RequiredOutcomeKeys(TypedDict):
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


class Outcome(_RequiredOutcomeKeys, total=False):
    """How an attempt ended. Earlier workers' outcomes are read as they are, so a new key must be optional."""

    stamp: str
    signal: Optional[str]
    stored_at: str
    unpacked_bytes: int
    unbegun: bool  # the attempt ended before its command started, so its tarball holds nothing to resume from
    step: float  # the last step of the main metric, if the run lasted long enough to be polled
    steps: list[StepRecord]
    log_bytes: int
    largest: list[OutputGroup]
    outside_results: list[str]  # patterns for possible metric files elsewhere, if the run also wrote to results/
    left: list[UnsavedFiles]
    lost: dict[str, float]  # format 3 only: the last file of each kind that was too large to save, with its time
    read: str  # the encoded `ReadRecord`; absent if the reads are not known
    external: str  # the checksum of `external_packages`, then their folders, joined as in PATH


class InstalledPackages(TypedDict, total=False):
    """The packages that were installed when a run's command first started."""

    external: str  # as in `Outcome`
    external_packages: dict[str, str]  # packages outside the job, which can change after a submission
    packages: dict[str, str]  # all the others


class FullOutcome(Outcome, InstalledPackages, total=False):
    """An outcome with the keys that are seldom needed, and that are not loaded for every run."""

    cpu_model: str
    gpu_model: str


class ReadRecord(TypedDict):
    """The parts of the code snapshot that a run has read."""

    files: list[str]  # a name that ends in a slash stands for everything in that folder
    listed: list[tuple[str, str]]  # a folder that was listed, and the extension of the names that count


class TarballNote(TypedDict):
    """The facts needed to resume from a tarball, stored as the comment on its first member."""

    places: dict[str, str]  # the sandbox path of each file that was not in results/
    stretches: int  # the number of checkpoints
    begun: dict[str, int]  # the segment in which each metric file first had content
    killed: bool  # whether the program was ended by a signal, perhaps in the middle of a row
    installed: InstalledPackages  # absent before job format 8


class LatestPoint(TypedDict):
    """The latest point of a run's main metric."""

    metric: str
    axis: str
    step: float
    value: Optional[float]  # None for NaN
    rate: float  # steps a second, or 0 while that is not known
    broken: str  # a metric that has turned NaN, if one has


class ProgressSummary(TypedDict):
    """The first line of a progress report, and the only one that `status` reads."""

    run: int
    began: float
    moved: float  # when any metric last got a new point
    longest: float  # the longest wait for a new point
    latest: Optional[LatestPoint]


class ProgressCurve(TypedDict):
    file: str
    column: str
    axis: str
    steps: list[float]
    values: list[Optional[float]]
    estimated: bool  # whether the steps are estimates


class ProgressDetails(TypedDict):
    """The second line of a progress report."""

    curves: list[ProgressCurve]  # the main one first
    logs: dict[str, str]  # the ends of the `out` and `err` logs

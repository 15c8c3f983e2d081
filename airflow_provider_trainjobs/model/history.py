"""What happened to a job during one try of a task. It is kept in XCom and shown in the UI."""

from enum import StrEnum

from msgspec import Struct, field

from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.record import FORMAT

MAX_SERIES = 16  # Of those that a script prints.
MAX_NAME_CHARACTERS = 64


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    TRAINING = "training"
    RESTARTING = "restarting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNREADABLE = "unreadable"  # This release cannot read the job's record.


class NodeHistory(Struct, array_like=True):
    """When the node entered each phase: queued, pulling, at the gate, training, ended."""

    rank: int
    role: str
    pod: str
    host: str
    gpus: int
    queued_at: float
    pulling_at: float | None = None
    at_gate_at: float | None = None
    training_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None

    def gpu_seconds(self, now: float) -> tuple[float, float]:
        """Spent training, and held before that."""
        end = self.ended_at or now
        began = min(self.training_at or end, end)
        return self.gpus * (end - began), self.gpus * max(0, began - (self.pulling_at or began))


class Steps(Struct):
    """The first and the furthest step that an attempt reported."""

    first: float
    first_at: float
    last: float
    last_at: float
    stride: float = 0  # From its first report to its second.


class AttemptHistory(Struct):
    number: int
    nodes: list[NodeHistory] = []
    ended_at: float | None = None
    diagnosis: Diagnosis | None = None
    created_at: float | None = None
    placed_at: float | None = None  # When its first pod got a machine.
    steps: Steps | None = None
    earlier_rounds: list[Steps] = []  # torchrun starts an elastic job's script again within one attempt.

    @property
    def failed(self) -> bool:
        return self.diagnosis is not None and self.diagnosis.kind is not Kind.SKIP_EXIT


class Accounting(Struct):
    seconds: dict[State, float] = {}
    restarts: dict[str, int] = {}  # by cause
    # Of attempts that have ended.
    gpu_seconds_training: float = 0
    gpu_seconds_waiting: float = 0
    hardware_errors: dict[str, int] = {}  # by machine


class Goodput(Struct):
    """In seconds, for which the job held its machines or was about to take them again."""

    useful: float = 0
    starting: float = 0
    silent: float = 0  # Before a stall's verdict.
    restarting: float = 0
    repeated: float = 0

    @property
    def lost(self) -> float:
        return self.starting + self.silent + self.restarting + self.repeated

    @property
    def share(self) -> float:
        return self.useful / (self.useful + self.lost) if self.lost else 1


class Pace(Struct):
    """How often the followed nodes print."""

    printed_at: float = 0
    gaps: list[float] = []  # The latest, in seconds.
    longest_gap: float = 0
    steps_stopped_at: float = 0  # When a node last said that an optimizer step was overdue.
    unanswered_since: float = 0  # When a node first left a request for stacks unanswered.


class Series(Struct):
    """A reported number. Only every `stride`th report is kept, and the last."""

    points: list[tuple[float, float]] = []  # step, value
    last: tuple[float, float] | None = None
    stride: int = 1
    reports: int = 0
    not_finite_since: float | None = None  # the step from which every report was NaN or infinite
    was_not_finite: bool = False
    from_library: bool = False  # The Python hook took it from Trainer or Lightning, and the script did not print it.


class Progress(Struct):
    step: float
    total_steps: float | None
    at: float
    # Where this attempt began, for the pace.
    first_step: float
    first_at: float
    counted: bool = False  # the job names no steps, so its reports are counted

    @property
    def seconds_remaining(self) -> float | None:
        if not self.total_steps or self.step <= self.first_step:
            return None
        return max(0, self.total_steps - self.step) * (self.at - self.first_at) / (self.step - self.first_step)


class History(Struct, kw_only=True):
    format: int = FORMAT
    job: str
    state: State | None = None
    detail: str = ""
    updated_at: float = 0  # the accounting is complete up to here
    queued_until: float = 0
    is_elastic: bool = False
    attempts: list[AttemptHistory] = []
    accounting: Accounting
    metrics: dict[str, Series] = {}
    progress: Progress | None = None  # By what the script printed.
    library_progress: Progress | None = None  # By Trainer or Lightning, whose steps the script may not count by.
    mentioned: list[str] = []  # What the task log has been told about numbers that could not be read.
    diagnosis: Diagnosis | None = None
    pace: Pace = field(default_factory=Pace)
    notice: Diagnosis | None = None  # Where the ranks of a silent job are. It is no verdict.
    log_cursors: dict[str, str] = {}  # pod uid to the timestamp of its last line that was passed on

    @property
    def leading_progress(self) -> Progress | None:
        """The script's stands only if it has a total or no rival, since it may count epochs or mere lines."""
        has_total = self.progress and self.progress.total_steps
        return self.progress if has_total else self.library_progress or self.progress

    @property
    def last_metrics(self) -> dict[str, float]:
        """A number that ended as NaN is left out: JSON cannot hold it, and its last good value would mislead."""
        finite = {name: series.last for name, series in self.metrics.items() if series.not_finite_since is None}
        return {name: last[1] for name, last in finite.items() if last}

    @property
    def not_finite_since(self) -> dict[str, float]:
        steps = {name: series.not_finite_since for name, series in self.metrics.items()}
        return {name: step for name, step in steps.items() if step is not None}

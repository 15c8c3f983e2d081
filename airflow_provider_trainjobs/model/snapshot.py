"""What a backend saw of one job at one moment. Times are seconds since the epoch."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.model.record import Ending, Record, Seen, ranks_in

# The reasons of Cluster Autoscaler's and Karpenter's events about a pod.
SCALE_UP_REASONS = ("TriggeredScaleUp", "Nominated")
NO_SCALE_UP_REASON = "NotTriggerScaleUp"


class Exit(Struct, frozen=True):
    container: str
    code: int
    reason: str = ""
    message: str = ""
    at: float = 0


class PodView(Struct, frozen=True, kw_only=True):
    name: str
    uid: str
    job: str
    attempt: int
    rank: int
    created_at: float
    host: str = ""
    ip: str = ""
    memory_limit: str = ""
    grace_period: float = 0
    scheduled_at: float | None = None
    unschedulable: str = ""
    waiting_reason: str = ""
    waiting_message: str = ""
    at_gate_since: float | None = None
    running_since: float | None = None  # of the training container
    past_gate: bool = False
    ready_at: float | None = None
    exit: Exit | None = None  # of the training container, or of an init container that failed
    emptied: bool = False  # Its containers have ended. The kubelet takes another second to call it finished.
    finished: bool = False  # nothing in the pod runs any more
    completed: bool = False  # It was seen to have succeeded before anyone asked it to stop.
    failure: str = ""  # the pod's own, when the node ended or refused it
    disruption: str = ""
    unreachable: bool = False
    deleted_at: float | None = None  # when deletion was asked for
    gone: bool = False
    peers_digest: str = ""

    @property
    def live(self) -> bool:
        return not (self.finished or self.gone)

    def after(self, earlier: PodView | None) -> PodView:
        """With what an earlier view showed and Kubernetes may take back: a probe's result, or a deletion's time."""
        if earlier is None:
            return self
        return replace(
            self,
            past_gate=earlier.past_gate or self.past_gate,
            ready_at=earlier.ready_at or self.ready_at,
            completed=earlier.completed or self.completed,
            deleted_at=earlier.deleted_at or self.deleted_at,
        )


class JobView(Struct, frozen=True, kw_only=True):
    """One batch/v1 Job. An attempt has one, or one for each role."""

    name: str
    uid: str
    version: str
    job: str
    attempt: int
    first_rank: int
    created_at: float
    started_at: float | None = None
    suspended: bool = False
    resuming: bool = False  # no longer suspended, but the controller has yet to act on that
    deleting: bool = False
    halted: bool = False
    completed_indexes: str = ""
    failure: str = ""
    kueue_queue: str = ""
    runs_elsewhere: bool = False  # MultiKueue would copy it to another cluster.
    waiting: bool = False
    record: Record | None = None
    try_number: int = 0
    deadline: float | None = None
    restarts: int = 0
    held_until: float | None = None
    ending: Ending | None = None
    previous_ending: Ending | None = None
    seen: Seen = Seen()
    kept: bool = False
    notice: str = ""
    avoided: tuple[str, ...] = ()
    reserved_until: float = 0  # It is restarting, and jobs that were waiting leave its room alone.
    unreadable: str = ""  # Why this release cannot read the Job's annotations.

    @property
    def takes_turns(self) -> bool:
        """Whether no queue or gang scheduler looks after it."""
        return not (self.kueue_queue or (self.record and self.record.gang_scheduled))

    @property
    def pods_since(self) -> float:
        """Resuming resets the start time, and pods from before it were removed by the suspension."""
        return math.inf if self.resuming else self.started_at or 0


class EventView(Struct, frozen=True):
    uid: str
    about: str  # the object's uid
    reason: str
    message: str
    first_at: float
    at: float
    about_name: str = ""


class QuotaView(Struct, frozen=True):
    uid: str
    name: str
    hard: dict[str, str]
    used: dict[str, str]


class Line:
    """The namespace's jobs that wait for room, oldest first."""

    def __init__(self, jobs: Iterable[JobView] = (), scale_ups: Mapping[str, float] | None = None) -> None:
        """`scale_ups` says by a job's name when an autoscaler last reported that it adds a machine for it."""
        in_line = [job for job in jobs if job.waiting and not job.deleting]
        self.reserved_until = max((job.reserved_until for job in in_line), default=0)
        waiting = [(job.record, job.job) for job in in_line if job.record and not job.ending]
        self._by_shape: dict[str | None, list[tuple[float, str]]] = {}
        for at, name, shape in sorted((record.submitted_at, name, record.shape) for record, name in waiting):
            for key in (shape, None):
                self._by_shape.setdefault(key, []).append((at, name))
        self.scaled_up_at = {
            shape: max((scale_ups or {}).get(name, -math.inf) for _, name in each)
            for shape, each in self._by_shape.items()
        }

    def ahead_of(self, submitted_at: float, job: str, shape: str | None = None) -> int:
        return bisect_left(self._by_shape.get(shape, []), (submitted_at, job))


class Surroundings(Struct, frozen=True):
    """What matters only to a job that is slow to start."""

    line: Line
    quotas: Sequence[QuotaView] = ()
    events: Sequence[EventView] = ()


class Snapshot(Struct, frozen=True):
    jobs: Sequence[JobView] = ()
    pods: Sequence[PodView] = ()
    surroundings: Surroundings | None = None

    @property
    def leaders(self) -> list[JobView]:
        """The owning Job of each attempt, oldest first."""
        return sorted((job for job in self.jobs if job.record and not job.deleting), key=lambda job: job.attempt)

    @property
    def unreadable(self) -> Trouble | None:
        for job in (job for job in self.jobs if job.unreadable):
            summary = f"Training job {job.job} was left untouched, because its record {job.unreadable}."
            remedy = "upgrade this provider, or remove the job with `trainjobs delete`."
            return Trouble(Kind.UNREADABLE, summary, remedy=remedy)
        return None

    def by_job(self) -> dict[str, Snapshot]:
        groups: dict[str, tuple[list[JobView], list[PodView]]] = {}
        for job in self.jobs:
            groups.setdefault(job.job, ([], []))[0].append(job)
        for pod in self.pods:
            groups.setdefault(pod.job, ([], []))[1].append(pod)
        return {name: Snapshot(*group) for name, group in groups.items()}

    def latest_attempt(self) -> Attempt | None:
        leaders = self.leaders
        if not leaders or not (record := leaders[-1].record):
            return None
        leader = leaders[-1]
        jobs = [job for job in self.jobs if job.attempt == leader.attempt]

        def is_current(pod: PodView) -> bool:
            return (pod.deleted_at is None and not pod.gone) or pod.created_at >= _job_of(pod.rank, jobs).pods_since

        def with_gate(pod: PodView) -> PodView:
            was_seen = pod.rank in passed and pod.created_at <= leader.seen.pods_until
            return replace(pod, past_gate=True) if was_seen and not pod.past_gate else pod

        passed = ranks_in(leader.seen.past_gate)
        mine = sorted((pod for pod in self.pods if pod.attempt == leader.attempt), key=lambda pod: pod.created_at)
        pods = [with_gate(pod) for pod in mine if is_current(pod)]
        stragglers = sum(pod.live for pod in mine) > sum(pod.live for pod in pods)
        return Attempt(leader, record, jobs, sorted(pods, key=lambda pod: pod.rank), stragglers)


class Attempt(Struct, frozen=True):
    leader: JobView
    record: Record
    jobs: list[JobView]
    pods: list[PodView]
    has_stragglers: bool = False  # pods from before a suspension, still ending

    @property
    def suspended(self) -> bool:
        return any(job.suspended for job in self.jobs)

    def job_of(self, rank: int) -> JobView:
        return _job_of(rank, self.jobs)

    @property
    def members(self) -> dict[int, PodView]:
        """The newest pod of each rank."""
        return {pod.rank: pod for pod in self.pods}

    @property
    def scheduler_has_answered(self) -> bool:
        """Every rank has a pod, which was either placed or turned down."""
        answered = (pod for pod in self.members.values() if pod.scheduled_at or pod.unschedulable)
        return sum(pod.deleted_at is None for pod in answered) == self.record.nodes


def _job_of(rank: int, jobs: Sequence[JobView]) -> JobView:
    return max(jobs, key=lambda job: (job.first_rank <= rank, job.first_rank))

"""What a job's first Job object says about it, so that any process can take the job over."""

from msgspec import Struct

from airflow_provider_trainjobs.model.diagnosis import Diagnosis
from airflow_provider_trainjobs.model.identity import PREFIX, Owner

FORMAT = 1
RESERVED_SECONDS = 60  # For a restarted job's pods to be placed, while jobs that were waiting stand back.
MAX_RESULT_BYTES = 64 * 1024
FINISHED_TTL_SECONDS = 7 * 24 * 3600
HALTED_DEADLINE_SECONDS = 1  # A deadline that has always passed makes Kubernetes stop a Job's pods.
GATE_CONTAINER = "trainjob-gate"
RESUMED_KEY = "resumed"  # in the ConfigMap, once the same host names have had other pods
KUEUE_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

# Annotations of the Job.
RECORD = PREFIX + "record"
TRY_NUMBER = PREFIX + "try"
DEADLINE = PREFIX + "deadline"
RESTARTS = PREFIX + "restarts"
HELD_UNTIL = PREFIX + "held-until"
ENDING = PREFIX + "ending"
PREVIOUS_ENDING = PREFIX + "previous-ending"
SEEN = PREFIX + "seen"
KEPT = PREFIX + "kept"
NOTICE = PREFIX + "notice"
AVOIDED = PREFIX + "avoided"
RESERVED_UNTIL = PREFIX + "reserved-until"
# Annotations of its pods.
LEADER = PREFIX + "leader"
PEERS = PREFIX + "peers"
PEER_PODS = PREFIX + "pods"
PATIENCE = PREFIX + "patience"  # Each new value starts the gate's time afresh.
PEERS_DIGEST = PREFIX + "peers-digest"
STACKS_REQUEST = PREFIX + "stacks"


class RoleRecord(Struct, frozen=True, omit_defaults=True):
    name: str
    count: int
    helper: bool = False
    gpus: int = 0
    slots: int = 0
    wrapped: bool = False  # the entry script runs its command
    may_miss_stops: bool = False  # The user's preStop hook leaves no room for the entry script's.


class Record(Struct, frozen=True, kw_only=True):
    """Written once, when the job is submitted."""

    format: int = FORMAT
    owner: Owner
    submitted_at: float
    detached: bool  # it outlives the task that submitted it
    roles: tuple[RoleRecord, ...]
    objects: tuple[tuple[str, str, str], ...]  # apiVersion, kind and name of all that this Job owns
    needs: dict[str, str]  # by the names that a ResourceQuota uses
    shape: str  # equal for jobs that compete for the same room
    min_nodes: int | None
    gang_scheduled: bool
    exec_access: bool
    startup_timeout: float
    placement_timeout: float
    stall_timeout: float | None
    keep_failed_for: float
    max_restarts: int
    fatal_exit_codes: tuple[int, ...]
    restart_exit_codes: tuple[int, ...]
    skip_exit_codes: tuple[int, ...]
    log_ranks: str
    secret_sources: dict[str, dict[str, str]]  # by variable: where in Airflow its value came from
    # The pods of an elastic job say which round they ran. Otherwise Kubernetes ends the job with node 0.
    reports_rounds: bool = False
    answers_requests: bool = False  # Its entry script answers a request for stacks, if only with none.
    grace_period: float = 0
    hardware_patterns: dict[str, str] = {}
    metric_patterns: dict[str, str] = {}
    installs: bool = False  # Its nodes install requirements before they pass the gate.

    @property
    def nodes(self) -> int:
        return sum(role.count for role in self.roles)

    @property
    def role_by_rank(self) -> list[RoleRecord]:
        return [role for role in self.roles for _ in range(role.count)]

    @property
    def deciding_ranks(self) -> list[int]:
        if self.min_nodes and not self.reports_rounds:
            return [0]
        return [rank for rank, role in enumerate(self.role_by_rank) if not role.helper]


class Ending(Struct, frozen=True):
    """Written when an attempt is stopped, so that a later watcher reaches the same verdict."""

    diagnosis: Diagnosis
    restarts: int | None = None  # set if another attempt follows: how many restarts that one has used
    step: float | None = None  # The furthest that the attempt reported.
    avoided: tuple[str, ...] = ()  # The machines that later attempts keep off.


class Seen(Struct, frozen=True, omit_defaults=True):
    """What watchers have seen of an attempt, and the cluster may stop showing. Ranks are spans such as "0-3,7"."""

    pods_until: float = 0  # A pod that was created after this replaces the one that was seen.
    past_gate: str = ""
    finished: str = ""
    succeeded: bool = False
    queued_until: float = 0  # It waited until then for room, or for a watcher to complete its objects.


class Claim(Struct, frozen=True):
    """What a try writes on the job that it takes over."""

    try_number: int
    deadline: float | None = None


def ranks_in(spans: str) -> set[int]:
    bounds = (span.partition("-") for span in spans.split(",") if span)
    return {rank for first, _, last in bounds for rank in range(int(first), int(last or first) + 1)}


def spans_of(ranks: set[int]) -> str:
    firsts = sorted(rank for rank in ranks if rank - 1 not in ranks)
    lasts = sorted(rank for rank in ranks if rank + 1 not in ranks)
    return ",".join(f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True))


def is_handed_on(kind: str, name: str, attempt: str) -> bool:
    """Whether an object of that attempt serves the whole job, as its Secret and the parts of its workdir do."""
    return kind == "Secret" or (kind == "ConfigMap" and name != attempt)


def secret_key(variable: str) -> str:
    """Where the job's Secret holds that variable's value."""
    return f"env-{variable}"

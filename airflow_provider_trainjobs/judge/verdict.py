"""What state a job is in, given a snapshot and the time."""

from msgspec import Struct

from airflow_provider_trainjobs.judge import room, startup
from airflow_provider_trainjobs.judge.endings import completed_ranks, is_interrupted, is_own_failure, succeeded
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, Snapshot

LOST = Diagnosis(
    Kind.LOST,
    "its Job was deleted from the cluster, so its result is unknown.",
    remedy="find out who deletes Jobs in this namespace, then run the task again.",
)
PAST_DEADLINE = Diagnosis(
    Kind.DEADLINE,
    "it ran past the task's execution_timeout.",
    remedy="raise execution_timeout, or checkpoint under $TRAINJOB_RUN_KEY so that a retry goes on from there.",
)


class Verdict(Struct, frozen=True):
    state: State
    detail: str = ""
    # A failure has none until `blame` has seen the logs, unless the snapshot alone explains it.
    diagnosis: Diagnosis | None = None
    recheck_at: float | None = None  # when time alone could change the verdict
    crowded: bool = False  # pods wait for room, and no queue or gang scheduler looks after them


def judge(snapshot: Snapshot, now: float, queued_until: float = 0) -> Verdict:
    attempt = snapshot.latest_attempt()
    if attempt is None:
        return Verdict(State.FAILED, diagnosis=LOST)
    leader = attempt.leader
    if leader.ending:
        state = State.FAILED if leader.ending.restarts is None else State.RESTARTING
        return Verdict(state, leader.ending.diagnosis.summary, leader.ending.diagnosis)
    done = completed_ranks(attempt) | {pod.rank for pod in attempt.pods if succeeded(pod)}
    if done.issuperset(attempt.record.deciding_ranks):
        return Verdict(State.SUCCEEDED)
    if any(job.failure == "DeadlineExceeded" for job in attempt.jobs):
        return Verdict(State.FAILED, diagnosis=PAST_DEADLINE)
    if _is_broken(attempt, done):
        return Verdict(State.FAILED)
    if leader.deadline and now >= leader.deadline:
        return Verdict(State.FAILED, diagnosis=PAST_DEADLINE)
    if refusal := room.refusal(attempt, snapshot.surroundings):
        return Verdict(State.FAILED, diagnosis=refusal)
    if attempt.suspended:
        return Verdict(State.QUEUED, startup.why_suspended(attempt, snapshot.surroundings), recheck_at=leader.deadline)
    through = done | {rank for rank, pod in attempt.members.items() if pod.past_gate and not is_interrupted(pod)}
    nodes = attempt.record.nodes
    if 0 in through and len(through) >= (attempt.record.min_nodes or nodes):
        of = f" of {nodes}" if len(through) < nodes else ""
        return Verdict(State.TRAINING, f"{len(through)}{of} node{'s' * (nodes > 1)}", recheck_at=leader.deadline)
    wait = startup.assess(attempt, through, snapshot.surroundings, now, queued_until)
    return Verdict(
        State.FAILED if wait.diagnosis else State.QUEUED if wait.for_room else State.STARTING,
        wait.detail,
        wait.diagnosis,
        min(filter(None, (wait.recheck_at, leader.deadline)), default=None),
        crowded=wait.for_room and not (attempt.record.gang_scheduled or leader.kueue_queue),
    )


def _is_broken(attempt: Attempt, done: set[int]) -> bool:
    if any(job.failure or job.deleting for job in attempt.jobs):
        return True
    if attempt.suspended:
        # Kubernetes would resume without the ranks that have finished, and the rest would wait for them.
        return bool(done)
    replaceable = bool(attempt.record.min_nodes)
    return any(
        is_own_failure(pod) or (is_interrupted(pod) and pod.rank not in done and not (replaceable and pod.rank))
        for pod in attempt.pods
    )

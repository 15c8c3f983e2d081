"""What state a job is in, given a snapshot and the time."""

from msgspec import Struct

from airflow_provider_trainjobs.judge import hardware, queueing, startup, success
from airflow_provider_trainjobs.judge.endings import is_failed_spare, is_interrupted, is_own_failure
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, Snapshot, Surroundings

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
    awaits_nodes: bool = False  # Some have yet to start, and the watcher itself limits how long the others wait.


def judge(snapshot: Snapshot, now: float, queued_until: float = 0) -> Verdict:
    if trouble := snapshot.unreadable:
        return Verdict(State.UNREADABLE, trouble.line)
    attempt = snapshot.latest_attempt()
    if attempt is None:
        return Verdict(State.FAILED, diagnosis=LOST)
    leader = attempt.leader
    if leader.ending:
        state = State.FAILED if leader.ending.restarts is None else State.RESTARTING
        return Verdict(state, leader.ending.diagnosis.summary, leader.ending.diagnosis)
    finished = success.finished_ranks(attempt)
    if success.has_succeeded(attempt, finished):
        return Verdict(State.SUCCEEDED)
    if any(job.failure == "DeadlineExceeded" and not job.halted for job in attempt.jobs):
        return Verdict(State.FAILED, diagnosis=PAST_DEADLINE)
    if _is_broken(attempt, finished):
        return Verdict(State.FAILED)
    if leader.deadline and now >= leader.deadline:
        return Verdict(State.FAILED, diagnosis=PAST_DEADLINE)
    if refusal := queueing.refusal(attempt, snapshot.surroundings):
        return Verdict(State.FAILED, diagnosis=refusal)
    if attempt.suspended:
        return Verdict(State.QUEUED, startup.why_suspended(attempt, snapshot.surroundings), recheck_at=leader.deadline)
    return _progress(attempt, finished, snapshot.surroundings, now, queued_until)


def _progress(
    attempt: Attempt, finished: set[int], around: Surroundings | None, now: float, queued_until: float
) -> Verdict:
    record, leader = attempt.record, attempt.leader
    taking_part = [pod for pod in attempt.members.values() if not (is_interrupted(pod) or is_failed_spare(pod))]
    through = finished | {pod.rank for pod in taking_part if pod.past_gate}
    running = through | {pod.rank for pod in taking_part if pod.running_since}
    needed = record.min_nodes or record.nodes
    if 0 in through and len(through) >= needed:
        of = f" of {record.nodes}" if len(through) < record.nodes else ""
        return Verdict(State.TRAINING, f"{len(through)}{of} node{'s' * (record.nodes > 1)}", recheck_at=leader.deadline)
    if 0 in running and len(running) >= needed:
        # A probe's result can flicker, so these nodes may well be training. One that is at the gate gives up by itself.
        detail = f"{startup.name_nodes(sorted(running - through))}: {startup.at_the_gate(record)}"
        return Verdict(State.STARTING, detail, recheck_at=leader.deadline)
    wait = hardware.with_a_limit(startup.assess(attempt, through, around, now, queued_until), attempt, around, now)
    return Verdict(
        State.FAILED if wait.diagnosis else State.QUEUED if wait.for_room else State.STARTING,
        wait.detail,
        wait.diagnosis,
        min(filter(None, (wait.recheck_at, leader.deadline)), default=None),
        crowded=wait.for_room and leader.takes_turns,
        awaits_nodes=leader.takes_turns or not wait.for_room,
    )


def _is_broken(attempt: Attempt, finished: set[int]) -> bool:
    if any(job.failure or job.deleting or job.halted for job in attempt.jobs) or success.cannot_succeed(attempt):
        return True
    if (split := success.was_split_by_suspension(attempt)) or attempt.suspended:
        return split
    missing = ({pod.rank for pod in attempt.pods if is_interrupted(pod)} - finished) | success.vanished_ranks(attempt)
    if attempt.record.min_nodes:  # It can do without any node but node 0, whose pod also says which others count.
        missing = {0} & (missing | (finished - attempt.members.keys()))
    return bool(missing) or any(map(is_own_failure, attempt.pods))

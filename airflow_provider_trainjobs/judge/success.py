"""Whether an attempt has succeeded. That takes evidence that each node which counts finished by itself."""

from msgspec.structs import replace

from airflow_provider_trainjobs.judge.endings import (
    ended_at,
    is_failed_spare,
    is_interrupted,
    is_own_failure,
    succeeded,
)
from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.record import Seen, ranks_in, spans_of
from airflow_provider_trainjobs.model.snapshot import Attempt, JobView, PodView

_LONG_WAIT_SECONDS = 10


def counted_ranks(attempt: Attempt) -> set[int]:
    """The Jobs' own count of pods that exited 0, which outlives the pods."""
    jobs = (job for job in attempt.jobs if not job.failure)
    return {job.first_rank + index for job in jobs for index in ranks_in(job.completed_indexes)}


def finished_ranks(attempt: Attempt) -> set[int]:
    seen = ranks_in(attempt.leader.seen.finished) | {pod.rank for pod in attempt.pods if succeeded(pod)}
    stopped = {rank for rank, pod in attempt.members.items() if pod.exit and is_interrupted(pod)}
    return seen | (counted_ranks(attempt) & _ranks_with_telling_exit_codes(attempt)) - stopped


def vanished_ranks(attempt: Attempt) -> set[int]:
    """Nodes that are known to have run, and whose pods have gone with no evidence of how they ended."""
    leader = attempt.leader
    ran = ranks_in(leader.seen.past_gate) if leader.seen.pods_until >= leader.pods_since else set()
    return (ran | counted_ranks(attempt)) - attempt.members.keys() - finished_ranks(attempt)


def was_split_by_suspension(attempt: Attempt) -> bool:
    """Kubernetes resumes a Job without the ranks that have finished, and the rest would wait for them."""
    if attempt.suspended:
        return bool(finished_ranks(attempt) or counted_ranks(attempt))
    exits = ((pod.rank, pod.exit.at) for pod in attempt.pods if pod.exit and succeeded(pod))
    return any(0 < at < attempt.job_of(rank).pods_since for rank, at in exits)


def has_succeeded(attempt: Attempt, finished: set[int]) -> bool:
    if attempt.leader.seen.succeeded:
        return True
    if not attempt.record.reports_rounds:
        # In an elastic job of release 0.1 only node 0 decides, but another's failure still counts.
        crashed = attempt.record.min_nodes and any(map(is_own_failure, attempt.pods))
        return finished.issuperset(attempt.record.deciding_ranks) and not crashed
    if not (leader := _finished_leader(attempt)):
        return False
    if last_round := _round_of(leader):
        finishers = {pod.rank for pod in attempt.pods if _round_of(pod) == last_round and succeeded(pod)}
        return len(finishers) >= int(last_round.rpartition("/")[2])
    started = _started_nodes(attempt, leader)
    enough = len(started) >= (attempt.record.min_nodes or 0)
    return enough and all(map(succeeded, started)) and not vanished_ranks(attempt)


def cannot_succeed(attempt: Attempt) -> bool:
    """Whether an elastic job that has not succeeded is left with too few nodes."""
    record = attempt.record
    if record.nodes - sum(map(is_failed_spare, attempt.members.values())) < (record.min_nodes or 0):
        return True
    if not (leader := _finished_leader(attempt)):
        return False
    if _round_of(leader):
        return not any(pod.running_since and pod.live and not is_interrupted(pod) for pod in attempt.pods)
    ended_badly = (is_failed_spare(pod) or is_interrupted(pod) for pod in _started_nodes(attempt, leader))
    return any(ended_badly) or bool(vanished_ranks(attempt))


def news_to_record(attempt: Attempt, queued_until: float = 0) -> Seen | None:
    """What this watcher sees and a later one might not. None if the Job's annotation says it all."""
    recorded, members = attempt.leader.seen, attempt.members.values()
    passed = [pod for pod in members if pod.past_gate]
    known = ranks_in(recorded.past_gate)
    new_pods = [pod for pod in passed if pod.live and (pod.rank not in known or pod.created_at > recorded.pods_until)]
    finished = {pod.rank for pod in members if succeeded(pod)} - _ranks_with_telling_exit_codes(attempt)
    waited_long = queued_until > max(recorded.queued_until, attempt.leader.created_at) + _LONG_WAIT_SECONDS
    if not (new_pods or waited_long) and finished <= ranks_in(recorded.finished):
        return None
    return replace(
        recorded,
        pods_until=max((pod.created_at for pod in passed), default=0),
        queued_until=max(queued_until, recorded.queued_until),
        past_gate=spans_of({pod.rank for pod in passed}),
        finished=spans_of(finished | ranks_in(recorded.finished)),
    )


def needs_recording(attempt: Attempt) -> bool:
    """Whether the Jobs alone would not prove this success to a later watcher."""
    return not _ranks_with_telling_exit_codes(attempt).issuperset(attempt.record.deciding_ranks)


def jobs_left_running(attempt: Attempt) -> list[JobView]:
    """After a success, Kubernetes stops neither an elastic job's spares nor helpers in Jobs of their own."""
    if attempt.record.reports_rounds:
        return attempt.jobs if len(finished_ranks(attempt)) < attempt.record.nodes else []
    roles = attempt.record.role_by_rank
    return [job for job in attempt.jobs if roles[job.first_rank].helper and not job.failure]


def _ranks_with_telling_exit_codes(attempt: Attempt) -> set[int]:
    """The entry script never exits 0 once it was told to stop. An image's entrypoint may, and so does a spare."""
    roles = () if attempt.record.reports_rounds else attempt.record.role_by_rank
    return {rank for rank, role in enumerate(roles) if role.wrapped and not role.may_miss_stops}


def _finished_leader(attempt: Attempt) -> PodView | None:
    leader = attempt.members.get(0)
    return leader if leader and attempt.record.reports_rounds and succeeded(leader) else None


def _round_of(pod: PodView) -> str:
    said = termination_of(pod)
    return said.round if said else ""


def _started_nodes(attempt: Attempt, leader: PodView) -> list[PodView]:
    """With no word of the rounds, every node that has started counts, unless it was taken away before node 0 ended."""

    def left_earlier(pod: PodView) -> bool:
        return is_interrupted(pod) and (pod.deleted_at or ended_at(pod)) < int(ended_at(leader))

    return [pod for pod in attempt.pods if pod.running_since and not left_earlier(pod)]

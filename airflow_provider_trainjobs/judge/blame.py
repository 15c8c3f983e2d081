"""Which node broke the attempt. The loudest and the earliest to exit are often bystanders."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from airflow_provider_trainjobs.judge import (
    explanation,
    hardware,
    log_analysis,
    mpi_reports,
    ray_reports,
    silence,
    success,
)
from airflow_provider_trainjobs.judge.endings import (
    ended_at,
    is_failed_spare,
    is_interrupted,
    is_lost,
    is_own_failure,
    ran_out_of_memory,
    trained_apart,
)
from airflow_provider_trainjobs.judge.log_analysis import LogAnalysis
from airflow_provider_trainjobs.judge.restarts import restarts_after
from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.snapshot import Attempt, JobView, PodView, Surroundings

# A kubelet looks at its containers once a second, and nothing tells that it has looked and found no exit.
_REPORT_SECONDS = 1.2
# For the Job controller to stop the pods, and for Kubernetes to notice a lost machine.
_SILENCE_SECONDS = 90
_UNREAD_SECONDS = 10  # For a failed pod's log to answer.
_FINAL_EXITS = (Kind.FATAL_EXIT, Kind.SKIP_EXIT)

Tails = Mapping[str, Sequence[str] | None]  # The last lines by pod uid, or None where the log does not answer.


class Blame(Struct, frozen=True):
    diagnosis: Diagnosis  # The best so far.
    patience_seconds: float = 0  # For how long after the break better evidence may still come.
    to_halt: Sequence[JobView] = ()  # A node that is asked to stop either answers or turns out to be lost.


def blame(attempt: Attempt, tails: Tails, around: Surroundings | None, now: float) -> Blame:
    logs = {
        pod.uid: log_analysis.read(tails.get(pod.uid) or (), attempt.record.hardware_patterns) for pod in attempt.pods
    }
    failed = _failed_pods(attempt)
    culprits = [pod for pod in failed if not logs[pod.uid].bystander]
    unread = {pod.uid: pod for pod in attempt.pods if tails.get(pod.uid, ()) is None}
    # A script may turn the loss of a peer into an error of its own.
    certain = [pod for pod in culprits if not logs[pod.uid].lost_a_peer and pod.uid not in unread]

    if alone := next(filter(trained_apart, failed), None):
        return Blame(explanation.not_one_group(alone, attempt))
    if not certain and success.was_split_by_suspension(attempt):
        return Blame(Diagnosis(Kind.CROWDED_OUT, "it was suspended after some of its nodes had finished."))
    if vanished := _vanished_first(attempt, failed):
        return Blame(explanation.disappearance(vanished))
    # After a failure the Job controller deletes the rest, so an interruption is the cause only if it came first.
    for pod in _interrupted_pods(attempt, failed, culprits, now):
        if _came_first(pod, failed, culprits, now):
            unexplained = pod.deleted_at is None and not pod.disruption
            return _awaiting(
                [pod] * unexplained, hardware.refusal(pod) or explanation.disruption(pod, now), attempt, now
            )
    if starved := sorted(filter(ran_out_of_memory, attempt.pods), key=ended_at):
        return Blame(explanation.failure(starved[0], attempt, logs, around))
    if by_ray := ray_reports.diagnosis(attempt, (log.memory_kill for log in logs.values())):
        # The pod of a node that Ray has lost may yet say that it was evicted, or ran out of memory.
        return _awaiting([pod for pod in attempt.pods if pod.rank == by_ray.rank], by_ray, attempt, now)
    least = _REPORT_SECONDS * any(pod.live and not pod.exit for pod in attempt.pods)
    if broken := _hardware_failure(attempt, logs, failed, certain):
        # A machine that is lost may leave its peers with errors of their devices.
        return _awaiting(unread.values(), broken, attempt, now, least)
    if certain:
        diagnosis = explanation.failure(certain[0], attempt, logs, around)
        if restarts_after(diagnosis, attempt, now) is not None and not any(
            logs[pod.uid].own_error for pod in attempt.pods if not pod.exit
        ):
            least = 0  # No log shows an earlier failure. If there was one, the next attempt meets it again.
        roles = attempt.record.role_by_rank
        # A worker of MPI reports a rank that ran out of memory only when it ends.
        workers = [pod for pod in attempt.pods if roles[pod.rank].helper and roles[pod.rank].slots]
        return _awaiting([certain[0], *unread.values(), *workers], diagnosis, attempt, now, least)

    # The culprit may be slow to exit, and get stopped with the rest.
    suspects = sorted(
        (pod for pod in attempt.pods if logs[pod.uid].own_error),
        key=lambda pod: (not is_own_failure(pod), ended_at(pod)),
    )
    unseen = _unseen_ranks(attempt)
    if failed and not (culprits or suspects or unseen) and any(log.timed_out for log in logs.values()):
        diagnosis = silence.timed_out(attempt, logs)
    elif failed and (suspects or not unseen):
        diagnosis = explanation.failure((suspects or culprits or failed)[0], attempt, logs, around)
    else:
        diagnosis = explanation.disappearance(unseen)
    return _awaiting(
        attempt.pods,
        diagnosis,
        attempt,
        now,
        _UNREAD_SECONDS * any(pod.uid in unread and not pod.gone for pod in failed),
    )


def _hardware_failure(
    attempt: Attempt, logs: Mapping[str, LogAnalysis], failed: list[PodView], certain: list[PodView]
) -> Diagnosis | None:
    """A node with a fault may be slow to exit. One that fails by itself may leave its peers with any error."""
    faulty = [pod for pod in (*failed, *attempt.pods) if logs[pod.uid].fault]
    if not (faulty and failed) or any(not (logs[pod.uid].fault or logs[pod.uid].device_error) for pod in certain):
        return None
    plain = explanation.failure(faulty[0], attempt, logs, None)
    is_scripts_own_code = 1 < (plain.exit_code or 0) < 128
    if not (fault := logs[faulty[0].uid].fault) or (plain.kind in _FINAL_EXITS and is_scripts_own_code):
        return None
    where = [_fault_locations(pod, logs[pod.uid], attempt) for pod in faulty]
    machines = sorted({pod.host for pods in where for pod in pods}) if all(where) else []
    return hardware.failure(next(iter(where[0]), faulty[0]), fault, machines, plain.last_lines)


def _fault_locations(pod: PodView, log: LogAnalysis, attempt: Attempt) -> list[PodView]:
    """An MPI launcher's log holds the output of ranks on all nodes."""
    if not (log.fault and pod.rank == 0 and any(role.helper and role.slots for role in attempt.record.roles)):
        return [pod]
    reports = [mpi_reports.read([line], ()) for line in log.fault.lines]
    named = [report.pod_in(attempt) for report in reports if report.rank is not None] or [log.mpi.pod_in(attempt)]
    return list(filter(None, named))


def _failed_pods(attempt: Attempt) -> list[PodView]:
    """The earliest first. A spare's failure matters only where nothing else explains the break."""
    failed = list(filter(is_own_failure, attempt.pods))
    if not failed and success.cannot_succeed(attempt):
        failed = list(filter(is_failed_spare, attempt.pods))
    return sorted(failed, key=ended_at)


def _vanished_first(attempt: Attempt, failed: list[PodView]) -> set[int]:
    """Kubernetes leaves a failed pod in place, so a Job that has failed without one has had a pod taken away."""
    if attempt.record.min_nodes:
        return set()
    if not failed:
        return success.vanished_ranks(attempt)
    jobs = {job.uid for job in attempt.jobs if job.failure == "BackoffLimitExceeded" and not job.halted}
    jobs -= {attempt.job_of(pod.rank).uid for pod in attempt.pods if is_own_failure(pod) or is_interrupted(pod)}
    return {rank for rank in _unseen_ranks(attempt) if attempt.job_of(rank).uid in jobs}


def _unseen_ranks(attempt: Attempt) -> set[int]:
    return set(range(attempt.record.nodes)) - attempt.members.keys() - success.finished_ranks(attempt)


def _interrupted_pods(attempt: Attempt, failed: list[PodView], culprits: list[PodView], now: float) -> list[PodView]:
    """The likeliest cause first. An elastic job may have outlived many nodes, which are then no cause."""
    given_up = failed or success.cannot_succeed(attempt) or any(job.failure for job in attempt.jobs)
    only_node_0 = attempt.record.min_nodes and (culprits or not given_up)
    pods = (pod for pod in attempt.pods if is_interrupted(pod) and not (only_node_0 and pod.rank))
    return sorted(pods, key=lambda pod: (not is_lost(pod, now), not pod.disruption, pod.deleted_at or 0))


def _came_first(pod: PodView, failed: list[PodView], culprits: list[PodView], now: float) -> bool:
    if not failed or is_lost(pod, now):  # A machine is lost long before Kubernetes notices.
        return True
    said = termination_of(pod)
    if said and said.stopped_at and said.stopped_at < ended_at(failed[0]):
        return True
    deleted_at = pod.deleted_at or 0
    if pod.disruption:  # It is marked at the latest when its deletion begins.
        return not culprits or deleted_at <= ended_at(culprits[0])
    # Deletion times are whole seconds. Within the same second, the others' last lines decide.
    first_failure = int(ended_at(failed[0]))
    return deleted_at < first_failure or (deleted_at == first_failure and not culprits)


def _awaiting(pods: Iterable[PodView], diagnosis: Diagnosis, attempt: Attempt, now: float, least: float = 0) -> Blame:
    """Gives those of the pods that have yet to say how they ended the time to do so."""
    if not (silent := [pod for pod in pods if _is_silent(pod, now)]):
        return Blame(diagnosis, least)
    # Kubernetes is about to fail the Job of a pod that has exited. Halting it now would delete that pod.
    exiting = any(pod.live and pod.exit and pod.deleted_at is None for pod in attempt.pods)
    to_halt = [] if exiting else [job for job in attempt.jobs if not (job.failure or job.halted)]
    return Blame(diagnosis, max(pod.grace_period for pod in silent) + _SILENCE_SECONDS, to_halt)


def _is_silent(pod: PodView, now: float) -> bool:
    """Why a pod was told to stop may show only with its final phase."""
    said = termination_of(pod)
    return pod.live and not is_lost(pod, now) and (not said or said.stopped_by == "signal")

"""How one pod ended: well, by its own fault, or from outside."""

from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.snapshot import PodView

# Past its grace period by this much, a pod's kubelet is not answering.
STUCK_SECONDS = 30


def succeeded(pod: PodView) -> bool:
    """Without the entry script's word, an exit code of 0 may be a checkpoint that was saved on SIGTERM."""
    if not (pod.exit and (said := termination_of(pod))) or said.stopped_by == "unknown":
        return pod.completed
    return pod.exit.code == 0 and said.stopped_by != "signal" and not said.spare_exit_code


def is_interrupted(pod: PodView) -> bool:
    """Something outside the pod stopped it, or is stopping it."""
    if (said := termination_of(pod)) and said.stopped_by != "unknown":
        # A machine that shuts down sends the signal well before the pod's status says why.
        return said.stopped_by == "signal" and not pod.failure
    if pod.completed or not (pod.disruption or pod.deleted_at is not None or pod.gone):
        return False
    if pod.exit is None:
        return bool(pod.disruption) or not pod.failure
    deleted_first = pod.deleted_at is not None and pod.deleted_at <= pod.exit.at
    return bool(pod.disruption) or deleted_first or pod.exit.code == 0


def is_own_failure(pod: PodView) -> bool:
    if not (pod.failure or (pod.exit and pod.exit.code)) or is_interrupted(pod):
        return False
    said = termination_of(pod)
    return not (said and said.stopped_by == "peer")


def is_failed_spare(pod: PodView) -> bool:
    said = termination_of(pod)
    return bool(said and said.spare_exit_code)


def overdue_at(pod: PodView) -> float | None:
    """When a pod that was asked to stop should long have gone."""
    return None if pod.deleted_at is None else pod.deleted_at + pod.grace_period * pod.live + STUCK_SECONDS


def is_lost(pod: PodView, now: float) -> bool:
    """Its machine does not answer."""
    due = overdue_at(pod)
    return pod.unreachable or (pod.live and due is not None and now >= due)


def ran_out_of_memory(pod: PodView) -> bool:
    """The container runtime says OOMKilled for any kill, also one that the command outlived."""
    if (said := termination_of(pod)) and (said.oom_kills or said.outlived_oom_kills):
        return bool(said.oom_kills)
    return bool(pod.exit and pod.exit.reason == "OOMKilled")


def trained_apart(pod: PodView) -> bool:
    said = termination_of(pod)
    return bool(said and said.gave_up == "group")


def ended_at(pod: PodView) -> float:
    said = termination_of(pod)
    return (said and said.ended_at) or (pod.exit and pod.exit.at) or pod.deleted_at or pod.created_at

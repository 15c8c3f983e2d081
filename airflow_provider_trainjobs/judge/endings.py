"""How one pod ended: well, by its own fault, or from outside."""

from airflow_provider_trainjobs.judge.notes import note_of
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView


def succeeded(pod: PodView) -> bool:
    return bool(pod.exit and pod.exit.code == 0 and not is_interrupted(pod))


def is_interrupted(pod: PodView) -> bool:
    """Something outside the pod stopped it, or is stopping it."""
    if not (pod.disruption or pod.deleted_at is not None or pod.gone):
        return False
    if note := note_of(pod):
        return note.stopped_by == "signal"
    if pod.exit is None:
        return bool(pod.disruption) or not pod.failure
    # Without the entry script's word, only an end that came before the deletion was the pod's own.
    return bool(pod.disruption) or (pod.deleted_at is not None and pod.deleted_at <= pod.exit.at)


def is_own_failure(pod: PodView) -> bool:
    if not (pod.failure or (pod.exit and pod.exit.code)) or is_interrupted(pod):
        return False
    note = note_of(pod)
    return not (note and note.stopped_by == "peer")


def ran_out_of_memory(pod: PodView) -> bool:
    note = note_of(pod)
    return bool(pod.exit and pod.exit.reason == "OOMKilled") or bool(note and note.oom_kills)


def ended_at(pod: PodView) -> float:
    note = note_of(pod)
    return (note and note.ended_at) or (pod.exit and pod.exit.at) or pod.deleted_at or pod.created_at


def completed_ranks(attempt: Attempt) -> set[int]:
    """The Jobs' own count, which outlives their pods."""
    ranks: set[int] = set()
    for job in (job for job in attempt.jobs if not job.failure):
        for span in filter(None, job.completed_indexes.split(",")):
            first, _, last = span.partition("-")
            ranks.update(range(job.first_rank + int(first), job.first_rank + int(last or first) + 1))
    # Kubernetes counts an evicted pod that exits 0 as complete.
    return ranks - {rank for rank, pod in attempt.members.items() if pod.exit and not succeeded(pod)}

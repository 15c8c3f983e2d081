"""Stopping a job's pods, and removing the job."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import msgspec

from airflow_provider_trainjobs.backends.base import Backend, Feed
from airflow_provider_trainjobs.concurrency import together
from airflow_provider_trainjobs.judge.endings import is_own_failure
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.merging import stacked
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView

# Past its grace period by this much, a pod's kubelet is not answering.
_STUCK_SECONDS = 30
_PHASE_SECONDS = 10
_MAX_CONFLICTS = 170  # ten minutes of them


async def halt(backend: Backend, attempt: Attempt, ending: Ending) -> None:
    """Records the verdict and has the cluster stop the pods. The Jobs stay, as evidence and as the next template."""
    # The deadline alone would let a Job that is resumed later run pods for a second. Kueue owns its Jobs' parallelism.
    limits = {"activeDeadlineSeconds": 1, **({} if attempt.leader.kueue_queue else {"parallelism": 0})}
    stop = {"metadata": {"labels": {identity.WAITING_LABEL: None}}, "spec": limits}
    verdict = {"metadata": {"annotations": {record.ENDING: msgspec.json.encode(ending).decode()}}}
    await backend.patch(attempt.leader, stacked(stop, verdict))
    await together(backend.patch(job, stop) for job in attempt.jobs if job.uid != attempt.leader.uid)


async def stop_helpers(backend: Backend, attempt: Attempt) -> None:
    """Those in Jobs of their own, which Kubernetes does not end with the deciding nodes."""
    roles = attempt.record.role_by_rank
    jobs = [job for job in attempt.jobs if len(attempt.jobs) > 1 and roles[job.first_rank].helper and not job.failure]
    await together(backend.patch(job, {"spec": {"activeDeadlineSeconds": 1}}) for job in jobs)


async def remove(backend: Backend, labels: Mapping[str, str], *, up_to_try: int | None = None) -> bool:
    """With `up_to_try`, as a task that ends: kept jobs stay, and so do a later try's, which gives False."""
    for conflicts in range(_MAX_CONFLICTS):
        await asyncio.sleep(min(5, 0.05 * conflicts))
        snapshot = await backend.find(labels, with_pods=False)
        later = {job.job for job in snapshot.leaders if up_to_try is not None and job.try_number > up_to_try}
        spared = later | {job.job for job in snapshot.leaders if up_to_try is not None and job.kept}
        doomed = [job for job in snapshot.jobs if job.job not in spared and not job.deleting]
        if all(await together(backend.delete(job, if_unchanged=up_to_try is not None) for job in doomed)):
            return not later
    raise Problem(Kind.UNREACHABLE, "The API server keeps answering a delete with a conflict.")


async def keep(backend: Backend, job: str) -> float:
    """Leaves a halted job for the time that it asked for, which is returned; the cluster then removes it."""
    attempt = (await backend.find({identity.JOB_LABEL: job}, with_pods=False)).latest_attempt()
    # A suspended Job never finishes, so it would never expire; and no process here outlives its job to expire it.
    if not attempt or not attempt.leader.ending or attempt.suspended or backend.site.local:
        return 0
    if seconds := attempt.record.keep_failed_for:
        patch = {"metadata": {"annotations": {record.KEPT: "true"}}, "spec": {"ttlSecondsAfterFinished": int(seconds)}}
        await backend.patch(attempt.leader, patch)
    return seconds


async def await_end(backend: Backend, job: str, say: Callable[[str], None], *, until_gone: bool = False) -> None:
    async with backend.watch(job) as feed:
        await await_pods(backend, feed, say, lambda pod: not pod.gone if until_gone else pod.live)


async def await_failed_pods(backend: Backend, feed: Feed) -> None:
    """A pod's phase follows its container's exit by a moment. Until then, halting would delete it with the rest."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PHASE_SECONDS):
            await await_pods(backend, feed, lambda _: None, lambda pod: pod.live and is_own_failure(pod))


async def await_pods(
    backend: Backend, feed: Feed, say: Callable[[str], None], matters: Callable[[PodView], bool]
) -> None:
    """Until no pod matters any more, other than those that their nodes cannot end."""
    began = backend.now()
    while True:
        snapshot = await feed.snapshot()
        if _last_due(snapshot.pods, matters, began) <= backend.now():
            snapshot = await feed.fresh_snapshot()
        if (due := _last_due(snapshot.pods, matters, began)) <= backend.now():
            break
        await feed.changed(due - backend.now())
    for pod in filter(matters, snapshot.pods):
        why = "a finalizer holds it" if pod.finished else f"node {pod.host} does not answer"
        say(f"Pod {pod.name} has not gone, because {why}. Going on without it.")


def _last_due(pods: Sequence[PodView], matters: Callable[[PodView], bool], began: float) -> float:
    return max(
        (
            (pod.deleted_at or began) + (pod.grace_period if pod.live else 0) + _STUCK_SECONDS
            for pod in pods
            if matters(pod) and not pod.unreachable
        ),
        default=0,
    )


async def delete(backend: Backend, job: str, say: Callable[[str], None], *, wait: bool) -> None:
    """Everything of the job, also what has lost its owner."""
    await remove(backend, {identity.JOB_LABEL: job})
    await backend.delete_orphans(job)
    if wait:
        await await_end(backend, job, say, until_gone=True)

"""Carries out the decisions of judge/cleanup.py, and waits for pods to end."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping

from airflow_provider_trainjobs.backends.base import Backend, Feed
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import Fate, Situation
from airflow_provider_trainjobs.judge.endings import STUCK_SECONDS, overdue_at
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.model.snapshot import PodView, Snapshot

_MAX_ROUNDS = 170  # ten minutes of conflicts

type OnEmptied = Callable[[list[PodView]], Awaitable[None]]


async def release(backend: Backend, labels: Mapping[str, str], situation: Situation) -> dict[str, Fate]:
    """Leaves, keeps or removes each job that has these labels. Returns what became of them, by name."""
    fates: dict[str, Fate] = {}
    # Until a look finds nothing to do: a Job may have changed since it was read, or a restart may have added one.
    for rounds in range(_MAX_ROUNDS):
        await asyncio.sleep(min(5, 0.05 * max(0, rounds - 1)))
        changes: list[Awaitable[bool]] = []
        for name, job in (await backend.find(labels, with_pods=False)).by_job().items():
            fate = cleanup.decide(situation, job, can_expire=not backend.site.local)
            attempt = job.latest_attempt()
            fates[name] = Fate.KEEP if attempt and attempt.leader.kept and fate is Fate.LEAVE else fate
            if fate is Fate.REMOVE:
                only_as_seen = not situation.deletion_ordered
                changes += [backend.delete(each, if_unchanged=only_as_seen) for each in job.jobs if not each.deleting]
            elif fate is Fate.KEEP and attempt:
                running = [backend.halt(each) for each in job.jobs if not each.halted]
                changes += running or [backend.keep(attempt.leader, attempt.record.keep_failed_for)]
        if not await together(changes):
            return fates
    raise Trouble(Kind.UNREACHABLE, "The API server keeps answering a delete with a conflict.")


async def delete(backend: Backend, job: str, say: Callable[[str], None], *, wait: bool) -> None:
    """Everything of the job, also what has lost its owner."""
    await release(backend, {identity.JOB_LABEL: job}, cleanup.DELETION_ORDERED)
    await backend.delete_orphans(job)
    if wait:
        await await_end(backend, job, say, until_gone=True)


async def await_end(backend: Backend, job: str, say: Callable[[str], None], *, until_gone: bool = False) -> None:
    async with backend.watch(job) as feed:
        await await_pods(backend, feed, say, lambda pod: not pod.gone if until_gone else pod.live)


async def await_pods(
    backend: Backend,
    feed: Feed,
    say: Callable[[str], None],
    matters: Callable[[PodView], bool],
    on_emptied: OnEmptied | None = None,
) -> None:
    """Until no pod matters any more, other than those that their nodes cannot end."""
    began = backend.now()
    reported: set[str] = set()

    def last_due(snapshot: Snapshot) -> float:
        # A pod that nobody has asked to stop yet may be training.
        awaited = (pod for pod in snapshot.pods if matters(pod) and not pod.unreachable)
        return max((overdue_at(pod) or (math.inf if pod.live else began + STUCK_SECONDS) for pod in awaited), default=0)

    while True:
        snapshot = await feed.snapshot()
        emptied = [pod for pod in snapshot.pods if pod.emptied and matters(pod) and pod.uid not in reported]
        if emptied and on_emptied:
            reported.update(pod.uid for pod in emptied)
            await on_emptied(emptied)
        if last_due(snapshot) <= backend.now():
            snapshot = await feed.fresh_snapshot()
        if (left := last_due(snapshot) - backend.now()) <= 0:
            break
        await feed.changed(min(left, STUCK_SECONDS))
    for pod in filter(matters, snapshot.pods):
        why = "a finalizer holds it" if pod.finished else f"node {pod.host} does not answer"
        say(f"Pod {pod.name} has not gone, because {why}. Going on without it.")

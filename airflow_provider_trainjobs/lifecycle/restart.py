"""Ends an attempt, and replaces it with the next.

Any number of watchers may do this at once, and a crash at any step leaves what the next one needs to go on.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from airflow_provider_trainjobs.backends.base import Backend, Feed
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import success
from airflow_provider_trainjobs.judge.endings import is_own_failure
from airflow_provider_trainjobs.lifecycle.remove import OnEmptied, await_pods
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import Attempt, JobView
from airflow_provider_trainjobs.render.next_attempt import next_attempt

_PHASE_SECONDS = 10


async def end_attempt(backend: Backend, feed: Feed, attempt: Attempt, ending: Ending | None) -> JobView:
    """Records how the attempt ended, where None is success, and stops what still runs.

    The first watcher's record stands. Returns the leader with that record, or with none if the Job has gone.
    """
    if ending and attempt.record.keep_failed_for:
        # A pod's phase follows its container's exit by a moment. Until then, halting would delete it with the rest.
        with suppress(TimeoutError):
            async with asyncio.timeout(_PHASE_SECONDS):
                await await_pods(backend, feed, lambda _: None, lambda pod: pod.live and is_own_failure(pod))
    leader = attempt.leader
    while not (leader.ending or leader.seen.succeeded):
        if ending and await backend.halt(leader, ending):
            leader = replace(leader, ending=ending, halted=True)
        elif not ending and await _record_success(backend, attempt, leader):
            leader = replace(leader, seen=replace(leader.seen, succeeded=True))
        else:
            found = await backend.find({identity.JOB_LABEL: leader.job}, with_pods=False)
            if not (same := [job for job in found.leaders if job.uid == leader.uid]):
                return leader
            [leader] = same
    jobs = [leader, *(job for job in attempt.jobs if job.uid != leader.uid)]
    unwanted = jobs if leader.ending else success.jobs_left_running(attempt)
    await together(backend.halt(job) for job in unwanted if not job.halted)
    return leader


async def start_next_attempt(
    backend: Backend, feed: Feed, old: JobView, say: Callable[[str], None], on_emptied: OnEmptied
) -> None:
    """The old Job stays, as the sign that this may be unfinished. Delete it afterwards."""
    if (objects := await backend.objects(old)) and old.ending and old.ending.restarts is not None:
        await await_pods(backend, feed, say, lambda pod: pod.live and pod.attempt <= old.attempt, on_emptied)
        await backend.create(next_attempt(objects, old, old.ending, backend.now()), replacing=old)
    elif [leader.uid for leader in (await feed.fresh_snapshot()).leaders] == [old.uid]:
        raise Problem(Kind.LOST, "it cannot be restarted, because some of its objects were deleted from the cluster.")


async def _record_success(backend: Backend, attempt: Attempt, leader: JobView) -> bool:
    if not success.needs_recording(attempt):
        return True
    return await backend.record_seen(leader, replace(leader.seen, succeeded=True))

"""Replaces a halted attempt with the next. A crash at any step leaves what the next watcher needs to go on."""

from collections.abc import Callable

from airflow_provider_trainjobs.backends.base import Backend, Feed
from airflow_provider_trainjobs.lifecycle.remove import await_pods
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.snapshot import JobView
from airflow_provider_trainjobs.render.successor import successor


async def restart(backend: Backend, feed: Feed, old: JobView, say: Callable[[str], None]) -> None:
    await await_pods(backend, feed, say, lambda pod: pod.live and pod.attempt <= old.attempt)
    objects = await backend.objects(old)
    if objects is not None and old.ending and old.ending.restarts is not None:
        # This also moves the Secret to its new owner, which must come before the old one goes.
        await backend.create(successor(objects, old, old.ending.restarts, backend.now()))
    elif not any(leader.attempt > old.attempt for leader in (await feed.fresh_snapshot()).leaders):
        raise Problem(Kind.LOST, "it cannot be restarted, because some of its objects were deleted from the cluster.")
    await backend.delete(old)

"""One set of watches on a namespace, shared by every job that is followed in this event loop."""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.backends.kubernetes import resources
from airflow_provider_trainjobs.backends.kubernetes.api import Api
from airflow_provider_trainjobs.backends.kubernetes.informer import Informer
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind
from airflow_provider_trainjobs.model.snapshot import (
    SCALE_UP_REASONS,
    EventView,
    JobView,
    Line,
    PodView,
    Snapshot,
    Surroundings,
)

_WAKE_BATCH = 25
_SLOW_LIST_SECONDS = 10


class Hub:
    def __init__(self, api: Api, namespace: str, labels: Mapping[str, str]) -> None:
        self._api, self._namespace = api, namespace
        self.feeds: dict[str, set[HubFeed]] = defaultdict(set)
        self.jobs: dict[str, dict[str, JobView]] = {}
        self.pods: dict[str, dict[str, PodView]] = {}
        self.events: dict[str, dict[str, EventView]] = {}
        self.main = [
            self._inform(resources.JOB, resources.selector(labels), views.job_view, self._on_job),
            self._inform(resources.POD, resources.selector(labels), views.pod_view, self._on_pod),
        ]
        self.optional: dict[str, Informer[Any]] = {}
        self._line: Line | None = None
        self._scale_ups: dict[str, EventView] = {}
        self._job_by_uid: dict[str, str] = {}
        self._to_wake: dict[HubFeed, None] = {}
        self._waker: asyncio.Task[None] | None = None

    def stop(self) -> None:
        for informer in (*self.main, *self.optional.values()):
            informer.stop()

    def surroundings(self, uids: list[str]) -> Surroundings | None:
        """Starts three more watches on first use: most jobs start without them."""
        self.optional = self.optional or {
            "line": self._inform(resources.JOB, identity.WAITING_LABEL, views.job_view, self._on_room),
            "quotas": self._inform(resources.QUOTA, "", views.quota_view, self._on_room),
            "events": self._inform(resources.EVENT, "", views.event_view, self._on_event),
        }
        if not all(informer.synced or informer.refusal for informer in self.optional.values()):
            return None
        self._line = self._line or Line(self.optional["line"].items.values(), self._scaled_up_at())
        events = [event for uid in uids for event in self.events.get(uid, {}).values()]
        return Surroundings(self._line, list(self.optional["quotas"].items.values()), events)

    def _inform(self, kind: tuple[str, str], labels: str, view: Any, on_change: Any) -> Informer[Any]:
        return Informer(self._api, resources.path_of(kind, self._namespace), labels, view, on_change, self._wake_all)

    def _on_job(self, job: JobView, gone: bool) -> None:
        self._index(self.jobs, job, gone)

    def _on_pod(self, pod: PodView, gone: bool) -> None:
        pod = pod.after(self.pods.get(pod.job, {}).get(pod.uid))
        self._index(self.pods, pod, gone)
        if gone:
            for feed in self.feeds.get(pod.job, ()):
                feed.departed[pod.uid] = replace(pod, gone=True)

    def _index(self, index: dict[str, Any], view: JobView | PodView, gone: bool) -> None:
        _file(index, view.job, view, gone)
        if gone:
            self._job_by_uid.pop(view.uid, None)
        else:
            self._job_by_uid[view.uid] = view.job
        self._wake(view.job)

    def _on_event(self, event: EventView, gone: bool) -> None:
        _file(self.events, event.about, event, gone)
        self._wake(self._job_by_uid.get(event.about, ""))
        if event.reason in SCALE_UP_REASONS:
            self._scale_ups[event.uid] = event
            if gone:
                del self._scale_ups[event.uid]
            self._on_room(event, gone)

    def _scaled_up_at(self) -> dict[str, float]:
        """By name, because a task that waits by itself does not watch other jobs' pods."""
        events = sorted(self._scale_ups.values(), key=lambda event: event.at)
        return {identity.job_of_pod(event.about_name): event.at for event in events}

    def _on_room(self, _view: object, _gone: bool) -> None:
        self._line = None
        self._wake_all(only_if_wanting_events=True)

    def _wake(self, job: str) -> None:
        self._wake_soon(self.feeds.get(job, ()))

    def _wake_all(self, *, only_if_wanting_events: bool = False) -> None:
        self._wake_soon(
            feed for each in self.feeds.values() for feed in each if feed.wants_events or not only_if_wanting_events
        )

    def _wake_soon(self, feeds: Iterable[HubFeed]) -> None:
        self._to_wake.update(dict.fromkeys(feeds))
        if self._to_wake and (not self._waker or self._waker.done()):
            self._waker = asyncio.create_task(self._wake_in_batches(), context=contextvars.Context())

    async def _wake_in_batches(self) -> None:
        """Thousands of jobs woken in one turn, as a list would wake them, would block the loop."""
        while self._to_wake:
            for _ in range(min(_WAKE_BATCH, len(self._to_wake))):
                self._to_wake.popitem()[0].wake()
            await asyncio.sleep(0.005)


class HubFeed:
    def __init__(self, hub: Hub, job: str, read: Callable[[], Awaitable[Snapshot]]) -> None:
        self._hub, self._job, self._read = hub, job, read
        self._news = asyncio.Event()
        self.departed: dict[str, PodView] = {}
        self.wants_events = False

    @property
    def trouble(self) -> str:
        detail = [self._hub.optional[name] for name in ("events", "quotas") if name in self._hub.optional]
        lacking = (
            f"{each.trouble} Going on with less detail." for each in detail if each.refusal and self.wants_events
        )
        return next(filter(None, (*(informer.trouble for informer in self._hub.main), *lacking)), "")

    def wake(self) -> None:
        self._news.set()

    async def changed(self, timeout: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._news.wait()

    async def snapshot(self, *, surroundings: bool = False) -> Snapshot:
        self.wants_events = surroundings
        while True:
            self._news.clear()
            for informer in self._hub.main:
                # With the right to list but not to watch, the informer goes on by listing.
                if (refusal := informer.refusal) and (refusal.kind is Kind.UNAUTHORIZED or not informer.synced):
                    raise refusal.with_traceback(None)
            if all(each.synced for each in self._hub.main) and (not surroundings or self._hub.surroundings([])):
                return self._completed(list(self._hub.jobs.get(self._job, {}).values()), self._cached_pods())
            await self.changed(_SLOW_LIST_SECONDS)
            if not self._news.is_set():
                return await self.fresh_snapshot()  # which tells this job's log what is wrong

    async def fresh_snapshot(self) -> Snapshot:
        # Before the read: a pod that the watch brings meanwhile is missing from it because it is new.
        known = {pod.uid: replace(pod, gone=True) for pod in self._cached_pods().values()}
        fresh = await self._read()
        read = {pod.uid: pod.after(known.get(pod.uid)) for pod in fresh.pods}
        return self._completed(list(fresh.jobs), {**known, **read})

    def _cached_pods(self) -> dict[str, PodView]:
        return self._hub.pods.get(self._job, {})

    def _completed(self, jobs: list[JobView], pods: dict[str, PodView]) -> Snapshot:
        # Pods of earlier attempts, or from before a suspension, would otherwise pile up.
        since = max((job.started_at or job.created_at for job in jobs if job.record), default=0)
        self.departed = {uid: pod for uid, pod in self.departed.items() if pod.created_at >= since}
        everyone = list({**pods, **self.departed}.values())
        uids = [*(job.uid for job in jobs), *(pod.uid for pod in everyone)]
        return Snapshot(jobs, everyone, self._hub.surroundings(uids) if self.wants_events else None)


def _file(index: dict[str, Any], key: str, view: JobView | PodView | EventView, gone: bool) -> None:
    entries = index.setdefault(key, {})
    entries[view.uid] = view
    if gone:
        del entries[view.uid]
    if not entries:
        del index[key]

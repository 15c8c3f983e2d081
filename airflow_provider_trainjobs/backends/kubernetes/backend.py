"""Jobs on a Kubernetes cluster."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.backends.base import Backend, Cluster, Feed, LogUnavailableError, Manifest
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.backends.kubernetes import resources
from airflow_provider_trainjobs.backends.kubernetes.api import TRANSPORT_ERRORS, Api, ApiError
from airflow_provider_trainjobs.backends.kubernetes.hub import Hub, HubFeed
from airflow_provider_trainjobs.backends.kubernetes.objects import Objects
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import JobView, Line, PodView, QuotaView, Snapshot, Surroundings

_FREE_ROOM_SECONDS = 1
_LOG_SILENCE_SECONDS = 60
_LOG_ANSWER_SECONDS = 10


@dataclass
class _Session:
    api: Api
    hubs: dict[tuple[str, str], Hub] = field(default_factory=dict)
    users: int = 0


_sessions: dict[tuple[asyncio.AbstractEventLoop, Cluster], _Session] = {}


@asynccontextmanager
async def connect(cluster: Cluster, namespace: str | None, shared: bool) -> AsyncIterator[KubernetesBackend]:
    key = (asyncio.get_running_loop(), cluster)
    session = _sessions[key] = _sessions.get(key) or _Session(Api(cluster))
    session.users += 1
    try:
        yield KubernetesBackend(session, namespace or (await session.api.credentials()).namespace, shared)
    finally:
        session.users -= 1
        if not session.users:
            del _sessions[key]
            await session.api.close()


class KubernetesBackend(Backend):
    site = Site()

    def __init__(self, session: _Session, namespace: str, shared: bool) -> None:
        self.namespace = namespace
        self._api, self._hubs, self._shared = session.api, session.hubs, shared
        self._objects = Objects(session.api, namespace)

    def now(self) -> float:
        return time.time() + self._api.clock_skew

    async def find(self, labels: Mapping[str, str], *, with_pods: bool = True) -> Snapshot:
        selector = resources.selector({**identity.MANAGED_BY, **labels})
        # Pods first: a pod that was removed by a suspension or a failure is then seen with its cause.
        pods: list[PodView] = []
        if with_pods:
            pods, _ = await resources.list_all(self._api, self._path(resources.POD), selector, views.pod_view)
        jobs, _ = await resources.list_all(self._api, self._path(resources.JOB), selector, views.job_view)
        return Snapshot(jobs, pods)

    async def surroundings(self) -> Surroundings:
        path = self._path(resources.JOB)
        waiting, _ = await resources.list_all(self._api, path, identity.WAITING_LABEL, views.job_view)
        quotas: list[QuotaView] = []
        try:
            quotas, _ = await resources.list_all(self._api, self._path(resources.QUOTA), "", views.quota_view)
        except Trouble as trouble:
            if trouble.kind is not Kind.FORBIDDEN:
                raise
        return Surroundings(Line(waiting), quotas)

    async def egress_selectors(self) -> list[Manifest]:
        path, not_ours = self._path(resources.NETWORK_POLICY), f"!{identity.JOB_LABEL}"
        try:
            policies, _ = await resources.list_all(self._api, path, not_ours, lambda policy: policy.spec)
        except Trouble as trouble:
            if trouble.kind is not Kind.FORBIDDEN:
                raise
            return []
        return [policy.pod_selector for policy in policies if "Egress" in policy.policy_types]

    @asynccontextmanager
    async def watch(self, job: str) -> AsyncIterator[Feed]:
        key = (self.namespace, "" if self._shared else job)
        labels = identity.MANAGED_BY if self._shared else {identity.JOB_LABEL: job}
        hub = self._hubs[key] = self._hubs.get(key) or Hub(self._api, self.namespace, labels)
        feed = HubFeed(hub, job, partial(self.find, {identity.JOB_LABEL: job}))
        hub.feeds[job].add(feed)
        try:
            yield feed
        finally:
            hub.feeds[job].discard(feed)
            if not hub.feeds[job]:
                del hub.feeds[job]
            if not hub.feeds:
                self._hubs.pop(key).stop()

    async def create(self, objects: Sequence[Manifest], *, replacing: JobView | None = None) -> None:
        await self._objects.create_family(objects, replacing)

    async def objects(self, leader: JobView) -> list[Manifest] | None:
        return await self._objects.read_family(leader)

    async def secret_data(self, leader: JobView) -> Mapping[str, str]:
        return await self._objects.own_secret_data(leader.job)

    async def _patch(self, job: JobView, patch: Manifest, if_unchanged: bool = False) -> bool:
        return await self._objects.patch(resources.JOB, job.name, patch, job.uid, job.version if if_unchanged else "")

    async def mark_resumed(self, leader: JobView) -> None:
        await self._objects.patch(resources.CONFIG_MAP, leader.name, {"data": {record.RESUMED_KEY: ""}})

    async def introduce(self, leader: JobView, pods: Sequence[PodView], annotations: Mapping[str, str]) -> None:
        if names := annotations.get(record.PEER_PODS, "").split():
            rules = [
                {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": names},
                {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create", "get"], "resourceNames": names},
            ]
            await self._objects.patch(resources.ROLE, leader.name, {"rules": rules})
        await self._annotate(pods, annotations)

    async def request_stacks(self, pods: Sequence[PodView], request: int) -> None:
        await self._annotate(pods, {record.STACKS_REQUEST: str(request)})

    async def renew_patience(self, pods: Sequence[PodView]) -> None:
        await self._annotate(pods, {record.PATIENCE: f"{self.now():.3f}"})

    async def _annotate(self, pods: Sequence[PodView], annotations: Mapping[str, str]) -> None:
        patch = {"metadata": {"annotations": annotations}}
        await together(self._objects.patch(resources.POD, pod.name, patch, pod.uid) for pod in pods)

    async def delete(self, job: JobView, *, if_unchanged: bool = False) -> bool:
        return await self._objects.delete(resources.JOB, job.name, job.uid, job.version if if_unchanged else "")

    async def free_room(self, pods: Sequence[PodView]) -> None:
        async def remove(pod: PodView) -> None:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            await self._api.request("DELETE", self._path(resources.POD, pod.name), options, expect=(404, 409))

        # A policy may forbid this, or its webhook may be down. The pods then go a second later by themselves.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FREE_ROOM_SECONDS):
                await asyncio.gather(*map(remove, pods), return_exceptions=True)

    async def orphans(self, labels: Mapping[str, str]) -> set[str]:
        return {meta.labels[identity.JOB_LABEL] for _, meta in await self._objects.orphans(labels)}

    async def delete_orphans(self, job: str) -> None:
        found = await self._objects.orphans({identity.JOB_LABEL: job})
        with suppress(ApiError):
            if (secret := await self._objects.own_secret(job)) and not secret.owner_references:
                found.append((resources.SECRET, secret))
        await together(self._objects.delete(kind, meta.name, meta.uid) for kind, meta in found)

    async def log(
        self, pod: PodView, container: str, *, since: str = "", tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[bytes]:
        params = {"container": container, "timestamps": "true", "follow": str(follow).lower()}
        params |= {"sinceTime": re.sub(r"\.\d+", "", since)} if since else {}
        params |= {} if tail is None else {"tailLines": str(tail)}
        path = f"{self._path(resources.POD, pod.name)}/log"
        silence = _LOG_SILENCE_SECONDS if follow else _LOG_ANSWER_SECONDS
        try:
            async with self._api.open("GET", path, params=params, silence_seconds=silence) as response:
                async for chunk in response.content.iter_any():
                    yield chunk
        except ApiError as error:
            refused = bool(error.missing_right)
            raise LogUnavailableError(error.trouble().line if refused else str(error), refused=refused) from None
        except (Trouble, *TRANSPORT_ERRORS) as error:
            raise LogUnavailableError(str(error) or type(error).__name__) from None

    def _path(self, kind: tuple[str, str], name: str = "") -> str:
        return resources.path_of(kind, self.namespace, name)

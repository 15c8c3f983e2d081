"""The narrow interface between a job's lifecycle and the place where it runs."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import JobView, PodView, Snapshot, Surroundings

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Cluster:
    """How to reach a cluster. With nothing set: from inside it, else through the default kubeconfig."""

    in_cluster: bool = False
    kube_config_path: str | None = None
    kube_config: str | None = field(default=None, repr=False)
    context: str | None = None
    verify_ssl: bool = True


class LogUnavailableError(Exception):
    """The log cannot be read right now. That says nothing about the job."""


class Feed(Protocol):
    """A live view of one job. It may lag, and it keeps the last state of pods that have gone."""

    @property
    def trouble(self) -> str:
        """Why it is out of date or lacks detail, if it is known to."""

    async def snapshot(self, *, surroundings: bool = False) -> Snapshot: ...

    async def fresh_snapshot(self) -> Snapshot:
        """Read from the source, for decisions that cannot be taken back."""

    async def changed(self, timeout: float | None) -> None:
        """Returns when there may be news since the last snapshot, or after `timeout` seconds."""

    def wake(self) -> None:
        """Ends the current or the next `changed`."""


class Backend(Protocol):
    """Every method may be repeated safely, and rides out passing faults. The rest raise Problem."""

    namespace: str
    site: Site

    def now(self) -> float: ...

    async def find(self, labels: Mapping[str, str], *, with_pods: bool = True) -> Snapshot: ...

    async def surroundings(self) -> Surroundings:
        """Quotas and the line of waiting jobs."""

    def watch(self, job: str) -> AbstractAsyncContextManager[Feed]: ...

    async def create(self, objects: Sequence[Manifest]) -> None:
        """Creates what is missing, with the first object as the owner of the rest.

        A Secret without data stands for one that exists already and only changes owner.
        """

    async def objects(self, leader: JobView) -> list[Manifest] | None:
        """An attempt's objects as stored, Secrets without their data, or None if any has gone."""

    async def secret_data(self, leader: JobView) -> Mapping[str, str]:
        """The job's own Secret, in base64. Empty if it has gone or may not be read."""

    async def patch(self, job: JobView, patch: Manifest, *, if_unchanged: bool = False) -> bool: ...

    async def mark_resumed(self, leader: JobView) -> None:
        """Tells later pods of this attempt that DNS may still name earlier ones."""

    async def introduce(self, leader: JobView, pods: Sequence[PodView], annotations: Mapping[str, str]) -> None:
        """Tells the pods who their peers are."""

    async def delete(self, job: JobView, *, if_unchanged: bool = False) -> bool:
        """Deletes this very Job and what it owns. Pods get their grace period."""

    async def orphans(self, labels: Mapping[str, str]) -> set[str]:
        """The names of jobs that have objects with no owner."""

    async def delete_orphans(self, job: str) -> None: ...

    def log(
        self, pod: PodView, container: str, *, since: str = "", tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[bytes]:
        """Chunks of lines that each begin with an RFC 3339 time. Raises LogUnavailableError."""

"""The narrow interface between a job's lifecycle and the place where it runs."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.merging import stacked
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.record import Claim, Ending, Seen
from airflow_provider_trainjobs.model.snapshot import JobView, PodView, Snapshot, Surroundings
from airflow_provider_trainjobs.render.job_patches import deadline_patch, hold_patch, reservation_patch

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

    def __init__(self, reason: str, *, refused: bool = False) -> None:
        super().__init__(reason)
        self.refused = refused


class Feed(Protocol):
    """A live view of one job. It may lag, and it keeps what it has seen of pods, also of those that have gone."""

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


class Backend(ABC):
    """Every method may be repeated safely, and rides out passing faults. The rest raise Trouble.

    A change with `if_unchanged` is made only to the version of the Job that was seen, and says whether it was.
    """

    namespace: str
    site: Site

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    async def find(self, labels: Mapping[str, str], *, with_pods: bool = True) -> Snapshot: ...

    @abstractmethod
    async def surroundings(self) -> Surroundings:
        """Quotas and the line of waiting jobs."""

    @abstractmethod
    def watch(self, job: str) -> AbstractAsyncContextManager[Feed]: ...

    @abstractmethod
    async def create(self, objects: Sequence[Manifest], *, replacing: JobView | None = None) -> None:
        """Creates what is missing, with the first object as the owner of the rest, and the ConfigMap last.

        A Secret without data stands for one that exists already and only gains an owner.
        If the Job that they are `replacing` has gone, nothing comes of it: the job has moved on, or was removed.
        """

    @abstractmethod
    async def objects(self, leader: JobView) -> list[Manifest] | None:
        """An attempt's objects as stored, Secrets without their data, or None if one that it needs has gone."""

    @abstractmethod
    async def secret_data(self, leader: JobView) -> Mapping[str, str]:
        """The job's own Secret, in base64. Empty if it has gone."""

    @abstractmethod
    async def delete(self, job: JobView, *, if_unchanged: bool = False) -> bool:
        """Deletes this very Job and what it owns. Pods get their grace period."""

    @abstractmethod
    def log(
        self, pod: PodView, container: str, *, since: str = "", tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[bytes]:
        """Chunks of lines that each begin with an RFC 3339 time. Raises LogUnavailableError."""

    @abstractmethod
    async def request_stacks(self, pods: Sequence[PodView], request: int) -> None:
        """The pods answer in their logs, with this number."""

    @abstractmethod
    async def _patch(self, job: JobView, patch: Manifest, if_unchanged: bool = False) -> bool: ...

    async def record_seen(self, leader: JobView, seen: Seen) -> bool:
        return await self._patch(leader, _annotation(record.SEEN, seen), if_unchanged=True)

    async def set_notice(self, leader: JobView, text: str) -> bool:
        return await self._patch(leader, {"metadata": {"annotations": {record.NOTICE: text or None}}})

    async def halt(self, job: JobView, ending: Ending | None = None) -> bool:
        """Stops the pods, and leaves the Job. An ending is recorded with it, if the Job is unchanged."""
        # Only the deadline may always be changed: Kueue owns the parallelism, and a gang's is fixed.
        spec = {"activeDeadlineSeconds": record.HALTED_DEADLINE_SECONDS}
        patch = {"metadata": {"labels": {identity.WAITING_LABEL: None}}, "spec": spec}
        if ending and ending.restarts is not None and job.record and job.takes_turns:
            patch = stacked(patch, reservation_patch(self.now() + job.record.grace_period))
        if ending:
            return await self._patch(job, stacked(patch, _annotation(record.ENDING, ending)), if_unchanged=True)
        return await self._patch(job, patch)

    async def keep(self, leader: JobView, seconds: float) -> bool:
        """Has the cluster remove a halted job after that time."""
        patch = {**_annotation(record.KEPT, True), "spec": {"ttlSecondsAfterFinished": int(seconds)}}
        return await self._patch(leader, patch, if_unchanged=True)

    async def claim(self, job: JobView, claim: Claim) -> bool:
        deadline = {} if job.halted else deadline_patch(claim.deadline, job.started_at or self.now())
        patch = stacked(_annotation(record.TRY_NUMBER, claim.try_number), deadline)
        return await self._patch(job, patch, if_unchanged=True)

    async def hold(self, job: JobView, until: float, *, if_unchanged: bool) -> bool:
        """Lets go of the pods, and joins the line of waiting jobs."""
        return await self._patch(job, hold_patch(until), if_unchanged)

    async def resume(self, job: JobView, *, if_unchanged: bool) -> bool:
        patch = {"metadata": {"annotations": {record.HELD_UNTIL: None}}, "spec": {"suspend": False}}
        deadline = {} if job.halted else deadline_patch(job.deadline, self.now())
        return await self._patch(job, stacked(patch, deadline), if_unchanged)

    async def set_waiting(self, leader: JobView, waiting: bool) -> bool:
        """Joins or leaves the line."""
        marks = {
            "labels": {identity.WAITING_LABEL: "true" if waiting else None},
            "annotations": {record.HELD_UNTIL: None},
        }
        return await self._patch(leader, {"metadata": marks}, if_unchanged=True)

    # The rest matter only in a cluster. On one machine, nodes know their peers and an attempt is one folder.

    async def egress_selectors(self) -> list[Manifest]:
        """Of the namespace's policies that limit where pods may connect to."""
        return []

    async def mark_resumed(self, leader: JobView) -> None:
        """Tells later pods of this attempt that DNS may still name earlier ones."""
        return

    async def introduce(self, leader: JobView, pods: Sequence[PodView], annotations: Mapping[str, str]) -> None:
        """Tells the pods who their peers are."""
        return

    async def renew_patience(self, pods: Sequence[PodView]) -> None:
        """Has these pods wait on at the gate."""
        return

    async def free_room(self, pods: Sequence[PodView]) -> None:
        """Removes pods in which nothing runs, without waiting for their kubelets."""
        return

    async def orphans(self, labels: Mapping[str, str]) -> set[str]:
        """The names of jobs that have objects with no owner."""
        return set()

    async def delete_orphans(self, job: str) -> None:
        return


def _annotation(name: str, value: object) -> Manifest:
    return {"metadata": {"annotations": {name: msgspec.json.encode(value).decode()}}}

"""Kubernetes JSON to snapshot data. Only the fields in use are decoded: client models cost 60 times as much."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.record import FORMAT, HALTED_DEADLINE_SECONDS, Ending, Record, Seen, ranks_in
from airflow_provider_trainjobs.model.snapshot import (
    NO_SCALE_UP_REASON,
    SCALE_UP_REASONS,
    EventView,
    Exit,
    JobView,
    PodView,
    QuotaView,
)
from airflow_provider_trainjobs.model.spec import TRAINER

_EVENT_REASONS = frozenset(
    ("FailedCreate", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "Failed", "Pulling", "Pulled")
) | {*SCALE_UP_REASONS, NO_SCALE_UP_REASON}
_LOST_TRACK = ("Unknown", "ContainerStatusUnknown")  # Such a container may still be running.


class Json(Struct, rename="camel"):
    pass


class _Annotations(Json):
    """Named one by one, so that the long list of peers in every pod is skipped."""

    index: str = field(name="batch.kubernetes.io/job-completion-index", default="0")
    peers_digest: str = field(name=record.PEERS_DIGEST, default="")
    description: str = field(name=record.RECORD, default="")
    try_number: str = field(name=record.TRY_NUMBER, default="0")
    deadline: str = field(name=record.DEADLINE, default="")
    restarts: str = field(name=record.RESTARTS, default="0")
    held_until: str = field(name=record.HELD_UNTIL, default="")
    ending: str = field(name=record.ENDING, default="")
    previous_ending: str = field(name=record.PREVIOUS_ENDING, default="")
    seen: str = field(name=record.SEEN, default="{}")
    kept: str = field(name=record.KEPT, default="")
    notice: str = field(name=record.NOTICE, default="")
    avoided: str = field(name=record.AVOIDED, default="[]")
    reserved_until: str = field(name=record.RESERVED_UNTIL, default="0")


class Metadata(Json):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: _Annotations = field(default_factory=_Annotations)
    owner_references: list[Json] = []
    next_page: str = field(name="continue", default="")


class Object(Json):
    metadata: Metadata


class _Condition(Json):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Phase(Json):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _ContainerState(Json):
    waiting: _Phase | None = None
    running: _Phase | None = None
    terminated: _Phase | None = None


class _ContainerStatus(Json):
    name: str
    started: bool = False
    state: _ContainerState = field(default_factory=_ContainerState)

    @property
    def started_at(self) -> float | None:
        phase = self.state.running or self.state.terminated
        return _seconds(phase.started_at) if phase else None

    @property
    def has_exited(self) -> bool:
        return self.state.terminated is not None and self.state.terminated.reason not in _LOST_TRACK


class _Resources(Json):
    limits: dict[str, str] = {}


class _Container(Json):
    name: str
    restart_policy: str = ""
    resources: _Resources = field(default_factory=_Resources)


class _Spec(Json):
    node_name: str = ""
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    termination_grace_period_seconds: int = 30
    suspend: bool = False
    managed_by: str = ""
    active_deadline_seconds: int | None = None
    scopes: list[str] = []
    scope_selector: Json | None = None
    hard: dict[str, str] = {}
    pod_selector: dict[str, Any] = {}
    policy_types: list[str] = []


class _Status(Json):
    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = field(name="podIP", default="")
    conditions: list[_Condition] = []
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []
    start_time: datetime | None = None
    completed_indexes: str = ""
    used: dict[str, str] = {}


class Resource(Object):
    """A Pod, Job, ResourceQuota, NetworkPolicy or Event."""

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)
    reason: str = ""
    message: str = ""
    involved_object: Metadata | None = None
    last_timestamp: datetime | None = None


class _Format(Struct):
    format: int = FORMAT


def job_view(job: Resource) -> JobView | None:
    meta = job.metadata
    if not (place := _place(meta)):
        return None
    conditions = job.status.conditions
    failure = (each.reason for each in conditions if each.type in ("FailureTarget", "Failed"))
    view = JobView(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        job=place[0],
        attempt=place[1],
        first_rank=place[2],
        created_at=_seconds(meta.creation_timestamp) or 0,
        started_at=_seconds(job.status.start_time),
        suspended=job.spec.suspend,
        resuming=not job.spec.suspend and any((each.type, each.status) == ("Suspended", "True") for each in conditions),
        deleting=meta.deletion_timestamp is not None,
        halted=job.spec.active_deadline_seconds == HALTED_DEADLINE_SECONDS,
        completed_indexes=job.status.completed_indexes,
        failure=next(failure, ""),
        kueue_queue=meta.labels.get(record.KUEUE_QUEUE_LABEL, ""),
        runs_elsewhere=job.spec.managed_by == "kueue.x-k8s.io/multikueue",
        waiting=identity.WAITING_LABEL in meta.labels,
    )
    try:
        return _with_annotations(view, meta.annotations)
    except (ValueError, msgspec.DecodeError) as error:  # One such Job must not break the list that it came in.
        return replace(view, unreadable=f"cannot be read: {error}")


def _with_annotations(view: JobView, marks: _Annotations) -> JobView:
    if marks.description and (written := msgspec.json.decode(marks.description, type=_Format).format) > FORMAT:
        return replace(view, unreadable=f"has format {written}, from a newer release of this provider")
    seen = msgspec.json.decode(marks.seen, type=Seen)
    ranks_in(f"{seen.past_gate},{seen.finished}")  # Raises here rather than in the judge.
    is_held = marks.held_until and view.suspended and not view.kueue_queue
    return replace(
        view,
        record=msgspec.json.decode(marks.description, type=Record) if marks.description else None,
        try_number=int(marks.try_number),
        deadline=float(marks.deadline) if marks.deadline else None,
        restarts=int(marks.restarts),
        held_until=float(marks.held_until) if is_held else None,
        ending=msgspec.json.decode(marks.ending, type=Ending) if marks.ending else None,
        previous_ending=msgspec.json.decode(marks.previous_ending, type=Ending) if marks.previous_ending else None,
        seen=seen,
        kept=bool(marks.kept),
        notice=marks.notice,
        avoided=msgspec.json.decode(marks.avoided, type=tuple[str, ...]),
        reserved_until=float(marks.reserved_until),
    )


def pod_view(pod: Resource) -> PodView | None:
    meta, status = pod.metadata, pod.status
    if not (place := _place(meta)) or not meta.annotations.index.isdecimal():
        return None
    true = {each.type: each for each in status.conditions if each.status == "True"}
    false = {each.type: each for each in status.conditions if each.status == "False"}
    statuses = {each.name: each for each in (*status.init_container_statuses, *status.container_statuses)}
    trainer = statuses.get(TRAINER) or _ContainerStatus(TRAINER)
    gate = statuses.get(record.GATE_CONTAINER)
    waits = (each.state.waiting for each in statuses.values() if each.state.waiting)
    waiting = next((each for each in waits if each.reason not in ("PodInitializing", "ContainerCreating")), _Phase())
    by_volcano = "Ready" in false and false["Ready"].reason == "Evict" and meta.deletion_timestamp
    disruption = false["Ready"] if by_volcano else true.get("DisruptionTarget")
    own_fault = status.reason == "DeadlineExceeded" or (status.reason == "Evicted" and "limit" in status.message)
    ending = f"{status.reason}: {status.message}" if status.phase == "Failed" and status.reason else ""
    deletion = _seconds(meta.deletion_timestamp)
    end = _exit(pod, statuses)
    if end and end.reason in _LOST_TRACK and deletion is None:
        ending = ending or "its machine lost track of the container, as happens in a reboot"
    memory = (each.resources.limits.get("memory", "") for each in pod.spec.containers if each.name == TRAINER)
    # A kubelet keeps these two conditions in step. The node controller changes only the first.
    marked_unready = "ContainersReady" in true and "Ready" in false and false["Ready"].reason in ("", "NodeNotReady")
    given_up = disruption is not None and disruption.reason in ("DeletionByTaintManager", "DeletionByPodGC")
    never_heard_of = given_up and trainer.started_at is None
    placed = true.get("PodScheduled")
    return PodView(
        name=meta.name,
        uid=meta.uid,
        job=place[0],
        attempt=place[1],
        rank=place[2] + int(meta.annotations.index),
        created_at=_seconds(meta.creation_timestamp) or 0,
        host=pod.spec.node_name,
        ip=status.pod_ip,
        memory_limit=next(memory, ""),
        grace_period=pod.spec.termination_grace_period_seconds,
        scheduled_at=_seconds(placed.last_transition_time if placed else meta.creation_timestamp)
        if pod.spec.node_name
        else None,
        unschedulable=false["PodScheduled"].message if "PodScheduled" in false else "",
        waiting_reason=waiting.reason,
        waiting_message=waiting.message,
        at_gate_since=(gate or trainer).started_at,
        running_since=trainer.started_at,
        past_gate=trainer.started,  # The startup probe sets this. A readiness probe has no say in it.
        ready_at=_seconds(true["ContainersReady"].last_transition_time) if "ContainersReady" in true else None,
        exit=end,
        emptied=all(each.has_exited for each in (trainer, *statuses.values())),
        finished=status.phase in ("Succeeded", "Failed"),
        completed=status.phase == "Succeeded" and deletion is None and not disruption,
        failure=ending if own_fault and not disruption else "",
        disruption=f"{disruption.reason}: {disruption.message}" if disruption else "" if own_fault else ending,
        unreachable=(given_up or deletion is not None) and (marked_unready or never_heard_of),
        deleted_at=None if deletion is None else deletion - meta.deletion_grace_period_seconds,
        peers_digest=meta.annotations.peers_digest,
    )


def event_view(event: Resource) -> EventView | None:
    if event.reason not in _EVENT_REASONS or not event.involved_object:
        return None
    first_at = _seconds(event.metadata.creation_timestamp) or 0
    at = _seconds(event.last_timestamp) or first_at
    about = event.involved_object
    return EventView(event.metadata.uid, about.uid, event.reason, event.message, first_at, at, about.name)


def quota_view(quota: Resource) -> QuotaView | None:
    """A quota with scopes may not apply to the job, so only the pods that it refuses tell."""
    if quota.spec.scopes or quota.spec.scope_selector:
        return None
    return QuotaView(quota.metadata.uid, quota.metadata.name, quota.spec.hard, quota.status.used)


def _place(meta: Metadata) -> tuple[str, int, int] | None:
    """Job name, attempt and first rank; None for an object that only borrows some of the labels."""
    try:
        job, _, attempt = meta.labels[identity.ATTEMPT_LABEL].rpartition("-a")
        return job, int(attempt), int(meta.labels[identity.FIRST_RANK_LABEL])
    except KeyError, ValueError:
        return None


def _exit(pod: Resource, statuses: dict[str, _ContainerStatus]) -> Exit | None:
    for name in (*(each.name for each in pod.spec.init_containers if not each.restart_policy), TRAINER):
        end = statuses[name].state.terminated if name in statuses else None
        if end and (end.exit_code or name == TRAINER):
            return Exit(name, end.exit_code, end.reason, end.message, _seconds(end.finished_at) or 0)
    return None


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None

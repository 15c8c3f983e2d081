"""The objects of a job's first attempt. The first is the Job that will own the rest."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import KUEUE_SPLITS_ROLES, invalid
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.plan import Plan
from airflow_provider_trainjobs.model.record import Record, RoleRecord
from airflow_provider_trainjobs.model.spec import TRAINER, JobSpec
from airflow_provider_trainjobs.render import scheduling
from airflow_provider_trainjobs.render.avoidance import avoiding
from airflow_provider_trainjobs.render.config import config_content
from airflow_provider_trainjobs.render.job_patches import deadline_patch, with_jobs_patched
from airflow_provider_trainjobs.render.layout import Group, Layout, is_wrapped, lay_out
from airflow_provider_trainjobs.render.network import network
from airflow_provider_trainjobs.render.next_attempt import remember
from airflow_provider_trainjobs.render.pod import pod_template
from airflow_provider_trainjobs.render.pre_stop import sees_stops
from airflow_provider_trainjobs.render.scheduling import Manifest
from airflow_provider_trainjobs.render.workdir import workdir_parts

_RBAC = "rbac.authorization.k8s.io"
_STOPPED_EXIT_CODES = [137, 143]
_MAX_JOB_BYTES = 1024 * 1024  # etcd takes 1.5 MiB, and the server adds to what it is given


@dataclass(frozen=True)
class Submission:
    spec: JobSpec
    plan: Plan
    owner: Owner
    try_number: int = 1
    detached: bool = False
    deadline: float | None = None
    secret_values: Mapping[str, str] = field(default_factory=dict, repr=False)  # by variable name
    avoided: tuple[str, ...] = ()  # Machines that failed in the task's earlier tries.
    egress_selectors: Sequence[Manifest] = ()  # Of the namespace's own NetworkPolicies.


def render(submission: Submission, name: str, namespace: str, now: float) -> list[Manifest]:
    spec, plan, owner = submission.spec, submission.plan, submission.owner
    layout = lay_out(name, plan)
    if spec.kueue_queue and len(layout.groups) > 1:
        raise invalid(f"kueue_queue: {KUEUE_SPLITS_ROLES}")
    if plan.exec_access and spec.service_account_name:
        raise invalid("service_account_name: the exec transport gives the pods a service account of their own")
    labels = {**owner.labels, identity.JOB_LABEL: name, identity.ATTEMPT_LABEL: layout.attempt}
    try:
        jobs = [_job(submission, layout, group, labels) for group in layout.groups]
        pods = [(job["spec"]["completions"], job["spec"]["template"]["spec"]) for job in jobs]
        needs = scheduling.needs_of([(plan.min_nodes, pods[0][1])] if plan.min_nodes else pods)
    except (AttributeError, KeyError, TypeError, ValueError) as error:  # the only part that the spec leaves unchecked
        raise invalid(f"pod_patch: is not a valid pod template ({type(error).__name__}: {error})") from None
    owned = [
        *jobs[1:],
        *network(spec, layout, jobs, submission.egress_selectors),
        *_disruption_budget(spec, plan, layout),
        *_exec_access(plan, layout, namespace),
        *scheduling.pod_groups(spec, plan.min_nodes or plan.nodes, needs),
        *_secret(submission, name),
        *(workdir_parts(spec.workdir, name) if spec.workdir else ()),
        patched({"apiVersion": "v1", "kind": "ConfigMap", **config_content(spec, plan, layout)}, remember(jobs)),
    ]
    common = {"metadata": {"name": layout.attempt, "namespace": namespace, "labels": {**spec.labels, **labels}}}
    leader, *owned = [patched(common, manifest) for manifest in (jobs[0], *owned)]
    placement = [[pod.get(key) for key in ("nodeSelector", "affinity", "priorityClassName")] for _, pod in pods]
    description = Record(
        owner=owner,
        submitted_at=now,
        detached=submission.detached,
        roles=tuple(
            RoleRecord(
                role.name,
                role.count,
                role.helper,
                role.shape.gpus,
                role.slots,
                is_wrapped(role),
                is_wrapped(role) and not sees_stops(role),
            )
            for role in plan.roles
        ),
        objects=tuple((each["apiVersion"], each["kind"], each["metadata"]["name"]) for each in owned),
        needs=needs,
        shape=identity.digest(needs, placement),
        min_nodes=plan.min_nodes,
        reports_rounds=bool(plan.min_nodes),
        answers_requests=True,
        installs=bool(spec.requirements),
        gang_scheduled=bool(spec.volcano_queue or spec.coscheduler),
        exec_access=plan.exec_access,
        secret_sources={
            name: source.model_dump(exclude_none=True) for name, source in spec.secret_env.items() if not source.secret
        },
        **{
            name: getattr(spec, name)
            for name in Record.__struct_fields__
            if name in JobSpec.model_fields.keys() - {"roles"}
        },
    )
    marks = {record.RECORD: msgspec.json.encode(description).decode(), record.TRY_NUMBER: str(submission.try_number)}
    objects = [patched(leader, {"metadata": {"annotations": marks}}), *owned]
    if len(msgspec.json.encode(leader)) > _MAX_JOB_BYTES:
        raise invalid("command, args, env: together they are over the 1 MiB that a Job can hold; use `files`")
    return with_jobs_patched(objects, deadline_patch(submission.deadline, now))


def _job(submission: Submission, layout: Layout, group: Group, labels: Mapping[str, str]) -> Manifest:
    spec, plan = submission.spec, submission.plan
    own_labels = {"labels": {**labels, identity.FIRST_RANK_LABEL: str(group.first_rank)}}
    template = pod_template(spec, plan, layout, group, submission.owner)
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": group.name, "annotations": dict(spec.annotations), **own_labels},
        "spec": {
            "completionMode": "Indexed",
            "completions": group.count,
            "parallelism": group.count,
            # Other roles' Jobs go with their owner.
            "ttlSecondsAfterFinished": None if group.first_rank else record.FINISHED_TTL_SECONDS,
            **_failure_rules(plan),
            **_success_rules(plan, group),
            "template": patched(template, {"metadata": own_labels}),
        },
    }
    return avoiding(patched(job, scheduling.job_patch(spec, layout.attempt)), submission.avoided)


def _failure_rules(plan: Plan) -> dict[str, Any]:
    if not plan.min_nodes:
        return {"backoffLimit": 0}  # a collective cannot take a replacement, so one failure stops the group
    crashed = {"containerName": TRAINER, "operator": "NotIn", "values": _STOPPED_EXIT_CODES}
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": crashed},
    ]
    return {"backoffLimit": 6 * plan.nodes, "podFailurePolicy": {"rules": rules}}


def _success_rules(plan: Plan, group: Group) -> dict[str, Any]:
    """Helpers are removed as soon as the deciding pods have succeeded."""
    deciding = [(plan.first_rank(role) - group.first_rank, role.count) for role in group.roles if not role.helper]
    if len(deciding) in (0, len(group.roles)):
        return {}
    indexes = ",".join(f"{first}-{first + count - 1}" if count > 1 else str(first) for first, count in deciding)
    return {"successPolicy": {"rules": [{"succeededIndexes": indexes}]}}


def _disruption_budget(spec: JobSpec, plan: Plan, layout: Layout) -> list[Manifest]:
    budget = {
        "minAvailable": plan.min_nodes or plan.nodes,
        "selector": {"matchLabels": {identity.ATTEMPT_LABEL: layout.attempt}},
    }
    return [{"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": budget}] * spec.disruption_budget


def _exec_access(plan: Plan, layout: Layout, namespace: str) -> list[Manifest]:
    if not plan.exec_access:
        return []
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount"},
        # Pod names are random, so the rules follow when the pods exist.
        {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "rules": []},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": layout.attempt},
            "subjects": [{"kind": "ServiceAccount", "name": layout.attempt, "namespace": namespace}],
        },
    ]


def _secret(submission: Submission, name: str) -> list[Manifest]:
    """Named for the job, not the attempt: a restart moves it to its new owner, and copies no value."""
    values = {
        **{record.secret_key(variable): value for variable, value in submission.secret_values.items()},
        **{f"file-{file}": text for file, text in submission.plan.secret_files.items()},
    }
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}] if data else []

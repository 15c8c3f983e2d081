"""What queues, gang schedulers and quotas need to know about a job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from airflow_provider_trainjobs.model.quantities import amount, readable
from airflow_provider_trainjobs.model.record import KUEUE_QUEUE_LABEL
from airflow_provider_trainjobs.model.spec import JobSpec

Manifest = dict[str, Any]


def job_patch(spec: JobSpec, group_name: str) -> Manifest:
    patch: Manifest = {"metadata": {}, "spec": {}}
    if spec.kueue_queue:
        patch = {"metadata": {"labels": {KUEUE_QUEUE_LABEL: spec.kueue_queue}}, "spec": {"suspend": True}}
    if spec.volcano_queue:
        patch["spec"]["template"] = {
            "metadata": {"annotations": {"scheduling.k8s.io/group-name": group_name}},
            "spec": {"schedulerName": "volcano"},
        }
    if spec.coscheduler:
        patch["spec"]["template"] = {
            "metadata": {"labels": {"scheduling.x-k8s.io/pod-group": group_name}},
            "spec": {"schedulerName": spec.coscheduler},
        }
    return patch


def pod_groups(spec: JobSpec, members: int, needs: Mapping[str, str]) -> list[Manifest]:
    requests = {key.removeprefix("requests."): value for key, value in needs.items() if key.startswith("requests.")}
    gang: Manifest = {"minMember": members, **({"minResources": requests} if requests else {})}
    if spec.volcano_queue:
        gang["queue"] = spec.volcano_queue
        if spec.priority_class_name:
            gang["priorityClassName"] = spec.priority_class_name
        return [{"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "spec": gang}]
    if spec.coscheduler:
        return [{"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": gang}]
    return []


def needs_of(pods: Sequence[tuple[int, Manifest]]) -> dict[str, str]:
    """Totals over (count, pod spec) pairs, by the names that a ResourceQuota uses."""
    totals: dict[str, Decimal] = {"pods": Decimal(sum(count for count, _ in pods))}
    for count, pod in pods:
        init = pod.get("initContainers", [])
        running: Counter[str] = Counter()
        for container in [*pod["containers"], *(each for each in init if each.get("restartPolicy") == "Always")]:
            running.update(_container_needs(container))
        for container in init:
            running |= Counter(_container_needs(container))
        for name, value in running.items():
            totals[name] = totals.get(name, Decimal(0)) + value * count
    return {name: readable(value) for name, value in totals.items()}


def _container_needs(container: Manifest) -> dict[str, Decimal]:
    resources = container.get("resources") or {}
    limits = resources.get("limits") or {}
    requests = {**limits, **(resources.get("requests") or {})}
    return {
        f"{side}.{name}": amount(value)
        for side, values in (("requests", requests), ("limits", limits))
        for name, value in values.items()
    }

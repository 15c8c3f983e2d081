"""The Service by which a job's pods find each other, and the policies that let them talk."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.render.layout import Layout
from airflow_provider_trainjobs.render.scheduling import Manifest

_POLICY = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
_LABELS_ADDED_LATER = ("job-name", "controller-uid", "job-completion-index")  # By Kubernetes, with unknown values.


def network(
    spec: JobSpec, layout: Layout, jobs: Sequence[Manifest], egress_selectors: Sequence[Manifest]
) -> list[Manifest]:
    """`egress_selectors` are those of the namespace's policies that limit where pods may connect to."""
    selector = {identity.ATTEMPT_LABEL: layout.attempt}
    own_pods = {"podSelector": {"matchLabels": selector}}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    objects: list[Manifest] = [{"apiVersion": "v1", "kind": "Service", "spec": service}]
    if not spec.network_policy:
        return objects
    ingress: list[Manifest] = [{"from": [own_pods]}]
    if spec.open_ports:
        ingress.append({"ports": [{"port": port, "protocol": "TCP"} for port in spec.open_ports]})
    objects.append({**_POLICY, "spec": {**own_pods, "policyTypes": ["Ingress"], "ingress": ingress}})
    # A pod's first rule for egress cuts it off from all else, so only a pod that has one already gets ours.
    labels = (job["spec"]["template"]["metadata"]["labels"] for job in jobs)
    limited = [
        each[identity.FIRST_RANK_LABEL] for each in labels if any(_selects(one, each) for one in egress_selectors)
    ]
    if limited:
        among = {"key": identity.FIRST_RANK_LABEL, "operator": "In", "values": limited}
        pods = {"matchLabels": selector, "matchExpressions": [among]}
        policy = {"podSelector": pods, "policyTypes": ["Egress"], "egress": [{"to": [own_pods]}]}
        objects.append({**_POLICY, "metadata": {"name": f"{layout.attempt}-egress"}, "spec": policy})
    return objects


def _selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    def holds(rule: Mapping[str, Any]) -> bool:
        if rule["key"].removeprefix("batch.kubernetes.io/") in _LABELS_ADDED_LATER:
            return bool(rule["operator"] == "Exists")
        is_met = labels.get(rule["key"]) in rule["values"] if rule.get("values") else rule["key"] in labels
        return is_met == (rule["operator"] in ("In", "Exists"))

    has_the_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_the_labels and all(map(holds, selector.get("matchExpressions", ())))

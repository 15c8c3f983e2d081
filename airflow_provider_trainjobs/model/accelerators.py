"""Which resources are accelerators, and which of a pod's placement exists only because of them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_trainjobs.model.quantities import amount

# Each unit of these takes one process. NVIDIA's plugin may name a resource for its model, such as nvidia.com/a40, and
# the same prefix is used for network cards and shares of memory. One process drives all the TPUs of a pod.
_ONE_PROCESS_EACH = re.compile(
    r"(amd|nvidia)\.com/gpu|nvidia\.com/(gpu\.shared|mig-.+|(?i:(tesla[-_]?|rtx[-_]?[a-z]?|gb|gh|[abhlptv])\d+.*))"
    r"|habana\.ai/gaudi|gpu\.intel\.com/(i915|xe)|huawei\.com/Ascend\d+\w*"
)
_TPU = "google.com/tpu"
_CHOOSES_AN_ACCELERATOR = re.compile(r"cloud\.google\.com/gke-(accelerator|gpu|tpu).*")
# Machines without accelerators have these labels too.
_ON_ANY_MACHINE = re.compile(r"(topology\.)?kubernetes\.io/(arch|os|region|zone)|cloud\.google\.com/gke-spot")


def count_accelerators(limits: Mapping[str, Any], own_name: str) -> int:
    """`own_name` is the resource that the user has named as the accelerator."""
    others = sum(amount(value or 0) for name, value in limits.items() if _ONE_PROCESS_EACH.fullmatch(name))
    return int(amount(limits.get(own_name) or 0) or others)


def without_accelerator_placement(inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """What a helper with no devices inherits. GKE Autopilot refuses one that tolerates or selects them."""
    pod = dict(inherited["pod_patch"].get("spec", {}))
    selector = _other_labels(inherited["node_selector"])
    if pod.get("nodeSelector"):
        pod["nodeSelector"] = _other_labels(pod["nodeSelector"])
    own_pod = own.get("pod_patch", {}).get("spec", {})
    selectors = (selector, pod.get("nodeSelector"), own.get("node_selector"), own_pod.get("nodeSelector"))
    labels = [label for each in selectors for label in each or ()]
    has_affinity = any((each.get("affinity") or {}).get("nodeAffinity") for each in (pod, own_pod))
    # A helper that is held to some machines may be held to those with accelerators.
    is_held = has_affinity or not all(map(_ON_ANY_MACHINE.fullmatch, labels))

    def kept(tolerations: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        names = (inherited["gpu_resource"], _TPU)
        return [
            each
            for each in tolerations
            if is_held or not (each.get("key") in names or _ONE_PROCESS_EACH.fullmatch(each.get("key") or ""))
        ]

    if pod.get("tolerations"):
        pod["tolerations"] = kept(pod["tolerations"])
    patch = {**inherited["pod_patch"], "spec": pod} if pod else inherited["pod_patch"]
    return {
        **inherited,
        "node_selector": selector,
        "tolerations": tuple(kept(inherited["tolerations"])),
        "pod_patch": patch,
    }


def _other_labels(selector: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in selector.items() if not _CHOOSES_AN_ACCELERATOR.fullmatch(key)}

"""One role's pods as job arguments, with the task's own arguments winning over the manifest's fields."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Report, placeholder_hint
from airflow_provider_trainjobs.arguments.importers.imported import Replicas
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.spec import TRAINER

# The API server still accepts these, but no kubelet can mount them.
_REMOVED_VOLUMES = (
    *("glusterfs", "cephfs", "rbd", "flocker", "quobyte", "storageos", "scaleIO", "photonPersistentDisk", "gitRepo"),
)
_ARGUMENT_BY_RESOURCE = {"cpu": "cpu_per_node", "memory": "memory_per_node"}


def shape_of(replicas: Replicas, own: Mapping[str, Any], report: Report) -> dict[str, Any]:
    """`own` are the task's arguments for this role."""
    trainer, pod, metadata = deepcopy((replicas.trainer, replicas.pod, replicas.metadata))
    shape = {
        "image": trainer.pop("image", None),
        "command": trainer.pop("command", None),
        "args": trainer.pop("args", None),
        "node_selector": pod.pop("nodeSelector", None),
        "tolerations": pod.pop("tolerations", None),
        "env": _lift_env(trainer, own),
        **_lift_resources(trainer, own),
    }
    if "command" in own:
        shape["args"] = None  # they were meant for the other command
    if "image" not in own and (hint := placeholder_hint(shape["image"])):
        report.refuse(replicas.path_of("image"), f"is not an image name{hint}; or pass `image`")
    for kind in ("labels", "annotations"):
        for key in table(own, kind):
            metadata.get(kind, {}).pop(key, None)
    _settle_volumes(replicas, trainer, pod, own, report)
    pod["containers"] = [{"name": TRAINER, **trainer}] * bool(trainer) + pod.get("containers", [])
    patch = {"metadata": metadata, "spec": {key: value for key, value in pod.items() if value != []}}
    shape["pod_patch"] = {key: value for key, value in patch.items() if value}
    shape = {name: value for name, value in shape.items() if value}
    # A role's own settings hide the job's, so the task's arguments are repeated wherever the role has one.
    hidden = {*shape, *(["args"] if "command" in shape else [])}
    return layered(shape, {name: own.get(name) for name in hidden})


def _lift_env(trainer: dict[str, Any], own: Mapping[str, Any]) -> dict[str, str]:
    """What has a source, or may refer to something that has, stays in the template and so keeps its order."""
    entries = [each for each in trainer.pop("env", []) if each["name"] not in table(own, "secret_env")]
    plain = {each["name"]: each["value"] for each in entries if "$(" not in each.get("value", "$(")}
    if rest := [each for each in entries if each["name"] not in plain and each["name"] not in table(own, "env")]:
        trainer["env"] = rest
    return plain


def _lift_resources(trainer: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    resources = trainer.pop("resources", {})
    requests, limits = resources.pop("requests", {}), resources.pop("limits", {})
    shape: dict[str, Any] = {"extra_resources": {}}
    for name in {**limits, **requests}:
        request, limit = requests.get(name) or limits[name], limits.get(name)
        argument = _ARGUMENT_BY_RESOURCE.get(name)
        if (name.endswith("/gpu") or name == own.get("gpu_resource")) and "gpus_per_node" not in shape:
            shape |= {"gpus_per_node": limit or request, "gpu_resource": name}
        elif (
            "/" in name
            or (limit and amount(limit) == amount(request))
            or argument in own
            or name in table(own, "extra_resources")
        ):
            if argument:
                shape[argument] = limit or request
            else:
                shape["extra_resources"][name] = limit or request
        else:
            # An argument sets both sides. None takes away the limit that a preset's would leave.
            resources.setdefault("requests", {})[name] = request
            resources.setdefault("limits", {})[name] = limit
    if resources:
        trainer["resources"] = resources
    return shape


def _settle_volumes(
    replicas: Replicas, trainer: dict[str, Any], pod: dict[str, Any], own: Mapping[str, Any], report: Report
) -> None:
    taken = {str(path).rstrip("/") for path in table(own, "volumes")} | ({"/dev/shm"} if "shm_size" in own else set())
    mounts = trainer.pop("volumeMounts", [])
    if kept := [mount for mount in mounts if mount["mountPath"].rstrip("/") not in taken]:
        trainer["volumeMounts"] = kept
    others = [*pod.get("containers", []), *pod.get("initContainers", [])]
    in_use = {mount["name"] for each in (trainer, *others) for mount in each.get("volumeMounts", [])}
    replaced = {mount["name"] for mount in mounts} - in_use
    for position, volume in enumerate(pod.get("volumes", [])):
        for kind in _REMOVED_VOLUMES:
            if kind in volume and volume["name"] not in replaced:
                place = next((mount["mountPath"] for mount in mounts if mount["name"] == volume["name"]), "/path")
                report.refuse(
                    f"{replicas.path}.volumes[{position}].{kind}",
                    "Kubernetes no longer mounts this kind of volume. Offer the storage as a PersistentVolumeClaim, "
                    f'through a CSI driver or NFS, and name that here or pass volumes={{"{place}": CLAIM}}',
                )
    pod["volumes"] = [volume for volume in pod.get("volumes", []) if volume["name"] not in replaced]


def table(arguments: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """An argument of the wrong type is reported with the others, later."""
    value = arguments.get(name)
    return value if isinstance(value, Mapping) else {}

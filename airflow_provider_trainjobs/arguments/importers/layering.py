"""A manifest between its preset and the task's own arguments."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from airflow_provider_trainjobs import frameworks
from airflow_provider_trainjobs.arguments.importers.fields import Report
from airflow_provider_trainjobs.arguments.importers.imported import Imported, ImportedJob, Replicas
from airflow_provider_trainjobs.arguments.importers.shapes import shape_of, table
from airflow_provider_trainjobs.frameworks.base import Framework
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.spec import WORKER

# Fields of a pod that are arguments of the whole job.
_POD_FIELDS = {
    "serviceAccountName": "service_account_name",
    "priorityClassName": "priority_class_name",
    "terminationGracePeriodSeconds": "grace_period",
    "hostNetwork": "host_network",
    "imagePullSecrets": "image_pull_secrets",
}
_SIZES = ("nodes", "total_gpus", "total_resources")
_QUEUES = ("kueue_queue", "volcano_queue", "coscheduler")
_MAX_SINGLE_WORKERS = 32


def layer(job: Imported, preset: Mapping[str, Any], own: Mapping[str, Any], report: Report) -> dict[str, Any]:
    own = {name: value for name, value in own.items() if value is not None}
    roles = deepcopy(job.roles)
    manifest = layered(_job_wide(list(roles.values()), own), job.arguments)
    shapes = {name: shape_of(each, layered(own, _own_role(own, name)), report) for name, each in roles.items()}
    counts = {name: each.count for name, each in roles.items()}
    if any(name in own for name in _SIZES):
        manifest = _without(manifest, _SIZES)
    own = _settle_counts(job, shapes, counts, own)
    if not any(name in own or name in manifest for name in _SIZES):
        fewest = job.fewest_nodes if len(shapes) == 1 else None
        manifest["nodes"] = (fewest, counts[WORKER]) if fewest and fewest < counts[WORKER] else counts[WORKER]
    if len(shapes) == 1:
        manifest = layered(shapes[WORKER], manifest)
        if "command" in manifest:
            manifest.setdefault("args", [])  # a preset's were meant for another command
    else:
        manifest |= _several_roles(shapes, counts, own)
    if job.leader == LAUNCHER and LAUNCHER in shapes:  # a launcher runs ranks only if its role says how many
        slots = layered(manifest, own).get("procs_per_node") or shapes[LAUNCHER].get("gpus_per_node") or 1
        manifest["roles"][LAUNCHER]["procs_per_node"] = slots
    if "gpus_per_node" in job.fallbacks and not any("gpus_per_node" in each for each in (preset, manifest, own)):
        report.note(
            "spec.gpus", "is spread at 1 GPU a pod, the old operator's default; pass gpus_per_node to change it"
        )

    arguments = layered(job.fallbacks, preset)
    for upper in (manifest, own):
        # These are alternatives, so a higher layer's choice replaces a lower one's.
        for group in (_SIZES, _QUEUES):
            if any(name in upper for name in group):
                arguments = _without(arguments, group)
        arguments = layered(arguments, upper)
    set_here = {name for shape in shapes.values() for name in table(shape, "env")} - table(own, "secret_env").keys()
    if table(arguments, "secret_env"):
        arguments["secret_env"] = _without(arguments["secret_env"], set_here)
    _check_completeness(job, arguments, report)
    return {**arguments, "framework": _framework(job, own.get("framework"))}


def _check_completeness(job: Imported, arguments: Mapping[str, Any], report: Report) -> None:
    """Names the manifest's field, where the job's own checks would name only an argument."""
    first = LAUNCHER if LAUNCHER in job.roles else WORKER
    for name, replicas in job.roles.items():
        shape = layered(arguments, table(table(arguments, "roles"), name))
        if not shape.get("image"):
            report.refuse(f"{replicas.trainer_path}.image", "is required; set it, or pass `image`")
        if name == first and job.framework["name"] in ("mpi", "horovod") and not shape.get("command"):
            report.refuse(
                f"{replicas.trainer_path}.{job.command_field}",
                "is required, because the job prepares the container and then runs mpirun. "
                "Put the image's own entrypoint and command there, or pass `command`",
            )


def _job_wide(roles: list[Replicas], own: Mapping[str, Any]) -> dict[str, Any]:
    """Takes out of the pods what all of them agree on, and what the task sets itself."""
    arguments: dict[str, Any] = {}
    fields = [([each.pod for each in roles], key, name) for key, name in _POD_FIELDS.items()]
    fields.append(([each.trainer for each in roles], "imagePullPolicy", "image_pull_policy"))
    if all(each.pod.get("schedulerName") == "volcano" for each in roles):
        arguments["volcano_queue"] = "default"
        for each in roles:
            del each.pod["schedulerName"]
    for each in roles:
        if "serviceAccountName" in each.pod:  # its token is there unless the account says otherwise
            each.pod.setdefault("automountServiceAccountToken", None)
        if "user_id" in own:
            for holder in (each.pod, each.trainer):
                holder["securityContext"] = _without(table(holder, "securityContext"), ["runAsUser"])
    for holders, key, name in fields:
        value = holders[0].get(key)
        if name in own or all(holder.get(key) == value for holder in holders):
            arguments[name] = [each.get("name") for each in value] if value and key == "imagePullSecrets" else value
            for holder in holders:
                holder.pop(key, None)
    return {name: value for name, value in arguments.items() if value is not None}


def _settle_counts(
    job: Imported, shapes: dict[str, dict[str, Any]], counts: dict[str, int], own: dict[str, Any]
) -> dict[str, Any]:
    """`nodes` counts a Master or Chief too. Returns the task's arguments with `nodes` as a count of workers."""
    leader = job.leader
    if leader not in shapes:
        return own
    nodes = int(own["nodes"]) if str(own.get("nodes")).isdecimal() else None
    alone = WORKER not in shapes or nodes == 1
    if alone or (job.peers and shapes[leader] == shapes[WORKER] and not table(own, "roles").keys() & shapes.keys()):
        shapes[WORKER], counts[WORKER] = shapes.pop(leader), counts.pop(leader) + counts.get(WORKER, 0)
        return own
    if nodes:
        counts[WORKER] = nodes - counts[leader]
        own = {**own, "nodes": counts[WORKER]}
    if job.peers and "command" not in layered(shapes[WORKER], own) and 1 < counts[WORKER] <= _MAX_SINGLE_WORKERS:
        # Only Kubernetes can tell an image's entrypoint its rank, and it cannot add: so each pod is a role.
        for index in range(1, counts[WORKER]):
            name = f"{WORKER}-{index}"
            shapes[name], counts[name] = {**layered(shapes[WORKER], _own_role(own, WORKER)), "helper": False}, 1
        counts[WORKER] = 1
        return {**own, "nodes": 1} if nodes else own
    return own


def _several_roles(
    shapes: Mapping[str, dict[str, Any]], counts: Mapping[str, int], own: Mapping[str, Any]
) -> dict[str, Any]:
    roles = {name: shape if name == WORKER else {**shape, "nodes": counts[name]} for name, shape in shapes.items()}
    # total_gpus is divided by the job's own figure, which the other roles must then not inherit.
    gpus = {name: value for name, value in shapes[WORKER].items() if name in ("gpus_per_node", "gpu_resource")}
    if gpus and "gpus_per_node" not in own:
        roles = {name: {"gpus_per_node": 0, **role} for name, role in roles.items()}
    return {**gpus, "roles": roles}


def _framework(job: Imported, given: object) -> Framework:
    """An argument that names the manifest's own framework changes only the options that it gives."""
    framework = frameworks.resolve(job.framework)
    if given is not None:
        chosen = frameworks.resolve(given)
        if type(chosen) is not type(framework):
            return chosen
        framework = framework.model_copy(update={name: getattr(chosen, name) for name in chosen.model_fields_set})
    return ImportedJob(framework=framework, variables=job.variables) if job.variables else framework


def _own_role(own: Mapping[str, Any], name: str) -> dict[str, Any]:
    return _without(table(table(own, "roles"), name), ["nodes"])


def _without(values: Mapping[str, Any], names: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}

"""Kubeflow Trainer's TrainJob, on its stock runtimes."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.arguments.importers.mpi_operator import HOSTFILE_DIR, count_the_launcher
from airflow_provider_trainjobs.arguments.importers.pods import read_container, read_env, read_template
from airflow_provider_trainjobs.arguments.importers.training_operator import read_procs
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.plan import Plan, RolePlan
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.spec import WORKER

_NODE = "node"
_PORT = 29500
_MPI = {"name": "mpi", "extra_hostfile_dirs": [HOSTFILE_DIR]}
_RUNTIMES: dict[str, dict[str, Any]] = {
    "torch-distributed": {"name": "torch", "port": _PORT},
    "jax-distributed": {"name": "jax", "port": _PORT},
    "xgboost-distributed": {"name": "xgboost", "port": _PORT, "start_tracker": False},
    "deepspeed-distributed": _MPI,
    "mlx-distributed": _MPI,
    "mpi-distributed": _MPI,
}
_TORCH_IMAGE = "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"
_NEVER_SET = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "NODE_RANK", "LOCAL_RANK")
_MPI_USER = 1000


def train_job(spec: Fields, job: Imported) -> None:
    reference = spec.child("runtimeRef")
    reference.take("apiGroup")
    reference.take("kind")
    if (runtime := reference.get("name", str)) not in _RUNTIMES:
        reference.refuse("name", f"must be a stock runtime: {', '.join(_RUNTIMES)}. Put another's settings in a preset")
    job.framework = dict(_RUNTIMES.get(runtime, _RUNTIMES["torch-distributed"]))
    spec.refuse_if_set("initializer", "nothing would fetch the dataset or model; do it in an earlier task, to a volume")
    for kind in ("labels", "annotations"):
        job.arguments[kind] = {**job.arguments.get(kind, {}), **spec.get(kind, dict)}

    trainer = spec.child("trainer")
    count = trainer.count("numNodes") or 1
    job.arguments["procs_per_node"] = read_procs(trainer, "numProcPerNode")
    words = Fields({key: trainer.take(key) for key in ("image", "command", "args")}, trainer.path, spec.report)
    container = {**read_container(words, resources=trainer.child("resourcesPerNode")), "env": read_env(trainer)}
    node = Replicas(count, spec.path, trainer.path, container, {})
    if job.framework["name"] == "torch":
        job.variables, job.fallbacks["image"] = _torch_variables, _TORCH_IMAGE
        if "image" not in container:
            trainer.note("image", f"is not set, so unless the task or its preset names one it is {_TORCH_IMAGE}")
    if job.framework["name"] == "mpi":
        node.trainer["securityContext"], node.pod["securityContext"] = {"runAsUser": _MPI_USER}, {"fsGroup": _MPI_USER}
        job.roles[LAUNCHER] = replace(deepcopy(node), count=1)
        node.count -= 1
    if node.count:
        job.roles[WORKER] = node
    for targets, template in _overrides(spec):
        _apply(template, targets, job)
    if LAUNCHER in job.roles:
        count_the_launcher(job)
    else:
        job.old_hosts[WORKER] = f"{job.name}-{_NODE}-0"


def _overrides(spec: Fields) -> list[tuple[list[str], Fields]]:
    """Pod templates and the jobs that they are for, in the three forms that releases have had."""
    found = []
    for key in ("podSpecOverrides", "podTemplateOverrides"):
        for entry in spec.children(key):
            targets = [target.get("name", str) for target in entry.children("targetJobs")]
            if key == "podSpecOverrides":
                entry = Fields({"spec": entry.rest()}, entry.path, spec.report)
            found.append((targets, entry))
    for entry in spec.children("runtimePatches"):
        for key in ("manager", "time"):
            entry.no_effect(key, "it says who made the patch")
        job_set = entry.child("trainingRuntimeSpec").child("template")
        job_set.no_effect("metadata", "there is no JobSet; use the TrainJob's own metadata")
        for each in job_set.child("spec").children("replicatedJobs"):
            template = each.child("template")
            template.no_effect("metadata", "use the TrainJob's own metadata")
            found.append(([each.get("name", str)], template.child("spec").child("template")))
    return found


def _apply(template: Fields, targets: list[str], job: Imported) -> None:
    patch = read_template(template, 1, _NODE, is_patch=True)
    if patch.pod.get("containers") or patch.pod.get("initContainers"):
        template.report.refuse(patch.path, f"the stock runtimes have one container, named {_NODE}")
    for target in targets:
        if not (replicas := job.roles.get(WORKER if target == _NODE else target)):
            template.report.note(template.path, f"has no effect on {target}, which has no pods in this job")
            continue
        replicas.trainer = patched(replicas.trainer, patch.trainer)
        replicas.pod, replicas.metadata = patched(replicas.pod, patch.pod), patched(replicas.metadata, patch.metadata)


def _torch_variables(plan: Plan, role: RolePlan) -> dict[str, str | None]:
    """The runtime sets only torchrun's own variables. Without GPUs, it starts one process for each CPU."""
    unset: dict[str, str | None] = dict.fromkeys(_NEVER_SET)
    if role.shape.procs_per_node or role.shape.gpus:
        return unset
    requests = {**role.shape.resources, **role.shape.trainer_patch.get("resources", {}).get("requests", {})}
    return {**unset, "PET_NPROC_PER_NODE": str(max(1, math.ceil(amount(requests.get("cpu", 1)))))}

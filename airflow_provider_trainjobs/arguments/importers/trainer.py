"""Kubeflow Trainer's TrainJob, over its runtime."""

import math

from airflow_provider_trainjobs.arguments.importers.fields import Fields, Report
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.arguments.importers.mpi_operator import (
    count_the_launcher,
    give_a_command,
    take_the_command,
)
from airflow_provider_trainjobs.arguments.importers.pods import read_container, read_env, read_template
from airflow_provider_trainjobs.arguments.importers.policy import read_marks
from airflow_provider_trainjobs.arguments.importers.trainer_runtimes import NODE, Runtime, find_runtime
from airflow_provider_trainjobs.arguments.importers.training_operator import read_procs
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.merging import layered, patched
from airflow_provider_trainjobs.model.plan import Plan, RolePlan
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.record import KUEUE_QUEUE_LABEL
from airflow_provider_trainjobs.model.spec import WORKER

_TORCH_IMAGE = "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"
_NEVER_SET = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "NODE_RANK", "LOCAL_RANK")
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_SSH_VOLUME = "mpi-ssh-auth"


def train_job(spec: Fields, job: Imported) -> None:
    runtime = find_runtime(spec, job)
    job.framework = runtime.framework
    spec.refuse_if_set("initializer", "nothing would fetch the dataset or model; do it in an earlier task, to a volume")
    for targets, template in _overrides(spec, runtime):
        _patch(template, targets, runtime)
    trainer = spec.child("trainer")
    _read_the_container(trainer, runtime)
    job.arguments["procs_per_node"] = (
        read_procs(trainer, "numProcPerNode") if "numProcPerNode" in trainer else runtime.procs
    )
    node = runtime.jobs[runtime.node_job]
    if nodes := trainer.count("numNodes") or runtime.nodes or int(runtime.is_stock):
        node.count = nodes - runtime.launcher_is_node
    if runtime.is_mpi:
        _add_the_launcher(runtime, job, spec.report)
    if node.count:
        job.roles[WORKER], job.old_hosts[WORKER] = node, f"{job.name}-{runtime.node_job}-0"
    if runtime.launcher_is_node:
        count_the_launcher(job)
    if job.framework["name"] == "torch":
        job.variables = _torch_variables
    if job.framework["name"] == "torch" and runtime.is_stock:
        job.fallbacks["image"] = _TORCH_IMAGE
        if "image" not in node.trainer:
            trainer.note("image", f"is not set, so unless the task or its preset names one it is {_TORCH_IMAGE}")
    _read_marks_and_queues(spec, runtime, job)


def _read_the_container(trainer: Fields, runtime: Runtime) -> None:
    """As under Trainer, the other pods of an MPI job take the variables and resources only if all are nodes."""
    words = {key: trainer.take(key) for key in ("image", "command", "args")}
    given = read_container(Fields(words, trainer.path, trainer.report), resources=trainer.child("resourcesPerNode"))
    given |= {key: None for key, value in words.items() if value == []}
    if env := read_env(trainer):
        given["env"] = env
    if "resources" in given and runtime.is_mpi and not runtime.launcher_is_node:
        trainer.note("resourcesPerNode", f"goes to the job {runtime.trainer_job} alone, as runLauncherAsNode is off")
    # A stock runtime's own image is not known here, so all its pods take the TrainJob's.
    shared = ["env", "resources"] * runtime.launcher_is_node + ["image"] * runtime.is_stock
    for name, replicas in runtime.jobs.items():
        taken = {key: value for key, value in given.items() if name == runtime.trainer_job or key in shared}
        replicas.trainer = patched(replicas.trainer, taken)
        fields = [*(taken.keys() - {"env"}), *(f"env[{entry['name']}]" for entry in taken.get("env", []))]
        replicas.moved = dict.fromkeys(fields, trainer.path)


def _add_the_launcher(runtime: Runtime, job: Imported, report: Report) -> None:
    job.roles[LAUNCHER], job.old_hosts[LAUNCHER] = runtime.jobs[LAUNCHER], f"{job.name}-{LAUNCHER}-0"
    job.roles[LAUNCHER].count = 1
    give_a_command(job.roles[LAUNCHER], job.framework.get("implementation", "openmpi"), report)
    take_the_command(runtime.jobs[NODE], report)
    for replicas in runtime.jobs.values():
        containers = [replicas.trainer, *replicas.pod.get("containers", []), *replicas.pod.get("initContainers", [])]
        if any(mount["name"] == _SSH_VOLUME for each in containers for mount in each.get("volumeMounts", [])):
            report.refuse(
                replicas.path,
                f"mounts Trainer's volume {_SSH_VOLUME}, which will not exist. The job brings its own ssh key and "
                "settings, so remove that mount and whatever copies keys from it",
            )


def _read_marks_and_queues(spec: Fields, runtime: Runtime, job: Imported) -> None:
    for kind in ("labels", "annotations"):
        job.arguments[kind] = {**runtime.marks.get(kind, {}), **job.arguments.get(kind, {}), **spec.get(kind, dict)}
    for key in (key for key in runtime.marks.get("annotations", {}) if "jobset.sigs.k8s.io/" in key):
        spec.report.note(f"annotations[{key}]", "has no effect: there is no JobSet; use the pods' affinity")
    queue = job.arguments["labels"].pop(KUEUE_QUEUE_LABEL, None)
    job.arguments["kueue_queue"] = job.arguments["kueue_queue"] or queue
    if not runtime.gang:
        return
    schedulers = [replicas.pod.pop("schedulerName", None) for replicas in job.roles.values()]
    if runtime.gang == "volcano":
        job.arguments["volcano_queue"] = job.arguments["annotations"].pop(_VOLCANO_QUEUE, "default")
    else:
        job.arguments["coscheduler"] = next(filter(None, schedulers), "default-scheduler")


def _overrides(spec: Fields, runtime: Runtime) -> list[tuple[list[str], Fields]]:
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
        runtime.marks = layered(runtime.marks, read_marks(job_set.child("metadata")))
        for each in job_set.child("spec").children("replicatedJobs"):
            template = each.child("template")
            template.no_effect("metadata", "use the TrainJob's own metadata")
            found.append(([each.get("name", str)], template.child("spec").child("template")))
    return found


def _patch(template: Fields, targets: list[str], runtime: Runtime) -> None:
    patch = read_template(template, 1, NODE, is_patch=True)
    for target in targets:
        if not (replicas := runtime.jobs.get(target)):
            template.report.note(template.path, f"has no effect on {target}, which has no pods in this job")
            continue
        for name in sorted(_other_containers(patch) - _other_containers(replicas)):
            template.report.refuse(patch.path, f"changes the container {name}, which the runtime's {target} lacks")
        replicas.trainer = patched(replicas.trainer, patch.trainer)
        replicas.pod, replicas.metadata = patched(replicas.pod, patch.pod), patched(replicas.metadata, patch.metadata)


def _other_containers(replicas: Replicas) -> set[str]:
    return {each["name"] for key in ("containers", "initContainers") for each in replicas.pod.get(key, [])}


def _torch_variables(plan: Plan, role: RolePlan) -> dict[str, str | None]:
    """The runtime sets only torchrun's own variables. Without GPUs, it starts one process for each CPU."""
    unset: dict[str, str | None] = dict.fromkeys(_NEVER_SET)
    if role.shape.procs_per_node or role.shape.gpus:
        return unset
    requests = {**role.shape.resources, **role.shape.trainer_patch.get("resources", {}).get("requests", {})}
    return {**unset, "PET_NPROC_PER_NODE": str(max(1, math.ceil(amount(requests.get("cpu", 1)))))}

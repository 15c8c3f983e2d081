"""Kubeflow Trainer's runtimes: the stock ones, and a TrainingRuntime or ClusterTrainingRuntime from a file."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from airflow_provider_trainjobs.arguments.importers.documents import RUNTIME_KINDS, name_of
from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.arguments.importers.mpi_operator import HOSTFILE_DIR, read_ssh_settings
from airflow_provider_trainjobs.arguments.importers.pods import read_template
from airflow_provider_trainjobs.arguments.importers.policy import RESTARTS, read_marks, read_run_policy
from airflow_provider_trainjobs.arguments.importers.training_operator import read_procs
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER

NODE = "node"  # The name of both the replicated job that trains and its container.
_PORT = 29500
_FRAMEWORKS: dict[str, dict[str, Any]] = {
    "torch": {"name": "torch", "port": _PORT},
    "jax": {"name": "jax", "port": _PORT},
    "xgboost": {"name": "xgboost", "port": _PORT, "start_tracker": False},
    "mpi": {"name": "mpi", "extra_hostfile_dirs": [HOSTFILE_DIR]},
}
_STOCK = {f"{name}-distributed": name for name in _FRAMEWORKS} | {
    "deepspeed-distributed": "mpi",
    "mlx-distributed": "mpi",
}
_MPI_USER = 1000
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_TORCH_VARIABLES = ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")


@dataclass
class Runtime:
    framework: dict[str, Any]
    is_stock: bool = False
    jobs: dict[str, Replicas] = field(default_factory=dict)  # by the names of its replicated jobs
    node_job: str = NODE
    trainer_job: str = ""  # the one that takes the TrainJob's image and command
    nodes: int | None = None
    procs: int | None = None
    launcher_is_node: bool = False
    gang: str = ""  # volcano or coscheduling
    marks: dict[str, Any] = field(default_factory=dict)

    @property
    def is_mpi(self) -> bool:
        return bool(self.framework["name"] == "mpi")


def find_runtime(spec: Fields, job: Imported) -> Runtime:
    """A runtime in the manifest beats a stock one of its name. It is taken out of the job's other documents."""
    reference = spec.child("runtimeRef")
    reference.take("apiGroup")
    kind, name = reference.get("kind", str) or "ClusterTrainingRuntime", reference.get("name", str)
    given = [each for each in job.other_documents if each.get("kind") in RUNTIME_KINDS]
    named = [each for each in given if name_of(each) == name]
    matches = [each for each in named if each["kind"] == kind] or named
    if len(matches) > 1:
        reference.refuse("name", f"fits {len(matches)} runtimes in the manifest; keep one")
    if matches:
        job.other_documents.remove(document := matches[0])
        return _read(Fields(document, f"{document['kind']}[{name}]", spec.report), job)
    if name not in _STOCK:
        held = f" The manifest has only {', '.join(map(name_of, given[:10]))}." if given else ""
        reference.refuse(
            "name",
            f"must be a stock runtime ({', '.join(_STOCK)}), or one that the manifest holds.{held} "
            "Save it with `kubectl get trainingruntime NAME -o yaml` (or clustertrainingruntime), "
            'and pass manifest=["job.yaml", "runtime.yaml"]',
        )
    return _stock(_STOCK.get(name, "torch"), spec)


def _stock(framework: str, spec: Fields) -> Runtime:
    node = Replicas(1, spec.path, spec.path_of("trainer"), {}, {})
    runtime = Runtime(dict(_FRAMEWORKS[framework]), is_stock=True, jobs={NODE: node}, trainer_job=NODE)
    if runtime.is_mpi:
        node.trainer["securityContext"], node.pod["securityContext"] = {"runAsUser": _MPI_USER}, {"fsGroup": _MPI_USER}
        runtime.jobs[LAUNCHER], runtime.trainer_job, runtime.launcher_is_node = deepcopy(node), LAUNCHER, True
    return runtime


def _read(document: Fields, job: Imported) -> Runtime:
    for key in ("apiVersion", "kind", "metadata", "status"):  # These describe the runtime, and never reach a job.
        document.take(key)
    spec = document.child("spec")
    runtime = _read_ml_policy(spec.child("mlPolicy"))
    runtime.gang = _read_pod_group_policy(spec.child("podGroupPolicy"))
    template = spec.child("template")
    runtime.marks = read_marks(template.child("metadata"))
    job_set = template.child("spec")
    _read_job_set(job_set, job)
    _read_replicated_jobs(job_set, runtime, job)
    return runtime


def _read_ml_policy(policy: Fields) -> Runtime:
    if "flux" in policy:
        policy.refuse("flux", "needs a Flux broker, which this job does not start; use an mpi runtime")
    name, *others = [name for name in _FRAMEWORKS if name in policy] or [""]
    for other in others:
        policy.refuse(other, f"cannot be combined with {name}")
    runtime = Runtime(dict(_FRAMEWORKS.get(name, {"name": "plain"})), nodes=policy.count("numNodes"))
    options = policy.child(name) if name else policy
    if name == "torch":
        runtime.procs = read_procs(options, "numProcPerNode")
        options.no_effect("elasticPolicy", "Trainer never acted on it; nodes=(min, max) makes a job elastic")
        options.refuse_if_set("envInjection", "only the training container gets the PET_* variables; remove it")
    if name == "mpi":
        runtime.framework["implementation"] = read_ssh_settings(options)
        runtime.launcher_is_node = options.get("runLauncherAsNode", bool)
        procs = options.count("numProcPerNode")
        runtime.procs = None if procs == 1 else procs  # To Trainer, a runtime's 1 means one for each GPU.
    return runtime


def _read_pod_group_policy(policy: Fields) -> str:
    if "volcano" in policy:
        policy.child("volcano").refuse_if_set("networkTopology", "is not passed to Volcano; use the pods' affinity")
        return "volcano"
    if "coscheduling" in policy:
        policy.child("coscheduling").no_effect("scheduleTimeoutSeconds", "the job waits for all its pods")
        return "coscheduling"
    return ""


def _read_job_set(spec: Fields, job: Imported) -> None:
    read_run_policy(spec, job)
    network = spec.child("network")
    job.old_domains.add(network.get("subdomain", str))
    for key in ("enableDNSHostnames", "publishNotReadyAddresses"):
        network.no_effect(key, "each pod has a name from its start", unless=(True,))
    spec.no_effect("successPolicy", "the job succeeds when its launcher has, or else when all its nodes have")
    spec.no_effect("failurePolicy", RESTARTS)
    spec.no_effect("startupPolicy", "the command starts once all pods are there")
    spec.no_effect("coordinator", "node 0's address is $TRAINJOB_LEADER_ADDR")
    spec.refuse_if_set("volumeClaimPolicies", "no claim is created; make it beforehand, and name it in `volumes`")


def _read_replicated_jobs(job_set: Fields, runtime: Runtime, job: Imported) -> None:
    entries = [_ReplicatedJob(each) for each in job_set.children("replicatedJobs")]
    labelled = next((each.name for each in entries if each.step == "trainer"), "")
    if not runtime.is_mpi:
        runtime.node_job = labelled or (entries[0].name if len(entries) == 1 else NODE)
    wanted = [LAUNCHER, NODE] if runtime.is_mpi else [runtime.node_job]
    runtime.trainer_job = labelled if labelled in wanted else wanted[0]
    reserved = _TORCH_VARIABLES if runtime.framework["name"] == "torch" else ()
    for each in entries:
        if each.name in wanted and each.name not in runtime.jobs:
            runtime.jobs[each.name] = each.read(job, reserved)
        else:
            each.refuse()
    for name in wanted:
        if name not in runtime.jobs:
            job_set.refuse("replicatedJobs", f"needs a job named {name}")
            runtime.jobs[name] = Replicas(1, job_set.path, job_set.path, {}, {})


class _ReplicatedJob:
    def __init__(self, entry: Fields) -> None:
        self.name = entry.get("name", str)
        self._entry, self._template = entry, entry.child("template")
        self._metadata = self._template.child("metadata")
        self._marks = read_marks(self._metadata)
        self.step = self._marks.get("labels", {}).pop(_STEP_LABEL, "")

    def read(self, job: Imported, reserved: tuple[str, ...]) -> Replicas:
        entry, spec = self._entry, self._template.child("spec")
        for kind in (kind for kind, marks in self._marks.items() if marks):
            self._metadata.note(kind, "have no effect: put them on the pod template or the TrainJob")
        entry.no_effect("replicas", "numNodes gives the number of pods", unless=(1,))
        entry.no_effect("groupName", "there is no JobSet", unless=("default",))
        entry.no_effect("dependsOn", "the command starts once all pods are there")
        read_run_policy(spec, job)
        spec.no_effect("completionMode", "each pod has an index", unless=("Indexed",))
        for key in ("podFailurePolicy", "podReplacementPolicy", "backoffLimitPerIndex"):
            spec.no_effect(key, RESTARTS)
        count = spec.count("parallelism") or 1
        spec.no_effect("completions", "all pods run at once", unless=(count,))
        return read_template(spec.child("template"), count, NODE, reserved)

    def refuse(self) -> None:
        self._entry.rest()
        self._template.rest()
        advice = "do its work in an earlier task, to a volume" if "initializer" in f"{self.step} {self.name}" else ""
        self._entry.report.refuse(
            self._entry.path,
            f"is the job {self.name}, and only the one that trains and an MPI launcher can run. "
            f"Remove it, and {advice or 'run it as a task of its own, or as a helper in `roles`'}",
        )

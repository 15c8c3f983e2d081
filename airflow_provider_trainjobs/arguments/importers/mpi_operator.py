"""MPIJob, from v1alpha1 to v2beta1."""

import re
from pathlib import PurePosixPath

from airflow_provider_trainjobs.arguments.importers.fields import Fields, Report
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.arguments.importers.pods import read_replica_specs, read_template
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.plan import Plan, RolePlan
from airflow_provider_trainjobs.model.spec import WORKER

HOSTFILE_DIR = "/etc/mpi"
_IMPLEMENTATIONS = {"OpenMPI": "openmpi", "Intel": "intel", "MPICH": "mpich"}
_PROGRAMS = re.compile(r"mpirun.*|mpiexec.*|horovodrun|deepspeed|(ba)?sh|python[\d.]*")
_SHELL_CALL = re.compile(r"^(\S*/)?(ba)?sh -\w*c( --)? ")
_WAITS = re.compile(
    r"(exec |sudo )*(\S*/)?(sshd\b.*|sleep \S+|tail -f /dev/null|service ssh (re)?start|ssh start|ssh-keygen -A"
    r"|mkdir -p \S*/run/sshd/?|wait|true|set -\w+|)"
)
# What the entrypoint of Intel's images is there for.
_WITH_ONEAPI = ["bash", "-c", 'f=/opt/intel/oneapi/setvars.sh; [ ! -r "$f" ] || . "$f" ""; exec "$@"', "bash"]


def ssh_mpi_job(spec: Fields, job: Imported) -> None:
    implementation = read_ssh_settings(spec)
    for key in ("launcherCreationPolicy", "waitForWorkers"):
        spec.no_effect(key, "the command starts once all workers answer", unless=("WaitForWorkersReady", True))
    implementation = spec.choice("mpiDistribution", {**_IMPLEMENTATIONS, "IntelMPI": "intel"}, default=implementation)
    job.framework = {"name": "mpi", "implementation": implementation, "extra_hostfile_dirs": [HOSTFILE_DIR]}
    job.arguments["procs_per_node"] = spec.count("slotsPerWorker") or 1
    job.variables = _variables
    specs = spec.child("mpiReplicaSpecs")
    read_replica_specs(specs, job, {LAUNCHER: LAUNCHER, WORKER: WORKER}, spec.get("mainContainer", str) or "mpi")
    also_works = spec.get("runLauncherAsWorker", bool)
    if not (launcher := job.roles.get(LAUNCHER)):
        return specs.refuse("Launcher", "is required")
    if launcher.count != 1:
        specs.refuse("Launcher.replicas", "must be 1")
    give_a_command(launcher, implementation, spec.report)
    if worker := job.roles.get(WORKER):
        take_the_command(worker, spec.report)
    if also_works or not worker:
        count_the_launcher(job)
    return None


def mpi_job(spec: Fields, job: Imported) -> None:
    """v1alpha2 and v1."""
    _note_the_transport(spec)
    ssh_mpi_job(spec, job)


def first_mpi_job(spec: Fields, job: Imported) -> None:
    """v1alpha1: one template, and a count of replicas or a total of some resource."""
    _note_the_transport(spec)
    spec.no_effect("launcherOnMaster", "the launcher is placed like any other pod", unless=(False,))
    job.framework = {"name": "mpi", "separate_launcher": True, "extra_hostfile_dirs": [HOSTFILE_DIR]}
    job.roles[WORKER] = replicas = read_template(spec.child("template"), spec.count("replicas") or 1)
    job.old_hosts[WORKER], job.variables = f"{job.name}-{WORKER}", _variables
    give_a_command(replicas, "openmpi", spec.report)
    gpus, units = spec.count("gpus"), spec.count("processingUnits")
    if gpus and units:
        spec.refuse("processingUnits", "cannot be combined with gpus")
    gpus_each, units_each = spec.count("gpusPerNode"), spec.count("processingUnitsPerNode")
    total, each = (gpus, gpus_each) if gpus else (units, units_each)
    resource, slots = spec.get("processingResourceType", str) or "nvidia.com/gpu", spec.count("slotsPerWorker")
    if resource == "cpu" and not gpus:
        limit = replicas.trainer.get("resources", {}).get("limits", {}).get("cpu", "")
        each = min(each or 1, total) if total else int(limit) if limit.isdecimal() else None
        slots = slots or each
        if total:
            job.arguments |= {"total_resources": {"cpu": total}, "cpu_per_node": each}
    elif total:
        job.arguments |= {"total_gpus": total, "gpus_per_node": each, "gpu_resource": None if gpus else resource}
        job.fallbacks["gpus_per_node"] = 1
    job.arguments["procs_per_node"] = slots


def read_ssh_settings(spec: Fields) -> str:
    """Returns the implementation of MPI."""
    spec.no_effect("sshAuthMountPath", "the job brings its own ssh key and settings, for any user")
    return spec.choice("mpiImplementation", _IMPLEMENTATIONS, default="openmpi")


def count_the_launcher(job: Imported) -> None:
    """For a launcher that also runs ranks. Where its pod is like the workers', they become one role."""
    job.leader, job.peers = LAUNCHER, True
    if worker := job.roles.get(WORKER):
        worker.trainer |= {
            key: value for key, value in job.roles[LAUNCHER].trainer.items() if key in ("command", "args")
        }


def _note_the_transport(spec: Fields) -> None:
    spec.report.note(
        "apiVersion",
        "this version reached its workers with kubectl exec, and here they need sshd. "
        'If the image has none, pass framework=Mpi(transport="exec", kubectl_image=...)',
    )


def give_a_command(launcher: Replicas, implementation: str, report: Report) -> None:
    """MPI prepares the container first, so the image's entrypoint cannot be left to start it."""
    args = launcher.trainer.get("args")
    if "command" in launcher.trainer or not args or not _PROGRAMS.fullmatch(PurePosixPath(str(args[0])).name):
        return
    launcher.trainer["command"] = _WITH_ONEAPI if implementation == "intel" else [args.pop(0)]
    report.note(launcher.path_of("args"), "run without the image's entrypoint; to keep that, put it in `command`")


def take_the_command(worker: Replicas, report: Report) -> None:
    line = " ".join(str(word) for key in ("command", "args") for word in worker.trainer.pop(key, []))
    steps = re.split(r"[;&|\n]", _SHELL_CALL.sub("", line))
    if not all(_WAITS.fullmatch(step.strip()) for step in steps):
        report.refuse(
            worker.path_of("command"),
            "does more than wait for mpirun, and workers run no command here. "
            "Move that work to the image, an init container, or the command that mpirun starts",
        )
    elif line:
        report.note(worker.path_of("command"), "has no effect, nor have its args: the job starts sshd itself")
    for probe in ("readinessProbe", "livenessProbe"):
        if worker.trainer.pop(probe, None):
            report.note(f"{worker.trainer_path}.{probe}", "has no effect: the launcher waits for each worker to answer")


def _variables(plan: Plan, role: RolePlan) -> dict[str, str]:
    if role.name != LAUNCHER:
        return {"K_MPI_JOB_ROLE": WORKER}
    # Otherwise a CUDA image sees every GPU of the machine, though it asked for none.
    no_gpus = {} if role.slots or role.shape.gpus else {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
    return {"K_MPI_JOB_ROLE": LAUNCHER, **no_gpus}

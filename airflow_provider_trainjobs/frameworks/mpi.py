"""Open MPI, MPICH and Intel MPI: a bare `mpirun python train.py` on node 0 uses every slot of every node."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import ClassVar, Literal

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import Framework, standard_roles
from airflow_provider_trainjobs.frameworks.launcher_flags import MPI_LAUNCHERS, Size, refuse_contradiction
from airflow_provider_trainjobs.frameworks.mpi_transports import NO_TRANSPORT, Transport, over_exec, over_ssh
from airflow_provider_trainjobs.model import fields as f
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import stacked
from airflow_provider_trainjobs.model.plan import HOSTFILE, JOB_DIR, Plan, RolePlan, Site, scratch_mount
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.spec import TRAINER, WORKER, JobSpec, RoleSpec

LAUNCHER = "launcher"

_AGENT = f"{JOB_DIR}/scratch/mpi/bin/ssh"
_HYDRA_HOSTFILE = f"{JOB_DIR}/scratch/mpi/hydra-hostfile"
# Every implementation's names are set whichever was named: one that finds none of its own
# puts all ranks on the launcher, and exits 0.
_LAUNCH_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_orte_default_hostfile": HOSTFILE,
    "OMPI_MCA_plm_rsh_agent": _AGENT,
    "PRTE_MCA_prte_default_hostfile": HOSTFILE,
    "PRTE_MCA_plm_ssh_agent": _AGENT,
    # Otherwise pods that share a machine all bind their ranks to its first cores.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "HYDRA_HOST_FILE": _HYDRA_HOSTFILE,
    "HYDRA_LAUNCHER": "ssh",
    "HYDRA_LAUNCHER_EXEC": _AGENT,
    "HYDRA_ENV": "none",  # otherwise the launcher's variables replace each pod's own
    "I_MPI_HYDRA_HOST_FILE": _HYDRA_HOSTFILE,
    "I_MPI_HYDRA_BOOTSTRAP": "ssh",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC": _AGENT,
}
# A launcher that runs no ranks: its argument, and the most that it inherits.
_LAUNCHER_SIZE = {"cpu": ("cpu_per_node", "1"), "memory": ("memory_per_node", "2Gi")}


class Mpi(Framework):
    implementation: Literal["openmpi", "mpich", "intel"] = "openmpi"
    transport: Literal["ssh", "exec"] = "ssh"
    separate_launcher: bool = False
    port: f.Port = 2222
    key_secret: f.ObjectName | None = None
    kubectl_image: f.Image | None = None
    extra_hostfile_dirs: tuple[f.MountPath, ...] = ()

    one_process_a_device: ClassVar[bool] = True

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        launcher, workers, helpers = self._roles(spec, site)
        if problems := list(self._problems(spec, [launcher, *workers])):
            raise invalid(*problems)
        hosts = sum(role.count for role in (launcher, *workers) if role.slots)
        refuse_contradiction(launcher, MPI_LAUNCHERS, Size(hosts, hosts))
        transport = self._transport() if workers else NO_TRANSPORT
        hooks = ("mpi.sh", "mpi-ranks.sh", "mpi-group.sh", *transport.hooks)
        env = self._settings(spec, workers[0] if workers else launcher)
        mounts = [scratch_mount("mpi-hosts", folder) for folder in self._hostfile_dirs]
        patch = {"spec": {"containers": [{"name": TRAINER, "volumeMounts": mounts}]}}
        roles = [transport.equip(replace(role, env=env, hooks=hooks, pod_patch=patch)) for role in (launcher, *workers)]
        scripts = {f"mpi-bin-{name}.sh": pod.scripts(file)[file] for name, file in self._stand_ins().items()}
        scripts |= pod.scripts(*hooks, "mpi-session.sh", "mpi-kubectl-init.sh")
        return Plan(
            (*roles, *helpers),
            scripts=scripts,
            secret_files=transport.secret_files,
            # Claimed with either transport: mpirun would take a pod with its own address for itself.
            ports=(self.port,) if workers else (),
            exec_access=transport.exec_access,
        )

    @property
    def _hostfile_dirs(self) -> list[str]:
        return sorted({str(PurePosixPath(folder)) for folder in self.extra_hostfile_dirs})

    def _stand_ins(self) -> dict[str, str]:
        """Programs that come first on PATH, and their files in pod."""
        intel = ("mpirun", "mpiexec", "mpiexec.hydra") if self.implementation == "intel" else ()
        return {"ssh": "mpi-bin-ssh.sh", **dict.fromkeys(intel, "mpi-bin-intel.sh")}

    def _settings(self, spec: JobSpec, worker: RolePlan) -> dict[str, str]:
        return {
            **_LAUNCH_SETTINGS,
            "I_MPI_PERHOST": str(worker.slots),
            "TRAINJOB_MPI_IMPLEMENTATION": self.implementation,
            "TRAINJOB_MPI_PORT": str(self.port),
        }

    def _transport(self) -> Transport:
        return over_ssh(self.key_secret) if self.transport == "ssh" else over_exec(self.kubectl_image)

    def _roles(self, spec: JobSpec, site: Site) -> tuple[RolePlan, list[RolePlan], list[RolePlan]]:
        """The launcher, the roles that serve it, and the user's other helpers."""
        hosts, helpers = ([role for role in roles if role.name != LAUNCHER] for roles in standard_roles(spec))
        if not hosts:
            raise invalid("roles.worker.helper: MPI needs a role to run its ranks")
        if self.separate_launcher or LAUNCHER in spec.roles:
            launcher = _separate_launcher(spec)
        else:
            launcher = replace(hosts[0], name=LAUNCHER, count=1)
            hosts[0] = replace(hosts[0], count=hosts[0].count - 1)
        if site.local:  # one machine needs no transport
            slots = sum(role.count * role.slots for role in (launcher, *hosts))
            return replace(launcher, slots=slots), [], helpers
        return launcher, [replace(role, helper=True, serves=True) for role in hosts if role.count], helpers

    def _problems(self, spec: JobSpec, roles: list[RolePlan]) -> Iterator[str]:
        launcher, *workers = roles
        if not launcher.shape.command:
            yield (
                "command: is required, because the container is prepared before mpirun starts; "
                "with `args` alone, put the image's entrypoint in `command`"
            )
        if spec.count(LAUNCHER) != 1:
            yield f"roles.{LAUNCHER}.nodes: there is one launcher"
        for role in workers:
            own = spec.roles.get(role.name, RoleSpec()).command
            if own and own != launcher.shape.command:
                yield f"roles.{role.name}.command: would never run, as mpirun starts the ranks; give it to the launcher"
        if self.key_secret and self.transport != "ssh":
            yield 'framework.key_secret: is only for transport="ssh"'
        if self.kubectl_image and self.transport != "exec":
            yield 'framework.kubectl_image: is only for transport="exec"'
        taken = {str(PurePosixPath(path)) for role in roles for path in _mount_paths(role)}
        for folder in sorted(taken.intersection(self._hostfile_dirs)):
            yield f"framework.extra_hostfile_dirs: one of the job's volumes is already mounted at {folder}"


def _separate_launcher(spec: JobSpec) -> RolePlan:
    """No devices, and little of the rest. A size of our own could break a LimitRange, so it goes by the workers'."""
    shape, own = spec.shape(LAUNCHER, accelerators=False), spec.roles.get(LAUNCHER, RoleSpec())
    patched, worker = shape.trainer_patch.get("resources") or {}, spec.shape(WORKER)
    workers_requests = (worker.trainer_patch.get("resources") or {}).get("requests") or {}
    smaller, requests, limits = {}, {}, {}
    for resource, (argument, most) in _LAUNCHER_SIZE.items():
        if inherited := getattr(shape, argument):
            smaller[argument] = getattr(own, argument) or min(inherited, most, key=amount)
        elif not any(resource in (patched.get(side) or {}) for side in ("requests", "limits")):
            if limit := worker.limits.get(resource):
                limits[resource] = min(limit, most, key=amount)
            if request := workers_requests.get(resource) or limit:
                requests[resource] = min(request, most, key=amount)
    resources = {"requests": requests, "limits": limits}
    patch = stacked(shape.pod_patch, {"spec": {"containers": [{"name": TRAINER, "resources": resources}]}})
    return RolePlan(LAUNCHER, 1, shape.model_copy(update={**smaller, "pod_patch": patch}), own.procs_per_node or 0)


def _mount_paths(role: RolePlan) -> list[str]:
    patched = role.shape.trainer_patch.get("volumeMounts") or []
    return [*role.shape.volumes, *(mount.get("mountPath", "") for mount in patched)]

"""How mpirun reaches the other pods, and what each way adds to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from airflow_provider_trainjobs.model.merging import stacked
from airflow_provider_trainjobs.model.plan import JOB_DIR, RolePlan, scratch_mount
from airflow_provider_trainjobs.model.spec import TRAINER, JobSpec

_INIT = ("/bin/sh", f"{JOB_DIR}/config/mpi-init.sh")
_USERS_KEY_DIR = "/trainjob/ssh-key"  # mpi-ssh.sh looks here


@dataclass(frozen=True)
class Transport:
    hooks: tuple[str, ...] = ()
    equip: Callable[[RolePlan], RolePlan] = replace
    secret_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    exec_access: bool = False


NO_TRANSPORT = Transport()


def over_ssh(spec: JobSpec, key_secret: str | None) -> Transport:
    def equip(role: RolePlan) -> RolePlan:
        mounts: list[Mapping[str, str]] = []
        volumes = []
        if key_secret:
            volumes.append({"name": "trainjob-ssh-key", "secret": {"secretName": key_secret, "defaultMode": 0o444}})
            mounts.append({"name": "trainjob-ssh-key", "mountPath": _USERS_KEY_DIR})
        # Not for root, whose command may install packages: nothing can replace a file that is mounted.
        if spec.user_id or _patched_to_non_root(role):
            mounts.append(scratch_mount("passwd", "/etc/passwd"))
            role = replace(role, init_containers=({"name": "trainjob-passwd", "command": [*_INIT, "passwd"]},))
        patch = {"spec": {"volumes": volumes, "containers": [{"name": TRAINER, "volumeMounts": mounts}]}}
        return replace(role, pod_patch=stacked(role.pod_patch, patch))

    return Transport(("mpi-ssh.sh",), equip, {} if key_secret else {"ssh-privatekey": _new_key()})


def over_exec(kubectl_image: str | None) -> Transport:
    def equip(role: RolePlan) -> RolePlan:
        delivery = {"name": "trainjob-kubectl", "image": kubectl_image, "command": [*_INIT, "kubectl"]}
        return replace(role, init_containers=(delivery,)) if kubectl_image else role

    return Transport(("mpi-exec.sh",), equip, exec_access=True)


def _patched_to_non_root(role: RolePlan) -> bool:
    pod = role.shape.pod_patch.get("spec", {}).get("securityContext") or {}
    context = {**pod, **(role.shape.trainer_patch.get("securityContext") or {})}
    return bool(context.get("runAsUser") or context.get("runAsNonRoot"))


def _new_key() -> str:
    # Imported here, to keep DAG parsing quick.
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    # Unlike Ed25519, a NIST curve is also accepted by OpenSSH in FIPS mode.
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()

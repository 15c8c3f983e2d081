"""How mpirun reaches the other pods, and what each way adds to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from airflow_provider_trainjobs.model.merging import stacked
from airflow_provider_trainjobs.model.plan import JOB_DIR, RolePlan, scratch_mount
from airflow_provider_trainjobs.model.spec import TRAINER

_INIT = ("/bin/sh", f"{JOB_DIR}/config/mpi-kubectl-init.sh")
_USERS_KEY_DIR = "/trainjob/ssh-key"  # mpi-ssh.sh looks here
_SSHD_DIR = "/run/sshd"  # Root's sshd does not start without it.


@dataclass(frozen=True)
class Transport:
    hooks: tuple[str, ...] = ()
    equip: Callable[[RolePlan], RolePlan] = replace
    secret_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    exec_access: bool = False


NO_TRANSPORT = Transport()


def over_ssh(key_secret: str | None) -> Transport:
    def equip(role: RolePlan) -> RolePlan:
        volumes, mounts = [], []
        if key_secret:
            volumes.append({"name": "trainjob-ssh-key", "secret": {"secretName": key_secret, "defaultMode": 0o444}})
            mounts.append({"name": "trainjob-ssh-key", "mountPath": _USERS_KEY_DIR})
        if (role.shape.trainer_patch.get("securityContext") or {}).get("readOnlyRootFilesystem"):
            mounts.append(scratch_mount("sshd", _SSHD_DIR))
        patch = {"spec": {"volumes": volumes, "containers": [{"name": TRAINER, "volumeMounts": mounts}]}}
        return replace(role, pod_patch=stacked(role.pod_patch, patch)) if mounts else role

    return Transport(("mpi-ssh.sh",), equip, {} if key_secret else {"ssh-privatekey": _new_key()})


def over_exec(kubectl_image: str | None) -> Transport:
    def equip(role: RolePlan) -> RolePlan:
        delivery = {"name": "trainjob-kubectl", "image": kubectl_image, "command": [*_INIT]}
        return replace(role, init_containers=(delivery,)) if kubectl_image else role

    return Transport(("mpi-exec.sh",), equip, exec_access=True)


def _new_key() -> str:
    # Imported here, to keep DAG parsing quick.
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    # Unlike Ed25519, a NIST curve is also accepted by OpenSSH in FIPS mode.
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()

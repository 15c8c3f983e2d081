"""PaddlePaddle: collective training, parameter-server training, and the contract of its early releases."""

from dataclasses import replace
from typing import ClassVar, Literal

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import (
    Framework,
    addresses,
    one_process_each,
    peer_lists,
    standard_roles,
)
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import Count, Port, Positive
from airflow_provider_trainjobs.model.plan import JOB_DIR, NODE_RANK, POD_IP, Plan, RolePlan, Site, address
from airflow_provider_trainjobs.model.spec import TRAINER, JobSpec

_SERVER = "ps"
_SERVER_HOOK = "paddle-own-address.sh"
_LAUNCHER_PORT = 36543
_SERVER_PORT = 7164
_LEGACY_POD_FIELDS = {
    "JOB_NAME": "metadata.labels['batch.kubernetes.io/job-name']",
    "JOB_NAMESPACE": "metadata.namespace",
}


class Paddle(Framework):
    # By default parameter_server if there is a role named ps, and otherwise collective.
    mode: Literal["collective", "parameter_server", "legacy"] | None = None
    port: Port | None = None
    # In legacy mode, how many ports follow from `port`: first the dense, then the sparse.
    dense_ports: Positive = 2
    sparse_ports: Count = 2

    one_process_a_device: ClassVar[bool] = True

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        mode = self.mode or ("parameter_server" if _SERVER in spec.roles else "collective")
        if mode == "parameter_server" and _SERVER not in spec.roles:
            raise invalid('roles.ps: is required in parameter_server mode, as in roles={"ps": Role(nodes=2)}')
        if mode != "parameter_server" and _SERVER in spec.roles:
            raise invalid(f"roles.ps: Paddle's {mode} mode has no separate servers; leave `mode` out")
        if mode == "collective":
            return _collective(spec, site.port(self.port or _LAUNCHER_PORT), site)
        if site.local:
            raise invalid(f"backend: Paddle's {mode} mode tells nodes apart by address, and local nodes share one")
        port = self.port or _SERVER_PORT
        return self._legacy(spec, port) if mode == "legacy" else _parameter_server(spec, port)

    def _legacy(self, spec: JobSpec, port: int) -> Plan:
        ports = range(port, port + self.dense_ports + self.sparse_ports)
        if ports[-1] > 65535:
            raise invalid(f"framework.port: the dense and sparse ports would end at {ports[-1]}, past 65535")
        training, helpers = standard_roles(spec)
        hosts = _hosts(training)
        env = {
            "TRAINER_COUNT": str(len(hosts)),
            "CONF_PADDLE_NIC": "eth0",
            "CONF_PADDLE_PORT": str(port),
            "CONF_PADDLE_PORTS_NUM": str(self.dense_ports),
            "CONF_PADDLE_PORTS_NUM_SPARSE": str(self.sparse_ports),
            "CONF_PADDLE_GRADIENT_NUM": str(len(hosts)),
            "PADDLE_TRAINER_ID": NODE_RANK,
            "POD_IP": POD_IP,
        }
        servers = {"PADDLE_PSERVERS": ",".join(hosts)}
        roles = [replace(role, env=env | peer_lists(role, servers)) for role in training]
        return Plan(tuple(_with_pod_fields(spec, role) for role in (*roles, *helpers)), ports=tuple(ports))


def _collective(spec: JobSpec, port: int, site: Site) -> Plan:
    training, helpers = standard_roles(spec)
    hosts = _hosts(training)
    env = {"PADDLE_MASTER": f"{address(0)}:{port}", "PADDLE_NNODES": str(len(hosts))}
    # Without this, a script that missed the launcher would train alone in each pod, and succeed.
    env["PADDLE_TRAINERS_NUM"] = str(sum(role.count * role.slots for role in training))
    if training and all(role.shape.command for role in training):
        env["PADDLE_RANK"] = NODE_RANK
        # For a plain `python train.py`. The launcher counts the distinct hosts here, and local nodes have one.
        if all(role.slots == 1 for role in training):
            env |= {"PADDLE_TRAINER_ID": NODE_RANK, "PADDLE_CURRENT_ENDPOINT": f"{POD_IP}:{port}"}
            if not site.local:
                env |= peer_lists(training[0], {"PADDLE_TRAINER_ENDPOINTS": _endpoints(hosts, port)})
    roles = [replace(role, env=env | _launcher_settings(role)) for role in training]
    if roles and not roles[0].shape.command:
        roles[:1] = _with_its_own_master(spec, roles[0], port)
    return Plan((*roles, *helpers), ports=(port,))


def _with_its_own_master(spec: JobSpec, first: RolePlan, port: int) -> list[RolePlan]:
    """Paddle serves as master only where the address is literally its own, and `args` alone may give a DNS name."""
    master = replace(first, count=1, env={**first.env, "PADDLE_MASTER": f"{POD_IP}:{port}"})
    if first.count == 1:
        return [master]
    if "master" in spec.roles:
        raise invalid("roles.master.nodes: must be 1 when there is no `command`")
    return [replace(master, name="master"), replace(first, count=first.count - 1)]


def _parameter_server(spec: JobSpec, port: int) -> Plan:
    training, helpers = standard_roles(spec)
    trainers = [role for role in training if role.name != _SERVER]
    [server] = [role for role in (*training, *helpers) if role.name == _SERVER]
    if not server.helper:
        raise invalid("roles.ps.helper: Paddle's servers never exit, so the job would never end")
    members = one_process_each([*trainers, server], "Paddle's parameter_server mode")
    hosts = _hosts(members)
    trainer_list, server_list = _endpoints(hosts[: -server.count], port), _endpoints(hosts[-server.count :], port)
    lists = {
        "PADDLE_TRAINER_ENDPOINTS": trainer_list,
        "PADDLE_PSERVERS_IP_PORT_LIST": server_list,
        # The launcher's names for the same.
        "PADDLE_TRAINERS_ENDPOINTS": trainer_list,
        "PADDLE_SERVERS_ENDPOINTS": server_list,
    }
    roles = []
    for role in members:
        if not role.shape.command:
            raise invalid(
                f"roles.{role.name}.command: is required, because Paddle's servers must be listed by IP address; "
                "put the image's entrypoint in `command`"
            )
        kind = "PSERVER" if role.name == _SERVER else "TRAINER"
        env = {
            "TRAINING_ROLE": kind,
            "PADDLE_ROLE": kind,
            "PADDLE_PORT": str(port),
            "PADDLE_TRAINERS_NUM": str(len(hosts) - server.count),
            **({} if role.name == _SERVER else {"PADDLE_TRAINER_ID": NODE_RANK}),
        }
        roles.append(replace(role, env=env | peer_lists(role, lists) | _launcher_settings(role), hooks=(_SERVER_HOOK,)))
    others = [role for role in helpers if role.name != _SERVER]
    return Plan((*roles, *others), scripts=pod.scripts(_SERVER_HOOK), ports=(port,))


def _launcher_settings(role: RolePlan) -> dict[str, str]:
    """The launcher lets a variable beat a flag, so those that a command may well give are set sparingly."""
    env = {"POD_IP": POD_IP, "PADDLE_JOB_ID": "$(TRAINJOB_RUN_KEY)"}
    if role.shape.procs_per_node:  # its own default is ours: one per GPU, else 1
        env["PADDLE_NPROC_PER_NODE"] = str(role.shape.procs_per_node)
    if not any("--log_dir" in word for word in (*role.shape.command, *role.shape.args)):
        env["PADDLE_LOG_DIR"] = f"{JOB_DIR}/scratch/log"  # the working directory may be read-only, or shared
    return env


def _with_pod_fields(spec: JobSpec, role: RolePlan) -> RolePlan:
    env = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
        for name, path in _LEGACY_POD_FIELDS.items()
        if name not in {*role.shape.env, *spec.secret_env}
    ]
    return replace(role, pod_patch={"spec": {"containers": [{"name": TRAINER, "env": env}]}})


def _hosts(roles: list[RolePlan]) -> list[str]:
    return [host for hosts in addresses(roles).values() for host in hosts]


def _endpoints(hosts: list[str], port: int) -> str:
    return ",".join(f"{host}:{port}" for host in hosts)

"""PyTorch: a bare `torchrun train.py`, or `python train.py` with one process a pod."""

from dataclasses import replace
from typing import ClassVar

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import Framework, standard_roles
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import ATTEMPT, NODE_RANK, POD_IP, Plan, RolePlan, Site, address
from airflow_provider_trainjobs.model.spec import JobSpec

_ELASTIC_HOOK = "torch-elastic.sh"


class Torch(Framework):
    port: Port = 29500

    elastic: ClassVar[bool] = True

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        training, helpers = standard_roles(spec)
        port = site.port(self.port)
        fewest, most = spec.node_range
        env = {
            "MASTER_ADDR": address(0),
            "MASTER_PORT": str(port),
            # Otherwise torchrun kills its children after 30 s, whatever the pod's grace period.
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(1, int(spec.grace_period))),
        }
        if fewest == most:
            env |= _fixed_size(training, port)
            return Plan((*(_with(role, env) for role in training), *helpers), ports=(port,))
        if len(training) > 1 or helpers:
            raise invalid("roles: an elastic job has one role, as any of its nodes may be replaced")
        role = _with(training[0], env | _elastic(spec, port))
        role = replace(role, hooks=(_ELASTIC_HOOK,) if role.shape.command else ())
        return Plan((role,), scripts=pod.scripts(_ELASTIC_HOOK, "python_hook.py"), ports=(port,), min_nodes=fewest)


def _with(role: RolePlan, env: dict[str, str]) -> RolePlan:
    return replace(role, env={**env, "PET_NPROC_PER_NODE": str(role.slots)})


def _fixed_size(training: list[RolePlan], port: int) -> dict[str, str]:
    nodes = str(sum(role.count for role in training))
    env = {
        "NODE_RANK": NODE_RANK,
        "PET_MASTER_ADDR": address(0),
        "PET_MASTER_PORT": str(port),
        "PET_NNODES": nodes,
        "PET_NODE_RANK": NODE_RANK,
    }
    # These count processes, so they are only right where a pod is one process.
    if all(role.slots == 1 for role in training):
        env |= {"RANK": NODE_RANK, "WORLD_SIZE": nodes, "LOCAL_RANK": "0"}
    return env


def _elastic(spec: JobSpec, port: int) -> dict[str, str]:
    fewest, most = spec.node_range
    patience = int(spec.startup_timeout)
    return {
        "PET_NNODES": f"{fewest}:{most}",
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ENDPOINT": f"{address(0)}:{port}",
        "PET_RDZV_ID": f"$(TRAINJOB_RUN_KEY)-{ATTEMPT}",
        "PET_RDZV_CONF": f"join_timeout={patience},read_timeout={patience},last_call_timeout=15",
        "PET_LOCAL_ADDR": POD_IP,
        # torchrun counts the errors that a lost peer causes as failures of its own workers.
        "PET_MAX_RESTARTS": str(spec.max_restarts + most - fewest),
        # A store shared between rounds still holds the addresses of the round before.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }

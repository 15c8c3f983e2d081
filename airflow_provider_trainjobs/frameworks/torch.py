"""PyTorch: a bare `torchrun train.py`, or `python train.py` with one process a pod."""

from dataclasses import replace
from typing import ClassVar

from airflow_provider_trainjobs.frameworks.base import Framework, standard_roles
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import NODE_RANK, Plan, Site, address
from airflow_provider_trainjobs.model.spec import JobSpec


class Torch(Framework):
    port: Port = 29500

    elastic: ClassVar[bool] = False

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        training, helpers = standard_roles(spec)
        nodes = sum(role.count for role in training)
        port = site.port(self.port)
        env = {
            "MASTER_ADDR": address(0),
            "MASTER_PORT": str(port),
            "NODE_RANK": NODE_RANK,
            "PET_MASTER_ADDR": address(0),
            "PET_MASTER_PORT": str(port),
            "PET_NNODES": str(nodes),
            "PET_NODE_RANK": NODE_RANK,
            # Otherwise torchrun kills its children after 30 s, whatever the pod's grace period.
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(1, int(spec.grace_period))),
        }
        # These count processes, so they are only right where a pod is one process.
        if all(role.slots == 1 for role in training):
            env |= {"RANK": NODE_RANK, "WORLD_SIZE": str(nodes), "LOCAL_RANK": "0"}
        roles = [replace(role, env={**env, "PET_NPROC_PER_NODE": str(role.slots)}) for role in training]
        return Plan((*roles, *helpers), ports=(port,))

"""TensorFlow: `TF_CONFIG` for multi-worker and parameter-server training."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_provider_trainjobs.frameworks.base import (
    LEADING_ROLES,
    Framework,
    addresses,
    one_process_each,
    peer_lists,
    standard_roles,
)
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import ROLE_INDEX, Plan, RolePlan, Site
from airflow_provider_trainjobs.model.spec import WORKER, JobSpec

# The evaluator runs no server, so peers that found it in the cluster would wait for it for ever.
_CLUSTER_ROLES = (*LEADING_ROLES, WORKER, "ps")
_TASK_TYPES = (*_CLUSTER_ROLES, "evaluator")


class TensorFlow(Framework):
    port: Port = 2222

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        training, helpers = standard_roles(spec)
        if problems := list(_role_problems([*training, *helpers])):
            raise invalid(*problems)
        roles = [_serving_workers(spec, role) for role in one_process_each([*training, *helpers], "TensorFlow")]
        cluster = {
            name: [f"{host}:{site.port(self.port)}" for host in hosts]
            for name, hosts in addresses(roles).items()
            if name in _CLUSTER_ROLES
        }
        roles = [_configured(role, cluster) if role.name in _TASK_TYPES else role for role in roles]
        return Plan(tuple(roles), ports=(self.port,))


def _role_problems(roles: Sequence[RolePlan]) -> Iterator[str]:
    for role in roles:
        if role.name not in _TASK_TYPES and not role.helper:
            yield f"roles.{role.name}: must be a helper, as TensorFlow knows only chief, worker, ps and evaluator"
        if role.name in (*LEADING_ROLES, "evaluator") and role.count > 1:
            yield f"roles.{role.name}.nodes: TensorFlow allows one {role.name}"


def _serving_workers(spec: JobSpec, role: RolePlan) -> RolePlan:
    """Under a chief with parameter servers, workers run `server.join()` and never return."""
    coordinated = "ps" in spec.roles and any(name in spec.roles for name in LEADING_ROLES)
    undeclared = WORKER not in spec.roles or spec.roles[WORKER].helper is None
    return replace(role, helper=True) if role.name == WORKER and coordinated and undeclared else role


def _configured(role: RolePlan, cluster: dict[str, list[str]]) -> RolePlan:
    config = {"cluster": cluster, "task": {"type": role.name, "index": ROLE_INDEX}, "environment": "cloud"}
    text = json.dumps(config, separators=(",", ":")).replace(f'"{ROLE_INDEX}"', ROLE_INDEX)  # the index is a number
    return replace(role, env=peer_lists(role, {"TF_CONFIG": text}))

"""PyTorch: a bare `torchrun train.py`, or `python train.py` with one process a pod."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import ClassVar

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import Framework, standard_roles
from airflow_provider_trainjobs.frameworks.launcher_flags import TORCH_LAUNCHERS, Size, refuse_contradiction
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import ATTEMPT, JOB_DIR, NODE_RANK, POD_IP, Plan, RolePlan, Site, address
from airflow_provider_trainjobs.model.spec import JobSpec

_ELASTIC_HOOK = "torch-elastic.sh"
_GROUP_HOOK = "torch-group.sh"
_LIBRARIES_HOOK = "torch-libraries.sh"
_ACCELERATE = "accelerate-launch.sh"


class Torch(Framework):
    port: Port = 29500

    elastic: ClassVar[bool] = True
    one_process_a_device: ClassVar[bool] = True

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        plan = self.group_plan(spec, site)
        roles = tuple(_for_libraries(role, plan) if role.slots else role for role in plan.roles)
        return replace(plan, roles=roles, scripts={**plan.scripts, **pod.scripts(_LIBRARIES_HOOK, _ACCELERATE)})

    def group_plan(self, spec: JobSpec, site: Site) -> Plan:
        """What PyTorch itself needs, with nothing for the libraries on top of it."""
        training, helpers = standard_roles(spec)
        port = site.port(self.port)
        fewest, most = spec.node_range
        is_elastic = fewest < most
        if is_elastic and (len(training) > 1 or helpers):
            raise invalid("roles: an elastic job has one role, as any of its nodes may be replaced")
        env = {
            "MASTER_ADDR": address(0),
            "MASTER_PORT": str(port),
            # Otherwise torchrun kills its children after 30 s, whatever the pod's grace period.
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(1, int(spec.grace_period))),
            **(_elastic(spec, port) if is_elastic else _fixed_size(training, port)),
        }
        size = Size(fewest, most) if is_elastic else _size_of(training)
        hooks = (_ELASTIC_HOOK,) * is_elastic + (_GROUP_HOOK,) * (size.fewest > 1)
        roles = []
        for role in training:
            refuse_contradiction(role, TORCH_LAUNCHERS, size)
            role = replace(role, env={**env, "PET_NPROC_PER_NODE": str(role.slots)})
            roles.append(
                replace(role, hooks=hooks, settings={"tj_group_nodes": size.fewest}) if role.shape.command else role
            )
        return Plan((*roles, *helpers), pod.scripts(*hooks), ports=(port,), min_nodes=fewest if is_elastic else None)


def with_stand_ins(role: RolePlan, script: str, *programs: str) -> RolePlan:
    """Has `script` start these launchers, also where the command names one by its path."""
    command = role.shape.command
    if "/" in command[0] and PurePosixPath(command[0]).name in programs:
        command = ("/bin/sh", f"{JOB_DIR}/config/{script}", *command)
    stand_ins = " ".join([str(role.settings.get("tj_stand_ins", "")), *(f"{name}:{script}" for name in programs)])
    shape = role.shape.model_copy(update={"command": command})
    hooks = tuple(dict.fromkeys((*role.hooks, _LIBRARIES_HOOK)))
    return replace(role, shape=shape, hooks=hooks, settings={**role.settings, "tj_stand_ins": stand_ins})


def _for_libraries(role: RolePlan, plan: Plan) -> RolePlan:
    nodes = sum(each.count for each in plan.roles if each.slots)
    if nodes == role.slots == 1:
        return role
    # These are defaults for the arguments of Lightning's Trainer.
    lightning = {} if plan.min_nodes else {"PL_TRAINER_NUM_NODES": str(nodes)}
    if role.shape.procs_per_node:
        lightning["PL_TRAINER_DEVICES"] = str(role.slots)
    role = replace(role, env={**role.env, **lightning})
    if not role.shape.command:
        return role
    settings = {**role.settings, "tj_may_use_cpus": int(not role.shape.asks_for_devices)}
    role = replace(role, hooks=(*role.hooks, _LIBRARIES_HOOK), settings=settings)
    return role if plan.min_nodes else with_stand_ins(role, _ACCELERATE, "accelerate")


def _size_of(training: list[RolePlan]) -> Size:
    nodes = sum(role.count for role in training)
    is_stated = any(role.shape.procs_per_node or role.shape.gpus for role in training)
    return Size(nodes, nodes, sum(role.count * role.slots for role in training) if is_stated else None)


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

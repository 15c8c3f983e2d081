"""DeepSpeed: its own launcher in every pod, without ssh. PyTorch's variables are there too."""

from dataclasses import replace
from typing import ClassVar

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import Framework
from airflow_provider_trainjobs.frameworks.torch import Torch, with_stand_ins
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import Plan, RolePlan, Site
from airflow_provider_trainjobs.model.spec import TRAINER, JobSpec

_LAUNCH = "deepspeed-launch.sh"
_HOSTFILE = "deepspeed-hostfile"
# A launcher that missed our flags finds this and fails. Without it, each pod would train alone and succeed.
_DEFAULT_HOSTFILE = {"name": "trainjob-config", "mountPath": "/job/hostfile", "subPath": _HOSTFILE}


class DeepSpeed(Framework):
    port: Port = 29500

    one_process_a_device: ClassVar[bool] = True

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        plan = Torch(port=self.port).plan(spec, site)
        slots = [role.slots for role in plan.roles if role.slots for _ in range(role.count)]
        if len(set(slots)) > 1:
            raise invalid("roles: DeepSpeed's launcher needs the same number of processes in every pod that trains")
        # Without ssh the names are only labels. They must differ, which local nodes' addresses do not.
        hostfile = "".join(f"node-{rank}.invalid slots={count}\n" for rank, count in enumerate(slots))
        # Helpers too, so that they can still share the trainers' Job.
        patch = {"spec": {"containers": [{"name": TRAINER, "volumeMounts": [_DEFAULT_HOSTFILE]}]}}
        roles = [replace(_with_flags(role), pod_patch=patch if len(slots) > 1 else {}) for role in plan.roles]
        scripts = {**plan.scripts, **pod.scripts(_LAUNCH), _HOSTFILE: hostfile}
        return replace(plan, roles=tuple(roles), scripts=scripts)


def _with_flags(role: RolePlan) -> RolePlan:
    return role if role.helper or not role.shape.command else with_stand_ins(role, _LAUNCH, "deepspeed", "ds")

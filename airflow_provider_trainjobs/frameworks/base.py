"""What every framework is: options, and a pure function from a spec to a plan."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import ClassVar

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import MAX_STRING_BYTES
from airflow_provider_trainjobs.model.plan import Plan, RolePlan, Site, address
from airflow_provider_trainjobs.model.spec import WORKER, Frozen, JobSpec

LEADING_ROLES = ("master", "chief")
_LONGEST_HOST_NAME = 63 + 1 + 63  # pod.service
# Empty, and unknown to Kubernetes, so a variable that ends in it is left to the entry script.
_AFTER_THE_GATE = "$(TRAINJOB_AFTER_THE_GATE)"


class Framework(Frozen):
    """Subclass this for a framework of your own. Its fields are its options."""

    elastic: ClassVar[bool] = False
    one_process_a_device: ClassVar[bool] = False

    @abstractmethod
    def plan(self, spec: JobSpec, site: Site) -> Plan:
        """Do no I/O. Refuse what cannot work by raising `invalid("field: why")`."""


def standard_roles(spec: JobSpec) -> tuple[list[RolePlan], list[RolePlan]]:
    """The roles that train, in rank order, and the helpers. Unless told otherwise, an unknown role is a helper."""
    names = [*(name for name in LEADING_ROLES if name in spec.roles), WORKER]
    training, helpers = [], []
    for name in dict.fromkeys([*names, *spec.roles]):
        declared = spec.roles[name].helper if name in spec.roles else None
        if name not in names if declared is None else declared:
            shape = spec.shape(name, accelerators=name in names)
            helpers.append(RolePlan(name, spec.count(name), shape, 0, helper=True))
        else:
            shape = spec.shape(name)
            training.append(RolePlan(name, spec.count(name), shape, shape.slots))
    return training, helpers


def one_process_each(roles: Sequence[RolePlan], framework: str) -> list[RolePlan]:
    """For a framework without a launcher, where the command itself is the pod's only process."""
    for role in roles:
        if (role.shape.procs_per_node or 1) > 1:
            raise invalid(f"procs_per_node: {framework} runs one process in each pod; raise `nodes` instead")
    return [replace(role, slots=min(role.slots, 1)) for role in roles]


def python_of(command: Sequence[str]) -> str:
    """The command's own interpreter, if it names one, is the one that has the framework."""
    return command[0] if re.fullmatch(r"python[\d.]*", PurePosixPath(command[0]).name) else "python3"


def addresses(roles: Sequence[RolePlan]) -> dict[str, list[str]]:
    """Each role's nodes, for roles in rank order."""
    ranks = iter(range(sum(role.count for role in roles)))
    return {role.name: [address(next(ranks)) for _ in range(role.count)] for role in roles}


def peer_lists(role: RolePlan, variables: Mapping[str, str]) -> dict[str, str]:
    """Variables that grow with the job. Where there is a command they stay out of the spec, which every pod copies."""
    if role.shape.command:
        return {name: value + _AFTER_THE_GATE for name, value in variables.items()}
    reference = address(0).partition("0")[0]
    for name, value in variables.items():
        if len(value) + value.count(reference) * (_LONGEST_HOST_NAME - len(address(0))) > MAX_STRING_BYTES:
            raise invalid(
                f"command: is required for this many nodes. With `args` alone {name} lists them by DNS name, "
                "and could pass Linux's limit of 128 KiB for one variable"
            )
    return dict(variables)

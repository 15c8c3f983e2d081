"""What every framework is: options, and a pure function from a spec to a plan."""

from abc import abstractmethod
from importlib.resources import files
from typing import ClassVar

from airflow_provider_trainjobs.model.plan import Plan, RolePlan, Site
from airflow_provider_trainjobs.model.spec import WORKER, Frozen, JobSpec

_LEADING_ROLES = ("master", "chief")


class Framework(Frozen):
    """Subclass this for a framework of your own. Its fields are its options."""

    elastic: ClassVar[bool] = False

    @abstractmethod
    def plan(self, spec: JobSpec, site: Site) -> Plan:
        """Do no I/O. Refuse what cannot work by raising `invalid("field: why")`."""


def standard_roles(spec: JobSpec) -> tuple[list[RolePlan], list[RolePlan]]:
    """The roles that train, in rank order, and the helpers. Unless told otherwise, an unknown role is a helper."""
    names = [*(name for name in _LEADING_ROLES if name in spec.roles), WORKER]
    training, helpers = [], []
    for name in dict.fromkeys([*names, *spec.roles]):
        declared = spec.roles[name].helper if name in spec.roles else None
        if name not in names if declared is None else declared:
            helpers.append(RolePlan(name, spec.count(name), spec.shape(name, accelerators=False), 0, helper=True))
        else:
            shape = spec.shape(name)
            training.append(RolePlan(name, spec.count(name), shape, shape.slots))
    return training, helpers


def script(name: str) -> dict[str, str]:
    """A file from frameworks/scripts, as an entry for `Plan.scripts`."""
    return {name: (files(__package__) / "scripts" / name).read_text(encoding="utf-8")}

"""What an importer makes of a manifest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_provider_trainjobs.frameworks.base import Framework
from airflow_provider_trainjobs.frameworks.torch import Torch
from airflow_provider_trainjobs.model.plan import Plan, RolePlan, Site
from airflow_provider_trainjobs.model.spec import JobSpec

OldVariables = Callable[[Plan, RolePlan], Mapping[str, str | None]]  # None is for one that the operator did not set.


@dataclass
class Replicas:
    """The pods of one role."""

    count: int
    path: str  # of the pod's spec in the manifest
    trainer_path: str
    trainer: dict[str, Any]  # the training container
    pod: dict[str, Any]  # the pod's spec; its `containers` are the others
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class Imported:
    name: str = ""
    framework: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, Replicas] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    fallbacks: dict[str, Any] = field(default_factory=dict)  # the old operator's own defaults, which a preset beats
    variables: OldVariables | None = None
    # The role whose pods count among `nodes`, ahead of the workers.
    leader: str = ""
    # Whether the leader is a worker in all but its rank.
    peers: bool = False
    command_field: str = "command"
    fewest_nodes: int | None = None
    deadline_seconds: int | None = None
    # A pattern for each role's host names under the old operator, less the index.
    old_hosts: dict[str, str] = field(default_factory=dict)


class ImportedJob(Framework):
    """A framework, with the variables that the manifest's own operator set."""

    framework: Framework
    variables: OldVariables

    @property
    def elastic(self) -> bool:  # type: ignore[override]
        return self.framework.elastic

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        framework = self.framework
        plan = framework.group_plan(spec, site) if isinstance(framework, Torch) else framework.plan(spec, site)
        roles = []
        for role in plan.roles:
            variables = {**role.env, **self.variables(plan, role)}
            roles.append(replace(role, env={name: value for name, value in variables.items() if value is not None}))
        return replace(plan, roles=tuple(roles), limits_threads=False)

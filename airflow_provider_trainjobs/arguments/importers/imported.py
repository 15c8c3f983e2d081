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
    subdomain: str = ""
    # Where those of the training container's fields stand that another document has set.
    moved: dict[str, str] = field(default_factory=dict)

    def path_of(self, key: str) -> str:
        """Of a field of the training container, such as `image`, `args[1]` or `env[LR]`."""
        return f"{self.moved.get(key) or self.moved.get(key.partition('[')[0], self.trainer_path)}.{key}"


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
    # Each role's host names under the old operator, less the index. They begin with the job's name.
    old_hosts: dict[str, str] = field(default_factory=dict)
    old_domains: set[str] = field(default_factory=set)
    node_0_services: set[str] = field(default_factory=set)
    other_documents: list[dict[str, Any]] = field(default_factory=list)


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

"""Which Job runs which roles, and the host names that follow."""

from dataclasses import dataclass

from airflow_provider_trainjobs.model.identity import attempt_name
from airflow_provider_trainjobs.model.plan import ROLE_INDEX, Plan, RolePlan


@dataclass(frozen=True)
class Group:
    """The pods of one Indexed Job."""

    name: str
    first_rank: int
    roles: tuple[RolePlan, ...]

    @property
    def count(self) -> int:
        return sum(role.count for role in self.roles)

    @property
    def wrapped(self) -> bool:
        """Whether the entry script runs the command. Otherwise the image's entrypoint does."""
        return is_wrapped(self.roles[0])


@dataclass(frozen=True)
class Layout:
    job: str
    attempt: str
    groups: tuple[Group, ...]
    hosts: tuple[str, ...]  # DNS names by rank


def is_wrapped(role: RolePlan) -> bool:
    return bool(role.shape.command) or role.serves


def lay_out(job: str, plan: Plan) -> Layout:
    """One Job wherever the roles can share a template: it then fails, ends and is queued as a whole."""
    attempt = attempt_name(job, 1)
    groups: tuple[Group, ...]
    if all(_share_a_template(plan.roles[0], role) for role in plan.roles[1:]):
        groups = (Group(attempt, 0, plan.roles),)
    else:
        groups = tuple(
            Group(f"{attempt}-{role.name}" if position else attempt, plan.first_rank(role), (role,))
            for position, role in enumerate(plan.roles)
        )
    hosts = tuple(f"{group.name}-{index}.{attempt}" for group in groups for index in range(group.count))
    return Layout(job, attempt, groups, hosts)


def _share_a_template(first: RolePlan, other: RolePlan) -> bool:
    def pod_of(role: RolePlan) -> object:
        shape = role.shape.model_dump(exclude={"command", "args", "procs_per_node", "gpus_per_node"})
        return shape, role.shape.resources, role.pod_patch, role.init_containers, is_wrapped(role)

    if pod_of(first) != pod_of(other):
        return False
    # Without the entry script, nothing can pick a command or a variable by index.
    return is_wrapped(first) or (
        (first.shape.args, first.env) == (other.shape.args, other.env)
        and not any(ROLE_INDEX in value for value in first.env.values())
    )

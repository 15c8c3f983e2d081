"""Arguments in, a spec and its plan out, or one error that lists every problem."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from airflow_provider_trainjobs import frameworks
from airflow_provider_trainjobs.model.diagnosis import Problem, invalid
from airflow_provider_trainjobs.model.fields import MAX_NODES
from airflow_provider_trainjobs.model.plan import Plan, RolePlan, Site
from airflow_provider_trainjobs.model.spec import JobSpec, problems_of
from airflow_provider_trainjobs.render.preparation import with_preparation


def plan_job(arguments: Mapping[str, Any], site: Site) -> tuple[JobSpec, Plan]:
    given = {name: value for name, value in arguments.items() if value is not None}
    problems: list[str] = []
    try:
        framework = frameworks.resolve(given.pop("framework", None))
    except Problem as problem:
        problems += problem.diagnosis.details
    if "image" not in given and not {"roles", "pod_patch"} & given.keys():
        problems.append("image: is required")
    try:
        spec = JobSpec(**given)
        problems += spec.conflicts()
        spec = spec.sized()
    except ValidationError as error:
        problems += problems_of(error)
    except ValueError as error:
        problems.append(str(error))
    if problems:
        raise invalid(*problems)
    if spec.node_range[0] != spec.node_range[1] and not framework.elastic:
        raise invalid(f"nodes: {type(framework).__name__} needs a fixed count, not a range")
    try:
        plan = with_preparation(framework.plan(spec, site), spec, site)
        problems += _plan_problems(spec, plan, site)
        if framework.one_process_a_device and any(map(_has_uncounted_devices, plan.roles)):
            problems.append(
                "procs_per_node: is required, because a resource claim does not tell how many devices a pod gets"
            )
    except ValueError as error:  # a quantity inside pod_patch
        problems.append(f"pod_patch: {error}")
    if problems:
        raise invalid(*problems)
    return spec, plan


def _has_uncounted_devices(role: RolePlan) -> bool:
    return bool(role.slots) and role.shape.has_claims and not (role.shape.procs_per_node or role.shape.gpus)


def _plan_problems(spec: JobSpec, plan: Plan, site: Site) -> Iterator[str]:
    if plan.nodes > MAX_NODES:
        yield f"roles: {plan.nodes} pods in all is over the limit of {MAX_NODES}"
    if not plan.roles or plan.roles[0].helper:
        yield "roles: the first role decides the job's result, so it cannot be a helper"
    for role in plan.roles:
        field = f"roles.{role.name}." if len(plan.roles) > 1 else ""
        if not (role.shape.image or role.shape.trainer_patch.get("image")):
            yield f"{field}image: is required"
        if role.shape.command or role.serves:
            continue
        if site.local:
            yield f"{field}command: is required on the local backend, which has no image entrypoint to run"
        elif role.hooks or ((spec.workdir or spec.requirements) and (role.slots or not role.helper)):
            cause = "this framework" if role.hooks else "`workdir`" if spec.workdir else "`requirements`"
            yield (
                f"{field}command: is required, because {cause} prepares the container before it starts; "
                "put the image's entrypoint in `command`"
            )

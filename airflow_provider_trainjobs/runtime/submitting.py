"""Submits a job from Airflow, for the operator and the hook alike."""

from collections.abc import Callable, Mapping
from typing import Any

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.lifecycle.submit import submit
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.record import Claim
from airflow_provider_trainjobs.render.manifests import Submission
from airflow_provider_trainjobs.render.validate import plan_job
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey, ask, task_state
from airflow_provider_trainjobs.runtime.clear_up import clear_up
from airflow_provider_trainjobs.runtime.job_arguments import secret_values

_CLEAR_UP_SECONDS = 20


async def submit_job(
    backend: Backend,
    owner: Owner,
    claim: Claim,
    arguments: Callable[[], Mapping[str, Any]],
    log: Any,
    *,
    detached: bool,
    avoided: tuple[str, ...] = (),
) -> str:
    async def prepare() -> Submission:
        spec, plan = plan_job(arguments(), backend.site)
        if spec.workdir:
            log.info("%s", spec.workdir.summary)
        secrets = await ask(secret_values, spec)
        return Submission(spec, plan, owner, claim.try_number, detached, claim.deadline, secrets, avoided)

    return await submit(backend, owner, claim.try_number, prepare, lambda line: log.info("%s", line))


async def clear_up_beside(backend: Backend, owner: Owner, log: Any) -> None:
    """The job may be waiting for the very GPUs that another task has left behind."""

    async def state_of(task: TaskKey) -> str | None:
        return "running" if task == TaskKey.of(owner) else await task_state(task)

    if owner.dag_id:  # Only a task can ask for the states of others.
        await clear_up(backend, owner.installation, log, _CLEAR_UP_SECONDS, state_of)

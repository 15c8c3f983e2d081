"""Training jobs from any Python code that can read Airflow's connections."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from airflow.sdk import BaseHook, get_current_context
from airflow.sdk.configuration import conf

from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.errors import error_for, typed_errors
from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import Situation, TaskState
from airflow_provider_trainjobs.lifecycle import inspect
from airflow_provider_trainjobs.lifecycle.remove import delete, release
from airflow_provider_trainjobs.lifecycle.sweep import sweep, sweep_orphans
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.record import Claim, Record
from airflow_provider_trainjobs.model.target import DEFAULT_CONN_ID, JobReference, Target
from airflow_provider_trainjobs.runtime import airflow_calls
from airflow_provider_trainjobs.runtime.background import Background
from airflow_provider_trainjobs.runtime.conclusion import result_of
from airflow_provider_trainjobs.runtime.connection import connect, follow_patiently
from airflow_provider_trainjobs.runtime.installation import installation_id
from airflow_provider_trainjobs.runtime.job_arguments import preset_arguments
from airflow_provider_trainjobs.runtime.submitting import clear_up_beside, submit_job
from airflow_provider_trainjobs.runtime.task_memory import TaskMemory
from airflow_provider_trainjobs.runtime.task_reporter import TaskReporter

Job = Mapping[str, Any] | str  # a reference, or the name of a job in the hook's namespace


class TrainJobHook(BaseHook):
    """Submits, inspects and removes jobs. A job's reference carries its own connection and namespace."""

    conn_name_attr = "kubernetes_conn_id"
    default_conn_name = DEFAULT_CONN_ID

    def __init__(
        self, kubernetes_conn_id: str | None = None, namespace: str | None = None, backend: str | None = None
    ) -> None:
        super().__init__()
        self.kubernetes_conn_id = kubernetes_conn_id or DEFAULT_CONN_ID
        self.namespace, self.backend = namespace, backend

    def submit(self, name: str, *, preset: object = None, **arguments: Any) -> dict[str, Any]:
        """Takes the operator's job arguments, and returns a reference once the cluster has room for the job.

        Submitting a name again, from the same task or from outside any, takes that job over while it exists.
        """
        with typed_errors():
            job = assemble(preset_arguments(preset), arguments, Origin())
            owner, try_number, memory = _owner_for(name)
        for note in job.notes:
            self.log.info("Manifest field %s", note)
        own, given = Target.of(vars(self)), job.target
        conn_id = given.kubernetes_conn_id or own.kubernetes_conn_id
        target = Target(given.backend or own.backend, conn_id, own.namespace or given.namespace)

        async def run(backend: Backend, reference: JobReference) -> dict[str, Any]:
            claim = Claim(try_number, job.deadline_seconds and backend.now() + job.deadline_seconds)
            try:
                name = await submit_job(backend, owner, claim, lambda: job.arguments, self.log, detached=True)
            except Problem as problem:
                error = error_for(problem.diagnosis)
            else:
                reference = msgspec.structs.replace(reference, name=name, run_key=owner.run_key)
                if memory:  # for the run key
                    for line in memory.about_run_key(owner):
                        self.log.info("%s", line)
                    await memory.remember(memory.job)
                await clear_up_beside(backend, owner, self.log)
                outcome = await follow_patiently(reference, Goal.SUBMITTED, self._reporter(), claim=claim)
                if not (diagnosis := outcome.diagnosis):
                    return reference.as_dict()
                error = error_for(diagnosis, reference)
            await release(backend, owner.labels, Situation(TaskState.ENDING, decided=True, try_number=try_number))
            raise error

        return self._run(run, target=target)

    def wait(self, job: Job, *, until: str = "finished") -> Any:
        """Shows the log, restarts the job if need be, and returns its result or raises its error. The job stays."""

        async def run(backend: Backend, reference: JobReference) -> Any:
            # A connection that does not work at all is an error. Later trouble is waited out.
            if trouble := (await backend.find({identity.JOB_LABEL: reference.name})).unreadable:
                raise trouble
            outcome = await follow_patiently(reference, Goal(until), self._reporter())
            if until == Goal.FINISHED or outcome.diagnosis:
                return result_of(outcome, reference, self._reporter().say, expected=True)
            return None

        return self._run(run, job)

    def status(self, job: Job) -> dict[str, Any] | None:
        """The job's state, what it waits for, and its pods. None if there is no such job."""
        secrets = self._reporter().secret
        found = self._run(lambda backend, job: inspect.statuses(backend, {identity.JOB_LABEL: job.name}, secrets), job)
        return dict(msgspec.to_builtins(found[0])) if found else None

    def list_jobs(self) -> list[dict[str, Any]]:
        """The status of every job in the namespace, whichever Airflow submitted it."""
        found = self._run(lambda backend, _: inspect.statuses(backend, {}, self._reporter().secret))
        return list(msgspec.to_builtins(found))

    def logs(self, job: Job, *, rank: int = 0, tail: int | None = None) -> list[str]:
        """One node's lines so far."""

        async def run(backend: Backend, reference: JobReference) -> list[str]:
            lines = inspect.log_lines(backend, reference.name, rank, tail=tail, secrets=self._reporter().secret)
            return [line async for line in lines]

        return self._run(run, job)

    def delete(self, job: Job, *, wait: bool = True) -> None:
        """Removes the Jobs, pods, Service, ConfigMap, Secret, PDB and the rest. Safe to repeat."""
        self._run(lambda backend, job: delete(backend, job.name, self._reporter().say, wait=wait), job)

    def sweep(self, *, dry_run: bool = False) -> list[dict[str, Any]]:
        """Removes this Airflow's jobs whose task has ended. Only a task can ask for others' states."""
        installation = installation_id(_task_context())

        async def state_of(record: Record) -> TaskState:
            owner = record.owner
            if record.detached:
                return cleanup.state_of_task(
                    await airflow_calls.ask(airflow_calls.run_state, owner.dag_id, owner.run_id)
                )
            return cleanup.state_of_task(await airflow_calls.task_state(airflow_calls.TaskKey.of(owner)))

        async def run(backend: Backend, _: JobReference) -> Sequence[object]:
            jobs = await sweep(backend, installation, state_of, dry_run=dry_run)
            return jobs + await sweep_orphans(backend, installation, dry_run=dry_run)

        return list(msgspec.to_builtins(self._run(run)))

    def _reporter(self) -> TaskReporter:
        return TaskReporter(self.log)

    def _run[T](
        self, work: Callable[[Backend, JobReference], Awaitable[T]], job: Job = "", target: Target | None = None
    ) -> T:
        async def connected(target: Target, name: str) -> T:
            async with connect(target) as (backend, refer):
                return await work(backend, refer(name))

        with typed_errors():
            if isinstance(job, str) and re.fullmatch(r"[-a-z0-9]*", job):
                return Background(connected(target or Target.of(vars(self)), job)).result()
            reference = JobReference.parse(job)
            return Background(connected(reference.target, reference.name)).result()


def _task_context() -> Mapping[str, Any]:
    try:
        return get_current_context()
    except RuntimeError:
        return {}


def _owner_for(name: str) -> tuple[Owner, int, TaskMemory | None]:
    if not (context := _task_context()):
        return Owner(conf.get("trainjobs", "installation_id", fallback=""), "", name, ""), 1, None
    memory = TaskMemory(context)
    owner = memory.owner()
    return msgspec.structs.replace(owner, task_id=f"{owner.task_id}.{name}"), context["ti"].try_number, memory

"""Training jobs from any Python code that can read Airflow's connections."""

import ast
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from airflow.sdk import BaseHook, get_current_context
from airflow.sdk.configuration import conf

from airflow_provider_trainjobs import airflow_calls, backends
from airflow_provider_trainjobs.airflow_calls import DEFAULT_CONN_ID, ENDED_STATES, ask
from airflow_provider_trainjobs.assembly import Origin, assemble
from airflow_provider_trainjobs.backends.base import Backend, Cluster
from airflow_provider_trainjobs.concurrency import Background
from airflow_provider_trainjobs.errors import TrainJobError, error_for, typed_errors
from airflow_provider_trainjobs.job_arguments import preset_arguments, secret_values
from airflow_provider_trainjobs.lifecycle import inspect
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import delete, remove
from airflow_provider_trainjobs.lifecycle.submit import submit
from airflow_provider_trainjobs.lifecycle.sweep import sweep
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, invalid
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.presets import TARGET_ARGUMENTS
from airflow_provider_trainjobs.model.record import FORMAT, JobReference, Record
from airflow_provider_trainjobs.render.manifests import Submission
from airflow_provider_trainjobs.render.validate import plan_job
from airflow_provider_trainjobs.task_audience import TaskAudience, result_of

T = TypeVar("T")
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
        self._connection_is_optional = self.kubernetes_conn_id == DEFAULT_CONN_ID
        self.namespace = namespace
        self.backend = backend or conf.get("trainjobs", "backend", fallback="kubernetes")

    @classmethod
    def for_job(cls, job: JobReference) -> "TrainJobHook":
        hook = cls(job.kubernetes_conn_id, job.namespace, job.backend)
        # A connection that has gone missing must not lead to another cluster.
        hook._connection_is_optional = job.kubernetes_conn_id is None
        return hook

    @asynccontextmanager
    async def connect(self, *, shared: bool = False) -> AsyncIterator[Backend]:
        cluster, namespace = Cluster(), None
        if self.backend == "kubernetes":
            if found := await ask(airflow_calls.read_connection, self.kubernetes_conn_id):
                (cluster, namespace), self._connection_is_optional = found, False
            elif not self._connection_is_optional:
                summary = f"Airflow has no connection {self.kubernetes_conn_id!r}."
                raise Problem(Kind.UNAUTHORIZED, summary, remedy="add it, or correct kubernetes_conn_id.")
        namespace = self.namespace or namespace
        if namespace is not None and not identity.DNS_LABEL.fullmatch(str(namespace)):
            raise invalid(f"namespace: {namespace!r} is not a valid namespace")
        async with backends.connect(self.backend, cluster, namespace and str(namespace), shared=shared) as backend:
            yield backend

    def reference(self, backend: Backend, name: str) -> JobReference:
        conn_id = None if self._connection_is_optional else self.kubernetes_conn_id
        return JobReference(name=name, namespace=backend.namespace, backend=self.backend, kubernetes_conn_id=conn_id)

    def submit(self, name: str, *, preset: object = None, **arguments: Any) -> dict[str, Any]:
        """Takes the operator's job arguments, and returns a reference once the cluster has room for the job.

        Submitting a name again, from the same task or from outside any, takes that job over while it exists.
        """
        with typed_errors():
            assembled = assemble(preset_arguments(preset), arguments, Origin())
            owner, try_number = _owner_for(name)
        for note in assembled.notes:
            self.log.info("Manifest field %s", note)
        arguments = assembled.arguments
        target = {key: arguments.pop(key, None) for key in TARGET_ARGUMENTS}
        arguments.pop("deferrable", None)
        hook = TrainJobHook(
            target["kubernetes_conn_id"] or self.kubernetes_conn_id,
            self.namespace or target["namespace"],
            target["backend"] or self.backend,
        )

        async def run(backend: Backend, _: str) -> dict[str, Any]:
            spec, plan = plan_job(arguments, backend.site)
            values = await ask(secret_values, spec)
            deadline = assembled.deadline_seconds and backend.now() + assembled.deadline_seconds
            submission = Submission(spec, plan, owner, try_number, True, deadline, values)
            audience = TaskAudience(self.log)
            try:
                job = hook.reference(backend, await submit(backend, submission, audience.say))
                if diagnosis := (await follow(backend, job.name, Goal.SUBMITTED, audience, in_charge=True)).diagnosis:
                    raise error_for(diagnosis, job)
            except (Problem, TrainJobError) as error:
                if not isinstance(error, Problem) or error.kind is not Kind.UNREACHABLE:
                    await remove(backend, owner.labels, up_to_try=try_number)
                raise
            return dict(msgspec.structs.asdict(job))

        return hook._run(run)

    def wait(self, job: Job, *, until: str = "finished") -> Any:
        """Passes the job's log on, and returns its result or raises its error. The job stays."""

        async def run(backend: Backend, name: str) -> Any:
            audience = TaskAudience(self.log)
            outcome = await follow(backend, name, Goal(until), audience, in_charge=False)
            if until == Goal.FINISHED or outcome.diagnosis:
                return result_of(outcome, self.reference(backend, name), audience.say, expected=True)
            return None

        return self._run(run, job)

    def status(self, job: Job) -> dict[str, Any] | None:
        """The job's state, what it waits for, and its pods. None if there is no such job."""
        found = self._run(lambda backend, name: inspect.statuses(backend, {identity.JOB_LABEL: name}), job)
        return dict(msgspec.to_builtins(found[0])) if found else None

    def list_jobs(self) -> list[dict[str, Any]]:
        """The status of every job in the namespace, whichever Airflow submitted it."""
        return list(msgspec.to_builtins(self._run(lambda backend, _: inspect.statuses(backend, {}))))

    def logs(self, job: Job, *, rank: int = 0, tail: int | None = None) -> list[str]:
        """One node's lines so far."""

        async def run(backend: Backend, name: str) -> list[str]:
            secrets = TaskAudience(self.log).secret
            return [line async for line in inspect.log_lines(backend, name, rank, tail=tail, secrets=secrets)]

        return self._run(run, job)

    def delete(self, job: Job, *, wait: bool = True) -> None:
        """Removes the Jobs, pods, Service, ConfigMap, Secret, PDB and the rest. Safe to repeat."""
        self._run(lambda backend, name: delete(backend, name, TaskAudience(self.log).say, wait=wait), job)

    def sweep(self, *, dry_run: bool = False) -> list[dict[str, Any]]:
        """Removes this Airflow's jobs whose task has ended. Only a task can ask for others' states."""
        installation = airflow_calls.installation_id()

        async def has_ended(record: Record) -> bool | None:
            owner = record.owner
            if record.detached:
                state = await ask(airflow_calls.run_state, owner.dag_id, owner.run_id)
            else:
                state = await ask(airflow_calls.task_state, owner.dag_id, owner.run_id, owner.task_id, owner.map_index)
            return None if state is None else state in ENDED_STATES

        findings = self._run(lambda backend, _: sweep(backend, installation, has_ended, dry_run=dry_run))
        return list(msgspec.to_builtins(findings))

    def _run(self, work: Callable[[Backend, str], Awaitable[T]], job: Job = "") -> T:
        async def connected(hook: TrainJobHook, name: str) -> T:
            async with hook.connect() as backend:
                return await work(backend, name)

        with typed_errors():
            if isinstance(job, str) and re.fullmatch(r"[-a-z0-9]*", job):
                return Background(connected(self, job)).result()
            reference = parse_reference(job)
            return Background(connected(self.for_job(reference), reference.name)).result()


def parse_reference(job: object) -> JobReference:
    try:
        # A template turns the mapping into its text.
        reference = msgspec.convert(ast.literal_eval(job) if isinstance(job, str) else job, JobReference)
    except (ValueError, SyntaxError):
        raise invalid('job: must be the output of a TrainJobOperator with wait_until="submitted" or "ready"') from None
    if reference.format > FORMAT:
        raise invalid(f"job: has format {reference.format}, from a newer release of this provider")
    return reference


def _owner_for(name: str) -> tuple[Owner, int]:
    try:
        ti: Any = get_current_context()["ti"]
    except RuntimeError:
        return Owner(conf.get("trainjobs", "installation_id", fallback=""), "", name, ""), 1
    owner = airflow_calls.owner_of(ti, airflow_calls.installation_id())
    return msgspec.structs.replace(owner, task_id=f"{owner.task_id}.{name}"), ti.try_number

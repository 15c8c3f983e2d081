"""One try of a TrainJobOperator: submit, wait or defer, and leave nothing behind however it ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import msgspec
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout, TaskDeferralTimeout, TaskDeferred

from airflow_provider_trainjobs import airflow_calls
from airflow_provider_trainjobs.airflow_calls import ask
from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.concurrency import Background
from airflow_provider_trainjobs.errors import TrainJobInterruptedError, error_for
from airflow_provider_trainjobs.hooks import TrainJobHook, parse_reference
from airflow_provider_trainjobs.job_arguments import secret_values
from airflow_provider_trainjobs.judge.verdict import PAST_DEADLINE
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import await_end, keep, remove
from airflow_provider_trainjobs.lifecycle.submit import submit
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.record import JobReference
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.render.manifests import Submission
from airflow_provider_trainjobs.render.validate import plan_job
from airflow_provider_trainjobs.task_audience import (
    REFERENCE_KEY,
    TaskAudience,
    account_for,
    is_read_downstream,
    result_of,
)

T = TypeVar("T")

_FINISHED_KEY = "trainjob_finished"
# The trigger keeps the deadline itself. Airflow's timeout is for when no triggerer runs.
_DEFERRAL_MARGIN_SECONDS = 30
_STOP_SECONDS = 45  # Airflow sends SIGKILL a minute after SIGTERM
_PODS_END_SECONDS = 2


class TaskRun:
    def __init__(self, operator: Any, context: Any, hook: TrainJobHook, goal: Goal, mentions_result: bool) -> None:
        self._operator, self._hook, self._goal, self._mentions_result = operator, hook, goal, mentions_result
        self._ti, self._store = context["ti"], context["task_state_store"]
        self._audience = TaskAudience(operator.log, self._ti)
        self._say = self._audience.say
        self._owner = airflow_calls.owner_of(self._ti, airflow_calls.installation_id())
        self._work: Background[Any] | None = None
        self._terminated = self._reached_backend = False

    def terminate(self) -> None:
        """For Airflow's SIGTERM handler, after which the interrupted code carries on."""
        self._terminated = True
        if self._work:
            self._work.cancel()

    def start(self, arguments: dict[str, Any], *, deferrable: bool) -> Any:
        earlier = self._store.get(_FINISHED_KEY) if self._ti.try_number > 1 else None
        if earlier and earlier["run_key"] == self._owner.run_key:
            self._say("An earlier try finished this training and was killed before it could say so.")
            return self.resume(earlier)
        timeout = self._operator.execution_timeout
        time_left = timeout.total_seconds() if timeout else None
        began = time.monotonic()

        async def run(backend: Backend) -> tuple[JobReference, Outcome | None]:
            spec, plan = plan_job(arguments, backend.site)
            submission = Submission(
                spec,
                plan,
                self._owner,
                self._ti.try_number,
                detached=self._goal is not Goal.FINISHED,
                deadline=time_left and backend.now() + time_left - (time.monotonic() - began),
                secret_values=await self._secret_values(backend, spec),
            )
            job = self._hook.reference(backend, await submit(backend, submission, self._say))
            await ask(self._ti.xcom_push, REFERENCE_KEY, msgspec.structs.asdict(job))
            # Where there is room, submitting is over in less time than a deferral takes.
            if deferrable and self._goal is not Goal.SUBMITTED:
                return job, None
            outcome = await follow(backend, job.name, self._goal, self._audience, in_charge=True, glance=deferrable)
            if outcome.pending:
                return job, None
            await self._wind_up(backend, job, outcome)
            return job, outcome

        job, outcome = self._attend(run)
        if outcome is None:
            self._defer(job, time_left and time_left - (time.monotonic() - began))
        return self._conclude(job, outcome)

    async def _secret_values(self, backend: Backend, spec: JobSpec) -> dict[str, str]:
        try:
            return await ask(secret_values, spec)
        except Problem:
            # A job that waits to be taken over has its values, and must not be lost to a failed look-up.
            leaders = (await backend.find(self._owner.labels, with_pods=False)).leaders
            if any(job.record and job.record.owner == self._owner and not job.kept for job in leaders):
                return {}
            raise

    def resume(self, event: dict[str, Any]) -> Any:
        job, outcome = parse_reference(event["job"]), msgspec.json.decode(event["outcome"], type=Outcome)
        self._hook = TrainJobHook.for_job(job)  # the DAG may have been edited meanwhile
        self._attend(lambda backend: self._wind_up(backend, job, outcome))
        return self._conclude(job, outcome)

    def wait_again(self, job: dict[str, Any]) -> NoReturn:
        timeout = self._operator.execution_timeout
        self._say("The task was woken with news of another job, and goes on waiting for its own.")
        self._defer(parse_reference(job), timeout.total_seconds() if timeout else None)

    def deferral_failed(self, error: Exception) -> NoReturn:
        timed_out = isinstance(error, TaskDeferralTimeout)
        self._let_go(stop=timed_out)
        if timed_out:
            raise error_for(PAST_DEADLINE) from None
        raise error

    def _defer(self, job: JobReference, time_left: float | None) -> NoReturn:
        from airflow_provider_trainjobs.triggers import TrainJobTrigger

        raise TaskDeferred(
            trigger=TrainJobTrigger(msgspec.structs.asdict(job), self._goal.value, self._ti.try_number),
            method_name="execute_complete",
            timeout=None if time_left is None else timedelta(seconds=time_left + _DEFERRAL_MARGIN_SECONDS),
        )

    def _attend(self, work: Callable[[Backend], Awaitable[T]]) -> T:
        """Runs `work`. If it ends in any way but its own, the job is stopped, or left for a retry to take over."""
        try:
            self._work = self._connected(work)
            if self._terminated:
                self._work.cancel()
            value: T = self._work.result()
            if self._terminated:
                raise asyncio.CancelledError
            return value
        except asyncio.CancelledError:
            # In any other state nobody cancelled the task: the signal came from outside, or from a missed heartbeat.
            ti = self._ti
            state = airflow_calls.task_state(ti.dag_id, ti.run_id, ti.task_id, self._owner.map_index)
            cancelled = state in (*airflow_calls.ENDED_STATES, "restarting", "none")
            fate = self._let_go(stop=cancelled or self._operator.on_sigterm == "stop")
            raise TrainJobInterruptedError(f"The task's process was told to stop. {fate}") from None
        except (AirflowTaskTimeout, KeyboardInterrupt):
            self._say(self._let_go(stop=True))
            raise
        except Problem as problem:
            if self._reached_backend and problem.kind is not Kind.UNAUTHORIZED:
                self._let_go(stop=problem.kind is not Kind.UNREACHABLE)
            raise error_for(problem.diagnosis) from None
        except Exception:
            self._let_go(stop=False)
            raise

    def _connected(self, work: Callable[[Backend], Awaitable[T]]) -> Background[T]:
        async def run() -> T:
            async with self._hook.connect() as backend:
                self._reached_backend = True
                return await work(backend)

        return Background(run())

    def _let_go(self, *, stop: bool) -> str:
        if not stop and self._has_retry_left:
            return "The training job goes on, for the next try to take over."

        async def run(backend: Backend) -> None:
            async with asyncio.timeout(_STOP_SECONDS):
                await remove(backend, self._owner.labels, up_to_try=self._ti.try_number)

        try:
            self._connected(run).result()
        except (Problem, TimeoutError) as error:
            fate = f"The training job, if any, could not be removed; TrainJobSweepOperator will. {error}"
            self._operator.log.warning("%s", fate)
            return fate
        return "The training job was stopped. Its nodes have their grace period to end."

    @property
    def _has_retry_left(self) -> bool:
        return bool(self._ti.try_number <= self._ti.max_tries)

    async def _wind_up(self, backend: Backend, job: JobReference, outcome: Outcome) -> None:
        diagnosis = outcome.diagnosis
        if diagnosis is None and self._goal is not Goal.FINISHED:
            return None
        if diagnosis and outcome.undecided:
            retried = self._has_retry_left and not isinstance(error_for(diagnosis), AirflowFailException)
            if retried or diagnosis.kind is Kind.UNAUTHORIZED:
                return None
        if diagnosis is None:
            # Once the job is gone, only this keeps a retry from training again.
            finished = {"job": msgspec.structs.asdict(job), "outcome": msgspec.json.encode(outcome).decode()}
            await ask(self._store.set, _FINISHED_KEY, {**finished, "run_key": self._owner.run_key})
        try:
            if diagnosis and (seconds := await keep(backend, job.name)):
                return self._say(f"Keeping job {job}, with no pod running, for {seconds:g} s.")
            await remove(backend, {identity.JOB_LABEL: job.name}, up_to_try=self._ti.try_number)
            if diagnosis and diagnosis.kind is Kind.LOST:
                await backend.delete_orphans(job.name)
            if diagnosis:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PODS_END_SECONDS):
                        await await_end(backend, job.name, self._say)
        except Problem as problem:  # the verdict stands, and the finished Job expires
            self._operator.log.warning("Job %s could not be removed: %s", job, problem)

    def _conclude(self, job: JobReference, outcome: Outcome) -> Any:
        account_for(outcome, self._ti, self._say)
        if self._goal is not Goal.FINISHED and not outcome.diagnosis:
            return msgspec.structs.asdict(job)
        expected = outcome.result_unread and (self._mentions_result or is_read_downstream(self._operator))
        return result_of(outcome, job, self._say, expected=expected)

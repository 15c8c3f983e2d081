"""One try of a TrainJobOperator: submit, wait or defer, and conclude."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import TaskDeferralTimeout
from msgspec.structs import replace

from airflow_provider_trainjobs.arguments.assembly import Assembled
from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.errors import TrainJobInterruptedError, error_for
from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import Fate, TaskState
from airflow_provider_trainjobs.judge.verdict import PAST_DEADLINE
from airflow_provider_trainjobs.lifecycle.remove import await_end
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, Trouble
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.record import Claim
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey, ask, task_state
from airflow_provider_trainjobs.runtime.conclusion import account_for, is_read_downstream, outcome_in, result_of
from airflow_provider_trainjobs.runtime.connection import Refer, connect, follow_patiently, patiently
from airflow_provider_trainjobs.runtime.submitting import clear_up_beside, submit_job
from airflow_provider_trainjobs.runtime.task_cleanup import FATE_WORDS, STOP_SECONDS, TaskCleanup
from airflow_provider_trainjobs.runtime.task_memory import TaskMemory
from airflow_provider_trainjobs.runtime.task_reporter import REFERENCE_KEY, TaskReporter

# The trigger keeps the deadline itself. Airflow's timeout is for when no triggerer runs.
_DEFERRAL_MARGIN_SECONDS = 30
_PODS_END_SECONDS = 2


class TaskRun:
    def __init__(self, operator: Any, context: Any) -> None:
        self._operator, self._context, self._ti = operator, context, context["ti"]
        self._reporter = TaskReporter(operator.log, self._ti)
        self._say = self._reporter.say
        self._memory = TaskMemory(context)
        self.cleanup = TaskCleanup(operator, self._ti, self._memory)
        self._claim = Claim(self._ti.try_number)
        self._has_pushed_reference = False
        self._began = time.monotonic()

    def start(self) -> Any:
        if self._memory.job and self._memory.success:
            self._say("An earlier try finished this training and was killed before it could say so.")
            return self._finish(self._memory.job, self._memory.success)
        assembled = self._assemble()
        wanted = assembled.deferrable if isinstance(assembled, Assembled) else self._operator.deferrable
        deferrable = conf.getboolean("operators", "default_deferrable", fallback=False) if wanted is None else wanted
        job, outcome = self.cleanup.run(self._submit_and_wait(assembled, self._memory.owner(), deferrable))
        return self._defer(job) if outcome.pending else self._conclude(job, outcome)

    def resume(self, event: dict[str, Any]) -> Any:
        job = self._submitted_job() or JobReference.parse(event["job"])
        outcome = outcome_in(event, job, self._goal, self._say)
        return self._finish(job, outcome) if outcome else self._defer(job)

    def deferral_failed(self, error: Exception) -> Any:
        if not (job := self._submitted_job()):
            raise error
        self.cleanup.cover(job)
        if isinstance(error, TaskDeferralTimeout):
            self.cleanup.let_go(TaskState.ENDED)
            raise error_for(PAST_DEADLINE) from None
        self._say(f"The trigger has failed, so the task waits in the worker. {error}")
        self._reporter.may_have_history = True
        return self._conclude(job, self.cleanup.run(self._wait(job)))

    @property
    def _goal(self) -> Goal:
        # An invalid one is reported with the other arguments, unless there is a job to take over.
        return next((goal for goal in Goal if goal == self._operator.wait_until), Goal.FINISHED)

    @property
    def _seconds_left(self) -> float | None:
        timeout = self._operator.execution_timeout
        return timeout.total_seconds() - (time.monotonic() - self._began) if timeout else None

    def _assemble(self) -> Assembled | Problem:
        """A job that is running must not be lost to a file that has changed or gone since, so the error can wait."""
        try:
            assembled: Assembled = self._operator.assemble(self._context)
        except Problem as problem:
            return problem
        for note in assembled.notes:
            self._say(f"Manifest field {note}")
        self._operator.execution_timeout = assembled.time_limit(self._operator.execution_timeout)
        return assembled

    async def _submit_and_wait(
        self, assembled: Assembled | Problem, owner: Owner, deferrable: bool
    ) -> tuple[JobReference, Outcome]:
        async def wait_for(job: JobReference) -> tuple[JobReference, Outcome]:
            # Where there is room, submitting is over in less time than a deferral takes.
            if deferrable and self._goal is not Goal.SUBMITTED:
                return job, Outcome(pending=True)
            return job, await self._wait(job, poll_once=deferrable)

        submit = partial(self._submit, assembled, owner)
        if left := self._memory.job:
            return await wait_for(await patiently(left.target, submit, self._say))
        async with connect(_valid(assembled).target) as (backend, refer):  # The wait shares this one's session.
            return await wait_for(await submit(backend, refer))

    async def _submit(
        self, assembled: Assembled | Problem, owner: Owner, backend: Backend, refer: Refer
    ) -> JobReference:
        log, seconds_left = self._operator.log, self._seconds_left
        self._claim = Claim(self._ti.try_number, seconds_left and backend.now() + seconds_left)
        self.cleanup.cover(refer(""), owner.labels)
        submit = partial(submit_job, detached=self._goal is not Goal.FINISHED, avoided=self._memory.avoided)
        name = await submit(backend, owner, self._claim, lambda: _valid(assembled).arguments, log)
        job = replace(refer(name), run_key=owner.run_key)
        for line in self._memory.about_run_key(owner):
            self._say(line)
        await self._memory.remember(job)
        with suppress(Trouble):  # The task itself goes by its memory.
            await ask(self._ti.xcom_push, REFERENCE_KEY, job.as_dict())
            self._has_pushed_reference = True
        await clear_up_beside(backend, owner, log)
        return job

    async def _wait(self, job: JobReference, *, poll_once: bool = False) -> Outcome:
        outcome = await follow_patiently(job, self._goal, self._reporter, claim=self._claim, poll_once=poll_once)
        await self._wind_up(job, outcome)
        return outcome

    def _defer(self, job: JobReference) -> Any:
        self.cleanup.cover(job)
        # A task that was cancelled meanwhile never gets a trigger, whose on_kill would stop the job.
        if cleanup.state_after_sigterm(self.cleanup.run(task_state(TaskKey.of(self._ti)))) is TaskState.ENDED:
            raise TrainJobInterruptedError(
                f"The task was cancelled. {FATE_WORDS[self.cleanup.let_go(TaskState.ENDED)]}"
            )
        left = self._seconds_left
        timeout = None if left is None else timedelta(seconds=left + _DEFERRAL_MARGIN_SECONDS)
        return self._operator.defer_for(
            job.as_dict(), self._goal, self._claim.try_number, self._claim.deadline, timeout
        )

    def _finish(self, job: JobReference, outcome: Outcome) -> Any:
        self.cleanup.cover(job)
        self.cleanup.run(self._wind_up(job, outcome))
        return self._conclude(job, outcome)

    async def _wind_up(self, job: JobReference, outcome: Outcome) -> None:
        diagnosis = outcome.diagnosis
        if outcome.pending or (diagnosis is None and self._goal is not Goal.FINISHED):
            return
        if outcome.avoided not in (None, self._memory.avoided):
            self._memory.avoided = outcome.avoided or ()
            await self._memory.remember(job)
        # A success that could not be noted is not settled, as a retry would need the Job to learn of it.
        decided = bool(diagnosis) or await self._memory.remember(job, outcome)
        self.cleanup.cover(job)
        if await self.cleanup.release(TaskState.ENDING, decided=decided) is Fate.KEEP:
            self._say(FATE_WORDS[Fate.KEEP])
        if not diagnosis:
            return
        with suppress(Trouble, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS), connect(job.target) as (backend, _):
                if diagnosis.kind is Kind.LOST:
                    await backend.delete_orphans(job.name)
                await asyncio.wait_for(await_end(backend, job.name, self._say), _PODS_END_SECONDS)

    def _conclude(self, job: JobReference, outcome: Outcome) -> Any:
        account_for(outcome, self._ti, self._say)
        job = replace(job, run_key=job.run_key or self._memory.owner().run_key)
        if not (outcome.diagnosis or self._has_pushed_reference):  # Later tasks read it, and a retry drops XComs.
            self._ti.xcom_push(REFERENCE_KEY, job.as_dict())
        if self._goal is not Goal.FINISHED and not outcome.diagnosis:
            return job.as_dict()
        expected = outcome.result_unread and (self._mentions_result() or is_read_downstream(self._operator))
        return result_of(outcome, job, self._say, expected=expected, task=self._operator, ti=self._ti)

    def _mentions_result(self) -> bool:
        with suppress(Exception):  # The job has run, so a file that has changed since must not fail the task.
            return "TRAINJOB_RESULT_FILE" in str(self._operator.assemble(self._context).arguments)
        return False

    def _submitted_job(self) -> JobReference | None:
        if self._memory.job:
            return self._memory.job
        stored = self._ti.xcom_pull(task_ids=self._ti.task_id, key=REFERENCE_KEY, map_indexes=self._ti.map_index)
        return JobReference.parse(stored) if stored else None


def _valid(assembled: Assembled | Problem) -> Assembled:
    if isinstance(assembled, Problem):
        raise assembled
    return assembled

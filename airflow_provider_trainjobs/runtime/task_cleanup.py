"""Runs a task's work, and applies the cleanup policy to its job however that work ends."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any

from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_provider_trainjobs.errors import TrainJobInterruptedError, error_for
from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import Fate, Situation, TaskState
from airflow_provider_trainjobs.lifecycle.remove import release
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Problem, Trouble
from airflow_provider_trainjobs.model.snapshot import Snapshot
from airflow_provider_trainjobs.model.target import JobReference, Target
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey, task_state
from airflow_provider_trainjobs.runtime.background import Background, Interruptible
from airflow_provider_trainjobs.runtime.connection import connect
from airflow_provider_trainjobs.runtime.task_memory import TaskMemory

STOP_SECONDS = 50  # Airflow sends SIGKILL a minute after SIGTERM
FATE_WORDS = {
    Fate.LEAVE: "The training job goes on, for the next try to take over.",
    Fate.KEEP: "Keeping the training job for keep_failed_for, with no pod running.",
    Fate.REMOVE: "The training job was stopped. Its nodes have their grace period to end.",
    None: "",
}


class TaskCleanup(Interruptible):
    def __init__(self, operator: Any, ti: Any, memory: TaskMemory) -> None:
        self._operator, self._ti, self._memory = operator, ti, memory
        self.has_retry_left = bool(ti.try_number <= ti.max_tries)
        self._jobs: tuple[Target, Mapping[str, str]] | None = None
        if memory.job:
            self.cover(memory.job)

    def cover(self, job: JobReference, labels: Mapping[str, str] | None = None) -> None:
        """From now on the task answers for this job, or for whatever has these labels beside it."""
        self._jobs = (job.target, labels or {identity.JOB_LABEL: job.name})

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self.run_interruptibly(work)
        except asyncio.CancelledError:
            fate = Background(self._after_sigterm()).result()
            raise TrainJobInterruptedError(f"The task's process was told to stop. {FATE_WORDS[fate]}") from None
        except AirflowTaskTimeout, KeyboardInterrupt:
            self._operator.log.info("%s", FATE_WORDS[self.let_go(TaskState.ENDED)])
            raise
        except Problem as problem:
            self.let_go(TaskState.ENDING, decided=True)
            raise error_for(problem.diagnosis) from None
        except Trouble as trouble:  # That is no verdict, so any job is left to the next try or the clear-up.
            raise error_for(trouble.diagnosis) from None
        except Exception:
            self.let_go(TaskState.ENDING)
            raise

    def let_go(self, task: TaskState, *, decided: bool = False) -> Fate | None:
        return Background(self.release(task, decided=decided)).result()

    async def release(self, task: TaskState, *, decided: bool = False) -> Fate | None:
        """None if there is no job, or it is out of reach."""
        situation = Situation(task, decided, self.has_retry_left, self._ti.try_number)
        if not self._jobs:
            return None
        if cleanup.decide(situation, Snapshot()) is Fate.LEAVE:
            return Fate.LEAVE
        target, labels = self._jobs
        try:
            async with asyncio.timeout(STOP_SECONDS), connect(target) as (backend, _):
                fates = await release(backend, labels, situation)
        except (Trouble, TimeoutError) as error:
            self._operator.log.warning("The job could not be removed. The next task in its namespace will. %s", error)
            return None
        if self._memory.job and not self._memory.success and self.has_retry_left:
            await self._memory.remember(None)  # The next try then goes where its own arguments say.
        return next((fate for fate in (Fate.REMOVE, Fate.KEEP, Fate.LEAVE) if fate in fates.values()), None)

    async def _after_sigterm(self) -> Fate | None:
        if self._operator.on_sigterm == "stop":
            return await self.release(TaskState.ENDED)
        return await self.release(cleanup.state_after_sigterm(await task_state(TaskKey.of(self._ti))))

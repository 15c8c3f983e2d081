"""What one try of a task leaves for the next, in Airflow's task state store."""

import logging
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Struct

from airflow_provider_trainjobs.model.diagnosis import Trouble
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.runtime import airflow_calls
from airflow_provider_trainjobs.runtime.airflow_internals import loop_pass_of
from airflow_provider_trainjobs.runtime.installation import installation_id

log = logging.getLogger(__name__)

_KEY = "trainjob"
_RETENTION = timedelta(days=365)  # A job may run for longer than Airflow's default of 30 days.


class _Stored(Struct):
    max_tries: int  # A clear changes this, and a retry does not.
    clears_of_run: int
    generation: int
    job: JobReference | None = None
    success: Outcome | None = None
    avoided: tuple[str, ...] = ()


class TaskMemory:
    def __init__(self, context: Any) -> None:
        self._context, self._ti, self._store = context, context["ti"], context["task_state_store"]
        self._max_tries, self._clears_of_run = self._ti.max_tries or 0, context["dag_run"].clear_number or 0
        # A clear raises max_tries to the tries so far plus `retries`. That holds only until `retries` is edited.
        self._generation = max(0, self._max_tries - (self._ti.task.retries or 0))
        self.job: JobReference | None = None  # It may still be running.
        self.success: Outcome | None = None  # Once the job is gone, only this keeps a retry from training again.
        self.avoided: tuple[str, ...] = ()  # Machines whose hardware has failed.
        self._was_cleared = bool(self._generation) and self._ti.try_number > 1  # A clear may empty the store.
        if found := self._store.get(_KEY):
            self._recall(msgspec.convert(found, _Stored, str_keys=True))

    def owner(self) -> Owner:
        return Owner(
            installation=installation_id(self._context),
            **airflow_calls.TaskKey.of(self._ti)._asdict(),
            loop_pass="/".join(map(str, loop_pass_of(self._ti) or ())),
            generation=self._generation,
        )

    def about_run_key(self, owner: Owner) -> list[str]:
        """Lines for the task's log, since a clear leaves a checkpoint under the old key behind."""
        lines = [f"Its run key ($TRAINJOB_RUN_KEY) is {owner.run_key}."]
        if self._was_cleared:
            lines.append(
                "The task was cleared, so it has a new run key, and a script that saves under the key starts afresh. "
                "What was saved under the old one, which the earlier try's log names, is not removed. "
                "To resume over a clear, save to a folder that is not named by the key."
            )
        return lines

    async def remember(self, job: JobReference | None, success: Outcome | None = None) -> bool:
        self.job, self.success = job, success
        stored = _Stored(self._max_tries, self._clears_of_run, self._generation, job, success, self.avoided)
        try:
            await airflow_calls.ask(
                self._store.set, _KEY, msgspec.json.decode(msgspec.json.encode(stored)), retention=_RETENTION
            )
        except Trouble as trouble:
            log.warning("A note for the task's next try could not be saved. %s", trouble.line)
            return False
        return True

    def _recall(self, stored: _Stored) -> None:
        # A clear leaves max_tries as it was if `retries` is lowered to match. It must still not get the old result.
        if stored.max_tries != self._max_tries or (stored.success and stored.clears_of_run != self._clears_of_run):
            self._generation = max(self._generation, stored.generation + 1)
            self._was_cleared = True
        else:
            self._generation, self.job, self.success = stored.generation, stored.job, stored.success
            self.avoided, self._was_cleared = stored.avoided, False

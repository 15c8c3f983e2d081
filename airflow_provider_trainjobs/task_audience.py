"""A task's side of a watcher: its log, its history in XCom, and its last words."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.observability import stats

from airflow_provider_trainjobs.airflow_calls import ask, map_index_of, read_secret
from airflow_provider_trainjobs.errors import error_for
from airflow_provider_trainjobs.judge import timeline
from airflow_provider_trainjobs.judge.result import bad_result
from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.record import JobReference

REFERENCE_KEY = "trainjob"
HISTORY_KEY = "trainjob_history"
METRICS_KEY = "trainjob_metrics"
_SECRET_PAUSES = (0, 2, 8)


class TaskAudience:
    def __init__(self, log: Any, ti: Any = None, *, may_have_history: bool = False) -> None:
        """Without a task instance, the history is not kept."""
        self._log, self._ti, self._may_have_history = log, ti, may_have_history

    def say(self, line: str) -> None:
        self._log.info("%s", line)

    async def catch_up(self) -> None:
        await asyncio.sleep(0)

    async def load(self) -> History | None:
        if self._ti is None or not self._may_have_history:
            return None
        try:
            stored = await ask(BaseXCom.get_one, key=HISTORY_KEY, **self._coordinates())
            return msgspec.json.decode(stored, type=History) if stored else None
        except Exception as error:  # the history is worth less than the job
            self._log.warning("The job's history could not be read, so some log lines may come twice: %s", error)
            return None

    async def save(self, history: History) -> None:
        if self._ti is not None:
            # Past any custom XCom backend, which the Training tab could not read.
            # As text: Airflow's serializer would walk every point, and gives some keys a meaning of its own.
            await ask(BaseXCom.set, HISTORY_KEY, msgspec.json.encode(history).decode(), **self._coordinates())

    async def secret(self, source: Mapping[str, str]) -> str | None:
        for pause in _SECRET_PAUSES:  # an outage of a secrets backend looks like a missing value
            await asyncio.sleep(pause)
            with suppress(LookupError):
                return await ask(read_secret, source)
        self._log.warning("%s is no longer in Airflow, so its value cannot be hidden from this log.", source)
        return None

    def _coordinates(self) -> dict[str, Any]:
        ti = self._ti
        return {"dag_id": ti.dag_id, "task_id": ti.task_id, "run_id": ti.run_id, "map_index": map_index_of(ti)}


def account_for(outcome: Outcome, ti: Any, say: Callable[[str], None]) -> None:
    """Puts the accounting in the log and in Airflow's metrics, and the last reported numbers in XCom."""
    if not (books := outcome.accounting):
        return
    for line in timeline.summary(books, outcome.metrics):
        say(line)
    tags = {"dag_id": ti.dag_id, "task_id": ti.task_id}
    for state, seconds in books.seconds.items():
        stats.timing(f"trainjobs.{state}_duration", timedelta(seconds=seconds), tags=tags)
    for cause, count in books.restarts.items():
        stats.incr(f"trainjobs.restarts.{cause}", count, tags=tags)
    stats.incr("trainjobs.accelerator_seconds.training", round(books.gpu_seconds_training), tags=tags)
    stats.incr("trainjobs.accelerator_seconds.waiting", round(books.gpu_seconds_waiting), tags=tags)
    if outcome.metrics:
        ti.xcom_push(METRICS_KEY, outcome.metrics)


def result_of(outcome: Outcome, job: JobReference, say: Callable[[str], None], *, expected: bool) -> Any:
    """Raises the outcome's error. `expected` says whether anything suggests that the job writes a result."""
    if outcome.diagnosis:
        raise error_for(outcome.diagnosis, job) from None
    if outcome.result_json is not None:
        say(f"Result: {outcome.result_json[:500]}{' ...' * (len(outcome.result_json) > 500)}")
        return json.loads(outcome.result_json)
    if outcome.result_unread and expected:
        lost = bad_result("was lost: node 0's pod was removed before it was read", "keep a copy in storage.")
        raise error_for(lost.diagnosis, job) from None
    if outcome.result_unread:
        say(
            "The Job's status shows success. Its pods were removed before they were read: logs and any result are lost."
        )
    else:
        say("Node 0 wrote nothing to $TRAINJOB_RESULT_FILE, so the task has no result.")
    return None


def is_read_downstream(task: Any) -> bool:
    """Whether a task that follows takes this one's return value, as an argument or through a template."""
    for later in task.downstream_list:
        inputs = {**getattr(later, "partial_kwargs", {}), "mapped": getattr(later, "expand_input", None)}
        inputs |= {name: getattr(later, name, None) for name in later.template_fields}
        text = str(inputs)
        if task.task_id in text and ("XComArg" in text or "xcom_pull" in text):
            return True
    return False

"""From a job's outcome to its task's last lines, metrics, and return value or error."""

import json
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import msgspec
from airflow.sdk.observability import stats

from airflow_provider_trainjobs.errors import error_for
from airflow_provider_trainjobs.judge import timeline
from airflow_provider_trainjobs.judge.result import bad_result
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.runtime.return_value import return_value, without_non_finite

METRICS_KEY = "trainjob_metrics"


def outcome_in(event: Mapping[str, Any], job: JobReference, goal: Goal, say: Callable[[str], None]) -> Outcome | None:
    """None if the task has to go on waiting.

    Events are addressed by trigger id, which SQLite uses again, so another try's or task's can arrive.
    """
    outcome = msgspec.json.decode(event["outcome"], type=Outcome)
    if event["job"]["name"] == job.name and event.get("goal", goal) == goal and not outcome.undecided:
        return outcome
    say("The task was woken with no news of its own job, and goes on waiting.")
    return None


def account_for(outcome: Outcome, ti: Any, say: Callable[[str], None]) -> None:
    """Puts the accounting in the log and in Airflow's metrics, and the last reported numbers in XCom."""
    if not (books := outcome.accounting):
        return
    for line in timeline.summary(outcome):
        say(line)
    tags = {"dag_id": ti.dag_id, "task_id": ti.task_id}
    for state, seconds in books.seconds.items():
        stats.timing(f"trainjobs.{state}_duration", timedelta(seconds=seconds), tags=tags)
    for cause, count in books.restarts.items():
        stats.incr(f"trainjobs.restarts.{cause}", count, tags=tags)
    stats.incr("trainjobs.accelerator_seconds.training", round(books.gpu_seconds_training), tags=tags)
    stats.incr("trainjobs.accelerator_seconds.waiting", round(books.gpu_seconds_waiting), tags=tags)
    for machine, count in books.hardware_errors.items():
        stats.incr(f"trainjobs.hardware_errors.{machine.replace('.', '_')}", count, tags={**tags, "machine": machine})
    if outcome.goodput:
        stats.gauge("trainjobs.goodput", outcome.goodput.share, tags=tags)
        stats.timing("trainjobs.lost_duration", timedelta(seconds=outcome.goodput.lost), tags=tags)
    if outcome.metrics:
        ti.xcom_push(METRICS_KEY, outcome.metrics)


def result_of(
    outcome: Outcome, job: JobReference, say: Callable[[str], None], *, expected: bool, task: Any = None, ti: Any = None
) -> Any:
    """Raises the outcome's error. `expected` says whether anything suggests that the job writes a result."""
    if outcome.diagnosis:
        raise error_for(outcome.diagnosis, job) from None
    say(f"Job {job}: {State.SUCCEEDED}")
    if outcome.result_json is not None:
        say(f"Result: {outcome.result_json[:500]}{' ...' * (len(outcome.result_json) > 500)}")
        result = json.loads(outcome.result_json)
        if (finite := without_non_finite(result)) != result:
            say("The return value holds NaN or an infinity, which XCom cannot. None stands in its place.")
        try:
            return return_value(finite, getattr(task, "python_callable", None), task, ti)
        except Problem as problem:
            say(f"The whole result: {outcome.result_json}")
            raise error_for(problem.diagnosis, job) from None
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

"""Whether to leave, keep or remove a job. Tasks, triggers, the hook and the sweep all ask here."""

import math
from enum import Enum

from msgspec import Struct

from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.snapshot import Snapshot

NO_STATE = "none"  # The task was cleared, or the scheduler has reset it.
MISSING = "missing"  # Airflow has answered, and knows no such task.
_UNSUCCESSFUL = ("failed", "skipped", "upstream_failed", "removed", "restarting")  # A clear sets "restarting".
_IN_LINE_SECONDS = 15


class Fate(Enum):
    LEAVE = "leave"
    KEEP = "keep"  # No pod runs, and the cluster removes the rest after keep_failed_for.
    REMOVE = "remove"


class TaskState(Enum):
    """Of the task that owns the job, or of the DAG run for a job that has outlived its task."""

    UNKNOWN = "unknown"
    CONTINUING = "continuing"  # It waits for the job, or will come back to it.
    ENDING = "ending"  # This try is about to end.
    ENDED = "ended"  # It is over, cancelled, cleared or out of time.


class Situation(Struct, frozen=True):
    task: TaskState
    decided: bool = False  # There is a verdict on the job. A watcher's own trouble is not one.
    retries_left: bool = False
    try_number: int | None = None  # The try that this is about, which has no say over a later try's job.
    deletion_ordered: bool = False


DELETION_ORDERED = Situation(TaskState.UNKNOWN, deletion_ordered=True)


def decide(situation: Situation, job: Snapshot, *, can_expire: bool = True) -> Fate:
    """An empty snapshot stands for any job: if the answer is to leave it, nobody needs to look."""
    if situation.deletion_ordered:
        return Fate.REMOVE
    retry_takes_over = situation.task is TaskState.ENDING and situation.retries_left and not situation.decided
    if situation.task in (TaskState.UNKNOWN, TaskState.CONTINUING) or retry_takes_over or job.unreadable:
        return Fate.LEAVE
    if not (attempt := job.latest_attempt()):
        return Fate.REMOVE
    leader = attempt.leader
    if leader.kept or (situation.try_number is not None and leader.try_number > situation.try_number):
        return Fate.LEAVE
    failed = leader.ending is not None and leader.ending.restarts is None
    # A suspended Job never finishes, so it would never expire.
    if failed and attempt.record.keep_failed_for and can_expire and not attempt.suspended:
        return Fate.KEEP
    return Fate.REMOVE


def state_of_task(state: str | None, *, submit_only: bool = False) -> TaskState:
    """From Airflow's name for it, or None. A task that only submits has not given up its job by succeeding."""
    if state in (None, MISSING):  # The job may be of another Airflow, or of no task at all.
        return TaskState.UNKNOWN
    ended = state in _UNSUCCESSFUL or (state == "success" and not submit_only)
    return TaskState.ENDED if ended else TaskState.CONTINUING


def state_after_sigterm(state: str | None) -> TaskState:
    """A task that still counts as running was not cancelled: the signal came from outside Airflow."""
    return {"running": TaskState.ENDING, MISSING: TaskState.ENDED}.get(state or "") or state_of_task(state)


def state_after_trigger_kill(state: str | None, goal: Goal, seconds_since: float = math.inf) -> TaskState:
    """Airflow kills a trigger after a cancel or a clear, but also when its task was woken by another.

    A task that is about to run will see to its job. One that stays in line was cleared or has a job that is over,
    unless it waited only for the job's start. Its old job may hold the very room that it is in line for.
    """
    if state in ("scheduled", "queued") and goal is Goal.FINISHED:
        return TaskState.ENDED if seconds_since >= _IN_LINE_SECONDS else TaskState.UNKNOWN
    if state in (NO_STATE, MISSING):
        return TaskState.ENDED
    return state_of_task(state, submit_only=goal is not Goal.FINISHED)

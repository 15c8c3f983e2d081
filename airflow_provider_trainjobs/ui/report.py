"""Turns a stored history and its task's state into what the page shows. Pure."""

from typing import Any

import msgspec
from msgspec import Struct

from airflow_provider_trainjobs.judge import timeline
from airflow_provider_trainjobs.judge.goodput import goodput
from airflow_provider_trainjobs.model.diagnosis import Kind
from airflow_provider_trainjobs.model.history import History, Series, State
from airflow_provider_trainjobs.ui.nodes import NodeChoice, describe_nodes

# A task passes through scheduled and queued on its way back from the triggerer.
_WATCHING = ("running", "deferred", "scheduled", "queued")


class TaskTry(Struct):
    number: int
    state: str
    ended_at: float | None = None
    history: History | None = None
    saved_at: float = 0
    unreadable: bool = False

    @property
    def watching(self) -> bool:
        return self.state in _WATCHING


def describe(task: TaskTry, choice: NodeChoice, now: float) -> dict[str, Any]:
    about = {"try_number": task.number, "watching": task.watching}
    if (history := task.history) is None:
        return {**about, "absence": _absence(task)}
    over = history.state in (State.SUCCEEDED, State.FAILED)
    live = task.watching and not over
    # A task that is killed cannot close its history, so the clock stops with the task.
    until = history.updated_at if over else max(history.updated_at, now if live else task.ended_at or task.saved_at)
    # A job that a queue holds back has no pods yet.
    watched_since = history.updated_at - sum(history.accounting.seconds.values()) or until
    began = min([watched_since, *(node.queued_at for attempt in history.attempts for node in attempt.nodes)])
    found = goodput(history, until)
    return {
        **about,
        "job": history.job,
        **_status(history, task, followed=live or over),
        "seconds_since_change": max(0, now - task.saved_at) if live else None,
        "seconds_elapsed": max(0, until - began),
        "diagnosis": history.diagnosis,
        "notice": history.notice if live else None,
        "goodput": found and {"share": found.share, **msgspec.structs.asdict(found)},
        "failed_machines": list(history.accounting.hardware_errors),
        "restart_count": history.attempts[-1].number - 1 if history.attempts else 0,
        "restarts": [
            {"attempt": attempt.number, "diagnosis": attempt.diagnosis}
            for attempt in history.attempts
            if attempt.ended_at and not (over and attempt is history.attempts[-1])
        ],
        "progress": _progress(history, until, live),
        "accelerator_seconds": _accelerator_seconds(history, until),
        "curves": [_curve(name, series) for name, series in history.metrics.items()],
        "nodes": describe_nodes(history.attempts, choice, until),
    }


def _absence(task: TaskTry) -> str:
    if task.unreadable:
        return f"The XCom trainjob_history of try {task.number} holds something that this version cannot read."
    if task.watching or task.state in ("cleared", "up_for_retry", "up_for_reschedule"):
        return "No training job yet. If this task follows one, it shows here within seconds of its start."
    return "This try followed no training job. If it should have, its log says why."


def _status(history: History, task: TaskTry, *, followed: bool) -> dict[str, str]:
    state = history.state or State.STARTING
    if not followed:
        task_state = task.state.replace("_", " ")
        seen = f" Last news: {history.detail}" if history.detail and state is not State.TRAINING else ""
        detail = f"This try no longer follows the job (task state: {task_state})."
        if task.state == "success":
            detail += " The task that waits for the job shows the rest."
        return {"state": "unfollowed", "headline": f"Last seen {state}", "detail": detail + seen}
    if history.diagnosis and history.diagnosis.kind is Kind.SKIP_EXIT:
        return {"state": "skipped", "headline": "Skipped", "detail": ""}
    return {"state": state, "headline": state.capitalize(), "detail": "" if history.diagnosis else history.detail}


def _progress(history: History, until: float, live: bool) -> dict[str, Any] | None:
    if not (progress := history.leading_progress):
        return None
    current = live and history.state is State.TRAINING and progress.at >= timeline.attempt_began(history)
    return {
        "step": progress.step,
        "total_steps": progress.total_steps,
        "seconds_remaining": progress.seconds_remaining if current else None,
        "seconds_since_report": max(0, until - progress.at) if live else None,
    }


def _accelerator_seconds(history: History, until: float) -> dict[str, float] | None:
    books = history.accounting
    training, waiting = books.gpu_seconds_training, books.gpu_seconds_waiting
    nodes = [node for attempt in history.attempts if not attempt.ended_at for node in attempt.nodes]
    for node in nodes:
        trained, waited = node.gpu_seconds(until)
        training, waiting = training + trained, waiting + waited
    if not training + waiting and not any(node.gpus for node in nodes):
        return None
    return {"used": training + waiting, "waiting": waiting}


def _curve(name: str, series: Series) -> dict[str, Any]:
    last = [series.last] if series.last and series.last not in series.points[-1:] else []
    return {"name": name, "points": series.points + last, "not_finite_since": series.not_finite_since}

"""Keeps a job's history up to date: phases of its nodes, and accounting."""

from copy import copy

from airflow_provider_trainjobs.judge import goodput
from airflow_provider_trainjobs.judge.endings import ended_at
from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis
from airflow_provider_trainjobs.model.history import AttemptHistory, History, NodeHistory, State
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.snapshot import Attempt

MAX_NODE_ROWS = 4096  # over all attempts; the oldest lose theirs first
MAX_ATTEMPTS = 50
_TIMED_STATES = (State.QUEUED, State.STARTING, State.TRAINING, State.RESTARTING)


def advance(history: History, now: float) -> None:
    """Books the time since the last update to the state that the job was in."""
    if history.state in _TIMED_STATES and now > history.updated_at:
        seconds = history.accounting.seconds
        seconds[history.state] = seconds.get(history.state, 0) + now - history.updated_at
    history.updated_at = max(now, history.updated_at)


def observe(history: History, attempt: Attempt, now: float) -> bool:
    """Returns whether anything is new."""
    if not history.attempts or history.attempts[-1].number < attempt.leader.attempt:
        _begin_attempt(history, attempt.leader.attempt, now)
    current = history.attempts[-1]
    if current.number != attempt.leader.attempt or current.ended_at:
        return False
    before = current.nodes
    current.created_at, history.is_elastic = attempt.leader.created_at, bool(attempt.record.min_nodes)
    if not current.steps:  # A job that let go of its pods is placed anew.
        current.placed_at = min(filter(None, (pod.scheduled_at for pod in attempt.pods)), default=current.placed_at)
    rows = {row.rank: copy(row) for row in before}
    roles = attempt.record.role_by_rank
    members = attempt.members
    for rank, pod in members.items():
        row = rows.get(rank)
        if row is None or row.pod != pod.name:
            if row:
                _book(history, row, now)
            queued_at = row.queued_at if row and not row.training_at else pod.created_at
            row = rows[rank] = NodeHistory(rank, roles[rank].name, pod.name, "", roles[rank].gpus, queued_at)
        said = termination_of(pod)
        row.host, row.pulling_at, row.at_gate_at = pod.host, pod.scheduled_at, pod.at_gate_since
        row.training_at = (said and said.began_at) or row.training_at or pod.ready_at
        if pod.exit and not said and pod.running_since:
            row.training_at = row.training_at or pod.running_since
        if pod.exit or not pod.live:
            row.ended_at, row.exit_code = ended_at(pod), pod.exit.code if pod.exit else None
    for row in rows.values():
        if row.rank not in members:
            row.ended_at = row.ended_at or now
    current.nodes = sorted(rows.values(), key=lambda row: row.rank)
    return current.nodes != before


def end_attempt(history: History, now: float, diagnosis: Diagnosis | None = None, *, restarted: bool = False) -> bool:
    """False if it had ended already."""
    if not history.attempts or history.attempts[-1].ended_at:
        return False
    if restarted and diagnosis:
        restarts = history.accounting.restarts
        restarts[diagnosis.kind.value] = restarts.get(diagnosis.kind.value, 0) + 1
    if diagnosis and diagnosis.machine:
        errors = history.accounting.hardware_errors
        errors[diagnosis.machine] = errors.get(diagnosis.machine, 0) + 1
    current = history.attempts[-1]
    current.ended_at, current.diagnosis, history.notice = now, diagnosis, None
    for row in current.nodes:
        row.ended_at = row.ended_at or now
        _book(history, row, now)
    return True


def summary(outcome: Outcome) -> list[str]:
    if not (books := outcome.accounting):
        return []
    times = ", ".join(f"{books.seconds.get(state, 0):.1f} s {state}" for state in _TIMED_STATES[:3])
    restarts = ", ".join(f"{count} {cause}" for cause, count in books.restarts.items()) or "none"
    lines = [
        f"Time: {times}. Restarts: {restarts}. "
        f"Accelerator-seconds: {books.gpu_seconds_training:.0f} training, {books.gpu_seconds_waiting:.0f} waiting.",
        goodput.describe(outcome.goodput),
    ]
    if books.hardware_errors:
        lines.append(f"Machines with hardware errors: {', '.join(books.hardware_errors)}.")
    if outcome.metrics:
        lines.append("Last reported: " + ", ".join(f"{name}={value:.6g}" for name, value in outcome.metrics.items()))
    lines += [f"{name} has not been finite since step {step:.12g}." for name, step in outcome.not_finite_since.items()]
    return lines


def _begin_attempt(history: History, number: int, now: float) -> None:
    end_attempt(history, now, restarted=True)
    history.log_cursors = {}
    history.attempts = [*history.attempts[1 - MAX_ATTEMPTS :], AttemptHistory(number)]
    rows = 0
    for earlier in reversed(history.attempts):
        rows += len(earlier.nodes)
        if rows > MAX_NODE_ROWS:
            earlier.nodes = []


def attempt_began(history: History) -> float:
    return (history.attempts[-2].ended_at or 0) if len(history.attempts) > 1 else 0


def _book(history: History, row: NodeHistory, now: float) -> None:
    training, waiting = row.gpu_seconds(now)
    history.accounting.gpu_seconds_training += training
    history.accounting.gpu_seconds_waiting += waiting

"""Whether another attempt follows a broken one."""

from msgspec.structs import replace

from airflow_provider_trainjobs.judge.hardware import avoided_after
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import Attempt

FREE_RESTARTS = (Kind.CROWDED_OUT, Kind.NO_OTHER_MACHINE)  # Nothing was at fault, so these are not counted.
_COUNTED_RESTARTS = (Kind.DISRUPTED, Kind.RESTART_EXIT, Kind.HARDWARE)
_LONG_ATTEMPT_SECONDS = 3600


def ending_for(diagnosis: Diagnosis, attempt: Attempt, history: History, now: float) -> Ending:
    leader = attempt.leader
    reached = {each.number: each.steps.last for each in history.attempts if each.steps}
    # The last lines of the attempt before may have come after its ending was recorded.
    recorded = leader.previous_ending.step if leader.previous_ending else None
    known = [each for each in (recorded, reached.get(leader.attempt - 1)) if each is not None]
    step, step_before = reached.get(leader.attempt), max(known, default=None)
    restarts = restarts_after(diagnosis, attempt, now)
    if diagnosis.kind is Kind.STALLED:
        reason = _why_a_restart_would_not_help(step, step_before)
        restarts = None if reason else _counted_restart(attempt, now)
        if restarts is None:
            diagnosis = replace(diagnosis, details=(*diagnosis.details, reason or "It has used up max_restarts."))
    return Ending(diagnosis, restarts, step_before if step is None else step, avoided_after(diagnosis, attempt))


def _why_a_restart_would_not_help(step: float | None, step_before: float | None) -> str:
    if step is None:
        return "It is not restarted, because it reported no step that would show progress."
    if step_before is not None and step <= step_before:
        return f"It is not restarted: it reached step {step:.12g}, and the attempt before reached {step_before:.12g}."
    return ""


def restarts_after(diagnosis: Diagnosis, attempt: Attempt, now: float) -> int | None:
    """How many restarts the next attempt will have used, or None if the diagnosis alone calls for none."""
    if diagnosis.kind in FREE_RESTARTS:
        return attempt.leader.restarts
    return _counted_restart(attempt, now) if diagnosis.kind in _COUNTED_RESTARTS else None


def _counted_restart(attempt: Attempt, now: float) -> int | None:
    leader = attempt.leader
    # An elastic job's other nodes come and go.
    pods = [pod for rank, pod in attempt.members.items() if rank == 0 or not attempt.record.min_nodes]
    began = max((pod.running_since or now for pod in pods), default=leader.started_at or now)
    used = 0 if now - began >= _LONG_ATTEMPT_SECONDS else leader.restarts
    return used + 1 if used < attempt.record.max_restarts else None

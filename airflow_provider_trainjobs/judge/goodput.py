"""How much of a job's time went into steps that were kept, going by the steps that it reported."""

import math
from typing import Literal

from msgspec import Struct

from airflow_provider_trainjobs.model.diagnosis import Kind
from airflow_provider_trainjobs.model.history import AttemptHistory, Goodput, History, Steps

_MAX_ROUNDS = 50


class _Run(Struct):
    """One start of the script."""

    steps: Steps | None
    placed_at: float
    ended_at: float
    next_created_at: float = 0
    ending: Literal["useful", "silent", "restarting"] = "restarting"  # What the time after its last step was.


def note_step(attempt: AttemptHistory, step: float, at: float, *, is_elastic: bool) -> None:
    if is_elastic and attempt.steps and step < attempt.steps.last and len(attempt.earlier_rounds) < _MAX_ROUNDS:
        attempt.earlier_rounds.append(attempt.steps)
        attempt.steps = None
    if not (steps := attempt.steps):
        attempt.steps = Steps(step, at, step, at)
    elif step > steps.last:
        steps.stride = steps.stride or step - steps.first
        steps.last, steps.last_at = step, at


def goodput(history: History, now: float) -> Goodput | None:
    """None if no steps were reported. Waiting for room holds no machine, and is left out."""
    runs = _runs(history, now)
    if not (reported := [run.steps for run in runs if run.steps]):
        return None
    # A run with a single report has no pace of its own.
    usual = next((steps for steps in reversed(reported) if steps.stride), reported[-1])
    found = Goodput()
    kept_until = math.inf  # The lowest step that a later run went back to.
    for run in reversed(runs):
        found.restarting += max(0, run.next_created_at - run.ended_at)
        if not (steps := run.steps):
            found.starting += max(0, run.ended_at - run.placed_at)
            continue
        paced = steps if steps.stride else usual
        seconds_a_step = (paced.last_at - paced.first_at) / (paced.last - paced.first) if paced.stride else 0
        resumed_from = max(min(0, steps.first), steps.first - paced.stride)
        began_at = steps.first_at - (steps.first - resumed_from) * seconds_a_step
        began_at = min(steps.first_at, max(run.placed_at, began_at))
        stepping = steps.last_at - began_at
        repeated = min(stepping, max(0, steps.last - kept_until) * seconds_a_step)
        kept_until = min(kept_until, resumed_from)
        found.starting += max(0, began_at - run.placed_at)
        found.repeated += repeated
        found.useful += stepping - repeated
        setattr(found, run.ending, getattr(found, run.ending) + run.ended_at - steps.last_at)
    return found


def _runs(history: History, now: float) -> list[_Run]:
    runs: list[_Run] = []
    for attempt in history.attempts:
        ended_at = max(attempt.ended_at or now, attempt.steps.last_at if attempt.steps else 0)
        placed_at = attempt.placed_at or ended_at
        if runs:
            runs[-1].next_created_at = attempt.created_at or 0
        for steps in attempt.earlier_rounds:
            runs.append(_Run(steps, placed_at, steps.last_at))
            placed_at = steps.last_at
        runs.append(run := _Run(attempt.steps, placed_at, ended_at))
        is_last = attempt is history.attempts[-1]
        if (attempt.diagnosis and attempt.diagnosis.kind is Kind.STALLED) or (is_last and history.notice):
            run.ending = "silent"
        elif is_last and not attempt.failed:  # A last evaluation and the saving are work as well.
            run.ending = "useful"
    return runs


def describe(found: Goodput | None) -> str:
    if not found:
        return "Goodput: unknown, as the job reported no steps."
    return (
        f"Goodput: {found.share:.1%}. Lost: {found.starting:.1f} s starting, {found.silent:.1f} s silent, "
        f"{found.restarting:.1f} s stopping and restarting, {found.repeated:.1f} s on steps done twice."
    )

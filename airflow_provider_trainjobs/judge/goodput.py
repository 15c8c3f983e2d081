"""How much of a job's time went into steps that were kept, going by the steps that it reported."""

from collections.abc import Sequence

from airflow_provider_trainjobs.model.diagnosis import Kind
from airflow_provider_trainjobs.model.history import AttemptHistory, Goodput, Steps


def note_step(attempt: AttemptHistory, step: float, at: float) -> None:
    if not (steps := attempt.steps):
        attempt.steps = Steps(step, at, step, at)
    elif step > steps.last:
        steps.stride = steps.stride or step - steps.first
        steps.last, steps.last_at = step, at


def goodput(attempts: Sequence[AttemptHistory], now: float) -> Goodput | None:
    """None if no steps were reported. Waiting for room holds no machine, and is left out."""
    reported = [attempt.steps for attempt in attempts if attempt.steps]
    if not reported:
        return None
    # An attempt with a single report has no pace of its own.
    usual = next((steps for steps in reversed(reported) if steps.stride), reported[-1])
    found = Goodput()
    kept_until = float("inf")  # The lowest step that a later attempt went back to.
    following: AttemptHistory | None = None
    for attempt in reversed(attempts):
        ended_at = max(attempt.ended_at or now, attempt.steps.last_at if attempt.steps else 0)
        if following and following.created_at:
            found.restarting += max(0, following.created_at - ended_at)
        following, placed_at = attempt, attempt.placed_at or ended_at
        if not (steps := attempt.steps):
            found.starting += max(0, ended_at - placed_at)
            continue
        paced = steps if steps.stride else usual
        seconds_a_step = (paced.last_at - paced.first_at) / (paced.last - paced.first) if paced.stride else 0
        resumed_from = max(min(0, steps.first), steps.first - paced.stride)
        began_at = min(steps.first_at, max(placed_at, steps.first_at - (steps.first - resumed_from) * seconds_a_step))
        stepping = steps.last_at - began_at
        repeated = min(stepping, max(0, steps.last - kept_until) * seconds_a_step)
        kept_until = min(kept_until, resumed_from)
        found.starting += max(0, began_at - placed_at)
        found.repeated += repeated
        found.useful += stepping - repeated
        after_the_last_step = ended_at - steps.last_at
        if attempt.diagnosis and attempt.diagnosis.kind is Kind.STALLED:
            found.silent += after_the_last_step
        elif attempt.failed or attempt is not attempts[-1]:
            found.restarting += after_the_last_step
        else:  # A last evaluation and the saving are work as well.
            found.useful += after_the_last_step
    return found


def describe(found: Goodput | None) -> str:
    if not found:
        return "Goodput: unknown, as the job reported no steps."
    return (
        f"Goodput: {found.share:.1%}. Lost: {found.starting:.1f} s starting, {found.silent:.1f} s silent, "
        f"{found.restarting:.1f} s stopping and restarting, {found.repeated:.1f} s on steps done twice."
    )

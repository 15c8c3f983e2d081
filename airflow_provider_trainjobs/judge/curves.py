"""Keeps a job's curves and progress, from the numbers that its script prints and those that its library logs."""

import math
from collections.abc import Iterable, Mapping

from airflow_provider_trainjobs.judge import goodput
from airflow_provider_trainjobs.judge.timeline import attempt_began
from airflow_provider_trainjobs.model.history import MAX_NAME_CHARACTERS, MAX_SERIES, History, Progress, Series

MAX_POINTS = 200
MAX_LIBRARY_SERIES = 32  # Their number is not the user's choice.


def report(history: History, values: Mapping[str, float], now: float, *, from_library: bool = False) -> None:
    """The script and its library may count steps differently, so each goes by its own."""
    # A name with half a surrogate pair could not be saved.
    numbers = {name[:MAX_NAME_CHARACTERS]: value for name, value in values.items() if name.isprintable()}
    if not numbers:
        return
    named_step, total_steps = numbers.pop("step", math.nan), numbers.pop("total_steps", math.nan)
    library_led = _library_leads(history)
    if not from_library:
        history.progress = _advanced(history, history.progress, named_step, total_steps, now)
        step = history.progress.step
    elif math.isfinite(named_step):
        history.library_progress = _advanced(history, history.library_progress, named_step, total_steps, now)
        step = named_step
    elif (progress := history.library_progress) and progress.at >= attempt_began(history):
        step = progress.step
    else:  # An evaluation before the training comes again after a restart, and must not undo its curve.
        step, numbers = 0, {name: value for name, value in numbers.items() if name not in history.metrics}
    if history.attempts:
        attempt = history.attempts[-1]
        if library_led != _library_leads(history):
            attempt.steps, attempt.earlier_rounds = None, []
        if math.isfinite(named_step) and from_library == _library_leads(history):
            goodput.note_step(attempt, named_step, now, is_elastic=history.is_elastic)
    for name, value in numbers.items():
        if series := _series_for(history, name, from_library):
            _add_point(series, step, value)


def newly_not_finite(history: History) -> dict[str, float]:
    """Each name comes once, however often its number goes back and forth."""
    found = {name: step for name, step in history.not_finite_since.items() if not history.metrics[name].was_not_finite}
    for name in found:
        history.metrics[name].was_not_finite = True
    return found


def never_reported(history: History, names: Iterable[str]) -> list[str]:
    """Those of these names that the script gave no number for."""
    reported = {name for name, series in history.metrics.items() if not series.from_library}
    if progress := history.progress:
        reported |= {
            name
            for name, is_known in (("step", not progress.counted), ("total_steps", progress.total_steps))
            if is_known
        }
    return [name for name in names if name not in reported]


def _library_leads(history: History) -> bool:
    return history.library_progress is not None and history.leading_progress is history.library_progress


def _advanced(history: History, known: Progress | None, step: float, total_steps: float, now: float) -> Progress:
    """What the report did not give is NaN."""
    before = known or Progress(0, None, now, 0, now, counted=True)
    counted = before.counted and not math.isfinite(step)
    if not math.isfinite(step):
        step = before.step + counted
    total = total_steps if 0 < total_steps < math.inf else before.total_steps
    going_on = known and step >= before.step and before.first_at >= attempt_began(history)
    first = (before.first_step, before.first_at) if going_on and counted == before.counted else (step, now)
    return Progress(step, total, now, *first, counted)


def _series_for(history: History, name: str, from_library: bool) -> Series | None:
    """A name that the script prints is the script's alone."""
    known = history.metrics.get(name)
    if known and known.from_library == from_library:
        return known
    count = sum(series.from_library == from_library for series in history.metrics.values())
    if (known and from_library) or count >= (MAX_LIBRARY_SERIES if from_library else MAX_SERIES):
        return None
    history.metrics[name] = Series(from_library=from_library)
    return history.metrics[name]


def _add_point(series: Series, step: float, value: float) -> None:
    if series.last and step <= series.last[0]:  # a restart went back to a checkpoint
        series.points = [point for point in series.points if point[0] < step]
        series.last = series.points[-1] if series.points else None
    if not math.isfinite(value):
        series.not_finite_since = step if series.not_finite_since is None else min(step, series.not_finite_since)
        return
    series.not_finite_since = None
    if series.reports % series.stride == 0:
        series.points.append((step, value))
    if len(series.points) > MAX_POINTS:
        series.points, series.stride = series.points[::2], series.stride * 2
    series.reports += 1
    series.last = (step, value)

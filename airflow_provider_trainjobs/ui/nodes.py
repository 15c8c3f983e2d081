"""The nodes' timeline, cut to a size that can be read: a page of nodes, and a count of all by phase. Pure."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from airflow_provider_trainjobs.model.history import AttemptHistory, NodeHistory

PHASES = ("queued", "pulling", "at the gate", "training", "ended")
PAGE_NODES = 16
_CENSUS_POINTS = 240
_WHOLE = "Whole job"


class NodeChoice(NamedTuple):
    period: str = ""
    find: str = ""
    page: int = 0


class Span(NamedTuple):
    phase: str
    start: float
    end: float
    attempt: int
    node: NodeHistory


def describe_nodes(attempts: Sequence[AttemptHistory], choice: NodeChoice, until: float) -> dict[str, Any] | None:
    """Times are in seconds from the first node's creation."""
    attempts = [attempt for attempt in attempts if attempt.nodes]
    if not attempts:
        return None
    periods = _periods(attempts, until)
    period = choice.period if choice.period in periods else _WHOLE
    shown, start, end = periods[period]
    origin, end = periods[_WHOLE][1], max(end, start + 1)
    spans: dict[int, list[Span]] = defaultdict(list)
    for attempt in shown:
        for node in attempt.nodes:
            spans[node.rank] += _spans(node, attempt.number, attempt.ended_at or until)
    latest = {node.rank: node for attempt in shown for node in attempt.nodes}
    failures = [
        {"rank": node.rank, "attempt": attempt.number, "at": (node.ended_at or until) - origin}
        for attempt in shown
        for node in attempt.nodes
        if attempt.failed and attempt.diagnosis and attempt.diagnosis.rank == node.rank
    ]
    many = len(latest) > PAGE_NODES
    blamed = {failure["rank"] for failure in failures}
    ranks = [rank for rank in sorted(latest) if _matches(choice.find, latest[rank], spans[rank])]
    if many:
        ranks.sort(key=lambda rank: (rank not in blamed, -_arrival(latest[rank])))
    page = min(choice.page, max(0, len(ranks) - 1) // PAGE_NODES)
    on_page = ranks[page * PAGE_NODES : (page + 1) * PAGE_NODES]
    return {
        "count": len(latest),
        "phases": PHASES,
        "periods": list(periods),
        "period": period,
        "origin": origin,
        "range": (start - origin, end - origin),
        "matches": len(ranks),
        "page": page,
        "page_size": PAGE_NODES,
        "rows": [_row(latest[rank], spans[rank], origin) for rank in on_page],
        "failures": [failure for failure in failures if failure["rank"] in on_page],
        "census": _census([span for own in spans.values() for span in own], start, end, origin) if many else None,
    }


def _periods(attempts: list[AttemptHistory], until: float) -> dict[str, tuple[list[AttemptHistory], float, float]]:
    """Beside days of training a start-up is too short to see, so each is a period of its own."""
    periods = {}
    for attempt in attempts:
        start, end = min(node.queued_at for node in attempt.nodes), attempt.ended_at or until
        started = max(node.training_at or node.ended_at or end for node in attempt.nodes)
        if len(attempts) > 1:
            periods[f"Attempt {attempt.number}"] = ([attempt], start, end)
        name = f"Start-up of attempt {attempt.number}" if len(attempts) > 1 else "Start-up"
        periods[name] = ([attempt], start, min(end, started + (started - start) / 10))
    first = min(start for _, start, _ in periods.values())
    return {_WHOLE: (attempts, first, attempts[-1].ended_at or until), **periods}


def _spans(node: NodeHistory, attempt: int, until: float) -> list[Span]:
    marks = (node.queued_at, node.pulling_at, node.at_gate_at, node.training_at, node.ended_at)
    spans: list[Span] = []
    # Backwards, so that a phase cannot overlap the next where clocks or their rounding disagree.
    for phase, start in reversed(list(zip(PHASES, marks, strict=True))):
        if start is not None and start < until:
            spans.insert(0, Span(phase, start, until, attempt, node))
            until = start
    return spans


def _arrival(node: NodeHistory) -> float:
    """When it reached the gate. The last to come is the one that all the others waited for."""
    return node.at_gate_at or node.training_at or float("inf")


def _matches(find: str, node: NodeHistory, spans: list[Span]) -> bool:
    find = find.strip().lower()
    if find.isdecimal():
        return int(find) == node.rank
    return any(find in f"{one.role} {one.host} {one.pod}" for one in (node, *(span.node for span in spans)))


def _row(node: NodeHistory, spans: list[Span], origin: float) -> dict[str, Any]:
    return {
        "rank": node.rank,
        "role": node.role,
        "host": node.host,
        "spans": [
            {
                "phase": span.phase,
                "range": (span.start - origin, span.end - origin),
                "attempt": span.attempt,
                "pod": span.node.pod,
                "host": span.node.host,
                "exit_code": span.node.exit_code,
            }
            for span in spans
        ],
    }


def _census(spans: list[Span], start: float, end: float, origin: float) -> dict[str, list[tuple[float, int]]]:
    # Just short of the end, where every span stops.
    times = [start + (end - start - 0.001) * step / _CENSUS_POINTS for step in range(_CENSUS_POINTS + 1)]
    census = {}
    for phase in PHASES:
        starts = sorted(span.start for span in spans if span.phase == phase)
        ends = sorted(span.end for span in spans if span.phase == phase)
        census[phase] = [(round(at - origin, 3), bisect_right(starts, at) - bisect_right(ends, at)) for at in times]
    return census

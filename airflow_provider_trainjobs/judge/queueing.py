"""Taking turns when a namespace has no room for every job, with no controller to ask.

Each waiting job looks at the same line and decides for itself. The oldest of a shape keeps its pods
pending; the rest stay suspended, so that no two hold half a group each. Where an autoscaler adds machines
for one of them, the others show it their pods too.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec import Struct

from airflow_provider_trainjobs.model.diagnosis import KUEUE_SPLITS_ROLES, Diagnosis, Kind
from airflow_provider_trainjobs.model.identity import digest
from airflow_provider_trainjobs.model.quantities import amount, readable
from airflow_provider_trainjobs.model.snapshot import (
    NO_SCALE_UP_REASON,
    SCALE_UP_REASONS,
    Attempt,
    PodView,
    QuotaView,
    Surroundings,
)

_YIELD_SECONDS = 20  # to an older job of another shape; long enough for an autoscaler to react first
_REST_SECONDS = 10
_CREATION_SECONDS = 3
_MIN_HOLD_SECONDS = 2  # pods from before and after a hold are told apart by times in whole seconds
# The job ahead may have nobody watching it any more, so a job tries after this long for each one ahead.
_TURN_SECONDS = 60
_AUTOSCALER_SECONDS = 30  # Cluster Autoscaler looks at pending pods every 10 s.
_RECENT_SCALE_UP_SECONDS = 600
_MAX_SIDE_BY_SIDE = 64


class Move(Struct, frozen=True):
    hold_until: float | None = None
    release: bool = False
    recheck_at: float | None = None


def never_fits(needs: Mapping[str, str], quotas: Sequence[QuotaView]) -> Diagnosis | None:
    for quota, name, need, hard, _ in _limits(needs, quotas):
        if need > hard:
            summary = f"it can never fit: it needs {readable(need)} {name}, and quota {quota} allows {readable(hard)}."
            return Diagnosis(Kind.INVALID, summary, remedy="ask for less, or have the quota raised.")
    return None


def refusal(attempt: Attempt, around: Surroundings | None) -> Diagnosis | None:
    """Why waiting cannot help a job that has been created."""
    if attempt.leader.runs_elsewhere:
        summary = "MultiKueue took it, and would copy its Job to another cluster without the objects that it needs."
        return Diagnosis(Kind.INVALID, summary, remedy="use a queue of this cluster, or connect to the other one.")
    if attempt.leader.kueue_queue and len(attempt.jobs) > 1:
        summary = f"Kueue's queue {attempt.leader.kueue_queue} took it unasked, and cannot admit it whole."
        return Diagnosis(Kind.INVALID, summary, (KUEUE_SPLITS_ROLES,))
    return never_fits(attempt.record.needs, around.quotas) if around and attempt.leader.held_until else None


def shortage(needs: Mapping[str, str], quotas: Sequence[QuotaView], share: float = 1) -> str | None:
    for quota, name, need, hard, used in _limits(needs, quotas):
        if round(float(need) * share, 6) > hard - used:
            return f"room in quota {quota}, where the whole job needs {readable(need)} of {readable(hard)} {name}"
    return None


def next_move(attempt: Attempt, around: Surroundings, now: float, waiting_since: float, tried_at: float = 0) -> Move:
    """For a job that is held, or short of room.

    `waiting_since` restarts while the quota is full. `tried_at` is when the job was last released from a hold.
    """
    record, leader = attempt.record, attempt.leader
    older = around.line.ahead_of(record.submitted_at, leader.job)
    rivals = around.line.ahead_of(record.submitted_at, leader.job, record.shape)
    scaled_up_at = around.line.scaled_up_at.get(record.shape, -math.inf)
    pool_grows = now < scaled_up_at + _RECENT_SCALE_UP_SECONDS and rivals < _MAX_SIDE_BY_SIDE
    if leader.held_until is not None:
        if any(pod.live for pod in attempt.pods) or shortage(record.needs, around.quotas):
            return Move()
        turns = 0 if pool_grows and scaled_up_at > tried_at else rivals
        due = max(leader.held_until, waiting_since + turns * _TURN_SECONDS)
        return Move(release=True) if now >= due else Move(recheck_at=due)

    pods = [pod for pod in attempt.members.values() if pod.live]
    rest_until = now + _REST_SECONDS * (1 + int(digest(leader.job, now, length=2), 16) / 256)
    if len(pods) < record.nodes and not record.min_nodes:
        # The quota counts a job's own pods a moment before they are seen.
        if now < (due := (now if leader.resuming else leader.started_at or now) + _CREATION_SECONDS):
            return Move(recheck_at=due)
        # Part of a quota is of no use. If its figures are known, they say when to try again.
        return Move(hold_until=now + _MIN_HOLD_SECONDS if shortage(record.needs, around.quotas) else rest_until)
    unplaced = [pod for pod in pods if not pod.scheduled_at]
    growing = is_growing(unplaced, around)
    if rivals and not growing:
        seen_by = (leader.started_at or now) + _AUTOSCALER_SECONDS
        if pool_grows and now < seen_by and not _autoscalers_last_word(unplaced, around):
            return Move(recheck_at=seen_by)
        return Move(hold_until=now + _MIN_HOLD_SECONDS)
    placed = [pod.scheduled_at for pod in pods if pod.scheduled_at]
    if not placed:
        return Move()
    patience = min(record.placement_timeout, _YIELD_SECONDS) if older else record.placement_timeout
    due = min(placed) + (record.startup_timeout if growing else min(patience, record.startup_timeout))
    return Move(hold_until=rest_until) if now >= due else Move(recheck_at=due)


def is_growing(pods: Sequence[PodView], around: Surroundings | None) -> bool:
    return _autoscalers_last_word(pods, around) in SCALE_UP_REASONS


def _autoscalers_last_word(pods: Sequence[PodView], around: Surroundings | None) -> str:
    """Within one second, a refusal wins: a job that gets only some of its machines cannot train."""
    uids, reasons = {pod.uid for pod in pods}, (*SCALE_UP_REASONS, NO_SCALE_UP_REASON)
    events = (event for event in (around.events if around else ()) if event.about in uids and event.reason in reasons)
    last = max(events, key=lambda event: (event.at, event.reason == NO_SCALE_UP_REASON), default=None)
    return last.reason if last else ""


def stands_back(attempt: Attempt, around: Surroundings, now: float) -> Move | None:
    """For a job that has been waiting. The room that a restarting job's old pods leave is that job's."""
    is_its_own = attempt.leader.reserved_until > now
    if is_its_own or now >= around.line.reserved_until or any(pod.past_gate for pod in attempt.pods):
        return None
    # A job that has had all its room for a while has taken none of that.
    placed = [pod.scheduled_at for pod in attempt.members.values() if pod.live and pod.scheduled_at]
    if len(placed) >= (attempt.record.min_nodes or attempt.record.nodes) and now > max(placed) + _CREATION_SECONDS:
        return None
    if attempt.leader.held_until is not None:
        return Move(recheck_at=around.line.reserved_until)
    return Move(hold_until=now + _MIN_HOLD_SECONDS)


def _limits(
    needs: Mapping[str, str], quotas: Sequence[QuotaView]
) -> Iterator[tuple[str, str, Decimal, Decimal, Decimal]]:
    for quota in quotas:
        for name, hard in quota.hard.items():
            need = needs.get(name.removeprefix("count/")) or needs.get(f"requests.{name}")
            if need:
                yield quota.name, name, amount(need), amount(hard), amount(quota.used.get(name, 0))

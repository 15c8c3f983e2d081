"""Carries out the moves of judge/room.py: joining the line, letting go of pods, and trying again."""

from airflow_provider_trainjobs.backends.base import Backend, Manifest
from airflow_provider_trainjobs.concurrency import together
from airflow_provider_trainjobs.judge import room
from airflow_provider_trainjobs.judge.verdict import Verdict
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.merging import stacked
from airflow_provider_trainjobs.model.snapshot import Attempt, Surroundings

_JOIN = {"metadata": {"labels": {identity.WAITING_LABEL: "true"}}}
_LEAVE = {"metadata": {"labels": {identity.WAITING_LABEL: None}, "annotations": {record.HELD_UNTIL: None}}}
_RELEASE = {"metadata": {"annotations": {record.HELD_UNTIL: None}}, "spec": {"suspend": False}}


def hold_patch(until: float) -> Manifest:
    return stacked(_JOIN, {"metadata": {"annotations": {record.HELD_UNTIL: str(until)}}, "spec": {"suspend": True}})


class Turns:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting_since: float | None = None

    async def take(self, attempt: Attempt, verdict: Verdict, around: Surroundings | None) -> float | None:
        """Returns when to look again, if nothing changes before."""
        leader, now = attempt.leader, self._backend.now()
        held = leader.held_until is not None
        if not held and (stragglers := [job for job in attempt.jobs if job.held_until is not None]):
            await together(self._backend.patch(job, _RELEASE, if_unchanged=True) for job in stragglers)
        if not (held or verdict.crowded):
            self._waiting_since = None
            undecided = verdict.state is State.STARTING and not attempt.scheduler_has_answered
            if leader.waiting and not undecided:
                await self._backend.patch(leader, _LEAVE, if_unchanged=True)
            return None
        if around is None:
            return None
        if self._waiting_since is None or room.shortage(attempt.record.needs, around.quotas):
            self._waiting_since = now
        move = room.next_move(attempt, around, now, self._waiting_since)
        if move.release:
            return await self._apply(attempt, stacked(_RELEASE, record.deadline_patch(leader.deadline, now)))
        if move.hold_until is not None:
            self._waiting_since = None
            return await self._apply(attempt, hold_patch(move.hold_until))
        if not leader.waiting and not await self._backend.patch(leader, _JOIN, if_unchanged=True):
            return now + 1
        return move.recheck_at

    async def _apply(self, attempt: Attempt, patch: Manifest) -> float | None:
        # The feed may lag; if so the leader has changed, and the decision is made again.
        if not await self._backend.patch(attempt.leader, patch, if_unchanged=True):
            return self._backend.now() + 1
        await together(self._backend.patch(job, patch) for job in attempt.jobs if job.uid != attempt.leader.uid)
        return None

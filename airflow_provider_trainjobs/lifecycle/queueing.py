"""Carries out the moves of judge/queueing.py: joining the line, letting go of pods, and trying again."""

from collections.abc import Awaitable, Callable
from functools import partial

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import queueing
from airflow_provider_trainjobs.judge.verdict import Verdict
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, Surroundings


class Queueing:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting_since: float | None = None
        self._has_waited = False
        self._tried_at = 0.0

    async def move(self, attempt: Attempt, verdict: Verdict, around: Surroundings | None) -> float | None:
        """Returns when to look again, if nothing changes before."""
        backend, leader, now = self._backend, attempt.leader, self._backend.now()
        held = leader.held_until is not None
        if not held:
            await together(backend.resume(job, if_unchanged=True) for job in attempt.jobs if job.held_until is not None)
        self._has_waited = verdict.state is not State.TRAINING and (self._has_waited or held or verdict.crowded)
        yielding = queueing.stands_back(attempt, around, now) if around and self._has_waited else None
        if not (held or verdict.crowded or yielding):
            self._waiting_since = None
            undecided = verdict.state is State.STARTING and not attempt.scheduler_has_answered
            if leader.waiting and not undecided:
                await backend.set_waiting(leader, False)
            return None
        if around is None:
            return None
        if self._waiting_since is None or queueing.shortage(attempt.record.needs, around.quotas):
            self._waiting_since = now
        move = yielding or queueing.next_move(attempt, around, now, self._waiting_since, self._tried_at)
        if move.release:
            self._tried_at = now
            return await self._change_all(attempt, backend.resume)
        if move.hold_until is not None:
            self._waiting_since = None
            return await self._change_all(attempt, partial(backend.hold, until=move.hold_until))
        if not leader.waiting and not await backend.set_waiting(leader, True):
            return now + 1
        return move.recheck_at

    async def _change_all(self, attempt: Attempt, change: Callable[..., Awaitable[bool]]) -> float | None:
        # The feed may lag; if so the leader has changed, and the decision is made again.
        if not await change(attempt.leader, if_unchanged=True):
            return self._backend.now() + 1
        await together(change(job, if_unchanged=False) for job in attempt.jobs if job.uid != attempt.leader.uid)
        return None

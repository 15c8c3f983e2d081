"""Looks into a job that has fallen silent: to say where its ranks are, and to end it after `stall_timeout`."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.judge import silence
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.stacks import Answer, ask_for_stacks, ranks_in
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Trouble
from airflow_provider_trainjobs.model.snapshot import Attempt

_RETRY_SECONDS = 10


class Silence:
    """A look takes seconds, so it runs beside the watcher, which must meanwhile see the job end or break."""

    def __init__(self, backend: Backend, keeper: HistoryKeeper, wake: Callable[[], None], *, notices: bool) -> None:
        self._backend, self._keeper, self._wake, self._notices = backend, keeper, wake, notices
        self._look: asyncio.Task[Diagnosis | None] | None = None
        self._attempt_uid = ""
        self._alive_at = self._looked_at = self._retry_at = 0.0
        self._empty_since: dict[str, float] = {}
        self._unanswered: set[str] = set()

    async def check(self, attempt: Attempt, *, wait: bool) -> Diagnosis | float | None:
        """The diagnosis of a stall, or else when to ask again."""
        if attempt.leader.uid != self._attempt_uid:
            await self.stop()
            self._attempt_uid = attempt.leader.uid
        if not self._look and (due := self._due_at(attempt)) <= self._backend.now():
            self._look = asyncio.create_task(self._look_into(attempt))
            self._look.add_done_callback(lambda _: self._wake())
        if self._look and (wait or self._look.done()):
            look, self._look = self._look, None
            if stall := await look:
                return stall
        due = math.inf if self._look else self._due_at(attempt)
        return None if due == math.inf else due

    async def publish(self, attempt: Attempt) -> None:
        """`trainjobs status` reads the notice from the Job."""
        notice = self._keeper.history.notice
        if self._notices and (text := notice.summary if notice else "") != attempt.leader.notice:
            await self._backend.set_notice(attempt.leader, text)

    async def stop(self) -> None:
        if look := self._look:
            self._look = None
            look.cancel()
            await asyncio.gather(look, return_exceptions=True)

    def _due_at(self, attempt: Attempt) -> float:
        record, pace = attempt.record, self._keeper.history.pace
        began_at = max(pod.ready_at or pod.running_since or 0 for pod in attempt.pods)
        self._alive_at = max(self._alive_at, began_at, pace.printed_at)
        due = self._alive_at + (record.stall_timeout or math.inf)
        if self._notices and record.has_stacks:
            due = min(due, silence.look_due_at(pace, began_at, self._looked_at, record.nodes))
        return max(due, self._retry_at)

    async def _look_into(self, attempt: Attempt) -> Diagnosis | None:
        keeper, began, limit = self._keeper, self._backend.now(), attempt.record.stall_timeout
        answers: list[Answer] = []
        with suppress(Trouble):
            answers = await ask_for_stacks(self._backend, attempt, keeper.mask.text)
        now = self._looked_at = self._backend.now()
        alive_before, is_certain = self._alive_at, self._note_signs_of_life(answers, now)
        ranks = ranks_in(answers, attempt)
        if limit and is_certain and began >= self._alive_at + limit:
            return silence.stall(ranks, limit)
        self._retry_at = 0 if is_certain else now + min(limit or math.inf, _RETRY_SECONDS)
        if self._notices and any(answer.is_complete for answer in answers):
            quiet_seconds = now - self._alive_at
            is_quiet = self._alive_at <= alive_before or silence.is_long(quiet_seconds)
            keeper.notice(silence.notice(ranks) if is_quiet else None, quiet_seconds)
        return None

    def _note_signs_of_life(self, answers: list[Answer], now: float) -> bool:
        """False if some node may have printed unseen: silence on the way is not silence in the job."""
        for answer in answers:
            if answer.printed_at is None and answer.is_readable:  # The log may have been rotated a moment ago.
                answer.printed_at = self._empty_since.setdefault(answer.pod.uid, now)
            else:
                self._empty_since.pop(answer.pod.uid, None)
            idle = (each.idle_seconds + each.age_seconds for each in answer.samples if each.idle_seconds is not None)
            self._alive_at = max(self._alive_at, answer.printed_at or 0, now - min(idle, default=math.inf))
        self._alive_at = max(self._alive_at, self._keeper.history.pace.printed_at)
        # A kubelet may be slow to pass one request on.
        unanswered = {answer.pod.uid for answer in answers if not answer.is_complete}
        is_certain = bool(answers) and all(each.is_readable for each in answers) and unanswered <= self._unanswered
        self._unanswered = unanswered
        return is_certain

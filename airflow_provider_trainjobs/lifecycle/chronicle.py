"""What a watcher tells people: lines in the task log, and the job's history."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Protocol
from weakref import WeakSet

from airflow_provider_trainjobs.judge import timeline
from airflow_provider_trainjobs.model.history import Accounting, History, State
from airflow_provider_trainjobs.model.snapshot import PodView

log = logging.getLogger(__name__)

_SAVE_DELAY_SECONDS = 3
_SAVES_PER_SECOND = 5  # over all the jobs of a process
_DETAIL_SECONDS = 3
_saving: WeakSet["Chronicle"] = WeakSet()


class Audience(Protocol):
    def say(self, line: str) -> None: ...

    async def catch_up(self) -> None:
        """Waits until the log can take more lines."""

    async def load(self) -> History | None: ...

    async def save(self, history: History) -> None: ...

    async def secret(self, source: Mapping[str, str]) -> str | None:
        """Its present value in Airflow."""


class Chronicle:
    def __init__(self, audience: Audience, history: History) -> None:
        self.history = history
        self.say, self.catch_up = audience.say, audience.catch_up
        self._audience = audience
        self._saver: asyncio.Task[None] | None = None
        self._unsaved = False
        self._said, self._said_at = history.detail, 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, audience: Audience, job: str) -> AsyncIterator["Chronicle"]:
        """Goes on from what an earlier watcher saved, and saves at the end for a later one."""
        stored = await audience.load()
        chronicle = cls(audience, stored if stored and stored.job == job else History(job=job, accounting=Accounting()))
        try:
            yield chronicle
        finally:
            if chronicle._saver:
                chronicle._saver.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(10):
                    await chronicle._save()

    def enter(self, state: State, detail: str, now: float) -> float | None:
        """Logs a change. Mere details come at a measured pace; if one is held back, returns when to call again."""
        history = self.history
        changed = state is not history.state
        if changed or detail != history.detail:
            timeline.advance(history, now)
            history.state, history.detail = state, detail
            self.touch()
        if not changed and detail == self._said:
            return None
        if not changed and now < self._said_at + _DETAIL_SECONDS:
            return self._said_at + _DETAIL_SECONDS
        self._said, self._said_at = detail, now
        self.say(f"Job {history.job}: {state}{f', {detail}' if detail else ''}")
        return None

    def cursor(self, pod_uid: str) -> str:
        return self.history.log_cursors.get(pod_uid, "")

    def output(self, pod: PodView, stamp: str, text: str, *, shown: bool, reports: bool) -> None:
        if shown:
            self.say(f"[node {pod.rank}] {text}")
        if reports and timeline.METRICS_MARKER in text:
            timeline.report(self.history, text, datetime.fromisoformat(stamp).timestamp())
        self.history.log_cursors[pod.uid] = stamp
        self.touch()

    def touch(self) -> None:
        self._unsaved = True
        self._saver = self._saver or asyncio.create_task(self._save_soon())

    async def _save_soon(self) -> None:
        _saving.add(self)
        try:
            while self._unsaved:
                await asyncio.sleep(max(_SAVE_DELAY_SECONDS, len(_saving) / _SAVES_PER_SECOND))
                await self._save()
        finally:
            _saving.discard(self)
            self._saver = None

    async def _save(self) -> None:
        if not self._unsaved:
            return
        self._unsaved = False
        try:
            await self._audience.save(self.history)
        except Exception as error:  # the history is worth less than the job
            log.warning("The job's history could not be saved: %s", error)
        except asyncio.CancelledError:
            self._unsaved = True
            raise

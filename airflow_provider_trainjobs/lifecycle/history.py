"""What a watcher tells people: lines in the task log, and the job's history."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Protocol
from weakref import WeakSet

from airflow_provider_trainjobs.judge import curves, silence, timeline
from airflow_provider_trainjobs.judge.restarts import FREE_RESTARTS
from airflow_provider_trainjobs.lifecycle.logs.lines import seconds_of
from airflow_provider_trainjobs.lifecycle.masking import Mask
from airflow_provider_trainjobs.model.diagnosis import Diagnosis
from airflow_provider_trainjobs.model.history import Accounting, History, State
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView

log = logging.getLogger(__name__)

_SAVE_DELAY_SECONDS = 3
_SAVES_PER_SECOND = 5  # over all the jobs of a process
_DETAIL_SECONDS = 3
_REPEAT_SECONDS = 1800
_saving: WeakSet[HistoryKeeper] = WeakSet()


class Reporter(Protocol):
    def say(self, line: str) -> None: ...

    async def catch_up(self) -> None:
        """Waits until the log can take more lines."""

    async def load(self) -> History | None: ...

    async def save(self, history: History) -> None: ...

    async def secret(self, source: Mapping[str, str]) -> str | None:
        """Its present value in Airflow."""


class HistoryKeeper:
    def __init__(self, reporter: Reporter, history: History) -> None:
        self.history = history
        self.mask = Mask()
        self.catch_up = reporter.catch_up
        self._mentioned_at: dict[str, float] = {}
        self._said_of_this_silence = {history.notice.summary} if history.notice else set()
        self._said_of_any_silence: set[str] = set()
        self.on_change_of_pace: Callable[[], None] = lambda: None
        self._reporter = reporter
        self._saver: asyncio.Task[None] | None = None
        self._unsaved = False
        self._metric_patterns: Mapping[str, str] = {}
        self._said, self._said_at = history.detail, 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, reporter: Reporter, job: str) -> AsyncIterator[HistoryKeeper]:
        """Goes on from what an earlier watcher saved, and saves at the end for a later one."""
        stored = await reporter.load()
        keeper = cls(reporter, stored if stored and stored.job == job else History(job=job, accounting=Accounting()))
        try:
            yield keeper
        finally:
            if keeper._saver:
                keeper._saver.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(10):
                    await keeper._save()

    def say(self, line: str) -> None:
        self._reporter.say(self.mask.text(line))

    def mention(self, trouble: str) -> None:
        """Says what is in the way, but not at every try."""
        now = time.monotonic()
        self._mentioned_at = {line: at for line, at in self._mentioned_at.items() if now < at + _REPEAT_SECONDS}
        if trouble and trouble not in self._mentioned_at:
            self._mentioned_at[trouble] = now
            self.say(trouble)

    def observe(self, attempt: Attempt, now: float) -> None:
        known, leader = self.history.attempts, attempt.leader
        self._metric_patterns = attempt.record.metric_patterns
        # Another watcher may have restarted the job before this one saw it break.
        if leader.previous_ending and not known:
            self.say(f"This is attempt {leader.attempt}. In the one before, {leader.previous_ending.diagnosis.summary}")
        elif leader.previous_ending and known[-1].number < leader.attempt:
            self.restarting(leader.previous_ending, attempt.record.max_restarts, now)
        if timeline.observe(self.history, attempt, now):
            self.touch()

    def restarting(self, ending: Ending, max_restarts: int, now: float) -> None:
        diagnosis = self.mask.diagnosis(ending.diagnosis)
        if timeline.end_attempt(self.history, now, diagnosis, restarted=True):
            count = "" if diagnosis.kind in FREE_RESTARTS else f"This is restart {ending.restarts} of {max_restarts}."
            if diagnosis.machine:
                count += " The job keeps off that machine from now on."
            self.enter(State.RESTARTING, f"{diagnosis.summary} {count}", now)
            for line in diagnosis.details:
                self.say(f"  {line}")

    def end(self, diagnosis: Diagnosis | None, now: float) -> Diagnosis | None:
        """Without a diagnosis the job has succeeded. Returns the diagnosis as it may be shown."""
        diagnosis = self.history.diagnosis = diagnosis and self.mask.diagnosis(diagnosis)
        timeline.end_attempt(self.history, now, diagnosis)
        if not diagnosis and (names := curves.never_reported(self.history, self._metric_patterns)):
            self.say(f"Job {self.history.job}: metric_patterns found no number for {', '.join(names)} in node 0's log.")
        self.enter(State.FAILED if diagnosis else State.SUCCEEDED, diagnosis.summary if diagnosis else "", now)
        self.touch()
        return diagnosis

    def enter(self, state: State, detail: str, now: float) -> float | None:
        """Logs a change. Mere details come at a measured pace; if one is held back, returns when to call again."""
        history, detail = self.history, self.mask.text(detail)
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
        if state is not State.SUCCEEDED:  # Whoever concludes the task says that, after the job's last line.
            self.say(f"Job {history.job}: {state}{f', {detail}' if detail else ''}")
        return None

    def cursor(self, pod_uid: str) -> str:
        return self.history.log_cursors.get(pod_uid, "")

    def output(self, pod: PodView, stamp: str, text: str, *, shown: bool) -> None:
        history, at = self.history, seconds_of(stamp)
        if shown:
            self.say(f"[node {pod.rank}] {text}")
        if history.notice or silence.is_long(at - history.pace.printed_at):
            history.notice = None
            self._said_of_this_silence.clear()
            self.on_change_of_pace()
        silence.note_output(history.pace, at)
        self.mark(pod, stamp)

    def mark(self, pod: PodView, stamp: str, *, steps_stopped: bool = False) -> None:
        if steps_stopped:
            self.history.pace.steps_stopped_at = seconds_of(stamp)
            self.on_change_of_pace()
        self.history.log_cursors[pod.uid] = stamp
        self.touch()

    def notice(self, notice: Diagnosis | None, quiet_seconds: float) -> None:
        """A pause that comes with every epoch is logged once, and again only if it lasts much longer."""
        history = self.history
        history.notice = notice = notice and self.mask.diagnosis(notice)
        self.touch()
        if not notice or notice.summary in self._said_of_this_silence:
            return
        if notice.summary not in self._said_of_any_silence or quiet_seconds > 2 * history.pace.longest_gap:
            self._said_of_this_silence.add(notice.summary)
            self._said_of_any_silence.add(notice.summary)
            self.say(f"Job {history.job} has been silent for {quiet_seconds:.0f} s: {notice.summary}")
            for line in (*notice.details, f"Next: {notice.remedy}"):
                self.say(f"  {line}")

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
            await self._reporter.save(self.history)
        except Exception as error:  # the history is worth less than the job
            log.warning("The job's history could not be saved: %s", error)
        except asyncio.CancelledError:
            self._unsaved = True
            raise

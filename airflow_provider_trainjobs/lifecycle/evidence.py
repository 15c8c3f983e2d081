"""Reads from the pods what their status does not say: why one failed, the result, signs of life."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from airflow_provider_trainjobs.backends.base import Backend, Feed, LogUnavailableError
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import result
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.judge.endings import is_failed_spare, is_own_failure
from airflow_provider_trainjobs.judge.verdict import Verdict, judge
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.logs.forwarder import followed
from airflow_provider_trainjobs.lifecycle.logs.lines import tail_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind, Trouble
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, JobView, PodView, Snapshot
from airflow_provider_trainjobs.model.spec import TRAINER

_TAIL_LINES = 200
_SHOWN_LINES = 15
_MAX_BYSTANDERS = 16
_CONCURRENT_READS = 32
_RESULT_PATIENCE_SECONDS = 360


class Evidence:
    def __init__(self, backend: Backend, feed: Feed, keeper: HistoryKeeper) -> None:
        self._backend, self._feed, self._keeper = backend, feed, keeper
        self._turns = asyncio.Semaphore(_CONCURRENT_READS)
        self._tails: dict[str, list[str] | None] = {}
        self._empty_since: dict[str, float] = {}
        self._unreadable_since: dict[str, float] = {}
        self._alive_at = 0.0

    async def investigate(
        self, snapshot: Snapshot, halt: Callable[[JobView], Awaitable[object]]
    ) -> tuple[Diagnosis, Attempt] | None:
        """None if the attempt turns out not to be broken after all, or another watcher has decided."""
        began = self._backend.now()
        self._tails = {pod.uid: self._tails[pod.uid] for pod in snapshot.pods if pod.uid in self._tails}
        complete: set[str] = set()
        while (attempt := snapshot.latest_attempt()) and judge(snapshot, self._backend.now()) == Verdict(State.FAILED):
            # At once, because the Job controller is about to delete the other pods and their logs.
            readable = [pod for pod in attempt.pods if pod.exit or (pod.running_since and not pod.gone)]
            failed = {pod.uid: pod for pod in readable if is_own_failure(pod) or is_failed_spare(pod)}
            others = [pod for pod in readable if pod.uid not in failed][:_MAX_BYSTANDERS]
            await together(self._read_tail(pod) for pod in (*failed.values(), *others) if pod.uid not in complete)
            complete.update(pod.uid for pod in readable if pod.exit and self._tails.get(pod.uid) is not None)
            found = blame(attempt, self._tails, snapshot.surroundings, self._backend.now())
            if (left := began + found.patience_seconds - self._backend.now()) <= 0:
                return found.diagnosis, attempt
            await together(map(halt, found.to_halt))
            await self._feed.snapshot(surroundings=snapshot.surroundings is not None)
            await self._feed.changed(min(left, 1))
            await asyncio.sleep(len(attempt.pods) / 200)  # A large job's changes gather, as each look costs more.
            snapshot = await self._feed.fresh_snapshot()
        return None

    def show_tails(self, attempt: Attempt, diagnosis: Diagnosis) -> None:
        """The last lines of nodes whose logs were not shown live; the culprit's come last, and in full."""
        tails, self._tails = self._tails, {}
        live = {pod.uid for pod in followed(attempt)} if attempt.record.log_ranks != "none" else set()
        unseen = [pod for pod in attempt.pods if tails.get(pod.uid) and not (pod.uid in live and pod.running_since)]
        for pod in sorted(unseen, key=lambda pod: pod.rank == diagnosis.rank)[-_MAX_BYSTANDERS - 1 :]:
            count = _TAIL_LINES if pod.rank == diagnosis.rank else _SHOWN_LINES
            for line in (tails[pod.uid] or [])[-count:]:
                self._keeper.say(f"[node {pod.rank}] {line}")

    async def result(self, pod: PodView) -> Any:
        content = result.inline_result(pod)
        if content is None:
            content = result.logged_result(pod, await self._end_of_log(pod))
        return result.parse(content, self._keeper.mask.text)

    async def stall(self, attempt: Attempt, limit: float) -> Diagnosis | float:
        """The diagnosis if no node has printed for `limit` seconds, or else when to ask again."""
        now = self._backend.now()
        began = (pod.ready_at or pod.running_since or 0 for pod in attempt.pods)
        passed_on = (datetime.fromisoformat(stamp).timestamp() for stamp in self._keeper.history.log_cursors.values())
        self._alive_at = max([self._alive_at, *began, *passed_on])
        if now >= self._alive_at + limit:
            printed_at = await self._last_output_at(attempt)
            if printed_at is None:
                return now + min(limit, 10)
            if now >= printed_at + limit:
                remedy = "look for a rank that skipped a collective or hangs on I/O, or raise stall_timeout."
                return Diagnosis(Kind.STALLED, f"no node has printed anything for {limit:g} s.", remedy=remedy)
            self._alive_at = printed_at
        return self._alive_at + limit

    async def _last_output_at(self, attempt: Attempt) -> float | None:
        """None if some log cannot be read: silence on the way is not silence in the job."""
        pods = [pod for pod in attempt.members.values() if pod.live and pod.past_gate]
        times = []
        for pod, tail in zip(pods, await together(self._tail(pod, 1, with_marks=True) for pod in pods), strict=True):
            if tail is None:
                return None
            if tail:
                self._empty_since.pop(pod.uid, None)
                times.append(datetime.fromisoformat(tail[0][0]).timestamp())
            else:  # The log may have been rotated a moment ago.
                times.append(self._empty_since.setdefault(pod.uid, self._backend.now()))
        return max(times, default=None)

    async def _end_of_log(self, pod: PodView) -> bytes:
        """Empty if it is out of reach for good."""
        try:
            return b"" if pod.gone else b"".join([chunk async for chunk in self._backend.log(pod, TRAINER, tail=30)])
        except LogUnavailableError as error:
            await self._feed.fresh_snapshot()  # An API server that is down must not cost the result.
            now = self._backend.now()
            if error.refused or now < self._unreadable_since.setdefault(pod.uid, now) + _RESULT_PATIENCE_SECONDS:
                raise Trouble(Kind.UNREACHABLE, f"The job's result cannot be read yet: {error}") from None
            return b""

    async def _read_tail(self, pod: PodView) -> None:
        lines = await self._tail(pod, _TAIL_LINES)
        if lines or pod.uid not in self._tails or self._tails[pod.uid] is None:
            self._tails[pod.uid] = None if lines is None else [text for _, text in lines]

    async def _tail(self, pod: PodView, count: int, *, with_marks: bool = False) -> list[tuple[str, str]] | None:
        if pod.unreachable or pod.gone:
            return None
        container, hide = pod.exit.container if pod.exit else TRAINER, self._keeper.mask.text
        async with self._turns:
            return await tail_of(self._backend, pod, container, count, hide, with_marks=with_marks)

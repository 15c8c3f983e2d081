"""Reads from the pods what their status does not say: why one failed, and the result."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from airflow_provider_trainjobs.backends.base import Backend, Feed, LogUnavailableError
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import result
from airflow_provider_trainjobs.judge.blame import Blame, Tails, blame
from airflow_provider_trainjobs.judge.endings import is_failed_spare, is_own_failure
from airflow_provider_trainjobs.judge.verdict import Verdict, judge
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.logs.forwarder import followed
from airflow_provider_trainjobs.lifecycle.logs.lines import tail_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind, Trouble
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, JobView, PodView, Snapshot, Surroundings
from airflow_provider_trainjobs.model.spec import TRAINER

_TAIL_LINES = 200
_SHOWN_LINES = 15
_MAX_BYSTANDERS = 16
_CONCURRENT_READS = 32
_RESULT_PATIENCE_SECONDS = 360
_MAX_PODS_ON_THE_LOOP = 16  # Each one's last lines take 2 ms to read.


async def blame_without_blocking(attempt: Attempt, tails: Tails, around: Surroundings | None, now: float) -> Blame:
    if len(attempt.pods) <= _MAX_PODS_ON_THE_LOOP:
        return blame(attempt, tails, around, now)
    return await asyncio.to_thread(blame, attempt, tails, around, now)


class Evidence:
    def __init__(self, backend: Backend, feed: Feed, keeper: HistoryKeeper) -> None:
        self._backend, self._feed, self._keeper = backend, feed, keeper
        self._turns = asyncio.Semaphore(_CONCURRENT_READS)
        self._tails: dict[str, list[str] | None] = {}
        self._unreadable_since: dict[str, float] = {}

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
            found = await blame_without_blocking(attempt, self._tails, snapshot.surroundings, self._backend.now())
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
        lines = None
        if not (pod.unreachable or pod.gone):
            container = pod.exit.container if pod.exit else TRAINER
            async with self._turns:
                lines = await tail_of(self._backend, pod, container, _TAIL_LINES, self._keeper.mask.text)
        # Lines from before a pod failed would pass for its last ones, and show no lost peer.
        is_outdated = lines is None and is_own_failure(pod) and not pod.gone
        if lines or is_outdated or self._tails.get(pod.uid) is None:
            self._tails[pod.uid] = lines

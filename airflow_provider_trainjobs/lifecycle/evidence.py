"""Reads from the pods what their status does not say: why one failed, the result, signs of life."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any

from airflow_provider_trainjobs.backends.base import Backend, Feed, LogUnavailableError
from airflow_provider_trainjobs.concurrency import together
from airflow_provider_trainjobs.judge import result
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.judge.endings import is_own_failure
from airflow_provider_trainjobs.judge.verdict import Verdict, judge
from airflow_provider_trainjobs.lifecycle.log_forwarder import followed
from airflow_provider_trainjobs.lifecycle.log_lines import Hide, tail_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView, Snapshot
from airflow_provider_trainjobs.model.spec import TRAINER

_TAIL_LINES = 200
_SHOWN_LINES = 15
_MAX_BYSTANDERS = 16
_CONCURRENT_READS = 32
_RESULT_PATIENCE_SECONDS = 360


class Evidence:
    def __init__(self, backend: Backend, feed: Feed, hide: Hide) -> None:
        self._backend, self._feed, self._hide = backend, feed, hide
        self._turns = asyncio.Semaphore(_CONCURRENT_READS)
        self._tails: dict[str, list[str]] = {}

    async def investigate(self, snapshot: Snapshot) -> tuple[Diagnosis, Attempt] | None:
        """None if the attempt turns out not to be broken after all."""
        began = self._backend.now()
        self._tails = {}
        complete: set[str] = set()
        while (attempt := snapshot.latest_attempt()) and judge(snapshot, self._backend.now()) == Verdict(State.FAILED):
            # At once, because the Job controller is about to delete the other pods and their logs.
            readable = [pod for pod in attempt.pods if (pod.running_since or pod.exit) and not pod.gone]
            failed = [pod for pod in readable if is_own_failure(pod)]
            others = [pod for pod in readable if not is_own_failure(pod)][:_MAX_BYSTANDERS]
            await together(self._read_tail(pod) for pod in (*failed, *others) if pod.uid not in complete)
            complete.update(pod.uid for pod in readable if pod.exit and pod.uid in self._tails)
            diagnosis, patience = blame(attempt, self._tails, snapshot.surroundings)
            if (left := began + patience - self._backend.now()) <= 0:
                return diagnosis, attempt
            await self._feed.snapshot(surroundings=snapshot.surroundings is not None)
            await self._feed.changed(min(left, 1))
            snapshot = await self._feed.fresh_snapshot()
        return None

    def show_tails(self, attempt: Attempt, diagnosis: Diagnosis, say: Callable[[str], None]) -> None:
        """The last lines of nodes whose logs were not shown live; the culprit's come last, and in full."""
        live = {pod.uid for pod in followed(attempt)} if attempt.record.log_ranks != "none" else set()
        unseen = [
            pod for pod in attempt.pods if self._tails.get(pod.uid) and not (pod.uid in live and pod.running_since)
        ]
        for pod in sorted(unseen, key=lambda pod: pod.rank == diagnosis.rank)[-_MAX_BYSTANDERS - 1 :]:
            for line in self._tails[pod.uid][-(_TAIL_LINES if pod.rank == diagnosis.rank else _SHOWN_LINES) :]:
                say(f"[node {pod.rank}] {line}")

    async def result(self, pod: PodView) -> Any:
        content = result.inline_result(pod)
        give_up_at = self._backend.now() + _RESULT_PATIENCE_SECONDS
        while content is None:
            try:
                log = b"".join([chunk async for chunk in self._backend.log(pod, TRAINER, tail=30)])
            except LogUnavailableError:
                snapshot = await self._feed.fresh_snapshot()
                if self._backend.now() < give_up_at and any(
                    each.uid == pod.uid and not each.gone for each in snapshot.pods
                ):
                    await asyncio.sleep(2)
                    continue
                log = b""
            content = result.logged_result(pod, log)
        return result.parse(content, self._hide)

    async def last_output_at(self, attempt: Attempt) -> float | None:
        """None if some log cannot be read: silence on the way is not silence in the job."""
        pods = [pod for pod in attempt.members.values() if pod.live and pod.past_gate]
        tails = await together(self._tail(pod, 1) for pod in pods)
        if [] in tails:  # a log is also empty just after it was rotated
            await asyncio.sleep(2)
            tails = await together(self._tail(pod, 1) for pod in pods)
        if None in tails:
            return None
        return max((datetime.fromisoformat(tail[0][0]).timestamp() for tail in tails if tail), default=0)

    async def _read_tail(self, pod: PodView) -> None:
        if lines := await self._tail(pod, _TAIL_LINES):
            self._tails[pod.uid] = [text for _, text in lines]

    async def _tail(self, pod: PodView, count: int) -> list[tuple[str, str]] | None:
        if pod.unreachable:
            return None
        async with self._turns:
            return await tail_of(self._backend, pod, pod.exit.container if pod.exit else TRAINER, count, self._hide)

"""Passes pods' output on as it comes: each line once, at a rate that the task log can take."""

import asyncio
import math
import time
from contextlib import aclosing, suppress

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.logs.end_marks import EndMarks
from airflow_provider_trainjobs.lifecycle.logs.lines import (
    CURVES_MARK,
    STACK_MARK,
    START_MARK,
    is_mark,
    lines_of,
    seconds_of,
)
from airflow_provider_trainjobs.lifecycle.logs.numbers import NumberReader
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView
from airflow_provider_trainjobs.model.spec import TRAINER

MAX_FOLLOWED_NODES = 128
BURST_LINES = 20_000
LINES_PER_SECOND = 200
_LINES_AFTER_A_GAP = 100
_LINES_BEFORE_THE_MARK = 10  # the shell or the loader may complain first
_ROTATED = "the node rotated its log"
_DRAIN_SECONDS = 120
_FINISH_SECONDS = 2  # A restart waits for this.
_FROZEN_SECONDS = 5
_HAND_OVER_SECONDS = 5


class LogForwarder:
    def __init__(self, backend: Backend, keeper: HistoryKeeper, end_marks: EndMarks) -> None:
        self._backend, self._keeper, self._end_marks = backend, keeper, end_marks
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._attempt: Attempt | None = None
        self._budget, self._budget_at = float(BURST_LINES), (0.0, 0.0)
        self._flooded: set[str] = set()
        self._unmarked_since: dict[str, str] = {}

    def follow(self, attempt: Attempt) -> None:
        self._attempt = attempt
        pods = {pod.uid: pod for pod in followed(attempt) if pod.running_since and not pod.gone}
        for uid in self._streams.keys() - pods.keys():
            self._streams.pop(uid).cancel()
        for uid in pods.keys() - self._streams.keys():
            self._streams[uid] = asyncio.create_task(self._stream(pods[uid], attempt))

    async def stop(self) -> None:
        streams, self._streams = self._streams.values(), {}
        for stream in streams:
            stream.cancel()
        await asyncio.gather(*streams, return_exceptions=True)

    async def drain(self, attempt: Attempt) -> None:
        """Reads the rest afresh, because a stream may lag or hang, and the verdict must not wait for one."""
        await self.stop()
        readable = (pod for pod in followed(attempt) if pod.running_since and not (pod.gone or pod.unreachable))
        await together(self._drain(pod, attempt) for pod in readable)

    async def finish(self, pods: list[PodView]) -> None:
        """Like `drain`, for some of the pods that are being followed."""

        async def finish_one(pod: PodView, attempt: Attempt) -> None:
            if stream := self._streams.pop(pod.uid, None):
                stream.cancel()
                await asyncio.gather(stream, return_exceptions=True)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_FINISH_SECONDS):
                        await self._drain(pod, attempt)

        if attempt := self._attempt:
            await together(finish_one(pod, attempt) for pod in pods)

    async def _stream(self, pod: PodView, attempt: Attempt) -> None:
        pause = 0.1
        while True:
            cursor = self._keeper.cursor(pod.uid)
            try:
                await self._read(pod, attempt, follow=True)
            except LogUnavailableError as error:
                if error.refused:
                    self._keeper.mention(f"The job's log cannot be shown. {error}")
            moved = self._keeper.cursor(pod.uid) != cursor
            pause = 2 if pod.uid in self._flooded else 0.1 if moved else min(10, pause * 2)
            await asyncio.sleep(pause)

    async def _drain(self, pod: PodView, attempt: Attempt) -> None:
        trouble = "it took too long"
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                failures = 0
                while failures < 2:
                    cursor = self._keeper.cursor(pod.uid)
                    try:
                        if await self._read(pod, attempt, follow=False):
                            self._note_lost_beginning(pod)
                            return
                    except LogUnavailableError as error:
                        failures, trouble = failures + (cursor == self._keeper.cursor(pod.uid)), str(error)
        if pod.deleted_at is None:
            self._keeper.say(f"[node {pod.rank}] [the end of this log could not be read: {trouble}]")

    async def _read(self, pod: PodView, attempt: Attempt, *, follow: bool) -> bool:
        """False if it broke off because of a flood."""
        shown = attempt.record.log_ranks != "none"
        reports = pod.rank == 0 or bool(attempt.record.min_nodes)
        numbers = NumberReader(self._keeper, attempt.record.metric_patterns if reports else {})
        cursor = self._keeper.cursor(pod.uid)
        flooded = pod.uid in self._flooded
        self._flooded.discard(pod.uid)
        allowance = _LINES_AFTER_A_GAP if flooded else 0
        chunks = self._backend.log(pod, TRAINER, since=cursor, tail=allowance or None, follow=follow)
        count, read_at = 0, math.inf
        from_the_start = shown and not cursor and attempt.record.role_by_rank[pod.rank].wrapped
        async with aclosing(lines_of(chunks, self._keeper.mask.text, with_marks=True)) as lines:
            async for stamp, text in lines:
                # A log resumes to the second, so its first lines have been passed on already.
                if cursor and stamp[:19] <= cursor[:19] and (not flooded or stamp <= cursor):
                    cursor = "" if stamp == cursor else cursor
                    continue
                printed_at = seconds_of(stamp)
                if follow and self._backend.now() - max(read_at, printed_at) > _FROZEN_SECONDS:
                    # This process stood still. If another has the job by now, let that be found out first.
                    await asyncio.sleep(_HAND_OVER_SECONDS)
                read_at = self._backend.now()
                if from_the_start and not count:
                    self._unmarked_since[pod.uid] = stamp
                if text == START_MARK:
                    self._unmarked_since.pop(pod.uid, None)
                elif count >= _LINES_BEFORE_THE_MARK:
                    self._note_lost_beginning(pod)
                if cursor and shown:
                    why = f"over {LINES_PER_SECOND} lines a second" if flooded else _ROTATED
                    self._note_gap(pod, cursor, stamp, why)
                cursor, count = "", count + 1
                if not self._spend(1 + len(text) / 500, printed_at) and count > allowance:
                    self._flooded.add(pod.uid)
                    return False
                if is_mark(text):
                    self._end_marks.hear(pod, text)
                    self._keeper.mark(pod, stamp, steps_stopped=text == f"{STACK_MARK}overdue")
                else:
                    groups = await numbers.search(text)  # Before the cursor moves past this line.
                    self._keeper.output(pod, stamp, text, shown=shown and not text.startswith(CURVES_MARK))
                    if reports:
                        numbers.read(text, groups, printed_at)
                if count % 50 == 0:
                    await self._keeper.catch_up()
        return True

    def _note_lost_beginning(self, pod: PodView) -> None:
        if first := self._unmarked_since.pop(pod.uid, None):
            self._note_gap(pod, "the start", first, _ROTATED)

    def _note_gap(self, pod: PodView, since: str, until: str, why: str) -> None:
        self._keeper.say(f"[node {pod.rank}] [lines from {since} to {until} were skipped: {why}]")

    def _spend(self, lines: float, printed_at: float) -> bool:
        # Only time that passes both here and in the log counts, or a slow reader would trail a flood for ever.
        clocks = (time.monotonic(), printed_at)
        if (seconds := min(now - then for now, then in zip(clocks, self._budget_at, strict=True))) > 0:
            self._budget = min(BURST_LINES, self._budget + seconds * LINES_PER_SECOND)
            self._budget_at = clocks
        enough = self._budget >= lines
        self._budget -= lines * enough
        return enough


def followed(attempt: Attempt) -> list[PodView]:
    """Node 0 is read even when it is not shown, for the numbers that it reports."""
    everyone = attempt.record.log_ranks == "all" or attempt.record.min_nodes  # elastic: any node may hold rank 0
    return [pod for rank, pod in attempt.members.items() if rank < (MAX_FOLLOWED_NODES if everyone else 1)]

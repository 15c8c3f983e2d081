"""Hears from the logs that nodes have ended well, up to a second before their kubelets say so."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

from msgspec.structs import replace

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.judge.result import inline_result, wrote_result
from airflow_provider_trainjobs.lifecycle.logs.lines import END_MARK, is_mark, lines_of
from airflow_provider_trainjobs.model.identity import attempt_name
from airflow_provider_trainjobs.model.snapshot import Attempt, Exit, PodView, Snapshot
from airflow_provider_trainjobs.model.spec import TRAINER

_MAX_NODES = 16  # each costs a request
_LISTEN_SECONDS = 2
_TAIL_LINES = 10


class EndMarks:
    def __init__(self, backend: Backend, on_news: Callable[[], None]) -> None:
        self._backend, self._on_news = backend, on_news
        self._streams_ended: dict[str, set[str]] = {}
        self._exits: dict[str, Exit] = {}
        self._listeners: dict[str, asyncio.Task[None]] = {}

    def hear(self, pod: PodView, line: str) -> None:
        own = f"{END_MARK}{attempt_name(pod.job, pod.attempt)}/{pod.rank} "  # a job may print another's log
        if not (line.startswith(own) and is_mark(line)):
            return
        stream, _, note = line.removeprefix(own).partition(" ")
        ended = self._streams_ended.setdefault(pod.uid, set())
        ended.add(stream)
        if len(ended) == 2:  # until both have, the log may lack its last lines
            header, _, result = note.rpartition(" hex=")
            message = f"{header}\n{bytes.fromhex(result).decode(errors='replace')}"
            end = Exit(TRAINER, 0, message=message, at=self._backend.now())
            if not wrote_result(gone := replace(pod, exit=end)) or inline_result(gone) is not None:
                self._exits[pod.uid] = end
                self._on_news()

    def listen(self, attempt: Attempt) -> None:
        """Node 0's log is followed anyway. Once it has ended, the others are about to."""
        record, leader = attempt.record, attempt.members.get(0)
        if record.nodes > _MAX_NODES or not (leader and (leader.exit or leader.uid in self._exits)):
            return
        for pod in attempt.pods:
            role = record.role_by_rank[pod.rank]
            awaited = role.wrapped and not role.helper and pod.running_since and not pod.exit
            if awaited and pod.uid not in self._exits and pod.uid not in self._listeners:
                self._listeners[pod.uid] = asyncio.create_task(self._listen_to(pod))

    def added_to(self, snapshot: Snapshot) -> Snapshot | None:
        """None if there is nothing to add."""
        if not self._exits:
            return None
        return replace(
            snapshot, pods=[replace(pod, exit=pod.exit or self._exits.get(pod.uid)) for pod in snapshot.pods]
        )

    async def stop(self) -> None:
        for listener in self._listeners.values():
            listener.cancel()
        await asyncio.gather(*self._listeners.values(), return_exceptions=True)

    async def _listen_to(self, pod: PodView) -> None:
        chunks = self._backend.log(pod, TRAINER, tail=_TAIL_LINES, follow=True)
        with suppress(LogUnavailableError, TimeoutError):  # its kubelet will tell
            async with asyncio.timeout(_LISTEN_SECONDS), aclosing(lines_of(chunks, str, with_marks=True)) as lines:
                async for _, text in lines:
                    self.hear(pod, text)

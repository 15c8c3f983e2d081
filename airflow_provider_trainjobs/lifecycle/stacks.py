"""Asks a job's pods where their ranks are, through an annotation, and reads the answers from their logs."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import stacks
from airflow_provider_trainjobs.judge.stacks import Rank, Sample
from airflow_provider_trainjobs.lifecycle.logs.lines import STACK_MARK, Hide, is_mark, lines_of
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView
from airflow_provider_trainjobs.model.spec import TRAINER

_ANSWER_SECONDS = 12
_CONCURRENT_READS = 64
_TAIL_LINES = 400


@dataclass
class Answer:
    pod: PodView
    is_readable: bool = False
    is_complete: bool = False
    printed_at: float | None = None  # Its command has printed nothing since.
    samples: list[Sample] = field(default_factory=list)


async def ask_for_stacks(backend: Backend, attempt: Attempt, hide: Hide) -> list[Answer]:
    """One for each node that trains. A pod without the entry script cannot answer, and only its last line is read."""
    roles, request = attempt.record.role_by_rank, int(backend.now() * 1000)
    pods = [pod for pod in attempt.members.values() if pod.live and pod.past_gate and not pod.exit]
    asked = {pod.uid: pod for pod in pods if attempt.record.answers_requests and roles[pod.rank].wrapped}
    await backend.request_stacks([pod for pod in asked.values() if not pod.unreachable], request)
    turns, deadline = asyncio.Semaphore(_CONCURRENT_READS), backend.now() + _ANSWER_SECONDS

    async def read(pod: PodView) -> Answer:
        answer = Answer(pod)
        with suppress(LogUnavailableError, TimeoutError):
            async with turns, asyncio.timeout(max(3, deadline - backend.now())):
                if not pod.unreachable:
                    await _read(backend, answer, request if pod.uid in asked else None, hide)
        return answer

    return await together(map(read, pods))


def ranks_in(answers: list[Answer], attempt: Attempt) -> list[Rank]:
    roles = attempt.record.role_by_rank
    training = (answer for answer in answers if roles[answer.pod.rank].slots or answer.samples)
    return stacks.ranks_of({each.pod.rank: each.samples if each.is_complete else None for each in training})


async def _read(backend: Backend, answer: Answer, request: int | None, hide: Hide) -> None:
    chunks = backend.log(answer.pod, TRAINER, tail=_TAIL_LINES if request else 1, follow=bool(request))
    ended: set[str] = set()
    previous_stamp = ""
    async with aclosing(lines_of(chunks, hide, with_marks=True)) as lines:
        async for stamp, text in lines:
            answer.is_readable = True
            if not is_mark(text) or answer.printed_at is None:
                answer.printed_at = datetime.fromisoformat(stamp).timestamp()
            number, _, rest = text.removeprefix(STACK_MARK).partition(" ")
            asked_at = int(number[:20]) if text.startswith(STACK_MARK) and number.isdecimal() else 0
            is_answer = request is not None and asked_at >= request  # Someone else's later request serves as well.
            if asked_at and stamp == previous_stamp:  # The mark has ended a line, which is stamped with its beginning.
                answer.printed_at = backend.now() if is_answer else max(answer.printed_at, asked_at / 1000)
            previous_stamp = "" if is_mark(text) else stamp
            if not is_answer:
                continue
            if rest in ("out", "err"):
                ended.add(rest)
            else:
                answer.samples.append(stacks.parse(rest))
            if len(ended) == 2:
                break
    answer.is_readable = True
    answer.is_complete = len(ended) == 2 or not request

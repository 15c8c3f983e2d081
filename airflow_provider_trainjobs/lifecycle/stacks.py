"""Asks a job's pods where their ranks are, through an annotation, and reads the answers from their logs."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import stacks
from airflow_provider_trainjobs.judge.stacks import Rank, Sample
from airflow_provider_trainjobs.lifecycle.logs.lines import STACK_MARK, Hide, is_mark, lines_of, seconds_of
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView
from airflow_provider_trainjobs.model.spec import TRAINER

_ANSWER_SECONDS = 12
_CONCURRENT_READS = 64
_TAIL_LINES = 400


@dataclass
class Answer:
    pod: PodView
    is_complete: bool = False
    runs_one_rank: bool = False  # Only a node without stacks says so.
    printed_at: float = 0  # The last output that was seen, which may be a line that the answer has ended.
    samples: list[Sample] = field(default_factory=list)


def running_pods(attempt: Attempt) -> list[PodView]:
    return [pod for pod in attempt.members.values() if pod.live and pod.past_gate and not pod.exit]


async def ask_for_stacks(backend: Backend, attempt: Attempt, hide: Hide) -> list[Answer]:
    """One for each running node that has the entry script."""
    roles, request = attempt.record.role_by_rank, int(backend.now() * 1000)
    pods = [pod for pod in running_pods(attempt) if attempt.record.answers_requests and roles[pod.rank].wrapped]
    await backend.request_stacks([pod for pod in pods if not pod.unreachable], request)
    turns, deadline = asyncio.Semaphore(_CONCURRENT_READS), backend.now() + _ANSWER_SECONDS

    async def read(pod: PodView) -> Answer:
        answer = Answer(pod)
        with suppress(LogUnavailableError, TimeoutError):
            async with turns, asyncio.timeout(max(3, deadline - backend.now())):
                if not pod.unreachable:
                    await _read(backend, answer, request, hide)
        return answer

    return await together(map(read, pods))


def ranks_in(answers: list[Answer], attempt: Attempt) -> list[Rank]:
    roles = attempt.record.role_by_rank
    training = (answer for answer in answers if roles[answer.pod.rank].slots or answer.samples)
    return stacks.ranks_of({each.pod.rank: each.samples if each.is_complete else None for each in training})


async def _read(backend: Backend, answer: Answer, request: int, hide: Hide) -> None:
    chunks = backend.log(answer.pod, TRAINER, tail=_TAIL_LINES, follow=True)
    ended: set[str] = set()
    stamp_of_text = ""
    async with aclosing(lines_of(chunks, hide, with_marks=True)) as lines:
        async for stamp, text in lines:
            if not is_mark(text):
                stamp_of_text, answer.printed_at = stamp, max(answer.printed_at, seconds_of(stamp))
                continue
            number, _, rest = text.removeprefix(STACK_MARK).partition(" ")
            asked_at = int(number[:20]) if number.isdecimal() else 0
            is_answer = asked_at >= request  # Someone else's later request serves as well.
            if stamp == stamp_of_text:  # The mark has ended a line, which may be stamped with its beginning.
                answer.printed_at = max(answer.printed_at, backend.now() if is_answer else asked_at / 1000)
            stamp_of_text = ""
            if is_answer and rest in ("out", "err"):
                ended.add(rest)
            elif is_answer and rest == "one-rank":
                answer.runs_one_rank = True
            elif is_answer:
                answer.samples.append(stacks.parse(rest))
            if len(ended) == 2:
                answer.is_complete = True
                return

"""When a pod's command last printed, which its own marks at the end of its log must not hide."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Struct

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.lifecycle.logs.lines import is_mark, lines_of, seconds_of
from airflow_provider_trainjobs.model.snapshot import PodView
from airflow_provider_trainjobs.model.spec import TRAINER

# The last line comes alone first, because only then has a long line the time of its latest part.
_TAILS = (1, 1000, 100_000)
_READ_SECONDS = 10


class LastOutput(Struct):
    at: float | None = None  # None if the log is empty.
    is_unfinished: bool = False  # The line had not ended, so more of it may have been held back.


async def last_output(backend: Backend, pod: PodView) -> LastOutput | None:
    """None if the log cannot be read."""
    found = LastOutput()

    async def chunks(tail: int) -> AsyncGenerator[bytes]:
        async with aclosing(backend.log(pod, TRAINER, tail=tail)) as stream:
            async for chunk in stream:
                found.is_unfinished = bool(chunk) and not chunk.endswith(b"\n")
                yield chunk

    try:
        async with asyncio.timeout(_READ_SECONDS):
            for tail in _TAILS:
                lines = [(stamp, is_mark(text)) async for stamp, text in lines_of(chunks(tail), str, with_marks=True)]
                printed = [stamp for stamp, marked in lines if not marked]
                if printed or len(lines) < tail:
                    break
    except LogUnavailableError, TimeoutError:
        return None
    # Whatever a rotation has taken away was printed before the first line that is left.
    found.at = seconds_of(printed[-1] if printed else lines[0][0]) if lines else None
    return found

"""From a pod's bytes to lines that are safe to log: bounded, readable, and without secrets."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from datetime import datetime

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.judge.result import RESULT_MARKER
from airflow_provider_trainjobs.model.snapshot import PodView

Hide = Callable[[str], str]

# The entry script's marks. Each ends a line, which the command's last output may have begun.
START_MARK = "trainjob-log/1"
END_MARK = "trainjob-end/1 "
STACK_MARK = "trainjob-stack/1 "
CURVES_MARK = "trainjob-curves/1 "  # This one is the Python hook's. It shows that the program is at work.
MARKS_AT_THE_END = 200  # A silent job's log ends in its stacks.
_END = END_MARK + r"\S+ (?:out|err) trainjob/1(?: \w+=\S*)+ hex=(?:[0-9a-f]{2})*"
_STACK = STACK_MARK + r"(?:overdue|\d+ (?:out|err|one-rank|steps=.*))"
_MARK = re.compile(f"(?:^{START_MARK}|{_END}|{RESULT_MARKER}[0-9a-f]+|{_STACK})$")
_CURVES = re.compile(CURVES_MARK + r'\{"[ -~]*\}')
# What torchrun, mpirun, horovodrun and Ray put before each line that they forward.
_LAUNCHERS_LABEL = re.compile(r"(?:\[[\w,]+\](?:<stderr>)?:|\(\w+ pid=[^)]*\)) ?")
MAX_LINE_CHARACTERS = 8 * 1024
# More than is shown, so that a secret which straddles the cut is still recognised.
_MAX_PENDING_BYTES = 64 * 1024
_TAIL_SECONDS = 3
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


async def lines_of(
    chunks: AsyncGenerator[bytes], hide: Hide, *, with_marks: bool = False
) -> AsyncGenerator[tuple[str, str]]:
    """Yields (timestamp, text). If the stream breaks, its unfinished last line is not yielded."""
    pending = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            *complete, pending = (pending + chunk).split(b"\n")
            for line in complete:
                for decoded in _decoded(line, hide, with_marks):
                    yield decoded
            if len(pending) > _MAX_PENDING_BYTES:
                if b"\r" in pending[-_MAX_PENDING_BYTES // 2 :]:  # a progress bar: its present state is what counts
                    pending = pending.partition(b" ")[0] + b" " + pending[-_MAX_PENDING_BYTES // 2 :]
                pending = pending[:_MAX_PENDING_BYTES]
            await asyncio.sleep(0)
    for decoded in _decoded(pending, hide, with_marks):
        yield decoded


def seconds_of(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def is_mark(text: str) -> bool:
    return bool(_MARK.fullmatch(text))


async def last_lines(read: Callable[[int], AsyncGenerator[bytes]], count: int, hide: Hide) -> list[str]:
    """`read` gives that many lines from the log's end, where a quiet training may have left only the hook's reports."""
    wanted, found = count + MARKS_AT_THE_END, 0

    async def counted_chunks() -> AsyncGenerator[bytes]:
        nonlocal found
        async with aclosing(read(wanted)) as chunks:
            async for chunk in chunks:
                found += chunk.count(b"\n")
                yield chunk

    while True:
        lines = [text async for _, text in lines_of(counted_chunks(), hide)]
        if len(lines) >= count or found < wanted - 1:  # The last line may not have ended.
            return lines[-count:]
        wanted, found = wanted * 10, 0


async def tail_of(backend: Backend, pod: PodView, container: str, count: int, hide: Hide) -> list[str] | None:
    """None if the log cannot be read."""
    lines: deque[str] = deque(maxlen=count)
    try:
        async with asyncio.timeout(_TAIL_SECONDS):
            chunks = backend.log(pod, container, tail=count + MARKS_AT_THE_END)
            async for _, text in lines_of(chunks, hide):
                lines.append(text)
    except LogUnavailableError, TimeoutError:
        return None
    return list(lines)


def _decoded(line: bytes, hide: Hide, with_marks: bool) -> Iterator[tuple[str, str]]:
    stamp, _, text = line.decode(errors="replace").partition(" ")
    # The kubelet writes its own complaints into the stream, with no timestamp.
    if not stamp[:4].isdecimal() or stamp[10:11] != "T":
        return
    if found := _MARK.search(text):
        text, mark = text[: found.start()], found[0]
    else:
        text, mark = _without_curves(text)
    if text or not mark:
        text = hide(_CONTROL.sub("", hide(text).rstrip("\r").rpartition("\r")[2]))
        yield stamp, text if len(text) <= MAX_LINE_CHARACTERS else f"{text[:MAX_LINE_CHARACTERS]} [line cut]"
    if with_marks and mark and not mark.startswith(RESULT_MARKER):
        yield stamp, hide(mark) if mark.startswith(CURVES_MARK) else mark


def _without_curves(text: str) -> tuple[str, str]:
    """The program's text, and the Python hook's report if one ends the line."""
    start = text.rfind(CURVES_MARK)
    if start < 0 or not (found := _CURVES.match(text, start)):
        return text, ""
    before = text[:start]
    # A progress bar is drawn again, and would fill the log if each report brought it out.
    is_shown = "\r" not in before and not _LAUNCHERS_LABEL.fullmatch(_CONTROL.sub("", before))
    return before if is_shown else "", found[0][:MAX_LINE_CHARACTERS]

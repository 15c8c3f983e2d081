"""The JSON that a finished job wrote to $TRAINJOB_RESULT_FILE."""

import json
from collections.abc import Callable
from typing import Any

from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.record import MAX_RESULT_BYTES
from airflow_provider_trainjobs.model.snapshot import PodView

RESULT_MARKER = "trainjob-result/1 "
_TERMINATION_MESSAGE_BYTES = 4096


def wrote_result(pod: PodView) -> bool:
    said = termination_of(pod)
    return said.result_size is not None if said else bool(pod.exit and pod.exit.message)


def inline_result(pod: PodView) -> bytes | None:
    """The result, if all of it is in the termination message. Otherwise it is in the log."""
    said = termination_of(pod)
    if said is None:
        content = pod.exit.message.encode() if pod.exit else b""
        if len(content) >= _TERMINATION_MESSAGE_BYTES:
            raise bad_result("is over 4 KiB, the limit with `args` alone", "give `command`, which raises it to 64 KiB.")
        return content
    if (said.result_size or 0) > MAX_RESULT_BYTES:
        raise bad_result(
            f"is {said.result_size:,} bytes, over the limit of 64 KiB", "write it to storage and return its path."
        )
    content = said.text.encode()
    return content if len(content) == said.result_size else None


def logged_result(pod: PodView, log: bytes) -> bytes:
    said = termination_of(pod)
    _, found, rest = log.rpartition(RESULT_MARKER.encode())
    try:
        content = bytes.fromhex(rest.partition(b"\n")[0].decode())
    except ValueError:
        content = b""
    if found and said and len(content) == said.result_size:
        return content
    if said and "\ufffd" in said.text:
        raise bad_result("is not UTF-8 text", "write it with json.dump.")
    raise bad_result("was lost: the pod's log no longer holds it", "keep a copy in storage, or make it smaller.")


def parse(content: bytes, hide: Callable[[str], str]) -> Any:
    try:
        return json.loads(content, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        start = hide(content.decode(errors="replace"))[:80]
        raise bad_result(f"is not valid JSON: {error}. It begins {start!r}", "write it with json.dump.") from None


def bad_result(what: str, remedy: str) -> Problem:
    details = ("Training itself finished, so the task is not retried.",)
    return Problem(Kind.BAD_RESULT, f"its result {what}.", details=details, remedy=remedy)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number, and XCom cannot hold it")

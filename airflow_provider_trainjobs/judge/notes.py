"""Reads what render/scripts/report.sh leaves in a pod's termination message."""

import re

from msgspec import Struct

from airflow_provider_trainjobs.model.snapshot import PodView

_HEADER = "trainjob/1 "


class Note(Struct, frozen=True):
    began_at: float | None
    ended_at: float | None
    stopped_by: str
    oom_kills: int
    result_size: int | None
    gave_up: str
    text: str  # the result if it is small, or why the node gave up


def note_of(pod: PodView) -> Note | None:
    if not pod.exit or not pod.exit.message.startswith(_HEADER):
        return None
    header, _, text = pod.exit.message.partition("\n")
    values = dict(re.findall(r"(\w+)=(\S*)", header))
    size = _number(values.get("result"))
    return Note(
        began_at=_number(values.get("began")),
        ended_at=_number(values.get("ended")),
        stopped_by=values.get("stopped", ""),
        oom_kills=int(_number(values.get("oom_kills")) or 0),
        result_size=None if size is None else int(size),
        gave_up=values.get("gave_up", ""),
        text=text,
    )


def _number(text: str | None) -> float | None:
    """Not every `date` knows nanoseconds, so whatever follows the digits is ignored."""
    match = re.match(r"\d+(\.\d+)?", text or "")
    return float(match[0]) if match else None

"""Reads what pod/report.sh leaves in a pod's termination message."""

import re
from functools import lru_cache

from msgspec import Struct

from airflow_provider_trainjobs.model.fields import MAX_NODES
from airflow_provider_trainjobs.model.snapshot import PodView

_HEADER = "trainjob/1 "


class Termination(Struct, frozen=True):
    began_at: float | None
    ended_at: float | None
    stopped_by: str  # "signal", "unknown" if the pod could not have told, or empty.
    stopped_at: float | None
    oom_kills: int  # Those that ended the command.
    outlived_oom_kills: int
    result_size: int | None
    gave_up: str
    round: str  # Of an elastic job: the last one that the node ran, as ID/NODES.
    spare_exit_code: int | None  # Of an elastic node that failed without ever having joined.
    lost_node: int | None  # The rank of a node that the framework has lost, though its pod may run on.
    has_stacks: bool
    text: str  # the result if it is small, the last stacks, or why the node gave up


def termination_of(pod: PodView) -> Termination | None:
    if not pod.exit or not pod.exit.message.startswith(_HEADER):
        return None
    return _parse(pod.exit.message)


@lru_cache(maxsize=2 * MAX_NODES)  # Each look asks about each pod many times.
def _parse(message: str) -> Termination:
    header, _, text = message.partition("\n")
    values = dict(re.findall(r"(\w+)=(\S*)", header))
    size, lost_node = _number(values.get("result")), _number(values.get("lost_node"))
    return Termination(
        began_at=_number(values.get("began")),
        ended_at=_number(values.get("ended")),
        stopped_by=values.get("stopped", ""),
        stopped_at=_number(values.get("stopped_at")),
        oom_kills=int(_number(values.get("oom_kills")) or 0),
        outlived_oom_kills=int(_number(values.get("outlived_oom_kills")) or 0),
        result_size=None if size is None else int(size),
        gave_up=values.get("gave_up", ""),
        round=values.get("round", ""),
        spare_exit_code=int(_number(values.get("spare")) or 0) or None,
        lost_node=None if lost_node is None else int(lost_node),
        has_stacks="stacks" in values,
        text=text,
    )


def _number(text: str | None) -> float | None:
    """Not every `date` knows nanoseconds, so whatever follows the digits is ignored."""
    match = re.match(r"\d+(\.\d+)?", text or "")
    return float(match[0]) if match else None

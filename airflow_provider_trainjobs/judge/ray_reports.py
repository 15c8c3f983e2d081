"""Where a Ray job broke. Its driver on node 0 exits for whichever node was at fault."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.snapshot import Attempt

_LOW_MEMORY = re.compile(r"killed due to the node running low on memory\.\s+Memory on the node \(IP: ([0-9a-f.:]+),")
_FIX_LOST_NODE = "look for Ray's reason in the logs, and check the network between the machines, or raise max_restarts."


class MemoryKill(Struct, frozen=True):
    """Ray kills a task shortly before the kernel would."""

    ip: str
    line: str


def memory_kill_in(last_error: Sequence[str]) -> MemoryKill | None:
    found = _LOW_MEMORY.search("\n".join(last_error))
    return found and MemoryKill(found[1], next(line for line in last_error if f"(IP: {found[1]}," in line)[:500])


def diagnosis(attempt: Attempt, kills: Iterable[MemoryKill | None]) -> Diagnosis | None:
    kill = next(filter(None, kills), None)
    return _lost_node(attempt) or (_out_of_memory(attempt, kill) if kill else None)


def _lost_node(attempt: Attempt) -> Diagnosis | None:
    reports = [said for said in map(termination_of, attempt.pods) if said and said.lost_node is not None]
    if not reports:
        return None
    rank = min(reports, key=lambda said: said.ended_at or 0).lost_node or 0
    pod = attempt.members.get(rank)
    details = (f"First failure: pod {pod.name} on {pod.host}, whose Ray has died or stopped answering",) if pod else ()
    return Diagnosis(Kind.DISRUPTED, f"Ray lost node {rank}.", details, _FIX_LOST_NODE, rank)


def _out_of_memory(attempt: Attempt, kill: MemoryKill) -> Diagnosis | None:
    record, head = attempt.record, attempt.members.get(0)
    pod = next((pod for pod in attempt.pods if pod.ip == kill.ip), None)
    declared = (*record.fatal_exit_codes, *record.restart_exit_codes, *record.skip_exit_codes)
    if not (pod and head and head.exit) or head.exit.code in (0, *declared):
        return None
    limit = f"limit {pod.memory_limit}" if pod.memory_limit else "with no memory limit"
    return Diagnosis(
        Kind.OUT_OF_MEMORY,
        f"node {pod.rank} ran out of memory.",
        (f"First failure: pod {pod.name} on {pod.host}, where Ray killed a task or an actor, {limit}", kill.line),
        "raise memory_per_node, lower the batch size, or run fewer tasks on a node.",
        pod.rank,
    )

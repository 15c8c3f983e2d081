"""Recognises a Lightning script that waits for processes which nobody will start."""

import re
from collections.abc import Sequence

from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind

FIX_SIZE = "set procs_per_node to Lightning's `devices`, and leave `num_nodes` out or set it to `nodes`."
LINES_NEEDED = 100
_LAST_LINES = 20  # Warnings may follow Lightning's line.
_FORMED = "All distributed processes registered"
_JOINS = re.compile(r"Initializing distributed: GLOBAL_RANK: \d+, MEMBER: (\d+)/(\d+)")


def waits_in_vain(last_lines: Sequence[str], processes: int) -> Diagnosis | None:
    """Takes node 0's log, in a silent job.

    A pod of one process has LOCAL_RANK. Without the Python hook, Lightning takes that to mean that the others run.
    """
    joined = [match for line in last_lines if (match := _JOINS.search(line))]
    has_formed = any(_FORMED in line for line in last_lines)
    if has_formed or len(joined) != 1 or joined[0].string not in last_lines[-_LAST_LINES:]:
        return None
    member, size = map(int, joined[0].groups())
    if member != 1 or size <= processes:
        return None
    return Diagnosis(
        Kind.NOT_ONE_GROUP,
        f"Lightning waits for {size} processes, but the job has {processes}.",
        remedy=FIX_SIZE,
        rank=0,
    )

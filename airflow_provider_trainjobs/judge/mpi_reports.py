"""Which rank or host an MPI launcher's output blames. All ranks print there, and the other pods stay up."""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct

from airflow_provider_trainjobs.model.snapshot import Attempt, PodView

# What pod/trainjob_hook.py puts before each line of a traceback.
_TRACEBACK_LINE = re.compile(r"\[MPI rank (\d{1,9})\]: ")
# Most telling first. Open MPI 5's 'calling "abort"' is left out, as it also names ranks that only lost a peer.
_RANK_REPORTS = [
    re.compile(pattern)
    for pattern in (
        r"noticed that process rank (\d{1,9}) with PID",
        r"MPI_ABORT was invoked on rank (\d{1,9}) in communicator MPI_COMM_WORLD",
        r"Abort\(\d+\) on node (\d{1,9}) .*application called MPI_Abort",
        r"Process name: \[\S+,(\d{1,9})\]$",
        r"has exited due to process rank (\d{1,9}) with PID \d+ on$",
    )
]
_HOST_REPORT = re.compile(r"(?:PID \d+ RUNNING AT|^\s*Peer host:) +(\S+)")


class MpiReport(Struct, frozen=True):
    rank: int | None = None
    host: str = ""  # an address or a host name, where no rank is named
    traceback: tuple[str, ...] = ()

    def pod_in(self, attempt: Attempt) -> PodView | None:
        if self.rank is None:
            named = (pod for pod in attempt.members.values() if self.host in (pod.ip, pod.name.rpartition("-")[0]))
            return next(named, None) if self.host else None
        ranks_so_far = 0  # mpirun fills one node's slots before the next's
        for node, role in enumerate(attempt.record.role_by_rank):
            ranks_so_far += role.slots
            if self.rank < ranks_so_far:
                return attempt.members.get(node)
        return None


def read(lines: Sequence[str], peer_errors: Collection[int]) -> MpiReport:
    """`peer_errors` are the positions of lines that only say that a peer went away."""
    tracebacks: dict[int, list[str]] = {}
    bystanders = set()
    for index, line in enumerate(lines):
        if match := _TRACEBACK_LINE.search(line):
            tracebacks.setdefault(int(match[1]), []).append(line[match.start() :])
            if index in peer_errors:
                bystanders.add(int(match[1]))
    reported = (int(match[1]) for report in _RANK_REPORTS for line in lines if (match := report.search(line)))
    for rank in (*tracebacks, *reported):
        if rank not in bystanders:
            return MpiReport(rank, traceback=tuple(tracebacks.get(rank, ())))
    return MpiReport(host=next((match[1] for line in lines if (match := _HOST_REPORT.search(line))), ""))

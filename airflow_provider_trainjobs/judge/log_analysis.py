"""What a pod's last lines say: an error of its own, or only that a peer went away."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from airflow_provider_trainjobs.judge import hardware, mpi_reports, ray_reports
from airflow_provider_trainjobs.judge.hardware import Fault
from airflow_provider_trainjobs.judge.mpi_reports import MpiReport
from airflow_provider_trainjobs.judge.ray_reports import MemoryKill

EXCERPT_LINES = 12

_RANK_PREFIX = re.compile(r"\[rank\d+\]: ?|\[\d+,\d+\]<std(?:err|out)>: ?")
_ERROR = re.compile(rf"(?:{_RANK_PREFIX.pattern})?[\w.]*(?:Error|Exception|Interrupt)(?::|$)")
_FROM_THE_LAUNCHER = re.compile(r"ChildFailedError|SignalException|no attribute 'is_failed'")
_PEER_WENT_AWAY = re.compile(
    r"gloo.*(?:closed|reset|refused|broken pipe|read error|timed out|connectFullMesh)|Connection closed by peer"
    r"|DistNetworkError|DistStoreError|Rendezvous(?:Connection|Closed|Timeout)Error|TCPStore.*(?:failed|closed)"
    r"|ncclRemoteError|remote process exited|NCCL communicator was aborted|collective operation timeout"
    r"|Horovod has been shut down|HorovodInternalError|coordination service|CoordinationServiceError"
    r"|lost communication with a remote daemon|peer process has unexpectedly disconnected",
    re.IGNORECASE,
)
_TIMED_OUT = re.compile(r"Timed out waiting \d+ms|collective operation timeout|waiting for clients|wait timeout after")
_RANK = re.compile(r"^\[rank(\d{1,9})\]")
# torchrun exits 1 whatever its child did, and names the child's code under this heading.
_CHILD_EXIT = re.compile(r"Root Cause \(first observed failure\):.*?exitcode\s*:\s*(-?\d+)", re.DOTALL)
_LAUNCHER_REPORT = re.compile(r"torch/distributed/elastic/multiprocessing/api\.py:\d+\] (?:Sending|failed|Received)")
_CRASH_SIGNALS = (-4, -7, -8, -9, -11)


class LogAnalysis(Struct, frozen=True):
    excerpt: tuple[str, ...] = ()
    own_error: bool = False
    lost_a_peer: bool = False
    bystander: bool = False  # It lost a peer, and has no error of its own.
    child_exit_code: int | None = None
    mpi: MpiReport = MpiReport()
    timed_out: bool = False  # It gave up waiting for the other ranks.
    ranks_that_lost_a_peer: frozenset[int] = frozenset()
    fault: Fault | None = None
    device_error: bool = False  # Its last error may follow from a fault on another machine.
    memory_kill: MemoryKill | None = None  # By Ray, where its last error tells of one.


def read(lines: Sequence[str], hardware_patterns: Mapping[str, str] | None = None) -> LogAnalysis:
    codes = _CHILD_EXIT.findall("\n".join(lines))
    code = int(codes[-1]) if codes else None
    peer_errors = [index for index, line in enumerate(lines) if _PEER_WENT_AWAY.search(line)]
    own_errors = [
        index
        for index, line in enumerate(lines)
        if _ERROR.match(line) and index not in peer_errors and not _FROM_THE_LAUNCHER.search(line)
    ]
    mpi = mpi_reports.read(lines, peer_errors)
    if mpi.traceback:
        excerpt = list(mpi.traceback)
    elif own_errors:
        excerpt = _traceback_ending_at(lines, own_errors[-1])
    else:
        report = next((index for index, line in enumerate(lines) if _LAUNCHER_REPORT.search(line)), None)
        excerpt = list(lines if report is None else lines[: report + 1])
    own_error = bool(own_errors) or code in _CRASH_SIGNALS or mpi.rank is not None
    return LogAnalysis(
        excerpt=tuple(line[:500] for line in excerpt[-EXCERPT_LINES:]),
        own_error=own_error,
        lost_a_peer=bool(peer_errors),
        bystander=bool(peer_errors) and not own_error and not mpi.host,
        child_exit_code=code if code is None or code > 0 else 128 - code,
        mpi=mpi,
        timed_out=any(_TIMED_OUT.search(lines[index]) for index in peer_errors),
        ranks_that_lost_a_peer=frozenset(int(rank) for index in peer_errors for rank in _RANK.findall(lines[index])),
        fault=hardware.fault_in(lines, own_errors, hardware_patterns or {}),
        device_error=bool(own_errors) and hardware.may_follow_from_a_fault(lines[own_errors[-1]]),
        memory_kill=ray_reports.memory_kill_in(lines[own_errors[-1] :]) if own_errors else None,
    )


def _traceback_ending_at(lines: Sequence[str], error: int) -> list[str]:
    if prefix := _RANK_PREFIX.match(lines[error]):
        # The pod's other processes print in between.
        return [line for line in lines if line.startswith(prefix[0].rstrip())]
    # Keep what follows, as the error may have been handled, but not a launcher's account of it.
    after = range(error + 1, len(lines))
    end = next((index for index in after if _LAUNCHER_REPORT.search(lines[index])), len(lines))
    return list(lines[:end])

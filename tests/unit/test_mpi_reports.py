"""Whom a launcher's output blames. The lines are from Open MPI 4.1, Open MPI 5.0 and MPICH 4.3."""

import pytest

from airflow_provider_trainjobs.judge import log_analysis

SHUT_DOWN = "[0] [MPI rank 0]: horovod.common.exceptions.HorovodInternalError: Horovod has been shut down."


@pytest.mark.parametrize(
    ("output", "rank", "host"),
    [
        ("  Process name: [[8930,1],12]\n  Exit code:    7", 12, ""),
        ("   Process name: [prterun-mpi-b21a2ff2a4-a1-0-153@1,2]\n   Exit code:    7", 2, ""),
        ("mpirun noticed that process rank 2 with PID 177 on node 10.244.2.77 exited on signal 9 (Killed).", 2, ""),
        ("MPI_ABORT was invoked on rank 3 in communicator MPI_COMM_WORLD", 3, ""),
        ("MPI_ABORT was invoked on rank 3 in communicator MPI COMMUNICATOR 4 SPLIT FROM 0", None, ""),
        ("Abort(9) on node 2 (rank 2 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 9) - process 2", 2, ""),
        ("=   PID 210 RUNNING AT 10.244.2.81\n=   EXIT CODE: 9", None, "10.244.2.81"),
        (
            "An MPI communication peer process has unexpectedly disconnected.  This\n  Peer host:  job-a1-1\n"
            "prterun has exited due to process rank 0 with PID 0 on node job-a1-0 calling",
            None,
            "job-a1-1",
        ),
        (f"{SHUT_DOWN}\n[1] [MPI rank 1]: Boom\n  Process name: [[1,1],0]", 1, ""),
        (f"{SHUT_DOWN}\n  Process name: [[1,1],0]", None, ""),
        ("[rank1]: ValueError: from torch", None, ""),
    ],
)
def test_the_rank_or_host(output, rank, host):
    words = log_analysis.read(output.splitlines())
    assert (words.mpi.rank, words.mpi.host) == (rank, host)
    assert words.bystander == (output.startswith(SHUT_DOWN) and rank is None)


def test_the_excerpt_is_the_first_raising_ranks_traceback_alone():
    own = ["[MPI rank 2]: Traceback (most recent call last):", "[MPI rank 2]: ValueError: corrupt"]
    lines = [own[0], "step 7", f"[1,2]<stderr>:{own[1]}", "[MPI rank 0]: OSError: later", *["-" * 74] * 20]
    assert log_analysis.read(lines).excerpt == tuple(own)

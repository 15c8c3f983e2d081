"""Loaded as `sitecustomize` by the Python of an MPI job's pods, which may be as old as 3.6.

mpirun merges all ranks' output, so a rank that raises puts its number before its traceback.
With mpi4py it also aborts the job, where it would otherwise wait in MPI_Finalize for ever.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_RANK = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or os.environ.get("HOROVOD_RANK")


def _report(kind: "type[BaseException]", error: BaseException, trace: object) -> None:
    lines = "".join(import_module("traceback").format_exception(kind, error, trace)).splitlines()
    sys.stderr.write("".join(f"[MPI rank {_RANK}]: {line}\n" for line in lines))
    sys.stderr.flush()
    if "mpi4py.MPI" in sys.modules:
        import_module("mpi4py.run").set_abort_status(1)


def _load_the_one_this_hides() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_load_the_one_this_hides()
# A program that a rank starts inherits the rank's number, but its errors are for the rank to handle.
if _RANK and os.environ.setdefault("TRAINJOB_MPI_RANK_PID", str(os.getpid())) == str(os.getpid()):
    sys.excepthook = _report

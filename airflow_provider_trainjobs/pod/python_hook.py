"""Loaded as `sitecustomize` by the Python of a job's pods, which may be as old as 3.6."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_RANK = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or os.environ.get("HOROVOD_RANK")
_PID = str(os.getpid())


def _report(kind: "type[BaseException]", error: BaseException, trace: object) -> None:
    """mpirun merges all ranks' output, so a rank that raises puts its number before its traceback."""
    lines = "".join(import_module("traceback").format_exception(kind, error, trace)).splitlines()
    sys.stderr.write("".join(f"[MPI rank {_RANK}]: {line}\n" for line in lines))
    sys.stderr.flush()
    if "mpi4py.MPI" in sys.modules:  # It would otherwise wait in MPI_Finalize for ever.
        import_module("mpi4py.run").set_abort_status(1)


def _note_elastic_round(path: str) -> None:
    """torchrun gives each round a port of its own, which serves as the round's id."""
    with open(path, "a") as file:
        if "GROUP_WORLD_SIZE" in os.environ and os.environ.setdefault("TRAINJOB_RANK_PID", _PID) == _PID:
            file.write(f"{os.environ.get('MASTER_PORT')}/{os.environ['GROUP_WORLD_SIZE']}\n")


def _load_the_one_this_hides() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_load_the_one_this_hides()
# A program that a rank starts inherits the rank's number, but its errors are for the rank to handle.
if _RANK and os.environ.setdefault("TRAINJOB_RANK_PID", _PID) == _PID:
    sys.excepthook = _report
if "TRAINJOB_ROUND_FILE" in os.environ:
    _note_elastic_round(os.environ["TRAINJOB_ROUND_FILE"])

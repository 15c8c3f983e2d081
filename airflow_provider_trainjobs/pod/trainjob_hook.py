"""Leaves evidence for the entry script from inside the job's Python processes, which may be as old as 3.8.

It imports only what Python has loaded by itself or has built in, and lets no error of its own out.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import TracebackType
    from typing import Any

    from airflow_provider_trainjobs.pod.trainjob_curves import Curves
    from airflow_provider_trainjobs.pod.trainjob_stacks import Sampler

_SIGTERM = 15
_LONG_TRAINING_SECONDS = 60
_LONGEST_STEP_SECONDS = 10  # A longer pause may be the preparation between a trial step and the group's start.
_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("HOROVOD_SIZE", "HOROVOD_RANK"),
)
_folder = ""
_loaded_curves: "Curves | None" = None


def install(folder: str, sampler_class: "type[Sampler]") -> None:
    global _folder
    _folder, sampler = folder, sampler_class(folder, _built_in)
    callbacks: dict[str, Callable[[Any], None]] = {
        "torch.distributed.distributed_c10d": lambda module: _note_groups(module, sampler),
        "torch.optim.optimizer": lambda module: _note_steps(module, sampler),
        "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler": _spare_loader_workers,
        "lightning.fabric.plugins.environments.lightning": _let_lightning_start_processes,
        "lightning_fabric.plugins.environments.lightning": _let_lightning_start_processes,
        "transformers.trainer_callback": lambda module: _curves().watch_trainer(module),
    }
    for package in ("lightning.pytorch", "pytorch_lightning"):
        connector = f"{package}.trainer.connectors.logger_connector.logger_connector"
        callbacks[connector] = lambda module: _curves().watch_lightning(module)
        callbacks[f"{package}.callbacks.lr_monitor"] = lambda module: _curves().watch_lightnings_rates(module)
    exit_tasks = [sampler.stop, *([_noter_of_the_end(sampler)] if _is_first("TRAINJOB_PYTHON_PID") else [])]
    exit_tasks.append(_end_failed_torchrun)  # It is registered first, and so runs last.

    def register_exit_tasks() -> None:
        # Before 3.10, atexit's callbacks live in its module, so they wait until the program has loaded that.
        while exit_tasks and (sys.hexversion >= 0x030A0000 or "atexit" in sys.modules):
            task = exit_tasks.pop()
            _built_in("atexit").register(task)

    register_exit_tasks()
    sys.meta_path.insert(0, _ImportWatcher(callbacks, register_exit_tasks))
    _note_mpi_rank()
    if "TRAINJOB_ROUND_FILE" in os.environ:
        _note_elastic_round(os.environ["TRAINJOB_ROUND_FILE"])
    sampler.start()


def _built_in(name: str) -> "Any":
    """A module that is part of the interpreter, left out of the list of those that the program has loaded."""
    return sys.modules.get(name) or (__import__(name) and sys.modules.pop(name))


def _curves() -> "Curves":
    """Loaded only with a library that needs it, to spare every other start. By then our folder is off the path."""
    global _loaded_curves
    if _loaded_curves is None:
        path = os.path.join(_folder, "trainjob_curves.py")
        names: dict[str, Any] = {"__name__": "trainjob_curves"}
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), names)
        _loaded_curves = names["Curves"](_built_in("time").monotonic)
    return _loaded_curves


def _append(name: str, text: str = "") -> None:
    """What a verdict rests on goes in the name, for which even a full disk has room."""
    try:
        descriptor = os.open(os.path.join(_folder, name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)
    except OSError:
        pass


def _is_first(variable: str) -> bool:
    """Whether no ancestor has asked this. A child inherits variables such as a rank's number, but not its duties."""
    return os.environ.setdefault(variable, str(os.getpid())) == str(os.getpid())


class _ImportWatcher:
    """Calls back when the program itself has imported a module."""

    def __init__(self, callbacks: "dict[str, Callable[[Any], None]]", on_any_import: "Callable[[], None]") -> None:
        self._callbacks, self._on_any_import = callbacks, on_any_import
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        self._on_any_import()
        if name not in self._callbacks or name in self._searching:
            return None
        self._searching.add(name)  # Another finder may ask all the others too.
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        # Only a loader that serves this one module may be changed.
        if spec and getattr(spec.loader, "name", None) == name:
            self._call_back_after(spec.loader, self._callbacks[name])
        return spec

    @staticmethod
    def _call_back_after(loader: "Any", callback: "Callable[[Any], None]") -> None:
        def exec_module(module: object) -> None:
            del loader.exec_module
            loader.exec_module(module)
            try:
                callback(module)
            except Exception:  # The library is of a version that has no such part.
                return

        loader.exec_module = exec_module


def _noter_of_the_end(sampler: "Sampler") -> "Callable[[], None]":
    """A shell hides the exit code of a program that outlived a child's OOM kill. A launcher never does."""
    pid = os.getpid()

    def at_exit() -> None:
        if os.getpid() == pid and not (hasattr(sys, "last_value") or sampler.is_launcher()):
            _append("ended-well")

    if os.path.exists(os.path.join(_folder, "ended-well")):
        os.unlink(os.path.join(_folder, "ended-well"))
    return at_exit


def _end_failed_torchrun() -> None:
    """Its ranks have ended, and a restart would wait for Python to take PyTorch apart."""
    is_torchrun = os.path.basename("".join(sys.argv[:1])) == "torchrun"
    if is_torchrun and isinstance(getattr(sys, "last_value", None), Exception):
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1)


def _note_mpi_rank() -> None:
    found = [(os.environ.get(size), os.environ[rank]) for size, rank in _MPI_VARIABLES if rank in os.environ]
    if not (found and _is_first("TRAINJOB_RANK_PID")):
        return
    size, rank = found[0]
    _append("mpi-ranks", f"{size} {rank}\n")

    def report(kind: "type[BaseException]", error: BaseException, trace: "TracebackType | None") -> None:
        """mpirun merges all ranks' output, so a rank that raises puts its number before its traceback."""
        lines = "".join(__import__("traceback").format_exception(kind, error, trace)).splitlines()
        sys.stderr.write("".join(f"[MPI rank {rank}]: {line}\n" for line in lines))
        sys.stderr.flush()
        if "mpi4py.MPI" in sys.modules:  # It would otherwise wait in MPI_Finalize for ever.
            __import__("mpi4py.run").run.set_abort_status(1)

    if "TRAINJOB_MPI_IMPLEMENTATION" in os.environ:
        sys.excepthook = report


def _round() -> str:
    """torchrun gives each round of an elastic job a port of its own, which serves as the round's id."""
    return os.environ.get("MASTER_PORT", "")


def _note_elastic_round(path: str) -> None:
    is_rank = "GROUP_WORLD_SIZE" in os.environ and _is_first("TRAINJOB_RANK_PID")
    _append(f"{path}-{_round()}-{os.environ['GROUP_WORLD_SIZE']}" if is_rank else path)


def _note_group(group: "Any", sampler: "Sampler") -> None:
    try:
        _append(f"group-{group.size()}-{_round()}-{group.rank()}")
        sampler.note_group(group.rank())
    except Exception:  # It is None, as the group was destroyed.
        return


def _note_groups(c10d: "Any", sampler: "Sampler") -> None:
    """A group counts even if it has gone by the time of the steps."""
    update = c10d._update_default_pg

    def update_and_note(group: object) -> None:
        update(group)
        _note_group(group, sampler)

    c10d._update_default_pg = update_and_note


def _note_steps(optimizers: "Any", sampler: "Sampler") -> None:
    torch, monotonic = sys.modules["torch"], _built_in("time").monotonic
    due = {"stepped": 0, "stepped-for-a-minute": _LONG_TRAINING_SECONDS}
    stepped_at = trained_seconds = 0.0

    def is_compiling() -> bool:
        if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):  # Since PyTorch 2.3.
            return bool(torch.compiler.is_compiling())
        return hasattr(torch._utils, "is_compiling") and bool(torch._utils.is_compiling())

    def note_step() -> None:
        nonlocal stepped_at, trained_seconds
        sampler.note_step()
        if not due:
            return
        now = monotonic()
        trained_seconds += min(now - (stepped_at or now), _LONGEST_STEP_SECONDS)
        stepped_at, name = now, next(iter(due))
        if trained_seconds >= due[name]:
            del due[name]
            _note_group(torch.distributed.group.WORLD, sampler)
            _append(name)

    def after_step(*_: object) -> None:
        try:
            if not is_compiling():  # torch.compile must find nothing here to trace.
                note_step()
        # A signal's handler may raise here too, so not any error.
        except (AttributeError, KeyError, StopIteration, TypeError):
            return

    optimizers.register_optimizer_step_post_hook(after_step)


def _spare_loader_workers(handlers: "Any") -> None:
    """torchrun signals a rank's whole process group. A DataLoader then raises, in the middle of the last checkpoint."""
    close = handlers.SubprocessHandler.close

    def close_rank_alone(self: "Any", death_sig: "int | None" = None) -> None:
        if death_sig in (None, _SIGTERM) and os.path.exists(os.path.join(os.path.dirname(_folder), "stopping")):
            self.proc.send_signal(_SIGTERM)
        else:
            close(self, death_sig)

    handlers.SubprocessHandler.close = close_rank_alone


def _let_lightning_start_processes(environments: "Any") -> None:
    """A pod of one process has LOCAL_RANK, which Lightning takes to mean that the others run already."""
    validate = environments.LightningEnvironment.validate_settings

    def validate_settings(self: object, num_devices: int, num_nodes: int) -> None:
        is_the_pods_only_process = os.environ.get("WORLD_SIZE") == os.environ.get("TRAINJOB_NODES")
        if num_devices > 1 and is_the_pods_only_process and os.environ.get("LOCAL_RANK") == "0":
            for name in ("LOCAL_RANK", "RANK", "WORLD_SIZE"):
                os.environ.pop(name, None)
        validate(self, num_devices, num_nodes)

    environments.LightningEnvironment.validate_settings = validate_settings

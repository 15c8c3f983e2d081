"""Keeps a file with this process's stack, which pod/stacks.sh passes on. It runs in Pythons as old as 3.8.

A thread writes the file while it holds the GIL, so no frame can change under it and no system call is interrupted.
It does so only when asked, or when no optimizer step has been seen lately.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# For a process whose GIL is never released. pod/stacks.sh sends it only where it can interrupt nothing.
_SIGNAL = 63
_LOOK_SECONDS = 1
_UNASKED_SECONDS = 2
_OVERDUE_SECONDS = 10
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "ds", "horovodrun", "fabric", "fleetrun", "ft_launcher")
_NOT_RANKS = (
    "/torch/distributed/run.py",
    "/torch/distributed/launch.py",
    "/accelerate/commands/",
    "/deepspeed/launcher/",
    "/paddle/distributed/launch/",
    "/compile_worker/",
    "/xgboost_tracker.py",
    "/ray_node.py",
    "/ray/autoscaler/",
    "/ray/dashboard/",
    "/ray/_private/log_monitor.py",
    "/ray/_private/runtime_env/agent/",
    "/ray/util/client/server/",
)
_RAY_WORKER = "/ray/_private/workers/"
_FORK_WARNING = "This process (pid={}) is multi-threaded, use of {}() may lead to deadlocks in the child."
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "HOROVOD_RANK", "RANK", "PADDLE_TRAINER_ID", "JAX_PROCESS_ID")


class Sampler:
    def __init__(self, folder: str, built_in: "Callable[[str], Any]") -> None:
        self._folder, self._stopping = folder + "/stacks", os.path.dirname(folder) + "/stopping"
        self._faulthandler, self._signal, self._thread = map(built_in, ("faulthandler", "_signal", "_thread"))
        self._time, self._warnings = built_in("time"), built_in("_warnings")
        self._pid = 0
        self._stepped_at = self._step_seconds = 0.0
        self._stepping_thread = 0
        self._rank_in_group: int | None = None

    def start(self) -> None:
        """Does nothing in a process that has started already. A forked child has not."""
        if self._pid == os.getpid():
            return
        signal, is_forked = self._signal, bool(self._pid)
        if not is_forked:
            signal.signal(_SIGNAL, signal.getsignal(_SIGNAL))  # This raises in a subinterpreter, which gets no thread.
            if sys.hexversion >= 0x030C0000:  # Its releases count the threads at different moments.
                os.register_at_fork(before=self._excuse_thread, after_in_parent=self._excuse_thread)
        self._pid, self._main_thread = os.getpid(), self._thread.get_ident()
        self._wake, self._done = self._thread.allocate_lock(), self._thread.allocate_lock()
        self._wake.acquire()
        self._done.acquire()
        # The thread inherits this mask, and so never takes a signal that is meant for the program.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {_SIGNAL})
        try:
            self._thread.start_new_thread(self._run, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        if self._pid == os.getpid() and self._wake.locked():
            self._wake.release()
            self._done.acquire(timeout=_LOOK_SECONDS)

    @staticmethod
    def is_launcher() -> bool:
        program = "".join(sys.argv[:1])
        return os.path.basename(program) in _LAUNCHERS or any(part in program for part in _NOT_RANKS)

    def note_step(self) -> None:
        now = self._time.monotonic()
        self._step_seconds, self._stepped_at = self._stepped_at and now - self._stepped_at, now
        self._stepping_thread = self._thread.get_ident()

    def note_group(self, rank: int) -> None:
        self._rank_in_group = rank
        self.start()

    def _excuse_thread(self) -> None:
        """Python is about to warn of a fork among threads. That is left out if ours is the only other one."""
        try:
            filters = getattr(sys.modules.get("warnings"), "filters", self._warnings.filters)
            is_the_cause = self._pid == os.getpid() and self._done.locked() and len(os.listdir("/proc/self/task")) == 2
            for call in ("fork", "forkpty"):
                excuse = ("ignore", _FORK_WARNING.format(os.getpid(), call), DeprecationWarning, None, 0)
                if excuse in filters:
                    filters.remove(excuse)
                if is_the_cause:
                    filters.insert(0, excuse)
        except (OSError, ValueError):  # The system has no /proc, or another thread is changing the filters.
            return

    def _run(self) -> None:
        try:
            self._sample_until_stopped()
        except Exception:  # The program must not hear of it. The process then shows as not answering.
            pass
        finally:
            self._done.release()

    def _sample_until_stopped(self) -> None:
        path = f"{self._folder}/{self._pid}"
        sampled_at, was_overdue, has_frames, signal_file = 0.0, False, False, None
        # The last stack before an error stays.
        while not self._wake.acquire(timeout=_LOOK_SECONDS) and not hasattr(sys, "last_value"):
            if self.is_launcher():  # Under `python -m`, that shows only once the module has been found.
                if sampled_at:
                    os.unlink(path)
                return
            now = self._time.monotonic()
            idle = now - self._stepped_at
            is_overdue = bool(self._stepped_at) and idle > max(_OVERDUE_SECONDS, 3 * self._step_seconds)
            is_due = not sampled_at or min(idle, now - sampled_at) >= _UNASKED_SECONDS
            # An old stack would mislead if the process then stopped answering.
            is_outdated = has_frames and self._stepped_at > sampled_at
            try:
                if is_overdue and not was_overdue:
                    _write(self._folder + "/overdue", b"")
                with_frames = is_due or os.path.exists(self._folder + "/wanted")
                if (with_frames or is_outdated) and not os.path.exists(self._stopping):
                    signal_file = signal_file or self._register_signal()
                    steps = "overdue" if is_overdue else "on-time" if self._stepped_at else "none"
                    facts = f"steps={steps} idle={int(idle) if self._stepped_at else ''} fd={signal_file}"
                    self._sample(path, facts, with_frames)
                    sampled_at, has_frames = now, with_frames
            except OSError:  # The disk may be full for a while.
                pass
            was_overdue = is_overdue

    def _register_signal(self) -> int:
        """Returns the descriptor that the signal writes to, or -1 if the program has a use for the signal itself."""
        if self._signal.getsignal(_SIGNAL) != self._signal.SIG_DFL:
            return -1
        descriptor = os.open(f"{self._folder}/{self._pid}.signal", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._faulthandler.register(_SIGNAL, descriptor, all_threads=False)
        return descriptor

    def _sample(self, path: str, facts: str, with_frames: bool) -> None:
        with open(path + ".new", "w+b", buffering=0) as file:
            if with_frames:
                self._faulthandler.dump_traceback(file.fileno(), all_threads=True)
            file.seek(0)
            threads = file.read()
        stack = _stack_of(self._main_thread, threads)
        if _RAY_WORKER in "".join(sys.argv[:1]):
            stack = self._rays_training_stack(threads) or stack
            is_idle = b"".join(stack.splitlines()[1:2]).endswith(b" in main_loop")
            if is_idle and not self._stepped_at:  # Ray keeps spare workers, which are no ranks.
                os.replace(path + ".new", path)  # Whether or not there was an earlier sample, none is left.
                os.unlink(path)
                return
        ranks = [os.environ[name] for name in _RANK_VARIABLES if os.environ.get(name, "").isdecimal()]
        rank = "".join(ranks[:1]) if self._rank_in_group is None else self._rank_in_group
        local_rank = os.environ.get("LOCAL_RANK", "")
        facts += f" pid={self._pid} parent={os.getppid()} rank={rank} local={local_rank * local_rank.isdecimal()}"
        header = f"{int(self._time.time())} {facts} in_group={int(self._rank_in_group is not None)}\n"
        _write(path + ".new", header.encode() + stack + b"\n")
        os.replace(path + ".new", path)

    def _rays_training_stack(self, threads: bytes) -> bytes:
        """Ray Train and concurrent actors run the user's code in other threads than the main one."""
        if self._stepped_at and (stack := _stack_of(self._stepping_thread, threads)):
            return stack
        return next((each for each in threads.split(b"\n\n") if b" in _run_target" in each), b"")


def _stack_of(thread: int, threads: bytes) -> bytes:
    return threads.partition(b"%x " % thread)[2].partition(b"\n\n")[0]


def _write(path: str, content: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(content)

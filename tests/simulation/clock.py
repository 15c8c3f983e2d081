"""An event loop that jumps over every wait, and the time as read from it."""

import asyncio
import selectors
from datetime import UTC, datetime

EPOCH = 1_800_000_000
_MAX_TURNS_WITHOUT_A_WAIT = 100_000


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipper = _SkippingSelector()
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.elapsed

    def run_in_executor(self, executor, function, *arguments):
        """Runs it in place, because the clock would race ahead of a real thread."""
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class _SkippingSelector(selectors.SelectSelector):
    elapsed = 0.0
    _busy_turns = 0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("Every task waits, and no timer is set.")
        self._busy_turns = 0 if timeout else self._busy_turns + 1
        if self._busy_turns > _MAX_TURNS_WITHOUT_A_WAIT:
            self._busy_turns = 0
            raise RuntimeError("A task spins without ever waiting.")
        self.elapsed += timeout
        return []


def run(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def elapsed():
    return asyncio.get_running_loop().time()


def now():
    return EPOCH + elapsed()


def stamp(moment=None):
    """Kubernetes keeps whole seconds."""
    return datetime.fromtimestamp(int(moment or now()), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def log_stamp(moment, line_number):
    """The nanoseconds tell apart lines that were printed at the same virtual moment."""
    return datetime.fromtimestamp(moment, UTC).strftime(f"%Y-%m-%dT%H:%M:%S.%f{line_number:03}Z")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


class Changes:
    """Lets any part of the simulation wait for a condition without polling."""

    def __init__(self):
        self._event = asyncio.Event()

    def announce(self):
        self._event.set()
        self._event.clear()

    async def until(self, condition, timeout=None):
        """False if the time ran out first."""
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True

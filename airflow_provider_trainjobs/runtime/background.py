"""Running a coroutine from a task's synchronous code."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any


class Background[T]:
    """A coroutine on a loop in its own thread.

    Airflow interrupts a task from signal handlers, which raise in the main thread. Inside an event loop,
    such an exception could land in any task and be swallowed there.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._result: Future[T] = Future()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(coroutine)
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._run,), daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        with suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._task.cancel)

    def result(self) -> T:
        """Raises asyncio.CancelledError after `cancel`. If the wait is interrupted, the coroutine ends too."""
        try:
            return self._result.result()
        finally:
            self.cancel()
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                self._result.set_result(runner.get_loop().run_until_complete(self._task))
            except BaseException as error:
                self._result.set_exception(error)


class Interruptible:
    """Airflow's SIGTERM handler raises nothing: it calls `on_kill`, and the interrupted code carries on."""

    _work: Background[Any] | None = None
    _terminated = False

    def terminate(self) -> None:
        self._terminated = True
        if self._work:
            self._work.cancel()

    def run_interruptibly[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Raises asyncio.CancelledError after `terminate`, however early or late that came."""
        self._work = Background(work)
        if self._terminated:
            self._work.cancel()
        value: T = self._work.result()
        if self._terminated:
            raise asyncio.CancelledError
        return value

"""Running coroutines side by side, and from synchronous code."""

import asyncio
import contextvars
import gc
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_importing = threading.Lock()
_imported: dict[str, ModuleType] = {}  # sys.modules also lists what another thread is still loading


async def import_off_the_loop(name: str) -> ModuleType:
    """A first import can take half a second, for which a triggerer's other triggers must not wait."""
    if name not in _imported:
        _imported[name] = await asyncio.to_thread(_import_uncollected, name)
    return _imported[name]


def _import_uncollected(name: str) -> ModuleType:
    """An import makes enough objects to set off a full collection, which takes longer than the import itself."""
    with _importing:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return import_module(name)
        finally:
            if not gc.get_freeze_count():  # files them as old, or the collection would merely come later
                gc.freeze()
                gc.unfreeze()
            if was_enabled:
                gc.enable()


async def together(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but nothing is still under way when it raises, so a clean-up can rely on what it sees."""
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]


class Background(Generic[T]):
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

"""Doing several things at once without holding up an event loop."""

import asyncio
from collections.abc import Awaitable, Iterable
from importlib import import_module
from types import ModuleType

_imported: dict[str, ModuleType] = {}  # sys.modules also lists what another thread is still loading


async def import_off_the_loop(name: str) -> ModuleType:
    """A first import can take half a second, for which a triggerer's other triggers must not wait."""
    if name not in _imported:
        _imported[name] = await asyncio.to_thread(import_module, name)
    return _imported[name]


async def together[T](awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but nothing is still under way when it raises, so a clean-up can rely on what it sees."""
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]

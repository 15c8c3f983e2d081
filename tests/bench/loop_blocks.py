"""How long some work takes, and how long it keeps the event loop from other jobs."""

import asyncio
import time


async def timed(work):
    """Both in seconds."""
    blocks = [0.0]

    async def watch_the_loop():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            blocks.append(time.perf_counter() - before)

    watcher, began = asyncio.create_task(watch_the_loop()), time.perf_counter()
    await asyncio.sleep(0)
    await work
    seconds = time.perf_counter() - began
    await asyncio.sleep(0.002)  # A block that has just ended is yet to be noted.
    watcher.cancel()
    return seconds, max(blocks)

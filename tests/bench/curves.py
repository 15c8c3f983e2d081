"""What reading a line for its numbers costs a watcher, and how long the worst patterns hold its event loop."""

import asyncio
import random

from tests.bench.loop_blocks import timed
from tests.harness.numbers import read_in_this_loop

_PATTERNS = {"loss": r"\bloss=(\S+)", "step": r"step (\d+)", "total_steps": r"step \d+/(\d+)"}
_WORST = {f"slow{index}": f"[01]*1[01]{{{900 + index}}}([01]{{900}})=" for index in range(16)}
_LINES_A_TURN = 50  # As the forwarder reads them.


def reading(_bench):
    noise = "".join(random.Random(0).choices("01", k=8000)) + "="
    yield "", "a line, microseconds", "the longest block of the loop, ms"
    for name, line, patterns, count in (
        ("no numbers", "step 20/200 loss=0.05", {}, 20_000),
        ("the hook's report", 'trainjob-curves/1 {"loss": 0.05, "step": 20, "total_steps": 200}', {}, 20_000),
        ("a printed dict", "TRAINJOB_METRICS {'step': 20, 'loss': tensor(0.0500, device='cuda:0')}", {}, 20_000),
        ("three patterns", "step 20/200 loss=0.05", _PATTERNS, 20_000),
        ("three patterns, 8,000 characters", f"{noise} step 20/200 loss=0.05", _PATTERNS, 2000),
        ("16 slow patterns, 8,000 characters", noise, _WORST, 3),
    ):
        yield name, *asyncio.run(_measure(line, patterns, count))


async def _measure(line, patterns, count):
    async def read():
        for done in range(0, count, _LINES_A_TURN):
            await asyncio.sleep(0)
            await read_in_this_loop([line] * min(_LINES_A_TURN, count - done), patterns)

    seconds, longest_block = await timed(read())
    return seconds / count * 1e6, longest_block * 1000

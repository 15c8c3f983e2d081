"""Finding the node to blame when all ranks of a large job have failed."""

import asyncio

from airflow_provider_trainjobs.lifecycle.evidence import blame_without_blocking
from tests.bench.loop_blocks import timed
from tests.harness.snapshots import job, reported, snapshot

_LOST_A_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:544] Connection closed by peer [10.0.0.2]:1"
_TAIL = [*(f"step {step} loss 0.123 lr 0.001 samples a second 1234" for step in range(199)), _LOST_A_PEER]


def blaming(_bench):
    yield "pods", "seconds", "the longest block of the loop, s"
    for nodes in (16, 1024, 4096):
        pods = [reported(rank, 1, at=100 + rank / 1000) for rank in range(nodes)]
        attempt = snapshot(job(nodes=nodes), *pods).latest_attempt()
        yield nodes, *asyncio.run(timed(blame_without_blocking(attempt, {pod.uid: _TAIL for pod in pods}, None, 200)))

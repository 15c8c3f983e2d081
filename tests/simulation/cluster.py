"""Puts the parts of Kubernetes together, each acting a little after the change that calls for it."""

import asyncio
from functools import partial

from tests.simulation import clock
from tests.simulation.api_server import ApiServer
from tests.simulation.garbage_collector import collect_garbage
from tests.simulation.job_controller import JobController
from tests.simulation.kubelet import Node
from tests.simulation.store import Store


class Cluster:
    def __init__(self, workload, ledger, random, spawn):
        """`spawn` runs a coroutine until the simulation ends."""
        self.workload, self.ledger, self.random, self.spawn = workload, ledger, random, spawn
        self.lags_seconds = (0.02, 0.02, 0.1, 0.5, 1.0)
        self.changes = clock.Changes()
        self.store = Store(self.changes)
        self.server = ApiServer(self)
        self.nodes = {}  # by pod name, and also those whose pods have gone
        jobs = JobController(self.store, self._place)
        spawn(self._reconcile(jobs.sync, jobs.next_deadline))
        spawn(self._reconcile(partial(collect_garbage, self.store)))

    def _place(self, pod):
        node = self.nodes[pod["metadata"]["name"]] = Node(self, pod, len(self.nodes) + 1)
        self.spawn(node.run())

    async def _reconcile(self, sync, next_deadline=lambda: None):
        seen = 0

        def has_news():
            return self.store.version > seen

        while True:
            deadline = next_deadline()
            await self.changes.until(has_news, deadline and deadline - clock.now())
            await asyncio.sleep(self.random.choice(self.lags_seconds))
            seen = self.store.version
            sync()

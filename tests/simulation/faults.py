"""The faults that strike at a moment. Those that strike a request are in network.py."""

import asyncio

from tests.simulation import network

_MAX_STRIKES = 3
# A fault that changes nothing for the training is no reason to stop it.
_HARMLESS = ("flicker",)
_ONLY_WHILE_TRAINING = ("crash", "flicker", "lost_machine")
_CIRCUMSTANCES = ("refused_writes", "slow_controllers", "unwatched")
_UNWATCHED_SECONDS = 40


class Faults:
    def __init__(self, cluster, processes, names, random):
        self._cluster, self._processes, self._names, self._random = cluster, processes, names, random
        self._store, self._ledger = cluster.store, cluster.ledger
        self._on_nodes = {
            "crash": self._crash,
            "eviction": self._evict,
            "drain": self._drain,
            "pod_deletion": self._delete_pod,
            "job_deletion": self._delete_job,
            "suspension": self._suspend,
            "flicker": self._flicker,
            "lost_machine": self._lose_machine,
            "node_shutdown": self._shut_down,
        }
        assert set(names) <= {*self._on_nodes, *_CIRCUMSTANCES, *network.FAULTS}, names

    def start(self):
        if names := [name for name in self._names if name in self._on_nodes]:
            self._cluster.spawn(self._strike_nodes(names))
        if "slow_controllers" in self._names:
            self._cluster.lags_seconds = (0.1, 3, 6)
        if "refused_writes" in self._names:
            self._cluster.spawn(self._refuse_writes())
        if "process_death" in self._names:
            self._cluster.spawn(self._kill_a_waiting_process())

    async def _strike_nodes(self, names):
        for _ in range(self._random.randint(1, _MAX_STRIKES)):
            name = self._random.choice(names)
            await self._await_a_moment(may_be_early=name not in _ONLY_WHILE_TRAINING)
            nodes = [node for node in self._cluster.nodes.values() if node.is_sound]
            if name in _ONLY_WHILE_TRAINING:
                nodes = [node for node in nodes if node.process.is_training]
            if not nodes:
                continue
            node = self._random.choice(nodes)
            if name in _HARMLESS:
                self._ledger.say("fault", f"{name} on {node.name}")
            else:
                self._ledger.note_fault(name, node)
            if "unwatched" in self._names:
                self._processes.stop_airflow(_UNWATCHED_SECONDS)
            self._cluster.spawn(self._on_nodes[name](node))

    async def _await_a_moment(self, *, may_be_early=False):
        """Races gather at the start and at the end, so those get more than their share."""
        nodes, changes = self._cluster.nodes.values(), self._cluster.changes
        await asyncio.sleep(self._random.choice([0.2, 3, 15]))
        moment = self._random.choice(["start"] * may_be_early + ["middle", "middle", "middle", "end"])
        if moment == "start":
            await changes.until(lambda: any(node.is_sound for node in nodes))
            await asyncio.sleep(self._random.uniform(0, 3))
            return
        await changes.until(lambda: any(node.process.is_training for node in nodes))
        group = next(node.process.group for node in nodes if node.process.is_training)
        left = group.seconds_left
        await asyncio.sleep(self._random.uniform(0, left) if moment == "middle" else left + self._random.uniform(-1, 1))

    async def _refuse_writes(self):
        await self._cluster.changes.until(lambda: any(each.groups for each in self._ledger.attempts.values()))
        while True:
            code = self._cluster.server.patch_refusal_code = self._random.choice([403, 422])
            self._ledger.say("fault", f"patches are refused with {code}")
            await asyncio.sleep(self._random.uniform(20, 200))
            self._cluster.server.patch_refusal_code = None
            self._ledger.say("fault", "patches are accepted again")
            await asyncio.sleep(self._random.uniform(60, 200))

    async def _kill_a_waiting_process(self):
        await self._await_a_moment()
        self._processes.kill()

    async def _crash(self, node):
        node.process.crash()

    async def _evict(self, node):
        node.evict("EvictionByEvictionAPI", "Eviction API: evicting")

    async def _drain(self, node):
        for each in self._cluster.nodes.values():
            if each.attempt == node.attempt and each.is_sound:
                await self._evict(each)

    async def _delete_pod(self, node):
        self._store.delete("pods", node.name)

    async def _delete_job(self, node):
        self._store.delete("jobs", node.job_object["name"])

    async def _suspend(self, node):
        peers = (each for each in self._cluster.nodes.values() if each.attempt == node.attempt)
        jobs = sorted({each.job_object["name"] for each in peers})
        for name in jobs:
            self._store.patch("jobs", name, {"spec": {"suspend": True}})
        await asyncio.sleep(self._random.choice([2, 20, 200]))
        for name in jobs:
            self._store.patch("jobs", name, {"spec": {"suspend": False}})

    async def _flicker(self, node):
        await node.flicker(self._random.uniform(3, 15))

    async def _lose_machine(self, node):
        await node.lose_machine(self._random.uniform(100, 600))

    async def _shut_down(self, node):
        node.shut_down()

"""What runs in a pod: the entry script with its gate, and a program that trains with its peers over gloo."""

import asyncio
from dataclasses import dataclass, field

from tests.simulation import clock

RESULT = "7"
_PEERS_ANNOTATION = "trainjobs/peers"
_GATE_MARGIN_SECONDS = 3
_DNS_SECONDS = 5
_RENDEZVOUS_SECONDS = 300
_GLOO_TIMEOUT_SECONDS = 10
_LOG_EVERY_SECONDS = 40
_OWN_ERROR = "OSError: [Errno 28] No space left on device"
_PEER_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:29500"
_PEER_SILENT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 10000ms for recv operation"
_NO_RENDEZVOUS = "torch.distributed.DistStoreError: Timed out after 301 seconds waiting for clients."


@dataclass(frozen=True)
class Workload:
    nodes: int
    min_nodes: int | None
    startup_timeout: int
    training_seconds: float
    exit_code_when_stopped: int


@dataclass
class Group:
    """The processes that train together. Each has work of its own left after the last collective."""

    members: list
    last_collective_at: float
    deciders: list = field(default_factory=list)  # those that took part in the last collective

    @property
    def seconds_left(self):
        return max(0, self.last_collective_at - clock.now())

    @property
    def has_finished(self):
        return bool(self.deciders) and all(each.finished_by_itself for each in self.deciders)


class _StoppedError(Exception):
    pass


class _TrainingError(Exception):
    pass


class Process:
    def __init__(self, node):
        self.node, self.group = node, None
        self._cluster, self._workload, self._random = node.cluster, node.cluster.workload, node.cluster.random
        self.has_left = self.finished_by_itself = False
        self._at_rendezvous = self._crashing = False
        self._container, self._stopped_at = None, ""

    @property
    def is_training(self):
        return self.group is not None and self.node.is_sound

    def crash(self):
        self._crashing = True
        self._cluster.changes.announce()

    async def run_gate(self, container):
        """The exit code and the termination message."""
        self._container = container
        try:
            return await self._gate() or (0, "")
        except _StoppedError:
            return 143, self._message("", "signal")

    async def run_trainer(self, container):
        """The exit code and the termination message."""
        self._container, wrapped, began, stopped = container, self.node.wrapped, "", ""
        try:
            if wrapped:
                self._print("trainjob-log/1")
                if gave_up := await self._gate():
                    return gave_up
                began = clock.now()
                self.node.pass_startup_probe()
            await self._train()
            code, self.finished_by_itself = 0, True
        except _TrainingError as error:
            self._print("Traceback (most recent call last):", '  File "train.py", line 7, in <module>', str(error))
            code = 1
        except _StoppedError:
            self._stopped_at = clock.now()
            # Without the entry script, a program that has saved its checkpoint may well exit 0.
            code, stopped = 143 if wrapped else self._workload.exit_code_when_stopped, "signal"
        finally:
            self.has_left = True
            self._cluster.changes.announce()
        if stopped and self.group:
            await asyncio.sleep(self._random.choice([0.05, 0.05, 2, 8]))
        result = RESULT if self.finished_by_itself and self.node.rank == 0 else ""
        return code, self._message(began, stopped, result) if wrapped else result

    async def _gate(self):
        def introduced():
            return _PEERS_ANNOTATION in self.node.pod["metadata"]["annotations"]

        def resolvable():
            ranks = {each.rank for each in self._attempt_nodes() if each.has_address and not each.told_to_stop}
            return ranks >= set(range(1 if self._workload.min_nodes else self._workload.nodes))

        limit = self._workload.startup_timeout + _GATE_MARGIN_SECONDS
        if await self._until(lambda: introduced() or resolvable(), limit):
            await self._until(introduced, _DNS_SECONDS)
            return None
        self._cluster.ledger.note_fault("gate_timeout", self.node)
        return 1, f"trainjob/1 gave_up=gate\ngave up after {limit} s of waiting for the other nodes"

    async def _train(self):
        self._at_rendezvous = True
        self._join_group()
        if not await self._until(lambda: self.group, _RENDEZVOUS_SECONDS):
            raise _TrainingError(_NO_RENDEZVOUS)
        group = self.group
        while (left := group.seconds_left) > 0.001:
            self._print(f"training, {left:.0f} s to go")
            await self._until(self._missing_peers, min(left, _LOG_EVERY_SECONDS))
            if (missing := self._missing_peers()) and not group.deciders:
                silent = all(peer.node.lost for peer in missing)
                await self._work(_GLOO_TIMEOUT_SECONDS if silent else self._random.uniform(0.2, 1))
                raise _TrainingError(_PEER_SILENT if silent else _PEER_CLOSED)
        group.deciders = group.deciders or [each for each in group.members if not (each.has_left or each.node.lost)]
        await self._work(self._random.choice([0.1, 0.1, 1, 4]))

    def _join_group(self):
        present = [node.process for node in self._attempt_nodes() if node.is_sound and node.process._at_rendezvous]
        waiting = [each for each in present if not each.group]
        ranks = {each.node.rank for each in waiting}
        running = next((each.group for each in present if each.group and not each.group.deciders), None)
        if self._workload.min_nodes and running:
            self.group = running
            running.members.append(self)
        elif 0 in ranks and len(ranks) >= (self._workload.min_nodes or self._workload.nodes):
            group = Group(waiting, clock.now() + self._workload.training_seconds)
            self._cluster.ledger.note_group(self.node.attempt, group)
            for each in waiting:
                each.group = group
        self._cluster.changes.announce()

    def _missing_peers(self):
        """An elastic group goes on without any node but the one that hosts its rendezvous."""
        needed = (each for each in self.group.members if not self._workload.min_nodes or each.node.rank == 0)
        return [each for each in needed if each.has_left or each.node.lost]

    def _attempt_nodes(self):
        return [node for node in self._cluster.nodes.values() if node.attempt == self.node.attempt]

    async def _work(self, seconds):
        await self._until(lambda: False, seconds)

    async def _until(self, condition, timeout):
        met = await self._cluster.changes.until(
            lambda: self.node.told_to_stop or self._crashing or condition(), timeout
        )
        if self.node.told_to_stop:
            raise _StoppedError
        if self._crashing:
            raise _TrainingError(_OWN_ERROR)
        return met

    def _print(self, *lines):
        self._container.log += [(clock.now(), line) for line in lines]
        self._cluster.changes.announce()

    def _message(self, began, stopped, result=""):
        header = f"trainjob/1 began={began} ended={clock.now()} stopped={stopped} stopped_at={self._stopped_at}"
        return f"{header} oom_kills=0 result={len(result) or -1}\n{result}"

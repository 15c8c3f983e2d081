"""One pod on a machine of its own: its kubelet runs the containers and reports on them, a moment late."""

import asyncio
from dataclasses import dataclass, field

from tests.simulation import clock, training
from tests.simulation.job_controller import INDEX
from tests.simulation.ledger import attempt_of
from tests.simulation.store import condition, is_deleted, with_conditions

_FIRST_RANK_LABEL = "trainjobs/first-rank"
_NODE_STATUS_SECONDS = 45
_TAINT_EVICTION_SECONDS = 20


@dataclass
class Container:
    started_at: float
    log: list = field(default_factory=list)  # of times and lines
    exit_code: int | None = None
    exited_at: float = 0
    message: str = ""

    @property
    def has_exited(self):
        return self.exit_code is not None

    def state(self):
        started = {"startedAt": clock.stamp(self.started_at)}
        if not self.has_exited:
            return {"running": started}
        end = {"exitCode": self.exit_code, "reason": "Error" if self.exit_code else "Completed"}
        return {"terminated": {**started, **end, "finishedAt": clock.stamp(self.exited_at), "message": self.message}}


class Node:
    def __init__(self, cluster, pod, number):
        self.cluster, self._store, self._random = cluster, cluster.store, cluster.random
        metadata, self._spec, self._number = pod["metadata"], pod["spec"], number
        self.name, self.attempt, self.job_object = metadata["name"], attempt_of(pod), metadata["ownerReferences"][0]
        self.rank = int(metadata["labels"][_FIRST_RANK_LABEL]) + int(metadata["annotations"][INDEX])
        [self._main] = self._spec["containers"]
        self.wrapped = "command" in self._main
        self.containers = {}  # by name, once started
        self.process = training.Process(self)
        self.has_address = self.lost = False
        self._probe_passed = self._flickering = self._shutting_down = False
        self._phase, self._work = "Pending", None

    @property
    def pod(self):
        return self._store.get("pods", self.name)

    @property
    def told_to_stop(self):
        return self._shutting_down or self.pod is None or is_deleted(self.pod)

    @property
    def is_running(self):
        """Its training container is, on a machine that can be reached."""
        main = self.containers.get(self._main["name"])
        return bool(main) and not main.has_exited and not self.lost

    @property
    def is_sound(self):
        exited = any(each.exit_code for each in self.containers.values()) or self.process.has_left
        return not (self.told_to_stop or self.lost or exited)

    async def run(self):
        await asyncio.sleep(self._random.uniform(0.01, 0.3))
        if self.pod is None or is_deleted(self.pod):
            return
        self._store.patch("pods", self.name, {"spec": {"nodeName": f"machine-{self._number}"}})
        self._store.set_conditions("pods", self.name, condition("PodScheduled", True))
        self._work = self.cluster.spawn(self._run_containers())
        await asyncio.wait([self._work])
        await self._report_end()
        await self.cluster.changes.until(lambda: not self.lost and (self.pod is None or is_deleted(self.pod)))
        await asyncio.sleep(self._random.uniform(0.05, 1))
        self._store.delete("pods", self.name, grace_seconds=0)

    def pass_startup_probe(self):
        async def probe():
            await asyncio.sleep(self._random.uniform(0.05, 1))
            self._probe_passed = True
            self._report()

        self.cluster.spawn(probe())

    async def flicker(self, seconds):
        """A kubelet that has restarted knows no probe's result."""
        self._flickering = True
        self._report()
        await asyncio.sleep(seconds)
        self._flickering = False
        self._report()

    def shut_down(self):
        """The kubelet stops the pod without deleting it, and says why only with the final phase."""
        self._shutting_down = True
        self.cluster.changes.announce()

    async def lose_machine(self, seconds):
        self.lost = True
        self._work.cancel()
        self.cluster.changes.announce()
        await asyncio.sleep(_NODE_STATUS_SECONDS)
        self._store.set_conditions("pods", self.name, condition("Ready", False))
        await asyncio.sleep(_TAINT_EVICTION_SECONDS)
        self.evict("DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
        await asyncio.sleep(seconds - _NODE_STATUS_SECONDS - _TAINT_EVICTION_SECONDS)
        for container in self.containers.values():
            if not container.has_exited:
                container.exit_code, container.exited_at = 137, clock.now()
        self.lost = False
        self.cluster.changes.announce()

    def evict(self, reason, message):
        self._store.set_conditions("pods", self.name, condition("DisruptionTarget", True, reason, message))
        self._store.delete("pods", self.name)

    async def _run_containers(self):
        await self.cluster.changes.until(lambda: self.told_to_stop or self._has_its_objects())
        await asyncio.sleep(self._random.uniform(0.3, 2))
        programs = [(each["name"], self.process.run_gate) for each in self._spec.get("initContainers", [])]
        for name, program in (*programs, (self._main["name"], self.process.run_trainer)):
            if self.told_to_stop:
                return
            container = self.containers[name] = Container(clock.now())
            self.has_address = True
            if name == self._main["name"]:
                self._phase, self._probe_passed = "Running", "startupProbe" not in self._main
                self.cluster.ledger.note_running(node for node in self.cluster.nodes.values() if node.is_running)
            self._report()
            container.exit_code, container.message = await program(container)
            container.exited_at = clock.now()
            self.cluster.changes.announce()
            if container.exit_code:
                return

    def _has_its_objects(self):
        maps = [volume["configMap"]["name"] for volume in self._spec["volumes"] if "configMap" in volume]
        sources = (each.get("valueFrom", {}).get("secretKeyRef") for each in self._main["env"])
        needed = [("configmaps", name) for name in maps] + [("secrets", each["name"]) for each in sources if each]
        return all(key in self._store.objects for key in needed)

    async def _report_end(self):
        await self.cluster.changes.until(lambda: not self.lost)
        await asyncio.sleep(self._random.uniform(0.05, 1))
        self._report()
        await asyncio.sleep(self._random.uniform(0.3, 1.5))
        main = self.containers.get(self._main["name"])
        self._phase = "Succeeded" if main and main.exit_code == 0 and not self._shutting_down else "Failed"
        self._report()

    def _report(self):
        if self.lost or not self.pod:
            return
        ready = self.is_running and self._probe_passed and not self._flickering
        reason = "" if ready else "PodCompleted" if self._phase == "Succeeded" else "ContainersNotReady"
        conditions = [condition("ContainersReady", ready, reason), condition("Ready", ready, reason)]
        status = {
            "phase": self._phase,
            "podIP": f"10.0.0.{self._number}" if self.has_address else None,
            "initContainerStatuses": [self._status(each, False) for each in self._spec.get("initContainers", [])],
            "containerStatuses": [self._status(self._main, ready)],
        }
        if self._shutting_down and self._phase == "Failed":
            message = "Pod was terminated in response to imminent node shutdown."
            conditions.append(condition("DisruptionTarget", True, "TerminationByKubelet", message))
            status |= {"reason": "Terminated", "message": message}
        status["conditions"] = with_conditions(self.pod, conditions)
        self._store.patch("pods", self.name, {"status": status})

    def _status(self, spec, ready):
        container = self.containers.get(spec["name"])
        state = container.state() if container else {"waiting": {"reason": "PodInitializing"}}
        return {"name": spec["name"], "ready": ready, "started": ready, "state": state}

"""A cluster in memory on a virtual clock, which misbehaves as a seeded random generator tells it to."""

import asyncio
import contextlib
import itertools
import selectors
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.backends.base import LogUnavailableError
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import Exit, Line, PodView, Snapshot, Surroundings

EPOCH = 1_800_000_000


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps over every wait."""

    def __init__(self):
        self.elapsed = 0.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                loop.elapsed += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.elapsed


def now():
    return EPOCH + asyncio.get_running_loop().time()


def stamp():
    return datetime.fromtimestamp(int(now()), UTC).isoformat()


class World:
    """The Job controller, the kubelets and the garbage collector, and whoever disturbs them."""

    def __init__(self, random, trouble):
        self.random, self.trouble = random, trouble
        self.objects, self.pods, self.departed, self.history = {}, {}, {}, []
        self.owner_of_pod, self.counted, self.clean_exits = {}, set(), {}
        self.uids = (f"uid-{number}" for number in itertools.count())

    def jobs(self):
        return [stored for (kind, _), stored in self.objects.items() if kind == "Job"]

    def snapshot(self):
        jobs = [views.job_view(msgspec.convert(job, views.Resource)) for job in self.jobs()]
        return Snapshot(jobs, list(self.pods.values()), Surroundings(Line(jobs)))

    def store(self, manifest, patch=None):
        stored = patched(patched(manifest, patch or {}), {"metadata": {"resourceVersion": next(self.uids)}})
        self.objects[stored["kind"], stored["metadata"]["name"]] = stored
        return stored

    async def run(self):
        while True:
            await asyncio.sleep(0.5)
            steps = [self._control, self._run_pods, self._collect_garbage, self._disturb]
            for step in self.random.sample(steps, 3):
                step()
                self.history = [*self.history[-5:], self.snapshot()]
                training = {(pod.job, pod.attempt) for pod in self.pods.values() if pod.live and pod.running_since}
                assert len(training) <= 1, f"two attempts run together: {training}"

    def _change(self, pod, **changes):
        self.pods[pod.uid] = replace(pod, **changes)

    def _delete(self, pod, **changes):
        if pod.deleted_at is None:
            self._change(pod, deleted_at=int(now()), **changes)

    def _control(self):
        for job in self.jobs():
            view, status = views.job_view(msgspec.convert(job, views.Resource)), job.get("status", {})
            mine = [pod for pod in self.pods.values() if self.owner_of_pod[pod.uid] == view.uid]
            counted = [pod for pod in (*mine, *self.departed.values()) if (pod.uid, view.uid) in self.counted]
            done = {pod.rank - view.first_rank for pod in counted if pod.exit and not pod.exit.code}
            deadline = job["spec"].get("activeDeadlineSeconds")
            failure = view.failure
            if any(pod.exit.code if pod.exit else pod.deleted_at for pod in counted):
                failure = failure or "BackoffLimitExceeded"
            elif deadline and view.started_at and not view.suspended and now() > view.started_at + deadline:
                failure = failure or "DeadlineExceeded"
            new = {"completedIndexes": ",".join(map(str, sorted(done))), "suspended": view.suspended}
            new["conditions"] = [{"type": "Suspended", "status": str(view.suspended)}]
            if failure:
                new["conditions"] = [{"type": "Failed", "status": "True", "reason": failure}]
            if failure or view.suspended:
                for pod in (pod for pod in mine if pod.live):
                    self.counted.discard((pod.uid, view.uid))
                    self._delete(pod)
            else:
                if not view.started_at or status.get("suspended"):
                    new["startTime"] = stamp()
                for index in set(range(job["spec"]["parallelism"])) - {pod.rank - view.first_rank for pod in counted}:
                    uid = next(self.uids)
                    place = {"job": view.job, "attempt": view.attempt, "rank": view.first_rank + index}
                    self.pods[uid] = PodView(name=uid, uid=uid, created_at=int(now()), grace_period=30, **place)
                    self.owner_of_pod[uid] = view.uid
                    self.counted.add((uid, view.uid))
            if patched(status, new) != status:
                self.store(job, {"status": new})

    def _run_pods(self):
        for pod in list(self.pods.values()):
            peers = [other for other in self.pods.values() if (other.job, other.attempt) == (pod.job, pod.attempt)]
            if self.random.random() < 0.4:
                continue
            if pod.deleted_at is not None and (pod.finished or not pod.running_since):
                self.departed[pod.uid] = replace(self.pods.pop(pod.uid), gone=True)
            elif pod.deleted_at is not None:
                self._exit(pod, 143, "signal")
            elif not pod.running_since and ("ConfigMap", f"{pod.job}-a{pod.attempt}") in self.objects:
                self._change(pod, ip="10.0.0.1", scheduled_at=now(), at_gate_since=now(), running_since=now())
            elif pod.live and pod.running_since and not pod.past_gate and all(peer.running_since for peer in peers):
                self._change(pod, past_gate=True, ready_at=now())
            elif pod.past_gate and now() > pod.ready_at + 6:
                self._exit(pod, 0)
                self.clean_exits.setdefault((pod.job, pod.attempt), set()).add(pod.rank)

    def _exit(self, pod, code, stopped=""):
        note = f"trainjob/1 ended={now()} stopped={stopped} result=1\n7"
        self._change(pod, finished=True, past_gate=False, exit=Exit("trainer", code, "", note, int(now())))

    def _collect_garbage(self):
        uids = {job["metadata"]["uid"] for job in self.jobs()}
        for key, stored in list(self.objects.items()):
            if stored.get("owner", None) not in {*uids, None}:
                del self.objects[key]
        for pod in list(self.pods.values()):
            if self.owner_of_pod[pod.uid] not in uids:
                self._delete(pod)

    def _disturb(self):
        for job in self.jobs():
            if job["spec"].get("suspend") and self.random.random() < 0.2:
                self.store(job, {"spec": {"suspend": False}})
        if not self.pods or not self.jobs() or self.random.random() > self.trouble:
            return
        pod, job = self.random.choice(list(self.pods.values())), self.random.choice(self.jobs())
        fault = self.random.choice(["crash", "evict", "evict", "delete", "delete", "suspend", "suspend", "remove"])
        if fault == "crash" and pod.past_gate and pod.deleted_at is None:
            self._exit(pod, 1)
        elif fault in ("evict", "delete"):
            self._delete(pod, disruption="EvictionByEvictionAPI" * (fault == "evict" and pod.live))
        elif fault == "suspend":
            self.store(job, {"spec": {"suspend": True}})
        elif fault == "remove":
            del self.objects["Job", job["metadata"]["name"]]


class Crash(BaseException):
    """The watching process died."""


class SimulatedBackend:
    """Any call may fail or kill the caller, before or after it takes effect."""

    namespace, site, trouble = "simulated", Site(), ""
    now = staticmethod(now)

    def __init__(self, world):
        self.world, self.job = world, None

    async def _hazard(self):
        await asyncio.sleep(self.world.random.choice([0.01, 0.01, 0.01, 0.7]))
        luck = self.world.random.random()
        if luck < self.world.trouble / 8:
            raise Crash
        if luck < self.world.trouble / 4:
            raise Problem(Kind.UNREACHABLE, "No answer.")

    async def find(self, labels, *, with_pods=True):
        await self._hazard()
        return self.world.snapshot()

    async def surroundings(self):
        return self.world.snapshot().surroundings

    async def create(self, objects):
        owner = None
        for manifest in objects:
            await self._hazard()
            stored = self.world.objects.get((manifest["kind"], manifest["metadata"]["name"]))
            if not stored and manifest["kind"] == "Secret" and "data" not in manifest:
                raise Problem(Kind.LOST, "its Secret was deleted.")
            identity = {"metadata": {"uid": next(self.world.uids), "creationTimestamp": stamp()}}
            stored = self.world.store(stored or patched(manifest, identity), {"owner": owner})
            owner = owner or stored["metadata"]["uid"]
        await self._hazard()

    async def objects(self, leader):
        await self._hazard()
        keys = [("Job", leader.name), *((kind, name) for _, kind, name in leader.record.objects)]
        if not all(key in self.world.objects for key in keys):
            return None
        hidden = {"owner": None}
        return [patched(self.world.objects[key], hidden | ({"data": None} if "Secret" in key else {})) for key in keys]

    async def secret_data(self, leader):
        await self._hazard()
        return self.world.objects.get(("Secret", leader.job), {}).get("data", {})

    async def patch(self, job, patch, *, if_unchanged=False):
        await self._hazard()
        stored = self.world.objects.get(("Job", job.name))
        if not stored or (if_unchanged and stored["metadata"]["resourceVersion"] != job.version):
            return False
        self.world.store(stored, patch)
        await self._hazard()
        return True

    async def delete(self, job, *, if_unchanged=False):
        await self._hazard()
        self.world.objects.pop(("Job", job.name), None)
        await self._hazard()
        return True

    async def mark_resumed(self, *_):
        await self._hazard()

    introduce = mark_resumed

    async def log(self, *_, **__):
        raise LogUnavailableError("no logs here")
        yield

    @contextlib.asynccontextmanager
    async def watch(self, job):
        self.job, self.known_gone = job, set(self.world.departed)
        yield self

    async def snapshot(self, *, surroundings=False):
        return self._mine(self.world.random.choice(self.world.history or [Snapshot()]))

    async def fresh_snapshot(self):
        return self._mine(await self.find({}))

    async def changed(self, timeout):
        await asyncio.sleep(0.5)

    def wake(self):
        pass

    def _mine(self, snapshot):
        seen = {uid: pod for uid, pod in self.world.departed.items() if uid not in self.known_gone}
        pods = (seen | {pod.uid: pod for pod in snapshot.pods}).values()
        jobs = [job for job in snapshot.jobs if job.job == self.job]
        return Snapshot(jobs, [pod for pod in pods if pod.job == self.job], snapshot.surroundings)

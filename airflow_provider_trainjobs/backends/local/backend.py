"""The backend's interface over the folders of store.py."""

import asyncio
import glob
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.backends.base import Backend, Cluster, Feed, LogUnavailableError, Manifest
from airflow_provider_trainjobs.backends.local import store
from airflow_provider_trainjobs.backends.local.node import timestamp
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import JobView, Line, PodView, Snapshot, Surroundings

_POLL_SECONDS = 0.05
_TAIL_BYTES = 4 << 20


@asynccontextmanager
async def connect(_cluster: Cluster, namespace: str | None, _shared: bool) -> AsyncIterator[LocalBackend]:
    yield LocalBackend(namespace or "default")


def _free_port(_conventional: int) -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class LocalBackend(Backend):
    site = Site(local=True, port=_free_port)

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self._root = store.root_folder()
        self._folder = self._root / namespace

    def now(self) -> float:
        return time.time()

    async def find(self, labels: Mapping[str, str], *, with_pods: bool = True) -> Snapshot:
        jobs: list[JobView | None] = []
        pods: list[PodView] = []
        # Unlike pathlib's, this glob is not upset by a folder that goes meanwhile.
        for name in glob.glob(f"{labels.get(identity.JOB_LABEL, '*')}-a*", root_dir=self._folder):
            folder = self._folder / name
            supervised = store.is_supervised(folder)  # before the status, which a supervisor writes before it exits
            objects, status = store.read(folder / store.OBJECTS), store.read(folder / store.STATUS) or {}
            if not objects or not labels.items() <= objects[0]["metadata"]["labels"].items():
                continue
            seen = filter(
                None, (views.pod_view(msgspec.convert(pod, views.Resource)) for pod in status.get("pods", ()))
            )
            pods += [pod if supervised or pod.finished else replace(pod, gone=True) for pod in seen]
            failure = status.get("failure") or ("" if supervised or status else "SupervisorFailed")
            conditions = [{"type": "Failed", "status": "True", "reason": failure}] if failure else []
            if not (folder / store.DELETED).exists():
                stored = [{**job, "status": {"conditions": conditions}} for job in objects if job["kind"] == "Job"]
                jobs += [views.job_view(msgspec.convert(job, views.Resource)) for job in stored]
            elif not supervised:
                store.remove_if_over(folder)
        return Snapshot(list(filter(None, jobs)), pods, Surroundings(Line()))

    async def surroundings(self) -> Surroundings:
        return Surroundings(Line())

    @asynccontextmanager
    async def watch(self, job: str) -> AsyncIterator[Feed]:
        yield _PollingFeed(self, job)

    async def create(self, objects: Sequence[Manifest], *, replacing: JobView | None = None) -> None:
        name = objects[0]["metadata"]["name"]
        _refuse_cluster_secrets(objects)
        with store.locked(self._root):
            if (self._folder / name).exists() or (replacing and not self._exists(replacing)):
                return
            stamps = {"creationTimestamp": timestamp(), "resourceVersion": "1"}
            # There is no queue here to resume a suspended Job.
            changes = {"spec": {"suspend": None}}
            stored = [patched(each, {"metadata": {"uid": str(uuid.uuid4()), **stamps}, **changes}) for each in objects]
            draft = self._folder / f".{uuid.uuid4()}"
            draft.mkdir(parents=True)
            store.write_objects(draft, stored)
            store.name_supervisor(draft, psutil.Process())
            folder = draft.rename(self._folder / name)
            self._start_supervisor(folder, objects[0])

    def _start_supervisor(self, folder: Path, leader: Manifest) -> None:
        description = msgspec.json.decode(leader["metadata"]["annotations"][record.RECORD], type=record.Record)
        with (folder / "supervisor.log").open("wb") as log:
            process = psutil.Popen(
                [sys.executable, "-m", f"{__package__}.supervisor", str(folder), *map(str, description.deciding_ranks)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        store.name_supervisor(folder, process)

    async def objects(self, leader: JobView) -> list[Manifest] | None:
        return store.read_objects(self._folder / leader.name)

    async def secret_data(self, leader: JobView) -> Mapping[str, str]:
        return next((each["data"] for each in await self.objects(leader) or () if each["kind"] == "Secret"), {})

    async def request_stacks(self, pods: Sequence[PodView], request: int) -> None:
        for pod in pods:
            with suppress(FileNotFoundError):
                (self._attempt_folder(pod) / pod.name / "peers" / "stacks").write_text(str(request))

    async def _patch(self, job: JobView, patch: Manifest, if_unchanged: bool = False) -> bool:
        path = self._attempt_folder(job) / store.OBJECTS
        with store.locked(self._root):
            objects = store.read(path) or []
            for position, stored in enumerate(objects):
                version = stored["metadata"]["resourceVersion"]
                if stored["metadata"]["uid"] == job.uid and (version == job.version or not if_unchanged):
                    bump = {"metadata": {"resourceVersion": str(int(version) + 1)}}
                    objects[position] = patched(patched(stored, patch), bump)
                    store.write(path, objects)
                    return True
        return False

    async def delete(self, job: JobView, *, if_unchanged: bool = False) -> bool:
        folder = self._attempt_folder(job)
        with suppress(FileNotFoundError):
            (folder / store.DELETED).touch()
        store.remove_if_over(folder)
        return True

    async def log(
        self, pod: PodView, container: str, *, since: str = "", tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[bytes]:
        folder = self._attempt_folder(pod) / pod.name
        try:
            file = (folder / "log").open("rb")
        except FileNotFoundError:
            raise LogUnavailableError("the node's log has been removed") from None
        with file:
            if tail is not None:
                file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
                yield b"".join(file.readlines()[-tail:])
            while (chunk := file.read(1 << 16)) or follow:
                if chunk:
                    yield chunk
                else:
                    await asyncio.sleep(_POLL_SECONDS)

    def _exists(self, job: JobView) -> bool:
        folder = self._attempt_folder(job)
        return folder.exists() and not (folder / store.DELETED).exists()

    def _attempt_folder(self, view: JobView | PodView) -> Path:
        return self._folder / identity.attempt_name(view.job, view.attempt)


class _PollingFeed:
    trouble = ""

    def __init__(self, backend: LocalBackend, job: str) -> None:
        self._backend, self._job = backend, job

    async def snapshot(self, *, surroundings: bool = False) -> Snapshot:
        return await self.fresh_snapshot()

    async def fresh_snapshot(self) -> Snapshot:
        return await self._backend.find({identity.JOB_LABEL: self._job})

    async def changed(self, timeout: float | None) -> None:
        await asyncio.sleep(_POLL_SECONDS)

    def wake(self) -> None:
        """The next poll is soon enough."""


def _refuse_cluster_secrets(objects: Sequence[Manifest]) -> None:
    own = objects[0]["metadata"]["labels"][identity.JOB_LABEL]
    for job in (each for each in objects if each["kind"] == "Job"):
        for entry in job["spec"]["template"]["spec"]["containers"][0]["env"]:
            if entry.get("valueFrom", {}).get("secretKeyRef", {}).get("name", own) != own:
                raise invalid(f"secret_env.{entry['name']}: the local backend has no Kubernetes Secrets to refer to")

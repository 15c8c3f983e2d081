"""Stands in for what surrounds the operator, the trigger and the sensors: Airflow's API, a backend and the wait."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec
from airflow.sdk.exceptions import AirflowNotFoundException, ErrorType
from airflow.sdk.execution_time import comms, task_runner

from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import Line, Snapshot, Surroundings
from airflow_provider_trainjobs.model.target import JobReference
from tests.harness import snapshots

_PACKAGE = "airflow_provider_trainjobs"
SUCCESS = Outcome(result_json='{"loss": 0.5}')
FAILURE = Outcome(diagnosis=snapshots.CRASH)


def reference(name="job"):
    return JobReference(name=name, namespace="ns", backend="kubernetes", kubernetes_conn_id="gpus").as_dict()


def event(job, outcome, goal="finished"):
    return {"job": job, "goal": goal, "outcome": msgspec.json.encode(outcome).decode()}


class StoredJobs:
    """The part of a backend that submitting and removing use. No pod ever runs."""

    namespace, site = "ns", Site()

    def __init__(self):
        self.jobs, self.created, self.deleted = {}, [], []
        self.troubles = []  # Each is raised by one read.

    def add(self, name="job", **arguments):
        self._store(snapshots.job_manifest(name, **arguments))
        return reference(name)

    def _store(self, manifest):
        view = snapshots.view_of(manifest)
        self.jobs[view.job] = (manifest["metadata"]["labels"], view)
        return view

    def now(self):
        return time.time()

    async def find(self, labels, *, with_pods=True):
        if self.troubles:
            raise self.troubles.pop(0)
        if name := labels.get(identity.JOB_LABEL):
            return Snapshot([self.jobs[name][1]] if name in self.jobs else [])
        return Snapshot([view for own, view in self.jobs.values() if labels.items() <= own.items()])

    async def egress_selectors(self):
        return []

    async def surroundings(self):
        return Surroundings(Line())

    async def create(self, objects):
        self.created.append(self._store(objects[0]))

    async def objects(self, leader):
        return [{"kind": "Job"}]

    async def delete(self, job, *, if_unchanged=False):
        del self.jobs[job.job]
        self.deleted.append(job.job)
        return True


class TaskStateStore(dict):
    def set(self, key, value, retention=None):
        self[key] = json.loads(json.dumps(value))


class MockedRuntime:
    def __init__(self, mocker):
        self._mocker = mocker
        self.backend, self.store = StoredJobs(), TaskStateStore()
        self.states = {"train": "running"}  # These are by task id, with the map index of a mapped task.
        self.failing_state_look_ups = self.failing_connection_look_ups = 0
        self.seconds_slept = 0
        self._sleep = asyncio.sleep
        mocker.patch("asyncio.sleep", self._skip_sleep)
        mocker.patch.dict("os.environ", AIRFLOW__TRAINJOBS__INSTALLATION_ID=snapshots.OWNER.installation)
        mocker.patch("airflow.sdk.bases.xcom.BaseXCom.set")
        self.state_look_up = mocker.patch.object(
            task_runner.RuntimeTaskInstance, "get_task_states", side_effect=self._task_states
        )
        self.connection_look_up = mocker.patch("airflow.sdk.BaseHook.get_connection", side_effect=self._connection)
        self.supervisor = mocker.patch.object(task_runner, "SUPERVISOR_COMMS", create=True)
        self.supervisor.send.return_value = comms.ErrorResponse(error=ErrorType.API_SERVER_ERROR)
        self.connect = mocker.patch(f"{_PACKAGE}.backends.connect", side_effect=self._connect)
        self.follow = mocker.AsyncMock(return_value=SUCCESS)
        mocker.patch(f"{_PACKAGE}.runtime.connection.follow", self.follow)
        mocker.patch(f"{_PACKAGE}.runtime.sensor_run.follow", self.follow)
        mocker.patch(f"{_PACKAGE}.runtime.task_run.await_end")

    def context(self, task, try_number=1, max_tries=None, clears_of_run=0):
        ti = SimpleNamespace(
            **vars(task_instance()),
            task=task,
            try_number=try_number,
            max_tries=task.retries if max_tries is None else max_tries,
            xcom_push=self._mocker.Mock(),
            xcom_pull=self._mocker.Mock(return_value=None),
            get_first_reschedule_date=lambda context: None,
        )
        return {"ti": ti, "task_state_store": self.store, "dag_run": SimpleNamespace(clear_number=clears_of_run)}

    def send_sigterm_during_the_wait(self, task, state):
        """The task then has this state in Airflow."""

        async def wait(*args, **kwargs):
            self.states["train"] = state
            task.on_kill()
            await asyncio.wait_for(asyncio.Event().wait(), 5)

        self.follow.side_effect = wait

    async def _skip_sleep(self, seconds):
        self.seconds_slept += seconds
        assert self.seconds_slept < 3600, "The code under test never stops waiting."
        await self._sleep(0)

    def _task_states(self, dag_id, run_ids, task_ids=None, map_index=None):
        if self.failing_state_look_ups:
            self.failing_state_look_ups -= 1
            raise ConnectionError("Airflow's API is down.")
        return {run_id: dict(self.states) for run_id in run_ids}

    def _connection(self, conn_id):
        if self.failing_connection_look_ups:
            self.failing_connection_look_ups -= 1
            raise AirflowNotFoundException(conn_id)  # Airflow reports an outage of its API in this way too.
        return SimpleNamespace(extra_dejson={"namespace": "ns"})

    @asynccontextmanager
    async def _connect(self, kind, cluster, namespace, *, shared=False):
        yield self.backend


def task_instance(map_index=-1):
    return SimpleNamespace(dag_id="dag", run_id="run", task_id="train", map_index=map_index)

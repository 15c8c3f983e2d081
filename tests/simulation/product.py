"""The only calls to the package's lifecycle. Each step does what the operator, the trigger or a sensor does."""

import asyncio
import copy
from contextlib import suppress
from dataclasses import dataclass, field

from airflow_provider_trainjobs import backends
from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import delete, remove
from airflow_provider_trainjobs.lifecycle.submit import submit
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.render.manifests import Submission
from airflow_provider_trainjobs.render.validate import plan_job

_NEVER_RETRIED = (Kind.INVALID, Kind.FORBIDDEN)
_OUT_OF_REACH = (Kind.UNREACHABLE, Kind.UNAUTHORIZED)


@dataclass
class Task:
    """What Airflow keeps about a task from one process to the next."""

    arguments: dict = field(default_factory=dict)
    until: str = "finished"
    deferrable: bool = False
    try_number: int = 0
    generation: int = 0
    history: object = None
    finished: tuple | None = None

    def clear(self):
        self.generation += 1
        self.history = self.finished = None

    @property
    def owner(self):
        return identity.Owner("airflow", "dag", "task", "run", generation=self.generation)


@dataclass
class End:
    state: str  # green, red, retry or deferred
    job: str | None
    reason: str = ""
    result: str | None = None
    result_unread: bool = False


class Process:
    """One of Airflow's processes, which is also where the lifecycle reports to."""

    def __init__(self, name, task, say, is_alive):
        self._name, self.task, self.say, self.is_alive = name, task, say, is_alive

    def connect(self, *, shared=False):
        return backends.connect("kubernetes", Cluster(context=self._name), None, shared=shared)

    async def load(self):
        return copy.deepcopy(self.task.history)

    async def save(self, history):
        if self.is_alive():
            self.task.history = copy.deepcopy(history)

    async def catch_up(self):
        pass

    async def secret(self, source):
        return None


async def start(process):
    task, job = process.task, None
    if task.finished:
        return await resume(process, *task.finished)
    async with process.connect() as backend:
        try:
            spec, plan = plan_job(task.arguments, backend.site)
            detached = task.until != "finished"
            submission = Submission(spec, plan, task.owner, task.try_number, detached, secret_values={"TOKEN": "hush"})
            job = await submit(backend, submission, process.say)
            if task.deferrable:
                return End("deferred", job)
            outcome = await follow(backend, job, Goal(task.until), process, in_charge=True)
        except Problem as problem:
            if problem.kind not in _OUT_OF_REACH:
                with suppress(Problem):
                    await remove(backend, task.owner.labels, up_to_try=task.try_number)
            return _end(job, Outcome(diagnosis=problem.diagnosis, undecided=True))
        return await _wind_up(process, backend, job, outcome)


async def run_trigger(process, job):
    return await _follow(process, job, in_charge=True)


async def resume(process, job, event):
    async with process.connect() as backend:
        return await _wind_up(process, backend, job, event)


async def run_sensor(process, job):
    return _end(job, await _follow(process, job, in_charge=False))


async def tear_down(process, job):
    async with process.connect() as backend:
        try:
            await delete(backend, job, process.say, wait=True)
        except Problem as problem:
            return None if problem.kind in _OUT_OF_REACH else End("red", job, str(problem))
    return End("green", job)


async def _follow(process, job, *, in_charge):
    while True:
        try:
            async with process.connect(shared=process.task.deferrable) as backend:
                return await follow(backend, job, Goal(process.task.until), process, in_charge=in_charge)
        except Problem as problem:
            if problem.kind not in _OUT_OF_REACH:
                return Outcome(diagnosis=problem.diagnosis, undecided=True)
        await asyncio.sleep(5)


async def _wind_up(process, backend, job, outcome):
    task, end = process.task, _end(job, outcome)
    if end.state == "retry" or (end.state == "green" and task.until != "finished"):
        return end
    if end.state == "green":
        task.finished = (job, outcome)
    with suppress(Problem):
        await remove(backend, {identity.JOB_LABEL: job}, up_to_try=task.try_number)
        if outcome.diagnosis and outcome.diagnosis.kind is Kind.LOST:
            await backend.delete_orphans(job)
    return end


def _end(job, outcome):
    if not (diagnosis := outcome.diagnosis):
        return End("green", job, result=outcome.result_json, result_unread=outcome.result_unread)
    retried = outcome.undecided and diagnosis.kind not in _NEVER_RETRIED
    return End("retry" if retried else "red", job, f"{diagnosis.kind}: {diagnosis.summary}")

"""The only calls to the package's lifecycle. Each step does what the operator, the trigger or a sensor does."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field

from airflow_provider_trainjobs import backends
from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.judge.cleanup import Situation, TaskState
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import delete, release
from airflow_provider_trainjobs.lifecycle.submit import submit
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import ExplainedError, Kind, Problem, Trouble
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.record import Claim
from airflow_provider_trainjobs.render.manifests import Submission
from airflow_provider_trainjobs.render.validate import plan_job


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
    task = process.task
    if task.finished:
        return await resume(process, *task.finished)

    async def prepare():
        spec, plan = plan_job(task.arguments, Site())
        detached = task.until != "finished"
        return Submission(spec, plan, task.owner, task.try_number, detached, secret_values={"TOKEN": "hush"})

    try:
        async with process.connect() as backend:
            job = await submit(backend, task.owner, task.try_number, prepare, process.say)
    except ExplainedError as error:
        decided = isinstance(error, Problem)
        await _release(process, task.owner.labels, decided)
        return End("red" if decided else "retry", None, str(error))
    if task.deferrable:
        return End("deferred", job)
    return await resume(process, job, await run_trigger(process, job))


async def run_trigger(process, job):
    return await _follow(process, job, Claim(process.task.try_number))


async def resume(process, job, outcome):
    task, end = process.task, _end(job, outcome)
    if end.state == "green" and task.until != "finished":
        return end
    if end.state == "green":
        task.finished = (job, outcome)
    await _release(process, {identity.JOB_LABEL: job}, decided=True)
    if outcome.diagnosis and outcome.diagnosis.kind is Kind.LOST:
        with suppress(Trouble):
            async with process.connect() as backend:
                await backend.delete_orphans(job)
    return end


async def run_sensor(process, job):
    return _end(job, await _follow(process, job, None))


async def tear_down(process, job):
    with suppress(Trouble):
        async with process.connect() as backend:
            await delete(backend, job, process.say, wait=True)
            return End("green", job)
    return None


async def _follow(process, job, claim):
    async with process.connect(shared=process.task.deferrable) as backend:
        return await follow(backend, job, Goal(process.task.until), process, claim=claim)


async def _release(process, labels, decided):
    situation = Situation(TaskState.ENDING, decided, retries_left=True, try_number=process.task.try_number)
    with suppress(Trouble):
        async with process.connect() as backend:
            await release(backend, labels, situation)


def _end(job, outcome):
    if not (diagnosis := outcome.diagnosis):
        return End("green", job, result=outcome.result_json, result_unread=outcome.result_unread)
    return End("red", job, f"{diagnosis.kind}: {diagnosis.summary}")

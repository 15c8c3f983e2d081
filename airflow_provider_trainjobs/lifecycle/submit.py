"""Creates a task's job, or finds the one that an earlier try left."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

import msgspec

from airflow_provider_trainjobs.backends.base import Backend, Manifest
from airflow_provider_trainjobs.judge import queueing
from airflow_provider_trainjobs.judge.cleanup import Situation, TaskState
from airflow_provider_trainjobs.lifecycle.remove import await_end, delete, release
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, Trouble
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.snapshot import Attempt, Surroundings
from airflow_provider_trainjobs.render.job_patches import hold_patch, with_jobs_patched
from airflow_provider_trainjobs.render.manifests import Submission, render

Prepare = Callable[[], Awaitable[Submission]]


async def submit(backend: Backend, owner: Owner, try_number: int, prepare: Prepare, say: Callable[[str], None]) -> str:
    """Returns the job's name. Afterwards it is the task's only job with live pods.

    `prepare` is called only if there is something to create, so a running job is not lost to a changed argument.
    """
    name = owner.job_name(try_number)
    earlier, around = await asyncio.gather(backend.find(owner.labels), backend.surroundings())
    if earlier.unreadable:
        raise earlier.unreadable
    adopted = None
    for other, snapshot in earlier.by_job().items():
        attempt = snapshot.latest_attempt()
        if attempt and attempt.record.owner == owner and not attempt.leader.kept and not adopted:
            adopted = attempt
            continue
        if attempt and attempt.leader.try_number > try_number:
            raise Problem(Kind.NAME_TAKEN, f"A later try of this task runs job {other}, which was left untouched.")
        if other == name or not attempt:  # A reschedule keeps the try's number, and so the name of a kept job.
            await delete(backend, other, say, wait=other == name)
        else:
            await release(backend, {identity.JOB_LABEL: other}, Situation(TaskState.ENDED, try_number=try_number))
        if any(pod.live for pod in snapshot.pods):
            say(f"Waiting for the pods of {other}, from an earlier try, to end.")
            await await_end(backend, other, say)
    if adopted:
        say(f"Taking over training job {backend.namespace}/{adopted.leader.job} from try {adopted.leader.try_number}.")
        if await _complete(backend, adopted, prepare):
            return adopted.leader.job
        say("It never started, and cannot be completed from what the task has now, so a new job takes its place.")
        await delete(backend, adopted.leader.job, say, wait=True)
    objects = await _rendered(backend, prepare, name)
    await _create(backend, _held_if_crowded(objects, name, around, backend.now()))
    say(f"Submitted training job {backend.namespace}/{name}.")
    return name


async def _rendered(backend: Backend, prepare: Prepare, name: str) -> list[Manifest]:
    submission = await prepare()
    if submission.spec.network_policy:
        submission = replace(submission, egress_selectors=await backend.egress_selectors())
    return render(submission, name, backend.namespace, backend.now())


async def _complete(backend: Backend, attempt: Attempt, prepare: Prepare) -> bool:
    """The earlier try may have been killed between two creates. False if the task now asks for other objects."""
    leader = attempt.leader
    has_run = leader.attempt > 1 or leader.ending or leader.seen.past_gate or any(p.at_gate_since for p in attempt.pods)
    if has_run or await backend.objects(leader):
        return True
    first, *owned = await _rendered(backend, prepare, leader.job)
    planned = {(kind, name) for _, kind, name in attempt.record.objects}
    if planned != {(each["kind"], each["metadata"]["name"]) for each in owned}:
        return False
    hold = hold_patch(leader.held_until) if leader.held_until else {}
    await _create(backend, [first, *with_jobs_patched(owned, hold)])
    return True


async def _create(backend: Backend, objects: list[Manifest]) -> None:
    """A refusal is a verdict only here, where no pod has run."""
    try:
        await backend.create(objects)
    except Trouble as trouble:
        found = trouble.diagnosis
        if trouble.kind is Kind.REFUSED:
            raise Problem(Kind.INVALID, "The cluster refused the job:", details=found.details) from None
        if trouble.kind is Kind.FORBIDDEN:
            raise Problem(Kind.FORBIDDEN, found.summary, details=found.details, remedy=found.remedy) from None
        raise


def _held_if_crowded(objects: list[Manifest], name: str, around: Surroundings, now: float) -> list[Manifest]:
    leader = objects[0]
    described = msgspec.json.decode(leader["metadata"]["annotations"][record.RECORD], type=record.Record)
    if refusal := queueing.never_fits(described.needs, around.quotas):
        raise Problem(Kind.INVALID, refusal.summary, remedy=refusal.remedy)
    crowded = queueing.shortage(described.needs, around.quotas) or around.line.ahead_of(now, name, described.shape)
    if not crowded or described.gang_scheduled or leader["spec"].get("suspend"):
        return objects
    return with_jobs_patched(objects, hold_patch(now))

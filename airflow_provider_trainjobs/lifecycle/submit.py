"""Creates a task's job, or takes over the one that an earlier try left."""

import asyncio
from collections.abc import Callable

import msgspec

from airflow_provider_trainjobs.backends.base import Backend, Manifest
from airflow_provider_trainjobs.judge import room
from airflow_provider_trainjobs.lifecycle.remove import await_end, delete, remove
from airflow_provider_trainjobs.lifecycle.turns import hold_patch
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.merging import patched, stacked
from airflow_provider_trainjobs.model.snapshot import Attempt, Surroundings
from airflow_provider_trainjobs.render.manifests import Submission, render


async def submit(backend: Backend, submission: Submission, say: Callable[[str], None]) -> str:
    """Returns the job's name. Afterwards it is the task's only job with live pods."""
    owner = submission.owner
    name = owner.job_name(submission.try_number)
    objects = render(submission, name, backend.namespace, backend.now())
    earlier, around = await asyncio.gather(backend.find(owner.labels), backend.surroundings())
    adopted = None
    for other, snapshot in earlier.by_job().items():
        attempt = snapshot.latest_attempt()
        kept = bool(attempt and attempt.leader.kept)
        if attempt and attempt.record.owner == owner and not kept and not adopted:
            adopted = attempt
            continue
        if kept and other == name:  # a reschedule keeps the try's number, and so the name
            await delete(backend, name, say, wait=True)
        if not kept and not await remove(backend, {identity.JOB_LABEL: other}, up_to_try=submission.try_number):
            raise Problem(Kind.NAME_TAKEN, f"A later try of this task runs job {other}, which was left untouched.")
        if any(pod.live for pod in snapshot.pods):
            say(f"Waiting for the pods of {other}, from an earlier try, to end.")
            await await_end(backend, other, say)
    if adopted:
        say(f"Taking over training job {backend.namespace}/{adopted.leader.job} from try {adopted.leader.try_number}.")
        await _adopt(backend, submission, adopted)
        return adopted.leader.job
    await backend.create(_held_if_crowded(objects, name, around, backend.now()))
    say(f"Submitted training job {backend.namespace}/{name}.")
    return name


async def _adopt(backend: Backend, submission: Submission, attempt: Attempt) -> None:
    leader = attempt.leader
    # The stamp keeps the earlier try's on_kill from deleting what is now this try's work.
    stamp: Manifest = {"metadata": {"annotations": {record.TRY_NUMBER: str(submission.try_number)}}}
    for job in attempt.jobs:
        deadline = {} if leader.ending else record.deadline_patch(submission.deadline, job.started_at or backend.now())
        await backend.patch(job, stacked(stamp, deadline))
    has_run = any(pod.at_gate_since for pod in attempt.pods)
    if leader.attempt == 1 and not leader.ending and not (has_run and await backend.objects(leader)):
        # The earlier try may have been killed between two creates.
        first, *owned = render(submission, leader.job, backend.namespace, backend.now())
        planned = {(kind, name) for _, kind, name in attempt.record.objects}
        missing = [each for each in owned if (each["kind"], each["metadata"]["name"]) in planned]
        hold = hold_patch(leader.held_until) if leader.held_until else {}
        await backend.create([first, *(patched(each, hold) if each["kind"] == "Job" else each for each in missing)])


def _held_if_crowded(objects: list[Manifest], name: str, around: Surroundings, now: float) -> list[Manifest]:
    leader = objects[0]
    described = msgspec.json.decode(leader["metadata"]["annotations"][record.RECORD], type=record.Record)
    if refusal := room.never_fits(described.needs, around.quotas):
        raise Problem(refusal.kind, refusal.summary, remedy=refusal.remedy)
    crowded = room.shortage(described.needs, around.quotas) or around.line.ahead_of(now, name, described.shape)
    if not crowded or described.gang_scheduled or leader["spec"].get("suspend"):
        return objects
    return [patched(each, hold_patch(now)) if each["kind"] == "Job" else each for each in objects]

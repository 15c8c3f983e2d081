"""Removes what was left behind when none of the task's own code could run."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import Fate, Situation, TaskState
from airflow_provider_trainjobs.lifecycle.remove import delete, release
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.record import Record
from airflow_provider_trainjobs.model.snapshot import Snapshot

StateOf = Callable[[Record], Awaitable[TaskState]]

_STATE_WORDS = {TaskState.UNKNOWN: "is in an unknown state", TaskState.CONTINUING: "is unfinished"}
_KEPT = "it is kept for debugging, and expires by itself"


class Finding(Struct, frozen=True):
    job: str
    removed: bool  # or would be, in a dry run
    reason: str


async def sweep(backend: Backend, installation: str, state_of: StateOf, *, dry_run: bool = False) -> list[Finding]:
    # The jobs are read before the states, so a job that a new try submits meanwhile is not among them.
    jobs = (await backend.find(_labels(installation), with_pods=False)).by_job()
    attempts = {name: attempt for name, job in jobs.items() if (attempt := job.latest_attempt()) and not job.unreadable}

    async def visit(name: str, job: Snapshot) -> Finding:
        state = await state_of(attempts[name].record)
        leader, owner = attempts[name].leader, "its DAG run" if attempts[name].record.detached else "its task"
        situation = Situation(state, try_number=leader.try_number)
        fate = cleanup.decide(situation, job, can_expire=not backend.site.local)
        if fate is not Fate.LEAVE and not dry_run:
            fate = (await release(backend, {identity.JOB_LABEL: name}, situation)).get(name, Fate.REMOVE)
        if fate is Fate.KEEP or leader.kept:
            return Finding(name, False, _KEPT)
        if state in _STATE_WORDS:
            return Finding(name, False, f"{owner} {_STATE_WORDS[state]}")
        return Finding(name, fate is Fate.REMOVE, f"{owner} has ended" if fate is Fate.REMOVE else "a new try has it")

    findings = await together(visit(name, jobs[name]) for name in attempts)
    unreadable = [(job.job, job.unreadable) for each in jobs.values() for job in each.jobs if job.unreadable]
    return findings + [Finding(name, False, f"its record {why}") for name, why in dict(unreadable).items()]


async def sweep_orphans(backend: Backend, installation: str, *, dry_run: bool) -> list[Finding]:
    findings = []
    for job in sorted(await backend.orphans(_labels(installation))):
        found = await backend.find({identity.JOB_LABEL: job}, with_pods=False)
        if not (found.leaders or found.unreadable):
            if not dry_run:
                await delete(backend, job, lambda _: None, wait=False)
            findings.append(Finding(job, True, "its Job was deleted without what it owned"))
    return findings


def _labels(installation: str) -> dict[str, str]:
    return {identity.INSTALLATION_LABEL: identity.digest(installation)}

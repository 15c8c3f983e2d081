"""Removes what was left behind when no hook could run."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.concurrency import together
from airflow_provider_trainjobs.lifecycle.remove import remove
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.record import Record
from airflow_provider_trainjobs.model.snapshot import JobView


class Finding(Struct, frozen=True):
    job: str
    removed: bool  # or would be, in a dry run
    reason: str


async def sweep(
    backend: Backend, installation: str, has_ended: Callable[[Record], Awaitable[bool | None]], *, dry_run: bool
) -> list[Finding]:
    """`has_ended` says whether what owns a job is over, or None if that cannot be learnt."""
    labels = {identity.INSTALLATION_LABEL: identity.digest(installation)}
    snapshot = await backend.find(labels, with_pods=False)

    async def visit(leader: JobView, record: Record) -> Finding:
        if leader.kept:
            return Finding(leader.job, False, "it is kept for debugging, and expires by itself")
        owner = f"its {'DAG run' if record.detached else 'task'}"
        ended = await has_ended(record)
        if not ended:
            return Finding(
                leader.job, False, f"{owner} {'is in an unknown state' if ended is None else 'is unfinished'}"
            )
        # A try that has begun since the question was asked has stamped the job as its own.
        removed = dry_run or await remove(backend, {identity.JOB_LABEL: leader.job}, up_to_try=leader.try_number)
        return Finding(leader.job, removed, f"{owner} has ended" if removed else "a new try has taken it over")

    latest = {leader.job: leader for leader in snapshot.leaders}
    findings = await together(visit(leader, leader.record) for leader in latest.values() if leader.record)
    for job in sorted(await backend.orphans(labels)):
        if not (await backend.find({identity.JOB_LABEL: job}, with_pods=False)).leaders:
            if not dry_run:
                await remove(backend, {identity.JOB_LABEL: job})
                await backend.delete_orphans(job)
            findings.append(Finding(job, True, "its Job was deleted without what it owned"))
    return findings

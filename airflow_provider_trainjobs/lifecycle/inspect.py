"""One look at jobs, for the hook and the command line."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from msgspec import Struct

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.judge.verdict import Verdict, judge
from airflow_provider_trainjobs.lifecycle.log_lines import MARKS_AT_THE_END, hider, lines_of
from airflow_provider_trainjobs.lifecycle.secret_values import LookUp, values_held
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView
from airflow_provider_trainjobs.model.spec import TRAINER

_POLL_SECONDS = 1


class NodeStatus(Struct, frozen=True):
    rank: int
    role: str
    pod: str
    host: str
    phase: str
    exit_code: int | None


class JobStatus(Struct, frozen=True):
    name: str
    namespace: str
    state: State
    detail: str
    attempt: int
    dag_id: str
    task_id: str
    run_id: str
    submitted_at: float
    size: int
    nodes: list[NodeStatus]


async def statuses(backend: Backend, labels: Mapping[str, str]) -> list[JobStatus]:
    found = []
    for name, snapshot in (await backend.find(labels)).by_job().items():
        if not (attempt := snapshot.latest_attempt()):
            continue
        verdict, record = judge(snapshot, backend.now()), attempt.record
        if verdict.diagnosis and verdict.diagnosis.kind is Kind.STARTUP_TIMEOUT and not attempt.leader.ending:
            verdict = judge(snapshot, backend.now(), queued_until=backend.now())  # only its watcher knows the clock
        diagnosis = verdict.diagnosis or (blame(attempt, {}, None)[0] if verdict.state is State.FAILED else None)
        roles = record.role_by_rank
        nodes = [
            NodeStatus(rank, roles[rank].name, pod.name, pod.host, _phase(pod), pod.exit.code if pod.exit else None)
            for rank, pod in attempt.members.items()
        ]
        found.append(
            JobStatus(
                name=name,
                namespace=backend.namespace,
                state=verdict.state,
                detail=" ".join((diagnosis.summary, *diagnosis.details)) if diagnosis else verdict.detail,
                attempt=attempt.leader.attempt,
                dag_id=record.owner.dag_id,
                task_id=record.owner.task_id,
                run_id=record.owner.run_id,
                submitted_at=record.submitted_at,
                size=record.nodes,
                nodes=nodes,
            )
        )
    return sorted(found, key=lambda status: status.submitted_at)


async def log_lines(
    backend: Backend, job: str, rank: int, *, tail: int | None = None, secrets: LookUp | None = None
) -> AsyncIterator[str]:
    """Without `secrets`, nothing is hidden."""
    attempt = (await backend.find({identity.JOB_LABEL: job})).latest_attempt()
    if not attempt or not (pod := attempt.members.get(rank)):
        lacking = f"Training job {job} has no pod for node {rank}" if attempt else f"There is no training job {job}"
        raise Problem(Kind.LOST, f"{lacking} in namespace {backend.namespace}.")
    if not pod.running_since:
        return
    hide = hider((await values_held(backend, attempt, secrets)).values() if secrets else ())
    try:
        lines = lines_of(backend.log(pod, TRAINER, tail=tail and tail + MARKS_AT_THE_END), hide)
        if tail:
            for _, text in [line async for line in lines][-tail:]:
                yield text
        else:
            async for _, text in lines:
                yield text
    except LogUnavailableError as error:
        raise Problem(Kind.UNREACHABLE, f"The log of pod {pod.name} cannot be read: {error}") from None


async def followed_lines(backend: Backend, job: str, rank: int, *, tail: int | None = None) -> AsyncIterator[str]:
    """A node's lines as they come, from one attempt's pod to the next, until the job ends. Nothing is hidden."""
    cursors: dict[str, str] = {}
    read_to_the_end: set[str] = set()
    while attempt := (snapshot := await backend.find({identity.JOB_LABEL: job})).latest_attempt():
        pod = attempt.members.get(rank)
        if pod and pod.running_since and pod.uid not in read_to_the_end:
            since = cursors.get(pod.uid, "")
            chunks = backend.log(pod, TRAINER, since=since, tail=None if cursors else tail, follow=pod.live)
            with suppress(LogUnavailableError):
                async for stamp, text in lines_of(chunks, str):
                    if stamp > since:  # a log resumes to the second
                        cursors[pod.uid] = stamp
                        yield text
                if not pod.live:
                    read_to_the_end.add(pod.uid)
        verdict = judge(snapshot, backend.now(), queued_until=backend.now())
        if _is_over(attempt, verdict) and not (pod and pod.live and pod.running_since):
            return
        await asyncio.sleep(_POLL_SECONDS)


def _is_over(attempt: Attempt, verdict: Verdict) -> bool:
    """A failure is final if the job is never restarted, or its task has decided against it."""
    if ending := attempt.leader.ending:
        return ending.restarts is None
    if verdict.state is not State.FAILED:
        return verdict.state is State.SUCCEEDED
    diagnosis = verdict.diagnosis or blame(attempt, {}, None)[0]
    return attempt.record.detached or diagnosis.kind not in (Kind.DISRUPTED, Kind.RESTART_EXIT, Kind.CROWDED_OUT)


def _phase(pod: PodView) -> str:
    if pod.exit or not pod.live:
        return "ended"
    return "training" if pod.past_gate else "at the gate" if pod.at_gate_since else "pulling" if pod.host else "queued"

"""One look at jobs, for the hook and the command line."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from msgspec import Struct

from airflow_provider_trainjobs.backends.base import Backend, LogUnavailableError
from airflow_provider_trainjobs.judge import stacks
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.judge.restarts import restarts_after
from airflow_provider_trainjobs.judge.verdict import Verdict, judge
from airflow_provider_trainjobs.lifecycle.logs.lines import last_lines, lines_of
from airflow_provider_trainjobs.lifecycle.masking import LookUp, mask_for
from airflow_provider_trainjobs.lifecycle.stacks import ask_for_stacks, ranks_in, running_pods
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, Trouble
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView, Snapshot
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


async def statuses(backend: Backend, labels: Mapping[str, str], secrets: LookUp | None = None) -> list[JobStatus]:
    """Without `secrets`, nothing is hidden."""
    found = []
    for name, snapshot in (await backend.find(labels)).by_job().items():
        if trouble := snapshot.unreadable:
            job = snapshot.jobs[-1]
            state = (State.UNREADABLE, trouble.line, job.attempt)
            found.append(JobStatus(name, backend.namespace, *state, "", "", "", job.created_at, 0, []))
        elif attempt := snapshot.latest_attempt():
            verdict = _verdict(snapshot, attempt, backend.now())
            diagnosis, record = verdict.diagnosis, attempt.record
            detail = " ".join((diagnosis.summary, *diagnosis.details)) if diagnosis else verdict.detail
            if verdict.state is State.TRAINING and attempt.leader.notice:
                detail += f", silent: {attempt.leader.notice}"
            if secrets and verdict.state not in (State.TRAINING, State.SUCCEEDED):  # It may quote the kubelet.
                detail = (await mask_for(backend, attempt, secrets)).text(detail)
            roles = record.role_by_rank
            nodes = [
                NodeStatus(rank, roles[rank].name, pod.name, pod.host, _phase(pod), pod.exit.code if pod.exit else None)
                for rank, pod in attempt.members.items()
            ]
            state = (verdict.state, detail, attempt.leader.attempt)
            task = (record.owner.dag_id, record.owner.task_id, record.owner.run_id)
            found.append(JobStatus(name, backend.namespace, *state, *task, record.submitted_at, record.nodes, nodes))
    return sorted(found, key=lambda status: status.submitted_at)


async def log_lines(
    backend: Backend, job: str, rank: int, *, tail: int | None = None, secrets: LookUp | None = None
) -> AsyncIterator[str]:
    """Without `secrets`, nothing is hidden."""
    snapshot = await backend.find({identity.JOB_LABEL: job})
    if snapshot.unreadable:
        raise snapshot.unreadable
    attempt = snapshot.latest_attempt()
    if not attempt or not (pod := attempt.members.get(rank)):
        lacking = f"Training job {job} has no pod for node {rank}" if attempt else f"There is no training job {job}"
        raise Problem(Kind.LOST, f"{lacking} in namespace {backend.namespace}.")
    if not pod.running_since:
        return
    hide = (await mask_for(backend, attempt, secrets)).text if secrets else str
    try:
        if tail:
            for text in await last_lines(lambda count: backend.log(pod, TRAINER, tail=count), tail, hide):
                yield text
        else:
            async for _, text in lines_of(backend.log(pod, TRAINER, tail=tail), hide):
                yield text
    except LogUnavailableError as error:
        raise Trouble(Kind.UNREACHABLE, f"The log of pod {pod.name} cannot be read: {error}") from None


async def stack_lines(backend: Backend, job: str) -> list[str]:
    """Where the ranks of a running job are. Nothing is hidden."""
    snapshot = await backend.find({identity.JOB_LABEL: job})
    if snapshot.unreadable:
        raise snapshot.unreadable
    if not (attempt := snapshot.latest_attempt()) or not running_pods(attempt):
        raise Problem(Kind.LOST, f"No node of training job {job} is running its command.")
    if not (ranks := ranks_in(await ask_for_stacks(backend, attempt, str), attempt)):
        raise Problem(
            Kind.INVALID,
            f"Training job {job} has no Python process that can show its stack.",
            remedy="stacks need `command` and watch_python, and a Python that reads the job's PYTHONPATH.",
        )
    groups = stacks.grouped(ranks)
    return [f"{stacks.summary(groups)}.", "", *stacks.listing(groups)]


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
        if _is_over(snapshot, attempt, backend.now()) and not (pod and pod.live and pod.running_since):
            return
        await asyncio.sleep(_POLL_SECONDS)


def _verdict(snapshot: Snapshot, attempt: Attempt, now: float) -> Verdict:
    """As far as the snapshot alone tells. Only a watcher knows how long the job has been queued."""
    verdict = judge(snapshot, now, queued_until=now)
    if verdict != Verdict(State.FAILED):
        return verdict
    return Verdict(State.FAILED, diagnosis=blame(attempt, {}, None, now).diagnosis)


def _is_over(snapshot: Snapshot, attempt: Attempt, now: float) -> bool:
    verdict = _verdict(snapshot, attempt, now)
    if verdict.state is State.FAILED and verdict.diagnosis and not attempt.leader.ending:
        return restarts_after(verdict.diagnosis, attempt, now) is None
    return verdict.state in (State.FAILED, State.SUCCEEDED)


def _phase(pod: PodView) -> str:
    if pod.exit or not pod.live:
        return "ended"
    return "training" if pod.past_gate else "at the gate" if pod.at_gate_since else "pulling" if pod.host else "queued"

"""Which node broke the attempt, and why. The loudest and the earliest to exit are often bystanders."""

import signal
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from airflow_provider_trainjobs.judge import last_words, startup
from airflow_provider_trainjobs.judge.endings import (
    completed_ranks,
    ended_at,
    is_interrupted,
    is_own_failure,
    ran_out_of_memory,
)
from airflow_provider_trainjobs.judge.last_words import LastWords
from airflow_provider_trainjobs.judge.notes import note_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView, Surroundings
from airflow_provider_trainjobs.model.spec import TRAINER

# Nodes report about once a second, so the first failure to be seen may not be the first that happened.
_SETTLE_SECONDS = 1.2
_SETTLE_SECONDS_WITHOUT_A_CULPRIT = 3.5
_LONG_ATTEMPT_SECONDS = 3600
_FIX_DISRUPTION = "raise max_restarts, or run on nodes that are not reclaimed."


def blame(attempt: Attempt, tails: Mapping[str, Sequence[str]], around: Surroundings | None) -> tuple[Diagnosis, float]:
    """The diagnosis so far, and for how long after the break better evidence may still come."""
    words = {pod.uid: last_words.read(tails.get(pod.uid, ())) for pod in attempt.pods}
    failed = sorted(filter(is_own_failure, attempt.pods), key=ended_at)
    replaced = attempt.record.min_nodes and not any(job.failure for job in attempt.jobs)
    interrupted = sorted(
        (pod for pod in attempt.pods if is_interrupted(pod) and not (replaced and pod.rank)),
        key=lambda pod: (not pod.disruption, pod.deleted_at or 0),
    )
    culprits = [pod for pod in failed if not words[pod.uid].bystander]
    patience = float(any(pod.live and not pod.exit for pod in attempt.pods))

    # After a failure the Job controller deletes the rest, so a deletion is the cause only if it came first.
    if interrupted and _came_first(interrupted[0], failed, culprits):
        return _disruption(interrupted[0]), 0
    if starved := sorted(filter(ran_out_of_memory, attempt.pods), key=ended_at):
        return _failure(starved[0], attempt, words, around), 0
    if culprits:
        helpers = any(role.helper for role in attempt.record.roles)  # one may yet report that it ran out of memory
        wait = _SETTLE_SECONDS_WITHOUT_A_CULPRIT if helpers else _SETTLE_SECONDS
        return _failure(culprits[0], attempt, words, around), patience * wait
    # The culprit may be slow to exit, and get stopped with the rest.
    suspects = [pod for pod in attempt.pods if words[pod.uid].own_error and pod not in failed]
    unseen = set(range(attempt.record.nodes)) - attempt.members.keys() - completed_ranks(attempt)
    if failed and (suspects or not unseen):
        diagnosis = _failure((suspects or failed)[0], attempt, words, around)
    elif attempt.suspended:
        diagnosis = Diagnosis(Kind.CROWDED_OUT, "it was suspended after some of its nodes had finished.")
    else:
        missing = startup.name_nodes(sorted(unseen)) if unseen else "a node"
        details = ("The pods were evicted, deleted or collected before they could be read.",)
        diagnosis = Diagnosis(Kind.DISRUPTED, f"{missing} disappeared.", details, _FIX_DISRUPTION)
    return diagnosis, patience * _SETTLE_SECONDS_WITHOUT_A_CULPRIT


def restarts_after(diagnosis: Diagnosis, attempt: Attempt, now: float) -> int | None:
    """How many restarts the next attempt will have used, or None if there is to be none."""
    leader, record = attempt.leader, attempt.record
    if record.detached or diagnosis.kind not in (Kind.DISRUPTED, Kind.RESTART_EXIT, Kind.CROWDED_OUT):
        return None
    if diagnosis.kind is Kind.CROWDED_OUT:
        return leader.restarts
    began = max((pod.running_since or now for pod in attempt.members.values()), default=leader.started_at or now)
    used = 0 if now - began >= _LONG_ATTEMPT_SECONDS else leader.restarts
    return used + 1 if used < record.max_restarts else None


def _came_first(pod: PodView, failed: list[PodView], culprits: list[PodView]) -> bool:
    if not failed:
        return True
    if pod.disruption:
        # It is marked at the latest when its deletion begins; a lost node fails long before that.
        return not culprits or pod.unreachable or (pod.deleted_at or 0) <= ended_at(culprits[0])
    # Deletion times are whole seconds. Within the same second, the others' last words decide.
    first_failure = int(ended_at(failed[0]))
    deleted_at = pod.deleted_at or 0
    return deleted_at < first_failure or (deleted_at == first_failure and not culprits)


def _disruption(pod: PodView) -> Diagnosis:
    what = "was lost" if pod.unreachable else "was disrupted" if pod.disruption else "was deleted"
    detail = f"First failure: {_whereabouts(pod)}, {pod.disruption or 'deleted from outside'}"
    return Diagnosis(Kind.DISRUPTED, f"node {pod.rank} {what}.", (detail,), _FIX_DISRUPTION, pod.rank)


def _failure(pod: PodView, attempt: Attempt, words: Mapping[str, LastWords], around: Surroundings | None) -> Diagnosis:
    note = note_of(pod)
    if note and note.gave_up == "gate":
        return _gate_timeout(pod, note.text, attempt, around)
    ended, said, name = pod, words[pod.uid], f"node {pod.rank}"
    # mpirun exits for whichever rank failed, and its log holds that rank's last words.
    launcher = attempt.members.get(0)
    report = words[launcher.uid] if launcher else said
    named = report.mpi.pod_in(attempt)
    if named and (named is pod or (pod is launcher and not ran_out_of_memory(pod))):
        pod, said = named, report
        name = f"node {pod.rank}" if said.mpi.rank is None else f"rank {said.mpi.rank} on node {pod.rank}"
    diagnosis = _cause(ended, name, attempt, said)
    others = sum(other.rank != pod.rank and not (other.exit and other.exit.code == 0) for other in attempt.pods)
    aftermath = f" {others} other node{'s' * (others > 1)} stopped afterwards." if others else ""
    first, *rest = diagnosis.details
    details = (f"First failure: {_whereabouts(pod)}, {first.rstrip('.')}.{aftermath}", *rest)
    return replace(diagnosis, details=details, rank=pod.rank, last_lines=said.excerpt)


def _cause(pod: PodView, node: str, attempt: Attempt, words: LastWords) -> Diagnosis:
    note, record = note_of(pod), attempt.record
    if ran_out_of_memory(pod):
        limit = f"limit {pod.memory_limit}" if pod.memory_limit else "with no memory limit, so the machine ran out"
        remedy = "raise memory_per_node or lower the batch size."
        return Diagnosis(Kind.OUT_OF_MEMORY, f"{node} ran out of memory.", (f"OOMKilled, {limit}",), remedy)
    if pod.failure:
        return Diagnosis(Kind.EXITED, f"{node} was ended by its machine.", (pod.failure,), "raise the limit it names.")
    if not pod.exit or is_interrupted(pod) or (note and note.stopped_by == "peer"):
        return Diagnosis(Kind.EXITED, f"{node} raised an error.", ("slow to exit",), "fix the error above.")
    if note and note.gave_up:
        return Diagnosis(Kind.CANNOT_START, f"{node} cannot start: {note.text}", ("before the command ran",))
    if pod.exit.reason in ("StartError", "ContainerCannotRun"):
        remedy = "use an image with a POSIX shell at /bin/sh, and check its entrypoint, working directory and mounts."
        return Diagnosis(Kind.CANNOT_START, f"{node} cannot start.", (pod.exit.message,), remedy)
    code = words.child_exit_code or pod.exit.code
    where = "" if pod.exit.container == TRAINER else f" in init container {pod.exit.container}"
    kind, declared = Kind.EXITED, ""
    for codes, meaning, argument in (
        (record.fatal_exit_codes, Kind.FATAL_EXIT, "fatal_exit_codes"),
        (record.restart_exit_codes, Kind.RESTART_EXIT, "restart_exit_codes"),
        (record.skip_exit_codes, Kind.SKIP_EXIT, "skip_exit_codes"),
    ):
        if code in codes:
            kind, declared = meaning, f", which is in {argument}"
    killed = f" ({signal.Signals(code - 128).name})" if 128 < code <= 128 + signal.SIGTERM else ""
    if code in (126, 127):
        remedy = "check that the command exists in the image and may be executed."
    elif words.bystander:
        remedy = "it only lost a peer, and no node shows an error of its own: check the network and the machines."
    else:
        remedy = "fix the error above; keep_failed_for keeps the pods for a closer look."
    summary = f"{node} exited with code {code}{killed}{where}{declared}."
    return Diagnosis(kind, summary, (f"exit code {code}",), remedy, exit_code=code)


def _gate_timeout(pod: PodView, message: str, attempt: Attempt, around: Surroundings | None) -> Diagnosis:
    running = {rank for rank, other in attempt.members.items() if other.at_gate_since}
    found = startup.obstacles(attempt, running, around)
    worst = max(found, key=lambda obstacle: obstacle.weight, default=None)
    return Diagnosis(
        Kind.CROWDED_OUT if worst and worst.for_room else Kind.STARTUP_TIMEOUT,
        f"node {pod.rank} {message}.",
        (f"Node {worst.rank}: {worst.text}",) if worst else (),
        "see why that node was late, or raise startup_timeout.",
        worst.rank if worst else pod.rank,
    )


def _whereabouts(pod: PodView) -> str:
    return f"pod {pod.name} on {pod.host}" if pod.host else f"pod {pod.name}"

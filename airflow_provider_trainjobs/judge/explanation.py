"""The words for why a node broke the attempt, and what to do about it."""

import signal
from collections.abc import Mapping

from msgspec.structs import replace

from airflow_provider_trainjobs.judge import lightning, startup
from airflow_provider_trainjobs.judge.endings import is_interrupted, is_lost, ran_out_of_memory
from airflow_provider_trainjobs.judge.log_analysis import LogAnalysis
from airflow_provider_trainjobs.judge.requirements import failed_install
from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.record import Record
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView, Surroundings
from airflow_provider_trainjobs.model.spec import TRAINER

_FIX_DISRUPTION = "raise max_restarts, or run on nodes that are not reclaimed."
_FIX_MISSING_COMMAND = (
    "check that the command exists in the image and may be executed. `command` replaces the image's entrypoint: if "
    "that activates an environment, begin `command` with it, or give the same words as `args` and no `command`."
)
_FIX_TORCH_LAUNCH = (
    "start the script with a bare `torchrun` or `accelerate launch`, with no flag or config file that names one "
    "machine, and have it call init_process_group. Fabric needs num_nodes, and Accelerate on CPUs needs "
    'ACCELERATE_USE_CPU=true. If the nodes are meant to train independently, use framework="plain".'
)
_FIX_MPI_LAUNCH = (
    "run `mpirun` with no -np and no hosts, so that it uses every slot. If the command changes PATH, give horovodrun "
    '`--hostfile $TRAINJOB_HOSTFILE`. If the nodes are meant to meet by their own means, use framework="plain".'
)
_LIGHTNING_SIZE = "in Lightning, but the product"
_KILLED = 128 + signal.SIGKILL


def disruption(pod: PodView, now: float) -> Diagnosis:
    if is_lost(pod, now):
        what, cause = "was lost", "its machine does not answer"
    elif pod.disruption:
        what, cause = "was disrupted", ""
    elif pod.deleted_at is not None or pod.gone:
        what, cause = "was deleted", "deleted from outside"
    else:
        what, cause = "was told to stop", "SIGTERM, as from a failed liveness probe or a machine that shuts down"
    detail = f"First failure: {_whereabouts(pod)}, {pod.disruption or cause}"
    return Diagnosis(Kind.DISRUPTED, f"node {pod.rank} {what}.", (detail,), _FIX_DISRUPTION, pod.rank)


def disappearance(ranks: set[int]) -> Diagnosis:
    missing = startup.name_nodes(sorted(ranks)) if ranks else "a node"
    details = ("The pods were evicted, deleted or collected before they could be read.",)
    return Diagnosis(Kind.DISRUPTED, f"{missing} disappeared.", details, _FIX_DISRUPTION)


def failure(pod: PodView, attempt: Attempt, logs: Mapping[str, LogAnalysis], around: Surroundings | None) -> Diagnosis:
    if diagnosis := failed_install(pod):
        return diagnosis
    said = termination_of(pod)
    if said and said.gave_up == "gate":
        return _gate_timeout(pod, said.text, attempt, around)
    ended, log, name = pod, logs[pod.uid], f"node {pod.rank}"
    # mpirun exits for whichever rank failed, and its log holds that rank's last lines.
    launcher = attempt.members.get(0)
    report = logs[launcher.uid] if launcher else log
    named = report.mpi.pod_in(attempt)
    if named and (named is pod or (pod is launcher and not ran_out_of_memory(pod))):
        pod, log = named, report
        name = f"node {pod.rank}" if log.mpi.rank is None else f"rank {log.mpi.rank} on node {pod.rank}"
    diagnosis = _cause(ended, name, attempt, log)
    others = sum(other.rank != pod.rank and not (other.exit and other.exit.code == 0) for other in attempt.pods)
    aftermath = f" {others} other node{'s' * (others > 1)} stopped afterwards." if others else ""
    first, *rest = diagnosis.details
    details = (f"First failure: {_whereabouts(pod)}, {first.rstrip('.')}.{aftermath}", *rest)
    return replace(diagnosis, details=details, rank=pod.rank, last_lines=log.excerpt)


def not_one_group(pod: PodView, attempt: Attempt) -> Diagnosis:
    said = termination_of(pod)
    evidence = said.text.strip() if said else ""
    nodes = sum(role.count for role in attempt.record.roles if role.slots)
    return Diagnosis(
        Kind.NOT_ONE_GROUP,
        f"its {nodes} nodes did not train as one group: {evidence}.",
        ("Whatever they have saved may be wrong.",),
        _FIX_MPI_LAUNCH if evidence.endswith("no rank") else _FIX_TORCH_LAUNCH,
        pod.rank,
    )


def _cause(pod: PodView, node: str, attempt: Attempt, log: LogAnalysis) -> Diagnosis:
    said = termination_of(pod)
    code = log.child_exit_code or (said and said.spare_exit_code) or (pod.exit.code if pod.exit else 0)
    kills = said.oom_kills + said.outlived_oom_kills if said else 0
    kind, argument = _declared(code, attempt.record)
    # The script chose its exit code, and may know better than the count of kills.
    is_scripts_word = bool(argument and kills and code != _KILLED and not is_interrupted(pod))
    if (ran_out_of_memory(pod) and not is_scripts_word) or (kills and code == _KILLED):
        limit = f"limit {pod.memory_limit}" if pod.memory_limit else "with no memory limit, so the machine ran out"
        remedy = "raise memory_per_node or lower the batch size."
        return Diagnosis(Kind.OUT_OF_MEMORY, f"{node} ran out of memory.", (f"OOMKilled, {limit}",), remedy)
    if pod.failure:
        return Diagnosis(Kind.EXITED, f"{node} was ended by its machine.", (pod.failure,), "raise the limit it names.")
    if not pod.exit or is_interrupted(pod) or (said and said.stopped_by == "peer"):
        return Diagnosis(Kind.EXITED, f"{node} raised an error.", ("slow to exit",), "fix the error above.")
    if said and said.gave_up:
        return Diagnosis(Kind.CANNOT_START, f"{node} cannot start: {said.text}", ("before the command ran",))
    if pod.exit.reason in ("StartError", "ContainerCannotRun"):
        remedy = "use an image with a POSIX shell at /bin/sh, and check its entrypoint, working directory and mounts."
        return Diagnosis(Kind.CANNOT_START, f"{node} cannot start.", (pod.exit.message,), remedy)
    where = "" if pod.exit.container == TRAINER else f" in init container {pod.exit.container}"
    killed = f" ({signal.Signals(code - 128).name})" if 128 < code <= 128 + signal.SIGTERM else ""
    summary = f"{node} exited with code {code}{killed}{where}{argument and f', which is in {argument}'}."
    details = [f"exit code {code}"]
    if kills:
        details.append(
            f"Earlier, {kills} of its processes ran out of memory and {'was' if kills == 1 else 'were'} killed."
        )
    return Diagnosis(kind, summary, tuple(details), _remedy(code, log), exit_code=code)


def _declared(code: int, record: Record) -> tuple[Kind, str]:
    """What the exit code means, and the argument that says so."""
    for codes, kind, argument in (
        (record.fatal_exit_codes, Kind.FATAL_EXIT, "fatal_exit_codes"),
        (record.restart_exit_codes, Kind.RESTART_EXIT, "restart_exit_codes"),
        (record.skip_exit_codes, Kind.SKIP_EXIT, "skip_exit_codes"),
    ):
        if code in codes:
            return kind, argument
    return Kind.EXITED, ""


def _remedy(code: int, log: LogAnalysis) -> str:
    if code in (126, 127):
        return _FIX_MISSING_COMMAND
    if any(_LIGHTNING_SIZE in line for line in log.excerpt):
        return lightning.FIX_SIZE
    if log.bystander:
        return "it only lost a peer, and no node shows an error of its own: check the network and the machines."
    return "fix the error above; keep_failed_for keeps the pods for a closer look."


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

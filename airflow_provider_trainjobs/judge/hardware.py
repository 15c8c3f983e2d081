"""Which failures are a machine's, and which machines the next attempt keeps off."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from airflow_provider_trainjobs.judge.queueing import is_growing
from airflow_provider_trainjobs.judge.startup import PATIENCE_SECONDS, Wait
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.patterns import compiled
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView, Surroundings

# What a log says when the machine is at fault. `hardware_patterns` adds to these.
PATTERNS = {
    "an uncorrectable ECC error": r"uncorrectable ECC error|ECC_UNCORRECTABLE|cudaErrorECCUncorrectable",
    "an NVLink error": r"uncorrectable NVLink error|NVLINK_UNCORRECTABLE|cudaErrorNvlinkUncorrectable",
    "a lost GPU": r"GPU is lost|GPU_IS_LOST|fallen off the bus|Unable to determine the device handle for GPU",
    "an unavailable GPU": r"CUDA-capable devices?(\(s\))? (is/)?are busy or unavailable|cudaErrorDevicesUnavailable",
    "a GPU fault": r"CUDA error: (unknown error|unspecified launch failure)|CUDA unknown error",
}
# NCCL also prints these for a device that it then does without, so they count only where NCCL has failed.
NETWORK_PATTERNS = {
    "a failed InfiniBand device": r"ibv_open_device failed|NET/IB : Unable to open device|local catastrophic error",
}
# A GPU in the state that these leave behind gives any of the errors above. PyTorch's advice after every CUDA error
# speaks of "assertions".
_THE_CODES = re.compile(
    r"out of memory|ALLOC_FAILED|device-side assert(?!ions)|illegal (memory access|instruction)|misaligned address",
    re.IGNORECASE,
)
_NCCL_FAILED = re.compile(r"NCCL error|nccl\w+Error")
_FOLLOWS_FROM_HARDWARE = re.compile(r"cuda|nccl|cudnn|cublas|nvml|Dist\w+Error|AcceleratorError|gloo", re.IGNORECASE)
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_REFUSED_BY_A_DEVICE_PLUGIN = re.compile(r"UnexpectedAdmissionError: .*(Allocate failed|device)", re.DOTALL)
_REMEDY = "have the machine checked, and cordon it until then."


class Fault(Struct, frozen=True):
    name: str
    lines: tuple[str, ...]


def fault_in(lines: Sequence[str], errors: Sequence[int], own_patterns: Mapping[str, str]) -> Fault | None:
    """`errors` are the positions of exceptions. A later, unrelated one shows that the fault was outlived."""
    text = "\n".join(lines)
    built_in = {} if _THE_CODES.search(text) else PATTERNS | (NETWORK_PATTERNS if _NCCL_FAILED.search(text) else {})
    searches = [(name, compiled(pattern).search) for name, pattern in own_patterns.items()]
    searches += [(name, re.compile(pattern).search) for name, pattern in built_in.items()]
    for name, search in searches:
        found = [index for index, line in enumerate(lines) if search(line)]
        if found and all(_follows(lines, found[-1], error) for error in errors if error > found[-1]):
            return Fault(name, tuple(lines[index].strip()[:300] for index in found))
    return None


def may_follow_from_a_fault(error: str) -> bool:
    return bool(_FOLLOWS_FROM_HARDWARE.search(error)) and not _THE_CODES.search(error)


def _follows(lines: Sequence[str], fault: int, error: int) -> bool:
    return may_follow_from_a_fault(lines[error]) or any(map(_CHAINED.search, lines[fault:error]))


def failure(pod: PodView, fault: Fault, machines: Sequence[str], last_lines: tuple[str, ...]) -> Diagnosis:
    """`machines` are all whose logs show a fault. One broken link makes its peers print the same error."""
    name, line = fault.name, fault.lines[-1]
    if len(machines) == 1:
        summary = f"machine {machines[0]} has {name}."
        details = (f"First failure: node {pod.rank}, pod {pod.name}: {line}",)
        return Diagnosis(Kind.HARDWARE, summary, details, _REMEDY, pod.rank, last_lines, machine=machines[0])
    where = f"{len(machines)} machines ({', '.join(machines[:8])}{' and more' * (len(machines) > 8)})"
    return Diagnosis(
        Kind.HARDWARE,
        f"{where if machines else 'one of its machines'} reported {name}.",
        (line, "The logs do not show which machine is at fault, so none is left out."),
        "have the machines checked.",
        pod.rank,
        last_lines,
    )


def refusal(pod: PodView) -> Diagnosis | None:
    if not _REFUSED_BY_A_DEVICE_PLUGIN.match(pod.disruption):
        return None
    summary = f"machine {pod.host} could not give node {pod.rank} its devices."
    return Diagnosis(Kind.HARDWARE, summary, (pod.disruption,), _REMEDY, pod.rank, machine=pod.host)


def avoided_after(diagnosis: Diagnosis, attempt: Attempt) -> tuple[str, ...]:
    if diagnosis.kind is Kind.NO_OTHER_MACHINE:
        return ()
    return tuple(dict.fromkeys([*attempt.leader.avoided, *filter(None, [diagnosis.machine])]))


def with_a_limit(wait: Wait, attempt: Attempt, around: Surroundings | None, now: float) -> Wait:
    """A job that keeps off a machine does not wait for ever for another."""
    avoided, record = attempt.leader.avoided, attempt.record
    unplaced = [pod for pod in attempt.members.values() if pod.live and pod.unschedulable and not pod.scheduled_at]
    if not (avoided and unplaced) or wait.diagnosis:
        return wait
    patience = record.placement_timeout if wait.for_room else min(PATIENCE_SECONDS, record.placement_timeout)
    leader = attempt.leader
    # Time in Kueue's queue says nothing of where the pods fit. Our own turns reset the start, so they must count.
    since = (leader.kueue_queue and leader.started_at) or leader.created_at
    due = since + (record.startup_timeout if is_growing(unplaced, around) else patience)
    if now < due:
        return Wait(wait.detail, wait.for_room, recheck_at=min(due, wait.recheck_at or due))
    summary = f"it fits nowhere else, so it tries {', '.join(avoided)} again."
    return Wait(wait.detail, diagnosis=Diagnosis(Kind.NO_OTHER_MACHINE, summary, (wait.detail,)))

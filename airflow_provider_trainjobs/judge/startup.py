"""What a job that has not started waits for, and whether waiting can help."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import Struct

from airflow_provider_trainjobs.judge.endings import ended_at
from airflow_provider_trainjobs.judge.queueing import shortage
from airflow_provider_trainjobs.judge.start_errors import ends_a_container, ends_a_pull, is_passing
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.record import Record
from airflow_provider_trainjobs.model.snapshot import Attempt, EventView, PodView, Surroundings

# Long enough for an object that is being created right now, or for a pull's second try.
PATIENCE_SECONDS = 15

_PULL_REASONS = ("ErrImagePull", "ImagePullBackOff")
_HELD_BY_OTHER_PODS = re.compile(r"Too many pods|free ports|anti-affinity rules|max volume count")
_FIX_IMAGE = "check the image's name and tag, and image_pull_secrets."
_FIX_OBJECT = "create it in the job's namespace, or correct its name."


class Wait(Struct, frozen=True):
    detail: str
    for_room: bool = False
    diagnosis: Diagnosis | None = None
    recheck_at: float | None = None


class _Obstacle(Struct, frozen=True):
    rank: int
    text: str
    weight: int = 0  # the heaviest is the one to report
    for_room: bool = False
    hopeless_at: float | None = None
    remedy: str = ""


def assess(attempt: Attempt, through: set[int], around: Surroundings | None, now: float, queued_until: float) -> Wait:
    found = obstacles(attempt, through, around)
    hopeless = [obstacle for obstacle in found if obstacle.hopeless_at is not None]
    worst = max(hopeless or found, key=lambda obstacle: obstacle.weight)
    ranks = [obstacle.rank for obstacle in found if (obstacle.weight, obstacle.remedy) == (worst.weight, worst.remedy)]
    detail = f"{name_nodes(ranks)}: {worst.text}"
    if hopeless:
        at = min(obstacle.hopeless_at or 0 for obstacle in hopeless)
        diagnosis = Diagnosis(Kind.CANNOT_START, f"{name_nodes(ranks)} cannot start.", (worst.text,), worst.remedy)
        return Wait(detail, diagnosis=diagnosis if now >= at else None, recheck_at=at)
    placed = [pod.scheduled_at for pod in attempt.members.values() if pod.scheduled_at and pod.live]
    enough_placed = len(placed) >= (attempt.record.min_nodes or attempt.record.nodes) and 0 not in ranks
    if worst.for_room and not enough_placed:
        return Wait(detail, for_room=True)
    changes = [pod.deleted_at or ended_at(pod) for pod in attempt.pods]
    changes += [now if job.resuming else job.started_at or job.created_at for job in attempt.jobs]
    # The clock starts over whenever a node gets room, and when an elastic job loses one.
    since = max(queued_until, attempt.leader.seen.queued_until, *changes, *placed)
    limit = attempt.record.startup_timeout
    if now < since + limit:
        return Wait(detail, recheck_at=since + limit)
    summary = f"{name_nodes(ranks)} did not start within startup_timeout, {limit:g} s."
    remedy = "remove that obstacle, or raise startup_timeout if it only needs more time."
    return Wait(detail, diagnosis=Diagnosis(Kind.STARTUP_TIMEOUT, summary, (worst.text,), remedy, rank=ranks[0]))


def at_the_gate(record: Record) -> str:
    return "installing the requirements" if record.installs else "at the gate, waiting for the other nodes"


def why_suspended(attempt: Attempt, around: Surroundings | None) -> str:
    if queue := attempt.leader.kueue_queue:
        return f"waiting for Kueue to admit it from queue {queue}"
    if attempt.leader.held_until is None:
        return "its Job is suspended"
    lack = shortage(attempt.record.needs, around.quotas) if around else None
    return f"holding no pods while it waits for {lack or 'its turn and for room on the nodes'}"


def name_nodes(ranks: list[int]) -> str:
    return name_all("node", ranks)


def name_all(noun: str, numbers: list[int]) -> str:
    if len(numbers) > 4:
        return f"{noun}s {', '.join(map(str, numbers[:3]))} and {len(numbers) - 3} more"
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def obstacles(attempt: Attempt, through: set[int], around: Surroundings | None) -> list[_Obstacle]:
    events: dict[str, list[EventView]] = defaultdict(list)
    for event in sorted(around.events if around else (), key=lambda event: -event.at):
        events[event.about].append(event)
    members = {rank: pod for rank, pod in attempt.members.items() if pod.deleted_at is None and not pod.gone}
    # The pods of one Job are alike, so one that was placed shows that some machine is large enough.
    placed_jobs = {attempt.job_of(pod.rank).uid for pod in attempt.pods if pod.scheduled_at}
    absent = [rank for rank in range(attempt.record.nodes) if rank not in members and rank not in through]
    return [
        *_missing_pods(attempt, absent, [event for job in attempt.jobs for event in events[job.uid]], around),
        *(_held_up(pod, attempt, events[pod.uid], placed_jobs) for rank, pod in members.items() if rank not in through),
    ]


def _missing_pods(
    attempt: Attempt, ranks: list[int], events: list[EventView], around: Surroundings | None
) -> Iterator[_Obstacle]:
    since = attempt.leader.started_at or attempt.leader.created_at
    refusal = next((event for event in events if event.reason == "FailedCreate" and event.at >= since), None)
    text = refusal.message.removeprefix("Error creating: ") if refusal else ""
    text = re.sub(r'^pods "[^"]*" is ', "", text)
    # Kubernetes drops repeated events, so the quota's own figures have to do as well.
    lack = shortage(attempt.record.needs, around.quotas, len(ranks) / attempt.record.nodes) if around else None
    for rank in ranks:
        if "exceeded quota" in text or (lack and not refusal):
            yield _Obstacle(rank, f"waiting for {lack or 'quota: ' + text}", 4, for_room=True)
        elif refusal and not is_passing(text):
            remedy = "change the job, or the namespace, to meet that rule."
            if "PodSecurity" in text:
                remedy = "set user_id, which meets the restricted level."
            if "must specify" in text:
                remedy = "set cpu_per_node and memory_per_node, which the quota requires."
            yield _Obstacle(rank, f"the pod was refused: {text}", 9, False, refusal.first_at + PATIENCE_SECONDS, remedy)
        else:
            yield _Obstacle(rank, f"waiting for the pod to be created. {text}".removesuffix(". "), 3)


def _held_up(pod: PodView, attempt: Attempt, events: list[EventView], placed_jobs: set[str]) -> _Obstacle:
    if pod.scheduled_at is None:
        return _unplaced(pod, attempt, attempt.job_of(pod.rank).uid in placed_jobs)
    reason, message = pod.waiting_reason, pod.waiting_message
    if reason in ("InvalidImageName", "ErrImageNeverPull"):
        return _Obstacle(pod.rank, f"{reason}: {message}", 9, False, pod.scheduled_at, _FIX_IMAGE)
    if reason in _PULL_REASONS:
        return _failed_pull(pod, events)
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        if not ends_a_container(message):
            return _Obstacle(pod.rank, f"the container will be tried again: {message}", 6)
        remedy = _FIX_OBJECT if "not found" in message or "couldn't find" in message else "correct the pod's settings."
        return _Obstacle(pod.rank, f"{reason}: {message}", 9, False, _give_up_at(pod, events, ends_a_container), remedy)
    if pod.at_gate_since:
        return _Obstacle(pod.rank, at_the_gate(attempt.record))
    # The job's own objects come a moment after its pods, or with the retry of a killed task.
    latest = next((event for event in events if f'"{pod.job}' not in event.message.replace(pod.name, "")), None)
    if latest and latest.reason in ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"):
        if re.search(r'(secret|configmap) "[^"]*" not found|non-existent (secret|config) key', latest.message):
            return _Obstacle(pod.rank, latest.message, 9, False, latest.first_at + PATIENCE_SECONDS, _FIX_OBJECT)
        return _Obstacle(pod.rank, latest.message, 6)
    return _Obstacle(pod.rank, "pulling the image and starting containers", 1)


def _failed_pull(pod: PodView, events: list[EventView]) -> _Obstacle:
    failure = next((event for event in events if event.message.startswith("Failed to pull")), None)
    cause = pod.waiting_message
    if failure and re.fullmatch(r'Back-off pulling image "[^"]*"', cause):  # Kubernetes before 1.32 says no more.
        cause = failure.message
    # A pod goes on showing its last error for as long as the next pull takes.
    if failure and any(event.reason == "Pulling" and event.at > failure.at for event in events):
        return _Obstacle(pod.rank, f"pulling the image again, after: {cause}", 6)
    if not ends_a_pull(cause):
        return _Obstacle(pod.rank, f"the image pull will be tried again: {cause}", 6)
    give_up_at = _give_up_at(pod, events, ends_a_pull)
    return _Obstacle(pod.rank, f"the image cannot be pulled: {cause}", 9, False, give_up_at, _FIX_IMAGE)


def _give_up_at(pod: PodView, events: list[EventView], is_permanent: Callable[[str], bool]) -> float:
    """Only an event tells when an error first came, which may be minutes into a pull."""
    times = [event.first_at for event in events if event.reason == "Failed" and is_permanent(event.message)]
    return min(times, default=pod.scheduled_at or 0) + PATIENCE_SECONDS


def _unplaced(pod: PodView, attempt: Attempt, is_known_to_fit: bool) -> _Obstacle:
    reason, _, preemption = pod.unschedulable.partition(" preemption: ")
    reason = reason.removesuffix(" no new claims to deallocate,")
    if re.search(r'persistentvolumeclaim "[^"]*" not found', reason):
        return _Obstacle(pod.rank, reason, 9, False, pod.created_at + PATIENCE_SECONDS, _FIX_OBJECT)
    if attempt.record.gang_scheduled:
        return _Obstacle(pod.rank, f"waiting for the gang scheduler. {reason}".removesuffix(". "), 4, for_room=True)
    if not reason:
        return _Obstacle(pod.rank, "waiting for the scheduler", 2)
    if _HELD_BY_OTHER_PODS.search(reason):
        return _Obstacle(pod.rank, f"waiting for room: {reason}", 4, for_room=True)
    # Only some versions of the scheduler say this, of a machine that would be too small even when empty.
    too_small_everywhere = re.match(r"0/(\d+) nodes are available: \1 Preemption is not helpful", preemption)
    lacks_devices = "cannot allocate all claims" in reason  # Preemption never helps with these.
    if lacks_devices or ("Insufficient" in reason and not too_small_everywhere):
        doubt = "" if is_known_to_fit else ", or no machine is large enough"
        return _Obstacle(pod.rank, f"waiting for room{doubt}: {reason}", 4, for_room=True)
    return _Obstacle(pod.rank, f"no node fits: {reason}", 5)

"""When a job's silence is worth a look, and what its stacks then say."""

from collections.abc import Mapping, Sequence

from airflow_provider_trainjobs.judge import stacks
from airflow_provider_trainjobs.judge.log_analysis import LogAnalysis
from airflow_provider_trainjobs.judge.stacks import Rank, Sample
from airflow_provider_trainjobs.judge.startup import name_nodes
from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import Pace
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView

_LEAST_SECONDS = 15
_AFTER_STEPS_STOPPED_SECONDS = 5
_TIMES_THE_PACE = 4
_LONGEST_WAIT_SECONDS = 600
_BURST_SECONDS = 0.1
_FRESH_SECONDS = 2  # An older sample is of a process that has since stopped answering.
_GAPS_KEPT = 9
_FRAMES_SHOWN = 8
_LAST_SAMPLE_SECONDS = 60  # A process that had ended long before the others is no part of their hang.
LEFT_RUNNING = "nothing, if that is expected: the job runs on. stall_timeout ends a job that stays silent."
_FIX_NETWORK = "check the network between the machines, and that all ranks make the same collectives in one order."
_FIX_HANG = "see why that rank is there: it may have skipped a collective, or wait for data or a device."


def note_output(pace: Pace, at: float) -> None:
    if pace.printed_at and at - pace.printed_at >= _BURST_SECONDS:
        pace.gaps = [*pace.gaps[1 - _GAPS_KEPT :], round(at - pace.printed_at, 1)]
        pace.longest_gap = max(pace.longest_gap, pace.gaps[-1])
    pace.printed_at = max(at, pace.printed_at)


def look_due_at(pace: Pace, began_at: float, looked_at: float, nodes: int) -> float:
    """Each look that ends no silence doubles the wait for the next, as each costs two requests a node."""
    quiet_since = max(pace.printed_at, began_at)
    if pace.steps_stopped_at > looked_at:
        return max(quiet_since, pace.steps_stopped_at) + _AFTER_STEPS_STOPPED_SECONDS
    # A step may print several lines, so the long gaps count, but not a single one such as the start-up's.
    usual = sorted(pace.gaps)[-2] if len(pace.gaps) > 2 else 0
    due = quiet_since + max(_LEAST_SECONDS, _TIMES_THE_PACE * usual)
    return max(due, looked_at + min(looked_at - quiet_since, max(_LONGEST_WAIT_SECONDS, nodes)))


def is_long(quiet_seconds: float) -> bool:
    return quiet_seconds >= _LEAST_SECONDS


def stepped_at(last: Sample, now: float) -> float:
    """A sample's whole seconds round down, which must not make a step from before a hang look newer at each look."""
    if last.idle_seconds is None:
        return 0
    return now - last.idle_seconds - last.age_seconds - _FRESH_SECONDS * (last.steps == "overdue")


def notice(ranks: Sequence[Rank]) -> Diagnosis | None:
    """None if the stacks show a job that is merely quiet."""
    samples = [rank.last for rank in ranks if rank.last]
    is_stepping = any(sample.steps == "on-time" and sample.age_seconds <= _FRESH_SECONDS for sample in samples)
    if not samples or is_stepping or all(rank.moves for rank in ranks):
        return None
    groups = stacks.grouped(ranks)
    details = tuple(stacks.listing(groups, _FRAMES_SHOWN))
    return Diagnosis(Kind.STALLED, f"{stacks.summary(groups)}.", details, LEFT_RUNNING, stacks.suspect(groups))


def stall(ranks: Sequence[Rank], limit: float) -> Diagnosis:
    silent = f"no node has printed anything for {limit:g} s"
    if not any(rank.last for rank in ranks):
        remedy = "look for a rank that skipped a collective or hangs on I/O, or raise stall_timeout."
        return Diagnosis(Kind.STALLED, f"{silent}.", remedy=remedy)
    return _with_stacks(silent, ranks, " If it only needs more time, raise stall_timeout.")


def timed_out(attempt: Attempt, logs: Mapping[str, LogAnalysis]) -> Diagnosis:
    """The ranks that gave up on a collective are not the ones that held it up, wherever they went afterwards."""
    waiting = {pod.rank for pod in attempt.pods if logs[pod.uid].lost_a_peer}
    gave_up = {rank for log in logs.values() for rank in log.ranks_that_lost_a_peer}
    samples = {node: _last_samples(pod) for node, pod in attempt.members.items()}
    ranks = [
        rank
        for rank in stacks.ranks_of(samples)
        if rank.last and (rank.last.waits_for_others or rank.number not in gave_up)
    ]
    # A node whose stacks were not seen may be the very one.
    if any(not rank.last.waits_for_others for rank in ranks if rank.last) or (ranks and all(samples.values())):
        return _with_stacks("a collective timed out", ranks)
    roles = attempt.record.role_by_rank
    others = [rank for rank in attempt.members if rank not in waiting and roles[rank].slots]
    if not others:
        return Diagnosis(Kind.STALLED, "a collective timed out on every node.", remedy=_FIX_NETWORK)
    summary = f"a collective timed out, waiting for {name_nodes(others)}."
    remedy = "see in its log where it stopped: it may have skipped a collective, or wait for data or a device."
    return Diagnosis(Kind.STALLED, summary, remedy=remedy, rank=others[0])


def _last_samples(pod: PodView) -> list[Sample]:
    said = termination_of(pod)
    found = [stacks.parse(line) for line in said.text.splitlines()] if said and said.has_stacks else []
    newest = min((sample.age_seconds for sample in found), default=0)
    return [sample for sample in found if sample.in_group or sample.age_seconds < newest + _LAST_SAMPLE_SECONDS]


def _with_stacks(what: str, ranks: Sequence[Rank], more_advice: str = "") -> Diagnosis:
    groups = stacks.grouped(ranks)
    all_wait = groups[0].waits_for_others
    return Diagnosis(
        Kind.STALLED,
        f"{what}: {stacks.summary(groups)}.",
        tuple(stacks.listing(groups, _FRAMES_SHOWN)),
        (_FIX_NETWORK if all_wait else _FIX_HANG) + more_advice,
        rank=stacks.suspect(groups),
    )

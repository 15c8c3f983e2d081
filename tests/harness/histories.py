"""A made-up history of a job too large for the test cluster."""

import math
import random

from airflow_provider_trainjobs.judge import curves, timeline
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import Accounting, AttemptHistory, History, NodeHistory, State

SLOW_RANK, PREEMPTED_RANK, FAILED_RANK = 611, 87, 900


def large_history(began, nodes=1024):
    """Two attempts of an hour. In each, one node is slow to pull; the first is preempted and the second fails."""
    chance = random.Random(0)
    history = History(job="training/pretrain-train-7f3a", accounting=Accounting())
    preempted = Diagnosis(Kind.DISRUPTED, f"node {PREEMPTED_RANK} was preempted.", rank=PREEMPTED_RANK)
    failed = Diagnosis(Kind.OUT_OF_MEMORY, f"node {FAILED_RANK} ran out of memory.", rank=FAILED_RANK)
    for index, diagnosis in enumerate((preempted, failed)):
        start = began + index * 3660
        attempt = AttemptHistory(index + 1)
        for rank in range(nodes):
            placed = start + chance.uniform(1, 120)
            pulled = start + 420 if rank == SLOW_RANK else placed + chance.uniform(30, 150)
            ended = start + (3560 if rank == diagnosis.rank else 3590)
            names = (f"pretrain-train-7f3a-{attempt.number}-{rank}", f"gpu-{rank:04}")
            attempt.nodes.append(NodeHistory(rank, "node", *names, 8, start, placed, pulled, start + 425, ended, 137))
        history.attempts.append(attempt)
        for second in range(430, 3560):
            step = index * 3000 + second
            loss = 2 + 9 * math.exp(-step / 1200) + chance.gauss(0, 0.1)
            curves.report(history, {"step": step, "total_steps": 20000, "loss": loss}, start + second)
        timeline.end_attempt(history, start + 3600, diagnosis, restarted=diagnosis is preempted)
    history.state, history.diagnosis, history.updated_at = State.FAILED, failed, history.attempts[-1].ended_at
    return history

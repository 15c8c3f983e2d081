"""What a look into a silent job makes of nodes that answer, and of those that do not."""

import asyncio
from datetime import UTC, datetime
from unittest.mock import MagicMock

import pytest

from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.silence import Silence
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import Accounting, History
from tests.harness.snapshots import job, snapshot, training

LIGHTNING_WAITS = "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/4"


class SilentJob:
    """The backend of a job whose two nodes printed one line at time 1,000."""

    def __init__(self, line, answering, says=(), **arguments):
        self.time, self.answering, self.says = 1000, answering, says
        self.logs = {rank: [self._stamped(line)] for rank in (0, 1)}
        self.attempt = snapshot(job(**arguments), training(0), training(1)).latest_attempt()
        self.keeper = HistoryKeeper(MagicMock(), History(job="job", accounting=Accounting()))
        self.keeper.touch = lambda: None

    def _stamped(self, line):
        return f"{datetime.fromtimestamp(self.time, UTC).isoformat()} {line}\n"

    def now(self):
        return self.time

    async def request_stacks(self, pods, request):
        for rank in {pod.rank for pod in pods} & self.answering:
            self.logs[rank] += [
                self._stamped(f"trainjob-stack/1 {request} {word}") for word in ("err", *self.says, "out")
            ]

    async def log(self, pod, _container, *, tail, **_):
        yield "".join(self.logs[pod.rank][-tail:]).encode()

    def verdict_at(self, time):
        """Each is a new watcher's, as after a sensor's reschedule."""
        self.time = time
        found = asyncio.run(Silence(self, self.keeper, lambda: None, notices=True).check(self.attempt, wait=True))
        return found.kind if isinstance(found, Diagnosis) else None


@pytest.mark.parametrize(
    ("answering", "verdicts"), [({0, 1}, [Kind.STALLED] * 3), ({1}, [None, None, Kind.STALLED])], ids=["all", "one"]
)
def test_a_node_has_two_minutes_to_answer_however_late_it_is_asked(answering, verdicts):
    silent = SilentJob("epoch 1", answering, stall_timeout=120)
    assert [silent.verdict_at(time) for time in (1300, 1400, 1430)] == verdicts


@pytest.mark.parametrize(("says", "verdict"), [(["one-rank"], Kind.NOT_ONE_GROUP), ([], None)])
def test_lightning_is_stopped_only_where_each_node_runs_one_rank(says, verdict):
    assert SilentJob(LIGHTNING_WAITS, {0, 1}, says).verdict_at(1020) is verdict


def test_with_args_alone_lightning_gets_a_notice():
    silent = SilentJob(LIGHTNING_WAITS, set(), command=None, args=["train.py"])
    assert silent.verdict_at(1020) is None
    assert "procs_per_node" in silent.keeper.history.notice.remedy

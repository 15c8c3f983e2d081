"""From the pods' samples to a sentence, and when to take them."""

import subprocess

import pytest

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.judge import silence, stacks
from airflow_provider_trainjobs.model.history import Pace

C10D = "|@torch/distributed/distributed_c10d.py:3:all_reduce|@torch/distributed/c10d_logger.py:83:wrapper"
WAITS = f"{C10D}|/src/train.py:52:step|/src/train.py:90:<module>"
LOADS = "|/src/data.py:8:wait_for_shard|/src/train.py:50:step"


def sample(rank, frames, **facts):
    facts = {"pid": 100 + rank, "parent": 1, "rank": rank, "local": rank % 8, "in_group": 1, "state": "S", **facts}
    return stacks.parse(" ".join(f"{name}={value}" for name, value in facts.items()) + f" {frames}")


def job(nodes, stuck=()):
    return {
        node: [sample(rank, LOADS if rank in stuck else WAITS) for rank in range(node * 8, node * 8 + 8)]
        for node in range(nodes)
    }


def summary(samples):
    return stacks.summary(stacks.grouped(stacks.ranks_of(samples)))


def test_the_rank_that_differs_comes_first():
    expected = "rank 9 on node 1 is in wait_for_shard (data.py:8); the other 15 wait in all_reduce (train.py:52)"
    assert summary(job(2, stuck=[9])) == expected


def test_ranks_that_wait_are_never_the_culprits_however_few():
    assert summary(job(1, stuck=range(1, 8))).startswith("ranks 1, 2, 3 and 4 more on node 0 are in wait_for_shard")


def test_a_thousand_nodes_in_many_places_stay_readable():
    samples = job(1024) | {7: None}
    for node in range(100, 400):
        samples[node][0] = sample(node * 8, f"|/src/data.py:{node}:read")
    notice = silence.notice(stacks.ranks_of(samples))
    assert notice.summary.startswith("node 7 does not answer; rank 800 on node 100 is in read (data.py:100)")
    assert notice.summary.endswith("297 more are in 297 other places; the other 7884 wait in all_reduce (train.py:52).")
    assert len(notice.summary) < 400
    assert len(notice.details) < 40


def test_loader_workers_and_a_parent_that_only_spawns_are_no_ranks():
    parent = sample(0, "|@multiprocessing/connection.py:9:wait|/src/train.py:99:<module>", pid=5, in_group=0, local="")
    ranks = [sample(rank, WAITS, parent=5, local="") for rank in (0, 1)]
    worker = sample(0, "|@multiprocessing/queues.py:9:get", pid=300, parent=100, in_group=0, local="")
    assert summary({0: [parent, *ranks, worker]}) == "all 2 ranks wait in all_reduce (train.py:52)"


def test_ranks_without_a_local_rank_are_told_apart():
    waits = "|@horovod/torch/mpi_ops.py:9:allreduce|/src/train.py:52:step"
    ranks = [sample(rank, LOADS if rank == 3 else waits, local="", in_group=0) for rank in range(4)]
    assert summary({0: ranks[:2], 1: ranks[2:]}).startswith("rank 3 on node 1 is in wait_for_shard")


@pytest.mark.parametrize(
    ("first", "suspect"),
    [
        ("|@torch/autograd/graph.py:8:_engine_run_backward|@torch/_tensor.py:6:backward|/t.py:9:step", 1),
        ("|/t.py:9:f", None),
    ],
)
def test_of_two_ranks_the_one_in_backward_waits_and_a_tie_names_none(first, suspect):
    assert silence.notice(stacks.ranks_of({0: [sample(0, first)], 1: [sample(1, LOADS)]})).rank == suspect


@pytest.mark.parametrize("line", ["", "|", "rank=x age=-1 |a:b:c|:1:", "rank=" + "9" * 5000, "|@:99999999999999:f"])
def test_a_damaged_line_is_a_rank_that_does_not_answer(line):
    assert "does not answer" in summary({0: [stacks.parse(line)]})


@pytest.mark.parametrize(
    ("samples", "is_remarked_on"),
    [
        pytest.param([sample(0, LOADS), sample(0, LOADS)], True, id="still"),
        pytest.param([sample(0, LOADS), sample(0, WAITS)], False, id="moving"),
        pytest.param([sample(0, WAITS, steps="on-time")], False, id="stepping"),
        pytest.param([sample(0, WAITS, steps="overdue")], True, id="overdue"),
        pytest.param([sample(0, LOADS, steps="on-time", age=20)], True, id="stuck since a step that was on time"),
        pytest.param([], False, id="no Python"),
    ],
)
def test_only_ranks_that_stand_still_are_remarked_on(samples, is_remarked_on):
    assert bool(silence.notice(stacks.ranks_of({0: samples}))) == is_remarked_on


def pace_of(*times):
    pace = Pace()
    for at in times:
        silence.note_output(pace, at)
    return pace


@pytest.mark.parametrize(
    ("pace", "due"),
    [
        pytest.param(pace_of(*(at + line / 2 for at in range(30, 150, 30) for line in range(3))), 237, id="bursts"),
        pytest.param(pace_of(), 25, id="nothing printed yet"),
        pytest.param(pace_of(20, 100, 101, 102, 103), 118, id="a slow start, then a second a step"),
        pytest.param(
            pace_of(*(at + burst / 1000 for at in range(100, 500, 100) for burst in range(20))), 800, id="slow"
        ),
    ],
)
def test_the_first_look_follows_the_jobs_own_pace(pace, due):
    assert silence.look_due_at(pace, 10, 0, 2) == pytest.approx(due, abs=0.1)


def test_a_day_of_silence_costs_few_looks():
    looks, pace = [0], pace_of(1)
    while looks[-1] < 86400:
        looks.append(silence.look_due_at(pace, 0, looks[-1], 2) + 5)
    assert sum(at < 600 for at in looks[1:]) == 5
    assert len(looks) < 160


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/opt/venv/lib/python3.11/site-packages/torch/a.py", "@torch/a.py"),
        ("/trainjob/scratch/requirements/packages/torch/a.py", "@torch/a.py"),
        ("/trainjob/scratch/python/trainjob_curves.py", "@trainjob_curves.py"),
        ("/src/packages/train.py", "/src/packages/train.py"),
    ],
)
def test_the_pod_marks_the_files_of_libraries(path, shown):
    script = pod.scripts("stacks.sh")["stacks.sh"] + "tj_join_frames"
    joined = subprocess.check_output(["sh", "-c", script], input=f'  File "{path}", line 3 in step\n', text=True)
    assert joined.strip() == f"|{shown}:3:step"

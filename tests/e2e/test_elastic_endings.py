"""An elastic job is green when every node of its last round has exited 0, and only then."""

import secrets
import textwrap

import pytest

from tests.harness.dags import SMALL_SCRATCH, assert_green, error_of, python, shared_folder, start
from tests.harness.frameworks import result_of
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.slow
TRAINING = """
    import os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    if dist.get_world_size() < int(os.environ["ROUND_SIZE"]):
        time.sleep(600)  # torchrun starts another round when the last node comes
    dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()
"""
BAD_SHARD = """
    if os.environ["TRAINJOB_NODE_RANK"] == "1":
        time.sleep(8)  # otherwise torchrun finds the others still running, and starts them all again
        raise OSError(28, "No space left for the shard")
"""
# torchrun waits 300 s for a node that does not finish, and has no option or variable for that.
SHORT_BARRIER = """
    from torch.distributed import run
    from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent as Agent

    wait = Agent._exit_barrier

    def wait_briefly(agent):
        agent._exit_barrier_timeout = 20
        wait(agent)

    Agent._exit_barrier = wait_briefly
    run.main()
"""
TORCHRUN = "torchrun $TRAINJOB_FILES_DIR/main.py || exit\n"


def elastic(command, round_size, script=TRAINING, **arguments):
    job = python(script, nodes=(2, 3), env={"ROUND_SIZE": round_size, "OMP_NUM_THREADS": 1}, **arguments)
    job["files"]["short_barrier.py"] = textwrap.dedent(SHORT_BARRIER)
    return {**job, "command": ["sh", "-c", command]}


@pytest.mark.parametrize("barrier", ["short", "default"])
def test_a_rank_that_fails_after_the_last_collective_fails_the_task(airflow, namespace, barrier):
    launcher = {"short": "python $TRAINJOB_FILES_DIR/short_barrier.py", "default": "torchrun"}[barrier]
    launch = f"{launcher} $TRAINJOB_FILES_DIR/main.py"
    # The nodes exit within a moment of each other, so one job holds node 1 back for its failure to be seen last.
    tasks = {
        "seen_at_once": elastic(f"exec {launch}", 3, TRAINING + BAD_SHARD),
        "seen_last": elastic(f"{launch} || {{ sleep 8; exit 1; }}", 3, TRAINING + BAD_SHARD, deferrable=True),
    }
    run = start(airflow, namespace, **tasks)
    states = [run.wait_task(task, {"success", "failed"}, timeout=600)["state"] for task in tasks]
    assert states == ["failed", "failed"]
    for task in tasks:
        assert "OSError: [Errno 28] No space left for the shard" in error_of(run, task)
    namespace.assert_empty()


def test_a_node_that_works_on_after_node_0_has_exited_is_waited_for(airflow, namespace, tmp_path):
    def uploading(name):
        upload = f"if [ $TRAINJOB_NODE_RANK = 1 ]; then sleep 20; touch /out/{name}.uploaded; fi"
        return elastic(TORCHRUN + upload, 3, deferrable=name == "deferred", **shared_folder(tmp_path))

    tasks = {name: uploading(name) for name in ("blocking", "deferred")}
    run = start(airflow, namespace, **tasks)
    assert_green(run, tasks, timeout=300)
    assert {path.stem for path in tmp_path.glob("*.uploaded")} == set(tasks)
    namespace.assert_empty()


def test_a_spare_that_never_joined_does_not_hold_the_task_back(airflow, namespace, tmp_path):
    resource = f"example.com/device-{secrets.token_hex(3)}"
    namespace.cluster.add_resource(resource, 1)
    wait = "[ $TRAINJOB_NODE_RANK != 2 ] || until [ -e /out/late ]; do sleep 0.5; done\n"
    folder = shared_folder(tmp_path)
    tasks = {
        "unscheduled": elastic(f"{TORCHRUN}touch /out/unscheduled", 2, extra_resources={resource: 1}, **folder),
        "late": elastic(f"{wait}{TORCHRUN}touch /out/late", 2, deferrable=True, **folder),
    }
    run = start(airflow, namespace, **tasks)
    wait_until(lambda: all((tmp_path / task).exists() for task in tasks), run.report, timeout=300)
    assert_green(run, tasks, timeout=60)
    namespace.assert_empty()


def test_a_node_with_a_full_disk_is_not_taken_for_a_spare(namespace):
    filler = "$TRAINJOB_DIR/scratch/filler"
    job = elastic(f"cat /dev/zero >{filler}; {TORCHRUN}rm {filler}", 3, pod_patch=SMALL_SCRATCH)
    assert result_of(namespace, **job) is None

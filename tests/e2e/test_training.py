"""PyTorch through a real scheduler, API server and triggerer, on the real cluster."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.dags import failure, python, start

DAGS = Path(__file__).resolve().parents[2] / "dags"
DDP = (DAGS / "training/ddp.py").read_text()


@pytest.fixture(scope="module")
def weights_of_one_process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    env = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "TRAINJOB_RUN_KEY": "key"}
    env |= {"TRAINJOB_DIR": str(folder), "TRAINJOB_RESULT_FILE": str(folder / "result")}
    command = [sys.executable, DAGS / "training/ddp.py", "--checkpoints", folder]
    subprocess.run(command, env={**os.environ, **env}, check=True, capture_output=True)
    return json.loads((folder / "result").read_text())["weights"]


@pytest.mark.local
def test_several_nodes_reach_the_weights_of_one_process(airflow, namespace, weights_of_one_process):
    run = start(
        airflow,
        namespace,
        launched=python(DDP, nodes=2, procs_per_node=2, launcher="torchrun"),
        plain=python(DDP, nodes=3, deferrable=True),
    ).wait(timeout=240)
    for task, world_size in (("launched", 4), ("plain", 3)):
        assert run.xcom(task)["world_size"] == world_size
        assert run.xcom(task)["weights"] == pytest.approx(weights_of_one_process, abs=1e-9)
    namespace.assert_empty()


@pytest.mark.local
def test_a_rank_that_raises_is_blamed_and_its_traceback_ends_the_log(airflow, namespace):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(10**9):
            if step == 20 and dist.get_rank() == 1:
                raise ValueError("the shard is corrupt")
            dist.all_reduce(torch.ones(1))
    """
    run = start(
        airflow,
        namespace,
        plain=python(script, nodes=3),
        launched=python(script, nodes=2, launcher="torchrun", deferrable=True),
    )
    for task in ("plain", "launched"):
        end = failure(run, task)
        assert "TrainJobFailedError" in end
        assert "node 1 exited with code 1" in end
        assert "Traceback (most recent call last)" in end
        assert "ValueError: the shard is corrupt" in end
    namespace.assert_empty()

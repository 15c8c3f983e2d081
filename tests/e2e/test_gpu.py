"""NCCL and CUDA's real errors, on the local backend. These need one GPU, and PyTorch for the `python3` on PATH."""

import re
import shutil
import subprocess
import textwrap

import pytest

from airflow_provider_trainjobs import (
    TrainJobFailedError,
    TrainJobHardwareError,
    TrainJobStalledError,
    cli,
)
from tests.e2e.test_one_group import ACCELERATE, FIT, LIGHTNING, TRAINER
from tests.harness.dags import python
from tests.harness.frameworks import assert_trained_together, result_of, submitted
from tests.harness.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="this machine has no GPU")]
# NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
TWO_HOSTS = 'export NCCL_HOSTID=node-$TRAINJOB_NODE_RANK NODE_NAME=node-$((TRAINJOB_NODE_RANK + 1)); exec "$@"'
LOOPBACK_ONLY = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1, "NCCL_NET": "Socket"}
DDP = """\
import datetime, os, time, torch, torch.distributed as dist

def wait_for_shard():
    time.sleep(600)

def fail():
    exec(os.environ["FAULT"])

dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=int(os.environ.get("PATIENCE", 600))))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 9):
    if step == 5 and dist.get_rank() == 1 and os.environ["TRAINJOB_ATTEMPT"] == "1":
        fail()
    loss = model(torch.randn(8, 64, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    print('TRAINJOB_METRICS {"step": %d, "loss": %f}' % (step, loss.item()))
    time.sleep(0.5)
print(os.environ["TRAINJOB_ATTEMPT"], file=open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
dist.destroy_process_group()
"""
STUCK = r"rank 1 on node 1 is in wait_for_shard \(main\.py:4\)"


@pytest.fixture(autouse=True)
def _local_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINJOBS_LOCAL_DIR", str(tmp_path / "local"))


def on_the_gpu(script, *launcher, env=(), **arguments):
    command = ["sh", "-c", TWO_HOSTS, "sh", *launcher, "$(TRAINJOB_FILES_DIR)/main.py"]
    return python(script, command=command, env=LOOPBACK_ONLY | dict(env), log_ranks="all", **arguments)


@pytest.mark.parametrize(
    ("library", "script", "launcher"),
    [
        ("accelerate", ACCELERATE, ["accelerate", "launch"]),
        ("transformers", TRAINER, ["accelerate", "launch"]),
        ("transformers", TRAINER, ["torchrun"]),
        ("lightning", LIGHTNING, ["python3"]),
    ],
    ids=["Accelerate", "Trainer by Accelerate", "Trainer by torchrun", "Lightning"],
)
def test_libraries_form_one_nccl_group_with_no_flag(library, script, launcher):
    if subprocess.run(["python3", "-c", f"import {library}"], check=False).returncode:
        pytest.skip(f"{library} is not installed")
    checked = textwrap.dedent(FIT + script).replace(
        "def report():", "def report():\n    assert dist.get_backend() == 'nccl'"
    )
    assert_trained_together(result_of(None, **on_the_gpu(checked, *launcher)))


def test_the_stacks_of_a_hang(capsys):
    with submitted(None, **on_the_gpu(DDP, "torchrun", env={"FAULT": "wait_for_shard()"})) as (hook, job):
        wait_until(lambda: "".join(hook.logs(job)).count('"step": 4') == 2, "the fourth step", 120, 0.5)
        cli.main(["stack", job["name"], "--backend", "local"])
    assert re.search(f"^{STUCK}; rank 0 on node 0 ", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize("limit", [{"env": {"PATIENCE": 15}}, {"stall_timeout": 20}], ids=["NCCL's", "stall_timeout"])
def test_a_timeout_names_the_stuck_rank(limit):
    job = on_the_gpu(DDP, "torchrun", max_restarts=0, **limit)
    job["env"]["FAULT"] = "wait_for_shard()"
    with pytest.raises(TrainJobStalledError, match=STUCK):
        result_of(None, **job)


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("torch.empty(2**40, device='cuda')", "CUDA out of memory"),
        ("torch.ones(2, device='cuda')[torch.tensor([5], device='cuda')].item()", "device-side assert"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
    ],
    ids=["out of memory", "an assert", "killed"],
)
def test_the_codes_errors_are_blamed_on_their_node_and_not_on_the_machine(fault, text):
    with pytest.raises(TrainJobFailedError, match=f"(?s)node 1 .*{text}") as error:
        result_of(None, **on_the_gpu(DDP, "torchrun", env={"FAULT": fault}))
    assert not isinstance(error.value, TrainJobHardwareError | TrainJobStalledError)


def test_the_group_restarts_after_a_passing_error():
    assert result_of(None, **on_the_gpu(DDP, "torchrun", env={"FAULT": "1 / 0"}, restart_exit_codes=[1])) == 2

"""Scripts whose authors never heard of this provider train as one group, or their task is red."""

import json
import textwrap
import time

import pytest

from airflow_provider_trainjobs import TrainJobFailedError, TrainJobHook, TrainJobInvalidError
from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from tests.harness.dags import SMALL_SCRATCH, TRAIN, error_of, python, start
from tests.harness.frameworks import SCRIPT, assert_trained_together, example_script, installed, result_of
from tests.harness.mpi import EXEC, MAIN, mpi, run, with_exec_rights

slow = pytest.mark.slow
FIT = """
    import json, os, torch, torch.distributed as dist

    torch.manual_seed(0)
    inputs = torch.randn(2560, 2)
    rows = list(zip(inputs, inputs @ torch.tensor([[2.0], [-3.0]]) + 0.1 * torch.randn(2560, 1)))
    layer = torch.nn.Linear(2, 1, bias=False)

    def report():
        ranks = [None] * dist.get_world_size()
        dist.all_gather_object(ranks, {"host": os.environ["NODE_NAME"], "weights": layer.weight[0].tolist()})
        if dist.get_rank() == 0:
            print(json.dumps({"ranks": ranks}), file=open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
        dist.barrier()
"""
TRAINER = """
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, features, labels):
            return {"loss": torch.nn.functional.mse_loss(self.layer(features), labels)}

    settings = TrainingArguments("/tmp/out", learning_rate=0.2, num_train_epochs=1, save_strategy="no")
    Trainer(Model(), settings, train_dataset=[{"features": x, "labels": y} for x, y in rows]).train()
    report()
"""
LIGHTNING = """
    import lightning

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.2)

    model = Model()
    model.layer = layer
    lightning.Trainer(max_epochs=1, barebones=True).fit(model, torch.utils.data.DataLoader(rows, 16))
    report()
"""
TWO_DEVICES = LIGHTNING.replace("max_epochs=1", "max_epochs=1, devices=2")
ACCELERATE = """
    from accelerate import Accelerator

    accelerator = Accelerator()
    parts = layer, torch.optim.SGD(layer.parameters(), lr=0.2), torch.utils.data.DataLoader(rows, 16)
    model, optimizer, batches = accelerator.prepare(*parts)
    for features, targets in batches:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(features), targets))
        optimizer.step()
    report()
    accelerator.end_training()
"""
FABRIC = """
    import lightning

    fabric = lightning.Fabric(devices=2)
    fabric.launch()
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=0.2))
    for features, targets in fabric.setup_dataloaders(torch.utils.data.DataLoader(rows, 16)):
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.mse_loss(model(features), targets))
        optimizer.step()
    report()
"""
ONE_EACH, TWO_EACH = ("node-1", "node-2"), ("node-1", "node-2") * 2
LAUNCH = ["accelerate", "launch"]


def library_job(cluster, script, launcher, **arguments):
    job = {"framework": "torch", "nodes": 2, "files": {"train.py": textwrap.dedent(FIT + script)}}
    return {**job, "command": [*launcher, SCRIPT], **installed(cluster, "lightning"), **arguments}


@slow
@pytest.mark.parametrize(
    ("script", "launcher", "arguments", "hosts"),
    [
        pytest.param(TRAINER, ["torchrun"], {}, ONE_EACH, id="Trainer by torchrun"),
        pytest.param(TRAINER, LAUNCH, {"watch_python": False}, ONE_EACH, id="Trainer by accelerate"),
        pytest.param(ACCELERATE, ["python"], {}, ONE_EACH, id="Accelerate by python"),
        pytest.param(ACCELERATE, LAUNCH, {"procs_per_node": 2}, TWO_EACH, id="Accelerate, two a node"),
        pytest.param(LIGHTNING, ["python"], {"watch_python": False}, ONE_EACH, id="Lightning by python"),
        pytest.param(LIGHTNING, ["torchrun"], {"procs_per_node": 2}, TWO_EACH, id="Lightning by torchrun"),
        pytest.param(TWO_DEVICES, ["python"], {}, TWO_EACH, id="Lightning with devices=2"),
    ],
)
def test_libraries_form_one_group_with_no_flag(cluster, namespace, script, launcher, arguments, hosts):
    assert_trained_together(result_of(namespace, **library_job(cluster, script, launcher, **arguments)), hosts)


@slow
def test_accelerates_config_file_wins_and_gets_what_it_lacks(cluster, namespace):
    job = library_job(cluster, ACCELERATE, [*LAUNCH, "--config_file", "$(TRAINJOB_FILES_DIR)/config.yaml"])
    job["files"]["config.yaml"] = "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 4\nuse_cpu: false\n"
    assert_trained_together(result_of(namespace, **job), TWO_EACH)


@slow
def test_lightning_with_more_devices_than_torchrun_starts_names_procs_per_node(cluster, namespace):
    with pytest.raises(TrainJobFailedError, match="set procs_per_node to Lightning's `devices`"):
        result_of(namespace, **library_job(cluster, TWO_DEVICES, ["torchrun"]))


@slow
def test_lightning_that_waits_for_processes_that_nobody_starts_names_procs_per_node(cluster, namespace):
    with pytest.raises(TrainJobInvalidError, match=r"(?s)waits for 4 processes.*procs_per_node"):
        result_of(namespace, **library_job(cluster, TWO_DEVICES, ["python"], watch_python=False))


@slow
def test_fabric_starts_its_own_processes_in_a_pytorchjob_of_one_pod(cluster, namespace, tmp_path):
    job = library_job(cluster, FABRIC, ["python"], watch_python=False)
    container = {"name": "pytorch", "image": job.pop("image"), "command": job.pop("command")}
    master = {"replicas": 1, "template": {"spec": {"containers": [container]}}}
    spec = {"pytorchReplicaSpecs": {"Master": master}}
    (tmp_path / "job.yaml").write_text(
        json.dumps({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": spec})
    )
    del job["nodes"], job["framework"]
    result = result_of(namespace, **assemble({}, {**job, "manifest": "job.yaml"}, Origin([tmp_path])).arguments)
    assert_trained_together(result, [result["ranks"][0]["host"]] * 2)


ALONE = """
    import os, sys, time, torch

    if "GROUP" in os.environ:
        torch.distributed.init_process_group("gloo")
    optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), lr=0.1)
    for _ in range(int(os.environ.get("STEPS", 1))):
        optimizer.step()
        time.sleep(0.1)
"""
SLOW_PREPARATION = """
    time.sleep(61)
    optimizer.step()
    time.sleep(3)
    torch.distributed.init_process_group("gloo")
"""


@pytest.mark.local
def test_copies_that_train_apart_fail_the_task_with_no_retry(airflow, namespace):
    run = start(airflow, namespace, apart=python(ALONE, retries=1), plain=python(ALONE, framework="plain"))
    assert run.wait_task("apart", "failed", 120)["try_number"] == 1
    message = error_of(run, "apart")
    assert "its 2 nodes did not train as one group" in message
    assert "stepped an optimizer with no process group" in message
    assert 'framework="plain"' in message
    run.wait_task("plain", "success", 120)
    namespace.assert_empty()


@slow
def test_a_group_on_each_node_is_stopped_after_a_minute(namespace):
    line = f"flag=--standalone; torchrun $flag --nnodes=$((1)) --nproc-per-node=2 {MAIN}"
    began = time.monotonic()
    with pytest.raises(TrainJobInvalidError, match="with a process group of 2, with 2 on this node"):
        result_of(namespace, **python(ALONE, env={"GROUP": 1, "STEPS": 10**5}, command=["bash", "-c", line]))
    assert time.monotonic() - began > 60


@slow
@pytest.mark.parametrize(
    "job",
    [
        pytest.param(python("import torch; torch.nn.Linear(2, 1)(torch.ones(2))"), id="nothing trains"),
        pytest.param(python(ALONE, watch_python=False), id="no hook"),
        pytest.param(python(ALONE, command=["python", "-I", MAIN]), id="isolated Python"),
        pytest.param(python(ALONE, env={"GROUP": 1, "STEPS": 650}), id="one group for over a minute"),
        pytest.param(
            python(
                ALONE
                + "    torch.distributed.init_process_group('gloo')\n    torch.distributed.destroy_process_group()"
            ),
            id="a step before the group",
        ),
        pytest.param(python(ALONE + SLOW_PREPARATION), id="two steps a minute apart before the group"),
    ],
)
def test_without_evidence_there_is_no_verdict(namespace, job):
    assert result_of(namespace, **job) is None


@slow
def test_a_group_that_formed_on_a_full_disk_counts(namespace):
    fill = 'cat /dev/zero >"$TRAINJOB_DIR/scratch/filler"'
    command = ["sh", "-c", f'{fill}; python {MAIN}; rm "$TRAINJOB_DIR/scratch/filler"']
    assert result_of(namespace, **python(ALONE, env={"GROUP": 1}, command=command, pod_patch=SMALL_SCRATCH)) is None


@slow
def test_copies_that_train_apart_fail_under_deepspeed_too(namespace):
    with pytest.raises(TrainJobInvalidError, match="stepped an optimizer with no process group"):
        result_of(namespace, **python(ALONE, framework="deepspeed"))


def test_a_contradiction_is_refused_before_anything_is_created(namespace):
    command = ["torchrun", "--standalone", "--nnodes=1", "train.py"]
    with pytest.raises(TrainJobInvalidError, match="`torchrun --standalone` disagrees with the job's 2 nodes"):
        TrainJobHook(namespace.conn_id).submit("job", framework="torch", image=TRAIN, nodes=2, command=command)
    assert namespace.leftovers() == []


@with_exec_rights
@pytest.mark.parametrize(
    "job",
    [
        pytest.param(mpi(procs_per_node=2, command=["mpirun", "-np", "2", "python", MAIN]), id="too few ranks"),
        pytest.param(mpi(command=["python", MAIN]), id="no launcher", marks=slow),
        pytest.param(
            mpi(
                options={**EXEC, "separate_launcher": True},
                procs_per_node=2,
                command=["mpirun", "-np", "2", "python", MAIN],
            ),
            id="over exec",
            marks=slow,
        ),
    ],
)
def test_an_mpi_node_that_ran_no_rank_fails_the_task(namespace, job):
    with pytest.raises(TrainJobInvalidError, match=r"did not train as one group: node \d ran no rank"):
        run(namespace, job)


@slow
def test_ranks_that_are_not_pythons_count(namespace):
    assert run(namespace, mpi(command=["sh", "-c", "mpirun -np $((1)) python -c pass && mpirun sleep 2"])) is None


@slow
def test_horovodrun_behind_an_activated_environment_fails_the_task(cluster, namespace):
    job = installed(cluster, "hvd")
    line = f"export PATH={job['env']['PYTHONPATH']}/bin:$PATH; horovodrun -np 2 python {MAIN}"
    script = example_script("horovod_regression")["train.py"]
    with pytest.raises(TrainJobInvalidError, match=r"(?s)node 1 ran no rank.*--hostfile \$TRAINJOB_HOSTFILE"):
        run(namespace, mpi(script, options={"name": "horovod"}, command=["bash", "-c", line], **job))
    advised = line.replace("-np 2", "-np 2 --hostfile $TRAINJOB_HOSTFILE")
    job = mpi(script, options={"name": "horovod"}, command=["bash", "-c", advised], **job)
    assert_trained_together(run(namespace, job, "advised"))

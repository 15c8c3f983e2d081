"""Machines that fail. No GPU is involved: a script raises the errors that a broken one gives."""

import contextlib
import socket

import pytest

from airflow_provider_trainjobs import Preset, TrainJobFailedError, TrainJobHardwareError
from tests.harness.dags import assert_green, both_modes, error_of, pods_of_job, python, shell, start
from tests.harness.frameworks import SPREAD, result_of, submitted
from tests.harness.mpi import mpi
from tests.harness.waiting import wait_until

slow = pytest.mark.slow
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ADVICE = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n"
[TRAINER] = SPREAD["spec"]["containers"]
HOST = "kubernetes.io/hostname"
TRAINS = f"""
    import json, os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    for step in range(1, 6):
        if step == 3 and os.environ["NODE_NAME"] == "node-2":
            raise RuntimeError({ECC.partition(": ")[2] + ADVICE!r})
        dist.all_reduce(torch.ones(1))
        print("TRAINJOB_METRICS", json.dumps({{"step": step}}))
        time.sleep(0.2)
    hosts = [None] * dist.get_world_size()
    dist.all_gather_object(hosts, os.environ["NODE_NAME"])
    json.dump(hosts, open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
    os._exit(0)
"""
REPORT_HOST = 'echo \\"$NODE_NAME\\" >$TRAINJOB_RESULT_FILE'


def placed(*, required=None, apart=False):
    """Arguments for pods that know their machine, and would rather have node-2 or one machine each."""
    prefer = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["node-2"]}]},
    }
    affinity = {"preferredDuringSchedulingIgnoredDuringExecution": [prefer]}
    if required:
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": required}]}
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}
    spec = SPREAD["spec"] if apart else {"containers": [TRAINER], "affinity": {"nodeAffinity": affinity}}
    return {"pod_patch": {"spec": spec}}


def fails_on_node_2(line=ECC):
    return f'[ "$NODE_NAME" != node-2 ] || {{ echo "{line}"; exit 1; }}; {REPORT_HOST}'


def test_a_group_restarts_off_a_broken_machine_with_no_retry(airflow, namespace):
    run = start(airflow, namespace, train=python(TRAINS, launcher="torchrun", deferrable=True, **placed(apart=True)))
    assert_green(run, ["train"], timeout=180)
    assert run.xcom("train") == ["node-1", "node-1"]
    log = "\n".join(run.log("train"))
    assert "machine node-2 has an uncorrectable ECC error. This is restart 1 of 3." in log
    assert "Machines with hardware errors: node-2." in log
    assert "Goodput: " in log
    namespace.assert_empty()


def test_the_tasks_retry_keeps_off_the_machine_too(airflow, namespace):
    tasks = both_modes(train=shell(fails_on_node_2(), nodes=1, max_restarts=0, retries=1, **placed()))
    run = start(airflow, namespace, **tasks)
    assert_green(run, tasks, try_number=2)
    for task in tasks:
        assert "machine node-2 has an uncorrectable ECC error" in error_of(run, task, 1)
        assert run.xcom(task) == "node-1"


@slow
def test_a_job_that_fits_nowhere_else_tries_the_machine_again(namespace):
    job = shell(fails_on_node_2(), nodes=1, max_restarts=1, placement_timeout=3, **placed(required=["node-2"]))
    with submitted(namespace, **job) as (hook, reference):
        with pytest.raises(TrainJobHardwareError) as caught:
            hook.wait(reference)
        assert hook.status(reference)["attempt"] == 3
    assert caught.value.diagnosis.machine == "node-2"


@slow
def test_one_error_on_several_machines_excludes_none(namespace):
    script = f'[ $TRAINJOB_ATTEMPT != 1 ] || {{ echo "{ECC}"; sleep 0.5; exit 1; }}'
    with submitted(namespace, **shell(script, **placed(apart=True))) as (hook, job):
        hook.wait(job)
        assert {pod["spec"]["nodeName"] for pod in pods_of_job(namespace, job).values()} == {"node-1", "node-2"}
        assert hook.status(job)["attempt"] == 2


@slow
def test_a_preset_adds_patterns_and_the_codes_errors_are_not_the_machines(namespace):
    preset = Preset(hardware_patterns={"a failed TPU": r"TPU chip \d+ halted"})
    assert (
        result_of(namespace, **shell(fails_on_node_2("TPU chip 3 halted"), nodes=1, **placed(), **preset)) == "node-1"
    )
    line = "RuntimeError: CUDA error: an illegal memory access was encountered"
    with pytest.raises(TrainJobFailedError) as caught:
        result_of(namespace, **shell(fails_on_node_2(line), nodes=1, **placed()))
    assert type(caught.value) is TrainJobFailedError


@slow
def test_an_mpi_ranks_error_is_its_own_machines_and_not_the_launchers(namespace):
    script = f"""
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1:
            raise RuntimeError({ECC!r})
        MPI.COMM_WORLD.Barrier()
    """
    with submitted(namespace, **mpi(script, max_restarts=0, **placed(apart=True))) as (hook, job):
        hook.wait(job, until="submitted")
        worker = wait_until(lambda: pods_of_job(namespace, job).get(1, {}).get("spec", {}).get("nodeName"), "a pod", 60)
        with pytest.raises(TrainJobHardwareError) as caught:
            hook.wait(job)
    assert (caught.value.diagnosis.machine, caught.value.diagnosis.rank) == (worker, 1)


@slow
def test_the_machine_and_the_goodput_reach_statsd(airflow, namespace, restart_with):
    def received():
        with contextlib.suppress(BlockingIOError):
            while True:
                metrics.extend(listener.recv(65536).decode().splitlines())
        return {line.partition(":")[0].removeprefix("airflow.trainjobs.") for line in metrics}

    steps = """for n in 1 2 3; do echo 'TRAINJOB_METRICS {"step": '$n', "loss": NaN}'; sleep 0.5; done; """
    metrics = []
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        settings = {"ON": "True", "HOST": "127.0.0.1", "PORT": str(listener.getsockname()[1])}
        settings = {f"AIRFLOW__METRICS__STATSD_{name}": value for name, value in settings.items()}
        restart_with(**settings, AIRFLOW__METRICS__METRICS_ALLOW_LIST="trainjobs")
        run = start(airflow, namespace, train=shell(steps + fails_on_node_2(), nodes=1, **placed()))
        assert_green(run, ["train"])
        assert received() >= {"hardware_errors.node-2", "restarts.hardware", "goodput", "lost_duration"}
    assert len([line for line in run.log("train") if "loss" in line and "finite" in line]) == 2

"""Each feature through the hook and the command line, on small and large inputs."""

import subprocess
import sys
import time
from pathlib import Path

from airflow.sdk._shared.logging import configure_logging

from airflow_provider_trainjobs import TrainJobHook
from tests.bench import waiting, workloads
from tests.harness.dags import TRAIN, shell


def seconds(function, *args, **kwargs):
    began = time.monotonic()
    function(*args, **kwargs)
    return time.monotonic() - began


def through_the_hook(bench):
    configure_logging(log_level="WARNING")
    yield "job", "submit until finished, s", "delete, s"
    with bench.namespace() as namespace:
        hook, local = TrainJobHook(namespace.conn_id), TrainJobHook(backend="local")
        hook.list_jobs()  # imports
        mpi = {"framework": "mpi", "image": TRAIN, "command": ["mpirun", "hostname"]}
        cases = [
            *((f"{nodes} pods meet", hook, workloads.ours(namespace, nodes=nodes)) for nodes in (2, 10, 30, 100)),
            *((f"Open MPI over ssh, {nodes} pods", hook, {**mpi, "nodes": nodes}) for nodes in (2, 10)),
            *((f"{count} log lines", hook, shell(f"seq {count}", nodes=1)) for count in (100, 15_000, 2_000_000)),
            *((f"local backend, {nodes} nodes", local, shell("true", nodes=nodes)) for nodes in (2, 32)),
        ]
        for position, (name, through, job) in enumerate(cases):
            began = time.monotonic()
            reference = through.submit(f"case-{position}", **job)
            through.wait(reference)
            yield name, time.monotonic() - began, seconds(through.delete, reference)
        yield (
            "1,024 pods, submitted to a queue",
            seconds(hook.submit, "big", **shell("true", 1024, kueue_queue="never")),
            "",
        )


def through_the_command(bench):
    def trainjobs(*words):
        command = [Path(sys.executable).with_name("trainjobs"), *words]
        return min(seconds(subprocess.run, command, check=True, capture_output=True) for _ in range(3))

    yield "command", "s"
    for nodes in (2, 1024):
        container = "{name: pytorch, image: image, command: [torchrun, train.py]}"
        workers = f"{{Worker: {{replicas: {nodes}, template: {{spec: {{containers: [{container}]}}}}}}}}"
        manifest = bench.folder / "job.yaml"
        manifest.write_text(f"apiVersion: kubeflow.org/v1\nkind: PyTorchJob\nspec: {{pytorchReplicaSpecs: {workers}}}")
        yield f"render, {nodes} nodes", trainjobs("render", manifest)
    for count in (10, 1000):
        with bench.namespace() as namespace:
            names = waiting.queue_jobs(namespace, count)
            time.sleep(count / 100)
            yield f"list, {count} jobs", trainjobs("list", "--kubeconfig", namespace.kubeconfig)
            yield f"status, among {count} jobs", trainjobs("status", names[0], "--kubeconfig", namespace.kubeconfig)

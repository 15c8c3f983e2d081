"""Runs triggers in one event loop, as a triggerer does, and prints what they cost, start-up included."""

import asyncio
import gc
import importlib
import json
import os
import sys
import time

import airflow.jobs.triggerer_job_runner  # noqa: F401 - a triggerer has all this loaded before any trigger
import psutil
from airflow.sdk import BaseHook

MODULES = {
    "ours": "airflow_provider_trainjobs.triggers",
    "incumbent": "airflow.providers.cncf.kubernetes.triggers.job",
}


def trigger_for(request, name):
    module, namespace = importlib.import_module(MODULES[request["side"]]), request["namespace"]
    if request["side"] == "incumbent":
        return module.KubernetesJobTrigger(
            f"{name}-a1", namespace, [], namespace, "base", kubernetes_conn_id=request["conn_id"]
        )
    job = {"name": name, "namespace": namespace, "backend": "kubernetes", "kubernetes_conn_id": request["conn_id"]}
    return module.TrainJobTrigger(job, "finished", 1)


async def main(request):
    process, blocks, tasks = psutil.Process(), [0.0], []

    async def watchdog():
        while True:
            began = time.monotonic()
            await asyncio.sleep(0.05)
            blocks.append(time.monotonic() - began - 0.05)

    async def start(names):
        for name in names:
            await asyncio.sleep(0)
            tasks.append(asyncio.ensure_future(anext(trigger_for(request, name).run())))

    tasks.append(asyncio.create_task(watchdog()))
    # Imports are paid once in a triggerer's life. They count towards the longest block, not towards a job's cost.
    await start(request["jobs"][:1])
    await asyncio.sleep(0)
    while not process.net_connections():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    cpu, memory, began = time.process_time(), process.memory_info().rss, time.monotonic()
    await start(request["jobs"][1:])
    await asyncio.sleep(request["seconds"] - (time.monotonic() - began))
    assert not [task.result() for task in tasks if task.done()]
    cost = {
        "cpu": time.process_time() - cpu,
        "connections": len(process.net_connections()),
        "mb": (process.memory_info().rss - memory) / 2**20 / len(request["jobs"]),
        "block": max(blocks),
    }
    print(json.dumps(cost), flush=True)
    os._exit(0)  # closing hundreds of clients is not part of the measure


request = json.load(sys.stdin)
BaseHook.get_connection(request["conn_id"])
gc.freeze()  # as the triggerer does
asyncio.run(main(request))

"""A Ray job on two pods: ours, a bare `ray start`, and `ray symmetric-run`. All pass the same gate."""

import os
import secrets
import statistics
import time

from airflow_provider_trainjobs import Role
from airflow_provider_trainjobs.model.merging import layered
from tests.harness.frameworks import SCRIPT, installed, submitted

RUNS = int(os.environ.get("BENCH_RUNS", "5"))
DRIVER = """
import json, os, time
import ray

ray.init()
while len(ray.nodes()) < 2:  # Only a bare `ray start` leaves this to the driver.
    time.sleep(0.05)
places = [{"node:" + node["NodeManagerAddress"]: 0.01} for node in ray.nodes()]
ray.get([ray.remote(lambda: 0).options(resources=place).remote() for place in places])
with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
    json.dump(time.time(), file)
"""
HEAD = "$TRAINJOB_LEADER_ADDR:6379"
OWN = "--node-ip-address $TRAINJOB_POD_IP"
SYMMETRIC = f"exec ray symmetric-run --address {HEAD} --min-nodes 2 -- python {SCRIPT}"


def _by_hand(head, worker):
    roles = {
        "master": Role(command=["sh", "-c", head]),
        "worker": Role(nodes=1, helper=True, command=["sh", "-c", worker]),
    }
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_USAGE_STATS_ENABLED": "0"}
    return {"framework": "plain", "roles": roles, "env": env, "watch_python": False, "grace_period": 1}


def side_by_side(bench):
    sides = {
        "ray start": _by_hand(
            f"ray start --head {OWN} && RAY_ADDRESS={HEAD} exec python {SCRIPT}",
            f"exec ray start --address {HEAD} {OWN} --block",
        ),
        "ours": {"framework": "ray", "nodes": 2, "command": ["python", SCRIPT]},
        "ray symmetric-run": _by_hand(SYMMETRIC, SYMMETRIC),
    }
    common = {**installed(bench.cluster, "ray"), "files": {"train.py": DRIVER}, "log_ranks": "none"}
    runs = {side: [] for side in sides}
    with bench.namespace() as namespace:
        for _ in range(RUNS):
            for side, arguments in sides.items():
                began = time.time()
                with submitted(namespace, **layered(common, arguments)) as (hook, job):
                    runs[side].append((hook.wait(job) - began, time.time() - began))
    yield "side", "median seconds until a task has run on each node", "until the job has succeeded", "the latter's runs"
    for side, times in runs.items():
        used, done = zip(*times, strict=True)
        yield side, statistics.median(used), statistics.median(done), ", ".join(f"{run:.1f}" for run in sorted(done))

"""What it costs to wait: many triggers in one event loop, on suspended Jobs."""

import json
import subprocess
import sys
import time

from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job
from tests.harness.dags import shell

HEADER = ("side", "jobs", "CPU s a minute", "requests a minute", "connections", "MB a job", "longest block s")


def queue_jobs(namespace, count, **arguments):
    spec, plan = plan_job(shell("true", **{"nodes": 4, "kueue_queue": "never", **arguments}), Site())
    names, objects = [], []
    for index in range(count):
        owner = Owner("bench", "bench", "train", "run", index)
        names.append(owner.job_name(1))
        rendered = render(Submission(spec, plan, owner), names[-1], namespace.name, time.time())
        objects += rendered[:1]  # a waiting trigger reads only the Job
    for first in range(0, len(objects), 500):
        namespace.create(*objects[first : first + 500])
    return names


def measure(namespace, side, names, seconds=60):
    request = {
        "side": side,
        "conn_id": namespace.conn_id,
        "namespace": namespace.name,
        "jobs": names,
        "seconds": seconds,
    }
    before = len(namespace.audit())
    command = [sys.executable, "-m", "tests.bench.trigger_loop"]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    requests = (len(namespace.audit()) - before) * 60 // seconds
    return side, len(names), found["cpu"] * 60 / seconds, requests, found["connections"], found["mb"], found["block"]


def side_by_side(bench):
    yield HEADER
    with bench.namespace() as namespace:
        names = queue_jobs(namespace, 500)
        time.sleep(10)  # for the Job controller to go quiet
        for side in ("ours", "incumbent"):
            yield measure(namespace, side, names)


def sizes(bench):
    yield HEADER
    for count in (10, 5000):
        with bench.namespace() as namespace:
            names = queue_jobs(namespace, count)
            time.sleep(count / 100)
            yield measure(namespace, "ours", names)
    with bench.namespace() as namespace:
        # Its pods are real, and appear while the trigger watches, but no node takes them.
        names = queue_jobs(namespace, 1, nodes=1024, kueue_queue=None, node_selector={"no": "where"})
        yield ("ours, one job of 1,024 pods", *measure(namespace, "ours", names)[1:])

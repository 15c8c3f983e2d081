"""Trains under a seeded schedule of faults. Usage: SOAK_MINUTES=30 SOAK_SEED=1 python -m tests.soak"""

import collections
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps this machine's own kube context and Airflow out of reach
from tests.harness.airflow import Airflow
from tests.harness.cluster import open_cluster
from tests.harness.namespace import Namespace
from tests.soak.faults import FAULTS
from tests.soak.jobs import WATCHERS, Jobs
from tests.soak.schedule import schedule


def inflict(jobs, seed, seconds, counts):
    began, chance = time.monotonic(), random.Random(seed)
    for due, kind in schedule(seed, seconds):
        time.sleep(max(0, began + due - time.monotonic()))

        def say(detail, kind=kind):
            minute, second = divmod(int(time.monotonic() - began), 60)
            print(f"{minute:3}:{second:02}  {kind}: {detail}", flush=True)

        counts[kind] += 1
        FAULTS[kind](jobs, chance, say)
        jobs.wait_until_training()
    time.sleep(max(0, began + seconds - time.monotonic()))


def soak(jobs, seed, seconds):
    """Print a summary, and return what went wrong."""
    counts, problems, expected = collections.Counter(), [], None
    try:
        jobs.wait_until_training()
        inflict(jobs, seed, seconds, counts)
        expected = jobs.finish()
        jobs.namespace.assert_empty(timeout=120)
    except AssertionError as error:
        problems.append(str(error))
    print("\nFaults:", ", ".join(f"{kind} {count}" for kind, count in counts.items()))
    print("| form | state | tries | attempts | times it lost pods | same weights |")
    for form, watcher in WATCHERS.items():
        task, attempts, losses = jobs.run.task(watcher), jobs.attempts(form), jobs.losses[form]
        same = expected and jobs.run.xcom(watcher)["weights"] == expected
        print(f"| {form} | {task['state']} | {task['try_number']} | {attempts} | {losses} | {same} |")
        if attempts > losses + 1:
            problems.append(f"The {form} job took {attempts} attempts, and its lost pods called for {losses + 1}.")
        if expected and not same:
            problems.append(f"The {form} job's weights differ from those of the undisturbed run.")
    return problems


def main():
    minutes, seed = float(os.environ.get("SOAK_MINUTES", 30)), int(os.environ.get("SOAK_SEED", 1))
    print(f"Soaking for {minutes:g} minutes with seed {seed}", flush=True)
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="trainjobs-soak-") as folder,
        open_cluster(["train"]) as cluster,
        Airflow() as airflow,
        Namespace(cluster, folder) as namespace,
    ):
        airflow.add_connection(namespace.conn_id, **namespace.connection)
        (shared := Path(folder, "out")).mkdir()
        problems = soak(Jobs(airflow, namespace, shared, minutes * 60), seed, minutes * 60)
    print(*problems, sep="\n")
    print(f"The soak {'failed' if problems else 'passed'} after {(time.monotonic() - began) / 60:.1f} minutes.")
    return bool(problems)


sys.exit(main())

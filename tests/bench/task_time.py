"""Task time under dag.test(), from the end of the task before to the start of the task after; and DAG parsing."""

import os
import re
import secrets
import statistics
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from tests.bench import workloads
from tests.bench.pod_watch import exits, watch_pods
from tests.harness.dags import dag_source
from tests.harness.waiting import wait_until

RUNS = 5
AIRFLOW = Path(sys.executable).with_name("airflow")
AROUND = """
import time
before = task(lambda: time.time(), task_id="before")()
after = task(lambda then: print("TASK_SECONDS", time.time() - then), task_id="after")(before)
before >> train >> after
"""


def parsing(_bench):
    imports = {
        "ours": "from airflow_provider_trainjobs import TrainJobOperator as Operator",
        "incumbent": "from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator as Operator",
    }
    yield "side", "seconds added to parsing", "imports kubernetes"
    for side, line in imports.items():
        code = f"""
            import sys, time
            from airflow.sdk import DAG, BaseOperator
            with DAG("d"):
                BaseOperator(task_id="other")
                began = time.perf_counter()
                {line}
                Operator(task_id="train", image="image")
            print(time.perf_counter() - began, "kubernetes" in sys.modules)
        """
        runs = [_output(sys.executable, "-c", textwrap.dedent(code)).split()[-2:] for _ in range(7)]
        yield side, statistics.median(float(seconds) for seconds, _ in runs), runs[0][1]


def four_pods(bench):
    """$BENCH_ONLY, a regular expression, picks settings."""
    env = {"AIRFLOW__CORE__DAGS_FOLDER": str(bench.folder / "dags"), "AIRFLOW__TRAINJOBS__INSTALLATION_ID": "bench"}
    (bench.folder / "dags").mkdir(exist_ok=True)
    _output(AIRFLOW, "db", "migrate", **env)

    def task_seconds(body):
        source = dag_source(body + AROUND)
        (bench.folder / "dags/dag.py").write_text(source)
        output = _output(AIRFLOW, "dags", "test", re.search(r"dag_[0-9a-f]{8}", source)[0], **env)
        return float(re.search(r"^TASK_SECONDS (\S+)", output, re.MULTILINE)[1])

    def ours(**options):
        return task_seconds(f"train = TrainJobOperator(task_id='train', **{workloads.ours(namespace, **options)!r})")

    def incumbent(**options):
        script = workloads.KUBEFLOW_GATE + workloads.MEET
        return task_seconds(workloads.incumbent(namespace, f"job-{secrets.token_hex(3)}", script, **options))

    settings = {
        "floor, no DNS cache": lambda: _floor(namespace, bench.folder),
        "ours, deferred, DNS caches denials": lambda: ours(deferrable=True),
        "ours, blocking, DNS caches denials": lambda: ours(),
        "ours, deferred, no DNS cache": lambda: ours(deferrable=True, cached=False),
        "ours, blocking, no DNS cache": lambda: ours(cached=False),
        "incumbent, deferred, DNS caches denials": lambda: incumbent(deferrable=True),
        "incumbent, deferred, no DNS cache": lambda: incumbent(deferrable=True, cached=False),
        "incumbent, deferred, no DNS cache, polling each second": lambda: incumbent(
            deferrable=True, cached=False, job_poll_interval=1
        ),
    }
    yield "setting", "median seconds", "runs"
    with bench.namespace() as namespace:
        for setting, measure in settings.items():
            if re.search(os.environ.get("BENCH_ONLY", ""), setting):
                runs = sorted(measure() for _ in range(RUNS))
                yield setting, statistics.median(runs), ", ".join(f"{run:.2f}" for run in runs)


def _floor(namespace, folder):
    """No Airflow and no gate: from creating the Job until a watch has seen every pod's container exit."""
    name = f"job-{secrets.token_hex(3)}"
    job = workloads.plain_job(namespace, name, workloads.MEET, cached=False)
    with watch_pods(namespace, folder) as seen:
        time.sleep(1)  # for the pods of earlier runs to be listed
        before = len(exits(seen))
        namespace.create(job)
        began = time.time()
        wait_until(lambda: len(exits(seen)) == before + 4, "the pods to end")
        return exits(seen)[-1][0] - began


def _output(*command, **env):
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout

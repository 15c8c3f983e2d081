"""Measures that need a real scheduler, API server and triggerer."""

import itertools
import secrets
import statistics
import time
from datetime import datetime

from tests.bench import workloads
from tests.bench.pod_watch import exits, watch_pods
from tests.harness import dags
from tests.harness.dags import MODES, TRAIN, UNTIL_TOLD, Code, dag_source, shell, start, training_pods
from tests.harness.waiting import wait_until

RUNS = 3
ONE_FAILS = "if [ $JOB_COMPLETION_INDEX = 1 ]; then sleep 5; exit 1; fi; sleep 600 & wait"
# As a container's first process, a program without a handler ignores SIGTERM.
OTHERS = {"no SIGTERM handler": ONE_FAILS, "stop on SIGTERM": f"trap exit TERM; {ONE_FAILS}"}
SECOND_ATTEMPT_ENDS = f"[ $TRAINJOB_ATTEMPT = 2 ] && exit; {UNTIL_TOLD}"


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def logged_at(run, task, text):
    run.wait_log(task, text)
    return next(moment(record["timestamp"]) for record in run.log_records(task) if text in str(record["event"]))


def failure(bench):
    """From the pod's status showing the exit until the task has failed."""
    airflow = bench.airflow
    yield "the other ranks", "side", "median s", "runs", "until the verdict is in the log, s"
    with bench.namespace() as namespace:
        sides = ("ours, deferred", "ours, blocking", "incumbent, deferred")
        for (others, script), side in itertools.product(OTHERS.items(), sides):
            runs, verdicts = [], []
            for _ in range(RUNS):
                job = workloads.ours(namespace, script, deferrable="deferred" in side)
                body = f"TrainJobOperator(task_id='train', **{job!r})"
                if "incumbent" in side:
                    body = workloads.incumbent(namespace, f"job-{secrets.token_hex(3)}", script, deferrable=True)
                dag = airflow.add_dag(dag_source(body))
                with watch_pods(namespace, bench.folder) as seen:
                    run = airflow.trigger(dag)
                    ended = moment(run.wait_task("train", "failed")["end_date"])
                    failed_at = next(at for at, code in exits(seen) if code == 1)
                runs.append(ended - failed_at)
                verdicts += [logged_at(run, "train", ": failed, node 1") - failed_at] if "ours" in side else []
                namespace.kubectl("delete", "jobs,pods", "--all")
            each = ", ".join(f"{run:.1f}" for run in runs)
            yield others, side, statistics.median(runs), each, max(verdicts, default="")


def faults(bench):
    airflow = bench.airflow
    yield "fault", "mode", "s"
    for mode in MODES:
        defaults = {"deferrable": mode == "deferred"}
        with bench.namespace() as namespace, watch_pods(namespace, bench.folder) as seen:
            hopeless = {
                "image": (shell("true", image="localhost/absent:1"), "cannot be pulled"),
                "secret": (shell("true", secret_env={"A": {"secret": "absent", "key": "k"}}), "not found"),
                "claim": (shell("true", volumes={"/data": "absent"}), "not found"),
                "admission": (shell("true", service_account_name="absent"), "was refused"),
            }
            run = start(airflow, namespace, defaults=defaults, **{name: job for name, (job, _) in hopeless.items()})
            for name, (_, cause) in hopeless.items():
                ended, submitted = run.wait_task(name, "failed")["end_date"], logged_at(run, name, "Submitted")
                yield (
                    f"bad {name}: cause in the log; task failed",
                    mode,
                    logged_at(run, name, cause) - submitted,
                    moment(ended) - submitted,
                )

            def attempt_began(after):
                return next(at for at, _, pod in seen if at > after and "-a2-" in pod["metadata"]["name"])

            run = start(airflow, namespace, defaults=defaults, train=shell(SECOND_ATTEMPT_ENDS, nodes=4))
            victim = training_pods(namespace, run, "train", nodes=4)[1]
            began = time.time()
            namespace.kubectl("delete", "pod", victim["metadata"]["name"], "--wait=false")
            run.wait()
            old_end = max(at for at, code in exits(seen) if code and at > began)
            yield "deleted pod: from the old pods' end to the new pods", mode, attempt_began(began) - old_end

            run = start(airflow, namespace, defaults=defaults, train=shell(SECOND_ATTEMPT_ENDS, nodes=4))
            pods = training_pods(namespace, run, "train", nodes=4).values()
            assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
            began = time.time()
            bench.cluster.unplug(2)
            try:
                run.wait(timeout=200)
            finally:
                bench.cluster.plug(2)
            unready = next(at for at, _, pod in seen if at > began and _is_unready(pod))
            yield "lost node: from the pod turning unready to the new pods", mode, attempt_began(began) - unready


def _is_unready(pod):
    return any((each["type"], each["status"]) == ("Ready", "False") for each in pod["status"].get("conditions", []))


def modes(bench):
    """From the last exit in the pods' status until the task has succeeded, which may come first."""
    airflow = bench.airflow
    yield "interface", "s"
    with bench.namespace() as namespace:
        job = shell("sleep 7", nodes=2)
        submit = f"TrainJobOperator(task_id='submit', wait_until='submitted', **{job!r})"
        sensor = f"TrainJobCompletionSensor(task_id='wait', job={submit}.output, **%r)"
        function = "def wait():\n    return 1\nwait()"
        bodies = {
            "operator, blocking": f"TrainJobOperator(task_id='wait', **{job!r})",
            "operator, deferred": f"TrainJobOperator(task_id='wait', deferrable=True, **{job!r})",
            "decorator": f"@task.trainjob(framework='torch', image={TRAIN!r}, nodes=2)\n{function}",
            "sensor, poke": sensor % {},
            "sensor, deferred": sensor % {"deferrable": True},
            "sensor, rescheduled every 5 s": sensor % {"mode": "reschedule", "poke_interval": 5},
        }
        for name, body in bodies.items():
            with watch_pods(namespace, bench.folder) as seen:
                run = start(airflow, namespace, body).wait()
                time.sleep(2)
                yield name, moment(run.task("wait")["end_date"]) - exits(seen)[-1][0]
        for count in (10, 100):
            namespace.kubectl("delete", "jobs", "--all")
            hook = f"TrainJobHook({namespace.conn_id!r})"
            queued = shell("true", kueue_queue="never")
            body = (
                f"task(lambda: [{hook}.submit(str(n), **{queued!r}) and 0 for n in range({count})], task_id='leak')()"
            )
            start(airflow, namespace, body).wait(timeout=400)
            run = start(airflow, namespace, "TrainJobSweepOperator(task_id='sweep')").wait()
            assert sum(finding["removed"] for finding in run.xcom("sweep")) == count
            yield f"sweep of {count} jobs, whole task", run.task("sweep")["duration"]


def backfill(bench):
    """Ten runs of three pods, with room for four pods."""
    airflow = bench.airflow
    resource = f"example.com/bench-{secrets.token_hex(3)}"
    bench.cluster.add_resource(resource, 2)
    yield "limit", "s"
    for limit in ("one after another", "quota", "nodes"):
        with bench.namespace({"quota": {"pods": 4}} if limit == "quota" else None) as namespace:
            devices = {"gpu_resource": resource, "gpus_per_node": 1} if limit == "nodes" else {}
            job = shell("sleep 2", nodes=3, deferrable=True, kubernetes_conn_id=namespace.conn_id, **devices)
            schedule = {"schedule": "@daily", "start_date": Code("__import__('pendulum').datetime(2026, 1, 1)")}
            dag = airflow.add_dag(dag_source(f"TrainJobOperator(task_id='train', **{job!r})", **schedule))
            runs = dags.backfill(airflow, dag, at_once=1 if limit == "one after another" else 10)
            began = time.monotonic()
            assert [run.wait(timeout=600).task("train")["try_number"] for run in runs] == [1] * 10
            yield limit, time.monotonic() - began
            namespace.assert_empty()


def live_logs(bench):
    """A hundred running jobs in one triggerer, each printing a line a second."""
    airflow = bench.airflow
    yield "jobs", "triggerer CPU s a minute", "requests a minute", "MB a job", "blocks over 0.2 s"
    with bench.namespace() as namespace:
        triggerer = airflow.services.process("triggerer")
        family = [triggerer, *triggerer.children(recursive=True)]
        memory = sum(process.memory_info().rss for process in family)
        job = shell("while :; do echo tick; read -r -t 1 <>$TRAINJOB_DIR/scratch/pipe; done", nodes=1, deferrable=True)
        job["command"][2] = "mkfifo $TRAINJOB_DIR/scratch/pipe; " + job["command"][2]  # sleeping without forking
        run = start(
            airflow, namespace, f"TrainJobOperator.partial(task_id='train', **{job!r}).expand(args=[['x']] * 100)"
        )
        wait_until(lambda: sum(task["state"] == "deferred" for task in run.tasks()) == 100, "all to defer", 900, 5)
        time.sleep(20)
        log = airflow.home / "triggerer.log"

        def counters():
            cpu = sum(sum(process.cpu_times()[:2]) for process in family)
            return cpu, len(namespace.audit()), log.read_text().count("async thread was blocked")

        before = counters()
        time.sleep(60)
        cpu, requests, blocks = (after - first for first, after in zip(before, counters(), strict=True))
        assert run.log("train", map_index=99).count("[node 0] tick") > 60
        yield 100, cpu, requests, (sum(process.memory_info().rss for process in family) - memory) / 2**20 / 100, blocks
        run.mark("failed")
        namespace.assert_empty(timeout=300)

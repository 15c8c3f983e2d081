"""Airflow cancels the task, or loses the process that watches the job."""

import os
import signal

import pytest

from tests.harness.dags import (
    MODES,
    UNTIL_TOLD,
    Code,
    both_modes,
    failure,
    finish,
    pods_of,
    shell,
    start,
    training_pods,
    triggers_started,
    uids,
)
from tests.harness.waiting import wait_until

RESULT = 'echo "\\"$HOSTNAME $TRAINJOB_RUN_KEY\\"" >$TRAINJOB_RESULT_FILE'
COUNTING = """
    i=0; until [ -e $TRAINJOB_DIR/scratch/go ]; do i=$((i+1)); echo line $i; sleep 0.2; done
    echo $i >$TRAINJOB_RESULT_FILE
"""


def counted(run):
    return [int(line.split()[-1]) for line in run.log("train") if line.startswith("[node 0] line")]


def checkpointing(folder, name):
    """A job whose child, below a shell that swallows signals, needs two seconds to save on SIGTERM."""
    child = f"trap 'sleep 2; touch {folder}/{name}-$TRAINJOB_NODE_RANK; exit' TERM; {UNTIL_TOLD}"
    volumes = {str(folder): {"hostPath": {"path": str(folder)}}}
    return shell(f'sh -c "$CHILD"; {RESULT}', env={"CHILD": child}, volumes=volumes)


@pytest.mark.local
def test_a_cancelled_task_gives_its_job_time_to_save_and_leaves_nothing(airflow, namespace, tmp_path):
    causes = [f"{cause}_{mode}" for cause in ("failed", "success") for mode in MODES]
    tasks = {name: {**checkpointing(tmp_path, name), "deferrable": "deferred" in name, "retries": 1} for name in causes}
    run = start(airflow, namespace, **tasks)
    for name in causes:
        training_pods(namespace, run, name)
        run.wait_log(name, ": training")
        run.mark(name.partition("_")[0], name)
    namespace.assert_empty(timeout=90)
    assert {path.name for path in tmp_path.glob("*_*-?")} == {f"{name}-{rank}" for name in causes for rank in (0, 1)}


@pytest.mark.local
def test_after_a_clear_there_is_exactly_one_job_and_it_is_new(airflow, namespace):
    tasks = both_modes(train=shell(UNTIL_TOLD + RESULT))
    run = start(airflow, namespace, **tasks)
    old = {task: training_pods(namespace, run, task) for task in tasks}
    for task in tasks:
        run.wait_log(task, ": training")
    run.clear(*tasks)
    for task in tasks:
        run.wait_task(task, {"running", "deferred"}, try_number=2)
        run.wait_log(task, ": training", try_number=2)
        assert not uids(training_pods(namespace, run, task)) & uids(old[task])
    assert len(namespace.get("jobs")) == 2
    assert len(namespace.pods()) == 4
    for task in tasks:
        finish(namespace, pods_of(namespace, run, task))
    run.wait()
    for task in tasks:
        env = {each["name"]: each.get("value") for each in old[task][0]["spec"]["containers"][0]["env"]}
        assert run.xcom(task).split()[1] != env["TRAINJOB_RUN_KEY"]
    namespace.assert_empty()


@pytest.mark.local
def test_an_event_about_another_job_does_not_end_the_task(airflow, namespace, tmp_path):
    body = f"""
        class Misaddressed(TrainJobOperator):
            def execute_complete(self, context, event):
                once = __import__("pathlib").Path({str(tmp_path / "once")!r})
                if not once.exists():
                    once.touch()
                    event = {{**event, "job": {{**event["job"], "name": "of-an-earlier-try"}}}}
                return super().execute_complete(context, event)

        Misaddressed(task_id="train", deferrable=True, **{shell("echo 7 >$TRAINJOB_RESULT_FILE", nodes=1)!r})
    """
    run = start(airflow, namespace, body).wait()
    assert any("no news of its own job" in line for line in run.log("train"))
    assert run.xcom("train") == 7
    namespace.assert_empty()


@pytest.mark.local
@pytest.mark.slow
def test_timeouts_stop_the_job(airflow, namespace):
    limited = start(
        airflow, namespace, **both_modes(train=shell("sleep 600", execution_timeout=Code("timedelta(seconds=15)")))
    )
    dag = {"dagrun_timeout": Code("timedelta(seconds=20)")}
    whole = start(airflow, namespace, dag=dag, **both_modes(train=shell("sleep 600")))
    assert "execution_timeout" in failure(limited, "train_deferred")
    assert "Timeout" in failure(limited, "train_blocking")
    whole.wait("failed")
    assert whole.xcom("train_deferred", "trainjob")
    namespace.assert_empty(timeout=60)


@pytest.mark.local
def test_a_retry_adopts_the_pods_of_a_killed_worker(airflow, namespace):
    job = shell(UNTIL_TOLD + RESULT, retries=1)
    slow_retry = {**job, "retry_delay": Code("timedelta(seconds=12)")}
    tasks = {"killed": job, "terminated": job, "finished_meanwhile": slow_retry, "last_try": {**job, "retries": 0}}
    run = start(airflow, namespace, **tasks)
    pods = {task: training_pods(namespace, run, task) for task in tasks}
    for task in tasks:
        os.kill(run.pid(task), signal.SIGTERM if task in ("terminated", "last_try") else signal.SIGKILL)
    finish(namespace, pods["finished_meanwhile"])
    assert "The training job was stopped" in failure(run, "last_try")
    for task in ("killed", "terminated"):
        run.wait_log(task, "Taking over training job", try_number=2)
        assert uids(pods_of(namespace, run, task)) == uids(pods[task])
        finish(namespace, pods[task])
    run.wait("failed")
    for task in ("killed", "terminated", "finished_meanwhile"):
        assert (run.state(task), run.task(task)["try_number"]) == ("success", 2)
        assert run.xcom(task).split()[0] == pods[task][0]["spec"]["hostname"]
    namespace.assert_empty()


def test_a_worker_killed_between_two_creates_or_after_the_delete(airflow, namespace, proxy):
    run = start(airflow, proxy, "", defaults={"retries": 2}, train=shell(RESULT))
    starved = proxy.silence("POST", "/configmaps")
    wait_until(lambda: proxy.seen("POST", "/configmaps"), "the ConfigMap's create")
    os.kill(run.pid("train"), signal.SIGKILL)
    proxy.after(lambda _: os.kill(run.pid("train"), signal.SIGKILL), "DELETE", "/jobs/")
    starved.remove()
    run.wait()
    assert run.task("train")["try_number"] == 3
    assert [request.status for request in proxy.seen("POST", "/jobs")].count(201) == 1
    assert run.xcom("train")
    namespace.assert_empty()


@pytest.mark.local
def test_a_triggerer_restart_keeps_the_pods_and_every_log_line_once(airflow, namespace):
    run = start(airflow, namespace, train=shell(COUNTING, deferrable=True, startup_timeout=30))
    pods = training_pods(namespace, run, "train")
    run.wait_log("train", "line 10")
    airflow.restart("triggerer")
    wait_until(lambda: triggers_started(run, "train") > 1, "the trigger", 120)
    assert uids(pods_of(namespace, run, "train")) == uids(pods)
    finish(namespace, pods)
    run.wait()
    assert counted(run) == list(range(1, run.xcom("train") + 1))
    namespace.assert_empty()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stopped", "frozen"])
@pytest.mark.local
def test_another_triggerer_takes_the_job_over(airflow, namespace, how):
    run = start(airflow, namespace, train=shell(COUNTING, deferrable=True))
    pods = training_pods(namespace, run, "train")
    run.wait_log("train", "line 10")
    first = airflow.services.process("triggerer")
    frozen = [first, *first.children(recursive=True)] if how == "frozen" else []
    airflow.services.start("triggerer#2")
    try:
        wait_until(
            lambda: "Starting the triggerer" in airflow.services.output("triggerer#2"), "the second triggerer", 120
        )
        for process in frozen:
            process.suspend()
        if not frozen:
            airflow.stop("triggerer")
        wait_until(lambda: triggers_started(run, "train") > 1, "the hand-over", 120)
        for process in frozen:
            process.resume()
        run.wait_log("train", f"line {counted(run)[-1] + 50}")  # time for the first to learn that it has lost the job
        assert uids(pods_of(namespace, run, "train")) == uids(pods)
        finish(namespace, pods)
        run.wait()
    finally:
        for process in frozen:
            process.resume()
        airflow.stop("triggerer#2")
    # What the first had passed on but not yet saved when it froze comes twice.
    numbers, unsaved = counted(run), 25 * bool(frozen)
    assert len(numbers) - len(set(numbers)) <= unsaved
    assert list(dict.fromkeys(numbers)) == list(range(1, run.xcom("train") + 1))
    namespace.assert_empty()


@pytest.mark.slow
def test_what_happens_while_no_triggerer_runs(airflow, namespace):
    quiet = shell(UNTIL_TOLD, deferrable=True)
    tasks = {
        "collected": quiet,
        "collected_result": shell(UNTIL_TOLD + RESULT, deferrable=True),
        "vanished": quiet,
        "disrupted": shell(f"[ $TRAINJOB_ATTEMPT = 2 ] && exit; {UNTIL_TOLD}", deferrable=True),
        "overdue": {**quiet, "execution_timeout": Code("timedelta(seconds=60)")},
        "crashed": shell(UNTIL_TOLD + "echo oops; exit 1", deferrable=True),
    }
    run = start(airflow, namespace, **tasks)
    pods = {task: training_pods(namespace, run, task) for task in tasks}
    owners = {task: pods[task][0]["metadata"]["ownerReferences"][0]["name"] for task in tasks}
    airflow.stop("triggerer")
    namespace.kubectl("delete", "pod", pods["disrupted"][1]["metadata"]["name"], "--wait=false")
    finish(namespace, {1: pods["crashed"][1]})
    for task in ("collected", "collected_result", "vanished"):
        finish(namespace, pods[task])
        namespace.kubectl("wait", "--for", "condition=Complete", f"job/{owners[task]}", "--timeout", "60s")
        namespace.kubectl("delete", "pods", "--selector", f"job-name={owners[task]}")
    namespace.kubectl("delete", "job", owners["vanished"])
    wait_until(lambda: all(pod["status"]["phase"] == "Failed" for pod in namespace.pods()), namespace.leftovers, 120)
    airflow.start("triggerer")
    run.wait("failed")
    assert run.state("collected") == run.state("disrupted") == "success", run.report()
    assert any("removed before they were read" in line for line in run.log("collected"))
    assert "its result was lost" in failure(run, "collected_result")
    assert "its result is unknown" in failure(run, "vanished")
    assert "execution_timeout" in failure(run, "overdue")
    assert "    oops" in failure(run, "crashed")
    namespace.assert_empty()


@pytest.mark.local
def test_the_sweep_removes_only_jobs_whose_task_has_ended(airflow, namespace, add_connection, monkeypatch):
    from airflow_provider_trainjobs import TrainJobHook

    job = shell("sleep 600", nodes=1)
    run = start(
        airflow, namespace, leaked=job, alive={**job, "deferrable": True}, detached={**job, "wait_until": "ready"}
    )
    ended = start(airflow, namespace, forgotten={**job, "wait_until": "submitted"}).wait()
    training_pods(namespace, run, "leaked", nodes=1)
    os.kill(run.pid("leaked"), signal.SIGKILL)
    run.wait_task("leaked", "failed")
    run.wait_task("detached")
    run.wait_task("alive", "deferred")
    hook = TrainJobHook(namespace.conn_id)
    foreign = hook.submit("of-another-airflow", **job)["name"]
    monkeypatch.setenv(
        "AIRFLOW__TRAINJOBS__INSTALLATION_ID", airflow.api("GET", "variables/trainjobs_installation_id")["value"]
    )
    unknown = hook.submit("of-no-task", **job)["name"]
    doomed = {run.xcom("leaked", "trainjob")["name"], ended.xcom("forgotten")["name"]}
    spared = {run.xcom("alive", "trainjob")["name"], run.xcom("detached")["name"], foreign, unknown}

    add_connection("kubernetes_default", **namespace.connection)
    dag = airflow.add_dag_file("dags/sweep.py")
    for dry_run, left in ((True, doomed | spared), (False, spared), (False, spared)):
        before = {job["name"] for job in hook.list_jobs()}
        findings = airflow.trigger(dag, {"dry_run": dry_run}).wait().xcom("sweep")
        assert {finding["job"] for finding in findings if finding["removed"]} == doomed & before
        assert {job["name"] for job in hook.list_jobs()} == left

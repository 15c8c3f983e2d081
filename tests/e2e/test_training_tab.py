"""The Training tab in Chromium, inside a real Airflow's UI, over real jobs."""

import re
import time

import msgspec
import pytest
from playwright.sync_api import expect

from tests.harness.browser import visit
from tests.harness.dags import python, shell, start
from tests.harness.histories import FAILED_RANK, PREEMPTED_RANK, SLOW_RANK, large_history
from tests.harness.waiting import wait_until

ACCELERATOR = "example.com/tab-gpu"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
REPORT = """
    report() { for step in $(seq $1 $2); do
        echo "TRAINJOB_METRICS {\\"step\\": $step, \\"total_steps\\": 40, \\"loss\\": $((1200 / step))e-3}"
        sleep 0.05
    done; }
"""
RUNNING = f"""{REPORT}
    report 1 10; until [ -e $TRAINJOB_DIR/go ]; do sleep 0.2; done; report 11 20; sleep 600 & wait
"""
FAILING = f"""
    echo 'TRAINJOB_METRICS {{"{MARKUP}": 1, "loss": NaN}}'
    if [ $TRAINJOB_NODE_RANK = 1 ]; then sleep 3; echo '{MARKUP}'; exit 3; fi; sleep 600 & wait
"""
RESTARTING = f"""{REPORT}
    if [ $TRAINJOB_ATTEMPT != 1 ]; then report 11 40; exit; fi
    report 1 20; if [ $TRAINJOB_NODE_RANK = 1 ]; then sleep 3; exit 75; fi; sleep 600 & wait
"""


@pytest.fixture
def visitor(airflow, tmp_path):
    with visit(airflow, tmp_path) as visitor:
        yield visitor


def test_a_running_a_failed_and_a_restarted_job(airflow, cluster, namespace, visitor):
    cluster.add_resource(ACCELERATOR, 64)
    run = start(
        airflow,
        namespace,
        defaults={"gpu_resource": ACCELERATOR, "gpus_per_node": 4, "grace_period": 1},
        running=shell(RUNNING, deferrable=True),
        failed=shell(FAILING, retries=1),
        restarted=shell(RESTARTING, restart_exit_codes=[75], max_restarts=1),
    )
    check_running(run, namespace, visitor)
    check_restarted(run, visitor)
    check_failed(run, visitor)
    check_access(airflow, run)


@pytest.mark.slow
def test_a_hang_and_a_broken_machine(airflow, namespace, visitor):
    hang = "import time\ndef wait_for_shard(): time.sleep(600)\nwait_for_shard()"
    broken = shell("echo 'GPU is lost'; exit 1", nodes=1, max_restarts=0)
    run = start(airflow, namespace, hung=python(hang, nodes=1, grace_period=1), broken=broken)
    run.wait_task("broken", "failed")
    visitor.open(run, "broken")
    expect(visitor.tab.locator("#elapsed")).to_contain_text("hardware errors on node-")
    visitor.open(run, "hung")
    expect(visitor.tab.locator("#notice h2")).to_contain_text("rank 0 on node 0 is in wait_for_shard (main.py:2)")
    visitor.screenshots("hung")


def check_running(run, namespace, visitor):
    tab = visitor.tab
    run.wait_task("running", "deferred")
    visitor.open(run, "running", "/details")
    expect(visitor.training_links).to_have_count(2)
    visitor.training_links.last.click()
    expect(visitor.page).to_have_url(re.compile(r"/tasks/running/plugin/training\?try_number=1"))
    expect(tab.locator("#progress")).to_contain_text("Step 10 of 40")
    job = run.xcom("running", "trainjob")["name"]
    pod = min(pod["metadata"]["name"] for pod in namespace.pods() if pod["metadata"]["name"].startswith(job))
    namespace.kubectl("exec", pod, "--", "sh", "-c", "touch $TRAINJOB_DIR/go")
    expect(tab.locator("#progress")).to_contain_text(re.compile(r"Step 20 of 40\s+about .* left"))
    expect(tab.locator("#state")).to_have_text("Training")
    expect(tab.locator("#accelerators")).to_contain_text(re.compile(r"[1-9].* used.* before training began", re.S))
    assert run.state("running") == "deferred"
    assert visitor.chart("#curves canvas")["loss"] == [{"x": x, "y": 1200 // x / 1000} for x in range(1, 21)]
    assert [bar["rank"] for bar in visitor.chart("#timeline")["training"]] == [0, 1]
    visitor.screenshots("running")

    run.mark("failed", "running")
    expect(tab.locator("#state")).to_have_text("Last seen training")
    expect(tab.locator("#progress")).not_to_contain_text("left")
    visitor.screenshots("cancelled")


def check_restarted(run, visitor):
    tab = visitor.tab
    run.wait_task("restarted")
    visitor.open(run, "restarted")
    expect(tab.locator("#state")).to_have_text("Succeeded")
    expect(tab.locator("#elapsed")).to_contain_text("1 restart")
    expect(tab.locator("#restarts")).to_contain_text(re.compile("Attempt 1: node 1 .*75"))
    expect(tab.locator("#goodput")).to_contain_text(re.compile(r"\d%.*starting.*restarting.*steps done twice", re.S))
    drawn = visitor.chart("#timeline")
    assert {(bar["attempt"], bar["rank"]) for bar in drawn["training"]} == {(1, 0), (1, 1), (2, 0), (2, 1)}
    assert [(cross["attempt"], cross["rank"]) for cross in drawn["failed first"]] == [(1, 1)]
    assert [point["x"] for point in visitor.chart("#curves canvas")["loss"]] == list(range(1, 41))
    assert run.xcom("restarted", "trainjob_metrics") == {"loss": 0.03}
    run.wait_log("restarted", "Last reported: loss=0.03")
    visitor.screenshots("restarted")


def check_failed(run, visitor):
    tab, airflow = visitor.tab, run.airflow
    run.wait_task("failed", "failed")
    visitor.open(run, "failed")
    expect(tab.locator("#diagnosis h2")).to_contain_text("Node 1 exited with code 3")
    expect(tab.locator("#diagnosis pre")).to_contain_text(MARKUP)
    expect(tab.locator("#curves h2")).to_contain_text([MARKUP, "not finite since step 1"])
    expect(tab.locator("img, b")).to_have_count(0)
    expect(tab.locator("#goodput")).to_contain_text("Unknown")
    assert [cross["rank"] for cross in visitor.chart("#timeline")["failed first"]] == [1]
    visitor.screenshots("failed")

    expect(tab.locator("#tries option")).to_have_text(["Try 1", "Try 2"] if airflow.version >= (3, 4) else ["Try 2"])
    if airflow.version >= (3, 4):
        second = visitor.chart("#timeline")
        tab.locator("#tries").select_option("1")
        wait_until(lambda: visitor.chart("#timeline") != second, "the pods of the first try")
        expect(tab.locator("#state")).to_have_text("Failed")


def check_access(airflow, run):
    report, which = f"trainjobs/dags/{run.dag_id}/report", {"run_id": run.run_id, "task_id": "failed"}
    for path in (report, "trainjobs/", "trainjobs/main.js"):
        assert airflow.get(path, **which).status_code == 401
        assert airflow.get(path, "viewer", **which).status_code == 200
    assert airflow.get("trainjobs/dags/~/report", "viewer", **which).status_code == 404
    assert airflow.get(report, "viewer", **which, map_index=7).status_code == 404
    assert airflow.get(report, "viewer", **which, page=-1).status_code == 422


@pytest.mark.slow
def test_a_thousand_nodes_stay_readable(airflow, visitor, tmp_path):
    (stored := tmp_path / "history").write_bytes(msgspec.json.encode(large_history(time.time() - 8000)))
    body = f"""
        class Large(TrainJobOperator):
            def execute(self, context):
                context["ti"].xcom_push("trainjob_history", open({str(stored)!r}).read())
        Large(task_id="large")
    """
    run, tab = start(airflow, None, body).wait(), visitor.tab
    visitor.open(run, "large")
    expect(tab.locator("#node-count")).to_have_text("1,024 nodes")
    ranks = list(dict.fromkeys(bar["rank"] for bar in visitor.chart("#timeline")["training"]))
    assert (len(ranks), set(ranks[:2]), ranks[2]) == (16, {PREEMPTED_RANK, FAILED_RANK}, SLOW_RANK)
    assert max(point["y"] for point in visitor.chart("#census")["training"]) == 1024
    visitor.screenshots("large")
    tab.locator("#period").select_option("Start-up of attempt 2")
    wait_until(lambda: {bar["attempt"] for bar in visitor.chart("#timeline")["pulling"]} == {2}, "one attempt")
    visitor.screenshots("large-start")
    tab.locator("#next").click()
    expect(tab.locator("#paging")).to_contain_text("17 to 32 of 1,024")
    tab.locator("#find").fill("gpu-1000")
    expect(tab.locator("#paging")).to_contain_text("1 to 1 of 1")
    assert [bar["rank"] for bar in visitor.chart("#timeline")["pulling"]] == [1000]

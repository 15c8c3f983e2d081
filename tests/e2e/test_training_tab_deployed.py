"""The Training tab in an Airflow as companies run it: under a path, with rights by DAG and XComs in object storage."""

import os

import pytest
from playwright.sync_api import expect

from tests.harness.airflow import Airflow
from tests.harness.browser import visit
from tests.harness.dags import shell, start

pytestmark = pytest.mark.slow

AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class ByDag(SimpleAuthManager):
    def is_authorized_dag(self, *, user, access_entity=None, details=None, **rest):
        if user.username == "viewer" and access_entity is DagAccessEntity.TASK_LOGS and details.id == "secret":
            return False
        return super().is_authorized_dag(user=user, access_entity=access_entity, details=details, **rest)
"""
REPORTS_STEP = shell('echo "TRAINJOB_METRICS {\\"step\\": $STEP}"', nodes=1)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    home = tmp_path_factory.mktemp("deployed")
    (home / "config").mkdir()
    (home / "config/by_dag.py").write_text(AUTH_MANAGER)
    env = {
        "AIRFLOW__CORE__AUTH_MANAGER": "by_dag.ByDag",
        "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": f"file://{home}/xcoms",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "0",
    }
    with Airflow(home, env=env, venv=os.environ.get("TRAINJOBS_TEST_AIRFLOW_VENV"), prefix="/team/airflow") as airflow:
        yield airflow


@pytest.fixture
def visitor(airflow, tmp_path):
    with visit(airflow, tmp_path) as visitor:
        yield visitor


def test_each_mapped_task_has_its_own_job_and_link(airflow, namespace, visitor):
    body = f"""
        TrainJobOperator.partial(task_id="each", **{REPORTS_STEP!r}).expand(env=[{{"STEP": "10"}}, {{"STEP": "11"}}])
    """
    run = start(airflow, namespace, body, defaults={"deferrable": True}).wait(timeout=240)
    for index in (0, 1):
        visitor.open(run, f"each/mapped/{index}", "/details")
        expect(visitor.training_links).to_have_count(2)
        visitor.training_links.nth(index).click()
        expect(visitor.tab.locator("#progress")).to_contain_text(f"Step 1{index}")
    assert not [
        path for path in (airflow.home / "xcoms").rglob("*") if path.is_file() and "attempts" in path.read_text()
    ]


def test_each_pass_of_a_loop_has_its_own_job_and_link(airflow, namespace, visitor):
    if airflow.version < (3, 4):
        pytest.skip("Loops came with Airflow 3.4")
    body = f"""
        from airflow.sdk import task_group
        @task_group
        def rounds():
            TrainJobOperator(task_id="train", env={{"STEP": "1{{{{ ti.region_index }}}}"}}, **{REPORTS_STEP!r})
        rounds.loop(max_iterations=2)
    """
    run = start(airflow, namespace, body).wait(timeout=240)
    passes = [task for task in run.tasks() if task["task_id"] == "rounds.train"]
    assert len(passes) == 2
    for task in passes:
        for link in (0, 1):
            visitor.open(
                run, "rounds.train", "/details?region_id={region_id}&region_index={region_index}".format(**task)
            )
            expect(visitor.training_links).to_have_count(2)
            visitor.training_links.nth(link).click()
            expect(visitor.tab.locator("#progress")).to_contain_text(f"Step 1{task['region_index']}")


def test_a_job_that_waits_says_for_what(airflow, namespace, visitor):
    run = start(airflow, namespace, waits=shell("true", cpu_per_node=4096))
    run.wait_task("waits", "running")
    visitor.open(run, "waits")
    expect(visitor.tab.locator("#detail")).to_contain_text("Insufficient cpu")
    assert [bar["rank"] for bar in visitor.chart("#timeline")["queued"]] == [0, 1]
    visitor.screenshots("queued")


def test_a_job_in_steps_shows_in_each_task_that_follows_it(airflow, namespace, visitor):
    job = shell('sleep 5; echo "TRAINJOB_METRICS {\\"step\\": 7}"', wait_until="submitted")
    run = start(airflow, namespace, 'TrainJobCompletionSensor(task_id="done", job=submit.output)', submit=job).wait()
    visitor.open(run, "submit")
    expect(visitor.tab.locator("#detail")).to_contain_text("The task that waits for the job shows the rest.")
    visitor.open(run, "done", "")
    visitor.training_links.first.click()
    expect(visitor.tab.locator("#state")).to_have_text("Succeeded")
    expect(visitor.tab.locator("#progress")).to_contain_text("Step 7")


def test_the_link_can_be_shown_while_a_task_blocks(airflow, visitor):
    body = """
        import time
        from airflow_provider_trainjobs.ui.link import TrainingLink
        class Blocks(TrainJobOperator):
            def execute(self, context):
                TrainingLink().push(context["ti"])
                self.log.info("pushed")
                time.sleep(600)
        Blocks(task_id="blocks")
    """
    run = start(airflow, None, body)
    run.wait_log("blocks", "pushed")
    visitor.open(run, "blocks", "/details")
    expect(visitor.training_links).to_have_count(2)
    visitor.training_links.last.click()
    expect(visitor.tab.locator("#detail")).to_contain_text("No training job yet")


def test_without_the_right_to_its_logs_a_dag_stays_hidden(airflow, namespace, visitor):
    source = f"""
        from airflow.sdk import DAG
        from airflow_provider_trainjobs import TrainJobOperator
        with DAG("secret"):
            TrainJobOperator(task_id="train", kubernetes_conn_id={namespace.conn_id!r}, **{shell("true", nodes=1)!r})
    """
    run = airflow.trigger(airflow.add_dag(source)).wait()
    path, which = "trainjobs/dags/secret/report", {"run_id": run.run_id, "task_id": "train"}
    assert airflow.get(path, "admin", **which).json()["state"] == "succeeded"
    assert airflow.get(path, "viewer", **which).status_code == 403
    assert airflow.get(path, "viewer", **which, dag_id="another").status_code == 403
    visitor.open(run, "train")
    expect(visitor.tab.locator("#trouble")).to_contain_text("You may not read the task logs of this DAG")
    expect(visitor.tab.locator("#report")).to_be_hidden()

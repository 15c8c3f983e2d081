"""The examples' checkpoints, on a real claim that is bound to a static volume."""

from pathlib import Path

import pytest

from tests.harness.dags import assert_green, pods_of

pytestmark = pytest.mark.slow
DAGS = Path(__file__).resolve().parents[2] / "dags"


def test_the_example_resumes_from_its_checkpoint(airflow, namespace, volume):
    run = airflow.trigger(airflow.add_dag_file(DAGS / "ddp_daily.py"), {"claim": "checkpoints", "pause": 0.1})
    run.wait_log("train", '"step": 40', timeout=180)
    namespace.kubectl("delete", "pod", pods_of(namespace, run, "train")[1]["metadata"]["name"], "--wait=false")
    run.wait(timeout=240)
    assert run.task("train")["try_number"] == 1
    assert run.xcom("train")["first_step"] > 40
    assert [path.name for path in volume.iterdir()] == [run.xcom("train", "trainjob")["run_key"]]
    namespace.assert_empty()


def test_a_later_task_finds_the_folder_and_a_clear_starts_afresh_unless_it_is_named(airflow, namespace, volume):
    run = airflow.trigger(airflow.add_dag_file(DAGS / "ddp_checkpoints.py")).wait(timeout=240)
    key = run.xcom("train", "trainjob")["run_key"]
    assert (run.xcom("folder_of"), run.xcom("saved_step")) == (f"/checkpoints/{key}", 200)
    assert key in run.wait_log("train", "$TRAINJOB_RUN_KEY")
    assert not any("cleared" in line for line in run.log("train"))

    run.clear("train", "resumable")
    assert_green(run, ["train", "resumable"], 240, try_number=2)
    assert (run.xcom("train")["first_step"], run.xcom("resumable")["first_step"]) == (1, 201)
    run.wait_log("train", "The task was cleared, so it has a new run key")
    keys = {key, run.xcom("train", "trainjob")["run_key"]}
    assert {path.name for path in volume.iterdir()} - keys == {"ddp_checkpoints"}
    assert len(keys) == 2
    namespace.assert_empty()

"""The DAGs in dags/, as they are."""

from pathlib import Path

import pytest

DAGS = Path(__file__).resolve().parents[2] / "dags"


@pytest.fixture(params=["blocking", "deferred"])
def example(request, airflow, namespace, add_connection, tmp_path):
    """Starts an example; for the deferred run, with `deferrable` in its default_args and nothing else changed."""
    add_connection("kubernetes_default", **namespace.connection)

    def start(name, conf=None):
        if request.param == "blocking":
            return airflow.trigger(airflow.add_dag_file(DAGS / f"{name}.py"), conf)
        source = (DAGS / f"{name}.py").read_text().replace("Path(__file__).parent", f"Path({str(DAGS)!r})")
        source = source.replace(f'"{name}"', f'"{name}_deferred", default_args={{"deferrable": True}}')
        return airflow.trigger(airflow.add_dag(source), conf)

    start.deferred = request.param == "deferred"
    return start


@pytest.mark.local
def test_the_daily_training_hands_its_loss_on(example, namespace):
    run = example("ddp_daily").wait(timeout=180)
    log = run.log("train")
    losses = [
        float(line.rpartition(" ")[2].rstrip("}")) for line in log if line.startswith("[node 0] TRAINJOB_METRICS")
    ]
    assert len(losses) == 11
    assert losses[-1] < losses[0] / 2
    assert run.xcom("publish") == pytest.approx(losses[-1], abs=1e-5)
    assert run.xcom("train", "trainjob_metrics") == {"loss": losses[-1]}
    assert any("DEFERRED" in line for line in log) == example.deferred
    assert any(": training, 2 nodes" in line for line in log)
    namespace.assert_empty()


@pytest.mark.slow
@pytest.mark.local
def test_submit_ready_done_delete(example, namespace):
    run = example("ddp_in_steps").wait(timeout=180)
    assert run.xcom("done")["world_size"] == 2
    assert {task["state"] for task in run.tasks()} == {"success"}
    assert not namespace.leftovers()


@pytest.mark.slow
@pytest.mark.local
def test_the_readmes_example(airflow, namespace, add_connection):
    add_connection("kubernetes_default", **namespace.connection)
    run = airflow.trigger(airflow.add_dag_file(DAGS / "hello_training.py")).wait(timeout=180)
    assert run.xcom("train")["world_size"] == 2

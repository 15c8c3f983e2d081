"""What an operator would submit, after Airflow's own rendering."""

import runpy
from datetime import timedelta
from pathlib import Path

import pytest
from airflow.sdk import DAG, task

from airflow_provider_trainjobs import Torch, TrainJobInvalidError, TrainJobOperator

MANIFESTS = Path(__file__).resolve().parents[1] / "manifests"
JOB = {"task_id": "train", "framework": "torch", "image": "image", "namespace": "space"}


def trainer_of(objects):
    return objects[0]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("native", [False, True])
def test_templates_are_rendered_and_other_words_are_untouched(native):
    words = ["cfg.json", "run.sh", "3.10", "None", "1e-4", "[1,2]", "echo ${#x}\n", "a\r\nb"]
    with DAG("dag", params={"nodes": 3, "version": "3.10"}, render_template_as_native_obj=native):
        operator = TrainJobOperator(
            **JOB,
            nodes="{{ params.nodes }}",
            memory_per_node="{{ params.nodes }}Gi",
            command=[*words, "{{ params.version }}"],
            env={"COUNT": "{{ params.nodes }}", "VERSION": "{{ params.version }}"},
        )
    objects = operator.dry_run()
    trainer = trainer_of(objects)
    assert (objects[0]["spec"]["completions"], trainer["resources"]["limits"]) == (3, {"memory": "3Gi"})
    assert trainer["args"][1:] == [*words, "3.10"]
    assert trainer["env"][-2:] == [{"name": "COUNT", "value": "3"}, {"name": "VERSION", "value": "3.10"}]
    assert operator.dry_run({"params": {"nodes": 5}})[0]["spec"]["completions"] == 5


def test_no_secret_is_read_and_other_tasks_outputs_are_marked(monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "planted-value")
    with DAG("dag"):
        data = task(lambda: 1, task_id="prepare")()
        secret_env = {"TOKEN": {"variable": "token"}}
        operator = TrainJobOperator(
            **JOB, command=["train", data], secret_env=secret_env, execution_timeout=timedelta(minutes=1)
        )
    objects = operator.dry_run()
    assert trainer_of(objects)["args"][1:] == ["train", "<output-of-prepare>"]
    assert objects[0]["spec"]["activeDeadlineSeconds"] == 60
    [secret] = [each for each in objects if each["kind"] == "Secret"]
    assert (secret["stringData"], secret.get("data")) == ({"env-TOKEN": "***"}, None)


def test_a_manifest_is_found_on_the_search_path_and_a_function_is_packed():
    with DAG("dag", template_searchpath=str(MANIFESTS), default_args={"namespace": "space"}):
        imported = TrainJobOperator(task_id="imported", manifest="jax.yaml")

        @task.trainjob(framework="torch", image="image", nodes=2)
        def fit(rate):
            return rate

        decorated = fit(0.1).operator
    assert trainer_of(imported.dry_run())["image"] == "localhost/busybox:1"
    assert trainer_of(decorated.dry_run())["args"][1:] == [
        "python3",
        "$(TRAINJOB_FILES_DIR)/trainjob-function/function_runner.py",
    ]


def test_what_only_a_run_knows_is_asked_for():
    with DAG("dag"):
        operator = TrainJobOperator(**JOB, command=["{{ data_interval_end }}"])
    with pytest.raises(TrainJobInvalidError, match="'data_interval_end' is undefined; pass it"):
        operator.dry_run()
    assert trainer_of(operator.dry_run({"data_interval_end": "then"}))["args"][1:] == ["then"]


def test_a_framework_may_be_named_by_its_class():
    with DAG("dag"):
        operator = TrainJobOperator(**{**JOB, "framework": Torch}, command=["train"])
    assert "MASTER_ADDR" in {each["name"] for each in trainer_of(operator.dry_run())["env"]}


def test_the_quickstarts_example_has_a_dry_run():
    train = runpy.run_path(str(MANIFESTS.parents[1] / "dags/ddp_daily.py"))["train"]
    train.namespace = "space"
    assert "<output-of-storage>" in trainer_of(train.dry_run())["args"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"backend": "k8s"}, "backend: 'k8s' is not one of"),
        ({"wait_until": "done"}, "wait_until: must be one of"),
        ({"memory_per_node": 16}, "memory_per_node: 16 is under 1Mi"),
        ({"memory_per_node": "512m"}, "memory_per_node: 512m is under 1Mi"),
        ({"startup_timeout": "10m"}, "startup_timeout: must be seconds or a timedelta"),
    ],
)
def test_a_dry_run_refuses_what_the_task_would(mistake, message):
    with DAG("dag"):
        operator = TrainJobOperator(**{**JOB, **mistake}, command=["train"])
    with pytest.raises(TrainJobInvalidError, match=message):
        operator.dry_run()


def test_a_project_joins_a_manifest_and_the_log_shows_no_login(tmp_path, mocker):
    (tmp_path / "requirements.txt").write_text("accelerate")
    project = {"workdir": "{{ params.folder }}", "requirements": "requirements.txt", "command": ["train"]}
    with DAG("dag", params={"folder": str(tmp_path)}, default_args=project):
        env = {"PIP_INDEX_URL": "https://robot:planted@index.invalid"}
        operator = TrainJobOperator(task_id="train", manifest=MANIFESTS / "pytorch.yaml", namespace="space", env=env)
    log = mocker.patch.object(TrainJobOperator, "log")
    objects = operator.dry_run()
    assert "accelerate" in objects[-1]["data"]["requirements.json"]
    assert "-workdir-" in objects[-2]["metadata"]["name"]
    assert "has 1 file," in str(log.mock_calls)
    assert "https://***@index.invalid" in str(log.mock_calls)
    assert "planted" not in str(log.mock_calls)

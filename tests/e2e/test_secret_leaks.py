"""A secret comes back by a way other than the job's output."""

import json
import secrets

import pytest

from tests.harness.dags import assert_green, both_modes, error_of, shell, start


def with_secret(airflow, value):
    # Airflow itself hides the variables whose names sound secret.
    name = f"plain_{secrets.token_hex(3)}"
    airflow.add_variable(name, value)
    return {"secret_env": {"VALUE": {"variable": name}}}


def leaks(run, tasks, value):
    found = []
    for task in tasks:
        places = {"log": run.log_records(task), **run.xcoms(task)}
        found += [f"{task}: {place}" for place, content in places.items() if value in json.dumps(content)]
    return found


@pytest.mark.local
def test_a_secret_of_digits_is_hidden_in_a_result_that_has_it_as_a_number(airflow, namespace):
    digits = "739184620573"
    script = """echo '{"steps": 7, "pins": ['$VALUE']}' >$TRAINJOB_RESULT_FILE"""
    tasks = both_modes(train=shell(script, nodes=1, **with_secret(airflow, digits)))
    run = start(airflow, namespace, **tasks)
    assert_green(run, tasks)
    assert [run.xcom(task)["steps"] for task in tasks] == [7, 7]
    assert leaks(run, tasks, digits) == []


@pytest.mark.slow
def test_a_secret_is_hidden_where_the_kubelet_quotes_it(airflow, namespace):
    value = secrets.token_hex(8)
    # The kubelet fills the variable in, refuses the path for being absolute, and says which path that was.
    trainer = {"name": "trainer", "volumeMounts": [{"name": "data", "mountPath": "/data", "subPathExpr": "$(VALUE)"}]}
    patch = {"spec": {"containers": [trainer], "volumes": [{"name": "data", "emptyDir": {}}]}}
    tasks = both_modes(train=shell("true", nodes=1, pod_patch=patch, **with_secret(airflow, f"/{value}")))
    run = start(airflow, namespace, **tasks).wait("failed")
    for task in tasks:
        assert "must not be an absolute path" in error_of(run, task)
    assert leaks(run, tasks, value) == []

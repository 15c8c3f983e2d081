"""An Airflow in multi-team mode, where variables and connections belong to teams."""

import json
import os
import signal

import pytest

from tests.harness.airflow import Airflow
from tests.harness.dags import dag_source, shell, training_pods, uids
from tests.harness.waiting import wait_until

TEAMS = ("red", "blue")


@pytest.fixture
def with_teams(tmp_path):
    home, kind = tmp_path / "airflow", "airflow.dag_processing.bundles.local.LocalDagBundle"
    bundles = [
        {"name": team, "classpath": kind, "kwargs": {"path": str(tmp_path / team)}, "team_name": team} for team in TEAMS
    ]
    airflow = Airflow(home, env={"AIRFLOW__CORE__MULTI_TEAM": "True"})
    airflow.services.prepare()
    for team in TEAMS:
        (tmp_path / team).mkdir()
        airflow.cli("teams", "create", team)
    airflow.services.env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(bundles)
    with airflow:
        yield airflow


@pytest.mark.slow
def test_each_teams_job_is_found_by_its_retry_and_by_its_triggerer(with_teams, namespace, tmp_path):
    airflow = with_teams

    def start(team, **options):
        airflow.add_connection(f"gpus_{team}", **namespace.connection, team_name=team)
        job = shell("sleep 900", nodes=1, kubernetes_conn_id=f"gpus_{team}", grace_period=1, **options)
        source = dag_source(f"TrainJobOperator(task_id='train', retry_delay=timedelta(seconds=1), **{job!r})")
        (tmp_path / "staged").write_text(source)
        (tmp_path / "staged").rename(tmp_path / team / "dag.py")

        def parsed():
            return [dag["dag_id"] for dag in airflow.api("GET", "dags")["dags"] if dag["bundle_name"] == team]

        return airflow.trigger(wait_until(parsed, f"the DAG of {team}")[0])

    # This is what a release before teams were known left behind.
    airflow.api("POST", "variables", json={"key": "trainjobs_installation_id", "value": "old", "team_name": "red"})
    first = start("red", retries=1)
    pods = uids(training_pods(namespace, first, "train", nodes=1))
    second = start("blue", deferrable=True)
    second.wait_task("train", "deferred")
    variables = {each["key"]: each for each in airflow.api("GET", "variables")["variables"]}
    assert variables["trainjobs_installation_id"]["value"] == "old"
    assert variables["trainjobs_installation_id_team_blue"]["team_name"] == "blue"

    os.kill(first.pid("train"), signal.SIGKILL)
    first.wait_log("train", "Taking over training job", try_number=2)
    assert (uids(training_pods(namespace, first, "train", nodes=1)), len(namespace.get("jobs"))) == (pods, 2)

    second.mark("failed", "train")
    airflow.services.start("triggerer#blue", options=["--team-name", "blue"])
    wait_until(lambda: len(namespace.get("jobs")) == 1, "the job of blue to go")
    assert uids(training_pods(namespace, first, "train", nodes=1)) == pods
    first.mark("failed", "train")
    namespace.assert_empty()

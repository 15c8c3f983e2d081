from datetime import timedelta

from airflow_provider_trainjobs.model.history import Accounting, State
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.runtime.conclusion import account_for


def test_the_accounting_goes_to_airflows_metrics_and_the_log(mocker):
    stats = mocker.patch("airflow_provider_trainjobs.runtime.conclusion.stats", autospec=True)
    books = Accounting(seconds={State.QUEUED: 30}, restarts={"disrupted": 2}, gpu_seconds_training=800)
    lines = []
    account_for(Outcome(accounting=books), mocker.Mock(dag_id="d", task_id="t"), lines.append)
    tags = {"dag_id": "d", "task_id": "t"}
    stats.timing.assert_called_once_with("trainjobs.queued_duration", timedelta(seconds=30), tags=tags)
    stats.incr.assert_any_call("trainjobs.restarts.disrupted", 2, tags=tags)
    stats.incr.assert_any_call("trainjobs.accelerator_seconds.training", 800, tags=tags)
    assert "30.0 s queued" in lines[0]
    assert "2 disrupted" in lines[0]

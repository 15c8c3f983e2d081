"""The harness itself, without the provider: when these fail, other failures mean little."""

import pytest

DAG = """
    from datetime import timedelta
    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
    from airflow.sdk import DAG, Connection, task

    with DAG("harness"):
        @task
        def greet(params=None):
            print("hello from the task")
            return {"namespace": Connection.get(params["conn_id"]).extra_dejson["namespace"]}

        greet() >> TimeDeltaSensor(task_id="wait", delta=timedelta(hours=1), deferrable=True)
"""


def test_airflow_runs_a_dag_and_merges_trigger_logs(airflow, namespace):
    run = airflow.trigger(airflow.add_dag(DAG), {"conn_id": namespace.conn_id})
    run.wait_task("wait", "deferred")
    assert run.xcom("greet") == {"namespace": namespace.name}
    assert "hello from the task" in run.log("greet")
    run.wait_log("wait", "trigger starting")
    run.mark("success", "wait")
    run.wait("success")


def test_the_proxy_injects_faults(namespace, proxy):
    def through_proxy(*args):
        return namespace.kubectl(*args, kubeconfig=proxy.kubeconfig)

    proxy.answer(409, "POST", "/configmaps")
    proxy.drop_reply("POST", "/configmaps")
    for error in ("injected", "EOF|reset", "already exists"):
        with pytest.raises(RuntimeError, match=error):
            through_proxy("create", "configmap", "once")
    assert [request.status for request in proxy.seen("POST")] == [409, 201, 409]

    watch = f"/api/v1/namespaces/{namespace.name}/pods?watch=true&timeoutSeconds=1"
    proxy.expire_watch("/pods")
    assert '"code": 410' in through_proxy("get", "--raw", watch)
    proxy.accepted_tokens = {"another"}
    with pytest.raises(RuntimeError, match="logged in"):
        through_proxy("get", "--raw", watch)

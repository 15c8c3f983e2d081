"""MPI over kubectl exec, and the rights that go with it."""

import pytest

from airflow_provider_trainjobs import TrainJobAccessError, TrainJobStartupError
from tests.harness.dags import BUSYBOX, start
from tests.harness.frameworks import assert_trained_together, installed
from tests.harness.mpi import EXEC, MAIN, assert_ranks_on, by_node, mpi, run, run_example, with_exec_rights
from tests.harness.waiting import wait_until

slow = pytest.mark.slow


@with_exec_rights
@pytest.mark.parametrize(
    ("env", "separate"),
    [("ompi5", False), pytest.param("hvd", True, marks=slow)],
    ids=["ompi5", "mpich from a separate launcher"],
)
def test_an_image_without_sshd(cluster, namespace, env, separate):
    job = mpi(options={**EXEC, "separate_launcher": separate}, user_id=54321, **installed(cluster, env))
    reports = run(namespace, {**job, "image": "localhost/python:1"})
    assert_ranks_on(reports, [1, 2] if separate else [0, 1])


@slow
@with_exec_rights
def test_the_example(airflow, namespace):
    result = run_example(airflow, namespace, "mpi_over_exec", {})
    assert_trained_together(result, hosts={rank["host"] for rank in result["ranks"]})
    assert [rank["host"].rpartition("-a1-")[2] for rank in result["ranks"]] == ["worker-0", "worker-1"]


@slow
@with_exec_rights
def test_the_role_allows_the_jobs_own_pods_alone_also_after_a_restart(airflow, namespace):
    other = {"containers": [{"name": "trainer", "image": BUSYBOX, "command": ["sleep", "3600"]}]}
    namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": other})
    script = f'echo "attempt $TRAINJOB_ATTEMPT waits"; until [ -e /tmp/go ]; do sleep 1; done; mpirun python {MAIN}'
    dag_run = start(airflow, namespace, train=mpi(options=EXEC, command=["sh", "-c", script]))

    def check_rights(attempt, strangers):
        dag_run.wait_log("train", f"attempt {attempt} waits", timeout=300)
        pods = by_node(namespace, f"-a{attempt}-")
        names = [pods[node]["metadata"]["name"] for node in (0, 1)]
        account = f"system:serviceaccount:{namespace.name}:{pods[0]['spec']['serviceAccountName']}"

        def may(*action):
            return namespace.kubectl("auth", "can-i", *action, "--as", account, check=False).strip() == "yes"

        allowed = [name for name in (*names, *strangers) if may("create", f"pods/{name}", "--subresource", "exec")]
        assert allowed == names
        assert not may("list", "pods")
        assert not may("get", "secrets")
        return names

    first = check_rights(1, ["other"])
    namespace.kubectl("delete", "pod", first[1], "--wait=false")
    second = check_rights(2, ["other", *first])
    namespace.kubectl("exec", second[0], "--", "touch", "/tmp/go")
    assert_ranks_on(dag_run.wait(timeout=300).xcom("train"), [0, 1])
    assert dag_run.task("train")["try_number"] == 1
    wait_until(lambda: namespace.leftovers() == ["Pod/other"], "the job's objects to go")


@slow
@with_exec_rights
def test_an_image_without_kubectl_is_pointed_to_the_option(namespace):
    with pytest.raises(TrainJobStartupError, match=r"the image has no kubectl.*kubectl_image"):
        run(namespace, mpi(options={"transport": "exec"}))


@slow
def test_without_the_charts_exec_rights_the_job_is_refused_and_leaves_nothing(namespace):
    with pytest.raises(TrainJobAccessError, match=r"serviceaccounts|roles|rolebindings"):
        run(namespace, mpi(options=EXEC))
    namespace.assert_empty(120)

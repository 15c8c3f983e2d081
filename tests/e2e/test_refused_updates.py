"""An admission policy starts to refuse Airflow's updates while a job runs."""

import contextlib
import os
import signal
import time

import pytest

from tests.harness.dags import (
    ATTEMPT_AS_RESULT,
    SECOND_ATTEMPT_ENDS,
    UNTIL_TOLD,
    assert_green,
    both_modes,
    finish,
    pods_of,
    shell,
    start,
    training_pods,
    uids,
)
from tests.harness.waiting import wait_until

MESSAGE = "a change freeze is in force"


@contextlib.contextmanager
def updates_refused(namespace):
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace.name}}
    rule = {"apiGroups": ["", "batch"], "apiVersions": ["v1"], "resources": ["jobs", "pods", "secrets"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "operations": ["UPDATE"]}]},
        "matchConditions": [{"name": "airflow", "expression": f"request.userInfo.username == '{namespace.user}'"}],
        "validations": [{"expression": "false", "message": MESSAGE}],
    }
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}}
    binding = {"policyName": namespace.name, "validationActions": ["Deny"], "matchResources": here}
    job = namespace.get("jobs")[0]["metadata"]["name"]

    def is_refused():
        try:
            namespace.kubectl("annotate", "job", job, "probe=1", "--dry-run=server", kubeconfig=namespace.kubeconfig)
        except RuntimeError as error:
            return MESSAGE in str(error)
        return False

    try:
        namespace.cluster.create(
            {**common, "kind": "ValidatingAdmissionPolicy", "spec": policy},
            {**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        )
        wait_until(is_refused, "the policy to take effect")
        yield
    finally:
        kinds = "validatingadmissionpolicybinding,validatingadmissionpolicy"
        namespace.cluster.kubectl("delete", kinds, namespace.name, "--ignore-not-found")


def wait_for_line(run, task, text, try_number):
    """Fails as soon as the task has ended without it."""

    def has_line():
        return any(text in line for line in run.log(task, try_number))

    wait_until(lambda: has_line() or run.state(task) == "failed", run.report, 120, 0.5)
    assert run.state(task) != "failed", run.report()


def test_a_retry_takes_the_job_over_though_it_may_not_update_it(airflow, namespace):
    airflow.add_variable("refused_updates_token", "some value")
    job = shell(UNTIL_TOLD + ATTEMPT_AS_RESULT, retries=2)
    tasks = {"plain": job, "with_secret": {**job, "secret_env": {"TOKEN": {"variable": "refused_updates_token"}}}}
    run = start(airflow, namespace, **tasks)
    pods = {task: training_pods(namespace, run, task) for task in tasks}
    with updates_refused(namespace):
        for task in tasks:
            os.kill(run.pid(task), signal.SIGKILL)
        for task in tasks:
            wait_for_line(run, task, ": training", try_number=2)
            assert uids(pods_of(namespace, run, task)) == uids(pods[task])
            finish(namespace, pods[task])
        assert_green(run, tasks, try_number=2)
        assert [run.xcom(task) for task in tasks] == [1, 1]
        namespace.assert_empty()


@pytest.mark.slow
def test_a_restart_that_is_refused_happens_once_it_is_allowed(airflow, namespace):
    tasks = both_modes(train=shell(SECOND_ATTEMPT_ENDS, retries=1))
    run = start(airflow, namespace, **tasks)
    pods = {task: training_pods(namespace, run, task) for task in tasks}
    with updates_refused(namespace):
        for task in tasks:
            namespace.delete_pod(pods[task][1])
        for task in tasks:
            wait_for_line(run, task, MESSAGE, try_number=1)
        time.sleep(10)  # for a watcher that gives up to do so
        waiting = [task for task in tasks if run.state(task) != "success"]
        jobs = {job["metadata"]["labels"]["trainjobs/job"] for job in namespace.get("jobs")}
        assert {pods[task][0]["metadata"]["labels"]["trainjobs/job"] for task in waiting} <= jobs, run.report()
    assert_green(run, tasks)
    assert [run.xcom(task) for task in tasks] == [2, 2]
    namespace.assert_empty()

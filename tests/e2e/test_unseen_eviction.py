"""With `args` alone, a pod is told to stop, exits 0, and is gone before any watcher has seen it."""

import pytest

from tests.harness.dags import UNTIL_GO, shared_folder, start, training_pods
from tests.harness.waiting import wait_until


def saving(name, folder):
    """Node 1 of the first attempt exits 0 when told to stop. Only a later attempt finishes its work."""
    script = f"""
        [ $JOB_COMPLETION_INDEX = 1 ] || {{ {UNTIL_GO} exit 0; }}
        if mkdir /out/{name}.began; then trap 'exit 0' TERM; while :; do sleep 0.5; done; fi
        touch /out/{name}.finished
    """
    job = {"framework": "torch", "image": "localhost/entrypoint:1", "nodes": 2, "args": ["sh", "-c", script]}
    return {**job, "deferrable": True, "disruption_budget": False, **shared_folder(folder)}


@pytest.mark.slow
def test_the_interrupted_attempt_is_never_green(airflow, namespace, tmp_path):
    removals = {"deleted": namespace.delete_pod, "evicted": namespace.evict}
    run = start(airflow, namespace, **{task: saving(task, tmp_path) for task in removals})
    pods = {task: training_pods(namespace, run, task) for task in removals}
    for task in removals:
        run.wait_log(task, ": training")
        wait_until((tmp_path / f"{task}.began").exists, "node 1 to begin")
    with airflow.stopped("triggerer"):
        # A Job controller that sees the pod while it ends counts it as failed.
        with namespace.cluster.frozen_controllers():
            for task, remove in removals.items():
                remove(pods[task][1])
            (tmp_path / "go").touch()
            wait_until(lambda: {pod["status"]["phase"] for pod in namespace.pods()} == {"Succeeded"}, "the exits")
        namespace.kubectl("wait", "--for", "condition=Complete", "jobs", "--all", "--timeout", "60s")
        wait_until(lambda: len(namespace.pods()) == len(removals), "the removed pods to go")
    green = [task for task in removals if run.wait_task(task, {"success", "failed"})["state"] == "success"]
    assert [task for task in green if not (tmp_path / f"{task}.finished").exists()] == []
    namespace.assert_empty()

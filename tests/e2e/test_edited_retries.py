"""Someone lowers a task's `retries` between two of its tries."""

import os
import signal

import pytest

from tests.harness.dags import UNTIL_GO, assert_green, pods_of, shell, start, training_pods, uids


@pytest.mark.local
def test_the_run_key_and_the_live_job_are_kept(airflow, namespace, tmp_path):
    def job(name, ending=""):
        script = f"echo $TRAINJOB_RUN_KEY >>/out/{name}.keys; {UNTIL_GO}{ending}"
        folder = str(tmp_path)
        return shell(
            script.replace("/out", folder), nodes=1, retries=3, volumes={folder: {"hostPath": {"path": folder}}}
        )

    fails_once = "[ -e /out/failed ] || { touch /out/failed; exit 1; }"
    tasks = {"killed": job("killed"), "crashed": {**job("crashed", fails_once), "deferrable": True}}
    run = start(airflow, namespace, **tasks)
    before = {task: training_pods(namespace, run, task, nodes=1) for task in tasks}
    airflow.edit_dag(run.dag_id, "'retries': 3", "'retries': 1")
    os.kill(run.pid("killed"), signal.SIGKILL)
    run.wait_log("killed", ": training", try_number=2)
    after = pods_of(namespace, run, "killed")
    (tmp_path / "go").touch()
    assert_green(run, tasks, try_number=2)
    keys = {task: (tmp_path / f"{task}.keys").read_text().split() for task in tasks}
    assert keys == {"killed": keys["killed"][:1], "crashed": keys["crashed"][:1] * 2}
    assert uids(after) == uids(before["killed"])
    namespace.assert_empty()

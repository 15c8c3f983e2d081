"""The local backend's folder after its jobs have ended."""

import pytest

from tests.harness.dags import both_modes, shell, start
from tests.harness.waiting import wait_until


@pytest.mark.slow
def test_nothing_is_left_however_the_tasks_end(airflow, restart_with, tmp_path):
    folder = tmp_path / "jobs"
    restart_with(TRAINJOBS_LOCAL_DIR=str(folder))
    script = f"case $TRAINJOB_DIR in {folder}/*) ;; *) exit 9 ;; esac\n"
    tasks = both_modes(success=shell(script), failed=shell(f"{script}[ $TRAINJOB_NODE_RANK = 1 ] || sleep 600; exit 3"))
    run = start(airflow, None, **tasks).wait("failed")
    assert {task: run.state(task) for task in tasks} == {task: task.partition("_")[0] for task in tasks}, run.report()
    wait_until(lambda: not any(folder.rglob("*")), lambda: f"these to go: {sorted(folder.rglob('*'))}", timeout=15)

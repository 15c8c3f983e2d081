"""Many deferred tasks end at once. $TRAINJOBS_TEST_TASKS sets their number."""

import pytest

from tests.harness.dags import UNTIL_GO, shared_folder, shell
from tests.harness.queued_tasks import cancel, start_mapped, start_queued, task_count

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("triggerer", ["running", "killed"])
def test_a_cancelled_run_loses_its_jobs_within_a_minute(airflow, namespace, triggerer):
    run = start_queued(airflow, namespace, task_count(20))
    _, left = cancel(run, namespace, kill_triggerer=triggerer == "killed", patience=60)
    assert left == []
    namespace.assert_empty()


def test_every_success_has_its_last_lines_once(airflow, namespace, tmp_path):
    count = task_count(27)
    # The lines of all triggers pass through one pipe, which a last burst keeps busy while the triggers end.
    job = shell(f"{UNTIL_GO}seq 200; echo last", nodes=1, **shared_folder(tmp_path))
    run = start_mapped(airflow, namespace, job, count)
    for index in range(count):
        run.wait_log("train", ": training", map_index=index)
    (tmp_path / "go").touch()
    run.wait(timeout=60 + 10 * count)
    namespace.assert_empty()

    def last_lines(index):
        name, log = run.xcom("train", "trainjob", index)["name"], run.log("train", map_index=index)
        return log.count("[node 0] last"), sum(f"Job {namespace.name}/{name}: succeeded" in line for line in log)

    assert [last_lines(index) for index in range(count)] == [(1, 1)] * count

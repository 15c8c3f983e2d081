"""How long a cancelled run of many deferred tasks keeps its Jobs. $TRAINJOBS_TEST_TASKS sets their number."""

from tests.harness.queued_tasks import cancel, start_queued, task_count


def many_deferred_tasks(bench):
    airflow, count = bench.airflow, task_count(450)
    yield "tasks", "triggerer", "s until all Jobs are gone", "Jobs left"
    for kill_triggerer in (False, True):
        with bench.namespace() as namespace:
            run = start_queued(airflow, namespace, count)
            seconds, left = cancel(run, namespace, kill_triggerer=kill_triggerer, patience=600)
            triggerer = "killed after 2 s" if kill_triggerer else "left running"
            yield count, triggerer, f"over {seconds:.0f}" if left else seconds, len(left)

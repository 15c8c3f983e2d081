"""A node goes away before Kubernetes says why."""

import pytest

from tests.harness.dags import (
    SECOND_ATTEMPT_ENDS,
    assert_green,
    both_modes,
    machine_by_rank,
    python,
    shell,
    start,
    training_pods,
)

IMPATIENT = """
    import datetime, os, pathlib, time, torch, torch.distributed as dist
    attempt = os.environ["TRAINJOB_ATTEMPT"]
    dist.init_process_group("gloo")
    # Only the collectives are impatient, because the ranks may start far apart on a busy machine.
    group = dist.new_group(timeout=datetime.timedelta(seconds=10))
    dist.all_reduce(torch.ones(1), group=group)
    print("in step")
    while attempt == "1":
        dist.all_reduce(torch.ones(1), group=group)
        time.sleep(0.3)
    pathlib.Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(attempt)
    dist.barrier()
    os._exit(0)
"""


@pytest.mark.slow
def test_a_survivor_that_times_out_first_is_not_blamed_for_a_lost_machine(airflow, namespace):
    tasks = both_modes(train=python(IMPATIENT, **machine_by_rank()))
    runs, pods = {}, []
    for task, arguments in tasks.items():  # One after the other, so that the second is placed as the first was.
        runs[task] = start(airflow, namespace, **{task: arguments})
        pods.append(training_pods(namespace, runs[task], task))
    (healthy,), (lost,) = ({each[rank]["spec"]["nodeName"] for each in pods} for rank in (0, 1))
    assert healthy != lost
    for task, run in runs.items():
        run.wait_log(task, "[node 0] in step")
    with namespace.cluster.unplugged(lost):
        for task, run in runs.items():
            assert_green(run, [task], timeout=240)
    for task, run in runs.items():
        assert run.xcom(task) == 2
        log = run.log(task)
        first = next((index for index, line in enumerate(log) if "node 1 was lost" in line), None)
        assert first is not None, log
        assert lost in "\n".join(log[first : first + 4])
    namespace.assert_empty(timeout=120)


@pytest.mark.slow
def test_a_node_told_to_stop_with_no_mark_on_its_pod_restarts_the_group(airflow, namespace):
    tasks = both_modes(dies=shell(SECOND_ATTEMPT_ENDS), saves=shell(f"trap 'exit 0' TERM; {SECOND_ATTEMPT_ENDS}"))
    run = start(airflow, namespace, **tasks)
    for task in tasks:
        pod = training_pods(namespace, run, task)[1]["metadata"]["name"]
        # The container may end before kubectl hears how the command did.
        namespace.kubectl("exec", pod, "--", "kill", "-TERM", "1", check=False)
    assert_green(run, tasks)
    assert [run.xcom(task) for task in tasks] == [2] * 4
    namespace.assert_empty()

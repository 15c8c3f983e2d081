"""Ranks that fail, stall or are disrupted, blocking and deferred."""

import re

import pytest

from tests.harness.dags import (
    MODES,
    UNTIL_TOLD,
    both_modes,
    failure,
    finish,
    pods_of_job,
    python,
    shell,
    start,
    training_pods,
)
from tests.harness.frameworks import submitted
from tests.harness.waiting import wait_until


def only_on(rank, script, others="sleep 600"):
    return f"if [ $TRAINJOB_NODE_RANK = {rank} ]; then {script}; else {others}; fi"


def test_the_job_is_decided_by_every_rank(airflow, namespace):
    run = start(
        airflow,
        namespace,
        **both_modes(
            late_failure=shell(only_on(1, "sleep 3; echo the last shard is bad; exit 1", "true")),
            late_success=shell(only_on(1, "sleep 3; echo written", "true"), log_ranks="all"),
            starved=shell(
                only_on(2, "sleep 3; tail /dev/zero; exit 1", "echo fine; sleep 600"), nodes=3, memory_per_node="64Mi"
            ),
        ),
    )
    for mode in MODES:
        end = failure(run, f"late_failure_{mode}")
        assert re.search(r"node 1 exited with code 1.\n  First failure: pod \S+-1-\w+ on node-\d", end)
        assert "    the last shard is bad\n  Next: " in end
        run.wait_task(f"late_success_{mode}")
        assert "[node 1] written" in run.log(f"late_success_{mode}")
        end = failure(run, f"starved_{mode}")
        assert "TrainJobOutOfMemoryError" in end
        assert "node 2 ran out of memory" in end
        assert "limit 64Mi. 2 other nodes stopped afterwards" in end
        assert "[node 1] fine" in run.log(f"starved_{mode}")
    namespace.assert_empty()


@pytest.mark.slow
def test_a_child_of_torchrun_that_runs_out_of_memory_is_blamed(airflow, namespace):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        hoard = []
        while True:
            if dist.get_rank() == 1:
                hoard.append(torch.ones(20_000_000))
            dist.all_reduce(torch.ones(1))
    """
    run = start(airflow, namespace, train=python(script, launcher="torchrun", memory_per_node="900Mi", deferrable=True))
    assert "node 1 ran out of memory" in failure(run, "train")


@pytest.mark.local
def test_declared_exit_codes_and_stalls(airflow, namespace):
    codes = {"fatal_exit_codes": [42], "restart_exit_codes": [137], "skip_exit_codes": [99], "nodes": 1}
    run = start(
        airflow,
        namespace,
        **both_modes(
            fatal=shell("exit 42", retries=2, **codes),
            skip=shell("exit 99", **codes),
            restart=shell("echo attempt $TRAINJOB_ATTEMPT; exit 137", max_restarts=2, **codes),
            stalled=shell("echo begun; sleep 600", stall_timeout=3),
        ),
        # Node 0 is silent for longer than the limit, but the job is not.
        busy=shell(only_on(1, "for i in $(seq 16); do echo $i; sleep 1; done", "sleep 16"), stall_timeout=8),
    ).wait("failed", timeout=180)
    for mode in MODES:
        assert "TrainJobFatalError" in failure(run, f"fatal_{mode}")
        assert run.task(f"fatal_{mode}")["try_number"] == 1
        assert run.state(f"skip_{mode}") == "skipped"
        assert "3 restart_exit" not in failure(run, f"restart_{mode}")
        attempts = [line for line in run.log(f"restart_{mode}") if line.startswith("[node 0] attempt")]
        assert attempts == [f"[node 0] attempt {number}" for number in (1, 2, 3)]
        assert "TrainJobStalledError" in failure(run, f"stalled_{mode}")
    assert run.state("busy") == "success"
    namespace.assert_empty()


def test_a_disruption_restarts_the_whole_group_without_an_airflow_retry(airflow, namespace):
    # Exiting 0 on SIGTERM, as after a checkpoint, must not pass for success.
    script = f"""
        trap 'sleep 2; echo "saved $TRAINJOB_ATTEMPT"; exit 0' TERM
        echo "began $TRAINJOB_ATTEMPT"; {UNTIL_TOLD}
        echo "[$TRAINJOB_ATTEMPT, \\"$TOKEN\\"]" | sed s/sesame/opened/ >$TRAINJOB_RESULT_FILE
    """
    airflow.add_variable("password_of_the_cave", "sesame")
    job = shell(script, secret_env={"TOKEN": {"variable": "password_of_the_cave"}})
    run = start(airflow, namespace, **both_modes(deleted=job, evicted={**job, "disruption_budget": False}))
    for mode in MODES:
        victim = training_pods(namespace, run, f"deleted_{mode}")[1]
        with pytest.raises(RuntimeError, match="disruption budget"):
            namespace.evict(victim)
        namespace.kubectl("delete", "pod", victim["metadata"]["name"], "--wait=false")
        namespace.evict(training_pods(namespace, run, f"evicted_{mode}")[1])
    tasks = [f"{cause}_{mode}" for cause in ("deleted", "evicted") for mode in MODES]
    for task in tasks:
        finish(namespace, training_pods(namespace, run, task, attempt=2))
    run.wait()
    for task in tasks:
        log = run.log(task)
        assert (run.xcom(task), run.task(task)["try_number"]) == ([2, "opened"], 1)
        assert [line for line in log if line.startswith("[node 0]")] == [
            "[node 0] began 1",
            "[node 0] saved 1",
            "[node 0] began 2",
        ]
        assert any(f"restarting, node 1 was {'deleted' if 'deleted' in task else 'disrupted'}" in line for line in log)
        assert any("Restarts: 1 disrupted" in line for line in log)
    namespace.assert_empty()


def test_a_deleted_job_is_a_plain_failure(airflow, namespace):
    run = start(airflow, namespace, **both_modes(gone=shell("sleep 600"), orphaned=shell("sleep 600")))
    for mode in MODES:
        for task, cascade in ((f"gone_{mode}", "background"), (f"orphaned_{mode}", "orphan")):
            owner = training_pods(namespace, run, task)[0]["metadata"]["ownerReferences"][0]["name"]
            namespace.kubectl("delete", "job", owner, f"--cascade={cascade}", "--wait=false")
    for task in both_modes(gone={}, orphaned={}):
        assert "was deleted from the cluster, so its result is unknown" in failure(run, task)
    namespace.assert_empty()


@pytest.mark.slow
def test_a_failed_job_is_kept_without_running_pods_and_then_expires(airflow, namespace):
    script = "case {{ ti.try_number }} in 1) %s ;; esac" % only_on(1, "exit 1")  # noqa: UP031
    run = start(airflow, namespace, train=shell(script, keep_failed_for=25, retries=1)).wait()
    assert run.task("train")["try_number"] == 2
    [pod] = wait_until(lambda: len(pods := namespace.pods()) == 1 and pods, namespace.leftovers)
    assert pod["status"]["phase"] == "Failed"
    namespace.assert_empty(timeout=60)


@pytest.mark.local
@pytest.mark.slow
def test_odd_logs_stay_readable_and_bounded(airflow, namespace):
    odd = r"""
        printf '10%%\r50%%\r100%%\n'; printf 'half \303 a character\n\n'; printf '\033[31mred\033[0m\n'
        head -c 10000000 /dev/zero | tr '\0' x; echo
        sleep 1  # or the end mark on stderr may land inside the long line, which the runtime stores in parts
        printf 'no newline'
    """
    flood = "yes flood | head -n 100000; sleep 3; echo the end"  # too little for the node to rotate the log
    run = start(airflow, namespace, **both_modes(odd=shell(odd, nodes=1)), flood=shell(flood, nodes=1, deferrable=True))
    run.wait(timeout=180)
    for mode in MODES:
        lines = [line[9:] for line in run.log(f"odd_{mode}") if line.startswith("[node 0]")]
        assert lines == ["100%", "half \ufffd a character", "", "red", "x" * 8192 + " [line cut]", "no newline"]
    lines = [line for line in run.log("flood") if line.startswith("[node 0]")]
    assert len(lines) < 40_000
    assert any("were skipped" in line for line in lines)
    assert lines[-1] == "[node 0] the end"


@pytest.mark.slow
def test_lines_that_the_node_rotated_away_unread_are_noted(namespace, capfd):
    script = f"head -c 12000000 /dev/zero | tr '\\0' x; echo; {UNTIL_TOLD} echo the end"
    with submitted(namespace, **shell(script, nodes=1)) as (hook, job):
        hook.wait(job, until="ready")
        pods = pods_of_job(namespace, job)
        wait_until(lambda: not namespace.kubectl("logs", pods[0]["metadata"]["name"]), "the rotation", interval=2)
        finish(namespace, pods)
        hook.wait(job)
    assert re.search(r"lines from the start to \S+ were skipped: the node rotated", capfd.readouterr().out)

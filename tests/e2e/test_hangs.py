"""Real ranks that hang, or only seem to."""

import re

import pytest

from airflow_provider_trainjobs import TrainJobStalledError, cli
from tests.harness.dags import assert_green, both_modes, error_of, python, shared_folder, shell, start
from tests.harness.frameworks import result_of, submitted
from tests.harness.mpi import mpi
from tests.harness.waiting import wait_until

slow = pytest.mark.slow
HANGS = """\
import ctypes, datetime, json, os, pathlib, re, signal, time, torch, torch.distributed as dist

def wait_for_shard():
    how = os.environ.get("HOW")
    if how == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    if how == "computing":
        re.match("(a+)+$", "a" * 99 + "b")
    if how == "asleep in C":
        assert ctypes.PyDLL(None).sleep(45) == 0
        return
    while not os.path.exists(os.environ.get("GO", "/never")): time.sleep(0.2)

stuck = os.environ["RANK"] == "1"
hang_at = int(os.environ.get("HANG_AT", "4").split()[int(os.environ["TRAINJOB_ATTEMPT"]) - 1])
if stuck and hang_at < 0:
    wait_for_shard()
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=int(os.environ.get("PATIENCE", 1800))))
optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
for step in range(1, 7):
    if stuck and step == hang_at:
        wait_for_shard()
    dist.all_reduce(torch.ones(1), group=group)
    optimizer.step()
    if dist.get_rank() == 0 and "QUIET" not in os.environ:
        print("TRAINJOB_METRICS", json.dumps({"step": step}))
    time.sleep(1)
pathlib.Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(os.environ["TRAINJOB_ATTEMPT"])
dist.barrier()
os._exit(0)
"""
STUCK = r"rank 1 on node 1 is in wait_for_shard \(main\.py:12\)"
WAITS = r"rank 0 on node 0 waits in all_reduce \(main\.py:24\)"


def until_go(namespace, folder, **env):
    """The local backend has no mounts, and sees the folder where it is."""
    path = "/out" if hasattr(namespace, "cluster") else folder
    return {"env": {"GO": f"{path}/go", **env}, **shared_folder(folder)}


def command_line(namespace, capsys, *words):
    on_cluster = hasattr(namespace, "cluster")
    capsys.readouterr()
    code = cli.main([*words, *(["--kubeconfig", str(namespace.kubeconfig)] if on_cluster else ["--backend", "local"])])
    printed = capsys.readouterr()
    return code, printed.out + printed.err


@pytest.mark.local
def test_a_hang_is_explained_once_and_the_job_runs_on(airflow, namespace, tmp_path, capsys):
    run = start(
        airflow, namespace, train=python(HANGS, launcher="torchrun", deferrable=True, **until_go(namespace, tmp_path))
    )
    run.wait_log("train", "has been silent", timeout=150)
    job = run.xcom("train", "trainjob")["name"]
    wait_until(lambda: re.search(STUCK, command_line(namespace, capsys, "status", job)[1]), "the notice", 20, 0.5)
    code, stacks = command_line(namespace, capsys, "stack", job)
    assert code == 0
    assert re.match(f"{STUCK}; {WAITS}", stacks)
    assert "all_reduce (torch/distributed/distributed_c10d.py:" in stacks
    (tmp_path / "go").touch()
    assert_green(run, ["train"])
    log = run.log("train")
    [notice] = [line for line in log if "has been silent" in line]
    assert re.search(f"{STUCK}; {WAITS}", notice)
    assert not [line for line in log if "trainjob-stack" in line]
    assert run.xcom("train") == 1


@slow
@pytest.mark.parametrize(
    ("arguments", "finding"),
    [
        pytest.param(
            {"env": {"HANG_AT": -1}}, rf"{STUCK}; rank 0 on node 0 waits in init_process_group", id="start-up"
        ),
        pytest.param({"env": {"QUIET": 1}}, f"{STUCK}; {WAITS}", id="no output"),
        pytest.param({"env": {"HOW": "stopped"}}, "rank 1 on node 1 does not answer, as it is stopped", id="stopped"),
        pytest.param({"env": {"HOW": "computing"}}, r"rank 1 on node 1 is in wait_for_shard \(main\.py:8\)", id="GIL"),
        pytest.param(
            {"procs_per_node": 2, "launcher": "torchrun"},
            r"rank 1 on node 0 is in wait_for_shard \(main\.py:12\); the other 3 wait in all_reduce",
            id="four ranks",
        ),
    ],
)
def test_what_the_notice_finds(airflow, namespace, arguments, finding):
    run = start(airflow, namespace, train=python(HANGS, grace_period=2, **arguments))
    wait_until(lambda: re.search(finding, "\n".join(run.log("train"))), run.report, 120, 1)
    assert run.wait_task("train", "running")


@slow
def test_a_sleep_in_c_that_holds_the_gil_is_not_cut_short(airflow, namespace):
    run = start(airflow, namespace, train=python(HANGS, env={"HOW": "asleep in C"}))
    run.wait_log("train", "rank 1 on node 1 does not answer", timeout=120)
    assert_green(run, ["train"])


@slow
def test_a_stall_restarts_the_group_only_after_progress(airflow, namespace):
    job = {"stall_timeout": 20, "grace_period": 5}
    tasks = both_modes(passing=python(HANGS, env={"HANG_AT": "3 9"}, **job))
    run = start(airflow, namespace, repeating=python(HANGS, env={"HANG_AT": "3 3"}, **job), **tasks)
    assert_green(run, tasks, timeout=240)
    for task in tasks:
        assert run.xcom(task) == 2
        assert re.search(f"restarting, no node has printed anything for 20 s: {STUCK}", "\n".join(run.log(task)))
    run.wait_task("repeating", "failed", 120)
    message = error_of(run, "repeating")
    assert re.search(STUCK, message)
    assert "it reached step 2, and the attempt before reached 2" in message
    namespace.assert_empty()


@pytest.mark.parametrize(
    ("arguments", "finding"),
    [
        pytest.param({}, f"{STUCK}; {WAITS}", id="two nodes"),
        pytest.param({"nodes": 1, "procs_per_node": 3}, r"rank 1 on node 0 is in wait_for_shard", id="one", marks=slow),
        pytest.param({"watch_python": False}, "waiting for node 1", id="no hook", marks=slow),
    ],
)
def test_the_frameworks_own_timeout_is_a_stall_of_the_stuck_rank(namespace, arguments, finding):
    job = python(HANGS, launcher="torchrun", env={"PATIENCE": 8, "HANG_AT": 2}, max_restarts=0, **arguments)
    with pytest.raises(TrainJobStalledError, match=f"a collective timed out.*{finding}"):
        result_of(namespace, **job)


@slow
def test_a_progress_bar_counts_as_output_until_it_stands_still(namespace):
    def bar(seconds, pause):
        command = ["sh", "-c", f"for i in $(seq {seconds}); do printf '\\r%s%%' $i >&2; sleep 1; done; sleep {pause}"]
        return {"framework": "plain", "image": "localhost/busybox:1", "command": command, "stall_timeout": 5}

    with submitted(namespace, "stands-still", **bar(3, 600)) as (hook, job):
        assert result_of(namespace, **bar(18, 0)) is None
        with pytest.raises(TrainJobStalledError):
            hook.wait(job)


@slow
def test_a_quiet_job_that_steps_is_neither_remarked_on_nor_stopped(airflow, namespace):
    script = """
        import time, torch
        optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
        print("begun")
        for _ in range(50):
            optimizer.step()
            time.sleep(1)
    """
    run = start(airflow, namespace, train=python(script, nodes=1, stall_timeout=20))
    assert_green(run, ["train"], timeout=150)
    assert not [line for line in run.log("train") if "has been silent" in line]


@slow
def test_the_stacks_of_mpi_ranks(namespace, capsys):
    script = """\
        import time
        from mpi4py import MPI
        print("begun")
        if MPI.COMM_WORLD.rank == 2:
            time.sleep(600)
        MPI.COMM_WORLD.Barrier()
    """
    with submitted(namespace, **mpi(script, procs_per_node=2, grace_period=2)) as (hook, job):
        hook.wait(job, until="ready")
        wait_until(lambda: "".join(hook.logs(job)).count("begun") == 4, "the ranks", 60, 0.5)
        summary = command_line(namespace, capsys, "stack", job["name"])[1].splitlines()[0]
    assert (
        summary == "rank 2 on node 1 is in the main script (main.py:5); the other 3 are in the main script (main.py:6)."
    )


@slow
def test_a_job_without_python_has_no_stacks_to_show(namespace, capsys):
    with submitted(namespace, framework="plain", image="localhost/busybox:1", command=["sleep", "600"]) as (hook, job):
        hook.wait(job, until="ready")
        code, message = command_line(namespace, capsys, "stack", job["name"])
    assert code == 1
    assert "has no Python process that can show its stack" in message


@slow
def test_a_sensor_that_is_rescheduled_sees_a_stall_behind_many_answers(airflow, namespace):
    script = "for i in $(seq 140); do python -c 'import time; time.sleep(600)' & done; echo begun; wait"
    job = shell(script, nodes=1, image="localhost/python:1", stall_timeout=45, wait_until="ready", grace_period=2)
    body = "TrainJobCompletionSensor(task_id='done', job=submit.output, mode='reschedule', poke_interval=5)"
    run = start(airflow, namespace, body, submit=job)
    run.wait_task("submit", "success", 120)
    for _ in range(2):
        assert cli.main(["stack", run.xcom("submit")["name"], "--kubeconfig", str(namespace.kubeconfig)]) == 0
    run.wait_task("done", "failed", 120)
    assert "no node has printed anything for 45 s" in error_of(run, "done")

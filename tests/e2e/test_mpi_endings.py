"""How an MPI job ends: who is blamed, who gets time to save, and that no worker stays behind."""

import contextlib
import re
from pathlib import Path

import psutil
import pytest

from airflow_provider_trainjobs import TrainJobFailedError, TrainJobOutOfMemoryError
from tests.harness.frameworks import installed
from tests.harness.mpi import EXEC, by_node, mpi, submit, with_exec_rights
from tests.harness.waiting import wait_until

slow = pytest.mark.slow
SEPARATE = {"separate_launcher": True}
RANK_2_FAILS = """
    import os
    from mpi4py import MPI
    MPI.COMM_WORLD.barrier()
    if MPI.COMM_WORLD.rank == 2:
        {}
    MPI.COMM_WORLD.barrier()
"""
SAVES_SLOWLY = """
    import signal, time
    from mpi4py import MPI
    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    MPI.COMM_WORLD.barrier()
    print("training")
    while not signals:
        time.sleep(0.1)
    time.sleep(4 + 4 * MPI.COMM_WORLD.rank)
    with open(f"/saved/{MPI.COMM_WORLD.rank}", "w") as checkpoint:
        checkpoint.write(f"{len(signals)} signal")
"""


def library(cluster, env):
    return installed(cluster, env) if env else {}


def await_line(hook, job, text):
    hook.wait(job, until="ready")
    wait_until(lambda: text in "".join(hook.logs(job)), f"{text!r} in the log", timeout=180, interval=1)


@pytest.mark.parametrize(
    ("env", "separate", "statement", "code", "last_words"),
    [
        (None, False, "raise ValueError('the shard is corrupt')", 1, "ValueError: the shard is corrupt"),
        pytest.param(None, True, "os._exit(7)", 7, "Exit code:    7", marks=slow),
        pytest.param("ompi5", True, "raise KeyError('label')", 1, "KeyError: 'label'", marks=slow),
        pytest.param("hvd", False, "raise KeyError('label')", 1, "KeyError: 'label'", marks=slow),
    ],
    ids=["raises", "exits under a separate launcher", "raises under ompi5", "raises under mpich"],
)
def test_a_remote_rank_that_fails_is_named(cluster, namespace, env, separate, statement, code, last_words):
    job = mpi(RANK_2_FAILS.format(statement), procs_per_node=2, options={"separate_launcher": separate})
    hook, job = submit(namespace, {**job, **library(cluster, env)})
    node = 1 + separate
    pod = wait_until(lambda: (found := by_node(namespace).get(node)) and "nodeName" in found["spec"] and found, "a pod")
    with pytest.raises(TrainJobFailedError) as failure:
        hook.wait(job)
    assert f"rank 2 on node {node} exited with code {code}" in str(failure.value)
    assert f"pod {pod['metadata']['name']} on {pod['spec']['nodeName']}" in str(failure.value)
    assert last_words in str(failure.value)


@slow
@pytest.mark.parametrize(
    ("env", "separate", "named"),
    [(None, False, "rank 2 on node 1"), (None, True, "rank 2 on node 2"), ("hvd", False, "node 1")],
    ids=["ompi4", "separate launcher", "mpich"],
)
def test_a_remote_rank_that_runs_out_of_memory_is_named(cluster, namespace, env, separate, named):
    script = RANK_2_FAILS.format("hoard = [b'x' * 2**26 for _ in range(64)]")
    job = mpi(script, procs_per_node=2, memory_per_node="300Mi", options={"separate_launcher": separate})
    hook, job = submit(namespace, {**job, **library(cluster, env)})
    with pytest.raises(TrainJobOutOfMemoryError, match=rf"(?s){named} ran out of memory.*pod \S+ on node-\d.*300Mi"):
        hook.wait(job)


@slow
@with_exec_rights
@pytest.mark.parametrize(
    ("env", "options", "victim"),
    [
        (None, {}, "job"),
        (None, SEPARATE, "launcher"),
        ("ompi5", {}, "worker"),
        ("hvd", SEPARATE, "job"),
        (None, {**EXEC, **SEPARATE}, "job"),
    ],
    ids=["ompi4", "only the launcher is stopped", "ompi5, only a worker is stopped", "mpich", "exec"],
)
def test_every_rank_gets_one_sigterm_and_time_to_save(cluster, namespace, tmp_path, env, options, victim):
    job = {**mpi(SAVES_SLOWLY, options=options, grace_period=600), **library(cluster, env)}
    job["volumes"] = {**job.get("volumes", {}), "/saved": {"hostPath": {"path": str(tmp_path)}}}
    # Each rank is a shell's child, and so is mpirun.
    job["command"] = ["sh", "-c", "mpirun sh -c 'python $TRAINJOB_FILES_DIR/main.py; exit'; exit"]
    hook, job = submit(namespace, job)
    await_line(hook, job, "training")
    if victim == "job":
        hook.delete(job, wait=False)
    else:
        namespace.kubectl("delete", "pod", by_node(namespace)[victim == "worker"]["metadata"]["name"], "--wait=false")
    await_no_running_pod(namespace, timeout=120)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["1 signal"] * 2


@slow
@pytest.mark.parametrize("handler", [True, False], ids=["only rank 0 handles it", "no rank does"])
def test_ranks_without_a_handler_neither_cut_the_saving_short_nor_use_up_the_grace_period(namespace, tmp_path, handler):
    script = f"""
        import os, signal, time
        from mpi4py import MPI
        def save(*_):
            time.sleep(8)
            open("/saved/0", "w").close()
            os._exit(143)
        if MPI.COMM_WORLD.rank == 0 and {handler}:
            signal.signal(signal.SIGTERM, save)
        MPI.COMM_WORLD.barrier()
        print("training")
        time.sleep(3600)
    """
    (saved := tmp_path / "saved").mkdir()
    volumes = {"/saved": {"hostPath": {"path": str(saved)}}}
    hook, job = submit(namespace, mpi(script, procs_per_node=2, volumes=volumes, grace_period=600))
    await_line(hook, job, "training")
    hook.delete(job, wait=False)
    await_no_running_pod(namespace, timeout=120)
    assert (saved / "0").exists() == handler


def await_no_running_pod(namespace, timeout):
    def running():
        return [pod["metadata"]["name"] for pod in namespace.pods() if pod["status"]["phase"] == "Running"]

    wait_until(lambda: not running(), lambda: f"{running()} to end", timeout, interval=1)


@with_exec_rights
@pytest.mark.parametrize(
    ("options", "ending"),
    [
        (SEPARATE, "killed"),
        pytest.param(SEPARATE, "0", marks=slow),
        pytest.param({}, "0", marks=slow),
        pytest.param({}, "3", marks=slow),
        pytest.param({**EXEC, **SEPARATE}, "killed", marks=slow),
        pytest.param({**EXEC, **SEPARATE}, "3", marks=slow),
    ],
    ids=["killed", "succeeds", "node 0 succeeds", "node 0 fails", "killed, over exec", "fails, over exec"],
)
def test_with_nobody_watching_workers_end_with_the_launcher(namespace, options, ending):
    script = "mpirun true; echo waiting; until [ -s /tmp/code ]; do sleep 0.2; done; exit $(cat /tmp/code)"
    hook, job = submit(namespace, mpi(options=options, command=["sh", "-c", script], grace_period=600))
    await_line(hook, job, "waiting")
    launcher = by_node(namespace)[0]
    if ending == "killed":
        sigkill_entry_script(launcher)
    else:
        namespace.kubectl(
            "exec", launcher["metadata"]["name"], "--", "sh", "-c", f"echo {ending} >/tmp/code", check=False
        )
    await_no_running_pod(namespace, timeout=33)
    [status] = by_node(namespace)[0]["status"]["containerStatuses"]
    assert status["state"]["terminated"]["exitCode"] == (137 if ending == "killed" else int(ending))


def sigkill_entry_script(pod):
    """A container's first process can only be killed from outside it."""
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            folder = Path(f"/proc/{process.pid}")
            if container in (folder / "cgroup").read_text() and re.search(
                r"NSpid:.*\t1\n", (folder / "status").read_text()
            ):
                return process.kill()
    pytest.skip("the pod does not run on this machine")

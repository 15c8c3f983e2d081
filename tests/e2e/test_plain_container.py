"""The entry script must be invisible, so most of these run one command in a plain pod too, and compare."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_provider_trainjobs import (
    TrainJobDisruptedError,
    TrainJobError,
    TrainJobFatalError,
    TrainJobHook,
    TrainJobOutOfMemoryError,
)
from tests.harness.dags import BUSYBOX, SMALL_SCRATCH, TRAIN, pods_of_job, shared_folder
from tests.harness.waiting import wait_until

slow = pytest.mark.slow
PYTHON = "localhost/python:1"
MAIN = "$(TRAINJOB_FILES_DIR)/main.py"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


class Ours:
    def __init__(self, namespace, name, image, command, **arguments):
        self.namespace, self.hook = namespace, TrainJobHook(namespace.conn_id)
        job = {"framework": "torch", "image": image, "command": command, "max_restarts": 0, **arguments}
        self.job = self.hook.submit(name, **job)

    @property
    def pod(self):
        return wait_until(lambda: pods_of_job(self.namespace, self.job).get(0), "the pod", 60, 0.3)["metadata"]["name"]

    def outcome(self):
        """The result, or the error."""
        try:
            return self.hook.wait(self.job)
        except TrainJobError as error:
            return error


class Plain:
    def __init__(self, namespace, name, image, command):
        self.namespace, self.pod = namespace, name
        container = {"name": "trainer", "image": image, "command": command}
        spec = {"restartPolicy": "Never", "enableServiceLinks": False, "containers": [container]}
        namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def log_of(node):
    lines = node.namespace.kubectl("logs", node.pod, check=False).splitlines()
    return [line for line in lines if not line.startswith("trainjob-")]


def await_line(node, line):
    wait_until(lambda: line in log_of(node), lambda: f"{line!r} in {log_of(node)}", 120, 0.3)


def ending_of(node):
    def terminated():
        pod = json.loads(node.namespace.kubectl("get", "pod", node.pod, "--output", "json"))
        return [each["state"].get("terminated") for each in pod["status"].get("containerStatuses", [])]

    return wait_until(lambda: any(terminated()) and terminated()[0], f"{node.pod} to end", 60, 0.3)["exitCode"], log_of(
        node
    )


def both(namespace, name, image, command):
    return Plain(namespace, name, image, command), Ours(namespace, name, image, command)


def side_by_side(function, cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(function, cases), strict=True))


def test_signals_reach_the_command_and_mean_nothing_to_the_job(namespace):
    script = """
        import signal, sys, time
        seen = []
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, 40):
            signal.signal(number, lambda number, _: (seen.append(number), print("got", number, flush=True)))
        print("ready", flush=True)
        while 40 not in seen:
            time.sleep(0.05)
    """
    plain, ours = both(namespace, "signals", PYTHON, ["python", "-c", textwrap.dedent(script)])
    for node in (plain, ours):
        await_line(node, "ready")
        # The command has no handler for 12 and 14, which would end any process but a container's first.
        for number in (12, 14, 10, 1, 2, 3, 40):
            namespace.kubectl("exec", node.pod, "--", "sh", "-c", f"kill -{number} 1")
            if number not in (12, 14):
                await_line(node, f"got {number}")
    assert ending_of(ours) == ending_of(plain) == (0, ["ready", "got 10", "got 1", "got 2", "got 3", "got 40"])
    assert ours.outcome() is None


def test_a_signal_to_every_process_that_names_the_script_ends_none_of_ours(namespace):
    script = "trap 'trap : USR1; echo saved; sleep 2; exit 0' USR1; echo ready; while :; do sleep 0.1; done # train.py"
    node = Ours(namespace, "job", TRAIN, ["sh", "-c", script])
    await_line(node, "ready")
    namespace.kubectl("exec", node.pod, "--", "pkill", "-USR1", "-f", "train.py")
    assert ending_of(node) == (0, ["ready", "saved"])


def test_the_command_starts_and_ends_as_in_a_plain_pod(namespace):
    interrupt = """
        import os, signal, subprocess
        child = subprocess.Popen(["sleep", "20"])
        child.send_signal(signal.SIGINT)
        print(child.wait(), signal.getsignal(signal.SIGINT), os.getpid() == os.getpgrp() == os.getsid(0))
    """
    state = "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; readlink /proc/self/fd/0; pwd; umask; exit 7"
    cases = {
        "interrupt": (PYTHON, ["python", "-c", textwrap.dedent(interrupt)]),
        "dash": (PYTHON, ["sh", "-c", state]),
        "busybox": (BUSYBOX, ["sh", "-c", state]),
        "crash": (PYTHON, ["python", "-c", "import ctypes; ctypes.string_at(0)"]),
        "group": (PYTHON, ["bash", "-c", "sleep 60 & trap 'echo told' TERM; sleep 0.2; kill 0; wait $!; echo on"]),
    }
    endings = side_by_side(lambda name: [ending_of(node) for node in both(namespace, name, *cases[name])], cases)
    assert {name: ours for name, (_, ours) in endings.items()} == {name: plain for name, (plain, _) in endings.items()}
    assert endings["interrupt"][1] == (0, ["-2 <built-in function default_int_handler> True"])


def test_the_environment_gains_only_what_is_documented(namespace):
    plain = Plain(namespace, "plain", PYTHON, ["env"])
    ours = Ours(namespace, "ours", PYTHON, ["env"], framework="plain", watch_python=False)
    expected, found = ({line for line in ending_of(node)[1] if "HOSTNAME" not in line} for node in (plain, ours))
    assert found >= expected
    added = {line.partition("=")[0] for line in found - expected if not line.startswith("TRAINJOB_")}
    assert added == {"JOB_COMPLETION_INDEX", "PYTHONUNBUFFERED", "PWD"}


def test_a_pod_that_is_stopped_by_other_means_than_sigterm_has_not_finished(namespace, tmp_path):
    def pre_stop(handler):
        return {"pod_patch": {"spec": {"containers": [{"name": "trainer", "lifecycle": {"preStop": handler}}]}}}

    cases = {
        "image": ("localhost/stopsignal:1", {}),
        "signal": (BUSYBOX, pre_stop({"exec": {"command": ["sh", "-c", "kill -USR1 1; sleep 30"]}})),
        "request": (BUSYBOX, pre_stop({"httpGet": {"port": 8080}})),
    }

    def delete_while_it_trains(name):
        script = f"trap 'echo saved >/out/{name}; exit 0' USR1; echo ready; "
        script += "nc -l -p 8080 -e sh -c 'kill -USR1 '$$$$'; sleep 9' & wait"
        node = Ours(namespace, name, cases[name][0], ["sh", "-c", script], **cases[name][1], **shared_folder(tmp_path))
        await_line(node, "ready")
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(node.outcome)
            namespace.kubectl("delete", "pod", node.pod, "--wait=false")
            wait_until((tmp_path / name).exists, f"{name} to save", 30)
            return type(outcome.result())

    assert side_by_side(delete_while_it_trains, cases) == dict.fromkeys(cases, TrainJobDisruptedError)


SAVES = """
    import os, signal, sys, time
    name = sys.argv[1] + os.environ.get("LOCAL_RANK", "")

    def save(*_):
        for _ in range(30):
            time.sleep(0.1)
            print("saving")
        print("saved", file=open(f"/out/{name}", "w"))
        print("done")
        sys.exit(0)

    if "loader" in name:
        import torch
        batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
        next(batches)
    # This rank ends at once, and with an error, which makes torchrun stop the other.
    signal.signal(signal.SIGTERM, (lambda *_: os._exit(1)) if name.endswith("1") else save)
    open(f"/out/{name}.ready", "w")
    time.sleep(600)
"""


@pytest.mark.parametrize(
    ("image", "lines"),
    [
        pytest.param(
            PYTHON,
            {
                "pipe": f"python {MAIN} pipe | tee /out/pipe.log",
                "wrapped": f"python -c 'import os; os.system(\"python {MAIN} wrapped\")' | tee /out/wrapped.log",
                "loop": f"python {MAIN} loop | while read -r line; do echo $line; done >/out/loop.log",
                "nested": f"sh -c 'python {MAIN} nested; echo end'; echo never >/out/never",
            },
            id="shells",
        ),
        pytest.param(
            TRAIN,
            {
                "loader": f"python {MAIN} loader; echo end",
                "torchrun-loader": f"exec torchrun --nproc-per-node=2 {MAIN} torchrun-loader",
                "piped-loader": f"torchrun {MAIN} piped-loader | tee /out/piped-loader.log",
            },
            id="loader workers",
            marks=slow,
        ),
    ],
)
def test_the_last_checkpoint_is_saved(namespace, tmp_path, image, lines):
    def stop_once_ready(name):
        files = {"main.py": textwrap.dedent(SAVES)}
        node = Ours(namespace, name, image, ["bash", "-c", lines[name]], files=files, **shared_folder(tmp_path))
        ranks = 2 if "--nproc" in lines[name] else 1
        wait_until(lambda: len(list(tmp_path.glob(f"{name}?.ready"))) == ranks, lambda: str(log_of(node)), 180, 0.3)
        node.hook.delete(node.job)
        return (tmp_path / f"{name}0").exists()

    assert side_by_side(stop_once_ready, lines) == dict.fromkeys(lines, True)
    assert {log.read_text().splitlines()[-1] for log in tmp_path.glob("*.log")} == {"done"}
    assert not (tmp_path / "never").exists()


HOG = "python -c 'held = [bytearray(1 << 20) for _ in iter(int, 1)]'"
OUTLIVES = f"""
    import subprocess, sys, time
    assert subprocess.run(["sh", "-c", {"exec " + HOG!r}]).returncode == -9
    time.sleep(2)
    sys.exit(int(sys.argv[1]))
"""


def test_an_oom_kill_fails_the_job_only_if_it_ended_the_command(namespace):
    lines = {
        "piped": f"{HOG} | tee log",
        "piped-later": f"(sleep 2; exec {HOG}) | tee log; echo end",
        "timed": f'exec timeout 1h bash -c "(sleep 2; exec {HOG}) | tee log"',
        "outlived": f"exec python {MAIN} 0",
        "outlived-in-a-pipe": f"python {MAIN} 0 | tee log",
        "outlived-by-a-shell": f"{HOG}; sleep 1; sleep 3; echo end",
        "fatal": f"exec python {MAIN} 42",
    }
    arguments = {"memory_per_node": "100Mi", "fatal_exit_codes": [42], "files": {"main.py": textwrap.dedent(OUTLIVES)}}
    found = side_by_side(
        lambda name: Ours(namespace, name, PYTHON, ["bash", "-c", lines[name]], **arguments).outcome(), lines
    )
    assert {name: type(outcome) for name, outcome in found.items() if outcome} == {
        "piped": TrainJobOutOfMemoryError,
        "piped-later": TrainJobOutOfMemoryError,
        "timed": TrainJobOutOfMemoryError,
        "fatal": TrainJobFatalError,
    }
    assert "Earlier, 1 of its processes ran out of memory" in str(found["fatal"])


@slow
def test_an_oom_kill_under_torchrun_in_a_pipe_fails_the_job(namespace):
    files = {"main.py": "held = [bytearray(1 << 20) for _ in iter(int, 1)]"}
    node = Ours(
        namespace, "job", TRAIN, ["bash", "-c", f"torchrun {MAIN} | tee log"], files=files, memory_per_node="1Gi"
    )
    assert isinstance(node.outcome(), TrainJobOutOfMemoryError)


@pytest.mark.namespace(labels=RESTRICTED)
def test_any_user_has_a_name_and_a_home(namespace):
    script = """
        import getpass, json, os, pathlib, pwd
        (pathlib.Path.home() / ".cache" / "models").mkdir(parents=True)
        names = [getpass.getuser(), pwd.getpwuid(os.getuid()).pw_name, pwd.getpwnam("root").pw_name]
        json.dump([*names, str(pathlib.Path.home())], open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
    """
    words = ["python", "-c", textwrap.dedent(script)]
    read_only = {"spec": {"containers": [{"name": "trainer", "securityContext": {"readOnlyRootFilesystem": True}}]}}
    cases = {
        "unknown": {"command": words, "user_id": 1234},
        "args-alone": {"command": None, "args": words, "user_id": 1234, "framework": "jax"},
        "known": {"command": words, "user_id": 1000},
        "read-only": {"command": words, "user_id": 1000, "pod_patch": read_only},
    }
    assert side_by_side(lambda name: Ours(namespace, name, PYTHON, **cases[name]).outcome(), cases) == {
        "unknown": ["trainjob", "trainjob", "root", "/trainjob/scratch/home"],
        "args-alone": ["trainjob", "trainjob", "root", "/trainjob/scratch/home"],
        "known": ["trainer", "trainer", "root", "/home/trainer"],
        "read-only": ["trainer", "trainer", "root", "/trainjob/scratch/home"],
    }


def test_threads_follow_the_cpu_limit(namespace):
    def limit(cpus):
        resources = {"requests": {"cpu": "10m"}, "limits": {"cpu": cpus}}
        return {"pod_patch": {"spec": {"containers": [{"name": "trainer", "resources": resources}]}}}

    cases = {
        "none": {},
        "small": {"cpu_per_node": "100m"},
        "shared": {**limit(7), "procs_per_node": 2},
        "own": {**limit(7), "env": {"OMP_NUM_THREADS": 5}},
    }
    command = ["sh", "-c", "echo ${OMP_NUM_THREADS-null} >$TRAINJOB_RESULT_FILE"]
    found = side_by_side(lambda name: Ours(namespace, name, BUSYBOX, command, **cases[name]).outcome(), cases)
    assert found == {"none": None, "small": 1, "shared": 3, "own": 5}


def test_a_command_that_is_not_found_points_to_the_entrypoint(namespace):
    error = Ours(namespace, "job", "localhost/entrypoint:1", ["python", "train.py"]).outcome()
    assert error.diagnosis.exit_code == 127
    assert "entrypoint" in error.diagnosis.remedy
    assert "`args`" in error.diagnosis.remedy


FILL_THE_DISK = 'cat /dev/zero >"$TRAINJOB_DIR/scratch/filler"; echo full; '


@slow
def test_a_full_disk_does_not_change_the_exit_code(namespace):
    command = ["sh", "-c", FILL_THE_DISK + "exit 42"]
    node = Ours(namespace, "job", BUSYBOX, command, pod_patch=SMALL_SCRATCH, fatal_exit_codes=[42])
    assert isinstance(node.outcome(), TrainJobFatalError)


@slow
def test_a_pod_with_a_full_disk_still_knows_that_it_was_told_to_stop(namespace):
    command = ["sh", "-c", "trap 'exit 0' USR1; " + FILL_THE_DISK + "sleep 100 & wait"]
    node = Ours(namespace, "job", "localhost/stopsignal:1", command, pod_patch=SMALL_SCRATCH)
    await_line(node, "full")
    namespace.kubectl("patch", "pod", node.pod, "--patch", '{"spec": {"activeDeadlineSeconds": 1}}')
    assert ending_of(node)[0] == 143

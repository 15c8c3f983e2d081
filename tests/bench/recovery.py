"""The pause between two training steps after each fault, for this provider, torchrun and NVIDIA's ft_launcher."""

import itertools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from airflow.sdk._shared.logging import configure_logging

from airflow_provider_trainjobs import TrainJobError, TrainJobHook
from tests.bench.workloads import dns
from tests.harness.dags import TRAIN, machine_by_rank, shared_folder
from tests.harness.frameworks import SPREAD, installed
from tests.harness.waiting import wait_until

SCRIPT = Path(__file__).with_name("recovering.py").read_text()
INDEX = "batch.kubernetes.io/job-completion-index"
[KNOWS_ITS_MACHINE] = SPREAD["spec"]["containers"]
BROKEN_SECONDS = 60
REPEATS = 3


class Run:
    """One launcher's job, which trains until its namespace goes."""

    def __init__(self, namespace, folder):
        self.namespace, self.folder = namespace, folder
        folder.mkdir(parents=True)
        (folder / "train.py").write_text(SCRIPT)
        (folder / "steps").touch()

    def pod(self, rank):
        pods = (each for each in self.namespace.pods() if each["status"]["phase"] == "Running")
        live = (each for each in pods if "deletionTimestamp" not in each["metadata"])
        return next(each for each in live if each["metadata"]["annotations"][INDEX] == str(rank))

    def pause_since(self, since):
        """Waits for a pause, and then for ten steps in a row."""

        def measured():
            times = [float(line) for line in (self.folder / "steps").read_text().split()]
            gaps = [(end - start, end) for start, end in itertools.pairwise(times) if end > since]
            pauses = [gap for gap, _ in gaps if gap > 1]
            return pauses and all(gap < 1 for gap, _ in gaps[-10:]) and sum(pauses)

        return wait_until(measured, f"{self.folder.name} to train again", 900, 0.5)

    def await_training(self):
        wait_until(lambda: len((self.folder / "steps").read_text().split()) > 10, "the first steps", 120, 0.5)

    def pause_after(self, fault):
        since = time.time()
        fault(self)
        return self.pause_since(since)


def placement(namespace):
    arguments = machine_by_rank()
    arguments["pod_patch"]["spec"] |= {"containers": [KNOWS_ITS_MACHINE], **dns(namespace, cached=False)}
    arguments["pod_patch"]["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0][
        "podAffinityTerm"
    ]["namespaceSelector"] = {}
    return arguments


class Ours(Run):
    def start(self, _):
        self.hook = TrainJobHook(self.namespace.conn_id)
        recovery = {"restart_exit_codes": [1], "stall_timeout": 30, "max_restarts": 100}
        job = {"framework": "torch", "image": TRAIN, "nodes": 2, "command": ["torchrun", "/out/train.py"]}
        self.job = self.hook.submit(
            "ours", **job, **recovery, **placement(self.namespace), **shared_folder(self.folder)
        )
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with suppress(TrainJobError):  # It ends when the job is deleted.
            self.hook.wait(self.job)

    def stop(self):
        self.hook.delete(self.job, wait=False)

    def seconds_until_named(self):
        began = time.time()
        wait_until(lambda: "rank 1 on node 1" in self.hook.status(self.job)["detail"], "the notice", 60, 0.5)
        return time.time() - began


class Peer(Run):
    def start(self, cluster):
        name, placed = self.folder.name, placement(self.namespace)
        flags = "--nnodes=2 --max-restarts=100 --rdzv-backend=c10d --rdzv-endpoint=peer-0.peer:29400 --rdzv-id=peer"
        flags += " --local-addr=$POD_IP --rdzv-conf=is_host=$((JOB_COMPLETION_INDEX == 0))"
        volumes, env = shared_folder(self.folder)["volumes"], {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        if name == "ft_launcher":
            nvidia = installed(cluster, "nvrx")
            volumes, env, flags = volumes | nvidia["volumes"], nvidia["env"], f"{flags} --ignore-missing-fault-tol-cfg"
        address = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        container = {
            "name": "trainer",
            "image": TRAIN,
            "command": ["sh", "-c", f"exec {name} {flags} /out/train.py"],
            "env": [address, *KNOWS_ITS_MACHINE["env"], *({"name": key, "value": value} for key, value in env.items())],
            "volumeMounts": [{"name": f"v{number}", "mountPath": path} for number, path in enumerate(volumes)],
        }
        pod = {
            **placed["pod_patch"]["spec"],
            "containers": [container],
            "subdomain": "peer",
        }
        pod["volumes"] = [{"name": f"v{number}", **source} for number, source in enumerate(volumes.values())]
        template = {"metadata": {"labels": placed["labels"]}, "spec": {**pod, "restartPolicy": "Never"}}
        job = {
            "completionMode": "Indexed",
            "completions": 2,
            "parallelism": 2,
            "backoffLimit": 100,
            "template": template,
        }
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": placed["labels"]}
        self.namespace.create(
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "peer"}, "spec": service},
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "peer"}, "spec": job},
        )


def pod_deleted(run):
    run.namespace.delete_pod(run.pod(1))


def passing_error(run):
    (run.folder / "error").touch()


def hang(run):
    (run.folder / "hang").touch()


def ecc_error(run):
    """The machine recovers after a while, as a launcher that cannot leave it would otherwise never train again."""
    flag = run.folder / f"broken-{run.pod(1)['spec']['nodeName']}"
    flag.touch()
    repair = threading.Timer(BROKEN_SECONDS, flag.unlink, kwargs={"missing_ok": True})
    repair.daemon = True
    repair.start()


def started(bench, stack, section, **kinds):
    configure_logging(log_level="WARNING")
    runs = []
    for name, kind in kinds.items():
        runs.append(kind(stack.enter_context(bench.namespace()), bench.folder / section / name))
        runs[-1].start(bench.cluster)
        if kind is Ours:
            stack.callback(runs[-1].stop)
        runs[-1].await_training()
    return runs


def side_by_side(bench):
    """All five faults in one run. The deletion is first, as Kubernetes waits twice as long after each lost pod."""
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        runs = started(bench, stack, "faults", ours=Ours, torchrun=Peer, ft_launcher=Peer)
        pauses = []

        def row(name, seconds):
            pauses.append(list(seconds))
            return name, *pauses[-1]

        yield "pause after, s", *(run.folder.name for run in runs)
        yield row("a pod is deleted", (run.pause_after(pod_deleted) for run in runs))
        medians = (statistics.median(run.pause_after(passing_error) for _ in range(REPEATS)) for run in runs)
        yield row("one passing error", medians)
        hung = [pool.submit(run.pause_after, hang) for run in runs]  # All at once, as they mostly wait.
        yield "a rank hangs, until it is named", runs[0].seconds_until_named()
        yield row("a rank hangs", (each.result() for each in hung))
        [machine] = {run.pod(1)["spec"]["nodeName"] for run in runs}
        since = time.time()
        with bench.cluster.unplugged(machine):
            yield row("a machine is lost", pool.map(lambda run: run.pause_since(since), runs))
        yield row("an ECC error on one machine", (run.pause_after(ecc_error) for run in runs))
        yield "all five", *map(sum, zip(*pauses, strict=True))


def ours_alone(bench):
    with ExitStack() as stack:
        [run] = started(bench, stack, "alone", ours=Ours)
        for name, fault in (("a pod is deleted", pod_deleted), ("one passing error", passing_error)):
            yield name, *(run.pause_after(fault) for _ in range(9))
        yield "a rank hangs", run.pause_after(hang)
        yield "an ECC error on one machine", run.pause_after(ecc_error)

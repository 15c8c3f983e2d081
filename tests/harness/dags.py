"""Small DAGs for tests, written from their operators' arguments."""

import secrets
import textwrap

from tests.harness.waiting import wait_until

BUSYBOX = "localhost/busybox:1"
SMALL_SCRATCH = {
    "spec": {"volumes": [{"name": "trainjob-scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]}
}
TRAIN = "localhost/train:1"
MODES = ("blocking", "deferred")
UNTIL_TOLD = "until [ -e $TRAINJOB_DIR/scratch/go ]; do sleep 0.5; done\n"
# For jobs with `shared_folder`. One file lets all their pods go on, with no help from a kubelet.
UNTIL_GO = "until [ -e /out/go ]; do sleep 0.5; done\n"
ATTEMPT_AS_RESULT = "echo $TRAINJOB_ATTEMPT >$TRAINJOB_RESULT_FILE\n"
SECOND_ATTEMPT_ENDS = f"[ $TRAINJOB_ATTEMPT != 1 ] || {UNTIL_TOLD}{ATTEMPT_AS_RESULT}"
_INDEX = "batch.kubernetes.io/job-completion-index"


class Code(str):
    """An argument that goes into the DAG as source text."""

    def __repr__(self):
        return str(self)


def shell(script, nodes=2, **arguments):
    """The arguments of a busybox job."""
    command = ["sh", "-c", textwrap.dedent(script)]
    return {"framework": "torch", "image": BUSYBOX, "nodes": nodes, "command": command, **arguments}


def python(script, nodes=2, launcher="python", **arguments):
    """The arguments of a job in the image with PyTorch."""
    job = {"framework": "torch", "image": TRAIN, "nodes": nodes, "files": {"main.py": textwrap.dedent(script)}}
    return {**job, "command": [launcher, "$(TRAINJOB_FILES_DIR)/main.py"], **arguments}


def dag_source(body, default_args=None, **options):
    return "\n".join(
        [
            "from datetime import timedelta",
            "from airflow.sdk import DAG, task",
            "from airflow_provider_trainjobs import *",
            f"with DAG('dag_{secrets.token_hex(4)}', default_args={default_args or {}!r}, **{options!r}):",
            textwrap.indent(textwrap.dedent(body), "    "),
        ]
    )


def start(airflow, target, body="", *, dag=None, defaults=None, **tasks):
    """Start a run of one TrainJobOperator for each keyword, side by side, through `target`'s connection."""
    lines = [f"{name} = TrainJobOperator(task_id={name!r}, **{arguments!r})" for name, arguments in tasks.items()]
    connection = {"kubernetes_conn_id": target.conn_id} if target else {"backend": "local"}
    default_args = {**connection, "retry_delay": Code("timedelta(seconds=1)"), **(defaults or {})}
    source = dag_source("\n".join([*lines, textwrap.dedent(body)]), default_args, **(dag or {}))
    return airflow.trigger(airflow.add_dag(source))


def backfill(airflow, dag_id, at_once=10):
    """Ten daily runs. On SQLite, creating a backfill fails if anything else writes meanwhile."""
    writers = ("scheduler", "triggerer", "dag-processor")
    for name in writers:
        airflow.stop(name)
    dates = ("--from-date", "2026-01-01", "--to-date", "2026-01-10")
    airflow.cli("backfill", "create", "--dag-id", dag_id, *dates, "--max-active-runs", str(at_once))
    airflow.services.start("dag-processor")
    airflow.services.start("triggerer")
    airflow.start("scheduler")
    return airflow.runs(dag_id)


def failure(run, task_id, **which):
    """Wait for the task to fail, and return the last 30 lines of its log."""
    run.wait_task(task_id, "failed")
    run.wait_log(task_id, "Task failed with exception", timeout=20, **which)
    return "\n".join(run.log(task_id, **which)[-30:])


def both_modes(**tasks):
    """Each task twice, as `<name>_blocking` and `<name>_deferred`."""
    return {
        f"{name}_{mode}": {**arguments, "deferrable": mode == "deferred"}
        for name, arguments in tasks.items()
        for mode in MODES
    }


def pods_of(namespace, run, task_id):
    """The pods of a task's job that are not being deleted, by rank."""
    job = wait_until(lambda: run.xcom(task_id, "trainjob"), f"the job of {task_id}\n", timeout=120, interval=0.5)
    return pods_of_job(namespace, job)


def pods_of_job(namespace, job):
    pods = namespace.get("pods", "--selector", f"trainjobs/job={job['name']}")
    return {rank_of(pod): pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def rank_of(pod):
    metadata = pod["metadata"]
    return int(metadata["labels"]["trainjobs/first-rank"]) + int(metadata["annotations"][_INDEX])


def training_pods(namespace, run, task_id, nodes=2, attempt=1):
    """Wait until every pod of that attempt is past the gate, and return them by rank."""

    def ready():
        pods = {
            rank: pod
            for rank, pod in pods_of(namespace, run, task_id).items()
            if pod["metadata"]["labels"]["trainjobs/attempt"].endswith(f"-a{attempt}")
            and any(status.get("started") for status in pod["status"].get("containerStatuses", []))
        }
        return len(pods) == nodes and pods

    return wait_until(ready, lambda: f"the pods of {task_id}\n{run.report()}", timeout=180, interval=0.5)


def finish(namespace, pods):
    """Let pods that run UNTIL_TOLD go on."""
    for pod in pods.values():
        namespace.touch(pod, "scratch/go")


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods.values()}


def machine_by_rank():
    """Arguments that put node 0 of every such job on one machine and node 1 on the other, while both answer."""
    labels = {"placed": "by-rank"}
    term = {"labelSelector": {"matchLabels": labels}, "mismatchLabelKeys": [_INDEX]}
    rule = {"weight": 100, "podAffinityTerm": {**term, "topologyKey": "kubernetes.io/hostname"}}
    apart = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [rule]}}
    return {"labels": labels, "pod_patch": {"spec": {"affinity": apart}}}


def held_until_go(folder):
    """Arguments that keep a job's pods in an init container until the folder has a file named go."""
    wait = {"name": "wait", "image": BUSYBOX, "command": ["sh", "-c", f"trap 'exit 143' TERM; {UNTIL_GO}"]}
    wait["volumeMounts"] = [{"name": "signals", "mountPath": "/out"}]
    volume = {"name": "signals", "hostPath": {"path": str(folder)}}
    return {"pod_patch": {"spec": {"initContainers": [wait], "volumes": [volume]}}}


def shared_folder(folder):
    """Arguments that mount a folder of this machine at /out."""
    return {"volumes": {"/out": {"hostPath": {"path": str(folder)}}}}


def assert_green(run, tasks, timeout=120, try_number=1):
    """Wait for all the tasks to end, so that a failure shows how each of them did."""
    ended = {task: run.wait_task(task, {"success", "failed"}, timeout) for task in tasks}
    found = {task: (each["state"], each["try_number"]) for task, each in ended.items()}
    assert found == dict.fromkeys(tasks, ("success", try_number)), run.report()


def error_of(run, task_id, try_number=None):
    """The message of the exception that ended a try."""

    def messages():
        records = run.log_records(task_id, try_number)
        return [record["error_detail"][0]["exc_value"] for record in records if record.get("error_detail")]

    return wait_until(messages, f"the error of {task_id}", timeout=20, interval=0.5)[-1]


def triggers_started(run, task_id):
    return sum("starting" in line and "trigger" in line for line in run.log(task_id))

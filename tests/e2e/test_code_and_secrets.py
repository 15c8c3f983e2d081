"""Functions, files beside the DAG, manifests and secrets, through a real Airflow."""

import base64
import json
import secrets
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from airflow_provider_trainjobs import TrainJobHook
from airflow_provider_trainjobs.arguments.functions.launch import calling
from tests.harness.dags import BUSYBOX, TRAIN, UNTIL_TOLD, Code, dag_source, failure, finish, pods_of, shell, start

DAGS = Path(__file__).resolve().parents[2] / "dags"
PYTHON = "localhost/python:1"
ODD_TEXT = [
    "a b",
    'it\'s "so"',
    "`touch /tmp/ran` $(touch /tmp/ran) ${#HOME}; *",
    "two\r\nlines\n",
    "",
    "--worker=1",
    "é\\n",
]
ECHO = """
import json, os, pathlib, sys
root = pathlib.Path(os.environ["TRAINJOB_FILES_DIR"])
json.dump(
    {
        "args": sys.argv[1:],
        "env": {name: value for name, value in os.environ.items() if name.startswith("odd")},
        "files": [(root / name).read_bytes().hex() for name in json.loads(os.environ["NAMES"])],
        "ran": os.path.exists("/tmp/ran"),
    },
    open(os.environ["TRAINJOB_RESULT_FILE"], "w"),
)
"""


@pytest.mark.local
def test_text_stays_text_all_the_way_into_the_pod(namespace):
    env = {f"odd.name-{position}": text for position, text in enumerate(ODD_TEXT)} | {"odd_plain": ODD_TEXT[2]}
    files = {"it's a $(touch ran) `x`/é\n.bin": bytes(range(256))}
    hook = TrainJobHook(namespace.conn_id)
    job = hook.submit(
        "$(id) `id` 'é'\n",
        framework="torch",
        image=PYTHON,
        command=["python3", "-c", ECHO],
        args=[*ODD_TEXT, "$(odd_plain)", "$$(odd_plain)"],
        env={**env, "NAMES": json.dumps(list(files))},
        files=files,
        roles={"other": {"command": ["sleep", "600"]}},
    )
    expanded = [*ODD_TEXT, ODD_TEXT[2], "$(odd_plain)"]  # by Kubernetes' own rules
    assert hook.wait(job) == {"args": expanded, "env": env, "files": [bytes(range(256)).hex()], "ran": False}


@pytest.mark.local
def test_functions_and_what_lies_beside_the_dag(airflow, namespace, tmp_path):
    body = f"""
        import dataclasses, math, threading
        LOCK, SCALE = threading.Lock(), 2

        @dataclasses.dataclass
        class Weights:
            by_class: dict

        def scaled(number):
            return number * SCALE

        @task.trainjob(framework="torch", image={PYTHON!r}, deferrable=True)
        def typed(weights):
            return {{"weight": scaled(weights.by_class.get(1, 1.0)), "pair": (1, 2), "loss": math.nan}}

        @task
        def seen(result):
            return repr(result)

        @task
        def prepare():
            return {{"words": {ODD_TEXT!r}, "braces": "{{" * 2 + " ds }}}}"}}

        @task.trainjob(framework="torch", image={PYTHON!r}, nodes=2, files="lib", deferrable=True)
        def echo(data, rate, *, params=None) -> dict:
            import os
            from lib import helper
            return {{"data": data, "rate": rate, "size": params["size"], "rank": os.environ["RANK"], **helper.FACTS}}

        @task.trainjob(framework="torch", image={PYTHON!r}, nodes=2)
        def divide(by):
            import os, time
            # Only node 1 gets further.
            time.sleep(0 if os.environ["RANK"] == "1" else 600)
            return 1 / by

        @task.trainjob(framework="torch", image={PYTHON!r}, retries=2)
        def leaky():
            return LOCK

        echo.partial(data=prepare()).expand(rate=[0.5, 2])
        divide(0)
        leaky()
        seen(typed(Weights({{0: 1.0, 1: 5.0}})))
        TrainJobOperator(task_id="vanishing", manifest="job.yaml", deferrable=True)
    """
    source = dag_source(body, {"kubernetes_conn_id": namespace.conn_id}, params={"size": 7, "word": "a: 'b'\n#"})
    folder = tmp_path / "beside"
    (folder / "lib").mkdir(parents=True)
    (folder / "beside.py").write_text(source)
    (folder / "lib/weights.bin").write_bytes(b"\x00\xff")
    (folder / "lib/helper.py").write_text("FACTS = {'weights': open(__file__[:-9] + 'weights.bin', 'rb').read().hex()}")
    manifest = f"""\
        apiVersion: batch/v1
        kind: Job
        spec:
          backoffLimit: 4
          template:
            spec:
              containers:
                - name: main
                  image: {BUSYBOX}
                  command: [sh, -c, '{UNTIL_TOLD.strip()}; echo ${{#1}} >$TRAINJOB_RESULT_FILE', sh]
                  args:
                    - {{{{ params.word }}}}
    """
    (folder / "job.yaml").write_text(textwrap.dedent(manifest), encoding="utf-8-sig", newline="\r\n")
    run = airflow.trigger(airflow.add_dag_file(folder / "beside.py"))

    run.wait_log("vanishing", ": training, 1 node", timeout=240)
    (airflow.home / "dags/beside/job.yaml").unlink()
    finish(namespace, pods_of(namespace, run, "vanishing"))
    run.wait("failed", timeout=300)
    assert run.xcom("vanishing") == len("a: 'b'\n#")
    assert any("spec.backoffLimit: has no effect" in line for line in run.log("vanishing"))
    for index, rate in enumerate([0.5, 2]):
        data = {"words": ODD_TEXT, "braces": "{{ ds }}"}
        assert run.xcom("echo", map_index=index) == {
            "data": data,
            "rate": rate,
            "size": 7,
            "rank": "0",
            "weights": "00ff",
        }
    end = failure(run, "divide")
    line = source.split("\n").index("        return 1 / by") + 1
    assert f'beside.py", line {line}, in divide' in end
    assert "return 1 / by" in end
    assert "trainjob-function" not in end
    assert run.xcom("seen") == "{'weight': 10.0, 'pair': (1, 2), 'loss': None}"
    assert any("None stands in its place" in line for line in run.log("typed"))
    assert "LOCK is a lock, which cannot travel" in failure(run, "leaky")
    assert run.task("leaky")["try_number"] == 1
    assert run.xcom("leaky", "trainjob") is None
    namespace.assert_empty()


def test_a_secret_that_a_failing_rank_prints_is_found_nowhere(airflow, namespace):
    marks = [f"planted{secrets.token_hex(8)}" for _ in range(5)]
    # Airflow masks a password by itself. It knows nothing of the others.
    password, login, extra, first_line, second_line = marks
    airflow.add_connection("store", "generic", password=f"{password}'\"$(id)\\", extra={"plain": extra})
    airflow.add_variable("plain_name", f"{first_line}\n{second_line}\n")
    airflow.add_variable("number", login)
    namespace.kubectl("create", "secret", "generic", "theirs", "--from-literal", "key=by-reference")
    sources = {
        "A": {"connection": "store"},
        "B": {"connection": "store", "field": "extra.plain"},
        "c.d": {"variable": "plain_name"},
        "E": {"variable": "number"},
        "F": {"secret": "theirs", "key": "key"},
    }
    prints = 'echo "$A"; echo "x${B}y" >&2; echo "got ${#A} ${#E} $F"; echo "TRAINJOB_METRICS {\\"$B\\": 1}"; env; '
    waits = "until [ -e /tmp/go ]; do sleep 0.2; done; "
    spills = 'echo "$E" >/dev/termination-log; echo "$E"; exit 1'
    jobs = {
        "blocking": shell(prints + waits + spills, nodes=1),
        "deferred": shell(f"[ $RANK = 1 ] || exec sleep 600; {prints}{spills}", deferrable=True, log_ranks="all"),
        "result": shell('echo "{\\"$B\\": [\\"$E\\"]}" >$TRAINJOB_RESULT_FILE', nodes=1, deferrable=True),
        "malformed": shell('echo "$E" >$TRAINJOB_RESULT_FILE', nodes=1),
        "entrypoint": {
            **shell("", nodes=1),
            "image": "localhost/entrypoint:1",
            "command": None,
            "args": ["sh", "-c", spills],
        },
        "quoted": {**shell("", nodes=1), "command": None, "args": ["train --token $(E)"]},
        "unstartable": {**shell("", nodes=1), "command": ["$(E)"]},
    }
    run = start(airflow, namespace, defaults={"secret_env": sources}, **jobs)
    run.wait_log("blocking", f"got {len(password) + 8} {len(login)} by-reference", timeout=240)
    # Not events: the kubelet's quote a command line that could not start, as the user expanded it.
    seen = {"objects": json.dumps(namespace.get("jobs,pods,configmaps,services"))}
    job = run.xcom("blocking", "trainjob")
    [secret] = [each for each in namespace.get("secrets") if each["metadata"]["name"] == job["name"]]
    assert base64.b64decode(secret["data"]["env-c.d"]).decode() == f"{first_line}\n{second_line}\n"
    pod = TrainJobHook(namespace.conn_id).status(job)["nodes"][0]["pod"]
    namespace.kubectl("exec", pod, "--", "touch", "/tmp/go")
    run.wait("failed", timeout=300)

    # What a rank itself wrote to its termination message is in the pod's status, but never in a spec.
    seen["objects"] = json.dumps([{**each, "status": None} for each in json.loads(seen["objects"])])
    assert run.xcom("result") == {"***": ["***"]}
    assert "***" in failure(run, "deferred")
    [database] = airflow.home.glob("*.db")
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        seen["database"] = "\n".join(connection.iterdump())
    logs = [path for path in airflow.home.rglob("*.log") if path.is_file()]
    assert any(".trigger." in path.name and run.dag_id in str(path) for path in logs)
    seen |= {str(path): path.read_text(errors="replace") for path in logs}
    leaks = [
        (place, text[max(0, text.index(form) - 200) : text.index(form) + 50])
        for place, text in seen.items()
        for mark in marks
        for form in (mark, mark.encode().hex().upper())
        if form in text
    ]
    assert not leaks
    assert not [event for event in namespace.audit() if "/secrets/theirs" in event["requestURI"]]
    namespace.kubectl("delete", "secret", "theirs")
    namespace.assert_empty()


@pytest.mark.parametrize("backend", ["kubernetes", "local"])
def test_a_value_stays_hidden_after_it_has_changed_in_airflow(namespace, monkeypatch, backend):
    hook = TrainJobHook(namespace.conn_id) if backend == "kubernetes" else TrainJobHook(backend="local")
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "as-submitted")
    script = 'echo "using $T"; echo "[\\"$T\\"]" >$TRAINJOB_RESULT_FILE'
    job = hook.submit("rotated", **shell(script, nodes=1, secret_env={"T": {"variable": "token"}}))
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "rotated-since")
    try:
        assert hook.wait(job) == ["***"]
        assert hook.logs(job) == ["using ***"]
    finally:
        hook.delete(job)


def test_without_the_jobs_secret_airflows_value_is_hidden(namespace, monkeypatch):
    hook = TrainJobHook(namespace.conn_id)
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "as-submitted")
    job = hook.submit("deleted", **shell('echo "using $T"', nodes=1, secret_env={"T": {"variable": "token"}}))
    hook.wait(job)
    namespace.kubectl("delete", "secret", job["name"])
    assert hook.logs(job) == ["using ***"]


def where_am_i(scale):
    import os

    names = (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "RANK",
        "WORLD_SIZE",
        "PADDLE_TRAINER_ID",
        "PADDLE_TRAINERS_NUM",
    )
    return [scale * int(os.environ[name]) for name in names if name in os.environ] or os.environ["TRAINJOB_ROLE"]


@pytest.mark.slow
def test_a_function_runs_under_each_frameworks_launcher(cluster, namespace):
    def mounted(name):
        folder = cluster.framework_env(name)
        return {"env": {"PYTHONPATH": folder}, "volumes": {folder: {"hostPath": {"path": folder}}}}

    jobs = {
        "torchrun": ({"framework": "torch", "procs_per_node": 2}, [0, 40]),
        "mpi": ({"framework": "mpi", "procs_per_node": 2}, [0, 40]),
        "apart": ({"framework": {"name": "horovod", "separate_launcher": True}}, [0, 20]),
        "deepspeed": ({"framework": "deepspeed"}, [0, 20]),
        "paddle": ({"framework": "paddle", "procs_per_node": 2, **mounted("paddle")}, [0, 40]),
        "xgboost": ({"framework": {"name": "xgboost", "start_tracker": False}}, [0, 20]),
        "jax": ({"framework": "jax"}, "worker"),
        "tensorflow": ({"framework": "tensorflow", "roles": {"chief": {}}}, "chief"),
    }
    hook = TrainJobHook(namespace.conn_id)
    for name, (arguments, expected) in jobs.items():
        job = hook.submit(name, **calling(where_am_i, [10], {}, {"image": TRAIN, "nodes": 2, **arguments}))
        assert hook.wait(job) == expected, name


def example(airflow, namespace, add_connection, name):
    add_connection("kubernetes_default", **namespace.connection)
    return airflow.trigger(airflow.add_dag_file(DAGS / f"{name}.py")).wait(timeout=400)


@pytest.mark.local
def test_the_example_of_a_pytorchjob(airflow, namespace, add_connection):
    assert example(airflow, namespace, add_connection, "from_kubeflow").xcom("train")["world_size"] == 2


@pytest.mark.slow
@pytest.mark.local
def test_the_example_of_a_sweep(airflow, namespace, add_connection):
    assert example(airflow, namespace, add_connection, "function_sweep").xcom("pick_best") == 0.1


@pytest.mark.slow
@pytest.mark.local
def test_the_example_with_secrets(airflow, namespace, add_connection):
    airflow.add_connection("object_store", "generic", password="store-value")
    airflow.add_variable("hf_token", "token-value")
    namespace.kubectl("create", "secret", "generic", "wandb", "--from-literal", "api-key=12345")
    log = example(airflow, namespace, add_connection, "with_secrets").log("train")
    assert "[node 0] signing in with ***, *** and a key of 5 letters" in log


@pytest.mark.slow
def test_a_manifests_deadline_stops_its_job_and_a_dry_run_matches_the_job(airflow, namespace, tmp_path):
    container = {"name": "main", "image": BUSYBOX, "command": ["sleep", "600"]}
    spec = {"activeDeadlineSeconds": 20, "template": {"spec": {"containers": [container]}}}
    (tmp_path / "job.json").write_text(json.dumps({"apiVersion": "batch/v1", "kind": "Job", "spec": spec}))
    limited = {"manifest": str(tmp_path / "job.json"), "grace_period": 1}
    dry_run = Code("lambda context: context['ti'].xcom_push('planned', context['task'].dry_run())")
    run = start(
        airflow, namespace, blocking={**limited, "pre_execute": dry_run}, deferred={**limited, "deferrable": True}
    )
    run.wait_log("blocking", "Submitted training job", timeout=240)
    planned = run.xcom("blocking", "planned")[0]
    [job] = [each for each in namespace.get("jobs") if each["metadata"]["name"] == planned["metadata"]["name"]]
    assert planned["metadata"]["namespace"] == namespace.name
    [real], [shown] = (each["spec"]["template"]["spec"]["containers"] for each in (job, planned))
    assert [(each["name"], each.get("value")) for each in real["env"]] == [
        (each["name"], each.get("value")) for each in shown["env"]
    ]
    assert real["args"] == shown["args"]
    for task in ("blocking", "deferred"):
        assert "TrainJobTimeoutError" in failure(run, task)
    namespace.assert_empty()

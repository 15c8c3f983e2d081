"""Small DAGs for tests, written from their operators' arguments."""

import secrets
import textwrap

BUSYBOX = "localhost/busybox:1"
TRAIN = "localhost/train:1"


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


def failure(run, task_id, **which):
    """Wait for the task to fail, and return the last 30 lines of its log."""
    run.wait_task(task_id, "failed")
    run.wait_log(task_id, "Task failed with exception", timeout=20, **which)
    return "\n".join(run.log(task_id, **which)[-30:])

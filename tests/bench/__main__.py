"""Measures this provider and KubernetesJobOperator in turn. Usage: python -m tests.bench [SECTION...]"""

import contextlib
import json
import os
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps this machine's own kube context and Airflow out of reach
from tests.bench import (
    cancel,
    curves,
    interfaces,
    large_failure,
    project,
    python_hook,
    ray_start,
    recovery,
    scheduler,
    task_time,
    waiting,
)
from tests.harness.airflow import Airflow
from tests.harness.cluster import open_cluster
from tests.harness.namespace import Namespace

SECTIONS = {
    "parsing": task_time.parsing,
    "python-hook": python_hook.cost,
    "curves": curves.reading,
    "large-failure": large_failure.blaming,
    "task-time": task_time.four_pods,
    "waiting": waiting.side_by_side,
    "waiting-sizes": waiting.sizes,
    "hook": interfaces.through_the_hook,
    "command": interfaces.through_the_command,
    "ray": ray_start.side_by_side,
    "workdir": project.workdir,
    "requirements": project.requirements,
    "restart": recovery.ours_alone,
    "recovery": recovery.side_by_side,
    # These come last, because a running Airflow would disturb the others.
    "failure": scheduler.failure,
    "faults": scheduler.faults,
    "modes": scheduler.modes,
    "backfill": scheduler.backfill,
    "live-logs": scheduler.live_logs,
    "cancel": cancel.many_deferred_tasks,
}


class Bench:
    def __init__(self, stack):
        self._stack = stack
        self.cluster = stack.enter_context(open_cluster())
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainjobs-bench-")))

    @cached_property
    def airflow(self):
        return self._stack.enter_context(Airflow())

    @contextlib.contextmanager
    def namespace(self, values=None):
        """With two connections: the chart's rights for this provider, and an administrator's for the incumbent."""
        with Namespace(self.cluster, self.folder, values) as namespace:
            admin = {"kube_config_path": str(self.cluster.kubeconfig), "namespace": namespace.name}
            connections = {
                namespace.conn_id: namespace.connection,
                "admin": {"conn_type": "kubernetes", "extra": admin},
            }
            for conn_id, fields in connections.items():
                os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(fields)
                if "airflow" in vars(self):
                    self.airflow.add_connection(conn_id, **fields)
            yield namespace
        self.cluster.kubectl("wait", "--for", "delete", f"namespace/{namespace.name}", "--timeout=20s", check=False)


with contextlib.ExitStack() as stack:
    bench = Bench(stack)
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n## {name}", flush=True)
        for row in SECTIONS[name](bench):
            print(
                "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
                flush=True,
            )

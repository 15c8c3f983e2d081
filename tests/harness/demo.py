"""Runs the DDP example through `airflow dags test`, in a private Airflow home. Usage: demo local|kubernetes"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness.cluster import ClusterUnavailable, open_cluster
from tests.harness.namespace import Namespace

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / ".demo"
BIN = Path(sys.executable).parent
CHATTY_LOGGERS = [
    "airflow.api_fastapi",
    "airflow.dag_processing",
    "airflow.serialization",
    "airflow.models.dag",
    "py.warnings",
]


def cluster_connection(stack):
    print("Preparing the cluster. The first time, this builds an image for a few minutes.", flush=True)
    cluster = stack.enter_context(open_cluster(images=["train"]))
    if cluster.is_local:
        return stack.enter_context(Namespace(cluster, HOME)).connection
    # On somebody's own cluster, stay in the kubeconfig's namespace and ask for no administrator's rights.
    return {"conn_type": "kubernetes", "extra": {"kube_config_path": str(cluster.kubeconfig)}}


def main(backend):
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir()
    env = {
        **{k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW_", "KUBERNETES_SERVICE_"))},
        "AIRFLOW_HOME": str(HOME),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        # With a pool, Airflow 3.4 prints a traceback as it closes its SQLite connections at exit.
        "AIRFLOW__DATABASE__SQL_ALCHEMY_POOL_ENABLED": "False",
        "AIRFLOW__LOGGING__NAMESPACE_LEVELS": " ".join(f"{name}=ERROR" for name in CHATTY_LOGGERS),
        "AIRFLOW__TRAINJOBS__BACKEND": backend,
        "KUBECONFIG": str(HOME / "no-such-kubeconfig"),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    }
    with contextlib.ExitStack() as stack:
        if backend == "kubernetes":
            env["AIRFLOW_CONN_KUBERNETES_DEFAULT"] = json.dumps(cluster_connection(stack))
        print(f"Creating Airflow's database in {HOME}", flush=True)
        migrate = subprocess.run([BIN / "airflow", "db", "migrate"], env=env, capture_output=True, text=True)
        if migrate.returncode:
            return migrate.stdout + migrate.stderr
        example = ["ddp_daily", "--dagfile-path", ROOT / "dags/ddp_daily.py"]
        return subprocess.run([BIN / "airflow", "dags", "test", *example], env=env).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1]))
    except ClusterUnavailable as error:
        sys.exit(str(error))

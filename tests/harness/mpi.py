"""Small MPI jobs for tests, run through the hook, which needs no Airflow services."""

import textwrap

import pytest

from airflow_provider_trainjobs import TrainJobHook
from airflow_provider_trainjobs.model.identity import FIRST_RANK_LABEL
from tests.harness.dags import TRAIN
from tests.harness.frameworks import DAGS, PATIENCE

EXEC = {"transport": "exec", "kubectl_image": "localhost/kubectl:1"}
with_exec_rights = pytest.mark.namespace(values={"execTransport": True})
MAIN = "$(TRAINJOB_FILES_DIR)/main.py"
# Every rank reports where it ran, and rank 0 returns all the reports.
REPORT = """
    import json, os, socket
    from pathlib import Path
    from mpi4py import MPI

    def command_lines():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                yield path.read_text()
            except OSError:
                pass

    world = MPI.COMM_WORLD
    own = {"sum": world.allreduce(world.rank + 1), "host": socket.gethostname(), "uid": os.getuid()}
    own |= {"env": dict(os.environ), "library": MPI.Get_library_version()}
    own["secret_on_a_command_line"] = any(os.environ.get("TOKEN", "\\0\\0\\0") in line for line in command_lines())
    own["env"] = {name: value for name, value in own["env"].items() if not name.startswith(("OMPI_", "PMI", "PRTE_"))}
    reports = world.gather(own)
    if world.rank == 0:
        Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps(reports))
"""


def mpi(script=REPORT, nodes=2, options=None, **arguments):
    """The arguments of a job that runs `script` under a bare mpirun."""
    job = {"framework": {"name": "mpi", **(options or {})}, "image": TRAIN, "nodes": nodes, "grace_period": 60}
    return {**job, "files": {"main.py": textwrap.dedent(script)}, "command": ["mpirun", "python", MAIN], **arguments}


def submit(namespace, arguments, name="mpi"):
    hook = TrainJobHook(namespace.conn_id)
    return hook, hook.submit(name, **{"startup_timeout": 300, "stall_timeout": 180, **arguments})


def run(namespace, arguments, name="mpi"):
    hook, job = submit(namespace, arguments, name)
    return hook.wait(job)


def run_example(airflow, namespace, name, preset):
    conf = {"preset": {**preset, "kubernetes_conn_id": namespace.conn_id}}
    result = airflow.trigger(airflow.add_dag_file(DAGS / f"{name}.py"), conf).wait(timeout=PATIENCE).xcom("train")
    namespace.assert_empty(PATIENCE)
    return result


def assert_ranks_on(reports, nodes):
    """The ranks did an all-reduce, and each ran in the pod of the given node, with that pod's own variables."""
    size = len(nodes)
    assert [report["sum"] for report in reports] == [size * (size + 1) // 2] * size
    assert [int(report["env"]["TRAINJOB_NODE_RANK"]) for report in reports] == nodes
    assert len({report["host"] for report in reports}) == len(set(nodes))


def by_node(namespace, name_part=""):
    """The namespace's pods, by node rank."""

    def rank(metadata):
        index = metadata["annotations"]["batch.kubernetes.io/job-completion-index"]
        return int(metadata["labels"][FIRST_RANK_LABEL]) + int(index)

    return {rank(pod["metadata"]): pod for pod in namespace.pods() if name_part in pod["metadata"]["name"]}

"""Requirements, installed by the real pip and uv from an index that the tests serve."""

import re
import time

import pytest

from airflow_provider_trainjobs import TrainJobInvalidError, TrainJobStartupError
from airflow_provider_trainjobs.model.merging import layered
from tests.harness.dags import BUSYBOX, TRAIN, assert_green, error_of, start
from tests.harness.frameworks import result_of, submitted
from tests.harness.local_namespace import LocalNamespace
from tests.harness.package_index import PackageIndex, index_for_pods, wheel, with_installer
from tests.harness.projects import write_files
from tests.harness.waiting import wait_until

PYTHON = "localhost/python:1"
READ_ONLY = {"spec": {"containers": [{"name": "trainer", "securityContext": {"readOnlyRootFilesystem": True}}]}}
TOOL = """
import json, os, library

def main():
    with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
        json.dump(library.VERSION, file)
"""
WHEELS = [
    wheel("tool", "1.0", {"tool.py": TOOL}, ["library"], {"tool": "tool:main"}),
    wheel("library", "1.0"),
    wheel("library", "2.0"),
    wheel("needs_torch", "1.0", requires=["torch>=2", "numpy", "library"]),
    wheel("torch", "99.0"),
    wheel("filelock", "99.0"),
]
both_installers = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture
def index(namespace):
    is_local = isinstance(namespace, LocalNamespace)
    if not (is_local or namespace.cluster.is_local):
        pytest.skip("This cluster's pods cannot reach an index on this machine.")
    with (PackageIndex if is_local else index_for_pods)(WHEELS) as served:
        yield served


@pytest.fixture
def job(index, tmp_path_factory):
    def arguments(installer="uv", **own):
        plain = {"framework": "plain", "image": PYTHON, "nodes": 2, "command": ["tool"], "requirements": ["tool"]}
        plain["startup_timeout"] = 40
        tools = with_installer(installer, tmp_path_factory.getbasetemp())
        return layered(layered({**plain, "env": index.settings(installer)}, tools), own)

    return arguments


def for_one_node(index, treat):
    """Gives the requests of node 1, which asks at an address of its own, to `treat`."""
    index.intercept = lambda request: treat(request) if request.path.startswith("/node-1/") else None
    return {"PIP_INDEX_URL": f"http://{index.address}/node-$(TRAINJOB_NODE_RANK)"}


def without_the_latest(request):
    del request.wheels["library-2.0-py3-none-any.whl"]


@pytest.mark.local
def test_a_packages_script_runs_as_any_user_on_a_read_only_root(namespace, job):
    assert result_of(namespace, **job(user_id=4321, pod_patch=READ_ONLY)) == "2.0"
    namespace.assert_empty()


@pytest.mark.slow
@both_installers
def test_they_go_on_top_of_the_images_pytorch(namespace, index, job, installer, tmp_path):
    script = """
        import json, os, filelock, needs_torch, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.ones(1)
        dist.all_reduce(total)
        json.dump([total.item(), filelock.VERSION], open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
    """
    write_files(tmp_path, {"src/train.py": script, "requirements.txt": "needs-torch\nfilelock>=99"})
    project = {"workdir": tmp_path, "requirements": tmp_path / "requirements.txt", "pod_patch": READ_ONLY}
    arguments = job(installer, framework="torch", image=TRAIN, command=["torchrun", "-m", "train"], **project)
    assert result_of(namespace, **arguments, user_id=4321) == [2, "99.0"]
    assert {name.partition("-")[0] for name in index.downloads} == {"needs_torch", "library", "filelock"}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [{}, {"roles": {"launcher": {"memory_per_node": "1Gi"}}}], ids=["shared", "own"])
def test_mpis_remote_ranks_have_them(namespace, job, launcher):
    assert result_of(namespace, **job(framework="mpi", image=TRAIN, command=["mpirun", "tool"], **launcher)) == "2.0"


@pytest.mark.slow
@pytest.mark.local
def test_nodes_with_different_versions_do_not_train(namespace, index, job, tmp_path):
    out = {"command": ["touch", f"{tmp_path}/ran"], "volumes": {str(tmp_path): {"hostPath": {"path": str(tmp_path)}}}}
    with pytest.raises(TrainJobStartupError, match=r"library is 2\.0 on node 0, and 1\.0 on node 1"):
        result_of(namespace, **job(nodes=3, env=for_one_node(index, without_the_latest), **out))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_elastic_job_goes_on_without_a_node_that_differs(namespace, index, job):
    script = "import os; open(os.environ['TRAINJOB_RESULT_FILE'], 'w').write(os.environ['WORLD_SIZE'])"
    command = ["torchrun", "--no-python", "python", "-c", script]
    arguments = job(framework="torch", image=TRAIN, command=command, env=for_one_node(index, without_the_latest))
    assert result_of(namespace, **arguments | {"nodes": (2, 3)}) == 2
    index.intercept = lambda request: without_the_latest(request) if re.match("/node-[12]", request.path) else None
    with pytest.raises(TrainJobStartupError, match="different versions"):
        result_of(namespace, **arguments | {"nodes": (2, 3)})


@pytest.mark.slow
@pytest.mark.local
def test_one_slow_node_is_waited_for_as_start_up_and_named_if_it_takes_too_long(namespace, index, job):
    env = for_one_node(index, lambda _: time.sleep(4))
    assert result_of(namespace, **job(env=env, stall_timeout=3)) == "2.0"
    env = for_one_node(index, lambda _: index.closed.wait())
    with pytest.raises(TrainJobStartupError, match="node 1 did not install the requirements within startup_timeout"):
        result_of(namespace, **job(env=env, startup_timeout=10))


@pytest.mark.slow
def test_a_pod_that_is_deleted_while_it_installs_restarts_the_group(namespace, index, job):
    asked = []
    env = for_one_node(index, lambda request: asked.append(request) or (len(asked) == 1 and index.closed.wait()))
    with submitted(namespace, **job(env=env)) as (hook, reference):
        wait_until(lambda: asked, "node 1 to ask the index")
        assert "installing the requirements" in str(hook.status(reference))
        namespace.delete_pod(next(pod for pod in namespace.pods() if "-a1-1-" in pod["metadata"]["name"]))
        assert hook.wait(reference) == "2.0"


@pytest.mark.slow
@both_installers
def test_the_commands_own_python_may_be_externally_managed(namespace, job, installer):
    script = "import glob, tool; assert glob.glob('/usr/lib/python3*/EXTERNALLY-MANAGED'); tool.main()"
    assert result_of(namespace, **job(installer, nodes=1, command=["/usr/bin/python3", "-c", script])) == "2.0"


@pytest.mark.slow
def test_an_index_that_pip_does_not_trust_is_named(namespace, job):
    with pytest.raises(TrainJobInvalidError, match="is not a trusted or secure host"):
        result_of(namespace, **job("pip", env={"PIP_TRUSTED_HOST": ""}))


@pytest.mark.slow
def test_an_image_without_an_installer_says_so_and_a_helpers_needs_none(namespace, job):
    with pytest.raises(TrainJobInvalidError, match="neither uv on its PATH nor pip in /opt/venv/bin/python3"):
        result_of(namespace, **job(env={"PATH": "/opt/venv/bin"}))
    with pytest.raises(TrainJobInvalidError, match=r"no Python 3\.8 or later"):
        result_of(namespace, **job(image=BUSYBOX))
    assert result_of(namespace, **job(roles={"cache": {"image": BUSYBOX, "command": ["sleep", "600"]}})) == "2.0"


@pytest.mark.slow
@pytest.mark.local
def test_in_airflow_only_the_network_is_retried_and_no_log_has_the_login(airflow, namespace, index, job):
    index.login = "robot:hunter2222"
    url = f"http://{index.login}@{index.address}/simple"
    airflow.add_connection("package_index", conn_type="generic", password=url)

    def task(installer="pip", **own):
        arguments = job(installer, retries=1, secret_env={"PIP_INDEX_URL": {"connection": "package_index"}}, **own)
        del arguments["env"]["PIP_INDEX_URL"]
        return arguments

    function = {name: value for name, value in task().items() if name != "command"}
    body = f"""
        @task.trainjob(**{function!r})
        def function():
            import library
            return library.VERSION

        function()
    """
    index.intercept = lambda request: 503 if "/down/" in request.path else None
    down = task(requirements=[f"--index-url {url}/down", "tool"], env={"PIP_RETRIES": "1"})
    run = start(airflow, namespace, body, conflict=task(requirements=["library==1.0", "library==2.0"]), down=down)
    assert_green(run, ["function"])
    assert [run.wait_task(name, "failed")["try_number"] for name in ("conflict", "down")] == [1, 2]
    assert run.xcom("function") == "2.0"
    assert "The user requested library==2.0" in error_of(run, "conflict")
    assert "because of the network" in error_of(run, "down")
    logs = [line for name in ("function", "conflict", "down") for line in run.log(name, try_number=1)]
    assert [line for line in logs if "Looking in indexes" in line]
    assert not [line for line in logs if "hunter2222" in line]
    namespace.assert_empty()


@pytest.mark.slow
@pytest.mark.local
def test_a_project_comes_from_jinja_xcom_expand_presets_and_default_args(airflow, namespace, job, tmp_path):
    for name, version in (("a", "1.0"), ("b", "2.0")):
        report = f'#!/bin/sh\ntool && echo "[\\"{name}\\", $(cat $TRAINJOB_RESULT_FILE)]" >$TRAINJOB_RESULT_FILE'
        write_files(tmp_path / name, {"run": report, "needs.txt": f"tool\nlibrary=={version}"})
    common = {name: value for name, value in job(nodes=1, command=["./run"]).items() if name != "requirements"}
    body = f"""
        @task(multiple_outputs=True)
        def plan():
            return {{"folder": "{tmp_path}/b", "packages": ["tool", "library<2"]}}

        base, chosen = Preset(**{common!r}), plan()
        own = Preset(workdir="{tmp_path}/{{{{ params.name }}}}")
        TrainJobOperator(task_id="jinja", preset=base | own, requirements=["tool", "library=={{{{ params.pin }}}}"])
        TrainJobOperator(task_id="xcom", preset=base, workdir=chosen["folder"], requirements=chosen["packages"])
        TrainJobOperator.partial(task_id="mapped", preset=base).expand(workdir=["{tmp_path}/a", "{tmp_path}/b"])
    """
    params = {"name": "a", "pin": "2.0"}
    run = start(airflow, namespace, body, dag={"params": params}, defaults={"requirements": "needs.txt"})
    run.wait("success")
    found = [run.xcom("jinja"), run.xcom("xcom"), *(run.xcom("mapped", map_index=index) for index in (0, 1))]
    assert found == [["a", "2.0"], ["b", "1.0"], ["a", "1.0"], ["b", "2.0"]]

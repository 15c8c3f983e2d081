"""A project folder as the pods' working directory."""

import hashlib
import os
import shutil
import signal

import pytest

from airflow_provider_trainjobs import TrainJobHook, TrainJobStartupError
from tests.harness.dags import BUSYBOX, TRAIN, UNTIL_TOLD, assert_green, finish, start, training_pods
from tests.harness.frameworks import result_of, submitted
from tests.harness.projects import write_files

PYTHON = "localhost/python:1"
ODD_NAMES = ["a b", "-rf", "$(x)`y`;'\"", "é/日本", "line\nbreak", "caf\udce9", "deep/" * 30 + "n" * 200]
READ_ONLY = {"spec": {"containers": [{"name": "trainer", "securityContext": {"readOnlyRootFilesystem": True}}]}}
CHECK = f"""
    #!/usr/bin/env python3
    import json, os, pathlib
    import library, top

    assert [pathlib.Path(name).read_text() for name in {ODD_NAMES!r}] == ["odd"] * {len(ODD_NAMES)}
    assert os.readlink("data") == "/nowhere/data" and not os.access("top.py", os.X_OK)
    pathlib.Path("mine").touch(exist_ok=False)
    pathlib.Path("top.py").write_text("changed")
    os.chdir("/")
    pathlib.Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps([top.NAME, library.NAME]))
"""


@pytest.fixture
def project(tmp_path):
    files = {"bin/check": CHECK, "top.py": "NAME = 'top'", "src/library/__init__.py": "NAME = 'library'"}
    folder = write_files(tmp_path / "project", files | dict.fromkeys(ODD_NAMES, "odd"))
    (folder / "data").symlink_to("/nowhere/data")
    return folder


def job(project, **arguments):
    return {
        "framework": "plain",
        "image": PYTHON,
        "nodes": 2,
        "workdir": project,
        "command": ["bin/check"],
        **arguments,
    }


def hiding(*programs):
    """Arguments that leave those programs of the image unusable."""
    return {"volumes": {program: {"hostPath": {"path": "/etc/hostname"}} for program in programs}}


@pytest.mark.local
def test_each_pod_has_its_own_copy_as_any_user_on_a_read_only_root(namespace, project):
    assert result_of(namespace, **job(project, user_id=4321, pod_patch=READ_ONLY)) == ["top", "library"]
    namespace.assert_empty()


@pytest.mark.slow
def test_an_image_needs_tar_or_python(namespace, project):
    assert result_of(namespace, **job(project, **hiding("/bin/tar"))) == ["top", "library"]
    with pytest.raises(TrainJobStartupError, match="neither tar and gzip nor Python 3"):
        result_of(namespace, **job(project, **hiding("/bin/tar", "/usr/bin/python3.11")))


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["ssh", "exec"])
@pytest.mark.namespace(values={"execTransport": True})
def test_mpis_remote_ranks_run_in_it(namespace, project, transport):
    options = {"kubectl_image": "localhost/kubectl:1"} if transport == "exec" else {}
    framework = {"name": "mpi", "transport": transport, **options}
    arguments = job(project, framework=framework, image=TRAIN, command=["mpirun", "bin/check"])
    assert result_of(namespace, **arguments) == ["top", "library"]


@pytest.mark.slow
@pytest.mark.local
def test_a_large_folder_stays_the_same_over_a_take_over_and_a_restart(airflow, namespace, tmp_path):
    noise = os.urandom(11 << 20)
    script = f"""#!/bin/sh
        [ $TRAINJOB_ATTEMPT != 1 ] || {{ {UNTIL_TOLD} exit 75; }}
        echo "[\\"$(md5sum <noise | cut -c-32)\\", $(find many -type f | wc -l)]" >$TRAINJOB_RESULT_FILE
    """
    many = {f"many/{number % 100}/{number}": "x" for number in range(10_000)}
    folder = write_files(tmp_path / "large", {"run": script, "noise": noise, **many})
    arguments = job("{{ params.folder }}", image=BUSYBOX, command=["./run"], restart_exit_codes=[75], retries=1)
    run = start(airflow, namespace, dag={"params": {"folder": str(folder)}}, train=arguments)
    pods = training_pods(namespace, run, "train")
    shutil.rmtree(folder)
    os.kill(run.pid("train"), signal.SIGKILL)
    run.wait_log("train", "Taking over", try_number=2)
    finish(namespace, {0: pods[0]})
    assert_green(run, ["train"], try_number=2)
    assert run.xcom("train") == [hashlib.md5(noise).hexdigest(), 10_000]
    assert "has 10,002 files" in "\n".join(run.log("train", try_number=1))
    namespace.assert_empty()


@pytest.mark.slow
def test_a_half_made_job_is_not_completed_from_a_changed_folder(namespace, project):
    suspended = {"kueue_queue": "team"}
    with submitted(namespace, **job(project, **suspended)) as (hook, _):
        namespace.kubectl("delete", "configmaps", "--selector", "trainjobs/job")
        write_files(project, {"top.py": "NAME = 'changed'"})
        assert hook.wait(TrainJobHook(namespace.conn_id).submit("job", **job(project))) == ["changed", "library"]
    namespace.assert_empty()


@pytest.mark.slow
@pytest.mark.local
def test_a_function_imports_from_it(airflow, namespace, project):
    body = f"""
        @task.trainjob(framework="plain", image={PYTHON!r}, workdir={str(project)!r})
        def train():
            import library
            return [library.NAME, open("a b").read()]

        train()
    """
    run = start(airflow, namespace, body)
    assert_green(run, ["train"])
    assert run.xcom("train") == ["library", "odd"]

"""The `trainjobs` command against live jobs, with a kubeconfig and no Airflow."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_provider_trainjobs import TrainJobHook
from tests.harness.dags import shell


@pytest.fixture
def command(namespace):
    return lambda *words: [Path(sys.executable).with_name("trainjobs"), *words, "--kubeconfig", namespace.kubeconfig]


@pytest.fixture
def trainjobs(command):
    def run(*words, code=0):
        done = subprocess.run(command(*words), capture_output=True, text=True, timeout=180)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    return run


def test_list_status_logs_and_delete(namespace, command, trainjobs):
    script = 'echo "first from $RANK"; until [ -e /tmp/go ]; do sleep 0.2; done; echo second; echo third'
    job = TrainJobHook(namespace.conn_id).submit("watched", **shell(script))["name"]
    with subprocess.Popen(command("logs", "-f", job, "--rank", "1"), stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == "first from 1\n"
            header, row = trainjobs("list").splitlines()
            assert (header.split()[:3], row.split()[0], row.split()[2]) == (["NAME", "STATE", "NODES"], job, "2")
            status = json.loads(trainjobs("status", job, "-o", "json", "--context", "test"))
            assert [node["rank"] for node in status["nodes"]] == [0, 1]
            for node in status["nodes"]:
                namespace.kubectl("exec", node["pod"], "--", "touch", "/tmp/go")
            assert follower.stdout.read() == "second\nthird\n"
            assert follower.wait() == 0
        finally:
            follower.kill()
    assert trainjobs("logs", job, "--tail", "1") == "third\n"
    assert "succeeded" in trainjobs("status", f"{namespace.name}/{job}")
    assert job in trainjobs("delete", job)
    namespace.assert_empty()
    assert f"There is no training job {job}" in trainjobs("delete", job, code=1)


@pytest.mark.slow
def test_mistakes_get_a_message(namespace, trainjobs):
    job = TrainJobHook(namespace.conn_id).submit("crash", **shell("echo last words; exit 3", nodes=1))["name"]
    assert trainjobs("logs", "-f", job) == "last words\n"
    assert "exited with code 3" in trainjobs("status", job)
    assert "nodes 0 to 0" in trainjobs("logs", job, "--rank", "4", code=1)
    assert "lacks the right to list" in trainjobs("list", "-n", "kube-system", code=1)
    assert "nowhere" in trainjobs("list", "--context", "nowhere", code=1)

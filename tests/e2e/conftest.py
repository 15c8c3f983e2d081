"""Fixtures for tests against a real cluster and a real Airflow."""

import collections
import contextlib
import json
import os
import platform
import sys
from pathlib import Path

import pytest

from tests.harness.airflow import Airflow
from tests.harness.airflow_services import COMMANDS
from tests.harness.cluster import ClusterUnavailable, open_cluster, why_unavailable
from tests.harness.local_namespace import LocalNamespace
from tests.harness.namespace import Namespace
from tests.harness.proxy import Proxy


def pytest_configure(config):
    config.addinivalue_line("markers", "namespace(values, labels): chart values and labels of the test's namespace")
    config.addinivalue_line("markers", "local: runs on the local backend where there is no cluster")


def pytest_terminal_summary(terminalreporter):
    skipped = collections.Counter(
        report.nodeid.partition("::")[0] for report in terminalreporter.stats.get("skipped", ())
    )
    if reason := skipped and why_unavailable():
        terminalreporter.section("the end-to-end tests ran on the local backend")
        terminalreporter.line(f"{reason} So these were skipped:")
        for path, count in skipped.items():
            terminalreporter.line(f"{count:4} in {path}")


@contextlib.contextmanager
def _skip_if_unavailable():
    try:
        yield
    except ClusterUnavailable as error:
        if os.environ.get("CI") and platform.machine() == "x86_64":
            pytest.fail(f"CI must run the end-to-end tests: {error}", pytrace=False)
        pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skip_if_unavailable():
        return (yield)


@pytest.fixture(scope="session")
def cluster():
    with _skip_if_unavailable(), open_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def backend_env(tmp_path_factory):
    """Makes the local backend the default if there is no cluster, for this process and for Airflow."""
    local = {"AIRFLOW__TRAINJOBS__BACKEND": "local", "TRAINJOBS_LOCAL_DIR": str(tmp_path_factory.mktemp("local"))}
    return local if why_unavailable() else {}


@pytest.fixture(scope="session")
def airflow(tmp_path_factory, backend_env):
    """Runs from the virtual environment in $TRAINJOBS_TEST_AIRFLOW_VENV, if set, to try another version."""
    venv = os.environ.get("TRAINJOBS_TEST_AIRFLOW_VENV")
    with Airflow(tmp_path_factory.mktemp("airflow"), env=backend_env, venv=venv) as airflow:
        yield airflow


@pytest.fixture(autouse=True)
def _tidy_airflow(request):
    """One test's stopped service or unfinished run must not fail the next."""
    airflow = request.getfixturevalue("airflow") if "airflow" in request.fixturenames else None
    yield
    if airflow:
        for name in COMMANDS:
            if not airflow.services.is_running(name):
                airflow.start(name)
        airflow.fail_unfinished_runs()


@pytest.fixture
def restart_with(airflow):
    """Restarts the services that run the provider's code with more variables, until the test ends."""
    names = ("scheduler", "triggerer")

    def restart(**env):
        with airflow.stopped(*names, env=env):
            pass

    yield restart
    airflow.fail_unfinished_runs()
    restart()


@pytest.fixture
def add_connection(request, monkeypatch):
    """Defines a connection for this process and, if the test uses it, for the real Airflow."""

    def add(conn_id, **fields):
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(fields))
        if "airflow" in request.fixturenames:
            request.getfixturevalue("airflow").add_connection(conn_id, **fields)

    return add


@pytest.fixture
def make_namespace(cluster, add_connection, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(values=None, labels=None):
            namespace = stack.enter_context(Namespace(cluster, tmp_path, values, labels))
            add_connection(namespace.conn_id, **namespace.connection)
            return namespace

        yield make


@pytest.fixture
def namespace(request, backend_env, monkeypatch):
    if backend_env and request.node.get_closest_marker("local"):
        for name, value in {**backend_env, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}.items():
            monkeypatch.setenv(name, value)
        with LocalNamespace(backend_env["TRAINJOBS_LOCAL_DIR"]) as local:
            yield local
        return
    marker = request.node.get_closest_marker("namespace")
    with _skip_if_unavailable():
        made = request.getfixturevalue("make_namespace")(**(marker.kwargs if marker else {}))
    yield made


@pytest.fixture
def proxy(namespace, add_connection, tmp_path):
    with Proxy(namespace, tmp_path) as proxy:
        add_connection(proxy.conn_id, **proxy.connection)
        yield proxy


@pytest.fixture
def volume(namespace, add_connection, tmp_path):
    """The folder behind the claim `checkpoints`."""
    add_connection("kubernetes_default", **namespace.connection)
    folder = tmp_path / "volume"
    folder.mkdir()
    access = {"accessModes": ["ReadWriteMany"], "storageClassName": namespace.name}
    volume = {**access, "capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}}
    claim = {**access, "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace.name}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "checkpoints"}, "spec": claim},
    )
    yield folder
    namespace.kubectl("delete", "persistentvolume", namespace.name, "--wait=false")

"""A real Airflow: API server, scheduler with LocalExecutor, triggerer and DAG processor.

with Airflow(env={"AIRFLOW__TRAINJOBS__BACKEND": "local"}, venv=".venv-3.3") as airflow:
    run = airflow.trigger(airflow.add_dag_file("dags/ddp_daily.py")).wait()
"""

import contextlib
import hashlib
import json
import shutil
import signal
import tempfile
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import requests

from tests.harness.airflow_runs import Run
from tests.harness.airflow_services import COMMANDS, Services
from tests.harness.waiting import wait_until


class Airflow:
    def __init__(self, home=None, *, env=None, venv=None, prefix=""):
        """Without a `home`, a temporary one is used and removed. Schedules are off: runs start only when asked."""
        self._owns_home = home is None
        self.home = Path(home or tempfile.mkdtemp(prefix="trainjobs-airflow-")).resolve()
        self.services = Services(self.home, venv, env, prefix)
        self.url = self.services.url
        self.cli = self.services.cli
        self._http = requests.Session()
        self._http.trust_env = False
        # Keep-alive would race with the server closing idle connections.
        self._http.headers["Connection"] = "close"

    def __enter__(self):
        try:
            self.services.prepare()
            started = datetime.now(UTC)
            for name in COMMANDS:
                self.services.start(name)
            wait_until(self._log_in, "the API server", timeout=180)
            for name in COMMANDS:
                self._wait_ready(name, started)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.services.close()
        self._http.close()
        if self._owns_home:
            shutil.rmtree(self.home, ignore_errors=True)

    def _log_in(self):
        self.services.assert_alive()
        try:
            self._http.headers["Authorization"] = f"Bearer {self.token('admin')}"
        except requests.ConnectionError:
            return False
        return True

    def token(self, user):
        """Log in as "admin" or "viewer"."""
        login = {"username": user, "password": self.services.password}
        reply = self._http.post(f"{self.url}/auth/token", json=login, timeout=60)
        reply.raise_for_status()
        return reply.json()["access_token"]

    def get(self, path, user=None, **params):
        """Request any path of the server, anonymously unless a user is named."""
        headers = {"Authorization": user and f"Bearer {self.token(user)}"}
        return self._http.get(f"{self.url}/{path}", params=params, headers=headers, timeout=120)

    def _wait_ready(self, name, since):
        key = name.replace("-", "_")

        def has_heartbeat():
            self.services.assert_alive()
            beat = self.api("GET", "monitor/health")[key][f"latest_{key}_heartbeat"]
            return beat and datetime.fromisoformat(beat) > since

        wait_until(self._log_in if name == "api-server" else has_heartbeat, f"the {name}", timeout=180, interval=0.3)

    def api(self, method, path, *, missing_ok=False, **options):
        """Call the REST API, below /api/v2, as an administrator."""
        reply = self._http.request(method, f"{self.url}/api/v2/{path}", timeout=120, **options)
        if missing_ok and reply.status_code == 404:
            return None
        assert reply.ok, f"{method} {path} gave {reply.status_code}: {reply.text}"
        return reply.json() if reply.content else None

    @property
    def version(self):
        return tuple(int(part) for part in self.api("GET", "version")["version"].split(".")[:2])

    def stop(self, name, sig=signal.SIGTERM):
        """Stop "triggerer", "scheduler", "api-server" or "dag-processor"."""
        self.services.stop(name, sig)

    def start(self, name, env=None):
        since = datetime.now(UTC)
        self.services.start(name, env)
        self._wait_ready(name, since)

    def restart(self, name, sig=signal.SIGTERM, env=None):
        self.stop(name, sig)
        self.start(name, env)

    @contextlib.contextmanager
    def stopped(self, *names, env=None):
        """Stop services, and start them again afterwards, side by side and with `env` added."""
        for name in names:
            self.stop(name)
        try:
            yield
        finally:
            since = datetime.now(UTC)
            for name in names:
                self.services.start(name, env)
            for name in names:
                self._wait_ready(name, since)

    def edit_dag(self, dag_id, old, new):
        """Replace text in a DAG's file, and return once that is parsed."""
        dag = self.api("GET", f"dags/{dag_id}")
        source = Path(dag["fileloc"]).read_text()
        assert old in source
        (self.home / "staged").write_text(source.replace(old, new))
        (self.home / "staged").rename(dag["fileloc"])
        self.api("PUT", f"parseDagFile/{dag['file_token']}")
        wait_until(lambda: new in self.api("GET", f"dagSources/{dag_id}")["content"], f"the edit of {dag_id}")

    def add_dag(self, source):
        """Add a DAG from its source, and return its id once it is parsed. Different sources need different ids."""
        source = textwrap.dedent(source)
        path = self.home / f"dags/dag_{hashlib.sha256(source.encode()).hexdigest()[:12]}.py"
        if not path.exists():
            # The DAG processor skips files that lack these two words, and must not see half a file.
            (self.home / "staged").write_text(f"{source}\n# airflow dag\n")
            (self.home / "staged").rename(path)
        return self._wait_parsed(path)

    def add_dag_file(self, path):
        """Add the DAG of one file. The rest of its folder comes along for it to read, but is not parsed."""
        path = Path(path)
        folder = self.home / "dags" / path.stem
        if not folder.exists():
            staged = shutil.copytree(path.parent, self.home / "staged-folder")
            others = [f"/{entry.name}\n" for entry in path.parent.iterdir() if entry.name != path.name]
            (staged / ".airflowignore").write_text("".join(others))
            staged.rename(folder)
        return self._wait_parsed(folder / path.name)

    def _wait_parsed(self, path):
        relative = str(path.relative_to(self.home / "dags"))

        def dag_ids():
            self.services.assert_alive()
            ids = [dag["dag_id"] for dag in self.api("GET", "dags")["dags"] if dag["relative_fileloc"] == relative]
            for error in [] if ids else self.api("GET", "importErrors")["import_errors"]:
                assert error["filename"] != relative, f"{relative} does not import:\n{error['stack_trace']}"
            return ids

        return min(wait_until(dag_ids, f"a DAG in {relative}"))

    def add_connection(self, conn_id, conn_type="kubernetes", extra=None, **fields):
        """Add a connection, or replace it."""
        self.api("DELETE", f"connections/{conn_id}", missing_ok=True)
        body = {"connection_id": conn_id, "conn_type": conn_type, "extra": json.dumps(extra or {}), **fields}
        self.api("POST", "connections", json=body)

    def add_variable(self, key, value):
        self.api("DELETE", f"variables/{key}", missing_ok=True)
        self.api("POST", "variables", json={"key": key, "value": value})

    def trigger(self, dag_id, conf=None, **fields):
        """Start a run. Its logical date is now, so that `{{ ds }}` renders."""
        body = {"logical_date": datetime.now(UTC).isoformat(), "conf": conf or {}, **fields}
        return Run(self, dag_id, self.api("POST", f"dags/{dag_id}/dagRuns", json=body)["dag_run_id"])

    def runs(self, dag_id):
        runs = self.api("GET", f"dags/{dag_id}/dagRuns", params={"order_by": "logical_date"})["dag_runs"]
        return [Run(self, dag_id, run["dag_run_id"]) for run in runs]

    def fail_unfinished_runs(self):
        """Free the executor's slots of whatever a test left running."""
        for run in self.api("GET", "dags/~/dagRuns", params={"state": ["queued", "running"]})["dag_runs"]:
            Run(self, run["dag_id"], run["dag_run_id"]).mark("failed")

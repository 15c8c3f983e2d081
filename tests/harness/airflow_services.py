"""The processes of a real Airflow, on loopback and in a private home."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
from cryptography.fernet import Fernet

from tests.harness.waiting import wait_until

COMMANDS = {
    "api-server": ["api-server"],
    # The log servers listen on every interface. The API server reads the same files from disk instead.
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
}

# Only what makes Airflow quick and light. Heartbeats, retries and kill timeouts keep their defaults,
# because the provider's guarantees are stated for those.
SETTINGS = {
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__PARALLELISM": "8",
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
    "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer",
    "CORE__HOSTNAME_CALLABLE": "loopback_host.name",
    "API__HOST": "127.0.0.1",
    "API__MAXIMUM_PAGE_LIMIT": "10000",
    "API__FALLBACK_PAGE_LIMIT": "10000",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
    "SCHEDULER__USE_JOB_SCHEDULE": "False",
    "DAG_PROCESSOR__REFRESH_INTERVAL": "0",
    "DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "0",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "86400",
    "DAG_PROCESSOR__PRINT_STATS_INTERVAL": "0",
    "LOGGING__COLORED_CONSOLE_LOG": "False",
}


def _bound_socket():
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


class Services:
    def __init__(self, home, venv, env, prefix=""):
        self.home = home
        self.bin = Path(venv).absolute() / "bin" if venv else Path(sys.executable).parent
        self.password = secrets.token_hex(16)
        self._guardians = []
        self._processes = {}
        with _bound_socket() as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}{prefix}"
        # The API server still asks for served logs. A port that is held but not listening refuses at once.
        self._dead_end = _bound_socket()
        settings = {
            **SETTINGS,
            "API__PORT": port,
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__FERNET_KEY": Fernet.generate_key().decode(),
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": home / "passwords.json",
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db?timeout=60",
            "LOGGING__WORKER_LOG_SERVER_PORT": self._dead_end.getsockname()[1],
            "LOGGING__TRIGGER_LOG_SERVER_PORT": self._dead_end.getsockname()[1],
        }
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW_", "KUBERNETES_SERVICE_"))},
            **{f"AIRFLOW__{key}": str(value) for key, value in settings.items()},
            "AIRFLOW_HOME": str(home),
            "KUBECONFIG": str(home / "no-such-kubeconfig"),
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', '')}",
            **(env or {}),
        }

    def prepare(self):
        for folder in ("dags", "config"):
            (self.home / folder).mkdir(parents=True, exist_ok=True)
        (self.home / "config/loopback_host.py").write_text('def name():\n    return "127.0.0.1"\n')
        (self.home / "passwords.json").touch(mode=0o600)
        (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys(("admin", "viewer"), self.password)))
        self.cli("db", "migrate")

    def cli(self, *args):
        done = subprocess.run([self.bin / "airflow", *args], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, f"airflow {' '.join(args)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done.stdout

    def start(self, name, env=None, options=()):
        """A name such as "triggerer#2" starts another of that service."""
        assert not self.is_running(name), f"The {name} is running already"
        guardian = subprocess.Popen(
            [
                *(sys.executable, "-P", Path(__file__).with_name("guardian.py"), self.home / f"{name}.log"),
                *(self.bin / "airflow", *COMMANDS[name.partition("#")[0]], *options),
            ],
            env={**self.env, **(env or {})},
            cwd=self.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._guardians.append(guardian)
        self._processes[name] = psutil.Process(int(guardian.stdout.readline()))

    def process(self, name):
        return self._processes[name]

    def is_running(self, name):
        return name in self._processes and self._processes[name].is_running()

    def stop(self, name, sig=signal.SIGTERM, timeout=90):
        """Signal a service and wait for its end. SIGKILL takes its children too, as losing its machine would."""
        process = self._processes.pop(name)
        with contextlib.suppress(psutil.NoSuchProcess):
            for target in [process, *(process.children(recursive=True) if sig == signal.SIGKILL else [])]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    target.send_signal(sig)
        wait_until(lambda: not process.is_running(), f"the {name} to stop", timeout)

    def assert_alive(self):
        for name, process in self._processes.items():
            assert process.is_running(), f"The {name} has died:\n{self.output(name)[-4000:]}"

    def output(self, name):
        return (self.home / f"{name}.log").read_text(errors="replace")

    def close(self):
        for guardian in self._guardians:
            guardian.stdin.close()
        for guardian in self._guardians:
            guardian.wait()
            guardian.stdout.close()
        self._dead_end.close()

"""The test cluster, as its administrator."""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
from functools import cache, cached_property
from pathlib import Path

from tests.harness.waiting import wait_until

SCRIPTS = Path(__file__).resolve().parents[1] / "cluster"
HOME = Path(os.environ.get("CLUSTER_HOME", "/var/tmp/trainjobs-cluster"))
TOOLS = Path(os.environ.get("CLUSTER_TOOLS", HOME / "tools")) / "bin"


class ClusterUnavailable(Exception):
    """This machine, or the named cluster, cannot do what was asked."""


def _run(*command, input=None, check=True):
    command = [str(part) for part in command]
    done = subprocess.run(command, input=input or "", capture_output=True, text=True)
    if check and done.returncode:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def _tool(name):
    if path := shutil.which(name, path=TOOLS) or shutil.which(name):
        return path
    raise ClusterUnavailable(f"{name} is not on PATH")


class Cluster:
    def __init__(self, kubeconfig, is_local):
        self.kubeconfig = Path(kubeconfig)
        self.is_local = is_local

    def kubectl(self, *args, input=None, check=True, kubeconfig=None):
        """Return kubectl's output; as administrator unless another kubeconfig is given."""
        cache = ["--cache-dir", HOME / "run/kube-cache"] if self.is_local else []
        login = ["--kubeconfig", kubeconfig or self.kubeconfig]
        return _run(_tool("kubectl"), *login, *cache, *args, input=input, check=check)

    def helm(self, *args, input=None):
        return _run(_tool("helm"), "--kubeconfig", self.kubeconfig, *args, input=input)

    def get(self, kind, namespace=None, *args):
        """List objects of one kind, or of several joined by commas, as dicts."""
        scope = ["--namespace", namespace] if namespace else []
        return json.loads(self.kubectl("get", kind, *scope, *args, "--output", "json"))["items"]

    def create(self, *manifests, namespace=None):
        scope = ["--namespace", namespace] if namespace else []
        body = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        self.kubectl("create", "--validate=false", *scope, "--filename", "-", input=body)

    @cached_property
    def endpoint(self):
        """The `cluster` entry of a kubeconfig: the address and the certificate authority."""
        view = self.kubectl("config", "view", "--minify", "--flatten", "--output", "json")
        return json.loads(view)["clusters"][0]["cluster"]

    def framework_env(self, name):
        """Install a large framework if need be, and return the folder to mount as a hostPath."""
        return self._script("framework-env", name).strip()

    def add_resource(self, name, per_node):
        """Give every node a fake extended resource. The cluster is shared, so pick a name of your own."""
        self._script("cluster", "resource", name, per_node)

    def unplug(self, node):
        """Cut a node (2 or "node-2") off the network. This hits everyone who shares the cluster."""
        self._script("cluster", "unplug", str(node).removeprefix("node-"), os.getpid())

    def plug(self, node):
        number = str(node).removeprefix("node-")
        self._script("cluster", "plug", number)
        self.kubectl("wait", "--for", "condition=Ready", f"node/node-{number}", "--timeout", "120s")

    def restart_kubelet(self, node):
        """Return once the node's new kubelet answers. Its containers run on meanwhile."""
        self._script("cluster", "restart-kubelet", str(node).removeprefix("node-"))

    def freeze_api(self):
        """Make every request hang. This hits everyone who shares the cluster."""
        self._script("cluster", "freeze-api", os.getpid())

    def thaw_api(self):
        self._script("cluster", "thaw-api")

    @contextlib.contextmanager
    def frozen_api(self):
        self.freeze_api()
        try:
            yield
        finally:
            self.thaw_api()

    @contextlib.contextmanager
    def frozen_controllers(self):
        self._script("cluster", "freeze-controllers", os.getpid())
        try:
            yield
        finally:
            self._script("cluster", "thaw-controllers")

    @contextlib.contextmanager
    def unplugged(self, node):
        self.unplug(node)
        try:
            yield
        finally:
            self.plug(node)

    def audit(self, user=None):
        """Return the API requests so far as audit events, oldest first; of one user if given."""
        self._require_local()
        events = []
        # Rotated files carry a date, and sort before the current one.
        for path in sorted((HOME / "run/log").glob("audit*.jsonl")):
            with path.open() as lines:
                needle = f'"username":"{user}"' if user else ""
                events += [json.loads(line) for line in lines if needle in line and line.endswith("\n")]
        return events

    def _script(self, name, *args):
        self._require_local()
        return _run(SCRIPTS / name, *args)

    def _require_local(self):
        if not self.is_local:
            raise ClusterUnavailable("this needs the project's own test cluster, not $TRAINJOBS_TEST_KUBECONFIG")


@cache
def why_unavailable():
    """Return why the tests cannot have a cluster, or nothing if they can."""
    if os.environ.get("TRAINJOBS_TEST_BACKEND") == "local":
        return "$TRAINJOBS_TEST_BACKEND is local."
    if os.environ.get("TRAINJOBS_TEST_KUBECONFIG"):
        return ""
    check = subprocess.run([SCRIPTS / "cluster", "check"], capture_output=True, text=True)
    return check.returncode and f"{check.stderr.strip()} Or name a cluster in $TRAINJOBS_TEST_KUBECONFIG."


@contextlib.contextmanager
def open_cluster(images=()):
    """Yield the named cluster, else the test cluster with `images` (by default all) loaded."""
    if (named := os.environ.get("TRAINJOBS_TEST_KUBECONFIG")) and not why_unavailable():
        yield Cluster(Path(named).resolve(), is_local=False)
        return
    if reason := why_unavailable():
        raise ClusterUnavailable(reason)
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "users").open("w") as users:
        # Every user holds this lock shared, so an exclusive one means that nobody else is left.
        fcntl.flock(users, fcntl.LOCK_SH)
        started = subprocess.run([SCRIPTS / "cluster", "running"]).returncode != 0
        try:
            _run(SCRIPTS / "cluster", "up")
            _run(SCRIPTS / "images", *images)
            cluster = Cluster(HOME / "run/kubeconfig", is_local=True)
            wait_until(lambda: cluster.kubectl("get", "--raw", "/readyz", check=False), "the API server")
            yield cluster
        finally:
            if started:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _run(SCRIPTS / "cluster", "down")

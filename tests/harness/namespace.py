"""A throwaway training namespace, and a login that holds only the rights that the chart gives."""

import json
import secrets
from pathlib import Path

from tests.harness.waiting import wait_until

CHART = Path(__file__).resolve().parents[2] / "chart"
ACCOUNT = "airflow-worker"
KINDS = "jobs,pods,services,configmaps,secrets,poddisruptionbudgets,networkpolicies,serviceaccounts,roles,rolebindings"
FURNITURE = {"ServiceAccount/default", f"ServiceAccount/{ACCOUNT}", "ConfigMap/kube-root-ca.crt"}


def write_kubeconfig(path, endpoint, user, namespace):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": endpoint}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
    return path


class Namespace:
    def __init__(self, cluster, folder, values=None, labels=None):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(4)}"
        self.conn_id = self.name.replace("-", "_")
        self.user = f"system:serviceaccount:{self.name}:{ACCOUNT}"
        cluster.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels or {}}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": self.name}},
        )
        values = {"airflow": {"namespace": self.name, "serviceAccounts": [ACCOUNT]}, **(values or {})}
        # The API server validates the objects anyway; fetching its schema would double the time.
        options = ["--namespace", self.name, "--disable-openapi-validation", "--values", "-"]
        cluster.helm("install", "trainjobs", CHART, *options, input=json.dumps(values))
        self.token = self.kubectl("create", "token", ACCOUNT, "--duration", "6h").strip()
        self.kubeconfig = write_kubeconfig(
            Path(folder) / f"{self.name}.kubeconfig", cluster.endpoint, {"token": self.token}, self.name
        )

    @property
    def connection(self):
        """The fields of an Airflow connection to this namespace."""
        return {"conn_type": "kubernetes", "extra": {"kube_config_path": str(self.kubeconfig), "namespace": self.name}}

    def kubectl(self, *args, **options):
        """Run kubectl in this namespace, as administrator."""
        return self.cluster.kubectl("--namespace", self.name, *args, **options)

    def get(self, kind, *args):
        return self.cluster.get(kind, self.name, *args)

    def create(self, *manifests):
        self.cluster.create(*manifests, namespace=self.name)

    def pods(self):
        return self.get("pods")

    def touch(self, pod, path):
        """Create a file under the pod's $TRAINJOB_DIR."""
        self.kubectl("exec", pod["metadata"]["name"], "--", "touch", f"/trainjob/{path}")

    def delete_pod(self, pod):
        self.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")

    def evict(self, pod):
        """Use the Eviction API, as a drain does."""
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": self.name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.cluster.kubectl("create", "--raw", path, "--filename", "-", input=json.dumps(eviction))

    def audit(self):
        """Return the API requests made with this namespace's kubeconfig."""
        return self.cluster.audit(self.user)

    def revoke(self, resource, *verbs):
        """Take verbs on a resource, by default all, out of the chart's Role."""
        role = json.loads(self.kubectl("get", "role", "trainjobs", "--output", "json"))
        rules = []
        for rule in role["rules"]:
            for name in rule["resources"]:
                kept = [verb for verb in rule["verbs"] if name != resource or (verbs and verb not in verbs)]
                if kept:
                    rules.append({**rule, "resources": [name], "verbs": kept})
        self.kubectl("replace", "--filename", "-", input=json.dumps({**role, "rules": rules}))

    def leftovers(self):
        """Return "Kind/name" of everything here that is neither the chart's nor Kubernetes' own."""
        names = {
            f"{item['kind']}/{item['metadata']['name']}"
            for item in self.get(KINDS)
            if item["metadata"].get("labels", {}).get("app.kubernetes.io/managed-by") != "Helm"
            and item.get("type") != "helm.sh/release.v1"
        }
        return sorted(names - FURNITURE)

    def assert_empty(self, timeout=30):
        wait_until(lambda: not self.leftovers(), lambda: f"these to go: {self.leftovers()}", timeout, interval=0.5)

    def delete(self):
        self.cluster.kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")
        # Otherwise pods that ignore SIGTERM use the nodes for their whole grace period.
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false", check=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delete()

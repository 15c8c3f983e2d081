"""The same four-pod job for each side."""

from tests.harness.dags import BUSYBOX, shell

UNCACHED_DNS = "198.18.0.3"
# Node 0 ends when each of the others has reached it.
MEET = """
if [ $JOB_COMPLETION_INDEX = 0 ]; then
  for peer in $(seq $((NODES - 1))); do echo hello | nc -l -p $((29500 + peer)) >/dev/null & done; wait
else
  until echo hi | nc $MASTER_ADDR $((29500 + JOB_COMPLETION_INDEX)) 2>/dev/null; do sleep 0.05; done
fi
"""
KUBEFLOW_GATE = "[ $JOB_COMPLETION_INDEX = 0 ] || until nslookup $MASTER_ADDR >/dev/null; do sleep 2; done\n"


def dns(namespace, cached):
    config = {"nameservers": [UNCACHED_DNS], "searches": [f"{namespace.name}.svc.cluster.local"]}
    return {} if cached else {"dnsPolicy": "None", "dnsConfig": config}


def ours(namespace, script=MEET, *, cached=True, nodes=4, **options):
    patch = {"spec": dns(namespace, cached)}
    return shell(script, nodes, env={"NODES": nodes}, pod_patch=patch, kubernetes_conn_id=namespace.conn_id, **options)


def plain_job(namespace, name, script, *, cached=True):
    """An Indexed Job as a user of the incumbent writes it. Its Service is created now, off the clock."""
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"bench": name}}
    namespace.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service})
    master = f"{name}-0.{name}.{namespace.name}.svc.cluster.local"
    env = [{"name": "MASTER_ADDR", "value": master}, {"name": "NODES", "value": "4"}]
    container = {"name": "base", "image": BUSYBOX, "command": ["sh", "-c", script], "env": env}
    pod = {"restartPolicy": "Never", "subdomain": name, "containers": [container], **dns(namespace, cached)}
    template = {"metadata": {"labels": {"bench": name}}, "spec": pod}
    spec = {"completionMode": "Indexed", "completions": 4, "parallelism": 4, "backoffLimit": 0, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def incumbent(namespace, name, script, *, cached=True, **options):
    """Source text that defines `train`."""
    job = plain_job(namespace, name, script, cached=cached)
    arguments = {"name": name, "namespace": namespace.name, "kubernetes_conn_id": "admin", "parallelism": 4, **options}
    return f"""
from kubernetes.client import V1Job
from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator

class NamedJobOperator(KubernetesJobOperator):
    def build_job_request_obj(self, context=None):  # it would add a prefix, and the host names must be known
        job = super().build_job_request_obj(context)
        job.metadata.name = {name!r}
        job.spec.template.spec.dns_policy = {job["spec"]["template"]["spec"].get("dnsPolicy")!r}
        return job

train = NamedJobOperator(
    task_id="train", full_job_spec=V1Job.from_dict({job!r}), wait_until_job_complete=True, **{arguments!r}
)
"""

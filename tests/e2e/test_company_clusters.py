"""What the clusters of companies have that a bare one lacks: policies, autoscalers and other schedulers."""

import json
import secrets
import time

import pytest

from airflow_provider_trainjobs import TrainJobHook
from airflow_provider_trainjobs.model.identity import JOB_LABEL
from tests.harness.dags import UNTIL_GO, assert_green, pods_of, pods_of_job, shared_folder, shell, start, training_pods
from tests.harness.frameworks import result_of, submitted
from tests.harness.mpi import assert_ranks_on, mpi, run
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.slow


def create(namespace, version, kind, name, **fields):
    namespace.create({"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields})


def test_a_separate_launcher_fits_a_small_default_limit(namespace):
    create(
        namespace, "v1", "LimitRange", "small", spec={"limits": [{"type": "Container", "default": {"memory": "128Mi"}}]}
    )
    job = mpi(options={"separate_launcher": True}, command=["mpirun", "true"])
    assert run(namespace, job) is None


def test_mpi_as_root_on_a_read_only_root(namespace):
    trainer = {"name": "trainer", "securityContext": {"readOnlyRootFilesystem": True}}
    assert_ranks_on(run(namespace, mpi(pod_patch={"spec": {"containers": [trainer]}})), [0, 1])


def test_a_job_is_halted_where_its_parallelism_may_not_change(cluster, namespace):
    """Kubernetes 1.36 has this rule for Jobs that it schedules as a gang."""
    name, version = namespace.name, "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["jobs"]}
    constraints = {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
    validations = [{"expression": "object.spec.parallelism == oldObject.spec.parallelism"}]
    policy = {"matchConstraints": constraints, "validations": validations}
    create(namespace, version, "ValidatingAdmissionPolicy", name, spec=policy)
    binding = {"policyName": name, "validationActions": ["Deny"]}
    create(namespace, version, "ValidatingAdmissionPolicyBinding", name, spec=binding)
    script = (
        "sleep 3; [ $TRAINJOB_ATTEMPT$TRAINJOB_NODE_RANK != 11 ] || exit 3; [ $TRAINJOB_ATTEMPT != 1 ] || sleep 600"
    )
    try:
        assert result_of(namespace, **shell(script, restart_exit_codes=[3])) is None
    finally:
        cluster.kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", name)


def test_volcanos_eviction_leaves_time_for_the_checkpoint(airflow, namespace, tmp_path):
    saves = "trap 'sleep 6; touch /out/saved; exit' TERM; "
    script = f"[ $TRAINJOB_ATTEMPT = 1 ] || exec test -e /out/saved; {saves}{UNTIL_GO}"
    task = start(airflow, namespace, train=shell(script, nodes=1, grace_period=30, **shared_folder(tmp_path)))
    pod = training_pods(namespace, task, "train", nodes=1)[0]
    evicted = {"type": "Ready", "status": "False", "reason": "Evict", "message": "Pod is evicted, because of preempt"}
    patch = json.dumps({"status": {"conditions": [evicted]}})
    # Volcano does these in the other order, but too quickly for the kubelet to put its own condition back between them.
    namespace.delete_pod(pod)
    namespace.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "--patch", patch)
    assert_green(task, ["train"])
    assert not [line for line in task.log("train") if "does not answer" in line]


def test_ranks_may_reach_each_other_where_egress_is_denied_and_only_there(namespace):
    def egress_policies(job):
        found = namespace.get("networkpolicies", "--selector", f"{JOB_LABEL}={job['name']}")
        return [each["spec"] for each in found if "Egress" in each["spec"]["policyTypes"]]

    only_others = {"podSelector": {"matchLabels": {"team": "other"}}, "policyTypes": ["Egress"]}
    create(namespace, "networking.k8s.io/v1", "NetworkPolicy", "others", spec=only_others)
    with submitted(namespace, "open", **shell("sleep 600")) as (_, job):
        assert egress_policies(job) == []
    create(namespace, "networking.k8s.io/v1", "NetworkPolicy", "all", spec={"policyTypes": ["Egress"]})
    with submitted(namespace, "denied", **shell("sleep 600")) as (hook, job):
        hook.wait(job, until="ready")
        [policy] = egress_policies(job)
        [[peers]] = [rule["to"] for rule in policy["egress"]]
        for pod in pods_of_job(namespace, job).values():
            assert peers["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def test_jobs_of_one_pod_a_host_take_turns(airflow, namespace):
    labels = {"one-a-host": "true"}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    patch = {"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}}
    apart = {"labels": labels, "pod_patch": patch}
    with submitted(namespace, "squatter", **shell("sleep 600", nodes=1, **apart)) as (hook, squatter):
        hook.wait(squatter, until="ready")
        task = start(airflow, namespace, train=shell("true", placement_timeout=3, startup_timeout=15, **apart))
        task.wait_log("train", "holding no pods")
    assert_green(task, ["train"])


def report_scale_up(namespace, pod):
    about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
    create(namespace, "v1", "Event", f"scale-{secrets.token_hex(4)}", reason="TriggeredScaleUp", involvedObject=about)


def test_the_gate_waits_as_long_as_the_watcher_does(airflow, namespace):
    """The machines come one by one, each within startup_timeout of the last."""

    def pod_of(rank):
        return pods_of(namespace, task, "train").get(rank)

    def place(rank):
        namespace.kubectl("patch", "pod", pod_of(rank)["metadata"]["name"], "--type=json", "--patch", ungate)

    ungate = json.dumps([{"op": "remove", "path": "/spec/schedulingGates"}])
    gated = {"spec": {"schedulingGates": [{"name": "example.com/machine"}]}}
    task = start(airflow, namespace, train=shell("true", nodes=3, startup_timeout=15, pod_patch=gated))
    wait_until(lambda: pod_of(2), "the pods", 60, 0.3)
    for rank in range(3):
        place(rank)
        time.sleep(11 * (rank < 2))
    assert_green(task, ["train"])


def test_jobs_on_a_pool_that_autoscales_ask_for_machines_side_by_side(cluster, airflow, namespace):
    def pending():
        unplaced = (pod for pod in namespace.pods() if not pod["spec"].get("nodeName"))
        return [pod for pod in unplaced if "deletionTimestamp" not in pod["metadata"]]

    resource = f"example.com/device-{secrets.token_hex(3)}"
    cluster.add_resource(resource, 1)
    hook = TrainJobHook(namespace.conn_id)
    hook.wait(hook.submit("squatter", **shell("sleep 600", extra_resources={resource: 1})), until="ready")
    tasks = {f"job_{n}": shell("true", extra_resources={resource: 1}, deferrable=True) for n in range(3)}
    task = start(airflow, namespace, **tasks)
    wait_until(lambda: sum(job["spec"]["suspend"] for job in namespace.get("jobs")) == 2, "two jobs to wait", 60, 0.5)
    reported = set()

    def autoscaler_has_seen_all():
        for pod in pending():
            if pod["metadata"]["uid"] not in reported:
                reported.add(pod["metadata"]["uid"])
                report_scale_up(namespace, pod)
        return len(pending()) == 6

    wait_until(autoscaler_has_seen_all, "all jobs' pods to be pending", 40, 10)
    cluster.add_resource(resource, 4)
    assert_green(task, tasks)

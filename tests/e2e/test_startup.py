"""The gate, the pod's defaults, and jobs that cannot start."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_provider_trainjobs import TrainJobHook, TrainJobInvalidError, TrainJobStartupError
from tests.harness.dags import failure, pods_of_job, shell, start
from tests.harness.waiting import wait_until

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
# Node 0 ends when each of the others has called. They wait for its answer, as nc drops what it has yet to send.
MEET = """
    cd $TRAINJOB_DIR/scratch
    if [ $TRAINJOB_NODE_RANK = 0 ]; then
      for peer in $(seq 2 $TRAINJOB_NODES); do
        nc -l -p $((MASTER_PORT + peer - 1)) -e sh -c 'read -r word && echo $word >>heard && echo ok' &
      done; wait
      printf '{"heard": %s, "master": "%s", "uid": %s}' $(wc -l <heard) $MASTER_ADDR $(id -u) >$TRAINJOB_RESULT_FILE
    else
      until echo hi | nc $MASTER_ADDR $((MASTER_PORT + TRAINJOB_NODE_RANK)) | grep ok; do sleep 0.1; done
    fi
"""


@pytest.fixture
def hook(namespace):
    return TrainJobHook(namespace.conn_id)


@pytest.mark.namespace(labels=RESTRICTED)
@pytest.mark.parametrize("entrypoint", [False, True], ids=["command", "args alone"])
def test_nodes_meet_as_any_user_under_the_restricted_level(hook, namespace, entrypoint):
    job = shell(MEET, nodes=3, user_id=54321)
    if entrypoint:
        job |= {"image": "localhost/entrypoint:1", "command": None, "args": job["command"]}
    reference = hook.submit("meet", **job)
    result = hook.wait(reference)
    assert (result["heard"], result["uid"]) == (2, 54321)
    assert ("entrypoint ran" in hook.logs(reference)) == entrypoint
    # By address, unless DNS happened to answer first: either way no cached denial can be in the way.
    leader = pods_of_job(namespace, reference)[0]
    assert result["master"] in (
        leader["status"]["podIP"],
        f"{leader['spec']['hostname']}.{leader['spec']['subdomain']}",
    )
    assert hook.status(reference)["state"] == "succeeded"
    for _ in range(2):
        hook.delete(reference)
    namespace.assert_empty()
    assert hook.status(reference) is None


def unwatched(namespace, hook, **job):
    """Create a job's objects with nobody watching them: a suspended copy is made, then resumed by hand."""
    reference = hook.submit("unwatched", **job, kueue_queue="by-hand")
    namespace.kubectl("patch", "job", f"{reference['name']}-a1", "--patch", '{"spec": {"suspend": false}}')
    return reference


def job_ends(namespace, condition, timeout=90):
    return wait_until(
        lambda: [
            each for each in namespace.get("jobs")[0]["status"].get("conditions", []) if each["type"] == condition
        ],
        f"the Job to be {condition}",
        timeout,
    )


@pytest.mark.parametrize("image", ["localhost/busybox:1", "localhost/train:1"])
def test_nodes_meet_through_dns_when_nobody_watches(hook, namespace, image):
    uncached = {"nameservers": ["198.18.0.3"], "searches": [f"{namespace.name}.svc.cluster.local"]}
    patch = {"spec": {"dnsPolicy": "None", "dnsConfig": uncached}}
    job = shell("cat $TRAINJOB_HOSTFILE; sleep 3", image=image, procs_per_node=4, pod_patch=patch)
    reference = unwatched(namespace, hook, **job)
    job_ends(namespace, "Complete")
    pods = pods_of_job(namespace, reference)
    assert "trainjobs/peers" not in pods[0]["metadata"]["annotations"]
    assert hook.logs(reference, rank=1) == [f"{pods[rank]['status']['podIP']} slots=4" for rank in (0, 1)]


def test_the_gate_names_the_missing_node_when_nobody_watches(hook, namespace):
    blocked = {"name": "slow", "image": "localhost/busybox:1", "command": ["sleep", "600"]}
    roles = {
        "late": {
            "helper": False,
            "node_selector": {"no": "where"},
            "pod_patch": {"spec": {"initContainers": [blocked]}},
        }
    }
    # Submitting watches for a few seconds only, and the second role can never be placed.
    reference = hook.submit("lonely", **shell("true", nodes=1, roles=roles, startup_timeout=8))
    wait_until(lambda: any("gave up" in line for line in hook.logs(reference)), "the gate to give up", 90, 1)
    assert f"waiting for node 1 ({reference['name']}-a1-late-0." in hook.logs(reference)[-1]
    with pytest.raises(TrainJobStartupError, match="node affinity/selector"):
        hook.wait(reference)


def test_the_pod_suits_training(hook, namespace):
    script = """
        dd if=/dev/zero of=/dev/shm/big bs=1M count=200 || exit 3
        [ ! -e /var/run/secrets/kubernetes.io ] || exit 4
        echo $PET_NPROC_PER_NODE >$TRAINJOB_RESULT_FILE
    """
    namespace.cluster.add_resource("example.com/startup-gpu", 8)
    sidecar = {
        "name": "mesh",
        "image": "localhost/busybox:1",
        "command": ["sh", "-c", "trap exit TERM; sleep 999 & wait"],
    }
    devices = {"gpus_per_node": 3, "gpu_resource": "example.com/startup-gpu"}
    job = shell(script, nodes=1, open_ports=[6006], pod_patch={"spec": {"containers": [sidecar]}}, **devices)
    reference = hook.submit("defaults", **job)
    assert hook.wait(reference) == 3
    job_ends(namespace, "Complete")  # although the sidecar would run on
    [owner] = namespace.get("jobs")
    owned = namespace.get("services,configmaps,poddisruptionbudgets,networkpolicies", "--selector", "trainjobs/job")
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in owned] == [owner["metadata"]["uid"]] * 4
    assert owned[3]["spec"]["ingress"][1] == {"ports": [{"port": 6006, "protocol": "TCP"}]}


@pytest.mark.namespace(values={"podGroups": True})
def test_what_the_cluster_refuses_leaves_nothing(hook, namespace):
    with pytest.raises(TrainJobInvalidError, match=r"unknown field .*nodeSelectr"):
        hook.submit("typo", **shell("true", pod_patch={"spec": {"nodeSelectr": {}}}))
    with pytest.raises(TrainJobInvalidError, match="it has no PodGroup"):
        hook.submit("no-volcano", **shell("true", volcano_queue="default"))
    namespace.assert_empty()


def test_a_job_that_cannot_start_says_why(airflow, namespace, make_namespace):
    strict = make_namespace(labels=RESTRICTED)
    causes = {
        "image": (shell("true", image="localhost/no-such-image:1"), "the image cannot be pulled"),
        "secret": (shell("true", secret_env={"KEY": {"secret": "absent", "key": "k"}}), 'secret "absent" not found'),
        "mount": (shell("true", volumes={"/keys": {"secret": {"secretName": "lacking"}}}), '"lacking" not found'),
        "claim": (shell("true", volumes={"/data": "nothing"}), 'persistentvolumeclaim "nothing" not found'),
        "admission": (shell("true", kubernetes_conn_id=strict.conn_id), "violates PodSecurity"),
        "selector": (shell("true", node_selector={"no": "where"}, startup_timeout=5), "did not start within"),
        "size": (shell("true", cpu_per_node=500, startup_timeout=5), "Insufficient cpu"),
    }
    tasks = {name: {**job, "deferrable": position % 2 == 0} for position, (name, (job, _)) in enumerate(causes.items())}
    run = start(airflow, namespace, **tasks)
    for name, (_, cause) in causes.items():
        end = failure(run, name)
        assert cause in end.rpartition("TrainJobStartupError")[2], end
    namespace.assert_empty()
    strict.assert_empty()


@pytest.mark.slow
def test_with_args_alone_the_leaders_address_works_at_once(hook):
    """Many jobs, because the kubelet only now and then starts a container from an older copy of its pod."""
    words = ["sh", "-c", "echo leader $MASTER_ADDR"]
    job = {**shell("", nodes=3, log_ranks="all"), "image": "localhost/entrypoint:1", "command": None, "args": words}

    def nodes_that_found_it(name):
        hook.wait(reference := hook.submit(name, **job))
        return sum(hook.logs(reference, rank=rank)[-1].startswith("leader 10.") for rank in range(3))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(nodes_that_found_it, (f"job-{number}" for number in range(48)))) == [3] * 48

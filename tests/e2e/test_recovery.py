"""Real training through real disruptions: preemption, a lost node, and an elastic group."""

import secrets

import pytest

from airflow_provider_trainjobs import TrainJobHook
from tests.harness.dags import MODES, UNTIL_TOLD, finish, pods_of, python, shell, start, training_pods
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.slow
SPREAD = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}


def test_a_preempted_group_waits_for_room_and_restarts(airflow, namespace):
    resource = f"example.com/device-{secrets.token_hex(3)}"
    namespace.cluster.add_resource(resource, 1)
    devices = {"gpu_resource": resource, "gpus_per_node": 1}
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    namespace.create({**priority, "metadata": {"name": namespace.name}})
    job = shell(f"[ $TRAINJOB_ATTEMPT = 2 ] && exit; {UNTIL_TOLD}", deferrable=True, **devices)
    run = start(airflow, namespace, train=job)
    training_pods(namespace, run, "train")
    hook = TrainJobHook(namespace.conn_id)
    urgent = hook.submit("urgent", **shell("sleep 5", nodes=1, priority_class_name=namespace.name, **devices))
    hook.wait(urgent)
    hook.delete(urgent)
    assert run.wait().task("train")["try_number"] == 1
    assert any("PreemptionByScheduler" in line for line in run.log("train"))
    namespace.kubectl("delete", "priorityclass", namespace.name)
    namespace.assert_empty()


def test_a_lost_node_restarts_the_group_elsewhere(airflow, namespace):
    def spread(mode):
        selector = {"labelSelector": {"matchLabels": {"mode": mode}}}
        rule = {"weight": 100, "podAffinityTerm": {**selector, "topologyKey": "kubernetes.io/hostname"}}
        apart = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [rule]}}
        return {"labels": {"mode": mode}, "pod_patch": {"spec": {"affinity": apart}}, "deferrable": mode == "deferred"}

    script = f"[ $TRAINJOB_ATTEMPT = 2 ] && exit; {UNTIL_TOLD}"
    run = start(airflow, namespace, **{mode: shell(script, **spread(mode)) for mode in MODES})
    for mode in MODES:
        assert {pod["spec"]["nodeName"] for pod in training_pods(namespace, run, mode).values()} == {"node-1", "node-2"}
    namespace.cluster.unplug(2)
    try:
        run.wait(timeout=200)
    finally:
        namespace.cluster.plug(2)
    for mode in MODES:
        log = "\n".join(run.log(mode))
        assert "was lost. This is restart 1 of 3" in log
        assert "has not gone, because node node-2 does not answer" in log
        assert run.task(mode)["try_number"] == 1
    namespace.assert_empty(timeout=120)


ELASTIC = """
    import json, os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    print("size", dist.get_world_size(), "attempt", os.environ["TRAINJOB_ATTEMPT"])
    done = torch.zeros(1)
    while not done.item():
        done += os.path.exists("/trainjob/scratch/go")
        dist.all_reduce(done)
        time.sleep(0.3)
    if dist.get_rank() == 0:
        with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
            json.dump([dist.get_world_size(), os.environ["TRAINJOB_ATTEMPT"]], file)
    dist.destroy_process_group()
"""


def test_an_elastic_group_goes_on_with_fewer_and_restarts_without_its_host(airflow, make_namespace):
    namespace = make_namespace({"quota": {"pods": 3}})

    def set_quota(pods):
        namespace.kubectl("patch", "resourcequota", "trainjobs", "--patch", f'{{"spec":{{"hard":{{"pods":{pods}}}}}}}')

    def lose(rank):
        namespace.kubectl("delete", "pod", pods_of(namespace, run, "train")[rank]["metadata"]["name"], "--wait=false")

    run = start(airflow, namespace, train=python(ELASTIC, nodes=(2, 3), launcher="torchrun", deferrable=True))
    run.wait_log("train", "size 3 attempt 1", timeout=240)
    assert len({pod["spec"]["nodeName"] for pod in pods_of(namespace, run, "train").values()}) == 2
    set_quota(2)  # so that no replacement comes
    before = sum("size 2 attempt 1" in line for line in run.log("train"))
    lose(2)
    wait_until(lambda: sum("size 2 attempt 1" in line for line in run.log("train")) > before, run.report, 240, 2)
    lose(0)
    run.wait_log("train", "size 2 attempt 2", timeout=240)
    finish(namespace, {0: pods_of(namespace, run, "train")[0]})
    assert run.wait().xcom("train") == [2, "2"]
    namespace.assert_empty()

"""Devices, schedulers and policies that the test cluster lacks, by the texts and objects that they give."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.judge import queueing
from airflow_provider_trainjobs.judge.start_errors import ends_a_pull
from airflow_provider_trainjobs.judge.verdict import judge
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import EventView, Line, Surroundings
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job
from tests.harness.snapshots import ARGUMENTS, OWNER, job, job_manifest, pod, snapshot, view_of

GPU_TAINT = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
OWN_TAINT = {"key": "team", "operator": "Exists"}
CLAIM = {"spec": {"containers": [{"name": "trainer", "resources": {"claims": [{"name": "gpus"}]}}]}}
NOT_HELPFUL = " preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
NO_VICTIMS = " preemption: 0/2 nodes are available: 2 No preemption victims found for incoming pod."
NEVER = " preemption: not eligible due to preemptionPolicy=Never."


def rendered(egress_selectors=(), **arguments):
    spec, plan = plan_job(ARGUMENTS | arguments, Site())
    return render(Submission(spec, plan, OWNER, egress_selectors=egress_selectors), "job", "ns", 0)


def pod_specs(**arguments):
    return [each["spec"]["template"]["spec"] for each in rendered(**arguments) if each["kind"] == "Job"]


@pytest.mark.parametrize(
    ("resources", "processes"),
    [
        ({"nvidia.com/a40": 4}, 4),
        ({"nvidia.com/mig-1g.10gb": 3}, 3),
        ({"habana.ai/gaudi": 8, "rdma/hca": 1}, 8),
        ({"amd.com/gpu": 2}, 2),
        ({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}, 1),
        ({"nvidia.com/gpumem": 3000, "nvidia.com/mlnxnics": 8, "nvidia.com/hostdev": 8}, 1),
        ({"google.com/tpu": 4}, 1),
        ({"koordinator.sh/gpu": 100}, 1),
    ],
)
def test_there_is_one_process_for_each_device(resources, processes):
    assert job(extra_resources=resources).record.roles[0].slots == processes


@pytest.mark.parametrize("framework", ["torch", "mpi", "deepspeed", "paddle"])
def test_devices_of_a_claim_cannot_be_counted(framework):
    with pytest.raises(Problem) as caught:
        job(framework=framework, pod_patch=CLAIM)
    assert "procs_per_node: is required" in caught.value.diagnosis.details[0]
    assert job(framework=framework, pod_patch=CLAIM, procs_per_node=8).record.roles[0].slots == 8


@pytest.mark.parametrize("arguments", [{"framework": "jax"}, {"framework": "plain"}, {"gpus_per_node": 1}])
def test_a_claim_needs_no_count_where_none_is_used_or_it_is_known(arguments):
    assert job(pod_patch=CLAIM, **arguments).record.roles[0].slots == 1


@pytest.mark.parametrize(
    ("selector", "helpers_selector", "helpers_taints"),
    [
        ({}, None, ["team"]),
        (
            {"cloud.google.com/gke-accelerator": "l4", "cloud.google.com/gke-spot": "true"},
            {"cloud.google.com/gke-spot": "true"},
            ["team"],
        ),
        ({"pool": "gpus"}, {"pool": "gpus"}, ["nvidia.com/gpu", "team"]),
    ],
    ids=["anywhere", "Autopilot", "held to a pool"],
)
@pytest.mark.parametrize("through_patch", [False, True])
def test_a_helper_tolerates_gpu_machines_only_if_held_to_them(
    selector, helpers_selector, helpers_taints, through_patch
):
    placement = {"node_selector": selector, "tolerations": [GPU_TAINT, OWN_TAINT]}
    if through_patch:
        placement = {"pod_patch": {"spec": {"nodeSelector": selector, "tolerations": [GPU_TAINT, OWN_TAINT]}}}
    worker, helper = pod_specs(gpus_per_node=1, roles={"board": {"nodes": 1}}, **placement)
    assert GPU_TAINT in worker["tolerations"]
    assert (helper.get("nodeSelector") or None) == helpers_selector
    assert [each["key"] for each in helper["tolerations"] if "node." not in each["key"]] == helpers_taints


@pytest.mark.parametrize("own", [{"gpus_per_node": 2}, {"tolerations": [GPU_TAINT]}])
def test_a_helper_with_a_gpu_or_its_own_toleration_keeps_it(own):
    assert GPU_TAINT in pod_specs(gpus_per_node=1, tolerations=[GPU_TAINT], roles={"board": own})[1]["tolerations"]


@pytest.mark.parametrize(
    ("selector", "first_ranks"),
    [
        ({}, ["0", "2"]),
        ({"matchLabels": {"team": "a"}}, ["0", "2"]),
        ({"matchLabels": {"team": "b"}}, None),
        ({"matchLabels": {"shows": "curves"}}, ["2"]),
        ({"matchExpressions": [{"key": "shows", "operator": "DoesNotExist"}]}, ["0"]),
        ({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["a"]}]}, None),
        ({"matchExpressions": [{"key": "batch.kubernetes.io/job-name", "operator": "DoesNotExist"}]}, None),
        ({"matchExpressions": [{"key": "job-name", "operator": "NotIn", "values": ["a"]}]}, None),
        ({"matchExpressions": [{"key": "job-name", "operator": "Exists"}]}, ["0", "2"]),
    ],
)
def test_only_pods_whose_egress_is_limited_already_get_a_rule_for_it(selector, first_ranks):
    board = {"pod_patch": {"metadata": {"labels": {"shows": "curves"}}}}
    objects = rendered((selector,), labels={"team": "a"}, roles={"board": board})
    found = [each["spec"] for each in objects if "egress" in each.get("spec", {})]
    assert [each["podSelector"]["matchExpressions"][0]["values"] for each in found] == [first_ranks] * bool(first_ranks)


def waiting(reason, *placed):
    unplaced = (pod(rank, scheduled_at=None, unschedulable=f"0/2 nodes are available: {reason}") for rank in (0, 1))
    return snapshot(job(), *placed, *list(unplaced)[len(placed) :])


@pytest.mark.parametrize(
    "reason",
    [
        "2 node(s) didn't match pod anti-affinity rules." + NO_VICTIMS,
        "2 node(s) didn't satisfy existing pods anti-affinity rules." + NO_VICTIMS,
        "2 cannot allocate all claims. still not schedulable," + NOT_HELPFUL,
        "2 node(s) exceed max volume count." + NO_VICTIMS,
    ],
)
def test_these_are_waits_for_room(reason):
    verdict = judge(waiting(reason, pod(0)), 10**6)
    assert (verdict.state, verdict.crowded) == (State.QUEUED, True)


@pytest.mark.parametrize("preemption", [NO_VICTIMS, NEVER, ""])
def test_a_pod_that_may_be_too_large_says_so_until_its_like_has_been_placed(preemption):
    reason = "2 Insufficient cpu." + preemption
    assert "or no machine is large enough" in judge(waiting(reason), 100).detail
    assert "large enough" not in judge(waiting(reason, pod(0)), 100).detail


@pytest.mark.parametrize(("reason", "unreachable"), [("", True), ("NodeNotReady", True), ("Evict", False)])
def test_who_marked_a_deleted_pod_unready(reason, unreachable):
    stored = json.loads((Path(__file__).parents[1] / "golden/format-1/pod.json").read_text())
    stored["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    ready = {"type": "Ready", "status": "False", "reason": reason, "message": "Pod is evicted"}
    stored["status"]["conditions"] = [{"type": "ContainersReady", "status": "True"}, ready]
    view = views.pod_view(msgspec.convert(stored, views.Resource))
    assert (view.unreachable, bool(view.disruption)) == (unreachable, not unreachable)


def behind_an_older_job(seen, scaled_up_at, *events):
    older = replace(job(name="older"), waiting=True, record=replace(job().record, submitted_at=-5))
    line = Line([older], {"older": scaled_up_at} if scaled_up_at else {})
    return seen.latest_attempt(), Surroundings(line, events=events)


@pytest.mark.parametrize(
    ("scaled_up_at", "tried_at", "tries"), [(None, 0, False), (10, 0, True), (10, 12, False), (-900, -1000, False)]
)
def test_a_held_job_tries_once_after_each_scale_up_for_its_like(scaled_up_at, tried_at, tries):
    held = snapshot(job(), suspended=True, held_until=2)
    assert queueing.next_move(*behind_an_older_job(held, scaled_up_at), 20, 15, tried_at).release == tries


@pytest.mark.parametrize(
    ("scaled_up_at", "reasons", "lets_go_at"),
    [
        (None, [], 2),
        (1, [], 31),
        (1, ["TriggeredScaleUp"], 901),
        (1, ["TriggeredScaleUp", "NotTriggerScaleUp"], 2),
    ],
    ids=["a fixed pool", "the autoscaler has yet to look", "it adds a machine", "the pool is at its largest"],
)
def test_how_long_a_job_behind_another_keeps_its_pods(scaled_up_at, reasons, lets_go_at):
    events = [EventView(reason, "uid-1", reason, "", at, at) for at, reason in enumerate(reasons, 1)]
    situation = behind_an_older_job(waiting("2 Insufficient cpu.", pod(0)), scaled_up_at, *events)
    assert next(now for now in range(2, 1000) if queueing.next_move(*situation, now, 0, 1).hold_until) == lets_go_at


def test_a_job_that_multikueue_takes_is_refused():
    manifest = job_manifest(kueue_queue="everywhere")
    manifest["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"
    assert "MultiKueue" in judge(snapshot(view_of(manifest)), 2).diagnosis.summary


def test_the_gate_is_kept_open_only_while_the_watchers_own_clock_runs():
    at_the_gate = pod(0, at_gate_since=2, running_since=2)
    assert judge(snapshot(job(), at_the_gate, pod(1)), 100).awaits_nodes
    assert not judge(snapshot(job(), at_the_gate, pod(1, at_gate_since=2, running_since=2)), 100).awaits_nodes
    assert not judge(snapshot(job(volcano_queue="q"), at_the_gate, pod(1, scheduled_at=None)), 100).awaits_nodes


def test_a_helper_takes_none_of_the_trainers_claims():
    claims = [{"name": name, "resourceClaimTemplateName": name} for name in ("gpus", "other")]
    patch = {"spec": {**CLAIM["spec"], "resourceClaims": claims}}
    worker, helper = pod_specs(pod_patch=patch, procs_per_node=8, roles={"board": {"nodes": 1}})
    assert (worker["resourceClaims"], helper["resourceClaims"]) == (claims, claims[1:])


@pytest.mark.parametrize(
    "arguments",
    [
        {"roles": {"board": {"node_selector": {"pool": "gpus"}}}},
        {"roles": {"board": {"pod_patch": {"spec": {"nodeSelector": {"pool": "gpus"}}}}}},
        {"roles": {"board": {"nodes": 1}}, "node_selector": {"cloud.google.com/compute-class": "h100"}},
    ],
)
def test_any_selector_that_may_hold_a_helper_to_gpu_machines_keeps_its_toleration(arguments):
    assert GPU_TAINT in pod_specs(gpus_per_node=1, tolerations=[GPU_TAINT], **arguments)[1]["tolerations"]


def test_a_machine_that_has_come_for_a_placed_pod_is_no_reason_to_hold_on():
    event = EventView("e", "uid-0", "Nominated", "", 1, 1)
    situation = behind_an_older_job(waiting("2 Insufficient cpu.", pod(0)), 1, event)
    assert queueing.next_move(*situation, 31, 0, 1).hold_until


@pytest.mark.parametrize(
    ("other", "is_permanent"), [("dial tcp 10.0.0.1:443: connect: connection refused", False), ("403 Forbidden", True)]
)
def test_a_pull_ends_only_if_it_does_with_every_credential(other, is_permanent):
    parts = (f'failed to pull and unpack image "a/b": {cause}' for cause in (other, "401 Unauthorized"))
    assert ends_a_pull(f"[{', '.join(parts)}]") == is_permanent

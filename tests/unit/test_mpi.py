"""The pods of an MPI job, sizing by a total, and what is refused."""

import subprocess
import sys

import pytest

from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job


def planned(options=None, site=None, **arguments):
    job = {"framework": {"name": "mpi", **(options or {})}, "image": "train", "command": ["mpirun", "x"], **arguments}
    return plan_job(job, site or Site())


def rendered(kind, options=None, **arguments):
    objects = render(Submission(*planned(options, **arguments), Owner("i", "d", "r", "t")), "job", "ns", 0)
    return [each for each in objects if each["kind"] == kind]


def pods(options=None, **arguments):
    return [job["spec"]["template"]["spec"] for job in rendered("Job", options, **arguments)]


def layout(options=None, **arguments):
    return [(role.name, role.count, role.slots) for role in planned(options, **arguments)[1].roles]


def test_node_0_launches_and_works_in_one_job_that_it_alone_decides():
    [job] = rendered("Job", nodes=3, gpus_per_node=8)
    assert job["spec"]["completions"] == 3
    assert job["spec"]["successPolicy"] == {"rules": [{"succeededIndexes": "0"}]}
    assert layout(nodes=3, gpus_per_node=8) == [("launcher", 1, 8), ("worker", 2, 8)]


@pytest.mark.parametrize("transport", ["ssh", "exec"])
def test_one_node_needs_no_key_and_no_rights(transport):
    assert layout({"transport": transport}, nodes=1) == [("launcher", 1, 1)]
    assert not rendered("Secret", {"transport": transport}) + rendered("Role", {"transport": transport})


@pytest.mark.parametrize(
    ("arguments", "requests", "limits"),
    [
        ({}, {}, {}),
        ({"roles": {"worker": {"nodes": 2, "memory_per_node": "64Gi"}}}, {"memory": "2Gi"}, {"memory": "2Gi"}),
        ({"cpu_per_node": 64, "memory_per_node": "512Gi"}, *[{"cpu": "1", "memory": "2Gi"}] * 2),
        ({"cpu_per_node": "500m", "memory_per_node": "1Gi"}, *[{"cpu": "500m", "memory": "1Gi"}] * 2),
        ({"roles": {"launcher": {"cpu_per_node": 4, "memory_per_node": "8Gi"}}}, *[{"cpu": "4", "memory": "8Gi"}] * 2),
        (
            {"pod_patch": {"spec": {"containers": [{"name": "trainer", "resources": {"limits": {"a.io/x": 1}}}]}}},
            {},
            {},
        ),
    ],
)
def test_a_separate_launcher_is_small_and_has_no_devices(arguments, requests, limits):
    launcher, worker = pods({"separate_launcher": True}, gpus_per_node=8, extra_resources={"rdma/ib": 1}, **arguments)
    resources = launcher["containers"][0]["resources"]
    assert (resources["requests"], resources["limits"]) == (requests, limits)
    assert worker["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "8"


def test_a_launcher_role_is_separate_and_runs_ranks_only_if_given_slots():
    assert layout(nodes=2, roles={"launcher": {"image": "small"}}) == [("launcher", 1, 0), ("worker", 2, 1)]
    assert layout(nodes=2, roles={"launcher": {"procs_per_node": 2}}) == [("launcher", 1, 2), ("worker", 2, 1)]


@pytest.mark.parametrize(("nodes", "separate", "members"), [(2, True, 3), (2, False, 2), (1, False, 1)])
def test_a_gang_counts_exactly_the_pods_that_are_created_at_once(nodes, separate, members):
    job = {"options": {"separate_launcher": separate}, "nodes": nodes, "volcano_queue": "default"}
    assert [group["spec"]["minMember"] for group in rendered("PodGroup", **job)] == [members]
    assert sum(each["spec"]["parallelism"] for each in rendered("Job", **job)) == members


def test_each_job_has_its_own_key_and_only_the_secret_holds_it():
    assert rendered("Secret", nodes=2)[0]["data"] != rendered("Secret", nodes=2)[0]["data"]
    assert "PRIVATE KEY" not in str(rendered("ConfigMap", nodes=2) + rendered("Job", nodes=2))


@pytest.mark.parametrize(
    ("arguments", "replaced"),
    [({}, False), ({"user_id": 7}, True), ({"pod_patch": {"spec": {"securityContext": {"runAsUser": 7}}}}, True)],
)
def test_only_a_user_other_than_root_gets_a_generated_passwd(arguments, replaced):
    [pod] = pods(nodes=2, **arguments)
    assert ("/etc/passwd" in [mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]]) == replaced
    assert ("initContainers" in pod) == replaced


def test_host_networking_claims_the_port_in_every_pod():
    for pod in pods({"port": 4022, "separate_launcher": True}, nodes=2, host_network=True):
        assert pod["containers"][0]["ports"] == [{"containerPort": 4022}]
        assert pod["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_locally_one_node_has_all_the_slots():
    assert layout({"separate_launcher": True}, site=Site(local=True), nodes=3, procs_per_node=2) == [("launcher", 1, 6)]


@pytest.mark.parametrize(
    ("arguments", "nodes", "each", "slots"),
    [
        ({"total_gpus": 16, "gpus_per_node": 8}, 2, {"nvidia.com/gpu": "8"}, 8),
        ({"total_gpus": 8, "gpus_per_node": 8}, 1, {"nvidia.com/gpu": "8"}, 8),
        ({"total_gpus": 4, "gpus_per_node": 8}, 1, {"nvidia.com/gpu": "4"}, 4),
        ({"total_gpus": 4, "gpus_per_node": 2, "procs_per_node": 1}, 2, {"nvidia.com/gpu": "2"}, 1),
        ({"total_resources": {"cpu": 12}, "cpu_per_node": 4}, 3, {"cpu": "4"}, 1),
        ({"total_resources": {"cpu": "1"}, "cpu_per_node": "250m"}, 4, {"cpu": "250m"}, 1),
        ({"total_resources": {"a.io/x": 6}, "extra_resources": {"a.io/x": 3}}, 2, {"a.io/x": "3"}, 1),
    ],
)
def test_a_total_is_divided_over_nodes(arguments, nodes, each, slots):
    _, plan = planned(**arguments)
    assert plan.nodes == nodes
    assert {(str(role.shape.resources), role.slots) for role in plan.roles} == {(str(each), slots)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"total_gpus": 12, "gpus_per_node": 8}, "total_gpus: .*the nearest totals that do are 8 and 16"),
        ({"total_gpus": 12}, "total_gpus: .*how much nvidia.com/gpu one node has"),
        ({"total_gpus": 8, "gpus_per_node": 8, "nodes": 1}, "total_gpus: give one of"),
        ({"total_gpus": 10**9, "gpus_per_node": 1}, "total_gpus: needs more than the limit"),
        ({"command": None, "args": ["mpirun"], "nodes": 2}, "command: is required.*`args` alone"),
        ({"nodes": (1, 2)}, "nodes: Mpi needs a fixed count"),
        ({"roles": {"launcher": {"nodes": 2}}}, "roles.launcher.nodes: "),
        ({"roles": {"launcher": {}, "worker": {"command": ["sshd"]}}}, "roles.worker.command: would never run"),
        ({"roles": {"worker": {"helper": True}}}, "roles.worker.helper: "),
        ({"options": {"implementation": "lam"}}, "framework.implementation: "),
        ({"options": {"kubectl_image": "kubectl"}}, "framework.kubectl_image: "),
        ({"options": {"transport": "exec", "key_secret": "key"}}, "framework.key_secret: "),
        ({"options": {"extra_hostfile_dirs": ["/etc/mpi/"]}, "volumes": {"/etc/mpi": "claim"}}, "mounted at /etc/mpi"),
    ],
)
def test_refusals_name_the_field(arguments, message):
    with pytest.raises(Problem, match=message):
        planned(**arguments)


def test_naming_the_framework_in_a_dag_does_not_import_cryptography():
    code = "import sys; from airflow_provider_trainjobs import Horovod; Horovod(); print('cryptography' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"

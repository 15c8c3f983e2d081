"""Ray's plan, and the blame for its failures. What it does in pods is in tests/e2e/test_ray.py."""

import shlex

import pytest

from airflow_provider_trainjobs import Ray
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from tests.harness.plans import ARGS_ALONE, planned, rendered, roles_of
from tests.harness.snapshots import job, reported, snapshot, told_to_stop, training


def arguments_of(role):
    return shlex.split(role.settings["tj_ray_arguments"])


def patched(**resources):
    return {"pod_patch": {"spec": {"containers": [{"name": "trainer", "resources": resources}]}}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (ARGS_ALONE, "put the image's entrypoint in `command`"),
        ({"nodes": (1, 2)}, "Ray needs a fixed count"),
        ({"procs_per_node": 2}, "procs_per_node: Ray starts the processes itself"),
        ({"roles": {"head": {"nodes": 2}}}, "there is one head"),
        ({"roles": {"head": {}, "worker": {"command": ["other"]}}}, "roles.worker.command: would never run"),
        ({"roles": {"worker": {"helper": True}}}, "Ray needs a role to run its tasks"),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, message):
    with pytest.raises(Problem) as caught:
        planned("ray", **arguments)
    assert message in " ".join(caught.value.diagnosis.details)


def test_the_head_alone_decides_in_one_job():
    [spec] = [each["spec"] for each in rendered("ray", nodes=3) if each["kind"] == "Job"]
    assert (spec["completions"], spec["successPolicy"]) == (3, {"rules": [{"succeededIndexes": "0"}]})


def test_each_job_has_its_own_token_and_only_in_its_secret():
    first, second = (planned("ray")[1].secret_files["ray-token"] for _ in range(2))
    assert first != second
    assert len(first) == 64
    assert [each["kind"] for each in rendered("ray") if "file-ray-token" in each.get("data", ())] == ["Secret"]


def test_a_role_joins_unless_it_has_a_command_of_its_own():
    roles = roles_of("ray", roles={"head": {}, "loader": {"nodes": 3}, "monitor": {"command": ["watch"]}})
    assert {name: role.serves for name, role in roles.items()} == {
        "head": False,
        "worker": True,
        "loader": True,
        "monitor": False,
    }
    assert (roles["head"].env["TRAINJOB_RAY_NODES"], roles["monitor"].env) == ("6", {})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["--num-gpus=0"]),
        ({"cpu_per_node": "500m", "gpus_per_node": 8}, ["--num-cpus=1", "--num-gpus=8"]),
        ({"memory_per_node": "1Gi"}, ["--memory-bytes=1073741824", "--num-gpus=0"]),
        (patched(requests={"cpu": 4, "memory": "1G"}), ["--memory-bytes=1000000000", "--num-cpus=4", "--num-gpus=0"]),
        (patched(requests={"cpu": 4}, limits={"cpu": 6, "nvidia.com/gpu": 2}), ["--num-cpus=6", "--num-gpus=2"]),
        # Ray finds these by itself.
        ({"gpus_per_node": 4, "gpu_resource": "google.com/tpu"}, []),
        (patched(claims=[{"name": "gpus"}]), []),
    ],
)
def test_a_node_offers_what_its_pod_has(arguments, expected):
    for role in roles_of("ray", **arguments).values():
        assert [word for word in arguments_of(role) if word.startswith(("--num", "--memory"))] == expected


def test_the_users_options_come_last_and_stay_text():
    roles = roles_of(Ray(start_options=['--resources={"it\'s": 1}'], head_options=["$(x) `y`"]))
    assert arguments_of(roles["head"])[-2:] == ['--resources={"it\'s": 1}', "$(x) `y`"]
    assert arguments_of(roles["worker"])[-1] == '--resources={"it\'s": 1}'


@pytest.mark.parametrize(
    ("framework", "program", "python"),
    [
        ("ray", "/opt/env/bin/python3.12", "/opt/env/bin/python3.12"),
        ("ray", "bash", "python3"),
        (Ray(python=["uv", "run", "python"]), "python", "uv run python"),
    ],
)
def test_ray_starts_in_the_commands_own_python(framework, program, python):
    assert {role.settings["tj_ray_python"] for role in roles_of(framework, command=[program]).values()} == {python}


LOW_MEMORY = (
    "ray.exceptions.OutOfMemoryError: 1 worker(s) were killed due to the node running low on memory. "
    "Memory on the node (IP: 10.0.0.1, ID: 10a2) was 0.96GB used / 1.00GB limit (0.956062)"
)
ACTOR_DIED = ["ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."]
DRIVER, STOPPED = reported(0, 1), told_to_stop(1, at=101, ip="10.0.0.1", deleted_at=101)


def blamed(pods, tail, **arguments):
    attempt = snapshot(job(framework="ray", **arguments), *pods).latest_attempt()
    return blame(attempt, {"uid-0": tail}, None, 103)


@pytest.mark.parametrize(
    ("pods", "tail", "kind", "rank"),
    [
        pytest.param([DRIVER, STOPPED], ACTOR_DIED, Kind.EXITED, 0, id="only an actor died"),
        pytest.param([DRIVER, reported(1, 1, 101, "lost_node=1")], ACTOR_DIED, Kind.DISRUPTED, 1, id="its node died"),
        pytest.param([reported(0, 1, says="lost_node=1"), STOPPED], [], Kind.DISRUPTED, 1, id="the head lost it"),
        pytest.param([DRIVER, reported(1, 1, 99, "lost_node=1 oom_kills=1")], [], Kind.OUT_OF_MEMORY, 1, id="kernel"),
        pytest.param([DRIVER, STOPPED], [LOW_MEMORY, "Top 10 memory users:"], Kind.OUT_OF_MEMORY, 1, id="Ray's kill"),
        pytest.param([DRIVER, STOPPED], [LOW_MEMORY, "KeyError: 'x'"], Kind.EXITED, 0, id="a kill that was outlived"),
    ],
)
def test_the_driver_is_not_blamed_for_another_node(pods, tail, kind, rank):
    found = blamed(pods, tail).diagnosis
    assert (found.kind, found.rank) == (kind, rank)


def test_an_exit_code_that_the_user_has_declared_stands():
    assert blamed([DRIVER, STOPPED], [LOW_MEMORY], restart_exit_codes=[1]).diagnosis.kind is Kind.RESTART_EXIT


def test_a_failed_drivers_verdict_waits_for_the_workers():
    worker = training(1)
    assert blamed([DRIVER, worker], ACTOR_DIED).patience_seconds > worker.grace_period

"""The plans of Paddle, DeepSpeed, TensorFlow, JAX and XGBoost, and what their scripts do with them."""

import json
import subprocess

import pytest

from airflow_provider_trainjobs import Paddle, XGBoost
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.fields import MAX_STRING_BYTES
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.pod import scripts
from airflow_provider_trainjobs.render.environment import exports
from tests.harness.plans import ARGS_ALONE, planned, rendered, roles_of

LOCAL = {"site": Site(local=True)}
TF_ROLES = {"chief": {}, "ps": {"nodes": 2}, "evaluator": {}}


def variables(job):
    return {item["name"]: item.get("value") for item in job["spec"]["template"]["spec"]["containers"][0]["env"]}


def shell(text, **env):
    done = subprocess.run(["sh"], input=text, env={"PATH": "/usr/bin:/bin", **env}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    ("framework", "arguments", "message"),
    [
        ("tensorflow", {"roles": {"chief": {"nodes": 2}}}, "roles.chief.nodes: TensorFlow allows one"),
        ("tensorflow", {"roles": {"reader": {"helper": False}}}, "roles.reader: must be a helper"),
        ("tensorflow", {"nodes": 1024, **ARGS_ALONE}, "command: is required for this many nodes"),
        ("tensorflow", {"procs_per_node": 2}, "procs_per_node: TensorFlow runs one process"),
        ("jax", {"procs_per_node": 2}, "procs_per_node: JAX runs one process"),
        ("xgboost", {"procs_per_node": 2}, "procs_per_node: XGBoost runs one process"),
        ("xgboost", ARGS_ALONE, "start_tracker=False"),
        ("deepspeed", {"roles": {"master": {"procs_per_node": 2}}}, "same number of processes"),
        ("deepspeed", {"nodes": (1, 2)}, "needs a fixed count"),
        (Paddle(mode="parameter_server"), {}, "roles.ps: is required"),
        (Paddle(mode="legacy"), {"roles": {"ps": {}}}, "roles.ps: Paddle's legacy mode"),
        (Paddle(mode="legacy", port=65534), {}, "past 65535"),
        (Paddle(mode="legacy"), LOCAL, "backend: "),
        ("paddle", {"roles": {"ps": {}}, **LOCAL}, "backend: "),
        ("paddle", {"roles": {"ps": {}}, **ARGS_ALONE}, "listed by IP address"),
        ("paddle", {"roles": {"ps": {"helper": False}}}, "servers never exit"),
        ("paddle", {"roles": {"ps": {}, "worker": {"helper": True}}}, "cannot be a helper"),
        ("paddle", {"roles": {"worker": {"helper": True}}}, "cannot be a helper"),
        ("deepspeed", {"roles": {"worker": {"helper": True}}}, "cannot be a helper"),
    ],
)
def test_what_cannot_work_is_refused_by_name(framework, arguments, message):
    with pytest.raises(Problem) as caught:
        planned(framework, **arguments)
    assert message in " ".join(caught.value.diagnosis.details)


@pytest.mark.parametrize(
    ("framework", "count"),
    [
        ("paddle", "PADDLE_NNODES"),
        ("jax", "JAX_NUM_PROCESSES"),
        ("xgboost", "DMLC_NUM_WORKER"),
        ("deepspeed", "PET_NNODES"),
        (Paddle(mode="legacy"), "TRAINER_COUNT"),
    ],
)
def test_counts_take_in_the_master_and_leave_helpers_out(framework, count):
    roles = roles_of(framework, gpus_per_node=8, roles={"monitor": {"nodes": 5}, "master": {}})
    assert list(roles) == ["master", "worker", "monitor"]
    assert (roles["worker"].env[count], roles["monitor"].env, roles["monitor"].shape.gpus) == ("3", {}, 0)


@pytest.mark.parametrize("framework", ["paddle", "deepspeed", "tensorflow", "jax", "xgboost", Paddle(mode="legacy")])
def test_a_helper_with_the_same_pod_shares_the_trainers_job(framework):
    objects = rendered(framework, roles={"monitor": {"command": ["watch"]}})
    [job] = [each for each in objects if each["kind"] == "Job"]
    assert job["spec"]["successPolicy"] == {"rules": [{"succeededIndexes": "0-1"}]}


@pytest.mark.parametrize(("arguments", "slots"), [({"cpu_per_node": "500m"}, 1), ({"gpus_per_node": 8}, 8)])
def test_automatic_process_counts_follow_the_gpus_and_never_the_cpus(arguments, slots):
    plan = planned("deepspeed", procs_per_node="auto", **arguments)[1]
    assert plan.roles[0].env["PET_NPROC_PER_NODE"] == str(slots)
    assert plan.scripts["deepspeed-hostfile"] == f"node-0.invalid slots={slots}\nnode-1.invalid slots={slots}\n"


@pytest.mark.parametrize(
    ("roles", "deciding"),
    [
        ({"chief": {}}, ["chief", "worker"]),
        ({"ps": {}}, ["worker"]),
        (TF_ROLES, ["chief"]),
        ({**TF_ROLES, "worker": {"helper": False}, "evaluator": {"helper": False}}, ["chief", "worker", "evaluator"]),
        ({"chief": {}, "worker": {"helper": True}}, ["chief"]),
    ],
)
def test_who_decides_a_tensorflow_job_and_who_has_gpus(roles, deciding):
    planned_roles = roles_of("tensorflow", roles=roles, gpus_per_node=1)
    assert [name for name, role in planned_roles.items() if not role.helper] == deciding
    assert {name for name, role in planned_roles.items() if role.shape.gpus} == {*deciding, "worker"}


@pytest.mark.parametrize("nodes", [1024, 4092])
def test_a_large_tf_config_fits_one_variable_and_stays_out_of_the_pod(nodes):
    assert "TF_CONFIG" not in variables(rendered("tensorflow", nodes=nodes)[0])
    evaluator = roles_of("tensorflow", nodes=nodes, roles=TF_ROLES)["evaluator"]
    hosts = {f"TRAINJOB_HOST_{rank}": f"100.100.{100 + rank // 100}.{100 + rank % 100}" for rank in range(nodes + 4)}
    text = shell("\n".join([*exports(evaluator.env), "printenv TF_CONFIG"]), TRAINJOB_ROLE_INDEX="0", **hosts)
    assert len(text) < MAX_STRING_BYTES
    config = json.loads(text)
    assert config["task"] == {"type": "evaluator", "index": 0}
    assert {name: len(set(each)) for name, each in config["cluster"].items()} == {"chief": 1, "worker": nodes, "ps": 2}


def test_every_tensorflow_role_at_1024_nodes_fits_the_config_map():
    config = rendered("tensorflow", nodes=1024, roles=TF_ROLES)[-1]
    assert sum(map(len, config["data"].values())) < 512 * 1024


@pytest.mark.parametrize(
    ("framework", "name"),
    [
        ("jax", "JAX_PROCESS_ID"),
        ("deepspeed", "NODE_RANK"),
        ("tensorflow", "TF_CONFIG"),
        (XGBoost(start_tracker=False), "DMLC_TASK_ID"),
        (Paddle(mode="legacy"), "PADDLE_TRAINER_ID"),
    ],
)
def test_variables_are_in_the_pod_with_args_alone(framework, name):
    assert name in variables(rendered(framework, **ARGS_ALONE)[0])


def test_with_args_alone_paddles_node_0_is_given_its_own_address():
    master, workers = (each for each in rendered("paddle", nodes=4, **ARGS_ALONE) if each["kind"] == "Job")
    assert variables(master)["PADDLE_MASTER"] == "$(TRAINJOB_POD_IP):36543"
    assert variables(workers)["PADDLE_MASTER"] == "$(TRAINJOB_LEADER_ADDR):36543"
    assert (master["spec"]["completions"], workers["spec"]["completions"]) == (1, 3)


def test_paddles_variables_do_not_beat_the_users_flags():
    env = roles_of("paddle", args=["--log_dir=/logs", "--gpus=0,1"], gpus_per_node=8)["worker"].env
    assert not {"PADDLE_LOG_DIR", "PADDLE_NPROC_PER_NODE"} & env.keys()


def test_legacy_paddle_keeps_the_users_job_name():
    assert variables(rendered(Paddle(mode="legacy"), env={"JOB_NAME": "mine"})[0])["JOB_NAME"] == "mine"


def test_only_its_own_endpoint_begins_with_a_paddle_pods_address():
    [hook] = scripts("paddle-own-address.sh").values()
    env = {"TRAINJOB_POD_IP": "10.0.0.1", "PADDLE_TRAINERS_ENDPOINTS": "10.0.0.1:7,10.0.0.12:7,10.0.0.2:7"}
    listed = shell(f"{hook}\ntj_before_command; echo $PADDLE_TRAINERS_ENDPOINTS", **env)
    assert listed == "10.0.0.1:7,012.0.0.12:7,10.0.0.2:7\n"


def test_xgboosts_task_ids_sort_as_text_in_the_order_of_the_nodes():
    [hook] = scripts("xgboost-tracker.sh").values()
    env = {"TRAINJOB_PYTHON": "true", "DMLC_NUM_WORKER": "12", "DMLC_TASK_ID": "9", "TRAINJOB_NODE_RANK": "9"}
    assert shell(f"{hook}\ntj_before_command; echo $DMLC_TASK_ID", **env) == "09\n"


def test_deepspeeds_stand_in_passes_the_users_words_on_after_its_own(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "scratch").mkdir()
    for name, text in planned("deepspeed")[1].scripts.items():
        (tmp_path / "config" / name).write_text(text)
    (tmp_path / "deepspeed").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "deepspeed").chmod(0o755)
    words = shell(
        """tj_scratch=$TRAINJOB_DIR/scratch tj_stand_ins=deepspeed:deepspeed-launch.sh
        . "$TRAINJOB_DIR/config/torch-libraries.sh"
        PATH=/elsewhere:$PATH deepspeed 'a $b.py' '*'""",
        PATH=f"{tmp_path}:/usr/bin:/bin",
        TRAINJOB_DIR=str(tmp_path),
        TRAINJOB_NODE_RANK="1",
        MASTER_ADDR="10.0.0.1",
        MASTER_PORT="7",
    ).splitlines()
    assert words[:3] == ["--no_ssh", "--hostfile", f"{tmp_path}/config/deepspeed-hostfile"]
    assert words[3:] == ["--node_rank", "1", "--master_addr", "10.0.0.1", "--master_port", "7", "a $b.py", "*"]

import subprocess
import sys
from datetime import timedelta

import pytest

import airflow_provider_trainjobs
from airflow_provider_trainjobs import Preset, Role
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.validate import plan_job
from airflow_provider_trainjobs.runtime.job_arguments import preset_arguments

JOB = {"framework": "torch", "image": "image", "command": ["train"]}


def problems(**arguments):
    with pytest.raises(Problem) as caught:
        plan_job({**JOB, **arguments}, Site())
    return caught.value.diagnosis.details


def test_every_problem_is_listed_by_field():
    found = problems(framework="caffe", nodes=0, command="python train.py", env={"1x": "", "OK": None}, grace_period=-1)
    fields = [problem.partition(":")[0] for problem in found]
    assert sorted(fields) == ["command", "env.1x", "env.OK", "framework", "grace_period", "nodes"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"env": {"BIG": "x" * 200_000}}, "over Linux's limit"),
        ({"files": {"../up": ""}}, "stays inside the folder"),
        ({"files": {"a": "", "a/b": ""}}, "itself a file"),
        ({"pod_patch": {"containers": []}}, "is a pod template"),
        ({"pod_patch": {"spec": {"containers": [{"name": "main"}]}}}, "the training container is 'trainer'"),
        ({"fatal_exit_codes": [3], "skip_exit_codes": [3]}, "3 is in more than one"),
        ({"secret_env": {"A": "plain"}}, 'must be {"connection"'),
        ({"env": [{"name": "A", "value": "1"}]}, 'env: must be a dict, such as {"NAME": "value"}'),
        ({"roles": {"ps": {"volumes": ["data"]}}}, 'roles.ps.volumes: must be a dict, such as {"/mount/path"'),
        ({"volumes": {"/data": "Bad_Name"}}, "'Bad_Name' is not a valid Kubernetes name"),
        ({"tolerations": {"key": "gpu"}}, "tolerations: must be a list"),
        ({"nodes": (3, 2)}, "must be (min, max)"),
        ({"kueue_queue": "a", "volcano_queue": "b"}, "cannot be combined"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, complaint):
    [problem] = problems(**arguments)
    assert complaint in problem


def test_rendered_text_becomes_the_right_type():
    rendered = {
        "nodes": "2:4",
        "grace_period": timedelta(minutes=5),
        "network_policy": "False",
        "args": [1e-4, {"a": 1}],
    }
    spec, _ = plan_job({**JOB, **rendered, "procs_per_node": "auto", "cpu_per_node": "500m"}, Site())
    assert (spec.nodes, spec.grace_period, spec.network_policy, spec.slots) == ((2, 4), 300, False, 1)
    assert spec.args == ("0.0001", '{"a": 1}')


def test_presets_compose_by_key():
    def env(name):
        return {"spec": {"containers": [{"name": "trainer", "env": [{"name": name}]}]}}

    lower = Preset(nodes=2, env={"A": "1", "B": "1"}, pod_patch=env("X"), roles={"ps": Role(nodes=2)})
    merged = lower | Preset(nodes=None, env={"B": "2"}, pod_patch=env("Y"), roles={"ps": Role(image="i")})
    assert (merged["nodes"], merged["env"]) == (2, {"A": "1", "B": "2"})
    assert merged["roles"] == {"ps": {"nodes": 2, "image": "i"}}
    assert merged["pod_patch"]["spec"]["containers"][0]["env"] == [{"name": "X"}, {"name": "Y"}]
    with pytest.raises(TypeError, match="did you mean gpus_per_node"):
        Preset(gpu_per_node=8)


def test_named_presets_come_from_the_configuration(monkeypatch):
    monkeypatch.setenv("AIRFLOW__TRAINJOBS__PRESETS", '{"gpu": {"gpus_per_node": 8}, "spot": {"max_restarts": 9}}')
    assert preset_arguments(["gpu", "spot", Preset(gpus_per_node=4)]) == {"gpus_per_node": 4, "max_restarts": 9}
    with pytest.raises(Problem, match="which has gpu, spot"):
        preset_arguments("tpu")


def test_every_exported_name_loads():
    assert all(
        getattr(airflow_provider_trainjobs, name).__name__ == name for name in airflow_provider_trainjobs.__all__
    )


def test_a_dag_file_imports_no_client():
    code = "from airflow_provider_trainjobs import TrainJobOperator, TrainJobReadySensor, Mpi"
    code += "; import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"kubernetes", "aiohttp", "airflow_provider_trainjobs.lifecycle"} & set(modules)

"""Manifests to objects, through `trainjobs render` and the layers beneath it."""

import json
import re
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_trainjobs import Mpi
from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from airflow_provider_trainjobs.lifecycle.preview import as_yaml, preview
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site

MANIFESTS = Path(__file__).resolve().parents[1] / "manifests"
GPU = "nvidia.com/gpu"


class Result:
    def __init__(self, path, preset=None, variables=None, **own):
        job = assemble(preset or {}, {"manifest": path, **own}, Origin([MANIFESTS], variables=variables or {}))
        self.arguments, self.notes, self.deadline = job.arguments, "\n".join(job.notes), job.deadline_seconds
        self.namespace = job.target.namespace
        self.objects = preview(self.arguments, Owner("", "dag", "task", "run"), "space", Site(), 0)
        self.jobs = [each["spec"] for each in self.objects if each["kind"] == "Job"]
        self.sizes = [job["completions"] for job in self.jobs]
        self.pods = [job["template"]["spec"] for job in self.jobs]
        self.trainers = [pod["containers"][0] for pod in self.pods]
        self.envs = [
            {each["name"]: each.get("value", each.get("valueFrom")) for each in one["env"]} for one in self.trainers
        ]


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        text = json.dumps(content, indent=1) if isinstance(content, dict) else content
        (tmp_path / "job.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return Result(tmp_path / "job.yaml", **options)

    return load


def fixture(name):
    return json.loads(json.dumps(yaml.safe_load((MANIFESTS / f"{name}.yaml").read_text())))


def replica(count=1, pod=None, **container):
    container = {"name": "pytorch", "image": "old", "command": ["python"], "args": ["train.py"], **container}
    return {"replicas": count, "template": {"spec": {"containers": [container], **(pod or {})}}}


def pytorch(master=None, worker=None, **spec):
    specs = {"Master": master or replica(), "Worker": worker or replica(2)}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "old"},
        "spec": {"pytorchReplicaSpecs": specs, **spec},
    }


def test_equal_roles_are_one_job_with_the_old_variables(load):
    each = replica(resources={"limits": {GPU: 8}}, env=[{"name": "WORLD_SIZE", "value": "99"}])
    job = load(pytorch(each, {**each, "replicas": 3}))
    assert job.sizes == [4]
    assert {"WORLD_SIZE": "4", "MASTER_PORT": "23456", "PET_NPROC_PER_NODE": "8"}.items() <= job.envs[0].items()
    assert "env[0]: has no effect: the job sets WORLD_SIZE" in job.notes
    assert load(pytorch(nprocPerNode="2")).envs[0]["WORLD_SIZE"] == "6"


def test_arguments_win_in_every_role(load):
    env = [{"name": "A", "value": "old"}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    env += [{"name": "C", "value": "$(B)"}, {"name": "TOKEN", "value": "old"}]
    master = replica(env=env, resources={"requests": {"cpu": 1}, "limits": {"cpu": 2}}, pod={"priorityClassName": "a"})
    worker = replica(2, env=env, resources={"limits": {GPU: 1, "cpu": 4}}, pod={"priorityClassName": "b"})
    own = {"image": "new", "nodes": 5, "gpus_per_node": 2, "cpu_per_node": 3, "priority_class_name": "new"}
    own |= {"env": {"A": "new", "B": "new"}, "secret_env": {"TOKEN": {"secret": "s", "key": "k"}}, "command": ["new"]}
    job = load(
        pytorch(master, {**worker, "template": {**worker["template"], "metadata": {"labels": {"a": "b"}}}}), **own
    )
    assert job.sizes == [1, 4]
    for pod, trainer, variables in zip(job.pods, job.trainers, job.envs, strict=True):
        assert (trainer["image"], trainer["args"][1:], pod["priorityClassName"]) == ("new", ["new"], "new")
        assert trainer["resources"] == {side: {"cpu": "3", GPU: "2"} for side in ("limits", "requests")}
        assert [variables[name] for name in "ABC"] == ["new", "new", "$(B)"]
        assert variables["TOKEN"] == {"secretKeyRef": {"name": "s", "key": "k"}}
        assert variables["WORLD_SIZE"] == "5"


def test_the_manifest_wins_over_a_preset_and_inherits_the_rest(load):
    each = replica(resources={"requests": {"cpu": 4}}, args=None, env=[{"name": "TOKEN", "value": "mine"}])
    preset = {"image": "preset", "cpu_per_node": 2, "memory_per_node": "1Gi", "total_gpus": 8, "args": ["x"]}
    job = load(pytorch(each, each), preset={**preset, "secret_env": {"TOKEN": {"variable": "v"}}})
    [trainer] = job.trainers
    assert (job.sizes, trainer["image"], trainer["args"][1:], job.envs[0]["TOKEN"]) == ([2], "old", ["python"], "mine")
    assert trainer["resources"] == {"requests": {"cpu": "4", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}


def test_a_master_without_gpus_gets_none(load):
    job = load(pytorch(worker=replica(2, resources={"limits": {"amd.com/gpu": 4}})))
    assert [each["resources"].get("limits") for each in job.trainers] == [{}, {"amd.com/gpu": "4"}]


@pytest.mark.parametrize("in_run_policy", [True, False])
def test_run_policy_is_read_in_either_place(load, in_run_policy):
    policy = {"cleanPodPolicy": "All", "activeDeadlineSeconds": 60, "schedulingPolicy": {"queue": "research"}}
    job = load(pytorch(**({"runPolicy": policy} if in_run_policy else policy)))
    assert (job.deadline, job.arguments["volcano_queue"]) == (60, "research")
    assert f"spec.{'runPolicy.' * in_run_policy}cleanPodPolicy: has no effect" in job.notes


def test_an_elastic_job_asks_for_no_more_than_its_replicas(load):
    manifest = fixture("pytorch-elastic")
    manifest["spec"]["elasticPolicy"]["minReplicas"] = 1
    job = load(manifest)
    assert (job.sizes, job.envs[0]["PET_NNODES"], job.envs[0]["PET_MAX_RESTARTS"]) == ([2], "1:2", "5")
    assert "maxReplicas: has no effect" in job.notes


def test_mpi_totals_and_options():
    job = Result("mpi-v1alpha1.yaml")
    assert job.sizes == [1, 2]
    assert [each["resources"].get("limits", {}).get(GPU) for each in job.trainers] == [None, "8"]
    assert Result("mpi-v1alpha1.yaml", gpus_per_node=4).sizes == [1, 4]
    assert Result("mpi-v1alpha1.yaml", nodes=3).sizes == [1, 3]
    over_exec = Result("mpi.yaml", framework=Mpi(transport="exec"))
    assert "Role" in [each["kind"] for each in over_exec.objects]
    assert "/etc/mpi" in [mount["mountPath"] for mount in over_exec.trainers[0]["volumeMounts"]]


def test_a_launcher_that_also_works_has_slots(load):
    manifest = fixture("mpi")
    manifest["spec"]["runLauncherAsWorker"] = True
    assert load(manifest).objects[-1]["data"]["hostfile"].count("slots=2") == 3
    manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["nodeSelector"] = {"a": "b"}
    job = load(manifest, nodes=4)
    assert (job.sizes, job.objects[-1]["data"]["hostfile"].count("slots=2")) == ([1, 3], 4)


def test_the_charts_key_is_never_shown():
    job = Result("horovod-values.yaml")
    assert job.sizes == [2]
    assert "ssh.hostKey: has no effect" in job.notes
    assert "not-a-real-key" not in job.notes + as_yaml(job.objects)


def test_trainjob_runtimes(load):
    manifest = fixture("trainjob")
    trainer = manifest["spec"]["trainer"]
    del trainer["numProcPerNode"]
    trainer["resourcesPerNode"] = {"requests": {"cpu": "2500m"}}
    assert load(manifest).envs[0]["PET_NPROC_PER_NODE"] == "3"
    assert load(manifest, gpus_per_node=2).envs[0]["PET_NPROC_PER_NODE"] == "2"
    manifest["spec"]["runtimeRef"]["name"] = "deepspeed-distributed"
    assert load(manifest).objects[-1]["data"]["hostfile"].count("slots=1") == 2


def test_a_removed_volume_is_refused_with_a_way_out_that_works():
    with pytest.raises(Problem, match=r'volumes\[0\].glusterfs: .*volumes=\{"/data": CLAIM\}'):
        Result("paddle-job.yaml")
    job = Result("paddle-job.yaml", volumes={"/data": "claim"})
    assert "glusterfs" not in as_yaml(job.objects)
    assert job.trainers[0]["resources"] == {"requests": {"cpu": "10m", GPU: "2"}, "limits": {"cpu": "1", GPU: "2"}}


def changed(name, *path, to):
    manifest = holder = fixture(name)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = to
    return manifest


MPI_WORKER = ("spec", "mpiReplicaSpecs", "Worker", "template", "spec", "containers", 0)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (pytorch(nprocPerNod=2), "spec.nprocPerNod: is not a known field.*did you mean nprocPerNode"),
        (pytorch(worker=replica("$NODES")), "Worker.replicas: .*placeholder"),
        (pytorch(worker=replica(image="<account>/x")), r"containers\[0\].image: .*placeholder"),
        (pytorch(worker=replica(resources={GPU: 1})), "resources.nvidia.com/gpu: belongs under"),
        (pytorch(worker=replica(args=["--peer=old-worker-1:80"])), r"args\[0\]: names the host old-worker-1"),
        (changed("mpi", *MPI_WORKER, "command", to=["sh", "-c", "pip install x; sshd -D"]), "does more than wait"),
        (changed("trainjob", "spec", "runtimeRef", "name", to="ours"), "runtimeRef.name: must be a stock runtime"),
        (changed("trainjob", "spec", "initializer", to={"model": {}}), "spec.initializer"),
        (changed("paddle-job", "spec", "completions", to=9), "spec.completions: is more than parallelism"),
        (changed("horovod-values", "master", "args", to=None), "master.args: is required"),
        ("kind: Deployment\nmetadata: {name: web}", "must hold one job, and holds Deployment web"),
        (f"{json.dumps(pytorch(), indent=1)}\n---\n" * 2, "holds PyTorchJob old, PyTorchJob old"),
        ("", "holds nothing"),
        ("kind: Job\napiVersion: batch.volcano.sh/v1alpha1", "API group batch.volcano.sh.*volcano_queue.*`nodes`"),
        ("kind: JobSet\napiVersion: jobset.x-k8s.io/v1alpha2", "API group jobset.x-k8s.io.*`nodes`.*`roles`"),
        ("kind: RayJob\napiVersion: ray.io/v1", 'API group ray.io.*framework="ray", `command`'),
        ("kind: Job\napiVersion: example.com/v1", "'example.com', and only batch/v1"),
        ("a: b\nc: |\n  ask('{{ question }}')", r"on line 3: 'question' is undefined. Put \{% raw %\}"),
        ("a:\n\tb: c", "line 2 has a tab"),
        ("a:\n  b: c\n  \td: e", "line 3 has a tab"),
        ("a: |\n  b\n\tc", "line 3 has a tab"),
        ('{\n\t"a": "b"\n\t"c": "d"}', "not valid YAML on line 3"),
        ("a:\n\xa0\xa0b: c", r"line 2 has the character no-break space \(U\+00A0\)"),
        ("a:\n\xa0 b:\n\xa0 \xa0 - c\nd: e", "line [23] has the character no-break space"),
        ("a: b\nkind:\xa0Job\nc: d", "line 2 has the character no-break space"),
        ("a:\n  -\xa0b", "line 2 has the character no-break space"),
        ("a: b\nkind: Job\xa0", "line 2 has the character no-break space"),
        ("\u200bkind: Job", "line 1 has the character zero width space"),
        ("```yaml\na: b\n```", "line 1 is a Markdown fence"),
        ("Here is the file:\n\n```\na: b\n```", "line 3 is a Markdown fence"),
        ("a: b\n```\n", "line 2 is a Markdown fence"),
        ("~~~yaml\na: b\n~~~", "line 1 is a Markdown fence"),
        ("a: b\n c: d", "not valid YAML on line 2"),
        ("a: {{ missing }}", "'missing' is undefined"),
        ("a: {{ params.size }}", "`trainjobs render` with --var"),
        ("a: {{ .Values.x }}", "line 1 is not valid Jinja"),
        (b"a: caf\xe9\n", "save it as UTF-8"),
        (BOMB, "over 100,000 values"),
        ("[" * 500_000, "nest"),
        ("a: &a [*a]", "anchor inside itself"),
        ("#" * 2**21, "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(load, content, complaint):
    with pytest.raises(Problem, match=complaint):
        load(content)


CLEAN = (MANIFESTS / "pytorch.yaml").read_text()
STORED = "  uid: 1a2b\n  resourceVersion: '7'\n  creationTimestamp: 2026-01-01T00:00:00Z\n  annotations:\n"
STORED += '    kubectl.kubernetes.io/last-applied-configuration: |\n      {"spec":{"a":{}}}\n'
PORT = (
    "              ports: [{containerPort: 23456, name: pytorchjob-port, protocol: TCP}]\n              resources: {}\n"
)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.rstrip(),
        CLEAN.replace("replicas: 2", "replicas:\t2\t# two"),
        json.dumps(yaml.safe_load(CLEAN.replace("3.10", "'3.10'")), indent="\t"),
        f"---\nkind: ConfigMap\napiVersion: v1\n---\n{CLEAN}---\n",
        "kind: List\nitems:\n- " + CLEAN.replace("\n", "\n  "),
        CLEAN.replace("  labels:", STORED + "  labels:").replace("              args:", PORT + "              args:")
        + "status: {conditions: [{type: Succeeded}]}\n",
        CLEAN.replace("    Master:", "    Master: &master").replace(
            "    Worker:\n", "    Worker:\n      <<: *master\n"
        ),
    ],
    ids=[
        "Notepad",
        "PowerShell",
        "no last newline",
        "tabs",
        "JSON",
        "several documents",
        "a list",
        "kubectl get",
        "a merge key",
    ],
)
def test_files_as_people_save_them(load, saved):
    assert load(saved).objects == Result("pytorch.yaml").objects


JOB = "apiVersion: batch/v1\nkind: Job\nspec:\n  parallelism: {{ nodes }}\n  template:\n    spec:\n      containers:\n"
JOB += "      - name: a\n        image: b\n        command: [c]\n        args: "


def test_words_stay_as_written_and_jinja_gives_only_text(load):
    odd = "x'\"]\n        securityContext: {privileged: true} # <&>"
    words = (
        """[3.10, 007, no, 1e-4, 2026-01-01, null, '${#a}', {{ odd }}, "{{ odd }}!", '{{ "<" }}', {{ [1] | length }}]"""
    )
    job = load(JOB + words, variables={"nodes": "3", "odd": odd})
    assert job.sizes == [3]
    assert job.trainers[0]["args"][2:] == [
        "3.10",
        "007",
        "no",
        "1e-4",
        "2026-01-01",
        "null",
        "${#a}",
        odd,
        f"{odd}!",
        "<",
        "1",
    ]
    assert "securityContext" not in job.trainers[0]
    for form in ("{{ words }}", "{{ words | tojson }}", "[{% for word in words %}{{ word }}, {% endfor %}]"):
        assert load(JOB + form, variables={"nodes": 1, "words": [odd, "b"]}).trainers[0]["args"][2:] == [odd, "b"]


def test_a_script_may_hold_what_yaml_itself_may_not(load):
    script = "ask('{{ question }}')\n```\n\tmake\n\xa0x:\xa0\n"
    block = "\n        - |\n          {% raw %}" + script.replace("\n", "\n          ") + "{% endraw %}\n"
    job = load(JOB + block + "        - 10\xa0km\n", variables={"nodes": 1})
    assert job.trainers[0]["args"][2:] == [script, "10\xa0km"]


LEADER = "$(TRAINJOB_LEADER_ADDR)"
NAME_FROM_LABEL = {"fieldRef": {"fieldPath": "metadata.labels['batch.kubernetes.io/job-name']"}}
FIRST_POD = {"selector": {"batch.kubernetes.io/job-completion-index": "0"}}


def indexed(*args, **pod):
    env = [{"name": "JOB", "valueFrom": NAME_FROM_LABEL}, {"name": "SVC", "value": "ddp-svc"}]
    env += [{"name": "MASTER_ADDR", "value": "ddp-0.ddp-svc"}]
    template = replica(args=list(args), env=env, pod={"subdomain": "ddp-svc", **pod})["template"]
    spec = {"completionMode": "Indexed", "parallelism": 2, "template": template}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "ddp"}, "spec": spec}
    return {"kind": "List", "items": [job, {"kind": "Service", "metadata": {"name": "first"}, "spec": FIRST_POD}]}


@pytest.mark.parametrize(
    "text",
    [
        "<ddp-0>",
        "<ddp-0.ddp-svc>",
        "<ddp-0.ddp-svc.team>",
        "<ddp-0.ddp-svc.team.svc>",
        "<ddp-0.ddp-svc.team.svc.cluster.local.>:29500",
        "<ddp-0.ddp-svc.$(NAMESPACE).svc.cluster.local>",
        "ping <ddp-0.${SVC}> && ping <$JOB-0.$SVC.$NS>;",
        "--rdzv_endpoint=<$(JOB)-0.ddp-svc>:$(PORT)",
        "--master_addr <${JOB}-0>",
        "--master-addr=<ddp-0.team>",
        "A=${MASTER_ADDR:-<ddp-0.ddp-svc>}",
        "ip=$(getent hosts <ddp-0.ddp-svc>|cut -f1) `dig <ddp-0.ddp-svc>`",
        "curl http://<ddp-0.ddp-svc>/ready tcp://<ddp-0>:1",
        "--master_addr=<first> <first.team.svc> first",
        "ddp-0.pt ddp-1.log /runs/ddp-0 s3://ddp-0/x my-ddp-0 ddp-0a [ddp-1] --run=$(JOB)-1 ddp-$i",
        "--host=ddp-0.example.com https://ddp-0.example.com:443",
    ],
)
def test_every_spelling_of_node_0s_old_name_is_rewritten_and_nothing_else(load, text):
    job = load(indexed(re.sub("[<>]", "", text)))
    assert job.trainers[0]["args"][2:] == [re.sub("<.*?>", LEADER, text)]
    assert job.envs[0]["MASTER_ADDR"] == LEADER


@pytest.mark.parametrize("text", ["ddp-0.ddp-svc,ddp-1.ddp-svc", "ping ddp-$i.ddp-svc", "f'ddp-{rank}.ddp-svc'"])
def test_another_pods_old_name_is_refused(load, text):
    with pytest.raises(Problem, match=r"args\[0\]: names the host ddp-[^0].*TRAINJOB_HOSTFILE"):
        load(indexed(text))


def test_an_old_name_in_another_container_is_pointed_out(load):
    waits = [{"name": "wait", "image": "x", "command": ["nslookup", "ddp-0.ddp-svc"]}]
    with pytest.raises(Problem, match=r"initContainers\[0\]: names the host ddp-0"):
        load(indexed(initContainers=waits))
    manifest = indexed()
    manifest["items"][0]["spec"]["template"]["spec"]["containers"] += waits
    assert "containers[wait]: names the host ddp-0" in load(manifest).notes


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


NAMES = sorted(path.stem for path in MANIFESTS.glob("*.yaml"))
PLACES = [(name, path) for name in NAMES for path in places(fixture(name))]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(PLACES), st.sampled_from([None, 0, -1, 10**9, True, "x", [], [None], [[1]], {}, {"x": {"y": 1}}])
)
def test_a_wrong_value_anywhere_gives_a_job_or_a_message(tmp_path_factory, place, value):
    path = tmp_path_factory.getbasetemp() / "changed.yaml"
    path.write_text(json.dumps(changed(place[0], *place[1], to=deepcopy(value)), indent=1))
    try:
        outcome = Result(path).objects[0]["kind"]
    except Problem as problem:
        outcome = problem.kind
    assert outcome in ("Job", "invalid")


def test_render_prints_yaml_without_airflow_or_kubernetes():
    script = "import sys; from airflow_provider_trainjobs.cli import main; main(sys.argv[1:]); "
    script += "assert not {'airflow', 'kubernetes', 'aiohttp'} & sys.modules.keys()"
    options = ["--set", "nodes=5", "--set", "env.a.b=1e-4", "--set", "secret_env.T={variable: t}", "-n", "space"]
    command = [sys.executable, "-c", script, "render", MANIFESTS / "mpi.yaml", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    objects = {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}
    assert (objects["Job"]["spec"]["completions"], objects["Job"]["metadata"]["namespace"]) == (5, "space")
    assert objects["Secret"]["stringData"] == {"env-T": "***", "file-ssh-privatekey": "***"}
    assert 'value: "1e-4"' in done.stdout
    assert "note: spec.sshAuthMountPath: has no effect" in done.stderr

"""A TrainJob over a runtime that the manifest brings."""

import json

import pytest

from airflow_provider_trainjobs import cli
from airflow_provider_trainjobs.model.diagnosis import Problem
from tests.unit.test_importers import GPU, LEADER, Result, fixture


class Pair:
    def __init__(self, name, folder):
        self.documents, self.paths = fixture(name)["items"], [folder / "job.yaml", folder / "runtime.yaml"]
        self.job, self.runtime = (each["spec"] for each in self.documents)
        self.job_set = self.runtime["template"]["spec"]
        self.pods = [each["template"]["spec"]["template"]["spec"] for each in self.job_set["replicatedJobs"]]

    def load(self, **own):
        for path, document in zip(self.paths, self.documents, strict=True):
            path.write_text(json.dumps(document, indent=1))
        return Result(self.paths, **own)


@pytest.fixture
def torch(tmp_path):
    return Pair("own-torch", tmp_path)


@pytest.fixture
def mpi(tmp_path):
    return Pair("own-mpi", tmp_path)


def slots(job):
    return [line.split()[1] for line in job.objects[-1]["data"]["hostfile"].splitlines()]


def test_the_trainjob_goes_over_its_runtime_from_one_file_or_two(torch, capsys):
    job = torch.load()
    assert job.objects == Result("own-torch.yaml").objects == Result(torch.paths[::-1]).objects
    assert (job.sizes, job.trainers[0]["image"], job.arguments["labels"]) == (
        [3],
        "localhost/busybox:1",
        {"team": "vision"},
    )
    assert [job.envs[0][name] for name in ("FIRST", "SECOND", "PET_NPROC_PER_NODE")] == ["job", "runtime", "2"]
    assert job.trainers[0]["resources"]["requests"] == {"cpu": "10m", "memory": "16Mi"}
    assert "TrainingRuntime[team-torch].spec.template.spec.failurePolicy: has no effect" in job.notes
    assert cli.main(["render", *map(str, torch.paths), "-o", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["items"][0]["spec"]["completions"] == 3


def test_a_trainjob_may_leave_everything_to_its_runtime(torch):
    del torch.job["trainer"]
    assert (torch.load().sizes, torch.load(nodes=5).sizes) == ([2], [5])


def test_words_and_process_counts_replace_the_runtimes(torch):
    torch.job["trainer"] |= {"command": ["run", "tune-node-0-0.peers"], "args": [], "numProcPerNode": "auto"}
    job = torch.load(gpus_per_node=4)
    assert (job.trainers[0]["args"][1:], job.envs[0]["PET_NPROC_PER_NODE"]) == (["run", LEADER], "4")
    assert "spec.trainer.command[1]: names the host tune-node-0-0" in job.notes


def test_a_given_runtime_beats_the_stock_one_of_its_name_and_an_unused_one_is_noted(torch):
    torch.job["runtimeRef"] = {"name": "torch-distributed"}
    assert "TrainingRuntime team-torch: has no effect" in torch.load().notes
    torch.documents[1]["metadata"]["name"] = "torch-distributed"
    assert torch.load().envs[0]["SECOND"] == "runtime"


def test_a_runtime_without_a_framework_sets_none_of_torchs_variables(torch):
    del torch.runtime["mlPolicy"]["torch"]
    job = torch.load()
    assert (job.sizes, job.envs[0].keys() & {"PET_NNODES", "MASTER_ADDR"}) == ([3], set())


def test_patches_reach_the_runtimes_own_containers_only(torch):
    torch.pods[0]["initContainers"] = [{"name": "fetch", "image": "old", "command": ["fetch"]}]
    patch = {"name": "fetch", "env": [{"name": "A", "value": "b"}]}
    torch.job["podTemplateOverrides"] = [{"targetJobs": [{"name": "node"}], "spec": {"initContainers": [patch]}}]
    [fetch] = [each for each in torch.load().pods[0]["initContainers"] if each.get("image") == "old"]
    assert patch["env"][0] in fetch["env"]
    patch["name"] = "other"
    with pytest.raises(Problem, match="changes the container other"):
        torch.load()


def test_gang_schedulers(torch):
    torch.runtime["podGroupPolicy"] = {"volcano": {}}
    torch.runtime["template"]["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "research"}
    [group] = [each["spec"] for each in torch.load().objects if each["kind"] == "PodGroup"]
    assert (group["queue"], group["minMember"]) == ("research", 3)
    torch.runtime["podGroupPolicy"], torch.pods[0]["schedulerName"] = {"coscheduling": {}}, "gangs"
    job = torch.load()
    assert (job.arguments["coscheduler"], job.pods[0]["schedulerName"]) == ("gangs", "gangs")


def test_an_mpi_launcher_is_a_node_only_if_the_runtime_says_so(mpi):
    assert slots(mpi.load()) == ["slots=2"] * 2
    assert sum(mpi.load().sizes) == 2
    mpi.runtime["mlPolicy"]["mpi"] = {"numProcPerNode": 1}
    mpi.pods[1]["containers"][0]["resources"] = {"limits": {GPU: 8}}
    job = mpi.load()
    assert (job.sizes, slots(job)) == ([1, 2], ["slots=0", "slots=8", "slots=8"])
    assert [each["resources"].get("limits", {}).get(GPU) for each in job.trainers] == [None, "8"]
    mpi.job["trainer"]["resourcesPerNode"] = {"limits": {"cpu": 1}}
    assert "resourcesPerNode: goes to the job launcher alone" in mpi.load().notes


INITIALIZER = {"name": "dataset-initializer", "template": {"spec": {"template": {}}}}
SSH_KEYS = [{"name": "mpi-ssh-auth", "mountPath": "/keys"}]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda pair: pair.job["runtimeRef"].update(name="other"), r"has only team-mpi. .*manifest=\["),
        (lambda pair: pair.job_set["replicatedJobs"].append(INITIALIZER), r"Jobs\[2\]: .*in an earlier task"),
        (lambda pair: pair.job_set["replicatedJobs"].pop(), "needs a job named node"),
        (lambda pair: pair.runtime.update(mlPolicy={"flux": {}}), "mlPolicy.flux: needs a Flux broker"),
        (lambda pair: pair.runtime["mlPolicy"].update(numNode=2), r"\[team-mpi\].spec.mlPolicy.numNode: .*numNodes"),
        (lambda pair: pair.pods[1]["containers"][0].update(command=["prepare"]), "does more than wait"),
        (lambda pair: pair.pods[1]["containers"][0].update(volumeMounts=SSH_KEYS), "mounts Trainer's volume"),
        (lambda pair: pair.documents[0].update(kind="Secret"), "team-mpi needs its TrainJob"),
        (lambda pair: pair.documents[1].update(a="{{ b }}"), "manifest runtime.yaml: its Jinja"),
    ],
)
def test_refusals_name_the_place_and_the_way_out(mpi, change, complaint):
    change(mpi)
    with pytest.raises(Problem, match=complaint):
        mpi.load()


@pytest.mark.parametrize("manifest", [[], ["jax.yaml", 1], ["jax.yaml"] * 11, {"kind": "Job"}])
def test_a_manifest_is_one_path_or_a_few(manifest):
    with pytest.raises(Problem, match="or a list of 1 to 10 paths"):
        Result(manifest)

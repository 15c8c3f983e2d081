"""Whole manifests, and samples of stored data that every later release must still open."""

import json
import os
from pathlib import Path

import msgspec
import yaml

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.judge import result
from airflow_provider_trainjobs.judge.verdict import judge
from airflow_provider_trainjobs.model.history import History, State
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import Snapshot
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.next_attempt import next_attempt
from airflow_provider_trainjobs.render.validate import plan_job
from airflow_provider_trainjobs.triggers import TrainJobTrigger
from tests.harness.snapshots import RESTARTING

GOLDEN = Path(__file__).resolve().parents[1] / "golden"


def rendered(**arguments):
    job = {"framework": "torch", "image": "image", "command": ["torchrun", "train.py"], "nodes": 2, **arguments}
    spec, plan = plan_job(job, Site())
    owner = Owner("airflow", "pretrain", "train", "scheduled__2026-01-01T00:00:00+00:00")
    return render(Submission(spec, plan, owner), owner.job_name(1), "training", 0)


def stored(name):
    return json.loads((GOLDEN / "format-1" / f"{name}.json").read_text())


def test_a_pytorch_jobs_objects():
    """After a deliberate change, run this with UPDATE_GOLDEN=1 and read the diff."""
    objects = rendered(gpus_per_node=8, memory_per_node="64Gi")
    objects[-1]["data"] = {key: text for key, text in objects[-1]["data"].items() if key in ("hostfile", "job.sh")}
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / "torch.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(objects))))
    assert objects == list(yaml.safe_load_all((GOLDEN / "torch.yaml").read_text()))


def test_a_restart_drops_what_a_queue_wrote_into_the_job():
    objects, pristine = rendered(kueue_queue="team"), rendered(kueue_queue="team")
    template = objects[0]["spec"]["template"]
    template["metadata"]["annotations"]["kueue.x-k8s.io/workload"] = "the-old-one"
    template["spec"]["nodeSelector"] = {"flavor": "spot"}
    objects[0]["spec"]["suspend"] = False
    leader = views.job_view(msgspec.convert(objects[0], views.Resource))
    assert next_attempt(objects, leader, RESTARTING, 0) == next_attempt(pristine, leader, RESTARTING, 0)


def test_a_job_and_its_pod_of_format_1_are_judged():
    job = views.job_view(msgspec.convert(stored("job"), views.Resource))
    pod = views.pod_view(msgspec.convert(stored("pod"), views.Resource))
    assert judge(Snapshot([job], [pod]), 0).state is State.SUCCEEDED
    assert json.loads(result.inline_result(pod)) == {"loss": 0.5}
    # A retry finds its job only while these stay the same.
    assert job.record.owner.labels.items() <= stored("job")["metadata"]["labels"].items()
    assert job.record.owner.run_key in json.dumps(stored("job")["spec"])


def test_what_airflow_stored_in_format_1_opens():
    trigger = TrainJobTrigger(**stored("trigger"))
    assert trigger.serialize()[1] == stored("trigger")
    assert JobReference.parse(trigger.job).name == stored("job")["metadata"]["labels"]["trainjobs/job"]
    assert msgspec.convert(stored("outcome"), Outcome).result_json == '{"loss": 0.5}'
    assert msgspec.convert(stored("history"), History).last_metrics == {"loss": 0.5}

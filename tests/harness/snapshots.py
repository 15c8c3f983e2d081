"""Builds snapshots of a job, for tests that need no backend."""

import msgspec
from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import Exit, Line, PodView, Snapshot, Surroundings
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job

ARGUMENTS = {"framework": "torch", "image": "i", "command": ["c"], "nodes": 2}
OWNER = Owner("installation", "dag", "train", "run")
CRASH = Diagnosis(Kind.EXITED, "node 1 exited with code 1.")
FAILED = Ending(CRASH)
RESTARTING = Ending(Diagnosis(Kind.DISRUPTED, "node 1 was deleted."), restarts=1)
EVICTED = "EvictionByEvictionAPI: evicted"


def job_manifest(name="job", owner=OWNER, try_number=1, detached=False, **arguments):
    """An argument that is None is left out."""
    given = {key: value for key, value in (ARGUMENTS | arguments).items() if value is not None}
    spec, plan = plan_job(given, Site())
    return render(Submission(spec, plan, owner, try_number, detached), name, "ns", 0)[0]


def view_of(manifest):
    view = views.job_view(msgspec.convert(manifest, views.Resource))
    return replace(view, uid=view.name, started_at=1)


def job(**arguments):
    return view_of(job_manifest(**arguments))


def pod(rank, **fields):
    place = {"name": f"pod-{rank}", "uid": f"uid-{rank}", "job": "job", "attempt": 1, "rank": rank}
    return PodView(**place | {"created_at": 1, "scheduled_at": 1, "host": f"host-{rank}", "grace_period": 30} | fields)


def training(rank, **fields):
    return pod(rank, **{"at_gate_since": 2, "running_since": 2, "past_gate": True} | fields)


def exited(rank, code, at=100, message="", **fields):
    """Without a message, this is a pod that runs the image's own entrypoint."""
    undisturbed = not (fields.get("deleted_at") or fields.get("disruption"))
    ending = {"exit": Exit("trainer", code, message=message, at=at), "finished": True}
    return training(rank, **ending | {"completed": code == 0 and undisturbed} | fields)


def reported(rank, code, at=100, says="", **fields):
    """A pod whose entry script has left a termination message, with the further fields in `says`."""
    return exited(rank, code, at, f"trainjob/1 began=2 ended={at} {says}\n", **fields)


def told_to_stop(rank, at=100, **fields):
    return reported(rank, 143, at + 1, f"stopped=signal stopped_at={at}", **fields)


def snapshot(leader, *pods, **changes):
    """The changes are made to the Job."""
    return Snapshot([replace(leader, **changes)], pods, Surroundings(Line()))

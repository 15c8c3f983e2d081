"""A framework's plan and manifests for a small job, with no backend."""

from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job

ARGS_ALONE = {"command": None, "args": ["train"]}


def planned(framework, site=None, **arguments):
    job = {"framework": framework, "image": "image", "command": ["train"], "nodes": 2, **arguments}
    return plan_job(job, site or Site())


def roles_of(framework, **arguments):
    return {role.name: role for role in planned(framework, **arguments)[1].roles}


def rendered(framework, **arguments):
    return render(Submission(*planned(framework, **arguments), Owner("", "dag", "task", "run")), "j" * 40, "space", 0)

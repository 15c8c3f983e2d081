"""Adds to a framework's plan what the entry script does first: unpack the workdir, and install the requirements."""

import json
from dataclasses import replace

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.model.identity import digest
from airflow_provider_trainjobs.model.plan import Plan, RolePlan, Site
from airflow_provider_trainjobs.model.requirements import URL_LOGIN, Requirements
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.render.config import assignments
from airflow_provider_trainjobs.render.layout import is_wrapped

_INSTALL_SCRIPTS = (
    "requirements.sh",
    "requirements_install.py",
    "requirements_installers.py",
    "requirements_overlay.py",
    "requirements_startup.py",
    "requirements_versions.py",
    "url_secrets.py",
)
_FIRST_PORT = 21000


def with_preparation(plan: Plan, spec: JobSpec, site: Site) -> Plan:
    if spec.workdir:
        plan = replace(plan, scripts={**plan.scripts, **pod.scripts("workdir.sh")})
    return _with_requirements(plan, spec, spec.requirements, site) if spec.requirements else plan


def _with_requirements(plan: Plan, spec: JobSpec, requirements: Requirements, site: Site) -> Plan:
    roles = [role for role in plan.roles if _installs(role, plan)]
    ranks = [plan.first_rank(role) + index for role in roles for index in range(role.count)]
    # It follows the framework's port, so that jobs which can share a machine's network still can.
    port = site.port(_FIRST_PORT + min(plan.ports, default=0) % 1000)
    order = {"files": requirements.files, "in_workdir": requirements.in_workdir, "secrets": list(spec.secret_env)}
    order_file = {"requirements.json": json.dumps(order, ensure_ascii=False)}
    has_login = any(map(URL_LOGIN.search, requirements.files.values()))
    scripts = {**plan.scripts, **pod.scripts(*_INSTALL_SCRIPTS), **({} if has_login else order_file)}
    for role in roles:
        settings = {
            "tj_program": next(iter(spec.shape(role.name).command), ""),
            "tj_image_id": digest(_image(role)),
            "tj_installing_ranks": " ".join(map(str, ranks)),
            "tj_versions_port": port,
        }
        scripts[f"requirements-{role.name}.sh"] = assignments(settings)
    return replace(
        plan,
        scripts=scripts,
        secret_files={**plan.secret_files, **(order_file if has_login else {})},
        ports=(*plan.ports, port) if len(ranks) > 1 else plan.ports,
    )


def _installs(role: RolePlan, plan: Plan) -> bool:
    """A helper with an image of its own, such as a database, may have no Python at all."""
    trains = role.slots or not role.helper
    return is_wrapped(role) and bool(trains or _image(role) == _image(plan.roles[0]))


def _image(role: RolePlan) -> str | None:
    return role.shape.trainer_patch.get("image") or role.shape.image

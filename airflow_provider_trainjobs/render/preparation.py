"""Adds to a framework's plan what the entry script does first: unpack the workdir."""

from dataclasses import replace

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.model.plan import Plan
from airflow_provider_trainjobs.model.spec import JobSpec


def with_preparation(plan: Plan, spec: JobSpec) -> Plan:
    if not spec.workdir:
        return plan
    return replace(plan, scripts={**plan.scripts, **pod.scripts("workdir.sh")})

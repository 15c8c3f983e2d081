"""Pods that are independent, or that meet by their own means: the gate, the hostfile and the job's own variables."""

from airflow_provider_trainjobs.frameworks.base import Framework, standard_roles
from airflow_provider_trainjobs.model.plan import Plan, Site
from airflow_provider_trainjobs.model.spec import JobSpec


class Plain(Framework):
    def plan(self, spec: JobSpec, site: Site) -> Plan:
        training, helpers = standard_roles(spec)
        return Plan((*training, *helpers))

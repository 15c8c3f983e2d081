"""JAX: what `jax.distributed.initialize` needs, for one process a pod that uses all of the pod's devices."""

from dataclasses import replace

from airflow_provider_trainjobs.frameworks.base import Framework, one_process_each, standard_roles
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import NODE_RANK, Plan, Site, address
from airflow_provider_trainjobs.model.spec import JobSpec


class Jax(Framework):
    port: Port = 6666

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        training, helpers = standard_roles(spec)
        processes = str(sum(role.count for role in training))
        port = site.port(self.port)
        env = {
            "JAX_COORDINATOR_ADDRESS": f"{address(0)}:{port}",
            "JAX_NUM_PROCESSES": processes,
            "JAX_PROCESS_ID": NODE_RANK,
            # For scripts written for Kubeflow's JAXJob.
            "COORDINATOR_ADDRESS": address(0),
            "COORDINATOR_PORT": str(port),
            "NUM_PROCESSES": processes,
            "PROCESS_ID": NODE_RANK,
        }
        roles = [replace(role, env=env) for role in one_process_each(training, "JAX")]
        return Plan((*roles, *helpers), ports=(port,))

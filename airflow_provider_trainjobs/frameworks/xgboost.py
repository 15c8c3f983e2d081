"""XGBoost: the collective's variables, and its tracker on node 0."""

from dataclasses import replace

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import (
    Framework,
    addresses,
    one_process_each,
    peer_lists,
    python_of,
    standard_roles,
)
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.fields import Port
from airflow_provider_trainjobs.model.plan import NODE_RANK, Plan, RolePlan, Site, address
from airflow_provider_trainjobs.model.spec import WORKER, JobSpec

_HOOK = "xgboost-tracker.sh"


class XGBoost(Framework):
    port: Port = 9999
    start_tracker: bool = True  # False for a script that starts its own

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        training, helpers = standard_roles(spec)
        training = one_process_each(training, "XGBoost")
        workers = str(sum(role.count for role in training))
        port = site.port(self.port)
        env = {
            "DMLC_TRACKER_URI": address(0),
            "DMLC_TRACKER_PORT": str(port),
            "DMLC_NUM_WORKER": workers,
            "DMLC_TASK_ID": NODE_RANK,
            # For scripts written for Kubeflow's XGBoostJob.
            "MASTER_ADDR": address(0),
            "MASTER_PORT": str(port),
            "WORLD_SIZE": workers,
            "RANK": NODE_RANK,
        }
        if not self.start_tracker:
            # An XGBoostJob could also run LightGBM, which has a list of machines in place of a tracker.
            listed = {"WORKER_ADDRS": ",".join(addresses(training).get(WORKER, []))}
            env["WORKER_PORT"] = str(port)
            roles = [replace(role, env=env | peer_lists(role, listed)) for role in training]
            return Plan((*roles, *helpers), ports=(port,))
        roll_call_port = site.port(self.port + 1 if self.port < 65535 else self.port - 1)
        env["TRAINJOB_ROLL_CALL_PORT"] = str(roll_call_port)
        roles = [replace(role, env={**env, "TRAINJOB_PYTHON": _python(role)}, hooks=(_HOOK,)) for role in training]
        scripts = pod.scripts(_HOOK, "xgboost_tracker.py")
        return Plan((*roles, *helpers), scripts=scripts, ports=(port, roll_call_port))


def _python(role: RolePlan) -> str:
    if not role.shape.command:
        raise invalid(
            "command: is required to start XGBoost's tracker; put the image's entrypoint in `command`, "
            "or pass XGBoost(start_tracker=False) if the script starts its own"
        )
    return python_of(role.shape.command)

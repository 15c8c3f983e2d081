"""One simulation, from a scenario and a seed to the invariants that it broke."""

import asyncio
from dataclasses import dataclass
from random import Random

from tests.simulation import boundary, clock
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Faults
from tests.simulation.ledger import ENDS_IN_TIME, NOTHING_LEFT, Ledger
from tests.simulation.network import Network
from tests.simulation.tasks import Tasks
from tests.simulation.training import Workload

STARTUP_TIMEOUT = 90
MAX_RESTARTS = 2
_TASK_SECONDS = 2 * 3600
_CLEAN_UP_SECONDS = 700  # a lost machine is back by then

SHAPES = {
    "one_job": {"command": ["train"], "nodes": 2},
    "two_jobs": {"command": ["train"], "nodes": 2, "roles": {"master": {"memory_per_node": "1Gi"}}},
    "args_alone": {"args": ["train"], "nodes": 2},
    "elastic": {"command": ["train"], "nodes": (2, 3)},
}
_NODE_COUNTS = {"one_job": (None, 2), "two_jobs": (None, 3), "args_alone": (None, 2), "elastic": (2, 3)}


@dataclass(frozen=True)
class Scenario:
    faults: tuple = ()
    shapes: tuple = ("one_job", "two_jobs")
    sensors: bool = False
    training_seconds: tuple = (20, 60)


@dataclass
class Report:
    seed: int
    ends: list
    violations: dict
    timeline: list


def simulate(scenario, seed):
    return clock.run(_simulate(scenario, seed))


async def _simulate(scenario, seed):
    def random_for(part):
        """Each part draws on its own, so that a change in the product's requests leaves the faults much the same."""
        return Random(f"{seed} {part}")

    shape = scenario.shapes[seed % len(scenario.shapes)]
    limits = {"startup_timeout": STARTUP_TIMEOUT, "max_restarts": MAX_RESTARTS, "grace_period": 30}
    secret_env = {"TOKEN": {"variable": "token"}}
    arguments = {"framework": "torch", "image": "trainer", "secret_env": secret_env, **limits, **SHAPES[shape]}
    min_nodes, nodes = _NODE_COUNTS[shape]
    choose = random_for("workload").choice
    workload = Workload(nodes, min_nodes, STARTUP_TIMEOUT, choose(scenario.training_seconds), choose([0, 0, 0, 143]))
    ledger, background, ends = Ledger(MAX_RESTARTS), [], []
    ledger.say("scenario", f"{shape}, {workload}")

    async with asyncio.TaskGroup() as group:

        def spawn(coroutine):
            background.append(group.create_task(coroutine))
            return background[-1]

        cluster = Cluster(workload, ledger, random_for("cluster"), spawn)
        network = Network(cluster.server, ledger, scenario.faults, random_for("network"))
        tasks = Tasks(network, ledger, arguments, random_for("airflow"))
        Faults(cluster, network, scenario.faults, random_for("faults")).start()
        with boundary.installed(network.answer, seed):
            try:
                async with asyncio.timeout(_TASK_SECONDS) as limit:
                    ends = await (tasks.run_sensor_form() if scenario.sensors else tasks.run_owning_task())
            except TimeoutError:
                if not limit.expired():
                    raise
                ledger.violate(ENDS_IN_TIME, f"it still runs after {_TASK_SECONDS} s")
            await asyncio.sleep(_CLEAN_UP_SECONDS)
        for task in background:
            task.cancel()

    assert not network.unsupported, f"the simulator lacks {network.unsupported[0]}"
    ledger.check_restarts()
    if ends and cluster.store.objects:
        ledger.violate(NOTHING_LEFT, str(sorted(cluster.store.objects)))
    return Report(seed, ends, ledger.violations, ledger.timeline)

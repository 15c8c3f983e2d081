"""Under any order of pod events, API errors and crashes: one live attempt, no false success, nothing left."""

import asyncio
import os
import random

import pytest

from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import remove
from airflow_provider_trainjobs.lifecycle.submit import submit
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.manifests import Submission
from airflow_provider_trainjobs.render.validate import plan_job
from tests.harness.simulation import Crash, SimulatedBackend, VirtualLoop, World

SEEDS = int(os.environ.get("TRAINJOBS_TEST_SEEDS", 120))


class Nobody:
    def say(self, line):
        pass

    async def load(self):
        return None

    catch_up = load

    async def save(self, history):
        pass

    async def secret(self, source):
        return None


async def run_task(world):
    """As Airflow would: a crash is followed by a retry, a clear, or another triggerer."""
    roles = world.random.choice([{}, {"master": {"memory_per_node": "1Gi"}}])
    arguments = {
        "framework": "torch",
        "image": "i",
        "command": ["c"],
        "nodes": 2,
        "roles": roles,
        "startup_timeout": 60,
    }
    spec, plan = plan_job(arguments, Site())
    generation, try_number, job = 0, 0, None
    while True:
        backend = SimulatedBackend(world)
        owner = Owner("airflow", "dag", "task", "run", generation=generation)
        try:
            if job is None:
                try_number += 1
                submission = Submission(spec, plan, owner, try_number, secret_values={"TOKEN": "secret"})
                job = await submit(backend, submission, Nobody().say)
            outcome = await follow(backend, job, Goal.FINISHED, Nobody(), in_charge=True)
            if not outcome.diagnosis:
                whole = {name for (name, _), ranks in world.clean_exits.items() if len(ranks) == plan.nodes}
                assert job in whole, "success without an attempt in which every rank finished"
                assert outcome.result_json == "7" or outcome.result_unread
            assert await remove(backend, owner.labels, up_to_try=try_number)
            return outcome
        except (Crash, Problem):
            await asyncio.sleep(world.random.choice([0, 1, 20]))
            successor = world.random.choice(["triggerer", "retry", "retry", "clear"])
            job = job if successor == "triggerer" else None
            generation += successor == "clear"


async def simulate(seed, trouble):
    world = World(random.Random(seed), trouble)
    async with asyncio.TaskGroup() as tasks, asyncio.timeout(3600):
        cluster = tasks.create_task(world.run())
        outcome = await run_task(world)
        await asyncio.sleep(30)
        cluster.cancel()
    assert not world.objects
    assert not world.pods
    return outcome


def run(seed, trouble):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(simulate(seed, trouble))


def test_an_undisturbed_job_succeeds():
    assert [run(seed, 0).result_json for seed in range(5)] == ["7"] * 5


@pytest.mark.parametrize("first_seed", range(0, SEEDS, 20))
def test_the_guarantees_hold(first_seed):
    outcomes = []
    for seed in range(first_seed, first_seed + 20):
        print("seed", seed)
        outcomes.append(run(seed, trouble=(0.03, 0.1, 0.25)[seed % 3]))
    assert any(not outcome.diagnosis for outcome in outcomes)

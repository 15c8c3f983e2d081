"""Airflow's part: it runs tasks in processes, and follows a death with a retry, a clear or another triggerer."""

import asyncio
from functools import partial

from tests.simulation import ledger as invariants
from tests.simulation import product
from tests.simulation.network import ProcessDiedError
from tests.simulation.training import RESULT


class Tasks:
    """Retries never run out, but a verdict on the job ends its task."""

    def __init__(self, network, ledger, arguments, random):
        self._network, self._ledger, self._arguments, self._random = network, ledger, arguments, random

    async def run_owning_task(self):
        end = await self._run_operator(until="finished", deferrable=self._random.random() < 0.5)
        self._check(end, until="finished")
        return [end]

    async def run_sensor_form(self):
        ends = [await self._run_operator(until="submitted", deferrable=False)]
        self._check(ends[0], until="submitted")
        job = ends[0].job
        if ends[0].state == "green":
            goals = self._random.choice([["finished"], ["finished", "finished"], ["finished", "ready"]])
            ends = await asyncio.gather(*(self._run_sensor(job, until) for until in goals))
        self._ledger.note_unwanted()
        while job and not await self._in_process("teardown", product.Task(), partial(product.tear_down, job=job)):
            await self._pause()
        return ends

    async def _run_operator(self, until, deferrable):
        task = product.Task(self._arguments, until, deferrable)
        while True:
            task.try_number += 1
            end = await self._in_process("worker", task, product.start)
            if end and end.state == "deferred":
                end = await self._run_deferred(task, end.job)
            if end and end.state != "retry":
                return end
            await self._pause()
            if end is None and self._random.random() < 0.25:
                self._ledger.say("airflow", "the task is cleared")
                self._ledger.note_unwanted()
                task.clear()

    async def _run_deferred(self, task, job):
        while not (event := await self._in_process("triggerer", task, partial(product.run_trigger, job=job))):
            await self._pause()
        await self._pause()
        return await self._in_process("worker", task, partial(product.resume, job=job, outcome=event))

    async def _run_sensor(self, job, until):
        task = product.Task(until=until, deferrable=self._random.random() < 0.5)
        while True:
            await self._pause()
            end = await self._in_process("sensor", task, partial(product.run_sensor, job=job))
            if end and end.state != "retry":
                self._check(end, until)
                return end

    async def _in_process(self, role, task, step):
        """None if the process died."""

        def work(name):
            say, is_alive = partial(self._ledger.say, name), partial(self._network.is_alive, name)
            return step(product.Process(name, task, say, is_alive))

        try:
            return await self._network.run_process(role, work)
        except ProcessDiedError:
            return None

    async def _pause(self):
        await asyncio.sleep(self._random.choice([0, 1, 1, 15]))

    def _check(self, end, until):
        self._ledger.say("airflow", f"the wait until {until} ends {end.state}. {end.reason}")
        if end.state == "red":
            self._ledger.check_red(end.job, end.reason)
        elif until == "finished":
            self._ledger.check_green(end.job)
            wrong = end.result != RESULT and not end.result_unread
            if wrong and invariants.GREEN_ONLY_IF_FINISHED not in self._ledger.violations:
                self._ledger.violate(invariants.RIGHT_RESULT, f"it is {end.result!r}")

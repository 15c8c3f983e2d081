"""The way from Airflow's processes to the API server, and all that goes wrong on it."""

import asyncio
import itertools

import aiohttp

from tests.simulation import clock
from tests.simulation.api_server import watch_line
from tests.simulation.boundary import refusal

FAULTS = ("api_errors", "lost_wakeups", "process_death")
_LATENCY_SECONDS = (0.005, 0.01, 0.01, 0.02, 0.3)
_ERROR_CHANCE = 0.06
_WATCH_FAULT_CHANCE = 0.06
_DEATH_CHANCE = 0.02
_MAX_DEATHS = 3


class ProcessDiedError(Exception):
    pass


class Network:
    def __init__(self, server, ledger, faults, random):
        self._server, self._ledger, self._faults, self._random = server, ledger, faults, random
        self._processes, self._dead = {}, set()
        self._numbers = itertools.count(1)
        self._down_until = 0
        self.unsupported = []

    async def run_process(self, role, work):
        """Runs `work(name)` as a process whose requests come under that name. Raises ProcessDiedError."""
        while (left := self._down_until - clock.elapsed()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left + 1)
        name = f"{role}-{next(self._numbers)}"
        self._processes[name] = asyncio.create_task(work(name))
        try:
            result = await self._processes[name]
        except asyncio.CancelledError:
            if self.is_alive(name) or asyncio.current_task().cancelling():
                raise
        finally:
            del self._processes[name]
        if not self.is_alive(name):
            raise ProcessDiedError
        return result

    def is_alive(self, name):
        return name not in self._dead

    def kill(self, name=None):
        if self._processes and len(self._dead) < _MAX_DEATHS:
            self._end(name or self._random.choice(list(self._processes)))

    def stop_airflow(self, seconds):
        self._down_until = clock.elapsed() + seconds
        for name in self._processes:
            self._end(name)

    def _end(self, name):
        """Its clean-up code still runs, but no request of it arrives any more."""
        if name in self._processes and self.is_alive(name):
            self._ledger.say("fault", f"{name} dies")
            self._dead.add(name)
            self._processes[name].cancel()

    async def answer(self, request):
        await self._travel(request)
        if self._happens("api_errors", _ERROR_CHANCE):
            return refusal(self._random.choice([429, 500, 503, 504]), message="try again later")
        try:
            reply = await self._server.answer(request)
        except NotImplementedError as error:  # the product might swallow it
            self.unsupported.append(str(error))
            raise
        await self._travel(request)
        if self._happens("api_errors", _ERROR_CHANCE):
            raise aiohttp.ServerDisconnectedError
        if reply.stream and "watch" in request.params:
            reply.stream = self._unreliable(reply.stream, request)
        return reply

    async def _travel(self, request):
        await asyncio.sleep(self._random.choice(_LATENCY_SECONDS))
        if self._happens("process_death", _DEATH_CHANCE):
            self.kill(request.client)
        if not self.is_alive(request.client):
            raise asyncio.CancelledError

    async def _unreliable(self, watch, request):
        async for line in watch:
            if self._happens("lost_wakeups", _WATCH_FAULT_CHANCE):
                fault = self._random.choice(["lags", "ends", "expires", "goes silent"])
                self._ledger.say("fault", f"{request.client}'s watch of {request.path.rpartition('/')[2]} {fault}")
                if fault == "expires":
                    yield watch_line("ERROR", refusal(410, "Expired", "too old resource version").body)
                if fault in ("ends", "expires"):
                    return
                await asyncio.sleep(self._random.uniform(1, 20) if fault == "lags" else 3600)
            yield line

    def _happens(self, fault, chance):
        return fault in self._faults and self._random.random() < chance

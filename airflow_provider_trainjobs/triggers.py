"""Waits for a job in the triggerer. All jobs of a connection and namespace share one set of watches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_provider_trainjobs.backends.concurrency import import_off_the_loop

_WORK = "airflow_provider_trainjobs.runtime.trigger_run"
_removals: set[asyncio.Task[None]] = set()


class TrainJobTrigger(BaseTrigger):
    """`try_number` is set by the operator that owns the job. Without it, a cancelled trigger leaves the job alone."""

    def __init__(
        self,
        job: dict[str, Any],
        goal: str,
        try_number: int | None = None,
        format: int = 1,
        deadline: float | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.job, self.goal, self.try_number, self.format = job, goal, try_number, format
        self.deadline = deadline
        self._fired = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"job": self.job, "goal": self.goal, "try_number": self.try_number, "format": self.format}
        return f"{__name__}.TrainJobTrigger", arguments | ({"deadline": self.deadline} if self.deadline else {})

    async def run(self) -> AsyncIterator[TriggerEvent]:
        outcome = await (await import_off_the_loop(_WORK)).outcome_of(self)
        self._fired = True
        yield TriggerEvent({"job": self.job, "goal": self.goal, "outcome": outcome})

    async def on_kill(self) -> None:
        if self._fired or self.try_number is None:
            return
        # Airflow gives on_kill 30 s, and before 3.4.1 only one. The removal goes on for as long as it takes.
        removal = asyncio.create_task(self._release_job())
        _removals.add(removal)
        removal.add_done_callback(_removals.discard)
        await asyncio.shield(removal)

    async def _release_job(self) -> None:
        await (await import_off_the_loop(_WORK)).release_job(self)

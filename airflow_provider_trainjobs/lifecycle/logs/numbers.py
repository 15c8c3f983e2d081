"""Takes a job's numbers from the lines of its log."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow_provider_trainjobs.judge import curves
from airflow_provider_trainjobs.judge.printed_numbers import METRICS_MARKER, leading_number, read_mapping, read_report
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.logs.lines import CURVES_MARK
from airflow_provider_trainjobs.model.patterns import compiled

_QUOTED_CHARACTERS = 200
# A line's length times its patterns' instructions bounds the work. This much takes a millisecond at the worst.
_QUICK_SEARCH_WORK = 100_000
# One thread for all jobs, so that slow patterns take neither the event loop, nor its threads, nor every core.
_slow_searches = ThreadPoolExecutor(1, "trainjobs-patterns")


class NumberReader:
    def __init__(self, keeper: HistoryKeeper, patterns: Mapping[str, str]) -> None:
        self._keeper = keeper
        self._patterns: dict[str, Any] = {}
        for name, pattern in patterns.items():
            try:
                self._patterns[name] = compiled(pattern)
            except ValueError as error:  # Another release has submitted the job.
                self._say_once(name, f"the pattern for {name} is left out, as it {error}.")
        self._instructions = sum(pattern.programsize for pattern in self._patterns.values())

    async def search(self, line: str) -> dict[str, str]:
        """What the patterns' groups hold. It changes nothing, so it may be cancelled."""
        if not self._patterns or line.startswith(CURVES_MARK):
            return {}
        if len(line) * self._instructions <= _QUICK_SEARCH_WORK:
            return self._groups(line)
        return await asyncio.get_running_loop().run_in_executor(_slow_searches, self._groups, line)

    def read(self, line: str, groups: Mapping[str, str], at: float) -> None:
        if line.startswith(CURVES_MARK):
            self._report(read_mapping(line.removeprefix(CURVES_MARK)).numbers, at, from_library=True)
            return
        reading = read_report(line)
        printed = reading.numbers if reading else {}
        matched = self._numbers_in({name: text for name, text in groups.items() if name not in printed})
        if numbers := printed | matched:
            self._report(numbers, at)
        if reading and reading.problem:
            quoted = line[line.index(METRICS_MARKER) :][:_QUOTED_CHARACTERS]
            self._say_once(
                METRICS_MARKER,
                f"a {METRICS_MARKER} line was {'read only in part' if printed else 'not read'}, "
                f'as {reading.problem}: {quoted}. The form is {METRICS_MARKER} {{"step": 20, "loss": 0.05}}.',
            )

    def _groups(self, line: str) -> dict[str, str]:
        matches = {name: pattern.search(line) for name, pattern in self._patterns.items()}
        return {name: found[1] for name, found in matches.items() if found and found[1] is not None}

    def _numbers_in(self, groups: Mapping[str, str]) -> dict[str, float]:
        numbers = {}
        for name, text in groups.items():
            if (number := leading_number(text)) is None:
                self._say_once(name, f"the pattern for {name} found {text[:_QUOTED_CHARACTERS]!r}, which is no number.")
            else:
                numbers[name] = number
        return numbers

    def _report(self, numbers: Mapping[str, float], at: float, *, from_library: bool = False) -> None:
        history = self._keeper.history
        curves.report(history, numbers, at, from_library=from_library)
        for name, step in curves.newly_not_finite(history).items():
            self._keeper.say(f"Job {history.job}: {name} is not finite at step {step:.12g}. The job runs on.")

    def _say_once(self, topic: str, text: str) -> None:
        """The history remembers, so that a trigger that moves does not say it again."""
        history = self._keeper.history
        if topic not in history.mentioned:
            history.mentioned.append(topic)
            self._keeper.say(f"Job {history.job}: {text} This is said once, and the job runs on.")

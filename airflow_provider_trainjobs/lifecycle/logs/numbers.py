"""Takes a job's numbers from the lines of its log."""

from collections.abc import Mapping

from airflow_provider_trainjobs.judge import curves
from airflow_provider_trainjobs.judge.printed_numbers import METRICS_MARKER, read_mapping, read_report
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.logs.lines import CURVES_MARK

_QUOTED_CHARACTERS = 200


class NumberReader:
    def __init__(self, keeper: HistoryKeeper) -> None:
        self._keeper = keeper

    def read(self, line: str, at: float, patterns: Mapping[str, str]) -> None:
        if line.startswith(CURVES_MARK):
            self._report(read_mapping(line.removeprefix(CURVES_MARK)).numbers, at, from_library=True)
        elif reading := read_report(line):
            self._report(reading.numbers, at)
            if reading.problem:
                quoted = line[line.index(METRICS_MARKER) :][:_QUOTED_CHARACTERS]
                self._say_once(
                    METRICS_MARKER,
                    f"a {METRICS_MARKER} line was {'read only in part' if reading.numbers else 'not read'}, "
                    f'as {reading.problem}: {quoted}. The form is {METRICS_MARKER} {{"step": 20, "loss": 0.05}}.',
                )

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

"""Reads lines as a watcher does, for their numbers."""

from types import SimpleNamespace

from airflow_provider_trainjobs.lifecycle.logs.numbers import NumberReader
from airflow_provider_trainjobs.model.history import Accounting, History


def read(lines, patterns=None, history=None):
    """Returns the history, and what the task log was told."""
    history, said = history or History(job="space/job", accounting=Accounting()), []
    reader = NumberReader(SimpleNamespace(history=history, say=said.append))
    for line in lines:
        reader.read(line, 0, patterns or {})
    return history, said

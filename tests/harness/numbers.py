"""Reads lines as a watcher does, for their numbers."""

import asyncio
from types import SimpleNamespace

from airflow_provider_trainjobs.lifecycle.logs.numbers import NumberReader
from airflow_provider_trainjobs.model.history import Accounting, History


def read(lines, patterns=None, history=None):
    """Returns the history, and what the task log was told."""
    return asyncio.run(read_in_this_loop(lines, patterns, history))


async def read_in_this_loop(lines, patterns=None, history=None):
    history, said = history or History(job="space/job", accounting=Accounting()), []
    reader = NumberReader(SimpleNamespace(history=history, say=said.append), patterns or {})
    for line in lines:
        reader.read(line, await reader.search(line), 0)
    return history, said

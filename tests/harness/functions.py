"""Runs a packed function as a pod would."""

import os
import subprocess
import sys

from airflow_provider_trainjobs.arguments.functions.packing import RUNNER, function_files
from tests.harness.projects import write_files

# $TRAINJOBS_TEST_PYTHONS names further Pythons to stand in for an image's, joined by colons.
PYTHONS = [sys.executable, *filter(None, os.environ.get("TRAINJOBS_TEST_PYTHONS", "").split(":"))]


def run_as_a_pod(folder, function, *args, env=None, python=(sys.executable, "-IS"), **kwargs):
    """Returns the traceback, the result's text or None. The pod's Python has no packages, unless it is told."""
    write_files(folder, function_files(function, args, kwargs))
    result = folder / "result"
    own = {"TRAINJOB_FILES_DIR": str(folder), "TRAINJOB_RESULT_FILE": str(result), "TRAINJOB_NODE_RANK": "0"}
    done = subprocess.run([*python, folder / RUNNER], env=own | (env or {}), capture_output=True, text=True)
    return done.stderr if done.returncode else result.read_text() if result.exists() else None

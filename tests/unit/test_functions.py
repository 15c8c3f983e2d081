"""Decorated functions, packed and then run by a Python that sees none of this package."""

import functools
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from airflow_provider_trainjobs.arguments.functions.launch import calling
from airflow_provider_trainjobs.arguments.functions.packing import RUNNER, function_files
from airflow_provider_trainjobs.model.diagnosis import Problem

LIMIT = 3


@pytest.fixture
def run(tmp_path):
    def run(function, *args, env=None, **kwargs):
        for name, text in function_files(function, args, kwargs).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        result = tmp_path / "result"
        own = {"TRAINJOB_FILES_DIR": str(tmp_path), "TRAINJOB_RESULT_FILE": str(result), "TRAINJOB_NODE_RANK": "0"}
        command = [sys.executable, "-IS", tmp_path / RUNNER]
        done = subprocess.run(command, env=own | (env or {}), capture_output=True, text=True)
        return done.stderr if done.returncode else result.read_text() if result.exists() else None

    return run


def test_a_function_keeps_its_text_and_its_own_names(run):
    def work(depth: Path, *, text="é") -> date:
        import array
        from dataclasses import dataclass

        @dataclass
        class Point:
            x: int
            y: int = 2

        lines = """
# not a comment
        indented"""
        return work(depth - 1) if depth else [lines, text, array.array("i", [Point(1).y]), [n for n in range(2)]]  # noqa: C416

    assert json.loads(run(work, 2)) == ["\n# not a comment\n        indented", "é", [2], [0, 1]]


def test_only_rank_0_hands_back_its_value(run):
    def work():
        return {1}

    assert run(work, env={"RANK": "1"}) is None
    assert run(work, env={"RANK": "0", "OMPI_COMM_WORLD_RANK": "1"}) is None
    assert run(work, env={"RANK": "0", "TRAINJOB_NODE_RANK": "2"}) == "Bad return value: JSON cannot hold a set"


def test_a_traceback_has_only_the_users_lines(run):
    def work(by):
        return 1 / by

    frames = [line.strip() for line in run(work, by=0).splitlines()[1:3]]
    assert frames == [f'File "{__file__}", line {work.__code__.co_firstlineno + 1}, in work', "return 1 / by"]


def uses_globals(rate=LIMIT):
    return [json.dumps(each) for each in range(rate)]


def uses_its_file():
    return __file__


def closure():
    size = 1

    def inner():
        return size

    return inner


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (uses_globals, "uses LIMIT, json from outside"),
        (uses_its_file, "uses __file__ from outside"),
        (closure(), "uses size from outside"),
        (functools.cache(generator), "has another decorator"),
        (generator, "neither async nor a generator"),
        (lambda: 1, "written with `def`"),
    ],
)
def test_what_cannot_reach_a_pod_is_refused(function, complaint):
    with pytest.raises(Problem, match=complaint):
        function_files(function, [], {})


def nothing(day=None):
    pass


def test_an_argument_that_is_not_json_is_named():
    with pytest.raises(Problem, match="argument day: JSON cannot hold a date"):
        function_files(nothing, [], {"day": date(2026, 1, 1)})


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ({"framework": "torch"}, "python3"),
        ({"framework": "torch", "gpus_per_node": "8"}, "python3 -m torch.distributed.run"),
        ({"framework": "torch", "nodes": (1, 2)}, "python3 -m torch.distributed.run"),
        ({"framework": "jax", "gpus_per_node": 8}, "python3"),
        ({"framework": "horovod"}, "mpirun python3"),
        ({"framework": "torch", "command": ["/opt/python"]}, "/opt/python"),
    ],
)
def test_the_launcher_suits_the_job(arguments, command):
    assert calling(nothing, [], {}, {"image": "image", **arguments})["command"] == command.split()

"""Decorated functions, packed and then run by a Python that sees none of this package."""

import collections
import dataclasses
import enum
import functools
import json
import logging
import math
import os.path as paths
import random
import re
import subprocess
import sys
import threading
import typing
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import msgspec
import pendulum
import pydantic
import pytest
from airflow.sdk import Variable
from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.definitions.mappedoperator import is_mappable_value

from airflow_provider_trainjobs.arguments.functions.launch import calling
from airflow_provider_trainjobs.arguments.functions.packing import function_files
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.pod.function_values import TAG
from airflow_provider_trainjobs.runtime.conclusion import result_of
from airflow_provider_trainjobs.runtime.return_value import return_value
from airflow_provider_trainjobs.runtime.typed_value import TypedValue
from airflow_provider_trainjobs.ui.plugin import TrainJobsPlugin
from tests.harness.functions import PYTHONS, run_as_a_pod
from tests.harness.waiting import wait_until

LIMIT = 3


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_as_a_pod, tmp_path)


def through_xcom(value):
    """The supervisor's channel is MessagePack, and the database holds JSON."""
    sent = msgspec.msgpack.decode(msgspec.msgpack.encode(BaseXCom.serialize_value(value)))
    return BaseXCom.deserialize_value(SimpleNamespace(value=json.loads(json.dumps(sent, allow_nan=False))))


def returned(text, function):
    task = SimpleNamespace(do_xcom_push=True, multiple_outputs=False)
    return return_value(json.loads(text), function, task)


@pytest.fixture
def call(run, mocker):
    """To the pod, and back through XCom, with this file as the DAG file."""
    TrainJobsPlugin()
    mocker.patch(
        "airflow_provider_trainjobs.runtime.typed_value._DAG_MODULE", re.compile(f"^(?={re.escape(__name__)}$)")
    )
    return lambda function, *args, **options: through_xcom(returned(run(function, *args, **options), function))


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
        return 1

    assert run(work, env={"RANK": "1"}) is None
    assert run(work, env={"RANK": "0", "OMPI_COMM_WORLD_RANK": "1"}) is None
    assert run(work, env={"RANK": "0", "TRAINJOB_NODE_RANK": "2"}) == "1"


def test_a_traceback_has_only_the_users_lines(run):
    def work(by):
        return 1 / by

    frames = [line.strip() for line in run(work, by=0).splitlines()[1:3]]
    assert frames == [f'File "{__file__}", line {work.__code__.co_firstlineno + 1}, in work', "return 1 / by"]


class Schedule(enum.Enum):
    WARM = (1, 2)
    FLAT = "flat"


class Split(typing.NamedTuple):
    name: str
    share: float


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float
    schedule: Schedule = Schedule.FLAT

    def __post_init__(self):
        object.__setattr__(self, "rate", self.rate and self.rate * 2)


class Config(pydantic.BaseModel):
    out: Path
    sizes: dict[int, float] = {}


def random_value(rng, depth, *, hashable=False):
    leaves = [
        *(None, True, 0, 1, -(10**30), 1.0, -0.0, math.inf, 1e-320, 2j, Decimal("1.10"), uuid.UUID(int=7)),
        *("", "1", "é\U0001f600\0\ud800", TAG, bytes(range(250, 256)), Path("/a b"), Schedule.WARM, Settings(0.5)),
        *(date(2026, 1, 31), time(1, 2, 3, 4), time(1, tzinfo=UTC), timedelta(-1, 2, 3), datetime(2026, 1, 1)),
        datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=-3))),
    ]
    if not depth or rng.random() < 0.3:
        return rng.choice(leaves)
    keys = [random_value(rng, depth - 1, hashable=True) for _ in range(rng.randrange(4))]
    items = [random_value(rng, depth - 1, hashable=hashable) for _ in keys]
    forms = [tuple(items), frozenset(keys), Split("test", items[0] if items else 0)]
    if not hashable:
        pairs = list(zip(keys, items, strict=True))
        forms += [items, set(keys), dict(pairs), collections.OrderedDict(pairs), {TAG: "tuple", "value": items}]
        forms += [{"__classname__": items}, {"__type": "tuple", "__var": items}, {1: items, "1": keys}]
    return rng.choice(forms)


def with_types(value):
    if isinstance(value, dict):
        return type(value), [(with_types(key), with_types(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(with_types(item)) for item in value)
    return type(value), [with_types(item) for item in value] if isinstance(value, list | tuple) else repr(value)


def echo(value):
    return value


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("seed", range(3))
def test_any_value_goes_there_and_back_equal_and_of_the_same_type(call, python, seed):
    rng = random.Random(seed)
    values = [random_value(rng, 3) for _ in range(80)]
    assert with_types(call(echo, values, python=[python, "-IS"])) == with_types(values)


def test_the_function_itself_sees_the_types(call):
    def work(weights, day, settings):
        return [weights.get(1, 1.0), day.isoformat(), settings.rate, settings.schedule is Schedule.FLAT]

    logical_date = pendulum.datetime(2026, 1, 31, tz="Europe/Paris")
    assert call(work, {0: 1.0, 1: 5.0}, logical_date, Settings(1)) == [5.0, "2026-01-31T00:00:00+01:00", 2, True]


def test_values_that_need_a_package_of_the_image(call):
    ambiguous = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    values = [Config(out="/x", sizes={"1": 2}), pendulum.datetime(2026, 1, 31, tz="Europe/Paris"), ambiguous]
    assert with_types(call(echo, values, python=[sys.executable, "-I"])) == with_types(values)


def test_an_array_arrives_as_one(call):
    numpy = pytest.importorskip("numpy")

    def work(weights, rate):
        return [repr(weights * 2), repr(rate)]

    values = numpy.array([[1, 2]], "float32"), numpy.float32(0.1)
    assert call(work, *values, python=[sys.executable, "-I"]) == work(*values)


PATTERN = re.compile(r"\d+")
DEFAULTS = Settings(0.25, Schedule.WARM)
log = logging.getLogger("training")


@functools.cache
def countdown(number):
    return [] if not number else [number, *countdown(number - 1)]


def test_what_the_function_uses_of_its_file_travels_with_it(call):
    size = 2

    def scaled(number):
        return number * size

    def work(out=Path("/x"), limit=LIMIT):
        found = [scaled(each) for each in countdown(limit)], PATTERN.findall("a12"), DEFAULTS.schedule.value
        return [*found, json.dumps(log.name), paths.basename(out)]

    assert call(work) == [[6, 4, 2], ["12"], (1, 2), '"training"', "x"]


def fails(by):
    return 1 / by


def test_a_traceback_shows_a_helpers_lines_and_nothing_else_of_the_file_is_sent(run):
    def work():
        fails(0)

    assert f"line {fails.__code__.co_firstlineno + 1}, in fails\n    return 1 / by" in run(work)
    assert "countdown" not in "".join(function_files(work, [], {}).values())


LOCK = threading.Lock()


def uses_a_lock():
    return [LOCK for _ in range(LIMIT)]


def uses_airflow():
    return Variable.get("key")


def uses_a_module_beside_it():
    wait_until(bool, "")


def uses_its_file():
    return __file__


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (uses_a_lock, "LOCK is a lock, which cannot travel"),
        (uses_airflow, "Variable comes from airflow"),
        (uses_a_module_beside_it, "wait_until comes from tests, beside the DAG file; send that with `files`"),
        (uses_its_file, "uses __file__"),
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


def test_an_argument_that_cannot_travel_is_named():
    with pytest.raises(Problem, match=re.escape("argument day['when'][0] is a lock")):
        function_files(nothing, [], {"day": {"when": [LOCK]}})


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("{'model': object()}", "the return value['model'] is a object"),
        ("'x' * 70000", "the return value is 70,002 bytes"),
        ("{'out': [1, __import__('urllib.parse').parse.urlsplit('')]}", "the return value['out'][1] holds a SplitRes"),
        ("__import__('collections').namedtuple('Inside', 'a')(1)", "Inside is a class that the DAG file neither"),
    ],
)
def test_a_bad_return_value_is_called_that(run, expression, complaint):
    def work(text):
        return eval(text)

    with pytest.raises(Problem, match=re.escape(complaint)) as caught:
        returned(run(work, expression), work)
    assert "json.dump" not in str(caught.value)


def test_only_what_xcom_would_change_is_wrapped(run):
    stored = BaseXCom.serialize_value(returned(run(echo, {"loss": [0.5], "pair": (1,), "out": Path("/x")}), echo))
    assert (stored["loss"], stored["pair"]["__classname__"]) == ([0.5], "builtins.tuple")
    assert stored["out"]["__classname__"] == "airflow_provider_trainjobs.runtime.typed_value.TypedValue"


def test_a_dict_with_other_keys_can_be_expanded_and_gives_its_outputs(run, mocker):
    TrainJobsPlugin()
    task, ti = SimpleNamespace(do_xcom_push=True, multiple_outputs=True), mocker.Mock()
    value = return_value(json.loads(run(echo, {0: b"a", "1": "text", 1: "number"})), echo, task, ti)
    assert (is_mappable_value(value), len(value), task.multiple_outputs) == (True, 3, False)
    assert {each.args[0]: through_xcom(each.args[1]) for each in ti.xcom_push.mock_calls} == {"0": b"a", "1": "text"}


READER = """
import importlib.util, json, sys
from airflow.sdk._shared.module_loading.dag_file import get_unique_dag_module_name
from airflow.sdk.serde import deserialize
from airflow.sdk.listener import get_listener_manager

get_listener_manager()  # As each task does at its start.
spec = importlib.util.spec_from_file_location(get_unique_dag_module_name(sys.argv[1]), sys.argv[1])
spec.loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
print(deserialize(json.loads(sys.argv[2])))
"""


def test_another_process_reads_a_stored_value_under_airflows_default_settings(tmp_path):
    (dag_file := tmp_path / "sweep.py").write_text("import typing\nclass Best(typing.NamedTuple):\n rate: float")
    pairs = [[0, {TAG: "record", "value": ["dag/sweep:Best", {"rate": 0.1}, {}]}]]
    stored = {
        "__classname__": "airflow_provider_trainjobs.runtime.typed_value.TypedItems",
        "__version__": 1,
        "__data__": json.dumps({TAG: "dict", "value": pairs}),
    }
    output = subprocess.check_output([sys.executable, "-c", READER, dag_file, json.dumps(stored)], text=True)
    assert output.splitlines()[-1] == "{0: Best(rate=0.1)}"


def test_a_stored_value_cannot_make_an_object_that_airflow_does_not_allow():
    with pytest.raises(ImportError, match="only the tasks of its own DAG file"):
        TypedValue.deserialize(json.dumps({TAG: "record", "value": [f"{__name__}:Settings", {"rate": 1}]}), 1)


def test_a_refused_return_value_is_whole_in_the_log(run, mocker):
    def work():
        return ["x" * 1000, collections.namedtuple("Inside", "a")(1)]

    said, outcome = [], mocker.Mock(diagnosis=None, result_json=run(work))
    with pytest.raises(Exception, match="Inside is a class"):
        result_of(outcome, mocker.Mock(), said.append, expected=True)
    assert outcome.result_json in said[-1]


def test_a_result_cannot_name_code_to_run():
    forged = {TAG: "record", "value": ["subprocess:Popen", {"args": "true"}]}
    with pytest.raises(Problem, match="Airflow cannot take"):
        return_value(forged, None)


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

"""DAG files as people write them for Python 3.14, with their function run by older Pythons too."""

import importlib.util
import json
import subprocess
import sys
import textwrap

import pytest

from airflow_provider_trainjobs.arguments.functions.launch import calling
from airflow_provider_trainjobs.arguments.functions.packing import function_files
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.requirements import Requirements
from tests.harness.functions import PYTHONS, run_as_a_pod
from tests.harness.projects import write_files

JOB = {"framework": "plain", "image": "image"}
each_python = pytest.mark.parametrize("python", PYTHONS)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns the function `work` of a DAG file with that text."""

    def loaded(text):
        (tmp_path / "dags").mkdir()
        (path := tmp_path / "dags/dag.py").write_text(textwrap.dedent(text))
        module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("dag", path))
        monkeypatch.setitem(sys.modules, "dag", module)
        spec.loader.exec_module(module)
        return module.work

    return loaded


SOURCES = {
    "annotations": """
        import dataclasses, typing
        if typing.TYPE_CHECKING:
            from torch import Tensor
        from airflow.sdk import Context

        @dataclasses.dataclass
        class Node:
            size: int = 1
            sizes: list[int] | None = None
            following: Node | None = None
            weight: Tensor = None
            KINDS: typing.ClassVar[dict[str, int]] = {}

            def grown(self, context: Context = None) -> Node:
                return Node(self.size + 1)

        def work() -> dict[str, Tensor]:
            def inner(size: int | None) -> Tensor:
                return size
            fields = dataclasses.fields(Node)
            return [inner(Node().grown().size), fields[0].type is int, len(fields)]
    """,
    "except": """
        def work():
            try:
                return int("é")
            except KeyError, ValueError:
                return "caught"
    """,
    "f-strings": """
        def work():
            row = {"é": 1.25}
            text = "loss " f"{row["é"]:.1f} {row["é"]=}"
            return [text, f"{
                row["é"]
            }", f'''{row["é"]}
            '''.strip()]
    """,
    "type parameters": """
        def first[
            T: (int, str)
        ](items: list[T]) -> T:
            return items[0]

        def work():
            return first([3])
    """,
    "defaults in a loop": """
        import random
        functions = []
        for rate in (0.1, 0.2):
            def work(rate=rate, *, seed=random.random()):
                return [rate, seed]
            functions.append(work)
        work = functions[0]
    """,
    "a default from an enclosing function": """
        from pathlib import Path
        def pipeline():
            out = Path("/x")
            def work(out=out, convert=str):
                return convert(out)
            return work
        work = pipeline()
    """,
    "a name that is imported twice": """
        from math import floor as rounded
        from math import ceil as rounded
        def work():
            return rounded(1.5)
    """,
    "classes that use each other": """
        import dataclasses
        @dataclasses.dataclass
        class Base:
            size: int = 1
            def variants(self):
                return [Large().size, DEFAULT.size]
        DEFAULT = Base(2)
        @dataclasses.dataclass
        class Large(Base):
            size: int = DEFAULT.size * 10
        def work():
            return Base().variants()
    """,
    "aliases and type variables": """
        import dataclasses, typing
        from typing import Literal, Optional
        T = typing.TypeVar("T")
        Mode = Literal["full", "lora"]
        Rate = Optional[float]
        @dataclasses.dataclass
        class Box(typing.Generic[T]):
            item: T
            mode: Mode = "lora"
            rate: Rate = None
        type Unread = dict[str, int | None]
        def work():
            def inner(batch: Unread): ...
            return [Box(1).mode, *typing.get_args(dataclasses.fields(Box)[1].type)]
    """,
    "a lambda, and classes that a call makes": """
        import collections, enum
        Point = collections.namedtuple("Point", "x y")
        Color = enum.Enum("Color", "RED BLUE")
        ORIGIN = Point(0, 1)
        square = lambda number: number * number
        def work():
            return [ORIGIN.y, Color.BLUE.value, square(3)]
    """,
    "a decorator that reads annotations": """
        import functools
        def coerced(function):
            @functools.wraps(function)
            def call(value):
                return function(function.__annotations__["value"](value))
            return call
        @coerced
        def double(value: int):
            return value * 2
        def work():
            return double("2")
    """,
    "what a value holds besides its fields": """
        import collections, dataclasses
        @dataclasses.dataclass
        class Run:
            batch: int
            later: int = dataclasses.field(init=False)
            def __post_init__(self):
                self.total = self.batch * 8
        RUN, COUNTS = Run(2), collections.defaultdict(list, a=[1])
        def work():
            return [RUN.total, COUNTS["a"], COUNTS["b"]]
    """,
    "a class from a factory": """
        import dataclasses
        lr = 5
        def make(lr):
            @dataclasses.dataclass
            class Config:
                rate: float = lr
                decay: float = dataclasses.field(default=lr / 2, repr=False)
                rates: list = dataclasses.field(default_factory=lambda: [lr])
                @property
                def doubled(self):
                    return lr * 2
            def work():
                return [Config().rate, Config().decay, Config().rates, Config().doubled, repr(Config()).count("decay")]
            return work
        work, _ = make(0.1), make(0.001)
    """,
    "attributes that are set after the class": """
        import dataclasses
        class Config:
            lr = 0.1
            BEST = None
            sizes = []
            class Data:
                batch = 1
        @dataclasses.dataclass
        class Run:
            epochs: int = 1
        Config.lr, Config.added, Config.Data.batch, Run.epochs, Config.BEST = 0.001, 2, 3, 4, Run(5)
        Config.sizes.append(6)
        def scale(): return scale.by
        scale.by = 7
        def work():
            found = [Config.lr, Config.added, Config.Data.batch, Run.epochs, Run().epochs]
            return [*found, Config.BEST.epochs, Config.sizes, scale()]
    """,
    "defaults whose names have moved on": """
        import dataclasses, enum, os, typing
        EPOCHS = 1
        @dataclasses.dataclass
        class Config:
            class Mode(enum.Enum):
                SHORT = EPOCHS
                LONG = enum.auto()
            epochs: int = EPOCHS
            path: str = os.environ.get("PATH", "none")
            mode: Mode = Mode.LONG
            __hidden = EPOCHS
            def total(self, epochs=EPOCHS):
                return epochs + self.__hidden
            @staticmethod
            def more(*, epochs=EPOCHS + 1):
                return epochs
        class Row(typing.NamedTuple):
            epochs: int = EPOCHS
        EPOCHS = 10
        def work():
            config = Config()
            return [config.epochs, config.path, config.mode.value, config.total(), Config.more(), Row().epochs, EPOCHS]
    """,
    "a default from a helper, and other descriptors": """
        import abc, dataclasses, enum, functools
        def option(default): return dataclasses.field(default=default, metadata={"help": "h"})
        class Planet(enum.Enum):
            EARTH = (1, 2)
            def __new__(cls, number, moons):
                member = object.__new__(cls)
                member._value_, member.moons = number, moons
                return member
        class Base(abc.ABC):
            __slots__ = ("size",)
            def call(self): return 1
            forward = call
            @classmethod
            def made(cls, size=2): return size
        @dataclasses.dataclass
        class Config(Base):
            rate: float = option(0.1)
            @functools.cached_property
            def doubled(self): return self.rate * 2
        def work():
            help = dataclasses.fields(Config)[0].metadata["help"]
            return [help, Config().doubled, Config().forward(), Config.made(), Planet.EARTH.moons]
    """,
    "a decorated task that names itself": """
        from airflow.sdk import task
        @task.trainjob(framework="plain", image="image")
        def count(left=2):
            return left and count.__name__
        work = count.function
    """,
    "what a class shares, and what it makes anew": """
        import threading
        SEEN = []
        class Counter:
            seen = SEEN
            lock = threading.Lock()
            size = property(lambda self: len(SEEN))
        def work():
            with Counter.lock:
                return [Counter.seen is SEEN, Counter().size]
    """,
    "a base and an import from an enclosing function": """
        class Base:
            size = 1
        def pipeline():
            from dataclasses import dataclass
            class Base:
                size = 2
            @dataclass
            class Config(Base): ...
            def work():
                return Config().size
            return work
        work = pipeline()
    """,
}


@each_python
@pytest.mark.parametrize("name", SOURCES)
def test_it_gives_what_it_gives_in_airflow(load, tmp_path, name, python):
    work = load(SOURCES[name])
    assert run_as_a_pod(tmp_path, work, python=[python, "-IS"]) == json.dumps(work())


@each_python
def test_a_process_that_is_not_forked_finds_the_files_helpers(load, tmp_path, python):
    work = load("""
        import multiprocessing
        def square(number):
            return number * number
        def work():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map_async(square, [3]).get(5)
    """)
    assert run_as_a_pod(tmp_path, work, python=[python, "-IS"]) == "[9]"


@each_python
def test_what_describes_the_interpreter_is_the_pods_own(load, tmp_path, python):
    work = load("""
        import sys
        from sys import argv, executable
        def work():
            return [executable == sys.executable, argv == sys.argv]
    """)
    assert run_as_a_pod(tmp_path, work, python=[python, "-IS"]) == "[true, true]"


@each_python
@pytest.mark.parametrize(
    ("line", "minor"), [("return len(t'{1}'.values)", 14), ("type Rate = float", 12), ("x = f'{'\\n'.join('a')}'", 12)]
)
def test_syntax_that_the_image_lacks_is_named(load, tmp_path, python, line, minor):
    work = load(f"import os\n\ndef work():\n    {line}\n    return 1")
    its_minor = int(subprocess.check_output([python, "-c", "import sys; print(sys.version_info[1])"]))
    output = run_as_a_pod(tmp_path, work, python=[python, "-IS"])
    refusal = f"dag.py, line 4: work uses syntax that the image's Python 3.{its_minor} lacks"
    assert output == "1" if its_minor >= minor else refusal in output, output


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "from math import floor\nimport functools\nfloor = functools.partial(floor)\ndef work(): return floor(1)",
            "floor is a partial",
        ),
        (
            "from math import ceil, floor\nfloor, ceil = ceil, floor\ndef work(): return floor(1)",
            "floor is a builtin_function_or_method",
        ),
        (
            "found = []\nfor how in (min, max):\n def work(how=how): pass\n found.append(work)\nwork = found[0]",
            "the default of how is a builtin_function_or_method",
        ),
        ("rate = 1\nscale = lambda x, by=rate: x * by\nrate = 2\ndef work(): return scale(1)", "scale is a function"),
        ("scale = lambda x: x\nscale = lambda x: -x\ndef work(): return scale(1)", "scale is a function"),
        ("class Name(str): pass\nNAME = Name('a')\ndef work(): return NAME", "NAME is a Name"),
        ("import array\nSIZES = array.array('i', [1])\ndef work(): return SIZES * 2", "SIZES is a array"),
        (
            "seed = 42\ndef split(): return seed\ndef make(seed):\n def work(): return [seed, split()]\n return work\n"
            "work = make(7)",
            "seed names two different things",
        ),
        (
            "def best(): return max(1, 2)\ndef make(max):\n def work(): return [max, best()]\n return work\n"
            "work = make(7)",
            "max names two different things",
        ),
        (
            "def fit(): return 1\ndef twice(): return fit() * 2\ndef make():\n def fit(): return twice()\n return fit\n"
            "work = make()",
            "fit names two different things",
        ),
        ("class Config:\n how = min\nConfig.how = max\ndef work(): return Config", "Config.how is a builtin"),
        ("class Config:\n ways = []\nConfig.ways.append(max)\ndef work(): return Config", r"Config.ways\[0\] is a"),
        (
            "N = [1]\nclass Config:\n steps = range(len(N))\nN.append(2)\ndef work(): return Config",
            "Config uses N, which",
        ),
        ("N = 1\nclass Config:\n steps = range(N)\nN = 2\ndef work(): return Config", "Config uses N, which"),
        ("import os\nclass Config:\n steps = iter(os.getenv('PATH'))\ndef work(): return Config", "environment"),
        (
            "import functools\nN = 1\n@functools.lru_cache(N)\ndef load(): pass\nN = 2\ndef work(): return load()",
            "load uses N, which",
        ),
    ],
)
def test_what_would_arrive_as_something_else_is_refused(load, text, complaint):
    with pytest.raises(Problem, match=complaint):
        function_files(load(text), [], {})


def test_a_pydantic_model_keeps_its_private_values_and_which_fields_were_set(load, tmp_path):
    work = load("""
        import pydantic
        class Config(pydantic.BaseModel):
            rate: float = 0.1
            epochs: int = 1
            _origin: str = "default"
        CONFIG = Config(epochs=2)
        CONFIG._origin = "sweep"
        def work():
            return [CONFIG.model_dump(exclude_unset=True), CONFIG._origin]
    """)
    assert run_as_a_pod(tmp_path, work, python=[sys.executable, "-I"]) == json.dumps(work())


def test_a_pydantic_model_keeps_its_defaults(load, tmp_path):
    work = load("""
        import pydantic
        def make(lr):
            class Config(pydantic.BaseModel):
                model_config = pydantic.ConfigDict(frozen=True)
                rate: float = lr
                decay: float = pydantic.Field(lr / 2, gt=0)
                rates: list = pydantic.Field(default_factory=lambda: [lr])
                _first: float = lr
            def work():
                return [Config().model_dump(), Config()._first, Config.model_json_schema()]
            return work
        work, _ = make(0.1), make(0.001)
    """)
    assert run_as_a_pod(tmp_path, work, python=[sys.executable, "-I"]) == json.dumps(work())


@pytest.fixture
def importing(load, tmp_path):
    """Returns a function with that body, from a DAG file that has modules beside it."""

    def loaded(body):
        work = load(f"import contextlib, sys, typing\ndef work():\n{textwrap.indent(body, ' ')}\n return 1")
        beside = {"helpers.py": "", "project/__init__.py": "", "csv.py": "", "ray.py": "from airflow.sdk import DAG"}
        write_files(tmp_path / "dags", beside)
        return work

    return loaded


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("from airflow.sdk import Variable", "line 3 imports airflow, which the pods do not have"),
        ("def save():\n import os, helpers", "line 4 imports helpers, which is beside the DAG file"),
        ("try: pass\nfinally: import helpers", "imports helpers"),
        ("from . import helpers", "relative import"),
    ],
)
def test_an_import_in_the_body_that_would_fail_is_refused(importing, body, complaint):
    with pytest.raises(Problem, match=complaint):
        calling(importing(body), [], {}, JOB)


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("import torch, csv, ray, project", {}),
        ("try: import airflow, helpers\nexcept ImportError: pass", {}),
        ("with contextlib.suppress(ImportError): import helpers", {}),
        ("if typing.TYPE_CHECKING: import airflow", {}),
        ("sys.path.append('/code')\nimport helpers", {}),
        ("import helpers", {"files": {"helpers.py": ""}}),
        ("import helpers", {"env": {"PYTHONPATH": "/code"}}),
        ("import helpers", {"requirements": Requirements({"list": "our-tools"}, False)}),
        ("import airflow", {"requirements": Requirements({"list": "apache-airflow-task-sdk"}, False)}),
    ],
)
def test_an_import_that_the_pod_may_have_is_let_through(importing, body, arguments):
    assert calling(importing(body), [], {}, JOB | arguments)["command"] == ["python3"]


@each_python
def test_a_package_beside_the_dag_that_the_image_lacks_is_named_before_the_function_runs(importing, tmp_path, python):
    work = importing("sys.exit('trained')\nimport project")
    assert "line 4 imports project, which is beside the DAG" in run_as_a_pod(tmp_path, work, python=[python, "-IS"])
    write_files(tmp_path, {"project/__init__.py": ""})
    assert run_as_a_pod(tmp_path, work, python=[python, "-IS"]) == "trained\n"

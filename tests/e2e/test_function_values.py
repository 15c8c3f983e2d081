"""A function's arguments and return value, on their whole way through a real Airflow."""

import pytest

from tests.harness.dags import assert_green, error_of, start

JOB = {"framework": "plain", "image": "localhost/python:1"}


@pytest.mark.slow
@pytest.mark.local
def test_values_keep_their_types_through_templates_expand_and_xcom(airflow, namespace):
    body = f"""
        import datetime, decimal, enum, pathlib

        class Size(enum.Enum):
            LARGE = 2

        VALUES = [{{0: 1.0, "a": (1, 2)}}, {{3}}, b"\\xff", decimal.Decimal("1.10"), Size.LARGE, datetime.time(1, 2)]
        VALUES += [pathlib.Path("/x"), datetime.date(2026, 1, 31)]

        @task.trainjob(**{JOB!r})
        def given(values, day, run_id=None):
            return [values == VALUES, day, type(run_id).__name__]

        @task.trainjob(**{JOB!r})
        def mapped(value):
            return repr(value)

        @task.trainjob(**{JOB!r})
        def by_class() -> dict[int, float]:
            return {{0: 0.5}}

        @task.trainjob(**{JOB!r})
        def returned():
            return VALUES

        @task.trainjob(**{JOB!r}, deferrable=True)
        def pairs():
            return {{1: "a", "1": "b"}}

        @task
        def is_unchanged(values):
            return repr(values) == repr(VALUES)

        @task
        def seen(value):
            return repr(value)

        @task.trainjob(**{JOB!r}, do_xcom_push=False)
        def unpushed():
            return pathlib.Path("/x")

        @task.trainjob(**{JOB!r}, retries=1)
        def mislabelled() -> dict:
            return [1]

        given(VALUES, "{{{{ params.day }}}}")
        mapped.expand(value=[{{0: 1.0}}, (1, 2)])
        seen(by_class()), is_unchanged(returned()), unpushed(), mislabelled()
        seen.override(task_id="each").expand(value=pairs())
    """
    run = start(airflow, namespace, body, dag={"params": {"day": "monday"}})
    run.wait("failed")
    assert run.xcom("given") == [True, "monday", "str"]
    assert [run.xcom("mapped", map_index=index) for index in (0, 1)] == ["{0: 1.0}", "(1, 2)"]
    assert_green(run, ["by_class", "unpushed"])
    assert (run.xcom("seen"), run.xcom("by_class", key="0"), run.xcom("is_unchanged")) == ("{0: 0.5}", 0.5, True)
    assert [run.xcom("each", map_index=index) for index in (0, 1)] == ["(1, 'a')", "('1', 'b')"]
    assert run.task("mislabelled")["try_number"] == 1
    assert "the return value is a list, but multiple_outputs" in error_of(run, "mislabelled")

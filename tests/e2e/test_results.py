"""Arguments in, results out."""

import pytest

from airflow_provider_trainjobs import TrainJobHook, TrainJobResultError
from tests.harness.dags import MODES, both_modes, failure, shell, start

# A JSON string of exactly that many bytes, with text that a shell or a log could mangle.
SIZED = """{{ printf '"\\\\\\\\ é %%s '; head -c {} /dev/zero | tr '\\0' x; printf '"'; }} >$TRAINJOB_RESULT_FILE"""


def writes(size):
    return shell(SIZED.format(size - 11), nodes=1)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        (SIZED.format(64 * 1024), "65,547 bytes, over the limit of 64 KiB"),
        (": >$TRAINJOB_RESULT_FILE", "not valid JSON"),
        ("echo '{\"loss\": NaN}' >$TRAINJOB_RESULT_FILE", "NaN is not a JSON number"),
    ],
    ids=["too large", "empty", "NaN"],
)
@pytest.mark.local
def test_a_bad_result_is_an_error(namespace, script, complaint):
    hook = TrainJobHook(namespace.conn_id)
    with pytest.raises(TrainJobResultError, match=complaint):
        hook.wait(hook.submit("bad", **shell(script, nodes=1)))


@pytest.mark.local
def test_results_reach_xcom_and_a_bad_one_does_not_train_again(airflow, namespace):
    run = start(
        airflow,
        namespace,
        **both_modes(largest=writes(64 * 1024), malformed=shell("echo '{oops' >$TRAINJOB_RESULT_FILE", retries=2)),
        medium=writes(1000),
        none=shell("true"),
    )
    for mode in MODES:
        run.wait_task(f"largest_{mode}")
        assert run.xcom(f"largest_{mode}") == "\\ é %s " + "x" * (64 * 1024 - 11)
        assert not any("trainjob-result" in line for line in run.log(f"largest_{mode}"))
        assert "TrainJobResultError" in failure(run, f"malformed_{mode}")
        assert run.task(f"malformed_{mode}")["try_number"] == 1
    run.wait("failed")
    assert run.xcom("medium") == "\\ é %s " + "x" * 989
    assert run.state("none") == "success"
    assert any("has no result" in line for line in run.log("none"))
    namespace.assert_empty()


@pytest.mark.local
def test_templates_xcom_presets_and_mapping(airflow, namespace):
    body = """
        @task(multiple_outputs=True)
        def plan():
            return {"nodes": 3, "words": ["cfg.json", "run.sh"]}

        inputs = plan()
        base = Preset(framework="torch", image="localhost/busybox:1", env={"A": "preset", "B": "preset"})
        script = 'text="$A $B $C $1 $2 $(cat $TRAINJOB_FILES_DIR/deep/day)"; '
        script += 'echo "[$TRAINJOB_NODES, \\\\"$text\\\\"]" >$TRAINJOB_RESULT_FILE'
        TrainJobOperator.partial(
            task_id="9-long.id" + "x" * 200,
            preset=base | Preset(env={"B": "{{ params.word }}"}),
            nodes=inputs["nodes"],
            command=["sh", "-c", script, "sh"],
            args=inputs["words"],
            files={"deep/day": "{{ ds }}"},
            memory_per_node="{{ params.megabytes }}Mi",
        ).expand(env=[{"C": 1}, {"C": 2.5}])
        TrainJobOperator(
            task_id="wrong", framework="tourch", nodes="{{ params.word }}", memory_per_node="lots", retries=2
        )
    """
    run = start(airflow, namespace, body, dag={"params": {"word": "jinja", "megabytes": 64}})
    end = failure(run, "wrong")
    for field in ("framework: 'tourch'", "image: is required", "nodes: 'jinja'", "memory_per_node: 'lots'"):
        assert field in end
    assert run.task("wrong")["try_number"] == 1
    run.wait("failed")
    day = airflow.api("GET", run.path)["logical_date"][:10]
    for index, value in enumerate(("1", "2.5")):
        result = run.xcom("9-long.id" + "x" * 200, map_index=index)
        assert result == [3, f"preset jinja {value} cfg.json run.sh {day}"], run.report()
    namespace.assert_empty()

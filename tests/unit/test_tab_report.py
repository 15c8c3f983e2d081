"""What the Training tab is told, and what loading its plugin costs."""

import subprocess
import sys

import msgspec
import pytest

from airflow_provider_trainjobs.judge import curves
from airflow_provider_trainjobs.model.history import Accounting, AttemptHistory, History, NodeHistory, State
from airflow_provider_trainjobs.ui.nodes import PAGE_NODES, NodeChoice
from airflow_provider_trainjobs.ui.report import TaskTry, describe
from tests.harness.histories import FAILED_RANK, PREEMPTED_RANK, SLOW_RANK, large_history


def described(history, state="deferred", ended_at=None, now=1000, **choice):
    return describe(TaskTry(1, state, ended_at, history, saved_at=150), NodeChoice(**choice), now)


@pytest.fixture
def training():
    node = NodeHistory(0, "node", "pod", "host", 8, 100, 110, 120, 130)
    history = History(job="a/b", state=State.TRAINING, updated_at=130, accounting=Accounting())
    history.attempts = [AttemptHistory(1, [node])]
    curves.report(history, {"step": 0, "total_steps": 100}, 130)
    curves.report(history, {"step": 20}, 150)
    return history


@pytest.fixture(scope="module")
def large():
    return large_history(10_000)


def test_a_live_job_is_counted_up_to_now(training):
    report = described(training)
    assert (report["headline"], report["seconds_elapsed"]) == ("Training", 900)
    assert report["accelerator_seconds"] == {"used": 8 * 890, "waiting": 8 * 20}
    assert report["progress"]["seconds_remaining"] == 80


@pytest.mark.parametrize(("state", "ended_at", "elapsed"), [("failed", 200, 100), ("cleared", None, 50)])
def test_the_clock_stops_with_a_task_that_could_not_close_its_history(training, state, ended_at, elapsed):
    report = described(training, state, ended_at)
    assert (report["headline"], report["seconds_elapsed"]) == ("Last seen training", elapsed)
    assert report["progress"]["seconds_remaining"] is None


def test_a_queued_job_has_an_age_before_it_has_pods():
    books = Accounting({State.QUEUED: 50})
    report = described(History(job="a/b", state=State.QUEUED, detail="waits", updated_at=150, accounting=books))
    assert (report["detail"], report["seconds_elapsed"], report["nodes"]) == ("waits", 900, None)


def test_phases_never_overlap_when_clocks_disagree(training):
    training.attempts[0].nodes[0].at_gate_at = 131
    spans = described(training)["nodes"]["rows"][0]["spans"]
    expected = [("queued", (0, 10)), ("pulling", (10, 30)), ("training", (30, 900))]
    assert [(span["phase"], span["range"]) for span in spans] == expected


def test_a_large_job_leads_with_the_nodes_that_matter_in_a_small_reply(large):
    report = described(large, "failed")
    ranks = [row["rank"] for row in report["nodes"]["rows"]]
    assert (set(ranks[:2]), ranks[2]) == ({FAILED_RANK, PREEMPTED_RANK}, SLOW_RANK)
    assert len(msgspec.json.encode(report)) < 60_000
    assert report["curves"][0]["points"][-1] == large.metrics["loss"].last


def test_every_node_is_on_one_page_and_in_the_count(large):
    pages = [described(large, page=page, period="Attempt 1")["nodes"] for page in range(1024 // PAGE_NODES)]
    assert sorted(row["rank"] for page in pages for row in page["rows"]) == list(range(1024))
    assert {sum(count for _, count in moment) for moment in zip(*pages[0]["census"].values(), strict=True)} == {1024}


@pytest.mark.parametrize(("find", "ranks"), [("7", [7]), (" GPU-0042", [42]), ("7f3a-1-999", [999]), ("tpu", [])])
def test_a_node_is_found_by_rank_host_or_pod(large, find, ranks):
    assert [row["rank"] for row in described(large, find=find, page=9)["nodes"]["rows"]] == ranks


def test_the_plugin_loads_none_of_the_routes():
    script = """if True:
        import sys, airflow_provider_trainjobs, airflow.sdk.plugins_manager, airflow.sdk.bases.operatorlink
        import airflow.listeners, airflow.sdk.serde
        before = set(sys.modules)
        from airflow_provider_trainjobs.ui.plugin import TrainJobsPlugin
        TrainJobsPlugin()
        print("loaded", *sorted(name.rpartition(".")[2] for name in set(sys.modules) - before))
    """
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert output.splitlines()[-1] == "loaded function_values link plugin pod runtime triggerer_start typed_value ui"

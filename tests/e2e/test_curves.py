"""Scripts whose authors never heard of this provider get their curves, step and total."""

from pathlib import Path

import msgspec
import pytest

from airflow_provider_trainjobs.model.history import History
from tests.harness.dags import assert_green, failure, shared_folder, shell, start
from tests.harness.frameworks import PATIENCE, SCRIPT, installed

SCRIPTS = Path(__file__).parent / "scripts"
LOGGED_STEPS = list(range(5, 41, 5))


@pytest.fixture
def job(cluster):
    def arguments(library, launcher="python", nodes=1, env=None, volumes=None, **others):
        given = installed(cluster, "lightning")
        given["env"] |= env or {}
        given["volumes"] |= volumes or {}
        files = {"train.py": (SCRIPTS / f"with_{library}.py").read_text()}
        del given["pod_patch"]
        return {"framework": "torch", "nodes": nodes, "files": files, "command": [launcher, SCRIPT], **given, **others}

    return arguments


def history_of(run, task):
    return msgspec.json.decode(run.xcom(task, "trainjob_history"), type=History)


def points(history, name):
    return [list(point) for point in history.metrics[name].points]


def assert_complete(run, task, total=40):
    history = history_of(run, task)
    assert (history.leading_progress.step, history.leading_progress.total_steps) == (total, total)
    assert [line for line in run.log(task) if "trainjob-curves" in line] == []
    return history


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "launcher", "bar", "others"),
    [
        ("trainer", "torchrun", "tqdm", {"eval_loss", "learning_rate", "grad_norm"}),
        ("lightning", "python", "rich", {"eval_loss_epoch", "lr-SGD"}),
    ],
)
def test_the_curves_go_on_from_a_checkpoint(airflow, namespace, tmp_path, job, library, launcher, bar, others):
    env = {"BREAK": 1, "OUT": "/out", "BAR": bar}
    # torchrun ends with 1, whatever its rank ended with.
    resuming = {"restart_exit_codes": [1, 75], "max_restarts": 1, **shared_folder(tmp_path)}
    run = start(airflow, namespace, train=job(library, launcher, 2, env, deferrable=True, **resuming))
    assert_green(run, ["train"], PATIENCE)
    history, recorded = assert_complete(run, "train"), run.xcom("train")["loss"]
    assert [step for step, _ in points(history, "loss")] == LOGGED_STEPS
    assert points(history, "loss")[-4:] == recorded[-4:]
    assert others <= history.metrics.keys()
    assert run.xcom("train", "trainjob_metrics")["loss"] == recorded[-1][1]
    first, second = (attempt.steps for attempt in history.attempts)
    assert (first.first, first.last, second.last) == (1, 30, 40)
    assert second.first in (20, 21)
    run.wait_log("train", "on steps done twice")


@pytest.mark.slow
def test_a_trainer_script_that_reports_by_epoch_keeps_its_own_curve(airflow, namespace, job):
    run = start(airflow, namespace, train=job("trainer", env={"OWN": 1, "BAR": "none"}, log_ranks="none"))
    assert_green(run, ["train"], PATIENCE)
    history = assert_complete(run, "train")
    assert points(history, "loss") == [[1, 9], [2, 8]]
    assert points(history, "eval_loss") == run.xcom("train")["eval_loss"]


@pytest.mark.slow
def test_lightning_under_either_name_reads_no_more_tensors_than_without_the_hook(airflow, namespace, job):
    tasks = {
        "watched": job("lightning", env={"PACKAGE": "pytorch_lightning", "BAR": "tqdm"}),
        "unwatched": job("lightning", env={"PACKAGE": "pytorch_lightning", "BAR": "tqdm"}, watch_python=False),
        "two_optimizers": job("lightning", env={"MANUAL": 1, "NO_LOGGER": 1}),
    }
    run = start(airflow, namespace, **tasks)
    assert_green(run, tasks, PATIENCE)
    assert points(assert_complete(run, "watched"), "loss") == run.xcom("watched")["loss"]
    assert run.xcom("watched") == run.xcom("unwatched")
    assert history_of(run, "unwatched").metrics == {}
    assert (
        points(assert_complete(run, "two_optimizers", 160), "loss")[-1][1] == run.xcom("two_optimizers")["loss"][-1][1]
    )


@pytest.mark.local
def test_any_script_gets_curves_from_patterns_and_hears_what_was_not_read(airflow, namespace):
    script = """
        for step in 1 2 3; do echo "step $step/3: val_loss=9 loss=0.$step,"; done
        echo "TRAINJOB_METRICS {'accuracy': tensor(0.5000)}"
        echo TRAINJOB_METRICS accuracy=1; echo TRAINJOB_METRICS accuracy=1
        printf '%08000d\\n' 0
    """
    patterns = {
        "loss": r"\b{{ 'loss' }}=(\S+)",
        "step": r"step (\d+)",
        "total_steps": r"step \d+/(\d+)",
        "backtracking": r"^((?:0+)+)1",
    }
    good, bad = shell(script, metric_patterns=patterns, deferrable=True), shell(script, metric_patterns={"loss": "("})
    run = start(airflow, namespace, good=good, bad=bad)
    assert_green(run, ["good"])
    assert points(assert_complete(run, "good", 3), "loss") == [[1, 0.1], [2, 0.2], [3, 0.3]]
    assert run.xcom("good", "trainjob_metrics") == {"loss": 0.3, "accuracy": 0.5}
    run.wait_log("good", "metric_patterns found no number for backtracking in")
    assert sum("line was not read" in line for line in run.log("good")) == 1
    assert "metric_patterns.loss: is not a regular expression" in failure(run, "bad")
    assert run.xcom("bad", "trainjob") is None
    namespace.assert_empty()

"""The guarantees, on a simulated cluster, under one mix of faults for each test.

tests/simulation/ledger.py lists the invariants. TRAINJOBS_TEST_SEEDS sets how many seeds each test tries.
"""

import os
from collections import defaultdict

import pytest

from tests.simulation.run import STARTUP_TIMEOUT, Scenario, simulate

SEEDS = int(os.environ.get("TRAINJOBS_TEST_SEEDS", 12))

LONG = (4 * STARTUP_TIMEOUT,)
POD_LOSSES = ("eviction", "pod_deletion")
API_TROUBLE = ("api_errors", "lost_wakeups")
ORDINARY = ("crash", *POD_LOSSES, "suspension", "job_deletion", *API_TROUBLE, "process_death")
EVERYTHING = (*ORDINARY, "flicker", "lost_machine", "node_shutdown", "refused_writes")
FIXED_SHAPES = ("one_job", "two_jobs", "args_alone")


def assert_guarantees(*faults, **options):
    """Returns how the tasks ended. A failure lists the seeds by invariant, and the first one's timeline."""
    reports = []
    for seed in range(SEEDS):
        try:
            reports.append(simulate(Scenario(faults, **options), seed))
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
    seeds = defaultdict(list)
    for report in reports:
        for invariant in report.violations:
            seeds[invariant].append(report.seed)
    if seeds:
        first = next(report for report in reports if report.violations)
        lines = [f"BROKEN in {len(each)} of {SEEDS} seeds: {name} {each[:10]}" for name, each in seeds.items()]
        pytest.fail("\n".join([*lines, f"Seed {first.seed}:", *first.timeline]), pytrace=False)
    return {end.state for report in reports for end in report.ends}


def test_a_seed_gives_the_same_run_every_time():
    scenario = Scenario(EVERYTHING)
    assert simulate(scenario, 1).timeline == simulate(scenario, 1).timeline != simulate(scenario, 3).timeline


@pytest.mark.parametrize("sensors", [False, True], ids=["owning_task", "sensors"])
def test_an_undisturbed_job_succeeds(sensors):
    assert assert_guarantees(shapes=FIXED_SHAPES, sensors=sensors) == {"green"}


@pytest.mark.parametrize("sensors", [False, True], ids=["owning_task", "sensors"])
def test_api_errors_lost_wakeups_and_dying_watchers_never_touch_the_job(sensors):
    assert assert_guarantees(*API_TROUBLE, "process_death", shapes=FIXED_SHAPES, sensors=sensors) == {"green"}


@pytest.mark.parametrize("sensors", [False, True], ids=["owning_task", "sensors"])
def test_a_crash_fails_the_task(sensors):
    assert "red" in assert_guarantees("crash", sensors=sensors)


def test_an_evicted_or_deleted_pod_restarts_the_group():
    assert "green" in assert_guarantees(*POD_LOSSES)


def test_a_suspended_job_goes_on_when_it_is_resumed():
    assert "green" in assert_guarantees("suspension")


def test_a_deleted_job_leaves_nothing():
    assert "red" in assert_guarantees("job_deletion")


def test_pod_losses_while_the_watcher_is_in_trouble():
    assert "green" in assert_guarantees(*POD_LOSSES, *API_TROUBLE, "process_death")


def test_pod_losses_while_airflow_is_down():
    assert "green" in assert_guarantees("drain", *POD_LOSSES, "unwatched")


def test_the_ordinary_faults_together():
    assert "green" in assert_guarantees(*ORDINARY)


def test_flickering_readiness_never_stops_a_job():
    assert assert_guarantees("flicker", shapes=FIXED_SHAPES, training_seconds=LONG) == {"green"}


def test_a_new_watcher_is_not_misled_by_flickering_readiness():
    assert assert_guarantees("flicker", "process_death", "lost_wakeups", training_seconds=LONG) == {"green"}


def test_a_lost_machine_restarts_the_group_though_its_status_comes_late():
    assert "green" in assert_guarantees("lost_machine")


def test_a_node_that_shuts_down_restarts_the_group_though_it_says_why_late():
    assert "green" in assert_guarantees("node_shutdown")


def test_refused_writes_never_stop_a_job_whose_watcher_dies():
    assert assert_guarantees("refused_writes", "process_death") == {"green"}


def test_refused_writes_only_delay_a_restart():
    assert "green" in assert_guarantees("refused_writes", *POD_LOSSES)


def test_with_args_alone_a_stopped_pod_that_exits_0_is_not_a_success():
    assert "green" in assert_guarantees("drain", *POD_LOSSES, "slow_controllers", shapes=("args_alone",))


def test_with_args_alone_pods_that_exit_0_and_go_unseen_are_not_a_success():
    assert "green" in assert_guarantees("drain", "slow_controllers", "unwatched", shapes=("args_alone",))


def test_with_args_alone_a_node_that_shuts_down_and_exits_0_is_not_a_success():
    assert "green" in assert_guarantees("node_shutdown", shapes=("args_alone",))


def test_an_elastic_job_is_green_only_when_its_last_round_has_finished():
    assert "green" in assert_guarantees("crash", *POD_LOSSES, shapes=("elastic",))


def test_sensors_restart_the_group_once():
    assert "green" in assert_guarantees(*POD_LOSSES, sensors=True)


@pytest.mark.parametrize("sensors", [False, True], ids=["owning_task", "sensors"])
def test_all_faults_together(sensors):
    assert assert_guarantees(*EVERYTHING, shapes=FIXED_SHAPES, sensors=sensors, training_seconds=(20, *LONG))

"""One DDP job in each form, and what is expected of them."""

from pathlib import Path

from tests.harness.dags import machine_by_rank, pods_of, python, shared_folder, start
from tests.harness.waiting import wait_until

HERE = Path(__file__).resolve().parent
# Each form's job is submitted by the task of its name, and this task returns its result.
WATCHERS = {"blocking": "blocking", "deferred": "deferred", "submitted": "done"}
SENSORS = """
    ready = TrainJobReadySensor(task_id="ready", job=submitted.output, deferrable=True)
    done = TrainJobCompletionSensor(task_id="done", job=submitted.output)
    delete = TrainJobDeleteOperator(task_id="delete", job=submitted.output)
    ready >> done >> delete.as_teardown(setups=submitted)
"""
STEP_SECONDS = 0.5
# So that no job ends while faults are still to come, even if they run late.
SPARE_SECONDS = 600
STARTUP_SECONDS = 60


class Jobs:
    def __init__(self, airflow, namespace, folder, seconds):
        self.airflow, self.namespace, self.folder = airflow, namespace, folder
        self.steps = int((seconds + SPARE_SECONDS) / STEP_SECONDS)
        self.losses = dict.fromkeys(WATCHERS, 0)
        self.run = start(
            airflow,
            namespace,
            SENSORS,
            defaults={"retries": 100},
            blocking=self._job("blocking"),
            deferred=self._job("deferred", launcher="torchrun", deferrable=True),
            submitted=self._job("submitted", wait_until="submitted"),
        )

    def _job(self, form, launcher="python", **arguments):
        job = python((HERE / "paced_training.py").read_text(), launcher=launcher, **arguments)
        job["files"]["ddp.py"] = (HERE.parents[1] / "dags/training/ddp.py").read_text()
        return {
            **job,
            **machine_by_rank(),
            **shared_folder(self.folder),
            "args": ["--checkpoints", "/out", "--steps", str(self.steps), "--pause", str(STEP_SECONDS)],
            "env": {"FORM": form, "OMP_NUM_THREADS": 1},
            "startup_timeout": STARTUP_SECONDS,
            "grace_period": 10,
            "max_restarts": 100,
            "disruption_budget": False,
        }

    def pods(self, form):
        return pods_of(self.namespace, self.run, form)

    def attempts(self, form):
        starts = list(self.folder.glob(f"{form}.*.start"))
        return max([len(starts), *(int(path.read_text() or 0) for path in starts)])

    def wait_until_training(self, timeout=240):
        """Wait until every job has made up for its losses, and all its pods run."""

        def trains(form):
            phases = [pod["status"]["phase"] for pod in self.pods(form).values()]
            return self.attempts(form) > self.losses[form] and phases == ["Running"] * 2

        def idle_forms():
            assert "failed" not in map(self.run.state, WATCHERS.values()), f"A task has failed\n{self.run.report()}"
            return [form for form in WATCHERS if not trains(form)]

        wait_until(lambda: not idle_forms(), lambda: f"{idle_forms()} to train\n{self.run.report()}", timeout, 2)

    def finish(self):
        """Let the jobs take their remaining steps at full speed, and return the weights of an undisturbed one."""
        (self.folder / "hurry").touch()
        undisturbed = start(self.airflow, self.namespace, undisturbed=self._job("undisturbed"))
        self.run.wait(timeout=600)
        return undisturbed.wait(timeout=600).xcom("undisturbed")["weights"]

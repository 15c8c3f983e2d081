"""The operators. What they need only at run time is imported then, so that DAG files parse quickly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, XComArg
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import TaskDeferralError, TaskDeferralTimeout

from airflow_provider_trainjobs.errors import typed_errors
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.presets import JOB_ARGUMENTS, TARGET_ARGUMENTS
from airflow_provider_trainjobs.ui.link import TrainingLink

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_trainjobs.frameworks.base import Framework
    from airflow_provider_trainjobs.task_run import TaskRun

# Any job argument may be a template or another task's output, or be left to the preset.
Later = str | XComArg | None
Duration = float | timedelta | Later
Table = Mapping[str, Any] | Later
Items = Sequence[Any] | Later


class TrainJobOperator(BaseOperator):
    """Runs one distributed training job. docs/reference.md describes every argument."""

    template_fields: Sequence[str] = (*JOB_ARGUMENTS, *TARGET_ARGUMENTS, "preset", "wait_until")
    operator_extra_links = (TrainingLink(),)
    ui_color = "#d9ead3"
    _run: TaskRun | None = None
    _terminated = False

    # Each argument is named, because Airflow applies default_args and expand() only to named ones.
    def __init__(
        self,
        *,
        framework: Framework | Table = None,
        image: Later = None,
        command: Items = None,
        args: Items = None,
        nodes: int | tuple[int, int] | Later = None,
        procs_per_node: int | Later = None,
        gpus_per_node: int | Later = None,
        cpu_per_node: float | Later = None,
        memory_per_node: int | Later = None,
        gpu_resource: Later = None,
        extra_resources: Table = None,
        total_gpus: int | Later = None,
        total_resources: Table = None,
        shm_size: int | Later = None,
        env: Table = None,
        secret_env: Table = None,
        files: Table = None,
        volumes: Table = None,
        roles: Table = None,
        node_selector: Table = None,
        tolerations: Items = None,
        image_pull_policy: Later = None,
        image_pull_secrets: Items = None,
        service_account_name: Later = None,
        priority_class_name: Later = None,
        user_id: int | Later = None,
        host_network: bool | Later = None,
        labels: Table = None,
        annotations: Table = None,
        pod_patch: Table = None,
        network_policy: bool | Later = None,
        open_ports: Items = None,
        disruption_budget: bool | Later = None,
        kueue_queue: Later = None,
        volcano_queue: Later = None,
        coscheduler: Later = None,
        grace_period: Duration = None,
        startup_timeout: Duration = None,
        placement_timeout: Duration = None,
        stall_timeout: Duration = None,
        keep_failed_for: Duration = None,
        max_restarts: int | Later = None,
        fatal_exit_codes: Items = None,
        restart_exit_codes: Items = None,
        skip_exit_codes: Items = None,
        log_ranks: Later = None,
        preset: Table | Items = None,
        backend: Later = None,
        kubernetes_conn_id: Later = None,
        namespace: Later = None,
        wait_until: str | XComArg = "finished",
        on_sigterm: str = "keep",
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        given = dict(locals())
        super().__init__(**kwargs)
        for name in (*JOB_ARGUMENTS, *TARGET_ARGUMENTS):
            setattr(self, name, given[name])
        self.preset, self.wait_until, self.on_sigterm, self.deferrable = preset, wait_until, on_sigterm, deferrable

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        # Airflow would call a path's resolve() as if it were an XCom's.
        return content if isinstance(content, PurePath) else super().render_template(content, *args, **kwargs)

    def job_arguments(self, context: Context) -> dict[str, Any]:
        """The rendered arguments over the preset's."""
        from airflow_provider_trainjobs.job_arguments import preset_arguments

        own = {name: getattr(self, name) for name in (*JOB_ARGUMENTS, *TARGET_ARGUMENTS, "deferrable")}
        return layered(preset_arguments(self.preset), own)

    def execute(self, context: Context) -> Any:
        run, arguments = self._prepare(context)
        deferrable = arguments.pop("deferrable", conf.getboolean("operators", "default_deferrable", fallback=False))
        return run.start(arguments, deferrable=deferrable)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        return self._prepare(context)[0].resume(event)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (TaskDeferralError, TaskDeferralTimeout) as error:
            self._prepare(context)[0].deferral_failed(error)

    def on_kill(self) -> None:
        self._terminated = True
        if self._run:
            self._run.terminate()

    def _prepare(self, context: Context) -> tuple[TaskRun, dict[str, Any]]:
        from airflow_provider_trainjobs.hooks import TrainJobHook
        from airflow_provider_trainjobs.model.outcome import Goal
        from airflow_provider_trainjobs.task_run import TaskRun

        with typed_errors():
            choices = {"wait_until": tuple(Goal), "on_sigterm": ("keep", "stop")}
            if wrong := [name for name, allowed in choices.items() if getattr(self, name) not in allowed]:
                raise invalid(*(f"{name}: must be one of {', '.join(choices[name])}" for name in wrong))
            arguments = self.job_arguments(context)
        hook = TrainJobHook(**{name: arguments.pop(name, None) for name in TARGET_ARGUMENTS})
        self._run = TaskRun(self, context, hook, Goal(str(self.wait_until)), "TRAINJOB_RESULT_FILE" in str(arguments))
        if self._terminated:
            self._run.terminate()
        return self._run, arguments


class TrainJobDeleteOperator(BaseOperator):
    """Removes a submitted job and waits for its pods to go. Made to be a teardown; safe to repeat."""

    template_fields: Sequence[str] = ("job",)

    def __init__(self, *, job: Table, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job = job

    def execute(self, context: Context) -> None:
        from airflow_provider_trainjobs.hooks import TrainJobHook, parse_reference

        if self.job is None:
            self.log.info("No job was submitted, so there is nothing to remove.")
            return
        with typed_errors():
            reference = parse_reference(self.job)
        TrainJobHook.for_job(reference).delete(reference.name)
        self.log.info("Removed training job %s.", reference)


class TrainJobSweepOperator(BaseOperator):
    """Removes this Airflow's jobs that outlived their task, or their DAG run if they were only submitted."""

    template_fields: Sequence[str] = (*TARGET_ARGUMENTS, "preset", "dry_run_only")

    def __init__(
        self,
        *,
        dry_run: bool | str = False,
        preset: Table | Items = None,
        backend: Later = None,
        kubernetes_conn_id: Later = None,
        namespace: Later = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dry_run_only = dry_run  # BaseOperator has a method of that name
        self.preset, self.backend = preset, backend
        self.kubernetes_conn_id, self.namespace = kubernetes_conn_id, namespace

    def execute(self, context: Context) -> list[dict[str, Any]]:
        from airflow_provider_trainjobs.hooks import TrainJobHook
        from airflow_provider_trainjobs.job_arguments import preset_arguments

        with typed_errors():
            target = layered(preset_arguments(self.preset), {name: getattr(self, name) for name in TARGET_ARGUMENTS})
        # Anything but a clear "no" is a dry run.
        dry_run = str(self.dry_run_only).lower() not in ("false", "0")
        findings = TrainJobHook(**{name: target.get(name) for name in TARGET_ARGUMENTS}).sweep(dry_run=dry_run)
        for finding in findings:
            action = "Spared" if not finding["removed"] else "Would remove" if dry_run else "Removed"
            self.log.info("%s %s: %s.", action, finding["job"], finding["reason"])
        return findings

"""The operators. What they need only at run time is imported then, so that DAG files parse quickly."""

# inspect.signature, which Airflow calls, would otherwise look up the names that only a type checker imports.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, XComArg
from airflow.sdk.exceptions import TaskDeferralError, TaskDeferralTimeout

from airflow_provider_trainjobs.errors import typed_errors
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.presets import JOB_ARGUMENTS, TARGET_ARGUMENTS
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.triggers import TrainJobTrigger
from airflow_provider_trainjobs.ui.link import TrainingLink

if TYPE_CHECKING:
    from airflow.sdk import Context
    from jinja2 import Environment

    from airflow_provider_trainjobs.arguments.assembly import Assembled
    from airflow_provider_trainjobs.frameworks.base import Framework
    from airflow_provider_trainjobs.runtime.task_run import TaskRun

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
        files: PurePath | Table | Items = None,
        workdir: PurePath | Later = None,
        requirements: PurePath | Items = None,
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
        watch_python: bool | Later = None,
        hardware_patterns: Table = None,
        metric_patterns: Table = None,
        manifest: PurePath | Items = None,
        preset: Table | Items = None,
        backend: Later = None,
        kubernetes_conn_id: Later = None,
        namespace: Later = None,
        wait_until: str | XComArg = "finished",
        on_sigterm: str = "keep",
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        # Airflow would call a class, as in framework=Torch, with the context.
        framework = framework() if isinstance(framework, type) else framework
        given = dict(locals())
        super().__init__(**kwargs)
        for name in (*JOB_ARGUMENTS, *TARGET_ARGUMENTS):
            setattr(self, name, given[name])
        self.preset, self.wait_until, self.on_sigterm, self.deferrable = preset, wait_until, on_sigterm, deferrable

    def render_template(
        self, content: Any, context: Context, jinja_env: Environment | None = None, seen_oids: set[int] | None = None
    ) -> Any:
        jinja_env = jinja_env or self.get_template_env()
        # Airflow would call a path's resolve() as if it were an XCom's. And even where there is nothing to fill in,
        # Jinja drops a last newline, trips over the shell's ${#name}, and in its native mode turns "3.10" into 3.1.
        if isinstance(content, PurePath) or (isinstance(content, str) and not _has_jinja(content, jinja_env)):
            return content
        if isinstance(content, XComArg) and "ti" not in context:  # a dry run
            return f"<output-of-{'-'.join(task.task_id for task, _ in content.iter_references())}>"
        rendered = super().render_template(content, context, jinja_env, seen_oids)
        if isinstance(content, str) and not isinstance(rendered, str | list | dict) and self._wants_text(content):
            return self.dag.get_template_env(force_sandboxed=True).from_string(content).render(context)
        return rendered

    def _wants_text(self, template: str) -> bool:
        """Whether it is a word of the command or a variable's value, which native rendering must leave as text."""
        holders = [getattr(self, name) for name in ("command", "args", "env")]
        words = (
            each.values() if isinstance(each, dict) else each
            for each in holders
            if isinstance(each, dict | list | tuple)
        )
        return any(word is template for each in words for word in each)

    def assemble(self, context: Context) -> Assembled:
        """The rendered arguments over the manifest's, over the preset's. This reads files."""
        from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
        from airflow_provider_trainjobs.runtime.job_arguments import preset_arguments

        choices = {"wait_until": tuple(Goal), "on_sigterm": ("keep", "stop")}
        if wrong := [name for name, allowed in choices.items() if getattr(self, name) not in allowed]:
            raise invalid(*(f"{name}: must be one of {', '.join(choices[name])}" for name in wrong))
        own = {name: getattr(self, name) for name in (*JOB_ARGUMENTS, *TARGET_ARGUMENTS, "deferrable")}
        origin = Origin(variables=context)
        if dag := self.get_dag():
            folders = [Path(folder) for folder in (dag.folder, *(dag.template_searchpath or ()))]
            origin = Origin(folders, lambda: dag.get_template_env(force_sandboxed=True), context)
        return assemble(preset_arguments(self.preset), own, origin)

    def dry_run(self, context: Context | None = None) -> list[dict[str, Any]]:  # type: ignore[override]
        """Logs and returns the objects that the task would submit. It creates nothing, and reads no secret."""
        from airflow_provider_trainjobs.runtime.dry_run import dry_run

        with typed_errors():
            return dry_run(self, context)

    def execute(self, context: Context) -> Any:
        TrainingLink().push(context["ti"])
        return self._begin(context).start()

    def defer_for(
        self, job: dict[str, Any], goal: Goal, try_number: int, deadline: float | None, timeout: timedelta | None
    ) -> Any:
        trigger = TrainJobTrigger(job, goal.value, try_number, deadline=deadline)
        return self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        return self._begin(context).resume(event)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (TaskDeferralError, TaskDeferralTimeout) as error:
            return self._begin(context).deferral_failed(error)

    def on_kill(self) -> None:
        self._terminated = True
        if self._run:
            self._run.cleanup.terminate()

    def _begin(self, context: Context) -> TaskRun:
        from airflow_provider_trainjobs.runtime.task_run import TaskRun

        self._run = TaskRun(self, context)
        if self._terminated:
            self._run.cleanup.terminate()
        return self._run


def _has_jinja(text: str, environment: Environment) -> bool:
    return environment.variable_start_string in text or environment.block_start_string in text


class TrainJobDeleteOperator(BaseOperator):
    """Removes a submitted job and waits for its pods to go. Made to be a teardown; safe to repeat."""

    template_fields: Sequence[str] = ("job",)

    def __init__(self, *, job: Table, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job = job

    def execute(self, context: Context) -> None:
        from airflow_provider_trainjobs.hooks import TrainJobHook

        if self.job is None:
            self.log.info("No job was submitted, so there is nothing to remove.")
            return
        with typed_errors():
            reference = JobReference.parse(self.job)
        TrainJobHook().delete(reference.as_dict())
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
        from airflow_provider_trainjobs.runtime.job_arguments import preset_arguments

        with typed_errors():
            target = layered(preset_arguments(self.preset), {name: getattr(self, name) for name in TARGET_ARGUMENTS})
        # Anything but a clear "no" is a dry run.
        dry_run = str(self.dry_run_only).lower() not in ("false", "0")
        findings = TrainJobHook(**{name: target.get(name) for name in TARGET_ARGUMENTS}).sweep(dry_run=dry_run)
        for finding in findings:
            action = "Spared" if not finding["removed"] else "Would remove" if dry_run else "Removed"
            self.log.info("%s %s: %s.", action, finding["job"], finding["reason"])
        return findings

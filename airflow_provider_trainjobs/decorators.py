"""`@task.trainjob`: a Python function as a distributed training job."""

# inspect.signature, which Airflow calls, would otherwise look up the names that only a type checker imports.
from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

from airflow_provider_trainjobs.operators import TrainJobOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_trainjobs.arguments.assembly import Assembled


class TrainJobDecoratedOperator(DecoratedOperator, TrainJobOperator):
    custom_operator_name = "@task.trainjob"
    template_fields: Sequence[str] = (*DecoratedOperator.template_fields, *TrainJobOperator.template_fields)

    def assemble(self, context: Context) -> Assembled:
        from airflow_provider_trainjobs.arguments.functions.launch import calling

        parameters = inspect.signature(self.python_callable).parameters.values()
        named = [each.name for each in list(parameters)[len(self.op_args) :] if each.kind is not each.VAR_KEYWORD]
        from_context = {name: value for name, value in context.items() if name in named}
        kwargs = {**from_context, **self.op_kwargs}
        job = super().assemble(context)
        return replace(job, arguments=calling(self.python_callable, list(self.op_args), kwargs, job.arguments))


def trainjob_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **kwargs: Any
) -> TaskDecorator:
    """Takes the arguments of TrainJobOperator. docs/code-and-secrets.md has the rules for the function."""
    return task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=multiple_outputs,
        decorated_operator_class=TrainJobDecoratedOperator,
        **kwargs,
    )

"""Distributed training from Apache Airflow, on any Kubernetes. Names load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_provider_trainjobs.errors import *  # noqa: F403
    from airflow_provider_trainjobs.frameworks.base import Framework as Framework
    from airflow_provider_trainjobs.frameworks.torch import Torch as Torch
    from airflow_provider_trainjobs.hooks import TrainJobHook as TrainJobHook
    from airflow_provider_trainjobs.model.presets import Preset as Preset
    from airflow_provider_trainjobs.model.presets import Role as Role
    from airflow_provider_trainjobs.operators import *  # noqa: F403
    from airflow_provider_trainjobs.sensors import *  # noqa: F403

_NAMES_BY_MODULE = {
    "operators": ("TrainJobOperator", "TrainJobDeleteOperator", "TrainJobSweepOperator"),
    "sensors": ("TrainJobReadySensor", "TrainJobCompletionSensor"),
    "hooks": ("TrainJobHook",),
    "model.presets": ("Preset", "Role"),
    "frameworks.base": ("Framework",),
    "frameworks.torch": ("Torch",),
    "frameworks.mpi": ("Mpi",),
    "frameworks.horovod": ("Horovod",),
    "frameworks.paddle": ("Paddle",),
    "frameworks.deepspeed": ("DeepSpeed",),
    "frameworks.tensorflow": ("TensorFlow",),
    "frameworks.jax": ("Jax",),
    "frameworks.xgboost": ("XGBoost",),
    "frameworks.ray": ("Ray",),
    "frameworks.plain": ("Plain",),
    "errors": (
        "TrainJobError",
        "TrainJobInvalidError",
        "TrainJobAccessError",
        "TrainJobConnectionError",
        "TrainJobStartupError",
        "TrainJobFailedError",
        "TrainJobFatalError",
        "TrainJobOutOfMemoryError",
        "TrainJobDisruptedError",
        "TrainJobHardwareError",
        "TrainJobStalledError",
        "TrainJobTimeoutError",
        "TrainJobLostError",
        "TrainJobResultError",
        "TrainJobInterruptedError",
    ),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)

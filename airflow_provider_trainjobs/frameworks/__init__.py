"""One module for each framework. They load on demand, to keep DAG parsing quick."""

from collections.abc import Mapping
from importlib import import_module

from pydantic import ValidationError

from airflow_provider_trainjobs.frameworks.base import Framework
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.spec import problems_of

# The name is also the module's.
CLASS_BY_NAME = {
    "torch": "Torch",
    "mpi": "Mpi",
    "horovod": "Horovod",
    "paddle": "Paddle",
    "deepspeed": "DeepSpeed",
    "tensorflow": "TensorFlow",
    "jax": "Jax",
    "xgboost": "XGBoost",
    "ray": "Ray",
    "plain": "Plain",
}


def resolve(framework: object) -> Framework:
    """From an object, a name, or a mapping of `name` and options."""
    if isinstance(framework, Framework):
        return framework
    options = dict(framework) if isinstance(framework, Mapping) else {"name": framework}
    name = options.pop("name", None)
    if not isinstance(name, str) or name not in CLASS_BY_NAME:
        given = "is required: one" if name is None else f"{name!r} is not one"
        raise invalid(f"framework: {given} of {', '.join(CLASS_BY_NAME)}, or a Framework object")
    kind: type[Framework] = getattr(import_module(f"{__name__}.{name}"), CLASS_BY_NAME[name])
    try:
        return kind(**options)
    except ValidationError as error:
        raise invalid(*problems_of(error, "framework.")) from None

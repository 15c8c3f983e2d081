"""Where a job runs, and the reference by which other tasks find it."""

import ast
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.record import FORMAT

DEFAULT_CONN_ID = "kubernetes_default"


class Target(Struct, frozen=True):
    """None stands for a default. A connection that is named must exist, and the default one need not."""

    backend: str | None = None
    kubernetes_conn_id: str | None = None
    namespace: str | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Target:
        backend, conn_id, namespace = (arguments.get(name) for name in cls.__struct_fields__)
        return cls(backend, None if conn_id == DEFAULT_CONN_ID else conn_id, namespace)


class JobReference(Struct, frozen=True, kw_only=True):
    """What travels in XCom and in triggers."""

    format: int = FORMAT
    name: str
    namespace: str
    backend: str
    kubernetes_conn_id: str | None  # None: the default connection, which did not exist
    run_key: str | None = None  # The job's $TRAINJOB_RUN_KEY. An earlier release left it out.

    @classmethod
    def parse(cls, job: object) -> JobReference:
        try:
            # A template turns the mapping into its text.
            reference = msgspec.convert(ast.literal_eval(job) if isinstance(job, str) else job, cls)
        except ValueError, SyntaxError:
            form = 'the output of a TrainJobOperator with wait_until="submitted" or "ready"'
            raise invalid(f"job: must be {form}") from None
        if reference.format > FORMAT:
            raise invalid(f"job: has format {reference.format}, from a newer release of this provider")
        return reference

    @property
    def target(self) -> Target:
        return Target(self.backend, self.kubernetes_conn_id, self.namespace)

    def as_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

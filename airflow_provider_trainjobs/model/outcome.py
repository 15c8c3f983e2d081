"""How far to follow a job, and what came of it."""

from enum import StrEnum

from msgspec import Struct

from airflow_provider_trainjobs.model.diagnosis import Diagnosis
from airflow_provider_trainjobs.model.history import Accounting, Goodput
from airflow_provider_trainjobs.model.record import FORMAT


class Goal(StrEnum):
    SUBMITTED = "submitted"
    READY = "ready"
    FINISHED = "finished"


class Outcome(Struct, frozen=True, kw_only=True):
    """The goal was reached unless there is a diagnosis, or it is pending."""

    format: int = FORMAT
    diagnosis: Diagnosis | None = None
    # Only in an event stored by release 0.1: its trigger gave up, and the job may be fine.
    undecided: bool = False
    pending: bool = False  # a single poll found the job still on its way
    result_json: str | None = None
    result_unread: bool = False  # the pod had gone, so whether there was a result is unknown
    accounting: Accounting | None = None
    metrics: dict[str, float] = {}
    not_finite_since: dict[str, float] = {}  # The step, for each number that ended as NaN or infinite.
    goodput: Goodput | None = None
    avoided: tuple[str, ...] | None = None  # The machines that the task's next try keeps off, if known.

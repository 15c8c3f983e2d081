"""Typed errors, for retry policies and callbacks. Those that a retry cannot mend fail the task at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from airflow_provider_trainjobs.model.diagnosis import Diagnosis, ExplainedError, Kind


class TrainJobError(AirflowException):
    """The base of all. `diagnosis` has the kind, summary, rank, exit_code, last_lines and remedy."""

    diagnosis: Diagnosis | None = None


class TrainJobInvalidError(TrainJobError, AirflowFailException):
    """The arguments or requirements are wrong, the cluster will never accept them, or the nodes trained apart."""


class TrainJobAccessError(TrainJobError, AirflowFailException):
    """Airflow lacks a right in the namespace. Not retried."""


class TrainJobConnectionError(TrainJobError):
    """The cluster cannot be reached or refuses the credentials, so the job's state is unknown."""


class TrainJobStartupError(TrainJobError):
    """The pods could not start, or not in time."""


class TrainJobFailedError(TrainJobError):
    """A node exited with an error."""


class TrainJobFatalError(TrainJobFailedError, AirflowFailException):
    """A node exited with one of `fatal_exit_codes`. Not retried."""


class TrainJobOutOfMemoryError(TrainJobFailedError):
    """The kernel killed a process of a node for lack of memory."""


class TrainJobDisruptedError(TrainJobError):
    """Evictions, preemptions or lost nodes have used up `max_restarts`."""


class TrainJobHardwareError(TrainJobFailedError):
    """Failures of machines have used up `max_restarts`. The diagnosis has the `machine`, if the logs show which."""


class TrainJobStalledError(TrainJobFailedError):
    """No node printed anything for `stall_timeout`, or a collective timed out."""


class TrainJobTimeoutError(TrainJobError):
    """The job ran past the task's `execution_timeout`."""


class TrainJobLostError(TrainJobError):
    """Someone deleted the job."""


class TrainJobResultError(TrainJobError, AirflowFailException):
    """Training finished, but its result is malformed, too large or lost. Not retried."""


class TrainJobInterruptedError(TrainJobError):
    """The task's process was told to stop."""


_CLASS_BY_KIND: dict[Kind, type[TrainJobError]] = {
    Kind.INVALID: TrainJobInvalidError,
    Kind.NOT_ONE_GROUP: TrainJobInvalidError,
    Kind.BAD_REQUIREMENTS: TrainJobInvalidError,
    Kind.NAME_TAKEN: TrainJobStartupError,
    Kind.FORBIDDEN: TrainJobAccessError,
    Kind.UNAUTHORIZED: TrainJobConnectionError,
    Kind.UNREACHABLE: TrainJobConnectionError,
    Kind.UNREADABLE: TrainJobConnectionError,
    Kind.REFUSED: TrainJobAccessError,
    Kind.CANNOT_START: TrainJobStartupError,
    Kind.STARTUP_TIMEOUT: TrainJobStartupError,
    Kind.CROWDED_OUT: TrainJobStartupError,
    Kind.EXITED: TrainJobFailedError,
    Kind.RESTART_EXIT: TrainJobFailedError,
    Kind.FATAL_EXIT: TrainJobFatalError,
    Kind.OUT_OF_MEMORY: TrainJobOutOfMemoryError,
    Kind.DISRUPTED: TrainJobDisruptedError,
    Kind.HARDWARE: TrainJobHardwareError,
    Kind.NO_OTHER_MACHINE: TrainJobStartupError,
    Kind.STALLED: TrainJobStalledError,
    Kind.DEADLINE: TrainJobTimeoutError,
    Kind.LOST: TrainJobLostError,
    Kind.BAD_RESULT: TrainJobResultError,
}


def error_for(diagnosis: Diagnosis, job: object = None) -> AirflowException:
    if diagnosis.kind is Kind.SKIP_EXIT:
        return AirflowSkipException(f"Training job {job} asked to be skipped: {diagnosis.summary}")
    error = _CLASS_BY_KIND[diagnosis.kind](diagnosis.text(str(job) if job else None))
    error.diagnosis = diagnosis
    return error


@contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except ExplainedError as error:
        raise error_for(error.diagnosis) from None

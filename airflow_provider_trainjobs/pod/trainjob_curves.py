"""Passes on the steps and numbers of Hugging Face's Trainer and of Lightning. It runs in Pythons as old as 3.8.

Each report is a marked line, which lifecycle/logs/lines.py takes out of the log. It goes to standard error, so that a
launcher forwards it from any node, and so that output which the program pipes on stays as it is.
"""

import fcntl
import os
import stat
import sys
import termios

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MARK = "trainjob-curves/1 "
_STEP_REPORT_SECONDS = 5
# Far below the rate from which the task log skips lines, which would cost the program's own.
_BURST_REPORTS = 1000
_REPORTS_PER_SECOND = 10
# A quarter of a pipe. A parent may never read its child's standard error, and a full pipe would stop the training.
_MAX_UNREAD_BYTES = 16 * 1024
_MAX_NUMBERS = 32
_MAX_NAME_CHARACTERS = 64
# These come from a library of another shape. A signal's handler may raise here too, so not any error.
_MISMATCHES = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Curves:
    def __init__(self, monotonic: "Callable[[], float]") -> None:
        self._monotonic = monotonic
        self._step = self._steps_in_run = 0
        self._step_due_at = 0.0
        self._allowance, self._allowance_at = float(_BURST_REPORTS), monotonic()
        self._waiting: dict[tuple[str, ...], dict[str, float]] = {}

    def watch_trainer(self, callbacks: "Any") -> None:
        """Every Trainer has this callback, so the program's list of them stays as it is."""

        def on_step_end(_: object, args: object, state: "Any", *__: object, **___: object) -> None:
            if state.is_world_process_zero and self._is_due(state.global_step):
                self._report(state.global_step, state.max_steps, {})

        def on_log(_: object, args: object, state: "Any", *__: object, logs: "Any" = None, **___: object) -> None:
            if state.is_world_process_zero:
                self._report(state.global_step, state.max_steps, logs)

        def on_train_end(_: object, args: object, state: "Any", *__: object, **___: object) -> None:
            self._end_run(state.global_step, state.max_steps)

        for listener in (on_step_end, on_log, on_train_end):
            _call_after(callbacks.DefaultFlowCallback, listener.__name__, listener)

    def watch_lightning(self, connectors: "Any") -> None:
        convert = connectors.convert_tensors_to_scalars
        converted: dict[str, object] = {}

        def convert_and_keep(metrics: "Any") -> "Any":
            """Lightning reads the tensors here for its loggers, so the device need not be asked again."""
            nonlocal converted
            converted = convert(metrics)
            return converted

        def log_metrics(connector: "Any", metrics: "Any", step: "int | None" = None) -> None:
            trainer = connector.trainer
            # A step is given for single batches of a validation, which have no place on the training's curves.
            if metrics and step is None and trainer.is_global_zero:
                in_the_bar = connector._progress_bar_metrics
                unlogged = {name: in_the_bar.get(name, value) for name, value in metrics.items()}
                self._report(trainer.global_step, _total_steps(trainer), converted if trainer.loggers else unlogged)

        def update_train_step_metrics(connector: "Any") -> None:
            trainer = connector.trainer
            if self._is_due(trainer.global_step) and trainer.is_global_zero:
                self._report(trainer.global_step, _total_steps(trainer), {})

        def teardown(connector: "Any") -> None:
            if connector.trainer.is_global_zero:
                self._end_run(connector.trainer.global_step, _total_steps(connector.trainer))

        connectors.convert_tensors_to_scalars = convert_and_keep
        for listener in (log_metrics, update_train_step_metrics, teardown):
            _call_after(connectors._LoggerConnector, listener.__name__, listener)

    def watch_lightnings_rates(self, monitors: "Any") -> None:
        """LearningRateMonitor writes straight to the loggers."""

        def note_rates(monitor: "Any", trainer: "Any", *_: object) -> None:
            if trainer.is_global_zero:
                latest = {name: rates[-1] for name, rates in monitor.lrs.items() if rates}
                self._report(trainer.global_step, _total_steps(trainer), latest)

        _call_after(monitors.LearningRateMonitor, "_extract_stats", note_rates)

    def _is_due(self, step: int) -> bool:
        """The first two steps of a run are both reported, as they show where it resumed and at what pace."""
        if step == self._step:
            return False
        self._step, self._steps_in_run = step, self._steps_in_run + 1
        now = self._monotonic()
        if self._steps_in_run > 2 and now < self._step_due_at:
            return False
        self._step_due_at = now + _STEP_REPORT_SECONDS
        return True

    def _end_run(self, step: int, total_steps: float) -> None:
        has_stepped, self._step, self._steps_in_run = self._steps_in_run, 0, 0
        if has_stepped:
            self._report(step, total_steps, {})

    def _report(self, step: int, total_steps: float, values: "dict[str, Any]") -> None:
        numbers = [(str(name)[:_MAX_NAME_CHARACTERS], _number(value)) for name, value in values.items()]
        report = dict([(name, number) for name, number in numbers if number is not None][:_MAX_NUMBERS])
        report.pop("step", None)
        names = tuple(report)
        if step:
            report.update(step=step, total_steps=total_steps)
        else:  # A trainer that only evaluates is at the very start, wherever the training has got to.
            report.pop("epoch", None)
        # A report that has to wait gives way to a later one of the same names.
        self._waiting.pop(names, None)
        self._waiting[names] = report
        now = self._monotonic()
        self._allowance = min(_BURST_REPORTS, self._allowance + (now - self._allowance_at) * _REPORTS_PER_SECOND)
        self._allowance_at = now
        if not self._steps_in_run or (self._allowance >= 1 and _unread_bytes() < _MAX_UNREAD_BYTES):
            reports, self._waiting = self._waiting.values(), {}
            self._allowance -= len(reports)
            for each in filter(None, reports):
                _write(each)


def _call_after(owner: type, name: str, listener: "Callable[..., None]") -> None:
    method = getattr(owner, name)

    def call_and_tell(*arguments: object, **options: object) -> object:
        result = method(*arguments, **options)
        try:  # noqa: SIM105
            listener(*arguments, **options)
        except _MISMATCHES:
            pass
        return result

    setattr(owner, name, sys.modules["functools"].wraps(method)(call_and_tell))  # Both libraries have imported it.


def _total_steps(trainer: "Any") -> float:
    """Lightning's total, or 0 if it has none."""
    if trainer.train_dataloader is None:  # The estimate would load it.
        return 0
    total: float = trainer.estimated_stepping_batches
    if not trainer.lightning_module.automatic_optimization and trainer.max_epochs > 0:
        # The estimate is of batches, and the step counts each optimizer's.
        steps_a_batch = trainer.global_step / max(1, trainer.fit_loop.total_batch_idx + 1)
        total = round(trainer.num_training_batches * trainer.max_epochs * steps_a_batch, 0)
        total = trainer.max_steps if trainer.max_steps > 0 and not total <= trainer.max_steps else total
    return total if 0 < total < float("inf") else 0


def _number(value: "Any") -> "float | None":
    """A tensor on an accelerator is left alone, because reading it would wait for the device."""
    if getattr(value, "shape", None) in ((), (1,)) and getattr(value, "is_cpu", type(value).__module__ == "numpy"):
        value = value.item()
    return value if isinstance(value, (int, float)) and not isinstance(value, bool) else None


def _unread_bytes() -> int:
    try:
        descriptor = sys.__stderr__.fileno()  # type: ignore[union-attr]
        if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return 0
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:  # The stream is closed, or the system does not say.
        return 0


def _write(report: "dict[str, float]") -> None:
    line = f"{_MARK}{sys.modules['json'].dumps(report)}\n"
    try:  # noqa: SIM105
        os.write(sys.__stderr__.fileno(), line.encode())  # type: ignore[union-attr]
    except OSError:  # Whoever read the stream has gone.
        pass

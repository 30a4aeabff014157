"""Checks a meter and prints the results, which contain no host name, user name or GPU UUID."""

import math
import platform
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import PackageNotFoundError, version

from ...formatting import escape_control_characters, format_number
from ..base import BaseMeter, UnavailableError
from ..factory import create_meter, parse_meter_name
from ..processor import get_processor
from . import probes, workloads
from .workloads import Workload

_MIN_DOUBLING_RATIO, _MAX_DOUBLING_RATIO = 1.8, 2.2
_MAX_PERIOD_FACTOR = 2  # The limit on the measured period, as a multiple of `meter.resolution`.
_GPU_OBSERVATION_SECONDS = 1.2
_REPORTED_PACKAGES = ("pytest-rcti", "codecarbon", "nvidia-ml-py", "torch")


class DiagnosticReporter:
    """Passes formatted lines to `write`, and counts the failed checks."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self.failure_count = 0

    def report_line(self, label: str, text: str) -> None:
        """Write an informational line."""
        self._write(f"{label:<12} {escape_control_characters(text)}")

    def report_check(self, label: str, text: str, *, passed: bool) -> None:
        """Write the result of a check."""
        self.failure_count += not passed
        self.report_line(label, f"{'ok' if passed else 'FAILED'}: {text}")


def check_meter(name: str = "auto", write: Callable[[str], None] = print) -> bool:
    """Describe a meter and check its readings.

    Args:
        name: A value of `--rcti-meter`.
        write: Receives each line of output.

    Returns:
        True if every check passed.

    Raises:
        InputError: If `name` names no meter.
    """
    name, reporter = parse_meter_name(name), DiagnosticReporter(write)
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    reporter.report_line("system", f"{system}, {get_processor().name}")
    reporter.report_line("versions", ", ".join(map(_format_version, _REPORTED_PACKAGES)))
    try:
        meter = create_meter(name)
    except UnavailableError as error:
        reporter.report_check("meter", str(error), passed=False)
    else:
        with closing(meter):
            _describe_meter(meter, reporter)
            _check_idle_power(meter, reporter)
            _check_update_periods(meter, reporter)
            _check_workloads(meter, reporter)
    failure_count = reporter.failure_count
    summary = f"failed checks: {failure_count}" if failure_count else "all checks passed"
    reporter.report_line("result", summary)
    return not failure_count


def _describe_meter(meter: BaseMeter, reporter: DiagnosticReporter) -> None:
    reporter.report_line("meter", f"{meter.name}: {meter.method}")
    for device in meter.read():
        source = "measured" if meter.is_measured(device) else "estimated"
        subset = meter.select_devices(frozenset([device]))
        models = subset.gpu_models if device.startswith("gpu") else ()
        reporter.report_line("device", ", ".join([device, *models, source]))
    for reason in meter.skipped_meters:
        reporter.report_line("skipped", reason)
    reporter.report_line("read time", _format_duration(probes.measure_read_seconds(meter)))


def _check_idle_power(meter: BaseMeter, reporter: DiagnosticReporter) -> None:
    for device, watts in probes.measure_idle_watts(meter).items():
        text = f"{device} draws {format_number(watts)} W"
        if device in meter.counter_devices:
            reporter.report_check("idle", text, passed=0 < watts < math.inf)
        else:
            reporter.report_line("idle", text)


def _check_update_periods(meter: BaseMeter, reporter: DiagnosticReporter) -> None:
    periods = probes.measure_update_periods(meter)
    for device, period in periods.items():
        resolution = meter.select_devices(frozenset([device])).resolution
        if period == math.inf:
            observed = "updated fewer than two times"
        elif period:
            observed = f"updates every {_format_duration(period)}"
        else:
            observed = "updates at every reading"
        text = f"{device} {observed}; the expected period is {_format_duration(resolution)}"
        reporter.report_check("period", text, passed=period <= _MAX_PERIOD_FACTOR * resolution)
    if not periods:
        reporter.report_line("period", "the meter has no hardware counter")


def _check_workloads(meter: BaseMeter, reporter: DiagnosticReporter) -> None:
    if not meter.is_gpu_only:
        cpu_meter = meter.select_devices(frozenset())
        _check_linearity("CPU load", cpu_meter, workloads.run_cpu_workload, reporter)
    if not meter.gpu_models:
        return
    try:
        if workload := workloads.create_gpu_workload():
            _check_gpu_workload(meter, workload, reporter)
        else:
            reporter.report_line("GPU load", "skipped: install a torch build that supports the GPU")
    except RuntimeError as error:  # For example, the GPU is out of memory.
        first_line = str(error).partition("\n")[0]
        reporter.report_check("GPU load", f"torch failed: {first_line}", passed=False)


def _check_gpu_workload(meter: BaseMeter, workload: Workload, reporter: DiagnosticReporter) -> None:
    iteration_count = probes.calibrate_iteration_count(workload, _GPU_OBSERVATION_SECONDS)
    end_observation = meter.begin_observation()
    workload(iteration_count)
    usage = end_observation()
    for note in usage.notes:
        reporter.report_line("note", note)
    if usage.error_message:
        reporter.report_check("GPU load", usage.error_message, passed=False)
        return
    subset = meter.select_devices(usage.gpu_names)
    gpu_names = ", ".join(device for device in subset.counter_devices if device.startswith("gpu"))
    text = f"attributed to {gpu_names or 'no GPU'}"
    reporter.report_check("GPU load", text, passed=bool(gpu_names))
    _check_linearity("GPU load", subset, workload, reporter)


def _check_linearity(
    label: str, meter: BaseMeter, workload: Workload, reporter: DiagnosticReporter
) -> None:
    ratio = probes.measure_doubling_ratio(meter, workload)
    observed = f"{ratio:.2f} times the energy" if math.isfinite(ratio) else "no valid reading"
    expected = f"{_MIN_DOUBLING_RATIO:g} to {_MAX_DOUBLING_RATIO:g}"
    text = f"twice the work gave {observed}; the expected ratio is {expected}"
    reporter.report_check(label, text, passed=_MIN_DOUBLING_RATIO <= ratio <= _MAX_DOUBLING_RATIO)


def _format_duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{format_number(seconds * 1e6)} µs"
    return f"{format_number(seconds * 1e3)} ms"


def _format_version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"{package} not installed"

"""The lines of text that every format shows around its tables. All are printable."""

from collections import defaultdict
from collections.abc import Sequence

from ..formatting import escape_control_characters, format_count, format_name_list, format_number
from ..models import Environment, Run
from .pairs import Pair
from .tables import format_drift, format_skip_reason

TITLE = "The carbon cost of robustness"

_INCOMPLETE_WARNING = "this run is incomplete, so tests may be missing from it"
_UNDECIDED_NOTE = (
    "the gate's result is uncertain, because its limit is inside the interval of the change "
    "since the reference. The gate used the point estimate"
)
_NO_INTERVAL_NOTE = (
    "one round gives no confidence interval, so the gate cannot tell a regression from noise. "
    "Measure several rounds"
)


def format_warnings(run: Run) -> list[str]:
    """Return the notes on the whole run, which precede all values."""
    warnings = [_INCOMPLETE_WARNING] if run.complete is False else []
    return warnings + list(map(escape_control_characters, run.notes))


def format_environment(run: Run) -> list[str]:
    """Return the meter, grid, GPUs, wait policy, volume and drift that produced the values."""
    gpu_names: dict[Environment, set[str]] = defaultdict(set)
    for measurement in run.measurements:
        names = (device.name for device in measurement.devices)
        gpu_names[measurement.setup].update(name for name in names if name.startswith("gpu"))
    lines = []
    for environment, gpus in gpu_names.items():
        kind = "measured" if environment.measured else "an estimate"
        intensity = format_number(environment.grams_per_kwh)
        lines.append(f"meter: {environment.meter}, {kind} ({environment.method})")
        lines.append(f"grid: {environment.grid}, {intensity} g CO2/kWh")
        if environment.pue is not None:
            lines[-1] += f", PUE {environment.pue:g}"
        devices, models = ", ".join(sorted(gpus)), ", ".join(environment.gpus)
        if devices and models:
            lines.append(f"GPUs: {devices} ({models})")
        elif devices or models:
            lines.append(f"GPUs: {devices or models}")
        if environment.wait_policy:
            lines.append(f"OpenMP wait policy: {environment.wait_policy}")
    for volume in dict.fromkeys(comparison.volume for comparison in run.comparisons):
        if volume:
            lines.append(f"volume: {format_count(volume)} items served over a model's lifetime")
    for drift in dict.fromkeys(comparison.machine_drift for comparison in run.comparisons):
        if drift:
            lines.append(
                f"drift: {format_drift(drift)} (--rcti-drift), included in the intervals of "
                "costs that were not interleaved"
            )
    lines = list(map(escape_control_characters, dict.fromkeys(lines)))
    return lines or ["No benchmark was measured."]


def format_gate_failures(run: Run) -> list[str]:
    """Return the run's gate failures, followed by each test's."""
    test_failures = (
        f"{measurement.test}: {failure}"
        for measurement in run.measurements
        for failure in measurement.failures
    )
    return list(map(escape_control_characters, (*run.failures, *test_failures)))


def get_accept_commands(run: Run) -> list[str]:
    """Return the distinct shell commands that accept the failures."""
    commands = run.accept_command, *(record.accept_command for record in run.measurements)
    return [escape_control_characters(command) for command in dict.fromkeys(commands) if command]


def format_skip_reasons(pairs: Sequence[Pair]) -> list[str]:
    """Return one line for each distinct reason why a pair or one of its scores has no values."""
    lines = (
        f"{pair.name}: {format_skip_reason(comparison)}"
        for pair in pairs
        for comparison in pair.comparisons
        if not comparison.compared
    )
    return list(dict.fromkeys(lines))


def format_test_notes(run: Run) -> list[str]:
    """Return each distinct note once, after the tests that it applies to."""
    paired_tests = {
        nodeid
        for comparison in run.comparisons
        for nodeid in (comparison.test, comparison.baseline)
    }
    tests_by_note: dict[str, dict[str, None]] = defaultdict(dict)
    for measurement in run.measurements:
        for note in measurement.notes:
            tests_by_note[note][measurement.test] = None
        if measurement.reason and measurement.test not in paired_tests:
            tests_by_note[f"no measurement: {measurement.reason}"][measurement.test] = None
    for comparison in run.comparisons:
        change = comparison.drift
        if change and change.undecided:
            tests_by_note[_UNDECIDED_NOTE][comparison.test] = None
        elif change and change.carbon_interval is None and comparison.joules:
            tests_by_note[_NO_INTERVAL_NOTE][comparison.test] = None
    return [
        escape_control_characters(f"{format_name_list(list(nodeids))}: {note}")
        for note, nodeids in tests_by_note.items()
    ]


def format_errored_tests(run: Run) -> list[str]:
    """Return one line that names the tests which raised or did not finish, if there are any."""
    if not run.broken:
        return []
    names = escape_control_characters(format_name_list(run.broken))
    return [f"{names}: raised an exception or did not finish. See pytest's output"]

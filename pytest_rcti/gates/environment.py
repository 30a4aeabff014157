"""What the environments of a run and its reference must have in common."""

from collections import Counter
from collections.abc import Iterator

from ..models import Environment


def find_meter_mismatch(current: Environment, reference: Environment) -> str | None:
    """Return why not even the two runs' cost ratios can be compared, or None if they can."""
    if _get_meter_key(current) != _get_meter_key(reference):
        return (
            f"the reference's meter is {_describe_meter(reference)} and this run's is "
            f"{_describe_meter(current)}, so their ratios cannot be compared: use the same "
            "--rcti-meter, and the same number and model of GPUs"
        )
    policies = {current.wait_policy, reference.wait_policy}
    if current.uses_cpu_time and None not in policies and len(policies) > 1:
        return (
            f"the reference's OMP_WAIT_POLICY is {reference.wait_policy} and this run's is "
            f"{current.wait_policy}. The CPU-time estimate includes threads that busy-wait, so "
            "their ratios cannot be compared: use the same setting"
        )
    return None


def is_same_hardware(current: Environment, reference: Environment) -> bool:
    """Return True if the two runs' absolute energies can be compared."""
    is_same_cpu = (current.cpu, current.method) == (reference.cpu, reference.method)
    return is_same_cpu and not find_meter_mismatch(current, reference)


def describe_differences(current: Environment, reference: Environment) -> Iterator[str]:
    """Yield a note for each difference that does not by itself fail a gate."""
    if not is_same_hardware(current, reference):
        is_same_cpu = reference.cpu == current.cpu
        detail = _describe_meter(reference) if is_same_cpu else f"another CPU: {reference.cpu}"
        yield (
            f"the reference was saved on other hardware, or with another meter ({detail}), so "
            "each test's absolute energy is not gated"
        )
    if (reference.grid, reference.grams_per_kwh) != (current.grid, current.grams_per_kwh):
        yield (
            f"the reference used another grid: {reference.grid}, {reference.grams_per_kwh:g} g/kWh"
        )
    if current.wait_policy != reference.wait_policy and not find_meter_mismatch(current, reference):
        yield (
            f"the reference's OMP_WAIT_POLICY is {reference.wait_policy or 'not recorded'} and "
            f"this run's is {current.wait_policy or 'not recorded'}: if the tests use threads, "
            "save the reference again"
        )


def _get_meter_key(environment: Environment) -> tuple[object, ...]:
    # `method` is left out: it holds the CPU's watts, which differ between equivalent hosts.
    return environment.meter, environment.measured, sorted(environment.gpus), environment.gpu_method


def _describe_meter(environment: Environment) -> str:
    description = f"{environment.meter} ({'measured' if environment.measured else 'estimated'})"
    if not environment.gpus:
        return description
    counts = sorted(Counter(environment.gpus).items())
    gpus = ", ".join(f"{count} x {model}" for model, count in counts)
    return f"{description} on {gpus} by {environment.gpu_method}"

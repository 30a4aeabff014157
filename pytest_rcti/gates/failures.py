"""Gate failures, with the value that caused each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..formatting import escape_control_characters
from ..models import FailedValue, GatedMetric, Measurement


class ValueFailure(NamedTuple):
    """A failure that one value caused."""

    message: str
    value: FailedValue


# A plain message is a failure that no single value caused, such as a missing measurement.
type Failure = str | ValueFailure


def attribute_failures(
    messages: Iterable[str], metric: GatedMetric, score: str | None = None
) -> Iterator[ValueFailure]:
    """Yield each of `messages` as a failure of `metric`."""
    return (ValueFailure(message, FailedValue(metric, score)) for message in messages)


def record_failures(measurement: Measurement, failures: Iterable[Failure]) -> Measurement:
    """Return `measurement` with the distinct messages and values of `failures`."""
    failures = list(failures)
    messages = (failure if isinstance(failure, str) else failure.message for failure in failures)
    values = (failure.value for failure in failures if isinstance(failure, ValueFailure))
    return replace(
        measurement,
        failures=tuple(dict.fromkeys(map(escape_control_characters, messages))),
        failed_values=tuple(dict.fromkeys(values)),
    )

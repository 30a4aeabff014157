"""The protocol of a custom meter, and the base class of the built-in meters."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple, Protocol

from ..errors import InputError
from . import synchronization

_REQUIRED_ATTRIBUTES = ("name", "measured", "resolution", "read")


class DeviceUsage(NamedTuple):
    """The devices that were used during an observation."""

    gpu_names: frozenset[str] = frozenset()  # keys of a reading, such as "gpu0"
    notes: tuple[str, ...] = ()
    error_message: str | None = None  # why the readings do not measure the observed work


type UsageGetter = Callable[[], DeviceUsage]


class Meter(Protocol):
    """The interface of the object that `pytest_rcti_make_meter` returns."""

    @property
    def name(self) -> str:
        """The name that reports show and references compare."""

    @property
    def measured(self) -> bool:
        """True for a hardware measurement, False for an estimate."""

    @property
    def resolution(self) -> float:
        """Seconds between counter updates, or 0 if every reading is current."""

    def read(self) -> Mapping[str, float]:
        """Return the cumulative joules by device name."""


class UnavailableError(InputError):
    """The machine lacks the requested energy counter, or denies access to it."""


class BaseMeter:
    """The interface through which the rest of the package uses any meter."""

    name = "meter"
    method = ""  # References store and compare this text, so a change invalidates them.
    measured = True
    resolution = 0.0
    gpu_models: Sequence[str] = ()
    exclusive_resources: Sequence[str] = ()  # Only one process per host may meter each at a time.
    counter_devices: Sequence[str] = ()  # These draw idle power, so 0 J indicates a failure.
    is_cpu_time = False  # The meter is the CPU-time estimate and nothing else.
    uses_cpu_time = False  # It includes the CPU-time estimate, alone or with another meter.
    is_custom = False
    is_gpu_only = False  # A combined meter omits it for work that uses no GPU.
    skipped_meters: Sequence[str] = ()  # The reason for each meter or device that is not read.

    def read(self) -> Mapping[str, float]:
        """Return the cumulative joules of every readable device, by device name."""
        raise NotImplementedError

    def get_gpu_method(self) -> str | None:
        """Return how the energy of `gpu_models` is read, or None if there are none."""
        return self.method if self.gpu_models else None

    def is_measured(self, device: str) -> bool:
        """Return True if the energy of `device` comes from hardware and not from an estimate."""
        return self.measured

    def supports_accelerator(self, accelerator: str) -> bool:
        """Return True if the readings include this kind of accelerator."""
        return False

    def begin_observation(self) -> UsageGetter:
        """Start recording which devices are used.

        Returns:
            A function that ends the observation and returns the usage. Its `error_message` is
            set if the process uses an accelerator that this meter does not read.
        """
        get_usage = self.observe_devices()

        def end_observation() -> DeviceUsage:
            usage = get_usage()
            error_message = usage.error_message or self._describe_unsupported_accelerator()
            return usage._replace(error_message=error_message)

        return end_observation

    def observe_devices(self) -> UsageGetter:
        """Start the device-specific part of `begin_observation`. Subclasses override this."""
        return DeviceUsage

    def select_devices(self, gpu_names: frozenset[str]) -> "BaseMeter":
        """Return a meter that describes and reads only the CPU and the GPUs in `gpu_names`."""
        return self

    def includes_device(self, device: str) -> bool:
        """Return True if `device`, a key in the full meter's reading, belongs to this meter."""
        return True

    def close(self) -> None:
        """Stop the meter's threads and release its drivers."""

    def _describe_unsupported_accelerator(self) -> str | None:
        for accelerator in synchronization.get_active_accelerators():
            if not self.supports_accelerator(accelerator):
                return (
                    f"the process uses {accelerator}, which the {self.name} meter does not read; "
                    "select a meter that does with --rcti-meter or pytest_rcti_make_meter"
                )
        return None


class CustomMeterAdapter(BaseMeter):
    """Adapts a user's meter, which is assumed to cover every device that the tests use.

    Args:
        meter: The object that `pytest_rcti_make_meter` returned.

    Raises:
        InputError: If `meter` lacks a required attribute or has an invalid `resolution`.
    """

    def __init__(self, meter: Meter) -> None:
        if missing := [name for name in _REQUIRED_ATTRIBUTES if not hasattr(meter, name)]:
            raise InputError(
                f"the meter from pytest_rcti_make_meter has no {', '.join(missing)}; "
                f"it must define {', '.join(_REQUIRED_ATTRIBUTES)}"
            )
        if not isinstance(meter.resolution, Real) or not 0 <= meter.resolution < math.inf:
            raise InputError(f"a meter's resolution must be seconds >= 0, not {meter.resolution!r}")
        self._meter: Meter = meter
        self.name, self.measured = str(meter.name), bool(meter.measured)
        self.resolution = float(meter.resolution)
        self.method = "from pytest_rcti_make_meter"
        self.is_custom = True
        self.exclusive_resources = getattr(meter, "resources", [self.name])

    def read(self) -> Mapping[str, float]:
        reading = self._meter.read()
        if not isinstance(reading, Mapping):
            raise InputError(
                f"a meter's read() must return a mapping of devices to joules, not {reading!r}"
            )
        # Copy it, because the meter may keep updating the dictionary that it returned.
        return {str(device): float(joules) for device, joules in reading.items()}

    def supports_accelerator(self, accelerator: str) -> bool:
        return True

    def close(self) -> None:
        if hasattr(self._meter, "close"):
            self._meter.close()

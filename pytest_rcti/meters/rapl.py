"""The RAPL meter: the energy counters of the CPU packages, read from Linux's powercap files."""

import sys
from contextlib import suppress
from pathlib import Path

from .base import DeviceUsage, UnavailableError, UsageGetter
from .clocks import get_wall_seconds
from .cpu_clock import CpuClock
from .polling import PollingMeter

if sys.platform != "win32":
    from .procfs import read_file

POWERCAP = Path("/sys/class/powercap")
# A counter takes minutes to wrap around, so this interval detects every wraparound.
POLL_SECONDS = 5.0

_MICRO = 1e-6
_MAX_PLAUSIBLE_WATTS = 2000
_MAX_FOREIGN_CPU_FRACTION = 0.1


class RaplMeter(PollingMeter):
    """Reads each CPU package.

    Raises:
        UnavailableError: If there is no package counter, or one of them is unreadable.
    """

    name = "rapl"
    method = "CPU package counters"
    resolution = 0.001
    exclusive_resources = ("cpu",)

    def __init__(self) -> None:
        super().__init__(_open_packages(), POLL_SECONDS)

    def observe_devices(self) -> UsageGetter:
        clock = CpuClock()

        def read_clocks() -> tuple[float, float, float]:
            return _read_system_cpu_seconds(), clock.read_seconds(), get_wall_seconds()

        start_times = read_clocks()

        def get_usage() -> DeviceUsage:
            system_seconds, process_seconds, wall_seconds = (
                end - start for start, end in zip(start_times, read_clocks(), strict=True)
            )
            max_foreign_seconds = _MAX_FOREIGN_CPU_FRACTION * max(
                process_seconds, wall_seconds, 0.5
            )
            if system_seconds - process_seconds <= max_foreign_seconds:
                return DeviceUsage()
            return DeviceUsage(
                notes=("the energy of the CPU includes other processes that used it",)
            )

        return get_usage


class _DomainCounter:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "energy_uj"
        self.last_microjoules, self._last_time = _read_microjoules(self._path), get_wall_seconds()
        self._max_microjoules = _read_microjoules(directory / "max_energy_range_uj")

    def read_delta(self) -> float | None:
        try:
            microjoules, reading_time = int(read_file(self._path)), get_wall_seconds()
        except (OSError, ValueError):
            return None
        delta, elapsed_seconds = microjoules - self.last_microjoules, reading_time - self._last_time
        self.last_microjoules, self._last_time = microjoules, reading_time
        if delta >= 0:
            return delta * _MICRO
        # A decrease is a wraparound if the implied power is plausible, and otherwise a reset.
        joules = (delta + self._max_microjoules) * _MICRO
        return joules if 0 <= joules <= _MAX_PLAUSIBLE_WATTS * (elapsed_seconds + 1) else None


def _open_packages() -> dict[str, _DomainCounter]:
    """Open each package once. Core, psys and MMIO domains overlap the package domains."""
    directories: dict[str, list[Path]] = {}
    for directory in sorted(POWERCAP.glob("intel-rapl*:*")):
        with suppress(OSError):
            directories.setdefault((directory / "name").read_text().strip(), []).append(directory)
    package_names = [name for name in directories if name.startswith("package")]
    names = package_names or directories.keys() & {"psys"}
    if not names:
        raise UnavailableError(f"the rapl meter found no CPU counter in {POWERCAP}")
    counters: dict[str, _DomainCounter] = {}
    for name in names:
        counter = _open_first_readable(directories[name])
        package_name = name.partition("-die-")[0]
        # Some CPUs expose the same package counter once per die.
        is_duplicate = any(
            other_name.startswith(f"{package_name}-die-")
            and counter.last_microjoules
            and abs(counter.last_microjoules - other_counter.last_microjoules) * _MICRO < 1
            for other_name, other_counter in counters.items()
        )
        if not is_duplicate:
            counters[name] = counter
    return counters


def _open_first_readable(directories: list[Path]) -> _DomainCounter:
    errors = []
    for directory in directories:
        try:
            return _DomainCounter(directory)
        except UnavailableError as error:
            errors.append(error)
    raise errors[0]


def _read_microjoules(path: Path) -> int:
    try:
        return int(path.read_bytes())
    except PermissionError as error:
        raise UnavailableError(
            f"the rapl meter cannot read {path}: most systems restrict it to root, because power "
            "readings are a side channel. If you trust all users of this machine, allow it until "
            f"the next boot with: sudo chmod a+r {POWERCAP}/intel-rapl*/{path.name}"
        ) from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "its content is not an integer")
        raise UnavailableError(f"the rapl meter cannot read {path}: {cause}") from error


def _read_system_cpu_seconds() -> float:
    import psutil

    times = psutil.cpu_times()
    return times.user + times.nice + times.system

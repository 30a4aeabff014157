"""Creating the energy meter that `--rcti-meter` selects."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from ..errors import InputError
from .base import BaseMeter, UnavailableError
from .codecarbon_meter import CodeCarbonMeter
from .combined import CombinedMeter
from .cpu_time import CpuTimeMeter
from .nvml import NvmlMeter
from .rapl import RaplMeter
from .zeus_meter import create_zeus_meter

type _Constructor = Callable[[], BaseMeter]

_CONSTRUCTORS: dict[str, list[_Constructor]] = {
    "cpu-time": [CpuTimeMeter],
    "rapl": [RaplMeter],
    "nvml": [NvmlMeter],
    "nvml+cpu-time": [NvmlMeter, CpuTimeMeter],
    "nvml+rapl": [NvmlMeter, RaplMeter],
    "zeus": [create_zeus_meter],
    "zeus+cpu-time": [create_zeus_meter, CpuTimeMeter],
    "zeus+rapl": [create_zeus_meter, RaplMeter],
    "codecarbon": [CodeCarbonMeter],
}


def parse_meter_name(text: str) -> str:
    """Return the canonical spelling of the meter name in `text`.

    Raises:
        InputError: If `text` is not a known meter name.
    """
    name = text.strip().lower().replace("_", "-")
    if name != "auto" and name not in _CONSTRUCTORS:
        raise InputError(f"--rcti-meter takes auto, {', '.join(_CONSTRUCTORS)}, not {text!r}")
    return name


def create_meter(name: str) -> BaseMeter:
    """Open a meter, which the caller must close.

    Args:
        name: A result of `parse_meter_name`. "auto" selects the best available meters.

    Raises:
        UnavailableError: If the named meter is unavailable on this machine.
    """
    skip_reasons: list[str] = []
    with ExitStack() as cleanup:

        def open_meter(constructor: _Constructor) -> BaseMeter:
            meter = constructor()
            cleanup.callback(meter.close)
            return meter

        def open_if_available(constructor: _Constructor) -> list[BaseMeter]:
            try:
                return [open_meter(constructor)]
            except UnavailableError as error:
                skip_reasons.append(str(error))
                return []

        if name == "auto":
            meters = (
                open_if_available(NvmlMeter)
                or open_if_available(create_zeus_meter)
                or open_if_available(partial(NvmlMeter, require_sensor=False))
            )
            if all(meter.is_gpu_only for meter in meters):
                meters += open_if_available(RaplMeter) or [open_meter(CpuTimeMeter)]
        else:
            meters = [open_meter(constructor) for constructor in _CONSTRUCTORS[name]]
        cleanup.pop_all()
    skipped_devices = [reason for meter in meters for reason in meter.skipped_meters]
    result = meters[0] if len(meters) == 1 else CombinedMeter(meters)
    result.skipped_meters = list(dict.fromkeys(skipped_devices + skip_reasons))
    return result

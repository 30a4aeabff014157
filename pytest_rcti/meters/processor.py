"""Identifies the CPU and estimates the power of one busy thread."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import codecarbon_data

# CodeCarbon's value for a CPU that is not in its table.
DEFAULT_WATTS_PER_THREAD = 4.0

_IGNORED_NAME_PARTS = re.compile(
    r"\((r|tm)\)|\bcpu\b|\bprocessor\b|@.*|\b\w+-cores?\b|\b\d+th gen\b|\b(with|w/) radeon.*"
)


@dataclass(frozen=True)
class Processor:
    """A CPU model."""

    name: str
    thread_count: int | None  # of one physical chip, or None if unknown


@cache
def get_processor() -> Processor:
    """Return this machine's CPU."""
    cpuinfo_path = Path("/proc/cpuinfo")
    if cpuinfo_path.exists():
        return parse_cpuinfo(cpuinfo_path.read_text(errors="replace"))
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    name = info.get("brand_raw", "unknown CPU")
    return _build_processor(name, "hypervisor" in info.get("flags", ()), os.cpu_count() or 1)


def parse_cpuinfo(text: str) -> Processor:
    """Return the CPU that `text`, the content of /proc/cpuinfo, describes."""

    def find_values(field: str) -> list[str]:
        return re.findall(rf"^{field}\s*: *(.*)$", text, re.MULTILINE)

    name = next(iter(find_values("model name")), "unknown CPU").strip()
    socket_count = len(set(find_values("physical id"))) or 1
    is_virtual = "hypervisor" in next(iter(find_values("flags")), "")
    family, model = find_values("cpu family"), find_values("model")
    if is_virtual and family and model and not re.search(r"\d", "".join(_tokenize_name(name))):
        # A hypervisor may report one generic name for CPU generations of very different speed.
        name += f" (family {family[0]}, model {model[0]})"
    return _build_processor(name, is_virtual, len(find_values("processor")) // socket_count)


def estimate_watts_per_thread(processor: Processor) -> float:
    """Return the thermal design power per thread, or the default if either value is unknown."""
    if processor.thread_count and (tokens := _tokenize_name(processor.name)):
        for name, watts in codecarbon_data.load_cpu_powers():
            if tokens[-1] in name.lower() and _tokenize_name(name) == tokens:
                return float(watts) / processor.thread_count
    return DEFAULT_WATTS_PER_THREAD


def _build_processor(name: str, is_virtual: bool, visible_thread_count: int) -> Processor:
    if not is_virtual:
        return Processor(name, visible_thread_count)
    # A virtual machine sees only part of the chip. Only AMD's names include the core count.
    core_count_match = re.search(r"(\d+)-Core", name)
    return Processor(name, 2 * int(core_count_match[1]) if core_count_match else None)


def _tokenize_name(name: str) -> list[str]:
    return _IGNORED_NAME_PARTS.sub(" ", name.lower()).split()

import math
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from codecarbon.core.cpu import IntelRAPL
from codecarbon.core.units import Time

from pytest_rcti.errors import InputError
from pytest_rcti.meters import rapl
from pytest_rcti.meters.factory import create_meter

from .fakes import MAX_MICROJOULES, add_energy, create_domain


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    monkeypatch.setattr(rapl, "POWERCAP", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return tmp_path


@pytest.mark.parametrize(
    "initial_microjoules", [5_000_000, MAX_MICROJOULES - 10_000_000], ids=["plain", "wrapping"]
)
def test_packages_are_counted_once_and_match_codecarbon(powercap, initial_microjoules):
    energy_deltas = {
        create_domain(powercap, "intel-rapl:0", "package-0", initial_microjoules): 40,
        create_domain(powercap, "intel-rapl:0:0", "core"): 30,
        create_domain(powercap, "intel-rapl-mmio:0", "package-0", initial_microjoules): 40,
        create_domain(powercap, "intel-rapl:1", "package-1", 90_000_000): 25,
        create_domain(powercap, "intel-rapl:2", "psys"): 99,
    }
    codecarbon_rapl = IntelRAPL(rapl_dir=str(powercap))
    codecarbon_rapl.start()
    with closing(create_meter("auto")) as meter:
        for counter, joules in energy_deltas.items():
            add_energy(counter, joules)
        assert meter.read() == pytest.approx({"package-0": 40, "package-1": 25})
    details = codecarbon_rapl.get_cpu_details(Time(1))
    kwh = sum(value for name, value in details.items() if "Energy" in name)
    assert kwh * 3.6e6 == pytest.approx(65, rel=0.01)


def test_duplicate_dies_are_counted_once_and_psys_is_fallback(powercap):
    create_domain(powercap, "intel-rapl:9", "psys")
    with closing(rapl.RaplMeter()) as meter:
        assert list(meter.read()) == ["psys"]
    for index, microjoules in enumerate((7_000_000, 7_000_100, 70_000_000)):
        create_domain(powercap, f"intel-rapl:{index}", f"package-0-die-{index}", microjoules)
    with closing(rapl.RaplMeter()) as meter:
        assert list(meter.read()) == ["package-0-die-0", "package-0-die-2"]


def test_polling_detects_repeated_wraparounds_and_stops_on_close(powercap, monkeypatch):
    monkeypatch.setattr(rapl, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(rapl, "_MAX_PLAUSIBLE_WATTS", 1e6)
    counter, thread_count = (
        create_domain(powercap, "intel-rapl:0", "package-0"),
        threading.active_count(),
    )
    with closing(rapl.RaplMeter()) as meter:
        for _ in range(6):
            add_energy(counter, 150_000)
            while meter._counters["package-0"].last_microjoules != int(counter.read_text()):
                time.sleep(0.001)
        assert meter.read()["package-0"] == pytest.approx(900_000)
    assert threading.active_count() == thread_count


@pytest.mark.parametrize("text", ["12", ""], ids=["reset", "unreadable"])
def test_failed_reading_invalidates_one_window(powercap, text):
    counter = create_domain(powercap, "intel-rapl:0", "package-0")
    with closing(rapl.RaplMeter()) as meter:
        counter.write_text(text)
        assert math.isnan(meter.read()["package-0"])
        counter.write_text("6000000")
        before = meter.read()["package-0"]
        add_energy(counter, 3)
        assert meter.read()["package-0"] - before == pytest.approx(3)


def test_unreadable_package_falls_back_to_cpu_time(powercap):
    create_domain(powercap, "intel-rapl:0", "package-0")
    create_domain(powercap, "intel-rapl:1", "package-1").unlink()
    assert create_meter("auto").name == "cpu-time"
    with pytest.raises(InputError, match=r"cannot read .*intel-rapl:1"):
        create_meter("rapl")


@pytest.mark.parametrize("name", ["energy_uj", "max_energy_range_uj"])
def test_permission_error_names_file_and_remedy(powercap, monkeypatch, name):
    denied_path, read = (
        create_domain(powercap, "intel-rapl:0", "package-0").with_name(name),
        Path.read_bytes,
    )

    def read_unless_denied(file):
        if file == denied_path:
            raise PermissionError
        return read(file)

    monkeypatch.setattr(Path, "read_bytes", read_unless_denied)
    with pytest.raises(InputError, match=rf"cannot read \S+/{name}: .* chmod a\+r \S+/{name}$"):
        create_meter("rapl")


@pytest.mark.parametrize(("foreign_seconds", "expected_note"), [(0, False), (60, True)])
def test_foreign_cpu_load_is_noted(powercap, monkeypatch, foreign_seconds, expected_note):
    create_domain(powercap, "intel-rapl:0", "package-0")
    monkeypatch.setattr(
        rapl, "_read_system_cpu_seconds", iter([100, 100 + foreign_seconds]).__next__
    )
    with closing(rapl.RaplMeter()) as meter:
        assert bool(meter.begin_observation()().notes) == expected_note

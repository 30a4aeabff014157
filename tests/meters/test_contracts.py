"""Contract tests for CodeCarbon's data and for NVML."""

import inspect

import pytest
from codecarbon.core.cpu import DEFAULT_POWER_PER_CORE
from codecarbon.core.emissions import Emissions
from codecarbon.core.units import Energy
from codecarbon.external.geography import GeoMetadata
from codecarbon.external.hardware import CPU
from codecarbon.input import DataSource

from pytest_rcti.meters import codecarbon_data, codecarbon_meter, nvml_driver
from pytest_rcti.meters.processor import DEFAULT_WATTS_PER_THREAD

from .fakes import FakeNvml, pynvml


def test_grid_intensities_match_codecarbon():
    emissions = Emissions(DataSource())
    areas = [*codecarbon_data.load_countries(), *codecarbon_data.load_regions()]
    assert len(areas) > 300
    for area in areas:
        region = None if area.code == area.country else area.name
        kilograms = emissions.get_private_infra_emissions(
            Energy(1), GeoMetadata(area.country, region=region)
        )
        assert area.grams_per_kwh == pytest.approx(kilograms * 1000), area


def test_default_watts_per_thread_matches_codecarbon():
    assert DEFAULT_WATTS_PER_THREAD == DEFAULT_POWER_PER_CORE


@pytest.mark.parametrize("mode", codecarbon_meter._CPU_COUNTER_MODES)
def test_cpu_counter_modes_exist_in_codecarbon(mode):
    assert f'self._mode == "{mode}"' in inspect.getsource(CPU.__init__)


def test_fake_nvml_signatures_match_pynvml():
    names = [name for name in vars(FakeNvml) if name.startswith("nvml")]
    assert len(names) > 8
    for name in names:
        argument_count = len(inspect.signature(getattr(FakeNvml, name)).parameters) - 1
        inspect.signature(getattr(pynvml, name)).bind(*range(argument_count))


def test_nvml_constants_match_pynvml():
    assert nvml_driver._INSTANT_POWER_FIELD == pynvml.NVML_FI_DEV_POWER_INSTANT
    assert nvml_driver._AMPERE_ARCHITECTURE == pynvml.NVML_DEVICE_ARCH_AMPERE

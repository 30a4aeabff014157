"""Reads CodeCarbon's data files without importing it, which is slow and configures a logger."""

import csv
import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

_GRAMS_PER_KWH_BY_UNIT = {"g/kWh": 1.0, "lbs/MWh": 0.45359237}
_NORDIC_COUNTRIES = {"SE": "SWE", "NO": "NOR", "FI": "FIN"}


class Area(NamedTuple):
    """A country or region, and the carbon intensity of its electricity."""

    country: str  # ISO 3166 alpha-3
    code: str  # ISO 3166-2, a bidding zone, a cloud region, or equal to `country`
    name: str
    grams_per_kwh: float


def load_world_average() -> float:
    """Return the world's average carbon intensity in g/kWh."""
    return float(_load_grid_file("carbon_intensity_per_source.json")["world_average"])


def load_countries() -> Iterator[Area]:
    """Yield every country whose carbon intensity is known."""
    for code, mix in _load_grid_file("global_energy_mix.json").items():
        if mix["carbon_intensity"]:
            yield Area(code, code, mix["country_name"], float(mix["carbon_intensity"]))


def load_regions() -> Iterator[Area]:
    """Yield the regions of the USA, Canada and China, and the Nordic bidding zones."""
    for country, file_prefix in (("USA", "usa"), ("CAN", "canada")):
        table = _load_grid_file(f"{file_prefix}_emissions.json")
        scale = _GRAMS_PER_KWH_BY_UNIT[table["_unit"]["emissions"]]
        for region, entry in table.items():
            if not region.startswith("_"):
                code = f"{country[:2]}-{entry['regionCode']}"
                yield Area(country, code, region.title(), entry["emissions"] * scale)
    for code, entry in _load_grid_file("china_provincial_emissions.json")["data"].items():
        yield Area("CHN", code, entry["description"], float(entry["emission_factor"]))
    for zone, entry in _load_grid_file("nordic_emissions.json")["data"].items():
        if zone[-1].isdigit():  # Finland's only zone has the country's code.
            yield Area(_NORDIC_COUNTRIES[zone[:2]], zone, zone, float(entry["emission_factor"]))


def load_cloud_regions() -> Iterator[tuple[str, Area]]:
    """Yield each cloud region with its provider's code. The intensity excludes offsets."""
    path = _find_data_directory() / "cloud" / "impact.csv"
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            name = f"{row['providerName']}, {row['city'] or row['country_name']}"
            area = Area(row["countryIsoCode"], row["region"], name, float(row["impact"]))
            yield row["provider"], area


def load_cpu_powers() -> Iterator[list[str]]:
    """Yield CSV rows of a CPU's name and its thermal design power in watts."""
    path = _find_data_directory() / "hardware" / "cpu_power.csv"
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.reader(file)


def _load_grid_file(name: str) -> Any:
    # Some files are in a subdirectory named after the year of their data.
    latest_path = max((_find_data_directory() / "private_infra").rglob(name))
    return json.loads(latest_path.read_bytes())


def _find_data_directory() -> Path:
    spec = find_spec("codecarbon")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("pytest-rcti needs codecarbon's data: install codecarbon")
    return Path(spec.origin).parent / "data"

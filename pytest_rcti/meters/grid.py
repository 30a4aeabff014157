"""Looks up the carbon intensity of electricity by country or region."""

import re
import unicodedata
from collections import defaultdict
from difflib import get_close_matches
from typing import NamedTuple

from ..errors import InputError
from ..models import GridKind
from ..parsing import parse_grams
from . import codecarbon_data
from .codecarbon_data import Area

# Saved runs store these grid names.
USER_SUPPLIED_GRID = "as given"
WORLD_AVERAGE = "world average"

_CLOUD_REGION = re.compile(
    r"^(aws|azure|gcp)\b|(east|west|north|south|central)(-?\d|us|europe|asia|india)", re.IGNORECASE
)
_COUNTRY_ALIASES = {
    "GBR": ("UK", "Britain", "Great Britain", "England", "Scotland", "Wales"),
    "ARE": ("UAE",),
    "CZE": ("Czech Republic",),
    "KOR": ("Korea",),
    "NLD": ("Holland", "The Netherlands"),
}


class Grid(NamedTuple):
    """An electricity grid and its carbon intensity."""

    name: str
    grams_per_kwh: float
    kind: GridKind
    code: str | None = None  # of a GridKind.REGION
    pue: float | None = None  # of the data centre, if the user gave one


def parse_grid(country: str | None, intensity: str | None, prefix: str) -> Grid:
    """Return the grid that the options select, by default the world average.

    Args:
        country: A country or region. It is validated even if `intensity` overrides it.
        intensity: The carbon intensity in g/kWh.
        prefix: The start of the two options' names, for error messages.

    Raises:
        InputError: If `country` is unknown, or `intensity` is not a finite number >= 0.
    """
    grid = get_world_grid() if country is None else find_grid(country, prefix)
    if intensity is None:
        return grid
    return Grid(
        USER_SUPPLIED_GRID, parse_grams(f"{prefix}intensity", intensity), GridKind.USER_SUPPLIED
    )


def get_world_grid() -> Grid:
    """Return the grid with the world's average carbon intensity."""
    return Grid(WORLD_AVERAGE, codecarbon_data.load_world_average(), GridKind.WORLD)


def find_grid(location: str, prefix: str = "--rcti-") -> Grid:
    """Return the grid of a location.

    Args:
        location: A country (FR, fra, France), a region (US-CA, USA/california, SE3), a cloud
            region (europe-west1, gcp/europe-west1) or "world".
        prefix: The start of the options' names, for the error message.

    Raises:
        InputError: If `location` is unknown.
    """
    key = _normalize_name(location)
    if key == "world":
        return get_world_grid()
    areas = _index_areas_by_name()
    area = areas.get(key) or _find_cloud_region(location)
    if area is None:
        if _CLOUD_REGION.search(location):
            raise InputError(
                f"{prefix}country: CodeCarbon has no data for the cloud region {location!r}. Give "
                f"its country or state, such as IE or US-VA, or its intensity ({prefix}intensity)"
            )
        similar_names = get_close_matches(key, areas, n=8, cutoff=0.5)
        suggestions = list(dict.fromkeys(_format_area(areas[name]) for name in similar_names))[:4]
        hint = f"Near matches: {', '.join(suggestions)}. " if suggestions else ""
        raise InputError(
            f"{prefix}country: no grid is known for {location!r}. {hint}"
            f"Give a country or a region, such as FR, France or US-CA, or set {prefix}intensity"
        )
    return Grid(_format_area(area), area.grams_per_kwh, GridKind.REGION, area.code)


def _find_cloud_region(location: str) -> Area | None:
    # Hyphens count here: AWS's us-east-1 and Google's us-east1 are in different states.
    words = re.split(r"[\s/:]+", location.strip().casefold())
    for provider, area in codecarbon_data.load_cloud_regions():
        if words in ([area.code], [provider, area.code], [f"{provider}-{area.code}"]):
            return area
    return None


def _format_area(area: Area) -> str:
    return area.name if area.name == area.code else f"{area.name} ({area.code})"


def _index_areas_by_name() -> dict[str, Area]:
    import pycountry

    countries = list(codecarbon_data.load_countries())
    country_names: dict[str, list[str]] = defaultdict(list)
    for area in countries:
        iso = pycountry.countries.get(alpha_3=area.code)
        fields = ("alpha_2", "name", "common_name", "official_name")
        country_names[area.code] += [area.code, area.name, *_COUNTRY_ALIASES.get(area.code, ())]
        country_names[area.code] += [getattr(iso, field) for field in fields if hasattr(iso, field)]
    areas: dict[str, Area] = {}
    for area in codecarbon_data.load_regions():
        names = [area.code, area.name]
        for country in country_names[area.country]:
            names += [f"{country} {area.name}", f"{area.name} {country}"]
            names.append(f"{country} {area.code.rpartition('-')[2]}")
        areas |= {_normalize_name(name): area for name in names}
    # A country overrides a region of the same name: Georgia is the country, US-GA the state.
    return areas | {
        _normalize_name(name): area for area in countries for name in country_names[area.code]
    }


def _normalize_name(name: str) -> str:
    """Remove case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))

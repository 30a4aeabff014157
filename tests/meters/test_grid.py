import pytest

from pytest_rcti.errors import InputError
from pytest_rcti.meters.grid import find_grid


@pytest.mark.parametrize(
    ("spellings", "expected_name"),
    [
        (["FR", "fra", "France", " FRANCE "], "France (FRA)"),
        (["UK", "gb", "U.K.", "united kingdom"], "United Kingdom (GBR)"),
        (["Türkiye", "turkey", "TR"], "(TUR)"),
        (["CA", "Canada"], "(CAN)"),
        (["Georgia"], "(GEO)"),
        (["US-GA", "Georgia, USA"], "(US-GA)"),
        (["california", "us-ca", "USA/California"], "(US-CA)"),
        (["Québec", "CA-QC"], "(CA-QC)"),
        (["se3", "SWE-SE3"], "SE3"),
        (["Beijing", "CN-BJ"], "(CN-BJ)"),
        (["World"], "world average"),
    ],
)
def test_spellings_of_location_resolve_to_same_grid(spellings, expected_name):
    (grid,) = {find_grid(location) for location in spellings}
    assert grid.name.endswith(expected_name)


@pytest.mark.parametrize("location", ["XXX", "", "Atlantis"])
def test_unknown_location_raises_input_error(location):
    with pytest.raises(InputError, match="no grid is known"):
        find_grid(location)


@pytest.mark.parametrize("location", ["europe-west1", "GCP/europe-west1", " gcp europe-west1 "])
def test_known_cloud_region_is_a_location(location):
    grid = find_grid(location)
    assert (grid.code, grid.name.startswith("Google Cloud")) == ("europe-west1", True)
    assert 0 < grid.grams_per_kwh < 1000


@pytest.mark.parametrize("location", ["us-east-1", "aws/us-east1", "westeurope", "eastus2"])
def test_unknown_cloud_region_asks_for_a_country_or_an_intensity(location):
    with pytest.raises(ValueError, match=r"cloud region.*country.*--rcti-intensity"):
        find_grid(location)

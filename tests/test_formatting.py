import pytest

from pytest_rcti import formatting
from pytest_rcti.errors import InputError
from pytest_rcti.parsing import Tolerance, parse_tolerance


@pytest.mark.parametrize(
    ("formatter", "value", "text"),
    [
        (formatting.format_energy, 0.00123, "1.23 mJ"),
        (formatting.format_energy, 999.9, "1 kJ"),
        (formatting.format_energy, 2e6, "2000 kJ"),
        (formatting.format_energy, 7.2e6, "2 kWh"),
        (formatting.format_mass, 4.2e-6, "4.2 µg"),
        (formatting.format_mass, -0.5, "-500 mg"),
        (formatting.format_mass, 0, "0 g"),
        (formatting.format_mass, 1234, "1.23 kg"),
        (formatting.format_percent, -0.034, "-3.4%"),
        (formatting.format_percent, 920, "+92000%"),
    ],
)
def test_values_are_formatted_with_a_fitting_unit(formatter, value, text):
    assert formatter(value) == text


@pytest.mark.parametrize(
    ("text", "relative"), [("5%", True), (" 5 % ", True), ("0.05", False), (".05", False)]
)
def test_tolerance_parses_percentages_and_fractions(text, relative):
    assert parse_tolerance("--x", text) == Tolerance(0.05, relative)


@pytest.mark.parametrize("text", ["5", "0,05", "-1%", "nan", "", "%", "5%%", "five"])
def test_invalid_tolerance_error_names_the_option(text):
    with pytest.raises(InputError, match="--x"):
        parse_tolerance("--x", text)


def test_column_uses_one_unit():
    assert formatting.format_energy_column([5e-5, None, 2.6e-3]) == ["50 µJ", "-", "2600 µJ"]
    assert formatting.format_energy_column([5e-5, 2.6]) == ["0.05 mJ", "2600 mJ"]
    assert formatting.format_mass_column([0, None]) == ["0 g", "-"]


def test_point_difference_requires_fractions():
    changes = [
        formatting.format_point_difference(*pair)
        for pair in [(0.86, 0), (0.9799, 0.98), (0.5, 0.512), (3, 1)]
    ]
    assert changes == ["+86.0", "+0.0", "-1.2", "-"]

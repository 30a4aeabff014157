"""The hook that other plugins and conftest files can implement."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .meters import Meter


@pytest.hookspec(firstresult=True)
def pytest_rcti_make_meter(config: pytest.Config) -> "Meter | None":
    """Return the meter for this run, or None to leave the choice to `--rcti-meter`."""

"""Attach results to pytest's test reports, which xdist sends from workers to the controller."""

from collections.abc import Generator
from typing import Any

import pytest

from ..models import TestResult
from ..storage import schema

_PAIRS_ATTRIBUTE, _RESULT_ATTRIBUTE = "rcti_pairs", "rcti_result"


def attach_pairs(report: pytest.TestReport, pairs: dict[str, str]) -> None:
    """Mark the start of a measured test, with the baseline of each test that depends on it."""
    setattr(report, _PAIRS_ATTRIBUTE, pairs)


def attach_result(report: pytest.TestReport, result: TestResult) -> None:
    """Attach a finished test's result to `report`."""
    setattr(report, _RESULT_ATTRIBUTE, result)


def get_pairs(report: pytest.TestReport) -> dict[str, str] | None:
    """Return what `attach_pairs` attached, or None."""
    return getattr(report, _PAIRS_ATTRIBUTE, None)


def get_result(report: pytest.TestReport) -> TestResult | None:
    """Return what `attach_result` attached, or None."""
    return getattr(report, _RESULT_ATTRIBUTE, None)


class SerializationPlugin:
    """Converts a result to JSON only when its report is sent to another process."""

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Generator[None, Any, Any]:
        data = yield
        if data and _RESULT_ATTRIBUTE in data:
            data[_RESULT_ATTRIBUTE] = schema.serialize_result(data[_RESULT_ATTRIBUTE])
        return data

    @pytest.hookimpl(wrapper=True)
    def pytest_report_from_serializable(self) -> Generator[None, Any, Any]:
        report = yield
        if hasattr(report, _RESULT_ATTRIBUTE):
            attach_result(report, schema.parse_result(getattr(report, _RESULT_ATTRIBUTE)))
        return report

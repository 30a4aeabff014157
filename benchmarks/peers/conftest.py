"""Metrics with targets: each is printed when it is recorded, and a missed target fails its test."""

import logging

import pytest

_METRIC_LINES = pytest.StashKey[list[str]]()
_MISSED_TARGETS = pytest.StashKey[list[str]]()

logger = logging.getLogger("benchmarks")


@pytest.fixture
def record_metric(request):
    """Return a function that records a value and compares it with its optional limits."""

    def record(name, value, at_least=None, at_most=None):
        limits = [f"at least {at_least:g}"] if at_least is not None else []
        limits += [f"at most {at_most:g}"] if at_most is not None else []
        is_met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        line = f"{request.node.name}: {name}: {value:.4g}"
        if limits:
            line += f" ({'met' if is_met else 'MISSED'}: {' and '.join(limits)})"
        logger.info(line)
        request.config.stash.setdefault(_METRIC_LINES, []).append(line)
        if not is_met:
            request.node.stash.setdefault(_MISSED_TARGETS, []).append(line)

    return record


@pytest.fixture(scope="module")
def results_by_test():
    """Each earlier test's `extra_info`, to which the plugin adds its joules and scores."""
    return {}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    yield
    if missed_targets := item.stash.get(_MISSED_TARGETS, None):
        pytest.fail("\n".join(missed_targets), pytrace=False)


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("metrics and targets")
    for line in config.stash.get(_METRIC_LINES, []):
        terminalreporter.write_line(line)

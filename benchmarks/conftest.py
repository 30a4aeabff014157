import pytest

from .workloads.smoothing import SCALES

# The comparisons with other tools run only when named: pytest benchmarks/peers
collect_ignore = ["peers"]


def pytest_configure(config):
    config.addinivalue_line("markers", "extended: deselected at the default --scale")
    if config.getoption("rcti_report"):
        # The run then ends with the ranked tables. --benchmark-verbose restores the timing table.
        config.option.benchmark_quiet = True


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seeds = [0] if metafunc.config.getoption("scale") == "default" else [0, 1, 2]
        metafunc.parametrize("seed", seeds)


def pytest_collection_modifyitems(config, items):
    if config.getoption("scale") == "default":
        deselected = [item for item in items if item.get_closest_marker("extended")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if not item.get_closest_marker("extended")]


@pytest.fixture(scope="session")
def scale(pytestconfig):
    return SCALES[pytestconfig.getoption("scale")]

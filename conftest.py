"""Options and progress logging for the benchmarks, and pytester for the tests."""

import logging
import os

import pytest

pytest_plugins = ["pytester"]


def pytest_addoption(parser):
    group = parser.getgroup("studies")
    group.addoption(
        "--scale",
        choices=("default", "extended", "full"),
        default="default",
        help="extended: more seeds, images and cases; full: also the thesis' WRN-28-10, for a GPU",
    )


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    # A copy of stderr made before capture resumes, so that progress is visible while a test runs.
    terminal = os.fdopen(os.dup(2), "w")
    handler = logging.StreamHandler(terminal)
    handler.terminator = " "
    handler.setFormatter(logging.Formatter("\n  %(message)s"))
    logger = logging.getLogger("benchmarks")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    config.add_cleanup(terminal.close)
    config.add_cleanup(lambda: logger.removeHandler(handler))

"""What pytest loads. Without an rcti flag, it only declares options, hooks and the fixture."""

import pytest

from . import hookspecs, options
from .fixture import rcti

__all__ = ["rcti"]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


# Before any conftest can register an at-fork handler, or import torch, which reads its wait policy.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if options.is_enabled(early_config.known_args_namespace):
        from .measurement.snapshot import fork_hook  # noqa: F401
        from .meters.openmp import set_passive_wait_policy

        early_config.add_cleanup(set_passive_wait_policy())


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "rcti(baseline, params, repeat_over, interleave, fail_above, min_robustness, max_joules, "
        "max_accuracy_drop): "
        "compare this benchmark's carbon and robustness with its baseline's.",
    )
    if options.is_enabled(config.option):
        from .session import register_plugins

        register_plugins(config)

"""The pytest plugins of a run that has an rcti flag."""

from functools import partial

import pytest

from ..errors import InputError
from ..fixture import RUNNER_PLUGIN_NAME
from ..measurement.context import MeterContext
from ..meters.base import BaseMeter, CustomMeterAdapter
from ..meters.factory import create_meter
from ..meters.openmp import set_passive_wait_policy
from . import benchmark_adapter, xdist_adapter
from .collection import CollectionPlugin
from .configuration import convert_input_errors, read_settings
from .deselection import DeselectionTracker
from .missing_tests import MissingTestTracker
from .runner import RunnerPlugin
from .serialization import SerializationPlugin
from .summary import SummaryPlugin
from .timeout_adapter import TimeoutPlugin


def register_plugins(config: pytest.Config) -> None:
    """A serial run has every plugin. Under xdist, workers measure and the controller reports."""
    register = config.pluginmanager.register
    config.add_cleanup(set_passive_wait_policy())  # Again, for a plugin that a conftest loads.
    is_worker = xdist_adapter.is_worker(config)
    with convert_input_errors():
        benchmark_adapter.check_options(config)
        settings = read_settings(config, check_outputs=not is_worker)
        controller = (
            xdist_adapter.ControllerPlugin(config) if xdist_adapter.is_controller(config) else None
        )
    register(SerializationPlugin(), "rcti-serialization")
    if controller:
        register(controller, "rcti-controller")
        missing_tests = controller.missing_tests
    else:
        context = MeterContext(partial(_open_meter, config, settings.meter_name), settings.grid)
        MeterContext.active_contexts.append(context)
        config.add_cleanup(partial(MeterContext.active_contexts.remove, context))
        collection = CollectionPlugin()
        deselection = DeselectionTracker()
        tracker = MissingTestTracker(collection, deselection, settings.referenced_tests)
        register(RunnerPlugin(settings, collection, context), RUNNER_PLUGIN_NAME)
        register(collection, "rcti-collection")
        register(deselection, "rcti-deselection")
        register(tracker, "rcti-missing-tests")
        register(TimeoutPlugin(), "rcti-timeout")
        missing_tests = tracker.missing_tests
        if is_worker:
            register(
                xdist_adapter.WorkerPlugin(config, collection, context, missing_tests),
                "rcti-worker",
            )
    runs_tests = not config.getoption("collectonly") and not config.getoption("setuponly", False)
    if runs_tests and not is_worker:
        register(SummaryPlugin(config, settings, missing_tests), "rcti-summary")


def _open_meter(config: pytest.Config, name: str) -> BaseMeter:
    with convert_input_errors():
        try:
            custom_meter = config.hook.pytest_rcti_make_meter(config=config)
        except OSError as error:
            raise InputError(f"pytest_rcti_make_meter failed: {error}") from error
        meter = create_meter(name) if custom_meter is None else CustomMeterAdapter(custom_meter)
    config.add_cleanup(meter.close)
    return meter

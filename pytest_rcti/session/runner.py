"""The hooks around each measured test. A failed gate becomes a failure of the test's call phase."""

from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pytest

from ..errors import InputError
from ..formatting import escape_control_characters, format_failures
from ..measurement.context import MeterContext
from ..models import TestResult
from . import serialization
from .benchmark_adapter import BenchmarkAdapter, enable_on_worker
from .collection import CollectionPlugin
from .configuration import Settings
from .measurement_builder import build_empty_measurement, build_measured_test
from .pipeline import Pipeline
from .properties import add_properties, remove_properties
from .records import MeasuredTest, Outcome
from .timeout_adapter import extend_timeout
from .xdist_adapter import is_worker

# pytest-timeout still ends a target that hangs in pytest's own process, after this many budgets.
_HANG_TIMEOUT_MULTIPLIER = 4


@dataclass
class _TestState:
    """What this plugin keeps between the hooks of one execution of a test."""

    adapter: BenchmarkAdapter | None = None
    has_call_ended: bool = False
    outcome: Outcome | None = None  # None while the test is passing
    measured: MeasuredTest | None = None
    result: TestResult | None = None
    gate_error: BaseException | None = None


_STATE = pytest.StashKey[_TestState]()


class RunnerPlugin:
    def __init__(
        self, settings: Settings, collection: CollectionPlugin, context: MeterContext
    ) -> None:
        self._settings = settings
        self._collection = collection
        self._context = context
        self._pipeline = Pipeline(settings, collection.plan, context)
        self._last_dependents: dict[str, pytest.Item] = {}  # by baseline

    def attach(self, item: pytest.Item, benchmark: Any) -> None:
        """Start recording a test's `benchmark` fixture."""
        state = item.stash.setdefault(_STATE, _TestState())
        if state.adapter is None:
            if is_worker(item.config):
                enable_on_worker(item.config, benchmark)
            options = self._pipeline.build_recording_options(item.nodeid)
            state.adapter = BenchmarkAdapter(benchmark, self._context.meter, options)

    # Before a worker reports its tests, so that an invalid meter stops the run before any starts.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        plan = self._collection.plan
        self._pipeline = Pipeline(self._settings, plan, self._context)
        self._last_dependents = {
            plan.baselines[item.nodeid]: item
            for item in session.items
            if item.nodeid in plan.baselines
        }
        runs_tests = not session.config.getoption("collectonly")
        if runs_tests and any(map(self._collection.is_measured, session.items)):
            self._context.meter  # noqa: B018

    # Around all reruns of a test, each of which needs the baseline's snapshot.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if (state := item.stash.get(_STATE, None)) and state.adapter:  # It was interrupted.
                state.adapter.samplers.close()
            baseline = self._collection.plan.baselines.get(item.nodeid)
            if baseline and self._last_dependents.get(baseline) is item:
                self._pipeline.release(baseline)

    def pytest_sessionfinish(self) -> None:
        self._pipeline.release_all()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if isinstance(item, pytest.Function) and self._collection.is_measured(item):
            remove_properties(item)  # A rerun keeps those of the previous execution.
            item.stash[_STATE] = _TestState()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        value = yield
        if request.fixturename == "benchmark" and _STATE in request.node.stash:
            self.attach(request.node, value)
        return value

    # Outermost, so that other plugins' capture and timers have ended before interleaving starts.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        finally:
            if state := item.stash.get(_STATE, None):
                state.has_call_ended = True
        if state and state.adapter and not state.outcome:
            self._evaluate(item, state, state.adapter)

    # Outermost, so that it sees what xfail and other plugins have made of the outcome.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        state = item.stash.get(_STATE, None)
        if state is None:
            return report
        if call.when == "teardown":
            serialization.attach_result(report, self._finish(item, state))
            return report
        if call.when == "setup":
            serialization.attach_pairs(report, self._list_pending_pairs(item.nodeid))
        error = call.excinfo.value if call.excinfo else None
        is_subtest = call.when == "call" and not state.has_call_ended
        is_gate_failure = error is not None and error is state.gate_error
        if not (report.passed or is_gate_failure or (is_subtest and report.skipped)):
            # Only the report tells: a failed unittest.TestCase raises nothing from its call.
            is_skip = isinstance(error, pytest.skip.Exception)
            state.outcome = state.outcome or (Outcome.SKIPPED if is_skip else Outcome.FAILED)
            state.result = None
            remove_properties(item)
            if report.skipped:
                self._fail_if_gated(item, state, report)
        return report

    def _evaluate(self, item: pytest.Item, state: _TestState, adapter: BenchmarkAdapter) -> None:
        settings, plan = self._settings, self._collection.plan
        uses_reference = bool(settings.gates.regression or settings.save_path)
        try:
            state.measured = build_measured_test(item, adapter, plan, self._context, uses_reference)
        except InputError as error:
            message = _format_message((escape_control_characters(str(error)),))
            raise pytest.fail.Exception(message, pytrace=False) from None
        gate_timeout = self._pipeline.build_budget(item.nodeid).gate_timeout
        timeout = extend_timeout(item, _HANG_TIMEOUT_MULTIPLIER * gate_timeout)
        with timeout if item.nodeid in plan.baselines else nullcontext():
            state.result = result = self._pipeline.evaluate(state.measured)
        assert result.measurement
        add_properties(item, adapter.benchmark, result.measurement, result.comparisons)
        if failures := format_failures(result.measurement):
            state.gate_error = pytest.fail.Exception(_format_message(failures), pytrace=False)
            raise state.gate_error

    def _fail_if_gated(
        self, item: pytest.Item, state: _TestState, report: pytest.TestReport
    ) -> None:
        """A skip, or an expected failure in the test's body, must not bypass a gate."""
        result = self._build_unmeasured_result(item, state)
        assert result.measurement
        state.result = self._settings.gates.evaluate(result.measurement, result.comparisons)
        if failures := state.result.failures:
            report.outcome, report.longrepr = "failed", _format_message(failures)
            vars(report).pop("wasxfail", None)

    def _finish(self, item: pytest.Item, state: _TestState) -> TestResult:
        """Return the test's result, however it ended, and hand its samplers to the pipeline."""
        del item.stash[_STATE]
        result = state.result or self._build_unmeasured_result(item, state)
        measured = None if state.outcome else state.measured
        self._pipeline.store(item.nodeid, measured or state.outcome or Outcome.UNFINISHED)
        if state.adapter:
            state.adapter.detach()
            if not measured:
                state.adapter.samplers.close()
        is_marked = item.nodeid in self._collection.plan.limits
        is_reported = state.outcome is not Outcome.SKIPPED or is_marked or result.failures
        return result if is_reported else TestResult(None)

    def _build_unmeasured_result(self, item: pytest.Item, state: _TestState) -> TestResult:
        measurement = build_empty_measurement(item, self._collection.plan, self._context)
        outcome = state.outcome or Outcome.UNFINISHED
        return self._pipeline.build_unmeasured_result(measurement, outcome)

    def _list_pending_pairs(self, nodeid: str) -> dict[str, str]:
        """Return the pairs that will have no comparison if the run ends in this test."""
        plan = self._collection.plan
        tests = (nodeid, *plan.dependents.get(nodeid, ()))
        return {test: plan.baselines[test] for test in tests if plan.has_comparison(test)}


def _format_message(failures: tuple[str, ...]) -> str:
    return "\n".join(f"rcti: {failure}" for failure in failures)

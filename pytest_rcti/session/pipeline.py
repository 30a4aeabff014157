"""Passing one test down the stages: pair, comparison, gates."""

from dataclasses import replace

from ..comparison.builder import build_comparisons
from ..comparison.results import FinishedPair
from ..measurement.context import MeterContext
from ..measurement.stopping import Budget
from ..models import Comparison, Limits, Measurement, TestResult
from ..pairing.markers import InterleaveMode
from ..pairing.plan import Plan
from .benchmark_adapter import RecordingOptions
from .configuration import Settings
from .pair_builder import build_pair_estimates
from .records import MeasuredTest, Outcome


class Pipeline:
    """Holds the earlier tests that later ones are compared with: baselines and repeats."""

    def __init__(self, settings: Settings, plan: Plan, context: MeterContext) -> None:
        self._settings = settings
        self._plan = plan
        self._context = context
        self._baselines: dict[str, MeasuredTest | Outcome] = {}
        self._repeats: dict[str, FinishedPair | str] = {}  # or why there is no pair
        self._errored_baselines: dict[str, str] = {}  # by the node id of their robust test

    def build_recording_options(self, nodeid: str) -> RecordingOptions:
        plan, regression = self._plan, self._settings.gates.regression
        # A pair's mode is that of its robust test, unless either test has interleave=False.
        modes = {
            plan.get_interleave_mode(robust)
            for robust in (nodeid, *plan.dependents.get(nodeid, ()))
            if robust in plan.baselines
            and plan.get_interleave_mode(plan.baselines[robust]) is not InterleaveMode.SEQUENTIAL
            and plan.get_interleave_mode(nodeid) is not InterleaveMode.SEQUENTIAL
        }
        return RecordingOptions(
            needs_snapshot=InterleaveMode.SNAPSHOT in modes,
            needs_target=InterleaveMode.IN_PROCESS in modes,
            joules_limit=regression.get_joules_limit(nodeid) if regression else None,
            confirmation_seconds=self.build_budget(nodeid).gate_timeout / 2,
        )

    def build_budget(self, nodeid: str) -> Budget:
        settings, plan = self._settings, self._plan
        gated_test = plan.repeats[nodeid].tests[-1] if nodeid in plan.repeats else nodeid
        is_gated = settings.gates.uses_energy_ratio(plan.limits.get(gated_test, Limits()))
        return Budget(settings.budget_seconds, is_gated, is_saving=settings.save_path is not None)

    def evaluate(self, test: MeasuredTest) -> TestResult:
        """Return the result of a test whose body has passed."""
        nodeid, measurement = test.nodeid, test.finished.measurement
        comparisons: list[Comparison] = []
        if nodeid in self._plan.baselines:
            pair, comparisons = self._compare_with_baseline(test)
            if isinstance(pair, FinishedPair):
                measurement = pair.robust.measurement
            if nodeid in self._plan.repeats:
                self._repeats[nodeid] = pair
        if self._settings.save_path and any(comparison.compared for comparison in comparisons):
            # Saved without one of its scores, the pair would fail every later comparison.
            comparisons = [
                comparison if comparison.compared else replace(comparison, refused=True)
                for comparison in comparisons
            ]
        return self._settings.gates.evaluate(measurement, comparisons)

    def build_unmeasured_result(self, measurement: Measurement, outcome: Outcome) -> TestResult:
        """Return the result of a test that did not pass, without evaluating the gates."""
        nodeid, reason = measurement.test, f"the test {outcome.value}"
        return TestResult(
            replace(measurement, reason=reason, skipped=outcome is Outcome.SKIPPED),
            tuple(self._build_comparisons(nodeid, reason)),
        )

    def store(self, nodeid: str, test: MeasuredTest | Outcome) -> None:
        """Keep what later tests need of a test that has ended."""
        if isinstance(test, Outcome) and nodeid in self._plan.repeats:
            self._repeats[nodeid] = f"the repeat {nodeid.rpartition('::')[2]} {test.value}"
        self.release(nodeid)  # An earlier attempt, if this is a rerun.
        if nodeid in self._plan.dependents:
            self._baselines[nodeid] = test
        elif isinstance(test, MeasuredTest):
            test.samplers.close()

    def release(self, baseline: str) -> None:
        """Free a baseline's snapshot and readings."""
        if isinstance(test := self._baselines.pop(baseline, None), MeasuredTest):
            test.samplers.close()

    def release_all(self) -> None:
        for baseline in list(self._baselines):
            self.release(baseline)

    def _compare_with_baseline(
        self, test: MeasuredTest
    ) -> tuple[FinishedPair | str, list[Comparison]]:
        nodeid, plan = test.nodeid, self._plan
        self._errored_baselines.pop(nodeid, None)  # An earlier attempt, if this is a rerun.
        baseline = self._baselines.get(plan.baselines[nodeid], Outcome.UNFINISHED)
        if isinstance(baseline, Outcome):
            reason = f"the baseline {baseline.value}"
            if baseline is Outcome.FAILED:
                self._errored_baselines[nodeid] = plan.baselines[nodeid]
            return reason, self._build_comparisons(nodeid, reason)
        budget, config = self.build_budget(nodeid), self._settings.index_config
        for pair in build_pair_estimates(test, baseline, plan, self._context, budget, config):
            comparisons = self._build_comparisons(nodeid, pair)
            if not self._settings.gates.is_undecided(comparisons, plan.limits[nodeid]):
                break
        return pair, comparisons

    def _build_comparisons(self, nodeid: str, pair: FinishedPair | str) -> list[Comparison]:
        """Compare `pair` together with its earlier repeats. A string is why there is no pair."""
        plan = self._plan
        if not plan.has_comparison(nodeid):
            return []
        parameter, repeats = plan.repeats.get(nodeid, (None, (nodeid,)))
        pairs = [
            *(
                self._repeats.get(name, f"the repeat {name} did not finish")
                for name in repeats[:-1]
            ),
            pair,
        ]
        if reason := next((entry for entry in (pair, *pairs) if isinstance(entry, str)), None):
            errored = next(filter(None, map(self._errored_baselines.get, repeats)), None)
            baseline = errored or plan.baselines[nodeid]
            comparison = Comparison.create_uncompared(nodeid, baseline, reason)
            return [replace(comparison, repeat_over=parameter, baseline_error=bool(errored))]
        finished_pairs = [entry for entry in pairs if isinstance(entry, FinishedPair)]
        return build_comparisons(finished_pairs, self._settings.index_config, parameter)

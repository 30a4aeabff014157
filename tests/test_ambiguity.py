"""Pairs whose measurements support no class."""

import pytest

from pytest_rcti.comparison.builder import IndexConfig, build_comparisons
from pytest_rcti.comparison.results import FinishedPair
from pytest_rcti.gates.evaluation import Gates
from pytest_rcti.models import Limits

from .helpers import build_finished_test

REASON = "the first call costs 100 times the later ones"


@pytest.mark.parametrize(
    ("limits", "should_fail"),
    [
        (Limits(), False),
        (Limits(min_robustness=0.5), False),
        (Limits(fail_above=99), True),
        (Limits(max_joules=99), True),
        (Limits(max_accuracy_drop=0.5), True),
    ],
)
def test_ambiguous_pair_has_no_class_and_fails_only_a_gate(limits, should_fail):
    robust = build_finished_test("t.py::robust", 1, 0.75, {"limits": limits})
    pair = FinishedPair(robust, build_finished_test("t.py::base", 10, 0.5), ambiguity=REASON)
    (comparison,) = build_comparisons([pair], IndexConfig())
    assert (comparison.eco_class, comparison.reason, comparison.refused) == (None, REASON, False)
    gates = Gates.from_options({}, "--", None, lambda _: "")
    failures = gates.evaluate(robust.measurement, [comparison]).failures
    assert [REASON in failure for failure in failures] == [True] * should_fail

"""The cells that the HTML ranking marks for each kind of gate."""

from dataclasses import replace

import pytest

from pytest_rcti.gates.evaluation import Gates
from pytest_rcti.models import Limits
from pytest_rcti.reports.html.ranking_section import build_ranking_section
from pytest_rcti.reports.pairs import group_by_pair
from pytest_rcti.reports.ranking import build_rankings
from pytest_rcti.storage.schema import parse_run, serialize_run

from .runs import build_study

BASELINE = (40, 0.05, 0.99, (0.2, 0.3, 0.4))
DEFENCE = (80, 0.1, 0.98, (0.6, 0.7, 0.8))


def find_failed_cells(run, options, reference_path=None):
    gates = Gates.from_options(options, "--", reference_path, lambda _: "pytest")
    results = run.get_results().values()
    run = run.replace_results(
        gates.evaluate(result.measurement, result.comparisons) for result in results
    )
    run = parse_run(serialize_run(run))
    (ranking,) = build_rankings(group_by_pair(run))
    measurements = {measurement.test: measurement for measurement in run.measurements}
    return {
        (entry.name, column.title)
        for column in build_ranking_section(ranking, (), measurements).table.columns
        for entry, cell in zip(ranking.entries, column.cells, strict=True)
        if cell.failed
    }


@pytest.mark.parametrize(
    ("limits", "options", "expected_titles"),
    [
        (Limits(), {}, []),
        (Limits(max_joules=0.06), {}, ["defence", "per item"]),
        (Limits(max_accuracy_drop=0.001), {}, ["defence", "accuracy"]),
        (Limits(min_robustness=0.75), {}, ["defence", "pgd-0.3", "pgd-0.2"]),
        (Limits(fail_above=0.9), {}, ["defence", "pgd-0.1"]),
        (Limits(), {"fail-above": "0.1"}, ["defence", "RCTI", "pgd-0.2", "pgd-0.1"]),
    ],
)
def test_exceeded_limit_marks_its_value(limits, options, expected_titles):
    run = build_study(defences={"base": BASELINE, "robust": DEFENCE})
    baseline, robust = run.measurements
    run = replace(run, measurements=(baseline, replace(robust, limits=limits)))
    assert find_failed_cells(run, options) == {("robust", title) for title in expected_titles}


@pytest.mark.parametrize("seeds", [(0,), (0, 1, 2)])
@pytest.mark.parametrize(
    ("name", "values", "expected_title"),
    [
        ("robust", (160, *DEFENCE[1:]), "training"),
        ("robust", (80, 0.2, *DEFENCE[2:]), "per item"),
        ("robust", (80, 0.1, 0.9, DEFENCE[3]), "accuracy"),
        ("robust", (*DEFENCE[:3], (0.6, 0.5, 0.8)), "pgd-0.2"),
        ("base", (40, 0.05, 0.9, BASELINE[3]), "accuracy"),
    ],
)
def test_regression_marks_its_value(tmp_path, seeds, name, values, expected_title):
    defences, path = {"base": BASELINE, "robust": DEFENCE}, tmp_path / "reference.json"
    path.write_text(serialize_run(build_study(seeds, defences)), "utf-8")
    run = build_study(seeds, defences | {name: values})
    cells = find_failed_cells(run, {"compare": path.name}, path)
    assert {cell for cell in cells if cell[1] != "defence"} == {(name, expected_title)}

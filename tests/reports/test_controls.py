"""The page's volume and requirement controls, against the same recomputation in Python."""

import random
from dataclasses import replace

import pytest

from pytest_rcti import load
from pytest_rcti.models import Requirement
from pytest_rcti.reports.pairs import group_by_pair
from pytest_rcti.reports.ranking import build_rankings
from pytest_rcti.reports.ranking_table import build_ranking_table
from pytest_rcti.reports.recommendation import format_recommendation
from pytest_rcti.storage.schema import serialize_run

from ..helpers import build_finished_test
from .runs import assemble_run, build_run, build_sweep
from .studies import build_failed_study

READ_PAGE = """() => [...document.querySelectorAll('.ranking')].map(section => ({
    lines: [...section.querySelectorAll('.recommendation p')].map(line => line.textContent),
    recommended: section.querySelector('.recommended .is-name')?.firstChild.data.trim() ?? null,
    columns: Object.fromEntries([...section.querySelectorAll('table')].flatMap(table =>
        [...table.tHead.rows[0].cells].map((header, index) => [
            header.textContent,
            [...table.tBodies[0].rows].map(row => row.cells[index]).map(cell =>
                (cell.querySelector('.class') ?? cell).firstChild?.data.trim() ?? ''),
        ]))),
}))"""
# One round trip for each case, with the events that typing causes.
SET_CONTROLS = """([volume, requirements]) => {
    const setValue = (input, value) => {
        input.value = value;
        input.dispatchEvent(new Event('input', {bubbles: true}));
    };
    for (const button of document.querySelectorAll('#requirements button')) button.click();
    for (const values of requirements) {
        document.querySelector('#add-requirement').click();
        document.querySelectorAll('#requirements > :last-child [name]')
            .forEach((input, index) => setValue(input, values[index]));
    }
    if (document.querySelector('#volume')) setValue(document.querySelector('#volume'), volume);
}"""


def build_random_run(seed, lower_is_better=False, floor=0.1):
    """Noisy costs with near ties, and many levels of the score."""
    generator = random.Random(seed)

    def build_test(name, training, joules, score):
        rounds = [joules * generator.uniform(0.97, 1.03) for _ in range(4)]
        extras = {"training_joules": training, "items": 70, "accuracy": generator.uniform(0.4, 1)}
        test = build_finished_test(f"t{seed}.py::{name}", rounds, {"risk": score}, extras)
        robustness = test.robustness["risk"]
        score = replace(robustness.score, lower_is_better=lower_is_better)
        return replace(test, robustness={"risk": replace(robustness, score=score)})

    defences = [
        build_test(
            f"d{index}",
            generator.choice([101.3, 102.1, 10 ** generator.uniform(1, 4)]),
            generator.choice([1.03, 10 ** generator.uniform(-1, 2), 1 + index / 3]),
            round(1 - index / 41 if lower_is_better else index / 41, 3),
        )
        for index in range(40)
    ]
    return build_run(build_test("base", 101.3, 1.03, 0.4 if floor else 0), *defences, floor=floor)


def build_three_rankings():
    runs = build_random_run(0), build_random_run(1, True), build_random_run(2, floor=0)
    return assemble_run(
        [measurement for run in runs for measurement in run.measurements],
        [comparison for run in runs for comparison in run.comparisons],
    )


def compute_expected_page(run):
    recommended = {entry.baseline: entry.test for entry in run.recommendations}
    for ranking in build_rankings(group_by_pair(run)):
        names = {entry.candidate.test: entry.name for entry in ranking.entries}
        test = recommended[ranking.baseline.candidate.test] if run.requirements else None
        yield {
            "lines": format_recommendation(ranking, run.requirements),
            "recommended": names.get(test),
            "columns": {
                column.title: [cell.text for cell in column.cells]
                for column in build_ranking_table(ranking).columns
            },
        }


@pytest.mark.parametrize(
    ("build", "score_names"),
    [
        (build_failed_study, ["pgd-0.3", "pgd-0.1", "accuracy"]),
        (build_three_rankings, ["risk", "accuracy"]),
        (build_sweep, ["certified"]),
    ],
)
def test_page_equals_load_for_any_volume_and_requirements(open_page, tmp_path, build, score_names):
    path, generator = tmp_path / "run.json", random.Random(0)
    saved_run = build()
    path.write_text(serialize_run(saved_run), "utf-8")
    page = open_page(saved_run)
    for requirement_count in [0, 1, 1, 2] * 8:
        volume = 10 ** generator.uniform(0, 13)
        requirements = [
            (
                generator.choice(score_names),
                generator.choice([">=", ">=", "<="]),
                str(generator.choice([0.6, 0.86, 0.95, 0.98, round(generator.random(), 2)])),
            )
            for _ in range(requirement_count)
        ]
        page.evaluate(SET_CONTROLS, [volume, requirements])
        run = load(path, volume=volume, require=list(map("".join, requirements)))
        sections = zip(page.evaluate(READ_PAGE), compute_expected_page(run), strict=True)
        for actual, expected in sections:
            for key in expected:
                assert actual[key] == expected[key], (volume, requirements)


@pytest.fixture
def required_study():
    return replace(build_failed_study(), requirements=(Requirement("pgd-0.3", ">=", 0.85),))


def test_page_without_scripts_shows_the_runs_recommendation(open_page, required_study):
    page = open_page(required_study, has_scripts=False)
    assert page.locator("#controls").is_hidden()
    assert page.inner_text(".recommendation p").startswith("Recommendation: pgd-training (")
    assert page.inner_text(".recommended .is-name").strip() == "pgd-training"


def test_new_volume_removes_stale_marks_and_reset_restores_them(open_page, required_study):
    page = open_page(required_study, width=1200)
    original = page.inner_text(".ranking")
    assert "dominated" in original
    page.fill("#volume", "5e7")
    assert page.inner_text(".recommended .is-name").strip() == "distillation"
    assert not {"*", "?"} & set(page.inner_text(".ranking"))
    assert page.locator(".ranking .interval").count() == 0
    assert page.locator(".ranking .is-score.failed").count() == 1
    assert page.locator("#volume-note").is_visible()
    page.fill("#volume", "1e6")
    assert page.inner_text(".ranking") == original
    page.fill("#volume-slider", "3")
    assert page.input_value("#volume") == "1000"
    page.click("#reset-controls")
    assert page.inner_text(".ranking") == original
    assert page.locator("#volume-note").is_hidden()


def test_invalid_input_shows_an_error_and_keeps_the_ranking(open_page, required_study):
    page = open_page(required_study)
    original = page.inner_text(".ranking")
    cases = [("#volume", text, "from 1 to 1e18") for text in ("0", "-3", "1e19", "")]
    for selector, text, expected in [*cases, ("[name=value]", "85", "write 0.85 for 85%")]:
        page.fill(selector, text)
        assert expected in page.inner_text("#error")
        assert page.inner_text(".ranking") == original
        page.click("#reset-controls")

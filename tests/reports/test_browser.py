"""The page as Chromium lays it out."""

import random
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations

import pytest

from ..helpers import build_finished_test, build_paired_run
from .runs import (
    ACCEPT_COMMAND,
    add_regression,
    build_run,
    build_study,
    build_sweep,
    make_outcomes,
)
from .studies import build_failed_study

A4_TEXT_WIDTH = 703
BOXES = """figure => ['text, p, .legend li', '.plot use[style*=fill]'].map(selector =>
    [...figure.querySelectorAll(selector)].map(node => {
        const box = node.getBoundingClientRect();
        return [box.left, box.top, box.right, box.bottom, node.textContent];
    }))"""
OVERFLOWING = """[document.documentElement, ...document.querySelectorAll('.table, td, th, pre')]
    .filter(node => node.scrollWidth > node.clientWidth + 1).map(node => node.textContent)"""


def build_cluster(size, spread=0.02):
    """Points that nearly coincide, far from their baseline."""
    uniform = random.Random(0).uniform
    defences = [
        build_finished_test(
            f"t.py::f[defence-{i}]",
            uniform(9, 9 + spread),
            make_outcomes(uniform(0.9, 0.9 + spread)),
        )
        for i in range(size)
    ]
    return build_run(build_finished_test("t.py::f[none]", 1, make_outcomes(0.1)), *defences)


def build_wide_run():
    scores = {f"{'a-long-attack-' * (i % 3)}{i}": make_outcomes(0.5) for i in range(12)}
    name = f"test_{'long' * 20}[漢字]"
    return add_regression(
        build_paired_run((name, ([9, 10], scores), ([1e4, 3e4], scores))), name, "0"
    )


RUNS = {
    "study": build_failed_study,
    "sweep": build_sweep,
    "cluster": lambda: build_cluster(10),
    "crowd": lambda: build_cluster(150, spread=0.1),
    "wide": build_wide_run,
}


def boxes_overlap(a, b):
    return min(a[2], b[2]) - max(a[0], b[0]) > 0.5 and min(a[3], b[3]) - max(a[1], b[1]) > 0.5


def assert_no_collisions(page):
    plots = page.locator("figure").all()
    assert plots
    for plot in plots:
        texts, points = plot.evaluate(BOXES)
        assert points
        assert plot.locator(".legend li").count() > 0
        assert [(a[4], b[4]) for a, b in combinations(texts, 2) if boxes_overlap(a, b)] == []
        assert [
            text[4] for text in texts if any(boxes_overlap(text, point) for point in points)
        ] == []


@pytest.mark.parametrize("name", RUNS)
def test_labels_overlap_no_point_or_label(open_page, name):
    assert_no_collisions(open_page(RUNS[name](), width=1200))


def test_clustered_points_are_all_labelled(open_page):
    names = open_page(build_cluster(10)).locator(".legend li").all_text_contents()
    assert sorted(names) == [*(f"defence-{i}" for i in range(10)), "none"]


@pytest.mark.parametrize("name", ["study", "wide"])
def test_no_element_overflows(open_page, name):
    page = open_page(RUNS[name]())
    layouts = [(width, "screen") for width in (360, 390, 768, 1100)] + [(A4_TEXT_WIDTH, "print")]
    for width, media in layouts:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media=media)
        assert page.evaluate(OVERFLOWING) == [], (width, media)


@pytest.mark.parametrize("name", ["study", "wide"])
def test_phone_shows_name_beside_headline_score(open_page, name):
    rows = open_page(RUNS[name](), width=390).locator(".ranking tr:has(.headline)").all()
    assert len(rows) >= 2
    for row in rows:
        name_box, score_box = (
            row.locator(cell).bounding_box() for cell in (".is-name", ".headline")
        )
        assert 0 <= name_box["x"] < score_box["x"] <= 390 - score_box["width"]
        assert score_box["y"] == pytest.approx(name_box["y"], abs=4)


@pytest.mark.parametrize("font", ["Noto Sans Mono", "DejaVu Serif", "Liberation Sans"])
def test_labels_do_not_collide_in_any_font(open_page, font):
    page = open_page(RUNS["study"](), width=390)
    get_widths = "texts => texts.map(text => text.getBBox().width)"
    expected_widths = page.locator(".plot text").evaluate_all(get_widths)
    page.add_style_tag(content=f"body, body .plot text {{ font-family: '{font}' !important }}")
    assert page.locator(".plot text").evaluate_all(get_widths) == pytest.approx(
        expected_widths, abs=2
    )
    assert_no_collisions(page)
    assert page.evaluate(OVERFLOWING) == []


def test_names_differing_in_the_middle_stay_distinct(open_page):
    names = [f"{'prefix-' * 6}{index}{'_suffix' * 6}" for index in range(3)]
    tests = [
        build_finished_test(f"t.py::{name}", 1 + index, 0.5) for index, name in enumerate(names)
    ]
    page = open_page(build_run(*tests), width=390)
    assert page.locator(".legend li").all_text_contents() == names
    markers = page.locator(".legend svg").evaluate_all("nodes => nodes.map(node => node.outerHTML)")
    assert len(set(markers)) == len(names)
    assert_no_collisions(page)


def test_crashed_test_is_in_the_headline(open_page):
    page = open_page(replace(build_sweep(), broken=("t.py::test_crash",)))
    assert page.inner_text("#outcome.failures b").startswith("1 test crashed.")
    assert "t.py::test_crash" in page.inner_text("#outcome")


def test_plots_follow_color_scheme_except_in_print(open_page):
    page = open_page(build_sweep())

    def get_colours(**media):
        page.emulate_media(**media)
        return page.locator(".plot text, .plot use[style*=fill], .marker").evaluate_all(
            "nodes => nodes.map(node => getComputedStyle(node).fill)"
        )

    light = get_colours(color_scheme="light")
    assert set(light).isdisjoint(get_colours(color_scheme="dark"))
    assert get_colours(color_scheme="dark", media="print") == light


def test_page_starts_with_gate_outcome_and_ranking(open_page):
    run = replace(RUNS["study"](), commit="2d09641", time="2027-01-04T16:39:16+00:00")
    page = open_page(run)
    assert "commit 2d09641, 2027-01-04 16:39 UTC" in page.inner_text("header")
    assert " ".join(page.inner_text("#outcome p").split()) == (
        "1 of 9 defences failed a gate. 4 eco-efficient 1 eco-neutral 2 eco-costly 2 eco-critical"
    )
    assert page.locator("table").first.locator("tbody tr").count() == 10
    assert "Robustness-Carbon Trade-off Index" in page.inner_text("#legend")
    assert "smoothing" in page.inner_text("#reference tbody tr")
    assert [
        "0.93" in text for text in page.locator("td.failed:not(.is-name)").all_inner_texts()
    ] == [True] * 3
    page.click("pre")
    assert page.evaluate("getSelection().toString()").strip() == ACCEPT_COMMAND


def test_theme_follows_color_scheme_except_in_print(open_page):
    page = open_page(build_sweep())

    def get_background(**media):
        page.emulate_media(**media)
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    white = "rgb(255, 255, 255)"
    assert get_background(color_scheme="light") == white != get_background(color_scheme="dark")
    assert get_background(color_scheme="dark", media="print") == white


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext on the PATH")
def test_printed_rows_keep_name_beside_values(open_page):
    pdf = open_page(build_study()).pdf(format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", "-", "-"], input=pdf).decode()
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert any(
        line.startswith("smoothing 2660 J 351 mg 60 J")
        and "0.600 0.930 0.950" in line
        and "costly" in line
        for line in lines
    )
    for pdf_page in text.split("\f"):
        assert pdf_page.count("] vs test_defence") == pdf_page.count("CO2/pt")

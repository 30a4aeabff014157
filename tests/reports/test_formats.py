import csv
import io
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from wcwidth import wcswidth

from pytest_rcti.models import Device, Run
from pytest_rcti.reports import FORMATS, export, infer_format, is_report
from pytest_rcti.reports.text import build_terminal_lines
from pytest_rcti.storage import schema

from ..helpers import ENVIRONMENT, build_finished_test, build_paired_run
from .runs import (
    ACCEPT_COMMAND,
    add_regression,
    assemble_run,
    build_run,
    build_study,
    render,
    render_flat,
)

MARKUP_NAMES = [
    "<script>alert(1)</script>",
    "a|b`c``d",
    "[x](http://e) @me *b* $\\frac$ 漢",
    "a\\|b",
]
READABLE_FORMATS = ["text", "detail", "markdown", "html", "latex"]

ROUND_JOULES = st.lists(st.floats(1e-9, 1e12), min_size=1, max_size=3)
SCORE_ARRAYS = st.lists(st.just(0.0) | st.floats(1e-9, 1e6), min_size=1, max_size=4).map(np.array)
EXTRAS = st.fixed_dictionaries(
    {}, optional={"training_joules": st.just(0.0) | st.floats(1e-3, 1e9), "items": st.just(7)}
)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        # A plot shortens a long name.
        self.text += "" if self.lasttag == "text" else data


@given(
    st.text(max_size=200),
    st.text(max_size=150),
    ROUND_JOULES,
    ROUND_JOULES,
    SCORE_ARRAYS,
    SCORE_ARRAYS,
    EXTRAS,
)
def test_any_run_fits_100_columns_and_round_trips_through_json(
    test, score, first, second, base, robust, extras
):
    run = build_paired_run(
        (test, (first, {score: base}, extras), (second, {score: robust}, extras))
    )
    lines = render("detail", run).splitlines()
    # Tables are laid out by display width, and other text is wrapped by length.
    assert max(min(len(line), wcswidth(line)) for line in lines) <= 100
    assert all(line.isprintable() for line in lines)
    assert schema.parse_run(schema.serialize_run(run)) == run


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MARKUP_NAMES)
@pytest.mark.parametrize("format_name", ["markdown", "html"])
def test_markup_in_names_is_escaped(format_name, name):
    def parse_report(name):
        failed = {"failures": (name,)}
        run = build_paired_run(
            (name, (10, {name: 1}), (20, {name: 2}, failed)), (name * 2, (0, 1), (0, 1))
        )
        text = render(format_name, run)
        return ParsedPage(
            MarkdownIt().enable("table").render(text) if format_name == "markdown" else text
        )

    assert parse_report(name).tags == parse_report("ordinary").tags
    assert parse_report(name).text.count(name) == parse_report("ordinary").text.count("ordinary")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", [*FORMATS, "detail", "without-table"])
def test_control_characters_and_lone_surrogates_are_escaped(format_name):
    name = "a\x1b\x00\r\n\ud800z"
    extras = {"params": {name: name}, "notes": (name,), "failures": (name,)}
    run = build_paired_run((name, (10, {name: 0.5}), (20, {name: 0.6}, extras)))
    text = render(format_name, replace(run, notes=(name,))).encode().decode()
    assert text.replace("\n", "").isprintable()
    assert "ud800z" in text


@pytest.mark.parametrize("format_name", READABLE_FORMATS)
def test_uncompared_and_unpaired_tests_are_listed(format_name):
    run = build_paired_run(("a", (0, 1), (5, 1)), ("b", (1, {"x": 1}), (2, {"x": 1, "y": 1})))
    unpaired = build_finished_test("t.py::alone", None, 0.5, {"training_joules": 308.0})
    text = render_flat(
        format_name, assemble_run([*run.measurements, unpaired.measurement], run.comparisons)
    )
    assert text.count("not compared: ") == 2
    assert "t.py::alone" in text
    assert "308 J" in text


@pytest.mark.parametrize("format_name", READABLE_FORMATS)
def test_floor_and_user_supplied_training_are_marked(format_name):
    def render_pair(base, is_user_supplied):
        extras = {"training_joules": 5.0, "training_given": is_user_supplied}
        return render_flat(
            format_name, build_paired_run(("a", (10, base, extras), (20, 0.8, extras)))
        )

    for note in ("-rcti-floor=0.1", "user-supplied training energy, not measured"):
        assert note in render_pair(0.01, is_user_supplied=True)
        assert note not in render_pair(0.5, is_user_supplied=False)


@pytest.mark.parametrize("format_name", [*READABLE_FORMATS, "without-table"])
def test_run_warnings_precede_all_values(format_name):
    run = replace(
        add_regression(build_study(), "jpeg", "pgd-0.1"), notes=("other hardware",), complete=False
    )
    text = render_flat(format_name, run)
    assert text.index("incomplete") < text.index("other hardware") < text.index("jpeg")


@pytest.mark.parametrize("format_name", ["text", "without-table", "markdown"])
def test_accept_command_is_printed_once_unwrapped(format_name):
    text = render(format_name, add_regression(build_study(), "training", "pgd-0.1"))
    assert text.count("--rcti-save") == text.count(f"{ACCEPT_COMMAND}\n") == 1


def test_header_names_gpus_and_wait_policy():
    setup = replace(ENVIRONMENT, gpus=("H100",), wait_policy="passive")
    devices = Device("cpu", 1, True), Device("gpu1", 1, True)
    measurement = build_finished_test(
        "t.py::a", 2, 1, {"setup": setup, "devices": devices}
    ).measurement
    assert "\nGPUs: gpu1 (H100)\nOpenMP wait policy: passive\n" in render(
        "text", Run((measurement,))
    )


def test_markdown_puts_failures_first_and_marks_only_the_score_that_failed():
    text = render("markdown", add_regression(build_study(), "smoothing", "pgd-0.2"))
    order = ["**Failed:**", "change in cost ratio", "1.3 mJ to 2.6 mJ", "[jpeg", "| defence"]
    assert sorted(order, key=text.index) == order
    marked = [line for line in text.splitlines() if "failed**" in line]
    assert len(marked) == 3
    assert all(line.count("failed**") == 1 and "0.93" in line for line in marked)


@pytest.mark.parametrize("failures", [1, 1500])
def test_markdown_fits_comment_limit_and_counts_omissions(failures):
    names = [f"z{i}" if i < failures else f"漢{i}" for i in range(1500)]
    run = add_regression(
        build_paired_run(*((name, (10, 0.5), (20, 0.6)) for name in names)), "::z", None
    )
    text = render("markdown", run)
    assert len(text.encode()) <= 65_536
    assert "t.py::z0: None fell" in text[:200]
    assert all(part in text for part in (ACCEPT_COMMAND, "| defence", "meter: exact"))
    shown_count = text.count("**Failed:**")
    assert (
        (f"{1500 - shown_count:,} of 1,500 failures" in text)
        == (failures > 1)
        == (shown_count < failures)
    )
    assert "of 3,000 ranking rows" in text


def test_markdown_truncates_long_failure_and_keeps_next():
    text = render("markdown", Run(failures=("x" * 100_000, "second")))
    assert "96,000 characters omitted" in text
    assert "second" in text


def test_flat_rows_pool_repeats_and_split_intervals():
    rows = export.build_flat_rows(build_study(seeds=(0, 1, 2)))
    row = next(row for row in rows if row["defence"] == "pgd-training")
    assert len(rows) == 18
    assert "seed" not in row
    assert (row["score"], row["robustness"], row["repeats"]) == ("pgd-0.3", 0.87, 3)
    assert row["training_joules_low"] < row["training_joules"] == pytest.approx(308 * 1.01)
    assert row["rcti_low"] < row["rcti"] < row["rcti_high"]
    assert {type(value) for value in row.values()} <= {str, int, float, bool, type(None)}


def test_parameters_sort_as_numbers_and_are_prefixed_only_on_a_clash():
    defences = [
        build_finished_test(
            f"t.py::a[{eps}]", 2, 1, {"params": {"eps": eps, "rcti": 1, "param_rcti": 2}}
        )
        for eps in (10, 0.25, -1, 2, 1e-05)
    ]
    rows = export.build_flat_rows(build_run(build_finished_test("t.py::b", 1, 0.5), *defences))
    assert [row["eps"] for row in rows] == [-1, 1e-05, 0.25, 2, 10]
    assert (rows[0]["param_param_rcti"], rows[0]["param_rcti"]) == (1, 2)


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", " =a"])
def test_csv_keeps_formulas_as_text_and_negative_numbers_as_numbers(name):
    run = build_paired_run(
        ('a,"b', (10, {name: 0.5}), (5, {name: 0.5}, {"params": {name: name, "n": -2}}))
    )
    [row] = csv.DictReader(io.StringIO(render("csv", run)))
    assert row["score"] == row[f"'{name}"] == f"'{name}"
    assert (row["test"], row["carbon_change"], row["n"]) == ('t.py::a,"b', "-0.5", "-2")


@pytest.mark.parametrize("format_name", ["text", "markdown", "latex"])
@pytest.mark.parametrize("name", ["1e3", "007", "1.50", "True"])
def test_numeric_names_are_not_reformatted(format_name, name):
    run = build_paired_run(("a", (10, {name: 0.5}), (20, {name: 0.75}, {"params": {"p": name}})))
    assert name in render(format_name, run).replace("`", " ").split()


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_reference_change_shows_gate_limit(format_name):
    text = render(format_name, add_regression(build_study(), "jpeg", "pgd-0.1"))
    assert text.count("+65.0%") == 6
    assert "(1 + tolerance) x (1 + drift) - 1" in text


def test_only_gate_failures_are_flagged_for_the_terminal():
    run = build_paired_run(
        ("FAILED", (10, 0.5), (20, 0.75, {"failures": ("too expensive " * 10,)}))
    )
    flagged = [line.text for line in build_terminal_lines(run) if line.is_failure]
    assert (
        " ".join(flagged).split() == f"FAILED gate: t.py::FAILED: {'too expensive ' * 10}".split()
    )


def test_latex_escapes_names():
    name = r"[a]--\input{x}&%$#_^~<"
    text = render_flat("latex", build_paired_run((name, (10, 0.5), (20, 0.75))))
    assert (
        r"{[}a]-{}-\textbackslash{}input\{x\}\&\%\$\#\_\textasciicircum{}\textasciitilde{}"
        r"\textless{} & "
    ) in text
    assert r"20 J & 2.64 mg & +100\% & 0.5 & 0.75 & +50.0\% & 2 & eco-costly \\" in text


def test_format_is_inferred_from_suffix():
    suffixes = ["txt", "md", "HTM", "json", "csv", "tex", "html", "pt"]
    assert [infer_format(Path(f"a.{suffix}")) for suffix in suffixes] == [*FORMATS, "html", None]


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("notes", [(), ("a note " * 30,), ("a note " * 1000,)], ids=len)
def test_reports_are_recognised_by_prefix(format_name, notes):
    for run in (Run(), build_paired_run(("a", (1, 1), (2, 1)))):
        prefix = render(format_name, replace(run, notes=notes)).encode()
        assert is_report(prefix[:4096]) == (format_name != "json")
        assert is_report(prefix.replace(b"\n", b"\r\n")[:4096]) == (format_name != "json")
        assert not is_report(b"# My notes\n" + prefix[:4000])


@pytest.mark.parametrize(
    "prefix", [b"", b"note: buy milk\n", b"meter: 5\n", b"test,baseline\n", b"<!doctype html>\n"]
)
def test_other_files_are_not_reports(prefix):
    assert not is_report(prefix)


@pytest.mark.parametrize("format_name", [*FORMATS, "detail"])
def test_version_1_file_renders_in_every_format(format_name):
    run = schema.load_run(Path(__file__).parents[1] / "data" / "version-1.json")
    assert run.comparisons[0].eco_class in render(format_name, run)

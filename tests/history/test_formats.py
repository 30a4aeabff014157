"""The output formats of `pytest-rcti history`."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_rcti.cli import main
from pytest_rcti.models import Run
from pytest_rcti.reports import FORMATS, HISTORY_FORMATS
from pytest_rcti.reports.history.tables import MAX_RECENT_ROWS
from pytest_rcti.reports.markdown import MAX_BYTES

from ..reports.runs import build_study
from .runs import TEST, build_commit_run, build_step_runs, make_commit, save_runs, stamp_run


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_format_of_show_has_every_commit(run_history, format_name):
    output = run_history(build_step_runs(), f"--format={format_name}")
    assert all(make_commit(index)[:10] in output for index in range(10))


@pytest.mark.parametrize("format_name", HISTORY_FORMATS)
def test_each_format_renders_one_run_and_a_run_without_pairs(run_history, format_name):
    study = stamp_run(build_study(seeds=(0, 1)), 0)
    assert "pgd-0.3" in run_history([study], f"--format={format_name}")
    assert "commit" in run_history([stamp_run(Run(), 0)], f"--format={format_name}")


@pytest.mark.parametrize("suffix", ["txt", "md", "html", "json", "csv", "tex"])
def test_output_replaces_an_earlier_history(run_history, tmp_path, suffix):
    path = tmp_path / f"history.{suffix}"
    for runs in (build_step_runs(length=1), build_step_runs()):
        assert run_history(runs, "-o", str(path)) == ""
    assert make_commit(9)[:10] in path.read_text("utf-8")


def test_output_does_not_replace_an_input(tmp_path):
    paths = save_runs(build_step_runs(), tmp_path)
    content = Path(paths[0]).read_bytes()
    assert main(["history", *paths, "-o", paths[0]]) == 4
    assert Path(paths[0]).read_bytes() == content


def test_text_lists_the_step_and_marks_its_row(run_history):
    lines = [" ".join(line.split()) for line in run_history(build_step_runs()).splitlines()]
    commit = make_commit(5)[:10]
    assert f"{TEST} {commit} serving +100% +120% +10.0%" in lines
    assert f"{commit} 2026-03-01 05:00 +120%! 0.75" in lines


def test_text_lists_each_set_of_conditions(run_history):
    output = run_history([build_commit_run(0), build_commit_run(1, environment={"cpu": "New"})])
    assert re.search(r"conditions 1: .*Some CPU\n  conditions 2: .*New\n", output)


def test_long_table_keeps_recent_rows_and_steps_unless_verbose(run_history):
    runs = [build_commit_run(index, 2 if index < 5 else 3) for index in range(MAX_RECENT_ROWS + 10)]
    output = run_history(runs)
    assert [index for index in range(11) if make_commit(index)[:10] in output] == [4, 5, 10]
    assert "8 older rows are omitted" in output
    assert make_commit(0)[:10] in run_history(runs, "-v")


def test_markdown_is_truncated_after_the_steps(run_history):
    scores = {f"score-{index}": 0.6123 for index in range(120)}
    runs = [build_commit_run(index, 2 + index // 40, scores) for index in range(80)]
    output = run_history(runs, "--format=markdown", "-v")
    assert len(output.encode()) <= MAX_BYTES
    assert output.index("Lasting steps") < output.index("**Omitted**")


def test_csv_flags_the_row_of_a_step(run_history):
    rows = csv.DictReader(io.StringIO(run_history(build_step_runs(), "--format=csv")))
    (row,) = (row for row in rows if row["change_point"] == "True")
    assert (row["commit"], row["metric"], row["meter"]) == (make_commit(5), "serving", "exact")
    assert float(row["value"]) == pytest.approx(2.2)


def test_html_plots_cost_and_scores_and_loads_nothing(run_history):
    page = run_history(build_step_runs(), "--format=html")
    assert page.count('class="plot"') == 2
    assert page.count("marks the first commit") == 1
    assert not re.search("https?:", page)


@pytest.mark.parametrize("format_name", ["text", "markdown", "html", "csv", "latex"])
def test_names_are_escaped(run_history, format_name):
    text = "<i>\x1b%"
    run = build_commit_run(0, score={text: 0.7}, name=text, environment={"cpu": text}, commit=text)
    output = run_history([run], f"--format={format_name}")
    assert "\x1b" not in output
    assert format_name != "html" or "<i>" not in output


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_latex_compiles(run_history, tmp_path):
    runs = [build_commit_run(index, 2 + index // 3, {"pgd_10%": 0.7}) for index in range(6)]
    tables = run_history(runs, "--format=latex")
    document = f"\\documentclass{{article}}\\begin{{document}}\n{tables}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout[-1000:]

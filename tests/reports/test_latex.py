# ruff: noqa: RUF001 (the names are meant to be non-ASCII)
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_rcti.reports import latex_escapes

from ..helpers import build_paired_run
from .runs import build_study, render, require

NAMES = ("ε=8/255", "σ≤0.5", "ℓ∞", "ℓ₂²", "café", "漢字🙂", r"[a]--\input{x}&%$#_^~<|")


def build_run(*names):
    scores = dict.fromkeys(names, 0.5)
    return build_paired_run(*((name, (10, scores), (20, scores)) for name in names))


@given(st.text())
def test_escaped_text_is_ascii(text):
    assert latex_escapes.escape_text(text).isascii()
    assert latex_escapes.escape_comment(text).isascii()


def test_symbols_become_commands():
    assert latex_escapes.escape_text("ℓ∞≤ε é 漢") == (
        r"\ensuremath{\ell}\ensuremath{\infty}\ensuremath{\leq}\ensuremath{\varepsilon} "
        r"\'{e} (U+6F22)"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_report_compiles_with_pdftex(tmp_path):
    accented = "".join(f"a{accent}" for accent in latex_escapes._ACCENTS)
    runs = (
        require(build_run(*NAMES), "ε=8/255>=0.5"),
        build_run("".join(latex_escapes._ESCAPES) + accented),
        build_study(),
    )
    body = "\n".join(render("latex", run) for run in runs)
    document = f"\\documentclass{{article}}\n\\begin{{document}}\n{body}\\end{{document}}\n"
    (tmp_path / "report.tex").write_text(document, encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    process = subprocess.run(
        [*command, "report.tex"], cwd=tmp_path, capture_output=True, errors="replace", check=False
    )
    assert process.returncode == 0, process.stdout
    assert "Missing character" not in (tmp_path / "report.log").read_text(errors="replace")
    assert (tmp_path / "report.pdf").stat().st_size

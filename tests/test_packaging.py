"""The package as users install it."""

import os
import re
import subprocess
import sys

import pytest

from .helpers import ROOT, read_code_blocks

NO_TORCH = """
import sys, pytest_rcti
sys.modules["torch"] = None
print("loaded", pytest_rcti.__file__)
"""


def run_module(*arguments, **run_options):
    command = [sys.executable, "-m", *map(str, arguments)]
    process = subprocess.run(
        command, capture_output=True, encoding="utf-8", check=False, **run_options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_readme_example(tmp_path, source):
    if source == "wheel":
        run_module("build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site, project = tmp_path / "site", tmp_path / "project"
    offline_flags = ("--no-index", "--no-deps", "--no-build-isolation")
    run_module("pip", "install", *offline_flags, "--target", site, package)
    project.mkdir()
    (project / "conftest.py").write_text(NO_TORCH)
    (project / "test_defences.py").write_text(read_code_blocks("README.md", "python")[0])
    flags = ("-s", "--rcti-report", "--rcti-html=page.html", "--benchmark-max-time=0.2")
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONUTF8": "1"}
    output = run_module("pytest", *flags, cwd=project, env=environment)
    assert f"loaded {site}" in output
    assert re.search(r"^median .* eco-", output, re.MULTILINE)
    assert (site / "pytest_rcti" / "py.typed").exists()

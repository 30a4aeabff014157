"""The workflows of docs/ci.md, whose shell steps run here on a local repository."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import yaml

from .helpers import read_code_blocks

RECIPE_NAMES = "base commit", "reference", "history", "github-action-benchmark"
RECIPES = dict(zip(RECIPE_NAMES, read_code_blocks("docs/ci.md", "yaml"), strict=True))
# The robust test's energy comes from a dependency, so each commit must install its own version.
UNPAIRED_SOURCE = """
import pytest
from dependency import JOULES
from exact import run

def test_base(rcti):
    run(rcti, 10, 0.5)
"""
PAIR_SOURCE = f"""{UNPAIRED_SOURCE}
@pytest.mark.rcti(baseline="test_base")
def test_robust(rcti):
    run(rcti, JOULES, 0.75)
"""
FAILING_SOURCE = f"{PAIR_SOURCE}    assert False\n"
ENTRY_POINTS = {
    "pip": "-m pip",
    "pytest": "-m pytest",
    "pytest-rcti": "-c 'import sys, pytest_rcti.cli as cli; sys.exit(cli.main())'",
}


class Repository:
    """A user's repository, and a runner that executes a recipe's `run` steps in a fresh clone."""

    def __init__(self, path, runner_directory):
        self.path, self.runner_directory, self.job_count = path, runner_directory, 0
        self.run_git("init", "-q")

    def run_git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        subprocess.run(["git", *identity, *arguments], cwd=self.path, check=True)

    def add_commit(self, joules=20, source=PAIR_SOURCE, requirement=None):
        wheel_name = f"dependency-{joules}-py3-none-any.whl"
        with zipfile.ZipFile(self.path / wheel_name, "w") as wheel:
            wheel.writestr("dependency.py", f"JOULES = {joules}")
            for name, content in {
                "METADATA": f"Metadata-Version: 2.1\nName: dependency\nVersion: {joules}\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                "RECORD": "",
            }.items():
                wheel.writestr(f"dependency-{joules}.dist-info/{name}", content)
        (self.path / "requirements.txt").write_text(requirement or f"./{wheel_name}")
        if source:
            (self.path / "benchmarks").mkdir(exist_ok=True)
            (self.path / "benchmarks" / "test_pair.py").write_text(source)
        self.run_git("add", "-A")
        self.run_git("commit", "-qm", "commit", "--allow-empty")

    def run_job(self, recipe_name, is_accepted=False):
        """Return True if every step passed. Sets `workspace`, `temp`, `output` and `summary`."""
        self.job_count += 1
        directory = self.runner_directory / str(self.job_count)
        self.workspace, self.temp = directory / "workspace", directory / "temp"
        self.temp.mkdir(parents=True)
        self.run_git("clone", "-q", ".", str(self.workspace))
        summary_path = directory / "summary"
        summary_path.touch()
        environment = os.environ | {
            "PATH": f"{create_interpreter(directory / 'python')}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(get_import_paths(exclude=self.path)),
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_STEP_SUMMARY": str(summary_path),
            "GITHUB_RUN_ID": str(self.job_count),
            "GITHUB_RUN_ATTEMPT": "1",
            "ACCEPTED": json.dumps(is_accepted),
        }
        has_passed, self.output = True, ""
        for step in yaml.safe_load(RECIPES[recipe_name])["jobs"]["rcti"]["steps"]:
            # The only condition in the recipes is !cancelled().
            if "run" in step and (has_passed or "if" in step):
                process = subprocess.run(
                    ["bash", "-ec", f"exec 2>&1\n{step['run']}"],
                    cwd=self.workspace,
                    env=environment,
                    stdout=subprocess.PIPE,
                    encoding="utf-8",
                    check=False,
                )
                self.output += process.stdout
                has_passed &= process.returncode == 0
        print(self.output)
        self.summary = summary_path.read_text("utf-8")
        return has_passed


def create_interpreter(path):
    """Create an empty environment in place of setup-python's, and return its script directory."""
    venv.create(path, symlinks=True)
    for name, arguments in ENTRY_POINTS.items():
        script = path / "bin" / name
        script.write_text(f'#!/bin/sh\nexec "{path}/bin/python" {arguments} "$@"\n')
        script.chmod(0o755)
    return path / "bin"


def get_import_paths(exclude):
    """Return the paths that provide pytest, pip and this package without an installation."""
    return [entry for entry in sys.path if entry and Path(entry) != exclude]


@pytest.fixture
def repository(suite, tmp_path):
    if os.name != "posix" or not (shutil.which("git") and shutil.which("bash")):
        pytest.skip("needs POSIX, git and bash")
    return Repository(suite.path, tmp_path)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_recipe_passes_actionlint(recipe):
    process = subprocess.run(
        ["actionlint", "-"], input=recipe, capture_output=True, text=True, check=False
    )
    assert (process.returncode, process.stdout) == (0, "")


@pytest.mark.parametrize(
    ("joules", "is_accepted", "expected_pass"),
    [(21, False, True), (30, False, False), (30, True, True)],
    ids=["within tolerance", "regression", "accepted regression"],
)
def test_base_recipe_measures_each_commit_with_its_own_dependencies(
    repository, joules, is_accepted, expected_pass
):
    repository.add_commit(20)
    repository.add_commit(joules)
    assert repository.run_job("base commit", is_accepted) == expected_pass
    assert "::warning::" not in repository.output
    assert ("regressed by +50.0%" in repository.summary) != expected_pass


@pytest.mark.parametrize(
    "base",
    [
        pytest.param({"source": None}, id="no benchmarks"),
        pytest.param({"source": FAILING_SOURCE}, id="failing test"),
        pytest.param({"source": UNPAIRED_SOURCE}, id="no pair"),
        pytest.param({"source": "def test_nothing(): pass"}, id="no measurement"),
        pytest.param({"requirement": "./missing.whl"}, id="failing installation"),
    ],
)
def test_unusable_base_commit_does_not_block_its_fix(repository, base):
    repository.add_commit(**base)
    repository.add_commit()
    assert repository.run_job("base commit")
    assert "::warning::" in repository.output
    assert "test_robust" in repository.summary


def test_unusable_base_commit_does_not_excuse_a_failing_pull_request(repository):
    for _ in range(2):
        repository.add_commit(source=FAILING_SOURCE)
    assert not repository.run_job("base commit")


def test_reference_recipe_creates_applies_and_replaces_the_reference(repository):
    def commit_uploaded_reference(joules):
        shutil.copy(repository.workspace / "rcti.json", repository.path)
        repository.add_commit(joules)

    repository.add_commit(20)
    assert repository.run_job("reference")
    assert "::warning::" in repository.output
    commit_uploaded_reference(30)
    assert not repository.run_job("reference")
    assert "regressed by +50.0%" in repository.summary
    commit_uploaded_reference(31)
    assert repository.run_job("reference")


def test_history_recipe_accumulates_runs_including_a_failed_one(repository):
    repository.add_commit(20)
    assert repository.run_job("history")
    repository.add_commit(30, f"{PAIR_SOURCE}\ndef test_other(): assert False")
    assert not repository.run_job("history")
    assert "2 runs, 2 commits, 1 pair" in repository.summary
    assert "+200%" in (repository.temp / "history.html").read_text("utf-8")


def test_action_recipe_writes_the_file_that_the_action_reads(repository):
    repository.add_commit(20)
    assert repository.run_job("github-action-benchmark")
    *_, step = yaml.safe_load(RECIPES["github-action-benchmark"])["jobs"]["rcti"]["steps"]
    entries = json.loads((repository.workspace / step["with"]["output-file-path"]).read_bytes())
    assert entries[0]["value"] == 2
